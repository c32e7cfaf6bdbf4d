"""The web page: static files that call the REST API."""

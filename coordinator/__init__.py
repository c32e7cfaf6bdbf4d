"""The coordinator: REST API, site registry, job store and runner."""

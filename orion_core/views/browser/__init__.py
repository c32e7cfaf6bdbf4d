"""View models: JSON with all the states and wording that the report and the web page draw."""

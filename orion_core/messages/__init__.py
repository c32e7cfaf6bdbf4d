"""The requests that the analysis sends to sites, and the responses that sites return."""

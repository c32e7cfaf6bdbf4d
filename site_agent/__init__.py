"""The agent that serves one site's data under that site's policy."""

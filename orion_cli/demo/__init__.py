"""A complete federation on this machine, as separate processes connected by TLS."""

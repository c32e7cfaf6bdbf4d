"""The analysis that runs at the coordinator. It sees the responses of sites, never their rows."""

"""Membership and attribute inference by a malicious coordinator from the responses of a site."""

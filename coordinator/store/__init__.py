"""Persistent state of the coordinator, in SQLite or PostgreSQL."""

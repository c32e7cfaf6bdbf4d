"""Schema migrations. The Alembic revision is the format version of a database."""

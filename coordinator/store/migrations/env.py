"""Alembic entry point. It runs on the connection that `Database.upgrade_schema` provides."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()

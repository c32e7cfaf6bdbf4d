"""Add token expiry and site health, and restart the jobs whose responses cannot be replayed."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("tokens", sa.Column("expires_at", sa.DateTime(timezone=True)))
    op.add_column("sites", sa.Column("version", sa.String))
    op.add_column("sites", sa.Column("certificate_expires_at", sa.DateTime(timezone=True)))
    op.add_column("sites", sa.Column("last_rejection", sa.JSON))
    op.execute("DELETE FROM replies")
    op.execute("UPDATE jobs SET progress = '{}' WHERE finished_at IS NULL")

"""Restart unfinished jobs, because responses in protocol version 2 cannot be replayed."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.execute("DELETE FROM replies")
    op.execute("UPDATE jobs SET progress = '{}' WHERE finished_at IS NULL")

"""Create the tables of tokens, sites, jobs and site responses."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    timestamp = sa.DateTime(timezone=True)
    op.create_table(
        "tokens",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("role", sa.String, nullable=False),
        sa.Column("sites", sa.JSON, nullable=False),
        sa.Column("secret_hash", sa.String, nullable=False, unique=True),
        sa.Column("created_at", timestamp, nullable=False),
    )
    op.create_table(
        "sites",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("key_hash", sa.String),
        sa.Column("datasets", sa.JSON, nullable=False),
        sa.Column("last_seen", timestamp),
        sa.Column("invitation_hash", sa.String, unique=True),
        sa.Column("invitation_expires_at", timestamp),
    )
    op.create_table(
        "jobs",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.String, nullable=False, unique=True),
        sa.Column("analyst", sa.String, nullable=False),
        sa.Column("idempotency_key", sa.String),
        sa.Column("request", sa.JSON, nullable=False),
        sa.Column("sites", sa.JSON, nullable=False),
        sa.Column("state", sa.String, nullable=False, index=True),
        sa.Column("progress", sa.JSON, nullable=False),
        sa.Column("error", sa.JSON),
        sa.Column("created_at", timestamp, nullable=False),
        sa.Column("finished_at", timestamp),
        sa.Column("result", sa.Text),
        sa.UniqueConstraint("analyst", "idempotency_key"),
    )
    op.create_table(
        "replies",
        sa.Column(
            "job_id", sa.String, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("round", sa.Integer, primary_key=True),
        sa.Column("site", sa.String, primary_key=True),
        sa.Column("questions_hash", sa.String, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )

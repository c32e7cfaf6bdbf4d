"""Add job owners, attempt counts and the write check. Delete the responses of finished jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("token_id", sa.String))
    op.add_column("jobs", sa.Column("attempts", sa.Integer, nullable=False, server_default="0"))
    op.add_column(
        "sites", sa.Column("audit_records", sa.BigInteger, nullable=False, server_default="0")
    )
    op.create_table("probe", sa.Column("written_at", sa.DateTime(timezone=True), nullable=False))
    op.execute(
        "DELETE FROM replies WHERE job_id IN (SELECT id FROM jobs WHERE finished_at IS NOT NULL)"
    )
    _drop_unused_row_charges()


def _drop_unused_row_charges() -> None:
    """Clear the default `row_charge` stored with `causes` jobs, which do not accept one."""
    jobs = sa.table("jobs", sa.column("id"), sa.column("request", sa.JSON))
    connection = op.get_bind()
    for job_id, request in connection.execute(sa.select(jobs)).all():
        if request.get("kind") == "causes":
            change = jobs.update().where(jobs.c.id == job_id)
            connection.execute(change.values(request=request | {"row_charge": None}))

"""Table definitions. Every change needs a migration, and a test checks that the two agree."""

from datetime import UTC, datetime

import sqlalchemy as sa


class UtcDateTime(sa.TypeDecorator[datetime]):
    """A timestamp read as UTC. SQLite drops the time zone, and PostgreSQL uses the session's."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


metadata = sa.MetaData()

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("name", sa.String, nullable=False),
    sa.Column("role", sa.String, nullable=False),
    sa.Column("sites", sa.JSON, nullable=False),
    sa.Column("secret_hash", sa.String, nullable=False, unique=True),
    sa.Column("created_at", UtcDateTime, nullable=False),
    # Null for tokens issued before revision 0004, which do not expire.
    sa.Column("expires_at", UtcDateTime),
)

sites = sa.Table(
    "sites",
    metadata,
    sa.Column("name", sa.String, primary_key=True),
    # The state while the site is not connected: invited, offline, revoked or withdrawn.
    sa.Column("state", sa.String, nullable=False),
    sa.Column("key_hash", sa.String),
    sa.Column("datasets", sa.JSON, nullable=False),
    sa.Column("last_seen", UtcDateTime),
    sa.Column("invitation_hash", sa.String, unique=True),
    sa.Column("invitation_expires_at", UtcDateTime),
    # The greatest audit log length that the site has reported.
    sa.Column("audit_records", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("version", sa.String),
    sa.Column("certificate_expires_at", UtcDateTime),
    sa.Column("last_rejection", sa.JSON(none_as_null=True)),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("id", sa.String, nullable=False, unique=True),
    sa.Column("analyst", sa.String, nullable=False),
    sa.Column("idempotency_key", sa.String),
    sa.Column("request", sa.JSON, nullable=False),
    sa.Column("sites", sa.JSON, nullable=False),
    sa.Column("state", sa.String, nullable=False, index=True),
    sa.Column("progress", sa.JSON, nullable=False),
    sa.Column("error", sa.JSON),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sa.Column("finished_at", UtcDateTime),
    sa.Column("result", sa.Text),
    # The token that submitted the job. It is null for jobs stored at revision 0001.
    sa.Column("token_id", sa.String),
    # The number of resumptions since the last stored round that did not end in a clean stop.
    sa.Column("attempts", sa.Integer, nullable=False, server_default="0"),
    sa.UniqueConstraint("analyst", "idempotency_key"),
)

responses = sa.Table(
    "replies",
    metadata,
    sa.Column("job_id", sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("round", sa.Integer, primary_key=True),
    sa.Column("site", sa.String, primary_key=True),
    sa.Column("questions_hash", sa.String, key="request_hash", nullable=False),
    sa.Column("body", sa.LargeBinary, key="payload", nullable=False),
)

# Holds one row, which the readiness check replaces to test that the database accepts writes.
write_check = sa.Table("probe", metadata, sa.Column("written_at", UtcDateTime, nullable=False))

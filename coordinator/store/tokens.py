"""Bearer tokens and their site grants. A job fails when its token loses access."""

import hashlib
import secrets
from datetime import UTC, datetime, timedelta

from sqlalchemy import Executable, bindparam, delete, insert, select, update

from coordinator.errors import NotFoundError
from coordinator.models import NewToken, SiteGrant, Token, TokenRequest
from coordinator.store.database import Database
from coordinator.store.jobs import fail_unauthorised_jobs, generate_id
from coordinator.store.revocations import PendingRevocations
from coordinator.store.schema import tokens

_SELECT_BY_SECRET = select(tokens).where(tokens.c.secret_hash == bindparam("hash"))
_NOT_FOUND = "There is no token with ID {!r}. List the tokens to find its ID."


def generate_secret() -> str:
    return f"orion_{secrets.token_urlsafe(32)}"


def hash_secret(secret: str) -> str:
    """Return the SHA-256 digest to store. A secret of 256 random bits needs no key stretching."""
    return hashlib.sha256(secret.encode()).hexdigest()


class TokenStore:
    def __init__(self, database: Database, revocations: PendingRevocations) -> None:
        self._database, self._revocations = database, revocations

    def create_token(self, request: TokenRequest) -> NewToken:
        now = datetime.now(UTC)
        token = NewToken(
            id=generate_id(),
            name=request.name,
            role=request.role,
            sites=sorted(set(request.sites)),
            created_at=now,
            expires_at=now + timedelta(days=request.days),
            secret=generate_secret(),
        )
        row = token.model_dump(exclude={"secret"}) | {"secret_hash": hash_secret(token.secret)}
        with self._database.begin_write() as connection:
            connection.execute(insert(tokens), row)
        return token

    def find_by_secret(self, secret: str) -> Token | None:
        """Return the token, even if it has expired, unless it is unknown or revoked."""
        return next(iter(self._fetch_tokens(_SELECT_BY_SECRET, hash=hash_secret(secret))), None)

    def list_tokens(self) -> list[Token]:
        return self._fetch_tokens(select(tokens).order_by(tokens.c.created_at))

    def grant_sites(self, token_id: str, grant: SiteGrant) -> Token:
        """Replace the token's sites, and fail its unfinished jobs that use any other site."""
        query = update(tokens).where(tokens.c.id == token_id).values(sites=sorted({*grant.sites}))
        with self._database.begin_write(purge=True) as connection:
            row = connection.execute(query.returning(tokens)).mappings().first()
            fail_unauthorised_jobs(connection)
        if row is None:
            raise NotFoundError(_NOT_FOUND.format(token_id))
        return Token(**row)

    def revoke_token(self, token_id: str) -> None:
        """Delete the token, and fail its unfinished jobs. This also works on a full disk."""

        def delete_token() -> None:
            with self._database.begin_write(purge=True) as connection:
                connection.execute(delete(tokens).where(tokens.c.id == token_id))
                fail_unauthorised_jobs(connection)

        if not self._database.fetch_rows(select(tokens.c.id).where(tokens.c.id == token_id)):
            raise NotFoundError(_NOT_FOUND.format(token_id))
        self._revocations.store_or_defer("token", token_id, delete_token)

    def list_pending_revocations(self) -> list[str]:
        """Return the IDs of the revoked tokens that are still in the database."""
        ids = [row["id"] for row in self._database.fetch_rows(select(tokens.c.id))]
        return [token_id for token_id in ids if self._revocations.is_pending("token", token_id)]

    def _fetch_tokens(self, query: Executable, **parameters: object) -> list[Token]:
        rows = self._database.fetch_rows(query, **parameters)
        return [Token(**r) for r in rows if not self._revocations.is_pending("token", r["id"])]

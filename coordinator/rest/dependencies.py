"""FastAPI dependencies shared by the routes: the service, authentication and pagination."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from coordinator.models import Page, Token, TokenRole
from coordinator.service import CoordinatorService

_bearer = Depends(HTTPBearer(auto_error=False, description="See `orion coordinator token`."))
_CHALLENGE = {"WWW-Authenticate": "Bearer"}

DEFAULT_PAGE_LIMIT = 100
PageLimit = Annotated[int, Query(ge=1, le=1000, description="The maximum number of items.")]


async def _get_service(request: Request) -> CoordinatorService:
    service: CoordinatorService = request.app.state.service
    return service


AnyService = Annotated[CoordinatorService, Depends(_get_service)]


async def _get_active_service(service: AnyService) -> CoordinatorService:
    if not service.is_active:
        raise HTTPException(503, "This coordinator is on standby.", {"Retry-After": "1"})
    return service


ActiveService = Annotated[CoordinatorService, Depends(_get_active_service)]


async def _get_secret(auth: HTTPAuthorizationCredentials | None = _bearer) -> str:
    if auth is None:
        raise HTTPException(401, "Send a token, as `Authorization: Bearer TOKEN`.", _CHALLENGE)
    return auth.credentials


BearerSecret = Annotated[str, Depends(_get_secret)]


async def authenticate_caller(service: AnyService, secret: BearerSecret) -> Token:
    token = await asyncio.to_thread(service.store.tokens.find_by_secret, secret)
    if token is None:
        raise HTTPException(401, "The token is unknown or revoked. Request a new one.", _CHALLENGE)
    if token.is_expired:
        message = f"The token expired on {token.expires_at:%Y-%m-%d}. Request a new one."
        raise HTTPException(401, message, _CHALLENGE)
    return token


CallerToken = Annotated[Token, Depends(authenticate_caller)]


async def _require_admin(caller: CallerToken) -> Token:
    if caller.role is not TokenRole.ADMIN:
        raise HTTPException(403, "This operation requires a token with the admin role.")
    return caller


AdminToken = Annotated[Token, Depends(_require_admin)]


@dataclass(frozen=True)
class PageQuery:
    limit: PageLimit = DEFAULT_PAGE_LIMIT
    after: Annotated[str, Query(description="The `next` value of the previous page.")] = ""

    def select_page[Item](self, items: Iterable[Item], key: Callable[[Item], str]) -> Page[Item]:
        """Return the first `limit` of the in-memory `items` whose key sorts after `after`."""
        remaining = sorted((item for item in items if key(item) > self.after), key=key)
        page = remaining[: self.limit]
        return Page(items=page, next=key(page[-1]) if len(remaining) > self.limit else None)


Pagination = Annotated[PageQuery, Depends()]

"""Routes that issue and revoke tokens, and grant sites to them."""

import asyncio
from typing import Annotated

import structlog
from fastapi import APIRouter, Path

from coordinator.models import PRINTABLE_PATTERN, NewToken, Page, SiteGrant, Token, TokenRequest
from coordinator.rest.dependencies import ActiveService, AdminToken, CallerToken, Pagination
from coordinator.rest.problems import describe_errors

log = structlog.get_logger()
router = APIRouter(prefix="/v1", tags=["tokens"], responses=describe_errors(401, 503))

TokenId = Annotated[str, Path(alias="id", pattern=PRINTABLE_PATTERN)]


@router.get("/me", name="who_am_i")
async def get_caller(caller: CallerToken, _service: ActiveService) -> Token:
    """Return the caller's name, role and sites."""
    return caller


@router.post("/tokens", status_code=201, responses=describe_errors(400, 403, 413, 422))
def create_token(body: TokenRequest, admin: AdminToken, service: ActiveService) -> NewToken:
    """Issue a token. It can view earlier jobs under its name if it is granted all their sites."""
    token = service.store.tokens.create_token(body)
    log.info("token created", token=token.id, name=token.name, role=token.role, by=admin.name)
    return token


@router.get("/tokens", responses=describe_errors(403, 422))
def list_tokens(_admin: AdminToken, service: ActiveService, query: Pagination) -> Page[Token]:
    """List the unrevoked tokens, without their secrets."""
    return query.select_page(service.store.tokens.list_tokens(), key=lambda token: token.id)


@router.put("/tokens/{id}/sites", responses=describe_errors(400, 403, 404, 413, 422))
async def grant_sites(
    token_id: TokenId, grant: SiteGrant, admin: AdminToken, service: ActiveService
) -> Token:
    """Replace the sites granted to a token, and fail its unfinished jobs on any other site."""
    token = await asyncio.to_thread(service.store.tokens.grant_sites, token_id, grant)
    log.info("sites granted", token=token.id, sites=token.sites, by=admin.name)
    await service.reconcile_with_store()
    return token


@router.delete("/tokens/{id}", status_code=204, responses=describe_errors(403, 404, 422))
async def revoke_token(token_id: TokenId, admin: AdminToken, service: ActiveService) -> None:
    """Revoke a token, and fail its unfinished jobs."""
    await asyncio.to_thread(service.store.tokens.revoke_token, token_id)
    log.info("token revoked", token=token_id, by=admin.name)
    await service.reconcile_with_store()

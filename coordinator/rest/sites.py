"""Routes that list, invite, enrol and revoke sites."""

import asyncio
from typing import Annotated

import structlog
from fastapi import APIRouter, Path

from coordinator.models import (
    PRINTABLE_PATTERN,
    EnrolmentRequest,
    EnrolmentResponse,
    Invitation,
    InvitationRequest,
    Page,
    Site,
    SiteState,
)
from coordinator.rest.dependencies import ActiveService, AdminToken, CallerToken, Pagination
from coordinator.rest.problems import describe_errors

log = structlog.get_logger()
router = APIRouter(prefix="/v1", tags=["sites"], responses=describe_errors(422, 503))

SiteName = Annotated[str, Path(pattern=PRINTABLE_PATTERN)]


@router.get("/sites", responses=describe_errors(401))
async def list_sites(service: ActiveService, caller: CallerToken, query: Pagination) -> Page[Site]:
    """List the sites granted to the caller in name order, with their state and datasets."""
    stored = await asyncio.to_thread(service.store.sites.list_sites)
    sites = (service.get_current_site(site) for site in stored if caller.can_use_site(site.name))
    return query.select_page(sites, key=lambda site: site.name)


@router.delete("/sites/{name:path}", status_code=204, responses=describe_errors(401, 403, 404))
async def revoke_site(_admin: AdminToken, service: ActiveService, name: SiteName) -> None:
    """Close a site's stream, fail the jobs that need it, and delete its stored responses."""
    await service.remove_site(name, SiteState.REVOKED)


@router.post("/invitations", status_code=201, responses=describe_errors(400, 401, 403, 413))
def invite_site(body: InvitationRequest, admin: AdminToken, service: ActiveService) -> Invitation:
    """Create a single-use invitation for `orion site join`."""
    invitation = service.registrar.create_invitation(body)
    log.info("site invited", site=body.site, by=admin.name)
    return invitation


@router.post("/enrolments", status_code=201, responses=describe_errors(400, 403, 413))
def enrol_site(body: EnrolmentRequest, service: ActiveService) -> EnrolmentResponse:
    """Redeem an invitation for a certificate. The invitation's secret authenticates the request."""
    return service.registrar.enrol_site(body)

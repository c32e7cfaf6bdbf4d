"""Health checks and metrics. A route's `name` is its OpenAPI operation ID and metric label."""

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from coordinator.rest.dependencies import ActiveService, AnyService, CallerToken
from coordinator.rest.problems import DATABASE_UNAVAILABLE, describe_errors

router = APIRouter(tags=["health"], default_response_class=PlainTextResponse)


@router.get("/healthz", name="health")
async def check_health() -> str:
    """Respond with 200 while the process runs, whether active or on standby."""
    return "ok"


@router.get("/readyz", name="readiness", responses=describe_errors(503))
def check_readiness(service: ActiveService) -> str:
    """Respond with 200 if this coordinator is active and its database accepts writes."""
    if service.runner.is_stalled:
        raise HTTPException(503, DATABASE_UNAVAILABLE, {"Retry-After": "1"})
    service.store.database.check_writable()
    return "ok"


@router.get("/metrics", name="metrics", responses=describe_errors(401, 503))
async def get_metrics(_caller: CallerToken, service: AnyService) -> Response:
    """Return the Prometheus metrics. Any valid token is accepted, even one without sites."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

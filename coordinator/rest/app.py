"""The ASGI application, which serves the REST API and the web page."""

from importlib.metadata import version

from fastapi import FastAPI

from coordinator.rest import health, jobs, sites, tokens
from coordinator.rest.middleware import RequestMiddleware
from coordinator.rest.problems import add_error_handlers
from coordinator.service import CoordinatorService
from coordinator.web.routes import add_web_page


def create_app(service: CoordinatorService) -> FastAPI:
    app = FastAPI(
        title="ORION",
        summary="Federated causal discovery.",
        version=version("orion-causal"),
        # The documentation pages are disabled, because they load scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.add_middleware(RequestMiddleware, metrics=service.metrics)
    add_error_handlers(app)
    for module in (jobs, sites, tokens, health):
        app.include_router(module.router)
    add_web_page(app)
    return app

"""Conversion of exceptions to problem+json responses whose text is safe to display."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import DBAPIError, InterfaceError, InternalError, OperationalError
from starlette.exceptions import HTTPException

from coordinator import errors
from coordinator.models import ProblemDetails
from coordinator.store.database import describe_database_error
from orion_core.base.errors import InputError
from orion_core.base.text import escape_controls

log = structlog.get_logger()

MEDIA_TYPE = "application/problem+json"
DATABASE_UNAVAILABLE = "The coordinator's database is unreachable, full or read-only. See its log."

_STATUSES: dict[type[Exception], int] = {
    InputError: 422,
    errors.JobAbortedError: 422,
    errors.InvitationError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.QueueFullError: 429,
}


def _build_problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    # `detail` may quote the caller's JSON, which can contain unpaired surrogates.
    text = escape_controls(detail).encode(errors="replace").decode()
    body = ProblemDetails(title=HTTPStatus(status).phrase, status=status, detail=text)
    return Response(body.model_dump_json(), status, headers, MEDIA_TYPE)


def describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` entries for these error statuses."""
    content = {MEDIA_TYPE: {"schema": ProblemDetails.model_json_schema()}}
    return {
        status: {"description": HTTPStatus(status).phrase, "content": content}
        for status in statuses
    }


def add_error_handlers(app: FastAPI) -> None:
    for error_type in (*_STATUSES, HTTPException, RequestValidationError, DBAPIError, Exception):
        app.add_exception_handler(error_type, _handle_error)


async def _handle_error(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _build_problem(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        location = ".".join(map(str, first["loc"]))
        return _build_problem(422, f"{location}: {first['msg'].removeprefix('Value error, ')}.")
    if status := next(filter(None, map(_STATUSES.get, type(error).__mro__)), None):
        headers = {"Retry-After": "5"} if isinstance(error, errors.QueueFullError) else None
        return _build_problem(status, str(error), headers)
    # A write to a read-only PostgreSQL server raises InternalError.
    if isinstance(error, OperationalError | InterfaceError | InternalError):
        log.warning("cannot use the database", cause=describe_database_error(error))
        return _build_problem(503, DATABASE_UNAVAILABLE, {"Retry-After": "1"})
    if isinstance(error, DBAPIError):
        log.error("database error", cause=describe_database_error(error))
    return _build_problem(500, "The coordinator failed unexpectedly. See its log.")

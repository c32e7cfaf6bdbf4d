"""Authenticated HTTP requests to a coordinator, with failures raised as OrionError."""

import ssl
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Self

import httpx
from pydantic import BaseModel, ValidationError

from coordinator.models import ProblemDetails
from orion_core.base.errors import InputError, OrionError
from orion_core.base.files import FilePath

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_UNAVAILABLE = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)


class UnreachableError(OrionError):
    """The coordinator is not responding. The request may succeed if it is retried."""


class RestConnection:
    def __init__(self, url: str, token: str, ca: FilePath | None, timeout: float) -> None:
        token = token.strip()
        if not (token and token.isascii() and token.isprintable()):
            raise InputError("`token` is not a token: it must be non-empty, printable ASCII.")
        base_url = _parse_url(url)
        self._http = httpx.Client(
            base_url=base_url,
            trust_env=base_url.host not in _LOOPBACK_HOSTS,  # A proxy cannot reach loopback.
            headers={"Authorization": f"Bearer {token}"},
            verify=_create_ssl_context(ca),
            timeout=timeout,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Send a request. For an error status, raise an OrionError with the server's message."""
        try:
            response = self._http.request(method, path, **options)
        except httpx.RequestError as error:
            message = f"Cannot reach {self._http.base_url}: {error}. Check the address"
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise OrionError(f"{message}, and trust the coordinator's browser.pem.") from error
            raise UnreachableError(f"{message}, and that the coordinator is running.") from error
        if not response.is_success:
            raise _build_error(response)
        return response

    def _request_model[Body: BaseModel](
        self, model: type[Body], method: str, path: str, **options: Any
    ) -> Body:
        response = self.request(method, path, **options)
        try:
            return model.model_validate_json(response.content)
        except ValidationError as error:
            message = f"{response.url} sent an unexpected body. Check the address and the release."
            raise OrionError(message) from error


def _parse_url(url: str) -> httpx.URL:
    """Parse `url`, allowing plain HTTP only on loopback, since requests carry the token."""
    with suppress(httpx.InvalidURL):
        parsed = httpx.URL(url)
        schemes = ("https", "http") if parsed.host in _LOOPBACK_HOSTS else ("https",)
        if parsed.host and parsed.scheme in schemes:
            return parsed
    raise InputError(f"{url!r} is not a coordinator's address. Use the form https://host:8443.")


def _create_ssl_context(ca: FilePath | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise InputError(f"Cannot read a certificate from {ca}: {error.strerror}.") from error
    # Private CAs often lack extensions that strict mode requires and browsers do not.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _build_error(response: httpx.Response) -> OrionError:
    try:
        message = ProblemDetails.model_validate_json(response.content).detail
    except ValidationError:
        message = f"{response.url} returned {response.status_code} {response.reason_phrase}."
    if response.status_code in _UNAVAILABLE:
        return UnreachableError(message)
    is_transient = response.status_code in (HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
    return (InputError if response.is_client_error and not is_transient else OrionError)(message)

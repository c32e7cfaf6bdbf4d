"""Exceptions that the coordinator maps to HTTP statuses or job outcomes."""

from coordinator.models import ErrorCode, JobError
from orion_core.base.errors import InputError, OrionError


class NotFoundError(InputError):
    """A job, site or token does not exist, or is not visible to the caller."""


class ConflictError(InputError):
    """The request conflicts with the current state."""


class InvitationError(InputError):
    """An invitation is unknown, already redeemed or expired."""


class QueueFullError(OrionError):
    """The job queue has no room for the caller."""


class JobAbortedError(OrionError):
    """A job cannot continue, and ends with `error`."""

    def __init__(self, error: JobError) -> None:
        super().__init__(error.message, error.options)
        self.error = error


class SiteError(JobAbortedError):
    """A job cannot continue because of one site."""

    def __init__(self, code: ErrorCode, site: str, message: str, rule: str | None = None) -> None:
        super().__init__(JobError(code=code, message=message, site=site, rule=rule))


class JobInterruptedError(OrionError):
    """Unwinds the search of a job that has finished, released its worker or been taken over."""

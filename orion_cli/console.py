"""Terminal output of the service commands. Control characters in untrusted names are escaped."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from orion_core.base.names import format_names
from orion_core.base.progress import Progress
from orion_core.base.text import escape_controls, format_list, format_table
lazy from coordinator.models import Job, JobState

_WAIT_REASONS = {"offline": "offline", "approval": "approval pending"}


def print_notice(message: str) -> None:
    """Print to standard error, which keeps standard output clean for scripts."""
    print(*map(escape_controls, message.split("\n")), sep="\n", file=sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(*format_table([header, *rows], "<"), sep="\n")


def format_time(time: datetime | None) -> str:
    return "never" if time is None else f"{time.astimezone():%Y-%m-%d %H:%M %Z}"


def describe_progress(job: Job) -> Progress | str:
    """Return the progress of a running job, or else a one-line status."""
    if job.waiting_for:
        sites = [f"{wait.site} ({_WAIT_REASONS[wait.reason]})" for wait in job.waiting_for]
        deadline = format_time(min(wait.deadline for wait in job.waiting_for))
        return escape_controls(f"Waiting for {format_list(sites)}, until {deadline}")
    if job.state is not JobState.RUNNING:
        return "The job is queued" if job.state is JobState.QUEUED else "Finishing"
    slow = f" (waiting for {format_names(job.slow_sites)})" if job.slow_sites else ""
    return Progress(
        job.progress.stage + escape_controls(slow), job.progress.rounds, job.progress.fits
    )

"""Output of the commands: results to standard output, and progress to standard error."""

import sys
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path

lazy from rich.console import Console
lazy from rich.text import Text

from orion_core.base.errors import InputError
from orion_core.base.files import is_directory, path_exists
from orion_core.base.progress import Progress
lazy from orion_core.results.result import BaseResult
lazy from orion_core.site.tables.sources.formats import SUFFIXES

_LOG_INTERVAL_SECONDS = 5.0  # the minimum time between progress lines without a terminal


def check_writable(out: Path | None, *inputs: str | Path | None) -> None:
    """Raise InputError, before any work starts, if `out` is unwritable or is one of `inputs`."""
    if out and (is_directory(out) or not is_directory(out.parent)):
        cause = "it is a directory" if is_directory(out) else f"there is no directory {out.parent}"
        raise InputError(f"Cannot write {out}: {cause}. Choose another path.")
    if out and path_exists(out) and any(_is_input(out, source) for source in inputs if source):
        raise InputError(f"Writing {out} would destroy an input. Choose another path.")


def _is_input(file: Path, source: str | Path) -> bool:
    try:
        is_inside = file.parent.samefile(source)
        return file.samefile(source) or (is_inside and file.name.lower().endswith(tuple(SUFFIXES)))
    except OSError:  # a database URL, or a missing file that the reader will report
        return False


def emit_result(result: BaseResult, out: Path | None, full: bool = False) -> None:
    """Save the result and then print it, so that a broken pipe cannot lose it."""
    try:
        if out:
            result.save(out)
    finally:
        print(result.summary(full=full))


@contextmanager
def display_progress(
    initial_text: str = "Reading the tables",
) -> Generator[Callable[[Progress | str], None]]:
    """Yield a callback that updates a spinner on a terminal, and otherwise logs periodically."""
    if sys.stderr.isatty():
        with Console(stderr=True).status(Text(initial_text)) as status:
            yield lambda progress: status.update(Text(_format_progress(progress)))
        return

    last_log_time = time.monotonic()

    def log_progress(progress: Progress | str) -> None:
        nonlocal last_log_time
        if time.monotonic() - last_log_time >= _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            print(_format_progress(progress), file=sys.stderr, flush=True)

    yield log_progress


def _format_progress(progress: Progress | str) -> str:
    if isinstance(progress, str):
        return progress
    stage = progress.stage[:1].upper() + progress.stage[1:]
    return f"{stage}: round {progress.rounds + 1}, {progress.fits:,} fits so far"

"""Log redaction. Text from an exception or a library may contain a cell value, so it is dropped."""

import logging
import os
import sys
import threading
import traceback
from typing import Any

import structlog


def redact_exception(error: BaseException) -> dict[str, object]:
    """Return the log fields for `error`: its type and stack locations, without its message."""
    frames = traceback.extract_tb(error.__traceback__)
    return {"error": type(error).__name__, "at": [f"{f.filename}:{f.lineno}" for f in frames]}


def redact_library_logs() -> None:
    """Replace library messages by their source location, for the rest of the process."""
    # Compiled libraries write panics directly to file descriptor 2.
    sys.stderr = os.fdopen(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace")
    with open(os.devnull, "wb") as null_file:  # noqa: PTH123
        os.dup2(null_file.fileno(), 2)

    def build_record(
        name: str, level: int, file: str, line: int, *_: Any, **__: Any
    ) -> logging.LogRecord:
        message = f"redacted message from {name} at {file}:{line}"
        return logging.LogRecord(name, level, file, line, message, (), None)

    def log_uncaught(error: BaseException | None) -> None:
        if error:
            structlog.get_logger().error("uncaught exception", **redact_exception(error))

    logging.setLogRecordFactory(build_record)
    logging.captureWarnings(True)
    sys.excepthook = lambda _type, error, _traceback: log_uncaught(error)
    sys.unraisablehook = lambda event: log_uncaught(event.exc_value)
    threading.excepthook = lambda event: log_uncaught(event.exc_value)

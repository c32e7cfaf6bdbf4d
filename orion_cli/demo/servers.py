"""The entry point of the demo's child processes. Its imports are eager, for preloading."""

import multiprocessing
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from orion_cli.serving import run_service  # isort: skip
from coordinator.config import CoordinatorStateDirectory
from coordinator.server import run_coordinator
from orion_core.base.errors import OrionError
from site_agent.agent import run_agent
from site_agent.logs import redact_library_logs
from site_agent.state import SiteStateDirectory


def run_server(role: str, directory: Path, log_file: Path) -> None:
    # Leave the process group, so that only the demo gets Ctrl-C and stops its children.
    with suppress(AttributeError):
        os.setpgid(0, 0)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with log_file.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    try:
        if role == "coordinator":
            run_service(run_coordinator(CoordinatorStateDirectory(directory)))
        else:
            redact_library_logs()
            run_service(run_agent(SiteStateDirectory(directory)))
    except OrionError as error:
        sys.exit(f"Error: {error}")


def _exit_with_parent() -> None:
    """Exit when the parent does, even if it was killed with SIGKILL."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)

"""Child processes that start quickly and never outlive their parent."""

import multiprocessing
import os
import random
import socket
import tempfile
from contextlib import suppress
from multiprocessing import forkserver
from pathlib import Path
from typing import Literal

lazy from orion_cli.demo.servers import run_server

# Importing the libraries takes longer than a small job, so each server is forked from one process
# that has imported them but has no connections or thread pools.
_CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()
_MAX_TEMPDIR_BYTES = 64  # macOS limits a socket path to 104 bytes, including the socket's name.
STOP_TIMEOUT_SECONDS = 5


def start_fork_server() -> None:
    """Start the fork server, whose imports then run concurrently with the caller."""
    if not _CAN_FORK:
        return
    multiprocessing.set_forkserver_preload(["orion_cli.demo.preload"])
    # The fork server listens on a Unix socket in the temporary directory, so its path is limited.
    original = tempfile.gettempdir()
    tempfile.tempdir = original if len(os.fsencode(original)) <= _MAX_TEMPDIR_BYTES else "/tmp"
    try:
        forkserver.ensure_running()
    finally:
        tempfile.tempdir = original


def find_free_port() -> int:
    """Return a free port below the ephemeral range, so that no outgoing connection takes it."""
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class ServerProcess:
    """A restartable coordinator or agent process."""

    def __init__(self, role: Literal["coordinator", "site"], directory: Path) -> None:
        self.role = role
        self.directory = directory
        self.log_file = directory / "log.jsonl"
        self._process: multiprocessing.process.BaseProcess | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.is_alive()

    @property
    def exit_code(self) -> int | None:
        return self._process.exitcode if self._process else None

    def start(self) -> None:
        start_fork_server()
        self.log_file.touch()
        context = multiprocessing.get_context("forkserver" if _CAN_FORK else "spawn")
        arguments = (self.role, self.directory, self.log_file)
        process = context.Process(target=_run_child, args=arguments)  # type: ignore[attr-defined]
        process.start()
        self._process = process

    def stop(self) -> None:
        """Send SIGTERM, and kill the process if it has not exited within the timeout."""
        if self._process:
            self._process.terminate()
            self._process.join(STOP_TIMEOUT_SECONDS)
        self.kill()

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()

    def describe_exit(self) -> str:
        """Return the error message that the process logged last, or else its exit status."""
        lines = self.log_file.read_text().splitlines()
        if lines and lines[-1].startswith("Error: "):
            return lines[-1].removeprefix("Error: ")
        code = self.exit_code or 0
        return f"It was killed by signal {-code}." if code < 0 else f"It exited with code {code}."


def _run_child(role: str, directory: Path, log_file: Path) -> None:
    """Resolve the lazy `run_server` in the child, so that the parent never imports the servers."""
    run_server(role, directory, log_file)

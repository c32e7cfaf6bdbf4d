"""A temporary PostgreSQL server on the loopback interface, for benchmarks and tests."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

PASSWORD = "s3cret"


class PostgresMissingError(RuntimeError):
    """The PostgreSQL server binaries are not installed."""


def _find_binary_directory():
    """Search PATH and then Debian's installation directory, which is not on PATH."""
    paths = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    if not any(paths):
        raise PostgresMissingError("PostgreSQL is not installed. Run `apt-get install postgresql`.")
    return Path(next(filter(None, paths))).parent


@contextmanager
def run_postgres():
    """Start a server, and yield the URL of an empty database."""
    binary_directory = _find_binary_directory()
    # PostgreSQL refuses to run as root.
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory:

        def run_tool(name, *arguments):
            command = [binary_directory / name, "-D", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(directory, "password").write_text(PASSWORD)
        if user:
            shutil.chown(directory, user)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        run_tool("initdb", "-U", "orion", "--pwfile=password", "-A", "md5", "-E", "UTF8", "-N")
        options = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off"
        run_tool("pg_ctl", "-o", options, "-l", "log", "--wait", "start")
        try:
            yield f"postgresql+psycopg://orion:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run_tool("pg_ctl", "-m", "immediate", "stop")

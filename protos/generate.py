"""Generate Python from the .proto files, or with --check fail if the committed code differs."""

import argparse
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PACKAGE = Path("orion_protos/v1")


def generate_sources() -> dict[str, str]:
    """Run protoc, and return the text of each generated file by file name."""
    protos = sorted(str(path.relative_to(ROOT)) for path in (ROOT / PACKAGE).glob("*.proto"))
    services = [proto for proto in protos if "\nservice " in (ROOT / proto).read_text()]
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as output:
        for arguments in (
            [f"--python_out={output}", f"--mypy_out=quiet:{output}", *protos],
            [f"--grpc_python_out={output}", f"--mypy_grpc_out=quiet:{output}", *services],
        ):
            command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *arguments]
            subprocess.run(command, cwd=ROOT, env=os.environ | {"PATH": search_path}, check=True)
        return {path.name: path.read_text() for path in (Path(output) / PACKAGE).iterdir()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--check", action="store_true", help="write nothing, and fail on a difference"
    )
    is_check = parser.parse_args().check

    latest = generate_sources()
    committed = {path.name: path.read_text() for path in (ROOT / PACKAGE).glob("*_pb2*")}
    stale = sorted(name for name in latest | committed if latest.get(name) != committed.get(name))
    if is_check and stale:
        sys.exit(f"Out of date: {', '.join(stale)}. Run `uv run python protos/generate.py`.")
    for name in stale:
        if name in latest:
            (ROOT / PACKAGE / name).write_text(latest[name])
        else:
            (ROOT / PACKAGE / name).unlink()


if __name__ == "__main__":
    main()

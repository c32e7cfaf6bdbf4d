"""File access with user-facing errors, strict existence checks, and owner-only files."""

import os
import stat
import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

lazy from pydantic import BaseModel, ValidationError

from orion_core.base.errors import InputError

FilePath = str | os.PathLike[str]


def _get_mode(path: Path) -> int:
    """Return the file mode, or 0 if `path` does not exist. Raises any other OSError.

    `Path.exists` returns False on such errors, which could drop part of a table or overwrite a key.
    """
    try:
        return path.stat().st_mode
    except FileNotFoundError, NotADirectoryError, ValueError:  # ValueError: a null byte in the path
        return 0


def path_exists(path: Path) -> bool:
    return bool(_get_mode(path))


def is_file(path: Path) -> bool:
    return stat.S_ISREG(_get_mode(path))


def is_directory(path: Path) -> bool:
    return stat.S_ISDIR(_get_mode(path))


def make_open_error(error: OSError, source: object) -> InputError:
    """Return an error that names the failing path, which may be nested inside `source`."""
    path = error.filename or source
    return InputError(f"{path} cannot be opened: {error.strerror}. Check the path.")


def write_file(path: FilePath, content: bytes) -> None:
    try:
        Path(path).write_bytes(content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def write_yaml_template(path: Path, text: str) -> None:
    """Write commented YAML for the user to edit. Raises InputError if `path` exists."""
    if path.suffix.lower() == ".json":
        raise InputError(f"JSON cannot hold comments. Name the file {path.with_suffix('.yaml')}.")
    if path_exists(path):
        raise InputError(f"{path} exists already and may contain your edits. Choose another path.")
    write_file(path, text.encode())


def load_json_model[M: BaseModel](model: type[M], path: FilePath, description: str) -> M:
    """Read a JSON file with a `format` version. Errors name it by `description` ("a result")."""
    try:
        return model.model_validate_json(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValidationError as error:
        detail = error.errors()[0]
        if detail["loc"][-1:] == ("format",) and isinstance(version := detail["input"], int):
            message = f"{path} has format {version}, which this release cannot read. Upgrade ORION."
            raise InputError(message) from error
        field = ".".join(map(str, detail["loc"]))
        cause = (f"{field}: " if field else "") + detail["msg"].removeprefix("Value error, ")
        raise InputError(f"{path} is not {description} ({cause}).") from error


def make_private_directory(path: Path) -> None:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)


def write_private_file(path: Path, content: bytes) -> None:
    with replace_private_file(path) as file:
        file.write(content)


@contextmanager
def replace_private_file(path: Path) -> Generator[BinaryIO]:
    """Yield an owner-only temporary file that atomically replaces `path` on success."""
    descriptor, temporary_path = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            flush_to_disk(file)
        Path(temporary_path).replace(path)
    finally:
        Path(temporary_path).unlink(missing_ok=True)


def open_private_file(path: Path) -> BinaryIO:
    """Open `path` for reading and appending. A new file is accessible only to its owner."""
    return open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600))


def flush_to_disk(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())

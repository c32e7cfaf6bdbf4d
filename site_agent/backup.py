"""Backup and restore of a site's state directory. A restore never overwrites an existing file."""

import shutil
import zipfile
import zlib
from collections.abc import Generator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from orion_core.base.errors import InputError
from orion_core.base.files import is_file, make_private_directory, path_exists, replace_private_file
from site_agent.audit import AuditLog
from site_agent.state import SiteStateDirectory

_COMMENT_PREFIX = b"ORION site backup, format 1, made "


def create_backup(state: SiteStateDirectory, file: Path) -> None:
    """Archive everything except tables and approvals. This is safe while the agent runs."""
    if path_exists(file):
        raise InputError(f"{file} already exists, and is not overwritten. Choose another name.")
    audit = AuditLog(state.audit_file)
    key_files = [state.config_file, state.identity_file, state.authority_file, state.secret_file]
    try:
        with (
            replace_private_file(file) as target,
            zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive,
        ):
            archive.comment = _COMMENT_PREFIX + f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC".encode()
            # The log is copied before the ledgers, so that they cover every response in it.
            with audit.open_snapshot() as (head, current, rotated_files):
                archive.writestr(audit.head_file.name, head)
                with archive.open(audit.file.name, "w", force_zip64=True) as member:
                    shutil.copyfileobj(current, member)
            quota_files = filter(is_file, state.quota_directory.rglob("[!.]*"))
            for path in [*rotated_files, *key_files, *quota_files]:
                archive.write(path, path.relative_to(state.directory))
    except OSError as error:
        raise InputError(f"Cannot create {file}: {error}.") from error


def restore_backup(state: SiteStateDirectory, file: Path) -> tuple[str, list[str]]:
    """Restore the missing files and pause the site. Return the backup's time and their names."""
    with _open_backup(file) as archive, state.report_write_errors():
        make_private_directory(state.directory)
        with state.acquire_lock():
            if missing_names := _find_missing_files(state, archive):
                # Pause first, so that the site cannot serve after an interrupted restore.
                state.pause_marker.touch(mode=0o600)
                state.restore_marker.touch(mode=0o600)
            for name in missing_names:
                path = state.directory / name
                make_private_directory(path.parent)
                with archive.open(name) as member, replace_private_file(path) as target:
                    shutil.copyfileobj(member, target)
        return archive.comment.removeprefix(_COMMENT_PREFIX).decode(), missing_names


def _find_missing_files(state: SiteStateDirectory, archive: zipfile.ZipFile) -> list[str]:
    directory, secret_file = state.directory, state.secret_file
    if path_exists(secret_file) and secret_file.read_bytes() != archive.read(secret_file.name):
        raise InputError(f"{directory} holds another site than the backup. Choose another --dir.")
    names = [name for name in archive.namelist() if not path_exists(directory / name)]
    # An old head would validate a log that was truncated after the backup.
    head_name = AuditLog(state.audit_file).head_file.name
    return [name for name in names if name != head_name or not path_exists(state.audit_file)]


@contextmanager
def _open_backup(file: Path) -> Generator[zipfile.ZipFile]:
    """Open `file`, after verifying its comment, its checksums and that no path escapes it."""
    try:
        with zipfile.ZipFile(file) as archive:
            escapes = any(p.anchor or ".." in p.parts for p in map(Path, archive.namelist()))
            if escapes or not archive.comment.startswith(_COMMENT_PREFIX) or archive.testzip():
                raise zipfile.BadZipFile
            yield archive
    except zipfile.BadZipFile, zlib.error, EOFError:
        raise InputError(
            f"{file} is damaged, or was not created by `orion site backup`. Nothing was restored."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error

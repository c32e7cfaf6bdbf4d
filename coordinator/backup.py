"""Backup and restore of a coordinator.

A backup is a ZIP archive of the CA, the config and a SQLite database, even if the coordinator uses
PostgreSQL. The archive's checksums detect corruption that SQLite's integrity check would miss.
"""

import shutil
import zlib
from collections.abc import Generator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, is_zipfile

from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError

from coordinator.authority import CertificateAuthority
from coordinator.config import CoordinatorConfig, CoordinatorStateDirectory
from coordinator.errors import ConflictError
from coordinator.initialise import FIRST_ADMIN
from coordinator.models import NewToken, TokenRole
from coordinator.store.active_lock import create_active_lock
from coordinator.store.database import Database
from coordinator.store.schema import jobs
from coordinator.store.store import open_store
from coordinator.store.transfer import AccessRights, copy_rows
from orion_core.base import files
from orion_core.base.errors import InputError

ARCHIVE_COMMENT = b"ORION coordinator backup, format 1"
SQLITE = "sqlite"


@dataclass(frozen=True)
class RestoreReport:
    database: str  # Without its password.
    # The rights in the replaced database. They are empty if it was missing or damaged.
    previous_rights: AccessRights
    backup_rights: AccessRights
    restored_rights: AccessRights
    # Where the replaced database is kept.
    previous_database: Path | None
    # Created only if no admin token remains.
    admin_token: NewToken | None


def create_backup(directory: CoordinatorStateDirectory, file: Path) -> None:
    """Write a backup to `file` atomically. The coordinator may be running."""
    config = directory.load_config()
    CertificateAuthority(directory, config)  # Raises InputError if the CA's files are unreadable.
    if files.path_exists(file) and not _is_backup(file):
        raise InputError(f"{file} exists, and is not a backup. Choose another path.")
    with _translate_os_errors(), open_store(directory, config, verify=True) as store:
        _write_archive(directory, store.database, file)


def verify_backup(directory: CoordinatorStateDirectory, file: Path) -> tuple[AccessRights, int]:
    """Check `file` as a restore does, and return its access rights and its number of jobs."""
    with _translate_os_errors(), _extract_backup(file, directory.path) as (backup, source):
        if files.path_exists(backup.config_file):
            CertificateAuthority(backup, backup.load_config())
        with source.engine.connect() as reader:
            job_count = reader.execute(select(func.count()).select_from(jobs)).scalar_one()
            return AccessRights.from_database(reader), job_count


def restore_backup(
    directory: CoordinatorStateDirectory, file: Path, database: str | None, access_from_backup: bool
) -> RestoreReport:
    """Restore `file`. Unless `access_from_backup`, keep only rights that the old database has."""
    with _translate_os_errors(), _extract_backup(file, directory.path) as (backup, source):
        config = _select_config(directory, backup, database)
        files.make_private_directory(directory.path)
        with _lock_database(directory, config) as previous_database:
            if files.path_exists(backup.ca_key_file):
                files.write_private_file(directory.ca_key_file, backup.ca_key_file.read_bytes())
                directory.ca_certificate_file.write_bytes(backup.ca_certificate_file.read_bytes())
            if not files.path_exists(directory.config_file):
                config.save(directory.config_file)
            CertificateAuthority(directory, config).refresh_certificates()
            with open_store(directory, config) as store, source.engine.connect() as reader:
                with store.database.engine.connect() as connection:
                    previous = AccessRights.from_database(connection)
                if previous:
                    previous_database = directory.path / f"before-restore-{_format_now()}.zip"
                    _write_archive(directory, store.database, previous_database)
                in_backup = AccessRights.from_database(reader)
                restored = in_backup if access_from_backup else in_backup.restrict_to(previous)
                with store.database.begin_write(purge=True) as writer:
                    copy_rows(reader, writer, restored)
                roles = {t.role for t in store.tokens.list_tokens() if not t.is_expired}
                token = None if TokenRole.ADMIN in roles else store.tokens.create_token(FIRST_ADMIN)
    return RestoreReport(
        store.database.name, previous, in_backup, restored, previous_database, token
    )


def _list_settings_files(directory: CoordinatorStateDirectory) -> list[Path]:
    return [directory.ca_key_file, directory.ca_certificate_file, directory.config_file]


def _is_backup(file: Path) -> bool:
    try:
        with ZipFile(file) as archive:
            return archive.comment == ARCHIVE_COMMENT
    except OSError, BadZipFile:
        return False


def _write_archive(directory: CoordinatorStateDirectory, database: Database, file: Path) -> None:
    with _create_staging_directory(file.parent) as staging:
        with closing(Database(staging.sqlite_file)) as copy, copy.translate_errors():
            copy.upgrade_schema()
            with database.begin_snapshot() as reader, copy.begin_write() as writer:
                copy_rows(reader, writer, AccessRights.from_database(reader))
            copy.check_integrity()
        staged_file = staging.path / "backup"
        files.open_private_file(staged_file).close()
        with staged_file.open("r+b") as stream:
            with ZipFile(stream, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
                archive.comment = ARCHIVE_COMMENT
                for member in (*_list_settings_files(directory), staging.sqlite_file):
                    archive.write(member, member.name)
            files.flush_to_disk(stream)
        staged_file.replace(file)


@contextmanager
def _extract_backup(
    file: Path, into: Path
) -> Generator[tuple[CoordinatorStateDirectory, Database]]:
    """Yield the files and the verified, upgraded database of an archive or a bare SQLite file."""
    invalid = InputError(f"{file} is damaged, or is not a coordinator backup. Use another file.")
    # The backup holds the CA's key, so it is extracted on the disk that would receive it.
    parent = next(filter(files.path_exists, (into, *into.absolute().parents)))
    with _create_staging_directory(parent) as backup:
        if _is_backup(file):
            try:
                with ZipFile(file) as archive:
                    for member in (*_list_settings_files(backup), backup.sqlite_file):
                        archive.extract(member.name, backup.path)
            except (BadZipFile, KeyError, EOFError, NotImplementedError, zlib.error) as error:
                raise invalid from error
        elif is_zipfile(file):
            raise invalid
        else:
            shutil.copyfile(file, backup.sqlite_file)
        with closing(Database(backup.sqlite_file)) as source:
            try:
                if source.is_damaged() or source.is_empty():
                    raise invalid
                source.upgrade_schema()
            except DBAPIError as error:
                raise invalid from error
            yield backup, source


def _select_config(
    directory: CoordinatorStateDirectory, backup: CoordinatorStateDirectory, database: str | None
) -> CoordinatorConfig:
    """Return the directory's config, or else the backup's with the database `database`."""
    certificates = (directory.ca_certificate_file, backup.ca_certificate_file)
    if len({file.read_bytes() for file in certificates if files.path_exists(file)}) > 1:
        raise ConflictError(
            f"{directory.path} belongs to another coordinator than the backup. Restore into a new "
            "directory, with --dir."
        )
    if files.path_exists(directory.config_file) or not files.path_exists(backup.config_file):
        config = directory.load_config()
        if database not in (None, config.database or SQLITE):
            raise InputError(f"--database is for a new directory. Edit {directory.config_file}.")
        return config
    config = backup.load_config()
    if config.database and not database:
        raise InputError(
            f"The backup was made from PostgreSQL, and {directory.path} names no database. Name "
            "the database to overwrite with --database URL, or use --database sqlite for a drill."
        )
    return config.model_copy(update={"database": None if database == SQLITE else database})


@contextmanager
def _lock_database(
    directory: CoordinatorStateDirectory, config: CoordinatorConfig
) -> Generator[Path | None]:
    """Hold the active coordinator's lock. Move a damaged SQLite file, and yield its new path."""
    with closing(Database(config.database or directory.sqlite_file)) as database:
        lock = create_active_lock(database, takeover_seconds=3600)
        if not database.sqlite_file:
            with database.translate_errors():
                database.engine.connect().close()
        if not lock.try_acquire():
            raise ConflictError("A coordinator is running on this database. Stop it first.")
        try:
            with database.translate_errors():
                is_damaged = database.is_damaged()
            yield _move_damaged_files(database, directory) if is_damaged else None
        finally:
            lock.release()


def _move_damaged_files(database: Database, directory: CoordinatorStateDirectory) -> Path:
    """Move the database with its write-ahead log, which SQLite would replay onto the next one."""
    database.close()
    destination = directory.path / f"damaged-{_format_now()}"
    files.make_private_directory(destination)
    for suffix in ("-wal", "-shm", ""):
        if files.path_exists(file := Path(f"{directory.sqlite_file}{suffix}")):
            file.rename(destination / file.name)
    return destination


@contextmanager
def _create_staging_directory(parent: Path) -> Generator[CoordinatorStateDirectory]:
    with TemporaryDirectory(dir=parent, prefix=".orion-") as path:
        yield CoordinatorStateDirectory(Path(path))


@contextmanager
def _translate_os_errors() -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot use {error.filename or 'the disk'}: {error.strerror}.") from error


def _format_now() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"

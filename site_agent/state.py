"""A site's state directory, which holds its config, identity, audit log, quotas and approvals."""

import re
import secrets
import stat
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cryptography import x509
from filelock import FileLock, Timeout

from orion_core.base.errors import InputError, OrionError
from orion_core.base.files import path_exists, write_private_file
from orion_protos.credentials import get_site_name
from site_agent.audit import AuditLog
from site_agent.config import SiteConfig

FileStats = tuple[tuple[int, ...], ...]


def stat_files(path: Path) -> FileStats:
    """Return a value that changes when `path`, or any file under it, is written or replaced."""
    root = path.stat()
    results = map(Path.stat, sorted(path.rglob("*"))) if stat.S_ISDIR(root.st_mode) else [root]
    return tuple((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in results)


@dataclass(frozen=True)
class SiteIdentity:
    """`pem` holds the site's certificate and then its key. `authority` is the CA that it trusts."""

    pem: bytes
    authority: bytes
    certificate: x509.Certificate

    @property
    def site(self) -> str:
        return get_site_name(self.certificate)

    @property
    def key_pem(self) -> bytes:
        return self.pem[self.pem.rindex(b"-----BEGIN ") :]


class SiteStateDirectory:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.config_file = directory / "site.yaml"
        self.identity_file = directory / "identity.pem"
        self.authority_file = directory / "ca.pem"
        self.audit_file = directory / "audit.jsonl"
        self.quota_directory = directory / "budgets"
        self.version_directory = directory / "versions"
        self.approval_directory = directory / "approvals"
        self.secret_file = directory / "version.key"
        # The markers are empty files, so that they can be created on a full disk.
        self.pause_marker = directory / "paused"
        self.restore_marker = directory / "restored"
        self._cached_config: tuple[FileStats, SiteConfig] | None = None

    def load_config(self) -> SiteConfig:
        """Return the current config, parsing the file only if it has changed."""
        try:
            stats = stat_files(self.config_file)
        except OSError as error:
            raise InputError(
                f"There is no site in {self.directory}. Run `orion site join`, or specify the "
                "site's directory with --dir."
            ) from error
        if self._cached_config is None or self._cached_config[0] != stats:
            self._cached_config = stats, SiteConfig.load(self.config_file)
        config = self._cached_config[1]
        return config.model_copy(update={"paused": True}) if self._has_pause_marker() else config

    def list_quota_files(self) -> list[Path]:
        """Return the ledgers and the records of served tables, without temporary files."""
        return list(self.quota_directory.glob("[!.]*"))

    def open_audit_log(self) -> AuditLog:
        def has_responded() -> bool:
            return any(file.suffix == ".served" for file in self.list_quota_files())

        return AuditLog(self.audit_file, has_responded)

    def _has_pause_marker(self) -> bool:
        try:
            return path_exists(self.pause_marker)
        except OSError:  # Fail closed.
            return True

    def pause_site(self) -> None:
        """Set `paused` in the config, or create the marker if it is invalid or unwritable."""
        try:
            self._write_paused(True)
        except InputError, OSError:
            self.pause_marker.touch(mode=0o600)

    def resume_site(self) -> None:
        self._write_paused(False)
        self.pause_marker.unlink(missing_ok=True)

    def _write_paused(self, is_paused: bool) -> None:
        """Rewrite only the `paused` line, which preserves the operator's comments."""
        if SiteConfig.load(self.config_file).paused == is_paused:
            return
        line = f"paused: {str(is_paused).lower()}"
        text = self.config_file.read_text(encoding="utf-8")
        text, count = re.subn(r"(?m)^paused *:[^#\n]*?(?= *(#|$))", line, text)
        write_private_file(self.config_file, (text if count else f"{text}\n{line}\n").encode())

    @contextmanager
    def report_write_errors(self, consequence: str = "") -> Generator[None]:
        """Convert an OSError into an OrionError whose message ends with `consequence`."""
        try:
            yield
        except OSError as error:
            raise OrionError(
                f"Cannot write in {self.directory}: {error.strerror}. Free some space, or make it "
                f"writable. {consequence}".rstrip()
            ) from error

    @contextmanager
    def acquire_lock(self) -> Generator[None]:
        """Exclude any other agent, since quota usage is counted in the memory of one process."""
        lock = FileLock(self.directory / "agent.lock", mode=0o600)
        with self.report_write_errors():
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise OrionError(f"An agent is already running in {self.directory}.") from None
        try:
            yield
        finally:
            lock.release()

    def load_identity(self) -> SiteIdentity:
        try:
            pem = self.identity_file.read_bytes()
            certificate = x509.load_pem_x509_certificate(pem)
            return SiteIdentity(pem, self.authority_file.read_bytes(), certificate)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot read identity.pem and ca.pem in {self.directory}. Restore them, or run "
                "`orion site join` with a new invitation."
            ) from error

    def save_identity(self, certificate: str, key_pem: bytes) -> None:
        write_private_file(self.identity_file, certificate.encode() + key_pem)

    @cached_property
    def secret(self) -> bytes:
        """The HMAC key of dataset versions, so that a version cannot confirm guessed data."""
        if not path_exists(self.secret_file):
            write_private_file(self.secret_file, secrets.token_bytes(32))
        return self.secret_file.read_bytes()

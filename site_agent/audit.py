"""The site's audit log, which records every request and every value released.

Each line is a JSON object with the hash of the previous line, so a changed or removed line is
detected. A separate head file identifies the last line, so truncation is detected too.
"""

import json
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, cast

from filelock import lock_descriptor, unlock_descriptor

from orion_core.base.errors import InputError, OrionError
from orion_core.base.files import flush_to_disk, open_private_file, path_exists
from site_agent.audit_chain import (
    DISCONTINUITY_EVENT,
    RECORD_FORMAT,
    ROTATION_EVENT,
    AuditRecord,
    ChainHead,
    ChainVerifier,
    parse_record,
)

_MAX_REPORTED_BREAKS = 20
_DELETED = "all its files were deleted after the site had served jobs"


class AuditError(OrionError):
    """The hash chain of the audit log is broken."""


class AuditLog:
    """The agent and the `orion site` commands can append to the same log concurrently.

    `has_history` tells whether the site has responded before, so that an empty log is a break.
    """

    def __init__(self, file: Path, has_history: Callable[[], bool] = bool) -> None:
        self._has_history = has_history
        self.file = file
        self.head_file = file.with_suffix(".head")
        self.length = 0  # The record count after this object's last write.
        self.has_write_failed = False  # Whether this object's last write failed.

    def append_record(self, event: str, **details: object) -> None:
        """Append a record and flush it to disk, or raise OSError."""
        with self._open_writer() as writer:
            writer.append_record(event, details)

    def record_discontinuity(self, cause: str, known_length: int) -> None:
        """Record that records were lost, and continue the numbering after `known_length`."""
        with self._open_writer() as writer:
            writer.append_record(DISCONTINUITY_EVENT, {"cause": cause}, after=known_length)

    def count_records(self) -> int:
        with self._open_writer() as writer:
            return writer.head.number

    def rotate_file(self) -> Path:
        """Rename the current file, continue the chain in a new one, and return the renamed path."""
        with self._open_writer() as writer:
            rotated_file = self._get_rotated_path(writer.head)
            if not writer.head.number:
                raise InputError("The audit log is empty, so there is nothing to rotate.")
            if path_exists(rotated_file):
                raise InputError(f"{rotated_file} already exists. Move it elsewhere first.")
            writer.log.close()
            self.file.rename(rotated_file)
        self.count_records()  # The next writer starts the new file, even after a crash here.
        return rotated_file

    def list_rotated_files(self) -> list[Path]:
        """Return the rotated files that are still in the directory, oldest first."""
        return sorted(self.file.parent.glob(f"{self.file.stem}-{'[0-9]' * 12}{self.file.suffix}"))

    def read_records(self, include_rotated: bool = True) -> Iterator[tuple[AuditRecord, ChainHead]]:
        """Yield every readable record, and then raise AuditError if the chain has any break."""
        with self.open_snapshot() as (head, current, rotated_files):
            if (
                not (head or rotated_files or os.fstat(current.fileno()).st_size)
                and self._has_history()
            ):
                raise AuditError(f"The audit log {self.file} is not intact: {_DELETED}.")
            verifier = ChainVerifier(ChainHead.from_bytes(head))
            for file in rotated_files if include_rotated else ():
                with file.open("rb") as lines:
                    yield from verifier.verify_file(file.name, lines)
            yield from verifier.verify_file(self.file.name, current)
        if breaks := verifier.list_breaks():
            if (omitted_count := len(breaks) - _MAX_REPORTED_BREAKS) > 0:
                breaks[_MAX_REPORTED_BREAKS:] = [f"and {omitted_count:,} more breaks"]
            raise AuditError(f"The audit log {self.file} is not intact: {'; '.join(breaks)}.")

    @contextmanager
    def open_snapshot(self) -> Generator[tuple[bytes, BinaryIO, list[Path]]]:
        """Yield a consistent view of the head's content, the current file and the rotated files."""
        with ExitStack() as stack:
            head, current = b"", stack.enter_context(Path(os.devnull).open("rb"))
            with ExitStack() as lock:
                with suppress(FileNotFoundError):
                    head = lock.enter_context(self._lock_head(os.O_RDONLY, "rb")).read()
                with suppress(FileNotFoundError):
                    current = stack.enter_context(self.file.open("rb"))
                rotated_files = self.list_rotated_files()
            yield head, current, rotated_files

    @contextmanager
    def _open_writer(self) -> Generator[_AuditWriter]:
        try:
            with (
                self._lock_head(os.O_RDWR | os.O_CREAT, "r+b") as head_file,
                open_private_file(self.file) as log,
            ):
                writer = _AuditWriter(log, head_file)
                self._record_file_changes(writer)
                yield writer
        except OSError:
            self.has_write_failed = True
            raise
        self.length, self.has_write_failed = writer.head.number, False

    def _record_file_changes(self, writer: _AuditWriter) -> None:
        """Record a lost head file, a truncation or a rotation since the last write."""
        if not writer.has_stored_head and (writer.head.size or self.list_rotated_files()):
            cause = f"{self.head_file.name} was lost, so records may have been removed"
            writer.append_record(DISCONTINUITY_EVENT, {"cause": cause}, after=self.length)
        elif writer.head.number < self.length:
            cause = f"the log had lost some of its {self.length:,} records"
            writer.append_record(DISCONTINUITY_EVENT, {"cause": cause}, after=self.length)
        elif not (writer.has_stored_head or writer.head.size) and self._has_history():
            writer.append_record(DISCONTINUITY_EVENT, {"cause": _DELETED})
        elif not writer.head.size:
            # The head is flushed before the first record, so a crash never explains a missing one.
            writer.save_head()
            flush_to_disk(writer.head_file)
            if path_exists(rotated_file := self._get_rotated_path(writer.head)):
                writer.append_record(ROTATION_EVENT, {"file": rotated_file.name})

    def _get_rotated_path(self, head: ChainHead) -> Path:
        return self.file.with_stem(f"{self.file.stem}-{head.number:012}")

    @contextmanager
    def _lock_head(self, flags: int, mode: str) -> Generator[BinaryIO]:
        descriptor = os.open(self.head_file, flags, 0o600)
        with os.fdopen(descriptor, mode, buffering=0) as file:
            lock_descriptor(descriptor, poll_interval=0.001)
            try:
                yield cast(BinaryIO, file)
            finally:
                unlock_descriptor(descriptor)


class _AuditWriter:
    """Writes the log and its head under the lock. A truncation remains visible as a break."""

    def __init__(self, log: BinaryIO, head_file: BinaryIO) -> None:
        self.log = log
        self.head_file = head_file
        stored_head = ChainHead.from_bytes(head_file.read())
        self.has_stored_head = stored_head is not None
        self.head = stored_head or ChainHead()
        if log.tell() != self.head.size:
            self._recover_head(log.tell())

    def append_record(self, event: str, details: AuditRecord, after: int = 0) -> None:
        """Append a record that is numbered after both the last record and `after`."""
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        number = max(self.head.number, after) + 1
        record = {"format": RECORD_FORMAT, "number": number, "time": time, "event": event}
        line = json.dumps(record | details | {"previous": self.head.hash}).encode() + b"\n"
        self.log.write(line)
        flush_to_disk(self.log)
        self.head = ChainHead.from_record(record, line, self.log.tell())
        self.save_head()

    def save_head(self) -> None:
        """Overwrite the fixed-length head in place, since a rename would need another flush."""
        head = self.head
        self.head_file.seek(0)
        self.head_file.write(f"{head.number:020} {head.hash} {head.size:020}\n".encode())

    def _recover_head(self, log_size: int) -> None:
        """Recover from a crash during a record's write, or between a record and its head."""
        has_grown = log_size > self.head.size
        self.log.seek(self.head.size if has_grown else max(log_size - 1, 0))
        line = b""
        for line in self.log:
            record = parse_record(line)
            if record and (record["previous"] == self.head.hash or not self.has_stored_head):
                self.head = ChainHead.from_record(record, line)
        if line and not line.endswith(b"\n"):
            if has_grown:
                self.log.truncate(log_size - len(line))
            else:
                self.log.write(b"\n")
        self.head = replace(self.head, size=self.log.seek(0, os.SEEK_END))

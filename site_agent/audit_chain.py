"""The hash chain of audit records, and its verification."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

RECORD_FORMAT = 1
# The first record of a new file, which names the previous file.
ROTATION_EVENT = "rotated"
# Written when records are found to be missing, so that later records cannot conceal the loss.
DISCONTINUITY_EVENT = "gap"

AuditRecord = dict[str, Any]


@dataclass(frozen=True)
class ChainHead:
    """The last record's number and hash, and the file offset at which it ends."""

    number: int = 0
    hash: str = "0" * 64
    size: int = field(default=0, compare=False)

    @classmethod
    def from_record(cls, record: AuditRecord, line: bytes, size: int = 0) -> ChainHead:
        return cls(record["number"], hashlib.sha256(line).hexdigest(), size)

    @classmethod
    def from_bytes(cls, content: bytes) -> ChainHead | None:
        """Parse the content of a head file. Return None if it is empty or corrupt."""
        fields = content.split()
        try:
            return cls(int(fields[0]), fields[1].decode(), int(fields[2]))
        except ValueError, IndexError:
            return None


def parse_record(line: bytes) -> AuditRecord | None:
    """Return the record in `line`, or None if it is incomplete or malformed."""
    try:
        record: AuditRecord = json.loads(line)
        types = [type(record[key]) for key in ("format", "number", "event", "previous")]
    except ValueError, KeyError, TypeError, RecursionError:
        return None
    return record if types == [int, int, str, str] and line.endswith(b"\n") else None


class ChainVerifier:
    """Verifies a log's files in order, and resumes verification after each break."""

    def __init__(self, stored_head: ChainHead | None) -> None:
        self._head = ChainHead()
        self._stored_head = stored_head
        self._previous_file: str | None = None
        self._breaks: list[str] = []

    def verify_file(
        self, name: str, lines: Iterable[bytes]
    ) -> Iterator[tuple[AuditRecord, ChainHead]]:
        """Yield each record with the chain's head after it, and collect the breaks."""
        for line_number, line in enumerate(lines, start=1):
            if (record := parse_record(line)) is None:
                # A partial last line is the result of a crash, and its response was never sent.
                if line.endswith(b"\n"):
                    self._breaks.append(f"line {line_number} of {name} is not a record")
                continue
            # The link to the previous file cannot be checked if that file was archived.
            is_rotation = line_number == 1 and record["event"] == ROTATION_EVENT
            is_linked = not is_rotation or record.get("file") == self._previous_file
            if is_linked and record["previous"] != self._head.hash:
                self._breaks.append(
                    f"record {record['number']} does not follow from the previous record, which "
                    "was changed or removed"
                )
            self._head = ChainHead.from_record(record, line)
            self._check_record(record)
            yield record, self._head
        self._previous_file = name

    def list_breaks(self) -> list[str]:
        """Return a description of each break. Call this after verifying every file."""
        length, stored = self._head.number, self._stored_head
        if stored is None and length:
            return [*self._breaks, "audit.head is missing or damaged, so the end is not verified"]
        if stored and length < stored.number:
            return [*self._breaks, f"it ends at record {length} but had {stored.number}"]
        return self._breaks

    def _check_record(self, record: AuditRecord) -> None:
        number, stored = record["number"], self._stored_head
        if record["format"] != RECORD_FORMAT:
            self._breaks.append(f"record {number} has format {record['format']}, so upgrade ORION")
        if record["event"] == DISCONTINUITY_EVENT:
            self._breaks.append(f"before record {number}, {record.get('cause')}")
        if stored and number == stored.number and self._head != stored:
            self._breaks.append(f"record {number} was changed")

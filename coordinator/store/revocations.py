"""Revocations that are in force although the database could not store them.

Each is an empty file in the state directory, which can be created on a full disk.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from sqlalchemy.exc import DBAPIError

from orion_core.base.files import path_exists

type RevocationKind = Literal["token", "site"]


class PendingRevocations:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def __bool__(self) -> bool:
        return any(self._directory.glob("revoked-*"))

    def is_pending(self, kind: RevocationKind, name: str) -> bool:
        return path_exists(self._get_path(kind, name))

    def add_marker(self, kind: RevocationKind, name: str) -> None:
        self._get_path(kind, name).touch(mode=0o600)

    def remove_marker(self, kind: RevocationKind, name: str) -> None:
        self._get_path(kind, name).unlink(missing_ok=True)

    def store_or_defer(self, kind: RevocationKind, name: str, store: Callable[[], None]) -> None:
        """Call `store`, which writes the revocation. If the database fails, leave a marker."""
        try:
            store()
        except DBAPIError as error:
            try:
                self.add_marker(kind, name)
            except OSError:
                raise error from None
        else:
            self.remove_marker(kind, name)

    def _get_path(self, kind: RevocationKind, name: str) -> Path:
        digest = hashlib.sha256(ascii(name).encode()).hexdigest()[:32]
        return self._directory / f"revoked-{kind}-{digest}"

"""The upkeep of the quota directory: the detection of lost files, and the renewal of quotas."""

import time
from contextlib import suppress

from orion_core.base.files import make_private_directory, path_exists, write_private_file
from site_agent.audit import AuditError
from site_agent.audit_values import RESPONSE_EVENT
from site_agent.policy.quota import clear_ledger
from site_agent.state import SiteStateDirectory

_DAY_SECONDS = 86_400


class QuotaRecords:
    """Keeps a list of the quota directory's files outside it, so that their loss is noticed."""

    def __init__(self, state: SiteStateDirectory) -> None:
        self._state = state
        self._index_file = state.directory / "budgets.index"
        # Its modification time is the start of the current period.
        self.period_file = state.quota_directory / "period"

    def has_lost_files(self) -> bool:
        """Return whether a ledger, a record of a served table or the first group was deleted."""
        if path_exists(self._index_file):
            return not self._load_index() <= self._list_names()
        if self._list_names():  # An earlier release kept no index.
            return False
        with suppress(AuditError):
            records = self._state.open_audit_log().read_records()
            return any(record["event"] == RESPONSE_EVENT for record, _ in records)
        return False

    def extend_index(self) -> None:
        """Add any new files to the index."""
        known = self._load_index() if path_exists(self._index_file) else set()
        if not (names := self._list_names()) <= known:
            self._save_index(known | names)

    def reset_index(self) -> None:
        """Accept the files that exist now as complete."""
        self._save_index(self._list_names())

    def get_renewal_time(self, renewal_days: float | None) -> float | None:
        """Return when the quotas are next renewed, as a Unix time, if a period has started."""
        if renewal_days is None or not path_exists(self.period_file):
            return None
        return self.period_file.stat().st_mtime + renewal_days * _DAY_SECONDS

    def renew_if_due(self, renewal_days: float | None) -> bool:
        """Empty all ledgers if their period has ended, and return whether it had."""
        if renewal_days is None:
            return False
        renewal_time = self.get_renewal_time(renewal_days)
        if is_due := renewal_time is not None and renewal_time <= time.time():
            self._state.open_audit_log().append_record("renewed")
            for file in self._state.list_quota_files():
                clear_ledger(file)
        if is_due or renewal_time is None:
            make_private_directory(self.period_file.parent)
            self.period_file.touch(mode=0o600)
        return is_due

    def _list_names(self) -> set[str]:
        return {file.name for file in self._state.list_quota_files()}

    def _load_index(self) -> set[str]:
        return set(self._index_file.read_text(encoding="utf-8", errors="replace").splitlines())

    def _save_index(self, names: set[str]) -> None:
        write_private_file(self._index_file, "\n".join(sorted(names)).encode())

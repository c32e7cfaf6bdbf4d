"""The status that a site reports: its datasets' variables, readability and quotas, and more."""

import time
from contextlib import suppress
from dataclasses import dataclass

import structlog

from orion_core.base.errors import InputError
from orion_core.messages.findings import FindingKind
from orion_core.site.tables.table import Table
from orion_protos.v1.agent_pb2 import SiteStatus
from site_agent.config import DatasetConfig, SiteConfig
from site_agent.logs import redact_exception
from site_agent.policy.approvals import ApprovalDecision, ApprovalStore
from site_agent.policy.enforcer import PolicyEnforcer
from site_agent.state import FileStats, SiteStateDirectory

log = structlog.get_logger()

_RETRY_SECONDS = 60  # After a failed read.


def list_variables(table: Table) -> set[str]:
    """Return the recorded columns, without those that only serve another variable."""
    names = {column.name for column in table.recorded.columns if not column.is_grouping}
    for finding in table.findings:
        if finding.kind is FindingKind.FOLLOW_UP:
            names.discard(finding.columns[0])
        elif finding.kind is FindingKind.DUMMIES:
            names.difference_update(finding.columns[1:])
    return names


@dataclass(frozen=True)
class _Listing:
    dataset: DatasetConfig
    file_stats: FileStats | None
    variables: set[str] | None  # None if the dataset could not be read.
    read_at: float


class StatusReporter:
    """Lists a dataset's allowlisted columns until it has been read, and then its variables."""

    def __init__(self, state: SiteStateDirectory, enforcer: PolicyEnforcer) -> None:
        self._state, self._datasets, self._accounts = state, enforcer.datasets, enforcer.accounts
        self._approvals = ApprovalStore(state.approval_directory)
        self._listings: dict[str, _Listing] = {}
        self._last_stats: dict[str, FileStats | None] = {}
        self._pending: tuple[int, int] = 0, 0  # The approvals' modification time and pending count.

    def build_status(self) -> SiteStatus:
        """Raise InputError if the config is invalid."""
        config = self._state.load_config()
        datasets = [
            SiteStatus.Dataset(
                name=name,
                columns=self._get_variables(name, config),
                quotas=self._accounts.percent_left.get(name),
                is_unreadable=name in self._datasets.unreadable_names,
            )
            for name in config.datasets
        ]
        return SiteStatus(
            paused=config.paused, datasets=datasets, pending_approvals=self._pending[1]
        )

    def refresh_status(self) -> None:
        """Read whatever has changed. Call it on the thread that serves requests."""
        with suppress(InputError, OSError):  # The status reports an invalid config or a full disk.
            self._accounts.maintain_records()
            config = self._state.load_config()
            for name, dataset in config.datasets.items():
                if dataset.columns and not config.paused:
                    self._refresh_dataset(name, config)
            self._accounts.update_levels(config)
            modified_at = self._state.approval_directory.stat().st_mtime_ns
            if modified_at != self._pending[0]:
                decisions = [approval.decision for approval in self._approvals.list_approvals()]
                self._pending = modified_at, decisions.count(ApprovalDecision.PENDING)

    def _get_variables(self, name: str, config: SiteConfig) -> tuple[str, ...]:
        dataset, listing = config.datasets[name], self._listings.get(name)
        is_current = listing and listing.dataset == dataset and _may_list_variables(config)
        if not (listing and is_current) or listing.variables in (None, set(dataset.columns)):
            return dataset.columns
        return tuple(sorted(listing.variables or (), key=str.casefold))

    def _refresh_dataset(self, name: str, config: SiteConfig) -> None:
        dataset, old, stats = config.datasets[name], self._listings.get(name), None
        with suppress(InputError):
            stats = self._datasets.stat_source(dataset)
        # A file that differs from the last look is still being written.
        is_due, self._last_stats[name] = self._last_stats.get(name, stats) == stats, stats
        if old and (old.dataset, old.file_stats) == (dataset, stats):
            is_failing = old.variables is None or name in self._datasets.unreadable_names
            is_due = is_failing and time.monotonic() > old.read_at + _RETRY_SECONDS
        if not is_due:
            return
        variables = None
        try:
            # Another query would delay requests, and a slow one would time out at every attempt.
            snapshot = self._datasets.find_database_copy(name, config)
            snapshot = snapshot or self._datasets.load_snapshot(name, config)
            variables = list_variables(snapshot.site.table)
            self._accounts.compare_snapshot(name, config, snapshot)
        except Exception as error:  # noqa: BLE001 - its message may hold a cell value
            log.warning("cannot read a dataset", dataset=name, **redact_exception(error))
        self._listings[name] = _Listing(dataset, stats, variables, time.monotonic())


def _may_list_variables(config: SiteConfig) -> bool:
    """The names depend on the data. An older config may release them only in an approved job."""
    return config.release_codebook or not config.approve_jobs

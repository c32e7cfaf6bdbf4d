"""The site's datasets, which are cached between jobs until their source or settings change."""

import hmac
import time
from dataclasses import astuple, dataclass
from importlib import metadata
from pathlib import Path

from orion_core.base.errors import InputError
from orion_core.site.local import LocalSite
from orion_core.site.tables.fingerprint import compute_fingerprint
from orion_core.site.tables.sources.database import SQLITE_SUFFIXES
from site_agent.config import DatasetConfig, SiteConfig
from site_agent.policy.approvals import StudyTerms
from site_agent.state import FileStats, SiteStateDirectory, stat_files
from site_agent.versions import DatasetReader, TableVersion

# Each holds a copy of its cohort, unless the dataset is streamed.
_CACHED_STUDY_COUNT = 3
# Replaced snapshots are kept for the jobs that use them. A job that outlasts its own starts again.
_REPLACED_COUNT, _REPLACED_SECONDS = 3, 3600
_RELEASE = metadata.version("orion-causal")

type _Key = tuple[str, str]  # A dataset's name and a study's digest.


@dataclass(eq=False)
class DatasetSnapshot:
    """A dataset as it was read. `version` changes with anything that could change a response."""

    version: str
    site: LocalSite
    content: TableVersion
    settings: tuple[object, ...]
    # None for a database, which is copied whenever a job starts.
    file_stats: FileStats | None
    # The names of the records of served tables, which `orion site accept` extends.
    served_names: set[str]
    has_saved_rows: bool = False


class DatasetCache:
    def __init__(self, state: SiteStateDirectory, site: str) -> None:
        self._state = state
        self._site = site
        self._snapshots: dict[_Key, DatasetSnapshot] = {}
        self._replaced: list[tuple[float, _Key, DatasetSnapshot]] = []  # With their expiry times.
        self.unreadable_names: set[str] = set()

    def load_snapshot(
        self, name: str, config: SiteConfig, study: StudyTerms | None = None, version: str = ""
    ) -> DatasetSnapshot:
        """Return the snapshot `version` if cached, or else the newest. May raise InputError."""
        key, settings = (name, study.digest if study else ""), _list_settings(name, config)
        self._replaced = [entry for entry in self._replaced if time.monotonic() < entry[0]]
        for snapshot in (self._snapshots.get(key), *(s for _, k, s in self._replaced if k == key)):
            if snapshot and (snapshot.version, snapshot.settings) == (version, settings):
                return snapshot
        try:
            snapshot = self._refresh_with_retry(key, config, study)
        except InputError:
            if not study:  # A study can fail on a readable table.
                self.unreadable_names.add(name)
            raise
        self.unreadable_names.discard(name)
        return snapshot

    def find_database_copy(self, name: str, config: SiteConfig) -> DatasetSnapshot | None:
        """Return the last copy of a database source, unless a later query has failed."""
        snapshot = self._snapshots.get((name, ""))
        if not snapshot or snapshot.file_stats is not None or name in self.unreadable_names:
            return None
        return snapshot if snapshot.settings == _list_settings(name, config) else None

    def discard_if_stale(self, name: str, config: SiteConfig, snapshot: DatasetSnapshot) -> bool:
        """Forget `snapshot` if its files have changed, which a streamed table does not survive."""
        if snapshot.file_stats == self.stat_source(config.datasets[name]):
            return False
        self._snapshots = {key: s for key, s in self._snapshots.items() if s is not snapshot}
        self._replaced = [entry for entry in self._replaced if entry[2] is not snapshot]
        return True

    def stat_source(self, dataset: DatasetConfig) -> FileStats | None:
        """Return None for a database. Raise InputError if a file cannot be opened."""
        source = dataset.resolve_source(self._state.directory)
        if not isinstance(source, Path) or source.suffix.lower() in SQLITE_SUFFIXES:
            return None
        try:
            return stat_files(source)
        except OSError as error:
            raise InputError(
                f"Site {self._site!r}: {source} cannot be opened: {error.strerror}. "
                f"Check `source` in {self._state.config_file}."
            ) from error

    def _refresh_with_retry(
        self, key: _Key, config: SiteConfig, study: StudyTerms | None
    ) -> DatasetSnapshot:
        """Read the source once more if it was replaced during a failed read."""
        dataset = config.datasets[key[0]]
        stats = self.stat_source(dataset)
        try:
            return self._refresh_snapshot(key, config, study)
        except InputError:
            if self.stat_source(dataset) == stats:
                raise
        return self._refresh_snapshot(key, config, study)

    def _refresh_snapshot(
        self, key: _Key, config: SiteConfig, study: StudyTerms | None
    ) -> DatasetSnapshot:
        name, cached = key[0], self._snapshots.get(key)
        dataset, settings = config.datasets[name], _list_settings(name, config)
        stats = self.stat_source(dataset)
        served_names = {file.name for file in self._state.list_quota_files()}
        is_unchanged = cached and (cached.settings, cached.file_stats) == (settings, stats)
        # Rows that were held back may have been accepted since.
        is_final = cached and (
            not cached.content.held_back_count or served_names == cached.served_names
        )
        if cached and is_unchanged and stats and is_final:
            return cached

        definition = study.study if study else None
        reader = DatasetReader(self._state, self._site, name, config, definition)
        content = reader.select_version()
        version = self._compute_version(content, config, key[1])
        if cached and is_unchanged and cached.version == version:
            cached.content, cached.served_names = content, served_names
            cached.has_saved_rows = False
            return cached
        if cached and cached.version != version:
            entry = time.monotonic() + _REPLACED_SECONDS, key, cached
            self._replaced = [*self._replaced, entry][-_REPLACED_COUNT:]
        site = LocalSite(
            content.table, config.limits, config.seed, config.threads, dataset.scheduler
        )
        self._snapshots.pop(key, None)
        self._snapshots[key] = DatasetSnapshot(
            version, site, content, settings, stats, served_names
        )
        for oldest in [other for other in self._snapshots if other[1]][:-_CACHED_STUDY_COUNT]:
            del self._snapshots[oldest]
        return self._snapshots[key]

    def _compute_version(self, content: TableVersion, config: SiteConfig, study_digest: str) -> str:
        table = content.table
        counts = table.cohort and table.cohort.remaining_counts
        # Another release may compute another share, which must not reuse this version's masks.
        settings = ascii((_RELEASE, astuple(config.limits), config.seed, study_digest, counts))
        fingerprints = compute_fingerprint(table) + compute_fingerprint(table.recorded)
        digest = hmac.digest(self._state.secret, fingerprints + settings.encode(), "sha256")
        return digest.hex()[:32]


def _list_settings(name: str, config: SiteConfig) -> tuple[object, ...]:
    return config.datasets[name], config.limits, config.seed, config.threads

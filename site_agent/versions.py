"""The choice of the rows that a site serves while its table keeps changing.

Responses about two nearly equal tables would reveal the rows that differ. So new rows are held back
until there are enough of them. Removed rows are never served again: if they are too few to hide,
other patients are held back with them. Only hashes of the served rows are stored.
"""

import hmac
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orion_core.base.arrays import Bools
from orion_core.base.files import make_private_directory, path_exists, replace_private_file
from orion_core.base.study import StudyDefinition
from orion_core.base.study_errors import StudyError
from orion_core.site.tables.allowlisted_source import AllowlistedSource
from orion_core.site.tables.fingerprint import hash_rows
from orion_core.site.tables.row_selection import RowHashes, hash_raw_rows
from orion_core.site.tables.table import Table
from site_agent.config import SiteConfig
from site_agent.policy.lineage import DatasetLineage, find_cohort_lineage, find_lineage
from site_agent.state import SiteStateDirectory

# A study's cohort may contain few of the patients that are held back, so their number is doubled.
_HOLDBACK_FACTORS = (1, 2, 4, 8)


@dataclass(frozen=True)
class ServedTable:
    """A dataset, and any study's cohort of it, in relation to their earlier versions."""

    source: DatasetLineage
    cohort: DatasetLineage | None = None

    @property
    def file(self) -> Path:
        return (self.cohort or self.source).file

    @property
    def is_served(self) -> bool:
        return all(path_exists(lineage.file) for lineage in self._lineages)

    @property
    def small_change_count(self) -> int:
        """The few rows by which it differs, if that needs acceptance, or else 0."""
        return next((x.small_change_rows for x in self._lineages if x.needs_acceptance), 0)

    @property
    def _lineages(self) -> list[DatasetLineage]:
        return [self.source, self.cohort] if self.cohort else [self.source]

    def mark_served(self) -> None:
        for lineage in self._lineages:
            lineage.mark_served()


@dataclass(frozen=True, eq=False)
class TableVersion:
    table: Table
    source_table: Table  # The same rows without a study, which decide the quota.
    row_ids: RowHashes
    held_back_count: int  # The source's rows that it omits.
    rows_file: Path  # Its stem identifies the dataset and the study.

    def find_lineages(self, state: SiteStateDirectory, config: SiteConfig) -> ServedTable:
        """Compare the version with those that were served. May raise InputError."""
        source = find_lineage(self.source_table, state, config)
        if self.table.cohort is None:
            return ServedTable(source)
        study_key = self.rows_file.stem
        return ServedTable(
            source, find_cohort_lineage(self.table, study_key, source, state, config)
        )

    def save_rows(self) -> None:
        make_private_directory(self.rows_file.parent)
        with replace_private_file(self.rows_file) as stream:
            stream.write(self.row_ids.astype("<u8").tobytes())


@dataclass(frozen=True)
class DatasetReader:
    """Reads the allowlisted columns of the dataset `name`, under any `study`."""

    state: SiteStateDirectory
    site: str
    name: str
    config: SiteConfig
    study: StudyDefinition | None = None

    @property
    def rows_file(self) -> Path:
        """The file of the served rows' hashes, which exists once a response has been released."""
        study_name = self._hash_name(self.study.digest if self.study else "")
        return self.state.version_directory / f"{self._hash_name(self.name)}-{study_name}.rows"

    def read_all_rows(self) -> TableVersion:
        """Read the source as it is. Raise InputError if that fails."""
        source = self.open_source()
        return self._build_version(source, source.identify_rows(), held_back_count=0)

    def open_source(self) -> AllowlistedSource:
        dataset = self.config.datasets[self.name]
        source = dataset.resolve_source(self.state.directory)
        dates = dataset.date_columns if self.study else ()
        return AllowlistedSource.from_source(
            self.site, source, dataset.declarations, dataset.columns, dates
        )

    def select_version(self) -> TableVersion:
        """Return the newest version that may be served, or else the one that has all rows."""
        source = self.open_source()
        current = self._build_version(source, source.identify_rows(), held_back_count=0)
        if not self.compare_version(current).small_change_count:
            return current
        for mask in self._list_row_masks(source, current):
            # A subset may leave a study no patient.
            with suppress(StudyError):
                version = self._build_version(
                    source.select_rows(mask), current.row_ids[mask], int(np.sum(~mask))
                )
                if not self.compare_version(version).small_change_count:
                    return version
        return current

    def compare_version(self, version: TableVersion) -> ServedTable:
        return version.find_lineages(self.state, self.config)

    def _list_row_masks(self, source: AllowlistedSource, current: TableVersion) -> Iterator[Bools]:
        """Yield the earlier versions that have lost no row, and then subsets of `current`."""
        ids = current.row_ids
        files = list(self.state.version_directory.glob(f"{self._hash_name(self.name)}-*.rows"))
        files.sort(key=lambda file: (file != current.rows_file, -file.stat().st_mtime))
        for file in files:
            earlier = np.fromfile(file, "<u8", file.stat().st_size // 8)
            if len(earlier) and np.isin(earlier, ids).all():
                yield np.isin(ids, earlier)
        # Whole patients are omitted, in an order that depends on a secret and the table's content.
        content = ids.sum(keepdims=True).tobytes()
        salt = float(int.from_bytes(hmac.digest(self.state.secret, content, "sha256")[:6]))
        key = source.find_source_names(current.source_table.patient_key)
        patients = hash_raw_rows(source.raw, key) if key else ids
        ranks = hash_rows(np.full((1, len(ids)), salt), patients)
        limit = current.source_table.row_count // 2
        for count in sorted({min(f * self.config.min_rows, limit) for f in _HOLDBACK_FACTORS}):
            yield ~np.isin(ranks, np.unique(ranks)[:count])

    def _build_version(
        self, source: AllowlistedSource, row_ids: RowHashes, held_back_count: int
    ) -> TableVersion:
        min_category = self.config.min_category
        table = source_table = source.build_table(min_category)
        if self.study:
            table = source.build_study_table(self.study, min_category)
        return TableVersion(table, source_table, row_ids, held_back_count, self.rows_file)

    def _hash_name(self, name: str) -> str:
        return hmac.digest(self.state.secret, ascii(name).encode(), "sha256").hex()[:16]

"""How a table relates to those that the site served before, and whose quota it shares.

Responses from before and after a small change reveal the changed rows. Two tables must therefore
differ by at least `min_rows` rows, unless the site accepts the change. So must two versions of one
study's cohort. The distance between different studies is a matter for their approval.
"""

import hmac
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from orion_core.base.errors import InputError
from orion_core.base.files import make_private_directory, path_exists, replace_private_file
from orion_core.site.tables.fingerprint import compute_fingerprint
from orion_core.site.tables.table import Table
from site_agent.config import SiteConfig
from site_agent.policy.sketch import TableSketch
from site_agent.state import SiteStateDirectory

_FORMAT = 1


@dataclass(frozen=True)
class DatasetLineage:
    file: Path  # Exists once the table has been served or accepted.
    sketch: TableSketch
    quota_name: str
    is_first: bool = False  # Whether it is the first table of its quota.
    small_change_rows: int = 0  # Its distance from a served table, if that is too small.
    max_column_count: int = 0  # The maximum over all tables of its quota.

    @property
    def needs_acceptance(self) -> bool:
        return bool(self.small_change_rows) and not path_exists(self.file)

    def mark_served(self) -> None:
        if path_exists(self.file):
            return
        make_private_directory(self.file.parent)
        with replace_private_file(self.file) as stream:
            np.savez_compressed(
                stream,
                format=_FORMAT,
                budget=self.quota_name,
                is_first=self.is_first,
                rows=self.sketch.rows,
                names=list(self.sketch.columns),
                columns=list(self.sketch.columns.values()),
            )


def find_lineage(table: Table, state: SiteStateDirectory, config: SiteConfig) -> DatasetLineage:
    """Compare `table` with the served tables. Raise InputError if a stored sketch is damaged."""
    sketch, directory = TableSketch.from_table(table, state.secret), state.quota_directory
    file = directory / f"{_hash_content(table, sketch, state.secret)}.served"
    served = list(map(_load_lineage, sorted(directory.glob("*.served"))))
    if (lineage := _match_served_table(served, file, sketch, config.min_rows)) is None:
        quota_name = _find_legacy_quota(table, state, config, bool(served)) or file.stem
        lineage = DatasetLineage(file, sketch, quota_name, is_first=True)
    related = (other for other in (lineage, *served) if other.quota_name == lineage.quota_name)
    return replace(lineage, max_column_count=max(len(other.sketch.columns) for other in related))


def find_cohort_lineage(
    table: Table,
    study_key: str,
    source: DatasetLineage,
    state: SiteStateDirectory,
    config: SiteConfig,
) -> DatasetLineage:
    """Compare a study's `table` with the served ones of the same `study_key`.

    It uses the quota of `source`, so that renaming or recoding renews nothing.
    """
    sketch, directory = TableSketch.from_table(table, state.secret), state.quota_directory
    file = directory / f"{study_key}-{_hash_content(table, sketch, state.secret)}.cohort"
    served = list(map(_load_lineage, sorted(directory.glob(f"{study_key}-*.cohort"))))
    match = _match_served_table(served, file, sketch, config.min_rows)
    changed_rows = match.small_change_rows if match else 0
    return DatasetLineage(file, sketch, source.quota_name, small_change_rows=changed_rows)


def _hash_content(table: Table, sketch: TableSketch, secret: bytes) -> str:
    content = ascii(list(sketch.columns)).encode() + compute_fingerprint(table.recorded)
    return hmac.digest(secret, content, "sha256").hex()[:32]


def compute_min_change(min_rows: int, *row_counts: int) -> int:
    """Return the number of rows by which two versions with `row_counts` must differ.

    The lower bound protects a site below `min_rows`, whose change shows in its group's totals.
    """
    return min(min_rows, max(min(row_counts), min_rows) // 2)


def _match_served_table(
    served: list[DatasetLineage], file: Path, sketch: TableSketch, min_rows: int
) -> DatasetLineage | None:
    """Return the table's lineage under an existing quota, or None if most patients are new."""
    if identical := [other for other in served if other.file == file]:
        return identical[0]

    small_changes = []
    for other in served:
        row_counts = sketch.row_count, other.sketch.row_count
        if (changed_rows := sketch.count_changed_rows(other.sketch)) is None:
            changed_rows = max(row_counts)  # One new row can retype every column of a tiny table.
        if changed_rows == 0 and sketch.columns.keys() <= other.sketch.columns.keys():
            return DatasetLineage(file, sketch, other.quota_name)
        if 0 < changed_rows < compute_min_change(min_rows, *row_counts):
            small_changes.append((changed_rows, other.quota_name))
    if small_changes:
        changed_rows, quota_name = min(small_changes)
        return DatasetLineage(file, sketch, quota_name, small_change_rows=changed_rows)
    for other in sorted(served, key=lambda other: -other.sketch.row_count):
        # Each refresh mostly overlaps the previous one, which would never renew the quota. So a
        # table is compared only with the first of a quota, and with tables that are larger.
        min_change = min(min_rows, sketch.row_count // 2, other.sketch.row_count // 2)
        is_smaller = sketch.row_count + min_change <= other.sketch.row_count
        if (other.is_first or is_smaller) and sketch.is_mostly_in(other.sketch, min_change):
            return DatasetLineage(file, sketch, other.quota_name)
    return None


def _find_legacy_quota(
    table: Table, state: SiteStateDirectory, config: SiteConfig, has_served: bool
) -> str | None:
    """Return the name of a quota from 0.1.0, which stored no sketches.

    0.1.0 named a quota after the table and its limits. If that name is not found, the first table
    to be served inherits the most recently used quota.
    """
    fit_limits = (config.min_category, config.max_parents, config.terms_per_row)
    limits = (*fit_limits, config.release_sums, config.min_rows_per_basis)
    content = compute_fingerprint(table) + ascii((limits, config.seed)).encode()
    name = hmac.digest(state.secret, content, "sha256").hex()[:32]
    mtimes = {file.stem: file.stat().st_mtime for file in state.quota_directory.glob("*.fits")}
    if name in mtimes:
        return name
    return None if has_served else max(mtimes, key=mtimes.__getitem__, default=None)


def _load_lineage(file: Path) -> DatasetLineage:
    try:
        with np.load(file) as stored:
            if stored["format"] != _FORMAT:
                raise ValueError
            columns = dict(zip(stored["names"].tolist(), stored["columns"], strict=True))
            sketch = TableSketch(stored["rows"], columns)
            return DatasetLineage(file, sketch, str(stored["budget"]), bool(stored["is_first"]))
    except ValueError, KeyError, EOFError, zipfile.BadZipFile:
        raise InputError(
            f"{file} is damaged, or from a later release. Restore it from a backup, or upgrade."
        ) from None

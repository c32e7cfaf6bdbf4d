"""An agent's source, opened once, from which it builds tables with and without a study."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from orion_core.base.arrays import Bools
from orion_core.base.declarations import ColumnType, Declarations
from orion_core.base.names import fold_name
from orion_core.base.study import StudyDefinition
from orion_core.site.tables.build import build_patient_table
from orion_core.site.tables.harmonisation.study_table import build_study_table
from orion_core.site.tables.reader import open_site_source, prefix_errors, validate_site_entry
from orion_core.site.tables.row_selection import RowHashes, identify_rows, select_rows
from orion_core.site.tables.selection import ColumnSelector
from orion_core.site.tables.sources.formats import Source
from orion_core.site.tables.sources.raw import RawTable
from orion_core.site.tables.table import Table


@dataclass(frozen=True)
class AllowlistedSource:
    """`raw` holds `columns`, the patient and visit keys, and `date_columns` for studies.

    The site's own `declarations` alone decide which columns are read, and the layout of the file,
    so no renaming in a study widens the allowlist.
    """

    site: str
    raw: RawTable
    declarations: Declarations
    columns: Collection[str]
    date_columns: Collection[str]

    @classmethod
    def from_source(
        cls,
        site: str,
        source: Source,
        declarations: Declarations,
        columns: Collection[str],
        date_columns: Collection[str] = (),
    ) -> Self:
        """Raise InputError if `source` is unreadable, or lacks an allowlisted column."""
        raw = open_site_source(site, source, declarations.for_site(site), [*columns, *date_columns])
        return cls(site, raw, declarations, columns, date_columns)

    def find_source_names(self, names: Collection[str]) -> list[str]:
        """Return the columns of `raw` that the site's declarations rename to one of `names`."""
        declared, keys = self.declarations.for_site(self.site), set(map(fold_name, names))
        return [n for n in self.raw.dtypes if fold_name(declared.get_study_name(n)) in keys]

    def identify_rows(self) -> RowHashes:
        """Return a distinct hash for each row, which is the same with or without a study."""
        dates = self.find_source_names(self.date_columns)
        return identify_rows(self.raw, self.raw.dtypes.keys() - dates)

    def select_rows(self, is_selected: Bools) -> Self:
        return replace(self, raw=select_rows(self.raw, is_selected))

    def build_table(self, min_category: int) -> Table:
        """Return the table without a study, and so without `date_columns`."""
        declared, dtypes = self.declarations.for_site(self.site), list(self.raw.dtypes.items())
        indices = ColumnSelector(declared, self.columns)(list(self.raw.dtypes))
        raw = replace(self.raw, dtypes=dict(dtypes[index] for index in indices))
        with prefix_errors(f"Site {self.site!r}"):
            return build_patient_table(self.site, raw, declared, min_category, self.columns)

    def build_study_table(self, study: StudyDefinition, min_category: int) -> Table:
        """Return the table of the cohort. Raise StudyError if `study` cannot be applied."""
        site, raw, own = self.site, self.raw, self.declarations.for_site(self.site)
        declared = study.for_site(site, self.declarations)
        validate_site_entry(
            site, study, declared, [*raw.dtypes, *map(own.get_study_name, raw.dtypes)]
        )
        allowed, dates = (
            [name for name in names if own.get_column_rule(name).type is not ColumnType.IGNORE]
            for names in map(self.find_source_names, (self.columns, self.date_columns))
        )
        return build_study_table(site, raw, study, declared, min_category, allowed, dates)

"""User-declared facts about a table that cannot be inferred from its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from os import PathLike
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from orion_core.base.documents import load_document
from orion_core.base.names import clean_name, fold_name

_ALL_COLUMNS = "*"
MAX_TEXT_LENGTH = 4000
MAX_ENTRIES = 10_000  # of one list or mapping


class ColumnType(StrEnum):
    NUMERIC = "numeric"
    BINARY = "binary"
    ORDINAL = "ordinal"
    CATEGORICAL = "category"
    IGNORE = "ignore"


def coerce_to_text(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value) if isinstance(value, int | float) else value


def _coerce_to_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH), BeforeValidator(coerce_to_text)]
Texts = Annotated[tuple[Text, ...], Field(max_length=MAX_ENTRIES), BeforeValidator(_coerce_to_list)]
type Entries[Value] = Annotated[dict[Text, Value], Field(max_length=MAX_ENTRIES)]


@dataclass(frozen=True)
class ColumnRule:
    """The declarations that apply to one column."""

    type: ColumnType | None = None
    ordinal_levels: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    # False if the column has its own entry under `missing`.
    infers_sentinels: bool = True
    # True if that entry is empty, which also disables unit, skip, dummy and checkbox detection.
    is_verbatim: bool = False


class SiteDeclarations(BaseModel):
    """Declarations for one table. Column names match before or after `rename`, ignoring case."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    rename: Entries[Text] = Field(default={}, description="Maps source names to study names.")
    types: Entries[ColumnType] = {}
    grades: Entries[Texts] = Field(default={}, description="Ordinal levels, lowest first.")
    missing: Entries[Texts] = Field(
        default={}, description='Values to read as missing, by column. "*" matches every column.'
    )
    patient: Texts | None = Field(
        default=None, description="The columns of the patient key, or [] if there is none."
    )
    visits: Text | None = Field(
        default=None, description="The visit number column, to pivot visits into columns."
    )
    follow_up: Entries[Text] = Field(
        default={}, description="Maps events to follow-up times. Each pair becomes one variable."
    )
    decimal: Literal[".", ","] | None = None
    separator: str | None = Field(default=None, pattern=r"^[\t -!#-~]$")
    encoding: Text | None = Field(default=None, description="The text encoding, if not UTF-8.")
    sheet: Text | None = None
    header_row: int | None = Field(default=None, ge=1, description="The header's row, from 1.")

    def get_study_name(self, source_name: str) -> str:
        """Return the cleaned name of a source column after applying `rename`."""
        if not self.rename:
            return clean_name(source_name)
        renamed = self.rename.get(source_name) or self._folded["rename"].get(fold_name(source_name))
        return clean_name(renamed or source_name)

    def get_column_rule(self, source_name: str) -> ColumnRule:
        """Return a column's rule. An entry under its study name takes precedence."""
        if not (self.types or self.grades or self.missing):
            return ColumnRule()
        source_key, study_key = fold_name(source_name), fold_name(self.get_study_name(source_name))
        declared_type, levels, missing = (
            self._folded[field].get(study_key, self._folded[field].get(source_key))
            for field in ("types", "grades", "missing")
        )
        return ColumnRule(
            type=declared_type or (ColumnType.ORDINAL if levels else None),
            ordinal_levels=levels or (),
            missing=(*(missing or ()), *self.missing.get(_ALL_COLUMNS, ())),
            infers_sentinels=missing is None,
            is_verbatim=missing == (),
        )

    @property
    def referenced_columns(self) -> set[str]:
        """The column names in `rename`, `types`, `grades`, `missing` and `follow_up`."""
        names = {*self.rename, *self.types, *self.grades, *self.missing, *self.follow_up}
        return names.union(self.follow_up.values()) - {_ALL_COLUMNS}

    def restrict_to(self, header: Sequence[str]) -> Declarations:
        """Return a copy without the entries for columns that are not in `header`."""
        present = {_ALL_COLUMNS, *map(fold_name, [*header, *map(self.get_study_name, header)])}
        fields = self.model_dump(exclude={"sites"})
        for field in self._folded:
            fields[field] = {k: v for k, v in fields[field].items() if fold_name(k) in present}
        return Declarations.model_validate(fields)

    def merge(self, overrides: SiteDeclarations) -> Self:
        """Return a copy with `overrides` applied entry by entry."""
        changes = {}
        for field in overrides.model_dump(exclude_defaults=True, exclude={"sites"}):
            base, override = getattr(self, field), getattr(overrides, field)
            changes[field] = base | override if isinstance(override, dict) else override
        fields = {field: getattr(self, field) for field in type(self).model_fields}
        return self.model_validate(fields | changes)

    @cached_property
    def _folded(self) -> dict[str, dict[str, Any]]:
        """The per-column fields, keyed by case-folded column name."""
        return {
            field: {fold_name(name): value for name, value in getattr(self, field).items()}
            for field in ("rename", "types", "grades", "missing", "follow_up")
        }


class Declarations(SiteDeclarations):
    """Declarations shared by all sites, with per-site overrides under `sites`."""

    sites: Entries[SiteDeclarations] = {}

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read declarations from a YAML or JSON file. Raises InputError if it is invalid."""
        return load_document(cls, path, "declarations")

    def for_site(self, site: str) -> SiteDeclarations:
        """Return the shared declarations merged, entry by entry, with the overrides of `site`."""
        if site not in self.sites:
            return self
        shared = SiteDeclarations.model_validate(self.model_dump(exclude={"sites"}))
        return shared.merge(self.sites[site])

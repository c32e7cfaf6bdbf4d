"""The study file: the variables and the cohort of an analysis, the same at every site."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from orion_core.base.constants import MAX_COLUMNS, MAX_LEVELS, MAX_NAME_LENGTH
from orion_core.base.declarations import (
    ColumnType,
    Declarations,
    Entries,
    SiteDeclarations,
    Text,
    Texts,
    coerce_to_text,
)
from orion_core.base.documents import load_document
from orion_core.base.files import FilePath
from orion_core.base.knowledge import Knowledge
from orion_core.base.names import clean_name, fold_name

MAX_STUDY_BYTES = 512 * 1024  # as canonical JSON, which also bounds its knowledge
MAX_CRITERIA = 50

# Control characters other than tab and line breaks, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def _coerce_null(value: object) -> object:
    """Map YAML's nulls, which are loaded as strings like every scalar, to None."""
    return None if value in ("", "null", "~") else value


ShortText = Annotated[
    str, Field(min_length=1, max_length=MAX_NAME_LENGTH), BeforeValidator(coerce_to_text)
]
Bound = Annotated[float | None, BeforeValidator(_coerce_null)]
RecodedValue = Annotated[Text | None, BeforeValidator(_coerce_null)]


class StudyModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class VariableDefinition(StudyModel):
    """One entry of the data dictionary. What it leaves out is inferred at each site."""

    type: ColumnType | Literal["date"] | None = None
    unit: ShortText | None = None
    range: tuple[Bound, Bound] | None = Field(default=None, description="Inclusive. Null is open.")
    levels: Texts = Field(default=(), description="The valid values. Lowest first, if ordinal.")
    derive: Text | None = Field(default=None, description="A SQL expression over other columns.")
    description: Text = ""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: object) -> object:
        """Accept an empty entry, or only the type."""
        if _coerce_null(value) is None:
            return {}
        return {"type": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        low, high = self.range or (None, None)
        if low is not None and high is not None and low > high:
            raise ValueError(f"the range starts at {low:g}, above its end at {high:g}")
        if self.levels and (self.range or self.type is ColumnType.NUMERIC):
            raise ValueError("a variable with `levels` cannot be numeric or have a `range`")
        if self.levels and not 2 <= len(self.levels) <= MAX_LEVELS:
            raise ValueError(f"`levels` must list 2 to {MAX_LEVELS} values")
        if self.type is ColumnType.BINARY and len(self.levels) > 2:
            raise ValueError(f"a binary variable has two levels, not {len(self.levels)}")
        _reject_duplicates(self.levels, "level")
        return self

    @field_validator("type", mode="before")
    @classmethod
    def _validate_type(cls, value: object) -> object:
        if value not in (None, "date", *ColumnType):
            raise ValueError(f"the type must be one of {', '.join(ColumnType)} or date")
        return value

    @property
    def is_date(self) -> bool:
        return self.type == "date"

    @property
    def effective_type(self) -> ColumnType | None:
        """The declared type, or else the one that `levels` or `unit` implies. Dates are ignored."""
        if self.type == "date":
            return ColumnType.IGNORE
        if self.type is None and self.levels:
            return ColumnType.CATEGORICAL
        return self.type or (ColumnType.NUMERIC if self.unit else None)


class UnitConversion(StudyModel):
    """The unit of a site's column, or else `factor` and `offset`: value × factor + offset."""

    unit: ShortText | None = None
    factor: float = 1.0
    offset: float = 0.0

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: object) -> object:
        """Accept only the unit, or only the factor."""
        if isinstance(value, str | int | float):
            return {"factor" if _NUMBER.fullmatch(str(value)) else "unit": value}
        return value

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.unit and (self.factor, self.offset) != (1, 0):
            raise ValueError("give either a `unit`, or a `factor` and an `offset`")
        if self.factor == 0:
            raise ValueError("`factor` cannot be 0")
        return self


class IndexRow(StudyModel):
    """Which of a patient's included rows to use: the first or last by the value of a column."""

    first: ShortText | None = None
    last: ShortText | None = None

    @model_validator(mode="after")
    def _require_one_column(self) -> Self:
        if (self.first is None) == (self.last is None):
            raise ValueError("give either `first` or `last`, as in {first: admitted}")
        return self

    @property
    def column(self) -> str:
        return self.first or self.last or ""


class SiteHarmonisation(SiteDeclarations):
    """How one site's table maps to the data dictionary."""

    recode: Entries[Entries[RecodedValue]] = Field(
        default={}, description="Maps a column's values to the study's. Null means missing."
    )
    units: Entries[UnitConversion] = {}
    derive: Entries[Text] = Field(
        default={}, description="Expressions that replace the dictionary's `derive`."
    )
    dates: Entries[ShortText] = Field(
        default={}, description="The format of each ambiguous date column, such as %d/%m/%Y."
    )

    def add_declarations(self, own: SiteDeclarations) -> Self:
        """Return a copy that also applies a site's `own` declarations, which take precedence.

        The study renames a column from either of its names, and missing-value codes add up.
        """

        def resolve_name(name: str) -> str:
            renamed = self.get_study_name(name)
            is_renamed = renamed != clean_name(name)
            return renamed if is_renamed else self.get_study_name(own.get_study_name(name))

        fields = own.model_dump(exclude_defaults=True, exclude={"sites"})
        for field in ("types", "grades", "missing"):
            fields[field] = {resolve_name(name): v for name, v in getattr(own, field).items()}
        for name, codes in self.missing.items():
            if (key := resolve_name(name)) in fields["missing"]:
                fields["missing"][key] += codes
        fields |= {
            "rename": {name: resolve_name(name) for name in own.rename},
            "follow_up": {resolve_name(e): resolve_name(t) for e, t in own.follow_up.items()},
            "patient": own.patient and tuple(map(resolve_name, own.patient)),
            "visits": own.visits and resolve_name(own.visits),
        }
        return self.merge(SiteDeclarations.model_validate(fields))

    @property
    def referenced_columns(self) -> set[str]:
        """The names of the columns that have an entry under any key but `derive`."""
        return super().referenced_columns.union(self.recode, self.units, self.dates)


class StudyDefinition(SiteHarmonisation):
    """A data dictionary, a cohort, knowledge, and each site's mapping to them."""

    name: ShortText = "study"
    description: Text = ""
    variables: dict[ShortText, VariableDefinition] = Field(
        default={}, max_length=MAX_COLUMNS, description="If given, only these are studied."
    )
    include: Texts = Field(
        default=(), max_length=MAX_CRITERIA, description="SQL predicates, applied in order."
    )
    index_row: IndexRow | None = None
    knowledge: Knowledge = Knowledge()
    sites: Entries[SiteHarmonisation] = {}

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a YAML or JSON file. Raises InputError if it is invalid."""
        return load_document(cls, path, "study")

    @field_validator("variables", "sites", mode="before")
    @classmethod
    def _expand_empty_entries(cls, value: object) -> object:
        """Accept a list of names, and entries without content."""
        if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
            return {name: {} for name in value}
        if isinstance(value, dict):
            return {key: _coerce_null(entry) or {} for key, entry in value.items()}
        return value

    @field_validator("variables")
    @classmethod
    def _validate_variable_names(cls, variables: dict[str, Any]) -> dict[str, Any]:
        _reject_duplicates(variables, "variable")
        return {clean_name(name): variable for name, variable in variables.items()}

    @model_validator(mode="after")
    def _validate_text(self) -> Self:
        if any(map(_UNPRINTABLE.search, _list_texts(self.model_dump(exclude_defaults=True)))):
            raise ValueError("it contains a control character or invalid Unicode. Remove it")
        if len(self.canonical_json.encode()) > MAX_STUDY_BYTES:
            raise ValueError(f"it exceeds the limit of {MAX_STUDY_BYTES // 1024} KiB")
        return self

    @property
    def canonical_json(self) -> str:
        """The study without its defaults, independent of the file's layout and key order."""
        content = self.model_dump(mode="json", exclude_defaults=True)
        return json.dumps(content, sort_keys=True, ensure_ascii=False, separators=(",", ":"))

    @property
    def digest(self) -> str:
        """The hexadecimal SHA-256 of `canonical_json`, which is what a site approves."""
        return hashlib.sha256(self.canonical_json.encode()).hexdigest()

    def contains_text(self, text: str) -> bool:
        """Return whether `text` occurs in the study, ignoring case, and so reveals nothing else."""
        texts = _list_texts(self.model_dump(exclude_defaults=True))
        return any(fold_name(text) in fold_name(own) for own in texts)

    def get_variable(self, name: str) -> VariableDefinition | None:
        """Return the dictionary's entry for `name` in any letter case, or None."""
        return self._variables_by_key.get(fold_name(name))

    def for_site(self, site: str, declarations: Declarations | None = None) -> SiteHarmonisation:
        """Return the shared keys, overridden by those of `site`, over the site's `declarations`."""
        merged = SiteHarmonisation(**{f: getattr(self, f) for f in SiteHarmonisation.model_fields})
        merged = merged.merge(self.sites[site]) if site in self.sites else merged
        return merged.add_declarations(declarations.for_site(site)) if declarations else merged

    @cached_property
    def _variables_by_key(self) -> dict[str, VariableDefinition]:
        return {fold_name(name): variable for name, variable in self.variables.items()}


def _reject_duplicates(names: Iterable[str], noun: str) -> None:
    for name, count in Counter(map(fold_name, names)).items():
        if count > 1:
            raise ValueError(f"the {noun} {name!r} is listed twice, ignoring case")


def _list_texts(content: object) -> Iterator[str]:
    if isinstance(content, str):
        yield content
    elif isinstance(content, dict | list | tuple):
        for item in content.items() if isinstance(content, dict) else content:
            yield from _list_texts(item)

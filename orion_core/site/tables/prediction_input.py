"""Reader for prediction input, which never drops a row or a column, however few rows there are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from orion_core.base.arrays import Floats
from orion_core.base.declarations import ColumnType, SiteDeclarations
from orion_core.base.errors import InputError
from orion_core.base.names import fold_name, suggest_name
from orion_core.messages.describe import ColumnKind
from orion_core.messages.findings import FindingKind
from orion_core.site.tables.categorical_parser import map_labels
from orion_core.site.tables.inference.dummies import plan_dummy_merge
from orion_core.site.tables.inference.sentinel_candidates import find_outlying_sentinels
from orion_core.site.tables.inference.study import infer_rules
from orion_core.site.tables.profiling.table_profile import TableProfile, mask_infinities
from orion_core.site.tables.profiling.type_inference import resolve_columns
from orion_core.site.tables.reader import prefix_errors, resolve_declarations
from orion_core.site.tables.selection import ColumnSelector, is_dummy_of
from orion_core.site.tables.sources.formats import Source, open_source
from orion_core.site.tables.sources.raw import RawTable
from orion_core.site.tables.table import Column


def read_prediction_input(
    source: Source,
    *,
    numeric: Sequence[str],
    categorical: Sequence[str],
    verbatim: Sequence[str] = (),
    declarations: object = None,
) -> pl.DataFrame:
    """Return the requested columns in source row order, with null for missing values.

    `categorical` columns hold canonical labels, as in `Column.levels`. `verbatim` ones are raw.
    """
    declared = resolve_declarations(declarations)
    requested: list[str] = []
    dummies: dict[str, list[str]] = {}

    def select_columns(header: Sequence[str]) -> list[int]:
        names = list(map(declared.get_study_name, header))
        folded_names = set(map(fold_name, names))
        for category in (name for name in categorical if fold_name(name) not in folded_names):
            if len(members := [name for name in names if is_dummy_of(category, name)]) > 1:
                dummies[category] = members
        requested[:] = [*verbatim, *numeric, *(m for n in categorical for m in dummies.get(n, [n]))]
        for name in requested:
            if fold_name(name) not in folded_names:
                raise InputError(f"there is no column {name!r}. {suggest_name(name, names)}")
        return ColumnSelector(declared, requested or None)(header)

    # Source readers do not convert ignored columns, so identifiers keep their leading zeros.
    types = declared.types | dict.fromkeys(verbatim, ColumnType.IGNORE)
    unconverted = SiteDeclarations(**declared.model_dump(exclude={"sites", "types"}), types=types)
    with prefix_errors("The prediction input"):
        raw = open_source(source, unconverted, select_columns)
        if not raw.chunks:
            raise InputError("the table has a header but no rows. Export it again.")
        raw = resolve_columns(raw, declared)
        by_folded = {fold_name(name): name for name in raw.dtypes}
        names = {name: by_folded[fold_name(name)] for name in requested}

        def read_labels(name: str) -> pl.Series:
            if name in dummies:
                return _decode_dummies({member: read_labels(member) for member in dummies[name]})
            text = raw.load_column(names[name]).cast(pl.String)
            labels = map_labels(text.drop_nulls().unique(), raw.implied_rules[names[name]])
            return text.replace_strict(labels, default=None, return_dtype=pl.String)

        numbers = _read_numeric(raw, [names[name] for name in numeric], declared)
        return pl.DataFrame(
            {name: raw.load_column(names[name]) for name in verbatim}
            | {
                n: pl.Series(values, nan_to_null=True)
                for n, values in zip(numeric, numbers, strict=True)
            }
            | {name: read_labels(name) for name in categorical}
        )


def _read_numeric(raw: RawTable, names: list[str], declared: SiteDeclarations) -> Floats:
    if not names:
        return np.empty((0, 0))
    rules = {name: replace(raw.implied_rules[name], type=ColumnType.NUMERIC) for name in names}
    profile = TableProfile.from_raw(raw, rules, declared.decimal, min_category=1)
    for name, column_format in profile.formats.items():
        if not column_format.parser or FindingKind.UNREADABLE in column_format.finding_counts:
            raise InputError(
                f"column {name!r} must be numeric, but has non-numeric cells. Correct them, or "
                "declare their text under `missing`."
            )
    sentinels = [pair for column in profile.columns for pair in find_outlying_sentinels(column)]
    partitions = profile.add_rules(infer_rules(profile, sentinels)).partitions
    return mask_infinities(np.hstack([partition.read_columns(names) for partition in partitions]))


def _decode_dummies(dummies: dict[str, pl.Series]) -> pl.Series:
    levels = {name: tuple(labels.drop_nulls().unique()) for name, labels in dummies.items()}
    columns = [Column(name, ColumnKind.BINARY, 0, levels[name]) for name in dummies]
    merged, transform = plan_dummy_merge("", columns, has_reference=True)
    indices = (
        labels.cast(pl.Enum(levels[n])).to_physical().to_numpy() for n, labels in dummies.items()
    )
    return pl.Series(merged.levels).gather(
        pl.Series(transform.compute(*indices)).cast(int, strict=False)
    )

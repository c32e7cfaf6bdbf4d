"""Drafts of a study file and of a declarations file, from what the reader inferred."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from orion_core.base.declarations import ColumnType, Declarations
from orion_core.base.files import write_yaml_template
from orion_core.base.names import fold_name
from orion_core.base.study import StudyDefinition
from orion_core.messages.describe import ColumnKind
from orion_core.messages.findings import SENTINEL_VALUES, FindingKind
from orion_core.results.base import Note
from orion_core.site.tables.table import RecordedColumn, Table

_HEADING = """\
# Your declarations, with the suggestions of `orion check`. Delete any wrong entry, and pass this
# file with --declarations. No further codes are inferred for a column listed under `missing`.
"""


def draft_study(
    tables: Mapping[str, Table], declared: Declarations | StudyDefinition
) -> dict[str, Any]:
    """Return the content of a study file that reads `tables` as they were read under `declared`.

    It leaves open whatever the sites disagree on, and whether a few distinct numbers are codes.
    """
    content = _add_site_entries(tables, declared, includes_likely=False)
    names: dict[str, str] = {}
    entries = defaultdict(list)
    for table in tables.values():
        for column in table.recorded.columns:
            sources = table.source_columns.get(column.name, [column.name])
            for source in sources if len(sources) == 1 else ():
                name = names.setdefault(fold_name(source), source)
                entries[name].append(_draft_variable(table, column))
    drafted = {
        name: {key: x for key, x in first.items() if all(o.get(key) == x for o in others)}
        for name, (first, *others) in sorted(entries.items())
    }
    return content | {"variables": content.get("variables") or drafted}


def _draft_variable(table: Table, column: RecordedColumn) -> dict[str, Any]:
    if column.kind is ColumnKind.NUMERIC:
        is_clear = column.is_declared or table.recorded.count_labels(column) is None
        entry = {"type": "numeric"} if is_clear and not column.is_grouping else {}
        return entry | {"unit": column.unit} if column.unit else entry
    kinds = {finding.kind for finding in table.findings if column.name in finding.columns}
    if len(column.levels) < 2 or kinds & {FindingKind.IDENTIFIER, FindingKind.TOO_MANY_LEVELS}:
        return {}
    # Declared levels turn off the inference of forms, and two of them would state the event.
    if column.kind is ColumnKind.BINARY or FindingKind.SKIPPED in kinds:
        return {"type": column.kind.value}
    levels = sorted(column.levels) if column.kind is ColumnKind.CATEGORICAL else [*column.levels]
    return {"type": column.kind.value, "levels": levels}


def write_suggestions(
    path: Path, declared: Declarations, tables: Mapping[str, Table], study_notes: Sequence[Note]
) -> None:
    """Write `declared` to `path` as YAML, with suggested entries that never override it."""
    content = _add_site_entries(tables, declared, includes_likely=True)
    for note in study_notes:
        if note.kind == "mixed_kinds":
            content.setdefault("types", {}).setdefault(note.columns[0], "category")
        for name in note.columns[1:] if note.kind == "similar_names" else ():
            content.setdefault("rename", {}).setdefault(name, note.columns[0])
    text = yaml.safe_dump(content, allow_unicode=True, default_flow_style=None, sort_keys=False)
    write_yaml_template(path, _HEADING + text)


def _add_site_entries(
    tables: Mapping[str, Table], declared: Declarations | StudyDefinition, *, includes_likely: bool
) -> dict[str, Any]:
    """Return `declared` with each inferred entry under its site, unless all sites share it."""
    content = declared.model_dump(mode="json", exclude_defaults=True)
    by_site: dict[str, dict[tuple[str, str], Any]] = {}
    for site, table in tables.items():
        entries = by_site.setdefault(site, {})
        sentinels = [(c.name, x) for c in table.recorded.columns for x in c.guessed_sentinels]
        for finding in table.findings if includes_likely else ():
            if finding.kind is FindingKind.LIKELY_SENTINEL:
                sentinels.append((finding.columns[0], str(SENTINEL_VALUES[finding.count])))
            elif finding.kind is FindingKind.LIKELY_FOLLOW_UP:
                entries["follow_up", finding.columns[0]] = finding.columns[1]
            elif finding.kind is FindingKind.CHECKBOX:
                entries["types", finding.columns[0]] = ColumnType.BINARY.value
        for name, value in sentinels:
            [source] = table.source_columns.get(name, [name])  # The name before pivoting.
            entries["missing", source] = sorted({*entries.get(("missing", source), ()), value})
        if table.patient_key and declared.for_site(site).patient is None:
            entries["patient", ""] = list(table.patient_key)
    for site, entries in by_site.items():
        for (key, name), value in entries.items():
            is_shared = all(other.get((key, name)) == value for other in by_site.values())
            scope = content if is_shared else content.setdefault("sites", {}).setdefault(site, {})
            (scope.setdefault(key, {}) if name else scope).setdefault(name or key, value)
    return content

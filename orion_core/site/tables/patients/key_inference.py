"""Inference of the patient key, from column names and from the rows that share a value."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.base.constants import MIN_ROWS
from orion_core.base.declarations import ColumnType, SiteDeclarations
from orion_core.base.errors import InputError
from orion_core.base.names import format_names
from orion_core.messages.describe import MAX_DISCRETE_VALUES
from orion_core.messages.findings import DERIVED_KINDS, FindingKind
from orion_core.site.tables import name_patterns
from orion_core.site.tables.inference.study import InferredStudy
from orion_core.site.tables.name_patterns import DEMOGRAPHIC, PATIENT_KEY, match_names, matches_name
from orion_core.site.tables.patients.grouping import (
    NO_PATIENT,
    PatientGroups,
    assign_patient_ids,
    encode_cells,
    load_cells,
    resolve_name,
)
from orion_core.site.tables.profiling.table_profile import TableProfile
from orion_core.site.tables.sources.raw import RawTable

_MIN_PAIRS, _MAX_PAIRS = 15, 256
# Even blood pressure has a higher intraclass correlation between one patient's visits.
_MIN_ICC = 0.4
# With more rows per value, a generic key probably identifies a study or a provider.
_MAX_ROWS_PER_GENERIC_KEY = 20
_MAX_TESTED_COLUMNS = 64
_MIN_AGREEMENT = 0.95
# Three measurements can agree through an undetected formula. Four rarely do.
_MIN_MATCHING_COLUMNS = 4
_NO_KEY_HINT = "or `patient: []` if each row is a different patient."


def find_patient_key(raw: RawTable, declared: SiteDeclarations) -> tuple[list[str], set[str]]:
    """Return the declared key or else one that a name indicates, and the clear identifiers.

    `raw` comes from `resolve_columns`.
    """
    identifiers: set[str] = set()
    if declared.patient is not None:
        return [resolve_name(raw, declared, name) for name in declared.patient], identifiers
    for pattern in (PATIENT_KEY, name_patterns.GENERIC_KEY):
        names, is_specific = match_names(pattern, raw.dtypes), pattern is PATIENT_KEY
        counts = {name: pair for name in names if (pair := _count_key_values(raw, name))}
        unique = [name for name, (distinct, total) in counts.items() if distinct == total]
        identifiers.update(counts if is_specific else unique)
        for name in sorted(counts.keys() - unique, key=lambda name: (counts[name], name)):
            is_likely = (
                is_specific or counts[name][1] <= _MAX_ROWS_PER_GENERIC_KEY * counts[name][0]
            )
            if is_likely or name_patterns.find_visit_columns(raw.dtypes):
                _reject_reused_ids(raw, name)
                if _confirm_named_key(raw, name, is_specific):
                    return [name], identifiers
            identifiers.discard(name)
        if is_specific and unique:
            return unique[:1], identifiers
    return [], identifiers


def _count_key_values(raw: RawTable, name: str) -> tuple[int, int] | None:
    """Return the (distinct, observed) counts of a column that could be a key."""
    if (
        raw.implied_rules[name].type not in (None, ColumnType.IGNORE)
        or raw.dtypes[name].is_nested()
    ):
        return None
    cells = load_cells(raw, name).drop_nulls()
    is_fractional, distinct_count = (
        cells.dtype.is_float() and (cells % 1 != 0).any(),
        cells.n_unique(),
    )
    # A column named `patient` with a few frequent values may distinguish patients from controls.
    is_explicit = matches_name(name_patterns.EXPLICIT_ID, name)
    min_distinct = 3 if is_explicit else np.clip(len(cells) / 4, 3, MIN_ROWS)
    is_key = not is_fractional and distinct_count >= min(min_distinct, len(cells) or 1)
    return (distinct_count, len(cells)) if is_key else None


def _confirm_named_key(raw: RawTable, name: str, is_specific: bool) -> bool:
    """Return whether rows that share column `name` resemble one patient's rows.

    A name is not sufficient: `PT` may be prothrombin time, and `id` may identify households.
    `is_specific` is true if the name refers to a person. Raises InputError if the data conflict.
    """
    head = replace(raw, chunks=raw.chunks[:1])
    patient_ids = assign_patient_ids([load_cells(head, name)])
    pairs = _sample_tied_pairs(np.where(patient_ids == NO_PATIENT, np.nan, patient_ids))

    def load_columns(names: Iterable[str]) -> Iterable[Floats]:
        return (encode_cells(load_cells(head, other)) for other in names if other != name)

    is_same = _are_same_people(load_columns(match_names(DEMOGRAPHIC, raw.dtypes)), pairs)
    is_explicit = is_specific and matches_name(name_patterns.EXPLICIT_ID, name)
    has_visits = bool(match_names(name_patterns.VISIT_NUMBER, raw.dtypes))
    is_clear = is_explicit or not (is_specific and raw.dtypes[name].is_numeric())
    if is_same or (has_visits and is_specific):
        return True
    if pairs.shape[1] < _MIN_PAIRS:  # Too few to test, so only a vague name must show agreement.
        columns = load_columns(match_names(DEMOGRAPHIC, raw.dtypes) or raw.dtypes)
        return is_clear or any(np.array_equal(*values[pairs]) for values in columns)
    if is_same is None:
        if is_clear or _are_same_people(load_columns(raw.dtypes), pairs):
            return True
    elif not is_explicit and not _are_same_people(load_columns(raw.dtypes), pairs):
        return False
    raise InputError(
        f"{name!r} is named like a patient key, but rows that share it appear to be different "
        f"patients. Declare `patient: {name}` to count each of its values once, or declare the "
        f"correct key there, {_NO_KEY_HINT}"
    )


def _reject_reused_ids(raw: RawTable, name: str) -> None:
    """Raise InputError if centres number their patients separately, so one ID is several people."""
    if not (centres := match_names(name_patterns.CENTRE, raw.dtypes)):
        return
    groups = PatientGroups(raw, assign_patient_ids([load_cells(raw, name)]))

    def is_varying(column: str) -> bool:
        return bool(4 * groups.count_varying(load_cells(raw, column)) > (groups.sizes > 1).sum())

    if all(map(is_varying, match_names(DEMOGRAPHIC, raw.dtypes))):
        for centre in filter(is_varying, centres):
            raise InputError(
                f"the same {name!r} occurs under more than one {centre!r}. Declare `patient: "
                f"[{centre}, {name}]` if those are different patients, or `patient: {name}`."
            )


def infer_unnamed_key(profile: TableProfile, study: InferredStudy) -> str | None:
    """Return a column within whose values demographics and most other columns are constant.

    Raises InputError if only one of the two holds, or if patients repeat without such a column.
    """
    if not (modelled := {column.name for column in study.modelled}):
        return None
    key_kinds = FindingKind.IDENTIFIER, FindingKind.TOO_MANY_LEVELS, FindingKind.FREE_TEXT
    labels = [finding.columns[0] for finding in study.findings if finding.kind in key_kinds]
    labels += (c.name for c in study.modelled if len(c.levels) > MAX_DISCRETE_VALUES)
    relations = [finding.columns for finding in study.findings if finding.kind in DERIVED_KINDS]
    modelled -= {output for output, source, *_ in relations if source not in labels}
    columns = {c.name: c for c in profile.columns if c.name in modelled}
    demographics = match_names(DEMOGRAPHIC, columns)
    names = list(dict.fromkeys([*demographics, *columns]))[:_MAX_TESTED_COLUMNS]
    values = np.array([columns[name].head for name in names])
    ordered, personal = np.sort(values, axis=1), values[: len(demographics)]
    distinct_counts = (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1) + 1
    has_repeats = (ordered[:, 1:] == ordered[:, :-1]).sum(axis=1) >= _MIN_PAIRS
    has_repeats &= distinct_counts > MAX_DISCRETE_VALUES
    candidates = {
        name: encode_cells(profile.raw.chunks[0].load_columns([name])[0][: len(values.T)].cast(str))
        for name in labels
        if name in profile.rules
    }
    if not (candidates or has_repeats.any()):
        return None
    for index in np.flatnonzero(has_repeats & (distinct_counts >= 2 * MIN_ROWS)):
        if index >= len(demographics) and not (values[index] % 1 > 0).any():
            candidates.setdefault(names[index], values[index])
    # A column with most rows at its median agrees by chance, so it gives no evidence.
    is_imbalanced = (values == ordered[:, [len(ordered.T) // 2]]).mean(axis=1) > 0.8
    ambiguous = []
    for name, pairs in ((name, _sample_tied_pairs(keys)) for name, keys in candidates.items()):
        differences = values[:, pairs[0]] - values[:, pairs[1]]
        pair_counts = (~np.isnan(differences)).sum(axis=1)
        is_stable = (differences == 0).sum(axis=1) >= _MIN_AGREEMENT * pair_counts
        is_stable &= (pair_counts >= _MIN_PAIRS) & ~is_imbalanced
        stable = [other for other in compress(names, is_stable) if other != name]
        is_majority = len(stable) > max(2, (len(names) - (name in names)) / 2)
        is_personal = len(stable) > 1 and not set(stable).isdisjoint(demographics)
        if is_majority and is_personal:
            return name
        # Patients on one ward share the ward-level columns, but not their age or sex.
        if is_personal or (is_majority and _are_same_people(personal, pairs) is not False):
            ambiguous.append((name, stable))
    for name, stable in ambiguous:
        raise InputError(
            f"rows that share {name!r} also share {format_names(stable)}, which suggests repeated "
            f"patients. Declare `patient: {name}` to count each once, {_NO_KEY_HINT}"
        )
    ranked = [
        i for i in np.argsort(-distinct_counts) if has_repeats[i] and not columns[names[i]].levels
    ]
    _reject_unkeyed_repeats([names[index] for index in ranked], values[ranked], personal)
    return None


def _reject_unkeyed_repeats(names: list[str], values: Floats, demographics: Floats) -> None:
    """Raise InputError if many row pairs agree in most columns, given by descending cardinality."""
    if len(names) < _MIN_MATCHING_COLUMNS:
        return
    majority = len(names) // 2 + 1
    min_matches = max(_MIN_MATCHING_COLUMNS, majority)
    for keys in values[: min(majority, 4)]:
        # Different patients can share a frequent value, such as zero.
        pairs = _sample_tied_pairs(np.where(_compute_frequencies(keys) > 1 / 20, np.nan, keys))
        agrees = values[:, pairs[0]] == values[:, pairs[1]]
        if (agrees.sum(axis=0) >= min_matches).sum() < _MIN_PAIRS:
            continue
        agrees &= np.array([_compute_frequencies(column)[pairs[0]] <= 1 / 5 for column in values])
        is_match = agrees.sum(axis=0) >= min_matches
        agrees, pairs = agrees[:, is_match], pairs[:, is_match]
        if is_match.sum() >= _MIN_PAIRS and _are_same_people(demographics, pairs) is not False:
            shared = sorted(n for n, row in zip(names, agrees, strict=True) if row.mean() > 0.8)
            raise InputError(
                f"many rows agree in {format_names(shared)}, which suggests repeated patients, but "
                f"there is no key column. Add one and declare it as `patient`, {_NO_KEY_HINT}"
            )


def _compute_frequencies(values: Floats) -> Floats:
    """Return the relative frequency of each cell's value."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[inverse] / len(values))


def _sample_tied_pairs(keys: Floats) -> Ints:
    """Return the (2, pairs) row indices of at most `_MAX_PAIRS` pairs with equal `keys`."""
    order = np.argsort(keys, kind="stable")
    tied = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
    tied = tied[:: len(tied) // _MAX_PAIRS + 1]
    return np.array([order[tied], order[tied + 1]])


def _are_same_people(columns: Iterable[Floats], pairs: Ints) -> bool | None:
    """Return whether a column's ranks correlate within `pairs`, or None if none can be tested."""
    is_same = None
    for paired in (values[pairs] for values in columns):
        paired = paired[:, ~np.isnan(paired).any(axis=0)]
        ranks = np.searchsorted(np.sort(paired, axis=None), paired)
        if ranks.shape[1] >= _MIN_PAIRS and ranks.any():
            intraclass_correlation = 1 - ((ranks[0] - ranks[1]) ** 2).mean() / (2 * ranks.var())
            if is_same := bool(intraclass_correlation >= _MIN_ICC):
                break
    return is_same

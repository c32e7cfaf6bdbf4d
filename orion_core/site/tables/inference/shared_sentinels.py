"""Detection of sentinel values from their co-occurrence in the same rows of several columns.

Respondents who skip one question tend to skip others. Valid extremes also coincide, but only about
as much as the columns correlate in their other rows. Overlap is measured by the phi coefficient.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from orion_core.base.arrays import Bools, Floats, Floats32
from orion_core.base.errors import InputError
from orion_core.messages.describe import MAX_DISCRETE_VALUES
from orion_core.messages.findings import SENTINEL_VALUES, Finding, FindingKind
from orion_core.site.tables.fingerprint import hash_rows
from orion_core.site.tables.inference.sentinel_candidates import (
    MIN_SENTINEL_ROWS,
    EvidenceLevel,
    SentinelCandidate,
    Sentinels,
    find_candidates,
    list_outlying_sentinels,
)
from orion_core.site.tables.name_patterns import is_amount_name
from orion_core.site.tables.profiling.table_profile import ColumnProfile

_MIN_PHI, _MIN_HIGH_PHI, _MIN_Z_SCORE = 0.15, 0.5, 5.0
# A candidate without univariate evidence needs nearly the same rows as another candidate.
_MIN_IDENTICAL_PHI = 0.97
# How far phi must exceed the columns' correlation, by the number of strong candidates in the pair.
_PHI_MARGINS = (0.3, 0.15, -1.0)
_MIN_REMAINING_ROWS = 40
_MAX_IMPUTED_ZERO_FRACTION = 0.2


def find_sentinels(columns: Sequence[ColumnProfile]) -> list[Sentinels]:
    """Return the outlying and the shared sentinels. Raises InputError for ambiguous zeros."""
    if not (candidates := list(find_candidates(columns))):
        return []
    phi = _compute_overlaps(candidates)
    scale_ends = _find_scale_ends(phi)
    remaining = [candidate for candidate in candidates if candidate not in scale_ends]
    matches = {c: {o: x for o, x in phi[c].items() if o not in scale_ends} for c in remaining}
    confirmed: dict[SentinelCandidate, ColumnProfile | None] = {}
    for candidate in remaining:
        confirming = _find_confirming_column(candidate, matches[candidate], columns)
        is_imputed = candidate.evidence is EvidenceLevel.CERTAIN and not candidate.tail
        if confirming or (is_imputed and candidate.is_minority):
            confirmed[candidate] = confirming
    # A form uses its sentinels throughout, including columns in which few rows coincide.
    users = {x: c.column for c in confirmed if confirmed[c] for x in c.labels if x != "0"}
    for candidate in remaining:
        has_evidence = candidate.evidence if candidate.column.levels else candidate.is_strong
        if has_evidence and users.keys() >= set(candidate.labels):
            confirmed.setdefault(candidate, users[candidate.labels[0]])

    def get_priority(candidate: SentinelCandidate) -> tuple[int, float, int]:
        """Of nested candidates, such as {9} and {8, 9}, prefer the largest strong one."""
        size, best_phi = len(candidate.values), max(matches[candidate].values(), default=0)
        return size * candidate.is_strong, round(best_phi, 1), size

    outlying = list_outlying_sentinels(candidates)
    certain = {(finding.columns[0], label) for finding, labels in outlying for label in labels}
    found, masked = list[Sentinels](), set[tuple[str, str]]()
    for c in {(c.column, c.tail): c for c in sorted(confirmed, key=get_priority)}.values():
        names = tuple(column.name for column in (c.column, confirmed[c]) if column)
        kind = FindingKind.SHARED_SENTINEL if confirmed[c] else FindingKind.IMPUTED_VALUES
        if labels := [label for label in c.labels if (names[0], label) not in certain]:
            found.append((Finding(kind, names), labels))
            masked.update((names[0], label) for label in labels)
    # A likely sentinel keeps its own finding only if no other column confirmed it.
    return [
        s for s in outlying if (s[0].columns[0], str(SENTINEL_VALUES[s[0].count])) not in masked
    ] + found


type _Matches = dict[SentinelCandidate, float]  # The phi of overlapping candidates, highest first.


def _compute_overlaps(candidates: list[SentinelCandidate]) -> dict[SentinelCandidate, _Matches]:
    masks = np.array([candidate.rows for candidate in candidates])
    owners = np.array([id(candidate.column) for candidate in candidates])
    is_minority, has_evidence = np.array([(c.is_minority, c.evidence) for c in candidates], bool).T
    phi = _correlate_rows(masks, masks)
    phi *= np.outer(is_minority, is_minority) & (owners != owners[:, None])
    min_phi = max(_MIN_PHI, _MIN_Z_SCORE / np.sqrt(masks.shape[1]))
    is_match = phi >= np.where(np.outer(has_evidence, has_evidence), min_phi, _MIN_IDENTICAL_PHI)
    overlaps: dict[SentinelCandidate, _Matches] = {candidate: {} for candidate in candidates}
    for i, j in np.argwhere(is_match)[np.argsort(-phi[is_match], kind="stable")].tolist():
        overlaps[candidates[i]][candidates[j]] = phi[i, j]
    return overlaps


def _find_scale_ends(overlaps: dict[SentinelCandidate, _Matches]) -> set[SentinelCandidate]:
    """Return the weak tail candidates that predict other columns as valid values would.

    A valid 7 predicts a matching column by the regression on lower values, and a refusal does not.
    The items of a form share their scale, so log-likelihood ratios are summed over equal values.
    """
    log_ratios: dict[tuple[float, ...], float] = defaultdict(float)
    weak = [c for c in overlaps if c.tail and c.evidence is EvidenceLevel.WEAK]
    weak = [candidate for candidate in weak if not candidate.column.levels]
    for candidate, other in ((c, other) for c in weak for other in list(overlaps[c])[:3]):
        x, y = candidate.column.sample, other.column.sample
        complete = ~(other.rows | np.isnan(x + y))
        rest, tested = complete & ~candidate.rows, complete & candidate.rows
        if tested.any() and rest.any() and x[rest].std() and y[rest].std():
            x, y = ((values - values[rest].mean()) / values[rest].std() for values in (x, y))
            if abs(slope := (x[rest] * y[rest]).mean()) * np.sqrt(rest.sum()) >= 2:
                expected = np.clip(slope * x[tested], y[rest].min(), y[rest].max())
                log_ratios[candidate.values] += (expected * (y[tested] - expected / 2)).sum()
    return {candidate for candidate in weak if log_ratios[candidate.values] > 1}


def _find_confirming_column(
    candidate: SentinelCandidate, matches: _Matches, columns: Sequence[ColumnProfile]
) -> ColumnProfile | None:
    """Return a column that marks the candidate's rows by a sentinel, missing values or a level."""
    for other, phi in list(matches.items())[:3]:
        if _is_confirmed_by((candidate, other), phi, columns):
            return other.column
    rows = candidate.rows
    if not candidate.is_strong or candidate.is_zero or rows.sum() < MIN_SENTINEL_ROWS:
        return None
    [phis] = _correlate_rows(rows[None], np.isnan([column.sample for column in columns]))
    if candidate.is_minority and phis.max() >= max(_MIN_HIGH_PHI, _MIN_Z_SCORE / len(rows) ** 0.5):
        return columns[int(phis.argmax())]
    return find_indicator_column(columns, rows, candidate.column)


def _is_confirmed_by(
    pair: tuple[SentinelCandidate, SentinelCandidate], phi: float, columns: Sequence[ColumnProfile]
) -> bool:
    """Return whether two candidates overlap more than their columns' correlation explains."""
    (first, second), zeros = pair, [candidate for candidate in pair if candidate.is_zero]
    overlap_count = int((first.rows & second.rows).sum())
    # Frequent zeros may be the untreated patients, however far zero is from any dose.
    is_ambiguous = len(zeros) == 2 and overlap_count > _MAX_IMPUTED_ZERO_FRACTION * len(first.rows)
    is_ambiguous = is_ambiguous or not all(zero.is_strong for zero in zeros)
    if (
        overlap_count < MIN_SENTINEL_ROWS - 1
        or not (
            first.evidence
            or second.evidence
            or (first.labels == second.labels or not any(c.column.levels for c in pair))
        )
        or sum(is_amount_name(zero.column.name) for zero in zeros) == 2
        or (is_ambiguous and (len(zeros) < 2 or phi < _MIN_HIGH_PHI))
        or any(find_indicator_column(columns, zero.rows, zero.column) for zero in zeros)
    ):
        return False
    values = np.array([first.column.sample, second.column.sample])
    values = values[:, ~(first.rows | second.rows | np.isnan(values).any(axis=0))]
    # Columns that always repeat together describe a group, as a ward's bed and staff counts do.
    x_count, xy_count = len(np.unique(values[0])), len(np.unique(hash_rows(values)))
    if x_count > MAX_DISCRETE_VALUES and xy_count < min(2 * x_count, values.shape[1] / 3):
        return False
    correlation = np.abs(_correlate_rows(*map(_encode_features, pair, values, strict=True))).max(
        initial=0
    )
    if first.evidence and second.evidence and not is_ambiguous:
        return bool(phi > correlation + _PHI_MARGINS[first.is_strong + second.is_strong])
    # Otherwise the other rows must be unrelated, although numerous and varied enough to tell.
    row_count = values.shape[1]
    if row_count < _MIN_REMAINING_ROWS or correlation * np.sqrt(row_count) >= _MIN_Z_SCORE - 1:
        return False
    if any(np.unique_counts(column).counts.max() >= 0.75 * row_count for column in values):
        return False
    if is_ambiguous:
        a, b = first.column.name, second.column.name
        raise InputError(
            f"{a!r} and {b!r} are zero in the same rows and otherwise unrelated, so 0 may stand "
            f"for a missing value. If so, declare `missing: {{{a}: 0, {b}: 0}}`. If the zeros are "
            f"valid, declare `missing: {{{a}: [], {b}: []}}`."
        )
    return True


def _encode_features(candidate: SentinelCandidate, values: Floats) -> Floats | Bools:
    """Return (features, rows): the one-hot common levels, or one feature scaled into [-1, 1]."""
    if candidate.column.levels:
        levels, counts = np.unique_counts(values)
        return np.asarray(values == levels[counts >= MIN_SENTINEL_ROWS, None])
    shifted = values - values[:1]
    return np.asarray(shifted[None] / (np.abs(shifted).max(initial=0) or 1))


def find_indicator_column(
    columns: Sequence[ColumnProfile], rows: Bools, excluded: ColumnProfile
) -> ColumnProfile | None:
    """Return a column with at most four values, such as sex, one of which matches `rows`."""
    for column in (c for c in columns if c.distinct_count <= 4 and c is not excluded):
        is_observed = ~np.isnan(column.sample)
        if size := len(selected := column.sample[rows & is_observed]):
            indicator = column.sample == np.partition(selected, size // 2)[size // 2]
            if ((indicator != rows) & is_observed).sum() <= min(size, int((~rows).sum())) / 10:
                return column
    return None


def _correlate_rows(first: Floats | Bools, second: Floats | Bools) -> Floats:
    """Return the Pearson correlation of each row of `first` with each row of `second`."""
    left = _standardize_rows(first)
    return np.asarray(left @ (left if second is first else _standardize_rows(second)).T, float)


def _standardize_rows(rows: Floats | Bools) -> Floats32:
    scaled = rows.astype(np.float32)
    scaled -= scaled.sum(axis=1, keepdims=True) / max(1, scaled.shape[1])
    scaled /= np.sqrt(np.einsum("ij,ij->i", scaled, scaled))[:, None] + 1e-30
    return scaled

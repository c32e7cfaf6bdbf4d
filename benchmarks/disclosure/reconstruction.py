"""Posterior reconstruction of a site's contingency table from the released scores.

Four independent binary columns. The observer knows their rates, and that only one patient at the
first site has the first three conditions. The secret is the fourth. A table is determined by the
count of rows that have every condition of each subset, and a family's score only by the subsets of
its columns. So for each value of the secret, a beam search adds one subset at a time, and weighs
each candidate count with the site's own scoring code. The other sites' scores count as correlated
Gaussian noise.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import polars as pl
from numpy.random import Generator
from scipy.special import gammaln, logsumexp

from benchmarks.disclosure.releases import fetch_fields, list_families, pack_batch
from benchmarks.disclosure.shadow import Rates
from benchmarks.disclosure.trials import SETTINGS, Setting, count_other_tables, run_trial
from orion_core.base.arrays import Floats, Ints
from orion_core.messages.score import NOISE_BITS, UNITS_PER_BIT, Scorer, ScoreRequest, pack_parents
from orion_core.site.counts.patterns import BitmapIndex
from orion_core.site.families.scores import discount_model_costs
from orion_core.site.scoring.design import score_tables
from orion_core.site.tables.reader import read_table
from orion_core.site.tables.table import Table

NAMES, ROW_COUNT = ("first", "second", "third", "secret"), 1024  # a whole number of 64-bit words
RATES = np.array([0.08, 0.1, 0.125, 0.1])
KNOWN, ALL = (0, 1, 2), (0, 1, 2, 3)
SUBSETS = sorted(
    (s for size in range(1, 5) for s in combinations(ALL, size)), key=lambda s: s[::-1]
)
# Each subset has one family for each of its columns as the child.
FAMILIES = sorted(list_families(4), key=lambda f: SUBSETS.index(tuple(sorted((f[0], *f[1])))))
BEAM_WIDTH, MIN_LOG_WEIGHT, COVARIANCE_TABLES = 32, -8.0, 1000


def measure_reconstruction_rates(
    table_count: int, settings: Sequence[str] = tuple(SETTINGS), seed: int = 0
) -> Rates:
    """Return the proportion of balanced secrets that the posterior infers correctly."""
    rng, correct = np.random.default_rng(seed), dict.fromkeys(settings, 0)
    observers = {key: _Observer(SETTINGS[key], rng) for key in settings}
    others = [_read_rows(_draw_rows(rng)) for _ in range(count_other_tables(settings))]
    request = ScoreRequest(Scorer.REFINED, *pack_batch(NAMES, FAMILIES))
    for trial in range(table_count):
        first = _read_rows(_draw_rows(rng, secret=trial % 2 == 1))
        totals = run_trial(first, others, settings, lambda f: fetch_fields(f, request)[:, 0], rng)
        for key, observer in observers.items():
            total, *subtracted = totals[key]
            off, on = (observer.estimate_evidence(total - sum(subtracted), s) for s in (0, 1))
            correct[key] += (on > off) == trial % 2
    return {key: {"scores": round(count / table_count, 3)} for key, count in correct.items()}


def _draw_rows(rng: Generator, secret: bool | None = None) -> np.ndarray:
    """Return (rows, columns). With a `secret`, only the first row has all the KNOWN conditions."""
    rows = rng.random((2 * ROW_COUNT, len(RATES))) < RATES
    if secret is not None:
        rows = np.vstack([[True, True, True, secret], rows[~rows[:, KNOWN].all(axis=1)]])
    return rows[:ROW_COUNT]


def _read_rows(rows: np.ndarray) -> Table:
    return read_table("site", pl.DataFrame(dict(zip(NAMES, rows.T, strict=True))))


class _Observer:
    def __init__(self, setting: Setting, rng: Generator) -> None:
        self._setting, site_count = setting, setting.site_count
        draws = np.array([_draw_rows(rng) for _ in range(COVARIANCE_TABLES * (site_count > 1) + 2)])
        moments = np.array([draws[..., s].all(axis=2).sum(axis=1) for s in SUBSETS]).T
        # What the other sites add to the total, less what they add to the subtracted group's.
        others = self._score_subsets(moments, site_count)
        if setting.is_subtracted:
            others -= self._score_subsets(moments, site_count - 1)
        noise = NOISE_BITS if setting.limits.controls_disclosure else 1 / UNITS_PER_BIT
        variances = np.eye(len(FAMILIES)) * noise**2 * (1 + setting.is_subtracted)
        self._mean = (site_count - 1) * others.mean(axis=0)
        covariance = (site_count - 1) * np.cov(others.T) + variances
        self._whitening = np.linalg.inv(np.linalg.cholesky(covariance))

    def estimate_evidence(self, totals: Floats, secret: int) -> float:
        """Return the log-likelihood of the totals of FAMILIES, summed over the other rows."""
        patient = np.array([secret if ALL[-1] in subset else 1 for subset in SUBSETS])
        moments, errors, log_weights = np.zeros((1, 0), int), np.zeros((1, 0)), np.zeros(1)
        for subset in SUBSETS:
            origins, moments, log_priors = _extend_moments(moments, subset)
            if not len(origins):
                return -np.inf
            start, stop = errors.shape[1], errors.shape[1] + len(subset)
            with_patient = moments + patient[: moments.shape[1]]
            scores = self._score_subset(with_patient, subset, self._setting.site_count)
            errors = np.hstack([errors[origins], (totals - self._mean)[start:stop] - scores])
            whitened = errors @ self._whitening[start:stop, :stop].T
            log_weights = log_weights[origins] + log_priors - (whitened**2).sum(axis=1) / 2
            kept = np.argsort(-log_weights)[:BEAM_WIDTH]
            kept = kept[log_weights[kept] > log_weights.max() + 3 * MIN_LOG_WEIGHT]
            moments, errors, log_weights = moments[kept], errors[kept], log_weights[kept]
        return float(logsumexp(log_weights))

    def _score_subsets(self, moments: Ints, site_count: int) -> Floats:
        return np.hstack([self._score_subset(moments, subset, site_count) for subset in SUBSETS])

    def _score_subset(self, moments: Ints, subset: tuple[int, ...], site_count: int) -> Floats:
        """Return a site's share for the subset's families, with shape (tables, len(subset))."""
        tables, inverse = np.unique(_count_cells(moments, subset), axis=0, return_inverse=True)
        size, variable_count = len(subset), len(tables) * len(subset)
        cells = np.resize(np.arange(2**size, dtype=np.uint8), tables.size).repeat(tables.ravel())
        bits = cells.reshape(-1, 1, ROW_COUNT) >> np.arange(size, dtype=np.uint8)[:, None] & 1
        words = np.packbits(bits, axis=2).view(np.uint64).reshape(variable_count, -1)
        bitmaps = np.stack([~words, words], axis=1).reshape(2 * variable_count, -1)
        offsets, min_count = 2 * np.arange(variable_count + 1), self._setting.limits.min_cell_count
        index = BitmapIndex(bitmaps, offsets, words[0] | ~words[0], min_count)
        children = np.arange(variable_count, dtype=np.int32)
        parents = [
            tuple(c - c % size + v for v in range(size) if v != c % size)
            for c in range(variable_count)
        ]
        scores = score_tables(index, children, pack_parents(parents))
        row_counts = [ROW_COUNT] * site_count
        costs = discount_model_costs(scores, ROW_COUNT, row_counts) + scores["residual_bits"]
        return np.asarray(costs.reshape(-1, size)[inverse])


def _count_cells(moments: Ints, subset: tuple[int, ...]) -> Ints:
    """Return each table of `subset`, by inclusion and exclusion. Bit k of a cell is column k."""
    cells = np.full((len(moments), 2 ** len(subset)), ROW_COUNT)
    for cell in range(1, cells.shape[1]):
        members = tuple(column for k, column in enumerate(subset) if cell >> k & 1)
        cells[:, cell] = moments[:, SUBSETS.index(members)]
    for k in range(len(subset)):
        by_bit = cells.reshape(len(cells), -1, 2, 2**k)
        by_bit[:, :, 0] -= by_bit[:, :, 1]
    return cells


def _extend_moments(moments: Ints, subset: tuple[int, ...]) -> tuple[Ints, Ints, Floats]:
    """Append each plausible count of `subset`. Return their origins, moments and log priors."""
    counts = np.arange(int(2 * ROW_COUNT * RATES[list(subset)].prod()) + 10)
    origins = np.arange(len(moments)).repeat(len(counts))
    moments = np.column_stack([moments[origins], np.resize(counts, len(origins))])
    cells = _count_cells(moments, subset)
    log_priors = np.where(cells.min(axis=1) < 0, -1e9, -gammaln(cells.clip(0) + 1).sum(axis=1))
    if len(subset) == 1:
        log_priors += moments[:, -1] * np.log(RATES[subset[0]] / (1 - RATES[subset[0]]))
    log_priors -= logsumexp(log_priors.reshape(-1, len(counts)), axis=1)[origins]
    is_kept = (log_priors > MIN_LOG_WEIGHT) & (cells.min(axis=1) >= 0)
    if subset == KNOWN:
        is_kept = (moments[:, -1] == 0) & (cells.min(axis=1) >= 0)
    return origins[is_kept], moments[is_kept], log_priors[is_kept]

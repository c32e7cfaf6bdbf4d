"""A study and its constraints as arrays, with sites and variables identified by index."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from orion_core.analysis import thresholds
from orion_core.analysis.codebook.variables import Variable
from orion_core.analysis.constraints import Constraints
from orion_core.analysis.study import Study
from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.messages.describe import ColumnKind
from orion_core.messages.limits import MAX_SAMPLE_ROWS
from orion_core.messages.score import NOISE_BITS

type Parents = tuple[int, ...]
type Family = tuple[int, Parents]  # (child, parents)
type Pair = tuple[int, int]  # (cause, effect)


@dataclass(frozen=True)
class SearchProblem:
    """The input of a graph search, apart from the scores."""

    row_counts: Ints  # (sites,): estimated where a site withholds its own
    observed_fraction: Floats  # (sites, variables): zero where a column is absent or constant
    is_unmeasured: Bools  # (sites, variables): absent or almost empty, as opposed to constant
    is_binary: Bools  # (variables,)
    is_categorical: Bools  # (variables,)
    is_continuous: Bools  # (variables,): and uncensored, so an additive noise model applies
    constraints: Constraints
    max_parents: int
    noise_bits: float = 0.0  # the SD of the noise on a total
    clipped_variables: frozenset[int] = frozenset()  # measurements with a floor or a ceiling

    @classmethod
    def from_study(cls, study: Study, constraints: Constraints) -> Self:
        kinds = [_collect_kinds(study, name) for name in study.variables]
        is_numeric = np.array([site_kinds <= {ColumnKind.NUMERIC} for site_kinds in kinds])
        is_binary = np.array([site_kinds <= {ColumnKind.BINARY} for site_kinds in kinds])
        is_censored = np.isin(study.variables, study.censored_variables)
        return cls(
            np.array([max(1, round(study.estimate_row_count(site))) for site in study.sites]),
            *_compute_coverage(study),
            is_binary & ~is_censored,
            np.array([ColumnKind.CATEGORICAL in site_kinds for site_kinds in kinds]),
            is_numeric & ~is_censored,
            constraints,
            study.max_parents,
            NOISE_BITS * any(site.controls_disclosure for site in study.descriptions.values()),
            frozenset(
                i for i, name in enumerate(study.variables) if _is_clipped(study.get_entry(name))
            ),
        )

    @property
    def variable_count(self) -> int:
        return len(self.is_binary)

    @property
    def site_count(self) -> int:
        return len(self.row_counts)

    @property
    def sample_size(self) -> int:
        return int(np.minimum(self.row_counts, MAX_SAMPLE_ROWS).sum())

    @cached_property
    def is_usable(self) -> Bools:
        """The (sites, variables) mask of columns that are present and not constant."""
        return self.observed_fraction > 0

    @cached_property
    def required_parents(self) -> list[Parents]:
        return [tuple(np.flatnonzero(column).tolist()) for column in self.constraints.required.T]

    def compute_overlap(self, cause: int, effect: int) -> Floats:
        """Return each site's fraction of rows with both values, under independent missingness."""
        return self.observed_fraction[:, cause] * self.observed_fraction[:, effect]

    def compute_mean_overlap(self, cause: int, effect: int) -> float:
        """Return the fraction of rows with both values, over the sites that have both columns."""
        overlap = self.compute_overlap(cause, effect)
        return float(overlap @ self.row_counts / max(1, int((overlap > 0) @ self.row_counts)))


def _collect_kinds(study: Study, name: str) -> set[ColumnKind]:
    """Return the kinds as which the sites model a variable. A small site reports none."""
    columns = (study.get_column(site, name) for site in study.sites if study.row_counts[site])
    return {column.kind for column in columns if column} or {study.get_entry(name).kind}


def _is_clipped(entry: Variable) -> bool:
    """Return whether a number with many values has MIN_CLIPPED_FRACTION of its rows at its limits.

    Quantiles are rough, so a tail is a point mass if it is four times as dense as the centre.
    """
    if entry.kind is not ColumnKind.NUMERIC or entry.levels or not entry.quantiles:
        return False
    tails, fraction = thresholds.MIN_CLIPPED_FRACTION * np.array([0.5, 1]), 0.0
    for probabilities in ([0.01, *tails, 0.5], [0.99, *(1 - tails), 0.5]):
        limit, *inner, median = entry.compute_quantiles(probabilities)
        widths = abs(limit - np.array(inner)) / (tails - 0.01)
        is_point_mass = 4 * widths <= abs(median - np.array(inner)) / (0.5 - tails)
        fraction += (tails * is_point_mass).max()
    return fraction >= thresholds.MIN_CLIPPED_FRACTION


def _compute_coverage(study: Study) -> tuple[Floats, Bools]:
    """Return `observed_fraction` and `is_unmeasured`, as SearchProblem defines them."""
    estimate = study.estimate_observed_fraction
    observed = np.array([[estimate(s, name) for name in study.variables] for s in study.sites])
    observed = observed.clip(max=1)
    is_sparse = observed < thresholds.MIN_RELATIVE_OBSERVED_FRACTION * observed.max(axis=0)
    is_absent = [np.isin(study.variables, study.list_unmeasured(site)) for site in study.sites]
    return observed, (is_sparse & (observed > 0)) | is_absent


def toggle_parent(parents: Parents, variable: int) -> Parents:
    """Return the sorted `parents` with `variable` removed if it is present, and added otherwise."""
    if variable in parents:
        index = parents.index(variable)
        return parents[:index] + parents[index + 1 :]
    return tuple(sorted((*parents, variable)))

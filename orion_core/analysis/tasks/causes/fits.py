"""The totals of the sites' fits of one outcome: Gaussian processes, or Cox models if censored."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from orion_core.analysis.families import FamilyCache, FamilyClient, pack_families
from orion_core.analysis.inference import (
    ChiSquareTest,
    compute_cochran_q,
    compute_significance_threshold,
)
from orion_core.analysis.problem import Family
from orion_core.base.arrays import Indices
from orion_core.base.errors import InputError
from orion_core.messages.describe import ColumnKind
from orion_core.messages.gaussian_process import MAX_GP_ROWS, MIN_GP_ROWS, GaussianProcessRequest
from orion_core.messages.limits import MAX_SAMPLE_ROWS
from orion_core.messages.own_figures import ResidualScaleRequest

type Causes = frozenset[str]


class PooledFit(NamedTuple):
    """One set's fits. `invariance` is None unless two sites have comparable residual scales."""

    likelihood_bits: float
    has_requested_scale: bool  # False if the logarithm was requested, and a site cannot take it
    invariance: ChiSquareTest | None


class OutcomeFitter:
    """Fits `outcome` at the `sites` that have enough of it. A site omits the causes that it lacks.

    `observed_counts` has an estimate for each of those sites. It is empty if all are too small.
    """

    def __init__(self, families: FamilyClient, outcome: str) -> None:
        client, study = families.sites, families.study
        self._families, self._client, self.study, self.outcome = families, client, study, outcome
        self.is_censored = outcome in study.censored_variables
        columns = {s: column for s in study.sites if (column := study.get_column(s, outcome))}
        counts = {
            site: round(
                study.estimate_row_count(site) * study.estimate_observed_fraction(site, outcome)
            )
            for site in columns
        }
        self.observed_counts = {site: n for site, n in counts.items() if n >= MIN_GP_ROWS}
        if sum(counts.values()) < MIN_GP_ROWS:
            raise InputError(
                f"The sites have under {MIN_GP_ROWS} rows in which {outcome!r} is observed and "
                "varies. Choose another outcome, or add rows."
            )
        max_rows = MAX_SAMPLE_ROWS if self.is_censored else MAX_GP_ROWS
        self.fitted_counts = {site: min(n, max_rows) for site, n in self.observed_counts.items()}
        self._is_numeric = all(column.kind is ColumnKind.NUMERIC for column in columns.values())
        self._caches = [FamilyCache(client, partial(_build_request, log)) for log in (False, True)]

    def fetch_fits(self, cause_sets: Iterable[Causes], is_log_scale: bool) -> list[PooledFit]:
        """Return the fit of each set, in at most one round trip."""
        families = list(map(self._get_family, cause_sets))
        if self.is_censored:
            code_lengths = self._families.fetch_scores(families)[:, 0].tolist()
            return [PooledFit(-bits, not is_log_scale, None) for bits in code_lengths]
        return [
            PooledFit(float(row[0]), not row[1], compute_cochran_q(row[2], row[3:]))
            for row in self._caches[is_log_scale].fetch_totals(families)
        ]

    def prefers_log_scale(self, causes: Causes) -> bool:
        """Return whether every site can take logarithms of the outcome, and they fit better."""
        if not (self._is_numeric and self.fetch_fits([frozenset()], True)[0].has_requested_scale):
            return False
        [linear], [logged] = (self.fetch_fits([causes], is_log) for is_log in (False, True))
        return logged.likelihood_bits - linear.likelihood_bits > compute_significance_threshold()

    def fetch_scales(self, causes: Causes, is_log_scale: bool) -> dict[str, float | None]:
        """Return each site's own mean absolute residual: None if withheld, 0 if it has none."""
        batch = pack_families([self._get_family(causes)])
        request = ResidualScaleRequest(
            self.study.variables, *batch, np.array([is_log_scale], np.int32)
        )
        sites = [site for site in self.observed_counts if self.study.row_counts[site] is not None]
        responses = self._client.send_requests(dict.fromkeys(sites, request))
        return {site: float(r.scale[0]) if r else None for site, r in responses.items()}

    def count_length_scales(self, causes: Causes) -> int:
        """Return the number of `causes` that vary at each site, summed over the sites."""
        get_column = self.study.get_column
        return sum(bool(get_column(site, name)) for site in self.observed_counts for name in causes)

    def _get_family(self, causes: Causes) -> Family:
        return self.study.get_index(self.outcome), tuple(sorted(map(self.study.get_index, causes)))


def _build_request(
    is_log_scale: bool, columns: tuple[str, ...], children: Indices, parents: Indices
) -> GaussianProcessRequest:
    return GaussianProcessRequest(columns, children, parents, np.full_like(children, is_log_scale))

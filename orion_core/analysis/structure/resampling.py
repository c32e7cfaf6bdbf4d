"""A parametric bootstrap of the search, on resamples of half the rows that no site ever fits.

Scores on many subsets of a site's rows would disclose individual patients, so they are simulated
from the scores on all rows. If one family gains G nats over another on n rows, then on a random
half it gains

    G/2 + z √(n/4 × (1 − exp(−2G/n))),   z ~ N(0, 1),

since 1 − exp(−2G/n) is the variance of a row's log-likelihood ratio between nested Gaussian fits.
Each family is compared with the one that the full search selected. There is one z per pair of
variables, so a resample that weakens an edge weakens it in every family.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from orion_core.analysis.families import FamilyClient, Search, pack_families
from orion_core.analysis.inference import ChiSquareTest, PooledTest
from orion_core.analysis.problem import Family, Pair, Parents, SearchProblem, toggle_parent
from orion_core.analysis.thresholds import RESAMPLE_DIRECTED_VARIANCE, RESAMPLE_MODEL_FRACTION
from orion_core.base.arrays import Floats
from orion_core.base.code_lengths import CHI_SQUARE_PER_BIT
from orion_core.messages.score import NO_PARENT, UNITS_PER_BIT, Scorer


class ParametricBootstrap:
    """Simulates the sites' totals on resamples, around the `graph` that the full search found.

    `client` must fetch model costs. The constructor takes up to one round trip. A resample is
    identified by its index.
    """

    def __init__(
        self, client: FamilyClient, problem: SearchProblem, graph: Sequence[Parents]
    ) -> None:
        self._client, self._problem = client, problem
        self._seeds = [site.seed_digest for site in client.study.descriptions.values()]
        self._has_parent = np.zeros((len(graph), len(graph)), dtype=bool)
        for child, parents in enumerate(graph):
            self._has_parent[child, list(parents)] = True
        children, causes = np.nonzero(problem.constraints.allowed.T | self._has_parent)
        families = list(enumerate(graph))
        for child, cause in zip(children.tolist(), causes.tolist(), strict=True):
            parents = graph[child][: None if cause in graph[child] else problem.max_parents - 1]
            families += (child, parents), (child, toggle_parent(parents, cause))
        costs, _, model_costs = client.fetch_scores(families).T
        self._reference_costs, paired = np.split(costs - model_costs, [len(graph)])
        # [child, parent]: the absolute change in residual cost from toggling that parent.
        self._toggle_costs = np.zeros(self._has_parent.shape)
        self._toggle_costs[children, causes] = abs(paired[1::2] - paired[::2]) + 1 / UNITS_PER_BIT

    def run_searches[Outcome](self, searches: Iterable[Search[Outcome]]) -> list[Outcome]:
        """Run each search on its own resample, in lockstep so that they share round trips."""
        running, outcomes = dict(enumerate(searches)), dict[int, Outcome]()
        batches = {resample: next(search) for resample, search in running.items()}
        while batches:
            self._client.fetch_scores(list(set().union(*batches.values())))
            for resample, batch in list(batches.items()):
                try:
                    batches[resample] = running[resample].send(self._draw_scores(resample, batch))
                except StopIteration as stop:
                    outcomes[resample] = stop.value
                    del batches[resample]
        return [outcomes[resample] for resample in running]

    def draw_tests(
        self, resample: int, tests: Mapping[Family, PooledTest]
    ) -> dict[Family, PooledTest]:
        """Simulate the `tests` of the last parent of each family."""
        z_draws = self._draw_noise(resample)

        def draw_test(test: ChiSquareTest | None, family: Family) -> ChiSquareTest | None:
            if test is None:
                return None
            z = z_draws[family[0], family[1][-1]]
            return ChiSquareTest(float(_halve_chi_square(test.statistic, test.dof, z)), test.dof)

        return {
            family: PooledTest(draw_test(test.unsigned, family), draw_test(test.signed, family))
            for family, test in tests.items()
        }

    def draw_site_gains(self, resample: int, edge: Pair, gains: Floats, dof: Floats) -> Floats:
        """Simulate each site's gain for `edge`, in bits above the mean of a χ² on `dof`."""
        z_draws = np.random.default_rng([resample, *edge, *self._seeds]).standard_normal(len(gains))
        statistics = _halve_chi_square(CHI_SQUARE_PER_BIT * gains + dof, dof, z_draws)
        return np.asarray((statistics - dof) / CHI_SQUARE_PER_BIT * (dof > 0))

    def _draw_noise(self, resample: int) -> Floats:
        """Return z as [child, parent]. It is positive where the edge is strengthened."""
        rng = np.random.default_rng([resample, *self._seeds])
        draws, directed = rng.standard_normal(self._toggle_costs.shape), RESAMPLE_DIRECTED_VARIANCE
        symmetric, antisymmetric = draws + draws.T, draws - draws.T
        return math.sqrt((1 - directed) / 2) * symmetric + math.sqrt(directed / 2) * antisymmetric

    def _draw_scores(self, resample: int, families: Sequence[Family]) -> Floats:
        costs, second_field, model_costs = self._client.fetch_scores(families).T
        residual_costs = self._draw_residual_costs(resample, families, costs - model_costs)
        if self._client.scorer is Scorer.REFINED:  # a nonlinearity gain, and not a count of sites
            second_field = second_field / 2
        return np.column_stack(
            [RESAMPLE_MODEL_FRACTION * model_costs + residual_costs, second_field]
        )

    def _draw_residual_costs(
        self, resample: int, families: Sequence[Family], costs: Floats
    ) -> Floats:
        children, parents = pack_families(families)

        def sum_changes(values: Floats) -> Floats:
            """Sum `values` over each family's added parents, minus those over its dropped ones."""
            added = (values[children[:, None], parents] * (parents != NO_PARENT)).sum(axis=1)
            return np.asarray(added - (values * self._has_parent).sum(axis=1)[children])

        toggle_costs, problem = self._toggle_costs, self._problem
        variance = sum_changes(np.where(self._has_parent, -toggle_costs, toggle_costs))
        noise = sum_changes(np.sqrt(toggle_costs) * self._draw_noise(resample))
        gain = np.abs(costs - self._reference_costs[children]) * math.log(2)
        row_counts = np.maximum(problem.row_counts @ problem.is_usable, 1)[children]
        std = np.sqrt(-row_counts / 4 * np.expm1(-2 * gain / row_counts)) / math.log(2)
        return np.asarray(costs / 2 - noise / np.sqrt(variance.clip(1 / UNITS_PER_BIT)) * std)


def _halve_chi_square(statistic: Floats | float, dof: Floats | float, z: Floats) -> Floats:
    """On half the rows, a χ² on d degrees of freedom becomes (√(χ²/2) + z/√2)² + (d − 1)/2."""
    return np.asarray(((np.sqrt(np.maximum(statistic, 0)) + z) ** 2 + np.maximum(dof - 1, 0)) / 2)

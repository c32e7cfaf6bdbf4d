"""Requests about families, given by index in the study's variables, and their cached totals."""

from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial
from itertools import filterfalse
from typing import cast

import numpy as np

from orion_core.analysis.client import SiteClient
from orion_core.analysis.inference import ChiSquareTest, PooledTest
from orion_core.analysis.problem import Family, Pair, Parents, SearchProblem, toggle_parent
from orion_core.analysis.signed_tests import SignedTestBuilder, is_coarse, pool_signed_tests
from orion_core.base.arrays import Floats, Indices
from orion_core.base.code_lengths import CHI_SQUARE_PER_BIT, invert_binary_entropy
from orion_core.messages.independence import IndependenceRequest
from orion_core.messages.own_figures import EdgeFigures, EdgeFiguresRequest
from orion_core.messages.residuals import ResidualTest, ResidualTestRequest
from orion_core.messages.score import (
    MEASUREMENT_ERROR_FRACTION,
    FamilySumRequest,
    Scorer,
    ScoreRequest,
    pack_parents,
)

# A search yields batches of families and receives the fields of their ScoreRequest, with shape
# (families, fields), so it never sees the sites.
type Search[Outcome] = Generator[Sequence[Family], Floats, Outcome]
type RequestBuilder = Callable[[tuple[str, ...], Indices, Indices], FamilySumRequest]


class FamilyClient:
    """Each call takes one round trip, or none if nothing is new."""

    def __init__(
        self, sites: SiteClient, scorer: Scorer = Scorer.REFINED, with_model_costs: bool = False
    ) -> None:
        self.sites, self.study, self.scorer = sites, sites.study, scorer
        self._scores = FamilyCache(
            sites, partial(ScoreRequest, scorer, includes_model_cost=with_model_costs)
        )
        self._unsigned_tests: dict[Family, ChiSquareTest | None] = {}
        self._pooled_tests: dict[Family, PooledTest] = {}
        self.signed_tests = (
            SignedTestBuilder.from_study(self.study) if scorer is Scorer.REFINED else None
        )
        entries = enumerate(map(self.study.get_entry, self.study.variables))
        self._coarse_variables = {index for index, entry in entries if is_coarse(entry)}

    def fetch_scores(self, families: Sequence[Family]) -> Floats:
        """Return the fields of a ScoreRequest, with shape (families, fields)."""
        return self._scores.fetch_totals(families)

    def run_search[Outcome](self, search: Search[Outcome]) -> Outcome:
        """Score each batch that `search` yields, and return its outcome."""
        try:
            families = next(search)
            while True:
                families = search.send(self.fetch_scores(families))
        except StopIteration as stop:
            return cast(Outcome, stop.value)

    def estimate_event_rates(self, problem: SearchProblem, variables: Sequence[int]) -> Floats:
        """Return the frequency of each binary variable's rarer value, from its entropy."""
        families: list[Family] = [(variable, ()) for variable in variables]
        is_cached = self.scorer is Scorer.REFINED
        costs = (self if is_cached else FamilyClient(self.sites)).fetch_scores(families)[:, 0]
        row_counts = problem.row_counts @ problem.is_usable[:, variables]
        return invert_binary_entropy(costs / np.maximum(row_counts, 1))

    def run_independence_tests(self, families: Iterable[Family]) -> dict[Family, ChiSquareTest]:
        """Run the unsigned test of each last parent. A family that no site can fit is omitted."""
        unique = self._list_testable(families)
        self._fetch_tests(unique, [])
        return {family: test for family in unique if (test := self._unsigned_tests[family])}

    def run_pooled_tests(self, families: Iterable[Family]) -> dict[Family, PooledTest]:
        """Run both tests of each last parent. The job's first call also fetches their support."""
        unique, cache = self._list_testable(families), self._pooled_tests
        uncached = list(filterfalse(cache.__contains__, unique))
        signed = self._fetch_tests(uncached, uncached)
        cache |= {f: PooledTest(self._unsigned_tests[f], signed.get(f)) for f in uncached}
        return {
            family: test for family in unique if (test := cache[family]).unsigned or test.signed
        }

    def _list_testable(self, families: Iterable[Family]) -> list[Family]:
        return sorted({family for family in families if len(family[1]) <= self.study.max_parents})

    def _fetch_tests(
        self, unsigned: Sequence[Family], signed: Sequence[Family]
    ) -> dict[Family, ChiSquareTest]:
        """Cache the `unsigned` tests and return the `signed` ones, in one round trip."""
        unsigned = list(filterfalse(self._unsigned_tests.__contains__, unsigned))
        first = IndependenceRequest(self.study.variables, *pack_families(unsigned))
        second = self.signed_tests.build_request(signed) if self.signed_tests else None
        requests = [request for request in (first, second) if request and request.fit_count]
        totals = dict(zip(requests, self.sites.fetch_totals(requests), strict=True))
        if first in totals:
            excess, dof = CHI_SQUARE_PER_BIT * first.decode_total(totals[first]).T
            for family, fields in zip(unsigned, np.c_[dof + excess, dof].tolist(), strict=True):
                self._unsigned_tests[family] = ChiSquareTest(*fields) if fields[1] > 0 else None
        if second is None or second not in totals:
            return {}
        tests = zip(signed, pool_signed_tests(second, totals[second]), strict=True)
        return {family: self._discount_test(family, test) for family, test in tests if test.dof}

    def _discount_test(self, family: Family, test: ChiSquareTest) -> ChiSquareTest:
        """Subtract the dependence that a coarsely recorded parent may leave in a signed test.

        The sites do the same for scores and unsigned tests.
        """
        child, (*given, tested) = family
        if test.statistic <= test.dof or self._coarse_variables.isdisjoint(given):
            return test
        weaker = max(
            min(self._get_pair_gain(parent, child), self._get_pair_gain(parent, tested))
            for parent in self._coarse_variables.intersection(given)
        )
        penalty = CHI_SQUARE_PER_BIT * MEASUREMENT_ERROR_FRACTION * weaker
        return ChiSquareTest(max(test.dof, test.statistic - penalty), test.dof)

    def _get_pair_gain(self, first: int, second: int) -> float:
        """Return the larger gain of either variable from the other, among the known scores."""
        gains = [0.0]
        for child, parent in ((first, second), (second, first)):
            families: list[Family] = [(child, ()), (child, (parent,))]
            if all(family in self._scores for family in families):
                gains.append(float(np.subtract(*self.fetch_scores(families)[:, 0])))
        return max(gains)

    def run_residual_tests(
        self, test: ResidualTest, graph: Sequence[Parents], edges: Sequence[Pair]
    ) -> Floats:
        """Return the fields of a ResidualTestRequest for `edges`, with shape (edges, fields).

        They are 0 for a test of dependence whose reversed edge would exceed the parent limit.
        """
        max_parents = self.study.max_parents - (test is ResidualTest.DEPENDENCE)
        is_sent = [len(graph[cause]) <= max_parents for cause, _ in edges]
        families = [
            family
            for (cause, effect), is_in_limit in zip(edges, is_sent, strict=True)
            for family in ((cause, graph[cause]), (effect, toggle_parent(graph[effect], cause)))
            if is_in_limit
        ]
        request = ResidualTestRequest(test, self.study.variables, *pack_families(families))
        totals = np.zeros((len(edges), request.field_count))
        totals[is_sent] = fetch_family_totals(self.sites, request)
        return totals

    def fetch_edge_figures(
        self, sites: Iterable[str], families: Sequence[Family]
    ) -> dict[str, EdgeFigures | None]:
        """Return each site's own figures on the last parent of each family, or None if withheld."""
        request = EdgeFiguresRequest(self.scorer, self.study.variables, *pack_families(families))
        return self.sites.send_requests(dict.fromkeys(sites, request))


class FamilyCache:
    """Memoises the totals of one kind of request, which has one entry per family."""

    def __init__(self, sites: SiteClient, build_request: RequestBuilder) -> None:
        self._sites, self._build_request = sites, build_request
        self._rows: dict[Family, int] = {}
        self._totals = np.empty((0, self._prepare_request([]).field_count))

    def __contains__(self, family: Family) -> bool:
        return family in self._rows

    def fetch_totals(self, families: Sequence[Family]) -> Floats:
        """Return an array with shape (families, fields)."""
        if uncached := sorted(set(filterfalse(self._rows.__contains__, families))):
            totals = fetch_family_totals(self._sites, self._prepare_request(uncached))
            self._totals = np.concatenate([self._totals, totals])
            self._rows.update(zip(uncached, range(len(self._rows), len(self._totals)), strict=True))
        return self._totals[list(map(self._rows.__getitem__, families))]

    def _prepare_request(self, families: Sequence[Family]) -> FamilySumRequest:
        return self._build_request(self._sites.study.variables, *pack_families(families))


def fetch_family_totals(sites: SiteClient, request: FamilySumRequest) -> Floats:
    """Return the total with shape (entries, fields). An empty request is not sent."""
    if not request.fit_count:
        return np.zeros((0, request.field_count))
    return request.decode_total(*sites.fetch_totals([request]))


def pack_families(families: Sequence[Family]) -> tuple[Indices, Indices]:
    """Return the `children` and `parents` arrays of a request."""
    children = np.array([child for child, _ in families], dtype=np.int32)
    return children, pack_parents([parents for _, parents in families])

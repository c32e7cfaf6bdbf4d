"""The coding of the study's variables for signed tests, and the pooling of their totals."""

from collections.abc import Sequence
from operator import eq
from typing import Self

import numpy as np

from orion_core.analysis.codebook.variables import Variable
from orion_core.analysis.inference import ChiSquareTest
from orion_core.analysis.problem import Family
from orion_core.analysis.study import Study
from orion_core.base.arrays import Ints
from orion_core.messages.aggregation import decode_fixed_point
from orion_core.messages.describe import ColumnKind
from orion_core.messages.score import pack_parents
from orion_core.messages.signed import (
    MAX_CLASSES,
    MAX_TOTAL_CLASSES,
    ColumnCoding,
    PairCountSupport,
    SignedTestRequest,
)


class SignedTestBuilder:
    """Builds requests with one coding, so that they share the round trip of one support."""

    def __init__(self, codings: Sequence[ColumnCoding], holder_counts: Sequence[int]) -> None:
        order = sorted(range(len(codings)), key=lambda index: -holder_counts[index])
        self._support = PairCountSupport(tuple(codings[index] for index in order))
        self._indices = np.append(np.argsort(order), -1).astype(np.int32)

    @classmethod
    def from_study(cls, study: Study) -> Self | None:
        """Return None if a site does not release regressions, or there are too many variables."""
        if not all(site.releases_regression for site in study.descriptions.values()):
            return None
        entries, censored = list(map(study.get_entry, study.variables)), study.censored_variables
        for max_classes in range(MAX_CLASSES, 1, -1):
            codings = [
                ColumnCoding(e.name, True) if e.name in censored else _code_entry(e, max_classes)
                for e in entries
            ]
            if sum(coding.class_count for coding in codings) <= MAX_TOTAL_CLASSES:
                return cls(codings, [len(entry.sites) for entry in entries])
        return None

    def build_request(self, families: Sequence[Family]) -> SignedTestRequest:
        children, parents = [child for child, _ in families], [parents for _, parents in families]
        indices = self._indices
        return SignedTestRequest(self._support, indices[children], indices[pack_parents(parents)])


def pool_signed_tests(request: SignedTestRequest, total: Ints) -> list[ChiSquareTest]:
    """Return each test as the sum of its squared, standardised components. Its dof may be 0."""
    statistics, variances = decode_fixed_point(total).reshape(-1, 2).T
    is_released = variances > 0
    squares = np.divide(statistics**2, variances, out=np.zeros_like(variances), where=is_released)
    tests = np.arange(request.fit_count).repeat(request.component_counts)
    sums = (
        np.bincount(tests, terms, request.fit_count).tolist() for terms in (squares, is_released)
    )
    return list(map(ChiSquareTest, *sums, strict=True))


def is_coarse(entry: Variable) -> bool:
    """Return whether an ordered variable has few values or a point mass, as if it were rounded."""
    has_point_mass = any(map(eq, entry.quantiles, entry.quantiles[2:], strict=False))
    is_ordered = entry.kind in (ColumnKind.NUMERIC, ColumnKind.ORDINAL)
    return is_ordered and (bool(entry.levels) or has_point_mass)


def _code_entry(entry: Variable, max_classes: int) -> ColumnCoding:
    if entry.kind in (ColumnKind.NUMERIC, ColumnKind.ORDINAL):
        is_listed = entry.kind is ColumnKind.ORDINAL or not entry.has_other_values
        return ColumnCoding(entry.name, True, entry.levels if is_listed else ())
    ranked = sorted(zip(entry.level_shares, entry.levels, strict=True), reverse=True)
    return ColumnCoding(entry.name, False, tuple(label for _, label in ranked[:max_classes]))

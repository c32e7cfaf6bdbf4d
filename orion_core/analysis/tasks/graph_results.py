"""Conversion of an oriented graph, which uses indices, to the named parts of a result."""

from collections.abc import Collection, Sequence
from itertools import compress
from statistics import fmean

from orion_core.analysis.orientation.rules import OrientedGraph
from orion_core.analysis.structure.search_result import SearchResult
from orion_core.analysis.study import Study
from orion_core.base.arrays import Bools
from orion_core.results.graph import ConfoundedPair, Edge, Intervention, Shift, SiteResult, WeakEdge


class GraphResultBuilder:
    """Builds result objects, with selection frequencies if there are `resamples`."""

    def __init__(
        self, study: Study, oriented: OrientedGraph, resamples: Sequence[SearchResult] = ()
    ) -> None:
        self._study, self._names = study, study.variables
        self._oriented, self._graph = oriented, oriented.graph
        self._resamples = [
            graph.revise_edges(oriented.dropped, oriented.flipped).scores for graph in resamples
        ]

    def build_edges(self) -> list[Edge]:
        edges = []
        for edge in self._graph.edges:
            score, reasons = self._graph.scores[edge], self._oriented.oriented_by.get(edge, ())
            reverse, is_known = edge[::-1], "knowledge" in reasons
            is_directed = [edge in scores for scores in self._resamples]
            is_adjacent = [edge in scores or reverse in scores for scores in self._resamples]
            is_flipped = reverse in self._oriented.flipped
            edges.append(
                Edge(
                    cause=self._names[edge[0]],
                    effect=self._names[edge[1]],
                    gain_bits=round(score.gain, 1),
                    direction_bits=round(score.gain if is_known else score.orientation_score, 1),
                    decided=bool(reasons),
                    decided_by=list(reasons),
                    directed_by_knowledge=is_known,
                    stability=_compute_frequency(is_adjacent),
                    direction_stability=None if is_flipped else _compute_frequency(is_directed),
                )
            )
        return edges

    def build_weak_edges(self) -> list[WeakEdge]:
        names = self._names
        return [
            WeakEdge(cause=names[cause], effect=names[effect], evidence_bits=round(bits, 1))
            for (cause, effect), bits in sorted(self._graph.weak_edges.items())
        ]

    def build_confounded_pairs(self) -> list[ConfoundedPair]:
        names = self._names
        pairs = sorted((sorted(edge), bits) for edge, bits in self._oriented.confounded.items())
        return [
            ConfoundedPair(variables=(names[first], names[second]), evidence_bits=round(bits, 1))
            for (first, second), bits in pairs
        ]

    def build_site(
        self, index: int, is_rare: Bools, shifts: list[Shift] | None, unassessed: Collection[str]
    ) -> SiteResult:
        """Build one site's result. A rare event keeps its edges, which the site cannot refute."""
        study, names, site = self._study, self._names, self._study.sites[index]
        rare = list(compress(names, is_rare))
        observable = {*study.get_local_names(site), *rare}
        retained, removed = [], dict[int, dict[str, float]]()
        for cause, effect in self._graph.edges:
            if observable.issuperset((names[cause], names[effect])):
                removals = self._graph.scores[cause, effect].removals
                if index not in removals:
                    retained.append((names[cause], names[effect]))
                # An unoriented edge has no target, since either end may have been intervened on.
                elif (cause, effect) in self._oriented.oriented_by:
                    removed.setdefault(effect, {})[names[cause]] = removals[index]
        interventions = [
            Intervention(
                variable=names[target],
                kind="soft" if any(effect == names[target] for _, effect in retained) else "hard",
                lost_parents=list(evidence),
                evidence_bits=round(sum(evidence.values()), 1),
                stability=self._compute_target_frequency(index, target),
            )
            for target, evidence in sorted(removed.items())
        ]
        return SiteResult(
            rows=study.row_counts[site],
            assessed=site not in unassessed,
            edges=retained,
            targets=[intervention.variable for intervention in interventions],
            interventions=interventions,
            not_measured=study.list_unmeasured(site),
            constant=[name for name in study.list_constant(site) if name not in rare],
            too_rare=rare,
            shifts=None if shifts is None else sorted({shift.variable for shift in shifts}),
            shift_details=shifts or [],
        )

    def _compute_target_frequency(self, site: int, target: int) -> float | None:
        is_target = [
            any(edge[1] == target and site in score.removals for edge, score in scores.items())
            for scores in self._resamples
        ]
        return _compute_frequency(is_target)


def _compute_frequency(is_selected: Sequence[bool]) -> float | None:
    return round(fmean(is_selected), 4) if is_selected else None

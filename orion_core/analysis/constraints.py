"""Background knowledge, validated against a study and converted to edge constraints."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from orion_core.analysis.follow_up import find_presumed_times
from orion_core.analysis.study import Study
from orion_core.base.arrays import Bools
from orion_core.base.errors import InputError
from orion_core.base.graphs import compute_reachability
from orion_core.base.knowledge import Knowledge


@dataclass(frozen=True, eq=False)
class Constraints:
    """The edges that a search may or must use, as [cause, effect] masks over the variables."""

    allowed: Bools
    required: Bools
    possible: Bools  # allowed by the structure of the tables, regardless of the knowledge
    roots: Bools  # (variables,): declared to have no causes, latent ones included
    presumed: Bools  # not allowed, only because the cause's name suggests a follow-up time

    @classmethod
    def from_knowledge(cls, knowledge: Knowledge, study: Study) -> Self:
        """Build the constraints, or raise InputError on an unknown name or a contradiction.

        The knowledge may name a column that the study omits, except in a required edge, so that
        one file serves every selection of variables.
        """
        knowledge.validate_consistency()
        size = len(study.variables)
        required, forbidden, into_root, from_censored = np.zeros((4, size, size), dtype=bool)
        for cause, effect in knowledge.required:
            required[study.get_index(cause), study.get_index(effect)] = True
        _validate_parent_counts(required, study)
        required_paths = _find_required_paths(required, study)
        for pair in knowledge.forbidden:
            if len(indices := _get_indices(pair, study)) == 2:
                forbidden[*indices] = True
        into_root[:, _get_indices(knowledge.roots, study)] = True
        # A censored variable is known only at the end of follow-up, after every other column.
        from_censored[list(map(study.get_index, study.censored_variables))] = True
        visit_numbers = study.get_visit_numbers()
        visits = [visit_numbers.get(name, np.nan) for name in study.variables]
        against_visits = np.greater.outer(visits, visits)

        allowed = ~(np.eye(size, dtype=bool) | required_paths.T)
        allowed &= ~(forbidden | into_root | _find_tier_violations(knowledge, study))
        for prohibited, implied, reason in (
            (against_visits, required_paths, "{!r} is from an earlier visit"),
            (from_censored, required, "a censored variable cannot be a cause"),
        ):
            for source, target in np.argwhere(prohibited & implied):
                cause, effect = study.variables[source], study.variables[target]
                raise InputError(
                    f"The knowledge is inconsistent: it requires {cause!r} to cause {effect!r}, "
                    f"but {reason.format(effect)}. Remove one of the two constraints."
                )
            allowed &= ~prohibited
        _apply_table_structure(allowed, required, study)
        possible = ~(against_visits | from_censored)
        _apply_table_structure(possible, np.zeros_like(required), study)
        is_time = np.isin(study.variables, find_presumed_times(study, knowledge))
        presumed = allowed & np.outer(is_time, ~is_time) & ~required
        return cls(allowed & ~presumed, required, possible & ~presumed, into_root[0], presumed)

    def with_required_edge(self, cause: str, effect: str, study: Study) -> Self:
        """Require an edge, even a forbidden one, unless a cycle or the parent limit prevents it."""
        source, target = study.get_index(cause), study.get_index(effect)
        closes_cycle = _find_required_paths(self.required, study)[target, source]
        if closes_cycle or self.required[:, target].sum() >= study.max_parents:
            return self
        required = self.required.copy()
        required[source, target] = True
        allowed = (self.allowed | required) & ~_find_required_paths(required, study).T
        return replace(self, allowed=allowed, required=required)


def _apply_table_structure(allowed: Bools, required: Bools, study: Study) -> None:
    """Forbid edges between dummies, and require those from filter questions, in place.

    The knowledge takes precedence. Without the edge from their filter question, questions that are
    skipped together would act as its proxies for each other.
    """
    for pair in study.list_dummy_pairs():
        source, target = map(study.get_index, pair)
        allowed[source, target] = required[source, target]
    for question, filter_question in study.get_filter_questions().items():
        source, target = study.get_index(filter_question), study.get_index(question)
        if allowed[source, target] and required[:, target].sum() < study.max_parents:
            required[source, target] = True
            allowed &= ~_find_required_paths(required, study).T


def _get_indices(names: tuple[str, ...], study: Study) -> list[int]:
    return [study.get_index(name) for name in names if not study.is_omitted(name)]


def _find_tier_violations(knowledge: Knowledge, study: Study) -> Bools:
    """Return the mask of edges into an earlier tier. A variable in no tier is unconstrained."""
    tiers = np.full(len(study.variables), np.nan)
    for tier, names in enumerate(knowledge.tiers, start=1):
        tiers[_get_indices(names, study)] = tier
    return np.asarray(np.greater.outer(tiers, tiers))


def _find_required_paths(required: Bools, study: Study) -> Bools:
    """Return the transitive closure of `required`, which the knowledge has checked for cycles."""
    parents = [np.flatnonzero(column).tolist() for column in required.T]
    return compute_reachability(parents) & ~np.eye(len(parents), dtype=bool)


def _validate_parent_counts(required: Bools, study: Study) -> None:
    counts = required.sum(axis=0)
    if counts.max() > study.max_parents:
        site = min(study.sites, key=lambda site: study.descriptions[site].max_parents)
        raise InputError(
            f"The knowledge requires {counts.max()} causes of "
            f"{study.variables[counts.argmax()]!r}, but site {site!r} fits at most "
            f"{study.max_parents}. Remove some of these edges from `required`."
        )

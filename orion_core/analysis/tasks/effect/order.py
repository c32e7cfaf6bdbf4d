"""The order in time of the variables, which only the analyst can give."""

import math
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto

from orion_core.analysis.study import Study
from orion_core.analysis.tasks.effect.estimand import EffectRoles
from orion_core.base.documents import format_flow_yaml
from orion_core.base.errors import InputError, Question, QuestionKind
from orion_core.base.graphs import find_reachable
from orion_core.base.knowledge import Knowledge
from orion_core.base.names import fold_name, format_names


class Position(Enum):
    """A variable's position in time."""

    BASELINE = auto()  # The treatment cannot affect it.
    INTERMEDIATE = auto()  # after the treatment, and before the outcome
    AFTER_OUTCOME = auto()
    AFTER_TREATMENT = auto()
    UNKNOWN = auto()

    @property
    def may_be_baseline(self) -> bool:
        return self in (Position.BASELINE, Position.UNKNOWN)


class TemporalOrder:
    """The positions that knowledge and visit numbers imply.

    Raises InputError if the outcome precedes the treatment.
    """

    def __init__(self, knowledge: Knowledge, study: Study, roles: EffectRoles) -> None:
        self._knowledge, self._roles = knowledge, roles
        treatment, outcome = fold_name(roles.treatment), fold_name(roles.outcome)
        self._tiers = {fold_name(n): k for k, tier in enumerate(knowledge.tiers) for n in tier}
        self._visits = {fold_name(name): k for name, k in study.get_visit_numbers().items()}
        roots = set(map(fold_name, knowledge.roots))
        if self._visits.get(outcome, math.inf) < self._visits.get(treatment, -math.inf):
            raise InputError(
                f"The outcome {roles.outcome!r} is from an earlier visit, so it precedes the "
                f"treatment {roles.treatment!r}. Choose an outcome from a later visit."
            )
        earlier, after_outcome = self._find_ordered(treatment, -1), self._find_ordered(outcome, 1)
        later = self._find_ordered(treatment, 1) | after_outcome
        if outcome in earlier or outcome in roots or treatment in later:
            conflict = "has no causes" if outcome in roots else "precedes the treatment"
            raise InputError(
                f"The knowledge states that the outcome {roles.outcome!r} {conflict}, so "
                f"{roles.treatment!r} cannot affect it. Name the treatment first and the "
                "outcome second, or correct the knowledge."
            )
        # A later entry overrides an earlier one.
        self._positions = {
            **dict.fromkeys(earlier, Position.BASELINE),
            **dict.fromkeys(later, Position.AFTER_TREATMENT),
            **dict.fromkeys(later & self._find_ordered(outcome, -1), Position.INTERMEDIATE),
            **dict.fromkeys(after_outcome, Position.AFTER_OUTCOME),
            **dict.fromkeys(roots, Position.BASELINE),
            **dict.fromkeys(map(fold_name, study.censored_variables), Position.AFTER_TREATMENT),
        }
        self.is_randomised = treatment in roots

    def get_position(self, variable: str) -> Position:
        return self._positions.get(fold_name(variable), Position.UNKNOWN)

    def is_excluded_from_outcome(self, variable: str) -> bool:
        """Return whether knowledge forbids an edge from `variable` to the outcome."""
        edges = {tuple(map(fold_name, edge)) for edge in self._knowledge.forbidden}
        return (fold_name(variable), fold_name(self._roles.outcome)) in edges

    def _find_ordered(self, name: str, sign: int) -> set[str]:
        """Return the names that are later than `name` if `sign` is 1, or earlier if -1."""
        successors = defaultdict(set)
        for edge in self._knowledge.required:
            source, target = map(fold_name, edge[::sign])
            successors[source].add(target)
        linked = find_reachable([name], successors.__getitem__) | {name}
        ordered = linked - {name}
        for ranks in (self._tiers, self._visits):
            start = min(
                (sign * ranks[other] for other in linked if other in ranks), default=math.inf
            )
            ordered.update(other for other, rank in ranks.items() if sign * rank > start)
        return ordered

    def build_unordered_error(self, variables: Sequence[str], relation: str) -> InputError:
        """Return the error that asks whether `variables` precede the treatment.

        `relation` completes "They are ... the treatment".
        """
        treatment, knowledge = self._roles.treatment, self._draft_knowledge(variables)
        subject = f"{format_names(variables)} {'is' if len(variables) == 1 else 'are'}"
        text = (
            f"{subject} {relation} the treatment {treatment!r}, and the order in time is not "
            "given. Adjusting for what precedes a treatment removes bias, and adjusting for what "
            "follows it adds bias, so there is no estimate without that order."
        )
        lines = [
            f"{text} Save these lines as a knowledge file, and move each listed name to a tier "
            "before or after the treatment:",
            "",
        ]
        draft = knowledge.model_dump(mode="json", exclude_defaults=True)
        for key, entries in draft.items():
            lines += [f"{key}:", *(f"  - {format_flow_yaml(entry)}" for entry in entries)]
        lines += [f"# To move: {format_flow_yaml(variables)[1:-1]}", ""]
        lines.append("Alternatively, name all the confounders.")
        options = "knowledge", "adjust"
        question = Question(
            QuestionKind.ORDER_IN_TIME,
            text,
            tuple(variables),
            (),
            options,
            (),
            {"knowledge": draft},
        )
        return InputError("\n".join(lines), options[:1], [question])

    def _draft_knowledge(self, unordered: Sequence[str]) -> Knowledge:
        """Return the knowledge without `unordered`, with tiers on both sides of the treatment."""
        roles, removed = self._roles, set(map(fold_name, unordered))
        tiers = [
            tuple(n for n in tier if fold_name(n) not in removed) for tier in self._knowledge.tiers
        ]
        if (index := self._tiers.get(fold_name(roles.treatment))) is None:
            index = self._tiers.get(fold_name(roles.outcome), len(tiers))
            tiers.insert(index, (roles.treatment,))
        if index == len(tiers) - 1:
            tiers.append(() if fold_name(roles.outcome) in self._tiers else (roles.outcome,))
        return self._knowledge.model_copy(update={"tiers": (*[()] * (index == 0), *tiers)})

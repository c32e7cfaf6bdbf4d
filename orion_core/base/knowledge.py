"""Background knowledge about the causal graph."""

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, product
from typing import Annotated, NoReturn, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict

from orion_core.base.errors import InputError
from orion_core.base.files import FilePath
from orion_core.base.names import fold_name
lazy from orion_core.base.documents import load_document


def _validate_pair(value: object) -> object:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("each edge must be a pair of names, as in [[cause, effect], ...]")
    return value


NamePair = Annotated[tuple[str, str], BeforeValidator(_validate_pair)]


class Knowledge(BaseModel):
    """Constraints by variable name. Edges are (cause, effect), and tiers are in temporal order."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    tiers: tuple[tuple[str, ...], ...] = ()
    required: tuple[NamePair, ...] = ()
    forbidden: tuple[NamePair, ...] = ()
    roots: tuple[str, ...] = ()

    @property
    def names(self) -> set[str]:
        """The variables that occur in any constraint."""
        return set(self.roots).union(*self.tiers, *self.required, *self.forbidden)

    def validate_consistency(self) -> None:
        """Raise InputError if no graph could satisfy the constraints, whatever the data."""
        ranks: dict[str, int] = {}
        for rank, tier in enumerate(self.tiers, start=1):
            for name in tier:
                if (first := ranks.setdefault(fold_name(name), rank)) != rank:
                    raise InputError(
                        f"The knowledge lists {name!r} in tiers {first} and {rank}. Remove it from "
                        "one of them."
                    )
        names = {fold_name(name): name for pair in self.required for name in pair}
        forbidden = {(fold_name(cause), fold_name(effect)) for cause, effect in self.forbidden}
        roots, parents = set(map(fold_name, self.roots)), defaultdict(list)
        for cause, effect in self.required:
            parents[fold_name(effect)].append(fold_name(cause))
        try:
            order = list(TopologicalSorter(parents).static_order())
        except CycleError as error:
            cycle = " -> ".join(repr(names[key]) for key in error.args[1])
            raise InputError(
                f"The required edges form a cycle: {cycle}. Remove one edge."
            ) from None

        def reject_edge(cause: str, effect: str, reason: str) -> NoReturn:
            raise InputError(
                f"The knowledge is inconsistent: it requires {names[cause]!r} to cause "
                f"{names[effect]!r}, but {reason}. Remove one of the two constraints."
            )

        latest: dict[str, tuple[int, str]] = {}  # The last tier among a variable and its ancestors.
        for effect in order:
            for cause in parents[effect]:
                if (cause, effect) in forbidden:
                    reject_edge(cause, effect, "that edge is also forbidden")
                if effect in roots:
                    reject_edge(cause, effect, f"{names[effect]!r} is a root")
            rank, ancestor = max((latest[cause] for cause in parents[effect]), default=(0, ""))
            if ranks.get(effect, rank) < rank:
                reject_edge(ancestor, effect, f"{names[effect]!r} is in an earlier tier")
            latest[effect] = max((rank, ancestor), (ranks.get(effect, 0), effect))

    def merge(self, other: Knowledge) -> Knowledge:
        """Return the constraints of both. Merging the result with `other` again changes nothing.

        The tiers that name more variables are kept, and any further order that the other tiers
        state becomes forbidden edges. Raises ValueError if the tiers order a pair differently.
        """
        kept, converted = sorted((self, other), key=lambda k: -sum(map(len, k.tiers)))
        ranks = {fold_name(name): rank for rank, tier in enumerate(kept.tiers) for name in tier}
        forbidden = [*self.forbidden, *other.forbidden]
        for tier_pair in combinations(converted.tiers if kept.tiers != converted.tiers else (), 2):
            for earlier, later in product(*tier_pair):
                first, second = ranks.get(fold_name(earlier)), ranks.get(fold_name(later))
                if first is None or second is None or first == second:
                    forbidden.append((later, earlier))
                elif first > second:
                    raise ValueError(
                        f"its tiers and the study's put {earlier!r} and {later!r} in opposite "
                        "orders. Correct one of them"
                    )
        return Knowledge(
            tiers=kept.tiers,
            required=tuple(dict.fromkeys(self.required + other.required)),
            forbidden=tuple(dict.fromkeys(forbidden)),
            roots=tuple(dict.fromkeys(self.roots + other.roots)),
        )

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a YAML or JSON file."""
        return load_document(cls, path, "knowledge")

"""Requests for a site's own figures on the final graph, or on the final set of causes.

They use the quota of own figures. The response is None if the site withholds it, because it has
fewer than `min_rows` rows or no quota left.
"""

from dataclasses import dataclass

from orion_core.base.arrays import Floats, Indices
from orion_core.messages.federation import Request
from orion_core.messages.score import FamilyBatch, Scorer

# Under disclosure control, a smaller gain is released as 0.
MIN_RELEASED_BITS = 4.0


@dataclass(frozen=True, eq=False)
class EdgeFigures:
    """One entry per edge. Under disclosure control, each number is 0 or a power of two.

    `gain` is the evidence for the edge in bits, and `family_gain` that for all parents together.
    `dof` is the degrees of freedom of its test, and 0 if the site cannot test it. `event_variance`
    is the product of 4p(1 − p) over its binary ends. With Scorer.PAPER, `gain` is 0 exactly if the
    site's fit leaves the cause unused.
    """

    gain: Floats
    family_gain: Floats
    dof: Floats
    event_variance: Floats


@dataclass(frozen=True, eq=False)
class EdgeFiguresRequest(FamilyBatch, Request[EdgeFigures | None]):
    """Each family is an effect with its parents, of which the last is the cause of the edge."""

    scorer: Scorer
    columns: tuple[str, ...]
    children: Indices
    parents: Indices


@dataclass(frozen=True, eq=False)
class ResidualScales:
    """The mean absolute residual of each fit, or 0 where the site has no comparable one.

    Under disclosure control, it is rounded to an eighth of a doubling.
    """

    scale: Floats


@dataclass(frozen=True, eq=False)
class ResidualScaleRequest(FamilyBatch, Request[ResidualScales | None]):
    """The fields are those of a GaussianProcessRequest."""

    columns: tuple[str, ...]
    children: Indices
    parents: Indices
    is_log_scale: Indices

"""Follow-up times that no site declares, which are recognised by name.

Such a time ends at the event, so it predicts the event better than any cause does.
"""

from collections.abc import Iterator
from itertools import compress

from orion_core.analysis.study import Study, build_note
from orion_core.base.arrays import Bools
from orion_core.base.endpoints import is_event_name, is_time_name
from orion_core.base.knowledge import Knowledge
from orion_core.base.names import fold_name
from orion_core.messages.describe import ColumnKind
from orion_core.results.base import Note

# An event's column may also have a level for a competing event.
MAX_EVENT_LEVELS = 3


def find_presumed_times(study: Study, knowledge: Knowledge) -> list[str]:
    """Return the numeric variables that are named like a follow-up time, if any can be an event.

    The `knowledge` exempts a root, the cause of a required edge, and one that precedes a tier.
    """
    entries = list(map(study.get_entry, study.variables))
    events = [entry.name for entry in entries if 1 < len(entry.levels) <= MAX_EVENT_LEVELS]
    causes = [cause for cause, _ in knowledge.required]
    earlier = (name for tier in knowledge.tiers[:-1] for name in tier)
    exempt = set(map(fold_name, [*knowledge.roots, *causes, *earlier]))
    if not any(map(is_event_name, events)):
        exempt.add("years")  # Alone, this name may also be an age.
    return [
        entry.name
        for entry in (entries if events else ())
        if entry.kind is ColumnKind.NUMERIC
        and entry.name not in events
        and fold_name(entry.name) not in exempt
        and is_time_name(entry.name, events)
    ]


def describe_presumed_times(study: Study, presumed: Bools) -> Iterator[Note]:
    """Yield a finding for each cause in the [cause, effect] mask `presumed`."""
    for name in compress(study.variables, presumed.any(axis=1)):
        yield build_note(
            "presumed_follow_up",
            [name],
            f"{name!r} is named like a follow-up time, so it is not considered as a cause, and its "
            "edges have no direction. Its event is analysed without regard to censoring.",
            f"If it is one, declare `follow_up: {{EVENT: {name}}}`. If it is not, put it in "
            "`roots` or in a tier before its possible effects.",
        )

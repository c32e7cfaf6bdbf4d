"""The column names that suggest an event or its follow-up time."""

import re
from collections.abc import Iterable

from orion_core.base.names import normalize_words

_EVENT_WORD = re.compile(
    r"status|stat|event|dead|death|died|cens(or(ed)?)?|relapse|recurrence|progression|failure"
)
_TIME_WORD = re.compile(r"time|tte|tstop|days|weeks|months|years|fu|follow(up)?|survival")
_ENDPOINT_WORD = re.compile(r"os|[prde]fs|dss|surv|up|vital|overall|free|to|of|last|obs")


def split_endpoint_words(name: str) -> set[str]:
    """Return the words of `name`. A compound such as rfstime or fustat is two words."""
    return set(re.sub(r"\B(time|stat)\b", r" \1", normalize_words(name)).split())


def is_event_name(name: str) -> bool:
    return _is_endpoint_name(split_endpoint_words(name), _EVENT_WORD)


def is_time_name(name: str, event_names: Iterable[str] = ()) -> bool:
    """Return whether `name` suggests a follow-up time. It may contain one of `event_names`."""
    words = split_endpoint_words(name)
    remainders = (words - e for e in map(split_endpoint_words, event_names) if e < words)
    return any(_is_endpoint_name(rest, _TIME_WORD) for rest in (words, *remainders))


def _is_endpoint_name(words: set[str], required: re.Pattern[str]) -> bool:
    """Return whether one of `words` matches `required`, and all are in the vocabulary."""
    patterns = _EVENT_WORD, _TIME_WORD, _ENDPOINT_WORD
    is_known = all(any(pattern.fullmatch(word) for pattern in patterns) for word in words)
    return is_known and any(map(required.fullmatch, words))

"""Computations over several round trips, written as generators so that they can share them."""

from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import islice
from typing import Any, cast

from orion_core.base.arrays import Ints
from orion_core.messages.aggregation import SumRequest

# It yields the requests of one round trip, receives their totals, and finally returns a value.
type Rounds[Value] = Generator[Sequence[SumRequest], list[Ints], Value]


def fetch_total(request: SumRequest) -> Rounds[Ints]:
    [total] = yield [request]
    return total


def gather_rounds[Value](computations: Iterable[Rounds[Value]]) -> Rounds[list[Value]]:
    """Advance `computations` in the same round trips, and return their values in order."""
    pending = dict(enumerate(computations))
    values: list[Any] = [None] * len(pending)
    replies: dict[int, Any] = dict.fromkeys(pending)
    while True:
        batches = {}
        for index, reply in replies.items():
            try:
                batches[index] = pending[index].send(reply)
            except StopIteration as stop:
                values[index] = stop.value
        if not batches:
            return values
        totals = iter((yield [request for batch in batches.values() for request in batch]))
        replies = {index: list(islice(totals, len(batch))) for index, batch in batches.items()}


def gather_pair[First, Second](
    first: Rounds[First], second: Rounds[Second]
) -> Rounds[tuple[First, Second]]:
    """Advance two computations of different types in the same round trips."""
    computations: list[Rounds[Any]] = [first, second]
    first_value, second_value = yield from gather_rounds(computations)
    return first_value, second_value


def run_rounds[Value](
    fetch_totals: Callable[[Sequence[SumRequest]], list[Ints]], computation: Rounds[Value]
) -> Value:
    """Answer each batch of `computation` with `fetch_totals`, and return its value."""
    try:
        requests = next(computation)
        while True:
            requests = computation.send(fetch_totals(requests))
    except StopIteration as stop:
        return cast(Value, stop.value)

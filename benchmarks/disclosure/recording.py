"""A federation that records everything that its coordinator receives, as numbered features."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel

from orion_core.base.arrays import Ints
from orion_core.messages.aggregation import SumRequest, decode_fixed_point
from orion_core.messages.federation import Federation, Request

Features = dict[str, float]


class RecordingFederation:
    """Wraps a Federation. A feature's name has the request's type and its index in that type."""

    def __init__(self, federation: Federation) -> None:
        self.features: Features = {}
        self.unrecorded, self._counts = federation, Counter[str]()

    @property
    def sites(self) -> Sequence[str]:
        return self.unrecorded.sites

    @property
    def round_count(self) -> int:
        return self.unrecorded.round_count

    def send_requests[T](self, requests: Mapping[str, Request[T]]) -> dict[str, T]:
        responses = self.unrecorded.send_requests(requests)
        for site, response in responses.items():
            self.record_value(f"{site}.{type(requests[site]).__name__}", response)
        return responses

    def fetch_totals(self, requests: Sequence[SumRequest]) -> list[Ints]:
        totals = self.unrecorded.fetch_totals(requests)
        for request, total in zip(requests, totals, strict=True):
            decode_total = getattr(request, "decode_total", decode_fixed_point)
            self.record_value(type(request).__name__, decode_total(total))
        return totals

    def record_value(self, name: str, value: object) -> None:
        """Add the numbers in `value`, which is a response or a quantity derived from responses."""
        self.features.update(iter_features(value, f"{name}.{self._counts[name]}"))
        self._counts[name] += 1


def iter_features(value: Any, path: str) -> Iterator[tuple[str, float]]:
    """Yield (path, number) for every finite number in `value`, and an indicator for each text."""
    if isinstance(value, BaseModel) or is_dataclass(value):
        value = {name: getattr(value, name) for name in _list_fields(value)}
    if isinstance(value, np.ndarray):
        numbers = np.nan_to_num(value.astype(float), posinf=0, neginf=0).ravel().tolist()
        yield from ((f"{path}{value.shape}{i}", number) for i, number in enumerate(numbers))
    elif isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from iter_features(item, f"{path}.{key}")
    elif isinstance(value, int | float | np.number) and np.isfinite(float(value)):
        yield path, float(value)
    else:
        yield f"{path}={value}", 1.0


def _list_fields(value: Any) -> list[str]:
    return list(getattr(value, "__dataclass_fields__", None) or type(value).model_fields)

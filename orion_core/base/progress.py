"""The progress of a job. It has no percentage, because the length of a search is unknown."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    stage: str
    rounds: int
    fits: int


ProgressCallback = Callable[[Progress], None]

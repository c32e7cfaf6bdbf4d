"""The interface through which the analysis reaches sites, in process or over a network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from orion_core.base.arrays import Ints
lazy from orion_core.messages.aggregation import SumRequest


@dataclass(frozen=True, eq=False)
class Request[Response]:
    """A batch of work for one site."""

    @property
    def fit_count(self) -> int:
        """The number of models that the site must fit."""
        return 0

    @property
    def estimated_passes(self) -> int:
        """The approximate number of passes over the rows. One parent of a MARS fit takes one."""
        return 10 * self.fit_count


class Federation(Protocol):
    @property
    def sites(self) -> Sequence[str]:
        """The site names, sorted."""

    def send_requests[T](self, requests: Mapping[str, Request[T]]) -> dict[str, T]:
        """Return every site's response in one round trip, or raise OrionError if any fails."""

    def fetch_totals(self, requests: Sequence[SumRequest]) -> list[Ints]:
        """Return the sum of all sites' shares for each request, in one round trip."""

    @property
    def round_count(self) -> int:
        """The number of round trips so far, including those for support counts."""

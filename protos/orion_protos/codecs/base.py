"""The interface that the codec of each request type implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from google.protobuf.message import Message

from orion_core.messages.federation import Request

MAX_ROWS = 2**36


class RequestCodec[RequestT: Request[Any]](ABC):
    """The codec of a sum or support request, whose response is always a masked share.

    Decoding raises ValueError for a malformed request. A request with more than `max_part_fits`
    fits is split into parts, each with its own response.
    """

    request_type: type[RequestT]
    max_part_fits: ClassVar[int] = 1

    def split_request(self, request: RequestT) -> Iterator[slice]:
        """Yield the fit indices of each part. A request without fits has one part."""
        size = self.max_part_fits
        return (slice(start, start + size) for start in range(0, max(request.fit_count, 1), size))

    @abstractmethod
    def encode_request(self, request: RequestT, part: slice) -> Message: ...

    @abstractmethod
    def decode_request(self, message: Any) -> RequestT: ...


class Codec[RequestT: Request[Any], ResponseT](RequestCodec[RequestT]):
    """Decoding also raises ValueError for a response that no table can produce."""

    @property
    def is_optional(self) -> bool:
        """Whether a job continues without the response of a site that withholds it."""
        return type(self).decode_refusal is not Codec.decode_refusal

    @abstractmethod
    def encode_response(self, response: ResponseT) -> Message: ...

    @abstractmethod
    def decode_response(self, request: RequestT, parts: Sequence[Any]) -> ResponseT: ...

    def decode_refusal(self) -> ResponseT:
        """Return the substitute for a refused response, if a job can continue without it."""
        raise ValueError("it refuses a request that is not optional")


def check_that(condition: bool | np.bool, error_message: str) -> None:
    if not condition:
        raise ValueError(error_message)


def check_range(name: str, value: int, low: int, high: int) -> None:
    check_that(low <= value <= high, f"{name} is {value}, outside the range [{low}, {high}]")

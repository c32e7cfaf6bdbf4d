"""Codecs for the requests that hold a batch of families, and for a site's own figures."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np
from google.protobuf.message import Message

from orion_core.base.arrays import Indices
from orion_core.base.constants import MAX_COLUMNS
from orion_core.messages.federation import Request
from orion_core.messages.gaussian_process import GaussianProcessRequest
from orion_core.messages.independence import IndependenceRequest
from orion_core.messages.own_figures import (
    EdgeFigures,
    EdgeFiguresRequest,
    ResidualScaleRequest,
    ResidualScales,
)
from orion_core.messages.residuals import ResidualTest, ResidualTestRequest
from orion_core.messages.score import FamilyBatch, Scorer, ScoreRequest
from orion_protos.arrays import decode_array, encode_array
from orion_protos.codecs.base import Codec, RequestCodec, check_range, check_that
from orion_protos.v1 import requests_pb2 as pb

# Larger than any real gain in bits, and small enough to square and sum.
MAX_GAIN = 2.0**46


class ScoreCodec(RequestCodec[ScoreRequest]):
    request_type = ScoreRequest
    # With 12 parents per family, a part takes under 3 MB, and its share about 1 MB.
    max_part_fits = 50_000

    def encode_request(self, request: ScoreRequest, part: slice) -> Message:
        return pb.ScoreRequest(
            families=_encode_families(request, part),
            scorer=request.scorer,
            includes_model_cost=request.includes_model_cost,
        )

    def decode_request(self, message: pb.ScoreRequest) -> ScoreRequest:
        batch = _decode_families(message.families)
        return ScoreRequest(Scorer(message.scorer), *batch, message.includes_model_cost)


class IndependenceCodec(RequestCodec[IndependenceRequest]):
    request_type = IndependenceRequest
    max_part_fits = 50_000

    def encode_request(self, request: IndependenceRequest, part: slice) -> Message:
        return pb.IndependenceRequest(families=_encode_families(request, part))

    def decode_request(self, message: pb.IndependenceRequest) -> IndependenceRequest:
        return IndependenceRequest(*_decode_families(message.families))


class ResidualTestCodec(RequestCodec[ResidualTestRequest]):
    request_type = ResidualTestRequest
    max_part_fits = 1024  # Must be even, so that both ends of an edge are in the same part.

    def encode_request(self, request: ResidualTestRequest, part: slice) -> Message:
        return pb.ResidualTestRequest(families=_encode_families(request, part), test=request.test)

    def decode_request(self, message: pb.ResidualTestRequest) -> ResidualTestRequest:
        columns, children, parents = _decode_families(message.families)
        check_that(len(children) % 2 == 0, "the last residual test lacks its second family")
        return ResidualTestRequest(ResidualTest(message.test), columns, children, parents)


class _OutcomeFitCodec[RequestT: GaussianProcessRequest | ResidualScaleRequest](
    RequestCodec[RequestT]
):
    # A fit takes up to 0.5 s, and a site can cancel a job only between parts.
    max_part_fits = 16

    def encode_request(self, request: RequestT, part: slice) -> Message:
        families = _encode_families(request, part)
        is_log_scale = encode_array(request.is_log_scale[part], np.int32)
        return pb.GaussianProcessRequest(families=families, is_log_scale=is_log_scale)

    def decode_request(self, message: pb.GaussianProcessRequest) -> RequestT:
        columns, children, parents = _decode_families(message.families)
        is_log_scale = decode_array(message.is_log_scale, np.int32, len(children))
        request: Any = self.request_type(columns, children, parents, is_log_scale)
        return request  # type: ignore[no-any-return]


class GaussianProcessCodec(_OutcomeFitCodec[GaussianProcessRequest]):
    request_type = GaussianProcessRequest


class _OwnFiguresCodec[RequestT: Request[Any], ResponseT](Codec[RequestT, ResponseT | None]):
    """Maps each array of `response_type` to the field of `response_message` with the same name."""

    response_type: ClassVar[Any]
    response_message: ClassVar[type[Message]]
    bounds: ClassVar[dict[str, tuple[float, float]]]

    def encode_response(self, response: ResponseT | None) -> Message:
        arrays = {name: encode_array(values, np.float64) for name, values in vars(response).items()}
        return self.response_message(**arrays)

    def decode_response(self, request: RequestT, parts: Sequence[Message]) -> ResponseT:
        sizes = [len(range(request.fit_count)[part]) for part in self.split_request(request)]
        arrays = {}
        for name in (field.name for field in fields(self.response_type)):
            chunks = zip((getattr(part, name) for part in parts), sizes, strict=True)
            values = np.concatenate([decode_array(c, np.float64, size) for c, size in chunks])
            low, high = self.bounds[name]
            is_valid = (low <= values) & (values <= high)
            check_that(is_valid.all(), f"`{name}` is outside the range [{low:g}, {high:g}]")
            arrays[name] = values
        response: ResponseT = self.response_type(**arrays)
        return response

    def decode_refusal(self) -> None:
        return None


class EdgeFiguresCodec(_OwnFiguresCodec[EdgeFiguresRequest, EdgeFigures]):
    request_type, response_type, response_message = EdgeFiguresRequest, EdgeFigures, pb.EdgeFigures
    # The largest graph fits in one part, so that a quota cannot cover only some of its edges.
    max_part_fits = 50_000
    bounds = {
        "gain": (-MAX_GAIN, MAX_GAIN),
        "family_gain": (-MAX_GAIN, MAX_GAIN),
        "dof": (0, MAX_GAIN),
        "event_variance": (0, 1),
    }

    def encode_request(self, request: EdgeFiguresRequest, part: slice) -> Message:
        return pb.ScoreRequest(families=_encode_families(request, part), scorer=request.scorer)

    def decode_request(self, message: pb.ScoreRequest) -> EdgeFiguresRequest:
        return EdgeFiguresRequest(Scorer(message.scorer), *_decode_families(message.families))


class ResidualScaleCodec(
    _OutcomeFitCodec[ResidualScaleRequest], _OwnFiguresCodec[ResidualScaleRequest, ResidualScales]
):
    request_type, response_type = ResidualScaleRequest, ResidualScales
    response_message = pb.ResidualScales
    bounds = {"scale": (0, float(np.finfo(np.float64).max))}


def _encode_families(batch: FamilyBatch, part: slice) -> pb.Families:
    return pb.Families(
        columns=batch.columns,
        children=encode_array(batch.children[part], np.int32),
        parents=encode_array(batch.parents[part], np.int32),
    )


def _decode_families(families: pb.Families) -> tuple[tuple[str, ...], Indices, Indices]:
    children = decode_array(families.children, np.int32, None)
    parents = decode_array(families.parents, np.int32, len(children), None)
    check_range("the column count", max(parents.shape[1], len(families.columns)), 0, MAX_COLUMNS)
    return tuple(families.columns), children, parents

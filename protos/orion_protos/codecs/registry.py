"""Encoding and decoding of any request or response, by dispatch to the codec for its type."""

from collections.abc import Sequence
from typing import Any

from orion_core.messages.codebook import CodebookRequest, CodebookSupport
from orion_core.messages.federation import Request
from orion_core.messages.shifts import DeviationRequest, SiteFitRequest
from orion_core.messages.survival import CurvesRequest, CurvesSupport
from orion_protos.codecs import (
    attrition,
    describe,
    effect,
    families,
    regression,
    shifts,
    signed,
    survival,
)
from orion_protos.codecs.base import Codec, RequestCodec, check_range, check_that
from orion_protos.v1.agent_pb2 import SiteResponse
from orion_protos.v1.requests_pb2 import AnyRequest, AnyResponse

# The keys are the field names of AnyRequest and AnyResponse.
CODECS: dict[str, Codec[Any, Any]] = {
    "describe": describe.DescribeCodec(),
    "edge_figures": families.EdgeFiguresCodec(),
    "residual_scale": families.ResidualScaleCodec(),
    "deviations": shifts.SiteFiguresCodec(DeviationRequest),
    "site_fit": shifts.SiteFiguresCodec(SiteFitRequest),
    "site_effect": effect.SiteEffectCodec(),
}
# The keys are field names of AnyRequest only, since the responses are shares.
SUM_CODECS: dict[str, RequestCodec[Any]] = {
    "signed_test": signed.SignedTestCodec(),
    "pair_counts": signed.PairCountCodec(),
    "score": families.ScoreCodec(),
    "independence": families.IndependenceCodec(),
    "residual_test": families.ResidualTestCodec(),
    "gaussian_process": families.GaussianProcessCodec(),
    "codebook": describe.CodebookCodec(CodebookRequest),
    "codebook_support": describe.CodebookCodec(CodebookSupport),
    "attrition": attrition.AttritionCodec(),
    "attrition_support": attrition.AttritionSupportCodec(),
    "table_tag": describe.TableTagCodec(),
    "hazard_trend": survival.HazardTrendCodec(),
    "curves": survival.CurvesCodec(CurvesRequest),
    "curves_support": survival.CurvesCodec(CurvesSupport),
    "derivatives": regression.DerivativesCodec(),
    "model_support": regression.ModelSupportCodec(),
    "cohort_support": effect.CohortCodec(),
    "baseline": effect.BaselineCodec(),
    "balance": effect.BalanceCodec(),
    "arm_means": effect.ArmMeansCodec(),
    "clustering": effect.ClusteringCodec(),
}
_REQUEST_CODECS = {**CODECS, **SUM_CODECS}
_KINDS = {codec.request_type: kind for kind, codec in _REQUEST_CODECS.items()}


def encode_request(request: Request[Any]) -> list[AnyRequest]:
    """Split `request` into parts that each fit in one gRPC message."""
    kind = _KINDS[type(request)]
    codec = _REQUEST_CODECS[kind]
    parts: list[Any] = [codec.encode_request(request, s) for s in codec.split_request(request)]
    return [AnyRequest(**{kind: part}) for part in parts]


def decode_request(message: AnyRequest) -> Request[Any]:
    """Decode one part. Raise ValueError if it is malformed, too large or of an unknown kind."""
    if (kind := message.WhichOneof("kind")) not in _REQUEST_CODECS:
        raise ValueError("the request is of an unknown kind")
    request: Request[Any] = _REQUEST_CODECS[kind].decode_request(getattr(message, kind))
    check_range("`fit_count`", request.fit_count, 0, _REQUEST_CODECS[kind].max_part_fits)
    return request


def encode_response(request: Request[Any], response: Any) -> AnyResponse:
    kind = _KINDS[type(request)]
    message: Any = CODECS[kind].encode_response(response)
    return AnyResponse(**{kind: message})


def decode_response(request: Request[Any], parts: Sequence[SiteResponse]) -> Any:
    """Merge the responses to the parts of `request`. Raise ValueError if they are invalid."""
    kind = _KINDS[type(request)]
    if any(part.HasField("refusal") for part in parts):
        return CODECS[kind].decode_refusal()
    kinds = {part.body.WhichOneof("kind") for part in parts}
    check_that(kinds == {kind}, f"it is not of the requested kind {kind!r}")
    return CODECS[kind].decode_response(request, [getattr(part.body, kind) for part in parts])

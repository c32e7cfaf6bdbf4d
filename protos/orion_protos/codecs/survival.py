"""Codecs for survival curves and the test of proportional hazards."""

from orion_core.messages.survival import (
    CurvesPlan,
    CurvesRequest,
    CurvesSupport,
    HazardTrendRequest,
)
from orion_protos.codecs.base import RequestCodec
from orion_protos.codecs.regression import decode_fitted_model, encode_fitted_model
from orion_protos.v1 import regression_pb2 as pb


class HazardTrendCodec(RequestCodec[HazardTrendRequest]):
    request_type = HazardTrendRequest

    def encode_request(self, request: HazardTrendRequest, part: slice) -> pb.FittedModel:
        return encode_fitted_model(request.fitted)

    def decode_request(self, message: pb.FittedModel) -> HazardTrendRequest:
        return HazardTrendRequest(decode_fitted_model(message))


class CurvesCodec[RequestT: (CurvesRequest, CurvesSupport)](RequestCodec[RequestT]):
    def __init__(self, request_type: type[RequestT]) -> None:
        self.request_type: type[RequestT] = request_type

    def encode_request(self, request: RequestT, part: slice) -> pb.CurvesRequest:
        plan = request.plan
        return pb.CurvesRequest(
            hazard=encode_fitted_model(plan.hazard),
            propensity=encode_fitted_model(plan.propensity),
            competing=plan.competing,
            horizon=plan.horizon,
            end=plan.end,
            ticks=plan.ticks,
            targets_treated=plan.targets_treated,
        )

    def decode_request(self, message: pb.CurvesRequest) -> RequestT:
        hazard, propensity = map(decode_fitted_model, (message.hazard, message.propensity))
        times = message.horizon, message.end, tuple(message.ticks)
        plan = CurvesPlan(
            hazard, propensity, tuple(message.competing), *times, message.targets_treated
        )
        return self.request_type(plan)

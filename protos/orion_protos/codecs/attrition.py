"""The codecs of the attrition request and of its support."""

from orion_core.base.constants import MAX_SITES
from orion_core.messages.attrition import MAX_STEPS, AttritionRequest, AttritionSupport
from orion_protos.codecs.base import RequestCodec, check_range
from orion_protos.v1 import attrition_pb2 as pb


class AttritionCodec(RequestCodec[AttritionRequest]):
    request_type = AttritionRequest

    def encode_request(self, request: AttritionRequest, part: slice) -> pb.AttritionRequest:
        return pb.AttritionRequest(step_count=request.step_count, sites=request.sites)

    def decode_request(self, message: pb.AttritionRequest) -> AttritionRequest:
        check_range("`step_count`", message.step_count, 2, MAX_STEPS)
        check_range("the number of sites", len(message.sites), 1, MAX_SITES)
        return AttritionRequest(message.step_count, tuple(message.sites))


class AttritionSupportCodec(RequestCodec[AttritionSupport]):
    request_type = AttritionSupport

    def encode_request(self, request: AttritionSupport, part: slice) -> pb.AttritionRequest:
        return pb.AttritionRequest(step_count=request.step_count)

    def decode_request(self, message: pb.AttritionRequest) -> AttritionSupport:
        check_range("`step_count`", message.step_count, 2, MAX_STEPS)
        return AttritionSupport(message.step_count)

"""Codecs for signed tests and their support."""

import numpy as np
from google.protobuf.message import Message

from orion_core.base.constants import MAX_LEVELS
from orion_core.messages.limits import MAX_PARENTS
from orion_core.messages.signed import (
    MAX_CLASSES,
    MAX_TOTAL_CLASSES,
    ColumnCoding,
    PairCountSupport,
    SignedTestRequest,
)
from orion_protos.arrays import decode_array, encode_array
from orion_protos.codecs.base import RequestCodec, check_range
from orion_protos.v1 import requests_pb2 as pb


class PairCountCodec(RequestCodec[PairCountSupport]):
    request_type = PairCountSupport

    def encode_request(self, request: PairCountSupport, part: slice) -> pb.PairCountSupport:
        codings = (pb.PairCountSupport.Coding(**coding._asdict()) for coding in request.codings)
        return pb.PairCountSupport(codings=codings)

    def decode_request(self, message: pb.PairCountSupport) -> PairCountSupport:
        codings = tuple(
            ColumnCoding(c.name, c.is_ordered, tuple(c.levels)) for c in message.codings
        )
        for _, is_ordered, levels in codings:
            check_range(
                "the level count", len(levels), 0, MAX_LEVELS if is_ordered else MAX_CLASSES
            )
        class_count = sum(coding.class_count for coding in codings)
        check_range("the class count", class_count, 1, MAX_TOTAL_CLASSES)
        return PairCountSupport(codings)


class SignedTestCodec(RequestCodec[SignedTestRequest]):
    request_type = SignedTestRequest
    # A test has up to 50 numbers, so a share takes up to 2 MB.
    max_part_fits = 5000

    def encode_request(self, request: SignedTestRequest, part: slice) -> Message:
        return pb.SignedTestRequest(
            pair_counts=PairCountCodec().encode_request(request.pair_counts, part),
            children=encode_array(request.children[part], np.int32),
            parents=encode_array(request.parents[part], np.int32),
        )

    def decode_request(self, message: pb.SignedTestRequest) -> SignedTestRequest:
        children = decode_array(message.children, np.int32, None)
        parents = decode_array(message.parents, np.int32, len(children), None)
        check_range("the width of `parents`", parents.shape[1], 1, MAX_PARENTS)
        request = SignedTestRequest(
            PairCountCodec().decode_request(message.pair_counts), children, parents
        )
        request.check_bounds(MAX_PARENTS)
        return request

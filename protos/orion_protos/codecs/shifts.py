"""The codec for a site's own figures about pooled fits."""

from collections.abc import Sequence

import numpy as np

from orion_core.messages.regression import Intercept, ModelFamily
from orion_core.messages.shifts import (
    MAX_FIGURE,
    WITHHELD_FIGURES,
    PooledModel,
    PooledModelRequest,
    SiteFigures,
)
from orion_protos.codecs.base import Codec, check_that
from orion_protos.codecs.regression import decode_fitted_model, encode_fitted_model
from orion_protos.v1 import shifts_pb2 as pb


class SiteFiguresCodec(Codec[PooledModelRequest, SiteFigures]):
    max_part_fits = 64  # One model takes up to about 50 kB.

    def __init__(self, request_type: type[PooledModelRequest]) -> None:
        self.request_type = request_type

    def encode_request(self, request: PooledModelRequest, part: slice) -> pb.PooledModels:
        message = pb.PooledModels()
        for fit, intercept, horizon in request.models[part]:
            message.models.add(fit=encode_fitted_model(fit), intercept=intercept, horizon=horizon)
        return message

    def decode_request(self, message: pb.PooledModels) -> PooledModelRequest:
        return self.request_type(tuple(map(_decode_pooled_model, message.models)))

    def encode_response(self, response: SiteFigures) -> pb.SiteFigures:
        return pb.SiteFigures(estimates=response.estimates, errors=response.errors)

    def decode_response(
        self, request: PooledModelRequest, parts: Sequence[pb.SiteFigures]
    ) -> SiteFigures:
        estimates = np.concatenate([part.estimates for part in parts])
        errors = np.concatenate([part.errors for part in parts])
        count = sum(request.figure_counts)
        check_that(len(estimates) == len(errors) == count, f"it does not have {count} figures")
        is_valid = (np.abs(estimates) < MAX_FIGURE) & (errors >= 0) & (errors < MAX_FIGURE)
        check_that(is_valid.all(), "an estimate or a standard error is out of range")
        return SiteFigures(estimates, errors)

    def decode_refusal(self) -> SiteFigures:
        return WITHHELD_FIGURES


def _decode_pooled_model(message: pb.PooledModels.PooledModel) -> PooledModel:
    """A site's own figures cover all its complete rows, so the model must select no others."""
    fit, numbers = decode_fitted_model(message.fit), (message.intercept, message.horizon)
    model = fit.model
    extras = model.subset, model.required, model.entry, model.cluster, model.imputation
    is_plain = model.family is not ModelFamily.POISSON and model.intercept is not Intercept.COMMON
    check_that(is_plain and not any(extras), "the model is not that of a graph's family")
    check_that(
        all(abs(x) < MAX_FIGURE for x in numbers), "`intercept` or `horizon` is out of range"
    )
    return PooledModel(fit, *numbers)

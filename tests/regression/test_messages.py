"""The codecs and the validation of regression requests."""

from dataclasses import replace

import numpy as np
import pytest

from orion_core.messages.design import LevelTerm, NumericTerm, ProductTerm
from orion_core.messages.regression import FittedModel, Imputation, Intercept, ModelFamily
from orion_core.messages.regression_sums import DerivativesRequest
from orion_protos.codecs.registry import decode_request, encode_request
from tests.regression.studies import AGE, DRUG, TERMS, build_model

LOGISTIC = build_model(ModelFamily.LOGISTIC)


def transmit_request(request):
    [message] = encode_request(request)
    return decode_request(message)


def test_codecs_preserve_every_field():
    dose = NumericTerm("dose", 1, 2, (0.5, 1, 3), (0, 90), 0.5)
    conditional = FittedModel(build_model(ModelFamily.LINEAR), (1, 2, 3, 4), 0.5)
    model = build_model(
        ModelFamily.COX,
        terms=(*TERMS, dose, ProductTerm(DRUG, AGE)),
        entry="entry",
        subset=(LevelTerm("arm", ("a", "b")),),
        required=("sbp",),
        filled=("age",),
        measured=("age",),
        intercept=Intercept.CONDITIONAL,
        is_robust=True,
        cluster="ward",
        imputation=Imputation(3, (conditional,)),
        is_sampled=True,
    )
    request = DerivativesRequest(model, np.arange(7.0))
    decoded = transmit_request(request)
    assert (decoded.model, decoded.coefficients.tolist()) == (model, list(range(7)))
    assert transmit_request(request.support) == decoded.support


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"terms": (DRUG, DRUG)}, "listed twice"),
        ({"terms": (replace(AGE, scale=0),)}, "out of range"),
        ({"terms": (replace(AGE, centre=np.nan),)}, "out of range"),
        ({"terms": (replace(AGE, log_offset=1),)}, "out of range"),
        ({"terms": (replace(AGE, knots=(50, 50, 70)),)}, "increasing"),
        ({"terms": (AGE, replace(AGE, centre=0))}, "differently"),
        ({"terms": (LevelTerm("STROKE", ("1",)),)}, "also a term"),
        ({"outcome": NumericTerm("sbp")}, "needs levels"),
        ({"time": "days"}, "only a Cox model"),
    ],
)
def test_decoding_rejects_invalid_model(fields, cause):
    model = replace(LOGISTIC, **fields)
    with pytest.raises(ValueError, match=cause):
        transmit_request(DerivativesRequest(model, np.zeros(model.parameter_count)))


@pytest.mark.parametrize("coefficients", [[0, 0, 0], [0, 0, 0, np.inf]])
def test_decoding_rejects_invalid_coefficients(coefficients):
    with pytest.raises(ValueError, match="coefficient"):
        transmit_request(DerivativesRequest(LOGISTIC, np.array(coefficients)))

"""What a site releases about a pooled fit."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from orion_core.messages.design import LevelTerm, NumericTerm
from orion_core.messages.limits import DEFAULT_POLICY, SiteLimits
from orion_core.messages.regression import FittedModel, Model, ModelFamily
from orion_core.messages.shifts import DeviationRequest, Figure, PooledModel, SiteFitRequest
from orion_protos.codecs import registry
from orion_protos.v1.agent_pb2 import SiteResponse
from tests.shifts.cases import build_federation, simulate_patients

FRAME = simulate_patients(0, 400).with_columns(rare=pl.int_range(400) < 3)
AGE, DOSE = NumericTerm("age", 60, 10), NumericTerm("dose", 50, 10)
LINEAR = PooledModel(FittedModel(Model(ModelFamily.LINEAR, DOSE, (AGE,)), (5.0,)), 50)


def request_figures(pooled=LINEAR, limits=DEFAULT_POLICY, frame=FRAME, kind=DeviationRequest):
    return build_federation({"a": frame}, limits).send_requests({"a": kind((pooled,))})["a"]


def test_deviations_are_noisy_coarse_and_repeatable():
    exact, first, second = (
        request_figures(limits=SiteLimits()),
        request_figures(),
        request_figures(),
    )
    residuals = FRAME["dose"] - 50 - 0.5 * (FRAME["age"] - 60)
    assert exact.estimates[Figure.LEVEL] == pytest.approx(residuals.mean() / 10)
    assert np.array_equal(first.estimates, second.estimates)
    assert np.all(first.errors > exact.errors)
    assert np.all(np.abs(first.estimates - exact.estimates) < 3 * first.errors)
    assert not np.any(first.estimates % np.exp2(np.floor(np.log2(first.errors)) - 1))


def test_coefficient_that_selects_one_patient_changes_no_figure_beyond_noise():
    second, oldest = FRAME["age"].sort()[-2:]
    step = replace(AGE, bounds=(second, oldest), centre=second)
    pooled = PooledModel(FittedModel(Model(ModelFamily.LINEAR, DOSE, (step,)), (1e9,)), 50)
    assert np.all(np.abs(request_figures(pooled).estimates) < 1)


def test_sparse_level_and_sparse_outcome_are_withheld():
    rare = LevelTerm("rare", ("yes",))
    as_cause = PooledModel(FittedModel(Model(ModelFamily.LINEAR, DOSE, (rare,)), (0.0,)), 50)
    assert request_figures(as_cause).errors[Figure.SLOPES] == 0
    as_effect = PooledModel(FittedModel(Model(ModelFamily.LOGISTIC, rare, (AGE,)), (0.0,)), -5)
    assert not request_figures(as_effect).errors.any()


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        (DeviationRequest, {"min_rows": 401}),
        (DeviationRequest, {"releases_regression": False}),
        (SiteFitRequest, {}),
        (SiteFitRequest, {"releases_sums": True, "releases_regression": False}),
    ],
)
def test_policy_withholds_figures(kind, changes):
    frames = {"a": FRAME, "b": simulate_patients(1, 400), "c": simulate_patients(2, 400)}
    federation = build_federation(frames, replace(DEFAULT_POLICY, **changes))
    assert federation.send_requests({"a": kind((LINEAR,))})["a"].is_withheld


def test_codec_round_trips_and_rejects_row_selection():
    request, figures = DeviationRequest((LINEAR,)), request_figures()
    [message] = registry.encode_request(request)
    assert registry.decode_request(message).models == request.models
    response = SiteResponse(body=registry.encode_response(request, figures))
    assert np.array_equal(registry.decode_response(request, [response]).errors, figures.errors)
    message.deviations.models[0].fit.model.subset.add(column="rare", levels=["yes"])
    with pytest.raises(ValueError, match="not that of a graph's family"):
        registry.decode_request(message)

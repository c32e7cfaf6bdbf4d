"""Predictions from the outcome model of a causes result."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from benchmarks.causal_gp.simulation import NOISE_SAMPLERS, OUTCOME, simulate_sites
from orion_core import CausesResult, InputError, OutcomeModel, find_causes


def compute_coverage(truth, predicted):
    return truth.is_between(predicted["low"], predicted["high"]).mean()


@pytest.mark.parametrize("noise", NOISE_SAMPLERS)
def test_intervals_have_nominal_coverage_at_new_site(noise):
    case = simulate_sites(2, 3, noise=noise)
    model = find_causes(OUTCOME, case.sources).model
    assert 0.85 <= compute_coverage(case.target[OUTCOME], model.predict(case.target)) <= 0.95


def test_predictions_match_scikit_learn_on_pooled_rows(hospitals, make_hospital, pressure):
    pooled, new = pl.concat(hospitals.values()), make_hospital(7)
    kernel = ConstantKernel(20) * RBF([4, 1.7]) + WhiteKernel(0.16)
    reference = GaussianProcessRegressor(kernel, optimizer=None)
    reference.fit(pooled["age", "dose"].to_numpy(), pooled["pressure"].to_numpy())
    predicted = pressure.model.predict(new)["prediction"].to_numpy()
    assert np.abs(predicted - reference.predict(new["age", "dose"].to_numpy())).mean() < 0.08


def test_intervals_keep_coverage_when_noise_is_heteroscedastic():
    def simulate_site(seed):
        x, noise = np.random.default_rng(seed).standard_normal((2, 1000))
        return pl.DataFrame({"x": x, "y": x + expit(2 * x) * noise})

    model = find_causes("y", [simulate_site(0), simulate_site(1)], knowledge={"roots": ["x"]}).model
    high = simulate_site(2).filter(pl.col("x") > 0.5)
    assert 0.85 <= compute_coverage(high["y"], model.predict(high)) <= 0.95


def test_missing_and_extrapolated_inputs_are_flagged_and_widen_intervals(make_hospital, pressure):
    rows = pl.DataFrame({"Age": [0.0, None, 9.0], "dose": [0.0, 0.0, 0.0]})
    predicted = pressure.model.predict(rows)
    assert predicted["gaps"].to_list() == [False, True, False]
    assert predicted["extrapolated"].to_list() == [False, False, True]
    typical_width, *other_widths = predicted["high"] - predicted["low"]
    assert min(other_widths) > 1.5 * typical_width

    new = make_hospital(7, rows=1000).with_columns(dose=pl.lit(None, pl.Float64))
    assert 0.85 <= compute_coverage(new["pressure"], pressure.model.predict(new)) <= 0.95


def test_predict_returns_probabilities_for_binary_outcome():
    def simulate_site(seed):
        rng = np.random.default_rng(seed)
        x, ward = rng.standard_normal(600), rng.choice(["icu", "day", "home"], 600)
        risk = expit(x + 1.5 * (ward == "icu") - 1)
        died = np.where(rng.random(600) < risk, "yes", "no")
        return pl.DataFrame({"x": x, "ward": ward, "died": died}), risk

    sites = [simulate_site(0)[0], simulate_site(1)[0]]
    model = find_causes("died", sites, knowledge={"tiers": [["x", "ward"], ["died"]]}).model
    new, risk = simulate_site(2)
    predicted = model.predict(new.with_columns(pl.col("ward").str.to_uppercase()))
    assert np.abs(predicted["p(yes)"].to_numpy() - risk).mean() < 0.05
    with pytest.raises(InputError, match="unknown labels"):
        model.predict(new.with_columns(ward=pl.lit("maternity")))


def test_model_warns_when_mechanism_differs_between_sites(hospitals):
    shifted = hospitals["east"].with_columns(pl.col("pressure") + 1)
    result = find_causes("pressure", hospitals | {"east": shifted}, variables=["age", "dose"])
    assert result.causes == ["age", "dose"]
    assert "differs between sites" in result.model.cautions[0]


def test_saved_model_reproduces_predictions(hospitals, pressure, tmp_path):
    pressure.save(tmp_path / "result.json")
    pressure.model.save(tmp_path / "model.json")
    assert CausesResult.load(tmp_path / "result.json") == pressure
    expected = pressure.model.predict(hospitals["east"])
    for name in ("result.json", "model.json"):
        assert OutcomeModel.load(tmp_path / name).predict(hospitals["east"]).equals(expected)


def test_prediction_is_constant_when_model_has_no_causes(hospitals):
    predicted = find_causes("other", hospitals, variables=["age"]).model.predict(hospitals["east"])
    assert len(predicted) == len(hospitals["east"])
    assert predicted["prediction"].n_unique() == 1


def test_predict_rejects_invalid_arguments(hospitals, pressure):
    with pytest.raises(InputError, match="no column 'dose'"):
        pressure.model.predict(hospitals["east"].drop("dose"))
    with pytest.raises(InputError, match="between 0 and 1"):
        pressure.model.predict(hospitals["east"], level=90)


def test_load_rejects_file_without_valid_model(pressure, tmp_path):
    pressure.model.model_copy(update={"ridge": [1.0]}).save(tmp_path / "truncated.json")
    with pytest.raises(InputError, match="do not match"):
        OutcomeModel.load(tmp_path / "truncated.json")
    pressure.model_copy(update={"model": None}).save(tmp_path / "no_model.json")
    with pytest.raises(InputError, match="holds no model"):
        OutcomeModel.load(tmp_path / "no_model.json")

"""Signs, strengths and pooled curves, against statsmodels on the pooled rows."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel

from orion_core.messages.limits import DEFAULT_POLICY, SiteLimits
from tests.shifts.cases import build_federation, run_assessment, simulate_frames

GRADES = ["mild", "moderate", "severe"]
DECLARATIONS = {"follow_up": {"relapse": "days"}, "grades": {"grade": GRADES}}
EFFECTS = ["sbp", "died", "grade", "relapse", "ward"]
GRAPH = {"age": (), "smoker": ()} | dict.fromkeys(EFFECTS, ("age", "smoker"))


def draw_columns(site, rng, row_count):
    age, smoker = rng.normal(60, 10, row_count), rng.random(row_count) < 0.3
    risk = 0.06 * (age - 60) - 0.7 * smoker + 0.5 * (site == "b")
    time, censoring = rng.exponential([np.exp(-risk), np.ones(row_count)])
    return {
        "age": age,
        "smoker": np.where(smoker, "yes", "no"),
        "sbp": 130 + 8 * risk + rng.normal(0, 10, row_count),
        "died": np.where(rng.random(row_count) < expit(risk - 2), "dead", "alive"),
        "grade": np.array(GRADES)[np.digitize(risk + rng.logistic(size=row_count), [-0.5, 1])],
        "relapse": (time < censoring).astype(int),
        "days": np.minimum(time, censoring),
        "ward": np.where(
            rng.random(row_count) < expit(risk - 1), "icu", rng.choice(["a", "b"], row_count)
        ),
    }


FRAMES = simulate_frames("abc", draw_columns, 600)


@pytest.fixture(scope="module", params=[SiteLimits(), DEFAULT_POLICY], ids=["local", "policy"])
def estimates(request):
    federation = build_federation(FRAMES, request.param, DECLARATIONS)
    return run_assessment(federation, GRAPH).edge_estimates


def fit_oracle(effect):
    """Return the coefficients of age and smoking, and their standard errors."""
    rows = pl.concat(FRAMES.values())
    sites = np.repeat(np.arange(3), 600)
    design = np.column_stack([rows["age"], rows["smoker"] == "yes", np.eye(3)[sites]])
    if effect == "sbp":
        fit = sm.OLS(rows["sbp"].to_numpy(), design).fit(cov_type="HC1")
    elif effect == "relapse":
        days, status = rows["days"].to_numpy(), rows["relapse"].to_numpy()
        fit = sm.PHReg(days, design[:, :2], status, strata=sites).fit()
    elif effect == "grade":
        levels = np.array([GRADES.index(grade) for grade in rows["grade"]])
        fit = OrderedModel(levels, design[:, :-1], distr="logit").fit(method="newton", disp=0)
    else:
        fit = sm.Logit(rows[effect].is_in(["dead", "icu"]).to_numpy(), design).fit(disp=0)
    return fit.params[:2], fit.bse[:2]


@pytest.mark.parametrize(
    ("effect", "measure"),
    [
        *zip(
            EFFECTS,
            ["difference", "odds_ratio", "odds_ratio", "hazard_ratio", "odds_ratio"],
            strict=True,
        )
    ],
)
def test_strength_matches_pooled_regression(estimates, effect, measure):
    causes = {"age": ("positive", 10), "smoker": ("negative", 1)}
    for (cause, (sign, per)), expected, error in zip(
        causes.items(), *fit_oracle(effect), strict=True
    ):
        edge = estimates[cause, effect]
        strength = edge.strength
        assert edge.sign == ("categorical" if effect == "ward" else sign)
        assert (strength.measure, strength.per) == (measure, per)
        values = np.array([strength.estimate, strength.low, strength.high])
        estimate, low, high = (values if measure == "difference" else np.log(values)) / per
        assert estimate == pytest.approx(expected, abs=error / 2)
        assert high - low == pytest.approx(2 * 1.96 * error, rel=0.2)


def test_each_curve_has_band_on_its_own_scale(estimates):
    curves = {effect: estimates["age", effect].curve for effect in EFFECTS}
    assert {name: (curve.measure, curve.level) for name, curve in curves.items()} == {
        "sbp": ("mean", None),
        "died": ("probability", "dead"),
        "grade": ("probability", "moderate or higher"),
        "relapse": ("hazard_ratio", "1"),
        "ward": ("probability", "icu"),
    }
    risk = {
        name: 0.06 * (np.array(curve.grid) - 60) - 0.21 + 0.5 / 3 for name, curve in curves.items()
    }
    expected = {
        "sbp": 130 + 8 * risk["sbp"],
        "died": expit(risk["died"] - 2),
        "grade": expit(risk["grade"] + 0.5),
        "relapse": np.exp(risk["relapse"] + 0.21 - 0.5 / 3),
    }
    for name, truth in expected.items():
        pooled, low, high = map(
            np.array, (curves[name].pooled, curves[name].low, curves[name].high)
        )
        assert np.all((low > 0) & (low <= pooled) & (pooled <= high))
        assert np.all(np.abs(pooled - truth) <= (high - low) + 0.05 * (name == "relapse"))


def estimate_single_edge(draw_cause, draw_effect):
    def draw_pair(_site, rng, row_count):
        cause = draw_cause(rng, row_count)
        return {"x": cause, "y": draw_effect(cause, rng.normal(size=row_count))}

    frames = simulate_frames("ab", draw_pair)
    return run_assessment(frames, {"x": (), "y": ("x",)}).edge_estimates["x", "y"]


@pytest.mark.parametrize(
    ("function", "sign"),
    [
        (np.square, "non_monotone"),
        (lambda x: x.clip(0), "positive"),
        (lambda x: -np.tanh(3 * x), "negative"),
    ],
)
def test_sign_is_non_monotone_only_if_curve_reverses(function, sign):
    edge = estimate_single_edge(
        lambda rng, n: rng.normal(size=n), lambda x, noise: function(x) + noise
    )
    assert edge.sign == sign


def test_curve_covers_point_mass():
    edge = estimate_single_edge(
        lambda rng, n: rng.geometric(0.15, n) * (rng.random(n) < 0.5),
        lambda x, noise: 3.0 * (x > 0) + noise,
    )
    assert edge.curve.grid[:2] == [0, 1]
    assert edge.curve.pooled[:2] == pytest.approx([0, 3], abs=0.3)


def test_separated_outcome_has_finite_strength_and_positive_risk():
    edge = estimate_single_edge(
        lambda rng, n: rng.integers(0, 2, n), lambda x, noise: x * (noise > 0)
    )
    assert edge.sign == "positive"
    assert 10 < edge.strength.low < edge.strength.high < 1e8
    assert 0 < edge.curve.pooled[0] < 0.01


def test_female_and_male_are_unordered_levels():
    edge = estimate_single_edge(
        lambda rng, n: rng.choice(["f", "m"], n, p=[0.6, 0.4]), lambda x, noise: (x == "m") + noise
    )
    assert (edge.sign, edge.strength.label, edge.strength.reference) == ("categorical", "m", "f")
    assert edge.strength.low < 1 < edge.strength.high

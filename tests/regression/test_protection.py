"""What the sums of a regression hide and withhold under the default policy."""

from dataclasses import replace

import numpy as np
import pytest

from orion_core.analysis.regression.fit import FitStatus
from orion_core.analysis.regression.newton import evaluate_model, fit_model
from orion_core.analysis.regression.rounds import run_rounds
from orion_core.messages.design import LevelTerm
from orion_core.messages.limits import DEFAULT_POLICY
from orion_core.messages.regression import ModelFamily
from orion_core.site.federation import LocalFederation
from orion_core.site.tables.reader import read_table
from tests.regression.studies import (
    AGE,
    DRUG,
    TERMS,
    build_federation,
    build_model,
    fit_frame,
    simulate_study,
)

FRAME = simulate_study(seed=1)
LOGISTIC = build_model(ModelFamily.LOGISTIC)
FIRST, SECOND = LevelTerm("first", ("1",)), LevelTerm("second", ("1",))
ROWS = np.arange(len(FRAME))
# Twelve patients have each condition, and none has both.
RARE_FRAME = FRAME.assign(first=1 * (ROWS % 50 == 0), second=1 * (ROWS % 50 == 1))


def fetch_sums(federation, model, coefficients=None):
    coefficients = None if coefficients is None else np.array(coefficients, float)
    return run_rounds(federation.fetch_totals, evaluate_model(model, coefficients))


@pytest.mark.parametrize("family", ModelFamily)
def test_protected_fit_is_within_a_tenth_of_a_standard_error(family):
    frame, model = simulate_study(seed=1, site_rows=600), build_model(family)
    exact, protected = fit_frame(frame, model), fit_frame(frame, model, DEFAULT_POLICY)
    assert protected.is_estimable.all()
    assert protected.row_count == exact.row_count
    assert abs(protected.coefficients[0] - exact.coefficients[0]) < 0.1 * exact.standard_errors[0]
    np.testing.assert_allclose(protected.standard_errors, exact.standard_errors, rtol=0.03)


def test_sparse_cell_has_the_same_noise_in_every_model():
    table = read_table("site", RARE_FRAME.drop(columns="site"))
    models = [
        build_model(ModelFamily.LOGISTIC, outcome=FIRST, terms=(SECOND,)),
        build_model(ModelFamily.LOGISTIC, outcome=SECOND, terms=(FIRST, DRUG)),
        build_model(ModelFamily.LINEAR, outcome=FIRST, terms=(SECOND,)),
    ]
    federations = (LocalFederation({"site": table}, DEFAULT_POLICY, seed) for seed in range(20))
    gradients = np.array(
        [[fetch_sums(f, model).gradient[0] for model in models] for f in federations]
    )
    assert gradients[:, 0].std() > 1.7
    assert np.ptp(gradients, axis=1).max() < 0.2


def test_coefficient_of_a_sparse_cell_is_obscured():
    frame = RARE_FRAME.assign(stroke=RARE_FRAME.stroke * (1 - RARE_FRAME["first"]))
    fit = fit_frame(frame, replace(LOGISTIC, terms=(*TERMS, FIRST)), DEFAULT_POLICY)
    assert fit.is_estimable.tolist() == [True] * 4 + [False]


def test_outlier_changes_no_sum_beyond_its_bound():
    model = replace(LOGISTIC, terms=(AGE,))
    frames = (FRAME.assign(age=FRAME.age.mask(ROWS == 0, age)) for age in (97, 110))
    sums = [fetch_sums(build_federation(frame, DEFAULT_POLICY), model, [3]) for frame in frames]
    assert sums[0].gradient[0] == pytest.approx(sums[1].gradient[0], abs=3)
    assert sums[0].information[0, 0] == pytest.approx(sums[1].information[0, 0], rel=0.02)


def test_steep_coefficients_are_rejected_whatever_the_scale():
    with build_federation(FRAME, DEFAULT_POLICY) as federation:
        assert fetch_sums(federation, LOGISTIC, [0, 3, 0, 0]).counts.rejecting_sites == 0
        rescaled = replace(LOGISTIC, terms=(replace(AGE, scale=0.1),))
        for sums in (
            fetch_sums(federation, LOGISTIC, [0, 30, 0, 0]),
            fetch_sums(federation, rescaled, [0.3]),
        ):
            assert sums.counts.rejecting_sites == 3
            assert not sums.gradient.any()


def test_rare_level_and_unsupported_knot_are_empty_columns():
    frame = FRAME.assign(stage=FRAME.stage.mask(ROWS < 3, "d"))
    top_ages = np.sort(FRAME.age)[[-4, -1]]
    spline = replace(AGE, knots=(top_ages[0] - 0.2, top_ages[0] - 0.1, top_ages[1]))
    model = replace(LOGISTIC, terms=(DRUG, LevelTerm("stage", ("d",)), spline))
    information = np.diag(fetch_sums(build_federation(frame, DEFAULT_POLICY), model).information)
    assert information[[1, 3]] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "fields",
    [{"subset": (LevelTerm("stage", ("a", "d")),)}, {"outcome": LevelTerm("stage", ("d",))}],
)
def test_label_with_few_patients_withholds_the_model(fields):
    frame = FRAME.assign(stage=FRAME.stage.mask(ROWS % 200 == 0, "d"))
    with build_federation(frame, DEFAULT_POLICY) as federation:
        model = replace(LOGISTIC, terms=(DRUG,), **fields)
        fit = run_rounds(federation.fetch_totals, fit_model(model))
    assert (fit.status, fit.row_count) == (FitStatus.WITHHELD, 0)

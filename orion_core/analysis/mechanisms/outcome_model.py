"""The prediction model of one outcome: a pooled regression with one intercept for all sites."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logit

from orion_core.analysis.client import SiteClient
from orion_core.analysis.codebook.variables import Variable
from orion_core.analysis.inference import compute_significance_threshold
from orion_core.analysis.mechanisms.codings import (
    Coding,
    LevelCoding,
    NumericCoding,
    build_coding,
    is_codable,
)
from orion_core.analysis.mechanisms.fits import (
    RIDGE,
    build_ridge,
    code_causes,
    count_informative_rows,
    explain_missing_release,
    list_terms,
)
from orion_core.analysis.regression.newton import evaluate_model, fit_model
from orion_core.analysis.regression.rounds import Rounds, gather_rounds, run_rounds
from orion_core.analysis.study import Study, build_note
from orion_core.analysis.thresholds import MIN_DISAGREEMENT_FRACTION
from orion_core.base.arrays import Floats
from orion_core.base.regression import solve_ridge
from orion_core.base.text import format_list
from orion_core.messages.design import LevelTerm, ProductTerm
from orion_core.messages.regression import FittedModel, Intercept, Model, ModelFamily
from orion_core.messages.regression_sums import ModelSums
from orion_core.messages.shifts import DeviationRequest, Figure, PooledModel, SiteFigures
from orion_core.results.base import Note
from orion_core.results.model import NO_MODEL, NoiseDistribution, OutcomeModel
from orion_core.results.model_basis import ColumnBasis, FamilyBasis

# Candidate precisions of the spline and interaction coefficients, selected by marginal likelihood.
_PENALTIES = 10.0 ** np.arange(-5, 5.1, 1)
# Candidate shape parameters of the generalised normal noise distribution.
_NOISE_POWERS = np.geomspace(0.6, 20, 60)
# E|x| / SD is 0.8 for normal noise, and differs from that by about this much for other noise.
_NORMAL_RATIO, _RATIO_PRIOR_STD = math.sqrt(2 / math.pi), 0.06
# The kurtosis assumed in the test of a constant noise variance. That of Laplace noise is cautious.
_KURTOSIS = 6.0


class _RidgeFit(NamedTuple):
    ridge: Floats
    coefficients: Floats
    variance: float
    log_likelihood: float


class _Regression(NamedTuple):
    """The sums XᵀX, Xᵀy and yᵀy, with the intercept first."""

    gram: Floats
    targets: Floats
    squares: float

    def fit_ridge(self, ridge: Floats) -> _RidgeFit:
        """Regress on the first `len(ridge)` terms, with the noise variance profiled out."""
        size, row_count = len(ridge), self.gram[0, 0]
        gram, targets = self.gram[:size, :size], self.targets[:size]
        coefficients = solve_ridge(gram, ridge, targets)
        variance = max(float(self.squares - coefficients @ targets) / row_count, 1e-10)
        complexity = np.linalg.slogdet(gram + np.diag(ridge))[1] - np.log(ridge).sum()
        log_likelihood = -(row_count * np.log(variance) + complexity) / 2
        return _RidgeFit(ridge, coefficients, variance, float(log_likelihood))

    def select_ridge(self, design: FamilyBasis) -> _RidgeFit:
        """Return the fit whose penalties on splines and products maximise marginal likelihood."""
        fits = []
        for penalties in product(_PENALTIES, _PENALTIES if design.interactions else [1.0]):
            ridge = np.full(design.term_count, RIDGE)
            for terms, basis in zip(design.parent_slices, design.parents.values(), strict=True):
                ridge[terms.start + 1 : terms.stop] = penalties[0] if basis.is_numeric else RIDGE
            ridge[design.term_count - len(design.interactions) :] = penalties[1]
            fits.append(self.fit_ridge(ridge))
        return max(fits, key=lambda fit: fit.log_likelihood)


def fit_outcome_model(
    client: SiteClient, outcome: str, causes: Sequence[str], *, is_log_scale: bool, is_stable: bool
) -> tuple[OutcomeModel | None, list[Note]]:
    """Return the model if the sites can fit it, and findings about it."""
    study, entries = client.study, [client.study.get_entry(name) for name in (outcome, *causes)]
    if outcome in study.censored_variables:
        message = f"{outcome!r} is censored, so there is no model to predict it."
        return None, [
            build_note(NO_MODEL, [outcome], message, "For hazard ratios, estimate an effect.")
        ]
    if note := explain_missing_release(study, f"There is no model of {outcome!r}"):
        return None, [note.model_copy(update={"kind": NO_MODEL, "columns": [outcome]})]
    if conflicts := study.list_stopping_conflicts([outcome, *causes]):
        message = f"There is no model of {outcome!r}. {conflicts[0].message}"
        return None, [build_note(NO_MODEL, [outcome], message, conflicts[0].hint)]
    fitted = None
    if all(map(is_codable, entries)):
        effect = build_coding(
            entries[0], is_log=is_log_scale and min(entries[0].quantiles, default=0) > 0
        )
        fitted = _OutcomeFitter(client, effect, entries[1:]).fit_model()
    if fitted is None:
        message = f"Too few patients have {outcome!r} and all its causes, so there is no model."
        return None, [build_note(NO_MODEL, [outcome], message, "Add sites, or study fewer causes.")]
    (model, is_shared), notes, cautions = fitted, [], []
    if not is_stable:
        cautions.append(f"The noise of {outcome!r} differs between sites, so intervals may miss.")
    if absent := [site for site in study.sites if site not in model.sites]:
        message = f"The model of {outcome!r} was fitted without {format_list(absent)}."
        hint = "A site contributes only if it has the outcome and all its causes."
        notes.append(build_note("partial_model", [outcome], message, hint))
    if not is_shared:
        message = f"The level or curve of {outcome!r} differs between sites."
        hint = "Intervals are wider for it, and may still miss at a new site."
        notes.append(build_note("unshared_model", [outcome], message, hint))
        cautions.append(f"{message} {hint}")
    return model.model_copy(update={"cautions": cautions}), notes


class _OutcomeFitter:
    def __init__(self, client: SiteClient, effect: Coding, entries: Sequence[Variable]) -> None:
        self._client, self._effect = client, effect
        row_count = count_informative_rows(effect, entries)
        codings = code_causes(entries, row_count, allows_log=True)
        self._causes = {name: _drop_point_mass(coding) for name, coding in codings.items()}
        self._terms = list_terms(effect, self._causes, row_count)
        self._sites = [
            site for site in effect.entry.sites if all(site in entry.sites for entry in entries)
        ]
        self._design = FamilyBasis(
            _build_basis(effect),
            {name: _build_basis(coding) for name, coding in self._causes.items()},
            any(isinstance(term, ProductTerm) for term in self._terms),
        )

    def fit_model(self) -> tuple[OutcomeModel, bool] | None:
        """Return the model, and whether the sites share its level and curve."""
        if isinstance(self._effect, NumericCoding):
            return self._fit_linear(self._effect)
        model = run_rounds(self._client.fetch_totals, self._fit_logistic(self._effect))
        return (model, True) if model else None

    def _fit_linear(self, effect: NumericCoding) -> tuple[OutcomeModel, bool] | None:
        """Bayesian ridge regression. A second round sums the squared residuals times each term."""
        model = Model(
            ModelFamily.LINEAR,
            effect.spline,
            self._terms,
            intercept=Intercept.COMMON,
            is_robust=True,
        )
        sums = run_rounds(self._client.fetch_totals, evaluate_model(model))
        if not _is_usable(sums):
            return None
        gram = _move_intercept(sums.information)
        squares = -2 * sums.counts.log_likelihood
        fit = _Regression(gram, _move_intercept(sums.gradient), squares).select_ridge(self._design)
        coefficients = np.roll(fit.coefficients, -1) * model.outcome_scale
        sums = run_rounds(self._client.fetch_totals, evaluate_model(model, coefficients))
        widening = np.eye(len(gram))[0]
        if _is_usable(sums):
            widening = self._fit_noise_variance(gram, _move_intercept(sums.meat)[0])

        stratified = replace(model, intercept=Intercept.PROFILED, is_robust=False)
        pooled = PooledModel(
            FittedModel(stratified, tuple(coefficients[:-1].tolist())),
            coefficients[-1].item() + model.outcome_centre,
        )
        study = self._client.study
        sites = [site for site in self._sites if study.row_counts[site]]
        responses = self._client.send_requests(dict.fromkeys(sites, DeviationRequest((pooled,))))
        figures = {s: own for s, own in responses.items() if own.errors[: Figure.NOISE + 1].sum()}
        disagreement = min(_estimate_disagreement(study, figures) / fit.variance, 0.9)
        # A varying scale lowers the mean absolute residual as a heavy tail does.
        mean_scale = max(1 - (widening @ gram @ widening / gram[0, 0] - 1) / 8, 0.7)
        std = math.sqrt(fit.variance)
        power = _estimate_noise_power(figures, std * mean_scale * math.sqrt(1 - disagreement))
        noise = NoiseDistribution(deviation=std, power=power, widening=widening.tolist())
        outcome_model = self._build_model([fit.coefficients], gram, fit.ridge, noise)
        return outcome_model, disagreement < MIN_DISAGREEMENT_FRACTION

    def _fit_noise_variance(self, gram: Floats, weighted_squares: Floats) -> Floats:
        """Regress the squared residuals, relative to their mean, on the terms if that is needed."""
        row_count, constant = gram[0, 0], np.append(1.0, np.zeros(len(gram) - 1))
        if weighted_squares[0] <= 0:
            return constant
        targets = weighted_squares * row_count / weighted_squares[0]
        explained = targets @ solve_ridge(gram, RIDGE, targets)
        regression = _Regression(gram, targets, explained + (_KURTOSIS - 1) * row_count)
        varying = regression.select_ridge(self._design)
        gain = varying.log_likelihood - regression.fit_ridge(np.full(1, RIDGE)).log_likelihood
        return (
            varying.coefficients
            if gain / math.log(2) > compute_significance_threshold()
            else constant
        )

    def _fit_logistic(self, effect: LevelCoding) -> Rounds[OutcomeModel | None]:
        """Fit each level against the rest. One that the sites cannot fit gets its pooled share."""
        first = int(len(effect.labels) == 2)
        outcomes = (LevelTerm(effect.entry.name, (label,)) for label in effect.labels[first:])
        models = [
            Model(ModelFamily.LOGISTIC, o, self._terms, intercept=Intercept.COMMON)
            for o in outcomes
        ]
        ridge = build_ridge(self._terms)
        fits = yield from gather_rounds(fit_model(model, ridge) for model in models)
        if not (converged := [fit for fit in fits if fit.is_converged]):
            return None
        # At zero coefficients, each row has a weight of 1/4.
        gram = 4 * _move_intercept((yield from evaluate_model(converged[0].model)).information)
        coefficients = [
            _move_intercept(fit.coefficients) if fit.is_converged else np.eye(len(gram))[0] * odds
            for fit, odds in zip(fits, logit(effect.shares[first:]), strict=True)
        ]
        noise = NoiseDistribution(deviation=1, power=2, widening=np.eye(len(gram))[0].tolist())
        return self._build_model(coefficients, gram, np.append(RIDGE, ridge), noise)

    def _build_model(
        self, coefficients: Sequence[Floats], gram: Floats, ridge: Floats, noise: NoiseDistribution
    ) -> OutcomeModel:
        return OutcomeModel(
            format=2,
            outcome=self._effect.entry.name,
            sites=self._sites,
            design=self._design,
            coefficients=[vector.tolist() for vector in coefficients],
            products=gram.tolist(),
            ridge=ridge.tolist(),
            bending=_estimate_bending(self._design, coefficients[0]),
            noise=noise,
            cautions=[],
        )


def _drop_point_mass(coding: Coding) -> Coding:
    return replace(coding, point_mass=None) if isinstance(coding, NumericCoding) else coding


def _build_basis(coding: Coding) -> ColumnBasis:
    if isinstance(coding, LevelCoding):
        return ColumnBasis(coding.labels)
    term, is_log = coding.spline, coding.spline.log_offset is not None
    low, high = term.linear_term.expand_numbers(coding.entry.compute_quantiles([0, 1]))[0].tolist()
    base, margin = math.log(2) if is_log else 1.0, (high - low) / 10
    knots = tuple((knot - term.centre) / term.scale for knot in term.knots)
    limits = low - margin, high + margin
    return ColumnBasis((), is_log, term.centre / base, term.scale / base, knots, (), limits)


def _is_usable(sums: ModelSums) -> bool:
    return sums.counts.cluster_count > 0 and not sums.counts.rejecting_sites


def _move_intercept(values: Floats) -> Floats:
    """Move the last parameter of a vector or a matrix to the front."""
    return np.roll(values, 1, axis=tuple(range(values.ndim)))


def _estimate_bending(design: FamilyBasis, coefficients: Floats) -> float:
    """Return the mean squared change in the splines' slopes, per standard unit between knots."""
    changes = []
    for terms, basis in zip(design.parent_slices, design.parents.values(), strict=True):
        if len(knots := np.array(basis.knots)):
            slopes = np.diff(coefficients[terms] @ basis.evaluate_terms(knots)) / np.diff(knots)
            changes.append(2 * np.sum(np.diff(slopes) ** 2) / np.ptp(knots))
    return float(np.mean(changes or [0]))


def _estimate_disagreement(study: Study, figures: Mapping[str, SiteFigures]) -> float:
    """Return the variance that a separate level and separate slopes at each site would explain."""
    excesses = [
        np.delete(own.estimates**2 - own.errors**2, [Figure.NOISE, Figure.HETEROSCEDASTICITY]).sum()
        for own in figures.values()
    ]
    weights = list(map(study.estimate_row_count, figures))
    return max(float(np.average(excesses, weights=weights)), 0) if figures else 0.0


def _estimate_noise_power(figures: Mapping[str, SiteFigures], std: float) -> float:
    """Match the sites' mean absolute residual, shrunk towards that of normal noise."""
    ratios, precisions = [_NORMAL_RATIO], [_RATIO_PRIOR_STD**-2]
    for own in figures.values():
        if error := own.errors[Figure.NOISE]:
            ratios.append(math.exp(min(own.estimates[Figure.NOISE], 100)) / std)
            precisions.append((_NORMAL_RATIO * error) ** -2)
    # E|x| / SD of the generalised normal distribution at each power.
    first, second, third = (gammaln(order / _NOISE_POWERS) for order in (1, 2, 3))
    ratio = np.average(ratios, weights=precisions)
    power = np.interp(ratio, np.exp(second - (first + third) / 2), _NOISE_POWERS)
    return round(float(power), 4)  # The last digits of exact figures depend on the order of rows.

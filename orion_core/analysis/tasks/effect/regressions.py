"""A regression fitted to each imputed data set, and what is reported from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from orion_core.analysis.inference import ChiSquareTest
from orion_core.analysis.regression import meta_analysis
from orion_core.analysis.regression.fit import FitStatus, PooledFit
from orion_core.analysis.regression.meta_analysis import JointEstimate, WaldEstimate
from orion_core.analysis.regression.newton import MAX_ROUNDS, TOLERANCE, evaluate_model, fit_model
from orion_core.analysis.regression.rounds import Rounds, gather_rounds
from orion_core.analysis.tasks.effect.imputation import WEAK_RIDGE
from orion_core.base.arrays import Bools, Floats
from orion_core.messages.design import LevelTerm, NumericTerm, ProductTerm, Term
from orion_core.messages.regression import Model
from orion_core.results.effect import Coefficient, Interval

# A sandwich variance this many times the model's shows overdispersion or unequal variances. Below
# it, the model's is more precise, and its 95% intervals still cover 93%.
_MIN_SANDWICH_RATIO = 1.15
# In squared standard errors. The step that is applied after it leaves an error of about 1%.
_WARM_START_TOLERANCE = 3.0
# The sizes of a log ratio at which to evaluate the likelihood if an arm has no events.
_PROFILE_GRID = np.linspace(-4, 8, 25)


@dataclass(frozen=True)
class ImputedFits:
    """One fit for each imputation. The treatment's is the first coefficient."""

    fits: Sequence[PooledFit]

    @property
    def first(self) -> PooledFit:
        return self.fits[0]

    @property
    def is_converged(self) -> bool:
        return all(fit.is_converged for fit in self.fits)

    @cached_property
    def is_estimable(self) -> Bools:
        """Collinear covariates do not count against the treatment, whose check is the overlap."""
        masks = np.array([fit.is_estimable for fit in self.fits])
        masks[:, 0] = [f.is_converged and not (f.is_aliased | f.is_diverging)[0] for f in self.fits]
        masks[:, 0] &= [not fit.is_obscured[0] for fit in self.fits]
        return np.asarray(masks.all(axis=0))

    @cached_property
    def joint(self) -> JointEstimate:
        means = np.array([fit.coefficients for fit in self.fits])
        covariances = np.array([fit.covariance for fit in self.fits])
        if self.first.model.is_robust and not self.first.model.cluster:
            modelled = np.array([self._get_model_covariance(fit) for fit in self.fits])
            if covariances[:, 0, 0].sum() < _MIN_SANDWICH_RATIO * modelled[:, 0, 0].sum():
                covariances = modelled
        return JointEstimate(means, covariances, float(self.first.dofs[0]))

    @property
    def imputation_variance_fraction(self) -> float:
        """The fraction of the variance of the treatment's coefficient that is due to imputation."""
        if len(self.fits) == 1 or not self.is_estimable[0]:
            return 0.0
        between = (1 + 1 / len(self.fits)) * self.joint.means[:, 0].var(ddof=1)
        return float(between / (between + self.joint.covariances[:, 0, 0].mean()))

    @staticmethod
    def _get_model_covariance(fit: PooledFit) -> Floats:
        return fit.inverse_information * fit.residual_variance

    def estimate_slope(self, index: int = 0) -> WaldEstimate:
        """Return the coefficient at `index`, per unit of its column in the original units."""
        scales = [scale for term in self.first.model.terms for _, scale in _describe_columns(term)]
        weights = np.zeros(self.joint.means.shape[1])
        weights[index] = 1 / scales[index]
        return self.joint._replace(dof=float(self.first.dofs[index])).estimate_contrast(weights)

    def compute_error_ratios(self) -> tuple[float, float]:
        """Return how clusters and imputation, and then covariates, inflate the slope's error."""
        fit, error = self.first, self.joint.estimate_contrast(np.eye(len(self.first.dofs))[0]).error
        inverse = fit.inverse_information
        inflation = inverse[0, 0] * np.linalg.pinv(inverse, hermitian=True)[0, 0]
        return error / np.sqrt(self._get_model_covariance(fit)[0, 0]), np.sqrt(max(inflation, 1))

    def tabulate_coefficients(self) -> Iterator[Coefficient]:
        columns = (
            (term, label) for term in self.first.model.terms for label, _ in _describe_columns(term)
        )
        for index, (term, label) in enumerate(columns):
            interval, error = Interval(estimate=None, low=None, high=None), None
            if self.is_estimable[index] and (wald := self.estimate_slope(index)).error > 0:
                interval = wald.to_interval(is_ratio=False)
                error = meta_analysis.to_reported(wald.error, is_ratio=False)
            variable = (term.left if isinstance(term, ProductTerm) else term).column
            yield Coefficient(term=label, variable=variable, standard_error=error, **dict(interval))


def _describe_columns(term: Term) -> list[tuple[str, float]]:
    """Return the label of each column, and the original units in one of its own."""
    match term:
        case LevelTerm(column, levels):
            return [(f"{column} = {level}", 1.0) for level in levels]
        case NumericTerm(column, _, scale):
            splines = (f"{column}, spline {index}" for index in range(1, term.width))
            return [(label, scale) for label in (column, *splines)]
        case ProductTerm(left, right):
            pairs = product(_describe_columns(left), _describe_columns(right))
            return [(f"{a} × {b}, centred", x * y) for (a, x), (b, y) in pairs]


def fit_imputed_models(
    models: Sequence[Model],
    ridge: float = 0.0,
    tolerance: float = TOLERANCE,
    max_rounds: int = MAX_ROUNDS,
) -> Rounds[ImputedFits]:
    """Fit `models`, which differ only in their imputation. The first fit starts the others.

    If a covariate separates the outcome and no fit is found, the covariates get a weak ridge.
    """
    penalty = np.full(models[0].width, ridge)
    first = yield from fit_model(models[0], penalty, None, tolerance, max_rounds)
    has_failed = first.status in (FitStatus.TOO_STEEP, FitStatus.NOT_CONVERGED)
    if has_failed and not ridge and len(models[0].terms) > 1:
        penalty[models[0].terms[0].width :] = WEAK_RIDGE
        first = yield from fit_model(models[0], penalty, None, tolerance, max_rounds)
    if not first.is_converged:
        return ImputedFits([first] * len(models))
    initial = first.coefficients if first.model == models[0] else None
    others = (fit_model(model, penalty, initial, _WARM_START_TOLERANCE) for model in models[1:])
    return ImputedFits([first, *(yield from gather_rounds(others))])


def find_one_sided_interval(fit: PooledFit) -> Rounds[Interval]:
    """Return the finite likelihood ratio limit of a ratio whose estimate is zero or infinite."""
    sign, term = np.sign(fit.coefficients[0]), fit.model.terms[0]
    candidates = (np.array([sign * size, *fit.coefficients[1:]]) for size in _PROFILE_GRID)
    totals = yield from gather_rounds(evaluate_model(fit.model, c) for c in candidates)
    deviances = []
    for sums in totals:
        # One Newton step profiles out the other coefficients.
        gradient, information = sums.gradient[1:], sums.information[1:, 1:]
        gain = gradient @ np.linalg.pinv(information, hermitian=True) @ gradient
        deviance = 2 * (fit.log_likelihood - sums.counts.log_likelihood) - gain
        deviances.append(1e-9 if sums.counts.rejecting_sites else max(float(deviance), 1e-9))
    log_deviances = np.log(np.minimum.accumulate(deviances))
    critical = 2 * np.log(meta_analysis.Z_CRITICAL)
    if not log_deviances[-1] < critical < log_deviances[0]:
        return Interval(estimate=None, low=None, high=None)
    size = np.interp(-critical, -log_deviances, _PROFILE_GRID) / _describe_columns(term)[0][1]
    limit = meta_analysis.to_reported(sign * size, is_ratio=True)
    p_value = ChiSquareTest(float(np.exp(np.interp(0, _PROFILE_GRID, log_deviances))), 1).p_value
    low, high = (limit, None) if sign > 0 else (None, limit)
    return Interval(estimate=None, low=low, high=high, p_value=meta_analysis.round_p_value(p_value))

"""Each site's deviations from the pooled fit, with their variances.

The variances cover sampling error and misspecification. The latter does not shrink with more rows,
and grows with the distance between a site's distribution of causes and those of the other sites.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from orion_core.analysis import thresholds
from orion_core.analysis.heterogeneity.populations import compute_median
from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.messages.shifts import Figure, SiteFigures

_WITHHELD_VARIANCE = 1e12
# Residuals below this fraction of the effect's standard deviation are mostly spline error.
_NOISE_FLOOR = 0.05
# The standard deviation of the latent variable behind a log odds or a log hazard, roughly.
_LATENT_STD = 2.0


class ShiftAspect(IntEnum):
    LEVEL = 0
    CURVE = 1
    NOISE = 2


@dataclass(frozen=True, eq=False)
class SiteDeviations:
    """`values` and `variances` are (sites, figures). No pooling reduces `variance_floors`.

    A numeric effect's level and slopes are in its typical standard deviations, and other effects'
    are log ratios. `fit_indices` gives the fit that each figure belongs to.
    """

    sites: tuple[str, ...]
    values: Floats
    variances: Floats
    variance_floors: Floats
    aspects: Ints
    fit_indices: Ints


def build_deviations(
    figures: Mapping[str, Sequence[SiteFigures]],
    row_counts: Floats,
    distances: Floats,
    effect_std: float | None,
    has_noise: bool,
) -> SiteDeviations:
    """Combine each site's figures for the fits of one effect.

    `effect_std` is None if it is discrete. Its residual scales are compared only with `has_noise`.
    """
    estimates = np.array([[fit.estimates for fit in fits] for fits in figures.values()])
    errors = np.array([[fit.errors for fit in fits] for fits in figures.values()])
    is_released, unit = errors > 0, _LATENT_STD if effect_std is None else 1.0
    # A small sample that misses a long tail also underestimates its own error.
    row_variances = errors**2 * row_counts[:, None, None]
    row_variances = np.maximum(row_variances, _compute_released_median(row_variances, is_released))
    variances = row_variances / row_counts[:, None, None]
    aspects = np.full(estimates.shape[2], ShiftAspect.CURVE)
    aspects[: Figure.SLOPES] = ShiftAspect.LEVEL, ShiftAspect.NOISE, ShiftAspect.NOISE
    floors = np.full(len(aspects), thresholds.SCALE_TOLERANCE * unit)
    floors[Figure.NOISE] = thresholds.NOISE_SHIFT_TOLERANCE
    if effect_std is not None:
        estimates[..., aspects != ShiftAspect.NOISE] /= effect_std
        variances[..., aspects != ShiftAspect.NOISE] /= effect_std**2
        noise = np.exp(estimates[..., Figure.NOISE]) / effect_std
        estimates[..., Figure.NOISE] = np.log(np.hypot(noise, _NOISE_FLOOR))

    # A shifted site distorts the pooled curve. At the other sites that shows as common slopes,
    # which bias the figures of a site whose causes are unusual.
    typical = _compute_released_median(estimates, is_released)
    excess = typical**2 - 2 * compute_median(variances) / len(figures)
    misfit = np.sqrt(excess[:, Figure.SLOPES :].clip(0).sum(axis=1))
    distances = distances[:, None]
    tolerances = (thresholds.ERROR_PER_DISTANCE * distances) ** 2
    tolerances += (thresholds.ERROR_PER_SQUARED_DISTANCE * distances**2) ** 2
    variances += (tolerances * unit**2)[..., None]
    variances[..., Figure.LEVEL] += (misfit * distances) ** 2
    variances[..., Figure.LEVEL] += (
        row_variances[..., Figure.LEVEL]
        * distances**2
        / (row_counts.sum() * (effect_std or 1) ** 2)
    )
    local_errors = (thresholds.LOCAL_ERROR_PER_DISTANCE * unit + misfit / 2) * distances
    variances[..., Figure.SLOPES :] += local_errors[..., None] ** 2
    noise_errors = thresholds.LOCAL_ERROR_PER_DISTANCE + typical[:, Figure.HETEROSCEDASTICITY]
    variances[..., Figure.NOISE] += (noise_errors * distances) ** 2

    is_used = is_released.sum(axis=0) > 1
    is_used[:, Figure.NOISE] &= has_noise
    is_used[:, Figure.HETEROSCEDASTICITY] = False
    fit_indices, columns = np.nonzero(is_used)
    return SiteDeviations(
        tuple(figures),
        np.where(is_released, estimates, typical)[:, is_used],
        np.where(is_released, variances, _WITHHELD_VARIANCE)[:, is_used],
        floors[columns] ** 2,
        aspects[columns],
        fit_indices,
    )


def _compute_released_median(values: Floats, is_released: Bools) -> Floats:
    """Return the median over the sites that released each figure, or 0 if none did."""
    if is_released.all():
        return compute_median(values)
    ordered, counts = (
        np.sort(np.where(is_released, values, np.inf), axis=0),
        is_released.sum(axis=0),
    )
    middle = np.take_along_axis(ordered, np.array([(counts - 1) // 2, counts // 2]), axis=0)
    return np.where(counts > 0, middle.mean(axis=0), 0)

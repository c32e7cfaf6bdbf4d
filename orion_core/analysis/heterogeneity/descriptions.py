"""Conversion of detected shifts to results: a kind, a size in original units and a description."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.special import expit

from orion_core.analysis.heterogeneity.comparison import SiteContrast
from orion_core.analysis.heterogeneity.deviations import ShiftAspect, SiteDeviations
from orion_core.analysis.mechanisms.codings import LevelCoding, NumericCoding
from orion_core.analysis.mechanisms.fits import Mechanism
from orion_core.base.text import round_significant
from orion_core.messages.design import LevelTerm
from orion_core.messages.regression import ModelFamily
from orion_core.results.graph import Shift, ShiftKind

_KIND_BY_ASPECT: tuple[ShiftKind, ...] = ("level", "curve", "noise")
_MAX_NAMED_SITES = 3


class ShiftDescriber(NamedTuple):
    """`effect_std` is the unit of a numeric effect's deviations, relative to its term's scale."""

    mechanism: Mechanism
    deviations: SiteDeviations
    effect_std: float

    def describe_shifts(self, site: str, contrast: SiteContrast) -> list[Shift]:
        """Return one shift per significant aspect, or a single one if there are no causes."""
        changes = [
            (_KIND_BY_ASPECT[aspect], *self._measure_shift(aspect, contrast), bits)
            for aspect, bits in contrast.gain_bits.items()
        ]
        if not self.mechanism.causes:
            text = " and ".join(text for _, _, text, _ in changes)
            changes = [("population", changes[0][1], text, sum(contrast.gain_bits.values()))]
        condition = ", given its causes" if self.mechanism.causes else ""
        return [
            Shift(
                variable=self.mechanism.effect.entry.name,
                kind=kind,
                size=_round_size(size),
                description=f"{text}{condition}, compared with {_format_sites(contrast.reference)}",
                evidence_bits=round(bits, 1),
                agrees_with=[other for other in contrast.group if other != site],
                compared_with=contrast.reference,
            )
            for kind, size, text, bits in changes
        ]

    def _measure_shift(self, aspect: ShiftAspect, contrast: SiteContrast) -> tuple[float, str]:
        """Return the size of one aspect of a shift, and its description."""
        effect, is_selected = self.mechanism.effect, self.deviations.aspects == aspect
        differences = contrast.difference[is_selected]
        if aspect is ShiftAspect.NOISE:
            ratio, subject = (
                _compute_ratio(differences[0]),
                "noise" if self.mechanism.causes else "spread",
            )
            return ratio, f"{subject} {_round_size(ratio):g} times as wide"
        fit_indices = self.deviations.fit_indices[is_selected]
        if aspect is ShiftAspect.CURVE:
            size, unit = self._scale_distance(
                math.sqrt(np.bincount(fit_indices, differences**2).max())
            )
            return size, f"curve differs by typically {_round_size(size):g}{unit}"
        if isinstance(effect, NumericCoding):
            size = float(differences[0]) * self.effect_std * effect.spline.scale
            if effect.spline.log_offset is not None:
                ratio = _compute_ratio(size)
                return ratio, f"geometric mean {_round_size(ratio):g} times as high"
            standardised = f"{abs(differences[0]):.1f} standard deviations"
            return size, f"mean {_format_difference(size)} ({standardised})"
        if (family := self.mechanism.fits[0].model.family) is not ModelFamily.LOGISTIC:
            ratio = _compute_ratio(differences[0])
            subject = "hazard" if family is ModelFamily.COX else "odds of a higher level"
            return ratio, f"{subject} {_round_size(ratio):g} times as high"
        fits = [self.mechanism.fits[index] for index in fit_indices]
        pooled = [
            fit.compute_level(self.mechanism.build_reference_row(fit)).estimate for fit in fits
        ]
        reference = pooled + contrast.reference_mean[is_selected]
        points = 100 * (expit(reference + differences) - expit(reference))
        index = int(np.abs(points).round(6).argmax())
        outcome, size = fits[index].model.outcome, float(points[index])
        assert isinstance(outcome, LevelTerm)
        return size, f"{outcome.levels[0]!r} is {_format_difference(size, 'percentage points ')}"

    def _scale_distance(self, distance: float) -> tuple[float, str]:
        """Convert a root mean square distance between curves. Return it with its unit."""
        effect = self.mechanism.effect
        if isinstance(effect, LevelCoding):
            is_hazard = self.mechanism.fits[0].model.family is ModelFamily.COX
            return 100 * (
                _compute_ratio(distance) - 1
            ), f"% of the {'hazard' if is_hazard else 'odds'}"
        distance *= self.effect_std * effect.spline.scale
        if effect.spline.log_offset is None:
            return distance, " in its own units"
        return 100 * (_compute_ratio(distance) - 1), "%"


def describe_constant_shift(variable: str, also_constant: list[str], varying: list[str]) -> Shift:
    return Shift(
        variable=variable,
        kind="constant",
        size=None,
        description=f"held constant here, but varies at {_format_sites(varying)}",
        evidence_bits=None,
        agrees_with=also_constant,
        compared_with=varying,
    )


def _compute_ratio(log_ratio: float) -> float:
    return math.exp(min(log_ratio, 100))


def _format_difference(size: float, unit: str = "") -> str:
    return f"{_round_size(abs(size)):g} {unit}{'higher' if size > 0 else 'lower'}"


def _format_sites(sites: list[str]) -> str:
    return ", ".join(sites) if len(sites) <= _MAX_NAMED_SITES else f"{len(sites)} other sites"


def _round_size(size: float) -> float:
    return round_significant(size, 3)

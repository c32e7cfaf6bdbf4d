"""Detection of mechanism shifts: variables that differ at a site without a removed edge."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from statistics import median
from typing import NamedTuple

import numpy as np

from orion_core.analysis import thresholds
from orion_core.analysis.client import SiteClient
from orion_core.analysis.heterogeneity.comparison import compare_sites
from orion_core.analysis.heterogeneity.descriptions import ShiftDescriber, describe_constant_shift
from orion_core.analysis.heterogeneity.deviations import build_deviations
from orion_core.analysis.heterogeneity.populations import SitePopulations
from orion_core.analysis.mechanisms.codings import Coding, NumericCoding, find_point_mass
from orion_core.analysis.mechanisms.fits import Mechanism
from orion_core.analysis.regression.fit import PooledFit
from orion_core.analysis.study import Study, build_note
from orion_core.base.names import format_names
from orion_core.messages.regression import ModelFamily
from orion_core.messages.shifts import DeviationRequest, PooledModel, SiteFigures
from orion_core.results.base import Note
from orion_core.results.graph import Shift

# [site][child]: the parents whose edges are removed at that site.
type RemovedParents = Mapping[str, Mapping[str, Collection[str]]]
# [site][child]: the figures of each fit, from the sites that release any.
type ReleasedFigures = Mapping[str, Mapping[str, Sequence[SiteFigures]]]


class _Reason(NamedTuple):
    """Why a site cannot be compared on a variable."""

    text: str
    hint: str


_MISSING_PARENT = _Reason(
    "a cause is constant, too rare or not measured at this site",
    "Exclude that cause from the study to compare this site too.",
)
_SPARSE = _Reason(
    "this site has too few complete rows or events",
    "Merge rare categories, and use the same level names at every site.",
)
_UNMATCHED = _Reason(
    "this site records the variable or a cause in other units or with other labels",
    "Convert it in the study file.",
)
_NO_EVIDENCE = "The absence of a shift is not evidence of agreement."
_NO_PEER = _Reason("no other site can be compared", _NO_EVIDENCE)
_NO_FIT = _Reason("there is no pooled fit", _NO_EVIDENCE)
_OUT_OF_RANGE = _Reason(
    "the causes are outside the range observed at the other sites",
    f"Check their units. {_NO_EVIDENCE}",
)


class ShiftAssessment(NamedTuple):
    """`shifts` omits a site if it, or every other site, releases no figures of its own."""

    shifts: dict[str, list[Shift]]
    notes: list[Note]


def fetch_deviations(client: SiteClient, mechanisms: Mapping[str, Mechanism]) -> ReleasedFigures:
    """Request the score tests of all fits from each site that has its own figures, in one round."""
    study = client.study
    sites = [site for site in study.sites if study.row_counts[site]]
    fits = [fit for mechanism in mechanisms.values() for fit in mechanism.fits]
    request = DeviationRequest(tuple(_build_pooled_model(study, fit) for fit in fits))
    released = {}
    for site, response in client.send_requests(
        dict.fromkeys(sites if fits else (), request)
    ).items():
        if not response.is_withheld:
            figures = request.split_response(response)
            released[site] = {n: list(islice(figures, len(m.fits))) for n, m in mechanisms.items()}
    return dict(sorted(released.items()))


def _build_pooled_model(study: Study, fit: PooledFit) -> PooledModel:
    if fit.model.family is not ModelFamily.COX:
        intercept = fit.compute_level(np.zeros(fit.model.parameter_count)).estimate
        return PooledModel(fit.to_fitted_model(), intercept)
    # Most sites still follow a quarter of their patients at the horizon.
    time = study.entries.get(fit.model.time)
    summaries = time.site_values.values() if time else ()
    quartiles = [summary.quantiles[-4] for summary in summaries if summary.quantiles]
    horizon = np.quantile(quartiles, 0.2, method="lower") if quartiles else 0.0
    return PooledModel(fit.to_fitted_model(), horizon=float(horizon))


def _is_continuous(coding: Coding) -> bool:
    """With few values or a point mass, the spread mostly follows from the mean."""
    if not isinstance(coding, NumericCoding) or coding.entry.levels:
        return False
    central = coding.entry.quantiles[2:-2]
    return len(set(central)) == len(central) and find_point_mass(coding.entry) is None


class MechanismComparison:
    """Compares the sites at the pooled fits in `mechanisms`, which are keyed by effect."""

    def __init__(
        self, study: Study, mechanisms: Mapping[str, Mechanism], figures: ReleasedFigures
    ) -> None:
        self._study, self._mechanisms, self._figures = study, mechanisms, figures
        self._populations: dict[tuple[str, bool], SitePopulations] = {}
        conflicts = study.list_stopping_conflicts(study.variables)
        self._conflicts = {
            (conflict.site, name) for conflict in conflicts for name in conflict.columns
        }

    def confirm_removals(self, removed: RemovedParents) -> RemovedParents:
        """Drop the removals at sites that lie on a flat part of the pooled curve, and fit it."""

        @cache
        def compute_variances(parent: str, child: str) -> Mapping[str, float]:
            mechanism = self._mechanisms.get(child)
            if not mechanism or parent not in mechanism.causes:
                return {}
            coding = mechanism.causes[parent]
            curves = [fit.coefficients[fit.get_indices(*coding.terms)] for fit in mechanism.fits]
            return self._get_populations(coding).compute_curve_variances(coding, np.array(curves))

        def is_flat(site: str, parent: str, child: str) -> bool:
            variances = compute_variances(parent, child)
            intact = [v for s, v in variances.items() if parent not in removed[s].get(child, ())]
            limit = thresholds.MAX_FLAT_VARIANCE_RATIO * median(intact or [0])
            return site in variances and variances[site] < limit

        def is_shifted(site: str, child: str) -> bool:
            sites = [
                other for other in self._figures if other == site or child not in removed[other]
            ]
            outcomes = self._compare_variable(child, sites)
            return any(other == site and isinstance(outcome, Shift) for other, outcome in outcomes)

        return {
            site: {
                child: parents
                for child, parents in children.items()
                if not all(is_flat(site, parent, child) for parent in parents)
                or is_shifted(site, child)
            }
            for site, children in removed.items()
        }

    def assess_shifts(
        self,
        removed: RemovedParents,
        constant: Mapping[str, Collection[str]],
    ) -> ShiftAssessment:
        """Find each site's shifts. `constant` has the variables that it holds at one value.

        A variable that lost a parent at a site is not compared there.
        """
        study, figures = self._study, self._figures
        shifts: dict[str, list[Shift]] = {site: [] for site in figures if len(figures) > 1}
        unassessed = defaultdict[tuple[str, _Reason], list[str]](list)
        for name in study.variables:
            constant_sites = [site for site in study.sites if name in constant[site]]
            for site in shifts.keys() & constant_sites:
                varying = [other for other in study.sites if study.get_column(other, name)]
                others = [other for other in constant_sites if other != site]
                shifts[site].append(describe_constant_shift(name, others, varying))
            sites = [site for site in shifts if name not in removed[site]]
            for site, outcome in self._compare_variable(name, sites):
                if isinstance(outcome, Shift):
                    shifts[site].append(outcome)
                else:
                    unassessed[site, outcome].append(name)
        notes = [
            build_note(
                "shift_not_assessed",
                names,
                f"Shifts in {format_names(names)} could not be assessed: {reason.text}.",
                reason.hint,
                site,
            )
            for (site, reason), names in sorted(unassessed.items())
        ]
        return ShiftAssessment(shifts, notes)

    def _compare_variable(
        self, name: str, sites: Sequence[str]
    ) -> Iterator[tuple[str, Shift | _Reason]]:
        """Yield the shifts in one variable at `sites`, and why any site cannot be compared."""
        sites = [site for site in sites if self._study.get_column(site, name)]
        if (mechanism := self._mechanisms.get(name)) is None:
            yield from ((site, _NO_FIT) for site in sites)
            return
        squares = np.zeros(len(sites))
        for coding in mechanism.causes.values():
            squares += self._get_populations(coding).measure_squared_distances(sites)
        distances = dict(zip(sites, np.sqrt(squares).tolist(), strict=True))
        reasons = {site: self._find_obstacle(site, mechanism, distances[site]) for site in sites}
        compared = [site for site in sites if not reasons[site]]
        if len(compared) < 2:
            yield from ((site, reasons[site] or _NO_PEER) for site in sites)
            return
        yield from ((site, reason) for site, reason in reasons.items() if reason)

        std = self._get_populations(mechanism.effect).estimate_typical_std()
        deviations = build_deviations(
            {site: self._figures[site][name] for site in compared},
            np.array([self._study.estimate_row_count(site) for site in compared]),
            np.array([distances[site] for site in compared]),
            std if isinstance(mechanism.effect, NumericCoding) else None,
            has_noise=_is_continuous(mechanism.effect),
        )
        describer = ShiftDescriber(mechanism, deviations, std)
        for site, contrast in compare_sites(deviations, len(self._study.variables)).items():
            yield from ((site, shift) for shift in describer.describe_shifts(site, contrast))

    def _find_obstacle(self, site: str, mechanism: Mechanism, distance: float) -> _Reason | None:
        effect = mechanism.effect.entry.name
        if not all(self._study.get_column(site, name) for name in mechanism.causes):
            return _MISSING_PARENT
        if any((site, name) in self._conflicts for name in (effect, *mechanism.causes)):
            return _UNMATCHED
        if distance > thresholds.MAX_COMPARABLE_DISTANCE:
            return _OUT_OF_RANGE
        return None if any(fit.errors.any() for fit in self._figures[site][effect]) else _SPARSE

    def _get_populations(self, coding: Coding) -> SitePopulations:
        is_log = isinstance(coding, NumericCoding) and coding.spline.log_offset is not None
        if (key := (coding.entry.name, is_log)) not in self._populations:
            self._populations[key] = SitePopulations(coding)
        return self._populations[key]

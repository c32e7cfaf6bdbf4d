"""The curves of the sites that choose to release their own."""

from collections.abc import Mapping
from itertools import chain

import numpy as np

from orion_core.analysis.client import SiteClient
from orion_core.analysis.heterogeneity.populations import SitePopulations
from orion_core.analysis.mechanisms.codings import NumericCoding
from orion_core.analysis.mechanisms.edges import EdgeEstimate, to_response_scale
from orion_core.analysis.mechanisms.fits import Mechanism
from orion_core.base.arrays import Bools
from orion_core.messages.regression import ModelFamily
from orion_core.messages.shifts import PooledModel, SiteFigures, SiteFitRequest
from orion_core.results.graph import ResponseCurve


def add_site_curves(
    client: SiteClient,
    mechanisms: Mapping[str, Mechanism],
    estimates: Mapping[tuple[str, str], EdgeEstimate],
) -> list[ResponseCurve]:
    """Return each edge's curve, with those of the sites. It takes a round trip if any has one."""
    study = client.study
    fits = list(dict.fromkeys(estimate.fit for estimate in estimates.values()))
    request = SiteFitRequest(tuple(PooledModel(fit.to_fitted_model()) for fit in fits))
    sites = [
        s
        for s in study.sites
        if fits and study.row_counts[s] and study.descriptions[s].releases_sums
    ]
    site_fits = {
        site: dict(zip(fits, request.split_response(response), strict=True))
        for site, response in client.send_requests(dict.fromkeys(sites, request)).items()
        if not response.is_withheld
    }
    codings = chain.from_iterable(m.causes.items() for m in mechanisms.values() if site_fits)
    populations = {name: SitePopulations(coding) for name, coding in dict(codings).items()}

    def find_covered_points(site: str, cause: str, effect: str) -> Bools:
        """The site must also have patients at the median of each other numeric cause."""
        causes = mechanisms[effect].causes
        return populations[cause].find_covered_values(site, causes[cause].grid) & all(
            populations[name].find_covered_values(site, np.array([coding.entry.centre]))[0]
            for name, coding in causes.items()
            if name != cause and isinstance(coding, NumericCoding)
        )

    curves = []
    for edge, estimate in sorted(estimates.items()):
        values = {
            site: _evaluate_curve(estimate, own[estimate.fit], find_covered_points(site, *edge))
            for site, own in sorted(site_fits.items())
        }
        released = {site: points for site, points in values.items() if set(points) != {None}}
        if released or estimate.curve.pooled:
            curves.append(estimate.curve.model_copy(update={"sites": released}))
    return curves


def _evaluate_curve(
    estimate: EdgeEstimate, own: SiteFigures, is_covered: Bools
) -> list[float | None]:
    fit, rows = estimate.fit, estimate.rows
    coefficients, is_released = fit.coefficients.copy(), own.errors[:-1] > 0
    coefficients[: fit.model.width][is_released] = own.estimates[:-1][is_released]
    intercept = 0.0 if fit.model.family is ModelFamily.COX else own.estimates[-1]
    design = rows[:, : fit.model.width]
    is_withheld = ~is_released & (np.ptp(design, axis=0) > 0)
    is_covered = is_covered & (own.errors[-1] > 0) & ~design[:, is_withheld].any(axis=1)
    return to_response_scale(fit, np.where(is_covered, rows @ coefficients + intercept, np.nan))

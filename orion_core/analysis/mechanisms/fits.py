"""The pooled regression of one variable on its causes, with one intercept for each site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import mode

import numpy as np

from orion_core.analysis.codebook.variables import Variable
from orion_core.analysis.mechanisms.codings import (
    Coding,
    LevelCoding,
    NumericCoding,
    build_coding,
    is_codable,
    is_skewed,
)
from orion_core.analysis.regression.fit import PooledFit
from orion_core.analysis.regression.newton import fit_model
from orion_core.analysis.regression.rounds import Rounds, gather_rounds
from orion_core.analysis.study import Study, build_note
from orion_core.base.arrays import Floats
from orion_core.base.errors import InputError
from orion_core.base.names import format_names
from orion_core.messages.describe import ColumnKind
from orion_core.messages.design import LevelTerm, MainTerm, NumericTerm, ProductTerm, Term
from orion_core.messages.model_validation import validate_model
from orion_core.messages.regression import Intercept, Model, ModelFamily
from orion_core.results.base import Note

# The precision of a normal prior with a standard deviation of 5 on each standardised coefficient.
# It keeps an odds ratio finite under separation, and moves one with 20 events by under 1%.
RIDGE = 0.04
_SPLINE_RIDGE = 1e-4  # Spline columns are nearly collinear, so their coefficients are large.
_MAX_KNOT_COUNT = 9
_ROWS_PER_TERM = 10  # For a discrete effect, these are rows of its rarer outcome.
_MAX_INTERACTING_CAUSES = 6
_MAX_FITTED_LEVELS = 8
# Below this mean size of a site, profiling its intercept biases a log odds ratio by over 1%.
_MIN_PROFILED_ROWS = 100
# The last Newton step is at most this many squared standard errors long, and is still applied.
TOLERANCE = 0.25


@dataclass(frozen=True)
class Mechanism:
    """`fits` has one fit, or for an unordered effect one for each level against the rest."""

    effect: Coding
    causes: Mapping[str, Coding]
    fits: tuple[PooledFit, ...]

    def build_reference_row(self, fit: PooledFit) -> Floats:
        """Return the weights of the parameters of `fit` with each cause at its reference."""
        row = np.zeros(fit.model.parameter_count)
        for coding in self.causes.values():
            row[fit.get_indices(*coding.terms)] = coding.reference_row
        return row


def explain_missing_release(study: Study, consequence: str) -> Note | None:
    """Return a finding if the sites' policies allow no pooled regression."""
    descriptions = study.descriptions
    sites = [site for site in study.sites if not descriptions[site].releases_regression]
    lacks_codebook = [site for site in study.sites if not descriptions[site].releases_codebook]
    if not sites and len(lacks_codebook) < len(study.sites):
        return None
    keys = ["release_regression"] * bool(sites) + ["release_codebook"] * bool(lacks_codebook)
    names = format_names(sorted({*sites, *lacks_codebook}))
    message = f"{consequence}, because the policy at {names} allows no pooled regression."
    hint = f"Each site must set {' and '.join(f'`{key}: true`' for key in keys)} in its config."
    return build_note("no_regression", [], message, hint)


def needs_log_scale(study: Study, child: str, parents: Sequence[str]) -> bool:
    """Return whether `child` is numeric, and it or one of `parents` is skewed."""
    entries = [entry for name in (child, *parents) if is_codable(entry := study.get_entry(name))]
    return study.get_entry(child).kind is ColumnKind.NUMERIC and any(map(is_skewed, entries))


def fit_mechanism(
    study: Study, child: str, parents: Sequence[str], *, allows_log: bool = False
) -> Rounds[Mechanism | None]:
    """Regress `child` on those `parents` that the codebook describes. None if no fit converges.

    With `allows_log`, skewed variables are on the log scale. If the sites cannot fit the splines
    on their complete rows, the model is linear and counts a missing cause as its reference.
    """
    if not is_codable(entry := study.get_entry(child)):
        return None
    effect = build_coding(entry, is_log=allows_log and is_skewed(entry))
    entries = list(filter(is_codable, map(study.get_entry, parents)))
    row_count = count_informative_rows(effect, entries)
    for is_fallback in (False, True)[: 1 + bool(entries)]:
        causes = code_causes(entries, row_count * (not is_fallback), allows_log=allows_log)
        terms = list_terms(effect, causes, row_count * (not is_fallback))
        models = _build_models(study, effect, terms)
        if is_fallback:
            models = [replace(model, filled=tuple(causes)) for model in models]
        elif not allows_log and terms and isinstance(effect, NumericCoding):
            models = [replace(model, is_robust=True) for model in models]
        try:
            validate_model(models[0])
        except InputError:
            continue  # The sites would refuse it for its size or the magnitude of its values.
        ridge = build_ridge(terms)
        fits = yield from gather_rounds(fit_model(m, ridge, tolerance=TOLERANCE) for m in models)
        if converged := tuple(fit for fit in fits if fit.is_converged):
            return Mechanism(effect, causes, converged)
    return None


def count_informative_rows(effect: Coding, causes: Sequence[Variable]) -> float:
    """Return roughly the complete rows, or for a discrete effect those off its commonest level."""
    row_count = min(entry.rough_observed_count for entry in (effect.entry, *causes))
    return row_count * (1 - effect.shares.max() if isinstance(effect, LevelCoding) else 1)


def code_causes(
    entries: Sequence[Variable], row_count: float, *, allows_log: bool
) -> dict[str, Coding]:
    """Give each numeric cause as many knots as `row_count` supports."""
    affordable = 1 + row_count / (_ROWS_PER_TERM * max(len(entries), 1))
    knot_count = int(min(row_count**0.25 + 0.5, affordable, _MAX_KNOT_COUNT))
    return {
        e.name: build_coding(e, knot_count, is_log=allows_log and is_skewed(e)) for e in entries
    }


def list_terms(effect: Coding, causes: Mapping[str, Coding], row_count: float) -> tuple[Term, ...]:
    """Return the causes' terms, and for a numeric effect the products of its numeric causes."""
    terms = tuple(term for coding in causes.values() for term in coding.terms)
    linear = [term.linear_term for term in terms if isinstance(term, NumericTerm)]
    products = tuple(ProductTerm(*pair) for pair in combinations(linear, 2))
    is_affordable = row_count >= _ROWS_PER_TERM * sum(term.width for term in terms + products)
    is_affordable &= len(linear) <= _MAX_INTERACTING_CAUSES
    return terms + products if is_affordable and isinstance(effect, NumericCoding) else terms


def _build_models(study: Study, effect: Coding, terms: tuple[Term, ...]) -> list[Model]:
    name, intercept = effect.entry.name, Intercept.PROFILED

    def build_model(family: ModelFamily, outcome: MainTerm, time: str = "") -> Model:
        return Model(family, outcome, terms, time, intercept=intercept, is_sampled=True)

    if isinstance(effect, NumericCoding):
        return [build_model(ModelFamily.LINEAR, effect.spline)]
    if name in study.censored_variables:
        time = mode(study.get_follow_up_times(name).values())
        return [build_model(ModelFamily.COX, LevelTerm(name, effect.labels[-1:]), time)]
    if terms and effect.entry.rough_observed_count < _MIN_PROFILED_ROWS * len(effect.entry.sites):
        intercept = Intercept.CONDITIONAL
    if len(effect.labels) == 2:
        return [build_model(ModelFamily.LOGISTIC, LevelTerm(name, effect.labels[1:]))]
    if effect.is_ordered:
        return [build_model(ModelFamily.ORDINAL, LevelTerm(name, effect.labels))]
    frequent = np.sort(np.argsort(-effect.shares, kind="stable")[:_MAX_FITTED_LEVELS])
    outcomes = (LevelTerm(name, (effect.labels[index],)) for index in frequent)
    return [build_model(ModelFamily.LOGISTIC, outcome) for outcome in outcomes]


def build_ridge(terms: Sequence[Term]) -> Floats:
    """Return the prior precision of each design column."""
    ridges = [_SPLINE_RIDGE if isinstance(t, NumericTerm) and t.knots else RIDGE for t in terms]
    return np.repeat(ridges, [term.width for term in terms])

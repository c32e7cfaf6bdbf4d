"""The releases under attack. Each sends the requests that should reveal the most.

To add one, write a function of a RecordingFederation and the game's column names, and list it in
RELEASES. It may run a whole job. The federation records every response, and the function may also
record derived quantities that a classifier could not compute itself.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import combinations, starmap
from typing import Any, NamedTuple

import numpy as np

from benchmarks.disclosure.chosen_coefficients import fetch_mean_derivatives
from benchmarks.disclosure.games import IRRELEVANT_COLUMNS, OUTCOME
from benchmarks.disclosure.recording import RecordingFederation
from orion_core.analysis.codebook.opening import describe_sites
from orion_core.analysis.codebook.summaries import SiteSummaries
from orion_core.analysis.regression.newton import evaluate_model
from orion_core.analysis.regression.rounds import gather_rounds, run_rounds
from orion_core.analysis.signed_tests import SignedTestBuilder
from orion_core.analysis.study import Study
from orion_core.analysis.tasks.effect.run import run_effect
from orion_core.base.arrays import Floats
from orion_core.base.settings import EffectSettings, Settings
from orion_core.messages.design import LevelTerm, MainTerm, NumericTerm, ProductTerm, list_factors
from orion_core.messages.federation import Federation
from orion_core.messages.gaussian_process import GaussianProcessRequest
from orion_core.messages.independence import IndependenceRequest
from orion_core.messages.own_figures import EdgeFiguresRequest, ResidualScaleRequest
from orion_core.messages.regression import FittedModel, Model, ModelFamily
from orion_core.messages.residuals import ResidualTest, ResidualTestRequest
from orion_core.messages.score import FamilySumRequest, Scorer, ScoreRequest, pack_parents
from orion_core.messages.shifts import DeviationRequest, PooledModel

Names = tuple[str, ...]
Family = tuple[int, tuple[int, ...]]


class Release(NamedTuple):
    heading: str
    record: Callable[[RecordingFederation, Names], object]


def list_families(column_count: int) -> list[Family]:
    """Return every family of the first `column_count` columns, those with fewer parents first."""
    return [
        (child, parents)
        for size in range(column_count)
        for child in range(column_count)
        for parents in combinations([v for v in range(column_count) if v != child], size)
    ]


def pack_batch(names: Names, families: Sequence[Family]) -> tuple[Any, ...]:
    children, parents = zip(*families, strict=True)
    return names, np.array(children, np.int32), pack_parents(parents)


def fetch_fields(federation: Federation, request: FamilySumRequest) -> Floats:
    return request.decode_total(federation.fetch_totals([request])[0])


def _list_edges(column_count: int) -> list[Family]:
    """Return every family with each of its parents in turn as the last."""
    return [
        (child, (*(p for p in parents if p != last), last))
        for child, parents in list_families(column_count)
        for last in parents
    ]


def _compute_contrasts(families: Sequence[Family], values: Floats) -> Floats:
    """Return what each family adds to all its subfamilies, and the mean for each set of columns."""
    signs = [
        [
            (-1) ** len(subset) * (other == child and {*subset} <= {*parents})
            for other, subset in families
        ]
        for child, parents in families
    ]
    contrasts, members = signs @ values, [{child, *parents} for child, parents in families]
    return np.append(contrasts, np.equal.outer(members, members) @ contrasts)


def record_codebook(federation: Federation, names: Names) -> SiteSummaries:
    return describe_sites(federation, Settings(variables=(*names, OUTCOME)), None, pools_all=True)


@lru_cache(maxsize=1)
def _open_study(unrecorded: Federation, names: Names) -> Study:
    """Open one study for all releases of a trial. The codebook is a release of its own."""
    return Study(record_codebook(unrecorded, names), Settings(variables=(*names, OUTCOME)))


def record_scores(
    federation: RecordingFederation, names: Names, scorer: Scorer = Scorer.REFINED
) -> None:
    families = list_families(len(names))
    request = ScoreRequest(scorer, *pack_batch(names, families), includes_model_cost=True)
    costs = fetch_fields(federation, request)[:, 0]
    federation.record_value("contrasts", _compute_contrasts(families, costs))


def record_paper_scores(federation: RecordingFederation, names: Names) -> None:
    record_scores(federation, names, Scorer.PAPER)


def record_repeated_scores(federation: RecordingFederation, names: Names) -> None:
    """Average the noise out, by adding one or two irrelevant parents to each family in all ways."""
    families, columns = list_families(len(names)), (*names, *IRRELEVANT_COLUMNS)
    irrelevant = range(len(names), len(columns))
    additions = [*combinations(irrelevant, 1), *combinations(irrelevant, 2)]
    repeats = [(child, parents + added) for added in additions for child, parents in families]
    request = ScoreRequest(Scorer.REFINED, *pack_batch(columns, repeats))
    means = fetch_fields(federation, request)[:, 0].reshape(len(additions), -1).mean(axis=0)
    federation.features.clear()  # Single scores would only distract the classifier.
    federation.record_value("mean contrasts", _compute_contrasts(families, means))


def record_tests(federation: RecordingFederation, names: Names) -> None:
    edges = _list_edges(len(names))
    ends = [
        end for child, (*given, last) in edges for end in ((last, (*given,)), (child, (*given,)))
    ]
    residual_tests = (ResidualTestRequest(test, *pack_batch(names, ends)) for test in ResidualTest)
    federation.fetch_totals([IndependenceRequest(*pack_batch(names, edges)), *residual_tests])


def _pack_processes(names: Names) -> tuple[Any, ...]:
    """Select only the last column alone and the first on the others, because fits are slow."""
    families = [(len(names) - 1, ()), (0, ()), (0, tuple(range(1, len(names))))]
    return *pack_batch(names, families), np.ones(len(families), np.int32)


def record_gaussian_processes(federation: RecordingFederation, names: Names) -> None:
    likelihoods = fetch_fields(federation, GaussianProcessRequest(*_pack_processes(names)))[:, 0]
    federation.record_value("gain", likelihoods[2] - likelihoods[1])


def record_own_figures(federation: RecordingFederation, names: Names) -> None:
    """Query only the first site, which has the patient."""
    batch, site = pack_batch(names, _list_edges(len(names))), federation.sites[0]
    for scorer in Scorer:
        federation.send_requests({site: EdgeFiguresRequest(scorer, *batch)})
    last = pack_batch(names, [(len(names) - 1, ())])
    federation.send_requests({site: ResidualScaleRequest(*last, np.zeros(1, np.int32))})


def record_signed_tests(federation: RecordingFederation, names: Names) -> None:
    study = _open_study(federation.unrecorded, names)
    if builder := SignedTestBuilder.from_study(study):
        federation.fetch_totals([builder.build_request(_list_edges(len(study.variables)))])


def _build_models(federation: RecordingFederation, names: Names, has_products: bool) -> list[Model]:
    """Return a model of each column on the others."""
    terms: list[MainTerm] = [
        LevelTerm(v.name, v.levels[-1:]) if v.levels else NumericTerm(v.name, v.centre, v.spread)
        for v in map(_open_study(federation.unrecorded, names).get_entry, names)
    ]
    models = []
    for outcome in terms:
        others = [term for term in terms if term is not outcome]
        family = ModelFamily.LOGISTIC if isinstance(outcome, LevelTerm) else ModelFamily.LINEAR
        products = starmap(ProductTerm, combinations(others * has_products, 2))
        models.append(Model(family, outcome, (*others, *products)))
    return models


def record_regression(federation: RecordingFederation, names: Names) -> None:
    """Evaluate at zero coefficients, where the derivatives are plain counts and sums."""
    models = _build_models(federation, names, has_products=True)
    run_rounds(federation.fetch_totals, gather_rounds([*map(evaluate_model, models)]))


def record_chosen_coefficients(federation: RecordingFederation, names: Names) -> None:
    [model, *_] = _build_models(federation, names, has_products=False)
    means = fetch_mean_derivatives(federation, [model.outcome, *list_factors(model.terms)])
    federation.features.clear()  # Single responses would only distract the classifier.
    federation.record_value("mean derivatives", means)


def record_shifts(federation: RecordingFederation, names: Names) -> None:
    """Request the first site's deviations from models with zero coefficients."""
    models = _build_models(federation, names, has_products=False)
    pooled = tuple(PooledModel(FittedModel(model, (0.0,) * model.width)) for model in models)
    federation.send_requests({federation.sites[0]: DeviationRequest(pooled)})


def record_effect(federation: RecordingFederation, names: Names) -> None:
    """Run a whole job, with the first column as the treatment and the others as confounders."""
    settings = EffectSettings(
        treatment=names[0], outcome=OUTCOME, adjust=names[1:], variables=(*names, OUTCOME)
    )
    run_effect(federation, settings)


RELEASES = {
    "codebook": Release("Codebook", record_codebook),
    "scores": Release("Scores", record_scores),
    "repeats": Release("Repeated scores", record_repeated_scores),
    "paper": Release("Paper's scores", record_paper_scores),
    "tests": Release("Tests", record_tests),
    "processes": Release("Gaussian processes", record_gaussian_processes),
    "own_figures": Release("Own figures", record_own_figures),
    "signed": Release("Signed tests", record_signed_tests),
    "regression": Release("Regression", record_regression),
    "coefficients": Release("Chosen coefficients", record_chosen_coefficients),
    "shifts": Release("Shifts", record_shifts),
    "effect": Release("Effects", record_effect),
}

"""The policy check of a regression request, and the items that the quota counts for it."""

from collections.abc import Iterable

from orion_core.base.names import fold_name
from orion_core.messages.design import list_factors
from orion_core.messages.regression import Model
from orion_core.messages.survival import CurvesRequest, CurvesSupport
from orion_protos.v1.agent_pb2 import Refusal
from site_agent.policy.job_rules import JobPolicy, RefusalError

# On average over the models served. It covers ten iterations for each of 30 imputations.
EVALUATIONS_PER_MODEL = 300


def check_models(policy: JobPolicy, models: Iterable[Model]) -> None:
    """Require `release_regression`, and that `models` use only the job's variables.

    A column that is not allowlisted is no reason to refuse: the site lacks it, and adds zeros.
    """
    if not policy.config.release_regression:
        raise RefusalError(Refusal.RELEASE_REGRESSION)
    # A declared follow-up time belongs to its event column, so the job need not list it.
    times = policy.follow_up_times
    names = {name for model in models for name in _list_columns(model)}
    policy.check_columns((), (name for name in names if fold_name(name) not in times), 0)


def check_curves(policy: JobPolicy, request: CurvesRequest | CurvesSupport) -> None:
    """Require that the curves are those of the job's outcome, by its treatment."""
    job, hazard, propensity = policy.job, request.plan.hazard.model, request.plan.propensity.model
    for model, name in ((hazard, job.outcome), (propensity, job.treatment)):
        if fold_name(model.outcome.column) != fold_name(name):
            raise RefusalError(Refusal.JOB_TERMS)
    check_models(policy, [hazard, propensity])


def _list_columns(model: Model) -> set[str]:
    conditionals = model.imputation.conditionals if model.imputation else ()
    names = {*model.columns, *(factor.column for factor in list_factors(model.terms))}
    return names.union(*(_list_columns(conditional.model) for conditional in conditionals))


def identify_model(model: Model) -> str:
    """Return what makes a model distinct for the quota. Its imputations count as one model."""
    fields = model.family, model.outcome, model.terms, model.subset, sorted(model.columns)
    return ascii((*fields, bool(model.imputation)))

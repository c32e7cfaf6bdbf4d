"""The policy checks of an effect job's requests. JobPolicy has checked `release_effects`."""

from orion_core.base.names import fold_name
from orion_core.messages.cohort import Cohort, CohortModels
from orion_core.messages.effect import ClusteringRequest, SiteEffectRequest
from orion_protos.v1.agent_pb2 import Refusal
from site_agent.policy.job_rules import JobPolicy, RefusalError
from site_agent.policy.regression_rules import check_models


def check_cohort(policy: JobPolicy, cohort: Cohort) -> None:
    """Require the job's treatment and outcome, and only its variables."""
    _check_role(cohort.treatment.column, policy.job.treatment)
    _check_role(cohort.model.outcome.column, policy.job.outcome)
    table_one = cohort.build_outcome_model(cohort.variables, None)
    check_models(policy, [table_one, *cohort.model_support.models])


def check_cohort_models(policy: JobPolicy, models: CohortModels) -> None:
    check_cohort(policy, models.cohort)
    check_models(policy, [models.outcome_model, models.treatment_model])


def check_site_effect(policy: JobPolicy, request: SiteEffectRequest) -> None:
    for models in request.analyses:
        check_cohort_models(policy, models)


def check_clustering(policy: JobPolicy, request: ClusteringRequest) -> None:
    _check_role(request.treatment, policy.job.treatment)
    check_models(policy, [])
    policy.check_columns((), request.columns, 0)


def _check_role(requested: str, declared: str) -> None:
    if not declared or fold_name(requested) != fold_name(declared):
        raise RefusalError(Refusal.JOB_TERMS)

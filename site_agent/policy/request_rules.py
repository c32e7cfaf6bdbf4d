"""The policy check and the quota usage of each request type. An unlisted type is rejected."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from orion_core.base.arrays import Bools, Indices
from orion_core.base.names import fold_name
from orion_core.messages.attrition import AttritionRequest, AttritionSupport
from orion_core.messages.codebook import CodebookRequest, CodebookSupport, TableTagRequest
from orion_core.messages.cohort import CohortSupport
from orion_core.messages.describe import DescribeRequest, RoleColumns
from orion_core.messages.effect import (
    ArmMeansRequest,
    BalanceRequest,
    BaselineRequest,
    ClusteringRequest,
    CohortModelsRequest,
    SiteEffectRequest,
)
from orion_core.messages.federation import Request
from orion_core.messages.gaussian_process import GaussianProcessRequest
from orion_core.messages.independence import IndependenceRequest
from orion_core.messages.model_support import ModelSupport
from orion_core.messages.own_figures import EdgeFiguresRequest, ResidualScaleRequest
from orion_core.messages.regression import Model
from orion_core.messages.regression_sums import DerivativesRequest
from orion_core.messages.residuals import ResidualTestRequest
from orion_core.messages.score import (
    NO_PARENT,
    FamilyBatch,
    ScoreRequest,
    find_column_indices,
    validate_family_batch,
)
from orion_core.messages.shifts import DeviationRequest, PooledModelRequest, SiteFitRequest
from orion_core.messages.signed import PairCountSupport, SignedTestRequest
from orion_core.messages.survival import CurvesRequest, CurvesSupport, HazardTrendRequest
from orion_core.site.tables.table import Table
from orion_protos.v1.agent_pb2 import Refusal
from site_agent.policy import effect_rules
from site_agent.policy.job_rules import JobPolicy, RefusalError
from site_agent.policy.quota import CohortQuota, Keys, QuotaLedger, hash_families, hash_items
from site_agent.policy.regression_rules import (
    EVALUATIONS_PER_MODEL,
    check_curves,
    check_models,
    identify_model,
)
from site_agent.policy.usage import QuotaLimits

# The kind of a fit in stored ledgers. A score uses its Scorer, and a residual test its negated
# ResidualTest, so no Scorer may have one of these values.
_GAUSSIAN_PROCESS_KIND, _INDEPENDENCE_KIND, _SIGNED_TEST_KIND = 0, 3, 4


class QuotaUsage(NamedTuple):
    """The keys that a response would add to `ledger`, and the rule that limits them."""

    ledger: QuotaLedger
    new_keys: Keys
    needed: int
    remaining: int
    rule: Refusal.Rule.ValueType
    others: tuple[QuotaUsage, ...] = ()  # The same response's usage of other ledgers.

    def list_parts(self) -> list[QuotaUsage]:
        return [self, *self.others]


class QuotaMeter(NamedTuple):
    """Computes the usage of requests without recording it. A malformed batch raises InputError."""

    policy: JobPolicy
    table: Table
    quota: CohortQuota
    secret: bytes
    limits: QuotaLimits

    @property
    def remaining_fits(self) -> int:
        return self.limits.budget - len(self.quota.fits)

    def measure_job(self, _: DescribeRequest) -> QuotaUsage:
        """Admit a new job configuration only if the quota covers its estimated fits."""
        job, ledger = self.policy.job, self.quota.jobs
        configuration = (sorted(job.variables), job.resamples, job.outcome, *sorted(job.exclude))
        new_keys = ledger.find_new_keys(hash_items([configuration], self.secret))
        needed = len(new_keys) * self.policy.estimate_job_fits(self.table.column_indices)
        return QuotaUsage(ledger, new_keys, needed, self.remaining_fits, Refusal.BUDGET)

    def measure_scores(self, request: ScoreRequest) -> QuotaUsage:
        return self._measure_fits(self._hash_fits(request, int(request.scorer)))

    def measure_independence_tests(self, request: IndependenceRequest) -> QuotaUsage:
        return self._measure_fits(self._hash_fits(request, _INDEPENDENCE_KIND))

    def measure_signed_tests(self, request: SignedTestRequest) -> QuotaUsage:
        """Count a test once for each coding of its columns, of which the site must have all."""
        request.check_bounds(self.policy.config.max_parents)
        names = [*self.table.column_indices, *self.table.recorded.column_indices]
        is_absent = find_column_indices(request.columns, names) == NO_PARENT
        children, parents, is_absent[-1] = request.children, request.parents, False
        codings = list(map(ascii, request.pair_counts.codings))
        variants = np.zeros_like(children)
        keys = hash_families(codings, children, parents, _SIGNED_TEST_KIND, variants, self.secret)
        return self._measure_fits(keys[~is_absent[np.c_[children, parents]].any(axis=1)])

    def measure_gp_fits(self, request: GaussianProcessRequest) -> QuotaUsage:
        keys = self._hash_fits(request, _GAUSSIAN_PROCESS_KIND, request.is_log_scale)
        return self._measure_fits(keys)

    def measure_residual_tests(self, request: ResidualTestRequest) -> QuotaUsage:
        """Count a family once for each family that it is paired with."""
        kind = -int(request.test)
        keys, has_child = self._hash_local_families(request, kind)
        partners = keys.reshape(-1, 2)[:, ::-1].ravel()
        keys, _ = self._hash_local_families(request, kind, partners.astype(np.int32))
        return self._measure_fits(keys[has_child])

    def measure_own_figures(self, items: Iterable[object]) -> QuotaUsage:
        """Count each distinct item, which identifies one figure about this site alone."""
        limit = self.limits.site_figures_budget
        ledger, keys = self.quota.own_figures, hash_items(items, self.secret)
        return _measure_keys(ledger, keys, limit - len(ledger), Refusal.SITE_FIGURES_BUDGET)

    def measure_nothing(self, _: object) -> QuotaUsage:
        """Use no quota. This suits a support, whose total the coordinator cannot read."""
        return self._measure_fits(hash_items([], self.secret))

    def measure_deviations(self, request: DeviationRequest) -> QuotaUsage:
        return self.measure_own_figures(("deviations", pooled) for pooled in request.models)

    def measure_site_fits(self, request: SiteFitRequest) -> QuotaUsage:
        keys = hash_items(request.models, self.secret)
        ledger, limit = self.quota.site_fits, self.limits.sums_budget
        return _measure_keys(ledger, keys, limit - len(ledger), Refusal.SUMS_BUDGET)

    def measure_cohort(self, request: BaselineRequest) -> QuotaUsage:
        """Count each distinct cohort. Its counts are exact, and its means have keyed noise."""
        keys = hash_items([identify_model(request.cohort.model)], self.secret)
        ledger, limit = self.quota.effects, self.limits.effects_budget
        return _measure_keys(ledger, keys, limit - len(ledger), Refusal.EFFECTS_BUDGET)

    def measure_weighted_sums(self, request: CohortModelsRequest) -> QuotaUsage:
        arguments = type(request).__name__, request.models.digest
        return self.measure_model(request.models.outcome_model, arguments)

    def measure_site_effect(self, request: SiteEffectRequest) -> QuotaUsage:
        return self.measure_own_figures(("effect", models.digest) for models in request.analyses)

    def measure_edge_figures(self, request: EdgeFiguresRequest) -> QuotaUsage:
        keys = self._hash_fits(request, int(request.scorer))
        return self.measure_own_figures(("edge", key) for key in keys.tolist())

    def measure_residual_scales(self, request: ResidualScaleRequest) -> QuotaUsage:
        keys = self._hash_fits(request, _GAUSSIAN_PROCESS_KIND, request.is_log_scale)
        return self.measure_own_figures(("scale", key) for key in keys.tolist())

    def measure_derivatives(self, request: DerivativesRequest) -> QuotaUsage:
        return self.measure_model(request.model, request.coefficients.tolist())

    def measure_curves(self, request: CurvesRequest) -> QuotaUsage:
        """Count each grid of times as a model, since another grid reveals other event times."""
        plan = request.plan
        grid = plan.competing, plan.horizon, plan.end, plan.ticks, plan.targets_treated
        return self.measure_model(plan.hazard.model, plan, grid)

    def measure_model(self, model: Model, arguments: object, variant: object = ()) -> QuotaUsage:
        """Count `model` once, and bound the distinct `arguments` at which models are evaluated."""
        quota = self.quota
        if self.policy.job.treatment:
            ledger, rule = quota.effect_models, Refusal.EFFECTS_BUDGET
            remaining = self.limits.effects_budget - len(ledger)
        else:
            ledger, rule = quota.graph_models, Refusal.BUDGET
            remaining = self.remaining_fits - len(ledger)
        usage = _measure_keys(
            ledger, hash_items([(identify_model(model), variant)], self.secret), remaining, rule
        )
        model_count = len(quota.effect_models) + len(quota.graph_models) + usage.needed
        remaining = EVALUATIONS_PER_MODEL * model_count - len(quota.evaluations)
        keys = hash_items([(model, arguments)], self.secret)
        return usage._replace(others=(_measure_keys(quota.evaluations, keys, remaining, rule),))

    def _hash_fits(self, batch: FamilyBatch, kind: int, variants: Indices | None = None) -> Keys:
        """Return a key for each family whose child the site has."""
        keys, has_child = self._hash_local_families(batch, kind, variants)
        return keys[has_child]

    def _hash_local_families(
        self, batch: FamilyBatch, kind: int, variants: Indices | None = None
    ) -> tuple[Keys, Bools]:
        """Return each family's key without its absent parents, and whether the child is present."""
        validate_family_batch(batch, self.policy.config.max_parents)
        names = tuple(self.table.column_indices)
        indices = find_column_indices(batch.columns, names)
        children, parents = indices[batch.children], indices[batch.parents]
        variants = np.zeros_like(children) if variants is None else variants
        # An absent child indexes the spare name.
        keys = hash_families((*names, ""), children, parents, kind, variants, self.secret)
        return keys, children != NO_PARENT

    def _measure_fits(self, keys: Keys) -> QuotaUsage:
        return _measure_keys(self.quota.fits, keys, self.remaining_fits, Refusal.BUDGET)


def _measure_keys(
    ledger: QuotaLedger, keys: Keys, remaining: int, rule: Refusal.Rule.ValueType
) -> QuotaUsage:
    new_keys = ledger.find_new_keys(keys)
    return QuotaUsage(ledger, new_keys, len(new_keys), remaining, rule)


def _check_description(policy: JobPolicy, request: DescribeRequest) -> None:
    if request.with_values and policy.job.variables and not request.variables:
        raise RefusalError(Refusal.JOB_TERMS)
    if request.with_values and not set(policy.job.exclude) <= set(request.excluded):
        raise RefusalError(Refusal.JOB_TERMS)
    variables = set(request.variables).difference(request.excluded)
    _check_codebook_terms(policy, variables, request.roles)


def _check_attrition(policy: JobPolicy, _: object) -> None:
    """Approving the study allows its attrition table, which is the same in every request."""
    if policy.study is None:
        raise RefusalError(Refusal.JOB_TERMS)


def _check_codebook(policy: JobPolicy, request: CodebookRequest | CodebookSupport) -> None:
    _check_codebook_release(policy, request)
    _check_codebook_terms(policy, [query.name for query in request.queries], request.roles)


def _check_codebook_release(policy: JobPolicy, _: object) -> None:
    if not policy.config.release_codebook:
        raise RefusalError(Refusal.RELEASE_CODEBOOK)


def _check_codebook_terms(policy: JobPolicy, names: Iterable[str], roles: RoleColumns) -> None:
    """Only an effect has roles. A declared follow-up time need not be among its variables."""
    job = policy.job
    if roles.names and not (job.treatment and fold_name(roles.outcome) == fold_name(job.outcome)):
        raise RefusalError(Refusal.JOB_TERMS)
    times = policy.follow_up_times
    policy.check_columns((), (n for n in (*names, *roles.names) if fold_name(n) not in times), 0)


def _check_scores(policy: JobPolicy, request: ScoreRequest) -> None:
    policy.check_batch(request)
    if request.includes_model_cost and not policy.job.resamples:
        raise RefusalError(Refusal.JOB_TERMS)


def _check_signed_tests(policy: JobPolicy, request: SignedTestRequest | PairCountSupport) -> None:
    if not policy.config.release_regression:
        raise RefusalError(Refusal.RELEASE_REGRESSION)
    if isinstance(request, SignedTestRequest):
        policy.check_batch(request)
    else:
        policy.check_columns((), (coding.name for coding in request.codings), 0)


def _check_gaussian_process(policy: JobPolicy, request: FamilyBatch) -> None:
    policy.check_batch(request)
    if policy.job.treatment or not policy.job.outcome:
        raise RefusalError(Refusal.JOB_TERMS)


def _check_pooled_models(policy: JobPolicy, request: PooledModelRequest) -> None:
    check_models(policy, [pooled.fit.model for pooled in request.models])
    if policy.job.treatment:
        raise RefusalError(Refusal.JOB_TERMS)


def _check_site_fits(policy: JobPolicy, request: SiteFitRequest) -> None:
    if not policy.config.release_sums:
        raise RefusalError(Refusal.RELEASE_SUMS)
    _check_pooled_models(policy, request)


class RequestRules(NamedTuple):
    """`check_policy` runs before approval, and must not need the data."""

    check_policy: Callable[[JobPolicy, Any], None]
    measure_usage: Callable[[QuotaMeter, Any], QuotaUsage]


REQUEST_RULES: Mapping[type[Request[Any]], RequestRules] = {
    DescribeRequest: RequestRules(_check_description, QuotaMeter.measure_job),
    # Their noise is keyed on the exact figures, so further requests reveal nothing new.
    CodebookRequest: RequestRules(_check_codebook, QuotaMeter.measure_nothing),
    CodebookSupport: RequestRules(_check_codebook, QuotaMeter.measure_nothing),
    AttritionRequest: RequestRules(_check_attrition, QuotaMeter.measure_nothing),
    AttritionSupport: RequestRules(_check_attrition, QuotaMeter.measure_nothing),
    TableTagRequest: RequestRules(_check_codebook_release, QuotaMeter.measure_nothing),
    DerivativesRequest: RequestRules(
        lambda policy, request: check_models(policy, [request.model]),
        QuotaMeter.measure_derivatives,
    ),
    HazardTrendRequest: RequestRules(
        lambda policy, request: check_models(policy, [request.fitted.model]),
        lambda meter, request: meter.measure_model(request.fitted.model, request.fitted),
    ),
    CurvesRequest: RequestRules(check_curves, QuotaMeter.measure_curves),
    CurvesSupport: RequestRules(check_curves, QuotaMeter.measure_nothing),
    ModelSupport: RequestRules(
        lambda policy, request: check_models(policy, request.models), QuotaMeter.measure_nothing
    ),
    ScoreRequest: RequestRules(_check_scores, QuotaMeter.measure_scores),
    SignedTestRequest: RequestRules(_check_signed_tests, QuotaMeter.measure_signed_tests),
    PairCountSupport: RequestRules(_check_signed_tests, QuotaMeter.measure_nothing),
    EdgeFiguresRequest: RequestRules(JobPolicy.check_batch, QuotaMeter.measure_edge_figures),
    ResidualScaleRequest: RequestRules(_check_gaussian_process, QuotaMeter.measure_residual_scales),
    IndependenceRequest: RequestRules(JobPolicy.check_batch, QuotaMeter.measure_independence_tests),
    ResidualTestRequest: RequestRules(JobPolicy.check_batch, QuotaMeter.measure_residual_tests),
    GaussianProcessRequest: RequestRules(_check_gaussian_process, QuotaMeter.measure_gp_fits),
    DeviationRequest: RequestRules(_check_pooled_models, QuotaMeter.measure_deviations),
    SiteFitRequest: RequestRules(_check_site_fits, QuotaMeter.measure_site_fits),
    CohortSupport: RequestRules(
        lambda policy, request: effect_rules.check_cohort(policy, request.cohort),
        QuotaMeter.measure_nothing,
    ),
    BaselineRequest: RequestRules(
        lambda policy, request: effect_rules.check_cohort(policy, request.cohort),
        QuotaMeter.measure_cohort,
    ),
    **dict.fromkeys(
        (BalanceRequest, ArmMeansRequest),
        RequestRules(
            lambda policy, request: effect_rules.check_cohort_models(policy, request.models),
            QuotaMeter.measure_weighted_sums,
        ),
    ),
    ClusteringRequest: RequestRules(effect_rules.check_clustering, QuotaMeter.measure_nothing),
    SiteEffectRequest: RequestRules(effect_rules.check_site_effect, QuotaMeter.measure_site_effect),
}

"""A site's shares of the totals of an effect job, other than those of its regressions."""

from dataclasses import dataclass, replace

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.messages.aggregation import encode_fixed_point
from orion_core.messages.cohort import Cohort, CohortModels
from orion_core.messages.design import LevelTerm
from orion_core.messages.effect import (
    ArmMeansRequest,
    BaselineRequest,
    ClusteringRequest,
    CohortModelsRequest,
    EffectSumRequest,
    OverlapSums,
    SiteEffectRequest,
    SiteEffectResponse,
)
from orion_core.site.effects import baseline
from orion_core.site.effects.clustering import compute_clustering_share
from orion_core.site.effects.models import SiteModels, load_models
from orion_core.site.effects.own_estimates import estimate_own_effects
from orion_core.site.effects.protection import sum_with_noise
from orion_core.site.effects.weighting import WeightedCohort
from orion_core.site.regression.handler import RegressionHandler
from orion_core.site.shares import ShareContext

# The noise, in influential patients. Sums of weights follow from the covariates alone, so they can
# reveal the size of a small cell. Scores and clusters also vary with the outcomes.
_WEIGHT_NOISE, _SCORE_NOISE = 1.5, 0.5


@dataclass(frozen=True)
class EffectHandler:
    site: str
    regression: RegressionHandler

    def count_support(self, cohort: Cohort) -> Ints:
        """Return the counts of a CohortSupport."""
        counts = baseline.count_cohort(cohort, self.regression.load_rows(cohort.model))
        support = cohort.model_support
        return (
            np.concatenate([counts, self.regression.count_support(support)])
            if support.models
            else counts
        )

    def estimate_own_effects(
        self, request: SiteEffectRequest, context: ShareContext
    ) -> SiteEffectResponse:
        """Bound the models by the site's own counts, since no total is involved."""

        def load_own_models(models: CohortModels) -> SiteModels | None:
            counts = self.count_support(models.cohort)[models.cohort.total_length :]
            return load_models(models, self.regression, counts, context, may_shrink=False)

        return estimate_own_effects(request, self.regression.load_rows, load_own_models, context)

    def compute_share(self, request: EffectSumRequest, context: ShareContext) -> Ints:
        if isinstance(request, ClusteringRequest):
            return compute_clustering_share(request, self.regression.columns, context)
        assert isinstance(request, BaselineRequest | CohortModelsRequest)
        assert context.support is not None
        cohort = request.support.cohort
        cohort_counts, model_counts = np.split(context.support, [cohort.total_length])
        rows, context = (
            self.regression.load_rows(cohort.model),
            replace(context, support=cohort_counts),
        )
        if isinstance(request, BaselineRequest):
            return baseline.compute_baseline_share(request, rows, context, self.site)
        if len(rows) and not baseline.check_cohort(cohort, context):
            loaded = load_models(
                request.models, self.regression, model_counts, context, may_shrink=True
            )
            if loaded:
                weighted = WeightedCohort(loaded, context)
                return encode_fixed_point(self._sum_weighted_rows(request, weighted, context))
        return np.zeros(request.total_length, np.int64)

    @staticmethod
    def _sum_weighted_rows(
        request: CohortModelsRequest, weighted: WeightedCohort, context: ShareContext
    ) -> Floats:
        models = request.models
        digest = models.digest if context.noise else b""

        def sum_terms(part: str, terms: Floats, patient_count: float = _WEIGHT_NOISE) -> Floats:
            keys = (part, models.cohort.role_columns), (part, digest)
            return sum_with_noise(terms, context, models.cohort.model.columns, keys, patient_count)

        if isinstance(request, ArmMeansRequest):
            terms, products = weighted.compute_arm_means()
            product_noise = _SCORE_NOISE if models.cohort.model.cluster else _WEIGHT_NOISE
            parts = [
                sum_terms("weights", terms[:2]),
                sum_terms("scores", terms[2:], _SCORE_NOISE),
                sum_terms("products", products, product_noise),
            ]
            return np.concatenate(parts)
        overlap = OverlapSums(*sum_terms("overlap", weighted.compute_overlap()))
        balance = sum_terms("balance", weighted.compute_balance()).reshape(-1, 2)
        balance[1:][_find_withheld_columns(models.cohort, context)] = 0
        return np.concatenate([overlap, balance.ravel()])


def _find_withheld_columns(cohort: Cohort, context: ShareContext) -> Bools:
    """Mark each design column of `cohort.variables` whose entry in Table 1 is withheld."""
    assert context.support is not None
    flags = cohort.split_counts(baseline.find_withheld_counts(cohort, context)).variables
    columns = [np.zeros(0, bool)]
    for term, is_withheld, cells in zip(
        cohort.variables, flags, cohort.split_counts(context.support).variables, strict=True
    ):
        if isinstance(term, LevelTerm):
            columns.append(is_withheld[: term.width, 0])
        else:
            columns.append(
                np.full(term.width, not baseline.has_moments(cohort, term, cells, context))
            )
    return np.concatenate(columns)

"""All the pooled analyses of an effect job, which share their round trips."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from orion_core.analysis.codebook.variables import Variable
from orion_core.analysis.regression.rounds import Rounds, gather_rounds
from orion_core.analysis.study import Study
from orion_core.analysis.tasks.effect.analysis import AnalysisDesign, CohortAnalysis, analyse_cohort
from orion_core.analysis.tasks.effect.dose_response import estimate_dose_response
from orion_core.analysis.tasks.effect.estimand import EffectRoles
from orion_core.analysis.tasks.effect.imputation import (
    MAX_PILOT_VARIANCE_FRACTION,
    PILOT_IMPUTATION_COUNT,
    compute_imputed_fraction,
    draw_imputations,
)
from orion_core.analysis.tasks.effect.plan import AdjustmentPlan
from orion_core.analysis.tasks.effect.screening import Association
from orion_core.analysis.tasks.effect.survival import SurvivalDesign
from orion_core.analysis.tasks.effect.terms import (
    MAX_COVARIATE_COLUMNS,
    MIN_SIZE_PER_INTERACTION,
    build_main_term,
    build_table_term,
    count_columns,
    select_covariate_terms,
)
from orion_core.base.constants import TargetPopulation
from orion_core.base.settings import EffectSettings
from orion_core.messages.cohort import Cohort
from orion_core.messages.design import LevelTerm, ProductTerm, Term
from orion_core.messages.regression import Imputation, Intercept, ModelFamily
from orion_core.results.effect import DoseResponse

# A risk is bounded, so its slope in a treatment with a longer tail would depend on that tail alone.
_MAX_LINEAR_RISK_DEVIATIONS = 6


@dataclass(frozen=True)
class EffectAnalyses:
    """The first of `adjusted` and of `crude` is the main model, and they are equal if unadjusted.

    A numeric treatment and a binary outcome have a second one, which is linear in the risk.
    `alternative` also adjusts for the omitted instruments. `unimputed` has the incomplete
    confounders for which no imputation model has a fit.
    """

    adjusted: list[CohortAnalysis]
    crude: list[CohortAnalysis]
    subgroups: dict[str, CohortAnalysis]
    alternative: CohortAnalysis | None
    dose_response: DoseResponse | None
    imputed: list[str]
    unimputed: list[str]

    @property
    def main(self) -> CohortAnalysis:
        return self.adjusted[0]


@dataclass(frozen=True)
class AnalysisPlanner:
    """`cohort` is that of the crude analysis, which includes the sites that lack a confounder."""

    study: Study
    roles: EffectRoles
    settings: EffectSettings
    plan: AdjustmentPlan
    cohort: Cohort

    def run_analyses(self) -> Rounds[EffectAnalyses]:
        """Impute any missing confounders, and fit every model."""
        model = replace(self.cohort.model, measured=self.plan.measured)
        cohort = replace(self.cohort, model=model)
        imputations = yield from self._impute_confounders(cohort)
        analyses = yield from self._analyse_cohorts(cohort, imputations[:PILOT_IMPUTATION_COUNT])
        if analyses.main.fits.imputation_variance_fraction > MAX_PILOT_VARIANCE_FRACTION:
            return (yield from self._analyse_cohorts(cohort, imputations))
        return analyses

    def _analyse_cohorts(
        self, cohort: Cohort, imputations: Sequence[Imputation]
    ) -> Rounds[EffectAnalyses]:
        study, plan, names = self.study, self.plan, self.plan.adjusted_for
        variables = tuple(build_table_term(study.get_entry(n)) for n in plan.table_one_variables)
        main = self._design_analysis(replace(cohort, variables=variables), names, imputations)
        subgroups = {}
        if self.roles.by:
            by = study.get_entry(self.roles.by)
            others = [name for name in names if name != by.name]
            for level, share in zip(by.levels, by.level_shares, strict=True):
                subset = *cohort.model.subset, LevelTerm(by.name, (level,))
                subgroup = replace(cohort, model=replace(cohort.model, subset=subset))
                subgroups[level] = self._design_analysis(subgroup, others, imputations, share)
        extended = [*names, *plan.omitted_instruments] if self.settings.adjust is None else names
        dose = study.get_entry(self.roles.treatment)
        designs = [
            _add_risk_design(main, dose),
            _add_risk_design(self._design_analysis(self.cohort, [], ()), dose) if names else [],
            list(subgroups.values()),
            [self._design_analysis(cohort, extended, imputations)] if extended != names else [],
        ]
        computations: list[Rounds[Any]] = [gather_rounds(map(analyse_cohort, d)) for d in designs]
        computations.append(estimate_dose_response(main, dose))
        adjusted, crude, levels, alternatives, curve = yield from gather_rounds(computations)
        if names and not adjusted[0].weighting.has_overlap:
            curve = None
        conditionals = imputations[0].conditionals if imputations else ()
        imputed = list(dict.fromkeys(c.model.outcome.column for c in conditionals))
        return EffectAnalyses(
            adjusted,
            crude or adjusted,
            dict(zip(subgroups, levels, strict=True)),
            next(iter(alternatives), None),
            curve,
            imputed,
            [name for name in self._incomplete if name not in imputed],
        )

    @property
    def _incomplete(self) -> dict[str, float]:
        """The imputed fraction of each confounder that has one.

        In a trial, a missing predictor counts as its median (White and Thompson, 2005).
        """
        variables = map(self.study.get_entry, self.plan.measured)
        fractions = {v.name: compute_imputed_fraction(self.study, v) for v in variables}
        return {name: fraction for name, fraction in fractions.items() if fraction}

    def _impute_confounders(self, cohort: Cohort) -> Rounds[list[Imputation]]:
        if not (incomplete := list(map(self.study.get_entry, self._incomplete))):
            return []
        tests, by = self.plan.screening.associations, self.roles.by
        ranked = sorted(self.plan.adjusted_for, key=lambda n: tests.get(n, Association()).log_p)
        names = list(dict.fromkeys([*filter(None, [by]), *ranked]))
        terms = self._select_terms(names, min(v.rough_observed_count for v in incomplete))
        if by:
            terms.append(ProductTerm(cohort.treatment, build_main_term(self.study.get_entry(by))))
        return (
            yield from draw_imputations(self.study, cohort, incomplete, terms, self.roles.competing)
        )

    def _design_analysis(
        self,
        cohort: Cohort,
        names: Sequence[str],
        imputations: Sequence[Imputation],
        row_share: float = 1.0,
    ) -> AnalysisDesign:
        """Return the models of `cohort`, which has `row_share` of the patients."""
        outcome_size = row_share * self._estimate_size(self.roles.outcome, self.roles.event)
        treatment_size = row_share * self._estimate_size(self.roles.treatment, self.roles.treated)
        terms = self._select_terms(names, outcome_size)
        mains = (build_main_term(self.study.get_entry(name)) for name in names)
        interactions = [ProductTerm(cohort.treatment, term) for term in mains]
        column_count = count_columns([*terms, *interactions])
        is_flexible = min(outcome_size, treatment_size) >= MIN_SIZE_PER_INTERACTION * column_count
        is_flexible &= column_count <= MAX_COVARIATE_COLUMNS
        is_flexible &= cohort.has_arm_means and not self.settings.linear
        return AnalysisDesign(
            cohort,
            self.study.sites,
            tuple(terms),
            tuple(self._select_terms(names, treatment_size)),
            tuple(interactions) if is_flexible else (),
            tuple(imputations) if names and imputations else (None,),
            self.settings.estimand is TargetPopulation.TREATED,
            self._design_survival(),
        )

    def _design_survival(self) -> SurvivalDesign | None:
        if not self.roles.time:
            return None
        time, settings = self.study.get_entry(self.roles.time), self.settings
        is_among_treated = settings.estimand is TargetPopulation.TREATED
        return SurvivalDesign.from_time(
            time, self.roles.competing, settings.horizon, is_among_treated
        )

    def _estimate_size(self, name: str, level: str | None) -> float:
        """Return about how many patients inform a model of a variable: those at its rarer side."""
        variable = self.study.get_entry(name)
        if level not in variable.levels:
            return variable.rough_observed_count
        share = variable.level_shares[variable.levels.index(level)]
        is_hazard = name == self.roles.outcome and self.roles.time
        return variable.rough_observed_count * (share if is_hazard else min(share, 1 - share))

    def _select_terms(self, names: Sequence[str], sample_size: float) -> list[Term]:
        screening, variables = self.plan.screening, list(map(self.study.get_entry, names))
        curved = {name for name, test in screening.associations.items() if test.is_curved}
        size = 0 if self.settings.linear else sample_size
        return select_covariate_terms(variables, curved, self._incomplete, screening.products, size)


def _add_risk_design(design: AnalysisDesign, treatment: Variable) -> list[AnalysisDesign]:
    """Return `design`, and a linear probability model if it has a slope on the log odds only."""
    model = design.cohort.model
    if design.cohort.arm_count == 2 or model.family is not ModelFamily.LOGISTIC:
        return [design]
    tail = max((abs(value - treatment.centre) for value in treatment.quantiles), default=0)
    if tail > _MAX_LINEAR_RISK_DEVIATIONS * treatment.spread:
        return [design]
    linear = replace(model, family=ModelFamily.LINEAR, intercept=Intercept.PROFILED, is_robust=True)
    return [design, replace(design, cohort=Cohort(linear, design.cohort.control))]

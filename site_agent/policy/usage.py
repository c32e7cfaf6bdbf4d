"""The size of each quota, and how much of it is left."""

from pathlib import Path
from typing import NamedTuple, Self

from orion_core.base.settings import CausesSettings
from orion_core.messages.limits import estimate_causes_fits
from site_agent.config import SiteConfig
from site_agent.policy.lineage import DatasetLineage
from site_agent.policy.quota import count_ledger_keys

# The default quota allows one job per ROWS_PER_JOB rows. At the maximum, its ledger takes 400 MB.
ROWS_PER_JOB, MAX_DEFAULT_FITS = 5, 50_000_000
# A quota that is renewed allows at least this many jobs on all columns for each day of its period.
MIN_JOBS_PER_DAY = 2
LOW_QUOTA_PERCENT = 20


class QuotaLimits(NamedTuple):
    """The number of distinct items that each config key allows."""

    budget: int
    effects_budget: int
    site_figures_budget: int
    sums_budget: int
    effect_cohorts: int  # `effects_budget` itself, which is not multiplied by the columns.

    @classmethod
    def from_config(cls, config: SiteConfig, row_count: int, column_count: int) -> Self:
        # A small site's fits rest on the group's rows, of which there are at least `min_rows`.
        job_count = max(row_count, config.min_rows) // ROWS_PER_JOB
        job_count = max(job_count, round(MIN_JOBS_PER_DAY * (config.budget_renewal_days or 0)))
        job_fits = estimate_causes_fits(column_count, CausesSettings(outcome="any"))
        fits = (
            min(job_fits * job_count, MAX_DEFAULT_FITS) if config.budget is None else config.budget
        )
        per_column = config.effects_budget, config.site_figures_budget, config.sums_budget
        models, own_figures, site_fits = (quota * column_count for quota in per_column)
        return cls(fits, models, own_figures, site_fits, config.effects_budget)

    @classmethod
    def from_lineage(cls, config: SiteConfig, dataset: str, lineage: DatasetLineage) -> Self:
        """Allowlisting fewer columns than an earlier table had does not shrink the quotas."""
        column_count = max(len(config.datasets[dataset].columns), lineage.max_column_count)
        return cls.from_config(config, lineage.sketch.row_count, column_count)

    def compute_percent_left(self, directory: Path, quota_name: str) -> dict[str, int]:
        """Return the whole percentage that is left of each nonzero quota, by config key."""
        left: dict[str, int] = {}
        for key, limit, suffixes in (
            ("budget", self.budget, ("fits", "graph-models")),
            ("effects_budget", self.effects_budget, ("effect-models",)),
            ("effects_budget", self.effect_cohorts, ("effects",)),
            ("site_figures_budget", self.site_figures_budget, ("own",)),
            ("sums_budget", self.sums_budget, ("sums",)),
        ):
            used = sum(count_ledger_keys(directory / f"{quota_name}.{s}") for s in suffixes)
            if limit:
                left[key] = min(100 * max(limit - used, 0) // limit, left.get(key, 100))
        return left

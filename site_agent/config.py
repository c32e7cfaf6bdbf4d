"""A site's config, which holds its entire policy. The coordinator cannot read or change it."""

from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from orion_core.base.config_file import ConfigFile
from orion_core.base.constants import MIN_ROWS
from orion_core.base.declarations import Declarations
from orion_core.messages.limits import MAX_PARENTS, EffectLimits, SiteLimits
from orion_core.site.tables.sources.database import SqlSource, is_url

ANY_ANALYST = "*"
DEFAULT_DATASET = "main"
DEFAULT_RENEWAL_DAYS = 30
# `orion site join` turns these on. They are off if absent, so that an upgrade widens no release.
DEFAULT_RELEASES = {
    "pool_small_counts": "among three or more sites, minimum counts apply to the total",
    "release_codebook": "each variable's common labels, and its rough centre and spread",
    "release_regression": "masked shares of pooled regressions",
    "release_effects": "effects, with a pooled Table 1 and this site's own rounded estimate",
}

Address = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.:\[\]-]+:\d{1,5}$")]

_DEFAULTS = SiteLimits()


class DatasetConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    source: str | SqlSource
    columns: tuple[str, ...] = ()
    date_columns: tuple[str, ...] = ()
    declarations: Declarations = Declarations()
    scheduler: str | None = None

    def resolve_source(self, directory: Path) -> Path | SqlSource:
        source = self.source
        return source if isinstance(source, SqlSource) else _parse_source(source, directory)


@cache
def _parse_source(source: str, directory: Path) -> Path | SqlSource:
    return (
        SqlSource.from_string(source) if is_url(source) else directory / Path(source).expanduser()
    )


class SiteConfig(ConfigFile):
    """This site's ORION policy. Only you can change it. A running agent applies changes at once."""

    coordinator: tuple[Address, ...] = Field(
        min_length=1, description="The addresses to try, in order. The agent opens no inbound port."
    )
    proxy: str | None = Field(
        default=None,
        pattern=r"^http://[^\s/]+/?$",
        description="An HTTP CONNECT proxy to connect through, as http://[user:password@]host:port.",
    )
    datasets: dict[str, DatasetConfig] = Field(
        default={},
        description="The datasets that this site serves, by name. Each dataset has:\n"
        "  source: a file, relative to this one, or a mapping of url, table and password_env\n"
        "  columns: the allowlist of columns. REVIEW THIS LIST. The patient key and the visit "
        "column are also read, to count each patient once, but are never released\n"
        "  date_columns: the dates from which a study that you approve may derive numbers, such "
        "as an age. The dates themselves are never released\n"
        "  declarations (optional): rename, types, missing, patient and more, as in docs/data.md\n"
        "  scheduler (optional): a Dask cluster inside this site, whose workers will see rows",
    )
    analysts: tuple[str, ...] = Field(
        default=(),
        description='The allowlist of analysts, by the name on their token. "*" allows everyone '
        "whom the coordinator's admin grants access to this site. REVIEW THIS LIST",
    )
    paused: bool = Field(default=False, description="Refuse every request, even of a running job.")
    approve_jobs: bool = Field(
        default=False, description="Hold each job until someone runs `orion site approve`."
    )
    approve_groups: bool = Field(
        default=True,
        description="Contribute only to the totals of the site's first group of sites, and of "
        "groups that `orion site approve` accepts. The difference between two groups' totals "
        "reveals the sites that are in only one.",
    )
    min_rows: int = Field(
        default=50,
        ge=MIN_ROWS,
        description="A site with fewer rows releases no figure of its own, and refuses jobs "
        "unless pool_small_counts applies. Two versions of a table are served only if they differ "
        "by this many rows, or by half as many if the table is small.",
    )
    min_category: int = Field(
        default=_DEFAULTS.min_category,
        ge=1,
        description="A category with fewer rows is never modelled as a separate level, and a cell "
        "with fewer rows, observed and expected, is sparse.",
    )
    mask_small_counts: bool = Field(
        default=True,
        description="Apply disclosure control to every release: counts below min_category are "
        "withheld, fits avoid sparse cells and outlying patients, and figures carry noise or are "
        "rounded. With false, the site's figures are as exact as those of a local run.",
    )
    pool_small_counts: bool = Field(
        default=False,
        description="In a group of three or more sites, apply min_rows and min_category to the "
        "group's total. A site below min_rows then contributes to totals, and releases nothing of "
        "its own. It is off if this key is absent.",
    )
    release_codebook: bool = Field(
        default=False,
        description="Release each variable's common labels and rough centre and spread, with "
        "which jobs compare the sites' coding. It is off if this key is absent.",
    )
    release_regression: bool = Field(
        default=False,
        description="Contribute to pooled regressions, which give effects, and the signs, "
        "strengths, curves and shifts of a graph. It is off if this key is absent.",
    )
    max_parents: int = Field(
        default=_DEFAULTS.max_parents, ge=1, le=MAX_PARENTS, description="Maximum parents per fit."
    )
    terms_per_row: float = Field(
        default=_DEFAULTS.terms_per_row,
        gt=0,
        le=1,
        description="Maximum model terms per row, so that no fit can reproduce single patients.",
    )
    budget: int | None = Field(
        default=None,
        ge=0,
        description="The quota of distinct fits for these patients, across jobs, restarts and "
        "changes of limits. It is not a differential-privacy budget. Repeats on the same version "
        "of the table are not counted. A graph job needs up to 16 x variables², and up to four "
        "times that with resamples. null allows one such job per 5 rows, and at least two for each "
        "day of budget_renewal_days.",
    )
    budget_renewal_days: float | None = Field(
        default=None,
        gt=0,
        le=3660,
        description="Renew every quota at this interval. If this key is absent or null, quotas are "
        "renewed only when most patients are new.",
    )
    site_figures_budget: int = Field(
        default=600,
        ge=0,
        description="The quota of distinct figures about this site alone, per allowlisted column. "
        "Its own graph, shifts and estimates need about 5 per variable and job. When it is "
        "exhausted, the site still contributes to totals.",
    )
    release_sums: bool = Field(
        default=False,
        description="Also release this site's own curves for the edges of a job's final graph, as "
        "noisy coefficients. The pooled curves and the shifts do not need them.",
    )
    sums_budget: int = Field(
        default=20,
        ge=0,
        description="The quota of distinct fits for the site's own curves, per allowlisted column. "
        "A job needs about one per variable. When it is exhausted, jobs continue without them.",
    )
    min_rows_per_basis: int = Field(
        default=_DEFAULTS.min_rows_per_basis,
        ge=1,
        description="Minimum rows at a level, or events, behind one of this site's own curves.",
    )
    release_effects: bool = Field(
        default=False,
        description="Also serve jobs that estimate a treatment effect, which need release_codebook "
        "and release_regression too. This releases the site's own rounded estimate, and adds to "
        "the totals of each arm's size, its event count and a Table 1: read docs/privacy.md first. "
        "It is off if this key is absent. REVIEW THIS",
    )
    effects_budget: int = Field(
        default=200,
        ge=0,
        description="The quota of distinct cohorts in effect jobs, of which a job needs one or "
        "two, and one per subgroup. It also allows this many regression models per allowlisted "
        "column. Repeats on the same version of the table are not counted.",
    )
    min_arm_rows: int = Field(
        default=10,
        ge=2,
        description="Withhold an effect if an arm has fewer rows. For a pooled effect under "
        "pool_small_counts, this and min_effect_cell apply to the group's total.",
    )
    min_effect_cell: int = Field(
        default=_DEFAULTS.min_category,
        ge=1,
        description="Withhold an effect if an arm has fewer rows with, or without, the event. "
        "With mask_small_counts false, a count of 0 is allowed, so 1 disables this rule.",
    )
    threads: int | None = Field(
        default=None, ge=1, description="Maximum cores for fits. null uses all cores."
    )
    seed: int = Field(
        ge=0,
        description="Keys the noise and seeds resampling. Keep it secret, and leave it unchanged: "
        "with a new seed, repeated jobs could average the noise.",
    )

    def resolve_dataset_name(self, name: str | None) -> str | None:
        """Return `name`, or the only dataset's if it is empty. Return None if there is no match."""
        if not name and len(self.datasets) == 1:
            return next(iter(self.datasets))
        return name if name and name in self.datasets else None

    @property
    def limits(self) -> SiteLimits:
        return SiteLimits(
            min_rows=self.min_rows,
            min_category=self.min_category,
            max_parents=self.max_parents,
            terms_per_row=self.terms_per_row,
            controls_disclosure=self.mask_small_counts,
            pools_small_counts=self.pool_small_counts,
            releases_codebook=self.release_codebook,
            releases_regression=self.release_regression,
            releases_sums=self.release_sums,
            min_rows_per_basis=self.min_rows_per_basis,
            effects=EffectLimits(self.min_arm_rows, self.min_effect_cell),
        )

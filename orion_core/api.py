"""The library's entry points. This is the only module that connects the analysis to local sites."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from orion_core.analysis.codebook.opening import open_study
from orion_core.analysis.structure.order_search import warm_up_search
from orion_core.analysis.study import Study
from orion_core.analysis.tasks.causes.run import run_causes
from orion_core.analysis.tasks.codebook import run_codebook
from orion_core.analysis.tasks.discover import run_discovery
from orion_core.base.blas import single_threaded_blas
from orion_core.base.constants import DEFAULT_SIGNIFICANCE, Method, TargetPopulation
from orion_core.base.declarations import Declarations
from orion_core.base.errors import InputError
from orion_core.base.files import FilePath
from orion_core.base.progress import ProgressCallback
from orion_core.base.settings import (
    CausesSettings,
    CodebookSettings,
    EffectSettings,
    KnowledgeSource,
    Settings,
    StudySource,
)
from orion_core.base.study import StudyDefinition
from orion_core.messages.limits import DEFAULT_POLICY, SiteLimits
from orion_core.results.causes import CausesResult
from orion_core.results.codebook import CodebookResult
from orion_core.results.discovery import Result
from orion_core.results.effect import EffectResult
from orion_core.site.federation import LocalFederation
from orion_core.site.tables.reader import read_sites
from orion_core.site.tables.table import Table
from orion_core.site.warmup import warm_up_kernels
lazy from orion_core.analysis.tasks.effect.run import run_effect  # imports SciPy

DeclarationsSource = Declarations | Mapping[str, Any] | FilePath | None


def discover(
    tables: Any,
    *,
    method: Method | str = Method.REFINED,
    study: StudySource = None,
    knowledge: KnowledgeSource = None,
    variables: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    stability: int = 0,
    seed: int = 0,
    site_column: str | None = None,
    declarations: DeclarationsSource = None,
    scheduler: str | None = None,
    default_policy: bool = False,
    on_progress: ProgressCallback | None = None,
) -> Result:
    """Estimate the global causal graph, each site's graph and the intervention targets.

    Args:
        tables: A mapping from site names to pandas or Polars frames, paths or SQL sources. A
            file, a directory, a list of paths or a single frame is also accepted.
        method: "refined", or "paper" for ORION as published.
        study: The data dictionary, the cohort and each site's mapping to them, or a study file.
        knowledge: Tiers, required and forbidden edges and roots, or a YAML or JSON file of them.
        variables: The columns to analyse. By default, all usable columns.
        exclude: The columns to exclude.
        stability: The number of resamples from which to estimate selection frequencies.
        seed: The random seed of the resamples. Everything else is deterministic.
        site_column: The column that splits one table into sites.
        declarations: Renamings, types and missing-value codes, or a file of them.
        scheduler: The address of a Dask scheduler to run the fits on.
        default_policy: Release only what agents with the default policy would, to rehearse a
            federated job. The noise on their responses is keyed on `seed`.
        on_progress: Called before each round of fits.

    Raises:
        InputError: If a table or argument is invalid. The message names the site and column.
    """
    settings = Settings.from_arguments(
        knowledge, study, method=method, variables=variables, exclude=exclude, stability=stability
    )
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"`seed` must be a non-negative integer, not {seed!r}.")
    sites = _load_sites(tables, site_column, declarations, settings.study)
    with LocalFederation(sites, _get_limits(default_policy), int(seed), scheduler) as federation:
        return run_discovery(federation, settings, on_progress)


def find_causes(
    outcome: str,
    tables: Any,
    *,
    study: StudySource = None,
    knowledge: KnowledgeSource = None,
    variables: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    significance: float = DEFAULT_SIGNIFICANCE,
    site_column: str | None = None,
    declarations: DeclarationsSource = None,
    default_policy: bool = False,
    on_progress: ProgressCallback | None = None,
) -> CausesResult:
    """Find the direct causes of one column, and a model that predicts it at other sites.

    The other arguments and the exceptions are those of `discover`.

    Args:
        outcome: The column whose direct causes to find.
        significance: The level of the invariance test, below which a set of causes is unstable.
    """
    settings = CausesSettings.from_arguments(
        knowledge,
        study,
        outcome=outcome,
        variables=variables,
        exclude=exclude,
        significance=significance,
    )
    sites = _load_sites(tables, site_column, declarations, settings.study)
    with LocalFederation(sites, _get_limits(default_policy)) as federation:
        return run_causes(federation, settings, on_progress)


def estimate_effect(
    treatment: str,
    outcome: str,
    tables: Any,
    *,
    treated: str | float | None = None,
    control: str | float | None = None,
    event: str | float | None = None,
    time: str | None = None,
    adjust: Sequence[str] | None = None,
    by: str | None = None,
    linear: bool = False,
    estimand: TargetPopulation | str = TargetPopulation.ALL,
    horizon: float | None = None,
    competing: str | float | Sequence[str | float] = (),
    entry: str | None = None,
    person_time: str | None = None,
    cluster: str | None = None,
    crude: bool = False,
    study: StudySource = None,
    knowledge: KnowledgeSource = None,
    variables: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    site_column: str | None = None,
    declarations: DeclarationsSource = None,
    default_policy: bool = False,
    on_progress: ProgressCallback | None = None,
) -> EffectResult:
    """Estimate the effect of a treatment on an outcome, at each site and pooled.

    The other arguments and the exceptions are those of `discover`.

    Args:
        treatment: A binary, categorical or continuous column. The last has an effect per unit.
        outcome: A continuous, binary, ordinal or count column, or an event with a follow-up time.
        treated: The treatment's index level. Optional for yes/no and 0/1 columns.
        control: The treatment's reference level, if it has more than two levels.
        event: The outcome's event level, if it cannot be inferred from the labels.
        time: The outcome's follow-up time, unless the declarations give it.
        adjust: The adjustment set. By default, it is selected from the data.
        by: A categorical baseline variable that defines subgroups.
        linear: Adjust by linear terms, without splines.
        estimand: "ate" for differences and risk ratios among all patients, or "att" for those
            among the treated.
        horizon: The follow-up time at which to compare risks and restricted mean survival times.
        competing: The levels of the outcome that preclude the event.
        entry: The time at which a patient enters the risk set, on the scale of `time`.
        person_time: The exposure time of a count outcome, which gives a rate ratio.
        cluster: The column that groups correlated patients, for cluster-robust intervals.
        crude: Adjust for no covariate.
    """
    settings = EffectSettings.from_arguments(
        knowledge,
        study,
        treatment=treatment,
        outcome=outcome,
        treated=treated,
        control=control,
        event=event,
        time=time,
        adjust=[adjust] if isinstance(adjust, str) else adjust,
        by=by,
        linear=linear,
        estimand=estimand,
        horizon=horizon,
        competing=[competing] if isinstance(competing, str | int | float) else competing,
        entry=entry,
        person_time=person_time,
        cluster=cluster,
        crude=crude,
        variables=variables,
        exclude=exclude,
    )
    sites = _load_sites(tables, site_column, declarations, settings.study)
    with LocalFederation(sites, _get_limits(default_policy)) as federation:
        return run_effect(federation, settings, on_progress)


def build_codebook(
    tables: Any,
    *,
    study: StudySource = None,
    variables: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    site_column: str | None = None,
    declarations: DeclarationsSource = None,
    default_policy: bool = False,
) -> CodebookResult:
    """Describe each variable at each site, and find the names, levels and units that disagree.

    The arguments and the exceptions are those of `discover`. Conflicts between the sites are part
    of the result, each with the study lines that would resolve it, and raise nothing.
    """
    settings = CodebookSettings.from_arguments(None, study, variables=variables, exclude=exclude)
    with single_threaded_blas:
        sites = read_sites(
            tables, site_column=site_column, declarations=declarations, study=settings.study
        )
    return describe_tables(sites, settings, default_policy)


def describe_tables(
    tables: Mapping[str, Table], settings: CodebookSettings, default_policy: bool
) -> CodebookResult:
    """Return the codebook of local `tables` that were read under `settings.study`."""
    with LocalFederation(tables, _get_limits(default_policy)) as federation:
        return run_codebook(federation, settings)


def warm_up(discrete: bool = False) -> None:
    """Load or compile the Numba kernels, including those for discrete columns if `discrete`."""
    warm_up_kernels(discrete)
    warm_up_search()


def build_study(tables: Mapping[str, Table], settings: Settings | None = None) -> Study:
    """Return the study of local `tables`, without preparing them for fitting."""
    with LocalFederation(tables) as federation:
        return open_study(federation, settings or Settings())


def _get_limits(default_policy: bool) -> SiteLimits:
    return DEFAULT_POLICY if default_policy else SiteLimits()


def _load_sites(
    tables: Any,
    site_column: str | None,
    declarations: DeclarationsSource,
    study: StudyDefinition | None,
) -> dict[str, Table]:
    """Read each site's table, and load the kernels that its column types require."""
    with single_threaded_blas:
        sites = read_sites(tables, site_column=site_column, declarations=declarations, study=study)
    warm_up(any(column.levels for table in sites.values() for column in table.columns))
    return sites

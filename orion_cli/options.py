"""Arguments and options that several commands share."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orion_core.base.constants import MAX_RESAMPLES, Method, TargetPopulation
lazy from orion_core.base.settings import Settings

# Strings, because Path would collapse the double slash of a database URL.
Sources = Annotated[
    list[str],
    Argument(
        metavar="PATH...",
        description="One file per site, named after the site; a directory of files; or URL#table.",
    ),
]
Out = Annotated[Path | None, Option("--out", description="Also save the result to this JSON file.")]
Full = Annotated[
    bool, Option("--full", description="Print every detail instead of the short summary.")
]
MethodOption = Annotated[Method, Option("--method", description="`paper` is ORION as published.")]
StudyFile = Annotated[
    Path | None,
    Option("--study", description="YAML or JSON file with the variables and the cohort."),
]
DefaultPolicy = Annotated[
    bool,
    Option("--default-policy", description="Release only what sites with default configs would."),
]
KnowledgeFile = Annotated[
    Path | None,
    Option(
        "--knowledge", description="YAML or JSON file with tiers, required, forbidden and roots."
    ),
]
Variables = Annotated[
    list[str] | None,
    Option("--variable", description="A column to study (repeatable). Default: all."),
]
Exclude = Annotated[
    list[str] | None, Option("--exclude", description="A column to omit (repeatable).")
]
Stability = Annotated[
    int, Option("--stability", ge=0, le=MAX_RESAMPLES, description="The number of resamples.")
]
Seed = Annotated[int, Option("--seed", ge=0, description="The random seed of the resamples.")]
SiteColumn = Annotated[
    str | None, Option("--site-column", description="Split one table into sites by this column.")
]
DeclarationsFile = Annotated[
    Path | None,
    Option(
        "--declarations", description="YAML or JSON file with renames, types and sentinel values."
    ),
]
Scheduler = Annotated[
    str | None,
    Option("--scheduler", description="Run the fits on the Dask cluster at this address."),
]

_create_option = partial(Option, rich_help_panel="Effect estimation")
EffectPair = Annotated[
    tuple[str, str] | None,
    _create_option(metavar="TREATMENT OUTCOME", help="Estimate this effect instead of a graph."),
]
Treated = Annotated[str | None, _create_option(metavar="LABEL", help="The treated level.")]
Control = Annotated[str | None, _create_option(metavar="LABEL", help="The reference level.")]
Event = Annotated[str | None, _create_option(metavar="LABEL", help="The outcome's event level.")]
Time = Annotated[str | None, _create_option(metavar="NAME", help="The follow-up time column.")]
Adjust = Annotated[
    list[str] | None,
    _create_option(metavar="NAME", help="A confounder (repeatable). Default: auto-selected."),
]
By = Annotated[
    str | None, _create_option(metavar="NAME", help="A baseline categorical subgroup column.")
]
Linear = Annotated[bool, _create_option("--linear", help="Use only linear terms for confounders.")]
EstimandOption = Annotated[
    TargetPopulation, _create_option(help="Among all patients (ate), or among the treated (att).")
]
Horizon = Annotated[
    float | None, _create_option(metavar="TIME", help="Also compare risks at this follow-up time.")
]
Competing = Annotated[
    list[str] | None,
    _create_option(metavar="LABEL", help="An outcome level that precludes the event (repeatable)."),
]
Entry = Annotated[str | None, _create_option(metavar="NAME", help="The delayed entry time column.")]
PersonTime = Annotated[
    str | None, _create_option(metavar="NAME", help="A count's exposure time, for a rate ratio.")
]
Cluster = Annotated[
    str | None, _create_option(metavar="NAME", help="The column for cluster-robust intervals.")
]
Crude = Annotated[bool, _create_option("--crude", help="Adjust for no covariate.")]


def build_settings(
    method: Method = Method.REFINED,
    knowledge: Path | None = None,
    variables: list[str] | None = None,
    stability: int = 0,
    exclude: list[str] | None = None,
    study: Path | None = None,
) -> Settings:
    return Settings.from_arguments(
        knowledge,
        study,
        method=method,
        variables=variables or None,
        exclude=exclude or (),
        stability=stability,
    )

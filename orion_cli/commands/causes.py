"""`orion causes`: find an outcome's direct causes with Causal GP, in one process."""

from typing import Annotated

from typer import Argument, Option, Typer

import orion_core
from orion_cli import options
from orion_cli.output import check_writable, display_progress, emit_result
from orion_core.base.constants import DEFAULT_SIGNIFICANCE

app = Typer()


@app.command("causes")
def run_causes(
    outcome: Annotated[str, Argument(metavar="OUTCOME", description="The outcome column.")],
    sources: options.Sources,
    out: options.Out = None,
    full: options.Full = False,
    study: options.StudyFile = None,
    knowledge: options.KnowledgeFile = None,
    variables: options.Variables = None,
    exclude: options.Exclude = None,
    significance: Annotated[
        float, Option(description="The significance level of the invariance test.")
    ] = DEFAULT_SIGNIFICANCE,
    site_column: options.SiteColumn = None,
    declarations: options.DeclarationsFile = None,
    default_policy: options.DefaultPolicy = False,
) -> None:
    """Find one outcome's direct causes, and a model that predicts it at other sites."""
    check_writable(out, *sources, study, knowledge, declarations)
    with display_progress() as show_progress:
        result = orion_core.find_causes(
            outcome,
            sources,
            study=study,
            knowledge=knowledge,
            variables=variables or None,
            exclude=exclude or (),
            significance=significance,
            site_column=site_column,
            declarations=declarations,
            default_policy=default_policy,
            on_progress=show_progress,
        )
    emit_result(result, out, full)

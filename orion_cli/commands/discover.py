"""`orion discover`: find the causal graph, in one process."""

from typer import Typer

import orion_core
from orion_cli import options
from orion_cli.output import check_writable, display_progress, emit_result
from orion_core.base.constants import Method

app = Typer()


@app.command("discover")
def run_discovery(
    sources: options.Sources,
    out: options.Out = None,
    full: options.Full = False,
    method: options.MethodOption = Method.REFINED,
    study: options.StudyFile = None,
    knowledge: options.KnowledgeFile = None,
    variables: options.Variables = None,
    exclude: options.Exclude = None,
    stability: options.Stability = 0,
    seed: options.Seed = 0,
    site_column: options.SiteColumn = None,
    declarations: options.DeclarationsFile = None,
    default_policy: options.DefaultPolicy = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Find the shared causal graph, each site's graph, and each site's intervention targets."""
    check_writable(out, *sources, study, knowledge, declarations)
    with display_progress() as show_progress:
        result = orion_core.discover(
            sources,
            method=method,
            study=study,
            knowledge=knowledge,
            variables=variables or None,
            exclude=exclude or (),
            stability=stability,
            seed=seed,
            site_column=site_column,
            declarations=declarations,
            default_policy=default_policy,
            scheduler=scheduler,
            on_progress=show_progress,
        )
    emit_result(result, out, full)

"""`orion effect`: estimate a treatment effect, in one process."""

from typing import Annotated

from typer import Argument, Typer

import orion_core
from orion_cli import options
from orion_cli.output import check_writable, display_progress, emit_result
from orion_core.base.constants import TargetPopulation

app = Typer()


@app.command("effect")
def run_effect(
    treatment: Annotated[
        str, Argument(metavar="TREATMENT", description="Binary, categorical or continuous.")
    ],
    outcome: Annotated[
        str,
        Argument(metavar="OUTCOME", description="Continuous, binary, ordinal, count or event."),
    ],
    sources: options.Sources,
    out: options.Out = None,
    treated: options.Treated = None,
    control: options.Control = None,
    event: options.Event = None,
    time: options.Time = None,
    adjust: options.Adjust = None,
    by: options.By = None,
    linear: options.Linear = False,
    estimand: options.EstimandOption = TargetPopulation.ALL,
    horizon: options.Horizon = None,
    competing: options.Competing = None,
    entry: options.Entry = None,
    person_time: options.PersonTime = None,
    cluster: options.Cluster = None,
    crude: options.Crude = False,
    study: options.StudyFile = None,
    knowledge: options.KnowledgeFile = None,
    variables: options.Variables = None,
    exclude: options.Exclude = None,
    site_column: options.SiteColumn = None,
    declarations: options.DeclarationsFile = None,
    default_policy: options.DefaultPolicy = False,
    full: options.Full = False,
) -> None:
    """Estimate a treatment's effect on an outcome, at each site and pooled."""
    check_writable(out, *sources, study, knowledge, declarations)
    with display_progress() as show_progress:
        result = orion_core.estimate_effect(
            treatment,
            outcome,
            sources,
            treated=treated,
            control=control,
            event=event,
            time=time,
            adjust=adjust or None,
            by=by,
            linear=linear,
            estimand=estimand,
            horizon=horizon,
            competing=competing or (),
            entry=entry,
            person_time=person_time,
            cluster=cluster,
            crude=crude,
            study=study,
            knowledge=knowledge,
            variables=variables or None,
            exclude=exclude or (),
            site_column=site_column,
            declarations=declarations,
            default_policy=default_policy,
            on_progress=show_progress,
        )
    emit_result(result, out, full)

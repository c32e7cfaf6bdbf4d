"""`orion job`: submit and manage jobs on a coordinator."""

import json
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from coordinator.client import Client
from coordinator.models import DEFAULT_WAIT_SECONDS, Job, JobKind, JobRequest
from orion_cli import options
from orion_cli.console import describe_progress, format_time, print_notice, print_table
from orion_cli.output import check_writable, display_progress, emit_result
from orion_core.base.constants import Method, TargetPopulation
from orion_core.base.errors import InputError

app = Typer(no_args_is_help=True, description="Submit, watch, cancel and fetch jobs.")

DEFAULT_URL = "https://localhost:8443"

Url = Annotated[str, Option(envvar="ORION_URL", description="The coordinator's address.")]
Secret = Annotated[
    str | None,
    Option(envvar="ORION_TOKEN", description="Prefer the variable: arguments are not private."),
]
Ca = Annotated[Path | None, Option(envvar="ORION_CA", description="The coordinator's browser.pem.")]
JobId = Annotated[str, Argument(metavar="JOB", description="The job's ID.")]


@app.command("submit")
def submit_job(
    sites: Annotated[
        list[str] | None,
        Option("--site", description="A site to include (repeatable). Default: all."),
    ] = None,
    dataset: Annotated[
        str | None, Option(description="Required if a site has several datasets.")
    ] = None,
    purpose: Annotated[str, Option(description="Shown to the sites for approval and audit.")] = "",
    causes_of: Annotated[
        str | None, Option(description="Find this outcome's causes instead of a graph.")
    ] = None,
    codebook: Annotated[
        bool, Option("--codebook", description="Only describe and compare the sites' variables.")
    ] = False,
    effect: options.EffectPair = None,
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
    method: options.MethodOption = Method.REFINED,
    study: options.StudyFile = None,
    knowledge: options.KnowledgeFile = None,
    variables: options.Variables = None,
    exclude: options.Exclude = None,
    stability: options.Stability = 0,
    wait_seconds: Annotated[
        float, Option(description="How long the job waits for an offline site.")
    ] = DEFAULT_WAIT_SECONDS,
    idempotency_key: Annotated[
        str | None, Option(description="Reusing this key returns the existing job.")
    ] = None,
    detach: Annotated[bool, Option("--detach", description="Print the job's ID and exit.")] = False,
    out: options.Out = None,
    full: options.Full = False,
    url: Url = DEFAULT_URL,
    token: Secret = None,
    ca: Ca = None,
) -> None:
    """Start a job, wait for it, and print its result."""
    if detach and out:
        raise InputError("--out cannot be combined with --detach. Use `orion job watch --out`.")
    kinds = {JobKind.EFFECT: effect, JobKind.CAUSES: causes_of, JobKind.CODEBOOK: codebook}
    kind, *others = [kind for kind, option in kinds.items() if option] or [JobKind.DISCOVER]
    if others:
        raise InputError(
            "--codebook, --effect and --causes-of are mutually exclusive. Use one of them."
        )
    check_writable(out, study, knowledge)
    treatment, outcome = effect or (None, causes_of)
    request = JobRequest.from_arguments(
        knowledge,
        study,
        method=method,
        variables=variables or None,
        exclude=exclude or (),
        stability=stability,
        kind=kind,
        outcome=outcome,
        treatment=treatment,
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
        sites=sites or None,
        dataset=dataset,
        purpose=purpose,
        wait_seconds=wait_seconds,
    )
    with _create_client(url, token, ca) as client:
        job = client.submit(request, idempotency_key)
        if detach:
            print(job.id)
            return
        print_notice(f"Job {job.id} on {', '.join(job.sites)}. It continues if you stop watching.")
        _wait_for_result(client, job.id, out, full)


@app.command("watch")
def watch_job(
    job: JobId,
    out: options.Out = None,
    full: options.Full = False,
    url: Url = DEFAULT_URL,
    token: Secret = None,
    ca: Ca = None,
) -> None:
    """Wait for a job, and print its result."""
    check_writable(out)
    with _create_client(url, token, ca) as client:
        _wait_for_result(client, job, out, full)


@app.command("status")
def print_status(job: JobId, url: Url = DEFAULT_URL, token: Secret = None, ca: Ca = None) -> None:
    """Print a job's state, progress and error as JSON."""
    with _create_client(url, token, ca) as client:
        # Escape to ASCII, because `purpose` may contain terminal control characters.
        print(json.dumps(client.job(job).model_dump(mode="json"), indent=2))


@app.command("result")
def print_result(
    job: JobId,
    out: options.Out = None,
    full: options.Full = False,
    url: Url = DEFAULT_URL,
    token: Secret = None,
    ca: Ca = None,
) -> None:
    """Print the result of a finished job."""
    check_writable(out)
    with _create_client(url, token, ca) as client:
        emit_result(client.result(job), out, full)


@app.command("cancel")
def cancel_job(job: JobId, url: Url = DEFAULT_URL, token: Secret = None, ca: Ca = None) -> None:
    """Cancel a job, including its work at the sites."""
    with _create_client(url, token, ca) as client:
        print_notice(f"Job {client.cancel(job).id} is cancelled.")


@app.command("delete")
def delete_job(job: JobId, url: Url = DEFAULT_URL, token: Secret = None, ca: Ca = None) -> None:
    """Delete a job with its result and stored responses. Admins only."""
    with _create_client(url, token, ca) as client:
        client.delete(job)
    print_notice(f"Job {job} is deleted.")


@app.command("list")
def list_jobs(
    limit: Annotated[int, Option(ge=1, description="The maximum number of jobs to list.")] = 50,
    url: Url = DEFAULT_URL,
    token: Secret = None,
    ca: Ca = None,
) -> None:
    """List your jobs, newest first."""
    with _create_client(url, token, ca) as client:
        rows = [
            (j.id, j.state, format_time(j.created_at), j.analyst, j.request.kind, j.request.purpose)
            for j in islice(client.jobs(), limit)
        ]
    print_table(("job", "state", "submitted", "analyst", "kind", "purpose"), rows)


@app.command("sites")
def list_sites(url: Url = DEFAULT_URL, token: Secret = None, ca: Ca = None) -> None:
    """List your sites, with their state and their allowlisted columns."""
    with _create_client(url, token, ca) as client:
        sites = client.sites()
    rows = []
    for site in sites:
        levels = [left for dataset in site.datasets for left in dataset.quotas.values()]
        datasets = "; ".join(f"{d.name}: {', '.join(d.columns)}" for d in site.datasets)
        rows.append((site.name, site.state, datasets, f"{min(levels)}%" if levels else ""))
    print_table(("site", "state", "datasets", "quota left"), rows)


def _create_client(url: str, token: str | None, ca: Path | None) -> Client:
    if token is None:
        raise InputError("No token was given. Set ORION_TOKEN to the token from your admin.")
    return Client(url, token, ca=ca)


def _wait_for_result(client: Client, job_id: str, out: Path | None, full: bool) -> None:
    with display_progress("Contacting the coordinator") as show_progress:
        previous_waits: list[tuple[str, str]] = []

        def report_progress(job: Job) -> None:
            # A wait may last long without further updates, so it gets a permanent line.
            waits = [(wait.site, wait.reason) for wait in job.waiting_for]
            if waits and waits != previous_waits:
                print_notice(f"{describe_progress(job)}.")
            else:
                show_progress(describe_progress(job))
            previous_waits[:] = waits

        result = client.wait(job_id, report_progress)
    emit_result(result, out, full)

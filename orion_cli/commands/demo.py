"""`orion demo`: run the search of `orion discover` over a real federation on loopback."""

import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from orion_cli import options
from orion_cli.demo.processes import start_fork_server
from orion_cli.output import check_writable, display_progress, emit_result
from orion_core.base.constants import Method
lazy from orion_cli.demo.run import approve_study, run_job, serve_page, start_federation
lazy from orion_cli.demo.tables import build_dataset_configs

app = Typer()


@app.command("demo")
def run_demo(
    sources: Annotated[
        list[str] | None,
        Argument(metavar="[DIR]", description="The sites' tables. Default: simulated hospitals."),
    ] = None,
    serve: Annotated[
        bool, Option("--serve", description="Keep running, and print the web page's address.")
    ] = False,
    out: options.Out = None,
    method: options.MethodOption = Method.REFINED,
    study: options.StudyFile = None,
    knowledge: options.KnowledgeFile = None,
    variables: options.Variables = None,
    exclude: options.Exclude = None,
    stability: options.Stability = 0,
    seed: options.Seed = 0,
    site_column: options.SiteColumn = None,
    declarations: options.DeclarationsFile = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Start a coordinator and one agent per site, run one job over REST, and print its result."""
    check_writable(out, *(sources or ()), study, knowledge, declarations)
    _install_signal_handlers()
    start_fork_server()
    with tempfile.TemporaryDirectory(prefix="orion-demo-") as path, ExitStack() as stack:
        with display_progress() as show:
            settings = options.build_settings(
                method, knowledge, variables, stability, exclude, study
            )
            root = Path(path)
            datasets = build_dataset_configs(
                sources, root, site_column, declarations, scheduler, settings.study
            )
            federation = stack.enter_context(start_federation(root, datasets, seed, show, serve))
            if settings.study:
                approve_study(federation, settings.study)
            job = run_job(federation, settings, show)
        emit_result(federation.client.wait(job.id), out)
        if serve:
            serve_page(federation, job)


def _install_signal_handlers() -> None:
    """Exit by exception on a signal, which stops the servers and deletes their keys and tables."""

    def exit_on_signal(number: int, _: object) -> None:
        # A closing terminal may send SIGHUP twice, and the second must not interrupt the cleanup.
        signal.signal(number, signal.SIG_IGN)
        sys.exit(128 + number)

    for number in signal.Signals:
        # Windows has no SIGHUP, and under nohup it stays ignored.
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, exit_on_signal)

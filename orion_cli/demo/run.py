"""The steps of the demo: enrol the sites, run one job, and serve its page."""

import os
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from pathlib import Path

from coordinator.client import UnreachableError
from coordinator.config import LOOPBACK
from coordinator.models import Job, JobRequest
from orion_cli.console import describe_progress, print_notice
from orion_cli.demo.federation import LoopbackFederation
from orion_core.base.progress import Progress
from orion_core.base.settings import Settings
from orion_core.base.study import StudyDefinition
from orion_core.base.text import format_count
from site_agent.config import DEFAULT_DATASET, DatasetConfig
from site_agent.policy.approvals import ApprovalDecision, ApprovalStore, StudyTerms
from site_agent.state import SiteStateDirectory

ShowProgress = Callable[[Progress | str], None]

REFRESH_SECONDS = 0.2


@contextmanager
def start_federation(
    root: Path, datasets: dict[str, DatasetConfig], seed: int, show: ShowProgress, for_browser: bool
) -> Generator[LoopbackFederation]:
    os.environ["no_proxy"] = LOOPBACK
    show("Starting the coordinator")
    with LoopbackFederation(root) as federation:
        federation.start_coordinator()
        show(f"Enrolling {format_count(len(datasets), 'site')}")
        try:
            for site, dataset in datasets.items():
                policy = {"datasets": {DEFAULT_DATASET: dataset}, "seed": seed}
                federation.enrol_site(site, **policy)
            if for_browser:
                federation.restart_without_tls()
            for agent in federation.agents.values():
                agent.start()
            federation.wait_for_agents()
            agents = format_count(len(datasets), "site agent")
            print_notice(f"A coordinator and {agents} are running, each in its own process.")
            yield federation
        except UnreachableError:
            federation.check_running()
            raise


def approve_study(federation: LoopbackFederation, study: StudyDefinition) -> None:
    """Approve `study` at every site, since the demo's user operates them all."""
    for agent in federation.agents.values():
        store = ApprovalStore(SiteStateDirectory(agent.directory).approval_directory)
        store.request_decision(terms := StudyTerms.from_study(study, DEFAULT_DATASET))
        store.set_decision(store.get_approval(terms.id), ApprovalDecision.APPROVED)


def run_job(federation: LoopbackFederation, settings: Settings, show: ShowProgress) -> Job:
    job = federation.client.submit(JobRequest(**dict(settings), purpose="demo"))
    while not job.state.is_finished:
        federation.check_running()
        show(describe_progress(job))
        job = federation.client.job(job.id, wait=REFRESH_SECONDS)
    return job


def serve_page(federation: LoopbackFederation, job: Job) -> None:
    """Serve until Ctrl-C. The token is in the URL fragment, which no server receives or logs."""
    address = f"{federation.url}/#/jobs/{job.id}?token={federation.admin_token}"
    with suppress(KeyboardInterrupt):
        print(f"\nOpen this in a browser. Ctrl-C stops the demo.\n\n  {address}", flush=True)
        while True:
            federation.check_running()
            time.sleep(REFRESH_SECONDS)

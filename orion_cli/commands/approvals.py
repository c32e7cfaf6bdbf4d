"""`orion site jobs`, `show`, `approve` and `decline`: decisions on jobs, studies and groups."""

from typing import Annotated

import typer

from orion_cli.console import format_time, print_notice, print_table
from orion_cli.site_state import (
    DEFAULT_DIRECTORY,
    Directory,
    open_state,
    record_action,
    report_restriction,
)
from orion_core.base.errors import InputError
from orion_core.base.text import escape_controls
from site_agent.policy.approvals import (
    Approval,
    ApprovalDecision,
    ApprovalStore,
    GroupTerms,
    StoredJobTerms,
    StudyTerms,
)
from site_agent.state import SiteStateDirectory
lazy from site_agent.study_preview import format_study_review

app = typer.Typer()

_ID_DESCRIPTION = "The id of a job, study or group, from `orion site jobs`."
ItemId = Annotated[str, typer.Argument(metavar="ID", description=_ID_DESCRIPTION)]

_JOB_FIELDS = (
    "analyst", "dataset", "study", "resamples", "treatment", "outcome", "variables", "purpose"
)  # fmt: skip


@app.command("jobs")
def list_approvals(directory: Directory = DEFAULT_DIRECTORY) -> None:
    """List the jobs, studies and site groups that have requested approval."""
    jobs, others = [], []
    for approval in ApprovalStore(open_state(directory).approval_directory).list_approvals():
        terms = approval.terms
        row = terms.id, approval.decision, format_time(approval.asked_at)
        if isinstance(terms, StoredJobTerms):
            jobs.append((*row, *_format_job_terms(terms).values()))
        else:
            others.append((*row, approval.analyst, terms.summary))
    if others:
        print_table(("study or group", "decision", "requested", "analyst", "terms"), others)
        print_notice("Review one with `orion site show ID`.\n")
    if jobs or not others:
        print_table(("job", "decision", "requested", *_JOB_FIELDS), jobs)


@app.command("show")
def show_approval(item_id: ItemId, directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Print a job's terms, a group's members, or a whole study with a preview on your data."""
    state = open_state(directory)
    _print_approval(state, ApprovalStore(state.approval_directory).get_approval(item_id))


@app.command("approve")
def approve_items(
    item_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", description=_ID_DESCRIPTION)
    ] = None,
    approves_all: Annotated[
        bool, typer.Option("--all", description="Approve every pending study, group and job.")
    ] = False,
    directory: Directory = DEFAULT_DIRECTORY,
) -> None:
    """Allow a job, a study or a site group, and print what was allowed."""
    if approves_all == (item_id is not None):
        raise InputError("Pass either an id from `orion site jobs`, or --all.")
    state = open_state(directory)
    store = ApprovalStore(state.approval_directory)
    pending = (a for a in store.list_approvals() if a.decision is ApprovalDecision.PENDING)
    approvals = list(pending) if item_id is None else [store.get_approval(item_id)]
    if not approvals:
        print_notice("Nothing awaits approval.")
    for approval in approvals:
        terms = approval.terms
        if approval.decision is ApprovalDecision.CANCELLED:
            raise InputError(
                f"Job {terms.id} was cancelled or has ended, so it cannot be approved."
            )
        _print_approval(state, approval)
        with state.report_write_errors(f"The {terms.kind} is not approved."):
            record_action(state, ApprovalDecision.APPROVED, **terms.audit_details)
            store.set_decision(approval, ApprovalDecision.APPROVED)
        print_notice(f"Approved {terms.id}.")


@app.command("decline")
def decline_item(item_id: ItemId, directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Refuse a job, a study or a site group. This also revokes an approval, even during a job."""
    state = open_state(directory)
    store = ApprovalStore(state.approval_directory)
    approval = store.get_approval(item_id)
    consequence = f"The {approval.terms.kind} is NOT declined. `orion site pause` stops its jobs."
    with state.report_write_errors(consequence):
        store.set_decision(approval, ApprovalDecision.DECLINED)
    report_restriction(state, ApprovalDecision.DECLINED, **approval.terms.audit_details)


def _print_approval(state: SiteStateDirectory, approval: Approval) -> None:
    terms = approval.terms
    requester = f" by {approval.analyst}" if approval.analyst else ""
    lines = [f"{terms.id}, requested {format_time(approval.asked_at)}{requester}"]
    match terms:
        case StoredJobTerms():
            lines += [f"  {key}: {text}" for key, text in _format_job_terms(terms).items() if text]
        case GroupTerms():
            lines += [f"  {site}: {key}" for site, key in sorted(terms.fingerprints.items())]
        case StudyTerms():
            lines += format_study_review(state, terms)
    print(*map(escape_controls, [*lines, *approval.remarks]), sep="\n", flush=True)


def _format_job_terms(terms: StoredJobTerms) -> dict[str, str]:
    variables = ", ".join(terms.variables) or "all allowlisted"
    values = terms.model_dump() | {
        "dataset": terms.dataset or "default",
        "study": terms.study_digest[:12],
        "variables": f"{variables} except {', '.join(terms.exclude)}"
        if terms.exclude
        else variables,
    }
    return {key: str(values[key]) for key in _JOB_FIELDS}

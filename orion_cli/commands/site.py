"""`orion site`: enrol a site, run its agent, and manage its policy and audit log."""

import asyncio
import json
import os
from pathlib import Path
from typing import Annotated

import typer

from orion_cli import options
from orion_cli.commands import approvals
from orion_cli.console import print_notice, print_table
from orion_cli.serving import run_service
from orion_cli.site_state import (
    DEFAULT_DIRECTORY,
    Directory,
    open_state,
    record_action,
    report_restriction,
)
from orion_core.base.declarations import Declarations
from orion_core.base.errors import InputError, OrionError
from orion_core.base.files import path_exists
from orion_core.base.study_errors import StudyError
from orion_core.base.text import escape_controls, format_count, format_list
from orion_core.site.tables.sources.database import is_url
from orion_protos.v1.agent_pb2 import WithdrawRequest
from site_agent.audit_chain import ChainHead
from site_agent.config import DEFAULT_DATASET, DEFAULT_RELEASES, DatasetConfig
from site_agent.policy.approvals import ApprovalDecision, ApprovalStore
from site_agent.state import SiteStateDirectory
lazy from orion_core.site.tables.reader import read_table
lazy from site_agent import enrolment
lazy from site_agent.agent import run_agent
lazy from site_agent.audit_values import decode_record
lazy from site_agent.backup import create_backup, restore_backup
lazy from site_agent.channel import RPC_TIMEOUT_SECONDS, call_coordinator
lazy from site_agent.doctor import run_diagnostics
lazy from site_agent.logs import redact_library_logs
lazy from site_agent.policy.records import QuotaRecords
lazy from site_agent.versions import DatasetReader

app = typer.Typer(no_args_is_help=True, description="Join a federation, and serve one site's data.")
app.add_typer(approvals.app)

BackupFile = Annotated[Path, typer.Argument(metavar="FILE", description="The backup, a ZIP file.")]


@app.command("join")
def join_site(
    code: Annotated[
        str, typer.Argument(description="The invitation from the coordinator's admin.")
    ],
    table: Annotated[
        str | None,
        typer.Argument(description="A file or a database URL#table. Omit it to join again."),
    ] = None,
    directory: Directory = DEFAULT_DIRECTORY,
    dataset: Annotated[
        str, typer.Option(description="The dataset's name in jobs.")
    ] = DEFAULT_DATASET,
    declarations: options.DeclarationsFile = None,
    analysts: Annotated[
        list[str] | None,
        typer.Option(
            "--analyst", description="An analyst to allow. Default: all with access to the site."
        ),
    ] = None,
    proxy: Annotated[
        str | None, typer.Option(description="The URL of an HTTP CONNECT proxy.")
    ] = None,
) -> None:
    """Generate this site's key, enrol it, and write a config for review."""
    state, invitation = SiteStateDirectory(directory), enrolment.parse_invitation(code)
    site = invitation.site
    if path_exists(state.config_file):
        if table or declarations or analysts or proxy:
            raise InputError(
                f"{state.config_file} exists. Pass only the code to join again with that config, "
                "or choose another directory with --dir."
            )
        addresses = enrolment.join_federation(state, invitation, state.load_config()).addresses
        print_notice(
            f"Joined again as {site!r}. The coordinator is at {format_list(addresses)}.\n"
            "The key has changed, so each group needs approval again, here and at the other sites. "
            "`orion site doctor` shows the fingerprint that they should confirm."
        )
        return
    if table is None:
        raise InputError("Name the table to serve: `orion site join CODE TABLE`.")

    draft = enrolment.build_draft_config(
        datasets={dataset: _build_dataset_config(site, table, declarations)},
        analysts=analysts or (),
        proxy=proxy or enrolment.find_system_proxy(invitation),
    )
    enrolment.join_federation(state, invitation, draft)
    config = state.load_config()
    print_notice(
        f"Joined as {site!r}. Nothing about the data has been sent.\n"
        f"Allowlisted columns: {', '.join(config.datasets[dataset].columns)}\n"
        f"Allowlisted analysts: {', '.join(config.analysts)}\n"
        "These keys are true, and you can set each to false:\n"
        f"{''.join(f'  {key}: {release}\n' for key, release in DEFAULT_RELEASES.items())}"
        "The first job pins its group of sites. Any other group waits for `orion site approve`.\n"
        f"Review {state.config_file}, then start the agent with `orion site run`."
    )


def _build_dataset_config(site: str, source: str, declarations_file: Path | None) -> DatasetConfig:
    declared = Declarations.load(declarations_file) if declarations_file else Declarations()
    source = source if is_url(source) else str(Path(source).expanduser().absolute())
    table = read_table(site, source, declared)
    if key := table.patient_key:  # The key is not allowlisted, so it is read only if declared.
        declared = Declarations(**declared.model_dump(exclude={"patient"}), patient=key)
    columns = enrolment.select_default_columns(table)
    dates = enrolment.select_date_columns(table)
    return DatasetConfig(source=source, columns=columns, date_columns=dates, declarations=declared)


@app.command("run")
def run_site(directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Connect to the coordinator and serve the requests that the config allows, until stopped."""
    state = SiteStateDirectory(directory)
    if threads := state.load_config().threads:
        os.environ["POLARS_MAX_THREADS"] = str(threads)  # Polars reads this once, on import.
    agent = run_agent(state)  # Import before the redaction, which would hide an ImportError.
    redact_library_logs()
    run_service(agent)


@app.command("doctor")
def diagnose_site(directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Check the config, data, quotas, DNS, proxy, TLS and clock, and report each failure."""
    failed = []
    for check in run_diagnostics(SiteStateDirectory(directory)):
        status = "ok" if check.has_passed else "FAILED"
        print(f"{status:7}{check.subject:13}{escape_controls(check.message)}", flush=True)
        failed += [] if check.has_passed else [check.subject]
    if failed:
        raise OrionError(f"Failed checks: {format_list(list(dict.fromkeys(failed)))}.")


@app.command("pause")
def pause_site(directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Refuse every request until the site is resumed."""
    state = open_state(directory)
    with state.report_write_errors("The site is NOT paused, so stop its agent."):
        state.pause_site()
    report_restriction(state, "paused")


@app.command("resume")
def resume_site(directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Serve requests again after a pause."""
    state = open_state(directory)
    state.load_config()
    with state.report_write_errors("The site has not resumed."):
        records = QuotaRecords(state)
        loss = (
            f"files in {state.quota_directory.name}/ are lost" if records.has_lost_files() else ""
        )
        record_action(state, "resumed", **({"cause": f"although {loss}"} if loss else {}))
        records.reset_index()
        state.resume_site()
    print_notice(f"Resumed, although {loss}, with the usage in them." if loss else "Resumed.")


@app.command("accept")
def accept_dataset(
    dataset: Annotated[
        str | None, typer.Argument(description="Required if there are several.")
    ] = None,
    directory: Directory = DEFAULT_DIRECTORY,
) -> None:
    """Serve a table, and its studies' cohorts, although few rows have changed."""
    state = open_state(directory)
    config = state.load_config()
    if (name := config.resolve_dataset_name(dataset)) is None:
        raise InputError(f"Name one of the site's datasets: {format_list(list(config.datasets))}.")
    site, store = state.load_identity().site, ApprovalStore(state.approval_directory)
    studies = [
        t for t, decision in store.list_studies(name) if decision is ApprovalDecision.APPROVED
    ]
    has_accepted = False
    for terms in (*studies, None):
        reader = DatasetReader(state, site, name, config, terms.study if terms else None)
        try:
            version = reader.read_all_rows()
        except StudyError:
            continue
        with state.report_write_errors("The table is not accepted."):
            served = reader.compare_version(version)
            if not (changed_count := served.small_change_count):
                continue
            record_action(
                state, "accepted", **(terms.audit_details if terms else {"dataset": name})
            )
            served.mark_served()
        has_accepted, subject = True, f"the cohort of {terms.id}" if terms else repr(name)
        print_notice(
            f"Accepted {subject}. It differs by about {format_count(changed_count, 'row')} from a "
            "previously served table, and shares its quota. Comparing responses about the two "
            "tables can reveal those rows."
        )
    if not has_accepted:
        print_notice(f"Nothing to accept: {name!r} can already be served.")


@app.command("audit")
def print_audit_log(
    directory: Directory = DEFAULT_DIRECTORY,
    job: Annotated[str | None, typer.Option(description="Show only this job's records.")] = None,
    values: Annotated[
        bool,
        typer.Option("--values", description="Print each request and response, as JSON lines."),
    ] = False,
    rotate: Annotated[
        bool,
        typer.Option("--rotate", description="Instead, close the log's file and start a new one."),
    ] = False,
) -> None:
    """Print the audit log, and verify that no record was changed or removed."""
    state = open_state(directory)
    audit = state.open_audit_log()
    if rotate:
        with state.report_write_errors():
            rotated_file = audit.rotate_file()
        print_notice("The log continues in a new file. This closed file can be archived:")
        print(rotated_file)
        return

    keys = ("number", "time", "event", "question", "rule", "job", "analyst", "by", "purpose")
    rows, head, record_count = [], ChainHead(), 0
    try:
        for record, head in audit.read_records():  # noqa: B007
            record_count += 1
            if job in (None, record.get("job")):
                if values:
                    print(json.dumps(decode_record(record)))
                else:
                    rows.append([record.get(key) or "" for key in keys])
    finally:
        if rows:
            print_table(keys, rows)
    if not head.number:
        print_notice("The log is empty.")
        return
    verified = format_count(record_count, "record")
    print_notice(f"The log is intact: {verified}, the last with hash {head.hash}.")
    if archived_count := head.number - record_count:
        archived = format_count(archived_count, "record")
        print_notice(f"Not checked: {archived} in rotated files that are no longer in {directory}.")


@app.command("backup")
def back_up_site(file: BackupFile, directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Save the site's key, config, quota ledgers and audit log in one private file."""
    create_backup(open_state(directory), file)
    print_notice(f"Saved {file}. It holds the site's key, so protect it like the state directory.")


@app.command("restore")
def restore_site(file: BackupFile, directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Restore missing files from a backup, and pause the site until you have reviewed it."""
    state = SiteStateDirectory(directory)
    backup_time, restored = restore_backup(state, file)
    if not restored:
        print_notice(f"No file is missing in {directory}. To replace a damaged one, move it away.")
        return
    report_restriction(state, "restored", backup_made=backup_time)
    print_notice(
        f"Restored as of {backup_time}: {', '.join(restored)}\n"
        "The site is PAUSED, since the backup lacks any later quota usage or revoked access. "
        f"Review `analysts`, `columns` and `budget` in {state.config_file}, then run "
        "`orion site resume`."
    )


@app.command("withdraw")
def withdraw_site(
    directory: Directory = DEFAULT_DIRECTORY,
    yes: Annotated[bool, typer.Option("--yes", description="Do not ask for confirmation.")] = False,
) -> None:
    """Leave the federation. The coordinator deletes this site's stored responses."""
    state, timeout = open_state(directory), RPC_TIMEOUT_SECONDS
    if not yes:
        typer.confirm("Jobs that need this site will fail. Withdraw?", abort=True, err=True)
    asyncio.run(call_coordinator(state, lambda s: s.Withdraw(WithdrawRequest(), timeout=timeout)))
    report_restriction(state, "withdrawn")

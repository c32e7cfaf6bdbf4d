"""`orion coordinator`: set up, run and administer the service on its own machine."""

from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from coordinator import models
from coordinator.config import LOOPBACK, CoordinatorConfig, CoordinatorStateDirectory, is_loopback
from coordinator.models import DEFAULT_INVITATION_HOURS, SiteState, TokenRole
from orion_cli.console import format_time, print_notice, print_table
from orion_core.base.documents import validate_model
from orion_core.base.errors import InputError, OrionError
from orion_core.base.text import format_count, format_list
lazy from coordinator import backup
lazy from coordinator.authority import CertificateAuthority
lazy from coordinator.enrolment import SiteRegistrar
lazy from coordinator.initialise import create_coordinator
lazy from coordinator.server import run_coordinator
lazy from coordinator.store.revocations import PendingRevocations, RevocationKind
lazy from coordinator.store.store import CoordinatorStore, open_store
lazy from orion_cli.serving import run_service

app = Typer(no_args_is_help=True, description="Set up, run and administer the coordinator.")
token_app = Typer(no_args_is_help=True, description="Issue, list and revoke bearer tokens.")
app.add_typer(token_app, name="token")

DEFAULT_PATH = Path("orion-coordinator")

StatePath = Annotated[
    Path,
    Option(
        "--dir", envvar="ORION_COORDINATOR_DIR", description="The coordinator's state directory."
    ),
]
Sites = Annotated[list[str] | None, Option("--site", description="A site to grant (repeatable).")]
TokenId = Annotated[str, Argument(description="The ID shown by `orion coordinator token list`.")]


@app.command("init")
def initialise_coordinator(
    path: StatePath = DEFAULT_PATH,
    hosts: Annotated[
        list[str] | None,
        Option(
            "--host", description="This machine's host name (repeatable). Default: loopback only."
        ),
    ] = None,
    listen: Annotated[str | None, Option(description="The address to bind.")] = None,
    rest_port: Annotated[
        int | None, Option(description="The port for analysts. Default: 8443.")
    ] = None,
    agent_port: Annotated[
        int | None, Option(description="The port for agents. Default: 8444.")
    ] = None,
    database: Annotated[
        str | None,
        Option(envvar="ORION_DATABASE", description="A PostgreSQL URL. Default: SQLite."),
    ] = None,
) -> None:
    """Create a certificate authority, a server certificate and a config. Print an admin token."""
    is_local = all(map(is_loopback, hosts or ()))
    fields = {
        "hosts": hosts and list(dict.fromkeys([*hosts, "localhost", LOOPBACK])),
        "listen": listen or (LOOPBACK if is_local else "0.0.0.0"),
        "rest_port": rest_port,
        "agent_port": agent_port,
        "database": database,
    }
    fields = {key: value for key, value in fields.items() if value is not None}
    config = validate_model(CoordinatorConfig, fields, "The command")
    token = create_coordinator(directory := CoordinatorStateDirectory(path), config)
    print_notice(
        f"Created a coordinator for {config.url}. Its config is {directory.config_file}.\n"
        f"Analysts need {directory.browser_certificate_file}.\n"
        "Start it with `orion coordinator run`. The admin token, which is not shown again:"
    )
    print(token.secret)


@app.command("run")
def start_coordinator(path: StatePath = DEFAULT_PATH) -> None:
    """Serve until stopped. A second coordinator on the same database waits on standby."""
    # `run_service` is resolved first, so its module configures gRPC before gRPC is imported.
    run_service(run_coordinator(CoordinatorStateDirectory(path)))


@app.command("invite")
def invite_site(
    site: Annotated[str, Argument(description="The site's name in the federation.")],
    hours: Annotated[
        float, Option(description="The invitation's lifetime.")
    ] = DEFAULT_INVITATION_HOURS,
    path: StatePath = DEFAULT_PATH,
) -> None:
    """Print a single-use invitation code for `orion site join`."""
    fields = {"site": site, "hours": hours}
    request = validate_model(models.InvitationRequest, fields, "The command")
    directory = CoordinatorStateDirectory(path)
    config = directory.load_config()
    with open_store(directory, config) as store:
        if site in store.sites.get_key_hashes():
            print_notice(f"Site {site!r} is enrolled. Using this code will replace its key.")
        registrar = SiteRegistrar(config, store, CertificateAuthority(directory, config))
        invitation = registrar.create_invitation(request)
    print_notice(
        f"Send this code to {site!r} privately. It is valid for one use, until "
        f"{format_time(invitation.expires_at)}: `orion site join CODE TABLE`."
    )
    print(invitation.code)


@app.command("sites")
def list_sites(path: StatePath = DEFAULT_PATH) -> None:
    """List the registered sites. `orion job sites` also shows which are online."""
    with _open_store(path) as store:
        sites = store.sites.list_sites()
    labels = {SiteState.OFFLINE: "enrolled"}
    rows = [
        (
            site.name,
            labels.get(site.state, site.state),
            format_time(site.last_seen),
            site.version or "",
            format_time(expiry) if (expiry := site.certificate_expires_at) else "",
            f"{format_time(last.at)}: {last.reason}" if (last := site.last_rejection) else "",
        )
        for site in sites
    ]
    header = ("site", "state", "last seen", "version", "certificate expires", "last rejection")
    print_table(header, rows)


@app.command("revoke")
def revoke_site(site: str, path: StatePath = DEFAULT_PATH) -> None:
    """Revoke a site: close its stream, fail its jobs and delete its stored responses."""
    with _defer_revocation(path, "site", site), _open_store(path) as store:
        store.sites.remove_site(site, SiteState.REVOKED)
    print_notice(f"Revoked {site!r}.")


@app.command("backup")
def create_backup(
    file: Annotated[Path, Argument(description="The file to write, such as orion.zip.")],
    path: StatePath = DEFAULT_PATH,
) -> None:
    """Save the CA, config, access rights, jobs and results to a private file. Jobs keep running."""
    backup.create_backup(CoordinatorStateDirectory(path), file)
    print_notice(f"Wrote {file}. It contains the CA's private key, so store it encrypted.")


@app.command("restore")
def restore_backup(
    file: Annotated[Path, Argument(description="A file written by `orion coordinator backup`.")],
    access_from_backup: Annotated[
        bool,
        Option(
            "--access-from-backup",
            description="Also restore tokens, grants and sites revoked since.",
        ),
    ] = False,
    database: Annotated[
        str | None,
        Option(description="The target for a new directory: a PostgreSQL URL, or `sqlite`."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", description="Only verify the backup, and list its content.")
    ] = False,
    path: StatePath = DEFAULT_PATH,
) -> None:
    """Restore a stopped coordinator from a backup. Access revoked since then stays revoked."""
    directory = CoordinatorStateDirectory(path)
    if dry_run:
        rights, job_count = backup.verify_backup(directory, file)
        counts = {"token": len(rights.tokens), "site": len(rights.sites), "job": job_count}
        content = format_list([format_count(count, noun) for noun, count in counts.items()])
        print_notice(f"{file} is intact, and holds {content}. Nothing was changed.")
        return
    report = backup.restore_backup(directory, file, database, access_from_backup)
    print_notice(f"Restored {file} into {path} and the database {report.database}.")
    if report.previous_database:
        print_notice(f"The previous database is kept in {report.previous_database}.")
    previous, restored = report.previous_rights, report.restored_rights
    withheld_heading = "Revoked since the backup, and still revoked:"
    if not previous:
        withheld_heading = (
            "No database records what was revoked since the backup, so all of these are disabled. "
            "To enable them, restore again with --access-from-backup, and repeat any revocations "
            "before you start the coordinator:"
        )
    for heading, lines in {
        "Created after the backup, and therefore removed:": previous.describe_difference(restored),
        withheld_heading: report.backup_rights.describe_difference(restored),
        "Reinstated. Revoke any that must stay revoked:": restored.describe_difference(previous),
    }.items():
        if lines:
            print_notice("\n  ".join([heading, *lines]))
    if report.admin_token:
        print_notice("No admin token remained. The new one, which is not shown again:")
        print(report.admin_token.secret)


@token_app.command("create")
def create_token(
    name: Annotated[str, Argument(description="The token's holder. Sites see this name.")],
    role: Annotated[
        TokenRole, Option(description="Admins see every job and site.")
    ] = TokenRole.ANALYST,
    sites: Sites = None,
    days: Annotated[float, Option(description="The token's lifetime.")] = models.DEFAULT_TOKEN_DAYS,
    path: StatePath = DEFAULT_PATH,
) -> None:
    """Create a token and print its secret."""
    fields = {"name": name, "role": role, "sites": sites or (), "days": days}
    request = validate_model(models.TokenRequest, fields, "The command")
    with _open_store(path) as store:
        _warn_unknown_sites(request, store)
        if any(other.name == name for other in store.tokens.list_tokens()):
            print_notice(f"{name!r} already has a token. Each sees that name's jobs on its sites.")
        token = store.tokens.create_token(request)
    expiry = format_time(token.expires_at)
    print_notice(f"Token {token.id} for {name!r}, which expires {expiry} and is not shown again:")
    print(token.secret)


@token_app.command("list")
def list_tokens(path: StatePath = DEFAULT_PATH) -> None:
    """List the unrevoked tokens, without their secrets."""
    with _open_store(path) as store:
        tokens = store.tokens.list_tokens()
    rows = []
    for token in tokens:
        sites = "all" if token.role is TokenRole.ADMIN else ", ".join(token.sites)
        rows.append((token.id, token.name, token.role, sites, format_time(token.expires_at)))
    print_table(("id", "name", "role", "sites", "expires"), rows)


@token_app.command("grant")
def grant_sites(token_id: TokenId, sites: Sites = None, path: StatePath = DEFAULT_PATH) -> None:
    """Replace the sites granted to a token, and fail its unfinished jobs on any other site."""
    grant = validate_model(models.SiteGrant, {"sites": sites or ()}, "The command")
    with _open_store(path) as store:
        _warn_unknown_sites(grant, store)
        token = store.tokens.grant_sites(token_id, grant)
    print_notice(f"Token {token.id} is granted: {', '.join(token.sites) or 'no site'}.")


@token_app.command("revoke")
def revoke_token(token_id: TokenId, path: StatePath = DEFAULT_PATH) -> None:
    """Revoke a token, and fail its unfinished jobs."""
    with _defer_revocation(path, "token", token_id), _open_store(path) as store:
        store.tokens.revoke_token(token_id)
    print_notice(f"Revoked token {token_id}.")


def _open_store(path: Path) -> AbstractContextManager[CoordinatorStore]:
    """Open the database directly, so that the commands work while the service is down."""
    directory = CoordinatorStateDirectory(path)
    return open_store(directory, directory.load_config())


@contextmanager
def _defer_revocation(path: Path, kind: RevocationKind, name: str) -> Generator[None]:
    """Put a revocation in force even if the database cannot be opened."""
    try:
        yield
    except InputError:
        raise
    except OrionError as error:
        try:
            PendingRevocations(path).add_marker(kind, name)
        except OSError:
            raise error from None
        print_notice(f"{error}\nThe revocation is in force, but {name!r} could not be checked.")


def _warn_unknown_sites(grant: models.SiteGrant, store: CoordinatorStore) -> None:
    for name in sorted(set(grant.sites) - {site.name for site in store.sites.list_sites()}):
        print_notice(f"No site {name!r} has been invited yet.")

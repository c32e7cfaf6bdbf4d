"""Diagnostics for a site that cannot serve, in the order in which a connection depends on them."""

import asyncio
import base64
import http.client
import os
import shutil
import socket
import ssl
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from urllib.parse import SplitResult, unquote, urlsplit

from orion_core.base.errors import OrionError
from orion_core.base.files import is_file
from orion_core.base.text import format_count, format_list
from orion_core.site.workers import DaskExecutor
from orion_protos.transport import MAX_MESSAGE_BYTES, PROTOCOL_VERSION
from orion_protos.v1.agent_pb2 import Hello
from site_agent.aggregation.keys import SiteKeys, format_fingerprint
from site_agent.audit import AuditError
from site_agent.channel import RPC_TIMEOUT_SECONDS, call_coordinator
from site_agent.policy.lineage import DatasetLineage
from site_agent.policy.records import QuotaRecords
from site_agent.policy.usage import LOW_QUOTA_PERCENT, QuotaLimits
from site_agent.state import SiteStateDirectory
from site_agent.versions import DatasetReader

CONNECT_TIMEOUT_SECONDS = 10
MAX_SKEW_SECONDS = 120


@dataclass(frozen=True)
class Diagnostic:
    subject: str
    has_passed: bool
    message: str


def run_diagnostics(state: SiteStateDirectory) -> Iterator[Diagnostic]:
    """Yield the result of each check, skipping those that depend on a failed one."""
    yield (config := _run_check("config", partial(_check_config, state)))
    if not config.has_passed:
        return
    datasets = state.load_config().datasets
    for name in datasets:
        try:
            yield from _check_dataset(state, name)
        except (OrionError, OSError) as error:
            yield _describe_failure("data", error)
    yield _run_check("records", partial(_check_records, state))
    for address in sorted(
        {dataset.scheduler for dataset in datasets.values() if dataset.scheduler}
    ):
        yield _run_check("cluster", partial(_check_cluster, address))
    yield _run_check("disk", partial(_check_disk, state))
    yield _run_check("audit log", partial(_check_audit_log, state))
    yield (certificate := _run_check("certificate", partial(_check_certificate, state)))

    # A standby coordinator does not listen, so one working route is enough.
    routes = [list(_check_route(state, address)) for address in state.load_config().coordinator]
    working_routes = [route for route in routes if route[-1].has_passed]
    for route in working_routes[:1] or routes:
        yield from route
    if working_routes and certificate.has_passed:
        yield from _check_enrolment(state)


def check_clock_skew(skew_seconds: float) -> Diagnostic:
    """`skew_seconds` is the site's time minus the coordinator's time."""
    if abs(skew_seconds) <= MAX_SKEW_SECONDS:
        return Diagnostic("clock", True, "It agrees with the coordinator's.")
    skew = f"{abs(skew_seconds) / 60:,.0f} minutes {'ahead of' if skew_seconds > 0 else 'behind'}"
    return Diagnostic("clock", False, f"It is {skew} the coordinator's. Synchronise both with NTP.")


def _run_check(subject: str, check: Callable[[], str]) -> Diagnostic:
    """Run `check`, which returns a success message or raises OrionError or OSError."""
    try:
        return Diagnostic(subject, True, check())
    except (OrionError, OSError) as error:
        return _describe_failure(subject, error)


def _describe_failure(subject: str, error: OrionError | OSError) -> Diagnostic:
    if isinstance(error, OrionError):
        return Diagnostic(subject, False, str(error))
    message = f"Cannot access {error.filename or 'a file'}: {error.strerror}."
    return Diagnostic(subject, False, message)


def _check_config(state: SiteStateDirectory) -> str:
    config, site = state.load_config(), state.load_identity().site
    pause_note = " It is paused." if config.paused else ""
    return f"Site {site!r} serves {', '.join(config.analysts) or 'no analyst yet'}.{pause_note}"


def _check_dataset(state: SiteStateDirectory, name: str) -> Iterator[Diagnostic]:
    config = state.load_config()
    reader = DatasetReader(state, state.load_identity().site, name, config)
    version = reader.select_version()
    table, served = version.table, reader.compare_version(version)
    summary = f"{name!r} has {format_count(table.row_count, 'row')}"
    if table.row_count < config.min_rows and not config.pool_small_counts:
        raise OrionError(f"{summary}, but `min_rows` is {config.min_rows}.")
    if served.source.needs_acceptance:
        raise OrionError(
            f"{name!r} differs by only a few rows from a table that was served, so jobs are "
            "refused. Restore that table, or run `orion site accept`."
        )
    summary += f" and {format_count(len(table.columns), 'usable column')}."
    if table.row_count < config.min_rows:
        summary += " It is below `min_rows`, so it only adds to the totals of three or more sites."
    if count := version.held_back_count:
        summary += (
            f" {format_count(count, 'more row')} will be served when the table has changed enough, "
            "or after `orion site accept`."
        )
    yield Diagnostic("data", True, summary)
    yield _check_quotas(state, name, served.source)


def _check_quotas(state: SiteStateDirectory, name: str, lineage: DatasetLineage) -> Diagnostic:
    config = state.load_config()
    limits = QuotaLimits.from_lineage(config, name, lineage)
    levels = limits.compute_percent_left(state.quota_directory, lineage.quota_name)
    message = (
        f"{name!r} has {format_list([f'{left}% of `{k}`' for k, left in levels.items()])} left."
    )
    if renewal_time := QuotaRecords(state).get_renewal_time(config.budget_renewal_days):
        message += f" They are renewed on {datetime.fromtimestamp(renewal_time, UTC):%Y-%m-%d}."
    low = [f"`{k}`" for k, left in levels.items() if left < LOW_QUOTA_PERCENT]
    hint = f" Jobs may soon be refused. Raise {format_list(low)}, if you agree." if low else ""
    return Diagnostic("quota", not low, message + hint)


def _check_records(state: SiteStateDirectory) -> str:
    if QuotaRecords(state).has_lost_files():
        raise OrionError(
            f"Files in {state.quota_directory} were deleted, so the site no longer knows its quota "
            "usage, its served tables or its first group, and stays paused. Run `orion site "
            "restore`, or review the policy and accept the loss with `orion site resume`."
        )
    return "The records of quotas and served tables are complete."


def _check_cluster(address: str) -> str:
    with closing(DaskExecutor(address)) as executor:
        return f"{address} has {format_count(executor.check_workers(), 'worker')}."


def _check_disk(state: SiteStateDirectory) -> str:
    """Check that the append-only files are writable, and that the largest response fits."""
    audit, directory = state.open_audit_log(), state.directory
    with state.report_write_errors("Until then, the agent serves no request."):
        for file in filter(
            is_file, [audit.file, audit.head_file, *state.quota_directory.rglob("*")]
        ):
            file.open("ab").close()
        with tempfile.TemporaryFile(dir=directory) as scratch_file:
            scratch_file.write(os.urandom(MAX_MESSAGE_BYTES))
            scratch_file.flush()
            os.fsync(scratch_file.fileno())
    return f"It is writable, with {shutil.disk_usage(directory).free / 2**20:,.0f} MiB free."


def _check_audit_log(state: SiteStateDirectory) -> str:
    try:
        length = sum(1 for _ in state.open_audit_log().read_records(include_rotated=False))
    except AuditError as error:
        hint = "After finding the cause, start a new file with `orion site audit --rotate`."
        raise OrionError(f"{error} {hint}") from error
    return f"Its current file is intact, with {format_count(length, 'record')}."


def _check_certificate(state: SiteStateDirectory) -> str:
    identity, now = state.load_identity(), datetime.now(UTC)
    certificate = identity.certificate
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if os.name == "posix" and state.identity_file.stat().st_mode & 0o077:
        raise OrionError(f"Other users can read the key. Run `chmod 600 {state.identity_file}`.")
    if now < start:
        raise OrionError(f"It is not valid yet. Check the clock: {now:%Y-%m-%d %H:%M} UTC.")
    if now > end:
        raise OrionError(
            f"It expired on {end:%Y-%m-%d}, and the system date is {now:%Y-%m-%d}. Correct the "
            "clock if that is wrong. Otherwise ask for a new invitation and join again."
        )
    key = format_fingerprint(SiteKeys(identity.site, identity.key_pem).member_key.identity_key)
    return f"It is valid until {end:%Y-%m-%d}, and is renewed automatically. Its key is {key}."


def _check_route(state: SiteStateDirectory, address: str) -> Iterator[Diagnostic]:
    target, proxy_url = urlsplit(f"//{address}"), state.load_config().proxy
    proxy = urlsplit(proxy_url) if proxy_url else None
    for subject, check in (
        ("DNS", partial(_check_dns, (proxy or target).hostname or "")),
        ("proxy" if proxy else "network", partial(_check_tcp, target, proxy)),
        ("TLS", partial(_check_tls, state, target, proxy)),
    ):
        yield (diagnostic := _run_check(subject, check))
        if not diagnostic.has_passed:
            return


def _check_dns(host: str) -> str:
    try:
        return f"{host} resolves to {socket.getaddrinfo(host, None)[0][4][0]}."
    except (OSError, UnicodeError) as error:
        hint = "Check the host name. If only a proxy can reach it, set `proxy` in the config."
        raise OrionError(f"{host} does not resolve. {hint}") from error


def _open_socket(target: SplitResult, proxy: SplitResult | None) -> socket.socket:
    hop = proxy or target
    try:
        route = http.client.HTTPConnection(hop.hostname or "", hop.port, CONNECT_TIMEOUT_SECONDS)
        if proxy:
            login = f"{unquote(proxy.username or '')}:{unquote(proxy.password or '')}".encode()
            headers = {"Proxy-Authorization": f"Basic {base64.b64encode(login).decode()}"}
            route.set_tunnel(target.netloc, headers=headers if proxy.username else None)
        route.connect()
    except (OSError, ValueError, http.client.HTTPException) as error:
        hint = (
            "Check `proxy`, and that it allows CONNECT to that port."
            if proxy
            else "Check that the coordinator is running and that the firewall allows outbound "
            "connections to it, or set `proxy` in the config."
        )
        raise OrionError(f"Cannot reach {target.netloc}: {error}. {hint}") from error
    assert isinstance(route.sock, socket.socket)
    return route.sock


def _check_tcp(target: SplitResult, proxy: SplitResult | None) -> str:
    _open_socket(target, proxy).close()
    return f"{target.netloc} is reachable{f' through {proxy.hostname}' if proxy else ''}."


def _check_tls(state: SiteStateDirectory, target: SplitResult, proxy: SplitResult | None) -> str:
    try:
        context = ssl.create_default_context(cafile=state.authority_file)
        context.load_cert_chain(state.identity_file)
        context.set_alpn_protocols(["h2"])
        connection = _open_socket(target, proxy)
        with context.wrap_socket(connection, server_hostname=target.hostname) as tls:
            return f"{tls.version()}, with a certificate from the pinned authority."
    except ssl.SSLCertVerificationError as error:
        hint = (
            "Check this machine's clock."
            if "expired" in error.verify_message or "not yet valid" in error.verify_message
            else "Check the address, and exempt it from any TLS inspection."
        )
        raise OrionError(f"The server is not trusted: {error.verify_message}. {hint}") from error
    except OSError as error:
        raise OrionError(f"The handshake failed: {error}. Check the port.") from error


def _check_enrolment(state: SiteStateDirectory) -> Iterator[Diagnostic]:
    hello = Hello(protocol_version=PROTOCOL_VERSION)
    call = call_coordinator(state, lambda stub: stub.Check(hello, timeout=RPC_TIMEOUT_SECONDS))
    try:
        welcome = asyncio.run(call)
    except OrionError as error:
        yield Diagnostic("enrolment", False, str(error))
        return
    yield Diagnostic("enrolment", True, "The site is enrolled, and the protocol versions match.")
    yield check_clock_skew(time.time() - welcome.unix_time)

"""Tamper detection, crash recovery and rotation of the audit log."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from orion_protos.v1.agent_pb2 import SiteRequest, SiteResponse
from site_agent.audit import AuditError, AuditLog
from site_agent.audit_values import decode_record, record_response
from tests.service.support import read_audit_records, submit_job, wait_until_finished

TAMPERING = {
    "edit first": lambda lines: [lines[0].replace(b"ada", b"bob"), *lines[1:]],
    "edit last": lambda lines: [*lines[:-1], lines[-1].replace(b"ada", b"bob")],
    "delete first": lambda lines: lines[1:],
    "delete middle": lambda lines: lines[:2] + lines[3:],
    "delete last": lambda lines: lines[:-1],
    "delete all": lambda lines: [],
    "swap two": lambda lines: [lines[1], lines[0], *lines[2:]],
    "truncate last": lambda lines: [*lines[:-1], lines[-1][:40]],
    "insert text": lambda lines: [lines[0], b"hello\n", *lines[1:]],
}


@pytest.fixture
def log_file(tmp_path):
    """Return the path of an audit log with five records."""
    for _ in range(5):
        AuditLog(tmp_path / "audit.jsonl").append_record("approved", analyst="ada")
    return tmp_path / "audit.jsonl"


def read_lines(file):
    return file.read_bytes().splitlines(keepends=True)


def read_record_numbers(file):
    return [record["number"] for record, _ in AuditLog(file).read_records()]


@pytest.mark.parametrize("tamper", TAMPERING.values(), ids=TAMPERING)
def test_read_records_detects_tampering_despite_later_records(log_file, tamper):
    log_file.write_bytes(b"".join(tamper(read_lines(log_file))))
    for _ in range(2):
        with pytest.raises(AuditError, match="not intact"):
            read_record_numbers(log_file)
        AuditLog(log_file).append_record("paused")


@pytest.mark.parametrize("tamper", TAMPERING.values(), ids=TAMPERING)
def test_read_records_yields_records_after_break(log_file, tamper):
    lines = tamper(read_lines(log_file))
    log_file.write_bytes(b"".join(lines))
    AuditLog(log_file).append_record("paused")
    events = []
    with pytest.raises(AuditError):
        events.extend(record["event"] for record, _ in AuditLog(log_file).read_records())
    assert events == ["approved"] * sum(line.endswith(b"}\n") for line in lines) + ["paused"]


@pytest.mark.parametrize("head", [None, b"", b"invalid"])
def test_read_records_detects_truncation_when_head_is_lost(log_file, head):
    log_file.write_bytes(b"".join(read_lines(log_file)[:3]))
    log_file.with_suffix(".head").unlink()
    if head is not None:
        log_file.with_suffix(".head").write_bytes(head)
    for _ in range(3):
        with pytest.raises(AuditError, match=r"audit\.head"):
            read_record_numbers(log_file)
        AuditLog(log_file).append_record("paused")


def test_append_record_logs_discontinuity_when_both_files_are_deleted(log_file):
    audit = AuditLog(log_file)
    audit.append_record("paused")
    log_file.unlink()
    log_file.with_suffix(".head").unlink()
    audit.append_record("resumed")
    with pytest.raises(AuditError, match="lost some of its 6 records"):
        read_record_numbers(log_file)


def test_hash_chain_spans_rotated_files(log_file):
    first = AuditLog(log_file).rotate_file()
    AuditLog(log_file).append_record("paused")
    second = AuditLog(log_file).rotate_file()
    assert read_record_numbers(log_file) == list(range(1, 9))
    first.unlink()
    assert read_record_numbers(log_file) == [6, 7, 8]
    second.write_bytes(read_lines(second)[0])
    with pytest.raises(AuditError, match="record 8 does not follow"):
        read_record_numbers(log_file)


def test_audit_log_recovers_from_crash_during_rotation(log_file):
    log_file.rename(log_file.with_stem("audit-000000000005"))
    AuditLog(log_file).append_record("paused")
    assert read_record_numbers(log_file) == [1, 2, 3, 4, 5, 6, 7]


def test_audit_log_recovers_from_crash_during_write(log_file):
    head = log_file.with_suffix(".head").read_bytes()
    AuditLog(log_file).append_record("paused")
    log_file.with_suffix(".head").write_bytes(head)
    with log_file.open("ab") as stream:
        stream.write(b'{"format": 1, "num')
    assert read_record_numbers(log_file) == [1, 2, 3, 4, 5, 6]
    AuditLog(log_file).append_record("resumed")
    assert read_record_numbers(log_file) == [1, 2, 3, 4, 5, 6, 7]


def test_concurrent_writers_produce_single_chain(log_file):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: AuditLog(log_file).append_record("paused"), range(20)))
    assert read_record_numbers(log_file) == list(range(1, 26))


@pytest.mark.parametrize(
    ("kind", "stored_name"),
    [
        ("score", "score"),
        ("independence", "independence"),
        ("residual_test", "check"),
        ("gaussian_process", "process"),
        ("gram", "sums"),
    ],
)
def test_record_response_uses_stored_names(tmp_path, kind, stored_name):
    audit = AuditLog(tmp_path / "audit.jsonl")
    record_response(audit, SiteRequest(body={kind: {}}), SiteResponse(body={kind: {}}))
    [(record, _)] = audit.read_records()
    assert (record["event"], record["question"]) == ("answer", stored_name)
    assert decode_record(record)["released"] == {"body": {kind: {}}}


def test_audit_command_prints_jobs_values_and_breaks(shared_federation, create_site, run_cli):
    name, agent = create_site()

    def run_job(**fields):
        return wait_until_finished(shared_federation, submit_job(shared_federation, name, **fields))

    def run_site_command(*arguments):
        return run_cli("site", *arguments, "--dir", agent.directory)

    job = run_job(purpose="Kidney study")
    output = run_site_command("audit")
    assert output.code == 0
    assert all(text in output.out for text in (job.id, "admin", "Kidney study"))
    assert "intact" in output.err

    lines = run_site_command("audit", "--job", job.id, "--values").out.splitlines()
    records = list(map(json.loads, lines))
    scores = [record for record in records if record["question"] == "score"]
    assert scores
    for record in scores:
        children = record["asked"]["body"]["score"]["families"]["children"]
        assert len(record["contributed"]) == 2 * len(children)
    assert read_audit_records(agent)[0]["released"]["datasets"][0]["name"] == "main"

    log_file = agent.directory / "audit.jsonl"
    log_file.write_text(log_file.read_text().replace("Kidney", "Liver", 1))
    output = run_site_command("audit")
    assert (output.code, "not intact" in output.err) == (1, True)
    assert output.out.count("Kidney study") == len(records) - 1

    # After a rotation while the agent runs, the new file is intact although the old one is not.
    assert "FAILED audit log" in run_site_command("doctor").out
    rotated_file = Path(run_site_command("audit", "--rotate").out.strip())
    later_job = run_job()
    assert run_site_command("doctor").code == 0
    assert run_site_command("audit").code == 1
    rotated_file.unlink()
    output = run_site_command("audit")
    assert (output.code, later_job.id in output.out, "Not checked" in output.err) == (0, True, True)

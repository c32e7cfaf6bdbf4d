"""Each rule of a site's config, as an analyst observes it."""

import sqlite3
from contextlib import closing

import polars as pl
import pytest

import orion_core
from orion_core.messages.score import NO_PARENT
from site_agent.config import SiteConfig
from site_agent.state import SiteStateDirectory
from tests.service.fixtures import wait_until
from tests.service.support import (
    TABLE,
    TABLES,
    create_analyst,
    drop_timing,
    get_site_state,
    read_audit_records,
    run_failing_job,
    submit_job,
    update_site_config,
    wait_until_blocked,
    wait_until_finished,
)


def build_dataset(*columns, source="table.parquet", **fields):
    return {"source": source, "columns": columns, **fields}


def read_audit_events(agent):
    return {record["event"] for record in read_audit_records(agent)}


def test_site_config_denies_by_default():
    config = SiteConfig(coordinator=["host:1"], seed=1, datasets={"main": {"source": "a.csv"}})
    assert config.analysts == config.datasets["main"].columns == ()
    assert not config.release_sums
    assert (config.min_rows, config.min_category) == (50, 5)


def test_refused_job_reports_rule_and_site(shared_federation, create_site):
    name, agent = create_site()
    permissive_config = dict(SiteStateDirectory(agent.directory).load_config())
    two_datasets = {"a": build_dataset("age", "bmi"), "b": build_dataset("age", "sbp")}
    for rule, change in {
        "paused": {"paused": True},
        "analysts": {"analysts": ["someone else"]},
        "min_rows": {"min_rows": 301},
        "budget": {"budget": 10},
        "columns": {"datasets": {"main": build_dataset()}},
        "datasets": {"datasets": two_datasets},
    }.items():
        update_site_config(agent, **permissive_config | change)
        job = run_failing_job(shared_federation, name)
        assert (job.state, job.error.rule, job.error.site) == ("refused", rule, name)
        assert repr(rule) in job.error.message
        assert read_audit_records(agent)[-1].get("rule", rule) == rule
    assert "answer" not in read_audit_events(agent)
    assert shared_federation.client.discover([name], dataset="b").variables == ["age", "sbp"]


def test_site_serves_only_allowlisted_analysts(shared_federation, create_site):
    name, _ = create_site(analysts=["ada"])
    assert create_analyst(shared_federation, "ada", name)[1].discover().edges
    assert run_failing_job(shared_federation, name).error.rule == "analysts"


def test_site_exposes_only_allowlisted_columns(shared_federation, create_site):
    table = TABLE.with_columns(hiv=pl.col("age") > 60, patient=pl.int_range(pl.len()))
    name, agent = create_site(table, datasets={"main": build_dataset("age", "sbp")})
    [[dataset]] = (site.datasets for site in shared_federation.client.sites() if site.name == name)
    assert (dataset.name, dataset.columns) == ("main", ["age", "sbp"])
    assert shared_federation.client.discover([name]).variables == ["age", "sbp"]
    assert "hiv" not in str(read_audit_records(agent))

    error = run_failing_job(shared_federation, name, variables=["age", "hiv"]).error
    assert (error.code, "'hiv'" in error.message) == ("invalid_input", True)


def test_search_respects_max_parents(shared_federation, create_site):
    name, agent = create_site(max_parents=1)
    effects = [edge.effect for edge in shared_federation.client.discover([name]).edges]
    assert len(effects) == len(set(effects)) > 0
    bodies = [r["asked"]["body"] for r in read_audit_records(agent) if r.get("question") == "score"]
    parent_rows = [row for body in bodies for row in body["score"]["families"]["parents"]]
    assert max(len(row) - row.count(NO_PARENT) for row in parent_rows) == 1


def test_fit_quota_counts_distinct_fits_across_restart(shared_federation, create_site):
    variables, other_variables = ["age", "bmi", "sbp"], ["age", "bmi", "glucose"]
    name, agent = create_site(budget=16 * 3**2)
    expected = drop_timing(shared_federation.client.discover([name], variables=variables))
    agent.kill()
    agent.start()

    assert drop_timing(shared_federation.client.discover([name], variables=variables)) == expected
    job = run_failing_job(shared_federation, name, variables=other_variables)
    assert (job.error.rule, job.progress.fits) == ("budget", 0)

    # A table of other patients has its own quota.
    TABLES["south"].write_parquet(agent.directory / "table.parquet")
    assert shared_federation.client.discover([name], variables=other_variables).edges


def test_pause_and_resume_preserve_config_comments(shared_federation, create_site, run_cli):
    name, agent = create_site()
    config_file = SiteStateDirectory(agent.directory).config_file
    expected_text = config_file.read_text().replace("paused: false", "paused: false  # our note")
    config_file.write_text(expected_text)

    run_cli("site", "pause", "--dir", agent.directory)
    assert run_failing_job(shared_federation, name).error.rule == "paused"
    wait_until(lambda: get_site_state(shared_federation, name) == "paused", "state 'paused'")
    run_cli("site", "resume", "--dir", agent.directory)
    assert shared_federation.client.discover([name]).edges
    assert config_file.read_text() == expected_text


def test_job_waits_for_approval_or_decline(shared_federation, create_site, run_cli):
    name, agent = create_site(approve_jobs=True)
    purpose = "[bold]Blood pressure"
    approved = wait_until_blocked(
        shared_federation, submit_job(shared_federation, name, purpose=purpose)
    )
    declined = wait_until_blocked(shared_federation, submit_job(shared_federation, name))
    assert (approved.state, approved.waiting_for[0].reason) == ("waiting", "approval")
    assert purpose in run_cli("site", "jobs", "--dir", agent.directory).out
    assert "answer" not in read_audit_events(agent)

    agent.kill()
    assert run_cli("site", "approve", approved.id, "--dir", agent.directory).code == 0
    agent.start()
    assert wait_until_finished(shared_federation, approved).state == "succeeded"
    run_cli("site", "decline", declined.id, "--dir", agent.directory)
    assert wait_until_finished(shared_federation, declined).error.rule == "approve_jobs"
    assert {"approved", "declined"} <= read_audit_events(agent)
    assert run_cli("site", "approve", "unknown", "--dir", agent.directory).code == 2


def test_site_releases_own_curves_and_shifts_within_its_policy(shared_federation, create_site):
    policies = [
        {"release_sums": True},
        {"release_sums": False},
        {"release_sums": True, "sums_budget": 0},
        {"release_sums": False, "site_figures_budget": 0},
    ]
    configs = zip(TABLES.values(), policies, strict=True)
    agents = dict(create_site(table, **policy) for table, policy in configs)
    result = shared_federation.client.discover(list(agents))
    assert [result.sites[name].shifts is None for name in agents] == [False, False, False, True]
    assert all(edge.sign and edge.strength for edge in result.edges)
    assert {site for curve in result.curves for site in curve.sites} == {next(iter(agents))}
    for agent in list(agents.values())[1:]:
        bodies = [
            record.get("released", {}).get("body", {}) for record in read_audit_records(agent)
        ]
        assert not any("site_fit" in body for body in bodies)


def test_site_fails_jobs_while_config_is_invalid(shared_federation, create_site):
    name, agent = create_site()
    config_file = SiteStateDirectory(agent.directory).config_file
    valid_text = config_file.read_text()
    config_file.write_text(valid_text.replace("paused: false", "pasued: true"))
    assert "cannot read its config" in run_failing_job(shared_federation, name).error.message
    config_file.write_text(valid_text)
    assert shared_federation.client.discover([name]).edges


@pytest.mark.parametrize("source", [{"table": "visits"}, "#visits"], ids=["mapping", "url"])
def test_site_serves_database_with_declarations(shared_federation, create_site, tmp_path, source):
    url = f"sqlite:///{tmp_path / 'hospital.db'}"
    with closing(sqlite3.connect(tmp_path / "hospital.db", isolation_level=None)) as database:
        database.execute("PRAGMA synchronous=OFF")
        database.execute("CREATE TABLE visits (alter_ REAL, bmi REAL, glucose REAL, sbp REAL)")
        database.executemany("INSERT INTO visits VALUES (?, ?, ?, ?)", TABLE.rows())
        dataset = build_dataset(
            *TABLE.columns,
            source=url + source if isinstance(source, str) else {"url": url, **source},
            declarations={"rename": {"alter_": "age"}},
        )
        name, _ = create_site(datasets={"main": dataset})
        expected = drop_timing(orion_core.discover({name: TABLE}, default_policy=True))
        assert drop_timing(shared_federation.client.discover([name])) == expected
        database.execute("DELETE FROM visits WHERE rowid > 200")
    assert shared_federation.client.discover([name]).sites[name].rows == 200

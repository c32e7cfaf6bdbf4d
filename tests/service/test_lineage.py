"""How changes to a site's table or limits affect its responses and its quota."""

import os
import shutil
import time
from functools import partial

import numpy as np
import polars as pl
import pytest

from orion_core.base.settings import Settings
from orion_core.base.study import StudyDefinition
from orion_core.messages.limits import estimate_fits
from orion_core.site.tables.reader import read_table
from site_agent.config import SiteConfig
from site_agent.policy.lineage import find_lineage
from site_agent.policy.quota import CohortQuota
from site_agent.policy.sketch import TableSketch
from site_agent.policy.usage import QuotaLimits
from site_agent.state import SiteStateDirectory
from site_agent.versions import DatasetReader
from tests.service.fixtures import wait_until
from tests.service.support import (
    TABLE,
    TABLES,
    drop_timing,
    get_site_state,
    read_audit_records,
    run_failing_job,
    update_site_config,
)

VARIABLES = ["age", "bmi", "sbp"]
RENAMED_DATASETS = {"renamed": {"source": "table.parquet", "columns": VARIABLES}}


def replace_table(agent, table):
    table.write_parquet(agent.directory / "table.parquet")


def count_responses(agent):
    return sum(record["event"] == "answer" for record in read_audit_records(agent))


def test_site_holds_back_new_rows_until_there_are_enough(shared_federation, create_site, run_cli):
    name, agent = create_site(TABLE.head(200))
    discover = partial(shared_federation.client.discover, [name])
    first = discover()
    assert "Nothing to accept" in run_cli("site", "accept", "--dir", agent.directory).err

    replace_table(agent, TABLE.head(240).reverse())
    agent.kill()
    agent.start()
    held = discover()
    assert drop_timing(held) == drop_timing(first)
    assert held.data_versions[name].id == first.data_versions[name].id
    assert [r.data_versions[name].is_complete for r in (first, held)] == [True, False]
    assert [f"held back at {name!r}" in r.summary() for r in (first, held)] == [False, True]
    assert "40 more rows" in run_cli("site", "doctor", "--dir", agent.directory).out

    replace_table(agent, TABLE.head(250))
    assert discover().sites[name].rows == 250
    replace_table(agent, TABLE.head(252))
    assert discover().sites[name].rows == 250
    assert "about 2 rows" in run_cli("site", "accept", "--dir", agent.directory).err
    assert discover().sites[name].rows == 252


@pytest.mark.parametrize("has_study", [False, True])
def test_nightly_versions_are_far_apart_and_lack_removed_patients(tmp_path, has_study):
    rng, state = np.random.default_rng(0), SiteStateDirectory(tmp_path)
    numbers = rng.permutation(700) + 0.5  # They identify the patients, who have two visits each.
    visits = [
        pl.DataFrame({"patient_id": range(700), "visit": visit, "x": numbers + 1000 * visit})
        for visit in (0, 1)
    ]
    source = pl.concat(visits).with_columns(y=rng.normal(size=1400))
    dataset = {"source": "t.csv", "columns": ["x", "y"], "declarations": {"patient": "patient_id"}}
    config = SiteConfig(coordinator=["host:1"], seed=1, datasets={"main": dataset})
    study = StudyDefinition(name="s", include=["y > -0.5"]) if has_study else None
    reader, served, removed = DatasetReader(state, "a", "main", config, study), [], set()
    for night in range(16):
        removed |= {night} if night % 5 == 3 else set()
        ids = pl.col("patient_id")
        source.filter(ids < 400 + 10 * night, ~ids.is_in(removed)).write_csv(tmp_path / "t.csv")
        version = reader.select_version()
        comparison = reader.compare_version(version)
        assert not comparison.small_change_count
        comparison.mark_served()
        version.save_rows()
        values = version.table.recorded.read_columns(["x"])[0]
        assert has_study or values.max() < 1000  # No patient has lost only the first visit.
        served.append(set(values % 1000))
        assert not served[-1] & set(numbers[list(removed)])
    distances = {len(a ^ b) for a in served for b in served}
    assert min(distances - {0}) >= config.min_rows


def test_change_to_one_patient_of_a_cohort_is_held_back_despite_other_changes(tmp_path):
    dataset = {"source": "t.csv", "columns": VARIABLES}
    config = SiteConfig(coordinator=["host:1"], seed=1, datasets={"main": dataset})
    study = StudyDefinition(variables={"age": {}, "sbp": {}})
    reader = DatasetReader(SiteStateDirectory(tmp_path), "a", "main", config, study)
    TABLE.write_csv(tmp_path / "t.csv")
    reader.compare_version(reader.select_version()).mark_served()
    is_first = pl.int_range(pl.len()) == 0
    TABLE.with_columns(pl.col("bmi") + 1, pl.col("sbp") + is_first).write_csv(tmp_path / "t.csv")
    assert reader.compare_version(reader.read_all_rows()).small_change_count == 1
    assert reader.select_version().held_back_count >= config.min_rows


def test_deleted_records_pause_site_and_deleted_log_is_a_break(
    shared_federation, create_site, run_cli
):
    name, agent = create_site()
    shared_federation.client.discover([name])
    run_site = partial(run_cli, "site")
    shutil.rmtree(agent.directory / "budgets")
    assert run_failing_job(shared_federation, name).error.rule == "paused"
    assert "were deleted" in run_site("doctor", "--dir", agent.directory).out
    (agent.directory / "budgets.index").unlink()
    assert "were deleted" in run_site("doctor", "--dir", agent.directory).out
    assert "are lost" in run_site("resume", "--dir", agent.directory).err
    assert shared_federation.client.discover([name]).edges

    agent.kill()
    for file in agent.directory.glob("audit*"):
        file.unlink()
    for _ in range(2):  # A later record does not start an intact log.
        run = run_site("audit", "--dir", agent.directory)
        assert (run.code, "were deleted" in run.err) == (1, True)
        run_site("pause", "--dir", agent.directory)


def test_quota_is_reported_and_renewed(shared_federation, create_site, run_cli):
    name, agent = create_site(budget=estimate_fits(3, Settings()))
    client = shared_federation.client

    def get_percent_left():
        [site] = [site for site in client.sites() if site.name == name]
        return site.datasets[0].quotas.get("budget", 100)

    client.discover([name], variables=VARIABLES)
    wait_until(lambda: get_percent_left() < 100, "the reported usage")
    metrics = client.request("GET", "/metrics").text
    assert "orion_site_quota_left_ratio 0." in metrics
    assert "% of `budget`" in run_cli("site", "doctor", "--dir", agent.directory).out
    assert run_failing_job(shared_federation, name, variables=VARIABLES[:2], stability=999).error

    os.utime(agent.directory / "budgets" / "period", (0, time.time() - 31 * 86400))
    assert client.discover([name], variables=["age", "glucose", "sbp"]).edges
    assert "renewed" in {record["event"] for record in read_audit_records(agent)}


def test_site_with_unreadable_table_is_not_online(shared_federation, create_site):
    name, agent = create_site()
    (agent.directory / "table.parquet").write_text("damaged")
    wait_until(lambda: get_site_state(shared_federation, name) == "faulty", "the fault")
    replace_table(agent, TABLE)
    wait_until(lambda: get_site_state(shared_federation, name) == "online", "the recovery")


def test_quota_renews_only_for_new_patients(shared_federation, create_site, run_cli):
    name, agent = create_site(TABLE.head(200), budget=estimate_fits(3, Settings()))
    shared_federation.client.discover([name], variables=VARIABLES)

    def is_quota_exhausted():
        return run_failing_job(shared_federation, name, variables=VARIABLES).error.rule == "budget"

    for change in ({"max_parents": 5}, {"seed": 9}, {"datasets": RENAMED_DATASETS}):
        update_site_config(agent, **change)
        assert is_quota_exhausted()
    replace_table(agent, TABLE.head(203))
    run_cli("site", "accept", "--dir", agent.directory)
    assert is_quota_exhausted()
    replace_table(agent, TABLE)
    assert is_quota_exhausted()
    replace_table(agent, TABLES["south"])
    assert shared_federation.client.discover([name], variables=VARIABLES).edges


@pytest.mark.parametrize("method", ["refined", "paper"])
def test_default_quota_admits_typical_jobs_at_min_rows(shared_federation, create_site, method):
    name, _ = create_site(TABLE.head(50))
    discover = partial(shared_federation.client.discover, [name])
    for stability in (0, 20):
        assert discover(method=method, stability=stability).variables
    assert discover(variables=VARIABLES).variables == VARIABLES


def test_default_quota_scales_with_rows_and_columns():
    config = SiteConfig(coordinator=["host:1"], seed=1)

    def compute_quota(row_count, column_count):
        return QuotaLimits.from_config(config, row_count, column_count).budget

    assert compute_quota(4, 10) == compute_quota(50, 10)
    assert compute_quota(50, 10) < 20_000
    assert compute_quota(5000, 10) == 100 * compute_quota(50, 10)
    assert compute_quota(50, 40) > 2 * estimate_fits(40, Settings(stability=1000))


@pytest.mark.parametrize("row_count", [50, 200, 20_000])
def test_sketch_counts_changed_rows_when_level_order_changes(row_count):
    rng = np.random.default_rng(row_count)

    def build_frame(wards):
        return pl.DataFrame({"ward": wards, "age": rng.normal(60, 9, len(wards)).round(2)})

    def build_sketch(*frames):
        return TableSketch.from_table(read_table("site", pl.concat(frames)), b"secret")

    frame = build_frame(["a"] * (row_count // 2 + 1) + ["b"] * (row_count // 2 - 1))
    original = build_sketch(frame)
    assert original.count_changed_rows(build_sketch(frame.reverse())) == 0
    assert original.count_changed_rows(build_sketch(frame, build_frame(["b"] * 4))) == 4
    assert original.is_mostly_in(build_sketch(frame, build_frame(["a", "b"] * row_count)), 25)
    unrelated = build_sketch(build_frame(rng.choice(["a", "b"], row_count + 60).tolist()))
    assert not original.is_mostly_in(unrelated, 25)


@pytest.fixture
def serve_subset(tmp_path):
    """Return a function that marks a subset of a registry as served, and returns its lineage."""
    state, config = SiteStateDirectory(tmp_path), SiteConfig(coordinator=["host:1"], seed=1)
    registry = pl.DataFrame(np.random.default_rng(0).normal(size=(3000, 6)), schema=list("abcdef"))

    def serve_rows(start, stop, columns="abcde"):
        table = read_table("site", registry[start:stop, list(columns)])
        lineage = find_lineage(table, state, config)
        lineage.mark_served()
        return lineage

    return serve_rows


def test_find_lineage_starts_new_quota_when_most_patients_are_new(serve_subset):
    first = serve_subset(0, 1000).quota_name
    assert serve_subset(0, 600, "abc").quota_name == first
    assert serve_subset(0, 1200, "abcdef").quota_name == first
    assert serve_subset(300, 400).quota_name == first
    assert serve_subset(1000, 1100, "abcdef").quota_name == first
    windows = [serve_subset(start, start + 1200).quota_name for start in (200, 600, 800)]
    assert windows[0] == first != windows[1] == windows[2]


def test_find_lineage_keeps_max_column_count_when_allowlist_shrinks(serve_subset):
    serve_subset(0, 200)
    assert serve_subset(0, 200, "ab").max_column_count == 5
    assert serve_subset(1000, 1200, "ab").max_column_count == 2


@pytest.mark.parametrize("has_study", [False, True])
def test_small_site_serves_no_versions_that_differ_by_few_rows(tmp_path, has_study):
    dataset = {"source": "t.csv", "columns": TABLE.columns}
    config = SiteConfig(coordinator=["host:1"], seed=1, datasets={"main": dataset})
    study = StudyDefinition(name="s", include=["age > 0"]) if has_study else None
    reader, served = DatasetReader(SiteStateDirectory(tmp_path), "a", "main", config, study), []
    for row_count in (2, 3, 6, 20, 40):
        TABLE.head(row_count).write_csv(tmp_path / "t.csv")
        version = reader.select_version()
        reader.compare_version(version).mark_served()
        version.save_rows()
        served.append(version.table.row_count)
    assert served == [2, 2, 2, 2, 40]


def test_quota_level_counts_cohorts_of_effect_jobs(tmp_path):
    config = SiteConfig(coordinator=["host:1"], seed=1, effects_budget=10)
    CohortQuota(tmp_path, "quota").effects.add_keys(np.arange(9, dtype=np.uint64))
    levels = QuotaLimits.from_config(config, 100, 20).compute_percent_left(tmp_path, "quota")
    assert (levels["effects_budget"], levels["budget"]) == (10, 100)

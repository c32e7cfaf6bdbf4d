"""End-to-end tests of `orion check`."""

import subprocess
import sys

import polars as pl
import yaml

from tests.tables.clinics import assert_graph, make_clinic_tables, write_tables
from tests.tables.samples import make_ward_frame
from tests.tables.test_cleaning import add_refusals


def run_check(*arguments):
    command = [sys.executable, "-m", "orion_cli", "check", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


def test_check_prints_columns_findings_and_hints(tmp_path):
    north = make_ward_frame().with_columns(
        total=pl.col("sbp") + pl.col("excess"),
        chol=pl.when(pl.col("age") > 40).then(180 + pl.col("platelets") % 90).otherwise(0),
    )
    north.rename({"cost": "[bold]\x1b[2Jcost"}).with_row_index("id").write_csv(
        tmp_path / "north.csv"
    )
    make_ward_frame(seed=1).with_columns(sex=pl.lit("female")).write_parquet(
        tmp_path / "women.parquet"
    )
    process = run_check(tmp_path)
    assert (process.returncode, process.stderr) == (0, "")
    output = " ".join(process.stdout.split())
    for expected in (
        "Site north: 120 rows, 9 of 10 columns usable",
        "age numeric 240 0 30 to 89",
        "sex binary 240 0 male, female",
        "id excluded identifier",
        "`missing: {chol: 0}`",
        "'sex' is constant here",
        "'total' is an exact function of 'excess' and 'sbp'",
        "Site 'women' has no column for 'chol'",
        "Site 'women' has 'cost' where other sites have '[bold] [2Jcost'",
    ):
        assert expected in output
    assert "\x1b" not in output


def test_check_groups_findings_across_sites_and_sorts_by_severity(tmp_path):
    for seed in range(6):
        table = make_ward_frame(seed=seed).with_columns(
            pl.lit(0).alias(f"rare{k}") for k in range(50)
        )
        table = table.with_columns(
            sbp=pl.when(pl.col("age") > 36 * (seed < 2)).then("sbp").otherwise(0)
        )
        table.write_csv(tmp_path / f"site{seed}.csv")
    output = run_check(tmp_path).stdout
    assert len(output.splitlines()) < 45
    assert output.count("is constant here") == 1
    assert output.index("'sbp' holds 0") < output.index("is constant here")
    assert "(0 at site0 and site1)" in " ".join(output.split())


def test_check_writes_suggested_declarations(tmp_path):
    (tmp_path / "sites").mkdir()
    tables = make_clinic_tables(add_refusals("survey"))
    tables["west"].loc[:30, "pulse"] = 0
    tables["west"] = tables["west"].rename(columns={"lactate": "lactate_"})
    sites, declarations, draft = (
        write_tables(tables, tmp_path / "sites"),
        tmp_path / "a.yaml",
        tmp_path / "b.yaml",
    )
    declarations.write_text("types: {years: numeric}")
    assert (
        run_check(sites, "--declarations", declarations, "--write-declarations", draft).returncode
        == 0
    )
    assert yaml.safe_load(draft.read_text()) == {
        "types": {"years": "numeric"},
        "missing": {"q1": ["7", "9"], "q2": ["7", "9"]},
        "rename": {"lactate_": "lactate"},
        "sites": {"west": {"missing": {"pulse": ["0"]}}},
    }
    assert assert_graph(sites, declarations=draft).findings == []
    assert "exists already" in run_check(sites, "--write-declarations", draft).stderr


def test_check_prints_sites_before_error_when_no_columns_are_shared(tmp_path):
    make_ward_frame().select("age", "sbp").write_csv(tmp_path / "north.csv")
    make_ward_frame().select("cost", "sex").write_csv(tmp_path / "south.csv")
    process = run_check(tmp_path)
    assert process.returncode == 2
    assert "Site south: 120 rows" in process.stdout
    assert process.stderr.startswith("Error: Site 'north' has no column in common")
    assert process.stderr.count("\n") == 1

"""The comparison of sites, through the library and `orion check`."""

import numpy as np
import polars as pl
import pytest

from orion_cli.commands.check import check_tables
from orion_core import CodebookResult, InputError, build_codebook, discover
from tests.codebook.registries import (
    IS_VALLEY,
    each_policy,
    parse_study_lines,
    replace_where,
    simulate_registry,
    split_sites,
)

RNG = np.random.default_rng(2)
REGISTRY = simulate_registry().drop("days", "death")
REGISTRY = REGISTRY.with_columns(
    temp=RNG.normal(37.4, 0.8, REGISTRY.height).round(1),
    creatinine=RNG.lognormal(0, 0.4, REGISTRY.height).round(2),
)
SITES = split_sites(REGISTRY)
EXPORTS = SITES | {
    "hill": SITES["hill"].with_columns(
        temp=pl.col("temp") * 1.8 + 32, infarct=pl.col("infarct") + 1
    ),
    "valley": SITES["valley"]
    .with_columns(pl.col("creatinine") * 88.42, sex=pl.col("sex").str.head(1))
    .rename({"age": "Alter", "creatinine": "Kreatinin"}),
}
EXPECTED_LINES = {
    "hill": {
        "recode": {"infarct": {"1": "0", "2": "1"}},
        "units": {"temp": {"factor": 0.555556, "offset": -17.7778}},
    },
    "valley": {
        "rename": {"Alter": "age", "Kreatinin": "creatinine"},
        "recode": {"sex": {"f": "female", "m": "male"}},
        "units": {"creatinine": {"factor": 0.0113097}},
    },
}


@each_policy
def test_graph_job_refuses_exports_with_lines_that_harmonise_them(default_policy):
    with pytest.raises(InputError, match="'valley' has 'Alter'") as raised:
        discover(EXPORTS, default_policy=default_policy)
    study = parse_study_lines(raised.value)
    assert study == {"sites": EXPECTED_LINES}
    assert build_codebook(EXPORTS, study=study, default_policy=default_policy).conflicts == []


def test_check_drafts_a_study_under_which_it_passes(tmp_path, capsys):
    (sites := tmp_path / "sites").mkdir()
    for site, frame in EXPORTS.items():
        frame.write_csv(sites / f"{site}.csv")
    draft, saved = tmp_path / "study.yaml", tmp_path / "codebook.json"
    check_tables([str(sites)], write_study=draft, out=saved)
    assert "fits °F against °C" in " ".join(capsys.readouterr().out.split())
    assert CodebookResult.load(saved).study_lines == {"sites": EXPECTED_LINES}
    check_tables([str(sites)], study=draft, default_policy=True)
    output = capsys.readouterr().out
    assert "Differences" not in output
    assert "Study: 7 variables at 3 sites" in output


@each_policy
def test_codebook_describes_each_site_roughly(default_policy, tmp_path):
    frame = replace_where(REGISTRY, IS_VALLEY & (pl.col("temp") > 38), "ldl", None)
    study = {"variables": {"ldl": {"unit": "mg/dL"}, "sex": {}}}
    result = build_codebook(split_sites(frame), study=study, default_policy=default_policy)
    ldl, sex = result.variables
    valley, actual = frame.filter(IS_VALLEY)["ldl"], ldl.sites["valley"]
    assert (actual.unit, ldl.observed) == ("mg/dL", frame["ldl"].count())
    assert actual.missing_share == pytest.approx(valley.is_null().mean(), abs=0.05)
    assert actual.centre == pytest.approx(valley.median(), abs=4)
    assert actual.spread == pytest.approx(valley.std(), rel=0.2)
    shares = {level.label: level.share for level in sex.pooled.levels}
    assert shares == pytest.approx({"male": 0.65, "female": 0.35}, abs=0.04)
    for suffix in ("txt", "csv", "html"):
        result.export(path := tmp_path / f"codebook.{suffix}")
        assert "mg/dL" in path.read_text()


@each_policy
@pytest.mark.parametrize(
    "copy",
    [SITES["hill"].reverse(), SITES["hill"].head(370), REGISTRY.drop("site")],
    ids=["reordered", "earlier_export", "all_sites"],
)
def test_copied_rows_are_found(copy, default_policy):
    conflicts = build_codebook(SITES | {"copy": copy}, default_policy=default_policy).conflicts
    assert {(conflict.kind, conflict.stops) for conflict in conflicts} == {
        ("duplicate_site", "every_job")
    }
    assert any("'copy' and 'hill'" in conflict.message for conflict in conflicts)


@each_policy
def test_graph_job_refuses_one_table_at_two_sites(default_policy):
    with pytest.raises(InputError, match="'a' and 'b' have the same table"):
        discover({"a": SITES["hill"], "b": SITES["hill"]}, default_policy=default_policy)


@each_policy
def test_real_differences_between_sites_stop_nothing(default_policy):
    children = replace_where(REGISTRY, IS_VALLEY, "age", (pl.col("age") - 66).abs())
    shifted = replace_where(children, IS_VALLEY, "ldl", pl.col("ldl") + 150)
    women = replace_where(shifted, IS_VALLEY, "sex", pl.lit("female"))
    wards = women.with_columns(ward=pl.format("{} {}", "site", pl.int_range(pl.len()) % 3))
    tables = split_sites(wards)
    tables["hill"] = tables["hill"].drop("temp")
    assert build_codebook(tables, default_policy=default_policy).study_lines == {}
    discrete = split_sites(REGISTRY.select("site", "sex", "statin", "infarct"))
    assert build_codebook(discrete, default_policy=default_policy).conflicts == []


def test_factor_of_one_confirms_a_unit():
    tables = split_sites(replace_where(REGISTRY, IS_VALLEY, "ldl", pl.col("ldl") / 38))
    study = {"sites": {"valley": {"units": {"ldl": 1}}}}
    assert [c.stops for c in build_codebook(tables).conflicts] == ["effects"]
    assert [c.stops for c in build_codebook(tables, study=study).conflicts] == ["none"]


def test_change_from_baseline_shows_its_unit_by_its_spread():
    change = pl.Series(RNG.normal(-1, 4, REGISTRY.height))
    frame = REGISTRY.with_columns(weight_change=change * pl.when(IS_VALLEY).then(2.2).otherwise(1))
    [conflict] = build_codebook(split_sites(frame)).conflicts
    assert (conflict.site, conflict.stops) == ("valley", "effects")
    assert "lb against kg" in conflict.message


def test_error_lists_many_copies_of_one_table():
    with pytest.raises(InputError, match="2 more such differences: the table at 'f', the table at"):
        discover(dict.fromkeys("abcdefg", SITES["hill"]))

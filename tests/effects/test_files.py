"""Export of an effect result to files."""

from itertools import combinations

import polars as pl
import pytest

from benchmarks.effects import studies
from orion_cli.output import check_writable
from orion_core import EffectResult, InputError, estimate_effect
from orion_core.views.effect_methods import describe_methods
from orion_core.views.effect_text import format_numbers
from tests.released.stored import RELEASES

UNSAFE_SITE_NAME = "=<script>$x$"


@pytest.fixture(scope="module")
def result():
    study = studies.simulate_null_effect(0, site_count=2)
    tables = dict(zip([UNSAFE_SITE_NAME, "south"], study.tables.values(), strict=True))
    return estimate_effect("drug", "outcome", tables, **study.settings)


def test_result_round_trips_through_json(result, tmp_path):
    result.save(tmp_path / "effect.json")
    assert EffectResult.load(tmp_path / "effect.json") == result


@pytest.mark.parametrize(
    ("suffix", "signature"), [("svg", b"<svg"), ("png", b"PNG"), ("pdf", b"%PDF")]
)
def test_export_writes_forest_plot(result, tmp_path, suffix, signature):
    result.export(tmp_path / f"forest.{suffix}")
    assert signature in (tmp_path / f"forest.{suffix}").read_bytes()[:300]


def test_csv_export_has_pooled_estimates_and_escapes_formulas(result, tmp_path):
    result.export(tmp_path / "effect.csv")
    table = pl.read_csv(tmp_path / "effect.csv")
    pooled = table.filter(analysis="adjusted", scope="pooled")
    assert dict(pooled.select("measure", "estimate").rows()) == {
        measure: estimate.pooled.estimate for measure, estimate in result.estimates.items()
    }
    expected = 800, "age | severity", "Order in time given: [age, severity] → [drug]."
    assert pooled.select("rows", "adjusted_for", "order_in_time").unique().rows() == [expected]
    assert "south" in pooled["sites"][0]
    assert not table["site"].str.starts_with("=").any()


def test_html_report_is_self_contained_and_escapes_names(result, tmp_path):
    result.export(tmp_path / "effect.html")
    page = (tmp_path / "effect.html").read_text(encoding="utf-8")
    assert all(part in page for part in ("Table 1", "E-value", "Outcome model", "Order in time"))
    assert "<script" not in page
    assert "http" not in page.replace("http-equiv", "")
    with pytest.raises(InputError, match="svg"):
        result.export(tmp_path / "effect.dot")


def test_forest_plot_shows_long_names_and_crude_only_sites():
    study = studies.simulate_null_effect(0, site_count=3)
    by = "education_level_at_the_baseline"
    level = pl.when(pl.int_range(pl.len()) % 2 == 0).then(pl.lit("low")).otherwise(pl.lit("high"))
    arm = pl.format("chemotherapy_{}", pl.col("drug").cast(int))
    names = [f"University Hospital of the {end}" for end in ("North", "South", "West")]
    frames = [table.with_columns(level.alias(by), drug=arm) for table in study.tables.values()]
    tables = dict(zip(names, [*frames[:2], frames[2].drop(studies.CONFOUNDERS[0])], strict=True))
    result = estimate_effect(
        "drug", "outcome", tables, treated="chemotherapy_1", by=by, adjust=studies.CONFOUNDERS
    )
    empty = result.subgroups.model_copy(update={"levels": result.subgroups.levels | {"rare": {}}})
    figure = result.model_copy(update={"subgroups": empty}).plot()
    texts = [text.get_text() for text in figure.texts]
    assert {*names, *result.arms, f"{by} = low (n = 400)", f"{by} = rare", "not estimable"} <= set(
        texts
    )
    boxes = [artist.get_window_extent() for artist in [*figure.texts, *figure.axes]]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    for output in (" ".join(texts), " ".join(result.summary().split())):
        assert f"Only the crude estimate includes {names[2]}." in output


def test_extreme_ratio_uses_scientific_notation():
    assert format_numbers(0.5071, 4e-8, 6073706, is_ratio=True) == ["0.507", "4e-08", "6.07e+06"]


def test_methods_text_matches_performed_analysis(result):
    [paragraph] = describe_methods(result.model_copy(update={"estimates": {}}))
    assert "gave no estimate" in paragraph
    tables = studies.simulate_null_effect(0, site_count=1).tables
    trial = estimate_effect("drug", "outcome", tables, knowledge={"roots": ["drug"]})
    assert "taken as randomised" in describe_methods(trial)[1]


def test_output_path_is_rejected_when_it_is_input(tmp_path):
    table, result_path = tmp_path / "north.csv", tmp_path / "effect.json"
    table.touch()
    result_path.touch()
    for source in (str(table), tmp_path):
        with pytest.raises(InputError, match="would destroy an input"):
            check_writable(table, None, source)
        check_writable(result_path, source, f"sqlite:///{'long' * 100}#visits")


def test_crude_estimate_is_never_labelled_adjusted():
    result = studies.simulate_null_effect(0).estimate_effect(crude=True)
    assert (result.adjusted_for, result.estimates.keys()) == ([], result.crude.keys())
    assert set(result.table()["analysis"]) == {"crude"}
    figure_text = " ".join(text.get_text() for text in result.plot().texts)
    for text in (result.summary(full=True), figure_text, " ".join(describe_methods(result))):
        assert "adjusted" not in text.lower()
        assert "crude" in text.lower()


def test_stored_result_shows_its_site_tables_and_methods(tmp_path):
    stored = EffectResult.load(RELEASES["0.2.0"] / "effect.json")
    stored.export(tmp_path / "effect.html")
    page = (tmp_path / "effect.html").read_text(encoding="utf-8")
    expected = "Table 1: north", "Balance: west", "900 patients", "Each site fitted its own models"
    assert all(part in page for part in expected)

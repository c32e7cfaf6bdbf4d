"""What sites release about their columns, alone and as a group."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orion_core import EffectSettings, InputError
from orion_core.analysis.codebook.opening import open_study
from orion_core.analysis.tasks.effect.estimand import open_effect_study
from orion_core.messages.aggregation import SiteGroup
from orion_core.messages.codebook import CodebookRequest, ColumnQuery
from orion_core.messages.describe import QUANTILE_PROBABILITIES, DescribeRequest, RoleColumns
from orion_core.messages.limits import DEFAULT_POLICY, SiteLimits
from orion_core.site.codebook import sketches
from orion_core.site.federation import LocalFederation
from orion_core.site.local import LocalSite
from orion_core.site.tables.reader import read_sites
from orion_protos.codecs import registry
from orion_protos.v1.agent_pb2 import SiteResponse
from tests.codebook.registries import ROW_INDEX, replace_where, simulate_registry, split_sites

CENTRE_SIZES = {f"centre{index:02d}": 4 + index % 21 for index in range(51)}
HOSPITAL = simulate_registry({"hill": 400}).drop("site")


def describe_site(frame, request=DescribeRequest(with_values=True)):  # noqa: B008
    return LocalSite(read_sites({"hill": frame})["hill"], DEFAULT_POLICY).handle_request(request)


def test_small_centres_release_only_pooled_labels():
    frame = simulate_registry(CENTRE_SIZES).select("site", "age", "statin", "sex")
    origin = pl.when(ROW_INDEX % 100 == 1).then(pl.lit("Côte d’Ivoire")).when(ROW_INDEX % 200 == 2)
    frame = frame.with_columns(
        origin=origin.then(pl.lit("secret")).otherwise("sex"),
        stage=pl.lit(pl.Series(["low", "mid", "high", "high"])).gather(ROW_INDEX % 4),
        statin=pl.when(pl.col("site") == "centre00")
        .then(pl.lit("Y"))
        .otherwise(pl.col("statin").cast(str)),
        constant=1,
    )
    grades = {"grades": {"stage": ["low", "mid", "high"]}}
    tables = read_sites(split_sites(frame), declarations=grades)
    with LocalFederation(tables, DEFAULT_POLICY) as federation:
        study = open_study(federation)
        assert federation.round_count == 3
    for description in study.descriptions.values():
        assert (description.row_count, description.values, description.findings) == (None, (), ())
        assert {column.observed_count for column in description.columns} == {None}
    assert study.variables == ("age", "origin", "sex", "stage", "statin")
    assert study.row_count == study.get_entry("age").observed_count == frame.height
    assert study.get_entry("origin").levels == ("male", "female", "côte d’ivoire")
    assert study.get_entry("stage").levels == ("low", "mid", "high")
    assert study.get_entry("statin").levels == ("no", "yes")
    age = study.get_entry("age")
    assert (age.centre, age.spread) == pytest.approx((66, 9), abs=1.5)


def test_column_of_two_small_sites_is_not_pooled():
    frames = split_sites(simulate_registry({"a": 30, "b": 30, "c": 200}))
    frames["c"] = frames["c"].drop("sex")
    request = CodebookRequest((ColumnQuery("sex", True, False),), RoleColumns())
    with LocalFederation(read_sites(frames), DEFAULT_POLICY) as federation:
        [total] = federation.fetch_totals([request])
    assert total[0] == 260
    assert not total[1:].any()


def test_support_holds_only_counts_that_agents_accept():
    site = LocalSite(read_sites({"hill": HOSPITAL})["hill"], DEFAULT_POLICY)
    group = SiteGroup(tuple(site.membership._replace(site=name) for name in "abc"))
    queries = tuple(ColumnQuery(name, True, name != "sex") for name in HOSPITAL.columns)
    support = CodebookRequest(queries, RoleColumns("death", ("days",))).support
    counts = site.compute_support_share(support, group)
    assert len(counts) == support.total_length
    assert counts.min() == 0 < counts.max() <= HOSPITAL.height * 2**20


def test_own_figures_ignore_one_outlier_and_hide_rare_labels():
    oldest = pl.col("age") == pl.col("age").max()
    frame = replace_where(HOSPITAL, ROW_INDEX < 3, "sex", pl.lit("secret"))
    outlying = replace_where(frame, oldest, "age", 150)
    assert describe_site(outlying).values == describe_site(frame).values
    assert "secret" not in repr(describe_site(frame))


def test_own_counts_are_coarse():
    counts = set()
    for missing_count in range(1, 40, 3):
        frame = replace_where(HOSPITAL.select("age", "ldl"), missing_count > ROW_INDEX, "age", None)
        [age, _] = describe_site(frame).values
        assert age.observed_count is None
        counts.add(age.rough_observed_count)
    assert len(counts) > 3
    assert {count % 5 for count in counts} == {0}


def test_description_omits_excluded_and_unselected_values():
    description = describe_site(HOSPITAL, DescribeRequest(True, ("age", "sex"), ("SEX",)))
    assert [values.name for values in description.values] == ["age"]
    assert "sex" not in [column.name for column in description.columns]


def test_site_without_release_codebook_allows_graphs_but_no_effects():
    tables = read_sites(split_sites(simulate_registry()))
    limits = dict.fromkeys(tables, DEFAULT_POLICY)
    limits["hill"] = replace(DEFAULT_POLICY, releases_codebook=False)
    with LocalFederation(tables, limits) as federation:
        study = open_study(federation)
        assert (len(study.variables), study.descriptions["hill"].values) == (7, ())
        with pytest.raises(InputError, match=r"'hill'.*`release_codebook: true`"):
            open_effect_study(federation, EffectSettings(treatment="statin", outcome="ldl"))


@pytest.mark.parametrize("row_count", [20, 400])
def test_description_survives_the_codec(row_count):
    request = DescribeRequest(True, (), ("sex",), RoleColumns("death", ("days",), ("statin",)))
    [message] = registry.encode_request(request)
    assert registry.decode_request(message) == request
    description = describe_site(HOSPITAL.head(row_count), request)
    response = SiteResponse(body=registry.encode_response(request, description))
    assert registry.decode_response(request, [response]) == description


@given(st.dictionaries(st.text(min_size=1), st.integers(1, 10**9), max_size=100))
def test_sum_of_label_sketches_decodes_exactly(counts):
    shares = [{k: n // 2 for k, n in counts.items()}, {k: n - n // 2 for k, n in counts.items()}]
    decoded = sketches.decode_labels(sum(map(sketches.encode_labels, shares)))
    assert decoded == {sketches.hash_label(label): count for label, count in counts.items()}


@pytest.mark.parametrize(
    ("distribution", "parameters"),
    [("normal", (7.4, 0.05)), ("normal", (2015, 3)), ("normal", (0, 1)), ("lognormal", (0, 2))],
)
def test_sum_of_histograms_gives_quantiles(distribution, parameters):
    values = getattr(np.random.default_rng(0), distribution)(*parameters, 2000)
    values[:3] = 99999
    total = sum(sketches.encode_numbers(part, len(part)) for part in np.split(values, 4))
    quantiles = sketches.decode_quantiles(total, np.array(QUANTILE_PROBABILITIES) * 1999)
    reached = (values[:, None] < quantiles).mean(axis=0)
    assert reached == pytest.approx(QUANTILE_PROBABILITIES, abs=0.01)


@pytest.mark.parametrize(("cell_count", "expected"), [(4, ""), (5, "see dr wu")])
def test_unit_is_released_only_if_enough_cells_state_it(cell_count, expected):
    cells = [f"{index}.5{' see Dr Wu' * (index < cell_count)}" for index in range(30)]
    frame = HOSPITAL.with_columns(dose=pl.Series(cells).extend_constant(None, 370))
    [dose] = [summary for summary in describe_site(frame).values if summary.name == "dose"]
    assert dose.unit == expected


def test_exact_description_with_many_rare_labels_is_decodable():
    ward = pl.format("ward {}", pl.when(ROW_INDEX < 120).then(ROW_INDEX).otherwise(ROW_INDEX % 3))
    table = read_sites({"hill": HOSPITAL.with_columns(ward=ward)})["hill"]
    request = DescribeRequest(with_values=True)
    description = LocalSite(table, SiteLimits()).handle_request(request)
    assert "ward" in [summary.name for summary in description.values]
    response = SiteResponse(body=registry.encode_response(request, description))
    assert registry.decode_response(request, [response]) == description

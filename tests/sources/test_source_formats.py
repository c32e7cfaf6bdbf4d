"""Tests of table formats with a log, Parquet metadata, stored dates and relational exports."""

from datetime import date, datetime
from pathlib import PureWindowsPath

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from deltalake import DeltaTable

from orion_core.base.declarations import SiteDeclarations
from orion_core.base.errors import InputError
from orion_core.messages.describe import ColumnKind
from orion_core.site.tables.fingerprint import compute_fingerprint
from orion_core.site.tables.reader import read_sites, read_table
from orion_core.site.tables.sources import parquet
from orion_core.site.tables.sources.formats import open_source
from tests.tables.samples import assert_same_cells, get_column, make_ward_frame, read_source

WARD = make_ward_frame()


def load_rows(source):
    raw = open_source(source, SiteDeclarations(), lambda names: list(range(len(names))))
    return pl.DataFrame(map(raw.load_column, raw.dtypes)).rows()


@pytest.mark.parametrize("partition_by", [None, "unit"])
def test_delta_table_excludes_deleted_and_superseded_rows(tmp_path, partition_by):
    path, options = tmp_path / "north wing", {"partition_by": partition_by}
    make_ward_frame(seed=1).write_delta(path, delta_write_options=options)
    WARD.write_delta(path, mode="overwrite", delta_write_options=options)
    DeltaTable(path).delete("age > 80")
    expected = compute_fingerprint(read_source(WARD.filter(pl.col("age") <= 80)))
    for source in (path, tmp_path):
        assert compute_fingerprint(read_sites(source)["north wing"]) == expected
    assert len(read_table("north", path, columns=["age", "sbp"]).columns) == 2

    part = next(path.rglob("part-*.parquet"))
    with pytest.raises(InputError, match=r"Delta Lake format.*Pass that directory"):
        read_source(part.parent if partition_by else part)
    min((path / "_delta_log").glob("*.json")).write_text("{")
    with pytest.raises(InputError, match="cannot be read as a Delta Lake table"):
        read_source(path)


@pytest.mark.parametrize(
    ("log_file", "name"),
    [
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
        ("_spark_metadata/0", "Spark"),
    ],
)
def test_other_table_format_with_log_raises(tmp_path, log_file, name):
    for path in (tmp_path / "north" / log_file, tmp_path / "north/data/00000-0.parquet"):
        path.parent.mkdir(parents=True)
        WARD.write_parquet(path)
    for source in (tmp_path, tmp_path / "north", tmp_path / "north/data"):
        with pytest.raises(InputError, match=f"north is a table in .*{name}.*Export it"):
            read_sites(source)


def test_parquet_parts_are_read_as_their_supertypes(tmp_path):
    first = WARD.head(60).with_columns(pl.col("sbp").cast(pl.Int16), sex=None)
    second = WARD.tail(60).cast({"age": pl.Float32, "unit": pl.Categorical})
    first.write_parquet(tmp_path / "part-0.parquet")
    second.select(WARD.columns[::-1]).write_parquet(tmp_path / "part-1 #?%20.parquet")
    expected = pl.concat([first, second], how="vertical_relaxed")
    assert_same_cells(read_source(tmp_path), read_source(expected))


def test_parquet_on_windows_share_is_not_addressed_by_uri():
    path = PureWindowsPath(r"\\server\share\north.parquet")
    assert parquet._format_location(path) == r"\\server\share\north.parquet"


@pytest.mark.parametrize("partition_cols", [None, ["year"]])
def test_parquet_keeps_pandas_categories(tmp_path, partition_cols):
    rng, grades = np.random.default_rng(0), ["none", "mild", "moderate", "severe"]
    frame = pd.DataFrame(
        {
            "pain": pd.Categorical(rng.choice(["severe", "none", "mild"], 90), grades, True),
            "unit": pd.Categorical(rng.choice(["a", "b", "c"], 90)),
            "ward": pd.Categorical(rng.choice([7, 3, 5], 90)),
            "stage": pd.Categorical(rng.choice([1, 2, 10], 90), ordered=True),
            "year": [1] * 45 + [2] * 45,
        }
    )
    path = tmp_path / "north #1?%20.parquet"
    frame.to_parquet(path, partition_cols=partition_cols)
    table = read_source(path)
    assert_same_cells(table, read_source(frame))
    assert get_column(table, "pain").levels == ("none", "mild", "severe")
    assert get_column(table, "ward").kind is ColumnKind.CATEGORICAL


@pytest.mark.parametrize("suffix", ["sav", "dta", "xpt"])
def test_statistical_file_gives_calendar_dates(tmp_path, suffix):
    frame = pl.DataFrame({"born": [date(1950, 2, 3)], "seen": [datetime(2024, 3, 1, 8, 30, 5)]})
    path = tmp_path / f"north.{suffix}"
    getattr(pyreadstat, "write_xport" if suffix == "xpt" else f"write_{suffix}")(frame, str(path))
    assert load_rows(path) == [(datetime(1950, 2, 3), datetime(2024, 3, 1, 8, 30, 5))]


def test_stata_periods_give_their_first_day(tmp_path):
    values = {"w": 53.0, "m": -1.0, "q": 5.0, "h": 3.0, "y": 2024.0, "d": 20230415.0}
    formats, path = {unit: f"%t{unit}" for unit in values}, tmp_path / "north.dta"
    pyreadstat.write_dta(pl.DataFrame(values), str(path), variable_format=formats)
    days = [(1961, 1, 8), (1959, 12, 1), (1961, 4, 1), (1961, 7, 1), (2024, 1, 1)]
    assert load_rows(path) == [(*(date(*day) for day in days), None)]


def test_pandas_frame_gives_calendar_dates():
    seen = pd.Timestamp("2024-03-01 08:30:05.25")
    frame = pd.DataFrame(
        {
            "naive": [seen, None],
            "aware": [seen.tz_localize("Europe/Berlin"), None],
            "mixed": [date(1950, 2, 3), seen.to_pydatetime()],
        }
    )
    expected = [(seen, seen.tz_localize("Europe/Berlin"), datetime(1950, 2, 3)), (None, None, seen)]
    assert load_rows(frame) == expected
    mixed = pd.DataFrame({"seen": [seen.to_pydatetime(), seen.tz_localize("UTC").to_pydatetime()]})
    assert load_rows(mixed)[1] == ("2024-03-01 08:30:05.250000+00:00",)


@pytest.mark.parametrize(
    ("names", "model"),
    [
        (["PERSON", "VISIT_OCCURRENCE", "MEASUREMENT"], "OMOP"),
        (["cdm_person", "cdm_drug_exposure"], "OMOP"),
        (["dm", "ae"], "CDISC"),
        (["patients", "admissions"], "health record"),
    ],
)
def test_tables_of_one_data_model_are_not_sites(tmp_path, names, model):
    for name in names:
        WARD.write_csv(tmp_path / f"{name}.csv")
    for read_directory in (read_sites, read_source):
        with pytest.raises(InputError, match=f"are tables of .*{model}.*not sites. Join them"):
            read_directory(tmp_path)


def test_same_table_name_at_each_site_is_accepted(tmp_path):
    for site in ("north", "south"):
        WARD.write_csv(tmp_path / f"{site}_patients.csv")
    assert list(read_sites(tmp_path)) == ["north_patients", "south_patients"]

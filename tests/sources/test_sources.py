"""Tests that every source format gives the same table as the equivalent data frame."""

import pickle
import shutil
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter

from orion_core.base.errors import InputError
from orion_core.base.labels import find_level_index
from orion_core.messages.describe import ColumnKind
from orion_core.site.tables.fingerprint import compute_fingerprint
from orion_core.site.tables.prediction_input import read_prediction_input
from orion_core.site.tables.reader import read_sites, read_table
from orion_core.site.tables.source_config import build_source_configs
from orion_core.site.tables.sources import raw
from tests.tables.samples import (
    assert_same_cells,
    get_column,
    get_findings,
    get_labels,
    get_values,
    make_dates,
    make_ward_frame,
    read_source,
    with_noise_columns,
)

WARD = make_ward_frame().with_columns(
    pl.when(pl.col("age") > 35).then(pl.col("sbp", "sex")), admitted=pl.Series(make_dates(120))
)
WRITERS = {
    "csv": WARD.write_csv,
    "PARQUET": WARD.write_parquet,
    "xlsx": WARD.write_excel,
    "sav": lambda path: pyreadstat.write_sav(WARD, str(path)),
    "dta": lambda path: pyreadstat.write_dta(WARD, str(path)),
    "xpt": lambda path: pyreadstat.write_xport(WARD, str(path)),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_file_format_matches_data_frame(tmp_path, suffix):
    path = tmp_path / f"north [1].{suffix}"
    WRITERS[suffix](path)
    (tmp_path / "below").mkdir()
    table = read_source(tmp_path / "below" / ".." / path.name)
    assert_same_cells(table, read_source(WARD))
    assert get_findings(table) == {("date", "admitted")}


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "sav", "sas7bdat", "dta", "db", "docx"])
def test_file_with_wrong_suffix_raises(tmp_path, suffix):
    path = tmp_path / f"north.{suffix}"
    WARD.write_csv(path)
    with pytest.raises(InputError, match=rf"Site 'north': .*north\.{suffix}"):
        read_source(path)


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame.lazy,
        pl.DataFrame.to_pandas,
        lambda frame: pl.concat([frame, frame.clear(3)]),
        lambda frame: frame.to_pandas().convert_dtypes(),
        lambda frame: frame.to_pandas().astype(object),
        lambda frame: frame.to_pandas().astype({"sex": "category"}),
        lambda frame: frame.to_pandas(use_pyarrow_extension_array=True),
        lambda frame: frame.cast({"sex": pl.Categorical, "cost": pl.Decimal(12, 2)}),
        lambda frame: frame.cast(pl.String),
    ],
)
def test_data_frame_variant_gives_same_table(convert):
    table = read_source(convert(WARD))
    assert_same_cells(table, read_source(WARD))
    assert get_findings(table) == {("date", "admitted")}


def test_pandas_dtypes_determine_column_kinds():
    frame = pd.DataFrame(
        {
            "pain": pd.Categorical(
                ["severe", "none", "mild"] * 10, ["none", "mild", "severe"], True
            ),
            "code": pd.Categorical([7, 3, 3, 5, 3] * 6),
            "stay": pd.to_timedelta(np.arange(30) % 7 * 12, unit="h"),
            "mixed": [Decimal("1.5"), "2.5", 3, None, 4.5] * 6,
            3: [[1]] * 30,
        }
    )
    table = read_source(frame)
    assert get_column(table, "pain").kind is ColumnKind.ORDINAL
    assert get_column(table, "pain").levels == ("none", "mild", "severe")
    assert get_column(table, "code").kind is ColumnKind.CATEGORICAL
    np.testing.assert_array_equal(get_values(table, "stay")[:3], [0, 0.5, 1])
    np.testing.assert_array_equal(get_values(table, "mixed")[:5], [1.5, 2.5, 3, np.nan, 4.5])
    assert get_findings(table) == {("unsupported", "3")}


def test_table_is_unaffected_by_later_frame_mutation():
    frame = make_ward_frame().to_pandas()
    table = read_source(frame)
    frame.loc[:, "sbp"] = 0.0
    get_values(table, "sbp")[:] = 0
    np.testing.assert_array_equal(get_values(table, "sbp"), make_ward_frame()["sbp"])


def test_spss_labels_order_and_missing_values_are_used(tmp_path):
    frame = with_noise_columns(pain=[3.0, 1, 2, 9] * 10, score=[0.0, 4, 7, 10, 5] * 8)
    pyreadstat.write_sav(
        frame,
        str(tmp_path / "north.sav"),
        variable_value_labels={
            "pain": {1: "None", 2: "Mild", 3: "Severe", 9: "Refused"},
            "score": {0: "Worst", 10: "Best"},
        },
        variable_measure={"pain": "ordinal"},
        missing_ranges={"pain": [9]},
    )
    table = read_source(tmp_path / "north.sav")
    assert get_labels(table, "pain")[:4] == ["severe", "none", "mild", None]
    assert get_column(table, "pain").levels == ("none", "mild", "severe")
    assert get_column(table, "score").kind is ColumnKind.NUMERIC


def test_excel_data_sheet_is_inferred_or_must_be_declared(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "one.xlsx") as workbook:
        workbook.add_worksheet("Notes").write_column(0, 0, ["About", "this file"])
        WARD.write_excel(workbook, "Data", position="B3")
    assert_same_cells(read_source(tmp_path / "one.xlsx"), read_source(WARD))
    assert_same_cells(read_source(tmp_path / "one.xlsx", header_row=3), read_source(WARD))

    with xlsxwriter.Workbook(tmp_path / "two.xlsx") as workbook:
        WARD.write_excel(workbook, "2023")
        WARD.head(20).write_excel(workbook, "2024")
    with pytest.raises(InputError, match=r"'2023' and '2024'.*`sheet`"):
        read_source(tmp_path / "two.xlsx")
    assert read_source(tmp_path / "two.xlsx", sheet=2024).row_count == 20


def test_excel_preserves_precision_and_parses_thousands_separators(tmp_path):
    tiny = np.random.default_rng(0).random(30) * 1e-9
    frame = with_noise_columns(tiny=tiny, cost=["1.230", "950", "2.001,5"] * 10)
    frame.write_excel(tmp_path / "north.xlsx")
    table = read_source(tmp_path / "north.xlsx")
    np.testing.assert_allclose(get_values(table, "tiny"), tiny, rtol=1e-14)
    np.testing.assert_array_equal(get_values(table, "cost")[:3], [1230, 950, 2001.5])


def test_parquet_partitions_are_bounded_lazy_and_match_data_frame(tmp_path, monkeypatch):
    frame = make_ward_frame(3000).with_columns(
        serial=pl.int_range(3000).shuffle(0), total=pl.col("sbp") + pl.col("excess")
    )
    expected = read_source(frame)
    frame.write_parquet(tmp_path / "north.parquet", row_group_size=500)
    monkeypatch.setattr(raw, "_MAX_CHUNK_ROWS", 700)
    table = pickle.loads(pickle.dumps(read_source(tmp_path / "north.parquet")))

    assert [partition.row_count for partition in table.partitions] == [700, 700, 700, 700, 200]
    assert len(pickle.dumps(table.partitions[0])) < 5000
    assert_same_cells(table, expected)
    assert table.findings == expected.findings
    assert get_findings(table) == {("identifier", "serial"), ("formula", "total", "excess", "sbp")}
    assert compute_fingerprint(table) == compute_fingerprint(expected)

    frame.head(2000).write_parquet(tmp_path / "north.parquet")
    with pytest.raises(InputError, match="changed while it was in use"):
        table.partitions[0].read_columns(["age"])


def test_partitioned_directory_is_one_site(tmp_path):
    WARD.write_parquet(tmp_path / "north", partition_by="unit")
    WARD.drop("unit").to_pandas().assign(year=[1, 2] * 60).to_parquet(
        tmp_path / "south", partition_cols=["year"]
    )
    WARD.write_csv(tmp_path / "west.csv")
    (tmp_path / "README.txt").write_text("Three sites")
    (tmp_path / "~$west.xlsx").write_text("lock")
    tables = read_sites(tmp_path)
    assert list(tables) == ["north", "south", "west"]
    assert compute_fingerprint(tables["north"]) == compute_fingerprint(tables["west"])
    assert get_column(tables["south"], "year").levels == ("1", "2")
    assert list(read_sites(tmp_path / "north")) == ["north"]


@pytest.mark.parametrize(
    ("name", "target"),
    [("unit=new", "unit=new"), ("part-9.parquet", "part-9.parquet"), ("part-9.parquet", "gone")],
)
def test_unreadable_partition_raises(tmp_path, name, target):
    """A symlink loop simulates an unreadable directory, even when the tests run as root."""
    WARD.write_parquet(tmp_path / "north", partition_by="unit")
    (tmp_path / "north" / name).symlink_to(target)
    with pytest.raises(InputError, match=f"cannot be read.*{name}|{name} cannot be opened"):
        read_sites(tmp_path)


def test_partitioned_directory_raises_when_schemas_differ(tmp_path):
    WARD.write_parquet(tmp_path / "part-0.parquet")
    WARD.cast({"age": pl.String}).write_parquet(tmp_path / "part-1.parquet")
    with pytest.raises(InputError, match="cannot be read as one Parquet table"):
        read_source(tmp_path)


def test_parquet_part_without_a_categorical_column_raises(tmp_path):
    WARD.cast({"unit": pl.Categorical}).write_parquet(tmp_path / "part-0.parquet")
    WARD.drop("unit").write_parquet(tmp_path / "part-1.parquet")
    with pytest.raises(InputError, match="cannot be read as one Parquet table"):
        read_source(tmp_path)


def test_symlinked_partition_raises_and_other_entries_are_ignored(tmp_path):
    directory = tmp_path / "north"
    WARD.write_parquet(directory, partition_by="unit")
    partition = min(directory.iterdir())
    shutil.copytree(partition, directory / "lost+found")
    assert read_sites(tmp_path)["north"].row_count == WARD.height
    (directory / "latest").symlink_to(partition)
    assert read_source(directory).row_count == WARD.height
    (directory / "unit=new").symlink_to(partition)
    with pytest.raises(InputError, match="unit=new is a symlink"):
        read_source(directory)


def test_unreadable_sqlite_file_error_names_path(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match=r"loop/ward\.db cannot be opened"):
        read_source(f"sqlite:///{tmp_path}/loop/ward.db#stays")


def test_column_names_are_not_interpreted_as_patterns(tmp_path):
    frame = pl.from_pandas(
        make_ward_frame().to_pandas().rename(columns={"age": "^a.*$", "sex": "*"})
    )
    frame.write_parquet(tmp_path / "north.parquet")
    frame.write_csv(tmp_path / "north.csv")
    for source in (frame, tmp_path / "north.parquet", tmp_path / "north.csv"):
        np.testing.assert_array_equal(
            get_values(read_source(source), "^a.*$"), make_ward_frame()["age"]
        )
        assert get_column(read_source(source), "*").kind is ColumnKind.BINARY


def test_site_column_splits_table():
    frame = make_ward_frame().with_columns(Hospital=pl.Series(["North", "south", "north "] * 40))
    declared = {"sites": {"south": {"types": {"cost": "ignore"}}}}
    tables = read_sites(frame, site_column="hospital", declarations=declared)
    assert {site: table.row_count for site, table in tables.items()} == {"North": 80, "south": 40}
    np.testing.assert_array_equal(get_values(tables["south"], "age"), frame["age"][1::3])
    assert get_findings(tables["south"]) == {("ignored", "cost")}

    for site, config in build_source_configs(
        frame, site_column="hospital", declarations=declared
    ).items():
        table = read_table(site, config.source, config.declarations, columns=config.columns)
        assert (compute_fingerprint(table), table.findings) == (
            compute_fingerprint(tables[site]),
            tables[site].findings,
        )


@pytest.mark.parametrize(
    ("sources", "site_column", "message"),
    [
        ({}, None, "No tables"),
        ({"a": [1, 2]}, None, "a list is not a table"),
        ("no/such/file.csv", None, "cannot be opened"),
        (WARD, "units", "Did you mean 'unit'"),
        (WARD, "sex", "empty in some rows"),
        ({"a": WARD, "b": WARD}, "unit", "splits one table"),
    ],
)
def test_invalid_sources_raise(sources, site_column, message):
    with pytest.raises(InputError, match=message):
        read_sites(sources, site_column=site_column)


def test_two_files_with_same_stem_raise(tmp_path):
    WARD.write_csv(tmp_path / "north.csv")
    WARD.write_parquet(tmp_path / "north.parquet")
    with pytest.raises(InputError, match="both map to site 'north'"):
        read_sites(tmp_path)


def test_unsupported_format_in_directory_raises(tmp_path):
    WARD.write_csv(tmp_path / "north.csv")
    WARD.write_ipc(tmp_path / "south.feather")
    with pytest.raises(InputError, match=r"Site 'south'.*unsupported format"):
        read_sites(tmp_path)


def test_findings_name_only_allowlisted_columns():
    frame = WARD.with_columns(hiv=pl.col("age") * 2, secret=pl.lit(1))
    table = read_table("north", frame, columns=["AGE", "sbp"])
    assert [column.name for column in table.columns] == ["age", "sbp"]
    assert table.findings == ()
    with pytest.raises(InputError, match=r"allowlisted column 'sbq'.*Did you mean 'sbp'"):
        read_table("north", frame, columns=["age", "sbq"])


def test_fingerprint_depends_on_cells_but_not_on_order():
    fingerprint = compute_fingerprint(read_source(WARD))
    assert (
        compute_fingerprint(read_source(WARD.reverse().select(WARD.columns[::-1]))) == fingerprint
    )
    assert (
        compute_fingerprint(read_source(WARD.with_columns(pl.col("cost").reverse()))) != fingerprint
    )
    assert (
        compute_fingerprint(read_source(WARD.with_columns(WARD["cost"].clone().scatter(7, 1.0))))
        != fingerprint
    )


def test_csv_and_parquet_import_no_heavy_dependencies(tmp_path):
    WARD.write_csv(tmp_path / "north.csv")
    WARD.write_parquet(tmp_path / "south.parquet")
    script = (
        "import sys; from orion_core.site.tables.reader import read_sites; read_sites(sys.argv[1]);"
        "print({'pandas', 'pyarrow', 'scipy', 'sqlalchemy', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "set()\n"


def test_prediction_input_keeps_all_rows_and_columns(tmp_path):
    path = tmp_path / "new.csv"
    path.write_text("ID;Alter;crp;sex;pain;chol\n007;61;<0,5;Female;2.0;0\n008;61;2,5;NA;1;\n")
    declared = {"rename": {"Alter": "age"}, "missing": {"chol": 0}}
    names = {"numeric": ["age", "crp", "chol"], "categorical": ["sex", "pain"], "verbatim": ["id"]}
    assert read_prediction_input(path, **names, declarations=declared).rows() == [
        ("007", 61.0, 0.5, None, "female", "2"),
        ("008", 61.0, 2.5, None, None, "1"),
    ]
    assert read_prediction_input(WARD.head(1), numeric=[], categorical=["sex"]).shape == (1, 1)
    with pytest.raises(InputError, match="no column 'age'"):
        read_prediction_input(path, **names)
    with pytest.raises(InputError, match="'sex' must be numeric"):
        read_prediction_input(path, numeric=["sex"], categorical=[])


def test_find_level_index_matches_labels_across_tables():
    assert find_level_index("y", ("no", "yes")) == find_level_index("yes", ("0", "1")) == 1
    assert find_level_index("high", ("low", "mid or high")) == 1
    assert find_level_index("f", ("male", "female")) is None

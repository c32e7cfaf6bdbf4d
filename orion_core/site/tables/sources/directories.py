"""Recognition of directories that hold neither one table per site nor plain Parquet parts."""

import re
from collections.abc import Iterable
from pathlib import Path

from orion_core.base.errors import InputError
from orion_core.base.names import format_names

DELTA_LAKE = "Delta Lake"
# The data files of these formats include deleted or uncommitted rows, which only the log excludes.
_LOG_PATTERNS = {
    DELTA_LAKE: "_delta_log",
    "Apache Iceberg": "metadata/*.metadata.json*",
    "Apache Hudi": ".hoodie",
    "Apache Paimon": "snapshot/snapshot-[0-9]*",
    "DuckLake": "ducklake-*-*-*-*-*.parquet",
    "Spark Structured Streaming": "_spark_metadata",
}
_DATA_MODEL_TABLES = {
    "the OMOP Common Data Model": r"person|(visit|condition|procedure)_occurrence|measurement|death"
    r"|(drug|device)_exposure|observation(_period)?|concept|care_site|cdm_source",
    "the PCORnet Common Data Model": r"demographic|encounter|diagnosis|lab_result_cm|prescribing",
    "an i2b2 database": r"observation_fact|(patient|visit|concept)_dimension",
    "a CDISC study": r"dm|ae|lb|vs|adsl|adae|adlb|advs|adtte",
    "one health record system": r"patients|admissions|encounters|labevents|conditions|medications",
}


def find_log_format(directory: Path) -> str | None:
    """Return the name of the table format whose log is in `directory`, if any."""
    return next((name for name, glob in _LOG_PATTERNS.items() if any(directory.glob(glob))), None)


def reject_logged_files(paths: Iterable[Path]) -> None:
    """Raise InputError if one of the absolute `paths` is inside a table that has a log."""
    for directory in sorted({parent for path in paths for parent in path.parents}):
        if name := find_log_format(directory):
            remedy = "Pass that directory" if name == DELTA_LAKE else "Export it as a Parquet file"
            raise InputError(
                f"{directory} is a table in {name} format, whose data files may contain deleted "
                f"and superseded rows. {remedy} instead."
            )


def reject_data_model(paths: Iterable[Path]) -> None:
    """Raise InputError if several of `paths` are named like the tables of one relational schema."""
    names = sorted({path.name for path in paths})
    for model, pattern in _DATA_MODEL_TABLES.items():
        table_name = re.compile(rf"(?:.*[._])?({pattern})(?:\..*)?")
        matches = {name: m[1] for name in names if (m := table_name.fullmatch(name.lower()))}
        # north_patients.csv and south_patients.csv are the same table at two sites.
        if len(set(matches.values())) > 1:
            raise InputError(
                f"{format_names(list(matches))} are tables of {model}, not sites. Join them into "
                "one table with a row per patient or visit, for example in a SQL view. If they "
                "are sites, rename them."
            )

"""Tests that a drafted study states what was inferred, and reads the same tables."""

import numpy as np
import pandas as pd
import pytest

from orion_core.base.declarations import Declarations
from orion_core.base.study import StudyDefinition
from orion_core.site.tables.fingerprint import compute_fingerprint
from orion_core.site.tables.reader import read_sites
from orion_core.site.tables.review.drafts import draft_study
from tests.tables.clinics import make_clinic_tables
from tests.tables.test_cleaning import add_refusals, make_mixed_unit_tables
from tests.tables.test_forms import add_dummies, add_insulin
from tests.tables.test_patients import add_repeated_visits


def add_visits(rng, table):
    first = table.assign(pid=range(len(table)), wave=1)
    return pd.concat([first, first.assign(wave=2, pulse=rng.normal(70, 9, len(table)).round())])


@pytest.mark.parametrize(
    ("frames", "declared"),
    [
        (make_clinic_tables(add_refusals("survey")), {}),
        (make_clinic_tables(add_refusals("letters")), {}),
        (make_clinic_tables(add_insulin(999)), {}),
        (make_clinic_tables(add_dummies(lambda dummies: dummies.add_prefix("group_"))), {}),
        (make_clinic_tables(add_repeated_visits("patient_id")), {}),
        (make_clinic_tables(add_visits), {"patient": "pid", "visits": "wave"}),
        (make_mixed_unit_tables("temp stature", 0.15), {}),
    ],
    ids=["codes", "labels", "skip", "dummies", "patients", "visits", "units"],
)
def test_drafted_study_reads_the_same_tables(frames, declared):
    tables = read_sites(frames, declarations=declared)
    study = StudyDefinition.model_validate(draft_study(tables, Declarations(**declared)))
    for site, table in read_sites(frames, study=study).items():
        assert compute_fingerprint(table) == compute_fingerprint(tables[site])
        assert compute_fingerprint(table.recorded) == compute_fingerprint(tables[site].recorded)
        assert not any(column.guessed_sentinels for column in table.recorded.columns)


def test_draft_leaves_codes_and_disagreements_open():
    rng = np.random.default_rng(0)
    east = pd.DataFrame(
        {
            "mrn": range(200),
            "sbp": np.append(-999, rng.normal(130, 15, 199).round()),
            "drug": rng.integers(1, 4, 200),
            "ward": rng.choice(["icu", "rehab", "medical"], 200),
            "sex": rng.choice(["f", "m", "x"], 200),
        }
    )
    west = east.assign(sbp=east.sbp.abs().clip(0, 170), sex=east.sex.replace("f", "w"))
    assert draft_study(read_sites({"east": east, "west": west}), Declarations()) == {
        "patient": ["mrn"],
        "sites": {"east": {"missing": {"sbp": ["-999"]}}},
        "variables": {
            "drug": {},
            "sbp": {"type": "numeric"},
            "sex": {"type": "category"},
            "ward": {"type": "category", "levels": ["icu", "medical", "rehab"]},
        },
    }

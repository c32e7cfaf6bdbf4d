"""Tests that a job can name exactly the variables that a site lists."""

import numpy as np
import polars as pl

from tests.service.fixtures import wait_until


def test_job_accepts_every_listed_variable(shared_federation, create_site):
    rng = np.random.default_rng(0)
    ward = rng.integers(0, 3, 300)
    first = pl.DataFrame(
        {
            "pid": range(300),
            "wave": 1,
            "sbp": rng.normal(130, 15, 300),
            "ward_icu": ward == 1,
            "ward_rehab": ward == 2,
            "days": rng.exponential(300, 300),
            "relapse": rng.integers(0, 2, 300),
        }
    )
    table = pl.concat([first, first.with_columns(wave=2, sbp=first["sbp"] + rng.normal(0, 9, 300))])
    declarations = {"patient": "pid", "visits": "wave", "follow_up": {"relapse": "days"}}
    dataset = {"source": "table.parquet", "columns": table.columns, "declarations": declarations}
    name, _ = create_site(table, datasets={"main": dataset})
    expected = ["relapse", "sbp_1", "sbp_2", "ward"]

    def is_listed():
        [site] = [site for site in shared_federation.client.sites() if site.name == name]
        return site.datasets[0].columns == expected

    wait_until(is_listed, f"the site to list {expected}")
    assert shared_federation.client.discover([name], variables=expected).variables == expected

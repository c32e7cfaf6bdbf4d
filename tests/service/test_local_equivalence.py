"""A federated job returns the same result as a local run under the same policy."""

import pytest

import orion_core
from tests.service.support import TABLE, drop_timing


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"method": "paper", "variables": TABLE.columns},
        {"stability": 3, "variables": TABLE.columns},
        {"variables": ["AGE", "bmi", "sbp"], "knowledge": {"roots": ["age"]}},
    ],
    ids=["refined", "paper", "stability", "knowledge"],
)
def test_discovery_job_matches_local_run(federation, settings):
    remote = federation.client.discover(**settings)
    assert remote.edges
    local = orion_core.discover(federation.tables, **settings, default_policy=True)
    assert drop_timing(remote) == drop_timing(local)


def test_causes_job_matches_local_run(federation):
    variables = ["age", "bmi", "dose"]
    remote = federation.client.causes("sbp", variables=variables)
    local = orion_core.find_causes(
        "sbp", federation.tables, variables=variables, default_policy=True
    )
    assert remote.sets
    assert drop_timing(remote) == drop_timing(local)


def test_agent_without_disclosure_control_matches_plain_local_run(shared_federation, create_site):
    name, _ = create_site(mask_small_counts=False, release_sums=True)
    remote = shared_federation.client.discover([name])
    assert drop_timing(remote) == drop_timing(orion_core.discover({name: TABLE}))

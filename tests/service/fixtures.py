"""A running federation and a polling helper, shared by all test packages."""

import time

import pytest

from orion_cli.demo.federation import LoopbackFederation
from orion_core.simulation.hospitals import simulate_hospitals


def wait_until(condition, description="the condition", timeout=60):
    """Poll `condition` and return its first truthy value, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, (
            f"Timed out after {timeout} s waiting for {description}; last value: {value!r}"
        )
        time.sleep(0.02)
    return value


@pytest.fixture(scope="session")
def federation(tmp_path_factory):
    """Yield a federation of the simulated hospitals, all online, with their data in `tables`."""
    with LoopbackFederation(tmp_path_factory.mktemp("federation")) as federation:
        federation.start_coordinator()
        federation.tables = simulate_hospitals(rows=400).tables
        for site, table in federation.tables.items():
            # Tests share these sites in several groups.
            federation.enrol_dataframe(site, table, approve_groups=False).start()
        federation.wait_for_agents()
        yield federation

"""The services of docker-compose.yml, run as local processes."""

import os
import subprocess
import sysconfig
from contextlib import ExitStack
from pathlib import Path

import sqlalchemy
import yaml

from coordinator.client import Client
from orion_cli.demo.processes import find_free_port
from tests.service.fixtures import wait_until

ROOT = Path(__file__).parents[2]
HOSPITALS = ["east", "north", "south"]
PASSWORD = "p@ss:w/rd#?"
# A sitecustomize module that makes `orion ROLE run` and its workers log their imports to ROLE.txt.
IMPORT_LOGGER = """
import os, sys, types
if sys.orig_argv[-1] == "run":
    file = open(os.path.join(os.path.dirname(__file__), sys.orig_argv[-2] + ".txt"), "a", 1)
    finder = types.SimpleNamespace(find_spec=lambda name, *_: print(name, file=file))
    sys.meta_path.insert(0, finder)
"""


def test_compose_runs_job_and_each_service_imports_only_its_layer(postgres, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(IMPORT_LOGGER)
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    assert set(services) == {"postgres", "coordinator", *HOSPITALS}
    rest_port = find_free_port()
    assert (
        services["coordinator"]["environment"]["PGPASSWORD"]
        == (services["postgres"]["environment"]["POSTGRES_PASSWORD"])
    )
    url = sqlalchemy.make_url(postgres)
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql(f"CREATE ROLE compose LOGIN PASSWORD '{PASSWORD}'")
        connection.exec_driver_sql(f"ALTER DATABASE {url.database} OWNER TO compose")
    database = services["coordinator"]["environment"]["ORION_DATABASE"].replace(
        "orion@postgres/orion", f"compose@{url.host}:{url.port}/{url.database}"
    )
    overrides = {
        "PUBLIC_HOST": "localhost",
        "REST_PORT": str(rest_port),
        "AGENT_PORT": str(find_free_port()),
        "ORION_DATABASE": database,
        "PGPASSWORD": PASSWORD,
    }

    def build_popen_arguments(name, command):
        """Return Popen arguments for a service's command, with a local directory per volume."""
        mounts = {"/opt/orion/deploy": ROOT / "deploy"}
        for mount in services[name]["volumes"]:
            volume, target = mount.split(":")[:2]
            mounts[target] = tmp_path / volume
            mounts[target].mkdir(exist_ok=True)

        def to_local_path(text):
            prefixes = [target for target in mounts if Path(text).is_relative_to(target)]
            return text.replace(prefixes[0], str(mounts[prefixes[0]])) if prefixes else text

        image = dict.fromkeys(["ORION_COORDINATOR_DIR", "ORION_SITE_DIR"], "/var/lib/orion")
        variables = image | services[name]["environment"]
        environment = {
            key: overrides.get(key) or to_local_path(value) for key, value in variables.items()
        }
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        python_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
        environment |= {"PATH": path, "PYTHONPATH": python_path}
        return {"args": list(map(to_local_path, command)), "env": os.environ | environment}

    with ExitStack() as stack:
        processes = []

        def start_service(name):
            process = subprocess.Popen(**build_popen_arguments(name, services[name]["command"]))
            processes.append(stack.enter_context(process))
            stack.callback(process.terminate)

        def assert_all_running():
            assert all(process.poll() is None for process in processes)
            return True

        start_service("coordinator")
        invitation = tmp_path / "invitations" / "east"
        wait_until(
            lambda: assert_all_running() and invitation.exists(), "an invitation", timeout=120
        )
        health_check = build_popen_arguments(
            "coordinator", services["coordinator"]["healthcheck"]["test"][1:]
        )
        wait_until(
            lambda: subprocess.run(**health_check, capture_output=True).returncode == 0,
            "a passing health check",
            timeout=120,
        )
        for hospital in HOSPITALS:
            start_service(hospital)

        token = (tmp_path / "coordinator" / "admin.token").read_text()
        ca = tmp_path / "coordinator" / "browser.pem"
        with Client(f"https://localhost:{rest_port}", token, ca=ca) as client:
            online = ["online"] * 3
            wait_until(
                lambda: assert_all_running() and [s.state for s in client.sites()] == online,
                "all sites to be online",
                timeout=120,
            )
            result = client.discover()
    assert list(result.sites) == HOSPITALS
    assert result.sites["east"].targets == ["dose"]
    assert result.sites["east"].shifts is not None
    assert [process.returncode for process in processes] == [0] * 4
    layers = {"orion_core.analysis", "orion_core.site"}
    for role, expected in {"coordinator": "orion_core.analysis", "site": "orion_core.site"}.items():
        assert layers.intersection((tmp_path / f"{role}.txt").read_text().split()) == {expected}

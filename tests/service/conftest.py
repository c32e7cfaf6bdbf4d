import itertools
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import sqlalchemy

from orion_cli.demo.federation import LoopbackFederation
from orion_cli.main import main
from tests.service.fixtures import federation  # noqa: F401
from tests.service.support import TABLE

_counter = itertools.count(1)


@pytest.fixture(scope="session")
def _shared_coordinator(tmp_path_factory):
    with LoopbackFederation(tmp_path_factory.mktemp("shared")) as shared:
        shared.start_coordinator()
        yield shared


@pytest.fixture
def shared_federation(_shared_coordinator):
    """Yield a session-wide coordinator. The agents that a test adds are killed afterwards."""
    yield _shared_coordinator
    for agent in _shared_coordinator.agents.values():
        agent.kill()
    _shared_coordinator.agents.clear()


@pytest.fixture
def create_site(shared_federation):
    """Return a factory that enrols a site in `shared_federation` and returns (name, agent)."""

    def enrol_site(table=TABLE, *, start=True, **policy):
        name = f"site{next(_counter)}"
        agent = shared_federation.enrol_dataframe(name, table, **policy)
        if start:
            agent.start()
            shared_federation.wait_for_agents()
        return name, agent

    return enrol_site


@pytest.fixture
def create_federation(tmp_path):
    """Yield a factory that starts a dedicated coordinator from config keys."""
    with ExitStack() as stack:

        def start_federation(**settings):
            directory = tmp_path / f"federation{next(_counter)}"
            dedicated = stack.enter_context(LoopbackFederation(directory, **settings))
            dedicated.start_coordinator()
            return dedicated

        yield start_federation


@pytest.fixture(scope="session")
def _postgres_server(postgres_url):
    return sqlalchemy.make_url(postgres_url)


@pytest.fixture
def postgres(_postgres_server):
    """Return the URL of a new, empty PostgreSQL database."""
    name = f"orion{next(_counter)}"
    engine = sqlalchemy.create_engine(_postgres_server, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    engine.dispose()
    return _postgres_server.set(database=name).render_as_string(hide_password=False)


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Return a function that runs `orion` in this process, to avoid repeating its imports."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["orion", *map(str, arguments)])
        with pytest.raises(SystemExit) as raised:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=raised.value.code, out=out, err=err)

    return run_command

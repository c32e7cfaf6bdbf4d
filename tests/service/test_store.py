"""Contract tests of the store, run on both SQLite and PostgreSQL."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from coordinator.config import CoordinatorConfig, CoordinatorStateDirectory
from coordinator.errors import InvitationError, NotFoundError
from coordinator.models import (
    DatasetSummary,
    JobProgress,
    JobRequest,
    JobState,
    SiteGrant,
    SiteState,
    SiteStatusRecord,
    TokenRequest,
)
from coordinator.store import schema
from coordinator.store.active_lock import create_active_lock
from coordinator.store.jobs import StoredResponse
from coordinator.store.store import open_store
from orion_core.base.errors import InputError, OrionError
from tests.service.fixtures import wait_until

TOMORROW = datetime.now(UTC) + timedelta(days=1)
UNUSUAL_NAME = 'St. Éloi\'s "100%"; --'
STATUS = SiteStatusRecord(datasets=[DatasetSummary(name="main", columns=["age"])])
RESPONSES = {"a": StoredResponse("h", b"\0from a"), "b": StoredResponse("h", b"from b")}


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    url = request.getfixturevalue("postgres") if request.param == "postgres" else None
    with open_store(CoordinatorStateDirectory(tmp_path), CoordinatorConfig(database=url)) as store:
        yield store


def is_on_disk(directory, content):
    return any(content in file.read_bytes() for file in directory.iterdir())


def create_token(store, name="ada", sites=("a", "b")):
    return store.tokens.create_token(TokenRequest(name=name, sites=sites))


def create_job(store, analyst="ada", key=None):
    request = JobRequest(purpose=UNUSUAL_NAME, knowledge={"roots": ["nul\0"]})
    return store.jobs.create_job(create_token(store, analyst), request, ["b", "a"], key)


def test_migrations_match_schema(store):
    store.database.upgrade_schema()
    with store.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_upgrade_rejects_database_of_later_release(store):
    with store.database.begin_write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(InputError, match="later release"):
        store.database.upgrade_schema()


def test_token_is_created_granted_and_revoked(store):
    token = store.tokens.create_token(TokenRequest(name=UNUSUAL_NAME, sites=["b", "a"]))
    stored = store.tokens.find_by_secret(token.secret)
    assert dict(stored) == token.model_dump(exclude={"secret"})
    assert store.tokens.find_by_secret(token.secret + "x") is None
    assert store.tokens.grant_sites(token.id, SiteGrant(sites=["c"])).sites == ["c"]
    store.tokens.revoke_token(token.id)
    assert store.tokens.find_by_secret(token.secret) is None
    with pytest.raises(NotFoundError):
        store.tokens.revoke_token(token.id)


def test_invitation_is_redeemed_once_under_concurrency(store):
    replaced = store.sites.create_invitation(UNUSUAL_NAME, TOMORROW)
    secret = store.sites.create_invitation(UNUSUAL_NAME, TOMORROW)
    with pytest.raises(InvitationError):
        store.sites.redeem_invitation(replaced, "key")
    with ThreadPoolExecutor(4) as pool:
        attempts = {
            f"key{n}": pool.submit(store.sites.redeem_invitation, secret, f"key{n}")
            for n in range(4)
        }
    (winner,) = (key for key, attempt in attempts.items() if not attempt.exception())
    assert store.sites.get_key_hashes() == {UNUSUAL_NAME: winner}


def test_job_round_trips(store):
    job = create_job(store, key="k")
    assert store.jobs.get_job(job.id) == store.jobs.find_by_idempotency_key("ada", "k") == job
    assert store.jobs.list_runnable_ids() == [job.id]
    assert store.jobs.find_by_idempotency_key("bob", "k") is None
    assert store.jobs.get_job("other") is None


def test_finished_job_ignores_later_writes(store):
    job = create_job(store)
    assert store.jobs.save_round(job.id, 0, RESPONSES, JobProgress(rounds=1))
    assert store.jobs.load_round(job.id, 0) == RESPONSES
    assert store.jobs.finish_job(job.id, JobState.CANCELLED)
    assert not store.jobs.save_result(job.id, JobProgress(), "{}")
    assert not store.jobs.save_round(job.id, 1, RESPONSES, JobProgress(rounds=2))
    finished = store.jobs.get_job(job.id)
    assert (finished.state, finished.progress.rounds) == ("cancelled", 1)
    assert store.jobs.get_result_json(job.id) is None
    assert [store.jobs.load_round(job.id, number) for number in (0, 1)] == [{}, {}]
    assert store.jobs.list_runnable_ids() == []


def test_list_jobs_pages_visible_jobs_newest_first(store):
    jobs = [create_job(store, "ada" if number % 3 else "bob") for number in range(6)]
    ada = create_token(store)
    admin = store.tokens.create_token(TokenRequest(name="root", role="admin"))
    store.jobs.create_job(ada, JobRequest(), ["a", "not granted"], None)
    first = store.jobs.list_jobs(ada, 2)
    second = store.jobs.list_jobs(ada, 2, int(first.next))
    assert first.items + second.items == [job for job in jobs[::-1] if job.analyst == "ada"]
    assert second.next is None
    assert len(store.jobs.list_jobs(admin, 10).items) == 7


def test_delete_job_removes_responses_and_result(store):
    job = create_job(store)
    store.jobs.save_round(job.id, 0, RESPONSES, JobProgress())
    store.jobs.save_result(job.id, JobProgress(), "a sensitive result")
    store.jobs.delete_job(job.id)
    assert (store.jobs.get_job(job.id), store.jobs.load_round(job.id, 0)) == (None, {})
    if file := store.database.sqlite_file:
        assert not is_on_disk(file.parent, b"sensitive")


def test_remove_site_fails_its_jobs_and_deletes_responses(store):
    store.sites.redeem_invitation(store.sites.create_invitation("a", TOMORROW), "key")
    store.sites.record_status("a", STATUS)
    assert store.sites.list_sites()[0].datasets[0].columns == ["age"]
    job = create_job(store)
    other = store.jobs.create_job(create_token(store), JobRequest(), ["b"], None)
    store.jobs.save_round(job.id, 0, RESPONSES, JobProgress())

    store.sites.remove_site("a", SiteState.WITHDRAWN)
    store.sites.record_status("a", STATUS)
    (site,) = store.sites.list_sites()
    assert (site.state, site.datasets, store.sites.get_key_hashes()) == ("withdrawn", [], {})
    assert store.jobs.get_job(job.id).error.site == "a"
    assert store.jobs.load_round(job.id, 0) == {}
    assert store.jobs.list_runnable_ids() == [other.id]


def test_purge_erases_responses_of_finished_job_from_disk(store):
    # Random bytes pass through compression unchanged.
    job, payload = create_job(store), random.Random(0).randbytes(50_000)
    store.jobs.save_round(job.id, 0, {"a": StoredResponse("h", payload)}, JobProgress())
    file = store.database.sqlite_file
    assert not file or is_on_disk(file.parent, payload[1000:1016])
    store.jobs.save_result(job.id, JobProgress(), "{}")
    store.database.purge_deleted_rows()
    assert store.jobs.load_round(job.id, 0) == {}
    chunks = [payload[start : start + 16] for start in range(0, 50_000, 1000)]
    assert not (file and any(is_on_disk(file.parent, chunk) for chunk in chunks))


def test_job_fails_when_its_token_loses_access(store):
    revoked, narrowed = create_token(store), create_token(store)
    revoked_job, narrowed_job, valid_job = (
        store.jobs.create_job(token, JobRequest(), sites, None)
        for token, sites in [(revoked, ["a"]), (narrowed, ["a", "b"]), (narrowed, ["a"])]
    )
    store.tokens.revoke_token(revoked.id)
    store.tokens.grant_sites(narrowed.id, SiteGrant(sites=["a"]))
    assert store.jobs.list_runnable_ids() == [valid_job.id]
    for job in (revoked_job, narrowed_job):
        assert store.jobs.get_job(job.id).error.code == "revoked"


def test_active_lock_is_exclusive(store):
    first, second = (create_active_lock(store.database, 15) for _ in range(2))
    assert first.try_acquire()
    assert not second.try_acquire()
    assert (first.is_held(), second.is_held()) == (True, False)
    first.release()
    wait_until(second.try_acquire, "the lock's release")
    second.release()


def test_authentication_error_omits_password(postgres, tmp_path):
    config = CoordinatorConfig(database=postgres.replace("s3cret", "mistyped"))
    with pytest.raises(OrionError, match="authentication failed") as raised:
        open_store(CoordinatorStateDirectory(tmp_path), config).__enter__()
    assert "mistyped" not in str(raised.value)

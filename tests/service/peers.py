"""Scripted gRPC peers, which can send messages that the real agent and coordinator never send."""

import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import numpy as np
import pytest

from orion_protos.arrays import encode_array
from orion_protos.transport import PROTOCOL_VERSION
from orion_protos.v1 import agent_pb2 as pb
from orion_protos.v1.requests_pb2 import AnyRequest, AnyResponse, Families
from site_agent.state import SiteStateDirectory
from tests.service.support import TABLE

ALLOWLIST = ["age", "bmi", "sbp"]
DESCRIBE_REQUEST = AnyRequest(describe={})


def load_identity(agent):
    """Return the certificate and key of `agent`, in PEM."""
    return SiteStateDirectory(agent.directory).load_identity().pem


class ScriptedAgent:
    def __init__(self, channel, version=PROTOCOL_VERSION):
        self._outbox = queue.Queue()
        self.send_bytes(pb.SiteMessage(hello={"protocol_version": version}).SerializeToString())
        connect = channel.stream_stream(
            "/orion.v1.Coordinator/Connect", response_deserializer=pb.CoordinatorMessage.FromString
        )
        self._call = connect(iter(self._outbox.get, None), timeout=60)

    def send_bytes(self, data):
        self._outbox.put(data)

    def send_response(self, request, version="v1", **fields):
        response = pb.SiteResponse(
            id=request.id, dataset_version=version, version_date="2027-01-01", **fields
        )
        self.send_bytes(pb.SiteMessage(response=response).SerializeToString())

    def receive_message(self, expected_kind, skipped_kinds=()):
        skipped_kinds = ("heartbeat", *skipped_kinds)
        message = next(m for m in self._call if m.WhichOneof("kind") not in skipped_kinds)
        assert message.WhichOneof("kind") == expected_kind
        return getattr(message, expected_kind)

    def receive_request(self, skip_cancellations=False):
        return self.receive_message("request", ["cancel"] * skip_cancellations)

    def receive_cancellation(self):
        return self.receive_message("cancel")

    def close(self):
        self._outbox.put(None)


@contextmanager
def run_scripted_agent(federation, identity_pem, **options):
    """Yield a ScriptedAgent that has completed the handshake with the federation's coordinator."""
    authority, address = federation.ca.read_bytes(), federation.config.advertised_addresses[0]
    credentials = grpc.ssl_channel_credentials(authority, identity_pem, identity_pem)
    with grpc.secure_channel(address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
        agent = ScriptedAgent(channel, **options)
        try:
            agent.receive_message("welcome")
            yield agent
        finally:
            agent.close()


class ScriptedCoordinator:
    """`received` holds the bytes of every message that the agent has sent."""

    def __init__(self):
        self.received = []
        self._inbox, self._outbox = queue.Queue(), queue.Queue()

    def handle_stream(self, messages, _context):
        def read_messages():
            for data in messages:
                self.received.append(data)
                self._inbox.put(pb.SiteMessage.FromString(data))

        with ThreadPoolExecutor(1) as pool:
            pool.submit(read_messages)
            yield pb.CoordinatorMessage(welcome=pb.Welcome()).SerializeToString()
            yield from iter(self._outbox.get, None)

    def send_message(self, **fields):
        self._outbox.put(pb.CoordinatorMessage(**fields).SerializeToString())

    def receive_response(self):
        while not (message := self._inbox.get(timeout=60)).HasField("response"):
            pass
        return message.response

    def send_request(self, body, version="", **terms):
        """Send `body` for a job with `terms`, and return the next response."""
        job = pb.JobTerms(**{"id": "job1", "analyst": "admin"} | terms)
        self.send_message(request=pb.SiteRequest(job=job, dataset_version=version, body=body))
        return self.receive_response()

    def close(self):
        self._outbox.put(None)


@contextmanager
def run_scripted_coordinator(federation):
    """Yield a ScriptedCoordinator that presents the federation's certificate, and its address."""
    coordinator = ScriptedCoordinator()
    identity = federation.state_directory.server_identity_file.read_bytes()
    handlers = {"Connect": grpc.stream_stream_rpc_method_handler(coordinator.handle_stream)}
    service = grpc.method_handlers_generic_handler("orion.v1.Coordinator", handlers)
    server = grpc.server(ThreadPoolExecutor(2), [service])
    credentials = grpc.ssl_server_credentials([(identity, identity)])
    port = server.add_secure_port("127.0.0.1:0", credentials)
    server.start()
    try:
        yield coordinator, f"127.0.0.1:{port}"
    finally:
        coordinator.close()
        server.stop(0).wait()


@pytest.fixture
def connect_agent(shared_federation, create_site):
    """Yield a factory that connects a real agent to a ScriptedCoordinator, and returns both."""
    with ExitStack() as stack:

        def start_agent(table=TABLE, columns=ALLOWLIST, **policy):
            coordinator, address = stack.enter_context(run_scripted_coordinator(shared_federation))
            policy["datasets"] = {"main": {"source": "table.parquet", "columns": columns}}
            _, agent = create_site(table, start=False, coordinator=[address], **policy)
            stack.callback(agent.kill)
            agent.start()
            return coordinator, agent

        yield start_agent


def build_describe_response(row_count=100, names=("a", "b"), kind="numeric", **fields):
    """Return the keyword arguments with which `send_response` sends a DescribeResponse."""
    columns = [{"name": name, "kind": kind, "observed_count": 100} for name in names]
    describe = {"row_count": row_count, "columns": columns, "max_parents": 4, **fields}
    return {"body": AnyResponse(describe=describe)}


def build_family_request(kind, columns, children, parents, **fields):
    """Return an AnyRequest whose field `kind` holds the families and `fields`."""
    children, parents = (encode_array(np.array(rows), np.int32) for rows in (children, parents))
    families = Families(columns=columns, children=children, parents=parents)
    return AnyRequest(**{kind: {"families": families, **fields}})


def build_score_request(columns, children, parents, scorer=2):
    return build_family_request("score", columns, children, parents, scorer=scorer)


def build_independence_request(columns, children, parents):
    return build_family_request("independence", columns, children, parents)


def build_gp_request(columns, children, parents):
    flags = encode_array(np.zeros(len(children)), np.int32)
    return build_family_request("gaussian_process", columns, children, parents, is_log_scale=flags)

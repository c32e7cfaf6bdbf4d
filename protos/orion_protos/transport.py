"""The protocol version and the gRPC options that the coordinator and its agents share."""

PROTOCOL_VERSION = 4

MAX_MESSAGE_BYTES = 4 * 1024 * 1024

_KEEPALIVE_MS = 10_000
# Long enough for a ping behind a large message. Heartbeats detect a dead stream sooner.
_PING_TIMEOUT_MS = 900_000

# gRPC also uses the keepalive timeout for data that TCP does not acknowledge.
_SHARED_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", _KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", _KEEPALIVE_MS),
    ("grpc.http2.ping_timeout_ms", _PING_TIMEOUT_MS),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]

CLIENT_OPTIONS = [
    *_SHARED_OPTIONS,
    # Otherwise a new channel inherits the back-off of the one it replaces.
    ("grpc.use_local_subchannel_pool", 1),
]

SERVER_OPTIONS = [
    *_SHARED_OPTIONS,
    ("grpc.http2.min_ping_interval_without_data_ms", _KEEPALIVE_MS // 2),
    # Otherwise two coordinators can bind the same port without an error.
    ("grpc.so_reuseport", 0),
]

"""The messages between the coordinator and its worker processes, as length-prefixed pickles.

A worker first sends its process id. It then receives a Job, and sends RoundRequests followed by one
JobOutcome. The response to a RoundRequest is Payloads, or None to make the worker abandon the job.
"""

import pickle
import struct
from dataclasses import dataclass

from coordinator.models import JobError

LENGTH_PREFIX = struct.Struct("!Q")

# Each site's serialised `ResponseBatch`.
Payloads = dict[str, bytes]


@dataclass(frozen=True)
class RoundRequest:
    number: int
    stage: str
    fit_count: int  # The job's total, including this round.
    request_hashes: dict[str, str]  # By site.
    parts_by_hash: dict[str, list[bytes]]  # Serialised `AnyRequest` messages.
    dataset_versions: dict[str, str]  # By site, from its first response.
    groups: dict[str, bytes]  # By site, a serialised `Group`, if the round requests shares.


@dataclass(frozen=True)
class JobOutcome:
    """A result as JSON, or an error. `traceback` is for the log, after an unexpected exception."""

    result: str = ""
    error: JobError | None = None
    traceback: str = ""


def encode_frame(message: object) -> bytes:
    content = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH_PREFIX.pack(len(content)) + content

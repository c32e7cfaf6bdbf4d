"""The main loop of a worker process, which runs analyses through a socket to the coordinator."""

import os
import pickle
import signal
import socket
import traceback
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from coordinator.errors import JobAbortedError, JobInterruptedError
from coordinator.jobs.failures import UNEXPECTED_ERROR
from coordinator.jobs.federation import RemoteFederation
from coordinator.jobs.messages import (
    LENGTH_PREFIX,
    JobOutcome,
    Payloads,
    RoundRequest,
    encode_frame,
)
from coordinator.models import ErrorCode, Job, JobError
from orion_core.analysis.tasks.causes.run import run_causes
from orion_core.analysis.tasks.codebook import run_codebook
from orion_core.analysis.tasks.discover import run_discovery
from orion_core.analysis.tasks.effect.run import run_effect
from orion_core.base.errors import InputError, OrionError
from orion_core.base.settings import CausesSettings, CodebookSettings, EffectSettings


def run_worker(connection: socket.socket) -> None:
    """Run jobs, one at a time, until the coordinator closes `connection`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    channel = _FramedSocket(connection)
    with suppress(EOFError, ConnectionError):
        channel.send_message(os.getpid())
        while True:
            with suppress(JobInterruptedError):
                channel.send_message(_run_job(channel.receive_message(), channel))


def _run_job(job: Job, channel: _FramedSocket) -> JobOutcome:
    try:
        federation = RemoteFederation(job.sites, channel.run_round)
        result = _run_analysis(job, federation)
        result = result.model_copy(update={"data_versions": federation.data_versions})
        return JobOutcome(result.model_dump_json())
    except JobInterruptedError, EOFError, ConnectionError:
        raise
    except JobAbortedError as aborted:
        return JobOutcome(error=aborted.error)
    except OrionError as error:
        code = ErrorCode.INVALID_INPUT if isinstance(error, InputError) else ErrorCode.INTERNAL
        options, questions = list(error.options), list(error.questions)
        job_error = JobError(code=code, message=error.message, options=options, questions=questions)
        return JobOutcome(error=job_error)
    except Exception:  # noqa: BLE001 - the worker must survive a failed job
        return JobOutcome(error=UNEXPECTED_ERROR, traceback=traceback.format_exc())


def _run_analysis(job: Job, federation: RemoteFederation) -> BaseModel:
    settings = job.request.settings
    if isinstance(settings, CausesSettings):
        return run_causes(federation, settings, federation.record_stage)
    if isinstance(settings, EffectSettings):
        return run_effect(federation, settings, federation.record_stage)
    if isinstance(settings, CodebookSettings):
        return run_codebook(federation, settings, federation.record_stage)
    return run_discovery(federation, settings, federation.record_stage)


class _FramedSocket:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._reader = connection.makefile("rb")

    def send_message(self, message: object) -> None:
        self._connection.sendall(encode_frame(message))

    def receive_message(self) -> Any:
        (length,) = LENGTH_PREFIX.unpack(self._read_bytes(LENGTH_PREFIX.size))
        return pickle.loads(self._read_bytes(length))

    def run_round(self, round_: RoundRequest) -> Payloads:
        self.send_message(round_)
        payloads: Payloads | None = self.receive_message()
        if payloads is None:
            raise JobInterruptedError
        return payloads

    def _read_bytes(self, length: int) -> bytes:
        if len(content := self._reader.read(length)) < length:
            raise EOFError
        return content

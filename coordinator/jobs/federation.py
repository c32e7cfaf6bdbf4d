"""The sites as a job's worker reaches them: encoded rounds, and the sums of masked shares."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from itertools import islice
from typing import Any

import numpy as np

from coordinator.jobs import failures
from coordinator.jobs.messages import Payloads, RoundRequest
from orion_core.base.arrays import Ints
from orion_core.base.progress import Progress
from orion_core.messages.aggregation import MIN_POOLING_SITES, SumRequest, SupportRequest
from orion_core.messages.federation import Request
from orion_core.results.result import DataVersion
from orion_protos.codecs.registry import decode_response, encode_request
from orion_protos.shares import CHECK_LENGTH, Share, assemble_groups, decode_share
from orion_protos.v1.agent_pb2 import ResponseBatch, SiteResponse
from orion_protos.v1.aggregation_pb2 import Introduction
from orion_protos.v1.requests_pb2 import AnyRequest

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)


class RemoteFederation:
    """A federation for which live and stored responses look alike, so a restart is a replay."""

    def __init__(self, sites: Sequence[str], run_round: Callable[[RoundRequest], Payloads]) -> None:
        self.sites = sites
        self.round_count = 0
        self._run_round = run_round
        self.data_versions: dict[str, DataVersion] = {}
        self._groups: dict[str, bytes] = {}
        self._support_totals: dict[SupportRequest | None, bytes] = {None: b""}
        self._stage = ""
        self._fit_count = 0

    def record_stage(self, progress: Progress) -> None:
        self._stage = progress.stage

    def send_requests[T](self, requests: Mapping[str, Request[T]]) -> dict[str, T]:
        if not requests:
            return {}
        self._fit_count += sum(request.fit_count for request in requests.values())
        # Each distinct request is encoded once, since many sites often receive the same one.
        encoded = {r: _serialise_parts(encode_request(r)) for r in set(requests.values())}
        payloads = self._send_round({site: encoded[r] for site, r in requests.items()}, {})
        introductions, responses = {}, {}
        for site, request in requests.items():
            parts = ResponseBatch.FromString(payloads.pop(site)).responses
            introductions[site] = parts[0].introduction
            try:
                responses[site] = decode_response(request, parts)
                if site not in self.data_versions:
                    self.data_versions[site] = _decode_version(parts[0])
            except ValueError as error:
                raise failures.build_response_error(site, str(error)) from error
        if self.round_count == 1:
            self._groups = _encode_groups(introductions)
        return responses

    def fetch_totals(self, requests: Sequence[SumRequest]) -> list[Ints]:
        known = self._support_totals
        supports = list(dict.fromkeys(r.support for r in requests if r.support not in known))
        if supports and len(self.sites) >= MIN_POOLING_SITES:
            # These totals keep a mask that only the sites can remove.
            for support, [total] in zip(supports, self._sum_shares(supports), strict=True):
                known[support] = total.tobytes()
        self._fit_count += len(self.sites) * sum(request.fit_count for request in requests)
        return list(map(_join_parts, requests, self._sum_shares(requests), strict=True))

    def _sum_shares(self, requests: Sequence[Any]) -> list[list[Share]]:
        """Return the sum of the sites' shares for each part of each request."""
        parts = list(map(encode_request, requests))
        for request, request_parts in zip(requests, parts, strict=True):
            for part in request_parts if isinstance(request, SumRequest) else ():
                part.support_total = self._support_totals.get(request.support, b"")
        encoded = _serialise_parts(part for request_parts in parts for part in request_parts)
        payloads = self._send_round(dict.fromkeys(self.sites, encoded), self._groups)
        totals: list[Share] = []
        for site in self.sites:
            shares = _decode_shares(site, ResponseBatch.FromString(payloads.pop(site)).responses)
            if totals and list(map(len, shares)) != list(map(len, totals)):
                raise failures.build_response_error(site, "its shares differ in length from others")
            totals = list(map(np.add, totals, shares, strict=True)) if totals else shares
        remaining = iter(totals)
        return [list(islice(remaining, len(request_parts))) for request_parts in parts]

    def _send_round(
        self, requests: Mapping[str, tuple[str, list[bytes]]], groups: dict[str, bytes]
    ) -> Payloads:
        hashes = {site: request_hash for site, (request_hash, _) in requests.items()}
        versions = {site: version.id for site, version in self.data_versions.items()}
        progress = self.round_count, self._stage, self._fit_count
        round_ = RoundRequest(*progress, hashes, dict(requests.values()), versions, groups)
        payloads = self._run_round(round_)
        self.round_count += 1
        return payloads


def _serialise_parts(parts: Iterable[AnyRequest]) -> tuple[str, list[bytes]]:
    """Return the hash of the serialised `parts`, and those."""
    serialised = [part.SerializeToString(deterministic=True) for part in parts]
    return hashlib.sha256(b"".join(serialised)).hexdigest(), serialised


def _decode_version(response: SiteResponse) -> DataVersion:
    if not (response.dataset_version.isalnum() and _ISO_DATE.fullmatch(response.version_date)):
        raise ValueError("its dataset version or that version's date is malformed")
    first_served, is_complete = (
        date.fromisoformat(response.version_date),
        not response.holds_back_rows,
    )
    return DataVersion(
        id=response.dataset_version, first_served=first_served, is_complete=is_complete
    )


def _encode_groups(introductions: Mapping[str, Introduction]) -> dict[str, bytes]:
    if len(introductions) == 1:
        return {}
    for site, introduction in introductions.items():
        if len(introduction.sealed_facts) != len(introductions):
            raise failures.build_response_error(site, "it is not introduced to every other site")
    groups = assemble_groups(introductions)
    return {site: group.SerializeToString() for site, group in groups.items()}


def _decode_shares(site: str, responses: Iterable[SiteResponse]) -> list[Share]:
    try:
        return [decode_share(response.share) for response in responses]
    except ValueError as error:
        raise failures.build_response_error(site, str(error)) from error


def _join_parts(request: SumRequest, totals: Sequence[Share]) -> Ints:
    """Concatenate the totals of a request's parts, after verifying that all masks cancelled."""
    joined = np.concatenate([total[:-CHECK_LENGTH] for total in totals]).view(np.int64)
    if len(joined) != request.total_length or any(total[-CHECK_LENGTH:].any() for total in totals):
        raise failures.build_total_error()
    return joined

"""Measure the part of a job over REST that secure aggregation takes.

uv run python -m benchmarks.timing.aggregation --sites 5 --sites 50

Agents cannot run without masks. So the masks of one job's shares are computed again in this
process, and their CPU time is compared with the job's duration.
"""

import argparse
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.cases.simulation import SIMULATED_FAMILIES, simulate_case
from benchmarks.timing.servers import time_rest_jobs
from orion_core.analysis.tasks.discover import run_discovery
from orion_core.base.arrays import Ints
from orion_core.base.settings import Settings
from orion_core.messages.aggregation import GroupMember, SumRequest
from orion_core.messages.limits import DEFAULT_POLICY
from orion_core.site.federation import LocalFederation
from orion_core.site.tables.reader import read_sites
from orion_core.site.tables.table import Table
from orion_protos.credentials import encode_key, generate_key
from orion_protos.shares import assemble_groups, decode_share
from orion_protos.v1.aggregation_pb2 import Group
from site_agent.aggregation.keys import SiteKeys
from site_agent.aggregation.session import GroupSession, build_introduction

REPEAT_COUNT = 3


class _LengthRecorder(LocalFederation):
    """Records the length of every share and support."""

    def __init__(self, tables: Mapping[str, Table]) -> None:
        super().__init__(tables, DEFAULT_POLICY)
        self.lengths: list[int] = []
        self.supports: set[object] = set()

    def fetch_totals(self, requests: Sequence[SumRequest]) -> list[Ints]:
        supports = {request.support for request in requests if request.support} - self.supports
        self.supports |= supports
        self.lengths += [request.total_length for request in (*requests, *supports)]
        return super().fetch_totals(requests)


def time_masks(sites: Sequence[str], lengths: Sequence[int]) -> float:
    """Return the CPU seconds of all sites and the coordinator, once the sites know their keys."""
    keys = {site: SiteKeys(site, encode_key(generate_key())) for site in sorted(sites)}
    listed = [site_keys.member_key for site_keys in keys.values()]
    pairs = {site: site_keys.agree_secrets(listed) for site, site_keys in keys.items()}
    start = time.process_time()
    members = {site: GroupMember(site, frozenset(), 1, 1) for site in keys}
    groups = assemble_groups(
        {s: build_introduction(keys[s], pairs[s], members[s], "") for s in keys}
    )
    sessions = {site: GroupSession(site, pairs[site], groups[site]) for site in keys}
    for index, length in enumerate(lengths):
        shares = []
        for site, session in sessions.items():
            Group.FromString(groups[site].SerializeToString())  # Every request carries the group.
            shares.append(session.mask_share(np.zeros(length, np.int64), str(index).encode()))
        np.sum(list(map(decode_share, shares)), axis=0)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sites", type=int, action="append")
    for site_count in parser.parse_args().sites or (5, 50):
        case = simulate_case(replace(SIMULATED_FAMILIES["cut"], site_count=site_count), seed=0)
        with _LengthRecorder(read_sites(case.tables)) as federation:
            run_discovery(federation, Settings())
        with tempfile.TemporaryDirectory() as directory:
            _, job = time_rest_jobs(case.write_directory(Path(directory)), 0, REPEAT_COUNT)
        seconds = time_masks(federation.sites, federation.lengths)
        total_count, fraction = len(federation.lengths), seconds / job["seconds"]
        print(
            f"{site_count} sites: the job takes {job['seconds']:.2f} s. Masking and adding its "
            f"{total_count} totals takes {seconds:.3f} CPU seconds, or {fraction:.0%} of that."
        )


if __name__ == "__main__":
    main()

"""Simulated clinics with one known graph, to which tests add the artefacts of real exports."""

import numpy as np
import pandas as pd

from orion_core import discover

SITES = ("east", "north", "west")
# Over many tests, a few weak edges arise by chance. A misread table gives hundreds of bits.
MAX_SPURIOUS_GAIN_BITS = 30


def make_edges(*pairs):
    return {frozenset(pair.split()) for pair in pairs}


BASE_EDGES = make_edges("years pulse", "diabetic pulse", "pulse lactate")


def make_clinic_frame(rng, row_count=400):
    years, diabetic = rng.integers(20, 91, row_count), rng.binomial(1, 0.4, row_count)
    pulse = (55 + 0.4 * years + 9 * diabetic + rng.uniform(-7, 7, row_count)).round()
    lactate = (0.6 + ((pulse - 30) / 40) ** 2 + rng.uniform(-0.5, 0.5, row_count)).round(2)
    return pd.DataFrame({"years": years, "diabetic": diabetic, "pulse": pulse, "lactate": lactate})


def make_clinic_tables(transform, row_counts=(400, 400, 400), seed=0):
    """Return a table per site, each passed through `transform(rng, table)`."""
    rng = np.random.default_rng(seed)
    return {
        site: transform(rng, make_clinic_frame(rng, size))
        for site, size in zip(SITES, row_counts, strict=False)
    }


def write_tables(
    tables, directory, suffix="csv", write=lambda table, path: table.to_csv(path, index=False)
):
    for site, table in tables.items():
        write(table, directory / f"{site}.{suffix}")
    return directory


def get_skeleton(result):
    """Return every adjacent or confounded pair, in the global graph or in a site's."""
    pairs = [(edge.cause, edge.effect) for edge in result.edges]
    pairs += [pair.variables for pair in result.confounded]
    pairs += [edge for site in result.sites.values() for edge in site.edges]
    return set(map(frozenset, pairs))


def get_flagged_columns(result, kind):
    return {note.columns[0] for note in result.findings if note.kind == kind and note.columns}


def assert_graph(tables, expected=BASE_EDGES, **options):
    """Run discovery, and assert the `expected` skeleton and no intervention targets."""
    result = discover(tables, **options)
    spurious = {
        frozenset((e.cause, e.effect)) for e in result.edges if e.gain_bits < MAX_SPURIOUS_GAIN_BITS
    }
    assert expected <= get_skeleton(result) <= expected | spurious, get_skeleton(result) ^ expected
    targets = [site.targets for site in result.sites.values()]
    assert not any(targets), targets
    return result

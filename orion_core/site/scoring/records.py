"""The record types in which a site computes scores and independence tests, in bits."""

import numpy as np
from numpy.typing import ArrayLike

from orion_core.base.arrays import Floats, Record

CODE_LENGTH_FIELDS = ("model_bits", "residual_bits", "poolable_bits")
SCORE_DTYPE = np.dtype(
    [
        *((name, np.float64) for name in (*CODE_LENGTH_FIELDS, "nonlinearity_gain")),
        ("active_mask", np.int64),  # bit j is set if the fit uses parent j
        ("product_count", np.int64),
    ]
)
TEST_DTYPE = np.dtype([("log_likelihood_ratio", "f8"), ("null_mean", "f8"), ("is_additive", bool)])


def build_records(dtype: np.dtype[np.void], count: int, *fields: ArrayLike) -> Record:
    """Return `count` records whose leading fields are `fields`. The remaining fields are zero."""
    records = np.zeros(count, dtype)
    for name, values in zip(dtype.names or (), fields, strict=False):
        records[name] = values
    return records


def sum_code_lengths(scores: Record) -> Floats:
    return np.asarray(scores["model_bits"] + scores["residual_bits"])

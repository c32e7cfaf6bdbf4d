"""Conversion between NumPy arrays and `Array` messages."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from orion_protos.v1.requests_pb2 import Array

_DTYPES = {Array.INT32: "<i4", Array.INT64: "<i8", Array.FLOAT64: "<f8"}
_WIRE_TYPES = {np.dtype(dtype).name: wire_type for wire_type, dtype in _DTYPES.items()}


def encode_array(values: NDArray[Any], dtype: type[np.int32 | np.int64 | np.float64]) -> Array:
    wire_type = _WIRE_TYPES[dtype.__name__]
    data = values.astype(_DTYPES[wire_type], copy=False).tobytes()
    return Array(type=wire_type, shape=values.shape, data=data)


def view_array(array: Array) -> NDArray[Any]:
    """Return a read-only view. Raise ValueError if the type, shape and data are inconsistent."""
    if array.type not in _DTYPES:
        raise ValueError(f"array type {array.type} is unknown")
    return np.frombuffer(array.data, _DTYPES[array.type]).reshape(tuple(array.shape))


def decode_array[Scalar: (np.int32, np.int64, np.float64)](
    array: Array, dtype: type[Scalar], *shape: int | None
) -> NDArray[Scalar]:
    """Return a copy. Raise ValueError unless it has `dtype` and `shape`; None matches any size."""
    values = view_array(array)
    if array.type != _WIRE_TYPES[dtype.__name__]:
        raise ValueError(f"an array has dtype {values.dtype}, expected {dtype.__name__}")
    if values.ndim != len(shape) or any(
        expected not in (None, size) for expected, size in zip(shape, values.shape, strict=True)
    ):
        raise ValueError(f"an array has shape {values.shape}, expected {shape}")
    return values.astype(dtype)

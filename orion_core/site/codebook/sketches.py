"""Additive encodings of labels and of numbers, for sites that agree on neither beforehand."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.messages.codebook import HISTOGRAM_LENGTHS, LABEL_SKETCH_SHAPE, split_blocks

# A label's key is (its byte count and 10 bits of its hash, 20 more bits). Multiplied by a count of
# up to 2³² rows, each part is still a valid count of a support.
type LabelKey = tuple[int, int]
_KEY_BITS, _BYTE_COUNT_SHIFT = 20, 10

# A histogram's bins are equal on a logarithmic scale, from 2⁻²⁴ to 2⁴⁰ in either sign.
_MIN_EXPONENT, _OCTAVE_COUNT = -24, 64
_REFINEMENT = 16
_BIN_COUNT = HISTOGRAM_LENGTHS[0] * _REFINEMENT ** (len(HISTOGRAM_LENGTHS) - 1)  # finest
_BINS_PER_OCTAVE = _BIN_COUNT // (2 * _OCTAVE_COUNT)


def hash_label(label: str) -> LabelKey:
    encoded = label.encode()
    digest = int.from_bytes(hashlib.blake2b(encoded, digest_size=8).digest())
    high, low = divmod(digest % 2 ** (_BYTE_COUNT_SHIFT + _KEY_BITS), 2**_KEY_BITS)
    return len(encoded) << _BYTE_COUNT_SHIFT | high, low


def get_byte_count(key: LabelKey) -> int:
    return key[0] >> _BYTE_COUNT_SHIFT


@lru_cache(maxsize=4096)
def _locate_key(key: LabelKey) -> tuple[tuple[Ints, Ints], Ints]:
    """Return the indices of the key's buckets, and the fields that one row adds to each."""
    table_count, bucket_count, _ = LABEL_SKETCH_SHAPE
    digest = hashlib.blake2b(ascii(key).encode(), digest_size=4 * (table_count + 1)).digest()
    checksum, *buckets = np.frombuffer(digest, "<u4").tolist()
    indices = np.arange(table_count), np.array(buckets) % bucket_count
    return indices, np.array([1, *key, checksum % 2**_KEY_BITS])


def encode_labels(counts: Mapping[str, int]) -> Ints:
    """Return an invertible Bloom lookup table (Goodrich and Mitzenmacher, 2011) of `counts`."""
    sketch = np.zeros(LABEL_SKETCH_SHAPE, np.int64)
    for label, count in counts.items():
        indices, fields = _locate_key(hash_label(label))
        sketch[indices] += count * fields
    return sketch.ravel()


def decode_labels(total: Ints) -> dict[LabelKey, int] | None:
    """Return each key's exact count in a sum of sketches, or None above about 130 labels."""
    sketch, counts = total.reshape(LABEL_SKETCH_SHAPE).copy(), dict[LabelKey, int]()
    while sketch.any():
        known_count, cells = len(counts), sketch[sketch[..., 0] > 0]
        for count, high, low, checksum in cells[~(cells % cells[:, :1]).any(axis=1)].tolist():
            if (key := (high // count, low // count)) not in counts:
                indices, fields = _locate_key(key)
                if checksum == count * int(fields[-1]):
                    counts[key] = count
                    sketch[indices] -= count * fields
        if len(counts) == known_count:
            return None
    return counts


def encode_numbers(numbers: Floats, observed_count: int) -> Ints:
    """Return histograms of a sample of `observed_count` values, each finer than the one before.

    The first covers all numbers. The others wrap around, so they resolve a narrow distribution.
    """
    octaves = np.log2(np.maximum(np.abs(numbers), 2.0**_MIN_EXPONENT)) - _MIN_EXPONENT
    offsets = np.minimum(octaves * _BINS_PER_OCTAVE, _BIN_COUNT // 2 - 1).astype(int)
    bins = _BIN_COUNT // 2 + np.where(numbers < 0, -1 - offsets, offsets)
    histograms = [
        np.bincount(bins // _get_bin_width(level) % length, minlength=length)
        for level, length in enumerate(HISTOGRAM_LENGTHS)
    ]
    weight = observed_count / max(len(numbers), 1)
    return np.rint(np.concatenate(histograms) * weight).astype(np.int64)


def count_numbers(total: Ints) -> int:
    return int(total[: HISTOGRAM_LENGTHS[0]].sum())


def decode_quantiles(total: Ints, ranks: Floats) -> Floats:
    """Return the values at the ascending `ranks`, from the finest histogram that spans them."""
    counts, *finer = split_blocks(total, HISTOGRAM_LENGTHS)
    level = start = rank_offset = 0
    for histogram in finer:
        cumulative = rank_offset + np.cumsum(counts)
        first, last = np.searchsorted(cumulative[:-1], ranks[[0, -1]], side="right").tolist()
        if (length := (last + 1 - first) * _REFINEMENT) > len(histogram):
            break
        level, start = level + 1, (start + first) * _REFINEMENT
        rank_offset, inner_count = cumulative[first] - counts[first], counts[first : last + 1].sum()
        window = histogram.take(range(start, start + length), mode="wrap")
        # The few values outside the window wrap around into it.
        counts = window * inner_count / max(int(window.sum()), 1)
    cumulative = rank_offset + np.concatenate([[0], np.cumsum(counts)])
    bins = start + np.interp(ranks + 0.5, cumulative, np.arange(len(cumulative)))
    offsets = bins * _get_bin_width(level) - _BIN_COUNT // 2
    magnitudes = np.exp2(np.abs(offsets) / _BINS_PER_OCTAVE + _MIN_EXPONENT)
    return np.where(np.abs(offsets) <= _get_bin_width(0), 0.0, np.sign(offsets) * magnitudes)


def _get_bin_width(level: int) -> int:
    return int(_REFINEMENT ** (len(HISTOGRAM_LENGTHS) - 1 - level))

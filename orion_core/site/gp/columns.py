"""The encoding of a site's columns as the inputs and targets of a Gaussian process."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from orion_core.base.arrays import Bools, Floats, Ints
from orion_core.messages.describe import ColumnKind
from orion_core.messages.gaussian_process import MAX_GP_ROWS
from orion_core.site.preparation.scales import ColumnScaler


def standardise_columns(values: Floats) -> Floats:
    """Scale each column to mean 0 and, unless it is constant, standard deviation 1."""
    std = values.std(axis=0)
    return np.asarray((values - values.mean(axis=0)) / np.where(std > 0, std, 1))


def encode_one_hot(level_indices: Floats) -> Floats:
    """Return one indicator column per observed level, in descending order of frequency."""
    levels, counts = np.unique(level_indices, return_counts=True)
    return np.equal.outer(level_indices, levels[np.argsort(-counts, kind="stable")]).astype(float)


def encode_input(values: Floats, kind: ColumnKind) -> Floats:
    """Return a cause with shape (rows, dimensions). Its scaling may differ between sites."""
    if kind is ColumnKind.CATEGORICAL:
        return encode_one_hot(values)
    if kind is ColumnKind.NUMERIC:
        return ColumnScaler.fit_robust(np.sort(values)).scale_values(values)[:, None]
    return ColumnScaler.fit_standard(values).scale_values(values)[:, None]


def stack_inputs(causes: Sequence[Floats], row_count: int) -> tuple[Floats, Ints]:
    """Return the encoded `causes` side by side, and the cause index of each column."""
    groups = np.repeat(np.arange(len(causes)), [cause.shape[1] for cause in causes])
    return np.hstack([np.empty((row_count, 0)), *causes]), groups


@dataclass(frozen=True)
class OutcomeSample:
    """The rows to which every set of causes is fitted, so that likelihoods are comparable."""

    row_mask: Bools
    values: Floats
    kind: ColumnKind
    min_count: int = 0  # below which a cell is sparse, under disclosure control

    @classmethod
    def from_column(
        cls, values: Floats, observed: Bools, kind: ColumnKind, min_count: int = 0
    ) -> Self:
        mask = observed.copy()
        if kind is ColumnKind.NUMERIC and observed.any():
            # A single data entry error would dominate the residuals.
            scaler = ColumnScaler.fit_robust(np.sort(values[observed]))
            mask[observed] = ~scaler.flag_outliers(values[observed])
        mask &= mask.cumsum() <= MAX_GP_ROWS  # the rows are in random order
        return cls(mask, values[mask], kind, min_count)

    @property
    def is_categorical(self) -> bool:
        return self.kind in (ColumnKind.BINARY, ColumnKind.CATEGORICAL)

    @property
    def is_positive(self) -> bool:
        """Whether all values are positive, except under `min_count` and under half of them."""
        max_count = min(max(self.min_count, 1), len(self.values) / 2)
        return self.kind is ColumnKind.NUMERIC and bool((self.values <= 0).sum() < max_count)

    @property
    def log_values(self) -> Floats:
        """The logarithms, with the smallest positive value in place of any that is not."""
        return np.asarray(np.log(self.values.clip(self.values[self.values > 0].min())))

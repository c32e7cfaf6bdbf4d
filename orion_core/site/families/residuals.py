"""A site's shares of residual tests and of Gaussian process fits."""

import math
from typing import NamedTuple, Self

import numpy as np

from orion_core.base.arrays import Bools, Floats, Indices
from orion_core.messages.describe import ColumnKind
from orion_core.messages.gaussian_process import (
    STEPS_PER_DOUBLING,
    GaussianProcessRequest,
    GaussianProcessResponse,
)
from orion_core.messages.residuals import (
    SCALE_TOLERANCE,
    ResidualTest,
    ResidualTestRequest,
    ResidualTestResponse,
)
from orion_core.messages.score import NO_PARENT, NOISE_BITS, UNITS_PER_BIT
from orion_core.site.families.batch import ColumnMap, LocalFamilies
from orion_core.site.families.kernels import FamilyKernels
from orion_core.site.families.scores import DOF_NOISE
from orion_core.site.shares import NoiseLabels

# The noise on a log residual scale, in standard errors. One row moves it by about 1 / √rows of one.
SCALE_NOISE = 0.5


class NoisyScales(NamedTuple):
    """Log residual scales with keyed noise, and their weights. Both are 0 where there is none."""

    values: Floats
    weights: Floats

    @classmethod
    def from_fits(
        cls,
        columns: ColumnMap,
        fits: ResidualTestResponse | GaussianProcessResponse,
        labels: NoiseLabels,
        is_valid: Bools,
    ) -> Self:
        """A small site has none, as the moments and the other sites' scales would reveal them."""
        nats_per_step = math.log(2) / STEPS_PER_DOUBLING
        values, errors = fits.residual_scale * nats_per_step, fits.residual_scale_se * nats_per_step
        if columns.context.noise:
            noise = columns.draw_noise(type(fits).__name__, labels)[:, 0]
            errors = np.exp2(np.rint(2 * np.log2(errors.clip(1e-9))) / 2)
            values += SCALE_NOISE * errors * noise
            errors *= math.hypot(1, SCALE_NOISE)
        is_valid = is_valid & (not columns.is_small)
        return cls(values * is_valid, is_valid / (errors**2 + SCALE_TOLERANCE**2))

    def compute_moments(self) -> list[Floats]:
        return [self.weights * self.values**power for power in range(3)]


def compute_residual_share(
    kernels: FamilyKernels, columns: ColumnMap, request: ResidualTestRequest
) -> Floats:
    """Return the site's share, with shape (edges, fields)."""
    share = np.zeros((request.entry_count, request.field_count))
    given = np.hstack([request.parents[::2], request.parents[1::2]])
    if not (mask := columns.flag_measured(request.children.reshape(-1, 2), given)).any():
        return share
    causes, effects = (
        columns.resolve_families(request.children[end::2][mask], request.parents[end::2][mask])
        for end in range(2)
    )
    is_dependence = request.test is ResidualTest.DEPENDENCE
    compute_fields = _compute_dependence_fields if is_dependence else _compute_residual_gains
    share[mask] = np.column_stack(compute_fields(kernels, columns, causes, effects))
    return share


def compute_gaussian_process_share(
    kernels: FamilyKernels, columns: ColumnMap, request: GaussianProcessRequest
) -> Floats:
    """Return the site's share, with shape (fits, fields)."""
    share = np.zeros((request.entry_count, request.field_count))
    if not (mask := columns.local_indices[request.children] != NO_PARENT).any():
        return share
    batch = request.children[mask], request.parents[mask], request.is_log_scale[mask]
    likelihoods, is_linear, scales = fit_outcomes(kernels, columns, *batch)
    fields = [likelihoods, is_linear, scales.weights > 0, *scales.compute_moments()]
    share[mask] = np.column_stack(fields)
    return share


def fit_outcomes(
    kernels: FamilyKernels,
    columns: ColumnMap,
    children: Indices,
    parents: Indices,
    is_log_scale: Indices,
) -> tuple[Floats, Bools, NoisyScales]:
    """Return the noisy likelihoods, which fits lack their requested logarithm, and the scales."""
    families = columns.resolve_families(children, parents)
    fits = kernels.fit_gaussian_processes(families, is_log_scale)
    labels = columns.label_families(families) + fits.is_log_scale.astype(np.uint64)[:, None]
    noise = NOISE_BITS * columns.draw_noise("likelihood", labels)[:, 0]
    noise *= columns.compute_noise_fractions(*families)
    noise += columns.draw_child_offsets("likelihood", families.children)
    is_fitted = fits.row_count > 0
    is_linear = is_fitted & (is_log_scale != 0) & (fits.is_log_scale == 0)
    has_scale = is_fitted & ~is_linear & columns.flag_measured(children[:, None], parents)
    has_scale &= _flag_numeric(kernels, families.children)
    scales = NoisyScales.from_fits(columns, fits, labels, has_scale)
    return fits.log_likelihood / UNITS_PER_BIT + noise, is_linear, scales


def _compute_dependence_fields(
    kernels: FamilyKernels, columns: ColumnMap, causes: LocalFamilies, effects: LocalFamilies
) -> list[Floats]:
    # A test returns the residual scale of its first family, so each family comes first once.
    pairs: list[tuple[LocalFamilies, LocalFamilies]] = []
    for source, other in ((causes, effects), (effects, causes)):
        target = other.add_parents(source.children)
        pairs += (target, _drop_parents(source)), (source, target)
    first, second = map(_stack_families, zip(*pairs, strict=True))
    tests = kernels.test_residuals(ResidualTest.DEPENDENCE, first, second)
    # The test is symmetric, so the pair is unordered.
    labels = _hash_families(columns, first) + _hash_families(columns, second)
    noise = columns.draw_noise("dependence", labels, 3).T
    noise_std = NOISE_BITS * columns.compute_noise_fractions(*first, *second)
    null_mean = tests.null_mean / UNITS_PER_BIT
    fields = [
        tests.log_likelihood_ratio / UNITS_PER_BIT - null_mean + noise_std * noise[0],
        tests.studentised_ratio / UNITS_PER_BIT - null_mean + noise_std * noise[1],
        null_mean * np.exp(DOF_NOISE * noise[2]),
    ]
    # A site must fit all four tests of an edge, so that the directions are comparable.
    is_fitted = (null_mean > 0).reshape(4, -1).all(axis=0)
    has_scales = np.tile(is_fitted & (tests.residual_scale_se > 0).reshape(4, -1).all(axis=0), 4)
    scales = NoisyScales.from_fits(columns, tests, columns.label_families(first), has_scales)
    by_test = np.reshape([*fields, *scales.compute_moments()], (6, 4, -1)).swapaxes(0, 1)
    x, y = scales.values.reshape(4, -1)[1::2]
    is_counted = scales.weights[: len(x)] > 0
    return [*by_test.reshape(24, -1) * is_fitted, is_counted.astype(float), x, y, x * y]


def _compute_residual_gains(
    kernels: FamilyKernels, columns: ColumnMap, causes: LocalFamilies, effects: LocalFamilies
) -> list[Floats]:
    max_parents, masks = columns.context.limits.max_parents, []
    pairs: list[tuple[LocalFamilies, LocalFamilies]] = []
    for source, target in ((causes, effects), (effects, causes)):
        pairs += (target, source), (target, _drop_parents(source))
        # The residual of a discrete variable or of a root determines the variable itself.
        has_residual = _flag_numeric(kernels, source.children) & (source.parent_counts > 0)
        masks.append(has_residual & (target.parent_counts < max_parents))
    forward, reverse = masks
    mask = np.concatenate([forward, forward | reverse, reverse, reverse])
    first, second = (_stack_families(side).select_rows(mask) for side in zip(*pairs, strict=True))
    gains = np.zeros(len(mask))
    if mask.any():
        tests = kernels.test_residuals(ResidualTest.RESIDUAL_PARENT, first, second)
        labels = columns.label_families(first) + _hash_families(columns, second)
        noise = NOISE_BITS * columns.draw_noise("residual parent", labels)[:, 0]
        noise *= columns.compute_noise_fractions(*first, *second)
        gains[mask] = tests.log_likelihood_ratio / UNITS_PER_BIT + noise
    return list(gains.reshape(4, -1))


def _flag_numeric(kernels: FamilyKernels, children: Indices) -> Bools:
    """Return which `children` are uncensored numbers, and so have additive residuals."""
    columns = kernels.get_rows().table.columns
    is_numeric = [c.kind is ColumnKind.NUMERIC and not c.is_censored for c in columns]
    return np.array(is_numeric)[children]


def _hash_families(columns: ColumnMap, families: LocalFamilies) -> NoiseLabels:
    """Return labels whose sum identifies a pair of families, and not only its set of parents."""
    labels = columns.label_families(families)
    return np.asarray(labels * (labels[:, ::-1] | np.uint64(1)))


def _drop_parents(families: LocalFamilies) -> LocalFamilies:
    return LocalFamilies.from_unsorted(families.children, families.parents[:, :0])


def _stack_families(batches: tuple[LocalFamilies, ...]) -> LocalFamilies:
    width = max(batch.parents.shape[1] for batch in batches)
    parents = [
        np.pad(parents, ((0, 0), (0, width - parents.shape[1])), constant_values=NO_PARENT)
        for _, parents in batches
    ]
    return LocalFamilies(np.concatenate([batch.children for batch in batches]), np.vstack(parents))

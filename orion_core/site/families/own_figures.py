"""A site's own figures, which are coarse under disclosure control."""

import numpy as np

from orion_core.base.arrays import Floats, Indices
from orion_core.base.code_lengths import CHI_SQUARE_PER_BIT
from orion_core.messages.describe import ColumnKind
from orion_core.messages.own_figures import (
    MIN_RELEASED_BITS,
    EdgeFigures,
    EdgeFiguresRequest,
    ResidualScaleRequest,
    ResidualScales,
)
from orion_core.messages.score import NO_PARENT, Scorer, split_last_parent
from orion_core.site.families.batch import ColumnMap, LocalFamilies
from orion_core.site.families.kernels import FamilyKernels, round_bits
from orion_core.site.families.residuals import fit_outcomes
from orion_core.site.families.scores import discount_model_costs

# The SD of the keyed noise on a gain before it is rounded, so that no rounding boundary is exact.
ROUNDING_NOISE_BITS = 0.5
# An edge is judged at the penalties that a site incurs in a group of this size.
NOMINAL_SITE_COUNT = 10
SCALE_STEPS_PER_DOUBLING = 8


def compute_edge_figures(
    kernels: FamilyKernels, columns: ColumnMap, request: EdgeFiguresRequest
) -> EdgeFigures:
    """Return the figures of each edge, given those other parents that the site has."""
    figures = np.zeros((4, request.fit_count))
    given, causes = split_last_parent(request.parents)
    if not (mask := columns.flag_measured(np.c_[request.children, causes], given[:, :0])).any():
        return EdgeFigures(*figures)
    reduced = columns.resolve_families(request.children[mask], given[mask])
    causes, effects = columns.local_indices[causes[mask]], reduced.children
    full, empty = reduced.add_parents(causes), LocalFamilies.from_unsorted(effects, given[mask, :0])
    scores = [kernels.score_families(request.scorer, batch) for batch in (full, reduced, empty)]
    row_counts = [columns.context.row_count] * NOMINAL_SITE_COUNT
    full_cost, *baselines = (
        discount_model_costs(batch, row_counts[0], row_counts) + batch["residual_bits"]
        for batch in scores
    )
    gains = round_bits(np.subtract(baselines, full_cost))
    if request.scorer is Scorer.PAPER:
        dof = np.ones(len(causes))
    else:
        excess, null_mean = kernels.test_independence(reduced, causes)
        # The test's fixed basis misses effects through an interaction or on the residual scale.
        gains[0] = np.where(gains[0] > 0, np.maximum(gains[0], excess), excess)
        gains *= columns.observed_fraction[causes] * columns.observed_fraction[effects]
        dof = CHI_SQUARE_PER_BIT * null_mean
    variance = _compute_event_variances(kernels, causes) * _compute_event_variances(
        kernels, effects
    )
    if columns.context.noise:
        labels = columns.label_families(reduced, causes), columns.label_families(full)
        for values, label in zip(gains, labels, strict=True):
            values += ROUNDING_NOISE_BITS * columns.draw_noise("edge figures", label)[:, 0]
        gains = _round_logarithm(gains * (gains >= MIN_RELEASED_BITS))
        dof, variance = _round_logarithm(dof), _round_logarithm(variance)
    if request.scorer is Scorer.PAPER:
        is_active = scores[0]["active_mask"] >> (full.parents == causes[:, None]).argmax(axis=1) & 1
        gains[0] = is_active * np.maximum(gains[0], MIN_RELEASED_BITS)
    figures[:, mask] = *gains, dof, variance
    return EdgeFigures(*figures)


def compute_residual_scales(
    kernels: FamilyKernels, columns: ColumnMap, request: ResidualScaleRequest
) -> ResidualScales:
    """Return the mean absolute residual of each Gaussian process."""
    scales = np.zeros(request.fit_count)
    if (mask := columns.local_indices[request.children] != NO_PARENT).any():
        batch = request.children[mask], request.parents[mask], request.is_log_scale[mask]
        *_, (log_scales, weights) = fit_outcomes(kernels, columns, *batch)
        scales[mask] = np.exp(log_scales) * (weights > 0)
    is_coarse = columns.context.noise is not None
    return ResidualScales(
        _round_logarithm(scales, SCALE_STEPS_PER_DOUBLING) if is_coarse else scales
    )


def _compute_event_variances(kernels: FamilyKernels, variables: Indices) -> Floats:
    """Return 4p(1 − p) for each binary variable, and 1 for the others."""
    rows = kernels.get_rows()
    is_binary = np.array([column.kind is ColumnKind.BINARY for column in rows.table.columns])
    variances = np.ones(len(is_binary))
    variances[is_binary] = (4 * rows.sample.values[is_binary].var(axis=1)).clip(max=1)
    return variances[variables]


def _round_logarithm(values: Floats, steps_per_doubling: int = 1) -> Floats:
    """Round the base-2 logarithm of each positive value, and return 0 for the others."""
    steps = np.rint(steps_per_doubling * np.log2(np.where(values > 0, values, 1)))
    return np.where(values > 0, np.exp2(steps / steps_per_doubling), 0)

"""The validation and dispatch of the requests that hold a batch of families."""

from dataclasses import replace

import numpy as np

from orion_core.base.arrays import Floats, Ints
from orion_core.base.errors import InputError
from orion_core.messages.aggregation import encode_fixed_point
from orion_core.messages.gaussian_process import GaussianProcessRequest
from orion_core.messages.independence import IndependenceRequest
from orion_core.messages.limits import MAX_PARENTS
from orion_core.messages.own_figures import (
    EdgeFigures,
    EdgeFiguresRequest,
    ResidualScaleRequest,
    ResidualScales,
)
from orion_core.messages.residuals import ResidualTest, ResidualTestRequest
from orion_core.messages.score import (
    NO_PARENT,
    FamilyBatch,
    FamilySumRequest,
    ScoreRequest,
    validate_family_batch,
)
from orion_core.site.families import own_figures, residuals, scores
from orion_core.site.families.batch import ColumnMap
from orion_core.site.families.kernels import FamilyKernels
from orion_core.site.shares import ShareContext
from orion_core.site.tables.table import Table


class FamilyHandler:
    """Serves one table. Each method raises InputError for a malformed request."""

    def __init__(self, table: Table, kernels: FamilyKernels) -> None:
        self._table, self._kernels = table, kernels
        self._latest_map: tuple[object, ColumnMap] | None = None

    def compute_share(self, request: FamilySumRequest, context: ShareContext) -> Ints:
        _validate_request(request, context)
        columns = self._get_column_map(request, context)
        share = self._dispatch_request(request, columns) if request.fit_count else np.zeros(0)
        return encode_fixed_point(share.ravel())

    def compute_own_figures(
        self, request: EdgeFiguresRequest | ResidualScaleRequest, context: ShareContext
    ) -> EdgeFigures | ResidualScales | None:
        """Return None at a site under `min_rows`. The group of `context` is the site alone."""
        _validate_request(request, context)
        if (columns := ColumnMap(self._table, context, request.columns)).is_small:
            return None
        if isinstance(request, EdgeFiguresRequest):
            return own_figures.compute_edge_figures(self._kernels, columns, request)
        return own_figures.compute_residual_scales(self._kernels, columns, request)

    def _dispatch_request(self, request: FamilySumRequest, columns: ColumnMap) -> Floats:
        match request:
            case ScoreRequest():
                return scores.compute_score_share(self._kernels, columns, request)
            case IndependenceRequest():
                return scores.compute_independence_share(self._kernels, columns, request)
            case ResidualTestRequest():
                return residuals.compute_residual_share(self._kernels, columns, request)
            case GaussianProcessRequest():
                return residuals.compute_gaussian_process_share(self._kernels, columns, request)
        raise InputError(f"Unsupported request type: {type(request).__name__}.")

    def _get_column_map(self, batch: FamilyBatch, context: ShareContext) -> ColumnMap:
        """Reuse the latest map, since all requests of a job have the same group and columns."""
        context = replace(context, support=None)
        key, latest = (context, batch.columns), self._latest_map
        if latest is None or latest[0] != key:
            latest = self._latest_map = key, ColumnMap(self._table, context, batch.columns)
        return latest[1]


def _validate_request(batch: FamilyBatch, context: ShareContext) -> None:
    max_parents = min(context.limits.max_parents, MAX_PARENTS)
    validate_family_batch(batch, max_parents)
    children, parents = batch.children, batch.parents
    counts = (parents != NO_PARENT).sum(axis=1)
    match batch:
        case IndependenceRequest() | EdgeFiguresRequest() if not counts.all():
            raise InputError("Every family in an independence test needs a parent to test.")
        case GaussianProcessRequest() | ResidualScaleRequest():
            if (shape := batch.is_log_scale.shape) != children.shape:
                raise InputError(f"is_log_scale has shape {shape}, expected {children.shape}.")
        case ResidualTestRequest():
            if len(children) % 2:
                raise InputError("The last residual test lacks its second family.")
            other_ends = children.reshape(-1, 2)[:, ::-1].reshape(-1, 1)
            if (np.column_stack([children, parents]) == other_ends).any():
                raise InputError("A family of a residual test contains the other end of its edge.")
            extended = counts if batch.test is ResidualTest.DEPENDENCE else counts[1::2]
            if (extended >= max_parents).any():
                raise InputError(f"Adding the edge would exceed max_parents={max_parents}.")

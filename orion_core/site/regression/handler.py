"""A site's share of the derivatives of a pooled regression."""

import threading
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np

from orion_core.base.arrays import Ints
from orion_core.messages.aggregation import FRACTION_BITS, encode_fixed_point
from orion_core.messages.model_support import ModelSupport
from orion_core.messages.regression import Model
from orion_core.messages.regression_sums import (
    DerivativesRequest,
    ModelCounts,
    ModelSums,
)
from orion_core.site.regression.columns import SiteColumns
from orion_core.site.regression.imputation import impute_columns
from orion_core.site.regression.protection import ProtectedModel
from orion_core.site.regression.rows import ModelRows
from orion_core.site.regression.sums import compute_exact_sums, compute_protected_sums
from orion_core.site.regression.support import count_support
from orion_core.site.shares import ShareContext
from orion_core.site.tables.table import RecordedTable

_MAX_CACHED_CELLS = 2**24  # 128 MB of design matrices, besides the latest one
_MIN_MODEL_CELLS = 2**14  # bounds the number of cached models at a small site
_MAX_TOTAL = 2.0 ** (62 - FRACTION_BITS)


class RegressionHandler:
    """Thread-safe. It caches the rows of recent models, since each iteration needs them again."""

    def __init__(self, table: RecordedTable, controls_disclosure: bool = True) -> None:
        self._controls_disclosure = controls_disclosure
        self.columns = SiteColumns(table)
        self._rows: dict[Model, ModelRows] = {}
        self._protected: dict[ModelRows, tuple[object, ProtectedModel]] = {}
        self._cached_cells = 0
        self._lock = threading.RLock()
        self._impute_columns = lru_cache(32)(impute_columns)
        self._count_support = lru_cache(256)(lambda model: count_support(self.load_rows(model)))

    def load_rows(self, model: Model) -> ModelRows:
        """Return the rows of `model`. There are none if the site lacks one of its columns."""
        with self._lock:
            if (rows := self._rows.get(model)) is None:
                while self._cached_cells > _MAX_CACHED_CELLS:
                    oldest = self._rows.pop(next(iter(self._rows)))
                    self._protected.pop(oldest, None)
                    self._cached_cells -= _count_cells(oldest)
                rows = self._rows[model] = ModelRows(model, self._load_columns(model))
                self._cached_cells += _count_cells(rows)
            return rows

    def _load_columns(self, model: Model) -> SiteColumns:
        if model.imputation is None:
            return self.columns
        return self._impute_columns(self.columns, model.imputation).restore_column(
            model.outcome.column
        )

    def count_support(self, request: ModelSupport) -> Ints:
        """Only sites that control disclosure count, since only they add noise."""
        if not self._controls_disclosure:
            return np.zeros(request.total_length, np.int64)
        return np.concatenate([self._count_support(model) for model in request.models])

    def load_protected(self, support: ModelSupport, context: ShareContext) -> list[ProtectedModel]:
        """Return each model of `support`, whose counts begin `context.support`.

        The list is empty without disclosure control.
        """
        if context.noise is None or context.support is None:
            return []
        bounds = pairwise(accumulate((block.length for block in support.blocks), initial=0))
        parts = [context.support[start:stop] for start, stop in bounds]
        context = replace(context, support=None)
        pairs = zip(support.models, parts, strict=True)
        return [self._protect_model(model, counts, context) for model, counts in pairs]

    def _protect_model(self, model: Model, counts: Ints, context: ShareContext) -> ProtectedModel:
        with self._lock:
            rows, key = self.load_rows(model), (counts.tobytes(), context)
            if (cached := self._protected.get(rows)) is None or cached[0] != key:
                cached = self._protected[rows] = key, ProtectedModel(rows, counts, context)
            return cached[1]

    def compute_share(self, request: DerivativesRequest, context: ShareContext) -> Ints:
        with np.errstate(over="ignore", invalid="ignore"):
            sums = self._compute_sums(request, context)
        limit = _MAX_TOTAL / len(context.group.members)
        if not np.abs(values := sums.to_vector()).max() < limit:
            values = ModelSums.from_counts(
                request.model, ModelCounts(rejecting_sites=1)
            ).to_vector()
        return encode_fixed_point(values)

    def _compute_sums(self, request: DerivativesRequest, context: ShareContext) -> ModelSums:
        model, rows = request.model, self.load_rows(request.model)
        parameters = request.coefficients / model.outcome_scale
        if not len(rows):
            return ModelSums.from_counts(model, ModelCounts())
        protected = next(iter(self.load_protected(request.support, context)), None)
        if not context.may_contribute(model.columns) or (protected and protected.is_withheld):
            return ModelSums.from_counts(model, ModelCounts(withholding_sites=1))
        if not protected:
            return compute_exact_sums(rows, parameters)
        if protected.is_too_steep(parameters):
            return ModelSums.from_counts(model, ModelCounts(rejecting_sites=1))
        return compute_protected_sums(protected, parameters)


def _count_cells(rows: ModelRows) -> int:
    return max(len(rows) * (rows.model.width + 4), _MIN_MODEL_CELLS)

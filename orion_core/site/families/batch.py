"""The translation of requested families to a site's columns, and their keyed noise."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from orion_core.base.arrays import Bools, Floats, Indices
from orion_core.base.names import fold_name
from orion_core.messages.aggregation import MIN_POOLING_SITES
from orion_core.messages.findings import CONSTANT_KINDS
from orion_core.messages.score import NO_PARENT, find_column_indices, remove_parents
from orion_core.site.families.membership import find_contributed_columns
from orion_core.site.shares import NoiseLabels, ShareContext
from orion_core.site.tables.table import Table

# A column that is observed less than this blocks no path, so no test conditions on it.
MIN_CONDITIONING_FRACTION = 0.2
# The SD of the offset on the total cost of each child. A cost without parents would otherwise give
# the count of a rare condition, at about 6 bits a patient.
CHILD_OFFSET_BITS = 12.0


class LocalFamilies(NamedTuple):
    """Families as column indices of the site's table. An absent child is NO_PARENT.

    Each row of `parents` is sorted, so that no output depends on the requested order.
    """

    children: Indices
    parents: Indices

    @classmethod
    def from_unsorted(cls, children: Indices, parents: Indices) -> Self:
        """Sort each row of `parents`, in which NO_PARENT may be anywhere."""
        padded = np.column_stack([parents, np.full_like(children, NO_PARENT)])
        padded = np.sort(padded.view(np.uint32), axis=1).view(np.int32)
        width = (padded != NO_PARENT).sum(axis=1).max(initial=1)
        return cls(children, np.ascontiguousarray(padded[:, :width]))

    @property
    def parent_counts(self) -> Indices:
        return np.asarray((self.parents != NO_PARENT).sum(axis=1), np.int32)

    def select_rows(self, mask: Bools | slice) -> Self:
        return type(self)(self.children[mask], self.parents[mask])

    def add_parents(self, added: Indices) -> Self:
        return self.from_unsorted(self.children, np.column_stack([self.parents, added]))

    def append_tested(self, tested: Indices) -> Indices:
        """Return `parents` with `tested` after them, as an independence test expects."""
        parents = np.column_stack([self.parents, tested])
        return remove_parents(parents, parents == NO_PARENT)[0]


class ColumnMap:
    """One site's view of the `columns` that a group's requests name."""

    def __init__(self, table: Table, context: ShareContext, columns: Sequence[str]) -> None:
        self.context, members = context, context.group.members
        self.is_small = table.row_count < context.limits.min_rows
        names = [column.name for column in table.columns]
        is_held = find_contributed_columns(members, context.limits, [*columns, *names])
        # Each array with one entry per column has a spare last one, which NO_PARENT indexes.
        self._is_held, self._is_locally_held = (
            np.column_stack([part, np.ones(len(members), bool)])
            for part in np.split(is_held, [len(columns)], axis=1)
        )
        is_own = self._is_held[[member.site for member in members].index(table.site)]
        self.local_indices = np.where(is_own, find_column_indices(columns, names), NO_PARENT)
        counts = [column.observed_count for column in table.columns]
        self.observed_fraction = np.array([*counts, 0]) / table.row_count
        findings = (finding for finding in table.findings if finding.kind in CONSTANT_KINDS)
        constant = {fold_name(name) for finding in findings for name in finding.columns}
        self._is_measured = self.observed_fraction[self.local_indices] >= MIN_CONDITIONING_FRACTION
        self._is_measured |= [*(fold_name(name) in constant for name in columns), True]
        self._name_labels = np.zeros((3, len(names) + 1, 2), np.uint64)
        if noise := context.noise:
            for role, labels in zip(("child", "parent", "tested"), self._name_labels, strict=True):
                labels[:-1] = noise.hash_items((role, name) for name in names)
        # Shares depend on the members' rows and columns, so other members get other noise.
        self._group_key = [
            (member.row_count, sorted(member.columns - member.unmodelled_columns))
            for member in members
        ]
        self._field_labels: dict[tuple[str, int], NoiseLabels] = {}

    def resolve_families(self, children: Indices, parents: Indices) -> LocalFamilies:
        """Translate requested families, without the parents that the site does not contribute."""
        indices = self.local_indices
        return LocalFamilies.from_unsorted(indices[children], indices[parents])

    def flag_measured(self, ends: Indices, given: Indices) -> Bools:
        """Return which rows have all `ends` varying at the site, and all `given` columns measured.

        An unmeasured parent leaves its neighbours dependent. A constant parent does not.
        """
        is_measured = (self.local_indices[ends] != NO_PARENT).all(axis=1)
        is_measured &= self._is_measured[given].all(axis=1)
        if self.is_small:  # naming a column that is constant here must not single the site out
            holders = self._is_held[:, np.column_stack([ends, given])].all(axis=2)
            is_measured &= holders.sum(axis=0) >= MIN_POOLING_SITES - 1
        return np.asarray(is_measured)

    def label_families(self, families: LocalFamilies, tested: Indices | None = None) -> NoiseLabels:
        """Return labels that identify each child, its set of parents and its `tested` parent."""
        child_labels, parent_labels, tested_labels = self._name_labels
        labels = child_labels[families.children] + parent_labels[families.parents].sum(axis=1)
        return np.asarray(labels if tested is None else labels + tested_labels[tested])

    def draw_noise(self, kind: str, labels: NoiseLabels, field_count: int = 1) -> Floats:
        """Return standard normal noise with shape (labels, fields), or zeros in a local run."""
        if not (noise := self.context.noise):
            return np.zeros((len(labels), field_count))
        if (key := (kind, field_count)) not in self._field_labels:
            fields = noise.hash_items((kind, field) for field in range(field_count))
            self._field_labels[key] = fields + noise.hash_items([self._group_key])
        draws = noise.draw_normal((labels[:, None] + self._field_labels[key]).reshape(-1, 2))
        return draws.reshape(len(labels), field_count)

    def draw_child_offsets(self, kind: str, children: Indices) -> Floats:
        """Return noise in bits that all families of a child share, so it cancels in gains."""
        draws = self.draw_noise(f"{kind} offset", self._name_labels[0, children])[:, 0]
        return CHILD_OFFSET_BITS * self.compute_noise_fractions(children) * draws

    def compute_noise_fractions(self, *local_columns: Indices) -> Floats:
        """Return this site's fraction of the noise SD on the total for each row of columns.

        The sites that hold all those columns share the variance, so a sole holder adds all of it.
        """
        members = np.column_stack(local_columns)
        if self._is_locally_held.all():
            return np.full(len(members), len(self._is_locally_held) ** -0.5)
        holder_counts = self._is_locally_held[:, members].all(axis=2).sum(axis=0)
        return np.asarray(np.maximum(holder_counts, 1) ** -0.5)

"""The concatenated count tables of all groups, so that a metric is computed for every group in one vectorized pass."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tauroc.data.count_table import CountTable, IndexedCountTable, RowIndex, ScoredRows, TableScale
from tauroc.data.numerics import Bools, Floats, Indices, PerClass
from tauroc.data.score_runs import ScoreRuns
from tauroc.runtime.concurrency import cached_property

_BUCKETS_PER_OCTAVE = 4  # Limits padding to 19% of a group's length.


@dataclass(frozen=True)
class GroupedCountTable:
    """One entry per group and distinct score, ordered by group and then by descending score.

    Attributes
    ----------
    group_offsets : ndarray
        Index of each group's first entry, followed by the number of entries.
    weighted_counts, squared_weight_sums : PerClass
        Sums of weights and of squared weights at each entry. Without weights, they are the same object.
    score_counts : PerClass
        Number of cases at each entry.
    class_counts : PerClass
        Number of cases in each group.
    pooled_table : CountTable or None
        The source table if there is one group. Its cumulative counts are reused.
    """

    group_offsets: Indices
    scores: Floats
    weighted_counts: PerClass[Floats]
    squared_weight_sums: PerClass[Floats]
    score_counts: PerClass[Any]
    class_counts: PerClass[Floats]
    scale: TableScale
    row_index: RowIndex
    pooled_table: CountTable | None = None

    @classmethod
    def from_pooled_table(cls, indexed_table: IndexedCountTable) -> "GroupedCountTable":
        """Wrap an ungrouped sample as a table with one group."""
        table = indexed_table.table
        weighted_counts = table.weight_sums or PerClass(np.diff(table.tp), np.diff(table.fp))
        squared_weight_sums = table.squared_weight_sums or weighted_counts
        class_counts = PerClass(np.array([float(table.positive_count)]), np.array([float(table.negative_count)]))
        group_offsets = np.array([0, len(table.scores)])
        return cls(
            group_offsets,
            table.scores,
            weighted_counts,
            squared_weight_sums,
            table.score_counts or weighted_counts,
            class_counts,
            table.scale,
            indexed_table.row_index,
            pooled_table=table,
        )

    def __len__(self) -> int:
        return len(self.group_offsets) - 1

    @property
    def is_weighted(self) -> bool:
        """Whether the observations have unequal weights."""
        return self.squared_weight_sums is not self.weighted_counts

    @cached_property
    def class_totals(self) -> PerClass[Floats]:
        """The total weight of each class in each group."""
        if not self.is_weighted:
            return self.class_counts
        return PerClass(*map(self.sum_by_group, self.weighted_counts))

    @property
    def case_counts(self) -> Floats:
        """The number of cases in each group, including the censored ones."""
        censoring = self.row_index.censoring
        return self.class_counts.positive + self.class_counts.negative + (censoring.censored_counts if censoring else 0)

    @cached_property
    def tp(self) -> Floats:
        return self.pooled_table.tp[1:] if self.pooled_table else self.cumsum_by_group(self.weighted_counts.positive)

    @cached_property
    def fp(self) -> Floats:
        return self.pooled_table.fp[1:] if self.pooled_table else self.cumsum_by_group(self.weighted_counts.negative)

    @property
    def has_both_classes(self) -> Bools:
        return (self.class_counts.positive > 0) & (self.class_counts.negative > 0)

    @cached_property
    def case_bin_indices(self) -> PerClass[Indices]:
        """The entry index of each observation, in row order within each class."""
        return self.row_index.split_by_class(self.row_index.score_indices)

    @cached_property
    def score_group_indices(self) -> Indices:
        return np.repeat(np.arange(len(self)), np.diff(self.group_offsets))

    def sum_by_group(self, values: Any) -> Floats:
        """Reduce one value per entry to one sum per group."""
        return np.add.reduceat(values, self.group_offsets[:-1], dtype=np.float64)

    def broadcast_to_scores(self, values: Any) -> Any:
        """Expand one value per group to one per entry. With a single group, numpy broadcasting does this."""
        return values if len(self) == 1 else values.take(self.score_group_indices)

    def cumsum_by_group(self, values: Floats, *, reverse: bool = False) -> Floats:
        """Cumulative sums within each group, from its first score or with `reverse` from its last."""
        step = -1 if reverse else 1
        if len(self) == 1:
            return np.cumsum(values[::step])[::step]
        if not self.is_weighted:  # All values have similar magnitudes, so one cumulative sum is accurate.
            sums = values[::step].copy()
            boundaries = len(values) - self.group_offsets[-2:0:-1] if reverse else self.group_offsets[1:-1]
            sums[boundaries] -= self.sum_by_group(values)[::step][:-1]
            return np.cumsum(sums, out=sums)[::step]
        # Each group is a matrix row, so no rounding error crosses a group boundary.
        padded, sums = np.append(values, 0.0), np.empty(len(values) + 1)
        for indices in self._padded_indices:
            sums[indices[:, ::step]] = padded[indices[:, ::step]].cumsum(axis=1)
        return sums[:-1]

    @cached_property
    def _padded_indices(self) -> list[Indices]:
        """An index matrix per bucket of group lengths, with a row per group. Rows are padded with -1."""
        lengths = np.diff(self.group_offsets)
        buckets = np.ceil(_BUCKETS_PER_OCTAVE * np.log2(lengths))
        matrices = []
        for bucket in np.unique(buckets):
            groups = np.flatnonzero(buckets == bucket)
            indices = self.group_offsets[groups, None] + np.arange(lengths[groups].max())
            indices[indices >= self.group_offsets[groups + 1, None]] = -1
            matrices.append(indices)
        return matrices


def build_grouped_table(rows: ScoredRows, group_codes: Indices, group_sizes: Indices) -> GroupedCountTable:
    """Build the table from consecutive `group_codes` that start at 0, and each group's row count in `group_sizes`."""
    group_starts = np.cumsum(group_sizes) - group_sizes
    runs = ScoreRuns(rows.scores, group_codes, group_starts)
    group_offsets = np.append(
        group_starts if runs.starts is None else runs.starts.searchsorted(group_starts), len(runs.scores)
    )
    labels = runs.sort_column(rows.labels)
    if rows.counts is None:
        score_counts = PerClass(*(runs.sum_runs(mask.astype(np.float64)) for mask in (labels, ~labels)))
    else:
        score_counts = runs.sum_by_class(runs.sort_column(rows.counts), labels)
    class_counts = PerClass(*(np.add.reduceat(counts, group_offsets[:-1]) for counts in score_counts))
    sums, squares = (score_counts,) * 2 if rows.weights is None else runs.sum_weights(rows.weights, labels)
    row_index = RowIndex(rows.labels, rows.weights, rows.get_clusters(), runs.compute_score_indices)
    return GroupedCountTable(
        group_offsets, runs.scores, sums, squares, score_counts, class_counts, rows.scale, row_index
    )

"""A count table reduced to the scores that have a positive, which are the only thresholds where recall changes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tauroc.data.count_table import CountTable, IndexedCountTable
from tauroc.data.numerics import Floats, Indices, PerClass, compute_dot_product
from tauroc.metrics.confusion import ConfusionMatrix
from tauroc.runtime.concurrency import cached_property


@dataclass(frozen=True)
class PositiveScoreCounts:
    """Weighted counts at each score that has a positive, in descending order along the last axis.

    A batch of resamples has one row per resample.

    Attributes
    ----------
    score_indices : ndarray
        Index of each score in the count table.
    positive_counts, tp : ndarray
        Positives at the score, and at or above it.
    fp_above, fp : ndarray
        Negatives above the score, and at or above it. They are the same array if no scores are tied.
    """

    score_indices: Indices
    positive_counts: Floats
    tp: Floats
    fp_above: Floats
    fp: Floats
    positive_total: Any
    negative_total: Any

    @classmethod
    def from_table(cls, table: CountTable) -> "PositiveScoreCounts":
        has_positive = table.tp[1:] != table.tp[:-1]
        has_ties = len(table.scores) < table.case_count
        score_indices = has_positive.nonzero()[0]
        tp = table.tp[1:].take(score_indices)
        fp_above = table.fp.take(score_indices)
        fp = table.fp[1:].take(score_indices) if has_ties else fp_above
        return cls(score_indices, compute_increments(tp), tp, fp_above, fp, table.positive_total, table.negative_total)

    @property
    def has_ties(self) -> bool:
        return self.fp is not self.fp_above

    @cached_property
    def pair_counts(self) -> tuple[Any, Any, Any]:
        """The weights of the concordant, tied and discordant positive-negative pairs."""
        concordant = compute_dot_product(self.positive_counts, (self.negative_total - self.fp.T).T)
        tied = compute_dot_product(self.positive_counts, self.fp - self.fp_above) if self.has_ties else 0.0
        return concordant, tied, compute_dot_product(self.positive_counts, self.fp_above)

    @cached_property
    def youden_indices(self) -> Floats:
        """Youden's J, ``TPR - FPR``, at each score."""
        differences: Floats = self.tp * (self.negative_total / self.positive_total)
        differences -= self.fp
        differences /= self.negative_total
        return differences

    def get_confusion_matrix(self, prevalence: float | None = None) -> ConfusionMatrix:
        positives, negatives = (np.asarray(total)[..., None] for total in (self.positive_total, self.negative_total))
        return ConfusionMatrix(self.tp, self.fp, positives, negatives, prevalence)


def compute_increments(cumulative_sums: Floats) -> Floats:
    increments = np.empty_like(cumulative_sums)
    increments[:1] = cumulative_sums[:1]
    np.subtract(cumulative_sums[1:], cumulative_sums[:-1], out=increments[1:])
    return increments


class ScoreBins:
    """Bins of scores within which the observations of a class have equal influence on the ranking metrics.

    Positives have one bin per score of `positive_score_counts`. Negatives have one bin above each of those scores and
    one below the last; if the table has ties, they also have one at each of them. A resample has the same bins with
    different counts.
    """

    def __init__(self, indexed_table: IndexedCountTable, counts: PositiveScoreCounts) -> None:
        self.indexed_table, self.row_index, self.positive_score_counts = indexed_table, indexed_table.row_index, counts

    @cached_property
    def weight_sums(self) -> PerClass[Floats]:
        counts = self.positive_score_counts
        return PerClass(
            counts.positive_counts,
            compute_increments(self.interleave_negative_bins(counts.fp_above, counts.fp, counts.negative_total)),
        )

    @cached_property
    def squared_weight_sums(self) -> PerClass[Floats]:
        """The sum of squared weights in each bin."""
        if self.indexed_table.table.squared_weight_sums is None:
            return self.weight_sums
        positives, negatives = self.indexed_table.table.squared_weight_sums
        indices = self.positive_score_counts.score_indices
        tied_sums = negatives.take(indices)
        if self.positive_score_counts.has_ties:
            negatives = negatives.copy()
            negatives[indices] = 0
        # Each sum starts at the score of a positive, where `negatives` is 0, and ends above the next one.
        gap_sums = np.add.reduceat(negatives, np.append(0, indices))
        return PerClass(positives.take(indices), self.interleave_negative_bins(gap_sums[:-1], tied_sums, gap_sums[-1]))

    @cached_property
    def case_bin_indices(self) -> PerClass[Indices]:
        """The bin index of each observation, in row order within each class."""
        row_index = self.row_index
        positive_bin_by_score, negative_bin_by_score = self._compute_score_bin_indices()
        positive_score_indices, negative_score_indices = row_index.split_by_class(row_index.score_indices)
        # A very small weight can be lost to rounding in `tp`, so that its score has no bin. The index is then clipped.
        positive_bins = np.minimum(
            positive_bin_by_score.take(positive_score_indices), len(self.positive_score_counts.score_indices) - 1
        )
        return PerClass(
            positive_bins.astype(np.intp), negative_bin_by_score.take(negative_score_indices).astype(np.intp)
        )

    def compute_row_bin_indices(self) -> Indices:
        """Compute the bin index of each row, with the positive bins numbered after the negative bins."""
        positive_bin_by_score, negative_bin_by_score = self._compute_score_bin_indices()
        bin_indices: Indices = negative_bin_by_score.take(self.row_index.score_indices)
        positive_rows = np.flatnonzero(self.row_index.labels)
        positive_bins = np.minimum(
            positive_bin_by_score.take(self.row_index.score_indices.take(positive_rows)),
            len(self.positive_score_counts.score_indices) - 1,
        )
        bin_indices[positive_rows] = positive_bins + len(self.weight_sums.negative)
        return bin_indices

    def _compute_score_bin_indices(self) -> PerClass[Indices]:
        """Compute the bin index of a positive and of a negative at each distinct score."""
        has_positive = np.zeros(len(self.indexed_table.table.scores), np.bool_)
        has_positive[self.positive_score_counts.score_indices] = True
        positive_bins: Any = np.cumsum(has_positive, dtype=np.int32) - has_positive
        has_ties = self.positive_score_counts.has_ties
        return PerClass(positive_bins, 2 * positive_bins + has_positive if has_ties else positive_bins)

    def interleave_negative_bins(self, above: Floats, tied: Any, below: float) -> Floats:
        """Build a value per negative bin from those `above` and `tied` with each score, and `below` the last."""
        stride = 2 if self.positive_score_counts.has_ties else 1
        values = np.empty(stride * len(above) + 1)
        values[:-1:stride] = above
        if self.positive_score_counts.has_ties:
            values[1::2] = tied
        values[-1] = below
        return values

    def build_resample_counts(self, positive_bin_counts: Any, negative_bin_counts: Any) -> PositiveScoreCounts:
        """Build the cumulative counts of a batch of resamples, from matrices of shape (resamples, bins)."""
        tp = np.cumsum(positive_bin_counts, axis=1).astype(np.float64, copy=False)
        cumulative_negatives = np.cumsum(negative_bin_counts, axis=1).astype(np.float64, copy=False)
        if self.positive_score_counts.has_ties:
            fp_above, fp = cumulative_negatives[:, :-1:2], cumulative_negatives[:, 1::2]
        else:
            fp_above = fp = cumulative_negatives[:, :-1]
        positive_counts = positive_bin_counts.astype(np.float64, copy=False)
        return PositiveScoreCounts(
            self.positive_score_counts.score_indices,
            positive_counts,
            tp,
            fp_above,
            fp,
            tp[:, -1].copy(),
            cumulative_negatives[:, -1].copy(),
        )

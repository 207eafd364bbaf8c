"""The count table, from which all metrics are computed, and its construction from rows with one sort."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import neg
from typing import TYPE_CHECKING, Any

import numpy as np

from tauroc.data.clusters import Clusters
from tauroc.data.numerics import Bools, Floats, Indices, PerClass, get_count_dtype
from tauroc.data.score_runs import ScoreRuns, find_run_starts
from tauroc.data.sorting import is_descending, sort_in_place
from tauroc.runtime import concurrency
from tauroc.runtime.concurrency import cached_property
from tauroc.runtime.system_resources import raise_mmap_threshold

if TYPE_CHECKING:
    from tauroc.data.censoring import CensoringDistribution

_MIN_MMAP_ARRAY_LENGTH = 2**14  # The float64 values in glibc's initial mmap threshold of 128 KiB.
_PRESORTED_CHECK_THRESHOLD = 10_000
# A remainder of this fraction of the total loses 6 bits if it is found by subtraction.
_MIN_SUBTRACTED_FRACTION = 2**-6


@dataclass(frozen=True)
class TableScale:
    """The conversion of a table's scores and counts back to the units of the input."""

    sign: float = 1.0  # -1 if the scores were negated because of `direction="lower"`.
    unit_weight: float | None = None  # The weight of a count of 1, or None if the input has no weights.
    has_scores: bool = True  # False for a 2×2 table, whose predicted classes are encoded as the scores 1 and 0.

    def rescale_counts(self, counts: Any) -> Any:
        """Convert counts to input units: integers, or sums of weights if the input has weights."""
        if self.unit_weight is not None:
            return counts * self.unit_weight
        return counts.astype(np.int64) if isinstance(counts, np.ndarray) else int(counts)


@dataclass(frozen=True)
class CountTable:
    """Distinct scores in descending order, with the cumulative weight of each class.

    Threshold index k predicts the first k scores positive and has the counts ``tp[k]`` and ``fp[k]``, so index 0
    predicts no positives. The counts are floats, which are exact for integers and do not overflow in products.
    """

    scores: Floats
    tp: Floats
    fp: Floats
    positive_count: int
    negative_count: int
    scale: TableScale
    # Sums at each score, if weights are unequal. Differencing `tp` and `fp` would lose small weights to rounding.
    weight_sums: PerClass[Floats] | None = None
    squared_weight_sums: PerClass[Floats] | None = None
    score_counts: PerClass[Any] | None = None  # The number of cases at each score, if weights are unequal.

    @cached_property
    def _weight_tails(self) -> list[Floats]:
        return list(map(_sum_weight_tail, (self.tp, self.fp), self.weight_sums or ()))

    def get_predicted_negatives(self, threshold_indices: Any) -> PerClass[Any] | None:
        """Return fn and tn at `threshold_indices`, or None if subtraction from the class totals is exact."""
        if self.weight_sums is None:
            return None
        remaining_weights = []
        for cumulative_weights, tail in zip((self.tp, self.fp), self._weight_tails, strict=True):
            remaining_counts = len(self.scores) - np.asarray(threshold_indices)
            differences = cumulative_weights[-1] - cumulative_weights[threshold_indices]
            tail_sums = tail.take(remaining_counts, mode="clip")
            remaining_weights.append(np.where(remaining_counts < len(tail), tail_sums, differences)[()])
        return PerClass(*remaining_weights)

    @property
    def is_weighted(self) -> bool:
        """Whether the observations have unequal weights."""
        return self.weight_sums is not None

    @property
    def positive_total(self) -> float:
        return float(self.tp[-1])

    @property
    def negative_total(self) -> float:
        return float(self.fp[-1])

    @property
    def prevalence(self) -> float:
        return self.positive_total / (self.positive_total + self.negative_total)

    @property
    def case_count(self) -> int:
        return self.positive_count + self.negative_count

    @property
    def minority_count(self) -> int:
        return min(self.positive_count, self.negative_count)

    @property
    def has_both_classes(self) -> bool:
        return self.minority_count > 0

    @property
    def has_probability_scores(self) -> bool:
        return self.scale.has_scores and all(0 <= self.restore_score_sign(self.scores[index]) <= 1 for index in (0, -1))

    def restore_score_sign(self, scores: Any) -> Any:
        return scores * self.scale.sign + 0.0  # Adding 0.0 converts -0.0 to 0.0.

    def get_threshold(self, threshold_index: int) -> float:
        """Return the threshold value in input units. It is NaN at index 0 and for a 2×2 table."""
        has_value = threshold_index > 0 and self.scale.has_scores
        return float(self.restore_score_sign(self.scores[threshold_index - 1])) if has_value else math.nan

    def get_thresholds(self, threshold_indices: Indices) -> Floats:
        """Apply `get_threshold` to an array."""
        thresholds: Floats = self.restore_score_sign(self.scores.take(threshold_indices - 1))
        thresholds[threshold_indices == 0 if self.scale.has_scores else ...] = np.nan
        return thresholds

    def find_threshold_index(self, threshold: float) -> int:
        return bisect_right(self.scores, -threshold * self.scale.sign, key=neg)

    def select_thresholds(self, threshold_indices: Indices) -> "CountTable":
        """Build a coarser table with the same counts at `threshold_indices`, which ascend from 0 to the last index."""
        return replace(
            self,
            scores=self.scores[threshold_indices[1:] - 1],
            tp=self.tp[threshold_indices],
            fp=self.fp[threshold_indices],
            weight_sums=None,
            squared_weight_sums=None,
            score_counts=None,
        )


def _sum_weight_tail(cumulative_weights: Floats, weights: Floats) -> Floats:
    """Sum the weights of the lowest 0, 1, 2, ... scores, while subtracting them from the total would lose precision."""
    start = cumulative_weights.searchsorted(cumulative_weights[-1] * (1 - _MIN_SUBTRACTED_FRACTION))
    return cumsum_from_zero(weights[start:][::-1])


def build_count_table(labels: Bools, scores: Floats, scale: TableScale) -> CountTable:
    """Build the table of unweighted rows by sorting values, which is three times faster than `argsort`."""
    for step in (1, -1) if len(scores) > _PRESORTED_CHECK_THRESHOLD else ():  # Many files are already sorted by score.
        if is_descending(scores[::step][:64]) and is_descending(scores[::step]):
            return _build_table_from_sorted(labels[::step], scores[::step] + 0.0, scale)

    # Without its sign bit, a float sorts like an unsigned integer. The shift frees the lowest bit for the label.
    keys = scores.view(np.uint64) << np.uint64(1)
    keys |= labels
    is_negative_score = scores < 0
    nonnegative_count = len(keys) - int(np.count_nonzero(is_negative_score))
    if nonnegative_count < len(keys):
        keys = np.concatenate([keys.compress(~is_negative_score), keys.compress(is_negative_score)])
        sort_in_place(keys[nonnegative_count:])
    nonnegative_keys = keys[:nonnegative_count]
    sort_in_place(np.invert(nonnegative_keys, out=nonnegative_keys))
    np.invert(nonnegative_keys, out=nonnegative_keys)

    is_positive = keys.astype(np.uint8) & np.uint8(1)
    keys >>= np.uint64(1)
    sorted_scores = keys.view(np.float64)
    if nonnegative_count < len(keys):
        sorted_scores[nonnegative_count:] *= -1
    return _build_table_from_sorted(is_positive, sorted_scores, scale)


def _build_table_from_sorted(is_positive: Any, sorted_scores: Floats, scale: TableScale) -> CountTable:
    run_starts = find_run_starts(sorted_scores)
    scores = sorted_scores if run_starts is None else sorted_scores.take(run_starts)
    return _count_runs(is_positive, scores, run_starts, scale)


def _count_runs(is_positive: Any, scores: Floats, run_starts: Indices | None, scale: TableScale) -> CountTable:
    """Build the table of sorted, unweighted rows. `scores` and `run_starts` are as in `ScoreRuns`."""
    cumulative_positives = is_positive.cumsum(dtype=get_count_dtype(len(is_positive)))
    tp = np.empty(len(scores) + 1)
    if run_starts is None:
        tp[1:], fp = cumulative_positives, np.arange(len(tp), dtype=np.float64)
    else:
        tp[:-1], tp[-1] = cumulative_positives.take(run_starts - 1), cumulative_positives[-1]
        fp = np.empty(len(tp))
        fp[:-1], fp[-1] = run_starts, len(is_positive)
    tp[0] = 0
    fp -= tp
    return CountTable(scores, tp, fp, int(tp[-1]), int(fp[-1]), scale)


def _build_table_from_runs(runs: ScoreRuns, rows: "ScoredRows") -> CountTable:
    labels = runs.sort_column(rows.labels)
    if rows.weights is not None:
        weight_sums, squared_weight_sums = runs.sum_weights(rows.weights, labels)
        tp, fp = concurrency.map_concurrently(cumsum_from_zero, weight_sums, len(runs.scores))
        counts = int(np.count_nonzero(labels)), int(np.count_nonzero(~labels))
        score_counts = PerClass(runs.sum_runs(labels), runs.sum_runs(~labels))
        return CountTable(runs.scores, tp, fp, *counts, rows.scale, weight_sums, squared_weight_sums, score_counts)
    if rows.counts is not None:
        tp, fp = map(cumsum_from_zero, runs.sum_by_class(runs.sort_column(rows.counts), labels))
        return CountTable(runs.scores, tp, fp, int(tp[-1]), int(fp[-1]), rows.scale)
    return _count_runs(labels, runs.scores, runs.starts, rows.scale)


def cumsum_from_zero(values: Any) -> Floats:
    totals = np.empty(len(values) + 1)
    totals[0] = 0
    np.cumsum(values, out=totals[1:])
    return totals


@dataclass(frozen=True)
class FollowUp:
    """Each row's follow-up time, and whether it ended with the event."""

    times: Floats
    events: Bools
    horizon: float

    @cached_property
    def is_censored(self) -> Bools:
        """Whether the follow-up ended before the horizon, without the event."""
        return (self.times < self.horizon) & ~self.events

    @cached_property
    def event_time_counts(self) -> Any:
        """The number of distinct event times at or before each row's time. It preserves the order of the events."""
        runs = ScoreRuns(-self.times)
        order, is_counted = runs.order, runs.sort_column(self.events)
        if runs.starts is not None:
            has_event = np.logical_or.reduceat(is_counted, runs.starts)
            is_counted[:], is_counted[runs.starts] = False, has_event
        counts = np.empty(len(order), np.int32)
        counts[order] = np.cumsum(is_counted, dtype=np.int32)
        return counts

    def select_rows(self, row_selection: Any) -> "FollowUp":
        return FollowUp(self.times[row_selection], self.events[row_selection], self.horizon)


@dataclass(frozen=True)
class ScoredRows:
    """Rows without missing values, with boolean labels, and with scores oriented so that higher means positive."""

    labels: Bools
    scores: Floats
    scale: TableScale
    weights: Floats | None = None
    counts: Floats | None = None  # The number of cases that each row represents.
    clusters: Indices | None = None  # Cluster codes, not necessarily consecutive.
    follow_up: FollowUp | None = None  # If set, the functions of `tauroc.data.censoring` build the tables.

    def select_rows(self, row_selection: Any) -> "ScoredRows":
        weights, counts, clusters = (
            None if column is None else column[row_selection] for column in (self.weights, self.counts, self.clusters)
        )
        labels, scores = self.labels[row_selection], self.scores[row_selection]
        follow_up = self.follow_up and self.follow_up.select_rows(row_selection)
        return ScoredRows(labels, scores, self.scale, weights, counts, clusters, follow_up)

    def get_clusters(self) -> Clusters | None:
        """Return None if there are no clusters or every cluster has exactly one row."""
        clusters = None if self.clusters is None else Clusters.from_sparse_codes(self.clusters)
        return clusters if clusters and clusters.count < len(self.scores) else None

    def build_table(self, *, with_row_index: bool = False) -> "IndexedCountTable":
        """Build the count table with one sort.

        The sort is faster if it does not track rows. It does so only if weights, counts or clusters need it, or if the
        caller announces that it will read the row index, which otherwise costs a second sort on first access.
        """
        if len(self.scores) >= _MIN_MMAP_ARRAY_LENGTH:
            raise_mmap_threshold()  # For library users, who do not call `configure_runtime`.
        clusters = self.get_clusters()
        if not with_row_index and clusters is None and self.counts is None and self.weights is None:
            row_index = RowIndex(self.labels, None, None, lambda: ScoreRuns(self.scores).compute_score_indices())
            return IndexedCountTable(build_count_table(self.labels, self.scores, self.scale), row_index)
        runs = ScoreRuns(self.scores)
        table, compute_score_indices = _build_table_from_runs(runs, self), runs.compute_score_indices
        if with_row_index or clusters is not None:  # The indices replace the sort order in memory.
            compute_score_indices = partial(np.asarray, compute_score_indices())
        return IndexedCountTable(table, RowIndex(self.labels, self.weights, clusters, compute_score_indices))


@dataclass(frozen=True)
class RowIndex:
    """The per-row data that pairing, clusters and weights need in addition to the count table."""

    labels: Bools
    weights: Floats | None
    clusters: Clusters | None
    compute_score_indices: Callable[[], Indices]
    censoring: "CensoringDistribution | None" = None  # If set, a censored row is a negative of weight 0.

    @cached_property
    def score_indices(self) -> Indices:
        """Index of each row's distinct score in the table."""
        return self.compute_score_indices()

    def split_by_class(self, column: Any) -> PerClass[Any]:
        """Split `column`, which has one value per row, by label."""
        return PerClass(column.compress(self.labels), column.compress(~self.labels))


@dataclass(frozen=True)
class IndexedCountTable:
    table: CountTable
    row_index: RowIndex

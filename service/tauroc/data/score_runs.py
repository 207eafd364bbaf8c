"""Rows sorted by score and divided into runs of equal scores. Each run becomes one entry of a count table."""

from functools import partial
from typing import Any

import numpy as np

from tauroc.data import sorting
from tauroc.data.numerics import Bools, Floats, Indices, PerClass
from tauroc.runtime import concurrency


def find_run_starts(sorted_scores: Floats, group_starts: Indices | None = None) -> Indices | None:
    """Find the first position of each run, or return None if every run has one row."""
    is_start = np.ones(len(sorted_scores), np.bool_)
    np.not_equal(sorted_scores[:-1], sorted_scores[1:], out=is_start[1:])
    if group_starts is not None:
        is_start[group_starts] = True
    return None if np.count_nonzero(is_start) == len(is_start) else is_start.nonzero()[0]


class ScoreRuns:
    """Rows in descending order of score. With `group_codes`, they are ordered by group first, and no run spans two.

    Attributes
    ----------
    order : ndarray
        The row index at each sorted position.
    starts : ndarray or None
        The first sorted position of each run. None if every run has one row.
    scores : ndarray
        The score of each run.
    compute_score_indices : callable
        Returns the index of each row's run. It keeps no other attribute in memory.
    """

    def __init__(self, scores: Floats, group_codes: Indices | None = None, group_starts: Indices | None = None) -> None:
        self.order, sorted_scores = sorting.argsort_descending(scores, group_codes)
        self.starts = find_run_starts(sorted_scores, group_starts)
        self.scores = sorted_scores if self.starts is None else sorted_scores.take(self.starts)
        self.compute_score_indices = partial(_compute_score_indices, self.order, self.starts)

    def sort_column(self, column: Any) -> Any:
        return sorting.take_rows(column, self.order)

    def sum_runs(self, sorted_values: Any) -> Any:
        return sorted_values if self.starts is None else np.add.reduceat(sorted_values, self.starts)

    def sum_by_class(self, sorted_values: Floats, sorted_labels: Bools) -> PerClass[Floats]:
        """Sum the values of the positives and of the negatives in each run. This overwrites `sorted_values`."""
        positive_values = sorted_values * sorted_labels
        sorted_values -= positive_values
        return PerClass(self.sum_runs(positive_values), self.sum_runs(sorted_values))

    def sum_weights(self, weights: Floats, sorted_labels: Bools) -> tuple[PerClass[Floats], PerClass[Floats]]:
        """Sum the weights, and the squared weights, of each class in each run."""
        sorted_weights = self.sort_column(weights)
        sum_by_class = partial(self.sum_by_class, sorted_labels=sorted_labels)
        columns = sorted_weights, np.square(sorted_weights)
        sums, squared_sums = concurrency.map_concurrently(sum_by_class, columns, len(weights))
        return sums, squared_sums


def _compute_score_indices(order: Indices, run_starts: Indices | None) -> Indices:
    if run_starts is None:
        sorted_indices = np.arange(len(order))
    else:
        sorted_indices = np.zeros(len(order), np.intp)
        sorted_indices[run_starts[1:]] = 1
        sorted_indices.cumsum(out=sorted_indices)
    score_indices = np.empty(len(order), np.intp)
    score_indices[order] = sorted_indices
    return score_indices

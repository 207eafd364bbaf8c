"""ROC and precision-recall curves, either complete or downsampled to a subset of their points."""

from typing import Any

import numpy as np

from tauroc.data.count_table import CountTable
from tauroc.data.numerics import Floats, Indices
from tauroc.metrics.confusion import ConfusionMatrix
from tauroc.results import PrCurve, RocCurve

MAX_FULL_SCAN_LENGTH = 20_000  # Up to this table length, a linear scan is as fast as a binary search.


def compute_curves(table: CountTable, max_point_count: int | None) -> tuple[RocCurve, PrCurve]:
    threshold_indices = select_curve_threshold_indices(table, max_point_count)
    return compute_roc_curve(table, threshold_indices, max_point_count), compute_pr_curve(
        table, threshold_indices, max_point_count
    )


def compute_roc_curve(table: CountTable, threshold_indices: Indices, max_point_count: int | None) -> RocCurve:
    confusion = ConfusionMatrix.from_table(table, threshold_indices)
    fpr, tpr = confusion.fpr, confusion.tpr
    selection = _downsample_curve(fpr, tpr, max_point_count)
    return RocCurve(
        table.get_thresholds(threshold_indices[selection]),
        fpr[selection],
        tpr[selection],
        len(fpr[selection]) == len(table.tp),
    )


def compute_pr_curve(table: CountTable, threshold_indices: Indices, max_point_count: int | None) -> PrCurve:
    threshold_indices = threshold_indices[1:]
    confusion = ConfusionMatrix.from_table(table, threshold_indices)
    recall, precision = confusion.recall, confusion.precision
    selection = _downsample_curve(recall, precision, max_point_count)
    thresholds = table.get_thresholds(threshold_indices[selection])
    return PrCurve(thresholds, recall[selection], precision[selection], len(thresholds) == len(table.scores))


def select_curve_threshold_indices(table: CountTable, max_point_count: int | None) -> Indices:
    """Select enough threshold indices to downsample either curve. A long table is bisected instead of scanned."""
    score_count = len(table.scores)
    if max_point_count is None or score_count <= max(20 * max_point_count, MAX_FULL_SCAN_LENGTH):
        return np.arange(score_count + 1)
    # Precision changes fastest at the highest scores, so geometric spacing is added to the uniform spacing.
    fractions = np.linspace(0, 1, max(max_point_count, 500))
    candidates = [totals.searchsorted(fractions * totals[-1]) for totals in (table.tp, table.fp)]
    candidates.append(np.geomspace(1, score_count, len(fractions)).astype(np.intp))
    threshold_indices = np.concatenate([*candidates, [score_count]])
    return deduplicate_sorted(np.sort(np.concatenate([threshold_indices, np.maximum(threshold_indices - 1, 0)])))


def _downsample_curve(x: Floats, y: Floats, max_point_count: int | None) -> Any:
    """Select at most `max_point_count` points, evenly spaced in L1 arc length, with both ends of each long segment."""
    if max_point_count is None or len(x) <= max_point_count:
        return slice(None)
    arc_lengths = (x[1:] - x[:-1] + np.abs(y[1:] - y[:-1])).cumsum()
    spacing = arc_lengths[-1] / (max_point_count - 1)
    # Of several positions in one segment, all but the last map to the segment's start and the last to its end.
    indices = np.minimum(arc_lengths.searchsorted(np.arange(1, max_point_count - 1) * spacing) + 1, len(x) - 1)
    indices[:-1] -= indices[:-1] == indices[1:]
    return deduplicate_sorted(np.concatenate([[0], indices, [len(x) - 1]]))


def deduplicate_sorted(sorted_values: Indices) -> Indices:
    return sorted_values[np.concatenate([[True], sorted_values[1:] != sorted_values[:-1]])]  # type: ignore[no-any-return]

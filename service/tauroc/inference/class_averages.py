"""Macro, weighted and micro averages of one-vs-rest metrics, with their variances.

A case's influence on an average is the weighted sum of its influence on each class's metric. An influence array has a
column for each of `SUMMARY_METRICS`, so that one lookup serves all of them.
"""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tauroc.data.count_table import RowIndex
from tauroc.data.numerics import UNIFORM_RANK_VARIANCE, Bools, Floats, Indices, PerClass, compute_dot_product
from tauroc.data.sorting import search_sorted_values
from tauroc.inference.estimates import Estimate
from tauroc.inference.intervals import IntervalSettings
from tauroc.inference.metric_estimator import GroupedMetricEstimator, MetricEstimator
from tauroc.inference.sample_summary import SampleSizeSummary, Variance, compute_bessel_factor
from tauroc.metrics.influence import InfluenceValues
from tauroc.metrics.ranking import compute_leave_one_out_average_precision
from tauroc.metrics.registry import get_function_type
from tauroc.metrics.score_bins import PositiveScoreCounts, ScoreBins
from tauroc.results import Interval
from tauroc.runtime import concurrency
from tauroc_schemas.metrics import AVERAGE_PRECISION, SUMMARY_METRICS, Metric


@dataclass(frozen=True)
class ClassComponent:
    """One class's inputs to the macro and weighted averages.

    Attributes
    ----------
    estimates : sequence
        One element for each of `SUMMARY_METRICS`.
    average_precision_optimism : float
        Upward bias of the class's average precision. Unlike sampling error, it does not average out over classes.
    bin_influence : ndarray
        Influence value in each score bin, times the square root of Bessel's factor. `row_bin_indices` indexes it.
    """

    estimates: Sequence[Estimate]
    average_precision_optimism: float
    positive_weight: float
    is_positive: Bools
    row_bin_indices: Indices
    bin_influence: Floats

    @classmethod
    def from_estimator(cls, estimator: MetricEstimator) -> "ClassComponent":
        influences = [estimator.compute_influence(metric) for metric in SUMMARY_METRICS]
        unit_counts = estimator.design.sample_sizes.unit_counts
        factors = PerClass(*(math.sqrt(compute_bessel_factor(count)) for count in unit_counts))
        return cls(
            estimates=[estimator.get_estimate(metric) for metric in SUMMARY_METRICS],
            average_precision_optimism=_compute_average_precision_optimism(estimator),
            positive_weight=estimator.table.positive_total,
            is_positive=estimator.indexed_table.row_index.labels,
            row_bin_indices=estimator.bins.compute_row_bin_indices(),
            bin_influence=_stack_bin_influence(influences, factors),
        )

    def compute_one_vs_one_aucs(
        self, class_codes: Indices, weights: Floats | None, class_totals: Floats, row_influence: Floats
    ) -> Floats:
        """Compute this class's AUC against each other class (Hand and Till 2001).

        That AUC is the mean placement value of the other class's cases, and ``placement = auc + N * influence``.
        """
        auc = self.estimates[0]
        sums = np.bincount(
            class_codes, row_influence if weights is None else row_influence * weights, len(class_totals)
        )
        negative_factor = math.sqrt(compute_bessel_factor(auc.sample_sizes.unit_counts.negative))
        with np.errstate(invalid="ignore"):  # A class may have no cases.
            return auc.value + sums / class_totals * auc.sample_sizes.weight_sums.negative / negative_factor


@dataclass(frozen=True)
class ClassAverage:
    """One average of one metric over classes, in one group. `uses_t_quantile` allows for a small number of clusters."""

    estimate: Estimate
    uses_t_quantile: bool = False
    optimism: float = 0.0

    def compute_interval(self, confidence: IntervalSettings) -> Interval | None:
        """Compute the interval. For ``interval=adjusted``, the lower limit is that of ``value - optimism``."""
        if self.uses_t_quantile and confidence.is_adjusted:
            confidence = replace(confidence, z=confidence.compute_t_quantile(self.estimate.sample_sizes.class_dfs[0]))
        interval = self.estimate.compute_interval(confidence)
        if interval is None or not confidence.is_adjusted or self.optimism <= 0:
            return interval
        corrected_estimate = replace(self.estimate, value=max(0.0, self.estimate.value - self.optimism))
        corrected = corrected_estimate.compute_interval(confidence)
        return replace(interval, low=min(interval.low, corrected.low)) if corrected else interval


@dataclass(frozen=True)
class ClassMetric:
    """A metric over all classes, in each group of a sample.

    Attributes
    ----------
    values : ndarray
        The value in each group, or NaN where it is undefined.
    row_influence : ndarray
        The weighted influence value of each row on the value of its group.
    averages : sequence of ClassAverage
        One element per group. It is empty if there are too many groups to list.
    """

    values: Floats
    row_influence: Floats
    averages: Sequence[ClassAverage]


def compute_class_averages(
    components: Sequence[ClassComponent], class_weights: Floats, row_influence: Floats, rows: RowIndex
) -> list[ClassMetric]:
    """Compute ``sum(class_weights * values)`` for each of `SUMMARY_METRICS`. `row_influence` is per unit of weight."""
    class_optimism = np.array([component.average_precision_optimism for component in components])
    optimism = float(compute_dot_product(class_weights, class_optimism))
    shared_fraction = min(component.estimates[0].effective_case_fractions.negative for component in components)
    metrics = []
    for index, influence in enumerate(_apply_weights(row_influence, rows)):
        estimates = [component.estimates[index] for component in components]
        estimate = _average_estimates(estimates, class_weights, *_sum_unit_squares(influence, rows), shared_fraction)
        bias = optimism if estimate.metric is AVERAGE_PRECISION else 0.0
        average = ClassAverage(estimate, rows.clusters is not None, bias)
        metrics.append(ClassMetric(np.array([estimate.value]), influence, [average]))
    return metrics


def _average_estimates(
    estimates: Sequence[Estimate], class_weights: Floats, variance: float, unit_count: float, shared_fraction: float
) -> Estimate:
    """Combine the estimates of the classes, given the `variance` of their average.

    The degrees of freedom are Satterthwaite's, with each class's variance proportional to ``class_weight**2 / size``.
    The unit fraction is the largest that a case of any class has, and at least `shared_fraction`, because a cluster can
    be a fraction of every class at once. A class with one unit has no variance estimate, and adds that of a uniform
    placement value, ``class_weight**2 / 12``.
    """
    class_fractions = np.array([max(estimate.effective_case_fractions) for estimate in estimates])
    unit_fraction = max(float((class_weights * class_fractions).max()), shared_fraction)
    sizes = np.array([estimate.sample_sizes.effective_sample_sizes.positive for estimate in estimates])
    relative_variances = class_weights**2 / sizes
    df = float(relative_variances.sum() ** 2 / np.sum(relative_variances**2 / np.maximum(sizes - 1, 1)))
    value = float(np.clip(compute_dot_product(class_weights, np.array([item.value for item in estimates])), 0, 1))
    df = min(df, max(unit_count - 1, 1))
    average = _create_average_estimate(estimates[0].metric, value, variance, unit_count, unit_fraction, df)
    lacks_variance = np.array([estimate.variance is None for estimate in estimates])
    average.additional_variance = float(np.sum(class_weights[lacks_variance] ** 2)) * UNIFORM_RANK_VARIANCE
    return average


class GroupedMacroAccumulator:
    """Sums one metric over the classes for which it is defined in each group, one class at a time.

    `design` has the same rows and groups as the classes, and only positives.
    """

    def __init__(self, metric: Metric, design: GroupedMetricEstimator, *, has_estimates: bool) -> None:
        self._metric, self._design, self._has_estimates = metric, design, has_estimates
        table = design.table
        self._row_groups = table.score_group_indices.take(table.row_index.score_indices)
        self._value_sums, self._class_counts = np.zeros((2, len(table)))
        self._row_influence = np.zeros(design.row_count)
        self._class_estimates: list[list[Estimate]] = []

    def add_class(self, grouped: GroupedMetricEstimator) -> None:
        function, is_positive = grouped.get_metric_function(self._metric), grouped.table.row_index.labels
        self._value_sums += np.nan_to_num(function.values)
        self._class_counts += ~np.isnan(function.values)
        factors = np.where(np.isnan(function.values), 0.0, np.ones((2, 1)))
        if self._has_estimates:
            self._class_estimates.append(grouped.get_estimates(self._metric))
            unit_counts = np.array([sizes.unit_counts for sizes in grouped.unit_sums.sample_sizes]).T
            factors *= np.sqrt(np.maximum(unit_counts, 1) / np.maximum(unit_counts - 1, 1))
        classes = zip((is_positive, ~is_positive), function.case_influence, factors, strict=True)
        for mask, case_influence, group_factors in classes:
            self._row_influence[mask] += case_influence * group_factors.take(self._row_groups[mask])

    def compute_average(self) -> ClassMetric:
        influence = self._row_influence / np.maximum(self._class_counts, 1).take(self._row_groups)
        with np.errstate(invalid="ignore"):  # A group may have cases of only one class.
            values = self._value_sums / self._class_counts
        if not self._has_estimates:
            return ClassMetric(values, influence, [])
        unit_sums, averages = self._design.unit_sums, []
        variances = unit_sums.sum_squared_case_influence(PerClass(influence, np.empty(0)))[0].tolist()
        groups = zip(zip(*self._class_estimates, strict=True), variances, unit_sums.sample_sizes, strict=True)
        for class_estimates, variance, sizes in groups:
            average = class_estimates[0]
            if estimates := [estimate for estimate in class_estimates if not math.isnan(estimate.value)]:
                shared_fraction = min(item.sample_sizes.effective_case_fractions.negative for item in estimates)
                class_weights = np.full(len(estimates), 1 / len(estimates))
                average = _average_estimates(estimates, class_weights, variance, sizes.df + 1, shared_fraction)
            averages.append(ClassAverage(average, bool(sizes.cluster_count)))
        return ClassMetric(values, influence, averages)


class MicroAverageAccumulator:
    """The binary sample of all (case, class) pairs, for micro averages.

    Its entries are the negative bins of `ScoreBins`: each score of a positive, and each gap between those scores.
    """

    def __init__(self, positive_scores: Floats) -> None:
        self._scores = np.unique(positive_scores)
        self._padded_scores = np.append(self._scores, np.nan)
        self._weighted_counts = PerClass(np.zeros(len(self._scores)), np.zeros(2 * len(self._scores) + 1))
        self._class_row_bins: list[Indices] = []

    def prepare_class(self, estimator: MetricEstimator) -> Callable[[], None]:
        """Find one class's entries, and return the function that adds them. Only that function changes the sums."""
        scores, rows = estimator.table.scores[::-1], estimator.indexed_table.row_index
        lower_counts = search_sorted_values(self._scores, scores)
        entries = (2 * (len(self._scores) - lower_counts) - (self._padded_scores.take(lower_counts) == scores))[::-1]
        # The positive bins are numbered after the entries.
        row_bins, positive_rows = entries.astype(np.int32).take(rows.score_indices), np.flatnonzero(rows.labels)
        row_bins[positive_rows] = row_bins.take(positive_rows) // 2 + len(self._weighted_counts.negative)
        return partial(self._add_class, estimator, entries, row_bins)

    def _add_class(self, estimator: MetricEstimator, entries: Indices, row_bins: Indices) -> None:
        counts = estimator.positive_score_counts
        np.add.at(self._weighted_counts.positive, entries[counts.score_indices] // 2, counts.positive_counts)
        np.add.at(self._weighted_counts.negative, entries, np.diff(estimator.table.fp))
        self._class_row_bins.append(row_bins)

    def compute_averages(self, estimator: MetricEstimator, unit_fraction: float) -> list[ClassAverage]:
        """Compute each of `SUMMARY_METRICS`.

        `estimator` is that of any class, since all have the same weights and clusters.
        """
        rows = estimator.indexed_table.row_index
        positive_counts, row_count = self._weighted_counts.positive, len(rows.labels)
        tp, fp = np.cumsum(positive_counts), np.cumsum(self._weighted_counts.negative)
        counts = PositiveScoreCounts(np.empty(0, np.intp), positive_counts, tp, fp[:-1:2], fp[1::2], tp[-1], fp[-1])
        # The summary metrics read only the counts, not the table, so no pooled table is built.
        sample = copy(estimator)
        sample.bins = ScoreBins(estimator.indexed_table, counts)
        results = list(
            concurrency.map_concurrently(
                lambda metric: get_function_type(metric).evaluate_pooled(metric, sample), SUMMARY_METRICS, row_count
            )
        )
        bin_influence = _stack_bin_influence([result.influence for result in results], PerClass(1.0, 1.0))

        def sum_classes(row_bins: Sequence[Indices]) -> Floats:
            sums = np.zeros((row_count, len(results)))
            for bins in row_bins:
                sums += bin_influence.take(bins, axis=0)
            return sums

        halves = (self._class_row_bins[::2], self._class_row_bins[1::2])
        row_influence = np.add(*concurrency.map_concurrently(sum_classes, halves, row_count))
        averages = []
        for metric, result, influence in zip(
            SUMMARY_METRICS, results, _apply_weights(row_influence, rows), strict=True
        ):
            squares, count = _sum_unit_squares(influence, rows)
            variance = squares * compute_bessel_factor(count)
            estimate = _create_average_estimate(metric, result.value, variance, count, unit_fraction, count - 1)
            averages.append(ClassAverage(estimate, rows.clusters is not None))
        return averages


def _stack_bin_influence(influences: Sequence[InfluenceValues], factors: PerClass[float]) -> Floats:
    """Build a matrix with a column per metric, and a row per negative bin and then per positive bin."""
    negative_count = len(influences[0].negative)
    matrix = np.empty((negative_count + len(influences[0].positive), len(influences)))
    for column, influence in zip(matrix.T, influences, strict=True):
        np.multiply(influence.negative, factors.negative, out=column[:negative_count])
        np.multiply(influence.positive, factors.positive, out=column[negative_count:])
    return matrix


def _compute_average_precision_optimism(estimator: MetricEstimator) -> float:
    """Compute the average precision minus its value with each positive left out of its own precision.

    To approximate leaving out whole clusters, this is multiplied by the positives' design effect.
    """
    counts, sizes = estimator.positive_score_counts, estimator.design.sample_sizes
    case_weights = estimator.bins.squared_weight_sums.positive / counts.positive_counts
    optimism = estimator.average_precision - compute_leave_one_out_average_precision(counts, case_weights)
    return optimism * sizes.rank_design_effects.positive


def _create_average_estimate(
    metric: Metric, value: float, total_variance: float, unit_count: float, unit_fraction: float, df: float
) -> Estimate:
    """Represent an average as an `Estimate` from ``df + 1`` positives, scaled to have `unit_fraction`."""
    variance = Variance(total_variance, PerClass(total_variance, 0.0)) if unit_count > 2 else None
    sample_sizes = SampleSizeSummary.from_case_counts(PerClass(df + 1, df + 1))
    return Estimate(metric, value, variance, sample_sizes, PerClass(unit_fraction * (df + 1), 0.0))


def _apply_weights(row_influence: Floats, rows: RowIndex) -> list[Floats]:
    """Multiply each column of `row_influence` by the weights of the rows."""
    return [column if rows.weights is None else column * rows.weights for column in row_influence.T]


def _sum_unit_squares(influence: Floats, rows: RowIndex) -> tuple[float, int]:
    """Sum the squared total of `influence` in each sampling unit, and count the units."""
    totals = influence if rows.clusters is None else np.bincount(rows.clusters.codes, influence).astype(np.float64)
    return float(compute_dot_product(totals, totals)), len(totals)

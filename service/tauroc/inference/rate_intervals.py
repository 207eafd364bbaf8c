"""Confidence intervals for the rates and ratios of a confusion matrix at a fixed threshold or in a score range."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from tauroc.data.numerics import ZERO_TOLERANCE, convert_to_optional_float
from tauroc.inference.intervals import BoundedEstimate, IntervalSettings, Limits
from tauroc.inference.metric_estimator import MetricEstimator
from tauroc.inference.sample_summary import FN, FP, TN, TP, ConfusionCells
from tauroc.metrics.confusion import ConfusionMatrix, Threshold
from tauroc.results import Interval, Point, Stratum
from tauroc.runtime.concurrency import cached_property

Intervals = dict[str, Interval | None]
COUNT_FIELDS = ("tp", "fp", "fn", "tn", "flagged")

_MAX_NEWTON_STEP_COUNT = 50
# One more error changes the MCC by half its fraction of a marginal total, and rescaling to [0, 1] halves that again.
_MCC_MAX_UNIT_EFFECT = 0.25


def build_point(estimator: MetricEstimator, threshold: Threshold, intervals: Intervals | None = None) -> Point:
    """Build the operating point at `threshold`. By default, its intervals treat the threshold as prespecified."""
    table, prevalence = estimator.table, estimator.options.prevalence
    confusion = ConfusionMatrix.from_table(table, threshold.index, prevalence)
    if intervals is None:
        cells = estimator.design.create_cells(threshold.index)
        intervals = RateIntervals(cells, estimator.confidence, prevalence).compute_all_intervals()
    fields: dict[str, Any] = {name: convert_to_optional_float(rate) for name, rate in confusion.compute_rates().items()}
    fields |= zip(COUNT_FIELDS, map(table.scale.rescale_counts, (*confusion.cells, confusion.flagged)), strict=True)
    return Point(threshold.value, **fields, assumed_prevalence=prevalence, intervals=intervals)


def estimate_strata(estimator: MetricEstimator) -> list[Stratum]:
    """Estimate the likelihood ratio and the probability in each range between `cut_points`, in ascending order.

    These are the LR+ and the precision of a test that is positive only in that range.
    """
    table, prevalence = estimator.table, estimator.options.prevalence
    cut_points = sorted(set(estimator.options.cut_points))
    first_index, last_index = (len(table.scores), 0) if table.scale.sign > 0 else (0, len(table.scores))
    edge_indices = [first_index, *map(table.find_threshold_index, cut_points), last_index]
    strata = []
    for (low, high), index_range in zip(pairwise([None, *cut_points, None]), pairwise(edge_indices), strict=True):
        start, stop = sorted(index_range)
        cells = estimator.design.create_cells(stop, start)
        tp, fp = np.array([cells.counts[TP], cells.counts[FP]])
        confusion = ConfusionMatrix(tp, fp, table.tp[-1], table.fp[-1], prevalence)
        rates = confusion.compute_rates(("lr_positive", "precision"))
        intervals = RateIntervals(cells, estimator.confidence, prevalence).compute_all_intervals()
        if stop - start == len(table.scores):  # A range that contains all scores has a ratio of exactly 1.
            intervals["lr_positive"] = None
        strata.append(
            Stratum(
                low,
                high,
                table.scale.rescale_counts(float(tp)),
                table.scale.rescale_counts(float(fp)),
                convert_to_optional_float(rates["lr_positive"]),
                convert_to_optional_float(rates["precision"]),
                {"likelihood_ratio": intervals["lr_positive"], "probability": intervals["precision"]},
            )
        )
    return strata


class RateIntervals:
    """The intervals of one confusion matrix. Proportions get the interval that `proportion_interval` selects."""

    def __init__(self, cells: ConfusionCells, confidence: IntervalSettings, prevalence: float | None) -> None:
        self.cells, self.confidence, self.prevalence = cells, confidence, prevalence
        self.recall, self.specificity = self._estimate_proportion([TP], [FN]), self._estimate_proportion([TN], [FP])

    @cached_property
    def _precision(self) -> BoundedEstimate | None:
        return self._estimate_proportion([TP], [FP])

    @cached_property
    def _npv(self) -> BoundedEstimate | None:
        return self._estimate_proportion([TN], [FN])

    def compute_class_intervals(self) -> Intervals:
        return {
            "recall": self._compute_proportion_interval(self.recall),
            "specificity": self._compute_proportion_interval(self.specificity),
        }

    def compute_precision_interval(self) -> Interval | None:
        """Compute the interval of the sample's precision, ignoring `prevalence`."""
        return self._compute_proportion_interval(self._precision)

    def compute_all_intervals(self) -> Intervals:
        intervals = self.compute_class_intervals()
        intervals |= {
            "tpr": intervals["recall"],
            "fpr": compute_complement_interval(intervals["specificity"]),
            "accuracy": self._compute_proportion_interval(self._estimate_proportion([TP, TN], [FP, FN])),
            "f1": self._compute_f1_interval(),
        }
        intervals |= self._compute_two_class_intervals()
        if self.prevalence is None:
            intervals["precision"], intervals["npv"] = map(
                self._compute_proportion_interval, (self._precision, self._npv)
            )
        else:
            odds = self.prevalence / (1 - self.prevalence)
            intervals["precision"] = _compute_posttest_interval(odds, intervals["lr_positive"])
            intervals["npv"] = compute_complement_interval(_compute_posttest_interval(odds, intervals["lr_negative"]))
        return intervals

    def _compute_two_class_intervals(self) -> Intervals:
        recall, specificity, cells, confidence = self.recall, self.specificity, self.cells, self.confidence
        if recall is None or specificity is None:
            names = ("youden", "balanced_accuracy", "mcc", "lr_positive", "lr_negative", "diagnostic_odds_ratio")
            return dict.fromkeys(names)
        low, high = self._compute_newcombe_limits(recall, specificity)
        return {
            "youden": confidence.create_interval((low - 1, high - 1), "newcombe"),
            "balanced_accuracy": confidence.create_interval((low / 2, high / 2), "newcombe"),
            "mcc": self._compute_mcc_interval(),
            "lr_positive": compute_likelihood_ratio_interval(cells, recall, specificity.get_complement(), confidence),
            "lr_negative": compute_likelihood_ratio_interval(cells, recall.get_complement(), specificity, confidence),
            "diagnostic_odds_ratio": compute_odds_ratio_interval(cells, recall, specificity, confidence),
        }

    def _estimate_proportion(self, success_cells: list[int], failure_cells: list[int]) -> BoundedEstimate | None:
        return self.cells.estimate_proportion(success_cells, failure_cells, self.confidence)

    def _compute_proportion_interval(self, proportion: BoundedEstimate | None) -> Interval | None:
        if proportion is None:
            return None
        return self.confidence.create_interval(
            self.confidence.compute_proportion_limits(proportion), self.confidence.proportion_method
        )

    def _compute_f1_interval(self) -> Interval | None:
        """Transform the limits of the Jaccard index ``J = tp / (tp + fp + fn)`` by ``F1 = 2 * J / (1 + J)``."""
        jaccard = self._estimate_proportion([TP], [FP, FN])
        if jaccard is None:
            return None
        low, high = self.confidence.compute_proportion_limits(jaccard)
        return self.confidence.create_interval(
            (2 * low / (1 + low), 2 * high / (1 + high)), self.confidence.proportion_method
        )

    def _compute_newcombe_limits(self, recall: BoundedEstimate, specificity: BoundedEstimate) -> Limits:
        """Compute limits for ``recall + specificity``, adding their Wilson margins in quadrature (Newcombe 1998)."""
        gradients = self.cells.compute_proportion_gradient(TP, FN, 1), self.cells.compute_proportion_gradient(TN, FP, 1)
        regularization_variance = recall.lower_unit_fraction**2 + specificity.lower_unit_fraction**2
        z = self.confidence.z * math.sqrt(self.cells.compute_variance_inflation(*gradients, regularization_variance))
        recall_low, recall_high = recall.compute_score_limits(z)
        specificity_low, specificity_high = specificity.compute_score_limits(z)
        total = recall.value + specificity.value
        return (
            max(0.0, total - math.hypot(recall.value - recall_low, specificity.value - specificity_low)),
            min(2.0, total + math.hypot(recall_high - recall.value, specificity_high - specificity.value)),
        )

    def _compute_mcc_interval(self) -> Interval | None:
        """Compute tauroc's own score interval of ``(1 + MCC) / 2``, with the delta-method variance.

        The unit fraction is that of the smallest marginal total.
        """
        tp, fp, fn, tn = self.cells.counts
        # For each cell, the totals of its predicted class and of its true class.
        marginals = (tp + fp, tp + fn), (tp + fp, fp + tn), (tn + fn, tp + fn), (tn + fn, fp + tn)
        if not all(predicted_total and true_total for predicted_total, true_total in marginals):
            return None
        mcc = float(ConfusionMatrix(tp, fp, tp + fn, fp + tn, predicted_negatives=(fn, tn)).mcc)
        denominator = math.sqrt((tp + fp) * (tp + fn)) * math.sqrt((tn + fn) * (fp + tn))
        gradient = [
            numerator_derivative / denominator - mcc / 2 * (1 / predicted_total + 1 / true_total)
            for numerator_derivative, (predicted_total, true_total) in zip((tn, -fn, -fp, tp), marginals, strict=True)
        ]
        rates = self.recall, self.specificity, self._precision, self._npv
        unit_fraction = max(rate.lower_unit_fraction for rate in rates if rate)
        value, variance = min(max((mcc + 1) / 2, 0.0), 1.0), self.cells.compute_variance(gradient) / 4
        rescaled = BoundedEstimate(value, variance, unit_fraction, unit_fraction, _MCC_MAX_UNIT_EFFECT)
        low, high = rescaled.compute_score_limits(self.confidence.z)
        return self.confidence.create_interval((2 * low - 1, 2 * high - 1), "influence_score")


def compute_complement_interval(interval: Interval | None) -> Interval | None:
    """Convert the interval of ``x`` to that of ``1 - x``."""
    return interval and Interval(1 - interval.high, 1 - interval.low, interval.level, interval.method)


def compute_likelihood_ratio_interval(
    cells: ConfusionCells, positive_rate: BoundedEstimate, negative_rate: BoundedEstimate, confidence: IntervalSettings
) -> Interval | None:
    """Compute the interval of ``positive_rate / negative_rate``, the two classes' rates of one prediction.

    This is the score interval of Koopman (1984). Unless ``interval=adjusted``, it is the log-scale interval of Simel,
    Samsa and Matchar (1991) if both rates and the variance are above 0.
    """
    numerator, denominator = positive_rate.value, negative_rate.value
    if not numerator and not denominator:
        return None
    z = confidence.z
    if numerator and denominator and (cells.cluster_products or not confidence.is_adjusted):
        # Gradients of the log ratio. For a negative prediction both change sign, which does not affect the variance.
        gradients = (
            cells.compute_proportion_gradient(TP, FN, 1 / numerator),
            cells.compute_proportion_gradient(FP, TN, -1 / denominator),
        )
        if not confidence.is_adjusted:
            log_variance = cells.compute_variance([a + b for a, b in zip(*gradients, strict=True)])
            if log_variance:
                limits = _compute_log_scale_limits(numerator / denominator, log_variance, z)
                return confidence.create_interval(limits, "log")
        regularization_variance = (positive_rate.lower_unit_fraction / numerator) ** 2
        regularization_variance += (negative_rate.lower_unit_fraction / denominator) ** 2
        z *= math.sqrt(cells.compute_variance_inflation(*gradients, regularization_variance))
    low = _compute_koopman_lower_limit(positive_rate, negative_rate, z)
    reciprocal_low = _compute_koopman_lower_limit(negative_rate, positive_rate, z)
    high = 1 / reciprocal_low if reciprocal_low else math.inf
    estimate = numerator / denominator if denominator else math.inf
    return confidence.create_interval((min(low, estimate), max(high, estimate)), "score")


def compute_odds_ratio_interval(
    cells: ConfusionCells, recall: BoundedEstimate, specificity: BoundedEstimate, confidence: IntervalSettings
) -> Interval | None:
    """Compute the log-scale interval of ``tp * tn / (fp * fn)``, with 0.5 added to each cell (Gart 1966).

    Unless ``interval=adjusted``, nothing is added if no cell is empty (Woolf 1955).
    """
    tp, fp, fn, tn = cells.counts
    numerator, denominator, z = tp * tn, fp * fn, confidence.z
    if not numerator and not denominator:
        return None
    if numerator and denominator:
        if not confidence.is_adjusted and (log_variance := cells.compute_variance((1 / tp, -1 / fp, -1 / fn, 1 / tn))):
            limits = _compute_log_scale_limits(numerator / denominator, log_variance, z)
            return confidence.create_interval(limits, "log")
        regularization_variance = sum(
            (rate.lower_unit_fraction / min(rate.value, 1 - rate.value + ZERO_TOLERANCE)) ** 2
            for rate in (recall, specificity)
        )
        gradients = (1 / tp, 0, -1 / fn, 0), (0, -1 / fp, 0, 1 / tn)
        z *= math.sqrt(cells.compute_variance_inflation(*gradients, regularization_variance))
    low = _compute_gart_lower_limit(recall, specificity, z)
    reciprocal_low = _compute_gart_lower_limit(recall.get_complement(), specificity.get_complement(), z)
    high = 1 / reciprocal_low if reciprocal_low else math.inf
    estimate = numerator / denominator if denominator else math.inf
    return confidence.create_interval((min(low, estimate), max(high, estimate)), "log_padded")


def _compute_gart_lower_limit(recall: BoundedEstimate, specificity: BoundedEstimate, z: float) -> float:
    """Compute Gart's lower limit, with ``log_variance = sum(1 / (cell + 0.5))`` at each equivalent sample size."""
    odds_ratio, log_variance = 1.0, 0.0
    for rate in (recall, specificity):
        size = rate.compute_equivalent_sample_size(z)
        successes, failures = size * rate.value + 0.5, size * (1 - rate.value) + 0.5
        odds_ratio, log_variance = odds_ratio * successes / failures, log_variance + 1 / successes + 1 / failures
    return _compute_log_scale_limits(odds_ratio, log_variance, z)[0]


def _compute_log_scale_limits(estimate: float, log_variance: float, z: float) -> Limits:
    factor = math.exp(z * math.sqrt(log_variance))
    return estimate / factor, estimate * factor


def _compute_koopman_lower_limit(numerator: BoundedEstimate, denominator: BoundedEstimate, z: float) -> float:
    """Compute Koopman's lower limit for a ratio of proportions ``x / n = 1 - q``, at their equivalent sample sizes.

    Given the ratio, the maximum likelihood proportions are ``(x1 - shift) / (n1 - shift)`` and ``(x2 + shift) / (n2 +
    shift)`` for some `shift`. Pearson's statistic is then ``shift**2 * (q1 / (x1 - shift) + q2 / (x2 + shift))``. It is
    convex, so Newton's method converges from above to the `shift` at which it equals ``z**2``.
    """
    if not numerator.value:
        return 0.0
    n1, n2 = numerator.compute_equivalent_sample_size(z), denominator.get_complement().compute_equivalent_sample_size(z)
    x1, x2, q1, q2, z2 = n1 * numerator.value, n2 * denominator.value, 1 - numerator.value, 1 - denominator.value, z * z
    # Start at the smallest shift at which either term alone equals z**2.
    shift = 2 * x1 / (1 + math.sqrt(1 + 4 * q1 * x1 / z2))
    if q2:
        shift = min(shift, (z2 + math.sqrt(z2 * z2 + 4 * q2 * x2 * z2)) / (2 * q2))
    for _ in range(_MAX_NEWTON_STEP_COUNT if q1 and q2 and shift < x1 else 0):
        term1, term2 = q1 / (x1 - shift), q2 / (x2 + shift)
        residual = shift * shift * (term1 + term2) - z2
        if residual < z2 * 1e-12:
            break
        shift -= residual / (2 * shift * (term1 + term2) + shift * shift * (term1 * term1 / q1 - term2 * term2 / q2))
    # The numerator's proportion is its Wilson limit at the remaining z**2. Unlike the formula in `shift`, this also
    # holds for a numerator of 1.
    remaining_z2, p1 = z2 - shift * shift * q2 / (x2 + shift), numerator.value
    if remaining_z2 > 0:
        p1 = BoundedEstimate(p1, p1 * q1 / n1, 1 / n1, 1 / n1).compute_lower_limit(math.sqrt(remaining_z2))
    return p1 * (n2 + shift) / (x2 + shift)


def _compute_posttest_interval(pretest_odds: float, likelihood_ratio: Interval | None) -> Interval | None:
    """Apply Bayes' rule, ``odds * LR / (1 + odds * LR)``, to each limit.

    For a log-scale interval, the result is that of Mercaldo, Lau and Zhou (2007).
    """
    if likelihood_ratio is None:
        return None
    low, high = (
        1.0 if limit == math.inf else pretest_odds * limit / (1 + pretest_odds * limit)
        for limit in (likelihood_ratio.low, likelihood_ratio.high)
    )
    return Interval(low, high, likelihood_ratio.level, likelihood_ratio.method.replace("log", "logit"))

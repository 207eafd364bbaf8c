"""Values and influence functions of the ranking metrics: AUC, average precision, partial AUC and the KS statistic.

P and N are the total weights of the positives and the negatives. The functions that return an area reduce the last
axis, so they also accept a batch of resamples.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tauroc.data.numerics import Floats, PerClass, compute_dot_product
from tauroc.metrics.influence import InfluenceValues, MetricFunction, PooledMetricValue, PooledSample
from tauroc.metrics.score_bins import PositiveScoreCounts
from tauroc.runtime.concurrency import cached_property
from tauroc_schemas.metrics import Metric


def compute_auc(counts: PositiveScoreCounts) -> Any:
    """Compute the Mann-Whitney AUC, ``(concordant pairs + tied pairs / 2) / (P * N)``."""
    return compute_auc_with_tie_bounds(counts)[0]


def compute_auc_with_tie_bounds(counts: PositiveScoreCounts) -> tuple[Any, Any, Any]:
    """Compute the AUC with a tied pair counted as 1/2, as 0 and as 1."""
    concordant, tied, discordant = counts.pair_counts
    # Dividing by this sum instead of P * N keeps a weighted AUC of 0 or 1 exact.
    pair_count = concordant + tied + discordant
    return (concordant + tied / 2) / pair_count, concordant / pair_count, (concordant + tied) / pair_count


def compute_average_precision(counts: PositiveScoreCounts) -> Any:
    """Compute ``sum(positive_counts * tp / (tp + fp)) / P``, as scikit-learn's `average_precision_score` does."""
    predicted_counts = counts.tp + counts.fp
    # In a resample, the highest scores can have no observations. They contribute 0 to the sum.
    if predicted_counts.ndim > 1:
        np.maximum(predicted_counts, np.finfo(np.float64).tiny, out=predicted_counts)
    precision = np.divide(counts.tp, predicted_counts, out=predicted_counts)
    return compute_dot_product(counts.positive_counts, precision) / counts.positive_total


def compute_leave_one_out_average_precision(counts: PositiveScoreCounts, left_out_weights: Floats) -> float:
    """Compute average precision with each positive excluded from the precision at its score.

    That precision is ``(tp - w) / (tp + fp - w)`` for w in `left_out_weights`. Including the positive biases the
    estimate upward in a small class.
    """
    remaining_counts = counts.tp + counts.fp - left_out_weights
    is_undefined = remaining_counts <= 1e-9 * left_out_weights
    precision = np.clip((counts.tp - left_out_weights) / np.where(is_undefined, 1, remaining_counts), 0, 1)
    # The highest-scoring observation has no other above it, so it gets a precision of 0 or 1 from the next one.
    precision[is_undefined] = len(remaining_counts) > 1 and not counts.fp[1]
    return float(compute_dot_product(counts.positive_counts, precision) / counts.positive_total)


def compute_partial_auc(counts: PositiveScoreCounts, max_fpr: float) -> Any:
    """Compute the area under the ROC curve for ``FPR <= max_fpr``, as ``sum(positive_counts * widths) / (P * N)``."""
    _, widths = clip_roc_strips(
        np.asarray(counts.negative_total)[..., None] * max_fpr - counts.fp_above, counts.fp - counts.fp_above
    )
    return compute_dot_product(counts.positive_counts, widths) / counts.positive_total / counts.negative_total


def clip_roc_strips(limit_distances: Floats, tied_negatives: Floats) -> tuple[Floats, Floats]:
    """Clip the horizontal strip that each score's positives add to the ROC area at a limit on fp.

    At a score with tied negatives the curve is diagonal, and may cross the limit.

    Parameters
    ----------
    limit_distances, tied_negatives : ndarray
        The limit minus the weight of the negatives above each score, and the weight of the negatives at that score.

    Returns
    -------
    inside_fractions, widths : ndarray
        The fraction of each curve segment that is left of the limit, and the mean width of its strip in units of fp.
    """
    limit_distances = np.maximum(limit_distances, 0)
    inside_fractions = np.divide(
        np.minimum(limit_distances, tied_negatives),
        tied_negatives,
        out=np.sign(limit_distances),
        where=tied_negatives > 0,
    )
    return inside_fractions, inside_fractions * (limit_distances - inside_fractions * tied_negatives / 2)


def standardize_partial_auc(area: Any, max_fpr: float) -> Any:
    """Map `area` linearly so that chance, ``max_fpr**2 / 2``, is 0.5 and `max_fpr` is 1 (McClish 1989)."""
    chance_area = max_fpr**2 / 2
    return (1 + (area - chance_area) / (max_fpr - chance_area)) / 2


def unstandardize_partial_auc(standardized: float, max_fpr: float) -> float:
    """Invert `standardize_partial_auc`."""
    return max(0.0, max_fpr * (1 - (1 - standardized) * (2 - max_fpr)))


def compute_ks_statistic(counts: PositiveScoreCounts) -> float:
    """Compute the two-sample Kolmogorov-Smirnov statistic, ``max(abs(TPR - FPR))``.

    The maximum is immediately before or after a score that has a positive, so only those thresholds are checked.
    """
    max_fp_excess = (counts.fp_above[1:] - counts.tp[:-1] * (counts.negative_total / counts.positive_total)).max(
        initial=counts.fp_above[0]
    )
    return min(float(max(counts.youden_indices.max(), max_fp_excess / counts.negative_total)), 1.0)


def compute_auc_influence(
    negatives_above: Floats, positives_above: Floats, positive_total: Any, negative_total: Any, auc: Any
) -> PerClass[Floats]:
    """Compute the influence function of the AUC from placement values (DeLong et al. 1988).

    A positive has ``(1 - negatives_above / N - auc) / P`` and a negative has ``(positives_above / P - auc) / N``.

    Parameters
    ----------
    negatives_above, positives_above : ndarray
        Weight of the other class that outscores a positive and a negative. A tie counts as half.
    positive_total, negative_total, auc : float or ndarray
        P, N and the AUC, broadcast against those arrays.
    """
    positive: Floats = negatives_above / -negative_total
    positive += 1 - auc
    positive /= positive_total
    negative: Floats = positives_above / positive_total
    negative -= auc
    negative /= negative_total
    return PerClass(positive, negative)


def compute_average_precision_influence(
    positive_counts: Floats,
    tp: Floats,
    predicted_counts: Floats,
    positive_total: Any,
    average_precision: Any,
    sum_at_or_below: Callable[[Floats], Floats],
) -> PerClass[Floats]:
    """Compute the influence function of average precision, ``sum(positive_counts * precision) / P``.

    An observation changes the precision at every score at or below its score, and a positive also adds a term. With
    ``w = positive_counts / predicted_counts`` and S the sum over those scores, a negative has ``-S(w * precision) / P``
    and a positive has ``(precision + S(w) - S(w * precision) - average_precision) / P``.

    Parameters
    ----------
    positive_counts, tp, predicted_counts : ndarray
        For each score in descending order: the positives at it, and the positives and all observations at or above it.
    positive_total, average_precision : float or ndarray
        P and the estimate, broadcast against those arrays.
    sum_at_or_below : callable
        Reverse cumulative sum within each group.
    """
    weights = positive_counts / predicted_counts
    positive = tp / predicted_counts  # The precision, to which the other terms are added in place.
    negative = sum_at_or_below(weights * positive)
    positive += sum_at_or_below(weights)
    positive -= negative
    positive -= average_precision
    positive /= positive_total
    negative /= -positive_total
    return PerClass(positive, negative)


class AucFunction(MetricFunction):
    """The Mann-Whitney AUC: the probability that a positive outscores a negative, with a tie counted as half."""

    @classmethod
    def evaluate_pooled(cls, metric: Metric, sample: PooledSample) -> PooledMetricValue:
        bins = sample.bins
        counts = bins.positive_score_counts
        auc = float(compute_auc(counts))
        negatives_above = (counts.fp_above + counts.fp) / 2 if counts.has_ties else counts.fp
        tied_positives_above = counts.tp - counts.positive_counts / 2 if counts.has_ties else None
        positives_above = bins.interleave_negative_bins(
            counts.tp - counts.positive_counts, tied_positives_above, counts.positive_total
        )
        influence = compute_auc_influence(
            negatives_above, positives_above, counts.positive_total, counts.negative_total, auc
        )
        return PooledMetricValue(auc, InfluenceValues(bins, *influence), PerClass(1.0, 1.0))

    def compute_values(self) -> Floats:
        table = self.table
        discordant = table.sum_by_group(table.weighted_counts.positive * self._negatives_above) / (
            table.class_totals.positive * table.class_totals.negative
        )
        return np.where(table.has_both_classes, np.clip(1 - discordant, 0, 1), np.nan)

    def compute_influence(self) -> PerClass[Floats]:
        table = self.table
        positives_above = table.tp - table.weighted_counts.positive / 2
        return compute_auc_influence(
            self._negatives_above, positives_above, *map(table.broadcast_to_scores, (*table.class_totals, self.values))
        )

    @cached_property
    def _negatives_above(self) -> Floats:
        return self.table.fp - self.table.weighted_counts.negative / 2


class AveragePrecisionFunction(MetricFunction):
    """Average precision without interpolation: the mean, over the positives, of the precision at their scores."""

    @classmethod
    def evaluate_pooled(cls, metric: Metric, sample: PooledSample) -> PooledMetricValue:
        bins = sample.bins
        counts = bins.positive_score_counts
        value = min(float(compute_average_precision(counts)), 1.0)
        positive, negative = compute_average_precision_influence(
            counts.positive_counts,
            counts.tp,
            counts.tp + counts.fp,
            counts.positive_total,
            value,
            _compute_reverse_cumsum,
        )
        median_fp = counts.fp[counts.tp.searchsorted(counts.positive_total / 2)]
        influence = InfluenceValues(bins, positive, bins.interleave_negative_bins(negative, negative, 0.0))
        return PooledMetricValue(
            value, influence, PerClass(1.0, float(counts.negative_total / (counts.positive_total + median_fp)))
        )

    def compute_values(self) -> Floats:
        table = self.table
        mean = (
            table.sum_by_group(table.weighted_counts.positive * (table.tp / self._predicted_counts))
            / table.class_totals.positive
        )
        return np.where(table.has_both_classes, np.minimum(mean, 1), np.nan)

    def compute_influence(self) -> PerClass[Floats]:
        table = self.table
        return compute_average_precision_influence(
            table.weighted_counts.positive,
            table.tp,
            self._predicted_counts,
            table.broadcast_to_scores(table.class_totals.positive),
            table.broadcast_to_scores(self.values),
            partial(table.cumsum_by_group, reverse=True),
        )

    def compute_influence_scale(self) -> PerClass[Any]:
        """A negative has the scale ``N / (P + fp)``, with fp taken at the score of the median positive."""
        table = self.table
        median_offsets = table.sum_by_group(
            table.tp < table.broadcast_to_scores(table.class_totals.positive / 2)
        ).astype(np.intp)
        median_indices = np.minimum(table.group_offsets[:-1] + median_offsets, table.group_offsets[1:] - 1)
        totals = table.class_totals
        return PerClass(1.0, totals.negative / (totals.positive + table.fp.take(median_indices)))

    @cached_property
    def _predicted_counts(self) -> Floats:
        counts = self.table.tp + self.table.fp
        return np.maximum(counts, np.finfo(np.float64).tiny, out=counts)  # A micro average's first bin can be empty.


class PartialAucFunction(MetricFunction):
    """The area under the ROC curve up to `max_fpr`, standardized as in McClish (1989)."""

    @property
    def max_fpr(self) -> float:
        return self.inputs.max_fpr or 1.0

    @property
    def range_width(self) -> float:
        return 1 / (2 - self.max_fpr)

    def compute_values(self) -> Floats:
        table, (_, widths) = self.table, self._strips
        areas = table.sum_by_group(table.weighted_counts.positive * widths) / (
            table.class_totals.positive * table.class_totals.negative
        )
        return np.minimum(standardize_partial_auc(areas, self.max_fpr), 1)  # type: ignore[no-any-return]

    def compute_influence(self) -> PerClass[Floats]:
        """A positive adds its horizontal strip. A negative adds its TPR, capped at the TPR at `max_fpr`."""
        table, (inside_fractions, widths) = self.table, self._strips
        positive_counts, scale = table.weighted_counts.positive, self.range_width / self.max_fpr
        tp_at_max_fpr = table.broadcast_to_scores(table.sum_by_group(positive_counts * inside_fractions))
        heights = np.minimum(table.tp, tp_at_max_fpr) - inside_fractions * inside_fractions * positive_counts / 2
        return PerClass(
            self._center_placements(
                widths * table.broadcast_to_scores(scale / table.class_totals.negative),
                table.weighted_counts.positive,
                table.class_totals.positive,
            ),
            self._center_placements(
                heights * table.broadcast_to_scores(scale / table.class_totals.positive),
                table.weighted_counts.negative,
                table.class_totals.negative,
            ),
        )

    def compute_influence_scale(self) -> PerClass[Any]:
        """Only the highest-scoring fraction `max_fpr` of the negatives has an effect."""
        return PerClass(1.0, 1 / self.max_fpr)

    def _center_placements(self, placements: Floats, class_counts: Floats, class_totals: Floats) -> Floats:
        """Convert one class's placement values to influence values: ``(placement - class mean) / class total``."""
        table = self.table
        means = table.sum_by_group(class_counts * placements) / class_totals
        return (placements - table.broadcast_to_scores(means)) / table.broadcast_to_scores(class_totals)  # type: ignore[no-any-return]

    @cached_property
    def _strips(self) -> tuple[Floats, Floats]:
        table, tied_negatives = self.table, self.table.weighted_counts.negative
        return clip_roc_strips(
            table.broadcast_to_scores(table.class_totals.negative * self.max_fpr) - table.fp + tied_negatives,
            tied_negatives,
        )


def _compute_reverse_cumsum(values: Floats) -> Floats:
    sums = np.empty(len(values))
    values[::-1].cumsum(out=sums[::-1])
    return sums

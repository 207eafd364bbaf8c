"""Means of a metric over groups such as cross-validation folds, users, sites or readers, with their variances."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tauroc.data.numerics import ZERO_TOLERANCE, Bools, Floats, PerClass, compute_dot_product
from tauroc.inference.estimates import compute_loss_limits
from tauroc.inference.intervals import BoundedEstimate, compute_welch_df
from tauroc.inference.metric_estimator import GroupedMetricEstimator
from tauroc.metrics.confusion import ConfusionMatrix
from tauroc.results import Interval
from tauroc_schemas.errors import create_field_error
from tauroc_schemas.message import Message
from tauroc_schemas.metrics import Metric

_MAX_ASSUMED_FOLD_COUNT = 10


@dataclass(frozen=True)
class GroupMean:
    """A mean whose statistic follows Student's t distribution. `variance` is None with fewer than two groups."""

    value: float
    variance: float | None = None
    df: float = math.inf
    method: str = "t"


def get_group_values(estimator: GroupedMetricEstimator, metric: Metric) -> tuple[Floats, Bools]:
    """Return each group's metric value, and a mask of the groups that the mean includes.

    For folds and random groups, the mask depends only on the labels, so a model cannot exclude its difficult groups.
    """
    values = estimator.get_metric_function(metric).values
    if estimator.options.groups_as == "slices":
        return values, ~np.isnan(values) & estimator.table.has_both_classes
    if metric.zero_if_undefined:
        positive_totals, negative_totals = estimator.table.class_totals
        perfect_predictions = ConfusionMatrix(positive_totals, 0, positive_totals, negative_totals)
        return np.nan_to_num(values), ~np.isnan(perfect_predictions.compute_rates((metric.name,))[metric.name])
    return values, ~np.isnan(values)


def estimate_metric_mean(estimator: GroupedMetricEstimator, metric: Metric) -> GroupMean:
    return estimate_group_mean(
        estimator, *get_group_values(estimator, metric), lambda: estimator.get_metric_function(metric).case_influence
    )


def estimate_group_mean(
    estimator: GroupedMetricEstimator,
    values: Floats,
    is_included: Bools,
    compute_case_influence: Callable[[], PerClass[Floats]],
) -> GroupMean:
    """Estimate the mean of a metric, or of a paired difference, over ``G`` groups with normalized weights ``w``.

    The between-group variance is ``B = sum(w**2 * (values - mean)**2 / (1 - w))``, with ``sum(w**2)**2 / sum(w**4) -
    1`` degrees of freedom. With equal weights these are ``s**2 / G`` and ``G - 1``.

    - For k-fold cross-validation, the variance is ``B * (1 + G / (k - 1))`` (Nadeau and Bengio 2003).
    - If groups share clusters, it is ``B + C`` for their mean covariance ``C`` (Obuchowski and Rockette 1995), and the
      degrees of freedom are multiplied by ``(1 + C / B)**2`` (Hillis 2007). Only this calls `compute_case_influence`.
    """
    unit_sums, group_weights = estimator.unit_sums, _compute_group_weights(estimator, is_included)
    if not (group_count := int(np.count_nonzero(is_included))):
        return GroupMean(math.nan)
    weights, values = group_weights.compress(is_included), values.compress(is_included)
    mean = float(np.clip(compute_dot_product(weights, values), values.min(), values.max()))
    if group_count < 2 or not math.isfinite(mean) or weights.max() == 1:
        return GroupMean(mean)

    squared_weights = weights * weights
    between_variance = float(compute_dot_product(squared_weights / (1 - weights), (values - mean) ** 2))
    df = max(1.0, float(squared_weights.sum() ** 2 / compute_dot_product(squared_weights, squared_weights)) - 1)
    if estimator.options.groups_as == "folds":
        variance = between_variance * (1 + group_count / (count_folds_per_repeat(estimator) - 1))
        return GroupMean(mean, variance, df, "nadeau_bengio")
    if not unit_sums.has_cross_group_clusters:
        return GroupMean(mean, between_variance, df)
    sample_sizes = estimator.pooled_estimator.design.sample_sizes
    products = unit_sums.sum_cross_group_products(group_weights, compute_case_influence())
    variance = between_variance + sample_sizes.compute_variance(*products).total / (1 - float(squared_weights.sum()))
    # If all groups have the same value, Hillis's formula is undefined and the units determine the degrees of freedom.
    df = df * (variance / between_variance) ** 2 if between_variance > ZERO_TOLERANCE**2 else sample_sizes.df
    return GroupMean(mean, variance, df, "obuchowski_rockette")


def compute_unpaired_mean_difference(a: GroupMean, b: GroupMean) -> GroupMean:
    """Compute ``a - b`` for independent samples, with the Welch–Satterthwaite degrees of freedom."""
    if a.variance is None or b.variance is None:
        return GroupMean(a.value - b.value)
    df = compute_welch_df((a.variance, b.variance), (a.df, b.df))
    return GroupMean(a.value - b.value, a.variance + b.variance, df, a.method)


def compute_mean_interval(
    mean: GroupMean, estimator: GroupedMetricEstimator, metric: Metric, case_effect: float | None = None
) -> Interval | None:
    """Compute ``value ± t * sqrt(variance)``, or the score interval with the pooled sample's unit fraction.

    The score form, which is tauroc's own, serves ``interval=adjusted`` and a variance of 0. `case_effect`, the
    largest effect of one case on the pooled metric, replaces that unit fraction.
    """
    if mean.variance is None:
        return None
    pooled, confidence = estimator.pooled_estimator, estimator.pooled_estimator.confidence
    t = confidence.compute_t_quantile(mean.df)
    is_adjusted = confidence.is_adjusted or not mean.variance
    if metric.upper_bound == math.inf:
        case_effect = max(pooled.get_estimate(metric).effective_case_fractions) if case_effect is None else case_effect
        limits = compute_loss_limits(mean.value, mean.variance, case_effect * is_adjusted, t)
    else:
        unit_fraction = case_effect or max(pooled.design.sample_sizes.effective_case_fractions)
        unit_fraction *= (confidence.z / t) ** 2  # This term is not estimated from the groups, so it uses z, not t.
        offset, width = metric.lower_bound, metric.upper_bound - metric.lower_bound
        rescaled = BoundedEstimate(
            (mean.value - offset) / width, mean.variance / width**2, unit_fraction, unit_fraction
        )
        low, high = rescaled.compute_score_limits(t) if is_adjusted else rescaled.compute_wald_limits(t)
        limits = offset + width * low, offset + width * high
    return replace(confidence, method_suffix="_score" if is_adjusted else "").create_interval(limits, mean.method)


def count_folds_per_repeat(estimator: GroupedMetricEstimator) -> float:
    """Compute the k of a k-fold cross-validation: the group count over `repeats`, or over the groups per cluster."""
    fold_count, repeats_option = len(estimator.table), estimator.options.repeats
    repeat_count = repeats_option or estimator.unit_sums.mean_groups_per_unit
    has_clusters = estimator.table.row_index.clusters is not None
    if not repeats_option and repeat_count == 1 and fold_count > _MAX_ASSUMED_FOLD_COUNT and not has_clusters:
        message = Message(
            "{@groups_as:folds} received {fold_count:,} folds, which may be a cross-validation that was repeated. "
            "Set {@repeats} to the number of repetitions, which may be 1, or provide an id for each case.",
            fold_count=fold_count,
        )
        raise create_field_error("repeats", message)
    if repeats_option and fold_count < 2 * repeats_option:
        message = Message(
            "{@repeats:{repeat_count}} requires at least {min_count:,} folds, but the input has {fold_count:,}.",
            repeat_count=repeats_option,
            min_count=2 * repeats_option,
            fold_count=fold_count,
        )
        raise create_field_error("repeats", message)
    if fold_count < 2 * repeat_count:
        message = Message(
            "{@groups_as:folds} requires at least 2 folds per repetition, but each case is in {repeat_count:.3g} of "
            "{fold_count:,} groups, so these are not folds. Set {@repeats} if subjects are split across folds, or "
            "{@groups_as:random} for readers.",
            repeat_count=repeat_count,
            fold_count=fold_count,
        )
        raise create_field_error("groups_as", message)
    return fold_count / repeat_count


def _compute_group_weights(estimator: GroupedMetricEstimator, is_included: Bools) -> Floats:
    """Compute weights that sum to 1 over the included groups."""
    weights = is_included.astype(np.float64)
    if estimator.options.group_weights == "cases":
        weights *= estimator.table.class_totals.positive + estimator.table.class_totals.negative
    return weights / (weights.sum() or 1)

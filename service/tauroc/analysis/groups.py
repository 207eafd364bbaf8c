"""The per-group metrics of a result, and their summaries over the groups."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tauroc.analysis.shared_cases import check_shared_cases
from tauroc.data.datasets import Sample
from tauroc.data.numerics import Floats, convert_to_optional_float
from tauroc.inference import group_means
from tauroc.inference.metric_estimator import GroupedMetricEstimator, MetricEstimator
from tauroc.inference.omnibus import run_auc_homogeneity_test
from tauroc.inference.rate_intervals import COUNT_FIELDS, RateIntervals
from tauroc.metrics.classification import build_confusion_matrix
from tauroc.metrics.confusion import Threshold
from tauroc.results import Group, GroupSummary, Interval, Point
from tauroc.runtime import concurrency
from tauroc_schemas.errors import TaurocError, create_field_error
from tauroc_schemas.message import Message
from tauroc_schemas.metrics import (
    ACCURACY,
    AUC,
    AVERAGE_PRECISION,
    EQUAL_ERROR_RATE,
    F1,
    PRECISION,
    RECALL,
    SPECIFICITY,
    SUMMARY_METRICS,
    Metric,
)

_MAX_LISTED_RANDOM_GROUP_COUNT = 200
_SUMMARIZED_RATES = (RECALL, SPECIFICITY, PRECISION, F1, ACCURACY)


def create_grouped_estimator(sample: Sample, pooled: MetricEstimator) -> GroupedMetricEstimator | None:
    """Return None if `sample` has no groups, unless an option requires them."""
    if sample.grouped_rows is not None:
        rows, groups = sample.grouped_rows
        return GroupedMetricEstimator(pooled, rows, groups)
    options = pooled.options
    if options.groups_as != "slices" and options.group is None:
        raise _create_missing_groups_error("groups_as", options.groups_as)
    if options.group_weights != "equal" and "group_weights" in options.requested:
        raise _create_missing_groups_error("group_weights", options.group_weights)
    return None


def compute_group_fields(grouped: GroupedMetricEstimator) -> dict[str, Any]:
    """Compute the fields that a `Result` has only if the sample has groups."""
    check_shared_cases(grouped)
    groups_as, is_selected = grouped.options.groups_as, grouped.options.is_selected
    return {
        "group_summary": _summarize_groups(grouped) if is_selected("group_summary") else None,
        "groups": _build_groups(grouped) if is_selected("groups") else None,
        "groups_as": groups_as,
        "group_test": run_auc_homogeneity_test(grouped)
        if groups_as == "slices" and is_selected("group_test")
        else None,
    }


def _create_missing_groups_error(option: str, value: str) -> TaurocError:
    message = Message(
        "{option!o:{value}} requires groups, but the input has none. Pass groups, or set {@group_column} for a file.",
        option=option,
        value=value,
    )
    return create_field_error(option, message)


def are_groups_listed(grouped: GroupedMetricEstimator) -> bool:
    return grouped.options.groups_as == "slices" or len(grouped.table) <= _MAX_LISTED_RANDOM_GROUP_COUNT


def _build_groups(grouped: GroupedMetricEstimator) -> list[Group] | None:
    table, confidence = grouped.table, grouped.pooled_estimator.confidence
    if not are_groups_listed(grouped):
        return None
    positives, negatives, case_counts = (
        counts.astype(np.int64).tolist() for counts in (*table.class_counts, table.case_counts)
    )
    has_constant_scores = (np.diff(table.group_offsets) == 1).tolist()
    positive_totals, negative_totals = table.class_totals
    prevalences = (positive_totals / (positive_totals + negative_totals)).tolist()
    average_precisions = convert_to_optional_floats(grouped.get_metric_function(AVERAGE_PRECISION).values)
    points = _build_group_points(grouped, grouped.threshold.value) if grouped.threshold else [None] * len(table)
    groups = [
        Group(
            group=name,
            n=case_counts[index],
            positives=positives[index],
            negatives=negatives[index],
            prevalence=prevalences[index],
            auc=convert_to_optional_float(auc.value),
            auc_standard_error=math.sqrt(auc.variance.total) if auc.variance else None,
            average_precision=average_precisions[index],
            intervals={"auc": None if has_constant_scores[index] else auc.compute_interval(confidence)},
            at_threshold=points[index],
        )
        for index, (name, auc) in enumerate(zip(grouped.group_names, grouped.get_estimates(AUC), strict=True))
    ]
    if EQUAL_ERROR_RATE.name not in grouped.options.include:
        return groups
    return [
        replace(
            group,
            equal_error_rate=convert_to_optional_float(estimate.value),
            intervals=group.intervals | {EQUAL_ERROR_RATE.name: estimate.compute_interval(confidence)},
        )
        for group, estimate in zip(groups, grouped.get_estimates(EQUAL_ERROR_RATE), strict=True)
    ]


def _build_group_points(grouped: GroupedMetricEstimator, threshold: float | None) -> list[Point]:
    """Build each group's point. Only recall and specificity get intervals, since there may be thousands of groups."""
    confusion, prevalence = build_confusion_matrix(grouped.metric_inputs), grouped.options.prevalence
    columns = {name: convert_to_optional_floats(rates) for name, rates in confusion.compute_rates().items()}
    for name, counts in zip(COUNT_FIELDS, (*confusion.cells, confusion.flagged), strict=True):
        columns[name] = grouped.table.scale.rescale_counts(np.maximum(counts, 0)).tolist()
    columns["intervals"] = [
        RateIntervals(cells, grouped.pooled_estimator.confidence, prevalence).compute_class_intervals()
        for cells in grouped.unit_sums.create_cells(grouped.metric_inputs)
    ]
    return [
        Point(threshold, assumed_prevalence=prevalence, **dict(zip(columns, row, strict=True)))
        for row in zip(*columns.values(), strict=True)
    ]


def compute_best_f1_counts(grouped: GroupedMetricEstimator) -> Floats | None:
    """Compute a row of tp, fp, fn and tn per group, for a report that opens at the best F1 for lack of a threshold."""
    pooled = grouped.pooled_estimator
    search = None if grouped.threshold or not are_groups_listed(grouped) else pooled.searches.get("best_f1")
    if search is None or search.best_threshold_index is None:
        return None
    inputs = pooled.create_metric_inputs(grouped.table, Threshold.from_index(pooled.table, search.best_threshold_index))
    return np.column_stack([grouped.table.scale.rescale_counts(counts) for counts in inputs.cells])


def _summarize_groups(grouped: GroupedMetricEstimator) -> dict[str, GroupSummary]:
    table = grouped.metric_inputs.table  # Fill this cache first, so that both threads share it.
    has_rates = grouped.threshold and (grouped.options.groups_as != "slices" or table.has_both_classes.any())
    metrics = [*SUMMARY_METRICS, *(_SUMMARIZED_RATES if has_rates else ())]
    metrics += [EQUAL_ERROR_RATE] * (EQUAL_ERROR_RATE.name in grouped.options.include)

    def summarize_metrics(are_rates: bool) -> dict[Metric, GroupSummary]:
        selected = (metric for metric in metrics if metric.requires_threshold == are_rates)
        return {metric: _summarize_metric(grouped, metric) for metric in selected}

    # The ranking metrics share cumulative counts and the rates share cells, so each thread fills its own caches.
    areas, rates = concurrency.map_concurrently(summarize_metrics, (False, True), grouped.row_count)
    return {metric.name: (areas | rates)[metric] for metric in metrics}


def _summarize_metric(grouped: GroupedMetricEstimator, metric: Metric) -> GroupSummary:
    values, is_included = group_means.get_group_values(grouped, metric)
    mean = group_means.estimate_metric_mean(grouped, metric)
    return summarize_values(
        values.compress(is_included), mean.value, group_means.compute_mean_interval(mean, grouped, metric)
    )


def summarize_values(values: Floats, mean: float | None, interval: Interval | None) -> GroupSummary:
    """Add the sample standard deviation and the range of the groups' `values` to their mean."""
    if not len(values):
        return GroupSummary(0, None, None, None, None)
    sd = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return GroupSummary(len(values), mean, sd, float(values.min()), float(values.max()), interval)


def convert_to_optional_floats(values: Floats) -> list[Any]:
    """Convert to a list, with None for NaN and infinity."""
    return np.where(np.isfinite(values), values, None).tolist()  # type: ignore[call-overload, no-any-return]

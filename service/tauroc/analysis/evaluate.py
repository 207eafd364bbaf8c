"""Evaluate one model: the binary pipeline from a sample to its result, and the dispatch on the number of classes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from tauroc.analysis import chart_data, groups, optional_analyses, requirements, shared_cases
from tauroc.analysis.selection import restrict_to_fields
from tauroc.analysis.warnings import detect_result_warnings
from tauroc.data.datasets import Sample, build_sample, select_group
from tauroc.data.multiclass import AnyDataset, MulticlassDataset, select_binary_subset
from tauroc.data.numerics import convert_to_optional_float
from tauroc.inference import bootstrap
from tauroc.inference.bootstrap import Replicates
from tauroc.inference.concordance import estimate_concordance
from tauroc.inference.estimators import create_binary_estimator
from tauroc.inference.metric_estimator import GroupedMetricEstimator, MetricEstimator
from tauroc.inference.operating_points import OperatingPoints
from tauroc.inference.rate_intervals import Intervals, build_point
from tauroc.messages.methods.evaluations import format_result_methods
from tauroc.messages.warnings import create_warning
from tauroc.metrics import ranking
from tauroc.metrics.confusion import ConfusionMatrix, compute_threshold_table
from tauroc.metrics.curves import compute_pr_curve, compute_roc_curve, select_curve_threshold_indices
from tauroc.metrics.thresholds import find_youden_threshold_index
from tauroc.results import (
    Bounds,
    ChosenPoint,
    ClassesResult,
    PartialAuc,
    Point,
    PrCurve,
    Result,
    RocCurve,
    ThresholdTable,
)
from tauroc.runtime import concurrency
from tauroc_schemas.copying import replace_attributes
from tauroc_schemas.errors import TaurocError, create_field_error
from tauroc_schemas.message import Message
from tauroc_schemas.metrics import AUC, AVERAGE_PRECISION, FBETA, PARTIAL_AUC
from tauroc_schemas.options import DEFAULT_THRESHOLD, CurveKind, EvaluationOptions

# A function for each member of `Result`, by name. It is called only if the member is selected.
_MemberFunctions = Mapping[str, Callable[[], Any]]
_BOOTSTRAPPED_MEMBERS = ("intervals", "auc_p_value", "partial_auc", "best_f1", "chosen")


def evaluate_request(
    data: AnyDataset | Sample, options: EvaluationOptions, fields: Sequence[str] = ()
) -> Result | ClassesResult:
    """Evaluate a binary, multiclass or multilabel dataset. With `fields`, only the members at those paths are valid."""
    if not isinstance(data, MulticlassDataset) or options.positive_label is not None:
        return evaluate_binary_request(data, options, fields)
    from tauroc.analysis import multiclass  # It imports this module, to evaluate each class.

    options = restrict_to_fields(options, fields, is_nested=True)
    return multiclass.evaluate_multiclass(select_group(data, options.group), options).result


def evaluate_binary_request(
    data: AnyDataset | Sample, options: EvaluationOptions, fields: Sequence[str] = ()
) -> Result:
    """Evaluate a dataset as positive against negative. A `Sample` already has its count table."""
    sample = data if isinstance(data, Sample) else build_sample(select_binary_subset(data, options), options)
    return evaluate_sample(sample, restrict_to_fields(options, fields, is_nested=False)).result


@dataclass(frozen=True)
class PreparedModel:
    """A sample with the estimators of its pooled table and of its groups. Nothing has been computed yet."""

    sample: Sample
    pooled: MetricEstimator
    grouped: GroupedMetricEstimator | None


@dataclass(frozen=True)
class BinaryEvaluation:
    result: Result
    points: OperatingPoints


def evaluate_sample(sample: Sample, options: EvaluationOptions) -> BinaryEvaluation:
    """Evaluate one model. A comparison runs the same three steps, with one bootstrap for all paired models."""
    if sample.may_share_cases:
        if "groups_as" in options.requested:
            raise shared_cases.create_undeclared_cases_error()
        options = replace(options, include=[name for name in options.include if name != "bands"])
    model = prepare_model(sample, options)
    replicates = None
    if options.bootstrap and any(map(options.is_selected, _BOOTSTRAPPED_MEMBERS)):
        [[replicates]] = bootstrap.run_bootstrap([[model.pooled]], options)
    evaluation = evaluate_prepared_model(model, replicates)
    if not sample.may_share_cases:
        return evaluation
    # The groups were stored as random, and a stored evaluation must open.
    result = shared_cases.remove_uncertainty(evaluation.result)
    warnings = [*result.warnings, create_warning("undeclared_cases")]
    return replace(evaluation, result=_add_methods(replace(result, warnings=warnings), options))


def prepare_model(sample: Sample, options: EvaluationOptions, *, requires_groups: bool = True) -> PreparedModel:
    """Create the estimators. `requires_groups` is false for a model that takes its groups from a paired model."""
    pooled = create_metric_estimator(sample, options)
    return PreparedModel(
        sample,
        pooled,
        groups.create_grouped_estimator(sample, pooled) if sample.grouped_rows or requires_groups else None,
    )


def compute_curve(sample: Sample, options: EvaluationOptions, kind: CurveKind) -> RocCurve | PrCurve:
    """Compute the ROC or precision-recall curve alone, with a confidence band if `options.include` has "bands"."""
    table = sample.table
    if not table.has_both_classes:
        message = Message(
            "A curve requires cases of both classes, but positives={positives:,} and negatives={negatives:,}.",
            positives=table.positive_count,
            negatives=table.negative_count,
        )
        raise TaurocError("invalid_labels", message)
    max_point_count = _get_max_point_count(options)
    bands = optional_analyses.create_confidence_bands(MetricEstimator(sample.indexed_table, options, None))
    bands = None if sample.may_share_cases else bands
    threshold_indices = select_curve_threshold_indices(table, max_point_count)
    if kind == "roc":
        roc = compute_roc_curve(table, threshold_indices, max_point_count)
        return bands.add_roc_band(roc, table) if bands else roc
    pr = compute_pr_curve(table, threshold_indices, max_point_count)
    return bands.add_pr_band(pr, table) if bands else pr


def compute_full_threshold_table(sample: Sample, options: EvaluationOptions) -> ThresholdTable:
    return compute_threshold_table(sample.table, options.prevalence)


def compute_point(sample: Sample, options: EvaluationOptions) -> Point:
    """Compute the operating point at the threshold alone, without a pass over the table."""
    estimator = create_metric_estimator(sample, options)
    if estimator.threshold is None:
        message = Message("The scores are not probabilities, so there is no default threshold. Set {@threshold}.")
        raise create_field_error("threshold", message)
    point = build_point(estimator, estimator.threshold)
    return replace(point, intervals=dict.fromkeys(point.intervals)) if sample.may_share_cases else point


def create_metric_estimator(sample: Sample, options: EvaluationOptions) -> MetricEstimator:
    """Validate `options` against `sample`, and create its estimator. Probabilities get `DEFAULT_THRESHOLD`."""
    table, threshold = sample.table, options.threshold
    options.check_effects()
    optional_analyses.check_optional_analyses(table, options)
    if threshold is not None and not table.scale.has_scores:
        message = Message(
            "{@threshold:{threshold:g}} requires scores, but the input is a 2×2 table. Pass scores, or omit it.",
            threshold=threshold,
        )
        raise create_field_error("threshold", message)
    if threshold is None and table.has_probability_scores:
        threshold = DEFAULT_THRESHOLD
    return MetricEstimator(sample.indexed_table, options, threshold)


def evaluate_prepared_model(model: PreparedModel, replicates: Replicates | None) -> BinaryEvaluation:
    """Compute the pooled and per-group members, then the warnings, optional analyses, requirements and methods."""
    sample, pooled, grouped = model.sample, model.pooled, model.grouped
    options, points = pooled.options, OperatingPoints(pooled, replicates)
    compute_members = partial(
        _compute_follow_up_members if sample.follow_up_rows else _compute_pooled_members, model, points
    )
    if grouped:
        group_members, members = concurrency.run_concurrently(
            partial(groups.compute_group_fields, grouped), compute_members, grouped.row_count
        )
    else:
        group_members, members = {"group_summary": None, "groups": None}, compute_members()
    if members["_plot_data_factory"]:
        members["_plot_data_factory"] = partial(
            chart_data.add_sample_details,
            members["_plot_data_factory"],
            sample.positive_label if sample.source_metadata.fixed_positive else None,
            groups.compute_best_f1_counts(grouped) if grouped else None,
        )
    result = Result(
        n=sample.case_count,
        positives=sample.table.positive_count,
        negatives=sample.table.negative_count,
        prevalence=sample.table.prevalence,
        dropped=sample.dropped_count,
        positive_label=sample.positive_label,
        direction=sample.direction,
        auc=pooled.auc if sample.table.has_both_classes else None,  # The warnings depend on it.
        weighted=sample.has_sampling_weights,
        clusters=sample.cluster_count,
        assumed_prevalence=options.prevalence,
        columns=sample.source_metadata.columns,
        group=options.group,
        calibration=None,
        decision_curve=None,
        warnings=detect_result_warnings(sample, pooled, grouped),
        **members,
        **group_members,
    )
    if options.include or options.cut_points:
        result = optional_analyses.add_optional_analyses(result, pooled)
    if options.require:
        result = requirements.evaluate_requirements(result, create_binary_estimator(points, grouped), options)
    return BinaryEvaluation(_add_methods(result, options), points)


def _add_methods(result: Result, options: EvaluationOptions) -> Result:
    methods = format_result_methods(result, options) if options.is_selected("methods") else ""
    return replace_attributes(result, methods=methods)


def _compute_selected_members(functions: _MemberFunctions, options: EvaluationOptions) -> dict[str, Any]:
    return {name: compute() if options.is_selected(name) else None for name, compute in functions.items()}


def _compute_follow_up_members(model: PreparedModel, points: OperatingPoints) -> dict[str, Any]:
    sample, options = model.sample, model.pooled.options
    compute_pooled_members = partial(_compute_pooled_members, model, points)
    members: dict[str, Any] = {"horizon": options.horizon, "censored": sample.censored_count}
    if not (options.is_selected("concordance_index") or options.is_selected("intervals.concordance_index")):
        return members | compute_pooled_members()
    concordance, pooled_members = concurrency.run_concurrently(
        partial(estimate_concordance, sample.follow_up_rows, model.pooled.confidence),
        compute_pooled_members,
        sample.case_count,
    )
    intervals = (pooled_members["intervals"] or {}) | {"concordance_index": concordance.interval}
    return members | pooled_members | {"concordance_index": concordance.value, "intervals": intervals}


def _compute_pooled_members(model: PreparedModel, points: OperatingPoints) -> dict[str, Any]:
    estimator = model.pooled
    # Fill these caches first, or each thread would compute them.
    score_counts, _ = concurrency.run_concurrently(
        lambda: estimator.positive_score_counts,
        lambda: estimator.design.sample_sizes,
        len(estimator.table.scores) * estimator.table.is_weighted,
    )
    areas, points_and_curves = concurrency.run_concurrently(
        partial(_compute_selected_members, _list_area_functions(estimator, points.replicates), estimator.options),
        partial(_compute_selected_members, _list_threshold_functions(points), estimator.options),
        len(score_counts.score_indices),
    )
    return areas | points_and_curves


def _list_area_functions(estimator: MetricEstimator, replicates: Replicates) -> _MemberFunctions:
    has_areas, max_fpr = estimator.table.has_both_classes, estimator.options.max_fpr
    auc_test = cache(lambda: estimator.compute_interval_and_p_value(AUC, replicates.get(AUC.name)))
    return {
        "intervals": lambda: {
            AUC.name: auc_test()[0],
            AVERAGE_PRECISION.name: estimator.compute_interval(
                AVERAGE_PRECISION, replicates.get(AVERAGE_PRECISION.name)
            ),
        },
        "auc_p_value": lambda: auc_test()[1],
        "auc_standard_error": lambda: estimator.auc_standard_error,
        "auc_tie_bounds": lambda: Bounds(*estimator.auc_with_bounds[1:]) if has_areas else None,
        "gini": lambda: 2 * estimator.auc - 1 if has_areas else None,
        "average_precision": lambda: estimator.average_precision if has_areas else None,
        "partial_auc": lambda: _estimate_partial_auc(estimator, max_fpr, replicates) if has_areas and max_fpr else None,
    }


def _list_threshold_functions(points: OperatingPoints) -> _MemberFunctions:
    estimator = points.estimator
    table, options = estimator.table, estimator.options
    has_curves, max_point_count = table.has_both_classes and options.curve_points, _get_max_point_count(options)
    curve_indices = cache(lambda: select_curve_threshold_indices(table, max_point_count))
    return {
        "at_threshold": lambda: points.at_threshold,
        "best_f1": lambda: points.selected.get("best_f1"),
        "chosen": lambda: _build_chosen_point(points),
        "ks": lambda: ranking.compute_ks_statistic(estimator.positive_score_counts) if table.has_both_classes else None,
        "roc": lambda: compute_roc_curve(table, curve_indices(), max_point_count) if has_curves else None,
        "pr": lambda: compute_pr_curve(table, curve_indices(), max_point_count) if has_curves else None,
        "_plot_data_factory": lambda: chart_data.defer_chart_data(
            table,
            _get_named_threshold_indices(estimator),
            options.prevalence,
            optional_analyses.create_confidence_bands(estimator),
        ),
    }


def _get_max_point_count(options: EvaluationOptions) -> int | None:
    """Get the maximum number of points in a curve, or None for no limit."""
    return None if isinstance(options.curve_points, str) else options.curve_points


def _get_named_threshold_indices(estimator: MetricEstimator) -> dict[str, int]:
    """Get the threshold indices that a report's slider offers as presets."""
    indices = {
        name: search.best_threshold_index
        for name, search in estimator.searches.items()
        if search.best_threshold_index is not None
    }
    if estimator.threshold:
        indices["at_threshold"] = estimator.threshold.index
    if estimator.table.has_both_classes:
        indices["youden"] = find_youden_threshold_index(estimator.table, estimator.positive_score_counts)
    return indices


def _build_chosen_point(points: OperatingPoints) -> ChosenPoint | None:
    if (point := points.selected.get("chosen")) is None:
        return None
    search = points.estimator.searches["chosen"]
    criterion = search.criterion
    confusion = ConfusionMatrix.from_table(search.table, search.best_threshold_index, criterion.prevalence)
    objective_value = convert_to_optional_float(abs(criterion.compute_objective(confusion)))  # A cost is negated.
    return ChosenPoint(
        **vars(point),
        objective=criterion.objective,
        fbeta=objective_value if criterion.objective == FBETA.name else None,
        expected_cost=objective_value if criterion.objective == "cost" else None,
    )


def _estimate_partial_auc(estimator: MetricEstimator, max_fpr: float, replicates: Replicates) -> PartialAuc:
    """Estimate the area up to `max_fpr`, raw and standardized (McClish 1989). One interval is mapped to both scales."""
    raw_area = float(ranking.compute_partial_auc(estimator.positive_score_counts, max_fpr))
    intervals: Intervals = {}
    if interval := estimator.compute_interval(PARTIAL_AUC, replicates.get(PARTIAL_AUC.name)):
        low, high = (ranking.unstandardize_partial_auc(limit, max_fpr) for limit in (interval.low, interval.high))
        intervals = {"raw": replace(interval, low=low, high=high), "standardized": interval}
    return PartialAuc(max_fpr, raw_area, ranking.standardize_partial_auc(raw_area, max_fpr), intervals)

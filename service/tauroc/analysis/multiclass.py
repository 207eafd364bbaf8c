"""Evaluate multiclass and multilabel data: each class one-vs-rest, and the macro, weighted and micro averages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from tauroc.analysis import class_checks, evaluate, groups, requirements, shared_cases
from tauroc.analysis.warnings import detect_multiclass_warnings
from tauroc.data.count_table import RowIndex, ScoredRows
from tauroc.data.datasets import BinaryDataset, build_sample, build_scored_rows
from tauroc.data.multiclass import ClassPredictions, MulticlassDataset
from tauroc.data.numerics import Bools
from tauroc.inference import bootstrap, class_averages
from tauroc.inference.class_averages import (
    ClassAverage,
    ClassComponent,
    ClassMetric,
    GroupedMacroAccumulator,
    MicroAverageAccumulator,
)
from tauroc.inference.class_estimators import ClassEstimator, ClassGroups, ClassMeanEstimator
from tauroc.inference.class_metrics import ARGMAX_RATES, MIN_PROBABILITY, ClassSample
from tauroc.inference.estimators import IntervalEstimate
from tauroc.inference.metric_estimator import GroupedMetricEstimator, MetricEstimator
from tauroc.inference.rate_intervals import build_point
from tauroc.messages.methods.evaluations import format_multiclass_methods
from tauroc.messages.warnings import create_warning
from tauroc.metrics.confusion import Threshold
from tauroc.results import Average, ClassesResult, ClassGroup, ClassResult, Point
from tauroc.runtime import concurrency, progress
from tauroc_schemas.array_fields import Categorical
from tauroc_schemas.metrics import (
    ACCURACY,
    AUC,
    F1,
    LOG_LOSS,
    MULTICLASS_METRICS,
    RECALL,
    SUMMARY_METRIC_NAMES,
    SUMMARY_METRICS,
    Metric,
)
from tauroc_schemas.options import DEFAULT_CURVE_POINT_COUNT, EvaluationOptions

_TOTAL_CURVE_POINT_COUNT, _MIN_CURVE_POINT_COUNT = 20_000, 50
_RANKING_FIELDS = (
    *SUMMARY_METRIC_NAMES, "auc_standard_error", "auc_tie_bounds", "auc_p_value", "gini", "ks", "at_threshold",
    "best_f1", "roc", "pr", "groups", "group_summary", "group_test", "_plot_data_factory",
)  # fmt: skip
_RANKING_WARNINGS = ("one_class", "hard_predictions", "zero_variance", "auc_below_half", "too_few_cases")


class MulticlassEvaluation(NamedTuple):
    result: ClassesResult
    estimator: ClassEstimator


@dataclass(frozen=True)
class _ClassEvaluation:
    result: ClassResult
    estimator: MetricEstimator
    grouped: GroupedMetricEstimator | None
    component: ClassComponent | None
    row_influence: Any  # Shape (row count, len(SUMMARY_METRICS)); None if `component` is None.
    add_to_micro: Callable[[], None]  # From `MicroAverageAccumulator.prepare_class`.


@dataclass(frozen=True)
class _OneVsRestEvaluation:
    """The result of each class, and the averages of `SUMMARY_METRICS`, which are empty if they are undefined."""

    results: list[ClassResult]
    macro: dict[Metric, ClassMetric]
    grouped_macro: dict[Metric, ClassMetric]
    averages: dict[str, list[ClassAverage]]  # By "macro", "weighted" and "micro".
    one_vs_one_auc: float | None


def evaluate_multiclass(
    dataset: MulticlassDataset,
    options: EvaluationOptions,
    row_indices: Any = None,
    row_groups: Categorical | None = None,
    metrics: Sequence[Metric] = (),
) -> MulticlassEvaluation:
    """Evaluate the rows in `row_indices` (a mask or indices), or by default the rows with a score for every class.

    `row_groups` replaces the groups of those rows. Raises `TaurocError` unless the input defines each of `metrics`.
    """
    class_checks.check_options(dataset, options)
    if options.curve_points == DEFAULT_CURVE_POINT_COUNT:
        options = replace(options, curve_points=compute_default_point_count(len(dataset.class_labels)))
    total_case_count = dataset.count_cases()
    dataset = dataset.apply_selection(dataset.get_valid_mask(options) if row_indices is None else row_indices)
    dataset = replace(dataset, groups=row_groups or dataset.groups)
    if not metrics and dataset.may_share_cases(options):  # A comparison checks all of its models together.
        raise shared_cases.create_undeclared_cases_error()

    rows = build_scored_rows(dataset.binarize_one_vs_rest(0), options, None)
    predictions = None if dataset.is_multilabel else dataset.predict_classes(options.direction, rows.weights)
    class_checks.check_metrics(dataset, predictions, options, metrics)
    # The sampling design of all classes, in the form that `ClassSample` describes.
    is_correct = predictions.true_labels == predictions.predicted_labels if predictions else np.zeros(len(dataset))
    scale = replace(rows.scale, sign=1.0)
    rows = replace(rows, labels=np.ones(len(dataset), np.bool_), scores=is_correct.astype(np.float64), scale=scale)
    design = MetricEstimator(rows.build_table(), options, None)
    grouped_design = GroupedMetricEstimator(design, rows, dataset.groups) if dataset.groups else None

    one_vs_rest = _evaluate_one_vs_rest(dataset, options, grouped_design)
    pooled = ClassSample(design.design.unit_sums, predictions, one_vs_rest.macro, design.confidence)
    estimator, fields = ClassEstimator(pooled, None), {}
    if grouped_design:
        is_listed = groups.are_groups_listed(grouped_design)
        sample = ClassSample(
            grouped_design.unit_sums, predictions, one_vs_rest.grouped_macro, design.confidence, has_estimates=is_listed
        )
        means = ClassMeanEstimator(pooled, ClassGroups(sample, grouped_design))
        estimator = ClassEstimator(pooled, means.groups) if options.groups_as == "slices" else means
        fields = _compute_group_fields(means)

    results = [replace(result, dropped=total_case_count - result.n) for result in one_vs_rest.results]
    if predictions:
        positions = np.argsort(dataset.sorted_class_indices).tolist()
        results = [
            replace(result, at_argmax=_build_argmax_point(predictions, position, rows, options))
            for result, position in zip(results, positions, strict=True)
        ]
        fields["confusion"] = design.table.scale.rescale_counts(
            predictions.confusion[np.ix_(positions, positions)]
        ).tolist()
    result = replace(_build_result(results, one_vs_rest, pooled, options), **fields)
    result = result if dataset.has_scores else _remove_ranking_metrics(result)
    result = requirements.evaluate_requirements(result, estimator, options) if options.require else result
    return MulticlassEvaluation(replace(result, methods=format_multiclass_methods(result, options)), estimator)


def compute_default_point_count(class_count: int) -> int:
    """Reduce the default `curve_points` so that the curves of many classes keep a bounded total size."""
    return max(_MIN_CURVE_POINT_COUNT, min(DEFAULT_CURVE_POINT_COUNT, _TOTAL_CURVE_POINT_COUNT // class_count))


def _evaluate_one_vs_rest(
    dataset: MulticlassDataset, options: EvaluationOptions, grouped_design: GroupedMetricEstimator | None
) -> _OneVsRestEvaluation:
    class_indices = range(len(dataset.class_labels))
    class_masks = [
        dataset.true_labels[index] == 1 if dataset.is_multilabel else dataset.true_labels == index
        for index in class_indices
    ]
    micro_accumulator = None
    if dataset.has_scores and options.is_selected("micro"):
        sign = -1.0 if options.direction == "lower" else 1.0
        positive_scores = np.concatenate(list(map(np.compress, class_masks, dataset.scores)))
        micro_accumulator = MicroAverageAccumulator(sign * positive_scores + 0.0)  # Adding 0.0 converts -0.0 to 0.0.
    class_accumulator = _ClassAverageAccumulator(dataset, class_masks)
    grouped_accumulators = {
        metric: GroupedMacroAccumulator(metric, grouped_design, has_estimates=groups.are_groups_listed(grouped_design))
        for metric in SUMMARY_METRICS
        if grouped_design
    }

    class_options = replace(options, require=())  # Requirements apply to the averages.
    results = []
    report_progress = progress.start_task("Classes", len(class_indices))
    # A bootstrap reports its progress too, so bootstrapped classes run sequentially.
    evaluations = concurrency.map_concurrently(
        lambda index: _evaluate_class(dataset.binarize_one_vs_rest(index), class_options, micro_accumulator),
        class_indices,
        0 if options.bootstrap else len(dataset),
    )
    for index, evaluation in enumerate(evaluations):
        results.append(evaluation.result)
        concurrency.run_concurrently(
            partial(class_accumulator.add_class, index, evaluation), evaluation.add_to_micro, len(dataset)
        )
        if evaluation.grouped:
            for accumulator in grouped_accumulators.values():
                accumulator.add_class(evaluation.grouped)
        report_progress(1)
    if not dataset.has_scores:
        return _OneVsRestEvaluation(results, {}, {}, {}, None)

    rows = evaluation.estimator.indexed_table.row_index  # All classes have the same weights and clusters.
    macro, weighted = class_accumulator.compute_averages(rows)
    averages = {"macro": [item.averages[0] for item in macro], "weighted": [item.averages[0] for item in weighted]}
    if (
        micro_accumulator
        and any(result.positives for result in results)
        and any(result.negatives for result in results)
    ):
        unit_fraction = max((item.estimate.unit_fractions.positive for item in averages["weighted"]), default=0.5)
        averages["micro"] = micro_accumulator.compute_averages(evaluation.estimator, unit_fraction)
    return _OneVsRestEvaluation(
        results,
        dict(zip(SUMMARY_METRICS, macro, strict=False)),
        {metric: accumulator.compute_average() for metric, accumulator in grouped_accumulators.items()},
        averages,
        class_accumulator.compute_one_vs_one_auc(),
    )


def _evaluate_class(
    dataset: BinaryDataset, options: EvaluationOptions, micro_accumulator: MicroAverageAccumulator | None
) -> _ClassEvaluation:
    model = evaluate.prepare_model(build_sample(dataset, options, with_row_index=True), options)
    [[replicates]] = bootstrap.run_bootstrap([[model.pooled]], options)
    result = evaluate.evaluate_prepared_model(model, replicates).result
    component = ClassComponent.from_estimator(model.pooled) if model.pooled.table.has_both_classes else None
    return _ClassEvaluation(
        ClassResult(label=dataset.labels.categories[-1], **vars(result)),
        model.pooled,
        model.grouped,
        component,
        component.bin_influence.take(component.row_bin_indices, axis=0) if component else None,
        micro_accumulator.prepare_class(model.pooled) if micro_accumulator else lambda: None,
    )


class _ClassAverageAccumulator:
    """Sums the per-row influence values of the classes that have an AUC, one class at a time."""

    def __init__(self, dataset: MulticlassDataset, class_masks: list[Bools]) -> None:
        self._true_labels = None if dataset.is_multilabel else dataset.true_labels.astype(np.intp)
        self._class_masks = class_masks
        self._components: dict[int, ClassComponent] = {}
        self._macro_influence, self._weighted_influence = np.zeros((2, len(dataset), len(SUMMARY_METRICS)))
        self._one_vs_one_aucs: list[float] = []
        self._class_weights: Any = None

    def add_class(self, class_index: int, evaluation: _ClassEvaluation) -> None:
        """Add one class. This overwrites ``evaluation.row_influence``."""
        component, influence = evaluation.component, evaluation.row_influence
        if component is None:
            return
        self._components[class_index] = replace(component, row_bin_indices=np.empty(0, np.intp))
        weights = evaluation.estimator.indexed_table.row_index.weights
        if self._true_labels is not None:
            if self._class_weights is None:
                self._class_weights = np.bincount(self._true_labels, weights, len(self._class_masks))
            is_other_class = (self._class_weights > 0) & (np.arange(len(self._class_weights)) != class_index)
            aucs = component.compute_one_vs_one_aucs(self._true_labels, weights, self._class_weights, influence[:, 0])
            self._one_vs_one_aucs.append(float(aucs[is_other_class].mean()))
        self._macro_influence += influence
        self._weighted_influence += np.multiply(influence, component.positive_weight, out=influence)

    def compute_averages(self, rows: RowIndex) -> tuple[list[ClassMetric], list[ClassMetric]]:
        """Compute the macro and the weighted average of each summary metric.

        For class values ``m_k`` with positive weights ``w_k``, they are ``mean(m_k)`` and ``sum(w_k m_k) / sum(w_k)``.
        """
        if not (components := list(self._components.values())):
            return [], []
        class_count = len(components)
        weights = np.array([component.positive_weight for component in components])
        values = np.array([[estimate.value for estimate in component.estimates] for component in components])
        # The weights are estimates too: a row of class k adds m_k minus the weighted average to its influence.
        for component, deviation in zip(components, values - np.average(values, axis=0, weights=weights), strict=True):
            positive_rows = np.flatnonzero(component.is_positive)
            for column, value in zip(self._weighted_influence.T, deviation, strict=True):
                column[positive_rows] += value
        return (
            class_averages.compute_class_averages(
                components, np.full(class_count, 1 / class_count), self._macro_influence / class_count, rows
            ),
            class_averages.compute_class_averages(
                components, weights / weights.sum(), self._weighted_influence / weights.sum(), rows
            ),
        )

    def compute_one_vs_one_auc(self) -> float | None:
        """Compute the mean AUC over all ordered pairs of classes (Hand and Till 2001). None for multilabel data."""
        return float(np.clip(np.mean(self._one_vs_one_aucs), 0, 1)) if self._one_vs_one_aucs else None


def _build_result(
    results: list[ClassResult], one_vs_rest: _OneVsRestEvaluation, pooled: ClassSample, options: EvaluationOptions
) -> ClassesResult:
    accuracy, log_loss = map(ClassEstimator(pooled, None).estimate_metric, (ACCURACY, LOG_LOSS))
    warnings, predictions = detect_multiclass_warnings(results), pooled.predictions
    probabilities = predictions.true_probabilities if predictions else None
    if probabilities is not None and (clipped_count := int(np.count_nonzero(probabilities < MIN_PROBABILITY))):
        warnings.append(create_warning("clipped_log_loss", count=clipped_count))
    return ClassesResult(
        kind="multiclass" if predictions else "multilabel",
        n=results[0].n,
        dropped=results[0].dropped,
        clusters=results[0].clusters,
        direction=options.direction,
        group=options.group,
        columns=results[0].columns,
        macro=_build_average("macro", one_vs_rest, pooled, accuracy),
        weighted=_build_average("weighted", one_vs_rest, pooled, accuracy),
        micro=_build_average("micro", one_vs_rest, pooled, accuracy),
        one_vs_one_auc=one_vs_rest.one_vs_one_auc,
        accuracy=accuracy.value,
        log_loss=log_loss.value,
        intervals={ACCURACY.name: accuracy.interval, LOG_LOSS.name: log_loss.interval},
        confusion=None,
        left_out=[result.label for result in results if result.auc is None],
        passed=None,
        requirements=None,
        warnings=warnings,
        methods="",
        classes=results,
    )


def _build_average(
    name: Literal["macro", "weighted", "micro"],
    one_vs_rest: _OneVsRestEvaluation,
    pooled: ClassSample,
    accuracy: IntervalEstimate,
) -> Average:
    """Build one type of average. The micro average of each rate, and the weighted recall, equal the accuracy."""

    def estimate_average(average: ClassAverage) -> IntervalEstimate:
        return IntervalEstimate(average.estimate.value, average.compute_interval(pooled.confidence))

    areas = one_vs_rest.averages.get(name, [])
    estimates = dict.fromkeys(SUMMARY_METRIC_NAMES, IntervalEstimate())
    estimates |= {average.estimate.metric.name: estimate_average(average) for average in areas}
    for rate in ARGMAX_RATES:
        if name == "micro" or (name, rate) == ("weighted", RECALL) or not pooled.predictions:
            estimates[rate.name] = accuracy
        else:
            estimates[rate.name] = estimate_average(pooled.compute_rate_average(rate, name).averages[0])
    auc = areas[0].estimate if areas else None
    return Average(
        auc_standard_error=(auc.variance.total + auc.additional_variance) ** 0.5 if auc and auc.variance else None,
        intervals={metric_name: estimate.interval for metric_name, estimate in estimates.items()},
        **{metric_name: estimate.value for metric_name, estimate in estimates.items()},
    )


def _build_argmax_point(
    predictions: ClassPredictions, label: int, rows: ScoredRows, options: EvaluationOptions
) -> Point:
    """Build the 2×2 table of one class against the rest. Without weights or clusters, its four counts suffice."""
    scale = replace(rows.scale, has_scores=False)
    if rows.weights is None and rows.clusters is None:
        matrix = predictions.confusion
        tp, true_total, predicted_total = matrix[label, label], matrix[label].sum(), matrix[:, label].sum()
        fp = predicted_total - tp
        counts = np.array([tp, true_total - tp, fp, len(rows.scores) - true_total - fp])
        rows = ScoredRows(np.arange(4) < 2, np.array([1.0, 0, 1, 0]), scale, counts=counts).select_rows(counts > 0)
    else:
        is_predicted = (predictions.predicted_labels == label).astype(np.float64)
        rows = replace(rows, labels=predictions.true_labels == label, scores=is_predicted, scale=scale)
    estimator = MetricEstimator(rows.build_table(), options, None)
    return build_point(estimator, Threshold(estimator.table.find_threshold_index(1.0), None))


def _compute_group_fields(means: ClassMeanEstimator) -> dict[str, Any]:
    """Compute the fields that a `ClassesResult` has only if the sample has groups."""
    sample, design = means.groups.sample, means.groups.design
    summaries, columns = {}, {metric.name: [None] * len(design.table) for metric in MULTICLASS_METRICS}
    for metric in MULTICLASS_METRICS:
        if class_metric := sample.get_metric(metric):
            values = class_metric.values
            summaries[metric.name] = groups.summarize_values(values[~np.isnan(values)], *means.estimate_metric(metric))
            columns[metric.name] = groups.convert_to_optional_floats(values)
    fields: dict[str, Any] = {"groups_as": design.options.groups_as, "group_summary": summaries}
    if sample.has_estimates:
        intervals = {metric.name: sample.compute_intervals(metric) for metric in (AUC, ACCURACY, F1, LOG_LOSS)}
        fields["groups"] = [
            ClassGroup(
                group=name,
                n=int(design.table.class_counts.positive[index]),
                intervals={metric_name: column[index] for metric_name, column in intervals.items()},
                **{metric_name: column[index] for metric_name, column in columns.items()},
            )
            for index, name in enumerate(design.group_names)
        ]
    return fields


def _remove_ranking_metrics(result: ClassesResult) -> ClassesResult:
    """Remove the one-vs-rest fields that require scores, and their warnings, from the result of predicted classes."""
    fields: dict[str, Any] = dict.fromkeys(_RANKING_FIELDS) | {"intervals": dict.fromkeys(SUMMARY_METRIC_NAMES)}
    classes = [
        replace(item, **fields, methods="", warnings=[w for w in item.warnings if w.code not in _RANKING_WARNINGS])
        for item in result.classes
    ]
    return replace(result, classes=classes, left_out=[], warnings=detect_multiclass_warnings(classes))

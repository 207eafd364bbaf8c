"""Detect the conditions that results and comparisons warn about. `tauroc.messages.warnings` has the wording."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, cast

from tauroc.data.datasets import Sample
from tauroc.inference.estimators import BinaryEstimator
from tauroc.inference.metric_estimator import GroupedMetricEstimator, MetricEstimator
from tauroc.messages import format_list, format_model_counts, format_names, format_pairs
from tauroc.messages.warnings import (
    WARNING_TEMPLATES,
    add_lower_models_hint,
    add_model_names,
    create_warning,
    format_degenerate_threshold,
    format_option_values,
)
from tauroc.metrics.confusion import ConfusionMatrix
from tauroc.metrics.thresholds import ThresholdCriterion, ThresholdSearch
from tauroc.results import ClassesResult, ClassResult, Result, ResultWarning, WarningCode
from tauroc_schemas.fields import Label
from tauroc_schemas.metrics import Metric
from tauroc_schemas.options import ComparisonOptions, EvaluationOptions

if TYPE_CHECKING:  # A single evaluation does not import the comparison modules.
    from tauroc.analysis.model_sets import EvaluatedModel
    from tauroc.analysis.noninferiority import NoninferiorityResult
    from tauroc.data.datasets import Dataset
    from tauroc.data.pairing import Pairing
    from tauroc.inference.differences import DifferencesByPair

_MIN_EFFECTIVE_CLASS_SIZE = 20
_FLAG_LIMIT_OPTIONS = ("max_flagged", "max_flag_rate")


def detect_result_warnings(
    sample: Sample, estimator: MetricEstimator, grouped: GroupedMetricEstimator | None = None
) -> list[ResultWarning]:
    """List the warnings of a binary result, followed by those from reading its input."""
    table, metadata = sample.table, sample.source_metadata
    if table.has_both_classes:
        warnings = [*_detect_score_warnings(sample, estimator), *_detect_small_classes(sample, estimator)]
    else:
        class_name = "positive" if table.positive_count else "negative"
        warnings = [create_warning("one_class", case_count=table.case_count, class_name=class_name)]
    if sample.cluster_count and metadata.clustered_by == "ids" and estimator.options.groups_as == "slices":
        warnings.append(create_warning("repeated_ids", row_count=sample.case_count, cluster_count=sample.cluster_count))
    warnings += _detect_threshold_selection_warnings(estimator)
    if grouped and grouped.short_follow_up_groups:
        warnings.append(create_warning("short_follow_up", groups=format_names(grouped.short_follow_up_groups)))
    if metadata.binned:
        warnings.append(create_warning("binned_scores"))
    return warnings + [ResultWarning(cast(WarningCode, code), message) for code, message in metadata.notes.items()]


def _detect_score_warnings(sample: Sample, estimator: MetricEstimator) -> Iterator[ResultWarning]:
    table = sample.table
    if estimator.auc < 0.5:
        extreme_scores = table.restore_score_sign(table.scores[[0, -1]])
        # Reversing the direction of confidence scores would give another wrong AUC.
        may_be_confidences = extreme_scores.min() >= 0.5 and extreme_scores.max() <= 1
        yield create_warning(
            "confidence_scores" if may_be_confidences else "auc_below_half",
            opposite="higher" if sample.direction == "lower" else "lower",
        )
    if len(table.scores) == 2:
        yield create_warning("hard_predictions" if table.scale.has_scores else "confusion_matrix")
    if estimator.auc in (0, 1) and estimator.auc_standard_error == 0:
        yield create_warning("perfect_separation")
    elif len(table.scores) == 1 and estimator.auc_standard_error == 0:
        yield create_warning("constant_scores")


def _detect_small_classes(sample: Sample, estimator: MetricEstimator) -> Iterator[ResultWarning]:
    sizes = estimator.design.sample_sizes
    units = "cases" if sum(sizes.unit_counts) == sample.table.case_count else "clusters"
    if not sizes.has_variance:
        yield create_warning("too_few_units", units=units)
    elif (min_size := min(sizes.effective_sample_sizes)) < _MIN_EFFECTIVE_CLASS_SIZE * (1 - 1e-9):
        units = units.removesuffix("s") if round(min_size) == 1 else units
        yield create_warning(
            "small_class_adjusted" if estimator.confidence.is_adjusted else "small_class_unadjusted",
            count=min_size,
            units=units if round(min_size) == min(sizes.unit_counts) else f"effective {units}",
        )


def _detect_threshold_selection_warnings(estimator: MetricEstimator) -> Iterator[ResultWarning]:
    options = estimator.options
    if ThresholdCriterion.from_options(options) is None or (search := estimator.searches.get("chosen")) is None:
        return
    constraints = _get_threshold_constraints(options)
    if search.best_threshold_index is None and not constraints:
        yield create_warning("undefined_objective", objective=search.criterion.objective)
    elif search.best_threshold_index is None:
        key = "no_guaranteed_threshold" if options.guarantee else "no_feasible_threshold"
        yield create_warning(key, constraints=format_option_values(constraints))
    elif search.best_threshold_index == 0 and any(constraints.get(name) for name in _FLAG_LIMIT_OPTIONS):
        yield create_warning("unspent_budget", constraints=format_option_values(constraints))
    yield from _detect_blocking_tie(search, constraints)


def _detect_blocking_tie(search: ThresholdSearch, constraints: Mapping[str, float]) -> Iterator[ResultWarning]:
    """Warn if only the negatives tied with the highest-scoring positives leave no feasible nonzero recall."""
    table, bounds = search.table, search.criterion.lower_bounds
    if table.tp[search.best_threshold_index or 0] or not table.scale.has_scores:
        return
    index = int(table.tp.searchsorted(0, "right"))
    tied = ConfusionMatrix.from_table(table, index, search.criterion.prevalence)
    is_tied_feasible, is_untied_feasible = (
        all(getattr(confusion, rate) >= bound for rate, bound in bounds.items())
        for confusion in (tied, tied.replace_positives(tied.tp, table.fp[index - 1]))
    )
    if is_untied_feasible and not is_tied_feasible:
        score, text = table.get_threshold(index), format_option_values(constraints)
        yield create_warning("tied_scores", constraints=text, score=score, recall=tied.recall, fpr=tied.fpr)


def _get_threshold_constraints(options: EvaluationOptions) -> dict[str, float]:
    names = ("min_precision", "min_recall", "min_specificity", *_FLAG_LIMIT_OPTIONS)
    values = {name: getattr(options, name) for name in names} | {"max_fpr": options.fpr_limit}
    return {name: value for name, value in values.items() if value is not None}


def detect_multiclass_warnings(results: Sequence[ClassResult]) -> list[ResultWarning]:
    """Summarize the warnings of the one-vs-rest results, with one warning per code."""
    labels_by_code: dict[WarningCode, list[Label]] = defaultdict(list)
    for result in results:
        for warning in result.warnings:
            labels_by_code[warning.code].append(result.label)
    warnings = []
    if empty_classes := labels_by_code.get("one_class"):
        warnings.append(create_warning("empty_classes", classes=format_names(empty_classes)))
    summarized_codes = {"one_class"}
    for code, labels in labels_by_code.items():
        if (key := f"class_{code}") in WARNING_TEMPLATES:
            warnings.append(create_warning(key, classes=format_names(labels)))
            summarized_codes.add(code)
    # Any other warning concerns the dataset, so it is the same for every class.
    return warnings + [warning for warning in results[0].warnings if warning.code not in summarized_codes]


def detect_comparison_warnings(
    pairing: "Pairing[Dataset]",
    models: "Sequence[EvaluatedModel]",
    pair_differences: "DifferencesByPair",
    outcomes: "Mapping[int, NoninferiorityResult]",
    compare_options: ComparisonOptions,
) -> list[ResultWarning]:
    """List the warnings of the models, then those of the pairs, and then those of the whole comparison."""
    names, metric = [model.name for model in pairing.models], compare_options.threshold_metric
    warnings = _merge_model_warnings(names, [model.result for model in models])
    if constant_pairs := [
        (names[a], names[b])
        for (a, b), difference in pair_differences.items()
        if difference.overall.variance == 0 and difference.overall.statistic is None
    ]:
        warnings.append(create_warning("constant_difference", pairs=format_pairs(constant_pairs)))
    if compare_options.paired is None and (unpaired_pairs := _find_possibly_paired_models(pairing, models)):
        warnings.append(create_warning("maybe_paired", pairs=format_pairs(unpaired_pairs)))
    if thresholds := list(_describe_degenerate_thresholds(names, models, metric)):
        warnings.append(create_warning("degenerate_thresholds", thresholds=format_list(thresholds)))
    if regrouped_names := [name for name, model in zip(names, models, strict=True) if model.is_regrouped]:
        warnings.append(create_warning("other_groups", models=format_names(regrouped_names)))
    if untested_groups := dict.fromkeys(group for outcome in outcomes.values() for group in outcome.untested_groups):
        warnings.append(create_warning("untested_groups", groups=format_names(untested_groups)))
    if unscored_counts := {
        name: count for index, name in enumerate(names) if (count := pairing.count_unscored_cases(index))
    }:
        warnings.append(create_warning("unscored_cases", counts=format_model_counts(unscored_counts)))
    if pairing.cross_set_pairs:
        warnings.append(create_warning("no_omnibus"))
    return warnings


def _merge_model_warnings(names: Sequence[str], results: Sequence[Result | ClassesResult]) -> list[ResultWarning]:
    """Merge equal warnings, and name their models unless they apply to all."""
    names_by_warning = defaultdict(list)
    for name, result in zip(names, results, strict=True):
        for warning in result.warnings:
            names_by_warning[warning].append(name)
    warnings = [
        warning if len(affected_names) == len(names) else add_model_names(warning, affected_names)
        for warning, affected_names in names_by_warning.items()
    ]
    reversed_directions = [
        result.direction
        for result in results
        if isinstance(result, Result) and result.auc is not None and result.auc < 0.5
    ]
    if len(reversed_directions) < len(results) and "higher" in reversed_directions:
        return [add_lower_models_hint(warning) if warning.code == "auc_below_half" else warning for warning in warnings]
    return warnings


def _find_possibly_paired_models(
    pairing: "Pairing[Dataset]", models: "Sequence[EvaluatedModel]"
) -> list[tuple[str, str]]:
    """Find the unpaired pairs with equal class sizes in which at least one model has no ids."""
    class_results = [
        model.result.classes if isinstance(model.result, ClassesResult) else [model.result] for model in models
    ]
    class_sizes = [sorted((result.positives, result.negatives) for result in results) for results in class_results]
    return [
        (pairing.models[a].name, pairing.models[b].name)
        for a, b in pairing.decisions
        if not pairing.are_paired(a, b)
        and class_sizes[a] == class_sizes[b]
        and any(pairing.models[index].data.ids is None for index in (a, b))
    ]


def _describe_degenerate_thresholds(
    names: Sequence[str], models: "Sequence[EvaluatedModel]", metric: Metric
) -> Iterator[str]:
    """Describe each degenerate threshold that was set explicitly or that `metric` uses."""
    for name, model in zip(names, models, strict=True):
        if not isinstance(model.estimator, BinaryEstimator):
            continue
        pooled = model.estimator.pooled
        table, threshold = pooled.table, pooled.threshold
        if threshold is None or threshold.value is None or not pooled.has_degenerate_threshold:
            continue
        if pooled.options.threshold is not None or model.estimator.uses_degenerate_threshold(metric):
            yield format_degenerate_threshold(
                name,
                threshold.value,
                table.case_count,
                predicts_positive=table.tp[threshold.index] > table.positive_total / 2,
                is_constant=threshold.index in (0, len(table.scores)),
            )

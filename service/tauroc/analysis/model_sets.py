"""Pair and evaluate the models of a comparison. This is its only step that depends on the type of the datasets."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tauroc.analysis import evaluate, model_options, multiclass, shared_cases
from tauroc.analysis.common_prevalence import select_common_prevalence
from tauroc.analysis.evaluate import PreparedModel
from tauroc.analysis.single_metric import check_metric_inputs
from tauroc.data import censoring, imputation, labels
from tauroc.data.datasets import BinaryDataset, Dataset, DatasetType, build_sample, build_scored_rows
from tauroc.data.groups import drop_empty_groups
from tauroc.data.model_input import ModelInput
from tauroc.data.multiclass import AnyDataset, MulticlassDataset
from tauroc.data.pairing import Pairing, is_same_partition
from tauroc.inference import bootstrap
from tauroc.inference.bootstrap import Replicates
from tauroc.inference.differences import PairwiseDifference
from tauroc.inference.estimators import Estimator, GroupMeanEstimator, create_binary_estimator
from tauroc.inference.metric_estimator import GroupedMetricEstimator, MetricEstimator
from tauroc.inference.operating_points import OperatingPoints
from tauroc.metrics.registry import standardize_metric
from tauroc.results import ClassesResult, Result
from tauroc.runtime import concurrency, progress
from tauroc_schemas.array_fields import Categorical
from tauroc_schemas.errors import TaurocError, create_field_error
from tauroc_schemas.message import Message
from tauroc_schemas.metrics import METRICS, RECALL, SPECIFICITY, Metric
from tauroc_schemas.options import ComparisonOptions, EvaluationOptions


@dataclass(frozen=True)
class EvaluatedModel:
    """`is_regrouped` is true if `estimator` has another model's groups, which differ from those in `result`."""

    result: Result | ClassesResult
    estimator: Estimator
    is_regrouped: bool = False


class EstimatorPair(NamedTuple):
    """A challenger and the baseline. `imputed_count` of the challenger's scores were imputed as the worst case."""

    challenger: Estimator
    baseline: Estimator
    is_paired: bool
    imputed_count: int = 0

    def estimate_difference(self, metric: Metric) -> PairwiseDifference:
        """Estimate ``challenger - baseline``."""
        if self.is_paired:
            return self.challenger.compare_paired([self.challenger, self.baseline], metric)[0, 1]
        return self.challenger.compare_unpaired(self.baseline, metric)


@dataclass(frozen=True)
class EvaluatedModels:
    """The models of a comparison, by their index in the request.

    Attributes
    ----------
    paired_sets : list of dict
        Sets of models that were evaluated on the same rows: first those that partition the models, and then one for
        each paired pair whose models are in different sets.
    impute_pair : callable
        Takes the indices of a challenger and the baseline, and returns None if their rows need no imputation.
    """

    pairing: Pairing[Dataset]
    paired_sets: list[dict[int, EvaluatedModel]]
    impute_pair: Callable[[int, int], EstimatorPair | None] = lambda _challenger, _baseline: None
    common_prevalence: float | None = None

    def resolve_metric(self, name: str) -> Metric:
        return standardize_metric(METRICS[name]) if self.common_prevalence else METRICS[name]

    def get_model_pair(self, a: int, b: int) -> tuple[EvaluatedModel, EvaluatedModel]:
        """Get two models as they were evaluated together, or in their first sets if they are unpaired."""
        models = next((members for members in self.paired_sets if a in members and b in members), self.list_models())
        return models[a], models[b]

    def list_models(self) -> list[EvaluatedModel]:
        """List each model as it was evaluated in its first set."""
        by_index = {index: model for members in reversed(self.paired_sets) for index, model in members.items()}
        return [by_index[index] for index in sorted(by_index)]


def evaluate_models(
    models: Sequence[ModelInput[Dataset]],
    options: EvaluationOptions,
    compare_options: ComparisonOptions,
    baseline: int | None,
) -> EvaluatedModels:
    """Pair the models, whose options are final, and evaluate each on the rows that its set shares."""
    metrics = list(compare_options.margin_by_metric)
    pairing: Pairing[Any] = Pairing(models, compare_options.paired, allow_partial_overlap=options.missing == "drop")
    model_options.check_baseline_pairing(pairing, baseline)
    if prevalence := select_common_prevalence(pairing, metrics, baseline):
        pairing.models = [
            replace(model, options=model.options.replace_values(prevalence=prevalence)) for model in models
        ]
    if isinstance(models[0].data, BinaryDataset):
        return replace(_evaluate_binary_models(pairing, options, metrics, baseline), common_prevalence=prevalence)
    if baseline is not None:
        _check_no_imputation(pairing, baseline)
    index_sets = pairing.paired_model_sets + pairing.cross_set_pairs
    return EvaluatedModels(pairing, _evaluate_multiclass_sets(pairing, index_sets, metrics, baseline))


def create_model_estimator(model: ModelInput[AnyDataset], row_indices: Any, metric: Metric) -> Estimator:
    """Create and validate one model's estimator on `row_indices`, without the fields of a binary result."""
    shared_cases.check_declaration([model])
    if isinstance(model.data, BinaryDataset):
        member = _prepare_member(model, model.data, row_indices, None, is_paired=True)
        _check_metric(model.name, member.model.pooled, member.tested_groups, metric)
        return create_binary_estimator(OperatingPoints(member.model.pooled), member.tested_groups)
    return _evaluate_multiclass_member(model, model.data, row_indices, None, [metric]).estimator


class _PreparedMember(NamedTuple):
    """A model of a paired set, with the groups in which the set is tested."""

    model: PreparedModel
    tested_groups: GroupedMetricEstimator | None
    is_regrouped: bool


def _evaluate_binary_models(
    pairing: Pairing[BinaryDataset], options: EvaluationOptions, metrics: Sequence[Metric], baseline: int | None
) -> EvaluatedModels:
    index_sets = pairing.paired_model_sets + pairing.cross_set_pairs
    report_progress = progress.start_task("Ranking", sum(map(len, index_sets)))
    prepared_sets = [_prepare_set(pairing, indices, metrics, baseline, report_progress) for indices in index_sets]
    replicate_sets = bootstrap.run_bootstrap(
        [[member.model.pooled for member in members] for members in prepared_sets], options
    )
    paired_sets = []
    for indices, members, replicates in zip(index_sets, prepared_sets, replicate_sets, strict=True):
        score_count = len(members[0].model.pooled.table.scores)
        evaluated = concurrency.map_concurrently(
            lambda arguments: _evaluate_member(*arguments), zip(members, replicates, strict=True), score_count
        )
        paired_sets.append(dict(zip(indices, evaluated, strict=True)))
    thresholds = {
        index: member.model.pooled.threshold.value
        for indices, members in zip(pairing.paired_model_sets, prepared_sets, strict=False)
        for index, member in zip(indices, members, strict=True)
        if member.model.pooled.threshold
    }
    return EvaluatedModels(pairing, paired_sets, partial(_impute_pair, pairing, thresholds))


def _prepare_set(
    pairing: Pairing[BinaryDataset],
    indices: list[int],
    metrics: Sequence[Metric],
    baseline: int | None,
    report_progress: progress.ProgressCallback,
) -> list[_PreparedMember]:
    """Align the rows of one set of paired models, and create and validate their estimators."""
    aligned, tested_groups = _align_set(pairing, indices, baseline)

    def prepare_and_check(index: int) -> _PreparedMember:
        model = pairing.models[index]
        member = _prepare_member(model, *aligned[index], tested_groups, is_paired=len(indices) > 1)
        for metric in metrics:
            _check_metric(model.name, member.model.pooled, member.tested_groups, metric)
        return member

    members = []
    for member in concurrency.map_concurrently(prepare_and_check, indices, len(aligned[indices[0]][0])):
        members.append(member)
        report_progress(1)
    return members


def _prepare_member(
    model: ModelInput[Dataset],
    dataset: BinaryDataset,
    row_indices: Any,
    tested_groups: Categorical | None,
    *,
    is_paired: bool,
) -> _PreparedMember:
    options = model.options
    sample = build_sample(dataset, options, row_indices, with_row_index=is_paired)
    if not sample.table.has_both_classes:
        raise _create_one_class_error(model.name)
    prepared = evaluate.prepare_model(sample, options, requires_groups=not tested_groups)
    if tested_groups is None or (sample.grouped_rows and _are_groups_equal(sample.grouped_rows[1], tested_groups)):
        return _PreparedMember(prepared, prepared.grouped, is_regrouped=False)
    is_regrouped = _check_regrouping(model, sample.grouped_rows[1] if sample.grouped_rows else None, tested_groups)
    grouped = GroupedMetricEstimator(prepared.pooled, build_scored_rows(dataset, options, row_indices), tested_groups)
    return _PreparedMember(prepared, grouped, is_regrouped)


def _check_regrouping(model: ModelInput[Dataset], groups: Categorical | None, tested_groups: Categorical) -> bool:
    """Return whether `tested_groups` differ from the model's own `groups`, which only stored slices may."""
    is_regrouped = groups is not None and not _are_partitions_equal(groups, tested_groups)
    if is_regrouped and (model.id is None or model.options.groups_as != "slices"):
        message = Message(
            "The groups of model {model!q} differ from those of the paired models. "
            "Use the same groups for all models, or pass this model without groups.",
            model=model.name,
        )
        raise TaurocError("cannot_pair", message)
    return is_regrouped


def _create_one_class_error(name: str) -> TaurocError:
    message = Message("A comparison requires cases of at least two classes, but model {name!q} has one.", name=name)
    return TaurocError("invalid_labels", message)


def _evaluate_member(member: _PreparedMember, replicates: Replicates | None) -> EvaluatedModel:
    evaluated = evaluate.evaluate_prepared_model(member.model, replicates)
    estimator = create_binary_estimator(evaluated.points, member.tested_groups)
    return EvaluatedModel(evaluated.result, estimator, member.is_regrouped)


def _impute_pair(
    pairing: Pairing[BinaryDataset], thresholds: dict[int, float | None], challenger: int, baseline: int
) -> EstimatorPair | None:
    """Evaluate both models again on the baseline's cases, so that omitting difficult cases favors neither."""
    pairing = pairing.resolve_gate_pairing(challenger, baseline)
    imputation.check_same_dataset(pairing, challenger, baseline)
    if not pairing.has_excluded_cases and not imputation.has_different_weights(pairing, challenger, baseline):
        return None
    is_paired = pairing.are_paired(challenger, baseline)
    *rows_per_model, imputed_count = imputation.impute_worst_case_scores(pairing, challenger, baseline)
    groups_per_model = imputation.get_gate_groups(pairing, challenger, baseline)
    estimators = []
    for index, rows, groups in zip((challenger, baseline), rows_per_model, groups_per_model, strict=True):
        pooled = MetricEstimator(
            censoring.build_pooled_table(rows, with_row_index=is_paired),
            pairing.models[index].options,
            thresholds.get(index),
        )
        grouped = GroupedMetricEstimator(pooled, rows, groups) if groups else None
        estimators.append(create_binary_estimator(OperatingPoints(pooled), grouped))
    return EstimatorPair(estimators[0], estimators[1], is_paired, imputed_count)


def _align_set(
    pairing: Pairing[DatasetType], indices: list[int], baseline: int | None
) -> tuple[dict[int, tuple[DatasetType, Any]], Categorical | None]:
    """Align paired models, and select the groups of the baseline, or else of the first model that has groups."""
    aligned = dict(zip(indices, pairing.align_datasets(indices), strict=True))
    shared_cases.check_declaration([pairing.models[index] for index in indices])
    if not (grouped_indices := [index for index, (dataset, _) in aligned.items() if dataset.groups]):
        return aligned, None
    dataset, row_indices = aligned[baseline if baseline in grouped_indices else grouped_indices[0]]
    return aligned, dataset.select_groups(row_indices)


def _are_groups_equal(first: Categorical, second: Categorical) -> bool:
    return first is second or (first.categories == second.categories and np.array_equal(first.codes, second.codes))


def _are_partitions_equal(first: Categorical, second: Categorical) -> bool:
    """Whether the groups contain the same rows, regardless of their names."""
    return is_same_partition(drop_empty_groups(first)[0], drop_empty_groups(second)[0])


def _check_metric(name: str, pooled: MetricEstimator, grouped: GroupedMetricEstimator | None, metric: Metric) -> None:
    """Raise `TaurocError` if `metric` is undefined or uninformative for the model called `name`."""

    def create_error(
        template: str, option: str = "metric", code: str = "invalid_input", **parameters: Any
    ) -> TaurocError:
        return create_field_error(option, Message(template, metric=metric.name, model=name, **parameters), code)

    check_metric_inputs(name, pooled, metric, "thresholds")
    search = pooled.searches.get("chosen")
    if search and metric.name in search.criterion.lower_bounds and metric.name != search.criterion.objective:
        raise create_error(
            "{@metric:{metric}} cannot distinguish the models, because {constraint!o} gives each about the same "
            "{metric}. Set another rate, such as {@metric:{suggestion}}.",
            constraint=f"min_{metric.name}",
            suggestion=(SPECIFICITY if metric.required_classes == "positive" else RECALL).name,
        )
    if (
        search
        and metric.requires_threshold
        and pooled.table.scale.has_scores
        and search.criterion.objective not in (metric.name, RECALL.name, SPECIFICITY.name)
    ):
        # The optimum is flat, so the position of the threshold, and with it every other rate, is mostly noise.
        raise create_error(
            "{@metric:{metric}} cannot be compared at the threshold that optimizes {objective} for model {model!q}, "
            "because that threshold varies too much between samples. Replace that criterion: compare by "
            "{@metric:recall} with {@min_specificity}, at fixed {@thresholds}, or by {@metric:f1} with {@maximize:f1}.",
            objective=search.criterion.objective,
        )
    if metric.upper_bound == math.inf and math.isinf(pooled.get_estimate(metric).value):
        raise create_error(
            "{@metric:{metric}} is infinite for model {model!q}, because a positive case has score 0 or a negative "
            "case has score 1. Set {@metric:brier_score}, or clip the scores."
        )
    estimator = create_binary_estimator(OperatingPoints(pooled), grouped)
    if isinstance(estimator, GroupMeanEstimator) and math.isnan(estimator.compute_ranking_value(metric)):
        raise create_error(
            "Model {model!q} has no mean over the groups, because no group has the classes that {@metric:{metric}} "
            "requires.",
            "groups_as",
            "invalid_labels",
        )


def _check_no_imputation(pairing: Pairing[MulticlassDataset], baseline: int) -> None:
    indices = range(len(pairing.models))
    candidates = (pairing.resolve_gate_pairing(index, baseline) for index in indices if index != baseline)
    if any(item.has_excluded_cases and any(map(item.count_unscored_cases, indices)) for item in (pairing, *candidates)):
        message = Message(
            "A multiclass comparison with {@baseline} requires every model to score every case, but scores are "
            "missing. Score every case, or set {@positive_label}, which imputes missing scores as the worst case."
        )
        raise TaurocError("missing_values", message)


def _evaluate_multiclass_sets(
    pairing: Pairing[MulticlassDataset], index_sets: list[list[int]], metrics: Sequence[Metric], baseline: int | None
) -> list[dict[int, EvaluatedModel]]:
    paired_sets = []
    for indices in index_sets:
        aligned, tested_groups = _align_set(pairing, indices, baseline)
        first_labels = _get_comparable_labels(*aligned[indices[0]])
        for index in indices[1:]:
            if not np.array_equal(first_labels, _get_comparable_labels(*aligned[index])):
                message = Message(
                    "Models {a!q} and {b!q} have different labels for some paired cases. "
                    "If ids repeat, store the rows of both in the same order.",
                    a=pairing.models[indices[0]].name,
                    b=pairing.models[index].name,
                )
                raise TaurocError("cannot_pair", message)
        paired_sets.append(
            {i: _evaluate_multiclass_member(pairing.models[i], *aligned[i], tested_groups, metrics) for i in indices}
        )
    results = (model.result for members in paired_sets for model in members.values())
    if len({_get_present_classes(result) for result in results if isinstance(result, ClassesResult)}) > 1:
        message = Message(
            "The samples have cases of different classes, so their metrics are not comparable. "
            "Set {@positive_label} to compare one class against the rest."
        )
        raise TaurocError("cannot_pair", message)
    return paired_sets


def _evaluate_multiclass_member(
    model: ModelInput[Dataset],
    dataset: MulticlassDataset,
    row_indices: Any,
    tested_groups: Categorical | None,
    metrics: Sequence[Metric],
) -> EvaluatedModel:
    groups = dataset.groups and dataset.select_groups(row_indices)
    is_regrouped = tested_groups is not None and _check_regrouping(model, groups, tested_groups)
    result, estimator = multiclass.evaluate_multiclass(dataset, model.options, row_indices, tested_groups, metrics)
    if not _get_present_classes(result):
        raise _create_one_class_error(model.name)
    if any(math.isnan(estimator.compute_ranking_value(metric)) for metric in metrics):
        message = Message("Model {model!q} has no mean over the groups, because each has one class.", model=model.name)
        raise create_field_error("groups_as", message, "invalid_labels")
    return EvaluatedModel(result, estimator, is_regrouped)


def _get_present_classes(result: ClassesResult) -> frozenset[Any]:
    return frozenset(labels.get_label_key(item.label) for item in result.classes if item.positives and item.negatives)


def _get_comparable_labels(dataset: MulticlassDataset, row_indices: Any) -> Any:
    """Get the true labels with the classes in sorted order, which is the same for every model."""
    true_labels = dataset.true_labels if row_indices is None else dataset.true_labels[..., row_indices]
    if dataset.is_multilabel:
        return true_labels[dataset.sorted_class_indices]
    return np.argsort(dataset.sorted_class_indices).take(true_labels)

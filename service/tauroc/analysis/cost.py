"""Estimate the memory and time of a request from the shape of its data, and check it against the limits.

A caller measures the shape, checks the limits and estimates the cost before it starts the computation, which has no
knowledge of any of them. The constants are upper bounds, which tests/server/test_memory.py verifies.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tauroc.analysis.model_options import resolve_model_options
from tauroc.analysis.multiclass import compute_default_point_count
from tauroc.data.datasets import BinaryDataset, Dataset, Sample
from tauroc.data.model_input import ModelInput
from tauroc.data.multiclass import AnyDataset, MulticlassDataset, select_subset
from tauroc.data.numerics import Floats
from tauroc.data.pairing import Pairing
from tauroc.inference.bootstrap import DRAWS_PER_BATCH, DRAWS_PER_BIN
from tauroc_schemas import limits
from tauroc_schemas.errors import TaurocError
from tauroc_schemas.message import Message
from tauroc_schemas.options import DEFAULT_CURVE_POINT_COUNT, ComparisonOptions, EvaluationOptions

_BYTES_PER_ROW = 90  # the count table and the metrics computed from it
_BYTES_PER_TIMED_ROW, _BYTES_PER_CACHED_TIMED_ROW = 400, 200  # the censoring distribution and the concordance index
_BYTES_PER_GROUPED_ROW, _BYTES_PER_FINGERPRINTED_ROW = 250, 120
_BYTES_PER_SLICE, _SECONDS_PER_SLICE = 6000, 6e-5
_BYTES_PER_CURVE_POINT, _BYTES_PER_TABLE_ROW = 400, 700
_BYTES_PER_FITTED_SCORE, _FITTED_SCORES_PER_SECOND = 200, 3e6  # calibration and the binormal fit
_CALIBRATION_PASS_COUNT, _ROWS_PER_PASS_SECOND = 25, 5e7
_BYTES_PER_CLASS_SCORE, _BYTES_PER_MULTICLASS_ROW, _CLASS_SCORES_PER_SECOND = 16, 700, 1e7
_BYTES_PER_CLASS, _SECONDS_PER_CLASS, _BYTES_PER_CONFUSION_CELL = 60_000, 1e-3, 40
_BYTES_PER_PAIR, _SECONDS_PER_PAIR = 5000, 2e-4
_BYTES_PER_REPLICATE, _BYTES_PER_DRAW, _DRAWS_PER_SECOND = 100, 40, 3e7
_THREAD_COUNT = 2  # the number of models, classes or bootstrap batches in progress at once


@dataclass(frozen=True)
class Cost:
    """Peak memory in bytes, and CPU time.

    `stored_memory_bytes` is additional to `memory_bytes`. It is the part that evaluates stored data again, to which
    a server applies a relaxed limit so that whatever it has stored stays readable.
    """

    memory_bytes: int = 0
    seconds: float = 0.0
    stored_memory_bytes: int = 0

    def relax_memory_limit(self) -> "Cost":
        return Cost(0, self.seconds, self.memory_bytes + self.stored_memory_bytes)


@dataclass(frozen=True)
class ModelShape:
    """The sizes of one model's data.

    Attributes
    ----------
    score_counts : sequence of int
        Number of distinct scores in each column: one for binary data, or one per class. Counting needs a sort, so it
        is `row_count` unless the options make the cost depend on it.
    sorting_bytes, cached_bytes : int
        Memory for building the count table of a binary dataset, or for evaluating one that is already built.
    """

    row_count: int
    score_counts: Sequence[int]
    is_multiclass: bool
    is_clustered: bool  # or censored: a confusion matrix then takes a pass over the rows
    is_grouped: bool
    slice_count: int
    sorting_bytes: int = 0
    cached_bytes: int = 0


@dataclass(frozen=True)
class DataShape:
    """The sizes of a request's data.

    Attributes
    ----------
    models : sequence of ModelShape
        One entry per evaluation of a model. A model is evaluated again for each pair outside its paired set.
    draw_counts : sequence of int
        Draws per resample of each bootstrap: one per class or per set of paired models.
    bootstrap_case_count : int
        The multiplier of `bootstrap` in the product that `max_bootstrap_work` limits.
    """

    models: Sequence[ModelShape]
    draw_counts: Sequence[int] = ()
    bootstrap_case_count: int = 0
    pair_count: int = 0


def check_evaluation_limits(data: AnyDataset, options: EvaluationOptions) -> None:
    check_limits(measure_evaluation_shape(data, options), options)


def check_comparison_limits(
    models: Sequence[ModelInput[AnyDataset]], options: EvaluationOptions, comparison_options: ComparisonOptions
) -> None:
    check_limits(measure_comparison_shape(models, options, comparison_options), options)


def check_limits(shape: DataShape, options: EvaluationOptions) -> None:
    """Raise `TaurocError` with code ``limit_exceeded`` if `shape` exceeds `max_groups` or `max_bootstrap_work`."""
    for model in shape.models:
        if model.is_multiclass:
            limits.check_limit("max_groups", len(model.score_counts) * model.slice_count, "groups (classes × groups)")
            continue
        try:
            limits.check_limit("max_groups", model.slice_count, "groups")
        except TaurocError as error:
            message = Message("{reason} If the groups are users, set {@groups_as:random}.", reason=error.hint)
            raise TaurocError(error.code, message) from None
    _check_bootstrap_work(options, shape.bootstrap_case_count)


def _check_bootstrap_work(options: EvaluationOptions, case_count: int) -> None:
    work = options.bootstrap * case_count
    limits.check_limit("max_bootstrap_work", work, "bootstrap draws (resamples × cases × models)")


def estimate_cost(shape: DataShape, options: EvaluationOptions) -> Cost:
    """Estimate the cost of an evaluation or a comparison.

    Memory that is held until the response is built is summed over models and classes. Memory that one of them frees
    before the next starts counts only for the largest that can be in progress at once.
    """
    retained_bytes, seconds = shape.pair_count * _BYTES_PER_PAIR, shape.pair_count * _SECONDS_PER_PAIR
    temporary_bytes: list[int] = []
    is_fitted, pass_count = _requires_fit(options), len(options.cut_points)
    pass_count += _CALIBRATION_PASS_COUNT * ("calibration" in options.include)
    for model in shape.models:
        column_count, point_count = len(model.score_counts), _get_max_point_count(model, options)
        grouped_bytes = model.is_grouped * model.row_count * _BYTES_PER_GROUPED_ROW
        if model.is_multiclass:
            retained_bytes += model.row_count * (column_count * _BYTES_PER_CLASS_SCORE + _BYTES_PER_MULTICLASS_ROW)
            retained_bytes += column_count * (_BYTES_PER_CLASS + column_count * _BYTES_PER_CONFUSION_CELL)
            seconds += column_count * (model.row_count / _CLASS_SCORES_PER_SECOND + _SECONDS_PER_CLASS)
        else:
            retained_bytes += model.sorting_bytes + grouped_bytes
        for score_count in model.score_counts:
            retained_bytes += int(min(score_count + 1, point_count)) * _BYTES_PER_CURVE_POINT
            retained_bytes += model.slice_count * _BYTES_PER_SLICE
            temporary_bytes.append(
                model.is_multiclass * grouped_bytes + is_fitted * score_count * _BYTES_PER_FITTED_SCORE
            )
            seconds += model.slice_count * _SECONDS_PER_SLICE + is_fitted * score_count / _FITTED_SCORES_PER_SECOND
            seconds += model.is_clustered * pass_count * model.row_count / _ROWS_PER_PASS_SECOND

    # Each pair is also compared within every group. A slice of a pair costs half as much as a slice of a model.
    pair_slice_count = shape.pair_count * max(model.slice_count for model in shape.models) // 2
    grouped_row_count = max(model.is_grouped * model.row_count for model in shape.models)
    seconds += pair_slice_count * _SECONDS_PER_SLICE + shape.pair_count * grouped_row_count / _ROWS_PER_PASS_SECOND
    retained_bytes += pair_slice_count * _BYTES_PER_SLICE

    peak_bytes = retained_bytes + sum(sorted(temporary_bytes)[-_THREAD_COUNT:])
    return Cost(
        peak_bytes + _estimate_bootstrap_bytes(shape, options.bootstrap),
        seconds + options.bootstrap * sum(shape.draw_counts) / _DRAWS_PER_SECOND,
        sum(model.cached_bytes for model in shape.models),
    )


def estimate_leaderboard_cost(model: ModelInput[AnyDataset], model_count: int) -> Cost:
    """Estimate the memory for `model` beside the best model and the result, and the time for all models."""
    shape = _measure_dataset(model.data, model.options)
    pair_cost = estimate_cost(DataShape([shape, shape], pair_count=1), model.options)
    seconds = pair_cost.seconds + shape.row_count / _CLASS_SCORES_PER_SECOND
    memory_bytes = pair_cost.memory_bytes + shape.row_count * _BYTES_PER_FINGERPRINTED_ROW
    return Cost(memory_bytes + model_count * _BYTES_PER_PAIR, model_count * seconds).relax_memory_limit()


def estimate_curve_cost(sample: Sample, options: EvaluationOptions) -> Cost:
    point_count = len(sample.table.tp)
    if isinstance(options.curve_points, int):
        point_count = min(point_count, options.curve_points)
    return Cost(point_count * _BYTES_PER_CURVE_POINT)


def estimate_threshold_table_cost(sample: Sample) -> Cost:
    return Cost(len(sample.table.scores) * _BYTES_PER_TABLE_ROW)


def estimate_sorting_bytes(data: BinaryDataset) -> int:
    """Estimate the memory for building the count table of `data` and computing its default result."""
    row_bytes = _BYTES_PER_ROW * (1 if data.has_only_labels_and_scores and data.counts is None else 2)
    return len(data) * (row_bytes + (data.times is not None) * _BYTES_PER_TIMED_ROW)


def estimate_sample_bytes(sample: Sample) -> int:
    """Estimate the memory that `sample` itself holds."""
    table, row_index = sample.table, sample.indexed_table.row_index
    has_score_indices = row_index.weights is not None or row_index.clusters is not None
    row_bytes = (32 if has_score_indices else 9) + (32 if sample.grouped_rows else 0)
    row_bytes += _BYTES_PER_CACHED_TIMED_ROW if sample.follow_up_rows else 0
    return 4096 + len(table.tp) * (72 if table.squared_weight_sums else 24) + len(row_index.labels) * row_bytes


def _estimate_bootstrap_bytes(shape: DataShape, resample_count: int) -> int:
    """Bootstraps run one at a time. Binary models keep their replicates, but each class frees its own."""
    draws_in_memory = (
        draw_count * min(resample_count, _THREAD_COUNT * max(1, DRAWS_PER_BATCH // draw_count))
        for draw_count in shape.draw_counts
        if draw_count
    )
    model_count = sum(not model.is_multiclass for model in shape.models) or 1
    return resample_count * model_count * _BYTES_PER_REPLICATE + max(draws_in_memory, default=0) * _BYTES_PER_DRAW


def _requires_fit(options: EvaluationOptions) -> bool:
    return not {"calibration", "binormal", "equal_error_rate"}.isdisjoint(options.include)


def _get_max_point_count(model: ModelShape, options: EvaluationOptions) -> float:
    if isinstance(options.curve_points, str):
        return math.inf
    if model.is_multiclass and options.curve_points == DEFAULT_CURVE_POINT_COUNT:
        return compute_default_point_count(len(model.score_counts))
    return options.curve_points


def measure_evaluation_shape(data: AnyDataset | Sample, options: EvaluationOptions) -> DataShape:
    if isinstance(data, Sample):
        draw_count = _count_sample_draws(data) if options.bootstrap else 0
        return DataShape([_measure_sample(data, options)], [draw_count], draw_count)
    data = select_subset(data, options)
    draw_counts = _count_draws(data, options) if options.bootstrap else []
    return DataShape([_measure_dataset(data, options)], draw_counts, _count_bootstrap_cases(data, draw_counts))


def measure_comparison_shape(
    models: Sequence[ModelInput[AnyDataset]], options: EvaluationOptions, comparison_options: ComparisonOptions
) -> DataShape:
    """Measure a comparison, after checking the limits that bound the cost of measuring it."""
    limits.check_limit("max_models", len(models), "models")
    models = resolve_model_options(models, options, comparison_options)
    if comparison_options.paired is not False and any(model.id is None for model in models):
        _check_bootstrap_work(options, sum(len(model.data) for model in models))
    shapes = [_measure_dataset(model.data, model.options) for model in models]
    pair_count = math.comb(len(models), 2) * len(comparison_options.margin_by_metric)
    draw_counts: list[int] = []
    case_count = 0
    if any(shape.is_multiclass for shape in shapes):
        for model in models if options.bootstrap else ():
            class_draw_counts = _count_draws(model.data, model.options)
            draw_counts += class_draw_counts
            case_count = max(case_count, _count_bootstrap_cases(model.data, class_draw_counts))
        return DataShape(shapes, draw_counts, case_count, pair_count)

    index_sets = _list_paired_sets(models, options, comparison_options)
    if options.bootstrap:
        draw_counts = [_count_paired_draws([models[index] for index in indices]) for indices in index_sets]
    evaluated_shapes = [shapes[index] for indices in index_sets for index in indices]
    return DataShape(evaluated_shapes, draw_counts, sum(draw_counts), pair_count)


def _list_paired_sets(
    models: Sequence[ModelInput[AnyDataset]], options: EvaluationOptions, comparison_options: ComparisonOptions
) -> list[list[int]]:
    """List the sets of model indices that are evaluated together. Pairing is skipped if it cannot change the cost."""
    allow_partial_overlap = options.missing == "drop"
    may_have_cross_set_pairs = (
        len(models) > 2
        and any(model.id is not None for model in models)
        and (allow_partial_overlap or any(model.data.ids is None for model in models))
    )
    if not options.bootstrap and not may_have_cross_set_pairs:
        return [list(range(len(models)))]
    pairing = Pairing(models, comparison_options.paired, allow_partial_overlap=allow_partial_overlap)
    return pairing.paired_model_sets + pairing.cross_set_pairs


def _measure_sample(sample: Sample, options: EvaluationOptions) -> ModelShape:
    row_index, groups = sample.indexed_table.row_index, sample.grouped_rows[1] if sample.grouped_rows else None
    return ModelShape(
        len(row_index.labels),
        [len(sample.table.scores)],
        is_multiclass=False,
        is_clustered=row_index.clusters is not None or row_index.censoring is not None,
        is_grouped=groups is not None,
        slice_count=len(groups.categories) if groups is not None and options.groups_as == "slices" else 0,
        cached_bytes=3 * estimate_sample_bytes(sample),
    )


def _measure_dataset(data: AnyDataset, options: EvaluationOptions) -> ModelShape:
    columns = [data.scores] if isinstance(data, BinaryDataset) else data.scores
    depends_on_score_count = _requires_fit(options) or options.curve_points not in (0, DEFAULT_CURVE_POINT_COUNT)
    return ModelShape(
        len(data),
        [_count_distinct_scores(scores) if depends_on_score_count else len(data) for scores in columns],
        is_multiclass=isinstance(data, MulticlassDataset),
        is_clustered=data.clusters is not None or data.times is not None,
        is_grouped=data.groups is not None,
        slice_count=len(data.groups.categories) if data.groups is not None and options.groups_as == "slices" else 0,
        sorting_bytes=estimate_sorting_bytes(data) if isinstance(data, BinaryDataset) else 0,
    )


def _count_distinct_scores(scores: Floats) -> int:
    sorted_scores = np.sort(scores)  # NaN sorts last, and is not greater than any score
    return int(np.count_nonzero(sorted_scores[1:] > sorted_scores[:-1])) + bool(len(scores))


def _count_bootstrap_cases(data: AnyDataset, draw_counts: Sequence[int]) -> int:
    score_count = len(data) * len(data.class_labels) if isinstance(data, MulticlassDataset) else 0
    return max([score_count, *draw_counts])


def _count_draws(data: AnyDataset, options: EvaluationOptions) -> list[int]:
    """Count the draws per resample for an unpaired model, or for each of its classes."""
    data = _select_valid_rows(data, options)
    class_count = len(data.class_labels) if isinstance(data, MulticlassDataset) else 1
    if data.times is not None:
        return [2 * len(data)]
    if (cluster_count := _count_clusters(data)) or (data.weights is not None and len(np.unique(data.weights)) > 1):
        return [len(data) + cluster_count] * class_count
    case_count, draw_counts = data.count_cases(), []
    for class_index in range(class_count):
        binary = data.binarize_one_vs_rest(class_index) if isinstance(data, MulticlassDataset) else data
        is_positive = binary.get_positive_mask(options.positive_label)
        positive_count = int(is_positive.sum() if data.counts is None else data.counts[is_positive].sum())
        positive_score_count = _count_distinct_scores(binary.scores[is_positive])
        has_ties = _count_distinct_scores(binary.scores) < case_count
        draw_counts.append(
            _count_binned_draws(positive_count, case_count - positive_count, positive_score_count, has_ties=has_ties)
        )
    return draw_counts


def _count_paired_draws(models: Sequence[ModelInput[AnyDataset]]) -> int:
    """Count the draws per resample for models that share their cases, which are then drawn one by one."""
    if len(models) == 1:
        return sum(_count_draws(models[0].data, models[0].options))
    row_count = len(models[0].data)
    cluster_count = 0
    for model in models:
        data = _select_valid_rows(model.data, model.options)
        row_count, cluster_count = min(row_count, len(data)), cluster_count or _count_clusters(data)
    return row_count * len(models) + cluster_count


def _count_sample_draws(sample: Sample) -> int:
    table, row_index = sample.table, sample.indexed_table.row_index
    if sample.follow_up_rows:
        return 2 * sample.case_count
    if row_index.clusters is not None or row_index.weights is not None:
        return table.case_count + (0 if row_index.clusters is None else row_index.clusters.count)
    positive_score_count = int(np.count_nonzero(table.tp[1:] != table.tp[:-1]))
    has_ties = len(table.scores) < table.case_count
    return _count_binned_draws(table.positive_count, table.negative_count, positive_score_count, has_ties=has_ties)


def _count_binned_draws(positive_count: int, negative_count: int, positive_score_count: int, *, has_ties: bool) -> int:
    """Each class is resampled by case or by score bin, whichever is cheaper. See `metrics.score_bins`."""
    if min(positive_count, negative_count) < 2:  # there is no variance, so the bootstrap is skipped
        return 0
    negative_bin_count = positive_score_count * (2 if has_ties else 1) + 1
    positive_draw_count = min(positive_count, positive_score_count * DRAWS_PER_BIN)
    return positive_draw_count + min(negative_count, negative_bin_count * DRAWS_PER_BIN)


def _select_valid_rows(data: AnyDataset, options: EvaluationOptions) -> AnyDataset:
    """Missing values are dropped here, and left for the computation to report."""
    return data.apply_selection(data.get_valid_mask(replace(options, missing="drop")))


def _count_clusters(data: Dataset) -> int:
    """Return 0 if the rows are independent."""
    cluster_count = 0 if data.clusters is None else int(np.count_nonzero(np.bincount(data.clusters)))
    return cluster_count if cluster_count < len(data) else 0

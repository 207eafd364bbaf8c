"""Conversion of parsed requests to datasets. Every error that has a location in the input data is raised here."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tauroc.data import labels
from tauroc.data.datasets import BinaryDataset, CaseAttributes, SourceMetadata, assign_ids
from tauroc.data.groups import normalize_groups
from tauroc.data.model_input import ModelInput
from tauroc.data.multiclass import AnyDataset, MulticlassDataset
from tauroc.data.numerics import Floats
from tauroc.data.predicted_classes import build_predicted_dataset
from tauroc.runtime import resources
from tauroc_schemas.array_conversion import EXACT_INTEGER_LIMIT, FloatArray
from tauroc_schemas.array_fields import MISSING_CODE, Categorical, ClassProbabilities
from tauroc_schemas.errors import JsonPath, TaurocError, create_field_error
from tauroc_schemas.fields import Label
from tauroc_schemas.message import Message, format_values, join_messages
from tauroc_schemas.options import EvaluationOptions
from tauroc_schemas.payloads import (
    AnyScores,
    CaseColumns,
    ConfusionPayload,
    CountsPayload,
    PerClassColumns,
    ScoresPayload,
)
from tauroc_schemas.requests import (
    MergeRequest,
    ModelScoresRequest,
    ParsedRequest,
    RequestOptions,
    SampleRequest,
    StoredModelsRequest,
)

# The column names of an array, and the names that pandas and polars generate for one.
_DEFAULT_COLUMN_NAMES: tuple[list[str], ...] = ([], ["0", "1"], ["column_0", "column_1"])
_FIELD_BY_SCORES_TYPE: dict[type, str] = {PerClassColumns: "class_scores", Categorical: "predictions"}
_NUMBERED_NAME_PATTERN = re.compile(r"(\D*)(\d{1,6})(\D*)")


@dataclass(frozen=True)
class DatasetRequest(RequestOptions):
    """A request to evaluate one validated dataset."""

    data: AnyDataset


@dataclass(frozen=True)
class ModelsRequest(RequestOptions):
    """A request to compare models whose datasets are validated."""

    models: Sequence[ModelInput[AnyDataset]]


IngestedRequest = DatasetRequest | ModelsRequest | MergeRequest | StoredModelsRequest


def ingest_request(request: ParsedRequest) -> IngestedRequest:
    """Build the datasets of any request. References to stored evaluations are left for the repository to resolve."""
    if isinstance(request, SampleRequest):
        return ingest_sample(request)
    if isinstance(request, ModelScoresRequest):
        return ingest_models(request)
    _check_no_label_options(request)
    return request


def ingest_sample(request: SampleRequest, source_metadata: SourceMetadata | None = None) -> DatasetRequest:
    payload, source_metadata = request.payload, source_metadata or SourceMetadata()
    if isinstance(payload, ScoresPayload):
        path = (_FIELD_BY_SCORES_TYPE.get(type(payload.scores), "scores"),)
        [dataset], options = _build_row_datasets(payload.cases, {path: payload.scores}, request, source_metadata)
        return DatasetRequest(dataset, **request.get_option_sets(options=options))
    _check_no_label_options(request)
    source_metadata = replace(source_metadata, form="confusion" if isinstance(payload, ConfusionPayload) else "counts")
    if isinstance(payload, ConfusionPayload):
        payload = CountsPayload(*np.array([[1, 0], [payload.tp, payload.fn], [payload.fp, payload.tn]], np.float64))
    return DatasetRequest(_build_count_dataset(payload, request.options, source_metadata), **request.get_option_sets())


def ingest_models(request: ModelScoresRequest, source_metadata: SourceMetadata | None = None) -> ModelsRequest:
    scores_by_name = request.payload.models
    scores_by_path: dict[JsonPath, AnyScores] = {("models", name): scores for name, scores in scores_by_name.items()}
    datasets, options = _build_row_datasets(
        request.payload.cases, scores_by_path, request, source_metadata or SourceMetadata()
    )
    models = [ModelInput(name, dataset, options) for name, dataset in zip(scores_by_name, datasets, strict=True)]
    return ModelsRequest(models, **request.get_option_sets(options=options))


def _check_no_label_options(request: RequestOptions) -> None:
    if request.label_options.active_names:
        option = min(request.label_options.active_names)
        message = Message("{option!o} applies only to a request that contains labels and scores.", option=option)
        raise create_field_error(option, message)


def _build_row_datasets(
    columns: CaseColumns,
    scores_by_path: dict[JsonPath, AnyScores],
    request: RequestOptions,
    source_metadata: SourceMetadata,
) -> tuple[Sequence[BinaryDataset | MulticlassDataset], EvaluationOptions]:
    """Build one dataset per entry of `scores_by_path`.

    Also returns the options, with ``missing="drop"`` if `other_labels` excludes rows.
    """
    options, label_options = request.options, request.label_options
    attributes = CaseAttributes(
        weights=columns.weights,
        times=columns.times,
        groups=normalize_groups(columns.groups),
        source_metadata=source_metadata,
    )
    if columns.ids is not None or columns.clusters is not None:
        attributes = assign_ids(attributes, columns.ids, columns.clusters)
    raw_labels = (
        _drop_zero_weight_labels(columns.labels, columns.weights)
        if isinstance(columns.labels, Categorical)
        else columns.labels
    )
    multiclass_scores = {
        path: scores for path, scores in scores_by_path.items() if isinstance(scores, PerClassColumns | Categorical)
    }
    if len(multiclass_scores) == len(scores_by_path):
        if columns.times is not None:
            message = Message(
                "Follow-up times require one event and one column of scores, but there are scores per class. "
                "Competing risks are not supported."
            )
            raise create_field_error("times", message)
        if unsupported_options := label_options.active_names - {"classes"}:
            message = Message(
                "{option!o} requires one column of scores, but there is one per class. To select a class, set only "
                "{@positive_label}.",
                option=min(unsupported_options),
            )
            raise create_field_error(min(unsupported_options), message)
        predictions = {path: scores for path, scores in multiclass_scores.items() if isinstance(scores, Categorical)}
        return [
            build_predicted_dataset(raw_labels, predictions, path, attributes, label_options.classes, options)
            if isinstance(scores, Categorical)
            else build_multiclass_dataset(raw_labels, scores, path, attributes, label_options.classes, options)
            for path, scores in multiclass_scores.items()
        ], options
    binary_scores = {
        path: scores for path, scores in scores_by_path.items() if not isinstance(scores, PerClassColumns | Categorical)
    }
    if multiclass_scores or isinstance(raw_labels, PerClassColumns) or label_options.classes:
        path = next(iter(binary_scores))
        raise create_field_error(path, "Expected one list of scores per class name, as in class_scores.")

    is_other = None
    if label_options.other_labels != "error" or label_options.negative_label is not None:
        raw_labels, is_other = labels.collapse_other_labels(raw_labels, options.positive_label, label_options)
        source_metadata = replace(attributes.source_metadata, fixed_positive=True)
    if is_other is not None and options.require:
        message = Message(
            "{@require} must be evaluated on all cases, but {@other_labels:drop} excludes {count:,} of them. Remove "
            "those rows from the input, or set {@other_labels:negative}.",
            count=int(is_other.sum()),
        )
        raise create_field_error("require", message)
    binary_labels = labels.encode_binary_labels(raw_labels, has_times=attributes.times is not None)
    if source_metadata.fixed_positive:
        binary_labels = _move_positive_label_last(binary_labels, options)
    positive_label = (
        binary_labels.categories[-1]
        if source_metadata.fixed_positive
        else labels.resolve_positive_label(binary_labels.categories, options.positive_label)
    )
    if source_metadata.fixed_positive:
        attributes = replace(attributes, source_metadata=replace(attributes.source_metadata, fixed_positive=True))
    datasets = []
    for path, scores in binary_scores.items():
        if isinstance(scores, ClassProbabilities):
            scores = scores.columns[_find_positive_column(positive_label, scores, raw_labels, path)]
        dataset = BinaryDataset(binary_labels, scores, **attributes.get_attributes())
        if is_other is not None:  # These rows are dropped, so a missing score in them is not an error.
            dataset = replace(dataset, scores=np.where(is_other, 0, scores))
        dataset.get_valid_mask(options, lambda row, path=path: (*path, row))  # type: ignore[misc]
        datasets.append(dataset)
    if is_other is None:
        return datasets, options
    binary_labels = Categorical(
        np.where(is_other, np.int8(MISSING_CODE), binary_labels.codes), binary_labels.categories
    )
    return [replace(dataset, labels=binary_labels) for dataset in datasets], options.replace_values(missing="drop")


def _find_positive_column(
    positive_label: Any, scores: ClassProbabilities, raw_labels: Categorical, path: JsonPath
) -> int:
    """Find the positive class's column by name, or for unnamed columns by scikit-learn's sorted class order."""
    if list(scores.names) not in _DEFAULT_COLUMN_NAMES:
        matching_indices = [
            index for index, name in enumerate(scores.names) if labels.is_column_name_for_label(name, positive_label)
        ]
        if len(matching_indices) == 1:
            return matching_indices[0]
        message = Message(
            "Expected exactly one of the columns {names!l} to be named for the positive class, {label!q}. Provide only "
            "the column of that class.",
            names=list(scores.names),
            label=positive_label,
        )
        raise create_field_error(path, message)
    classes = [value for value in raw_labels.categories if labels.normalize_label(value) is not None]
    if (
        len(classes) == len(set(map(labels.get_label_key, classes))) == 2
        and len({isinstance(label, str) for label in classes}) == 1
    ):
        return int(labels.get_label_key(max(classes)) == labels.get_label_key(positive_label))
    if labels.is_positive_label(positive_label) or labels.is_negative_label(positive_label):
        return int(labels.is_positive_label(positive_label))
    message = Message(
        "The labels {labels} do not determine which of predict_proba's columns is positive. Provide only that column.",
        labels=format_values(classes),
    )
    raise create_field_error(path, message)


def _build_count_dataset(
    payload: CountsPayload, options: EvaluationOptions, source_metadata: SourceMetadata
) -> BinaryDataset:
    score_count = len(payload.scores)
    counts = np.concatenate([payload.negatives, payload.positives])
    if counts.sum() >= EXACT_INTEGER_LIMIT:
        message = Message(
            "The counts sum to {total:.4g}. Expected less than 2^53, the limit of exact integers.",
            total=float(counts.sum()),
        )
        raise TaurocError("invalid_input", message)
    groups = normalize_groups(payload.groups)
    dataset = BinaryDataset(
        Categorical(np.repeat(np.array([0, 1], np.int8), score_count), [None, None]),
        np.tile(payload.scores, 2),
        counts=counts,
        groups=None if groups is None else Categorical(np.tile(groups.codes, 2), groups.categories),
        source_metadata=replace(source_metadata, fixed_positive=True, binned=payload.binned),
    )
    dataset.get_valid_mask(options, lambda row: payload.get_score_path(row % score_count))
    return replace(
        dataset,
        labels=Categorical(dataset.labels.codes, [None, dataset.resolve_positive_label(options.positive_label)]),
    )


def _drop_zero_weight_labels(label_column: Categorical, weights: FloatArray | None) -> Categorical:
    """Mark the labels of rows with weight 0 as missing, so that they do not count as classes."""
    if weights is None or weights.all():
        return label_column
    codes = label_column.codes.copy()
    codes[weights == 0] = MISSING_CODE
    used_mask = np.bincount(codes + np.intp(1), minlength=len(label_column.categories) + 1)[1:] > 0
    used_labels = [value for value, is_used in zip(label_column.categories, used_mask, strict=True) if is_used]
    return Categorical(codes, label_column.categories).remap_codes(
        np.where(used_mask, np.cumsum(used_mask) - 1, MISSING_CODE), used_labels
    )


def _move_positive_label_last(binary_labels: Categorical, options: EvaluationOptions) -> Categorical:
    positive_label = labels.resolve_positive_label(binary_labels.categories, options.positive_label)
    codes = [
        int(labels.get_label_key(label) == labels.get_label_key(positive_label)) for label in binary_labels.categories
    ]
    negative_label = binary_labels.categories[codes.index(0)] if 0 in codes else None
    return binary_labels.remap_codes(codes, [negative_label, positive_label])


def build_multiclass_dataset(
    raw_labels: Categorical | PerClassColumns[Categorical],
    scores: PerClassColumns[Floats],
    path: JsonPath,
    attributes: CaseAttributes,
    classes: Sequence[Label],
    options: EvaluationOptions,
) -> MulticlassDataset:
    """Match the score columns to the labels by class name, and check for missing values."""
    resources.reserve_memory(len(scores) * len(scores.columns) * 2)
    class_labels = _resolve_class_labels(
        scores, classes, path, raw_labels.categories if isinstance(raw_labels, Categorical) else raw_labels.names or ()
    )
    if isinstance(raw_labels, Categorical):
        true_labels = _encode_multiclass_labels(
            raw_labels,
            class_labels,
            path,
            has_class_names=bool(classes) or _get_label_keys(class_labels) != set(range(len(class_labels))),
        )
    else:
        true_labels = _encode_multilabel_indicators(raw_labels, class_labels, classes)
    dataset = MulticlassDataset(class_labels, true_labels, list(scores.columns), **attributes.get_attributes())
    class_indices = (
        range(len(class_labels))
        if options.positive_label is None
        else [dataset.get_class_index(options.positive_label)]
    )
    if options.missing == "error" and (
        true_labels.min(initial=0) == MISSING_CODE
        or dataset.find_missing_scores().any()
        or attributes.weights is not None
        or attributes.clusters is not None
    ):
        for class_index in class_indices:
            name = scores.names[class_index] if scores.names else str(class_index)
            dataset.binarize_one_vs_rest(class_index).get_valid_mask(options, lambda row, name=name: (*path, name, row))  # type: ignore[misc]
    return dataset


def _resolve_class_labels(
    columns: PerClassColumns[Any], classes: Sequence[Label], path: JsonPath, known_labels: Sequence[Any] = ()
) -> list[Label]:
    """Return the class of each column: its name, or for an unnamed or numbered column its entry in `classes`."""
    names: Sequence[Any] = columns.names or range(len(columns.columns))
    numbers = _parse_column_numbers(names)
    if not classes:
        names = numbers if numbers and _get_label_keys(names).isdisjoint(_get_label_keys(known_labels)) else names
    elif not columns.names or _get_label_keys(names) != _get_label_keys(classes):
        names = _map_columns_to_classes(classes, names, numbers, path, has_names=bool(columns.names))
    name_by_key: dict[Any, Any] = {}
    location = "classes" if classes else path
    for name in names:
        if (key := labels.get_label_key(name)) is None:
            raise create_field_error(
                location, Message("Expected a non-empty class name, but received {name!q}.", name=name)
            )
        if key in name_by_key:
            message = Message(
                "Class names must be distinct, but {name!q} is the same label as {other!q}.",
                name=name,
                other=name_by_key[key],
            )
            raise create_field_error(location, message)
        name_by_key[key] = name
    return [name for name in map(labels.normalize_label, names) if name is not None]


def _map_columns_to_classes(
    classes: Sequence[Label], names: Sequence[Any], numbers: list[int] | None, path: JsonPath, *, has_names: bool
) -> Sequence[Label]:
    keys = _get_label_keys(names)
    if numbers is None and (
        unmatched_classes := [label for label in classes if labels.get_label_key(label) not in keys]
    ):
        message = Message(
            "No column of {field} is named {label!q}; the columns are {names}. Name each column for its class, or "
            "provide an array in the order of {@classes}.",
            field=path[-1],
            label=unmatched_classes[0],
            names=format_values(names),
        )
        raise create_field_error("classes", message)
    if numbers is None or len(classes) != len(names):
        message = Message(
            "{@classes} has {class_count:,} names, but {field} has {column_count:,} columns.",
            class_count=len(classes),
            field=path[-1],
            column_count=len(names),
        )
        raise create_field_error("classes", message)
    is_array = not has_names or names[0] == "column_0"  # polars generates this name for an array's first column.
    if not is_array and _get_label_keys(classes) == set(numbers):
        return numbers
    return [classes[number] for number in numbers]


def _parse_column_numbers(names: Sequence[Any]) -> list[int] | None:
    """Parse names that differ only in a number from 0 to ``len(names) - 1``, such as prob_0. Otherwise return None."""
    matches = [match for name in names if (match := _NUMBERED_NAME_PATTERN.fullmatch(str(name)))]
    numbers = [int(match[2]) for match in matches]
    has_common_affixes = len({(match[1], match[3]) for match in matches}) == 1
    return numbers if has_common_affixes and sorted(numbers) == list(range(len(names))) else None


def _get_label_keys(names: Sequence[Any]) -> set[Any]:
    return set(map(labels.get_label_key, names))


def _encode_multiclass_labels(
    raw_labels: Categorical, class_labels: list[Label], path: JsonPath, *, has_class_names: bool
) -> NDArray[Any]:
    code_by_key = {labels.get_label_key(name): code for code, name in enumerate(class_labels)} | {None: MISSING_CODE}
    codes = []
    for category_index, value in enumerate(raw_labels.categories):
        if labels.get_label_key(value) not in code_by_key:
            message = Message(
                "The label {label!q} has no scores{source}. There are scores for {classes}.",
                label=value,
                source=Message(" from {model!q}", model=path[-1]) if path[0] == "models" else "",
                classes=format_values(class_labels),
            )
            if not has_class_names:
                message = join_messages([message, Message("Name the class of each column in {@classes}.")])
            raise create_field_error(
                ("labels", int((raw_labels.codes == category_index).argmax())), message, "invalid_labels"
            )
        codes.append(code_by_key[labels.get_label_key(value)])
    return raw_labels.remap_codes(codes, class_labels).codes.astype(np.int32)


def _encode_multilabel_indicators(
    raw_labels: PerClassColumns[Categorical], class_labels: list[Label], classes: Sequence[Label]
) -> NDArray[Any]:
    indicator_names = _resolve_class_labels(raw_labels, () if raw_labels.names else classes, ("labels",), class_labels)
    columns = dict(
        zip(
            map(labels.get_label_key, indicator_names),
            zip(raw_labels.names or indicator_names, raw_labels.columns, strict=True),
            strict=True,
        )
    )
    scored_keys = _get_label_keys(class_labels)
    for name in indicator_names:
        if labels.get_label_key(name) not in scored_keys:
            message = Message(
                "The label {label!q} has no scores. There are scores for {classes}.",
                label=name,
                classes=format_values(class_labels),
            )
            raise create_field_error("labels", message, "invalid_labels")
    true_labels = np.empty((len(class_labels), len(raw_labels)), np.int8)
    for class_index, name in enumerate(class_labels):
        if labels.get_label_key(name) not in columns:
            message = Message("The class {name!q} has scores but no labels. Add an indicator column for it.", name=name)
            raise create_field_error("labels", message, "invalid_labels")
        true_labels[class_index] = _encode_indicator_column(*columns[labels.get_label_key(name)])
    return true_labels


def _encode_indicator_column(name: Any, column: Categorical) -> NDArray[Any]:
    codes = []
    for category_index, value in enumerate(column.categories):
        if labels.normalize_label(value) is not None and not (
            labels.is_positive_label(value) or labels.is_negative_label(value)
        ):
            raise create_field_error(
                ("labels", str(name), int((column.codes == category_index).argmax())),
                Message("Expected 0 or 1, but received {value!q}.", value=value),
                "invalid_labels",
            )
        codes.append(MISSING_CODE if labels.normalize_label(value) is None else int(labels.is_positive_label(value)))
    return column.remap_codes(codes, [0, 1]).codes

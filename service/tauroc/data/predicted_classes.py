"""Conversion of predicted classes, which have no scores, to a multiclass dataset of their indicators."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tauroc.data import labels
from tauroc.data.datasets import CaseAttributes
from tauroc.data.multiclass import MulticlassDataset
from tauroc.data.numerics import Indices
from tauroc.runtime import resources
from tauroc_schemas import limits
from tauroc_schemas.array_fields import MISSING_CODE, Categorical
from tauroc_schemas.errors import JsonPath, create_field_error
from tauroc_schemas.fields import Label
from tauroc_schemas.message import Message, format_values
from tauroc_schemas.options import EvaluationOptions
from tauroc_schemas.payloads import PerClassColumns


def build_predicted_dataset(
    raw_labels: Categorical | PerClassColumns[Categorical],
    predictions: Mapping[JsonPath, Categorical],
    path: JsonPath,
    attributes: CaseAttributes,
    classes: Sequence[Label],
    options: EvaluationOptions,
) -> MulticlassDataset:
    """Build the dataset of the model at `path`. The default classes are the labels and all `predictions`."""
    column, path = predictions[path], path if path[0] == "predictions" else (*path, "predictions")
    if not isinstance(raw_labels, Categorical):
        message = Message("Predicted classes require one label per case, but the labels have a column per class.")
        raise create_field_error(path, message, "invalid_labels")
    limits.check_limit("max_classes", max(len(raw_labels.categories), len(column.categories)) - 1, "classes")
    _check_predictions(column, raw_labels, path)
    values = classes or [value for item in (raw_labels, *predictions.values()) for value in item.categories]
    label_by_key = {labels.get_label_key(value): labels.normalize_label(value) for value in reversed(values)}
    keys = sorted(label_by_key.keys() - {None}, key=lambda key: (isinstance(key, str), key))
    class_labels: list[Any] = [label_by_key[key] for key in keys]
    if len(keys) < 2:
        message = Message("Expected at least 2 classes, got {count}. List them in {@classes}.", count=len(keys))
        raise create_field_error("labels", message, "invalid_labels")
    limits.check_limit("max_classes", len(keys), "classes")
    limits.check_limit("max_values", len(column) * len(keys) * len(predictions), "values (rows × classes)")
    resources.reserve_memory(len(column) * len(keys) * 2)

    true_labels, predicted = _encode_classes(raw_labels, keys, ("labels",)), _encode_classes(column, keys, path)
    missing_values = np.where(predicted == MISSING_CODE, np.nan, 0.0)
    scores = [missing_values + (predicted == index) for index in range(len(keys))]
    attributes = replace(attributes, source_metadata=replace(attributes.source_metadata, predicted_classes=True))
    dataset = MulticlassDataset(class_labels, true_labels.astype(np.int32), scores, **attributes.get_attributes())
    dataset.get_valid_mask(options, lambda row: (*path, row))
    return dataset


def _check_predictions(column: Categorical, raw_labels: Categorical, path: JsonPath) -> None:
    """Reject scores, and classes that are coded differently from the labels, both of which would count as errors."""
    label_keys = set(map(labels.get_label_key, raw_labels.categories)) - {None}
    predicted_keys = set(map(labels.get_label_key, column.categories)) - {None}
    unknown_keys = predicted_keys - label_keys
    if unknown_keys and (unknown_keys == predicted_keys or any(isinstance(key, float) for key in unknown_keys)):
        message = Message(
            "Expected predicted classes with the values of the labels, {labels}, but received {values}.",
            labels=format_values(raw_labels.categories),
            values=format_values([value for value in column.categories if labels.get_label_key(value) in unknown_keys]),
        )
        raise create_field_error(path, message, "invalid_labels")


def _encode_classes(column: Categorical, keys: Sequence[Any], path: JsonPath) -> Indices:
    code_by_key = {key: code for code, key in enumerate(keys)} | {None: MISSING_CODE}
    for index, value in enumerate(column.categories):
        if labels.get_label_key(value) not in code_by_key:
            message = Message("{value!q} is not one of {@classes}: {keys}.", value=value, keys=format_values(keys))
            raise create_field_error((*path, int((column.codes == index).argmax())), message, "invalid_labels")
    return column.remap_codes([code_by_key[labels.get_label_key(value)] for value in column.categories], keys).codes

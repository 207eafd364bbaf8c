"""Multiclass and multilabel datasets, and their one-vs-rest binarization."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tauroc.data import labels
from tauroc.data.datasets import BinaryDataset, Dataset, select_group
from tauroc.data.numerics import Bools, Floats, Indices
from tauroc.runtime.concurrency import cached_property
from tauroc_schemas.array_fields import MISSING_CODE, Categorical
from tauroc_schemas.errors import create_field_error
from tauroc_schemas.fields import Label
from tauroc_schemas.message import Message, format_values
from tauroc_schemas.options import EvaluationOptions

# Allows for probabilities that were rounded to two decimals.
_SUM_TOLERANCE_PER_CLASS, _MAX_SUM_TOLERANCE = 0.005 + 1e-9, 0.05
_BLOCK_VALUE_COUNT, _MIN_BLOCK_ROW_COUNT = 2**16, 2**10  # A block of rows fits in the CPU cache.


@dataclass(frozen=True)
class ClassPredictions:
    """The top-scoring class of each row. Classes are numbered in label order, which is the same for every model.

    Attributes
    ----------
    confusion : ndarray of shape (class_count, class_count)
        Total weight by true class (rows) and predicted class (columns).
    true_probabilities : ndarray or None
        Score of each row's true class. None unless the scores are probabilities.
    """

    true_labels: Indices
    predicted_labels: Indices
    best_scores: Floats
    confusion: Floats
    true_probabilities: Floats | None

    @property
    def class_count(self) -> int:
        return len(self.confusion)


@dataclass(frozen=True)
class MulticlassDataset(Dataset):
    """A multiclass or multilabel dataset, with one column of scores per class."""

    class_labels: list[Label]
    true_labels: NDArray[np.signedinteger[Any]]  # Class indices, or if multilabel, a (classes, rows) indicator matrix.
    scores: list[Floats]

    def __len__(self) -> int:
        return len(self.scores[0])

    @property
    def is_multilabel(self) -> bool:
        return self.true_labels.ndim == 2

    @property
    def has_scores(self) -> bool:
        """False if the input had predicted classes, of which `scores` holds the indicators."""
        return not self.source_metadata.predicted_classes

    def binarize_one_vs_rest(self, class_index: int) -> BinaryDataset:
        if self.is_multilabel:
            binary_codes = self.true_labels[class_index]
        else:
            binary_codes = (self.true_labels == class_index).view(np.int8)
            if self._has_missing_labels:
                binary_codes = np.where(self.true_labels == MISSING_CODE, np.int8(MISSING_CODE), binary_codes)
        attributes: dict[str, Any] = self.get_attributes() | {
            "source_metadata": replace(self.source_metadata, fixed_positive=True)
        }
        return BinaryDataset(
            Categorical(binary_codes, [None, self.class_labels[class_index]]), self.scores[class_index], **attributes
        )

    def get_class_index(self, label: Label) -> int:
        keys = list(map(labels.get_label_key, self.class_labels))
        if labels.get_label_key(label) not in keys:
            message = Message(
                "{label!q} is not one of the classes: {classes}.", label=label, classes=format_values(self.class_labels)
            )
            raise create_field_error("positive_label", message, "invalid_labels")
        return keys.index(labels.get_label_key(label))

    @cached_property
    def sorted_class_indices(self) -> list[int]:
        """The class indices sorted by label, which is independent of the column order of the input."""
        keys = [(isinstance(key, str), key) for key in map(labels.get_label_key, self.class_labels)]
        return sorted(range(len(keys)), key=keys.__getitem__)

    def predict_classes(self, direction: str, weights: Floats | None) -> ClassPredictions:
        """Predict the class with the best score in each of the complete rows. A tie goes to the first label."""
        class_count, true_labels = len(self.class_labels), self.encode_classes(None)
        is_better, select_better = (np.less, np.minimum) if direction == "lower" else (np.greater, np.maximum)
        columns = [self.scores[index] for index in self.sorted_class_indices]
        best_scores, best_labels = columns[0].copy(), np.zeros(len(self), np.min_scalar_type(class_count))
        for label, scores in enumerate(columns[1:], 1):
            np.maximum(best_labels, is_better(scores, best_scores) * best_labels.dtype.type(label), out=best_labels)
            select_better(best_scores, scores, out=best_scores)
        predicted_labels = best_labels.astype(np.intp)
        cells = np.bincount(true_labels * class_count + predicted_labels, weights, class_count**2)
        confusion = cells.astype(np.float64).reshape(class_count, class_count)
        has_probabilities = direction != "lower" and self.has_scores and best_scores.max() <= 1
        probabilities = _select_true_probabilities(columns, true_labels) if has_probabilities else None
        return ClassPredictions(true_labels, predicted_labels, best_scores, confusion, probabilities)

    def select_rows(self, row_indices: Indices) -> Self:
        scores = [column[row_indices] for column in self.scores]
        return replace(
            self,
            true_labels=self.true_labels[..., row_indices],
            scores=scores,
            **self.select_attribute_rows(row_indices),
        )

    def find_missing_labels(self) -> Bools:
        return np.asarray((self.true_labels.min(axis=0) if self.is_multilabel else self.true_labels) == MISSING_CODE)

    def find_missing_scores(self) -> Bools:
        """A row that lacks the score of any class is missing for all classes."""
        return self._missing_scores

    def encode_classes(self, positive_label: Label | None) -> NDArray[Any]:
        """Number the classes in label order. For multilabel data, return the indicator of the first class."""
        return (
            self.true_labels[self.sorted_class_indices[0]]
            if self.is_multilabel
            else np.argsort(self.sorted_class_indices).take(self.true_labels)
        )

    def get_ordering_scores(self) -> Floats:
        return self.scores[self.sorted_class_indices[0]]

    @cached_property
    def _missing_scores(self) -> Bools:
        is_missing = np.zeros(len(self), np.bool_)
        for column in self.scores:
            if np.isnan(column.min(initial=0)):
                is_missing |= np.isnan(column)
        return is_missing

    @cached_property
    def _has_missing_labels(self) -> bool:
        return bool((self.true_labels == MISSING_CODE).any())


def _select_true_probabilities(columns: list[Floats], true_labels: Indices) -> Floats | None:
    """Select each row's score from the column of its label. None if a score is negative or a row does not sum to 1."""
    probabilities, tolerance = np.empty(len(true_labels)), _SUM_TOLERANCE_PER_CLASS * len(columns)
    block_size = max(_BLOCK_VALUE_COUNT // len(columns), _MIN_BLOCK_ROW_COUNT)
    for start in range(0, len(true_labels), block_size):
        rows = slice(start, start + block_size)
        block = np.stack([column[rows] for column in columns])
        if block.min() < 0 or np.abs(block.sum(axis=0) - 1).max() > min(tolerance, _MAX_SUM_TOLERANCE):
            return None
        probabilities[rows] = block.ravel().take(true_labels[rows] * block.shape[1] + np.arange(block.shape[1]))
    return probabilities


AnyDataset = BinaryDataset | MulticlassDataset


def select_subset(dataset: AnyDataset, options: EvaluationOptions) -> AnyDataset:
    """Apply the options `positive_label` (one-vs-rest) and `group`."""
    if isinstance(dataset, MulticlassDataset) and options.positive_label is not None:
        dataset = dataset.binarize_one_vs_rest(dataset.get_class_index(options.positive_label))
    return select_group(dataset, options.group)


def select_binary_subset(dataset: AnyDataset, options: EvaluationOptions) -> BinaryDataset:
    if isinstance(subset := select_subset(dataset, options), MulticlassDataset):
        message = Message(
            "This output requires a one-vs-rest evaluation of one class. Set {@positive_label} to one of {classes}.",
            classes=format_values(subset.class_labels),
        )
        raise create_field_error("positive_label", message, "invalid_labels")
    return subset

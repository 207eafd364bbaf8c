"""The input of one model in a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from tauroc.data.datasets import Dataset
from tauroc.data.numerics import Bools
from tauroc.runtime.concurrency import cached_property
from tauroc_schemas.options import EvaluationOptions

_Dataset = TypeVar("_Dataset", bound=Dataset, covariant=True)


@dataclass(frozen=True)
class ModelInput(Generic[_Dataset]):
    """A model's name, dataset and evaluation options."""

    name: str
    data: _Dataset
    options: EvaluationOptions
    id: str | None = None
    dataset_name: str | None = None
    references: Sequence[str] = ()  # How the request refers to the model, such as "tag:prod".

    @cached_property
    def class_codes(self) -> NDArray[Any]:
        return self.data.encode_classes(self.options.positive_label)

    @cached_property
    def labeled_mask(self) -> Bools:
        return ~self.data.find_missing_labels()

    @cached_property
    def valid_mask(self) -> Bools | None:
        return self.data.get_valid_mask(self.options)

    @property
    def labeled_count(self) -> int:
        counts = self.data.counts
        return int(np.count_nonzero(self.labeled_mask) if counts is None else counts[self.labeled_mask].sum())

    @property
    def scored_count(self) -> int:
        """The number of cases that have a score and a nonzero weight."""
        dataset = self.data
        is_scored = ~dataset.find_missing_scores()
        if dataset.counts is not None:
            return int(dataset.counts[is_scored].sum())
        return int(np.count_nonzero(is_scored if dataset.weights is None else is_scored & (dataset.weights != 0)))

    @cached_property
    def is_sorted_by_score(self) -> bool:
        """Whether the scores are monotonic within each class, so that a row index is a rank and identifies no case."""
        is_complete = self.labeled_mask & ~self.data.find_missing_scores()
        scores, codes = self.data.get_ordering_scores()[is_complete], self.class_codes[is_complete]
        scores_by_class = (scores[codes == code] for code in range(int(codes.max(initial=0)) + 1))
        return all((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all() for values in scores_by_class)

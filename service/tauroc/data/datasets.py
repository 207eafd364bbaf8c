"""Validated datasets, and the `Sample` that results from applying evaluation options to one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from tauroc.data import censoring, clusters, groups, labels
from tauroc.data.count_table import CountTable, IndexedCountTable, ScoredRows, TableScale
from tauroc.data.numerics import Bools, Floats, Indices
from tauroc_schemas.array_fields import MISSING_CODE, Categorical, IdArray
from tauroc_schemas.errors import (
    MAX_ERROR_DETAIL_COUNT,
    ErrorDetail,
    JsonPath,
    TaurocError,
    create_field_error,
)
from tauroc_schemas.fields import Label
from tauroc_schemas.message import Message
from tauroc_schemas.options import EvaluationOptions

if TYPE_CHECKING:
    import polars as pl

# The options that determine the `Sample` of a dataset.
SAMPLE_OPTIONS = ("positive_label", "direction", "missing", "horizon", "group", "groups_as", "shared_cases")
MAX_UNDECLARED_GROUP_COUNT = 30  # More random groups are taken to be users or sites, not readers.
_ABSENT_CLASS_CODE = 2  # The classes that are present have the codes 0 and 1.

AttributesType = TypeVar("AttributesType", bound="CaseAttributes")
DatasetType = TypeVar("DatasetType", bound="Dataset")


@dataclass(frozen=True)
class SourceMetadata:
    """The provenance of a dataset. The field names are part of the storage format."""

    form: Literal["rows", "counts", "confusion"] = "rows"
    fixed_positive: bool = False  # The input format defines the positive class, which is the last category.
    binned: bool = False
    predicted_classes: bool = False  # The scores of a multiclass dataset are indicators of its predicted classes.
    columns: dict[str, str] | None = None
    notes: dict[str, str] = field(default_factory=dict)  # Warning messages of the file reader, by code.
    clustered_by: Literal["ids", "clusters"] | None = None
    parts: list[str] = field(default_factory=list)  # The ids of all evaluations that were merged into this one.


def _convert_to_indices(row_selection: NDArray[Any]) -> Indices:
    return np.flatnonzero(row_selection) if row_selection.dtype == np.bool_ else row_selection


def _get_default_score_path(row: int) -> JsonPath:
    return "scores", row


@dataclass(frozen=True, kw_only=True)
class CaseAttributes:
    """The columns that describe the rows of a dataset, independent of its labels and scores.

    Attributes
    ----------
    times : ndarray or None
        Follow-up time of each row. The positive label then means that the event was observed.
    counts : ndarray or None
        Number of cases that each row represents, in a count table.
    clusters : ndarray or None
        Cluster code of each row, derived from `cluster_names` or from repeated `ids`.
    """

    weights: Floats | None = None
    times: Floats | None = None
    counts: Floats | None = None
    ids: "pl.Series | None" = None
    groups: Categorical | None = None
    clusters: Indices | None = None
    cluster_names: "pl.Series | None" = None
    source_metadata: SourceMetadata = field(default_factory=SourceMetadata)

    def get_attributes(self) -> dict[str, Any]:
        """Return the fields of this class, as keywords for the constructor of a dataset."""
        return {attribute.name: getattr(self, attribute.name) for attribute in fields(CaseAttributes)}

    def select_attribute_rows(self, row_indices: Indices) -> dict[str, Any]:
        """Return `get_attributes` for a subset of the rows."""
        # Unlike `gather`, indexing a series does not start polars' thread pool.
        return {
            "weights": None if self.weights is None else self.weights[row_indices],
            "times": None if self.times is None else self.times[row_indices],
            "counts": None if self.counts is None else self.counts[row_indices],
            "ids": None if self.ids is None else self.ids[row_indices],
            "groups": self.groups and replace(self.groups, codes=self.groups.codes[row_indices]),
            "clusters": None if self.clusters is None else self.clusters[row_indices],
            "cluster_names": None if self.cluster_names is None else self.cluster_names[row_indices],
            "source_metadata": self.source_metadata,
        }


class Dataset(CaseAttributes, ABC):
    """Validated input columns, before any option is applied. Row filtering and pairing use only this interface."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def select_rows(self, row_indices: Indices) -> Self:
        """Select the rows with these indices."""

    @abstractmethod
    def find_missing_labels(self) -> Bools: ...

    @abstractmethod
    def find_missing_scores(self) -> Bools: ...

    @abstractmethod
    def encode_classes(self, positive_label: Label | None) -> NDArray[Any]:
        """Give each labeled row a code of 0 or more that the same case has in any other model's dataset."""

    @abstractmethod
    def get_ordering_scores(self) -> Floats:
        """Return the column of scores by which pairing orders rows that have the same id and class."""

    def get_valid_mask(
        self, options: EvaluationOptions, get_score_path: Callable[[int], JsonPath] = _get_default_score_path
    ) -> Bools | None:
        """Return the mask of complete rows with a nonzero weight, or None if that is every row.

        With ``options.missing == "error"``, an incomplete row with a nonzero weight raises ``missing_values``.
        """
        missing_masks = {"labels": self.find_missing_labels(), "scores": self.find_missing_scores()}
        for name, column in (("weights", self.weights), ("times", self.times)):
            if column is not None:
                missing_masks[name] = np.isnan(column)
        if self.clusters is not None:
            missing_masks["clusters"] = self.clusters == MISSING_CODE
        row_weights = self.counts if self.weights is None else self.weights
        has_zero_weight = None if row_weights is None else row_weights == 0
        missing_masks = {
            name: mask if has_zero_weight is None else mask & ~has_zero_weight
            for name, mask in missing_masks.items()
            if mask.any()
        }
        if options.missing == "error" and any(mask.any() for mask in missing_masks.values()):
            paths = [
                get_score_path(row) if name == "scores" else (name, row)
                for name, mask in missing_masks.items()
                for row in np.flatnonzero(mask)[:MAX_ERROR_DETAIL_COUNT].tolist()
            ]
            details = [ErrorDetail("This value is missing.", path) for path in dict.fromkeys(paths)]
            hint = Message("Provide a value, or set {@missing:drop} to exclude incomplete rows.")
            raise TaurocError("missing_values", hint, details)
        exclusion_masks = [
            *missing_masks.values(),
            *([has_zero_weight] if has_zero_weight is not None and has_zero_weight.any() else []),
        ]
        return ~np.logical_or.reduce(exclusion_masks) if exclusion_masks else None

    def apply_selection(self, row_selection: Any) -> Self:
        """Select the rows in `row_selection`: a mask, indices, or None for all."""
        return self if row_selection is None else self.select_rows(_convert_to_indices(row_selection))

    def select_groups(self, row_selection: Any) -> Categorical:
        """Return the groups of the rows in `row_selection`: a mask, indices, or None for all."""
        assert self.groups is not None
        return (
            self.groups
            if row_selection is None
            else Categorical(self.groups.codes[row_selection], self.groups.categories)
        )

    @property
    def has_identifiers(self) -> bool:
        return self.ids is not None or self.clusters is not None

    def may_share_cases(self, options: EvaluationOptions) -> bool:
        """Whether there are few random groups, and neither ids, clusters nor `shared_cases` relate their cases."""
        if options.groups_as != "random" or options.shared_cases is not None or self.groups is None or not len(self):
            return False
        # With many groups, a sample of the rows already exceeds the limit.
        if (
            self.has_identifiers
            or len(np.unique(self.groups.codes[:: 1 + len(self) // 1000])) > MAX_UNDECLARED_GROUP_COUNT
        ):
            return False
        return 1 < len(groups.drop_empty_groups(self.groups)[1]) <= MAX_UNDECLARED_GROUP_COUNT

    @property
    def has_only_labels_and_scores(self) -> bool:
        """Whether the count table is sufficient for an evaluation."""
        return self.weights is None and self.times is None and self.groups is None and self.clusters is None

    def count_cases(self) -> int:
        """Count the cases, including incomplete ones and excluding those with weight 0."""
        if self.counts is not None:
            return int(self.counts.sum())
        return len(self) if self.weights is None else int(np.count_nonzero(self.weights != 0))


@dataclass(frozen=True)
class BinaryDataset(Dataset):
    """A dataset with two classes and one column of scores."""

    labels: Categorical
    scores: Floats

    def __len__(self) -> int:
        return len(self.scores)

    def select_rows(self, row_indices: Indices) -> Self:
        return replace(
            self,
            labels=Categorical(self.labels.codes[row_indices], self.labels.categories),
            scores=self.scores[row_indices],
            **self.select_attribute_rows(row_indices),
        )

    def find_missing_labels(self) -> Bools:
        return np.asarray(self.labels.codes == MISSING_CODE)

    def find_missing_scores(self) -> Bools:
        return np.isnan(self.scores)

    def encode_classes(self, positive_label: Label | None) -> NDArray[Any]:
        return self.get_positive_mask(positive_label)

    def get_ordering_scores(self) -> Floats:
        return self.scores

    def resolve_positive_label(self, requested_label: Label | None) -> Label | None:
        if not self.source_metadata.fixed_positive:
            return labels.resolve_positive_label(self.labels.categories, requested_label)
        fixed_label: Label | None = self.labels.categories[-1]
        if requested_label is None or labels.get_label_key(requested_label) == labels.get_label_key(fixed_label):
            return fixed_label
        if fixed_label is None and not labels.is_negative_label(requested_label):
            return labels.normalize_label(requested_label)
        message = Message(
            "{label!q} cannot be the positive label, because the data already defines the positive class{fixed}. "
            "Omit {@positive_label}.",
            label=requested_label,
            fixed="" if fixed_label is None else Message(" as {label!q}", label=fixed_label),
        )
        raise create_field_error("positive_label", message, "invalid_labels")

    def get_positive_code(self, requested_label: Label | None) -> int:
        """Return the label code of the positive class, or an unused code if that class is absent."""
        positive_key = labels.get_label_key(self.resolve_positive_label(requested_label))
        keys = [labels.get_label_key(label) for label in self.labels.categories]
        if self.source_metadata.fixed_positive:
            return len(keys) - 1
        if positive_key in keys:
            return keys.index(positive_key)
        return _ABSENT_CLASS_CODE

    def get_positive_mask(self, requested_label: Label | None) -> Bools:
        return np.asarray(self.labels.codes == self.get_positive_code(requested_label))


@dataclass(frozen=True)
class Sample:
    """A dataset after row filtering, score orientation and counting."""

    indexed_table: IndexedCountTable
    positive_label: Label | None
    direction: str
    dropped_count: int
    source_metadata: SourceMetadata
    grouped_rows: tuple[ScoredRows, Categorical] | None
    may_share_cases: bool
    follow_up_rows: ScoredRows | None = None  # Set if the dataset has times.

    @property
    def table(self) -> CountTable:
        return self.indexed_table.table

    @property
    def censored_count(self) -> int | None:
        """The number of cases that were censored before the horizon, or None without follow-up times."""
        return len(self.follow_up_rows.labels) - self.table.case_count if self.follow_up_rows else None

    @property
    def case_count(self) -> int:
        return self.table.case_count + (self.censored_count or 0)

    @property
    def has_sampling_weights(self) -> bool:
        return (self.follow_up_rows or self.table).scale.unit_weight is not None

    @property
    def cluster_count(self) -> int | None:
        """The number of clusters, or None unless clusters were specified or a subject has several rows."""
        if clusters := self.indexed_table.row_index.clusters:
            return clusters.count
        return self.case_count if self.source_metadata.clustered_by == "clusters" else None


def build_scored_rows(dataset: BinaryDataset, options: EvaluationOptions, row_selection: Any) -> ScoredRows:
    """Select `row_selection` (a mask, indices, or None for all), and orient scores so that higher means positive."""
    is_lower_positive = options.direction == "lower"
    if is_lower_positive and dataset.source_metadata.form == "confusion":
        raise create_field_error(
            "direction", Message("{@direction:lower} does not apply to a 2×2 table, which has no scores.")
        )
    scale = TableScale(-1.0 if is_lower_positive else 1.0, has_scores=dataset.source_metadata.form != "confusion")
    scores = 0.0 - dataset.scores if is_lower_positive else dataset.scores
    rows = ScoredRows(
        dataset.get_positive_mask(options.positive_label),
        scores,
        scale,
        dataset.weights,
        dataset.counts,
        dataset.clusters,
    )
    if row_selection is not None:
        rows = rows.select_rows(_convert_to_indices(row_selection))
    if not len(rows.scores):
        raise TaurocError(
            "invalid_input", "There are no cases to evaluate. Expected at least one row with a label and a score."
        )
    times = dataset.times if dataset.times is None or row_selection is None else dataset.times[row_selection]
    rows = censoring.apply_horizon(rows, times, options)
    if rows.weights is None:
        return rows
    if rows.weights.min() == rows.weights.max():
        return replace(rows, weights=None, scale=replace(scale, unit_weight=float(rows.weights[0])))
    return replace(rows, scale=replace(scale, unit_weight=1.0))


def select_group(dataset: DatasetType, group_name: Label | None) -> DatasetType:
    """Return the rows of one group as an ungrouped dataset, or `dataset` itself if `group_name` is None."""
    return (
        dataset
        if group_name is None
        else replace(dataset.select_rows(find_group_rows(dataset, group_name)), groups=None)
    )


def find_group_rows(dataset: Dataset, group_name: Label) -> Indices:
    if dataset.groups is None:
        message = Message(
            "{@group} is {name!q}, but the data has no groups. Provide groups, or set {@group_column} for a file.",
            name=group_name,
        )
        raise create_field_error("group", message)
    return np.flatnonzero(dataset.groups.codes == groups.find_group_code(dataset.groups, group_name))


def build_sample(
    dataset: BinaryDataset,
    options: EvaluationOptions,
    row_selection: Any = None,
    *,
    with_row_index: bool = False,
) -> Sample:
    """Build the count table of the rows in `row_selection`, or by default of all valid rows."""
    row_selection = dataset.get_valid_mask(options) if row_selection is None else row_selection
    rows = build_scored_rows(dataset, options, row_selection)
    indexed_table = censoring.build_pooled_table(rows, with_row_index=with_row_index)
    return Sample(
        indexed_table,
        dataset.resolve_positive_label(options.positive_label),
        options.direction,
        dataset.count_cases() - (len(rows.labels) if rows.follow_up else indexed_table.table.case_count),
        dataset.source_metadata,
        None if dataset.groups is None else (rows, dataset.select_groups(row_selection)),
        dataset.may_share_cases(options),
        rows if rows.follow_up else None,
    )


def aggregate_counts(dataset: BinaryDataset, options: EvaluationOptions, sample: Sample) -> BinaryDataset:
    """Aggregate an unweighted dataset to one row per class and distinct score. The row order is lost."""
    table = sample.table
    positive_code = dataset.get_positive_code(options.positive_label)
    negative_code = 1 if positive_code == 0 else 0
    scores = np.append(table.restore_score_sign(table.scores), np.nan)
    # Cases without a score keep their class, because worst-case imputation needs it.
    unscored_counts = [0.0, 0.0]
    if sample.dropped_count:
        unscored_row_counts = np.isnan(dataset.scores) * (1.0 if dataset.counts is None else dataset.counts)
        unscored_counts = [
            float(unscored_row_counts[dataset.labels.codes == code].sum()) for code in (positive_code, negative_code)
        ]
    unlabeled_count = sample.dropped_count - sum(unscored_counts)
    counts = np.concatenate(
        [np.diff(table.tp), unscored_counts[:1], np.diff(table.fp), unscored_counts[1:], [unlabeled_count]]
    )
    codes = np.repeat(np.array([positive_code, negative_code, MISSING_CODE], np.int8), [len(scores), len(scores), 1])
    nonzero_indices = np.flatnonzero(counts)
    scores = np.concatenate([scores, scores, scores[:1]])
    return BinaryDataset(
        Categorical(codes[nonzero_indices], dataset.labels.categories),
        scores[nonzero_indices],
        counts=counts[nonzero_indices],
        source_metadata=dataset.source_metadata,
    )


def assign_clusters(attributes: AttributesType) -> AttributesType:
    return assign_ids(attributes, attributes.ids, attributes.cluster_names)


def assign_ids(
    attributes: AttributesType, ids: "pl.Series | IdArray | None", cluster_names: "pl.Series | IdArray | None"
) -> AttributesType:
    """Set `ids` and `cluster_names`, and derive `clusters` from `cluster_names` or else from repeated `ids`."""
    attributes = replace(attributes, ids=clusters.get_series(ids), cluster_names=clusters.get_series(cluster_names))
    if cluster_names is not None:
        codes = clusters.encode_cluster_names(cluster_names)
        return replace(
            attributes, clusters=codes, source_metadata=replace(attributes.source_metadata, clustered_by="clusters")
        )
    id_codes = None if ids is None else clusters.encode_repeated_ids(ids)
    if id_codes is None:
        return attributes
    return replace(
        attributes, clusters=id_codes, source_metadata=replace(attributes.source_metadata, clustered_by="ids")
    )

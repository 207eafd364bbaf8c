"""Pairing of models that scored the same cases, and alignment of their rows by id or by position."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from tauroc.data import clusters, sorting
from tauroc.data.clusters import Clusters
from tauroc.data.datasets import Dataset
from tauroc.data.model_input import ModelInput
from tauroc.data.numerics import Bools, Indices
from tauroc.runtime.concurrency import cached_property
from tauroc_schemas.errors import TaurocError
from tauroc_schemas.message import Message

_Dataset = TypeVar("_Dataset", bound=Dataset, covariant=True)


class IdMatcher:
    """Assigns each row an integer key that is equal for the same case in every model.

    If ids are repeated and the row orders differ, the correspondence between a subject's rows is unknown. Rows with the
    same id and class (a stratum) are then matched in order of time, weight and score, so that no result depends on the
    row order. Statistical tests use only the totals of each subject.
    """

    def __init__(self, models: Sequence[ModelInput[Dataset]]) -> None:
        self._models = models
        self._ids = {index: model.data.ids for index, model in enumerate(models) if model.data.ids is not None}

    @cached_property
    def row_order_by_model(self) -> dict[int, int]:
        """For each model with ids, the index of the first model that has the same cases in the same order."""
        row_orders: dict[int, int] = {}
        for model_index in self._ids:
            matches = (index for index in set(row_orders.values()) if self._has_same_row_order(model_index, index))
            row_orders[model_index] = next(matches, model_index)
        return row_orders

    @cached_property
    def case_keys(self) -> dict[int, Indices]:
        """For each model, the key of each row."""
        if not self._has_repeated_ids:
            return self._broadcast_to_models(self._id_codes)
        strata_by_model = self._strata
        stratum_count = max(int(strata.max()) for strata in strata_by_model.values()) + 1
        max_row_counts = np.maximum.reduce(
            [np.bincount(strata, minlength=stratum_count) for strata in strata_by_model.values()]
        )
        key_offsets = np.cumsum(max_row_counts) - max_row_counts
        return self._broadcast_to_models(
            {
                model_index: key_offsets.take(strata)
                + self._compute_occurrence_indices(model_index, strata, stratum_count)
                for model_index, strata in strata_by_model.items()
            }
        )

    @cached_property
    def row_indices_by_key(self) -> dict[int, Indices]:
        """For each model, the row index of each key, or -1 if the model does not have that case."""
        key_count = max(int(keys.max()) for keys in self.case_keys.values()) + 1
        row_indices = {}
        for model_index in self._id_codes:
            row_indices[model_index] = np.full(key_count, -1, np.int32)
            row_indices[model_index][self.case_keys[model_index]] = np.arange(len(self.case_keys[model_index]))
        return self._broadcast_to_models(row_indices)

    def get_id(self, model_index: int, row_index: int) -> Any:
        return self._ids[model_index][row_index]

    def has_different_cases(self, index_a: int, index_b: int) -> bool:
        if self.row_order_by_model[index_a] == self.row_order_by_model[index_b]:
            return False
        return not np.array_equal(self.row_indices_by_key[index_a] < 0, self.row_indices_by_key[index_b] < 0)

    def find_mismatched_repeated_id(self, index_a: int, index_b: int) -> Any:
        """Find an id that both models have on rows that do not correspond, or return None."""
        if self.row_order_by_model[index_a] == self.row_order_by_model[index_b] or not self._has_repeated_ids:
            return None
        for model_index, other_index in ((index_a, index_b), (index_b, index_a)):
            is_shared = np.zeros(self._distinct_id_count, np.bool_)
            is_shared[self._id_codes[self.row_order_by_model[other_index]]] = True
            id_codes = self._id_codes[self.row_order_by_model[model_index]]
            matching_rows = self.row_indices_by_key[other_index][self.case_keys[model_index]]
            is_mismatched = is_shared[id_codes] & (matching_rows < 0)
            # A missing value in one model excludes a row of the other, which is ambiguous if the stratum has several.
            strata = self._strata[self.row_order_by_model[model_index]]
            is_missing = (
                ~self._get_valid_mask(model_index)
                & self._get_valid_mask(other_index)[matching_rows]
                & (matching_rows >= 0)
            )
            is_mismatched |= is_missing & (np.bincount(strata)[strata] > 1)
            if is_mismatched.any():
                return self.get_id(model_index, int(is_mismatched.argmax()))
        return None

    def _has_same_row_order(self, index_a: int, index_b: int) -> bool:
        if not self._ids[index_a].equals(self._ids[index_b]):
            return False
        model_a, model_b = self._models[index_a], self._models[index_b]
        has_different_label = (model_a.class_codes != model_b.class_codes) & model_a.labeled_mask & model_b.labeled_mask
        return not has_different_label.any() or clusters.encode_repeated_ids(self._ids[index_a]) is None

    @cached_property
    def _id_codes(self) -> dict[int, Indices]:
        """For one model per row order: the id of each row, in an integer encoding that all models share."""
        columns = {model_index: self._ids[model_index] for model_index in sorted(set(self.row_order_by_model.values()))}
        for model_index, ids in columns.items():
            if ids.has_nulls():
                message = Message(
                    "Model {name!q} has a case without an id. Store it again with an id for every case.",
                    name=self._models[model_index].name,
                )
                raise TaurocError("cannot_pair", message)
        codes = Clusters.from_sparse_codes(
            clusters.find_first_occurrences(clusters.concatenate_identifiers(list(columns.values())))
        ).codes
        return dict(zip(columns, np.split(codes, np.cumsum([len(ids) for ids in columns.values()])[:-1]), strict=True))

    @cached_property
    def _distinct_id_count(self) -> int:
        return max(int(id_codes.max()) for id_codes in self._id_codes.values()) + 1

    @cached_property
    def _has_repeated_ids(self) -> bool:
        return any(np.bincount(id_codes).max() > 1 for id_codes in self._id_codes.values())

    @cached_property
    def _strata(self) -> dict[int, Indices]:
        """For one model per row order: a shared code for each row's combination of id and class or missing label."""
        models = [self._models[index] for index in self._id_codes]
        class_codes = np.concatenate([np.where(model.labeled_mask, model.class_codes + 1, 0) for model in models])
        id_codes = np.concatenate(list(self._id_codes.values()))
        codes = Clusters.from_sparse_codes(id_codes * (class_codes.max() + 1) + class_codes).codes
        offsets = np.cumsum([len(model.data) for model in models])[:-1]
        return dict(zip(self._id_codes, np.split(codes, offsets), strict=True))

    def _get_valid_mask(self, model_index: int) -> Bools:
        model = self._models[model_index]
        return np.ones(len(model.data), np.bool_) if model.valid_mask is None else model.valid_mask

    def _compute_occurrence_indices(self, model_index: int, strata: Indices, stratum_count: int) -> Indices:
        """Compute each row's rank within its stratum: valid rows first, then by time, weight and score."""
        model = self._models[model_index]
        dataset, sign = model.data, -1 if model.options.direction == "lower" else 1
        score_order = np.argsort(sign * dataset.get_ordering_scores())
        for column in (dataset.weights, dataset.times):
            if column is not None:
                score_order = score_order[np.argsort(column[score_order], kind="stable")]
        score_order = score_order[np.argsort(~self._get_valid_mask(model_index)[score_order], kind="stable")]
        stratum_order, stratum_offsets = sorting.argsort_codes(strata[score_order], stratum_count)
        order = score_order[stratum_order]
        occurrence_indices = np.empty(len(strata), np.intp)
        occurrence_indices[order] = np.arange(len(strata)) - stratum_offsets.take(strata.take(order))
        return occurrence_indices

    def _broadcast_to_models(self, values_by_row_order: dict[int, Any]) -> dict[int, Any]:
        return {model_index: values_by_row_order[order] for model_index, order in self.row_order_by_model.items()}


@dataclass(frozen=True)
class PairingDecision:
    """How the cases of two models are matched, and why. `method` is None if the models are unpaired."""

    method: Literal["id", "position"] | None
    reason: str


_UNPAIRED_BY_REQUEST = PairingDecision(None, Message("{@paired:false} is set"))
_PAIRED_BY_REQUEST = PairingDecision(
    "position", Message("{@paired:true} is set, and the labels are equal in every row")
)


class Pairing(Generic[_Dataset]):
    """The pairing decision for every two models, and a partition into sets of mutually paired models.

    Models are identified by their index in `models`.
    """

    def __init__(
        self, models: Sequence[ModelInput[_Dataset]], requested_paired: bool | None, *, allow_partial_overlap: bool
    ) -> None:
        self.models, self.requested_paired, self.allow_partial_overlap = models, requested_paired, allow_partial_overlap
        self._case_count_cache: dict[int, int] = {}
        self._id_matcher = IdMatcher(models)
        self.decisions = {
            (index_a, index_b): self._decide_pairing(index_a, index_b)
            for index_a, index_b in combinations(range(len(models)), 2)
        }
        self.paired_model_sets: list[list[int]] = []
        for index in range(len(models)):
            model_set = next(
                (model_set for model_set in self.paired_model_sets if self._can_join_set(model_set, index)), None
            )
            if model_set is None:
                self.paired_model_sets.append(model_set := [])
            model_set.append(index)
        # Pairing is not transitive, so two paired models can be in different sets. Such a pair is tested separately.
        set_index_by_model = {
            index: set_index for set_index, model_set in enumerate(self.paired_model_sets) for index in model_set
        }
        self.cross_set_pairs = [
            [index_a, index_b]
            for (index_a, index_b), decision in self.decisions.items()
            if decision.method and set_index_by_model[index_a] != set_index_by_model[index_b]
        ]

    def are_paired(self, index_a: int, index_b: int) -> bool:
        return self.decisions[min(index_a, index_b), max(index_a, index_b)].method is not None

    def resolve_gate_pairing(self, index_a: int, index_b: int) -> "Pairing[_Dataset]":
        """Return this pairing, or the inferred one if ``paired=false`` would hide a paired model's missing cases."""
        inferred = self._inferred_pairing if self.requested_paired is False else None
        return inferred if inferred and inferred.are_paired(index_a, index_b) and inferred.has_excluded_cases else self

    @cached_property
    def _inferred_pairing(self) -> "Pairing[_Dataset] | None":
        models_with_ids = [model for model in self.models if model.data.ids is not None]
        if len(models_with_ids) < 2 or all(model.id is None for model in models_with_ids):
            return None
        try:
            return Pairing(self.models, None, allow_partial_overlap=True)
        except TaurocError:  # The ids overlap by coincidence.
            return None

    @cached_property
    def has_excluded_cases(self) -> bool:
        """Whether any row is invalid, or any model lacks a case that a paired model has."""
        has_unmatched_ids = any(
            self._id_matcher.has_different_cases(*pair)
            for pair, decision in self.decisions.items()
            if decision.method == "id"
        )
        return has_unmatched_ids or any(model.valid_mask is not None for model in self.models)

    def count_unscored_cases(self, model_index: int) -> int:
        """Count the cases of the model's paired set for which it has no score."""
        model_set = next(model_set for model_set in self.paired_model_sets if model_index in model_set)
        return (
            self.count_union_cases(model_set) - self.models[model_index].scored_count if self.has_excluded_cases else 0
        )

    def find_matching_rows(self, model_index: int, other_index: int) -> Indices:
        """Find for each row of model `other_index` the row of model `model_index` with the same case, or -1."""
        if self._has_common_row_order(sorted((model_index, other_index))):
            return np.arange(len(self.models[other_index].data))
        return self._id_matcher.row_indices_by_key[model_index].take(self._id_matcher.case_keys[other_index])

    def align_datasets(self, model_set: Sequence[int]) -> list[tuple[_Dataset, Any]]:
        """Return each model's dataset, and the row selection that aligns it with the others in `model_set`.

        A selection is a mask, indices, or None for all rows. Clusters that one model has are applied to all.
        """
        row_selections = self._find_shared_rows(model_set)
        datasets = [self.models[model_index].data for model_index in model_set]
        self._check_equal_times(model_set, row_selections)
        clustered_indices = [index for index, dataset in enumerate(datasets) if dataset.clusters is not None]
        if not clustered_indices or all(dataset.clusters is datasets[0].clusters for dataset in datasets):
            return list(zip(datasets, row_selections, strict=True))
        aligned_clusters = {
            index: _select_rows(datasets[index].clusters, row_selections[index]) for index in clustered_indices
        }
        first_index, codes = clustered_indices[0], aligned_clusters[clustered_indices[0]]
        for index in clustered_indices[1:]:
            if len(codes) and not is_same_partition(codes, aligned_clusters[index]):
                raise self._create_pairing_error(
                    model_set[first_index], model_set[index], "they assign the same cases to different clusters."
                )
        metadata = datasets[first_index].source_metadata
        for index, dataset in enumerate(datasets):
            shared_codes = np.zeros(len(dataset), np.intp)
            shared_codes[... if row_selections[index] is None else row_selections[index]] = codes
            datasets[index] = replace(
                dataset,
                clusters=shared_codes,
                source_metadata=replace(dataset.source_metadata, clustered_by=metadata.clustered_by),
            )
        return list(zip(datasets, row_selections, strict=True))

    def _check_equal_times(self, model_set: Sequence[int], row_selections: Sequence[Any]) -> None:
        """Reject different follow-up times, which could give a case a different class in each model."""
        columns = {
            index: _select_rows(times, rows)
            for index, rows in zip(model_set, row_selections, strict=True)
            if (times := self.models[index].data.times) is not None
        }
        for (index_a, times_a), (index_b, times_b) in pairwise(columns.items()):
            for row in np.flatnonzero(times_a != times_b)[:1]:
                template = (
                    "a case has the follow-up time {a} in one and {b} in the other. Store both with the same times."
                )
                raise self._create_pairing_error(index_a, index_b, Message(template, a=times_a[row], b=times_b[row]))

    def _find_shared_rows(self, model_set: Sequence[int]) -> list[Any]:
        members = [self.models[model_index] for model_index in model_set]
        if len(model_set) == 1 or self._has_common_row_order(model_set):
            masks = [member.valid_mask for member in members if member.valid_mask is not None]
            return [np.logical_and.reduce(masks) if masks else None] * len(model_set)
        row_indices = [
            self._id_matcher.row_indices_by_key[model_index].take(self._id_matcher.case_keys[model_set[0]])
            for model_index in model_set
        ]
        is_shared = np.logical_and.reduce([indices >= 0 for indices in row_indices])
        for member, indices in zip(members, row_indices, strict=True):
            if member.valid_mask is not None:
                is_shared &= member.valid_mask.take(indices)
        return [indices[is_shared] for indices in row_indices]

    def count_union_cases(self, model_set: Sequence[int]) -> int:
        """Count the cases that at least one model of `model_set` has."""
        if model_set[0] not in self._case_count_cache:
            self._case_count_cache[model_set[0]] = self._compute_union_case_count(model_set)
        return self._case_count_cache[model_set[0]]

    def _compute_union_case_count(self, model_set: Sequence[int]) -> int:
        if len(model_set) == 1 or self._has_common_row_order(model_set):
            return max(self.models[model_index].data.count_cases() for model_index in model_set)
        has_case = [self._id_matcher.row_indices_by_key[index] >= 0 for index in model_set]
        return int(np.count_nonzero(np.logical_or.reduce(has_case)))

    def _can_join_set(self, model_set: Sequence[int], model_index: int) -> bool:
        extended_set = [*model_set, model_index]
        if not all(self.decisions[member, model_index].method for member in model_set):
            return False
        return self._has_common_row_order(extended_set) or all(
            self.models[index].data.ids is not None for index in extended_set
        )

    def _has_common_row_order(self, model_set: Sequence[int]) -> bool:
        models_paired_by_id = {
            index for pair in combinations(model_set, 2) if self.decisions[pair].method == "id" for index in pair
        }
        return len({self._id_matcher.row_order_by_model[index] for index in models_paired_by_id}) <= 1

    def _decide_pairing(self, index_a: int, index_b: int) -> PairingDecision:
        model_a, model_b = self.models[index_a], self.models[index_b]
        if self.requested_paired is False:
            return _UNPAIRED_BY_REQUEST
        if model_a.id is None and model_b.id is None:
            return PairingDecision("position", "the models were sent together, with scores for the same cases")
        if {model_a.data.source_metadata.form, model_b.data.source_metadata.form} != {"rows"}:
            return self._decide_unpaired(index_a, index_b, "a count table does not identify individual cases")
        if model_a.data.ids is not None and model_b.data.ids is not None:
            return self._decide_pairing_by_id(index_a, index_b)
        if len(model_a.data) != len(model_b.data) or _find_first_label_mismatch(model_a, model_b, ..., ...) is not None:
            return self._decide_unpaired(
                index_a, index_b, "they have neither matching ids nor the same labels in the same order"
            )
        if self.requested_paired:
            return _PAIRED_BY_REQUEST
        if (
            model_a.dataset_name
            and model_b.dataset_name
            and model_a.dataset_name.strip() != model_b.dataset_name.strip()
        ):
            return PairingDecision(None, "their dataset names differ")
        if model_a.is_sorted_by_score and model_b.is_sorted_by_score:
            return PairingDecision(None, "the rows are sorted by score, so position does not identify a case")
        return PairingDecision("position", "they have the same labels in the same order")

    def _decide_unpaired(self, index_a: int, index_b: int, reason: str) -> PairingDecision:
        if self.requested_paired:
            message = Message("{reason}. Omit {@paired:true}, or store their rows with ids.", reason=reason)
            raise self._create_pairing_error(index_a, index_b, message)
        return PairingDecision(None, reason)

    def _decide_pairing_by_id(self, index_a: int, index_b: int) -> PairingDecision:
        model_a, model_b = self.models[index_a], self.models[index_b]
        rows_a: Any = np.arange(len(model_a.data))
        rows_b: Any = ...
        if self._id_matcher.row_order_by_model[index_a] != self._id_matcher.row_order_by_model[index_b]:
            rows_b = self._id_matcher.row_indices_by_key[index_b].take(self._id_matcher.case_keys[index_a])
            rows_a = np.flatnonzero(rows_b >= 0)
            rows_b = rows_b[rows_a]
        if not len(rows_a) and self._id_matcher.find_mismatched_repeated_id(index_a, index_b) is None:
            return self._decide_unpaired(index_a, index_b, "they have no id in common")
        if (mismatch_index := _find_first_label_mismatch(model_a, model_b, rows_a, rows_b)) is not None:
            message = Message(
                "the id {id!q} has a different label in each. Correct the label, and store that model again.",
                id=self._id_matcher.get_id(index_a, int(rows_a[mismatch_index])),
            )
            raise self._create_pairing_error(index_a, index_b, message)
        if (repeated_id := self._id_matcher.find_mismatched_repeated_id(index_a, index_b)) is not None:
            message = Message(
                "the id {id!q} is repeated, with different rows or missing values in each model. Store the same rows "
                "in the same order, or use a unique id per row and the subject as its cluster.",
                id=repeated_id,
            )
            raise self._create_pairing_error(index_a, index_b, message)
        if len(rows_a) == len(model_a.data) == len(model_b.data):
            return PairingDecision("id", "they have the same ids")
        if not self.allow_partial_overlap:
            message = Message(
                "they share only {shared_count:,} of their {count_a:,} and {count_b:,} ids. Set {@missing:drop} to "
                "compare them on the shared cases.",
                shared_count=len(rows_a),
                count_a=len(model_a.data),
                count_b=len(model_b.data),
            )
            raise self._create_pairing_error(index_a, index_b, message)
        return PairingDecision("id", "they are compared on the ids that they share")

    def _create_pairing_error(self, index_a: int, index_b: int, reason: str) -> TaurocError:
        message = Message(
            "Models {a!q} and {b!q} cannot be paired: {reason}",
            a=self.models[index_a].name,
            b=self.models[index_b].name,
            reason=reason,
        )
        return TaurocError("cannot_pair", message)


def _find_first_label_mismatch(
    model_a: ModelInput[Dataset], model_b: ModelInput[Dataset], rows_a: Any, rows_b: Any
) -> int | None:
    """Find the first position at which the labels of `rows_a` and `rows_b` are both present and differ."""
    is_mismatched: Bools = model_a.class_codes[rows_a] != model_b.class_codes[rows_b]
    is_mismatched &= model_a.labeled_mask[rows_a] & model_b.labeled_mask[rows_b]
    return int(is_mismatched.argmax()) if is_mismatched.any() else None


def _select_rows(column: Any, rows: Any) -> Any:
    return column if rows is None else column[rows]


def is_same_partition(codes_a: Indices, codes_b: Indices) -> bool:
    clusters_a, clusters_b = Clusters.from_sparse_codes(codes_a), Clusters.from_sparse_codes(codes_b)
    code_mapping = np.empty(clusters_a.count, np.intp)
    code_mapping[clusters_a.codes] = clusters_b.codes
    return clusters_a.count == clusters_b.count and np.array_equal(
        code_mapping.take(clusters_a.codes), clusters_b.codes
    )

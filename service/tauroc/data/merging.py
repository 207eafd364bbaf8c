"""Concatenation of stored evaluations into one dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tauroc.data import clusters, groups, labels
from tauroc.data.datasets import BinaryDataset, SourceMetadata, aggregate_counts, assign_clusters, build_sample
from tauroc.data.numerics import Floats
from tauroc.runtime import resources
from tauroc_schemas.array_conversion import EXACT_INTEGER_LIMIT
from tauroc_schemas.array_fields import MISSING_CODE, Categorical
from tauroc_schemas.errors import TaurocError, create_field_error
from tauroc_schemas.message import Message, format_values
from tauroc_schemas.options import EvaluationOptions

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class MergePart:
    id: str
    data: BinaryDataset
    options: EvaluationOptions


def check_distinct_ids(ids: Sequence[str]) -> None:
    """Reject duplicate evaluation ids. This needs no data, so it can run before the parts are loaded."""
    _collect_lineage([(id_, []) for id_ in ids])


def merge_datasets(parts: Sequence[MergePart]) -> tuple[BinaryDataset, dict[str, Any]]:
    """Return the merged dataset, and the option values that it inherits from `parts`."""
    lineage = _collect_lineage([(part.id, part.data.source_metadata.parts) for part in parts])
    options_by_part = [part.options for part in parts]
    positive_labels = [
        part.data.resolve_positive_label(options.positive_label)
        for part, options in zip(parts, options_by_part, strict=True)
    ]
    _check_parts_agree(parts, "direction", [options.direction for options in options_by_part])
    _check_parts_agree(parts, "the positive label", positive_labels)
    _check_parts_agree(parts, "whether they have weights", [part.data.weights is not None for part in parts])
    _check_parts_agree(parts, "whether they have times", [part.data.times is not None for part in parts])
    _check_parts_agree(parts, "whether they have clusters", [part.data.cluster_names is not None for part in parts])
    _check_parts_agree(
        parts, "whether they are 2×2 tables", [part.data.source_metadata.form == "confusion" for part in parts]
    )
    positive_label = next((label for label in positive_labels if label is not None), None)

    datasets = [part.data for part in parts]
    resources.admit_rows(sum(map(len, datasets)))
    if (case_count := sum(dataset.count_cases() for dataset in datasets)) >= EXACT_INTEGER_LIMIT:
        message = Message("The parts have {count:,} cases in total. Expected fewer than 2^53.", count=case_count)
        raise create_field_error("merge", message, "cannot_merge")
    label_codes = []
    negative_labels: dict[Any, Any] = {}
    for dataset, options in zip(datasets, options_by_part, strict=True):
        positive_code = dataset.get_positive_code(options.positive_label)
        negative_labels |= {
            labels.get_label_key(name): name
            for code, name in enumerate(dataset.labels.categories)
            if code != positive_code
        }
        label_codes.append(
            np.where(dataset.labels.codes == MISSING_CODE, MISSING_CODE, dataset.labels.codes == positive_code).astype(
                np.int8
            )
        )
    negative_labels.pop(None, None)
    if len(negative_labels) > 1 and not all(map(labels.is_negative_label, negative_labels)):
        message = Message(
            "The parts have different negative labels: {labels}. Expected the same one in every part.",
            labels=format_values(negative_labels.values()),
        )
        raise create_field_error("merge", message, "cannot_merge")

    weights = _concatenate_optional_floats([dataset.weights for dataset in datasets])
    times = _concatenate_optional_floats([dataset.times for dataset in datasets])
    ids = _concatenate_ids(parts)
    cluster_names = _concatenate_optional_columns([dataset.cluster_names for dataset in datasets])
    _check_cluster_consistency(parts)
    keeps_rows = any(column is not None for column in (weights, times, ids, cluster_names))
    counts = [np.ones(len(dataset)) if dataset.counts is None else dataset.counts for dataset in datasets]
    merged = BinaryDataset(
        Categorical(np.concatenate(label_codes), [next(iter(negative_labels.values()), None), positive_label]),
        np.concatenate([dataset.scores for dataset in datasets]),
        weights=weights,
        times=times,
        counts=None if keeps_rows else np.concatenate(counts),
        ids=ids,
        groups=_concatenate_optional_groups(datasets),
        cluster_names=cluster_names,
        source_metadata=SourceMetadata(
            _get_merged_form(datasets[0], has_ids=ids is not None),
            fixed_positive=not negative_labels or any(dataset.source_metadata.fixed_positive for dataset in datasets),
            binned=any(dataset.source_metadata.binned for dataset in datasets),
            parts=lineage,
        ),
    )
    merged = assign_clusters(merged)
    inherited_options: dict[str, Any] = {"direction": options_by_part[0].direction, "positive_label": positive_label}
    if any(options.missing == "drop" for options in options_by_part):
        inherited_options["missing"] = "drop"
    for name in ("threshold", "horizon"):
        if len(values := {getattr(options, name) for options in options_by_part}) == 1:
            inherited_options[name] = values.pop()
    if not keeps_rows and merged.groups is None:
        merged_options = EvaluationOptions.from_values(inherited_options)
        merged = aggregate_counts(merged, merged_options, build_sample(merged, merged_options))
    return merged, inherited_options


def _collect_lineage(parts: Sequence[tuple[str, list[str]]]) -> list[str]:
    """List the ids of the parts and of their ancestors. Raises ``cannot_merge`` if an id occurs twice."""
    part_id_by_id: dict[str, str] = {}
    for index, (part_id, ancestor_ids) in enumerate(parts):
        for id_ in (part_id, *ancestor_ids):
            if id_ in part_id_by_id:
                message = Message(
                    "The cases of evaluation {id} are already in part {part}, so they would be counted twice.",
                    id=id_,
                    part=part_id_by_id[id_],
                )
                raise create_field_error(("merge", index), message, "cannot_merge")
            part_id_by_id[id_] = part_id
    return list(part_id_by_id)


def _concatenate_ids(parts: Sequence[MergePart]) -> "pl.Series | None":
    """Concatenate the case ids. If a part has none, all are discarded, which is an error if they define clusters."""
    ids = _concatenate_optional_columns([part.data.ids for part in parts if part.data.ids is not None])
    parts_without_ids = [part for part in parts if part.data.ids is None]
    if ids is None or not parts_without_ids:
        return ids
    if parts[0].data.cluster_names is None and clusters.encode_repeated_ids(ids) is not None:
        message = Message(
            "Repeated ids define clusters, so every part must have ids, but evaluation {id} has none.",
            id=parts_without_ids[0].id,
        )
        raise TaurocError("cannot_merge", message)
    return None


def _check_cluster_consistency(parts: Sequence[MergePart]) -> None:
    """Reject an id whose cluster differs between parts. Clusters override ids, so it would count as two subjects."""
    datasets = [part.data for part in parts if part.data.ids is not None and part.data.cluster_names is not None]
    ids = _concatenate_optional_columns([dataset.ids for dataset in datasets])
    cluster_names = _concatenate_optional_columns([dataset.cluster_names for dataset in datasets])
    if ids is None or cluster_names is None:
        return
    first_rows = clusters.find_first_occurrences(ids)
    part_indices = np.repeat(np.arange(len(datasets)), [len(dataset) for dataset in datasets])
    cluster_codes = clusters.find_first_occurrences(cluster_names)
    is_inconsistent = (
        (part_indices[first_rows] != part_indices)
        & (cluster_codes[first_rows] != cluster_codes)
        & ids.is_not_null().to_numpy()
    )
    if is_inconsistent.any():
        message = Message(
            "The id {id!q} is in two parts, with different clusters. Use one cluster per subject, and different ids "
            "for different subjects.",
            id=ids[int(is_inconsistent.argmax())],
        )
        raise TaurocError("cannot_merge", message)


def _concatenate_optional_columns(columns: Sequence["pl.Series | None"]) -> "pl.Series | None":
    non_null_columns = [column for column in columns if column is not None]
    return clusters.concatenate_identifiers(non_null_columns) if non_null_columns else None


def _concatenate_optional_floats(columns: Sequence[Floats | None]) -> Floats | None:
    non_null_columns = [column for column in columns if column is not None]
    return np.concatenate(non_null_columns) if non_null_columns else None


def _get_merged_form(first_dataset: BinaryDataset, *, has_ids: bool) -> Literal["rows", "counts", "confusion"]:
    """Without ids, the row order of a merge identifies no case, so pairing must treat it as a count table."""
    if first_dataset.source_metadata.form == "confusion":
        return "confusion"
    return "rows" if has_ids else "counts"


def _check_parts_agree(parts: Sequence[MergePart], property_name: str, values: Sequence[Any]) -> None:
    known_values = [(part.id, value) for part, value in zip(parts, values, strict=True) if value is not None]
    for part_id, value in known_values[1:]:
        first_id, expected = known_values[0]
        if labels.get_label_key(value) != labels.get_label_key(expected):
            message = Message(
                "The parts must agree on {name}, but it is {expected!q} for {first_id} and {value!q} for {part_id}.",
                name=property_name,
                expected=expected,
                first_id=first_id,
                value=value,
                part_id=part_id,
            )
            raise TaurocError("cannot_merge", message)


def _concatenate_optional_groups(datasets: Sequence[BinaryDataset]) -> Categorical | None:
    if all(dataset.groups is None for dataset in datasets):
        return None
    return groups.concatenate_groups(
        [dataset.groups or Categorical(np.full(len(dataset), MISSING_CODE), []) for dataset in datasets]
    )

"""Decide whether a request repeats the one that stored an evaluation under the same Idempotency-Key.

Datasets are compared by value, because their serialized bytes depend on the tauroc and polars versions.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import orjson
import polars as pl

from tauroc.data import labels
from tauroc.data.datasets import BinaryDataset, CaseAttributes
from tauroc.data.ingestion import DatasetRequest
from tauroc.data.multiclass import MulticlassDataset
from tauroc.storage import references, serialization
from tauroc.storage.records import EvaluationRecord, convert_naming_options
from tauroc_schemas.array_fields import MISSING_CODE, Categorical
from tauroc_schemas.options import EvaluationOptions, NamingOptions
from tauroc_schemas.requests import MergeRequest

_PART_ORDER = ("layout", "rows", "tally", "ids", "clusters")
_UNMATCHED_CODE = MISSING_CODE - 1


def compute_fingerprint(
    options: dict[str, Any], naming: NamingOptions | EvaluationRecord, parts: serialization.SerializedParts
) -> str:
    """Hash a request. The digest includes the original `naming`, which a PATCH may change later."""
    fields = vars(naming) if isinstance(naming, EvaluationRecord) else convert_naming_options(naming, {})
    names = {name: fields[name] for name in ("name", "dataset", "tags")}
    names |= {name: fields[name] for name in ("metadata", "observed_at") if fields[name] not in (None, {})}
    digest = hashlib.sha256(orjson.dumps([options, names], option=orjson.OPT_SORT_KEYS))
    for name in _PART_ORDER:
        digest.update(parts.get(name, b""))
    return digest.hexdigest()


def compute_request_fingerprint(
    request: DatasetRequest | MergeRequest, record: EvaluationRecord, parts: serialization.SerializedParts
) -> str:
    """Hash `request` as it was sent, because its references may match other evaluations by the time of a retry."""
    fields = request.options.get_explicit_values()
    if is_promotion := request.comparison_options.baseline is not None:
        fields["gate"] = request.comparison_options.get_explicit_values()
    if isinstance(request, MergeRequest):
        fields |= {"merge": request.ids, "cleared": sorted(request.options.cleared_names)}
        return compute_fingerprint(fields, request.naming_options, {})
    if is_promotion:
        return compute_fingerprint(
            fields | {"absent": serialization.list_absent_columns(request.data)}, request.naming_options, parts
        )
    return compute_fingerprint(record.options, record, parts)


def upgrade_fingerprint(
    record: EvaluationRecord, old_parts: serialization.SerializedParts, new_parts: serialization.SerializedParts
) -> str | None:
    """Compute the fingerprint for `new_parts`, or None if a PATCH has changed the name, dataset or tags."""
    if record.fingerprint and record.fingerprint == compute_fingerprint(record.options, record, old_parts):
        return compute_fingerprint(record.options, record, new_parts)
    return None


def is_same_request(
    request: DatasetRequest | MergeRequest, record: EvaluationRecord, parts: serialization.SerializedParts
) -> bool:
    """Return whether `request` is the one that stored `record` with these `parts`."""
    if isinstance(request, MergeRequest) and record.fingerprint == compute_request_fingerprint(request, record, {}):
        return True
    if request.comparison_options.baseline is not None:
        if isinstance(request, MergeRequest) or record.fingerprint != compute_request_fingerprint(
            request, record, parts
        ):
            return False
        inherited_columns: dict[str, Any] = dict.fromkeys(serialization.list_absent_columns(request.data))
        return _is_same_data(request.data, replace(serialization.deserialize_original_rows(parts), **inherited_columns))
    naming = request.naming_options
    if _strip_names(record) == _strip_names(naming):
        naming = replace(naming, name=record.name, dataset=record.dataset, tags=record.tags)
    if record.fingerprint and record.fingerprint != compute_fingerprint(record.options, naming, parts):
        return False
    stored_data = serialization.deserialize_original_rows(parts)
    stored_options, options = (
        EvaluationOptions.from_values(record.options).get_explicit_values(),
        request.options.get_explicit_values(),
    )
    if isinstance(request, MergeRequest):  # A merge stored by 1.0 or 2.0 has the fingerprint of its merged dataset.
        inherited = {name: stored_options.get(name) for name in ("direction", "positive_label", "missing", "threshold")}
        return _is_same_json(inherited | options, inherited | stored_options) and _matches_merge_sources(
            stored_data, request.ids
        )
    return _is_same_json(options, stored_options) and _is_same_data(request.data, stored_data)


def _strip_names(naming: NamingOptions | EvaluationRecord) -> list[str]:
    """Return the name, dataset and tags without the leading and trailing whitespace that 1.0 stored."""
    return [(text or "").strip() for text in (naming.name, naming.dataset, *dict.fromkeys(naming.tags))]


def _matches_merge_sources(data: BinaryDataset | MulticlassDataset, identifiers: Sequence[str]) -> bool:
    """Only ids can be verified, and only from format 2 on, which records the ids of a merge's parts."""
    if isinstance(data, MulticlassDataset):
        return False
    if not (source_ids := data.source_metadata.parts):
        return data.source_metadata.form != "rows"
    return all(references.is_reference(identifier) or identifier in source_ids for identifier in identifiers)


def _is_same_json(first: dict[str, Any], second: dict[str, Any]) -> bool:
    return bool(orjson.loads(orjson.dumps(first)) == orjson.loads(orjson.dumps(second)))


def _is_same_data(first: BinaryDataset | MulticlassDataset, second: BinaryDataset | MulticlassDataset) -> bool:
    if isinstance(first, MulticlassDataset) and isinstance(second, MulticlassDataset):
        return (
            first.class_labels == second.class_labels
            and all(map(_is_same_array, (first.true_labels, *first.scores), (second.true_labels, *second.scores)))
            and _has_same_attributes(first, second)
        )
    return (
        isinstance(first, BinaryDataset)
        and isinstance(second, BinaryDataset)
        and _is_same_categorical(first.labels, second.labels)
        and _is_same_array(first.scores, second.scores)
        and _has_same_attributes(first, second)
    )


def _has_same_attributes(first: CaseAttributes, second: CaseAttributes) -> bool:
    """Return whether everything except the labels and scores is equal."""
    return (
        (first.source_metadata.form, first.source_metadata.binned)
        == (second.source_metadata.form, second.source_metadata.binned)
        and first.source_metadata.predicted_classes == second.source_metadata.predicted_classes
        and _is_same_array(first.weights, second.weights)
        and _is_same_array(first.times, second.times)
        and _is_same_array(first.counts, second.counts)
        and _is_same_categorical(first.groups, second.groups)
        and _is_same_series(first.ids, second.ids)
        and _is_same_series(first.cluster_names, second.cluster_names)
    )


def _is_same_array(first: Any, second: Any) -> bool:
    if first is None or second is None:
        return first is second
    return np.array_equal(first, second, equal_nan=True)


def _is_same_categorical(first: Categorical | None, second: Categorical | None) -> bool:
    if first is None or second is None:
        return first is second
    if list(first.categories) == list(second.categories):
        return np.array_equal(first.codes, second.codes)
    code_by_key = {labels.get_label_key(value): code for code, value in enumerate(second.categories)}
    code_mapping = [code_by_key.get(labels.get_label_key(value), _UNMATCHED_CODE) for value in first.categories]
    return np.array_equal(np.array([*code_mapping, MISSING_CODE])[first.codes], second.codes)


def _is_same_series(first: pl.Series | None, second: pl.Series | None) -> bool:
    if first is None or second is None:
        return first is second
    if first.dtype.is_integer() and second.dtype == pl.String:  # 1.0 stored some integer ids as "7" or "7.0"
        second = second.str.strip_suffix(".0")
    return first.equals(second) or first.cast(pl.String).equals(second.cast(pl.String))

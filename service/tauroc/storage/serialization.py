"""The stored form of a dataset: a set of named parts.

The part "layout" is JSON and the others are Arrow IPC files. docs/architecture.md specifies the format.
"""

import io
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict

import numpy as np
import orjson
import polars as pl

from tauroc.data.datasets import BinaryDataset, CaseAttributes, SourceMetadata, assign_clusters
from tauroc.data.multiclass import MulticlassDataset
from tauroc.storage.database import STORAGE_FORMAT_VERSION
from tauroc_schemas.array_fields import Categorical
from tauroc_schemas.errors import TaurocError
from tauroc_schemas.message import Message
from tauroc_schemas.options import EvaluationOptions

SerializedParts = Mapping[str, bytes]


def select_evaluation_parts(part_names: Collection[str]) -> list[str]:
    """Select the parts that evaluation requires, preferring the count table ("tally") to the rows."""
    return ["layout", "tally" if "tally" in part_names else "rows"]


def select_pairing_parts(part_names: Collection[str]) -> list[str]:
    return [part for part in part_names if part in ("layout", "rows", "ids")]


def get_part_selector(options: EvaluationOptions) -> Callable[[Collection[str]], list[str]]:
    """Return the function that selects the parts for one model. Random groups need ids, as they may share cases."""
    return select_pairing_parts if options.groups_as == "random" else select_evaluation_parts


def select_merge_parts(part_names: Collection[str]) -> list[str]:
    return (
        select_original_parts(part_names)
        if "ids" in part_names or "clusters" in part_names
        else select_evaluation_parts(part_names)
    )


def select_original_parts(part_names: Collection[str]) -> list[str]:
    return [part for part in part_names if part != "tally"]


def list_absent_columns(data: CaseAttributes) -> list[str]:
    """List the optional attributes that `data` lacks, of those that a promotion can inherit."""
    return [name for name in ("groups", "weights", "times", "ids", "cluster_names") if getattr(data, name) is None]


def serialize_dataset(data: BinaryDataset | MulticlassDataset, count_table: BinaryDataset | None) -> dict[str, bytes]:
    """Serialize `data`. `count_table` is its aggregated form, for requests that require no individual rows."""
    layout = {
        "format": STORAGE_FORMAT_VERSION,
        "classes": data.labels.categories if isinstance(data, BinaryDataset) else data.class_labels,
        "groups": None if data.groups is None else data.groups.categories,
        "origin": asdict(data.source_metadata),
    }
    parts = {"layout": orjson.dumps(layout), "rows": _serialize_columns(_get_stored_columns(data))}
    if count_table is not None:
        parts["tally"] = _serialize_columns(_get_stored_columns(count_table))
    if data.ids is not None:
        parts["ids"] = _serialize_columns({"id": data.ids})
    if data.cluster_names is not None:
        parts["clusters"] = _serialize_columns({"cluster": data.cluster_names})
    return parts


def deserialize_original_rows(parts: SerializedParts) -> BinaryDataset | MulticlassDataset:
    return deserialize_dataset({name: parts[name] for name in select_original_parts(parts)})


def deserialize_dataset(parts: SerializedParts) -> BinaryDataset | MulticlassDataset:
    layout = orjson.loads(parts["layout"])
    if layout["format"] > STORAGE_FORMAT_VERSION:
        message = Message(
            "This evaluation was stored by a newer tauroc (format {version}, expected at most {max_version}). "
            "Upgrade this server.",
            version=layout["format"],
            max_version=STORAGE_FORMAT_VERSION,
        )
        raise TaurocError("storage_unavailable", message)
    frame = pl.read_ipc(parts.get("tally") or parts["rows"])
    columns = {column.name: column.to_numpy() for column in frame}
    attributes = CaseAttributes(
        weights=columns.get("weight"),
        times=columns.get("time"),
        counts=columns.get("count"),
        ids=pl.read_ipc(parts["ids"]).to_series() if "ids" in parts else None,
        groups=Categorical(columns["group"], layout["groups"]) if "group" in columns else None,
        clusters=columns["cluster"].astype(np.intp) if "cluster" in columns else None,
        cluster_names=pl.read_ipc(parts["clusters"]).to_series() if "clusters" in parts else None,
        source_metadata=SourceMetadata(**layout["origin"]),
    ).get_attributes()
    if "score" not in columns:
        codes = range(len(layout["classes"]))
        true_labels = columns["label"] if "label" in columns else np.stack([columns[f"label.{code}"] for code in codes])
        return MulticlassDataset(
            layout["classes"], true_labels, [columns[f"score.{code}"] for code in codes], **attributes
        )
    data = BinaryDataset(Categorical(columns["label"], layout["classes"]), columns["score"], **attributes)
    return assign_clusters(data) if layout["format"] == 1 else data


def _get_stored_columns(data: BinaryDataset | MulticlassDataset) -> dict[str, object]:
    if isinstance(data, BinaryDataset):
        class_columns = {"label": data.labels.codes, "score": data.scores}
    else:
        class_columns = (
            {f"label.{code}": column for code, column in enumerate(data.true_labels)}
            if data.is_multilabel
            else {"label": data.true_labels}
        )
        class_columns |= {f"score.{code}": column for code, column in enumerate(data.scores)}
    group_codes = None if data.groups is None else data.groups.codes
    columns = {
        **class_columns,
        "weight": data.weights,
        "time": data.times,
        "count": data.counts,
        "group": group_codes,
        "cluster": None if data.clusters is None else data.clusters.astype(np.int32),
    }
    return {name: column for name, column in columns.items() if column is not None}


def _serialize_columns(columns: Mapping[str, object]) -> bytes:
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_ipc(buffer, compression="lz4", compat_level=pl.CompatLevel.oldest())
    return buffer.getvalue()

"""Reader for Parquet files and directories. The footer's sizes are checked against the limits before decompression."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from tauroc.readers.decoding import DECOMPRESSED_BYTES_UNIT
from tauroc.readers.formats import columnar
from tauroc.readers.formats.arrow_types import is_number_type
from tauroc.readers.table import PREVIEW_ROW_COUNT, FileTable, check_column_count
from tauroc.runtime import resources
from tauroc.runtime.concurrency import cached_property
from tauroc_schemas import limits
from tauroc_schemas.errors import TaurocError
from tauroc_schemas.message import Message

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_DELTA_STRING_ENCODINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}
_VALUE_BYTES = {"INT64": 8, "DOUBLE": 8, "INT96": 12}  # Other physical types take at most 4, or have a length.


def open_parquet(data: bytes) -> FileTable:
    """Open one Parquet file or several concatenated ones, of which pyarrow would read only the last."""
    return _open_files([(part, {}) for part in columnar.split_concatenated_files(data, b"PAR1")])


def open_parquet_directory(directory: Path) -> FileTable:
    """Open a directory of Parquet files, as Spark writes it.

    Names that start with "_" or "." are writer metadata and are skipped. Each `key=value` subdirectory adds a column.
    """
    if (directory / "_delta_log").exists() or any(directory.glob("metadata/*.metadata.json")):
        message = (
            "Delta and Iceberg tables are not supported, because their Parquet files may contain deleted rows. "
            "Export the table as plain Parquet."
        )
        raise TaurocError("unreadable_body", message)
    files = []
    for path in sorted(directory.rglob("*")):
        *parent_names, name = path.relative_to(directory).parts
        if path.is_dir() or any(part.startswith(("_", ".")) for part in (*parent_names, name)):
            continue
        data = pa.memory_map(str(path)).read_buffer()
        if data[:4].to_pybytes() != b"PAR1":
            message = Message("Expected only Parquet files in the directory, but found {name!q}.", name=name)
            raise TaurocError("unreadable_body", message)
        partitions = (part.split("=", 1) for part in parent_names if "=" in part)
        files.append(
            (data, {unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in partitions})
        )
    if not files:
        raise TaurocError("unreadable_body", "The directory contains no Parquet files.")
    return _open_files(files)


def _open_files(files: Sequence[tuple[Any, Mapping[str, str | None]]]) -> FileTable:
    with columnar.translate_read_errors("Parquet"):
        return columnar.build_table("Parquet", [_ParquetPart(*file) for file in files])


class _ParquetPart:
    """Implements `columnar.TablePart`."""

    def __init__(self, data: Any, partition_values: Mapping[str, str | None]) -> None:
        resources.raise_if_cancelled()
        self._footer = footer = pq.read_metadata(pa.BufferReader(data))
        check_column_count(footer.num_columns)
        self._open_file = partial(pq.ParquetFile, metadata=footer, page_checksum_verification=True)
        self._data = data
        self._check_column_metadata()
        # Dictionary encoding stores a long string once, even if every row repeats it.
        self._dictionary_file = self._open_file(
            pa.BufferReader(data), read_dictionary=range(footer.num_columns), coerce_int96_timestamp_unit="us"
        )
        self._row_groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
        self._leaf_indices: dict[str, list[int]] = defaultdict(list)
        for leaf, path in enumerate(self._dictionary_file.reader.column_paths):
            self._leaf_indices[path[0]].append(leaf)
        self.schema, self.partition_values = self._dictionary_file.schema_arrow, partition_values
        self.row_count = sum(max(group.num_rows, 0) for group in self._row_groups)

    def _check_column_metadata(self) -> None:
        """Raise `OSError` for corrupt column metadata, on which `RowGroupMetaData.column` would abort the process.

        With `pre_buffer`, pyarrow checks the metadata of all columns before its first read, which the closed source
        then fails with `ArrowInvalid`.
        """
        with pa.BufferReader(self._data) as source:
            file = self._open_file(source, pre_buffer=True)
        with suppress(pa.ArrowInvalid):
            next(file.iter_batches(1, use_threads=False), None)

    @cached_property
    def _plain_file(self) -> pq.ParquetFile:
        return self._open_file(pa.BufferReader(self._data), coerce_int96_timestamp_unit="us")

    def load_preview(self, name: str) -> pa.ChunkedArray | None:
        """The footer bounds only the size of a whole row group, all of which may be in its first row."""
        group_indices, row_count = [], 0
        for index, group in enumerate(self._row_groups):
            if row_count >= PREVIEW_ROW_COUNT:
                break
            group_indices.append(index)
            row_count += group.num_rows
        file = self._dictionary_file if self._is_dictionary_readable(name, group_indices) else self._plain_file
        try:
            with self._reserve_read_memory([name], group_indices):
                batches = [
                    next(file.iter_batches(PREVIEW_ROW_COUNT, [index], [name], use_threads=False), None)
                    for index in group_indices
                ]
        except TaurocError as error:
            if error.code != "limit_exceeded" or self._may_hold_scores(name):
                raise
            return None
        chunks = [batch[name] for batch in batches if batch is not None]
        return pa.chunked_array(chunks, None if chunks else pa.null()).slice(0, PREVIEW_ROW_COUNT)

    def load_columns(self, names: list[str]) -> list[pa.ChunkedArray]:
        group_indices = range(len(self._row_groups))
        dictionary_names = [name for name in names if self._is_dictionary_readable(name, group_indices)]
        with self._reserve_read_memory(names, group_indices):
            table = self._read_table(dictionary_names)
            columns = {name: self._restore_nanoseconds(name, table[name]) for name in dictionary_names}
            return [columns[name] if name in columns else self._read_in_batches(name) for name in names]

    def _read_table(self, names: list[str]) -> pa.Table:
        if len(self._row_groups) < 2 or not any(map(self._is_nested, names)):
            return self._dictionary_file.read(names)
        tables = []
        for index in range(len(self._row_groups)):  # pyarrow 18 cannot join the dictionaries inside a nested column.
            resources.raise_if_cancelled()
            tables.append(self._dictionary_file.read_row_group(index, names))
        return pa.concat_tables(tables)

    def _read_in_batches(self, name: str) -> pa.ChunkedArray:
        """Read strings whose total length the footer does not bound, and check it after each batch."""
        chunks, total_bytes = [], 0
        for batch in self._plain_file.iter_batches(PREVIEW_ROW_COUNT, columns=[name], use_threads=False):
            chunks.append(batch[name])
            batch_bytes = batch.get_total_buffer_size()
            total_bytes += batch_bytes
            limits.check_limit("max_body_bytes", total_bytes, DECOMPRESSED_BYTES_UNIT)
            resources.reserve_memory(batch_bytes * resources.MEMORY_PER_BYTE)
        return pa.chunked_array(chunks, None if chunks else pa.null())

    def _restore_nanoseconds(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """Read INT96 timestamps again in nanoseconds, unless a date such as 9999-12-31 would overflow that unit."""
        if pa.types.is_timestamp(column.type) and self._get_leaves(name)[0].physical_type == "INT96":
            with suppress(pa.ArrowInvalid):
                column.cast(pa.timestamp("ns", column.type.tz))
                return self._open_file(pa.BufferReader(self._data)).read([name])[name]
        return column

    def _get_leaves(self, name: str) -> list[pq.ColumnSchema]:
        return [self._footer.schema.column(index) for index in self._leaf_indices[name]]

    def _iterate_chunks(self, name: str, group_indices: Sequence[int]) -> Iterator[tuple[Any, Any]]:
        """Yield the schema of each leaf of a column with the metadata of its chunk in each row group."""
        for leaf_index, leaf in zip(self._leaf_indices[name], self._get_leaves(name), strict=True):
            for group_index in group_indices:
                yield leaf, self._row_groups[group_index].column(leaf_index)

    def _is_dictionary_readable(self, name: str, group_indices: Sequence[int]) -> bool:
        """pyarrow does not apply `read_dictionary` to JSON, and raises if it meets a delta encoding."""
        return all(
            leaf.physical_type != "BYTE_ARRAY"
            or (leaf.logical_type.type != "JSON" and _DELTA_STRING_ENCODINGS.isdisjoint(chunk.encodings))
            for leaf, chunk in self._iterate_chunks(name, group_indices)
        )

    def _is_nested(self, name: str) -> bool:
        arrow_type = self.schema.field(name).type
        return bool(pa.types.is_nested(getattr(arrow_type, "storage_type", arrow_type)))

    def _may_hold_scores(self, name: str) -> bool:
        return is_number_type(self.schema.field(name).type) or any(
            leaf.physical_type in ("FLOAT", "DOUBLE") for leaf in self._get_leaves(name)
        )

    def _reserve_read_memory(self, names: list[str], group_indices: Sequence[int]) -> AbstractContextManager[None]:
        """Check and reserve the decompressed pages and the nested values, which run-length encoding does not store."""
        total_bytes = nested_value_count = reserved_bytes = 0
        for name in names:
            is_nested = self._is_nested(name)
            for leaf, chunk in self._iterate_chunks(name, group_indices):
                value_count, page_bytes = max(chunk.num_values, 0), max(chunk.total_uncompressed_size, 0)
                value_bytes = max(leaf.length, _VALUE_BYTES.get(leaf.physical_type, 4) * is_nested)
                nested_value_count += value_count * is_nested
                total_bytes += page_bytes
                reserved_bytes += max(page_bytes, value_count * value_bytes) * resources.MEMORY_PER_BYTE
        limits.check_limit("max_body_bytes", total_bytes, DECOMPRESSED_BYTES_UNIT)
        limits.check_limit("max_values", nested_value_count, columnar.NESTED_VALUES_UNIT)
        return resources.reserve_temporary_memory(reserved_bytes)

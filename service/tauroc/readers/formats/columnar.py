"""Tables of Arrow columns, which Parquet files also become, and the reader for Arrow IPC."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import polars as pl
import pyarrow as pa

from tauroc.readers.decoding import DECOMPRESSED_BYTES_UNIT, create_corrupt_file_error
from tauroc.readers.formats.arrow_types import CONVERSION_ERRORS, convert_column, is_number_type
from tauroc.readers.table import PREVIEW_ROW_COUNT, FileTable, LoadedColumns, check_column_count
from tauroc.runtime import resources
from tauroc_schemas import limits
from tauroc_schemas.array_conversion import cast_to_string
from tauroc_schemas.errors import ErrorDetail, TaurocError
from tauroc_schemas.message import Message, format_values
from tauroc_schemas.payloads import ARROW_METADATA_KEY

NESTED_VALUES_UNIT = "values in lists and structs"
_COMPRESSION_FRAME_MAGICS = (0x184D2204, 0xFD2FB528)  # LZ4 and Zstandard
_MAX_PART_COUNT = 10_000
_MEMORY_PER_NESTED_VALUE = 16
_PREVIEW_MEMORY_PER_NESTED_VALUE = 40  # A Python number in a list.
_MAX_PREVIEW_MEMORY_BYTES = 2**26


class TablePart(Protocol):
    """One file of a table that may consist of several."""

    schema: pa.Schema
    row_count: int
    partition_values: Mapping[str, str | None]  # From `key=value` directory names.

    def load_columns(self, names: list[str]) -> list[pa.ChunkedArray]: ...

    def load_preview(self, name: str) -> pa.ChunkedArray | None:
        """Load the first rows of a column. Return None if they may exceed a limit, and cannot be scores."""


class _ArrowPart:
    def __init__(self, table: pa.Table) -> None:
        self._table, self.schema, self.row_count = table, table.schema, table.num_rows
        self.partition_values: Mapping[str, str | None] = {}

    def load_columns(self, names: list[str]) -> list[pa.ChunkedArray]:
        return [self._table[name] for name in names]

    def load_preview(self, name: str) -> pa.ChunkedArray:
        return self._table[name].slice(0, PREVIEW_ROW_COUNT)


@contextmanager
def translate_read_errors(format_name: str) -> Iterator[None]:
    try:
        yield
    except TaurocError:
        raise
    except (OSError, ValueError, OverflowError, *CONVERSION_ERRORS) as error:
        raise create_corrupt_file_error(f"{format_name} file", str(error)[:150]) from None


def open_arrow(data: bytes) -> FileTable:
    # A compressed buffer is 8-byte aligned in its file, and has its uncompressed length before the frame.
    parts = split_concatenated_files(data, b"ARROW1") if data.startswith(b"ARROW1") else [memoryview(data)]
    for part in parts:
        words = np.frombuffer(part, "<i8", len(part) // 8)
        lengths = words[:-1][np.isin(words[1:].view("<u4")[::2], _COMPRESSION_FRAME_MAGICS)]
        resources.admit_bytes(sum(lengths[(lengths > 0) & (lengths < 2**48)].tolist()), DECOMPRESSED_BYTES_UNIT)
    with translate_read_errors("Arrow"):
        if data.startswith(b"ARROW1"):
            tables = [pa.ipc.open_file(pa.BufferReader(part)).read_all() for part in parts]
        else:
            tables, source = [], pa.BufferReader(data)
            while source.tell() < len(data):
                tables.append(pa.ipc.open_stream(source).read_all())
                _check_part_count(len(tables))
        return build_table("Arrow", list(map(_ArrowPart, tables)))


def read_arrow_stream_request(data: bytes) -> tuple[bytes, dict[str, pl.Series]] | None:
    """Return the JSON request in an Arrow stream's metadata and the columns, or None without that metadata."""
    with translate_read_errors("Arrow"):
        schema = pa.ipc.open_stream(pa.BufferReader(data)).schema
        request_json, names = (schema.metadata or {}).get(ARROW_METADATA_KEY), schema.names
    if request_json is None:
        return None
    check_column_count(len(names))
    if not names:
        return request_json, {}
    columns = open_arrow(data).read_columns([], list(range(len(names)))).series
    return request_json, {name: columns[column] for column, name in enumerate(names)}


def split_concatenated_files(data: bytes, magic: bytes) -> list[memoryview]:
    """Split `data` where a footer length and `magic` end one file, and `magic` starts the next."""
    starts, offset = [0], data.find(magic * 2)
    while offset >= 0:
        if 0 < int.from_bytes(data[max(offset - 4, 0) : offset], "little") < offset - starts[-1]:
            starts.append(offset + len(magic))
            _check_part_count(len(starts))
        offset = data.find(magic * 2, offset + 1)
    return [memoryview(data)[start:end] for start, end in pairwise([*starts, len(data)])]


def _check_part_count(count: int) -> None:
    if count > _MAX_PART_COUNT:
        message = Message("The file has more than the limit of {limit:,} concatenated parts.", limit=_MAX_PART_COUNT)
        raise TaurocError("limit_exceeded", message)


def build_table(format_name: str, parts: Sequence[TablePart]) -> FileTable:
    row_count = sum(part.row_count for part in parts)
    limits.check_limit("max_rows", row_count, "rows")
    parts = [part for part in parts if part.row_count] or parts[:1]
    with translate_read_errors(format_name):
        names, *other_name_lists = (
            [*part.schema.names, *(key for key in part.partition_values if _is_partition_key(part, key))]
            for part in parts
        )
    for number, part_names in enumerate(other_name_lists, 2):
        if sorted(part_names) != sorted(names):
            message = Message(
                "Part {number} has the columns {actual}, but part 1 has {expected}. All parts need the same columns.",
                number=number,
                actual=format_values(part_names),
                expected=format_values(names),
            )
            raise TaurocError("unclear_columns", message)

    name_counts = Counter(names)

    def read_columns(numeric_columns: list[int], other_columns: list[int]) -> LoadedColumns:
        name_by_index = {column: names[column] for column in numeric_columns + other_columns}
        for name in name_by_index.values():
            if name_counts[name] > 1:
                message = Message("More than one column is named {name!q}. Give each a unique name.", name=name)
                raise TaurocError("unclear_columns", message)
        resources.admit_rows(row_count, len(name_by_index))
        with translate_read_errors(format_name):
            series = _load_series(parts, list(name_by_index.values()))
        return LoadedColumns(dict(zip(name_by_index, series, strict=True)), lambda row: row + 1)

    def get_preview_cells(column: int) -> list[Any]:
        name, part = names[column], parts[0]
        if _is_partition_key(part, name):
            return [table_part.partition_values[name] for table_part in parts[:PREVIEW_ROW_COUNT]]
        if name_counts[name] > 1:
            return []
        with translate_read_errors(format_name):
            cells = _load_preview_cells(part, name)
        # Distinct text suggests no role, so the column raises its error only if its name selects it.
        return (
            [f"unread value {row + 1}" for row in range(min(part.row_count, PREVIEW_ROW_COUNT))]
            if cells is None
            else cells
        )

    return FileTable([" ".join(name.split()) for name in names], get_preview_cells, read_columns)


def _is_partition_key(part: TablePart, name: str) -> bool:
    return name in part.partition_values and not part.schema.get_all_field_indices(name)


def _load_preview_cells(part: TablePart, name: str) -> list[Any] | None:
    """Return None if the first rows are too large for a preview, or their type or values cannot be converted."""
    memory_bytes = 0

    def count_memory(value_count: int, text_bytes: int) -> None:
        nonlocal memory_bytes
        memory_bytes += value_count * _PREVIEW_MEMORY_PER_NESTED_VALUE + text_bytes
        if memory_bytes > _MAX_PREVIEW_MEMORY_BYTES:
            raise pa.ArrowCapacityError

    try:
        if (column := part.load_preview(name)) is None:
            return None
        _check_row_count(column, min(part.row_count, PREVIEW_ROW_COUNT))
        column.validate(full=True)
        series = convert_column(column, count_memory)
        resources.reserve_memory(memory_bytes)
        # A preview only needs temporal values to be distinct from each other and from numbers.
        return ("time " + series.to_physical().cast(pl.String) if series.dtype.is_temporal() else series).to_list()
    except (*CONVERSION_ERRORS, OverflowError):
        if is_number_type(part.schema.field(name).type):  # Such a column is corrupt, and may hold the scores.
            raise
        return None


def _load_series(parts: Sequence[TablePart], names: list[str]) -> list[pl.Series]:
    nested_value_count = total_text_bytes = 0

    def admit_size(value_count: int, text_bytes: int) -> None:
        nonlocal nested_value_count, total_text_bytes
        nested_value_count, total_text_bytes = nested_value_count + value_count, total_text_bytes + text_bytes
        limits.check_limit("max_values", nested_value_count, NESTED_VALUES_UNIT)
        limits.check_limit("max_body_bytes", total_text_bytes, DECOMPRESSED_BYTES_UNIT)
        resources.reserve_memory(value_count * _MEMORY_PER_NESTED_VALUE + text_bytes * resources.MEMORY_PER_BYTE)

    def convert_parts(name: str, columns: list[pa.ChunkedArray]) -> pl.Series:
        # A conversion can depend on the values, so parts of one type are converted together.
        if all(column.type == columns[0].type for column in columns):
            columns = [pa.chunked_array([chunk for column in columns for chunk in column.chunks], columns[0].type)]
        try:
            frames = []
            for column in columns:
                column.validate(full=True)
                frames.append(convert_column(column, admit_size, is_enum=_is_polars_enum(parts[0], name)).to_frame(""))
            series = (pl.concat(frames, how="vertical_relaxed") if frames[1:] else frames[0]).to_series()
            if series.dtype == pl.Duration:  # The one scalar type that the cell parsers cannot cast to text.
                return cast_to_string(series).cast(pl.Enum(cast_to_string(series.drop_nulls().unique().sort())))
            return series
        except CONVERSION_ERRORS as error:
            message = Message(
                "Expected numbers, text, times, or lists or structs of them, "
                "but {type_name:.80} cannot be read: {cause:.150}.",
                type_name=str(columns[0].type),
                cause=str(error),
            )
            raise TaurocError("unclear_columns", details=[ErrorDetail(message, column=name)]) from None

    columns_by_part = [_load_part(part, names) for part in parts]
    return [convert_parts(name, [columns.pop(name) for columns in columns_by_part]) for name in names]


def _load_part(part: TablePart, names: list[str]) -> dict[str, pa.ChunkedArray]:
    stored_names = [name for name in names if not _is_partition_key(part, name)]
    columns = dict(zip(stored_names, part.load_columns(stored_names), strict=True))
    for column in columns.values():
        _check_row_count(column, part.row_count)
    for name in set(names) - set(stored_names):
        columns[name] = pa.chunked_array(
            [pa.repeat(pa.scalar(part.partition_values[name], pa.large_string()), part.row_count)]
        )
    return columns


def _check_row_count(column: pa.ChunkedArray, row_count: int) -> None:
    if len(column) != row_count:
        raise ValueError(f"expected {row_count:,} rows in a column, not {len(column):,}")


def _is_polars_enum(part: TablePart, name: str) -> bool:
    """polars 1 writes an Enum as a dictionary with `ordered=False`, and marks it only in the field metadata."""
    metadata = None if _is_partition_key(part, name) else part.schema.field(name).metadata
    return any(key.startswith(b"_PL_ENUM_VALUES") for key in metadata or {})

"""Reader for JSON Lines and for a JSON array of records."""

import io
from collections.abc import Callable
from dataclasses import replace
from itertools import compress, count, islice
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import polars as pl

from tauroc.readers import json_parsing
from tauroc.readers.table import PREVIEW_ROW_COUNT, FileTable, LoadedColumns, check_column_count
from tauroc.runtime import resources
from tauroc_schemas.array_conversion import EXACT_INTEGER_LIMIT
from tauroc_schemas.errors import ErrorDetail, TaurocError
from tauroc_schemas.message import Message
from tauroc_schemas.validation import parse_decoder_error

_BATCH_BYTES = 2**18
_MAX_PREVIEW_VALUE_BYTES = 4096
_RECORD_TYPE_MESSAGE = 'Each record must be an object, such as {"label": 1, "score": 0.9}.'


def open_json_records(data: bytes, *, is_json_lines: bool) -> FileTable:
    json_parsing.check_json_structure(data, is_record_list=True)
    for literal, replacement in ((b"NaN", b"null"), (b"Infinity", b"1e999")):  # 1e999 is an error only if it is used.
        data = json_parsing.replace_literals(data, literal, replacement, only_in_lists=False)
    resources.admit_rows(
        json_parsing.count_character("\n" if is_json_lines else "{", data), 3, resources.MEMORY_PER_OBJECT
    )

    def get_row_number(record: int) -> int:
        if not is_json_lines:
            return record + 1
        return next(islice(compress(count(1), map(bytes.strip, io.BytesIO(data))), record, None), record + 1)

    def decode_records(record_type: Any) -> list[Any]:
        decoder = msgspec.json.Decoder(record_type if is_json_lines else list[record_type])
        records: list[Any] = []
        try:
            if not is_json_lines:
                return list(decoder.decode(data))
            file = io.BytesIO(data)
            while lines := file.readlines(_BATCH_BYTES):
                resources.raise_if_cancelled()
                # `extend` keeps the records before an invalid line, so len(records) is its index.
                records.extend(map(decoder.decode, filter(bytes.strip, lines)))
        except msgspec.ValidationError as error:
            cause, index, _ = parse_decoder_error(error)
            detail = ErrorDetail(
                Message("{cause}.", cause=cause), row=get_row_number(len(records) if is_json_lines else index or 0)
            )
            raise TaurocError("invalid_input", _RECORD_TYPE_MESSAGE, [detail]) from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            if not is_json_lines:
                raise json_parsing.create_syntax_error(data, error) from None
            message = Message("{cause}. Write null for a missing value.", cause=str(error))
            detail = ErrorDetail(message, row=get_row_number(len(records)))
            raise TaurocError("unreadable_body", details=[detail]) from None
        return records

    preview_records = _preview_records(data, is_json_lines) or _preview_long_records(decode_records)
    names = list(dict.fromkeys(name for record in preview_records for name in record))
    check_column_count(len(names))

    def read_columns(numeric_columns: list[int], other_columns: list[int]) -> LoadedColumns:
        keys = {f"column{column}": names[column] for column in numeric_columns + other_columns}
        try:
            records, is_raw = decode_records(_define_record_type(keys, str | int | float | bool | None, None)), False
        except TaurocError:  # Arrays and objects stay JSON text, because their size as Python objects is unbounded.
            records, is_raw = decode_records(_define_record_type(keys, msgspec.Raw, msgspec.Raw(b"null"))), True
        cells = {column: map(attrgetter(f"column{column}"), records) for column in numeric_columns + other_columns}
        series = {
            column: _convert_to_series(list(map(_decode_raw_value, values) if is_raw else values))
            for column, values in cells.items()
        }
        return LoadedColumns(series, get_row_number)

    return replace(
        FileTable.from_text_rows(
            names, [[record.get(name) for name in names] for record in preview_records], read_columns
        ),
        is_typed=True,
    )


def _define_record_type(keys: dict[str, str], value_type: Any, default: Any) -> Any:
    try:
        return msgspec.defstruct("Record", [(key, value_type, default) for key in keys], rename=keys, gc=False)
    except ValueError:
        raise TaurocError(
            "unclear_columns", "A record key contains a quote or a control character. Rename it."
        ) from None


def _decode_raw_value(value: msgspec.Raw) -> Any:
    text = bytes(value)
    try:
        return text.decode() if text.startswith((b"[", b"{")) else msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError):  # For example, an out-of-range number, which is reported as text.
        return text.decode(errors="replace")


def _preview_long_records(decode_records: Callable[[Any], list[Any]]) -> list[dict[str, Any]]:
    decode_records(_define_record_type({}, None, None))  # Reports the row of any record that is not an object.
    records = []
    for record in decode_records(msgspec.Raw)[:PREVIEW_ROW_COUNT]:
        resources.reserve_memory(json_parsing.count_character(":", record) * resources.MEMORY_PER_OBJECT)
        try:
            members = msgspec.json.decode(record, type=dict[str, msgspec.Raw])
        except (msgspec.DecodeError, UnicodeError):
            raise TaurocError("unreadable_body", "A record key is not valid UTF-8.") from None
        records.append(
            {
                name: _decode_raw_value(value) if len(value) < _MAX_PREVIEW_VALUE_BYTES else "…"
                for name, value in members.items()
            }
        )
    return records


def _preview_records(data: bytes, is_json_lines: bool) -> list[dict[str, Any]] | None:
    """Decode the first records. Return None on failure, so that a full decode can report the cause."""
    head = data[: 2**18].strip()
    if is_json_lines:
        lines = head.split(b"\n")[: None if len(data) <= 2**18 else -1]
        candidates = [b"[" + b",".join(line for line in lines if line.strip()) + b"]"]
    else:
        ends = islice((offset for offset in range(len(head), 0, -1) if head[offset - 1 : offset] == b"}"), 50)
        candidates = [head[:end] + b"]" for end in ends]
    for candidate in candidates:
        try:
            return msgspec.json.decode(candidate, type=list[dict[str, Any]])[:PREVIEW_ROW_COUNT]
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            continue
    return None


def _convert_to_series(values: list[Any]) -> pl.Series:
    value_types = set(map(type, values)) - {type(None)}
    if value_types == {bool}:
        return pl.Series(values, dtype=pl.Boolean)
    try:
        if value_types <= {int, float}:
            numbers = pl.Series(values, dtype=pl.Float64 if float in value_types else pl.Int64)
            if len(value_types) < 2 or not (numbers.abs() >= EXACT_INTEGER_LIMIT).any():  # Text keeps long ids exact.
                return numbers
    except (TypeError, OverflowError):
        pass
    is_missing = pl.Series(np.equal(np.fromiter(values, object, len(values)), None))  # type: ignore[call-overload]
    return pl.Series(list(map(str, values)), dtype=pl.String).set(is_missing, None)

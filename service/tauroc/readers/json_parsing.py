"""JSON parsing that avoids creating a Python object per value.

A flat array is a one-column CSV file with commas as line terminators, which polars parses on all cores. polars accepts
more than JSON allows, so each array parser requires valid syntax unless its docstring says otherwise. A parser returns
None if its fast path does not apply, and the caller then falls back to `parse_scalar_array`.
"""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from marshmallow import ValidationError
from numpy.typing import NDArray

from tauroc.runtime import resources
from tauroc.runtime.concurrency import run_with_worker_thread
from tauroc_schemas import limits
from tauroc_schemas.array_conversion import NESTED_VALUE_MESSAGE
from tauroc_schemas.errors import ErrorDetail, TaurocError
from tauroc_schemas.message import Message
from tauroc_schemas.validation import parse_decoder_error

if TYPE_CHECKING:
    import polars as pl

JsonScalar = bool | int | float | str | None

MAX_MEMBER_COUNT = 2000
MIN_POLARS_BYTES = 100_000
INVALID_UTF8_MESSAGE = "A string in this list is not valid UTF-8. Encode the JSON as UTF-8."
# The gzip, zlib and Zstandard signatures. polars decompresses input that starts with one, and has no option against it.
COMPRESSION_SIGNATURES = (b"\x1f\x8b", b"x\x01", b"x^", b"x\x9c", b"x\xda", b"\x28\xb5\x2f\xfd")
_FLOAT_LENGTH_FACTOR = 5  # A float is longer than a label or an id, so polars repays its startup at more bytes.
_CHUNK_BYTES = 2**25 - 2**13
_SCAN_BLOCK_SIZE = 2**22
_REWRITE_MEMORY_PER_BYTE = 8
_WHITESPACE = b" \t\r\n"
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'[]{}":'))
_NOT_QUOTE_OR_COMMA = bytes(set(range(256)) - set(b'",'))
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1
_LEADING_NUMBER_PATTERN = re.compile(rb"\[\s*+(?:null\s*+,\s*+)*+[-\dn]")
_OBJECT_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])
_SCALAR_LIST_DECODER = msgspec.json.Decoder(list[JsonScalar])
_FLOAT_LIST_DECODER = msgspec.json.Decoder(list[float])


def replace_literals(text: bytes, literal: bytes, replacement: bytes, *, only_in_lists: bool) -> bytes:
    """Replace the `literal` NaN or Infinity, which Python's `json` module writes, except inside strings.

    With `only_in_lists`, a literal outside any array is kept, so that a NaN option is still a syntax error.
    """
    if literal not in text or b"\1" in text:
        return text
    resources.reserve_memory(len(text) * _REWRITE_MEMORY_PER_BYTE)
    unescaped = np.frombuffer(text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    is_replaceable = ~np.logical_xor.accumulate(unescaped == ord('"'))
    if only_in_lists:
        depth_changes = ((unescaped == ord("[")) & is_replaceable).view(np.int8) - (
            (unescaped == ord("]")) & is_replaceable
        )
        is_replaceable &= np.cumsum(depth_changes, dtype=np.int16) > 0
    # Each replaceable initial becomes 0x01, which valid JSON never contains, so that `replace` skips strings.
    marked_bytes = np.where(is_replaceable & (unescaped == literal[0]), np.uint8(1), np.frombuffer(text, np.uint8))
    initial = literal[:1]
    return marked_bytes.tobytes().replace(literal.replace(initial, b"\1"), replacement).replace(b"\1", initial)


def split_json_object(text: bytes | msgspec.Raw) -> dict[str, msgspec.Raw]:
    """Split an object into its undecoded members, validating the syntax of all of `text`."""
    members = _OBJECT_DECODER.decode(text)
    # msgspec keeps only the last of duplicate members, so a duplicate shows as a surplus colon.
    if isinstance(text, bytes) and _count_bytes_up_to(text, b":", len(members)) == len(members):
        return members
    if count_character(":", text) > sum(
        1 + name.count(":") + count_character(":", value) for name, value in members.items()
    ):
        raise ValidationError("A member name occurs twice in this object. Member names must be unique.")
    return members


def count_character(character: str, text: bytes | memoryview | msgspec.Raw) -> int:
    """Count a byte in cache-sized blocks, which is several times faster than `bytes.count`."""
    characters = np.frombuffer(text, np.uint8)
    blocks = (characters[start : start + 2**18] for start in range(0, len(characters), 2**18))
    return sum(int(np.count_nonzero(block == ord(character))) for block in blocks)


def create_syntax_error(text: bytes, error: Exception) -> TaurocError:
    """Convert a parser error to a `TaurocError` with the line number and an excerpt of `text`."""
    match = re.search(r"\(byte (\d+)\)", str(error))
    if not match:
        message = Message("The JSON is incomplete or not UTF-8: {reason:.200}.", reason=str(error))
        return TaurocError("unreadable_body", message)
    offset = int(match[1])
    excerpt = text[max(0, offset - 15) : offset + 15].decode(errors="replace")
    is_not_finite = re.search(b"NaN|Inf", text[max(0, offset - 3) : offset + 4])
    hint = "Send a finite number, or null for a missing value." if is_not_finite else ""
    message = Message("{reason}, near {excerpt!r}.", reason=str(error), excerpt=excerpt)
    return TaurocError("unreadable_body", hint, [ErrorDetail(message, row=text.count(b"\n", 0, offset) + 1)])


def check_json_structure(text: bytes, *, is_record_list: bool) -> None:
    """Reject excessive nesting and member counts before `text` is parsed."""
    max_depth = int(min(limits.get_limit("max_json_depth"), MAX_MEMBER_COUNT))
    if (
        _count_bytes_up_to(text, b"[{", max_depth) <= max_depth
        and _count_bytes_up_to(text, b":", MAX_MEMBER_COUNT) <= MAX_MEMBER_COUNT
    ):
        return
    # Multilabel data names each class twice: in labels and in class_scores.
    max_member_count = MAX_MEMBER_COUNT + 2 * limits.get_limit("max_classes") + limits.get_limit("max_models")
    structural_bytes = np.frombuffer(_remove_escapes(text).translate(None, _NON_STRUCTURAL_BYTES), np.uint8)
    depth, in_string, member_count = 0, False, 0
    for start in range(0, len(structural_bytes), _SCAN_BLOCK_SIZE):
        block = structural_bytes[start : start + _SCAN_BLOCK_SIZE]
        is_quoted = np.logical_xor.accumulate(block == ord('"')) ^ in_string
        depths = depth + np.cumsum(_DEPTH_CHANGE[block] * ~is_quoted, dtype=np.int32)
        limits.check_limit("max_json_depth", int(depths.max()), "levels of JSON nesting")
        member_count += int(np.count_nonzero((block == ord(":")) & ~is_quoted & (depths <= 2)))
        if member_count > max_member_count and not is_record_list:
            message = Message(
                "The JSON request exceeds the limit of {limit:,.0f} members: two per class (TAUROC_MAX_CLASSES), "
                "one per model (TAUROC_MAX_MODELS) and {other_count:,} others.",
                limit=max_member_count,
                other_count=MAX_MEMBER_COUNT,
            )
            raise TaurocError("limit_exceeded", message)
        depth, in_string = int(depths[-1]), bool(is_quoted[-1])


def count_items(array: msgspec.Raw) -> int:
    """Return an upper bound on the length of a flat array. Above `max_rows`, commas in strings are excluded."""
    item_count = 1 + count_character(",", array)
    if item_count <= limits.get_limit("max_rows") or not count_character('"', array):
        return item_count
    resources.reserve_memory(len(array) * _REWRITE_MEMORY_PER_BYTE)
    is_quote = np.frombuffer(_remove_escapes(bytes(array)).translate(None, _NOT_QUOTE_OR_COMMA), np.uint8) == ord('"')
    return 1 + int(np.count_nonzero(~(is_quote | np.logical_xor.accumulate(is_quote))))


def _remove_escapes(text: bytes) -> bytes:
    """Remove escaped backslashes and quotes, so that each remaining quote delimits a string."""
    return text.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in text else text


def _count_bytes_up_to(text: bytes, byte_values: bytes, max_count: int) -> int:
    """Count the occurrences of any of `byte_values`, stopping at ``max_count + 1``."""
    # `bytes.find` scans ten times as fast as `bytes.count`.
    count = 0
    for byte_value in byte_values:
        offset = text.find(byte_value)
        while offset >= 0 and count <= max_count:
            count += 1
            offset = text.find(byte_value, offset + 1)
    return count


def check_array_length(text: msgspec.Raw) -> None:
    """Check an array against `max_rows` before it is parsed."""
    if len(text) > 2 * limits.get_limit("max_rows"):
        limits.check_limit("max_rows", count_items(text), "rows")


def parse_scalar_array(text: msgspec.Raw) -> list[JsonScalar]:
    resources.admit_rows(count_items(text), memory_per_value=resources.MEMORY_PER_OBJECT)
    try:
        return _SCALAR_LIST_DECODER.decode(text)
    except msgspec.ValidationError as error:
        reason, index, _ = parse_decoder_error(error)
        message = NESTED_VALUE_MESSAGE if "Expected" in reason else Message("{reason}.", reason=reason)
        raise ValidationError({index: [message]}) from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise ValidationError(INVALID_UTF8_MESSAGE) from None


def parse_float_array(
    text: msgspec.Raw, check_syntax: Callable[[], object] | None = None
) -> NDArray[np.float64] | None:
    """Parse an array of numbers. In a long array, null becomes NaN.

    With `check_syntax`, which raises for invalid JSON and runs concurrently, no prior syntax check is required.
    """
    if len(text) < MIN_POLARS_BYTES * _FLOAT_LENGTH_FACTOR:
        with suppress(msgspec.ValidationError):
            values = _FLOAT_LIST_DECODER.decode(text)
            resources.admit_rows(len(values))
            numbers = np.empty(len(values))
            struct.pack_into(f"{len(values)}d", numbers.data, 0, *values)  # twice as fast as `np.fromiter`
            return numbers
    if len(text) < MIN_POLARS_BYTES or not _LEADING_NUMBER_PATTERN.match(memoryview(text)):
        return None
    import polars as pl

    column = _parse_array_as_csv(text, pl.Float64, concurrent_task=check_syntax)
    return None if column is None else column.to_numpy()


def parse_digit_array(text: msgspec.Raw) -> NDArray[np.uint8] | None:
    """Parse an array of single digits, the usual form of labels. No prior syntax check is required."""
    for item in (b"0,", b"0, "):
        if bytes(memoryview(text)[1 : len(item) + 2]).translate(_DIGITS_TO_ZERO) == item + b"0":
            content = bytes(memoryview(text)[1:-1])
            if content.translate(_DIGITS_TO_ZERO) == item * (len(content) // len(item)) + b"0":
                return np.frombuffer(content, np.uint8)[:: len(item)] - np.uint8(ord("0"))
    return None


def parse_integer_array(text: msgspec.Raw) -> "pl.Series | None":
    if len(text) < MIN_POLARS_BYTES or not bytes(memoryview(text)[1:40]).lstrip(_WHITESPACE + b"-")[:1].isdigit():
        return None
    import polars as pl

    return _parse_array_as_csv(text, pl.Int64)


def split_array_tokens(text: msgspec.Raw) -> "pl.Series | None":
    """Split a long array at every comma, even inside a string. Tokens keep their quotes and whitespace."""
    if len(text) < MIN_POLARS_BYTES:
        return None
    import polars as pl

    return _parse_array_as_csv(text, pl.String)


def parse_string_array(text: msgspec.Raw) -> "pl.Series | None":
    """Parse a long array of strings that contain no escapes, commas or brackets."""
    if len(text) < MIN_POLARS_BYTES or [count_character(character, text) for character in "\\{["] != [0, 0, 1]:
        return None
    import polars as pl

    # Split at its quotes, each item has three fields. Exactly two quotes per item prove that no string was split.
    column = _parse_array_as_csv(text, pl.String, separator='"')
    return (
        column
        if column is not None and not column.has_nulls() and count_character('"', text) == 2 * len(column)
        else None
    )


def _parse_array_as_csv(
    text: msgspec.Raw, dtype: Any, separator: str = "\x1f", concurrent_task: Callable[[], object] | None = None
) -> "pl.Series | None":
    import polars as pl

    columns: list[pl.Series] = []
    for chunk in _iterate_array_chunks(text):
        if dtype != pl.String and (b"\n" in chunk[:200] or b" ," in chunk[:200]):
            chunk = chunk.translate(None, _WHITESPACE)
        if chunk.startswith(COMPRESSION_SIGNATURES):  # The chunk starts inside a string, or the JSON is invalid.
            return None
        scan = pl.scan_csv(
            chunk,
            has_header=False,
            eol_char=",",
            separator=separator,
            quote_char=None,
            schema=dict.fromkeys(("before", "value", "after") if separator == '"' else ("value",), dtype),
            null_values=["null", " null"] if b"n" in chunk else None,
        )
        try:
            columns.append(
                _collect_concurrently(scan.select("value"), None if columns else concurrent_task).to_series()
            )
        except pl.exceptions.PolarsError:
            return None
        resources.admit_rows(len(columns[-1]))
    return pl.concat(columns) if columns else None


def _collect_concurrently(scan: "pl.LazyFrame", concurrent_task: Callable[[], object] | None) -> "pl.DataFrame":
    if concurrent_task is None:
        return scan.collect()
    # `collect(background=True)` is not used, because polars aborts the process if such a query is dropped.
    return run_with_worker_thread(concurrent_task, scan.collect)[1]


def _iterate_array_chunks(text: msgspec.Raw) -> Iterator[bytes]:
    """Yield the content of an array in chunks that end at commas, to avoid copying all of it at once."""
    content = memoryview(text)[1:-1]
    start = 0
    while start < len(content):
        comma_offset = bytes(content[start + _CHUNK_BYTES : start + _CHUNK_BYTES + 4096]).find(b",")
        end = start + _CHUNK_BYTES + comma_offset if comma_offset >= 0 else len(content)
        if chunk := bytes(content[start:end]).rstrip(_WHITESPACE):
            yield chunk
        start = end + 1

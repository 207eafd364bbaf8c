"""Splits a JSON request into members that the schema's fields decode on demand.

A large request takes a fast path that checks the syntax of each long array only once, while its numbers are parsed.
Each long array is replaced with a placeholder. If the remainder is valid JSON with each placeholder as a member's
value, and each array is valid JSON, then so is the request. On any error, `parse_json_object` parses the request again
and produces the message.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from marshmallow import ValidationError
from numpy.typing import NDArray

from tauroc.readers import json_parsing
from tauroc.runtime import resources
from tauroc_schemas.array_conversion import FloatArray, format_type_mismatch
from tauroc_schemas.array_fields import ArrayField, Categorical, RowType, UndecodedValue, factorize_series
from tauroc_schemas.errors import TaurocError
from tauroc_schemas.fields import Field
from tauroc_schemas.message import Message, format_mismatch

if TYPE_CHECKING:
    import polars as pl

_MAX_OPTION_BYTES = 2**20
_NUMERIC_FIELD_NAMES = ("scores", "weights", "times", "models", "class_scores")
_PLACEHOLDER_PREFIX = b'["\\u0000 placeholder'
_JSON_TYPE_BY_FIRST_BYTE = {
    b"[": "array",
    b"{": "object",
    b'"': "string",
    b"t": "boolean",
    b"f": "boolean",
    b"n": "null",
}
_DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError)
_SYNTAX_ERRORS = (*_DECODE_ERRORS, RecursionError)


def reserve_category_memory(category_count: int) -> None:
    resources.reserve_memory(category_count * resources.MEMORY_PER_OBJECT)


class JsonValue(UndecodedValue):
    """The text of a syntactically valid JSON value. Decoding an array enforces the limits and reserves memory."""

    def __init__(self, text: msgspec.Raw) -> None:
        self._text = text

    @property
    def json_type(self) -> str:
        return _JSON_TYPE_BY_FIRST_BYTE.get(bytes(memoryview(self._text)[:1]), "number")

    def decode_option(self) -> Any:
        if len(self._text) > _MAX_OPTION_BYTES:
            raise ValidationError(format_mismatch(f"an option of at most {_MAX_OPTION_BYTES} bytes", len(self._text)))
        try:
            return msgspec.json.decode(self._text)
        except _DECODE_ERRORS as error:
            raise ValidationError(Message("The value cannot be decoded: {reason}.", reason=str(error))) from None

    def decode_members(self) -> dict[str, "JsonValue"]:
        try:
            return _split_members(self._text)
        except _DECODE_ERRORS:
            raise ValidationError("A member name is not valid UTF-8. Encode the JSON as UTF-8.") from None

    def decode_numbers(self) -> FloatArray | list[Any]:
        self._check_array()
        numbers = json_parsing.parse_float_array(self._text)
        return json_parsing.parse_scalar_array(self._text) if numbers is None else numbers

    def decode_categories(self) -> Categorical | NDArray[Any] | list[Any]:
        self._check_array()
        if (digits := json_parsing.parse_digit_array(self._text)) is not None:
            return digits
        if (integers := json_parsing.parse_integer_array(self._text)) is not None:
            return factorize_series(integers, reserve_category_memory)
        if (tokens := json_parsing.split_array_tokens(self._text)) is not None:
            categorical = factorize_series(tokens, reserve_category_memory)
            # Each token is one JSON value only if no value contains a comma.
            with suppress(*_DECODE_ERRORS):
                lines = "\n".join(map(str.strip, categorical.categories))
                categories = msgspec.json.Decoder(json_parsing.JsonScalar).decode_lines(lines)
                if len(categories) == len(categorical.categories):
                    return Categorical(categorical.codes, categories)
        return json_parsing.parse_scalar_array(self._text)

    def decode_ids(self) -> "pl.Series | list[Any]":
        self._check_array()
        for parse_array in (json_parsing.parse_integer_array, json_parsing.parse_string_array):
            if (ids := parse_array(self._text)) is not None:
                return ids
        return json_parsing.parse_scalar_array(self._text)

    def decode_rows(self, row_type: type[RowType]) -> list[RowType]:
        resources.admit_rows(json_parsing.count_character("{", self._text), 3, resources.MEMORY_PER_OBJECT)
        try:
            return msgspec.json.decode(self._text, type=list[row_type])  # type: ignore[valid-type]
        except msgspec.ValidationError:  # a subclass of DecodeError, which the caller locates
            raise
        except _DECODE_ERRORS:
            raise ValidationError(json_parsing.INVALID_UTF8_MESSAGE) from None

    def _check_array(self) -> None:
        if self.json_type != "array":
            raise ValidationError(format_type_mismatch("a list", self))
        json_parsing.check_array_length(self._text)


def parse_json_object(text: bytes) -> dict[str, JsonValue]:
    """Split an object into its members, treating NaN in an array as null. A syntax error raises `TaurocError`."""
    json_parsing.check_json_structure(text, is_record_list=False)
    with suppress(*_SYNTAX_ERRORS):
        return _split_members(text)
    try:
        return _split_members(json_parsing.replace_literals(text, b"NaN", b"null", only_in_lists=True))
    except _SYNTAX_ERRORS as error:
        syntax_error = error.with_traceback(None)
    # "[ ]" is valid wherever null is and has the length of "NaN", so this error's offset refers to the original text.
    try:
        _split_members(json_parsing.replace_literals(text, b"NaN", b"[ ]", only_in_lists=True))
    except _SYNTAX_ERRORS as error:
        syntax_error = error.with_traceback(None)
    raise json_parsing.create_syntax_error(text, syntax_error)


def parse_large_json_object(text: bytes, fields: Mapping[str, Field]) -> dict[str, Any] | None:
    """Split an object into its members, and parse its long numeric arrays.

    Returns None if `text` has no long array, has one outside an array field, or has any error.
    """
    if len(text) < json_parsing.MIN_POLARS_BYTES:
        return None
    remainder, arrays = _extract_large_arrays(text)
    if not arrays or remainder.count(_PLACEHOLDER_PREFIX) != len(arrays):
        return None
    try:
        json_parsing.check_json_structure(remainder, is_record_list=False)
        members = {
            name: _restore_large_arrays(value, arrays, name)
            if isinstance(fields.get(name), ArrayField)
            else JsonValue(value)
            for name, value in json_parsing.split_json_object(remainder).items()
        }
    except (*_SYNTAX_ERRORS, ValidationError, TaurocError):
        return None
    return None if arrays else members


def _split_members(text: bytes | msgspec.Raw) -> dict[str, JsonValue]:
    return {name: JsonValue(value) for name, value in json_parsing.split_json_object(text).items()}


def _extract_large_arrays(text: bytes) -> tuple[bytes, dict[bytes, msgspec.Raw]]:
    """Return `text` with placeholders for its long innermost arrays, and those arrays keyed by placeholder."""
    segments: list[bytes | memoryview] = []
    arrays: dict[bytes, msgspec.Raw] = {}
    view, segment_start, search_start = memoryview(text), 0, 0
    for _ in range(json_parsing.MAX_MEMBER_COUNT):
        end = text.find(b"]", search_start) + 1
        if not end:
            break
        start = text.rfind(b"[", search_start, end)
        if start >= 0 and end - start >= json_parsing.MIN_POLARS_BYTES:
            placeholder = b'%s %d"]' % (_PLACEHOLDER_PREFIX, len(arrays))
            arrays[placeholder] = msgspec.Raw(view[start:end])
            segments += [view[segment_start:start], placeholder]
            segment_start = end
        search_start = end
    return b"".join([*segments, view[segment_start:]]) if arrays else text, arrays


def _restore_large_arrays(value: msgspec.Raw, arrays: dict[bytes, msgspec.Raw], field_name: str) -> Any:
    """Replace each placeholder in `value` with its array, which is removed from `arrays`."""
    text = bytes(value)
    if text in arrays:
        return _parse_large_array(arrays.pop(text), field_name)
    if text.startswith(b"{") and _PLACEHOLDER_PREFIX in text:
        members = json_parsing.split_json_object(value)
        return {name: _restore_large_arrays(member, arrays, field_name) for name, member in members.items()}
    return JsonValue(value)


def _parse_large_array(array: msgspec.Raw, field_name: str) -> NDArray[Any] | JsonValue:
    json_parsing.check_array_length(array)
    if field_name == "labels" and (digits := json_parsing.parse_digit_array(array)) is not None:
        return digits
    check_syntax = partial(msgspec.json.decode, array, type=msgspec.Raw)
    if (
        field_name in _NUMERIC_FIELD_NAMES
        and (numbers := json_parsing.parse_float_array(array, check_syntax)) is not None
    ):
        return numbers
    if json_parsing.count_character("{", array):
        raise msgspec.DecodeError("The nesting depth of the objects in this array has not been checked.")
    return JsonValue(check_syntax())

"""Fields for long arrays, validated in bulk. Each accepts a list, an array, a series or an `UndecodedValue`.

Lists and NumPy arrays must not start the polars thread pool, which deadlocks after a fork. Nearly every method of a
polars series starts it; the constructor, indexing, `cast` and `equals` do not.
"""

import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from enum import Enum
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import UUID

import numpy as np
from marshmallow import ValidationError
from numpy.typing import NDArray

from tauroc_schemas.array_conversion import (
    EXACT_INTEGER_LIMIT,
    NESTED_VALUE_MESSAGE,
    NUMBER_TYPES,
    FloatArray,
    cast_to_string,
    check_element_types,
    convert_booleans_to_floats,
    convert_time_unit,
    convert_to_column,
    convert_to_floats,
    convert_to_series,
    format_times,
    is_series,
    reject_invalid_values,
)
from tauroc_schemas.fields import REQUIRED_ERROR_MESSAGES, Field, disallow_empty_string, get_enum_label
from tauroc_schemas.message import Message

if TYPE_CHECKING:
    import polars as pl

RowType = TypeVar("RowType")
CategoryCountCallback = Callable[[int], None]

MISSING_CODE = -1
PROBABILITY_SUM_TOLERANCE = 0.011  # allows for probabilities that were rounded to two decimals
_PRIMITIVE_TYPES = (*NUMBER_TYPES, str, np.bool_)


class UndecodedValue(ABC):
    """A JSON value whose decoding is left to its field, so that a long array never becomes Python objects.

    A reader implements this. Each method raises `ValidationError` if the value has another type.
    """

    @property
    @abstractmethod
    def json_type(self) -> str:
        """One of "array", "object", "string", "number", "boolean" and "null"."""

    @abstractmethod
    def decode_option(self) -> Any:
        """Decode a short value of any type to Python objects."""

    @abstractmethod
    def decode_members(self) -> Mapping[str, "UndecodedValue"]: ...

    @abstractmethod
    def decode_numbers(self) -> FloatArray | list[Any]:
        """Decode an array to floats if possible, or else to a list that the field validates."""

    @abstractmethod
    def decode_categories(self) -> "Categorical | NDArray[Any] | list[Any]": ...

    @abstractmethod
    def decode_ids(self) -> "pl.Series | list[Any]": ...

    @abstractmethod
    def decode_rows(self, row_type: type[RowType]) -> list[RowType]:
        """Decode an array of objects. A row that does not match `row_type` raises `msgspec.ValidationError`."""


class ArrayField(Field, ABC):
    """Base class of the fields that accept an `UndecodedValue`. `json_schema` describes the field in OpenAPI."""

    default_error_messages = REQUIRED_ERROR_MESSAGES

    def __init__(self, json_schema: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(metadata=json_schema, **kwargs)
        disallow_empty_string(self)

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        return self.parse_value(value)

    @abstractmethod
    def parse_value(self, value: Any) -> Any:
        """Validate and convert `value`, or raise `ValidationError`."""


@dataclass(frozen=True)
class ClassProbabilities:
    """The two columns of `predict_proba`. `names` is empty unless they came from a data frame."""

    columns: tuple[FloatArray, FloatArray]
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.columns[0])


def _decode_numeric_column(value: Any) -> Any:
    return value.decode_numbers() if isinstance(value, UndecodedValue) else convert_to_series(value)


class FloatArrayField(ArrayField):
    """Finite numbers as float64, with NaN for a missing value."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__({"type": "array", "items": {"type": ["number", "null"]}}, **kwargs)

    def parse_value(self, value: Any) -> FloatArray:
        numbers = convert_to_floats(_decode_numeric_column(value))
        reject_invalid_values(np.isinf(numbers), numbers, "a finite number")
        return numbers


class ScoreArrayField(FloatArrayField):
    """Numeric scores, boolean predictions, or the (n, 2) output of `predict_proba`."""

    def __init__(self) -> None:
        super().__init__()
        self.metadata = {**self.metadata, "items": {"type": ["number", "boolean", "null"]}}

    def parse_value(self, value: Any) -> Any:
        if len(shape := tuple(getattr(value, "shape", ()))) == 2 and shape[1] > 2:
            raise ValidationError(
                Message(
                    "Expected one column, not {column_count:,}. "
                    "For multiclass scores, call evaluate_classes, or pass {@class_scores} to a client.",
                    column_count=shape[1],
                )
            )
        if shape[1:] != (2,) or (matrix := np.asarray(value)).ndim != 2:
            return super().parse_value(convert_booleans_to_floats(_decode_numeric_column(value)))
        first_column, second_column = super().parse_value(matrix[:, 0]), super().parse_value(matrix[:, 1])
        if (np.abs(first_column + second_column - 1) > PROBABILITY_SUM_TOLERANCE).any():
            raise ValidationError(
                "Expected two columns from predict_proba, but the rows do not sum to 1. "
                "For two logits, send their difference."
            )
        return ClassProbabilities((first_column, second_column), list(map(str, getattr(value, "columns", ()))))


class WeightArrayField(FloatArrayField):
    def parse_value(self, value: Any) -> FloatArray:
        weights = super().parse_value(value)
        # Within these bounds, products of four sums of weights neither overflow nor underflow.
        is_out_of_range = ((weights < 1e-50) & (weights != 0)) | (weights > 1e50)
        reject_invalid_values(is_out_of_range, weights, "a weight of 0 or from 1e-50 to 1e50")
        return weights


class TimeArrayField(FloatArrayField):
    def parse_value(self, value: Any) -> FloatArray:
        times = super().parse_value(value)
        reject_invalid_values(times < 0, times, "a follow-up time of 0 or more")
        return times


class CountArrayField(FloatArrayField):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.metadata = {**self.metadata, "items": {"type": "integer", "minimum": 0}}

    def parse_value(self, value: Any) -> FloatArray:
        counts = super().parse_value(value)
        is_valid = (counts >= 0) & (counts == np.floor(counts)) & (counts < EXACT_INTEGER_LIMIT)
        reject_invalid_values(~is_valid, counts, "a non-negative integer count")
        return counts


@dataclass(frozen=True)
class Categorical:
    """A dictionary-encoded column: a row's value is ``categories[codes[row]]``, unless its code is `MISSING_CODE`."""

    codes: NDArray[np.signedinteger[Any]]
    categories: Sequence[Any]
    is_ordered: bool = False  # the categories have a natural order, as dates and bins do, and are sorted by it
    has_sorted_integers: bool = False  # the categories are distinct ascending integers, so need no normalization

    def __len__(self) -> int:
        return len(self.codes)

    def remap_codes(self, new_codes: Sequence[int] | NDArray[Any], categories: Sequence[Any]) -> "Categorical":
        """Replace each code `i` with ``new_codes[i]``, an index into `categories`."""
        lookup = np.append(new_codes, MISSING_CODE).astype(np.min_scalar_type(-len(categories) - 1))
        is_unchanged = (lookup[:-1] == np.arange(len(new_codes))).all()
        return Categorical(self.codes if is_unchanged else lookup.take(self.codes), categories, self.is_ordered)


@dataclass(frozen=True)
class CrossedCategoricals:
    """Columns of equal length. Each combination of their values is one group."""

    columns: Sequence[Categorical]

    def __len__(self) -> int:
        return len(self.columns[0])


@dataclass(frozen=True)
class IdArray:
    """Ids from a list or a NumPy array. `keys` are equal where the ids are equal, and need no polars to compare."""

    series: "pl.Series"
    keys: list[Any] | NDArray[np.integer[Any]]

    def __len__(self) -> int:
        return len(self.keys)


class CategoricalField(ArrayField):
    """Labels or groups, as a `Categorical`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__({"type": "array", "items": {"type": ["string", "number", "boolean", "null"]}}, **kwargs)

    def parse_value(self, value: Any) -> Categorical:
        value = value.decode_categories() if isinstance(value, UndecodedValue) else convert_to_series(value)
        if isinstance(value, Categorical):
            return value
        if is_series(value, "polars") and not value.dtype.is_nested():
            return factorize_series(value)
        if is_series(value, "pandas") and (value.dtype.kind in "OMm" or not isinstance(value.dtype, np.dtype)):
            return _factorize_pandas(value)
        column = convert_to_column(value)
        return _factorize_list(column) if isinstance(column, list) else _factorize_array(column)


class IdArrayField(ArrayField):
    """Case or cluster ids, as integers or strings."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__({"type": "array", "items": {"type": ["string", "integer"]}}, **kwargs)

    def parse_value(self, value: Any) -> "pl.Series | IdArray":
        import polars as pl

        value = value.decode_ids() if isinstance(value, UndecodedValue) else convert_to_series(value)
        if isinstance(value, pl.Series) and value.dtype.is_nested():
            raise ValidationError(NESTED_VALUE_MESSAGE)
        if not isinstance(value, pl.Series) or value.dtype == pl.Object:
            column = convert_to_column(value.to_list() if isinstance(value, pl.Series) else value)
            return _parse_id_list(column) if isinstance(column, list) else _parse_id_array(column)
        ids: pl.Series = value.fill_nan(None) if value.dtype.is_float() else value
        if ids.dtype.is_float() and ids.eq_missing(ids.cast(pl.Int64, strict=False)).all():
            return ids.cast(pl.Int64)
        return ids if ids.dtype.is_integer() else cast_to_string(ids)


def _parse_id_array(ids: NDArray[Any]) -> IdArray:
    import polars as pl

    if ids.dtype.kind in "iu":
        return IdArray(pl.Series(ids), ids)
    if ids.dtype.kind in "Mm":
        categorical = _factorize_array(ids)
        return _parse_id_list(np.array([*categorical.categories, None], object).take(categorical.codes).tolist())
    if ids.dtype.kind == "U":
        return IdArray(pl.Series(keys := ids.tolist(), dtype=pl.String), keys)
    non_missing_ids = ids[~np.isnan(ids)].astype(np.float64)
    is_integral = (
        ids.dtype.kind == "f"
        and ((non_missing_ids == np.floor(non_missing_ids)) & (np.abs(non_missing_ids) < 2**63)).all()
    )
    series = pl.Series(ids, nan_to_null=True).cast(pl.Int64 if is_integral else pl.String)
    return IdArray(
        series, ids.astype(np.int64) if is_integral and len(non_missing_ids) == len(ids) else series.to_list()
    )


def _parse_id_list(ids: list[Any]) -> IdArray:
    import polars as pl

    id_types = check_element_types(ids, _get_category_types(), "a string or an integer") - {type(None)}
    if id_types == {float}:
        return _parse_id_array(np.array(ids, np.float64))
    with suppress(OverflowError, TypeError):  # integers wider than 64 bits become strings
        if id_types <= {str} or id_types == {int}:
            series = pl.Series(ids, dtype=None if id_types else pl.String)
            return IdArray(series, series.to_numpy() if series.dtype == pl.Int64 and not series.has_nulls() else ids)
    column = np.array(ids, object)
    is_missing = np.equal(column, None) | (column != column)  # type: ignore[call-overload]
    keys = np.where(is_missing, None, np.array(list(map(str, ids)), object)).tolist()  # type: ignore[call-overload]
    return IdArray(pl.Series(keys, dtype=pl.String), keys)


def _get_category_types() -> tuple[type, ...]:
    """Return the types that are valid as a label, a group or an id."""
    category_types = (*_PRIMITIVE_TYPES, date, time, timedelta, np.datetime64, UUID, Enum)
    pandas = sys.modules.get("pandas")
    return (*category_types, pandas.Period, pandas.Interval) if pandas else category_types


def _normalize_categories(categorical: Categorical) -> Categorical:
    """Convert categories without a JSON type, such as dates and bins, to strings in their natural order."""
    if set(map(type, categorical.categories)) <= {str, int, type(None)}:  # fast path, for a million user names
        return categorical
    values = [_convert_to_python_scalar(value) for value in categorical.categories]
    if all(isinstance(value, _PRIMITIVE_TYPES) and not isinstance(value, Enum) for value in values):
        return replace(categorical, categories=values)
    non_missing_values = [value for value in values if value is not None]
    if not categorical.is_ordered:
        with suppress(TypeError):  # values of mixed types cannot be sorted
            non_missing_values, categorical = (
                sorted(non_missing_values, key=_get_category_sort_key),
                replace(categorical, is_ordered=True),
            )
    names = [_format_category(value) for value in non_missing_values]
    if all(isinstance(value, datetime) and value.time() == time() for value in non_missing_values):
        dates = [value.date().isoformat() for value in non_missing_values]
        names = dates if len(set(dates)) == len(dates) else names
    code_by_value = dict(zip(non_missing_values, count()))
    return categorical.remap_codes([code_by_value.get(value, MISSING_CODE) for value in values], names)


def _convert_to_python_scalar(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = str(value) if isinstance(value, np.datetime64) and not np.isnat(value) else value.item()
    return None if value != value else value


def _get_category_sort_key(value: Any) -> Any:
    return list(type(value)).index(value) if isinstance(value, Enum) else value


def _format_category(value: Any) -> Any:
    if isinstance(value, Enum):
        return get_enum_label(value)
    return value if isinstance(value, _PRIMITIVE_TYPES) else str(value)


def _factorize_pandas(series: Any) -> Categorical:
    is_ordered = getattr(series.dtype, "ordered", False)
    try:
        codes, values = series.factorize(sort=is_ordered)
    except TypeError:  # unhashable value
        return _factorize_list(list(series))
    if not _has_only_category_types(values.tolist()):
        return _factorize_list(list(convert_to_column(series)))
    return _normalize_categories(Categorical(codes, values.tolist(), is_ordered))


def _has_only_category_types(values: Any) -> bool:
    return all(issubclass(value_type, _get_category_types()) for value_type in set(map(type, values)))


def _factorize_list(values: list[Any]) -> Categorical:
    code_by_value: dict[Any, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(code_by_value.__getitem__, values), np.int32, len(values))
    except TypeError:  # unhashable value
        codes = None
    if codes is None or not _has_only_category_types(code_by_value):
        check_element_types(values, _get_category_types(), "a string, a number or a boolean")
        raise ValidationError("Expected strings, numbers or booleans, but a value is not hashable.")
    return _normalize_categories(Categorical(codes, list(code_by_value)))


def _factorize_array(array: NDArray[Any]) -> Categorical:
    is_temporal = array.dtype.kind in "Mm"
    if not is_temporal and (categorical := _factorize_without_hashing(array)):
        return categorical
    if array.dtype.kind == "U":
        return _factorize_list(array.tolist())
    values, codes = np.unique(convert_time_unit(array), return_inverse=True)
    values = values[~np.isnan(values)]  # NaN and NaT sort last
    codes[codes >= len(values)] = MISSING_CODE
    return Categorical(codes.astype(np.int32), format_times(values) if is_temporal else values.tolist(), is_temporal)


def _factorize_without_hashing(
    array: NDArray[Any], on_category_count: CategoryCountCallback | None = None
) -> Categorical | None:
    """Factorize an array of at most two values, or of integers in a narrow range. Return None for any other."""
    if not len(array):
        return None
    if len(set(array[:20].tolist())) <= 2:
        differs_from_first = array != array[0]
        second_value = array[second_index := differs_from_first.argmax()]
        if not differs_from_first[second_index]:
            return Categorical(differs_from_first.view(np.int8), [array[0].item()])
        if np.count_nonzero(array == second_value) == np.count_nonzero(differs_from_first):
            return Categorical(differs_from_first.view(np.int8), [array[0].item(), second_value.item()])
    if array.dtype.kind not in "iu" or int(array.max()) - (minimum := int(array.min())) >= max(2**14, 4 * len(array)):
        return None
    offsets = array.astype(np.intp, copy=False) - np.array(minimum, array.dtype).astype(np.intp)
    is_present = np.bincount(offsets) > 0
    category_count = int(np.count_nonzero(is_present))
    if on_category_count:
        on_category_count(category_count)
    values = (np.flatnonzero(is_present).astype(array.dtype) + np.array(minimum, array.dtype)).tolist()
    dtype = np.min_scalar_type(-category_count)
    codes = offsets.astype(dtype) if is_present.all() else (np.cumsum(is_present) - 1).astype(dtype).take(offsets)
    return Categorical(codes, values, has_sorted_integers=abs(minimum) < 2**62)


def factorize_series(series: "pl.Series", on_category_count: CategoryCountCallback | None = None) -> Categorical:
    """Dictionary-encode a polars series.

    `on_category_count` receives the number of categories before they become Python objects, so that the caller can
    reserve memory. It is not called for temporal, enum or object series, or if there are only a few categories.
    """
    import polars as pl

    if series.dtype == pl.Object:
        return _factorize_list(series.to_list())
    if series.dtype.is_nested():
        raise ValidationError(NESTED_VALUE_MESSAGE)
    if series.dtype.is_temporal() or series.dtype == pl.Enum:
        values = series.drop_nulls().unique().sort()
        return Categorical(
            _look_up_codes(series.to_physical(), values.to_physical()),
            cast_to_string(values).to_list(),
            is_ordered=True,
        )
    if series.dtype.is_decimal():
        series = series.cast(pl.Int128 if series.dtype.scale == 0 else pl.Float64)  # type: ignore[attr-defined]
    if series.dtype.is_float() or series.dtype in (pl.Boolean, pl.Int8, pl.Int16, pl.Int32, pl.Int64):
        if not series.has_nulls() and (categorical := _factorize_without_hashing(series.to_numpy(), on_category_count)):
            return categorical
        series = series.fill_nan(None) if series.dtype.is_float() else series
    elif not series.dtype.is_integer():
        series = cast_to_string(series)
    non_missing = series.drop_nulls()
    if not len(non_missing):
        return Categorical(np.full(len(series), MISSING_CODE, np.int8), [])
    if len(leading_values := non_missing.head(200).unique(maintain_order=True)) <= 4:
        # Comparing with a few values is faster than hashing every row.
        codes = np.full(len(series), MISSING_CODE, np.int8)
        for code, value in enumerate(leading_values):
            codes += (series == value).fill_null(False).to_numpy().view(np.int8) * np.int8(code + 1)
        if np.count_nonzero(codes == MISSING_CODE) == series.null_count():
            return Categorical(codes, leading_values.to_list())
    values = non_missing.unique(maintain_order=True)
    if on_category_count:
        on_category_count(len(values))
    return Categorical(_look_up_codes(series, values), values.to_list())


def _look_up_codes(series: "pl.Series", values: "pl.Series") -> NDArray[Any]:
    import polars as pl

    return series.replace_strict(values, np.arange(len(values)), default=MISSING_CODE, return_dtype=pl.Int32).to_numpy()

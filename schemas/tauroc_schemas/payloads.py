"""The validated data of a request (rows, a count table, a confusion matrix or several models), and its fields."""

import re
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec
import numpy as np
from marshmallow import Schema, ValidationError, fields, post_load, validates_schema

from tauroc_schemas import limits
from tauroc_schemas.array_conversion import EXACT_INTEGER_LIMIT, FloatArray, format_type_mismatch
from tauroc_schemas.array_fields import (
    ArrayField,
    Categorical,
    CategoricalField,
    ClassProbabilities,
    CountArrayField,
    CrossedCategoricals,
    FloatArrayField,
    IdArray,
    IdArrayField,
    ScoreArrayField,
    TimeArrayField,
    UndecodedValue,
    WeightArrayField,
)
from tauroc_schemas.errors import JsonPath
from tauroc_schemas.fields import (
    BooleanField,
    Field,
    IntegerField,
    Label,
    ListField,
    TextField,
    add_description,
    disallow_empty_string,
)
from tauroc_schemas.message import Message, format_mismatch
from tauroc_schemas.validation import StrictSchema, parse_decoder_error

if TYPE_CHECKING:
    import polars as pl

ColumnType = TypeVar("ColumnType", bound=Sized)

# Column name in a column-oriented count table -> key in a row-oriented one.
COUNT_ROW_KEYS = {"scores": "score", "positives": "positives", "negatives": "negatives", "groups": "group"}
# An Arrow request stores its JSON under this metadata key. Each column is named by its path in that JSON.
ARROW_METADATA_KEY = b"tauroc"
_STORED_REFERENCE_PATTERN = re.compile(r"(name|tag):.+|[0-9a-f]{20}")


def is_stored_reference(text: str | None) -> bool:
    """Check whether `text` is the id of a stored evaluation, or a `name:NAME` or `tag:TAG` reference."""
    return bool(text and _STORED_REFERENCE_PATTERN.fullmatch(text))


@dataclass(frozen=True)
class PerClassColumns(Generic[ColumnType]):
    """One column per class. `names` is None if the columns came from an array."""

    columns: Sequence[ColumnType]
    names: Sequence[str] | None

    def __len__(self) -> int:
        return len(self.columns[0])


@dataclass(frozen=True)
class CaseColumns:
    """The columns that describe the cases and do not depend on the model."""

    labels: Categorical | PerClassColumns[Categorical]
    weights: FloatArray | None = None
    times: FloatArray | None = None
    ids: "pl.Series | IdArray | None" = None
    clusters: "pl.Series | IdArray | None" = None
    groups: Categorical | CrossedCategoricals | None = None


# A `Categorical` holds predicted classes.
AnyScores = FloatArray | ClassProbabilities | PerClassColumns[FloatArray] | Categorical


@dataclass(frozen=True)
class ScoresPayload:
    cases: CaseColumns
    scores: AnyScores


@dataclass(frozen=True)
class ModelsPayload:
    cases: CaseColumns
    models: Mapping[str, AnyScores]


@dataclass(frozen=True)
class CountsPayload:
    scores: FloatArray
    positives: FloatArray
    negatives: FloatArray
    groups: Categorical | CrossedCategoricals | None = None
    binned: bool = False
    is_row_oriented: bool = False

    def get_score_path(self, row: int) -> JsonPath:
        return ("counts", row, "score") if self.is_row_oriented else ("counts", "scores", row)


@dataclass(frozen=True)
class ConfusionPayload:
    tp: int
    fp: int
    fn: int
    tn: int


@dataclass(frozen=True)
class StoredModelsPayload:
    """Stored evaluations, selected by `ids` or else by `dataset`."""

    ids: Sequence[str] | None = None
    dataset: str | None = None


SamplePayload = ScoresPayload | CountsPayload | ConfusionPayload


MAX_CROSSED_COLUMN_COUNT = 10
_COLUMN_NAME_FIELD = TextField()
_PREDICTIONS_FIELD = CategoricalField()


def decode_scalar_members(schema: Schema, members: Mapping[str, Any]) -> dict[str, Any]:
    """Decode the options and nulls in `members`. The value of an `ArrayField` stays undecoded."""
    values = dict(members)
    for name, value in members.items():
        field = schema.fields.get(name)
        if not isinstance(value, UndecodedValue) or field is None:
            continue
        if not isinstance(field, ArrayField) or value.json_type == "null":
            try:
                values[name] = value.decode_option()
            except ValidationError as error:
                raise ValidationError({name: error.messages}) from None
    return values


def check_equal_lengths(columns: Mapping[JsonPath, Sized]) -> None:
    """Check that all columns have the length of the first, and that this length is within `max_rows`."""
    (reference_path, reference_column), *other_columns = columns.items()
    limits.check_limit("max_rows", len(reference_column), "rows")
    for path, column in other_columns:
        if len(column) != len(reference_column):
            message = Message(
                "This array has {length:,} values but {name} has {expected_length:,}. The lengths must be equal.",
                length=len(column),
                name=reference_path[-1],
                expected_length=len(reference_column),
            )
            messages: Any = [message]
            for key in reversed(path):
                messages = {key: messages}
            raise ValidationError(messages)


def _convert_to_mapping(value: Any, expected: str) -> Mapping[str, Any]:
    if isinstance(value, UndecodedValue) and value.json_type == "object":
        return value.decode_members()
    if hasattr(value, "shape") and hasattr(value, "columns"):
        return {name: value[name] for name in value.columns}
    if isinstance(value, Mapping):
        return value
    raise ValidationError(format_type_mismatch(expected, value))


class _CategoricalColumnsField(ArrayField):
    """One categorical column, or an object that maps names to such columns."""

    _column_field = CategoricalField()

    def __init__(self) -> None:
        column_schema = self._column_field.metadata
        super().__init__({"anyOf": [column_schema, {"type": "object", "additionalProperties": column_schema}]})


class GroupsField(_CategoricalColumnsField):
    """The group of each case. With several columns, each combination of values is a group."""

    def parse_value(self, value: Any) -> Categorical | CrossedCategoricals:
        if isinstance(value, CrossedCategoricals):
            return value
        if not _is_object(value):
            return self._column_field.parse_value(value)
        members = _convert_to_mapping(value, "a list, or an object of lists")
        if not 0 < len(members) <= MAX_CROSSED_COLUMN_COUNT:
            raise ValidationError(format_mismatch(f"1 to {MAX_CROSSED_COLUMN_COUNT} group columns", len(members)))
        return CrossedCategoricals(_parse_columns(members, self._column_field))


class LabelsField(_CategoricalColumnsField):
    """The class of each case, or one indicator column per class for multilabel data."""

    def parse_value(self, value: Any) -> Any:
        return (
            _parse_per_class_columns(value, self._column_field)
            if _has_per_class_columns(value, min_column_count=2)
            else self._column_field.parse_value(value)
        )


class ClassScoresField(ArrayField):
    _column_field = FloatArrayField()

    def __init__(self) -> None:
        super().__init__({"type": "object", "additionalProperties": self._column_field.metadata})

    def parse_value(self, value: Any) -> Any:
        if len(getattr(value, "shape", ())) == 1:
            raise ValidationError(
                "Expected one column per class, got one column. Pass predicted classes as predictions."
            )
        return _parse_per_class_columns(value, self._column_field)


def _is_object(value: Any) -> bool:
    if isinstance(value, UndecodedValue):
        return value.json_type == "object"
    return isinstance(value, Mapping) or hasattr(value, "columns")


def _get_column_count(value: Any) -> int | None:
    """Return the number of columns of a frame, a 2-D array or a list of rows, or else None."""
    if isinstance(value, list | tuple):
        return len(value[0]) if value and isinstance(value[0], list | tuple | np.ndarray) else None
    shape = tuple(getattr(value, "shape", ()))
    return int(shape[1]) if len(shape) == 2 else None


def _has_per_class_columns(value: Any, *, min_column_count: int) -> bool:
    """Check whether `value` is an object, or a table with at least `min_column_count` columns."""
    column_count = _get_column_count(value)
    return column_count >= min_column_count if column_count else _is_object(value)


def _parse_per_class_columns(value: Any, field: Field) -> PerClassColumns[Any]:
    if hasattr(value, "toarray"):
        raise ValidationError("Expected a dense array, not a sparse matrix. Convert it with toarray().")
    is_named = _is_object(value) or not _get_column_count(value)
    if is_named:
        members = _convert_to_mapping(value, "an object that maps each class name to a list")
    else:
        try:
            members = {str(index): column for index, column in enumerate(np.asarray(value).T)}
        except ValueError:
            raise ValidationError("Expected rows of equal length, but the lengths differ.") from None
    limits.check_limit("max_classes", len(members), "classes")
    if len(members) < 2:
        raise ValidationError(format_mismatch("at least 2 classes", len(members)))
    return PerClassColumns(_parse_columns(members, field), list(map(str, members)) if is_named else None)


def _parse_columns(members: Mapping[str, Any], field: Field) -> list[Any]:
    columns: dict[JsonPath, Any] = {}
    for name, column in members.items():
        try:
            columns[_COLUMN_NAME_FIELD.deserialize(str(name)),] = parsed_column = field.deserialize(column)
        except ValidationError as error:
            raise ValidationError({str(name): error.messages}) from None
        limits.check_limit("max_values", len(parsed_column) * len(members), "values (rows × columns)")
    if len(columns) < len(members):
        raise ValidationError("Expected distinct column names, but two are equal as strings.")
    check_equal_lengths(columns)
    return list(columns.values())


class CountColumnsSchema(StrictSchema):
    """A count table as columns of equal length."""

    scores = FloatArrayField(required=True)
    positives = CountArrayField(required=True)
    negatives = CountArrayField(required=True)
    groups = GroupsField()
    binned = add_description(
        BooleanField(), "Whether each score represents a bin of raw scores. If true, the result has a warning."
    )

    @validates_schema
    def validate_lengths(self, values: Mapping[str, Any], **_: Any) -> None:
        check_equal_lengths({(name,): values[name] for name in COUNT_ROW_KEYS if name in values})

    @post_load
    def build_payload(self, values: Mapping[str, Any], **_: Any) -> CountsPayload:
        return CountsPayload(**values)


class CountRow(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """The number of positives and negatives at one score."""

    score: float | None
    positives: int | float
    negatives: int | float
    group: Label | None = None


class CountTableField(ArrayField):
    """A count table, as a list of rows or as an object of columns."""

    _columns_schema = CountColumnsSchema()

    def __init__(self) -> None:
        super().__init__(
            {
                "anyOf": [
                    {"type": "array", "items": _build_schema_reference("CountRow")},
                    _build_schema_reference("CountColumns"),
                ]
            }
        )

    def parse_value(self, value: Any) -> Any:
        if isinstance(value, list) or (isinstance(value, UndecodedValue) and value.json_type == "array"):
            return self._parse_rows(value)
        members = _convert_to_mapping(value, "a list of rows, or an object with scores, positives and negatives")
        return self._columns_schema.load(decode_scalar_members(self._columns_schema, members))

    def _parse_rows(self, value: Any) -> CountsPayload:
        rows = _decode_count_rows(value)
        columns = {}
        for column, key in COUNT_ROW_KEYS.items():
            try:
                columns[column] = self._columns_schema.fields[column].deserialize(list(map(attrgetter(key), rows)))
            except ValidationError as error:
                if not isinstance(error.messages, dict):
                    raise
                raise ValidationError({row: {key: messages} for row, messages in error.messages.items()}) from None
        table = CountsPayload(**columns, is_row_oriented=True)
        return (
            table if any(group is not None for group in columns["groups"].categories) else replace(table, groups=None)
        )


def _decode_count_rows(value: list[Any] | UndecodedValue) -> list[CountRow]:
    try:
        return msgspec.convert(value, list[CountRow]) if isinstance(value, list) else value.decode_rows(CountRow)
    except msgspec.ValidationError as error:
        reason, index, key = parse_decoder_error(error)
        message = Message("{reason}. Each row requires score, positives and negatives.", reason=reason)
        raise ValidationError({index: {key: [message]}}) from None


class ConfusionSchema(StrictSchema):
    """The four cells of a confusion matrix."""

    tp = IntegerField(0, EXACT_INTEGER_LIMIT - 1, required=True)
    fp = IntegerField(0, EXACT_INTEGER_LIMIT - 1, required=True)
    fn = IntegerField(0, EXACT_INTEGER_LIMIT - 1, required=True)
    tn = IntegerField(0, EXACT_INTEGER_LIMIT - 1, required=True)

    @post_load
    def build_payload(self, values: Mapping[str, int], **_: Any) -> ConfusionPayload:
        return ConfusionPayload(**values)


class ModelsField(ArrayField):
    _scores_field, _class_scores_field = ScoreArrayField(), ClassScoresField()

    def __init__(self) -> None:
        model_schema = {
            "anyOf": [
                {"type": "array", "items": self._scores_field.metadata["items"]},
                self._class_scores_field.metadata,
                {
                    "type": "object",
                    "properties": {"predictions": _PREDICTIONS_FIELD.metadata},
                    "required": ["predictions"],
                    "additionalProperties": False,
                },
            ]
        }
        super().__init__({"type": "object", "additionalProperties": model_schema})

    def parse_value(self, value: Any) -> dict[str, Any]:
        members = _convert_to_mapping(value, "an object that maps each model name to a list of scores")
        limits.check_limit("max_models", len(members), "models")
        models = {}
        for name, scores in members.items():
            try:
                models[_COLUMN_NAME_FIELD.deserialize(str(name))] = parsed_scores = self._parse_model(scores)
            except ValidationError as error:
                raise ValidationError({str(name): error.messages}) from None
            column_count = len(members) * (
                len(parsed_scores.columns) if isinstance(parsed_scores, PerClassColumns) else 1
            )
            limits.check_limit("max_values", len(parsed_scores) * column_count, "values (rows × models)")
        return models

    def _parse_model(self, scores: Any) -> Any:
        members = _convert_to_mapping(scores, "an object") if _is_object(scores) else {}
        if list(members) == ["predictions"]:
            return _parse_columns(members, _PREDICTIONS_FIELD)[0]
        # An array with two columns is the predict_proba output of a binary model.
        has_classes = _has_per_class_columns(scores, min_column_count=3)
        return (self._class_scores_field if has_classes else self._scores_field).deserialize(scores)


class _ConfusionField(fields.Nested):
    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        return super()._deserialize(_convert_to_mapping(value, "an object with tp, fp, fn and tn"), *args, **kwargs)


def _build_schema_reference(schema_name: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{schema_name}"}


CASE_FIELDS: dict[str, Field] = {
    "labels": add_description(
        LabelsField(), "The true class of each case. For multilabel data, a list of 0 and 1 per class name."
    ),
    "weights": add_description(WeightArrayField(), "A sampling weight for each case."),
    "times": add_description(
        TimeArrayField(), "The follow-up time of each case. The label then says whether the event was observed."
    ),
    "ids": add_description(IdArrayField(), "An id for each case, used to pair stored evaluations."),
    "clusters": add_description(
        IdArrayField(), "The cluster of each case, such as a patient. Default: cases with the same id form a cluster."
    ),
    "groups": add_description(
        GroupsField(), "The segment, site or fold of each case. With several columns, each combination is a group."
    ),
}
MULTICLASS_FIELD_NAMES = ("class_scores", "predictions")
SAMPLE_FIELDS = CASE_FIELDS | {
    "scores": add_description(ScoreArrayField(), "The score of each case: any finite number."),
    "class_scores": add_description(ClassScoresField(), "Multiclass scores: a list per class name."),
    "predictions": add_description(CategoricalField(), "The predicted class of each case, if there are no scores."),
    "counts": add_description(CountTableField(), "The number of positives and negatives at each score."),
    "confusion": add_description(disallow_empty_string(_ConfusionField(ConfusionSchema)), "A 2×2 confusion matrix."),
}
MODEL_FIELDS = CASE_FIELDS | {"models": add_description(ModelsField(), "Each model's scores for the same cases.")}
MERGE_FIELDS = {
    "merge": add_description(
        disallow_empty_string(ListField(TextField(), "max_groups")),
        "Stored evaluations to pool: ids, name:NAME or tag:TAG.",
    )
}

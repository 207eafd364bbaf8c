"""Applies the detectors to a binary or multiclass file, and reports all of its ambiguities in one error."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from tauroc.readers import column_names as names
from tauroc.readers.columns import detectors, reshape, validation
from tauroc.readers.columns.class_scores import detect_multiclass_scores
from tauroc.readers.columns.mapping import AmbiguityError, ColumnMapping, ScoreSource
from tauroc.readers.columns.splits import check_data_splits
from tauroc_schemas import limits
from tauroc_schemas.errors import TaurocError, create_field_error
from tauroc_schemas.fields import parse_list_string
from tauroc_schemas.message import Message, format_values, join_messages
from tauroc_schemas.payloads import MAX_CROSSED_COLUMN_COUNT

_ROLES = ("label", "predicted", "count", "positives", "negatives", "model", "weight", "time", "id", "cluster", "group")
_MAX_AMBIGUITY_COUNT, _MAX_PRELOADED_COLUMN_COUNT = 6, 200
Result = TypeVar("Result")


def resolve_columns(mapping: ColumnMapping, *, is_comparison: bool) -> Iterator[ColumnMapping]:
    """Assign the roles of an unassigned `mapping`, and yield it after each stage. Raise the first ambiguity."""
    if table := reshape.reshape_confusion_counts(mapping) or reshape.reshape_cross_table(mapping):
        yield table
        return
    mapping = _detect_layout(mapping)
    if filtered := reshape.exclude_summary_rows(mapping):
        mapping = _detect_layout(filtered)
    if "label" in mapping.roles:
        _check_single_label(mapping)
        yield (mapping := detectors.detect_weights(detectors.detect_ids(mapping)))
        mapping = detectors.detect_counts(detectors.detect_times(detect_multiclass_scores(mapping)))
        mapping = validation.detect_stacked_models(mapping, is_comparison=is_comparison)
        yield (mapping := mapping if mapping.is_multiclass else detectors.detect_scores(mapping))
        limits.check_limit("max_models", len(mapping.sources), "models")
        if not mapping.is_multiclass:
            validation.check_label_alternatives(mapping)
            validation.check_confidence_scores(mapping)
        if "count" in mapping.roles and (mapping.is_multiclass or "model" in mapping.roles):
            template = "{@count_column} requires binary labels, and cannot be combined with {@model_column}."
            raise create_field_error("count_column", join_messages([Message(template), "Send one row per case."]))
    yield check_data_splits(mapping)


def _detect_layout(mapping: ColumnMapping) -> ColumnMapping:
    """Select the label column, or one column per class. The probable columns are first loaded in one pass."""
    mapping = _apply_column_options(mapping)
    tokens = None if mapping.has_multiple_models or len(mapping.columns) <= 3 else names.OUTPUT_TOKENS
    scores = [
        column for column in mapping.get_candidate_columns(tokens) if column.has_many_values and column.has_scores
    ]
    classes = [
        *mapping.find_columns_by_name(names.PREDICTION_NAMES),
        *filter(detectors.has_label_name, mapping.columns),
    ]
    columns = [*mapping.roles.values(), *([source.columns[0] for source in mapping.sources] or scores)]
    columns += [column for column in classes if not column.has_many_values]
    text_columns = [
        column for role, column in mapping.roles.items() if role not in ("label", "weight", "time", "predicted")
    ]
    with suppress(TaurocError):  # The error recurs if its column is used.
        text_columns += mapping.find_columns_by_name(names.ID_NAMES | names.SUBJECT_NAMES | names.MODEL_NAMES)
        mapping.cache.load_columns(columns[:_MAX_PRELOADED_COLUMN_COUNT], text_columns)
    mapping = detectors.detect_class_columns(mapping)
    return detectors.detect_label(mapping) if mapping.roles.keys().isdisjoint({"label", "positives"}) else mapping


def _apply_column_options(mapping: ColumnMapping) -> ColumnMapping:
    """Assign the columns that the request names. A score option that matches no column may name a multiclass model."""
    for role in filter(mapping.is_explicit, _ROLES):
        reference = getattr(mapping.request.file_options, option := f"{role}_column")
        is_crossed = role == "group" and "," in reference and not mapping.match_reference(reference)
        if len(references := parse_list_string(reference) if is_crossed else [reference]) > MAX_CROSSED_COLUMN_COUNT:
            template = "{@group_column} lists {count} columns, but the limit is {limit}."
            raise create_field_error(option, Message(template, count=len(references), limit=MAX_CROSSED_COLUMN_COUNT))
        for number, name in enumerate(references if role == "label" or not mapping.is_none(reference) else [], 1):
            column = mapping.resolve_reference(option, str(name), "cluster" if role == "group" else "")
            mapping = mapping.assign_roles(**{role if number == 1 else f"{role}_{number}": column})
    for reference in filter(mapping.match_reference, mapping.score_references):
        column = mapping.resolve_reference(mapping.score_option, reference, "predicted")
        mapping = replace(mapping, sources=[*mapping.sources, ScoreSource([column])])
    return mapping


def _check_single_label(mapping: ColumnMapping) -> None:
    values = mapping.label.preview_values
    if len(values) > 2 and all(str(cell)[:1] + str(cell)[-1:] == "[]" for cell in values):
        template = "Column {name!q} contains lists. Send multilabel data as JSON, or to tauroc.evaluate_classes."
        raise create_field_error("label_column", Message(template, name=mapping.label.name), "invalid_labels")


def collect_ambiguities(read: Callable[[ColumnMapping], Result], mapping: ColumnMapping) -> Result:
    """Return ``read(mapping)``. After an ambiguity, repeat it with a plausible answer, to report the later ones too."""
    try:
        return read(mapping)
    except AmbiguityError as error:
        code, details, answer = error.code, error.details, error.answer
    while answer and len(details) < _MAX_AMBIGUITY_COUNT:
        mapping, answer = mapping.replace_options(**answer), {}
        try:
            read(mapping)
        except AmbiguityError as error:
            if error.answer and error.details[0] not in details:
                details, answer = [*details, error.details[0]], error.answer
        except TaurocError as error:
            if error.code == "missing_values":
                details.append(replace(error.details[0], detail=join_messages([error.details[0].detail, error.hint])))
    hints = [Message("Also: {detail}", detail=other.detail if other.path else other.message) for other in details[1:]]
    if code == "unclear_columns":
        hints.append(Message("Available columns: {names}.", names=format_values(mapping.cache.table.column_names, 40)))
    raise TaurocError(code, join_messages(hints), details)

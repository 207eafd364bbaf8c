"""Detect a column that assigns the rows to training, validation and test sets, so that they are not pooled."""

from typing import Any

import polars as pl

from tauroc.readers import column_names as names
from tauroc.readers.columns.mapping import ColumnMapping, create_ambiguity_error, get_references
from tauroc.readers.columns.profiler import Column
from tauroc_schemas.message import Message

_MAX_SPLIT_COUNT = 3
_PREFERRED_SPLITS = ("test", "validation", None, "training")


def check_data_splits(mapping: ColumnMapping) -> ColumnMapping:
    """Raise an ambiguity error before pooling data splits. If the groups report them separately, only warn."""
    if mapping.is_explicit("group") and not mapping.groups:
        return mapping
    options = mapping.request.options
    for column in mapping.get_unassigned_columns() + mapping.groups:
        if not (splits := _classify_splits(mapping, column)):
            continue
        is_separated = _is_constant_within_groups(column, mapping.groups)
        if is_separated and options.group is not None:
            continue
        reason = Message(
            "Column {name!q} assigns the rows to data splits: {values!l}.", name=column.name, values=list(splits)
        )
        hint, answer = _suggest_selection(mapping, column, splits)
        if not is_separated or (options.groups_as != "slices" and "training" in splits.values()):
            raise create_ambiguity_error("group_column", reason, hint, **answer)
        mapping = mapping.add_warning("pooled_rows", reason, "The overall result pools them.", hint)
    return mapping


def _classify_splits(mapping: ColumnMapping, column: Column) -> dict[Any, str | None]:
    """Map each value of a split column to its split, or None if that is unknown. Return {} for any other column."""
    indicated_split = names.get_indicated_split(column.key)
    is_named = indicated_split or column.key in names.SPLIT_NAMES
    if not is_named and not (column.preview_values and all(map(names.classify_split, column.preview_values))):
        return {}
    values = column.classes.categories if mapping.cache.load_categorical_columns([column]) else []
    splits = {value: names.classify_split(value) for value in values}
    if indicated_split and len(values) == 2 and column.class_keys <= names.CONVENTIONAL_CLASS_KEYS:
        is_training = {x: names.is_negative_heading(str(x)) != (indicated_split == "training") for x in values}
        splits = {value: "training" if is_training[value] else "test" for value in values}
    kinds = set(splits.values())
    if kinds == {"training"} and is_named and column.classes.codes.min() < 0:  # The other rows have no split name.
        kinds.add(None)
    # `split` names splits however they are coded, unless there are enough to be cross-validation folds.
    is_coded = "split" in column.tokens and 2 <= len(values) <= _MAX_SPLIT_COUNT and None in kinds
    is_split = is_coded or (len(kinds) > 1 and (None not in kinds or (is_named and "training" in kinds)))
    return splits if is_split else {}


def _is_constant_within_groups(column: Column, groups: list[Column]) -> bool:
    if column in groups:
        return True
    if not groups or any(group.cells.dtype.is_nested() for group in groups):
        return False
    rows = pl.DataFrame({str(index): group.cells for index, group in enumerate(groups)})
    return rows.n_unique() == rows.with_columns(split=column.classes.codes).n_unique()


def _suggest_selection(
    mapping: ColumnMapping, column: Column, splits: dict[Any, str | None]
) -> tuple[Message, dict[str, Any]]:
    """Return the instructions for evaluating one split, and the options that they name."""
    options, other_groups = mapping.request.options, [group for group in mapping.groups if group is not column]
    references = ",".join(get_references([*other_groups, column]))
    if other_groups and options.group is None:
        template = "To evaluate the groups of one split, remove the other splits' rows from the file."
        if options.groups_as == "slices" and column not in mapping.groups:
            template += " To report each split of each group, set {@group_column:{references}}."
        return Message(template, references=references), {"group_column": references}
    code, split = min(enumerate(splits.values()), key=lambda item: _PREFERRED_SPLITS.index(item[1]))
    group = str(column.get_cells(numeric=False)[int((column.classes.codes == code).argmax())]).strip()
    prefix = f"{options.group}/" if other_groups else ""
    answer = {"group_column": references, "group": prefix + group}
    template = "To evaluate one split, set {@group_column:{group_column}} and "
    if split in ("test", "validation"):
        template += "{@group:{group}}."
    else:
        template += "{@group} to {prefix!q} followed by its value." if prefix else "{@group} to its value."
    if not mapping.groups:
        template += " To pool them, set {@group_column:none}."
    return Message(template, prefix=prefix, **answer), answer

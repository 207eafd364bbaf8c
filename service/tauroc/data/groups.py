"""Normalization, ordering and lookup of group names."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import count, filterfalse, repeat
from typing import Any

import numpy as np

from tauroc.data import labels
from tauroc.data.clusters import Clusters
from tauroc.data.numerics import Indices
from tauroc.runtime import resources
from tauroc_schemas import limits
from tauroc_schemas.array_fields import MISSING_CODE, Categorical, CrossedCategoricals
from tauroc_schemas.errors import create_field_error
from tauroc_schemas.fields import Label
from tauroc_schemas.message import Message, format_values

MISSING_GROUP_NAME = "(none)"
VECTORIZATION_THRESHOLD = 2000  # Above this number of names, they are normalized in bulk.
_CROSSED_NAME_SEPARATOR = " / "
_NUMBER_PATTERN = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


def normalize_groups(groups: Categorical | CrossedCategoricals | None) -> Categorical | None:
    if groups is None:
        return None
    if isinstance(groups, CrossedCategoricals):
        return _cross_group_columns([_normalize_group_column(column) for column in groups.columns])
    return _normalize_group_column(groups)


def concatenate_groups(parts: Sequence[Categorical]) -> Categorical:
    """Concatenate the group columns of several datasets, merging equal names."""
    names: list[Any] = []
    codes = []
    for part in parts:
        codes.append(np.where(part.codes == MISSING_CODE, MISSING_CODE, part.codes.astype(np.int32) + len(names)))
        names += part.categories
    return _normalize_group_column(Categorical(np.concatenate(codes), names))


def drop_empty_groups(groups: Categorical) -> tuple[Indices, Indices, Indices]:
    """Return the consecutive code of each row, and the row count and original code of each non-empty group.

    Rows without a group form the last group, whose original code is ``len(groups.categories)``.
    """
    codes = groups.codes.astype(np.intp, copy=False)
    if codes.min() == MISSING_CODE:
        codes = np.where(codes == MISSING_CODE, len(groups.categories), codes)
    row_counts = np.bincount(codes)
    used_codes = np.flatnonzero(row_counts)
    if len(used_codes) < len(row_counts):
        codes = (np.cumsum(row_counts > 0) - 1).take(codes)
    return codes, row_counts.take(used_codes), used_codes


def find_group_code(groups: Categorical, name: Label) -> int:
    """Find the code of `name`. A number may be a string, and a crossed name may omit the spaces around "/"."""
    names = list(map(str, groups.categories))
    for spelling in (
        str(name).strip(),
        str(labels.normalize_label(name)),
        _CROSSED_NAME_SEPARATOR.join(map(str.strip, str(name).split("/"))),
    ):
        if spelling in names:
            return names.index(spelling)
    if name == MISSING_GROUP_NAME and (groups.codes == MISSING_CODE).any():
        return MISSING_CODE
    message = Message(
        "Group {name!q} does not exist. Expected one of {names}.", name=name, names=format_values(groups.categories)
    )
    raise create_field_error("group", message)


def _normalize_group_column(groups: Categorical) -> Categorical:
    if groups.has_sorted_integers:
        return groups
    resources.reserve_memory(len(groups.categories) * resources.MEMORY_PER_OBJECT * 2)
    if (
        len(groups.categories) > VECTORIZATION_THRESHOLD
        and (column := _normalize_homogeneous_names(groups.categories)) is not None
    ):
        return _merge_equal_names_vectorized(groups, column)
    return _merge_equal_names(groups, [_normalize_group_name(value) for value in groups.categories])


def _cross_group_columns(columns: Sequence[Categorical]) -> Categorical:
    """Create one group per combination of values that occurs, in lexicographic order of the columns' codes."""
    if len(columns) == 1:
        return columns[0]
    codes = np.zeros(len(columns[0]), np.intp)
    if not len(codes):
        return Categorical(codes, [])
    for column in columns:
        combined = Clusters.from_sparse_codes(codes * (len(column.categories) + 1) + drop_empty_groups(column)[0])
        codes = combined.codes
    representative_rows = np.empty(combined.count, np.intp)
    representative_rows[codes] = np.arange(len(codes))
    resources.reserve_memory(combined.count * resources.MEMORY_PER_OBJECT * len(columns))
    names_by_column = [
        np.array([*map(str, column.categories), MISSING_GROUP_NAME], object)
        .take(column.codes[representative_rows])
        .tolist()
        for column in columns
    ]
    names = list(map(_CROSSED_NAME_SEPARATOR.join, zip(*names_by_column, strict=True)))
    if len(set(names)) < len(names):
        [(duplicate, _)] = Counter(names).most_common(1)
        message = Message(
            "Two combinations of group values have the same name, {name!q}. Rename one of the values.", name=duplicate
        )
        raise create_field_error("groups", message)
    _check_name_length(max(map(len, names)))
    return Categorical(codes.astype(np.int32), names, is_ordered=True)


def _merge_equal_names(groups: Categorical, names: list[Any]) -> Categorical:
    """Merge names with the same string form, such as 7 and "7". The number becomes the group's name."""
    name_by_text = {str(name): name for name in names if isinstance(name, str)}
    name_by_text |= {str(name): name for name in names if name is not None and not isinstance(name, str)}
    unique_names = list(dict.fromkeys(name_by_text[str(name)] for name in names if name is not None))
    if not groups.is_ordered:
        unique_names.sort(key=_get_group_sort_key)
    code_by_name = {name: code for code, name in enumerate(unique_names)}
    return groups.remap_codes(
        [MISSING_CODE if name is None else code_by_name[name_by_text[str(name)]] for name in names], unique_names
    )


def _normalize_homogeneous_names(values: Sequence[Any]) -> list[Any] | None:
    """Normalize `values` if all are strings or all are integral, else return None. A missing name is None or ""."""
    value_types = set(map(type, values)) - {type(None)}
    if value_types == {str}:
        names = [value.strip() if value else "" for value in values]
        _check_name_length(max(map(len, names)))
        return names
    if value_types not in ({int}, {float}):
        return None
    numbers = np.array(list(filter(None, values)))
    if not ((numbers > -(2**63)) & (numbers < 2**63)).all() or (numbers % 1).any():
        return None
    return list(values) if int in value_types else [None if value is None else int(value) for value in values]


def _merge_equal_names_vectorized(groups: Categorical, names: list[Any]) -> Categorical:
    code_by_name: dict[Any, int] = dict.fromkeys(names, MISSING_CODE)
    for missing_name in (None, ""):
        code_by_name.pop(missing_name, None)
    unique_names = list(code_by_name) if groups.is_ordered else sorted(code_by_name)
    if not groups.is_ordered and unique_names and isinstance(unique_names[0], str):
        numeric_names = sorted(filter(_NUMBER_PATTERN.fullmatch, unique_names), key=float)
        unique_names = (
            [*numeric_names, *filterfalse(set(numeric_names).__contains__, unique_names)]
            if numeric_names
            else unique_names
        )
    code_by_name.update(zip(unique_names, count()))
    return groups.remap_codes(
        np.fromiter(map(code_by_name.get, names, repeat(MISSING_CODE)), np.int32, len(names)), unique_names
    )


def _get_group_sort_key(name: Any) -> tuple[bool, Any, str]:
    """Sort numbers and numeric strings by value, before all other strings."""
    value = labels.normalize_label(name)
    return (True, 0, str(name)) if isinstance(value, str) else (False, value, str(name))


def _normalize_group_name(value: Any) -> Any:
    if not isinstance(value, str):
        return labels.normalize_label(value)
    _check_name_length(len(text := value.strip()))
    return text or None


def _check_name_length(length: int) -> None:
    if length > (max_length := limits.get_limit("max_name_length")):
        message = Message(
            "A group name has {length:,} characters. Expected at most {max_length} characters.",
            length=length,
            max_length=math.floor(max_length),
        )
        raise create_field_error("groups", message)

"""Parsers for categorical cells: class labels, groups and identifiers."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from marshmallow import ValidationError

from tauroc.data import labels
from tauroc.data.groups import VECTORIZATION_THRESHOLD
from tauroc.data.numerics import Floats
from tauroc.readers import factorize_series
from tauroc.readers.parsing.numbers import MISSING_LABEL_TOKENS, is_numeric_cell
from tauroc_schemas.array_fields import Categorical
from tauroc_schemas.fields import Label
from tauroc_schemas.message import Message

NUMBERED_CLASS_PATTERN = re.compile(r"^\s*(\d+):(?=.)")  # Weka prefixes the class number, as in "2:yes".
_CLASS_PREFIX_PATTERN = re.compile(r"(?i)^(?:label|class)_?(?=[01]$)")
_ABBREVIATIONS = {"pos": "positive", "neg": "negative"}
_MAX_NORMALIZED_VALUE_COUNT = 2000  # A column with more distinct values is rejected as labels anyway.


@dataclass(frozen=True)
class LabelBinarizer:
    """Maps a class name to positive or negative, even if its spelling differs from the labels in `classes`."""

    classes: Collection[Label]
    positive_label: Label

    def is_positive(self, name: Any) -> bool | None:
        """Return whether `name` is the positive class, or None if it cannot be matched to either class."""
        label_keys = {labels.get_label_key(label) for label in (*self.classes, self.positive_label)}
        if labels.get_label_key(name) in label_keys:
            return bool(labels.get_label_key(name) == labels.get_label_key(self.positive_label))
        if isinstance(name, str):
            name = _CLASS_PREFIX_PATTERN.sub("", _ABBREVIATIONS.get(name.casefold(), name))
        conventional_names = [
            key for key in (name, *label_keys) if labels.is_positive_label(key) or labels.is_negative_label(key)
        ]
        if len(conventional_names) <= len(label_keys):
            return None
        return labels.is_positive_label(name) == labels.is_positive_label(self.positive_label)

    def binarize_column(self, cells: pl.Series, *, numbered: bool) -> Floats:
        """Return 1 for the positive class, 0 for the negative class and NaN for a missing cell."""
        categorical = parse_class_labels(cells, numbered=numbered)
        indicators = []
        for code, value in enumerate(categorical.categories):
            indicator = np.nan if labels.normalize_label(value) is None else self.is_positive(value)
            if indicator is None:
                detail = Message(
                    "The predicted class {value!q} is not one of the labels ({labels!l}). Use the same class names "
                    "in both columns.",
                    value=value,
                    labels=list(self.classes),
                )
                raise ValidationError({int((categorical.codes == code).argmax()): [detail]})
            indicators.append(indicator)
        return np.array([*indicators, np.nan], np.float64).take(categorical.codes)


def parse_class_label(cell: Any, *, numbered: bool) -> Any:
    """Normalize a label, or return None if it is missing. `numbered` removes a Weka class number prefix."""
    if not isinstance(cell, str):
        return cell
    cell = NUMBERED_CLASS_PATTERN.sub("", cell) if numbered else cell
    if cell.strip().lower() in MISSING_LABEL_TOKENS:
        return None
    return cell.replace(",", ".") if is_numeric_cell(cell) else cell


def parse_class_labels(cells: pl.Series, *, numbered: bool) -> Categorical:
    categorical = factorize_series(cells)
    normalized = [
        parse_class_label(value, numbered=numbered) for value in categorical.categories[:_MAX_NORMALIZED_VALUE_COUNT]
    ]
    return Categorical(categorical.codes, normalized + list(categorical.categories[_MAX_NORMALIZED_VALUE_COUNT:]))


def parse_groups(cells: pl.Series, *, is_typed: bool) -> Categorical:
    """Factorize `cells`. Untyped groups become numbers if all are in canonical form, as "7" is and "007" is not."""
    if is_typed:
        return factorize_series(cells)
    if cells.to_frame().select(pl.first().approx_n_unique()).item() > VECTORIZATION_THRESHOLD:
        # Integers are factorized several times as fast as strings.
        integers = None if _parse_integers(cells.head(100)) is None else _parse_integers(cells)
        return factorize_series(cells if integers is None else integers)
    groups = factorize_series(cells)
    texts = [text.strip() for text in groups.categories]
    numbers = [labels.normalize_label(text) for text in texts]
    are_canonical_numbers = all(
        not text or (str(number) == text and number != text) for text, number in zip(texts, numbers, strict=True)
    )
    return Categorical(groups.codes, numbers) if are_canonical_numbers else groups


def _parse_integers(cells: pl.Series) -> pl.Series | None:
    """Return None unless every cell is blank or an integer in canonical form."""
    stripped = cells.str.strip_chars()
    integers = stripped.cast(pl.Int64, strict=False)
    return integers if (integers.cast(pl.String).fill_null("") == stripped).all() else None


def parse_identifiers(cells: pl.Series) -> pl.Series:
    """Parse case or cluster ids. Missing tokens such as "NA" become null, so that they do not form one cluster."""
    if cells.dtype != pl.String:
        return cells
    if len(cells) and str(cells[0]).isdecimal() and not cells.cast(pl.Int64, strict=False).has_nulls():
        return cells  # Integers have neither padding nor missing tokens, and a cast is faster than stripping.
    identifier = pl.first().str.strip_chars()
    missing_tokens = [
        convert_case(token) for token in MISSING_LABEL_TOKENS for convert_case in (str.lower, str.upper, str.title)
    ] + ["NaN"]
    return (
        cells.to_frame()
        .lazy()
        .select(pl.when(~identifier.is_in(missing_tokens)).then(identifier))
        .collect()
        .to_series()
    )

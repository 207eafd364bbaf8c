"""Parsers for numeric cells: decimal commas, thousands separators, percentages, units, ranges and ordinal values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from marshmallow import ValidationError

from tauroc_schemas.errors import MAX_ERROR_DETAIL_COUNT
from tauroc_schemas.message import Message, format_value

# "none" and "-" are valid class labels, so they mean a missing value only in a numeric column.
MISSING_LABEL_TOKENS = ("", "na", "n/a", "nan", "null", "#n/a", "<na>", ".", "?")
MISSING_NUMBER_TOKENS = (*MISSING_LABEL_TOKENS, "none", "-")
_NUMBER_PATTERN = re.compile(r"[-+−]?[\d.,]*\d[.,]?([eE][-+]?\d+)?\s?%?")
_RANGE_BOUND_PATTERN = r"[-−]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:e[-+]?\d+)?\s?%?"
_RANGE_PATTERNS = [
    (relation, re.compile(pattern.replace("#", _RANGE_BOUND_PATTERN).replace(" ", r"\s*")))
    for relation, pattern in (
        ("below", r"(?:<=?|≤|under|below|less than|up to) (#)"),
        ("below", r"(#) (?:or|and) (?:less|below|under|fewer|lower)"),
        ("below", r"[\[(] -inf , (#) [\])]"),
        ("from", r"(?:>=|≥|at least) (#)"),
        ("from", r"(#) (?:\+|(?:or|and) (?:more|above|over|higher|up))"),
        ("from", r"(#) (?:[-–—]|to) <? #"),
        ("from", r"[\[(] (#) [,;] (?:#|inf) [\])]"),
        ("above", r"(?:>|over|above|more than) (#)"),
    )
]
_QUANTITY_PATTERN = r"^\s*(?<number>\P{L}*\d(?:[eE][-+]?\d+)?)\s*(?<unit>[\p{L}°][\p{L}\p{N}/.^*·-]{0,19})\s*$"
_DIGIT_GROUPING_PATTERNS = {",": r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$", ".": r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$"}


def is_numeric_cell(cell: Any) -> bool:
    if isinstance(cell, str):
        return len(cell) < 400 and _NUMBER_PATTERN.fullmatch(cell.strip()) is not None
    return hasattr(cell, "as_integer_ratio") and not isinstance(cell, bool)


def is_score_cell(cell: Any) -> bool:
    """Return whether `cell` is a number, a range such as "2-4", or a bound such as "<0.1"."""
    return is_numeric_cell(cell) or (isinstance(cell, str) and len(cell) < 60 and parse_range_bound(cell) is not None)


def parse_range_bound(cell: str) -> tuple[str, str] | None:
    """Return the relation ("below", "above" or "from") and the text of the bound, or None if `cell` is no range."""
    text = cell.strip().lower()
    for relation, pattern in _RANGE_PATTERNS:
        if match := pattern.fullmatch(text):
            return relation, match[1]
    return None


def is_missing_cell(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and cell.strip().lower() in MISSING_NUMBER_TOKENS)


def split_shared_unit(cells: pl.Series) -> tuple[pl.Series, str | None]:
    """Return `cells` without their unit, and the unit, if every cell with a digit ends in the same one.

    Otherwise return `cells` and None. Units are case-sensitive, and are never converted.
    """
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells, None
    text = cells.cast(pl.String)
    if _extract_units(text.head(100)).null_count():  # Avoids a full scan of plain numbers.
        return cells, None
    units = _extract_units(text).unique()
    if len(units) != 1 or units[0] is None:
        return cells, None
    return text.str.replace(_QUANTITY_PATTERN, "${number}"), units[0]


def _extract_units(text: pl.Series) -> pl.Series:
    """Return the unit of each cell that contains a digit, or null if it has none. An exponent is not a unit."""
    units = text.filter(text.str.contains(r"\d")).str.extract(_QUANTITY_PATTERN, 2)
    return units.set(units.str.contains(r"^[eE]-?\d").fill_null(False), None)


def build_score_hint(cells: pl.Series) -> str:
    """State how to correct the text or the mixed units in a score column. Return "" if it has neither."""
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return ""
    text = split_shared_unit(cells)[0].cast(pl.String).str.strip_chars()
    text = text.filter(text.cast(pl.Float64, strict=False).is_null())
    if (~text.str.contains(r"\d") & ~text.str.to_lowercase().is_in(MISSING_NUMBER_TOKENS)).any():
        return Message(
            'Replace text that means "not detected" with the detection limit, as in "<0.1"; dropping those rows can '
            'bias the result. Replace text that means "not measured" with NA, and set {@missing:drop}.'
        )
    has_mixed_units = _extract_units(text).is_not_null().any()
    return "If the values have a unit, write the same one after every number." if has_mixed_units else ""


def parse_numbers(cells: pl.Series, separator: str | None, *, expect_integers: bool = False) -> pl.Series:
    """Parse `cells` as numbers, with null for missing values. `separator` is the file's field separator, if any."""
    if cells.dtype.is_integer():
        return cells
    if cells.dtype.is_float() or (cells.dtype == pl.Boolean and not expect_integers):
        return cells.cast(pl.Float64)
    if cells.dtype.is_nested():
        raise ValidationError("Expected a number in each cell, but got lists or records.")
    cells = cells.cast(pl.String)
    if not expect_integers and (simple_decimals := _parse_simple_decimals(cells, separator)) is not None:
        return simple_decimals

    text = cells.str.strip_chars()
    text = text.set(text.str.to_lowercase().is_in(MISSING_NUMBER_TOKENS).fill_null(False), None)
    is_percentage = text.str.ends_with("%")
    text = text.str.strip_suffix("%").str.strip_chars().str.replace("−", "-", literal=True)
    text = text.str.replace_all(r"(\d)[ \u00a0\u202f'’](\d{3})", "${1}${2}")
    if thousands_separator := _detect_thousands_separator(text, cells, separator, expect_integers):
        text = text.str.replace_all(thousands_separator, "", literal=True)
    text = text.str.replace(",", ".", literal=True)
    if is_percentage.any():
        # Appending an exponent gives exactly the float of the equivalent decimal; dividing by 100 does not.
        text = (text + "e-2").zip_with(is_percentage.fill_null(False), text)
    numbers = text.cast(pl.Float64, strict=False)
    reject_invalid_cells(numbers.is_null() & text.is_not_null(), cells, "Expected a number, but got {value}.")
    if is_percentage.any():
        reject_invalid_cells(
            ~is_percentage & (numbers.abs() > 1),
            cells,
            "{value} has no % sign, but other values in this column do. Use one unit for all values.",
        )
    return numbers


def _parse_simple_decimals(cells: pl.Series, separator: str | None) -> pl.Series | None:
    """Fast path for a column with one kind of decimal separator and no other formatting. Return None otherwise."""
    text = pl.first()
    head = cells.head(1000)
    has_comma = head.str.contains(",", literal=True)
    if has_comma.any():
        is_decimal_comma = separator == ";" or (has_comma & ~head.str.contains(_DIGIT_GROUPING_PATTERNS[","])).any()
        if not is_decimal_comma or cells.str.contains(".", literal=True).any():
            return None
        text = text.str.replace(",", ".", literal=True)
    if head.str.contains(" ", literal=True).any():
        text = text.str.strip_chars()
    numbers = cells.to_frame().lazy().select(text.cast(pl.Float64, strict=False)).collect().to_series()
    unparsed = cells.filter(numbers.is_null()).drop_nulls()
    return numbers if unparsed.str.strip_chars().str.to_lowercase().is_in(MISSING_NUMBER_TOKENS).all() else None


def _detect_thousands_separator(
    text: pl.Series, cells: pl.Series, separator: str | None, expect_integers: bool
) -> str | None:
    """Infer the thousands separator from the values, or from `separator` if all are ambiguous, as "1,234" is."""
    is_number = text.str.contains(r"^[-+]?[\d.,]+([eE][-+]?\d+)?$")
    has_mark = {mark: text.str.contains(mark, literal=True) & is_number for mark in ",."}
    is_grouped = {mark: text.str.contains(_DIGIT_GROUPING_PATTERNS[mark]) for mark in ",."}
    decimal_marks = [mark for mark in ",." if (has_mark[mark] & ~is_grouped[mark]).any()]
    template = "{value} could contain a decimal separator or a thousands separator. Remove thousands separators."
    if len(decimal_marks) == 2:
        reject_invalid_cells(is_grouped[","] | is_grouped["."], cells, template)
        return None
    if decimal_marks:
        thousands_mark = "." if decimal_marks == [","] else ","
        # If the decimal separator is unconventional for `separator`, "1.234" could be a typo instead of 1234.
        if (separator == ";") != (decimal_marks == [","]):
            reject_invalid_cells(has_mark[thousands_mark] & ~has_mark[decimal_marks[0]], cells, template)
        return thousands_mark
    if separator == ";" and (expect_integers or has_mark[","].any()):
        return "."
    if not expect_integers:
        reject_invalid_cells(has_mark[","], cells, template)
    elif separator != ",":
        reject_invalid_cells(has_mark["."], cells, template)
    return ","


def reject_invalid_cells(is_invalid: pl.Series, cells: pl.Series, template: str, **parameters: Any) -> None:
    """Raise `ValidationError` for the first invalid rows. In the `Message` template, ``{value}`` is the quoted cell."""
    if rows := is_invalid.arg_true().head(MAX_ERROR_DETAIL_COUNT).to_list():
        raise ValidationError({row: [Message(template, value=format_value(cells[row]), **parameters)] for row in rows})


# Ordinal scores: ordered categories, ranges, and values censored at a detection limit.


_MAX_RANGE_COUNT = 1000
_BOUND_RELATIVE_OFFSET = 1e-6


@dataclass(frozen=True)
class ParsedScores:
    values: pl.Series
    read_as: str | None = None  # Describes the conversion, unless the cells are plain numbers.
    is_binned: bool = False


def parse_ordinal_scores(cells: pl.Series, order: Sequence[str]) -> ParsedScores:
    """Replace each cell with its 1-based rank in `order`, ignoring case."""
    text = cells.cast(pl.String).str.strip_chars().str.to_lowercase()
    ranks = {category.strip().lower(): rank for rank, category in enumerate(order, 1)}
    values = text.replace_strict(ranks, default=None, return_dtype=pl.Float64)
    is_unknown = values.is_null() & ~text.is_in(MISSING_NUMBER_TOKENS).fill_null(True)
    reject_invalid_cells(
        is_unknown, cells, "{value} is not in {@score_order}. List every score there, from lowest to highest."
    )
    return ParsedScores(values, f"ranks 1 to {len(order)} in score_order")


def parse_numbers_or_ranges(cells: pl.Series, separator: str | None) -> ParsedScores:
    """Parse numbers, ranges and censored values as floats that preserve their order.

    A range becomes its lower bound. Among plain numbers, values such as "<0.1" are censored: they tie below all other
    values, and values such as ">100" tie above them.
    """
    try:
        return ParsedScores(parse_numbers(cells, separator))
    except ValidationError:
        text = cells.cast(pl.String)
        range_candidates = (
            text.filter(text.str.contains(r"[<>≤≥\[(a-zA-Z]|\d\s*[-–—+]")).unique().head(_MAX_RANGE_COUNT)
        )
        bounds = {cell: bound for cell in range_candidates if len(cell) < 60 and (bound := parse_range_bound(cell))}
        if not bounds:
            raise
    values = parse_numbers(text.replace({cell: bound_value for cell, (_, bound_value) in bounds.items()}), separator)
    relation = text.replace_strict(
        {cell: relation for cell, (relation, _) in bounds.items()}, default="", return_dtype=pl.String
    )
    is_below, is_above = (relation == "below").fill_null(False), (relation == "above").fill_null(False)
    _check_ambiguous_thousands(text, relation, values)
    is_from, is_plain = (relation == "from").fill_null(False), (relation == "").fill_null(False)
    if tied_bounds := values.filter(is_from & values.is_in(values.filter(is_plain).implode())).unique().to_list():
        # A range such as "0-1" ranks above the plain value 0.
        values = values.replace(
            {bound_value: _offset_above_bound(bound_value) for bound_value in tied_bounds}
        ).zip_with(is_from, values)
    are_ranges = bool((relation == "from").any()) or not ((relation == "") & values.is_not_null()).any()
    below_bounds, above_bounds = (values.filter(mask).unique().sort().to_list() for mask in (is_below, is_above))
    sorted_values = values.drop_nulls().sort()
    lowest_value = sorted_values[0] / 2 if sorted_values[0] > 0 else sorted_values[0] - 1
    values_not_above = values.filter(~is_above).drop_nulls().sort()
    if are_ranges:  # Use the lower bound of each range. For "<5" after "<2", that is 2.
        below_replacements = dict(zip(below_bounds, [lowest_value, *below_bounds], strict=False))
        above_replacements = {
            bound_value: _offset_above_bound(bound_value) if bound_value in values_not_above else bound_value
            for bound_value in above_bounds
        }
    else:
        below_replacements, above_replacements = (
            dict.fromkeys(below_bounds, lowest_value),
            dict.fromkeys(above_bounds, _offset_above_bound(sorted_values[-1])),
        )
    values = values.replace(below_replacements).zip_with(
        is_below, values.replace(above_replacements).zip_with(is_above, values)
    )
    read_as = "the lower bound of each range" if are_ranges else "censored values tied at the extremes"
    return ParsedScores(values, read_as, are_ranges)


def _check_ambiguous_thousands(text: pl.Series, relation: pl.Series, values: pl.Series) -> None:
    if (values >= 100).any():
        is_ambiguous = (relation != "") & (values < 100) & text.str.contains(r"^\D*[1-9]\d?[.,]\d{3}(\D|$)")
        reject_invalid_cells(
            is_ambiguous.fill_null(False), text, "{value} may contain a thousands separator. Remove it."
        )


def _offset_above_bound(bound: float) -> float:
    return bound + (abs(bound) or 1) * _BOUND_RELATIVE_OFFSET

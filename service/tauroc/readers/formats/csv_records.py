"""Parsing and validation of the records below a CSV header.

The fast path accepts the result of polars if every line produced one row with the header's field count, since no field
can then be lost or shifted. Otherwise the quoting is normalized and each record's field count is validated.
"""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import polars as pl

from tauroc.data.numerics import Bools, Indices
from tauroc.readers.formats.csv_normalization import (
    LITERAL_QUOTE_PLACEHOLDER,
    NormalizedCsv,
    normalize_quotes,
    split_lines,
)
from tauroc.readers.json_parsing import COMPRESSION_SIGNATURES
from tauroc.readers.parsing.numbers import MISSING_NUMBER_TOKENS
from tauroc.readers.table import LoadedColumns, is_blank_cell
from tauroc.runtime import resources
from tauroc.runtime.concurrency import cached_property
from tauroc_schemas.errors import ErrorDetail, TaurocError
from tauroc_schemas.message import Message, join_messages

_OVERFLOW_COLUMN = "extra"
_MAX_PATTERN_COLUMN_COUNT = 30
_BLOCK_BYTES = 2**18
_NUMBER_PREFIX_PATTERN = r"^\s*[-+−]?[\d.,]*\d"


@dataclass(frozen=True)
class CsvLayout:
    """The record structure inferred from the preview rows."""

    separator: str
    header_line_count: int
    column_count: int
    numeric_columns: list[int]
    binary_columns: list[int]  # These contain only 0 and 1, which parse faster as integers.
    may_have_decimal_commas: bool


@dataclass(frozen=True)
class _RecordIndex:
    field_counts: Indices  # Per record.
    line_offsets: Indices  # First line of each record, from 0 below the header, followed by the line count.
    line_field_counts: Indices  # Per line, ignoring quotes.


@dataclass(frozen=True)
class _LineStatistics:
    line_count: int
    has_empty_last_cell: bool  # A line ends with a separator. polars does not report such an extra empty field.


class CsvRecordReader:
    def __init__(self, data: bytes, layout: CsvLayout) -> None:
        self._data, self._layout = data, layout
        self._body_offset = 0
        for _ in range(layout.header_line_count):
            self._body_offset = data.find(b"\n", self._body_offset) + 1 or len(data)

    def read_columns(self, numeric_columns: list[int], other_columns: list[int]) -> LoadedColumns:
        layout, requested_columns = self._layout, numeric_columns + other_columns
        resources.admit_rows(self._line_statistics.line_count, len(requested_columns))
        # A missing field shifts later fields left, which leaves a non-numeric value in the last numeric column.
        sentinel_columns = [column for column in layout.numeric_columns[-1:] if column > max(requested_columns)]
        text_columns = other_columns + sentinel_columns
        has_escaped_quotes = self._contains_bytes(b'\\"')
        frame = (
            None
            if has_escaped_quotes
            else self._parse_records(self._data, layout.header_line_count, numeric_columns, text_columns)
        )
        is_regular = frame is not None and self._has_regular_rows(frame, sentinel_columns)
        if frame is None or not is_regular:
            if frame is None or self._has_normalized_quotes:
                frame = self._parse_repaired_records(numeric_columns, text_columns)
            frame = self._validate_records(frame, requested_columns, sentinel_columns)
        non_blank_rows = self._find_non_blank_rows(frame, is_regular)
        if non_blank_rows is not None:
            frame = frame[non_blank_rows]

        def get_row_number(row: int) -> int:
            record = row if non_blank_rows is None else int(non_blank_rows[row])
            return layout.header_line_count + record + 1 if is_regular else self._get_line_number(record)

        return LoadedColumns({column: frame[str(column)] for column in requested_columns}, get_row_number)

    @cached_property
    def _line_statistics(self) -> _LineStatistics:
        """Scan the body once, in cache-sized blocks, which is several times faster than the methods of `bytes`."""
        body, separator = np.frombuffer(self._data, np.uint8)[self._body_offset :], ord(self._layout.separator)
        if not len(body):
            return _LineStatistics(0, False)
        line_count = int(body[0] == ord("\n")) + int(body[-1] != ord("\n"))
        has_empty_last_cell, has_carriage_returns = body[-1] == separator, self._data.find(b"\r") >= 0
        for start in range(0, len(body), _BLOCK_BYTES):
            block = body[start : start + _BLOCK_BYTES + 1]
            is_line_end = block[1:] == ord("\n")
            line_count += int(np.count_nonzero(is_line_end))
            if has_carriage_returns:
                is_line_end |= block[1:] == ord("\r")
            is_line_end &= block[:-1] == separator
            has_empty_last_cell |= is_line_end.any()
        return _LineStatistics(line_count, bool(has_empty_last_cell))

    def _contains_bytes(self, pattern: bytes) -> bool:
        # Searching for one byte is many times faster than for two, so test the first byte first.
        return self._data.find(pattern[:1], self._body_offset) >= 0 and self._data.find(pattern, self._body_offset) >= 0

    def _has_regular_rows(self, frame: pl.DataFrame, sentinel_columns: list[int]) -> bool:
        if len(frame) != self._line_statistics.line_count or frame[_OVERFLOW_COLUMN].null_count() < len(frame):
            return False
        if any(
            not frame[str(column)].str.contains(_NUMBER_PREFIX_PATTERN).all(ignore_nulls=False)
            for column in sentinel_columns
        ):
            return False
        if self._layout.separator != " " and not self._line_statistics.has_empty_last_cell:
            return True
        return not self._contains_bytes(b'"') and bool(
            (self._record_index.field_counts == self._layout.column_count).all()
        )

    @cached_property
    def _normalized_csv(self) -> NormalizedCsv:
        resources.reserve_memory(len(self._data) * resources.MEMORY_PER_BYTE)
        return normalize_quotes(self._data[self._body_offset :], self._layout.separator)

    @property
    def _has_normalized_quotes(self) -> bool:
        return self._normalized_csv.is_changed

    @cached_property
    def _record_index(self) -> _RecordIndex:
        data = self._normalized_csv.data if self._contains_bytes(b'"') else memoryview(self._data)[self._body_offset :]
        characters, separator = np.frombuffer(data, np.uint8), ord(self._layout.separator)
        chunks = []
        for start in range(0, len(characters), _BLOCK_BYTES):
            block = characters[start : start + _BLOCK_BYTES]
            chunks.append(block[(block == separator) | (block == ord("\n")) | (block == ord('"'))])
        if len(characters) and characters[-1] != ord("\n"):
            chunks.append(np.frombuffer(b"\n", np.uint8))
        delimiters = np.concatenate(chunks) if chunks else characters
        is_quote = delimiters == ord('"')
        is_line_end = (delimiters == ord("\n"))[~is_quote]
        line_field_counts = np.diff(np.flatnonzero(is_line_end), prepend=-1)
        if not is_quote.any():
            return _RecordIndex(line_field_counts, np.arange(len(line_field_counts) + 1), line_field_counts)
        is_unquoted = ~np.logical_xor.accumulate(is_quote)[~is_quote]
        field_counts = np.diff(np.flatnonzero(is_line_end[is_unquoted]), prepend=-1)
        return _RecordIndex(field_counts, np.append(0, np.flatnonzero(is_unquoted[is_line_end]) + 1), line_field_counts)

    def _get_line_number(self, record: int) -> int:
        return self._layout.header_line_count + int(self._record_index.line_offsets[record]) + 1

    def _scan_csv(self, data: bytes, skipped_line_count: int, numeric_columns: list[int]) -> pl.LazyFrame:
        if data.startswith(COMPRESSION_SIGNATURES):  # For example, a first column named "x^2".
            data, skipped_line_count = b"\n" + data, skipped_line_count + 1
        schema: dict[str, type[pl.DataType]] = dict.fromkeys(map(str, range(self._layout.column_count)), pl.String)
        schema |= {str(x): pl.Int32 if x in self._layout.binary_columns else pl.Float64 for x in numeric_columns}
        # The overflow column is non-null in rows that have more fields than the header. As booleans it needs almost no
        # memory, and any other value in it causes the retry as text.
        schema[_OVERFLOW_COLUMN] = pl.Boolean if numeric_columns else pl.String
        return pl.scan_csv(
            data,
            has_header=False,
            separator=self._layout.separator,
            skip_lines=skipped_line_count,
            schema=schema,
            missing_columns="insert",
            truncate_ragged_lines=True,
            raise_if_empty=False,
            decimal_comma=self._layout.separator == ";",
        )

    def _parse_records(
        self, data: bytes, skipped_line_count: int, numeric_columns: list[int], text_columns: list[int]
    ) -> pl.DataFrame | None:
        """Parse the columns, retrying `numeric_columns` as text. Return None if invalid quoting prevents both."""
        try:
            frame = (
                self._scan_csv(data, skipped_line_count, numeric_columns)
                .select(*map(str, numeric_columns + text_columns), _OVERFLOW_COLUMN)
                .collect()
            )
            if not self._may_have_thousands_separator(frame, numeric_columns):
                return frame
        except pl.exceptions.PolarsError:
            pass
        if not numeric_columns:
            return None
        return self._parse_records(data, skipped_line_count, [], numeric_columns + text_columns)

    def _parse_repaired_records(self, numeric_columns: list[int], text_columns: list[int]) -> pl.DataFrame | None:
        """Parse the records with their quotes repaired, whatever the field count of the first.

        polars 2 raises if the first record has more fields than `schema`, even with `truncate_ragged_lines`, and
        polars 1 lacks `extra_columns`. An empty record is therefore prepended, and its row dropped.
        """
        empty_record = f"{self._layout.separator * self._layout.column_count}\n".encode()
        frame = self._parse_records(empty_record + self._normalized_csv.data, 0, numeric_columns, text_columns)
        return None if frame is None else frame.slice(1)

    def _may_have_thousands_separator(self, frame: pl.DataFrame, numeric_columns: list[int]) -> bool:
        """Return whether a value such as "1.234" in a semicolon-separated file could be 1234.

        The column must then be parsed as text, to infer its separators from all values.
        """
        if self._layout.separator != ";" or not numeric_columns or b"." not in self._data:
            return False
        magnitude = pl.col(map(str, numeric_columns)).abs()
        is_ambiguous = magnitude.is_between(1, 1000) & (magnitude == magnitude.round(3))
        return any(frame.lazy().select(is_ambiguous.any()).collect().row(0))

    def _validate_records(
        self, frame: pl.DataFrame | None, requested_columns: list[int], sentinel_columns: list[int]
    ) -> pl.DataFrame:
        """Check that each record is one row of `frame` with no shifted fields, and restore literal quotes."""
        field_counts, column_count = self._record_index.field_counts, self._layout.column_count
        if frame is None or len(frame) != len(field_counts):
            self._raise_unclosed_quote_error()
        frame = frame.cast({_OVERFLOW_COLUMN: pl.String})
        is_blank = frame.select(pl.all_horizontal(_build_blank_expressions(frame))).to_series().to_numpy()
        if self._contains_bytes(b'"'):
            if (
                self._normalized_csv.unclosed_quote_line is not None
                and ((field_counts != column_count) & ~(is_blank & (field_counts == 1))).any()
            ):
                self._raise_unclosed_quote_error()
            self._check_multiline_fields(frame, requested_columns)
            frame = self._restore_literal_quotes(frame, requested_columns)

        # Trailing empty fields are padding if most rows have them. Otherwise they indicate an unquoted separator.
        modal_field_count = int(np.bincount(field_counts[~is_blank], minlength=1).argmax())
        max_field_count = (
            column_count
            if self._layout.may_have_decimal_commas and sentinel_columns
            else max(column_count, modal_field_count)
        )
        has_overflow = frame.select(~is_blank_cell(pl.col(_OVERFLOW_COLUMN))).to_series().to_numpy()
        is_long = has_overflow | ((field_counts > max_field_count) & ~is_blank)
        self._reject_invalid_records(
            is_long,
            "This row has more fields than the header's {column_count}. Quote any field that contains {separator!q}.",
        )

        is_short = (field_counts < column_count) & ~is_blank
        if sentinel_columns:  # A row may omit trailing text fields, but not a numeric field.
            is_number = frame[str(sentinel_columns[0])].str.contains(_NUMBER_PREFIX_PATTERN).fill_null(False)
            is_short &= ~is_number.to_numpy() & (field_counts > max(1, *requested_columns))
        elif self._layout.separator == " ":  # A space-separated row cannot represent an empty field.
            is_short &= field_counts <= max(requested_columns)
        else:
            return frame
        self._reject_invalid_records(
            is_short,
            "This row has fewer fields than the header's {column_count}. Write an empty field for a missing value.",
        )
        return frame

    def _check_multiline_fields(self, frame: pl.DataFrame, requested_columns: list[int]) -> None:
        """Reject a record in which several lines are complete rows: two unmatched quotes have merged them."""
        records = self._record_index
        if len(records.field_counts) == len(records.line_field_counts):
            return
        lines = np.flatnonzero(records.line_field_counts >= self._layout.column_count)
        record_by_line = np.repeat(np.arange(len(records.field_counts)), np.diff(records.line_offsets))
        lines = lines[np.bincount(record_by_line[lines], minlength=1)[record_by_line[lines]] > 1]
        if not len(lines):
            return
        text = split_lines(self._normalized_csv.data).gather(lines)
        matches_row = (
            text.str.contains(self._build_row_pattern(frame, requested_columns)) & text.str.contains(r"\d")
        ).to_numpy()
        if (has_multiple_rows := np.bincount(record_by_line[lines[matches_row]], minlength=1) > 1).any():
            record = int(has_multiple_rows.argmax())
            self._raise_unclosed_quote_error(self._get_line_number(record), self._get_line_number(record + 1) - 1)

    def _build_row_pattern(self, frame: pl.DataFrame, requested_columns: list[int]) -> str:
        """Build a regex for a line with numbers in the numeric columns and known values in the label columns."""
        decimal_marks = "." if self._layout.separator == "," else ".,"
        number_pattern = rf"[-+−<>]?[\d{decimal_marks}]*\d(?:e[-+]?\d+)?%?"
        field_patterns = [".*"] * min(self._layout.column_count, _MAX_PATTERN_COLUMN_COUNT)
        for column in range(len(field_patterns)):
            if column in self._layout.numeric_columns:
                alternatives = [number_pattern]
            elif column in requested_columns and len(labels := frame[str(column)].drop_nulls().unique()) <= 2:
                alternatives = [pl.escape_regex(str(value)[:50]) for value in labels]
            else:
                continue
            field_patterns[column] = (
                f' *"?(?:{"|".join([*alternatives, *map(pl.escape_regex, MISSING_NUMBER_TOKENS)])})"? *'
            )
        suffix = ".*" if self._layout.column_count > _MAX_PATTERN_COLUMN_COUNT else ""
        return f"(?i)^{pl.escape_regex(self._layout.separator).join(field_patterns)}{suffix}$"

    def _restore_literal_quotes(self, frame: pl.DataFrame, requested_columns: list[int]) -> pl.DataFrame:
        if not self._has_normalized_quotes:
            return frame
        text_column_names = [str(column) for column in requested_columns if frame.schema[str(column)] == pl.String]
        for name in text_column_names:
            if (is_unclosed := frame[name].str.starts_with(LITERAL_QUOTE_PLACEHOLDER)).any():
                self._raise_unclosed_quote_error(self._get_line_number(is_unclosed.arg_true()[0]))
        return frame.with_columns(
            pl.col(text_column_names).str.replace_all(LITERAL_QUOTE_PLACEHOLDER, '"', literal=True)
        )

    def _raise_unclosed_quote_error(self, line: int | None = None, last_line: int | None = None) -> NoReturn:
        if line is None and self._normalized_csv.unclosed_quote_line:
            line = self._layout.header_line_count + self._normalized_csv.unclosed_quote_line
        detail = join_messages(
            [
                "A quoted field is not closed.",
                Message("It would include the rows up to {last_line}.", last_line=last_line) if last_line else "",
                'Quote the whole field, and write each " inside it as "".',
            ]
        )
        raise TaurocError("unreadable_body", details=[ErrorDetail(detail, row=line)])

    def _reject_invalid_records(self, is_invalid: Bools, template: str) -> None:
        if is_invalid.any():
            message = Message(template, column_count=self._layout.column_count, separator=self._layout.separator)
            line = self._get_line_number(int(is_invalid.argmax()))
            raise TaurocError("invalid_input", details=[ErrorDetail(message, row=line)])

    def _find_non_blank_rows(self, frame: pl.DataFrame, is_regular: bool) -> pl.Series | None:
        """Return the indices of the rows with a value in any column, or None if no row is blank."""
        if any(not column.has_nulls() and column.dtype != pl.String for column in frame):
            return None
        frame = frame.drop(_OVERFLOW_COLUMN)
        is_blank = frame.select(pl.all_horizontal(_build_blank_expressions(frame))).to_series()
        if not is_blank.any():
            return None
        if frame.width < self._layout.column_count:  # Columns that were not loaded may have values.
            lines = split_lines(self._data[self._body_offset :] if is_regular else self._normalized_csv.data)
            rows = is_blank.arg_true()
            candidate_lines = lines.gather(rows if is_regular else self._record_index.line_offsets[rows.to_numpy()])
            is_blank = is_blank.scatter(rows, candidate_lines.str.strip_chars(f'{self._layout.separator} \t"') == "")
        return (~is_blank).arg_true()


def _build_blank_expressions(frame: pl.DataFrame) -> list[pl.Expr]:
    return [
        is_blank_cell(pl.col(name)) if dtype == pl.String else pl.col(name).is_null()
        for name, dtype in frame.schema.items()
    ]

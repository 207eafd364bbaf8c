"""The exception type and the error locations that HTTP, the command line and Python share."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from tauroc_schemas.message import Message, OptionFormatter, format_message, format_value, join_messages

MAX_ERROR_DETAIL_COUNT = 10

# Errors that concern the request or the server, not the evaluation that was being read.
TRANSIENT_ERROR_CODES = ("busy", "client_gone", "storage_unavailable")

# code: (HTTP status, title)
ERROR_CODES = {
    "unreadable_body": (400, "The input cannot be parsed"),
    "incomplete_body": (400, "The request body is incomplete"),
    "bad_request": (400, "The request is malformed"),
    "unauthorized": (401, "An API key is required"),
    "read_only_key": (403, "The API key is read-only"),
    "cross_origin": (403, "Cross-origin requests are not allowed"),
    "unknown_host": (403, "The host name is not allowed"),
    "not_found": (404, "Not found"),
    "method_not_allowed": (405, "Method not allowed"),
    "upload_timeout": (408, "The upload timed out"),
    "gate_failed": (409, "The evaluation failed the gate"),
    "limit_exceeded": (413, "A limit is exceeded"),
    "url_too_long": (414, "The URL is too long"),
    "unsupported_encoding": (415, "The content encoding is not supported"),
    "invalid_input": (422, "The input is not valid"),
    "invalid_labels": (422, "The labels are not two known classes"),
    "missing_values": (422, "Values are missing"),
    "unclear_columns": (422, "The column mapping is ambiguous"),
    "not_probabilities": (422, "The scores are not probabilities"),
    "unknown_evaluation": (422, "An evaluation in the request does not exist"),
    "cannot_pair": (422, "The models cannot be paired"),
    "cannot_merge": (422, "The evaluations cannot be merged"),
    "idempotency_mismatch": (422, "The idempotency key was used with a different request"),
    "headers_too_large": (431, "The headers are too large"),
    "client_gone": (499, "The client disconnected"),
    "internal_error": (500, "Internal error"),
    "busy": (503, "The server is busy"),
    "storage_unavailable": (503, "The database is unavailable"),
}

JsonPath = tuple[str | int, ...]


@dataclass(frozen=True)
class ErrorDetail:
    """One validation error, located by a JSON path, a parameter name, or a row and column of a file."""

    detail: str
    path: JsonPath = ()
    parameter: str | None = None
    row: int | None = None
    column: str | None = None

    @property
    def pointer(self) -> str:
        return "".join("/" + escape_pointer_token(str(part)[:80]) for part in self.path)

    @property
    def message(self) -> str:
        """The location followed by `detail`, as an argument for `format_message`."""
        parts = [
            self.parameter or self.pointer.removeprefix("/"),
            f"row {self.row}" if self.row else "",
            f"column {format_value(self.column)}" if self.column else "",
        ]
        location = ", ".join(filter(None, parts))
        return Message("{location}: {detail}", location=location, detail=self.detail) if location else self.detail

    def __str__(self) -> str:
        return str(self.message)

    def to_dict(self) -> dict[str, str | int]:
        locations = {"pointer": self.pointer, "parameter": self.parameter, "row": self.row, "column": self.column}
        return {name: location for name, location in locations.items() if location} | {"detail": str(self.detail)}


class TaurocError(ValueError):
    """Raised when a request is invalid or cannot be evaluated.

    Attributes
    ----------
    code : str
        Stable identifier of the kind of error, such as ``"invalid_labels"``.
    hint : str
        Explanation that applies to the whole request. It may be empty.
    details : list of ErrorDetail
        At most 10 errors, each with its location in the request.
    comparison : Comparison or None
        With the code ``"gate_failed"``, the comparison that the evaluation failed.
    """

    comparison: Any = None

    def __init__(self, code: str, hint: str = "", details: Iterable[ErrorDetail] = ()) -> None:
        self.code = code
        self.hint = hint
        self.details = list(details)[:MAX_ERROR_DETAIL_COUNT]
        super().__init__(code, hint, self.details)

    @property
    def message(self) -> Message:
        """The first detail followed by `hint`, as an argument for `format_message`."""
        return join_messages([self.details[0].message if self.details else "", self.hint])

    def format_options(self, format_option: OptionFormatter) -> "TaurocError":
        """Return a copy whose texts spell the option names as another interface does."""
        details = [replace(detail, detail=format_message(detail.detail, format_option)) for detail in self.details]
        return TaurocError(self.code, format_message(self.hint, format_option), details)

    def __str__(self) -> str:
        return str(self.message)  # A plain `str`, because msgspec does not encode subclasses.


class SettingError(Exception):
    """A configuration error that prevents startup. The message is one line and contains no secret."""


def create_field_error(location: str | JsonPath, detail: str, code: str = "invalid_input") -> TaurocError:
    """Create an error for the option or field at `location`, which is a name or a JSON path."""
    return TaurocError(code, details=[ErrorDetail(detail, (location,) if isinstance(location, str) else location)])


def escape_pointer_token(name: object) -> str:
    """Escape `name` as a reference token of a JSON pointer (RFC 6901)."""
    return str(name).replace("~", "~0").replace("/", "~1")


def unescape_pointer_token(token: str) -> str:
    return token.replace("~1", "/").replace("~0", "~")


@dataclass(frozen=True)
class ErrorLocationMapper:
    """Converts error paths to the locations that the user wrote: a query parameter, a flag, or a cell of a file.

    Errors are always raised with their path in the JSON form of the request. Only this class converts them.
    """

    parameters: Mapping[str, str] = field(default_factory=dict)  # field name -> parameter or flag
    columns: Mapping[JsonPath, str] = field(default_factory=dict)  # array path -> column name
    get_row_number: Callable[[int], int | None] = lambda _: None  # array index -> row number in the file

    @contextmanager
    def map_error_locations(self) -> Iterator[None]:
        try:
            yield
        except TaurocError as error:
            error.details[:] = map(self._map_location, error.details)
            raise

    def _map_location(self, detail: ErrorDetail) -> ErrorDetail:
        for path, column in self.columns.items():
            if detail.path[: len(path)] == path:
                indices = detail.path[len(path) :]
                row = self.get_row_number(int(indices[0])) if indices else None
                return replace(detail, path=(), row=row, column=column)
        if detail.path and (parameter := self.parameters.get(str(detail.path[0]))):
            return replace(detail, path=(), parameter=parameter[:80])
        return detail

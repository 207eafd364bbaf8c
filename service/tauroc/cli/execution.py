"""Shared by the commands: flags for the API's options, local and remote execution, and progress bars."""

import io
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tauroc.runtime import progress
from tauroc.server.settings import Settings
from tauroc_schemas import limits
from tauroc_schemas.errors import ErrorLocationMapper, TaurocError
from tauroc_schemas.fields import (
    BooleanField,
    ChoiceField,
    Field,
    FloatField,
    IntegerField,
    ListField,
    MappingField,
    OptionalCountField,
    add_description,
)
from tauroc_schemas.message import Message, format_flag_option, format_message
from tauroc_schemas.metadata_fields import MetadataField, TimestampField
from tauroc_schemas.option_rules import DEFERRABLE_OPTIONS, EFFECT_RULES, enables_gate, reject_empty_values
from tauroc_schemas.options import OutputOptions
from tauroc_schemas.validation import convert_validation_errors

if TYPE_CHECKING:
    from tauroc.client import Client
    from tauroc.client.connection import Connection, ServerResponse
    from tauroc.data.ingestion import IngestedRequest
    from tauroc_schemas.requests import UploadSchemas

CommandFunction = Callable[..., None]
_EXIT_GATE_FAILED = 1
_REQUEST_HEADERS = {"X-Requested-With": "tauroc-cli"}  # The server then names flags in its errors.
_ERASE_LAST_LINE = "\x1b[A\x1b[2K"


@contextmanager
def show_progress_bar() -> Iterator[None]:
    """Show a progress bar for the current task if standard error is a terminal."""
    with ExitStack() as bar_stack:

        def start_progress_bar(task: str, step_count: int) -> progress.ProgressCallback:
            bar_stack.close()
            bar_stack.callback(click.echo, _ERASE_LAST_LINE, nl=False, err=True)
            return bar_stack.enter_context(click.progressbar(length=step_count, label=task, file=sys.stderr)).update

        with progress.install_progress_listener(start_progress_bar if sys.stderr and sys.stderr.isatty() else None):
            yield


class _TopicOption(click.Option):
    def __init__(self, *arguments: Any, topic: str | None, **attributes: Any) -> None:
        super().__init__(*arguments, **attributes)
        self.topic = topic


class TopicCommand(click.Command):
    """A command whose --help has one section per topic of its options."""

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        records_by_topic = defaultdict(list)
        for parameter in self.get_params(context):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context)):
                records_by_topic[getattr(parameter, "topic", None)].append(record)
        for topic in sorted(records_by_topic, key=lambda topic: (topic is None, topic == "Output")):
            with formatter.section(topic or "Other options"):
                formatter.write_dl(records_by_topic[topic])


def add_option_flags(
    formats: tuple[str, ...], *field_groups: Mapping[str, Field], excluded_name: str = ""
) -> Callable[[CommandFunction], CommandFunction]:
    """Add --server and one flag per field. Values remain strings here; the API's schemas validate them."""
    fields: dict[str, Field] = {}
    if formats:
        fields["format"] = add_description(ChoiceField("Format", *formats), "Output format. Default: text.")
        fields["format"].metadata = {**fields["format"].metadata, "topic": "Output"}
    if "html" in formats:  # The commands that print an evaluation or a comparison.
        fields |= OutputOptions.get_fields("fields")
    if "svg" in formats:
        fields |= OutputOptions.get_fields("curve")
    for field_group in field_groups:
        fields |= field_group
    fields.pop(excluded_name, None)

    def add_flags(command: CommandFunction) -> CommandFunction:
        for name, field in reversed(fields.items()):
            flag = click.option(
                format_flag_option(name, None),
                cls=_TopicOption,
                topic=field.metadata.get("topic"),
                metavar=_format_metavar(field),
                **({"is_flag": False, "flag_value": "true"} if name == "dry_run" else {}),
                multiple=isinstance(field, ListField | MappingField),
                help=field.metadata["description"],
            )
            command = flag(command)
        server_help = "Server URL. Default: TAUROC_SERVER. The API key is read from TAUROC_API_KEY."
        return click.option("--server", metavar="URL", envvar="TAUROC_SERVER", help=server_help)(command)

    return add_flags


def add_file_argument(*, required: bool = True) -> Callable[[CommandFunction], CommandFunction]:
    return click.argument("file", type=click.Path(allow_dash=True, path_type=Path), required=required)


def get_explicit_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the flags that were set to parameters, and reject empty values."""
    explicit_flags = {name: value for name, value in flags.items() if value not in (None, ())}
    parameters = {
        name: value[0] if isinstance(value, tuple) and len(value) == 1 else value
        for name, value in explicit_flags.items()
    }
    with map_errors_to_flags(flags), convert_validation_errors():
        reject_empty_values(parameters)
    return parameters


def map_errors_to_flags(flags: Mapping[str, Any]) -> AbstractContextManager[None]:
    """Report the location of a `TaurocError` as a flag name."""
    return ErrorLocationMapper(
        parameters={name: format_flag_option(name, None) for name in (*flags, "server")}
    ).map_error_locations()


@contextmanager
def open_local_request(file: Path, flags: Mapping[str, Any], schemas: "UploadSchemas") -> Iterator["IngestedRequest"]:
    """Read a request for local evaluation. The context enforces the configured limits and shows progress."""
    from tauroc.readers import read_directory, read_request

    with (
        map_errors_to_flags(flags),
        limits.enforce_limits(Settings.from_environment(os.environ).limits),
        show_progress_bar(),
    ):
        if file.is_dir():
            request = read_directory(file, get_explicit_flags(flags), schemas)
        else:
            with click.open_file(file, "rb") as input_file:
                request = read_request(input_file.read(), get_explicit_flags(flags), schemas)
        defaults = {"format": get_default_format(request.output_options.fields)}
        yield replace(request, output_options=request.output_options.merge_with_stored(defaults))


def get_default_format(fields: Sequence[str] | None) -> str:
    return "json" if fields and any(fields) else "text"


def print_result(content: str | bytes, *, passed: bool | None) -> None:
    click.echo(content, nl=False)
    if passed is False:
        sys.exit(_EXIT_GATE_FAILED)


def _format_metavar(field: Field) -> str:
    if isinstance(field, ListField):
        return f"{_format_metavar(field.inner)},..."
    if isinstance(field, MetadataField):
        return "KEY=VALUE,..."
    if isinstance(field, TimestampField):
        return "TIME"
    if isinstance(field, MappingField):
        return "NAME=NUMBER,..."
    if isinstance(field, ChoiceField):
        return "|".join(field.choices)
    if isinstance(field, BooleanField):
        return "true|false"
    return "NUMBER" if isinstance(field, FloatField | IntegerField | OptionalCountField) else "TEXT"


def require_server_url(server: str | None) -> str:
    if server is None:
        raise click.UsageError("This command requires a server. Pass --server URL, or set TAUROC_SERVER.")
    return server


def create_client(server: str | None) -> "Client":
    from tauroc.client import Client

    return Client(require_server_url(server), headers=_REQUEST_HEADERS)


def create_connection(server: str | None) -> "Connection":
    from tauroc.client.connection import Connection

    return Connection(require_server_url(server), headers=_REQUEST_HEADERS)


def run_remote_command(server: str | None, method: str, path: str, flags: Mapping[str, Any], body: bytes = b"") -> None:
    """Print the server's response, and exit with status 1 if its gate failed."""
    response = send_request(server, method, path, flags, body)
    print_result(response.content, passed=response.passed)


def send_request(server: str | None, method: str, path: str, flags: Mapping[str, Any], body: bytes) -> "ServerResponse":
    with map_errors_to_flags(flags):
        connection, parameters = create_connection(server), get_explicit_flags(flags)
        response = connection.call_api(
            method, path, {"format": get_default_format(flags.get("fields"))} | parameters, body
        )
    if response.passed is None and enables_gate(parameters):
        message = Message("{host} did not return the Tauroc-Passed header. Upgrade the server.", host=connection.host)
        raise TaurocError("unreachable", message)
    return response


def evaluate_before_storing(server: str | None, flags: Mapping[str, Any], body: bytes) -> "ServerResponse":
    """Send the request of `tauroc store` to /v1/evaluate, to obtain the gate's outcome without storing anything.

    That route rejects an option without effect, such as `seed` without `bootstrap`, which may be stored for later
    requests. Such a flag is omitted only once the server rejects it, because `body` may hold the option that it needs.
    """
    storage_names = ("name", "tags", "metadata", "observed_at", "fields")  # `fields` may name one of them, or `id`.
    flags = {name: value for name, value in flags.items() if name not in storage_names}
    options_by_message = {
        format_message(rule.message, format_flag_option): rule.option
        for rule in EFFECT_RULES
        if rule.option in DEFERRABLE_OPTIONS
    }
    while True:
        try:
            return send_request(server, "POST", "evaluate", flags, body)
        except TaurocError as error:
            option = options_by_message.get(error.details[0].detail) if error.details else None
            if option is None or flags.pop(option, None) is None:
                raise


def read_upload_bytes(file: Path | None) -> bytes:
    """Read `file` as a request body. A directory of Parquet files is converted to one Arrow stream."""
    if file is None:
        return b""
    if not file.is_dir():
        with click.open_file(file, "rb") as input_file:
            return input_file.read()  # type: ignore[no-any-return]
    import polars as pl

    from tauroc.readers.formats.parquet import open_parquet_directory

    table, stream = open_parquet_directory(file), io.BytesIO()
    columns = table.read_columns([], list(range(len(table.column_names)))).series
    pl.DataFrame({table.column_names[index]: column for index, column in columns.items()}).write_ipc_stream(stream)
    return stream.getvalue()

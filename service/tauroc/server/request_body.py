"""Receive a request's body and parameters.

A body is received completely or rejected. It needs no reservation, because it is in a bounded pool or on disk.
"""

import io
import socket
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

from flask import request
from gunicorn.http.errors import ParseException
from werkzeug.datastructures import MultiDict
from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.formparser import MultiPartParser

from tauroc.runtime import resources
from tauroc.server import sockets
from tauroc.server.memory_budget import compute_upload_bytes
from tauroc.server.settings import Settings
from tauroc_schemas import limits
from tauroc_schemas.errors import TaurocError
from tauroc_schemas.message import Message

_UNPOOLED_BODY_BYTES = _DRAIN_CHUNK_BYTES = 2**16
_DISK_POOL_BODY_COUNT = 4
_DRAIN_SECONDS = 10
_MULTIPART_BUFFER_BYTES = 2**20
_BODY_SIZE_DESCRIPTION = "bytes in the body"
_SUPPORTED_ENCODINGS = ("", "identity", "gzip", "x-gzip")


@dataclass
class RequestBody:
    """A body in `chunks`, or in `file` if it does not fit in the memory pool."""

    size: int = 0
    chunks: list[bytes] = field(default_factory=list)
    file: IO[bytes] | None = None

    def read(self) -> bytes:
        resources.reserve_memory(self.size * resources.MEMORY_PER_BYTE)
        if self.file is None:
            self.chunks = [b"".join(self.chunks)]  # One copy, whereas a growing buffer is copied at each reallocation.
            return self.chunks[0]
        self.file.seek(0)
        return self.file.read()


class _BytePool:
    def __init__(self, size: int) -> None:
        self._available_bytes, self._lock = size, threading.Lock()

    def acquire_bytes(self, byte_count: int, exit_stack: ExitStack) -> bool:
        """The bytes are released when `exit_stack` closes."""
        with self._lock:
            if byte_count > self._available_bytes:
                return False
            self._available_bytes -= byte_count
        exit_stack.callback(self._release_bytes, byte_count)
        return True

    def _release_bytes(self, byte_count: int) -> None:
        with self._lock:
            self._available_bytes += byte_count


class BodyReceiver:
    """Buffers one worker's request bodies, in memory while the pool allows and then on disk."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._memory_pool = _BytePool(compute_upload_bytes(settings))
        self._disk_pool = _BytePool(settings.limits.max_body_bytes * _DISK_POOL_BODY_COUNT)

    @contextmanager
    def receive_body(self) -> Iterator[RequestBody]:
        content_length, encoding = request.content_length, request.headers.get("Content-Encoding", "")
        if encoding.strip().lower() not in _SUPPORTED_ENCODINGS:
            message = Message("Content-Encoding must be gzip or identity, got {encoding!q}.", encoding=encoding)
            raise TaurocError("unsupported_encoding", message)
        limits.check_limit("max_body_bytes", content_length or 0, _BODY_SIZE_DESCRIPTION)
        with ExitStack() as exit_stack:
            body = RequestBody()
            for chunk in self._read_chunks():
                limits.check_limit("max_body_bytes", body.size + len(chunk), _BODY_SIZE_DESCRIPTION)
                try:
                    self._append_chunk(body, chunk, exit_stack)
                except OSError:
                    raise TaurocError("busy", "The server's upload buffers are full. Retry in a few seconds.") from None
            if content_length is not None and body.size != content_length:
                message = Message(
                    "Content-Length is {expected:,}, but the body has {received:,} bytes. Send the request again.",
                    expected=content_length,
                    received=body.size,
                )
                raise TaurocError("incomplete_body", message)
            yield body

    def _append_chunk(self, body: RequestBody, chunk: bytes, exit_stack: ExitStack) -> None:
        body.size += len(chunk)
        body.chunks.append(chunk)
        if body.file is None:
            if body.size <= _UNPOOLED_BODY_BYTES or self._memory_pool.acquire_bytes(len(chunk), exit_stack):
                return
            exit_stack.close()
            body.file = exit_stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        if not self._disk_pool.acquire_bytes(sum(map(len, body.chunks)), exit_stack):
            raise OSError
        body.file.writelines(body.chunks)
        body.file.flush()
        body.chunks.clear()

    def _read_chunks(self) -> Iterator[bytes]:
        # The raw stream ends at the end of the body only if the WSGI server says so. Otherwise Werkzeug limits it.
        stream = request.input_stream if request.environ.get("wsgi.input_terminated") else request.stream
        client = sockets.get_client_socket(request.environ)
        monitor, timed_out = sockets.TransferRateMonitor(self._settings), threading.Event()

        def abort_read(connection: socket.socket) -> None:
            timed_out.set()
            sockets.shut_down_reads(connection)

        while True:
            chunk_size = monitor.chunk_size
            try:
                with monitor.apply_chunk_timeout(partial(abort_read, client)) if client else nullcontext():
                    chunk = stream.read(chunk_size)
            except BlockingIOError:  # SO_RCVTIMEO, which `worker` sets
                timed_out.set()
            except (OSError, ParseException):
                if not timed_out.is_set():
                    detail = "The chunked body is truncated or malformed. Send the request again."
                    raise TaurocError("incomplete_body", detail) from None
            if timed_out.is_set():
                message = Message(
                    "The upload stalled, or fell behind {rate:,} bytes per second, for {timeout:g} seconds "
                    "(TAUROC_UPLOAD_TIMEOUT). Send the request again.",
                    rate=self._settings.min_upload_rate,
                    timeout=self._settings.upload_timeout,
                )
                raise TaurocError("upload_timeout", message)
            monitor.transferred_bytes += len(chunk)
            yield chunk
            if len(chunk) < chunk_size:
                return


def drain_request_body(environ: Mapping[str, Any]) -> None:
    """Discard the rest of the body after an early response. Many clients read the response only after sending it."""
    if (client := sockets.get_client_socket(environ)) is None:
        return
    with suppress(OSError, ParseException), sockets.apply_read_timeout(client, _DRAIN_SECONDS):
        deadline = time.monotonic() + _DRAIN_SECONDS
        while time.monotonic() < deadline and environ["wsgi.input"].read(_DRAIN_CHUNK_BYTES):
            pass


def get_request_parameters(*forms: "MultiDict[str, str]") -> dict[str, str | list[str]]:
    """Return the unvalidated query parameters and form fields. A name with several distinct values has a list."""
    if not request.query_string.isascii():
        detail = "The query string has non-ASCII characters. Percent-encode them, as curl's --url-query does."
        raise TaurocError("bad_request", detail)
    parameters = request.args.copy() if request.query_string else MultiDict()
    for form in filter(None, forms):
        parameters.update(form)
    return {name: values if len(set(values)) > 1 else values[0] for name, values in parameters.lists()}


def parse_multipart_body(data: bytes) -> tuple[bytes, "MultiDict[str, str]"]:
    """Return the part `file` and the form fields of a multipart body. Any other body is returned unchanged."""
    if request.mimetype != "multipart/form-data":
        return data, MultiDict()
    resources.reserve_memory(len(data))
    parser = MultiPartParser(
        lambda *_, **__: io.BytesIO(),
        max_form_memory_size=4 * _MULTIPART_BUFFER_BYTES,
        max_form_parts=200,
        buffer_size=_MULTIPART_BUFFER_BYTES,
    )
    hint = "Send the data as one part called file: curl -F file=@FILE"
    try:
        form, files = parser.parse(io.BytesIO(data), request.mimetype_params.get("boundary", "").encode(), len(data))
    except (ValueError, LookupError, RequestEntityTooLarge):
        message = Message("The multipart body is malformed or truncated. {hint}", hint=hint)
        raise TaurocError("unreadable_body", message) from None
    if [name for name, _ in files.items(multi=True)] != ["file"]:
        raise TaurocError("invalid_input", hint)
    return files["file"].read(), form

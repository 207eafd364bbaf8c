"""PostgreSQL engine with client-side and server-side timeouts, compatible with transaction pooling."""

import os
import socket
from functools import partial
from typing import Any

import psycopg
import sqlalchemy as sa

from tauroc.runtime.timeouts import TimeoutScheduler

_CONNECT_TIMEOUT_SECONDS = 3
_LOCK_TIMEOUT_SECONDS = 5
# The settings are transaction-local, because PgBouncer reuses the connection for other clients.
_SET_TIMEOUTS_SQL = "SELECT set_config('statement_timeout', %s, true), set_config('lock_timeout', %s, true)"
_timeout_scheduler = TimeoutScheduler()


def create_postgres_engine(url: sa.URL, timeout: float | None, **pool_options: Any) -> sa.Engine:
    defaults = {"connect_timeout": _CONNECT_TIMEOUT_SECONDS, "tcp_user_timeout": 15_000, "client_encoding": "utf8"}
    if "PGTARGETSESSIONATTRS" not in os.environ:
        defaults["target_session_attrs"] = "read-write"  # libpq's default accepts a standby, where every write fails
    connect_args: dict[str, Any] = {name: value for name, value in defaults.items() if name not in url.query}
    connect_args["prepare_threshold"] = None  # A prepared statement exists on only one pooled server connection.
    engine = sa.create_engine(url, connect_args=connect_args, pool_pre_ping=timeout is None, **pool_options)
    if timeout is None:
        sa.event.listen(engine, "begin", set_lock_timeout)
    else:
        _install_timeouts(engine, timeout)
    return engine


def set_lock_timeout(connection: sa.Connection, seconds: float = _LOCK_TIMEOUT_SECONDS) -> None:
    """Set `lock_timeout` for the current transaction. A statement that waits for a lock blocks all later ones."""
    connection.exec_driver_sql("SELECT set_config('lock_timeout', %s, true)", (f"{seconds * 1000:.0f}",))


def _install_timeouts(engine: sa.Engine, timeout: float) -> None:
    """Set server-side timeouts for locked tables, and client-side timeouts for an unresponsive server."""

    def set_client_timeout(connection: Any, seconds: float) -> None:
        _timeout_scheduler.set_timeout(connection, seconds, partial(_shut_down_connection, connection))

    @sa.event.listens_for(engine, "connect", insert=True)
    def handle_connect(connection: Any, *_: Any) -> None:
        set_client_timeout(connection, timeout)

    @sa.event.listens_for(engine, "checkout")
    def handle_checkout(connection: Any, *_: Any) -> None:
        set_client_timeout(connection, _CONNECT_TIMEOUT_SECONDS)
        try:
            connection.execute(
                _SET_TIMEOUTS_SQL,
                [f"{seconds * 1000:.0f}" for seconds in (timeout, min(timeout, _LOCK_TIMEOUT_SECONDS))],
            )
        except psycopg.Error as error:
            raise sa.exc.DisconnectionError from error  # The pool retries with a new connection.
        set_client_timeout(connection, timeout)

    @sa.event.listens_for(engine, "before_cursor_execute")
    def handle_statement(_connection: Any, cursor: Any, *_: Any) -> None:
        set_client_timeout(cursor.connection, timeout + 1)

    for event in ("checkin", "close"):
        sa.event.listen(engine, event, lambda connection, *_: _timeout_scheduler.cancel_timeout(connection))


def _shut_down_connection(connection: Any) -> None:
    if not connection.closed:
        with socket.socket(fileno=os.dup(connection.fileno())) as duplicate_socket:
            duplicate_socket.shutdown(socket.SHUT_RDWR)

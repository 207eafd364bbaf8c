"""Input limits per request. The server and the command line enforce them; the Python API has none."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from tauroc_schemas.errors import TaurocError
from tauroc_schemas.message import Message

MAX_PAGE_SIZE = 1000


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 512 * 2**20
    max_rows: int = 20_000_000
    max_values: int = 100_000_000
    max_json_depth: int = 32
    max_models: int = 100
    max_classes: int = 2_000
    max_groups: int = 10_000
    max_name_length: int = 200
    max_tags: int = 50
    max_cut_points: int = 50
    max_conditions: int = 50
    max_list_items: int = 10_000
    max_bootstrap_work: int = 5_000_000_000


_active_limits: ContextVar[Limits | None] = ContextVar("limits", default=None)


@contextmanager
def enforce_limits(limits: Limits) -> Iterator[None]:
    """Apply `limits` in the current context until the block exits."""
    token = _active_limits.set(limits)
    try:
        yield
    finally:
        _active_limits.reset(token)


def get_limit(name: str) -> float:
    """Return the active value of the `Limits` field `name`, or infinity if no limits are enforced."""
    limits = _active_limits.get()
    return float(getattr(limits, name)) if limits else float("inf")


def check_limit(name: str, amount: float, unit: str) -> None:
    """Raise `TaurocError` with code ``limit_exceeded`` if `amount` exceeds the limit `name`. `unit` is plural."""
    if amount > (limit := get_limit(name)):
        message = Message(
            "Too many {unit}: {amount:,.0f} exceeds the limit of {limit:,.0f} (TAUROC_{variable}).",
            unit=unit,
            amount=amount,
            limit=limit,
            variable=name.upper(),
        )
        raise TaurocError("limit_exceeded", message)

"""Partial results: validate the paths in the option `fields` against a result type, and select those members."""

from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from difflib import get_close_matches
from functools import cache, lru_cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import orjson

from tauroc.results.base import serialize_json
from tauroc_schemas.errors import TaurocError, create_field_error
from tauroc_schemas.message import Message
from tauroc_schemas.metrics import METRICS
from tauroc_schemas.validation import suggest_name

# The selection within each selected member. None selects the whole member.
_Selection = dict[str, "_Selection | None"]


class PartialResult(dict[str, Any]):
    """The JSON members that `fields` selected. Each is both a key and an attribute: ``result.best_f1.threshold``."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            template = "{name!q} is not in {@fields}. The selected members are {names!l}."
            raise AttributeError(Message(template, name=name, names=list(self)))
        return self[name]

    @classmethod
    def from_dict(cls, members: Mapping[str, Any]) -> "PartialResult":
        """Convert a JSON object, with the objects that it contains."""
        return cls({name: _convert_objects(value) for name, value in members.items()})

    def to_dict(self) -> dict[str, Any]:
        """Convert to the JSON object that the HTTP API returns."""
        return orjson.loads(serialize_json(self))  # type: ignore[no-any-return]


def _convert_objects(value: Any) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return list(map(_convert_objects, value))
    return PartialResult.from_dict(value) if isinstance(value, dict) else value


def select_fields(result: Any, fields: Sequence[str]) -> Any:
    """Select the members at the paths in `fields`, with `warnings` and a gate's `passed`. No path selects `result`."""
    if not fields:
        return result
    members = _select_members(result, _parse_paths(result.__class__, tuple(fields)))
    for name in ("passed", "warnings"):
        if (value := getattr(result, name, None)) is not None:
            members[name] = value
    return members


def _select_members(value: Any, selection: _Selection | None) -> Any:
    if selection is None or value is None:
        return value
    if isinstance(value, list):
        return [_select_members(item, selection) for item in value]
    members = value if isinstance(value, dict) else vars(value)
    return {name: _select_members(members.get(name), nested) for name, nested in selection.items()}


@lru_cache(maxsize=64)
def _parse_paths(result_type: type, paths: tuple[str, ...]) -> _Selection:
    """Paths are checked against types and not values, so that a request that is valid for one sample is for all."""
    selection: _Selection = {}
    for path in paths:
        *parent_names, last_name = names = path.split(".")
        _check_path(result_type, names)
        parent: _Selection | None = selection
        for name in parent_names:
            parent = None if parent is None else parent.setdefault(name, {})
        if parent is not None:
            parent[last_name] = None
    return selection


def _check_path(result_type: type, names: list[str]) -> None:
    member_types = _get_member_types(result_type)
    for depth, name in enumerate(names):
        if name not in member_types:
            raise _create_unknown_member_error(names, depth, member_types)
        member_type = member_types[name]
        if get_origin(member_type) is dict:
            value_type = get_args(member_type)[1]
            member_types = dict.fromkeys(_list_keys(name, member_types) or names[depth + 1 :], _unwrap_type(value_type))
        else:
            member_types = _get_member_types(member_type)


def _list_keys(mapping_name: str, sibling_types: Mapping[str, Any]) -> list[str]:
    """List the possible keys of a mapping. There are none for one whose keys come from the user, such as `metadata`."""
    estimate_names = [name for name, sibling_type in sibling_types.items() if sibling_type is float]
    keys = {"intervals": estimate_names, "group_summary": METRICS, "mcnemar": ("sensitivity", "specificity")}
    return list(keys.get(mapping_name, ()))


@cache
def _get_member_types(owner_type: Any) -> dict[str, Any]:
    hints = get_type_hints(owner_type) if is_dataclass(owner_type) else {}
    return {name: _unwrap_type(hint) for name, hint in hints.items() if not name.startswith("_")}


def _unwrap_type(hint: Any) -> Any:
    """Return `X` for ``X | None`` and ``list[X]``, since a path passes through both."""
    return _unwrap_type(get_args(hint)[0]) if get_origin(hint) in (Union, UnionType, list) else hint


def _create_unknown_member_error(names: list[str], depth: int, member_types: Mapping[str, Any]) -> TaurocError:
    parents, name = names[:depth], names[depth]
    nested_paths = [f"{key}.{name}" for key, hint in member_types.items() if name in _get_member_types(hint)]
    close_names = get_close_matches(name[:50], member_types, n=1)
    if suggestion := next(filter(None, (suggest_name(name, member_types), *nested_paths, *close_names)), None):
        hint = Message("Did you mean {path!q}?", path=".".join([*parents, suggestion]))
    elif member_types:
        hint = Message("Expected one of: {names}.", names=", ".join(member_types))
    else:
        hint = Message("{parent!q} has no members.", parent=".".join(parents))
    return create_field_error("fields", Message("The result has no {path!q}. {hint}", path=".".join(names), hint=hint))

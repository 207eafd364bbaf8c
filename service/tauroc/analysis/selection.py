"""Translate the option `fields` into the members of a result that must be computed."""

from collections.abc import Sequence
from functools import lru_cache

from tauroc.results import RankedModel
from tauroc_schemas.copying import replace_attributes
from tauroc_schemas.options import EvaluationOptions

_RESULT_LISTS = ("models", "classes")  # These members hold binary results.
_JSON_MEMBERS = ("micro", *(name for name in RankedModel.__dataclass_fields__ if not name.startswith("_")))
_WHOLE_RESULT_PATHS = ("*", "methods", "warnings")  # The last two describe every other member.
# What the conditions of `require` are read from.
_GATE_INPUTS = ("at_threshold", "chosen")
# A comparison or a multiclass result may read any member, except these.
_DETAILS = ("best_f1", "roc", "pr", "calibration", "decision_curve", "binormal", "strata", "methods", "micro")
_NESTED_INPUTS = tuple(name for name in _JSON_MEMBERS if name not in _DETAILS)


def restrict_to_fields(options: EvaluationOptions, fields: Sequence[str], *, is_nested: bool) -> EvaluationOptions:
    """Set `selected_paths`. `is_nested` is true for the options of the models or classes within a larger result."""
    if not fields:
        return options
    inputs = _NESTED_INPUTS if is_nested else _GATE_INPUTS if options.require else ()
    return replace_attributes(options, selected_paths=_expand_paths(tuple(fields), inputs))


@lru_cache(maxsize=64)
def _expand_paths(fields: tuple[str, ...], inputs: tuple[str, ...]) -> frozenset[str]:
    paths = [[name for name in field.split(".") if name not in _RESULT_LISTS] or ["*"] for field in fields]
    if any(path[0] in _WHOLE_RESULT_PATHS for path in paths):
        inputs = _JSON_MEMBERS
    paths += [[name] for name in inputs]
    return frozenset(".".join([*path, "*"][:length]) for path in paths for length in (1, 2))

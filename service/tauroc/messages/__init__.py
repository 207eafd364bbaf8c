"""The wording of warnings, conclusions and methods paragraphs, and the list formatting that they share.

`tauroc.analysis` decides what applies, and this package formats it as `Message` objects. Nothing parses that text.
"""

from collections.abc import Iterable, Mapping, Sequence

from tauroc_schemas.message import Message, format_value, join_messages

_MAX_LIST_ITEM_COUNT = 5


def format_list(items: Sequence[str], conjunction: str = "and") -> str:
    """Format one or more items as ``a, b and c``. A list of over five items ends in ``and 2 others``."""
    if len(items) == 1:
        return items[0]
    if len(items) > _MAX_LIST_ITEM_COUNT:
        listed_count = _MAX_LIST_ITEM_COUNT - 1
        items = [*items[:listed_count], Message("{count:,} others", count=len(items) - listed_count)]
    return join_messages([join_messages(items[:-1], ", "), conjunction, items[-1]])


def format_names(names: Iterable[object], conjunction: str = "and") -> str:
    """Format model names, class labels or group names as ``"a" and "b"``."""
    return format_list([format_value(name) for name in names], conjunction)


def format_pairs(pairs: Iterable[tuple[str, str]]) -> str:
    """Format pairs of model names as ``"a" vs "b" and "a" vs "c"``."""
    return format_list([Message("{a!q} vs {b!q}", a=a, b=b) for a, b in pairs])


def format_model_counts(counts: Mapping[str, int]) -> str:
    """Format a count per model name as ``3 for "a" and 5 for "b"``."""
    return format_list([Message("{count:,} for {name!q}", count=count, name=name) for name, count in counts.items()])

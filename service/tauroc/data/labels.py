"""Normalization of labels, and resolution of the positive class."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tauroc_schemas.array_fields import MISSING_CODE, Categorical
from tauroc_schemas.errors import ErrorDetail, TaurocError, create_field_error
from tauroc_schemas.fields import Label
from tauroc_schemas.message import Message, format_values, join_messages
from tauroc_schemas.options import LabelOptions

# The label pairs that need no `positive_label`. True and False equal 1 and 0.
_POSITIVE_BY_NEGATIVE_LABEL: dict[Label, Label] = {0: 1, -1: 1, "no": "yes", "negative": "positive"}
_LABELS_BY_KEYWORD: dict[str, Label] = {"true": True, "false": False} | {
    keyword: keyword for keyword in ("yes", "no", "positive", "negative")
}
_MAX_SPELLING_COUNT, _MAX_OTHER_LABEL_COUNT = 1000, 100_000
_EXTRA_LABELS_HINT = Message(
    "To evaluate one class, set {@positive_label} and either {@other_labels:negative}, or {@other_labels:drop} with "
    "{@negative_label}. To evaluate all classes, provide one column of scores per class, or pass a model's predicted "
    'classes as "predictions".'
)
EXTRA_EVENTS_HINT = Message(
    "With follow-up times, the label must say whether the event was observed. Competing risks are not supported, and "
    "treating a competing event as censored, with {@other_labels:negative}, overestimates the incidence."
)


def normalize_label(value: Any) -> Label | None:
    """Return the canonical form of a label, or None if it is missing: " 1.0" becomes 1 and "TRUE" becomes True."""
    if isinstance(value, str):
        text = value.strip()
        if not text or text.lower() in _LABELS_BY_KEYWORD:
            return _LABELS_BY_KEYWORD.get(text.lower())
        try:
            value = int(text) if text.isdecimal() and len(text) < 19 else float(text)
        except ValueError:
            return text
        if not math.isfinite(value) or "_" in text:
            return text
    if value is None or isinstance(value, bool):
        return value
    if value != value:
        return None
    if not -(2**63) < value < 2**63:
        return str(value)  # JSON serializers are limited to 64-bit integers.
    return int(value) if value == int(value) else float(value)


def get_label_key(label: Any) -> Any:
    """Return a case-insensitive comparison key that is equal for all spellings of a label."""
    label = normalize_label(label)
    return label.casefold() if isinstance(label, str) else label


def encode_binary_labels(labels: Categorical, *, has_times: bool = False) -> Categorical:
    """Merge the spellings of each label. Raises ``invalid_labels`` if there are more than two classes."""
    classes: dict[Any, Label] = {}
    codes = []
    for value in labels.categories[:_MAX_SPELLING_COUNT]:
        if (label := normalize_label(value)) is not None:
            classes.setdefault(get_label_key(label), label)
        codes.append(MISSING_CODE if label is None else list(classes).index(get_label_key(label)))
        if len(classes) > 20:
            break
    if len(classes) > 2 or len(codes) < len(labels.categories):
        hint = EXTRA_EVENTS_HINT if has_times else _EXTRA_LABELS_HINT
        raise _create_class_count_error(labels, codes, list(classes.values()), hint)
    merged = labels.remap_codes(codes, list(classes.values()))
    return Categorical(merged.codes.astype(np.int8, copy=False), merged.categories)


def collapse_other_labels(
    labels: Categorical, positive_label: Label | None, label_options: LabelOptions
) -> tuple[Categorical, Any]:
    """Map every label except `positive_label` to the negative class.

    Also returns the mask of the rows that ``other_labels="drop"`` excludes, or None if there are none.
    """
    negative_label = label_options.negative_label
    if (label_options.other_labels == "drop") != (negative_label is not None):
        message = Message("{@negative_label} and {@other_labels:drop} require each other. Set both or neither.")
        raise create_field_error("negative_label", message)
    if positive_label is None:
        message = Message("{@other_labels:{value}} requires {@positive_label}.", value=label_options.other_labels)
        raise create_field_error("positive_label", message, "invalid_labels")
    if len(labels.categories) > _MAX_OTHER_LABEL_COUNT:
        message = Message(
            "Expected at most {max_count:,} distinct labels, but received {count:,}. Check that labels and scores are "
            "not swapped.",
            max_count=_MAX_OTHER_LABEL_COUNT,
            count=len(labels.categories),
        )
        raise create_field_error("labels", message, "invalid_labels")
    keys = [get_label_key(value) for value in labels.categories]
    for option, label in (("positive_label", positive_label), ("negative_label", negative_label)):
        if label is not None and (
            get_label_key(label) not in keys or get_label_key(positive_label) == get_label_key(negative_label)
        ):
            message = Message(
                "{@positive_label} and {@negative_label} must be different values from the labels {labels}, but "
                "{option!o} is {label!q}.",
                labels=format_values(labels.categories),
                option=option,
                label=label,
            )
            raise create_field_error(option, message, "invalid_labels")
    negative_class = (
        f"not {normalize_label(positive_label)}"
        if negative_label is None
        else labels.categories[keys.index(get_label_key(negative_label))]
    )
    codes = [MISSING_CODE if key is None else int(key == get_label_key(positive_label)) for key in keys]
    is_other = np.array(
        [key not in (None, get_label_key(positive_label), get_label_key(negative_label)) for key in keys] + [False]
    )
    is_dropped = is_other.take(labels.codes) if negative_label is not None and is_other.any() else None
    return labels.remap_codes(
        codes, [negative_class, labels.categories[keys.index(get_label_key(positive_label))]]
    ), is_dropped


def _create_class_count_error(
    labels: Categorical, codes: list[int], classes: list[Label], hint: Message
) -> TaurocError:
    if len(codes) < len(labels.categories):
        message = Message(
            "Expected two classes, but there are many: {labels!l} and more. Check that labels and scores are not "
            "swapped.",
            labels=classes[:5],
        )
        return create_field_error("labels", join_messages([message, hint]), "invalid_labels")
    row_codes = labels.remap_codes(codes, classes).codes
    # The erroneous label is more likely to be the least frequent one than the last one to occur.
    rarest_code = int(np.bincount(row_codes[row_codes >= 0], minlength=len(classes)).argmin())
    detail = ErrorDetail(
        Message("Unexpected label {label!q}.", label=classes[rarest_code]),
        ("labels", int((row_codes == rarest_code).argmax())),
    )
    message = Message("Expected two classes, but the labels are {labels!l}.", labels=classes)
    return TaurocError("invalid_labels", join_messages([message, hint]), [detail])


def resolve_positive_label(classes: Sequence[Label], requested_label: Label | None) -> Label:
    """Validate `requested_label`, or infer the positive label. With one class, it need not be in `classes`."""
    keys = [get_label_key(label) for label in classes]
    if requested_label is not None:
        if get_label_key(requested_label) in keys:
            return classes[keys.index(get_label_key(requested_label))]
        if len(classes) == 2:
            message = Message("{label!q} is not one of the labels: {labels!l}.", label=requested_label, labels=classes)
            raise create_field_error("positive_label", message, "invalid_labels")
        return normalize_label(requested_label)  # type: ignore[return-value]
    for negative, positive in _POSITIVE_BY_NEGATIVE_LABEL.items():
        if set(keys) <= {negative, positive}:
            if positive in keys:
                return classes[keys.index(positive)]
            return True if classes and classes[0] is False else positive
    message = Message(
        "The positive class cannot be inferred from the labels {labels!l}. Set {@positive_label}.", labels=classes
    )
    raise create_field_error("positive_label", message, "invalid_labels")


def is_negative_label(label: Label) -> bool:
    return get_label_key(label) in _POSITIVE_BY_NEGATIVE_LABEL


def is_positive_label(label: Label) -> bool:
    return get_label_key(label) in _POSITIVE_BY_NEGATIVE_LABEL.values()


def is_column_name_for_label(name: str, label: Label) -> bool:
    """Whether `name` is `label` or has it as a suffix, as in "p_1". The labels 1, yes and positive are equivalent."""
    suffixes = [name, *(name[separator.end() :] for separator in re.finditer(r"[_. ]", name))]
    return any(
        get_label_key(suffix) == get_label_key(label) or (is_positive_label(suffix) and is_positive_label(label))
        for suffix in suffixes
    )

"""Formatting of numbers, names and sample descriptions, and text width measurement, for all report formats."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from tauroc.report.escaping import escape_unprintable
from tauroc.results import ClassesResult, Comparison, Interval, Leaderboard, Point, Result
from tauroc_schemas.metrics import METRICS, SUMMARY_METRIC_NAMES

MISSING_VALUE_TEXT = "–"
_ROUNDING_TOLERANCE = 1e-14  # A sum of normalized weights can differ from 1 by this much.
_NARROW_CHARACTERS, _WIDE_CHARACTERS = " .,:;!|'()[]ijlrtfI-", "mwMW@%…"
_METRIC_SYNONYMS = {"recall": "sensitivity", "precision": "PPV"}


def capitalize_first_letter(text: str) -> str:
    return text[0].upper() + text[1:]


def format_metric_label(name: str) -> str:
    """Format a registered metric's display name as a row label, with its synonym in diagnostic testing."""
    label = capitalize_first_letter(METRICS[name].display_name)
    return f"{label} ({_METRIC_SYNONYMS[name]})" if name in _METRIC_SYNONYMS else label


SUMMARY_METRIC_LABELS = {name: format_metric_label(name) for name in SUMMARY_METRIC_NAMES}
SUMMARY_METRIC_ABBREVIATIONS = SUMMARY_METRIC_LABELS | {"average_precision": "AP"}
RATE_LABELS = {
    name: format_metric_label(name)
    for name, metric in METRICS.items()
    if name in Point.__annotations__ and metric.greater_is_better  # An error rate is the complement of another row.
} | {"lr_positive": "LR+", "lr_negative": "LR−", "diagnostic_odds_ratio": "Diagnostic odds ratio"}


def format_number(value: float | None) -> str:
    if value is None:
        return MISSING_VALUE_TEXT
    if math.isinf(value):
        return "∞"
    if value and not 0.001 <= abs(value) < 1000:
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.2e}"
    return format_decimal(value, 4) if abs(value) < 10 else f"{value:.2f}"


def format_decimal(value: float, decimals: int, upper_bound: float = 1) -> str:
    """Format `value` with `decimals` decimals, or more if it would otherwise round to 0 or `upper_bound`."""
    bound_distance = min(abs(value), abs(upper_bound - abs(value)))
    if _ROUNDING_TOLERANCE * upper_bound < bound_distance < 10**-decimals:
        decimals = math.ceil(-math.log10(bound_distance))
    return f"{value:.{decimals}f}"


def add_prevalence_suffix(name: str, prevalence: float | None) -> str:
    return f"{name} at prevalence {prevalence:g}" if prevalence else name


def add_horizon_suffix(name: str, horizon: float | None) -> str:
    return name if horizon is None else f"{name} at time {horizon:.15g}"


def format_count(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}" if value >= 1 else f"{value:.3g}"


def format_outcome(passed: bool) -> str:
    return "Passed" if passed else "Failed"


def format_verdict(verdict: str | None) -> str:
    return (verdict or "").replace("_", " ")


def format_p_value(value: float | None) -> str:
    return "< 1e-300" if value == 0 else format_number(value)


def format_interval(interval: Interval | None) -> str:
    return f"{format_number(interval.low)} to {format_number(interval.high)}" if interval else ""


def format_metric_value(estimates: Any, name: str) -> str:
    """Format the attribute `name`. A ratio that is None is infinite if its upper confidence limit is infinite."""
    value, interval = getattr(estimates, name), estimates.intervals.get(name)
    return format_number(math.inf if value is None and interval and math.isinf(interval.high) else value)


def format_metric_with_interval(estimates: Any, name: str) -> str:
    interval = estimates.intervals.get(name)
    return (
        f"{format_metric_value(estimates, name)} ({format_interval(interval)})"
        if interval
        else format_metric_value(estimates, name)
    )


def format_confidence_level(interval: Interval) -> str:
    return f"{interval.level * 100:.6g}% CI"


def format_first_confidence_level(intervals: "Iterable[Interval | None]") -> str:
    return next((format_confidence_level(interval) for interval in intervals if interval), "")


def format_label(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else "(none)" if value is None else escape_unprintable(value)


def format_decision_rule(threshold: float | None, direction: str) -> str:
    """Format the rule with `threshold` at full precision, so that it reproduces the counts when used as input."""
    return (
        "" if threshold is None else f"score {'≤' if direction == 'lower' else '≥'} {str(threshold).removesuffix('.0')}"
    )


def get_display_name(result: Result | ClassesResult) -> str | None:
    """Return the class label, or else the model name, or else the name of the score column."""
    if hasattr(result, "label"):
        return format_label(result.label)
    return getattr(result, "name", None) or (result.columns or {}).get("score")


def describe_subset(result: Result | ClassesResult) -> str:
    """Name the class and the group to which `result` is restricted, if any."""
    class_label = result.get_plot_data().class_label if isinstance(result, Result) else None
    labels = {"class": getattr(result, "label", class_label), "group": result.group}
    return ", ".join(f"{noun} {format_label(label)}" for noun, label in labels.items() if label is not None)


def format_subset_note(result: Result | ClassesResult) -> str:
    subset = describe_subset(result)
    return subset and f"{capitalize_first_letter(subset)}."


def format_qualified_name(result: Result | ClassesResult, default: str = "") -> str:
    """Format the name of the model, or else `default`, with the class and group to which `result` is restricted."""
    name = default if hasattr(result, "label") else get_display_name(result) or default
    subset = describe_subset(result)
    return f"{name} ({subset})" if name and subset else name or subset


def get_initial_point(result: Result) -> tuple[str, Point | None]:
    """Return the operating point at which a page opens and which a figure marks, with the name of its field."""
    points = {"chosen": result.chosen, "at_threshold": result.at_threshold, "best_f1": result.best_f1}
    return next(((name, point) for name, point in points.items() if point), ("", None))


def describe_sample(result: Result) -> str:
    return "; ".join([f"{result.n:,} cases: {_format_class_counts(result)}", *describe_sample_properties(result)])


def describe_sample_properties(result: Result) -> list[str]:
    parts = []
    if result.group is not None:
        parts.append(f"group {format_label(result.group)} only")
    if result.clusters:
        parts.append(f"in {result.clusters:,} clusters")
    if result.dropped:
        parts.append(f"{result.dropped:,} dropped as missing")
    if result.weighted:
        parts.append("weighted")
    if result.direction == "lower":
        parts.append("lower scores mean positive")
    return parts


def describe_compared_sample(comparison: Comparison) -> str:
    """Describe the cases of a comparison and their pairing."""
    cluster_count = comparison.models[0].clusters if comparison.paired else None
    cluster_column = (comparison.models[0].columns or {}).get("cluster")
    scope = (
        f" in {cluster_count:,} clusters{f' by {cluster_column}' if cluster_column else ''}" if cluster_count else ""
    )
    dropped = f", {comparison.dropped:,} dropped" if comparison.dropped else ""
    group = comparison.models[0].group
    scope += "" if group is None else f" in group {format_label(group)}"
    best_model = comparison.models[0]
    class_counts = (
        f": {_format_class_counts(best_model)}"
        if comparison.paired and best_model.n == comparison.n and comparison.kind == "binary"
        else ""
    )
    return f"{comparison.n:,} cases{scope}{dropped}{class_counts}. {comparison.pairing}"


def _format_class_counts(result: Result) -> str:
    column = escape_unprintable(get_label_column(result) or "label")
    label_text = (
        ""
        if result.positive_label is None
        else f" ({column} {'' if column == 'label' else '= '}{format_label(result.positive_label)})"
    )
    counts = f"{result.positives:,} positive{label_text}, {result.negatives:,} negative"
    return counts if result.horizon is None else f"{counts}, {result.censored:,} censored by time {result.horizon:.15g}"


def is_group_mean(result: Leaderboard | Result | ClassesResult | Comparison) -> bool:
    return result.groups_as in ("folds", "random")


def format_metric_name(comparison: Comparison | Leaderboard, metric: str | None = None) -> str:
    """Name `metric`, or by default the ranking metric, as the comparison estimates it."""
    name = METRICS[metric or comparison.metric].get_display_name(comparison.kind)
    name = f"mean {name}" if is_group_mean(comparison) else name
    prevalence = comparison.common_prevalence if isinstance(comparison, Comparison) else None
    return f"{name} at prevalence {prevalence:.4g}" if prevalence else name


def format_minute(timestamp: str) -> str:
    """Shorten an ISO 8601 timestamp to its date, hour and minute."""
    return timestamp[:16].replace("T", " ")


def get_headline_metrics(result: Result) -> list[tuple[str, float | None, "Interval | None"]]:
    """Return the label, value and interval of the two metrics in the page header."""
    if result.is_two_by_two() and (point := result.at_threshold):
        labels = {"recall": "Sensitivity", "specificity": "Specificity"}
        return [(label, getattr(point, name), point.intervals[name]) for name, label in labels.items()]
    if is_group_mean(result) and (summary := result.group_summary):
        return [
            (
                add_horizon_suffix(f"Mean {METRICS[name].display_name}", result.horizon),
                summary[name].mean,
                summary[name].interval,
            )
            for name in SUMMARY_METRIC_NAMES
        ]
    return [
        (add_horizon_suffix(label, result.horizon), getattr(result, name), result.intervals[name])
        for name, label in SUMMARY_METRIC_LABELS.items()
    ]


def describe_required_sample_size(comparison: Comparison) -> str:
    """A gate's conclusion states the minimum margin instead."""
    if comparison.cases_needed is None or comparison.baseline is not None:
        return ""
    return f"About {comparison.cases_needed:,} cases give 80% power to detect the observed difference."


def get_label_column(result: Result) -> str | None:
    return (result.columns or {}).get("label")


def describe_auc(result: Result) -> str:
    if result.auc is None:
        return "The AUC is undefined, because the sample has only one class."
    relation = "lower" if result.direction == "lower" else "higher"
    percent = format_decimal(100 * result.auc, 1, 100)
    subject = "With all groups pooled, a" if is_group_mean(result) else "A"
    return (
        f"{subject} random positive scores {relation} than a random negative {percent}% of the time (ties count half)."
    )


def get_terminal_width(text: str) -> int:
    """Count the terminal columns that `text` occupies."""
    return len(text) if text.isascii() else sum(_is_full_width(c) + (not unicodedata.combining(c)) for c in text)


def estimate_text_width(text: str) -> float:
    """Estimate the width of `text` in ems of a sans-serif font. Overestimates, so that labels are not clipped."""
    return sum(
        1.05
        if _is_full_width(c) or c in _WIDE_CHARACTERS
        else 0.4
        if c in _NARROW_CHARACTERS
        else 0.78
        if c.isupper()
        else 0.63
        for c in text
    )


def wrap_to_em_width(text: str, max_width: float) -> list[str]:
    """Wrap `text` to `max_width` ems. Lines break after a space, "_" or "/", or inside a word that is too long."""
    lines = [""]
    for word in re.findall(r"[^ _/]*[ _/]?", text):
        for fragment in [word] if estimate_text_width(word.rstrip()) <= max_width else word:
            if lines[-1] and estimate_text_width(lines[-1] + fragment.rstrip()) > max_width:
                lines.append("")
            lines[-1] += fragment
    return lines


def _is_full_width(character: str) -> bool:
    return unicodedata.east_asian_width(character) in "WF"

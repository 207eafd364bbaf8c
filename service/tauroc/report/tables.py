"""The main tables of a report, as rows of formatted text that the text and HTML renderers share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tauroc.report import formatting
from tauroc.report.escaping import escape_unprintable
from tauroc.report.formatting import format_count, format_interval, format_number, get_terminal_width
from tauroc.results import (
    ChosenPoint,
    ClassesResult,
    Comparison,
    Group,
    Omnibus,
    Page,
    Plan,
    Point,
    Requirement,
    Result,
    SearchedPoint,
)
from tauroc_schemas.array_conversion import FloatArray
from tauroc_schemas.metrics import METRICS

MAX_DISPLAYED_GROUP_COUNT = 200
_MAX_SIDE_BY_SIDE_MODEL_COUNT = 5
_OBJECTIVE_LABELS = {
    "fbeta": formatting.format_metric_label("fbeta"),
    "expected_cost": "Expected cost per case",
    "lift": "Lift",
}
_PREVALENCE_ADJUSTED_METRICS = ("precision", "npv", "expected_cost")


@dataclass(frozen=True)
class TextTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    key_column_count: int = 1  # The number of leading columns that identify a row.
    has_text_columns: bool = False  # Whether all columns are left-aligned, and not only the first.
    is_splittable: bool = False  # Whether text may move the columns beyond its line width to a further table.
    has_model_rows: bool = False  # Whether a page shows a few rows side by side, as columns.

    @classmethod
    def from_columns(cls, title: str, columns: Mapping[str, Sequence[str]]) -> "TextTable":
        """Create a table of the columns that have a non-empty cell."""
        nonempty_columns = {heading: column for heading, column in columns.items() if any(column)}
        return cls(title, list(nonempty_columns), list(zip(*nonempty_columns.values(), strict=True)))

    def transpose_model_rows(self) -> "TextTable":
        if not self.has_model_rows or len(self.rows) > _MAX_SIDE_BY_SIDE_MODEL_COUNT:
            return self
        header, *rows = zip(self.header, *self.rows, strict=True)
        return TextTable(self.title, header, rows)

    @property
    def min_pixel_width(self) -> int:
        """The smallest breakpoint of style.css at which the table fits.

        The header and the first column can wrap, and an interval in parentheses has a line of its own.
        """
        rows = [[max(name.split(), key=len, default="") for name in self.header]]
        rows += [[max(cell.split(" ("), key=len) for cell in row] for row in self.rows]
        first_width, *other_widths = (max(map(get_terminal_width, column)) for column in zip(*rows, strict=True))
        table_width = sum(8.2 * width + 12 for width in (min(first_width, 11), *other_widths))
        return next((limit for limit in (340, 480, 620, 760, 960) if table_width <= limit), 1120)


def _format_interval_heading(*results: Result | Point | Group) -> str:
    return formatting.format_first_confidence_level(
        interval for result in results for interval in result.intervals.values()
    )


def build_summary_table(result: Result) -> TextTable:
    rows = [
        [label, format_number(getattr(result, name)), format_interval(result.intervals.get(name))]
        for name, label in formatting.SUMMARY_METRIC_LABELS.items()
    ]
    if partial := result.partial_auc:
        rows.append(
            [
                f"Partial AUC, FPR ≤ {partial.max_fpr:g}",
                format_number(partial.raw),
                format_interval(partial.intervals.get("raw")),
            ]
        )
        rows.append(
            [
                "  standardized",
                format_number(partial.standardized),
                format_interval(partial.intervals.get("standardized")),
            ]
        )
    if result.horizon is not None:
        interval = format_interval(result.intervals.get("concordance_index"))
        rows.append(["Harrell's C", format_number(result.concordance_index), interval])
    rows += [["Gini", format_number(result.gini), ""], ["KS", format_number(result.ks), ""]]
    rows.append(["p (AUC = 0.5)", formatting.format_p_value(result.auc_p_value), ""])
    return TextTable(
        "",
        ["All groups pooled" if formatting.is_group_mean(result) else "", "", _format_interval_heading(result)],
        rows,
    )


def get_named_points(result: Result) -> dict[str, Point]:
    chosen_title = f"Chosen ({result.chosen.objective})" if result.chosen else ""
    if result.is_two_by_two() and result.at_threshold:
        return {"2×2 table": result.at_threshold}
    points = {"At threshold": result.at_threshold, chosen_title: result.chosen, "Best F1": result.best_f1}
    return {title: point for title, point in points.items() if point}


def build_confusion_table(point: Point, title: str = "") -> TextTable:
    rows = [
        ["Positive", format_count(point.tp), format_count(point.fn)],
        ["Negative", format_count(point.fp), format_count(point.tn)],
    ]
    return TextTable(title, ["", "Predicted +", "Predicted −"], rows)


def build_rates_table(point: Point) -> TextTable:
    labels = dict(formatting.RATE_LABELS)
    if isinstance(point, ChosenPoint):
        labels |= {name: label for name, label in _OBJECTIVE_LABELS.items() if getattr(point, name) is not None}
    labels |= {
        name: formatting.add_prevalence_suffix(labels[name], point.assumed_prevalence)
        for name in _PREVALENCE_ADJUSTED_METRICS
        if name in labels
    }
    header = ["", "", _format_interval_heading(point)]
    rows = [
        [label, formatting.format_metric_value(point, name), format_interval(point.intervals.get(name))]
        for name, label in labels.items()
    ]
    if isinstance(point, SearchedPoint) and point.on_new_cases:
        header.append("Optimism-corrected")
        for name, row in zip(labels, rows, strict=True):
            row.append(format_number(getattr(point.on_new_cases, name)) if hasattr(point.on_new_cases, name) else "")
        rows.append(["Threshold", format_number(point.threshold), format_interval(point.intervals["threshold"]), ""])
    if isinstance(point, ChosenPoint):
        rows.append(["Predicted positive", format_count(point.flagged), *[""] * (len(header) - 2)])
    return TextTable("", header, rows)


def build_group_means_table(result: Result | ClassesResult) -> TextTable:
    summary, labels = result.group_summary or {}, formatting.SUMMARY_METRIC_LABELS | formatting.RATE_LABELS
    labels |= {name: formatting.format_metric_label(name) for name in summary.keys() - labels.keys()}
    if isinstance(result, ClassesResult):
        labels = {
            name: formatting.capitalize_first_letter(METRICS[name].get_display_name(result.kind)) for name in summary
        }
    level = formatting.format_first_confidence_level(statistics.interval for statistics in summary.values())
    rows = [
        [
            labels[name],
            format_number(statistics.mean),
            format_interval(statistics.interval),
            format_number(statistics.sd),
            format_count(statistics.groups),
        ]
        for name, statistics in summary.items()
    ]
    group_noun = "folds" if result.groups_as == "folds" else "groups"
    return TextTable(
        f"Mean over the {group_noun} in which each metric is defined", ["", "", level, "SD", group_noun.title()], rows
    )


def build_groups_table(
    result: Result, max_row_count: int | None = None, best_f1_counts: FloatArray | None = None
) -> TextTable:
    """Tabulate the groups, with the counts of their own operating points or else with `best_f1_counts`."""
    groups, summary = (result.groups or [])[:max_row_count], result.group_summary or {}
    point = groups[0].at_threshold or (None if best_f1_counts is None else result.best_f1)
    rule = formatting.format_decision_rule(point.threshold, result.direction) if point else ""
    cell_names = ("tp", "fp", "fn", "tn") if point else ()
    if best_f1_counts is None:
        counts = [[getattr(group.at_threshold, name) for name in cell_names] for group in groups]
    else:
        counts = best_f1_counts[:max_row_count].tolist()
    rows = [
        [
            formatting.format_label(group.group),
            format_count(group.n),
            format_count(group.positives),
            format_number(group.auc),
            format_interval(group.intervals["auc"]),
            format_number(group.average_precision),
            *map(format_count, group_counts),
        ]
        for group, group_counts in zip(groups, counts, strict=True)
    ]
    for label, statistic in ((f"Mean of {summary['auc'].groups}", "mean"), ("SD", "sd")):
        auc, average_precision = (
            format_number(getattr(summary[metric], statistic)) for metric in formatting.SUMMARY_METRIC_LABELS
        )
        rows.append([label, "", "", auc, "", average_precision, *[""] * len(cell_names)])
    return TextTable(
        f"Groups, with counts at {rule}" if rule else "Groups",
        ["Group", "n", "Positives", "AUC", _format_interval_heading(*groups), "AP", *map(str.upper, cell_names)],
        rows,
    )


def build_evaluation_list_table(page: Page) -> TextTable:
    rows = [
        [summary.id, formatting.format_minute(summary.created_at)]
        + [escape_unprintable(text or "") for text in (summary.name, summary.dataset, ",".join(summary.tags))]
        + [format_count(summary.n), format_number(summary.auc), format_number(summary.average_precision)]
        for summary in page
    ]
    return TextTable("", ["Id", "Stored (UTC)", "Name", "Dataset", "Tags", "n", "AUC", "AP"], rows)


def build_plan_table(plan: Plan) -> TextTable:
    rows = [
        ["Positives", format_count(plan.positives)],
        ["Negatives", format_count(plan.negatives)],
        ["Cases", format_count(plan.n)],
    ]
    rows += [
        [label, format_number(value)]
        for label, value in (("Power", plan.power), ("Interval width", plan.width))
        if value is not None
    ]
    return TextTable("", ["", ""], rows)


def build_requirements_table(result: Result | ClassesResult, title: str = "") -> TextTable:
    rows = [
        [
            escape_unprintable(requirement.condition),
            format_number(requirement.value),
            format_number(requirement.bound),
            "met" if requirement.met else "not met",
        ]
        for requirement in result.requirements or ()
    ]
    return TextTable(title, ["Requirement", "Estimate", "Bound", "Outcome"], rows)


def format_requirements_summary(requirements: Sequence[Requirement]) -> str:
    return f"Requirements met: {sum(requirement.met for requirement in requirements)} of {len(requirements)}."


def format_omnibus_test(comparison: Comparison) -> str:
    return (
        f"Omnibus test of equality: {_format_test_result(comparison.omnibus)}"
        if comparison.omnibus and len(comparison.models) > 2 and comparison.baseline is None
        else ""
    )


def format_group_test(result: Result) -> str:
    return f"Test of equal AUC across groups: {_format_test_result(result.group_test)}" if result.group_test else ""


def _format_test_result(test: Omnibus) -> str:
    statistic = f"χ² = {format_number(test.statistic)} on {test.df} df"
    if test.statistic is not None and test.denominator_df:
        statistic = f"F = {format_number(test.statistic / test.df)} on {test.df:.1f} and {test.denominator_df:,.0f} df"
    return f"{statistic}, p = {formatting.format_p_value(test.p_value)}."

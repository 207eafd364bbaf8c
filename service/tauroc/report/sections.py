"""The content and order of each report, as blocks that the text and Markdown renderers share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import singledispatch

from tauroc.report import comparison_tables, detail_tables, formatting, multiclass_tables, tables
from tauroc.report.escaping import escape_unprintable
from tauroc.report.formatting import format_number
from tauroc.report.tables import TextTable
from tauroc.results import (
    ClassesResult,
    Comparison,
    DatasetList,
    Deletion,
    History,
    Leaderboard,
    Page,
    Plan,
    Point,
    Result,
    ResultWarning,
    SearchedPoint,
    StoredMetadata,
)

_MAX_CLASS_ROW_COUNT, _MAX_MATRIX_CLASS_COUNT = 25, 12


@dataclass(frozen=True)
class Outcome:
    """The outcome of a gate, with its explanation."""

    passed: bool
    text: str


@dataclass(frozen=True)
class Lines:
    """Lines that are not wrapped."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Warnings:
    warnings: Sequence[ResultWarning]


@dataclass(frozen=True)
class Details:
    """Secondary blocks, which Markdown collapses."""

    blocks: Sequence["Block"]


@dataclass(frozen=True)
class PointReport:
    title: str
    point: Point
    direction: str


# A string is a paragraph. Every line starts with tauroc's own words, so a user's text cannot start a Markdown block.
Block = str | TextTable | Outcome | Lines | Warnings | Details


@singledispatch
def build_blocks(result: object) -> Iterator[Block]:
    """Yield the blocks of the report of `result`. A renderer omits an empty paragraph and a table without rows."""
    raise TypeError(f"{type(result).__name__} has no report.")


@build_blocks.register
def _build_plan_blocks(plan: Plan) -> Iterator[Block]:
    yield tables.build_plan_table(plan)
    yield plan.methods


@build_blocks.register
def _build_page_blocks(page: Page) -> Iterator[Block]:
    yield tables.build_evaluation_list_table(page) if page.items else "No evaluations match."


@build_blocks.register
def _build_point_blocks(report: PointReport) -> Iterator[Block]:
    rule = formatting.format_decision_rule(report.point.threshold, report.direction)
    yield tables.build_confusion_table(report.point, ": ".join(filter(None, [report.title, rule])))
    yield tables.build_rates_table(report.point)


def _build_heading_blocks(result: Result | ClassesResult, sample_description: str) -> Iterator[Block]:
    """A stored evaluation starts with its id, which scripts read. The outcomes of its gates precede all the rest."""
    lines = []
    if isinstance(result, StoredMetadata):
        lines.append("  ".join(filter(None, [result.id, result.name, result.dataset, *result.tags])))
        if result.promotion:
            yield from (Lines(lines), Outcome(True, result.promotion.conclusion))
            lines = []
    if requirements := result.requirements:
        yield Lines(lines)
        yield Outcome(bool(result.passed), tables.format_requirements_summary(requirements))
        yield tables.build_requirements_table(result)
        lines = []
    lines.append(sample_description)
    if result.columns:
        lines.append("Columns: " + ", ".join(f"{role}={name}" for role, name in result.columns.items()))
    yield Lines(lines)


@build_blocks.register
def _build_multiclass_blocks(result: ClassesResult) -> Iterator[Block]:
    yield from _build_heading_blocks(result, multiclass_tables.describe_multiclass_sample(result))
    yield from multiclass_tables.build_class_averages_tables(result)
    yield multiclass_tables.build_classes_table(result, _MAX_CLASS_ROW_COUNT)
    yield multiclass_tables.build_class_groups_table(result)
    confusion = multiclass_tables.build_multiclass_confusion_table(result, _MAX_MATRIX_CLASS_COUNT)
    yield Details([confusion or "", f"Methods: {result.methods}"])
    yield Warnings(result.warnings)


@build_blocks.register
def _build_result_blocks(result: Result) -> Iterator[Block]:
    yield from _build_heading_blocks(result, formatting.describe_sample(result))
    if formatting.is_group_mean(result):
        yield tables.build_group_means_table(result)
    if not result.is_two_by_two():
        yield tables.build_summary_table(result)
    points = tables.get_named_points(result)
    for title, point in points.items():
        if point is result.best_f1 and len(points) > 1:
            yield Lines([_format_best_f1(result.best_f1, result.direction)])
        else:
            yield from build_blocks(PointReport(title, point, result.direction))
    if result.groups:
        yield tables.build_groups_table(result)
        yield tables.format_group_test(result)
    yield Details([*detail_tables.build_result_analysis_tables(result), f"Methods: {result.methods}"])
    yield Warnings(
        [warning for warning in result.warnings if not (result.is_two_by_two() and warning.code == "hard_predictions")]
    )


def _format_best_f1(point: SearchedPoint, direction: str) -> str:
    rule = "" if point.threshold is None else f" at {formatting.format_decision_rule(point.threshold, direction)}"
    precision = formatting.add_prevalence_suffix(
        f"precision {format_number(point.precision)}", point.assumed_prevalence
    )
    corrected = f"; optimism-corrected F1 {format_number(point.on_new_cases.f1)}" if point.on_new_cases else ""
    return f"Best F1: {format_number(point.f1)}{rule} ({precision}, recall {format_number(point.recall)}){corrected}"


@build_blocks.register
def _build_comparison_blocks(comparison: Comparison) -> Iterator[Block]:
    sample, ranking = formatting.describe_compared_sample(comparison), comparison_tables.build_ranking_table(comparison)
    details: list[Block] = [*comparison_tables.build_detail_tables(comparison), f"Methods: {comparison.methods}"]
    if comparison.passed is not None:
        yield Outcome(comparison.passed, comparison.conclusion)
    if comparison.baseline is not None:
        yield from comparison_tables.build_gate_tables(comparison)
        yield Warnings(comparison.warnings)
        yield sample
        yield Details([ranking, *details])
        return
    yield sample
    yield ranking
    yield from comparison_tables.build_test_tables(comparison)
    yield tables.format_omnibus_test(comparison)
    yield Details(details)
    yield Warnings(comparison.warnings)
    yield formatting.describe_required_sample_size(comparison)
    if comparison.passed is None:
        yield comparison.conclusion


@build_blocks.register
def _build_leaderboard_blocks(leaderboard: Leaderboard) -> Iterator[Block]:
    yield leaderboard.conclusion
    yield comparison_tables.build_leaderboard_table(leaderboard)
    yield comparison_tables.build_exclusions_table(leaderboard)
    if leaderboard.methods:
        yield Details([f"Methods: {leaderboard.methods}"])


@build_blocks.register
def _build_dataset_blocks(datasets: DatasetList) -> Iterator[Block]:
    rows = [
        [escape_unprintable(item.name), f"{item.evaluation_count:,}", formatting.format_minute(item.last_observed_at)]
        for item in datasets.items
    ]
    yield TextTable("", ["Dataset", "Evaluations", "Last observed (UTC)"], rows) if rows else "There are no datasets."


@build_blocks.register
def _build_history_blocks(history: History) -> Iterator[Block]:
    if not (items := history.items):
        yield "No evaluations match."
        return
    intervals = [item.metric_interval for item in items]
    columns = {
        "Observed (UTC)": [formatting.format_minute(item.observed_at) for item in items],
        "Name": [escape_unprintable(item.name or item.id) for item in items],
        "n": [formatting.format_count(item.n) for item in items],
        "Horizon": ["" if item.horizon is None else f"{item.horizon:g}" for item in items],
        formatting.format_metric_label(history.metric): [formatting.format_number(item.metric_value) for item in items],
        formatting.format_first_confidence_level(intervals): list(map(formatting.format_interval, intervals)),
        "Verdict": [
            "baseline" if item.id == history.baseline else formatting.format_verdict(item.verdict) for item in items
        ],
    }
    yield TextTable.from_columns("", columns)
    yield from (f"Evaluation {item.name or item.id}: {item.reason}" for item in items if item.reason)


@build_blocks.register
def _build_deletion_blocks(deletion: Deletion) -> Iterator[Block]:
    delete, skip = ("Would delete", "skip") if deletion.dry_run else ("Deleted", "skipped")
    yield f"{delete} {deletion.deleted:,} evaluation(s) and {skip} {deletion.skipped:,} with tags."

"""The options and schemas of the requests that carry no data: lists of stored evaluations and the study plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from marshmallow import ValidationError, fields, post_load, validates_schema

from tauroc_schemas.fields import (
    BooleanField,
    ChoiceField,
    FloatField,
    IntegerField,
    ListField,
    TextField,
    add_description,
)
from tauroc_schemas.limits import MAX_PAGE_SIZE
from tauroc_schemas.message import Message
from tauroc_schemas.metadata_fields import MetadataField, TimestampField
from tauroc_schemas.metrics import SUMMARY_METRIC_NAMES
from tauroc_schemas.option_rules import (
    PLAN_RULES,
    check_rules,
    get_terms,
)
from tauroc_schemas.option_set import OptionSet, declare_option
from tauroc_schemas.options import (
    GROUPING_OPTIONS,
    REPORT_OPTIONS,
    THRESHOLD_CRITERION_OPTIONS,
    ComparisonOptions,
    EvaluationOptions,
    IntervalMethod,
    ProportionInterval,
    declare_proportion_interval,
)
from tauroc_schemas.validation import StrictSchema

SORT_KEYS = ("created_at", "observed_at", *SUMMARY_METRIC_NAMES, "name")
_SORT_ORDERS = [sign + key for key in SORT_KEYS for sign in ("", "-")]
FILTER_NAMES = ("name", "dataset", "tag", "metadata", "since", "until")


@dataclass(frozen=True, kw_only=True)
class ListOptions(OptionSet):
    name: str | None = declare_option(None, TextField(), "Only evaluations with this name.", topic="Filters")
    dataset: str | None = declare_option(None, TextField(), "Only evaluations of this dataset.")
    tag: Sequence[str] = declare_option(
        (), ListField(TextField(), "max_tags"), "Only evaluations with all of these tags."
    )
    metadata: Mapping[str, str] | None = declare_option(
        None, MetadataField(), "Only evaluations with all of these keys and values: team=fraud,run=7."
    )
    since: str | None = declare_option(None, TimestampField(), "Only evaluations observed at or after this time.")
    until: str | None = declare_option(None, TimestampField(), "Only evaluations observed before this time.")
    sort: str = declare_option(
        "-created_at", ChoiceField("Sort", *_SORT_ORDERS), "The order, with - for descending.", topic="Output"
    )
    limit: int = declare_option(50, IntegerField(1, MAX_PAGE_SIZE), "Items per page.")
    cursor: str | None = declare_option(None, fields.String(), "The next_cursor of the previous page.")
    unsplit_tag: str | None = None  # text with commas may be a list of tags, or one tag that holds commas
    substring_filters: frozenset[str] = frozenset()  # the filters that match a substring, case-insensitively

    @property
    def tag_sets(self) -> list[Sequence[str]]:
        """Alternative sets of tags. An evaluation matches if it has every tag of one set."""
        return [self.tag] if self.unsplit_tag is None else [self.tag, [self.unsplit_tag]]


def build_list_options(values: Mapping[str, Any], raw_values: Mapping[str, Any]) -> ListOptions:
    """Collect the list's options from the validated `values` of any schema that has some of them."""
    options, text = ListOptions.from_values(values), raw_values.get("tag")
    if isinstance(text, str) and "," in text and text.isprintable():
        return replace(options, unsplit_tag=text)
    return options


class ListSchema(StrictSchema):
    @post_load(pass_original=True)
    def build_options(self, values: Mapping[str, Any], original: Mapping[str, Any], **_: Any) -> ListOptions:
        return build_list_options(values, original)


LIST_SCHEMA = ListSchema.from_dict(dict(ListOptions.get_fields()), name="Listing")()

# The command line imports these fields at startup, so they are apart from their schemas, which import NumPy.
_DATASET_FIELD = add_description(
    TextField(required=True, metadata={"topic": "Filters"}), "The dataset of the evaluations."
)
_FILTER_FIELDS = ListOptions.get_fields(*FILTER_NAMES) | {"dataset": _DATASET_FIELD}
LEADERBOARD_FIELDS = {
    **_FILTER_FIELDS,
    **ComparisonOptions.get_fields("metric"),
    **EvaluationOptions.get_fields("threshold", *THRESHOLD_CRITERION_OPTIONS, "prevalence", "positive_label"),
    **EvaluationOptions.get_fields(
        "horizon", "group", *GROUPING_OPTIONS, "confidence_level", "interval", "proportion_interval"
    ),
}
HISTORY_FIELDS = _FILTER_FIELDS | {
    name: field
    for name, field in (ComparisonOptions.get_fields() | EvaluationOptions.get_fields()).items()
    if name not in (*REPORT_OPTIONS, "thresholds", "lower_models", "alternative")
}
DELETION_FIELDS = _FILTER_FIELDS | {
    "until": add_description(TimestampField(required=True), "Only evaluations observed before this time."),
    "dry_run": add_description(BooleanField(), "Count the evaluations and delete nothing."),
}


MAX_PLAN_CASE_COUNT = 10**9
_PLAN_METRICS = ("auc", "recall", "specificity")
_PLAN_TARGETS = ("power", "width", "positives")


def _create_proportion_field() -> FloatField:
    return FloatField(0.0001, 0.9999)


@dataclass(frozen=True, kw_only=True)
class PlanOptions(OptionSet):
    auc: float | None = declare_option(
        None, _create_proportion_field(), "Expected AUC; with other_auc, that of the new model.", topic="Assumptions"
    )
    recall: float | None = declare_option(None, FloatField(0, 1), "Expected sensitivity.")
    specificity: float | None = declare_option(None, FloatField(0, 1), "Expected specificity.")
    null_auc: float = declare_option(0.5, _create_proportion_field(), "AUC under the null hypothesis.")
    other_auc: float | None = declare_option(
        None, _create_proportion_field(), "The AUC of a second model on the same cases."
    )
    correlation: float | None = declare_option(
        None, FloatField(-0.99, 0.999), "Correlation of the two models' scores within each class."
    )
    margin: float | None = declare_option(None, FloatField(0, 1), "Non-inferiority margin of auc against other_auc.")
    power: float | None = declare_option(None, FloatField(0.1, 0.9999), "Target power of the test.", topic="Target")
    width: float | None = declare_option(
        None, FloatField(1e-4, 1), "Target width of the interval, from limit to limit."
    )
    positives: int | None = declare_option(
        None, IntegerField(2, MAX_PLAN_CASE_COUNT), "Number of positives, for which the power or width is computed."
    )
    prevalence: float = declare_option(
        0.5, FloatField(1e-6, 1 - 1e-6), "Expected fraction of positive cases.", topic="Assumptions"
    )
    confidence_level: float = declare_option(
        0.95, FloatField(0.5, 0.999999), "One minus the two-sided significance level.", topic="Intervals"
    )
    interval: IntervalMethod = declare_option(
        "adjusted",
        ChoiceField("IntervalMethod", *get_args(IntervalMethod)),
        "Method of the planned test or interval.",
    )
    proportion_interval: ProportionInterval = declare_proportion_interval()
    format: str = declare_option("json", ChoiceField("PlanFormat", "json", "text", "markdown"), "Response format.")


class PlanSchema(StrictSchema):
    """One expected metric, and one of power, width and positives."""

    @validates_schema
    def validate_option_combination(self, values: Mapping[str, Any], **_: Any) -> None:
        for names in (_PLAN_METRICS, _PLAN_TARGETS):
            if len(values.keys() & set(names)) != 1:
                raise ValidationError(
                    Message("Set exactly one of {a!o}, {b!o} and {c!o}.", a=names[0], b=names[1], c=names[2])
                )
        check_rules(PLAN_RULES, get_terms(values))

    @post_load
    def build_options(self, values: Mapping[str, Any], **_: Any) -> PlanOptions:
        return PlanOptions.from_values(values)


PLAN_SCHEMA = PlanSchema.from_dict(dict(PlanOptions.get_fields()), name="PlanRequest")()

"""Result types of a model comparison."""

import math
from dataclasses import dataclass, field
from typing import Literal

from tauroc.results.base import BaseResult, Interval, Omnibus, ResultWarning, UpperLimit, format_repr
from tauroc.results.evaluation import Result, SearchedPoint
from tauroc_schemas.fields import Label

Verdict = Literal["better", "not_worse", "worse", "inconclusive"]


@dataclass(frozen=True)
class Slice:
    """The difference of two models within one group. `p_adjusted` is Holm-adjusted over the groups.

    `value_a` and `value_b` are the models' metrics on the group's compared cases, without imputed scores.
    """

    group: Label | None
    difference: float
    interval: Interval | None
    p_adjusted: float | None
    value_a: float | None = None
    value_b: float | None = None


@dataclass(frozen=True)
class Gate:
    """The test of a challenger against the baseline on one metric. `interval` is for challenger − baseline."""

    metric: str
    margin: float
    value: UpperLimit  # Imputed scores make the log loss infinite, which is null in JSON.
    baseline_value: float
    interval: Interval | None
    verdict: Verdict
    minimum_margin: float | None  # The margin above which this gate passes. None if it fails at every margin.
    worse_groups: list[Label | None]  # The slices that are worse by more than the margin, worst first.
    inconclusive_groups: list[Label | None]  # The other slices that may have a large loss.
    groups: list[Slice] | None = None  # Every slice, worst first. The challenger is a, and the baseline is b.

    def __post_init__(self) -> None:
        if self.value is None:
            object.__setattr__(self, "value", math.inf)


@dataclass(frozen=True)
class Regression:
    """A rate that is significantly worse at the model's threshold. `group` applies if `scope` is "group"."""

    metric: str
    threshold: float
    value: float
    baseline_value: float
    interval: Interval
    scope: Literal["overall", "group"]
    group: Label | None


@dataclass(frozen=True)
class ModelRanking:
    name: str
    id: str | None
    rank: int
    metric_value: float  # The value of the metric that ranks the models.
    metric_interval: Interval | None
    verdict: Verdict | None  # The worst verdict in `gates`.
    versus_baseline: Interval | None
    minimum_margin: float | None  # The largest in `gates`.
    gates: list[Gate] | None
    regressions: list[Regression] | None
    gaps: int  # The number of cases without a score from this model.
    best_youden: SearchedPoint | None  # Set only if the model has no other operating point.


@dataclass(frozen=True, repr=False)
class RankedModel(Result, ModelRanking):
    """One model of a comparison: its ranking, and its evaluation on the compared cases."""

    def __repr__(self) -> str:
        return format_repr(self, "name", "rank", "auc", "verdict")


@dataclass(frozen=True)
class McNemar:
    """McNemar's test within one class. `only_a` and `only_b` count the cases that only that model gets right."""

    only_a: int
    only_b: int
    difference: float
    interval: Interval | None
    p_value: float | None
    p_adjusted: float | None


@dataclass(frozen=True)
class Pair:
    """The test of the difference a − b. `df` is null if the statistic has a normal distribution."""

    a: str
    b: str
    paired: bool
    difference: float
    interval: Interval | None
    statistic: float | None
    df: float | None
    p_value: float | None
    p_adjusted: float | None
    mcnemar: dict[str, McNemar] | None
    groups: list[Slice] | None = None


@dataclass(frozen=True, repr=False)
class Comparison(BaseResult):
    """Models in rank order, and a test of every pair in request order."""

    conclusion: str
    paired: bool
    pairing: str
    n: int
    dropped: int
    metric: str
    groups_as: str | None
    alternative: str
    baseline: str | None
    margin: float | None  # The margin of `metric`.
    fail_on: str | None
    passed: bool | None
    models: list[RankedModel]
    omnibus: Omnibus | None
    pairs: list[Pair]
    cases_needed: int | None
    warnings: list[ResultWarning]
    methods: str
    # The prevalence at which `metric_value` and the tests restate unpaired samples.
    common_prevalence: float | None = field(default=None, kw_only=True)
    kind: Literal["binary"] = field(default="binary", kw_only=True)

    @property
    def best(self) -> str:
        """The name of the top-ranked model. `conclusion` states whether its difference is significant."""
        return self.models[0].name

    def __repr__(self) -> str:
        return format_repr(self, "n", "metric", "best", "passed")

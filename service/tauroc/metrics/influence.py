"""The interface of a metric's computation: its value and its influence function.

The influence value of an observation is the derivative of the estimate with respect to that observation's weight
(Hampel 1974). A sampling design converts influence values to the variance of an estimate or of a difference.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tauroc.data.grouped_table import GroupedCountTable
from tauroc.data.numerics import Bools, Floats, PerClass
from tauroc.metrics.score_bins import ScoreBins
from tauroc.runtime.concurrency import cached_property
from tauroc_schemas.metrics import Metric

# The slope of a curve at an estimated point is a secant over this many standard errors on each side: the point's 95%
# interval, as in Woodruff (1952).
SLOPE_WINDOW = 1.96


@dataclass(frozen=True)
class InfluenceValues:
    """The influence value of an observation of weight 1 in each bin of each class."""

    bins: ScoreBins | GroupedCountTable  # A grouped table has one bin per group and distinct score.
    positive: Floats
    negative: Floats
    case_terms: PerClass[Floats] | None = None  # With censoring: a term of each case that is no function of its bin.

    def expand_to_cases(self) -> PerClass[Floats]:
        """Return each observation's influence value times its weight, in row order within each class."""
        row_index = self.bins.row_index
        positives = self.positive.take(self.bins.case_bin_indices.positive)
        negatives = self.negative.take(self.bins.case_bin_indices.negative)
        if row_index.weights is not None:
            weights = row_index.split_by_class(row_index.weights)
            positives *= weights.positive
            negatives *= weights.negative
        influence = PerClass(positives, negatives)
        if row_index.censoring:
            influence = row_index.censoring.adjust_influence(influence)
        return PerClass(*map(np.add, influence, self.case_terms)) if self.case_terms else influence

    def subtract_scaled(self, other: "InfluenceValues", factor: float) -> "InfluenceValues":
        """Return ``self - factor * other``."""
        return InfluenceValues(
            self.bins, self.positive - factor * other.positive, self.negative - factor * other.negative
        )


@dataclass(frozen=True)
class MetricInputs:
    """A grouped count table and the parameters that metrics read. Metrics that share an instance share its cache.

    Attributes
    ----------
    min_positive_score : float
        Lowest score that is predicted positive.
    prevalence : float or None
        Prevalence at which predictive values are restated.
    max_fpr : float or None
        Upper integration limit of the partial AUC.
    """

    table: GroupedCountTable
    min_positive_score: float = math.inf
    prevalence: float | None = None
    max_fpr: float | None = None

    @cached_property
    def is_predicted_positive(self) -> Bools:
        return self.table.scores >= self.min_positive_score

    @cached_property
    def cells(self) -> list[Floats]:
        """The tp, fp, fn and tn of each group."""
        table = self.table
        tp, fp = (table.sum_by_group(counts * self.is_predicted_positive) for counts in table.weighted_counts)
        if not table.is_weighted:  # Without weights, subtraction is exact.
            return [tp, fp, table.class_totals.positive - tp, table.class_totals.negative - fp]
        return [tp, fp, *(table.sum_by_group(counts * ~self.is_predicted_positive) for counts in table.weighted_counts)]


class PooledSample(Protocol):
    """The two representations of an ungrouped sample. Each is built on first access."""

    @property
    def bins(self) -> ScoreBins: ...

    @property
    def metric_inputs(self) -> MetricInputs: ...


class PooledMetricValue(NamedTuple):
    """A metric on an ungrouped sample. `MetricFunction` documents the fields."""

    value: float
    influence: InfluenceValues
    influence_scale: PerClass[float]
    range_width: float = 1.0


class MetricFunction(ABC):
    """A metric's value and influence function in every group of a table.

    A subclass implements `compute_values` and `compute_influence` with segment sums, so no loop runs over groups.
    """

    def __init__(self, metric: Metric, inputs: MetricInputs) -> None:
        self.metric, self.inputs, self.table = metric, inputs, inputs.table

    @classmethod
    def evaluate_pooled(cls, metric: Metric, sample: PooledSample) -> PooledMetricValue:
        """Evaluate the metric on a whole sample, as one group. A subclass may override this with a faster path."""
        function = cls(metric, sample.metric_inputs)
        return PooledMetricValue(
            float(function.values[0]), function.influence, function.influence_scales[0], function.range_width
        )

    @abstractmethod
    def compute_values(self) -> Floats:
        """Compute the metric in each group, with NaN where it is undefined."""

    @abstractmethod
    def compute_influence(self) -> PerClass[Floats]:
        """Compute the influence value of a positive and of a negative of weight 1 at each score of each group."""

    def compute_influence_scale(self) -> PerClass[Any]:
        """Compute the largest effect of one positive and of one negative, relative to its fraction of its class."""
        return PerClass(1.0, 1.0)

    @property
    def range_width(self) -> float:
        """Width of the range of a bounded metric, whose largest value is 1."""
        return 1.0 - self.metric.lower_bound

    @cached_property
    def values(self) -> Floats:
        with np.errstate(all="ignore"):
            return self.compute_values()

    @cached_property
    def influence(self) -> InfluenceValues:
        with np.errstate(all="ignore"):
            return InfluenceValues(self.table, *self.compute_influence())

    @cached_property
    def case_influence(self) -> PerClass[Floats]:
        """Weighted influence value of each positive and each negative; 0 in a group where the metric is undefined."""
        with np.errstate(invalid="ignore"):
            positive, negative = self.influence.expand_to_cases()
        return PerClass(np.where(np.isfinite(positive), positive, 0), np.where(np.isfinite(negative), negative, 0))

    @cached_property
    def influence_scales(self) -> list[PerClass[float]]:
        """`compute_influence_scale` for each group."""
        with np.errstate(all="ignore"):
            positive, negative, _ = np.broadcast_arrays(*self.compute_influence_scale(), self.values)
        return list(map(PerClass, positive.tolist(), negative.tolist()))

"""Confusion matrices and their rates, at one threshold or at many."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tauroc.data.count_table import CountTable
from tauroc.data.numerics import Indices, PerClass, convert_to_optional_float
from tauroc.results import Point, RestatedTable, ThresholdTable


@dataclass(slots=True)
class ConfusionMatrix:
    """Counts as numpy scalars, arrays or `Fraction`. With numpy, an undefined rate is NaN or infinite.

    In the formulas, P is `positive_total` and N is `negative_total`.
    """

    tp: Any
    fp: Any
    positive_total: Any
    negative_total: Any
    prevalence: Any = None  # If set, it replaces the sample prevalence in precision, NPV, lift, cost and net benefit.
    predicted_negatives: tuple[Any, Any] | None = None  # fn and tn, if subtraction would lose small weights

    @classmethod
    def from_table(
        cls, table: CountTable, threshold_indices: Any, prevalence: float | None = None
    ) -> "ConfusionMatrix":
        return cls(
            table.tp[threshold_indices],
            table.fp[threshold_indices],
            table.tp[-1],
            table.fp[-1],
            prevalence,
            table.get_predicted_negatives(threshold_indices),
        )

    def replace_positives(self, tp: Any, fp: Any) -> "ConfusionMatrix":
        """Return the matrix with the same class totals and these predicted positives."""
        return ConfusionMatrix(tp, fp, self.positive_total, self.negative_total, self.prevalence)

    @property
    def fn(self) -> Any:
        return self.predicted_negatives[0] if self.predicted_negatives else self.positive_total - self.tp

    @property
    def tn(self) -> Any:
        return self.predicted_negatives[1] if self.predicted_negatives else self.negative_total - self.fp

    @property
    def cells(self) -> tuple[Any, Any, Any, Any]:
        return self.tp, self.fp, self.fn, self.tn

    def compute_rates(self, names: tuple[str, ...] = ()) -> dict[str, Any]:
        """Compute the attributes `names`, or by default the rates that a `Point` reports."""
        with np.errstate(all="ignore"):
            return {name: getattr(self, name) for name in names or _POINT_RATE_NAMES}

    @property
    def recall(self) -> Any:
        return self.tp / self.positive_total

    tpr = recall

    @property
    def fpr(self) -> Any:
        return self.fp / self.negative_total

    @property
    def specificity(self) -> Any:
        return self.tn / self.negative_total

    @property
    def precision(self) -> Any:
        """``tp / (tp + fp)``, or at a prevalence π, ``π * recall / (π * recall + (1 - π) * fpr)``."""
        return self._compute_predictive_value(self.tp, self.fp, self._negative_weight_ratio)

    @property
    def npv(self) -> Any:
        """The negative predictive value ``tn / (tn + fn)``, adjusted for `prevalence` like `precision`."""
        return self._compute_predictive_value(self.tn, self.fn, 1 / self._negative_weight_ratio)

    @property
    def accuracy(self) -> Any:
        return (self.tp + self.tn) / self._total

    @property
    def balanced_accuracy(self) -> Any:
        return (self.recall + self.specificity) / 2

    @property
    def f1(self) -> Any:
        """``2 * tp / (2 * tp + fp + fn)``."""
        return self.tp / (self.tp + self.fp + self.positive_total) * 2

    def compute_fbeta(self, beta: Any) -> Any:
        """Compute ``(1 + beta**2) * tp / ((1 + beta**2) * tp + beta**2 * fn + fp)``."""
        weighted_tp = (1 + beta**2) * self.tp
        return weighted_tp / (weighted_tp + beta**2 * (self.positive_total - self.tp) + self.fp)

    @property
    def youden(self) -> Any:
        """``recall + specificity - 1``, which equals ``(tp * tn - fp * fn) / (P * N)`` (Youden 1950)."""
        return self._determinant / self._pair_count

    @property
    def mcc(self) -> Any:
        """``(tp * tn - fp * fn) / sqrt(P * N * (tp + fp) * (tn + fn))`` (Matthews 1975)."""
        return self._determinant / np.sqrt(self._marginal_product)

    @property
    def signed_squared_mcc(self) -> Any:
        """``mcc * abs(mcc)``, which orders thresholds like `mcc` and needs only rational arithmetic."""
        determinant = self._determinant
        return determinant * abs(determinant) / self._marginal_product

    @property
    def lr_positive(self) -> Any:
        return self.recall / self.fpr

    @property
    def lr_negative(self) -> Any:
        return self.fn / self.positive_total / self.specificity

    @property
    def diagnostic_odds_ratio(self) -> Any:
        return self.tp * self.tn / (self.fp * self.fn)

    @property
    def flagged(self) -> Any:
        """The number of predicted positives."""
        return self.tp + self.fp

    @property
    def flag_rate(self) -> Any:
        """The fraction of the population that is predicted positive."""
        per_positive, per_negative = self._population_fractions
        return self.tp * per_positive + self.fp * per_negative

    @property
    def lift(self) -> Any:
        return self.recall / self.flag_rate

    def compute_expected_cost(self, cost_fp: Any, cost_fn: Any) -> Any:
        """Compute ``π * (1 - recall) * cost_fn + (1 - π) * fpr * cost_fp`` for the prevalence π."""
        per_positive, per_negative = self._population_fractions
        return self.fp * (per_negative * cost_fp) + self.fn * (per_positive * cost_fn)

    def compute_net_benefit(self, threshold: Any) -> Any:
        """Compute ``π * recall - (1 - π) * fpr * threshold / (1 - threshold)`` (Vickers and Elkin 2006)."""
        per_positive, per_negative = self._population_fractions
        return self.tp * per_positive - self.fp * per_negative * (threshold / (1 - threshold))

    @property
    def _total(self) -> Any:
        return self.positive_total + self.negative_total

    @property
    def _determinant(self) -> Any:
        return self.tp * self.tn - self.fp * self.fn

    @property
    def _pair_count(self) -> Any:
        return self.positive_total * self.negative_total

    @property
    def _marginal_product(self) -> Any:
        return self._pair_count * ((self.tp + self.fp) * (self.tn + self.fn))

    @property
    def _population_fractions(self) -> PerClass[Any]:
        """The fraction of the population that one observation of each class represents."""
        if self.prevalence is None:
            return PerClass(1 / self._total, 1 / self._total)
        return PerClass(self.prevalence / self.positive_total, (1 - self.prevalence) / self.negative_total)

    @property
    def _negative_weight_ratio(self) -> Any:
        if self.prevalence is None:
            return 1
        per_positive, per_negative = self._population_fractions
        return per_negative / per_positive

    def _compute_predictive_value(self, correct_count: Any, error_count: Any, error_weight: Any) -> Any:
        return correct_count / (
            correct_count + (error_count if self.prevalence is None else error_count * error_weight)
        )


def _list_rate_fields(result_type: type) -> tuple[str, ...]:
    """List the fields of `result_type` that are properties of `ConfusionMatrix`, except counts."""
    properties = {name for name, member in vars(ConfusionMatrix).items() if isinstance(member, property)}
    return tuple(name for name in result_type.__annotations__ if name in properties - {"fn", "tn", "flagged"})


_POINT_RATE_NAMES, _TABLE_RATE_NAMES = _list_rate_fields(Point), _list_rate_fields(ThresholdTable)


@dataclass(frozen=True)
class Threshold:
    """A threshold index of a `CountTable`, and the threshold value that a result reports for it."""

    index: int
    value: float | None

    @classmethod
    def from_index(cls, table: CountTable, threshold_index: int) -> "Threshold":
        return cls(threshold_index, convert_to_optional_float(table.get_threshold(threshold_index)))

    @classmethod
    def from_value(cls, table: CountTable, threshold: float | None) -> "Threshold | None":
        """Locate `threshold` in `table`. A 2×2 table has exactly one operating point, so `threshold` is ignored."""
        if not table.scale.has_scores:
            return cls(table.find_threshold_index(1), None)
        return None if threshold is None else cls(table.find_threshold_index(threshold), threshold)


def compute_threshold_table(
    table: CountTable, prevalence: float | None, threshold_indices: Indices | None = None
) -> ThresholdTable:
    """Compute the counts and rates at `threshold_indices`, or by default at every distinct score."""
    threshold_indices = np.arange(1, len(table.tp)) if threshold_indices is None else threshold_indices
    confusion = ConfusionMatrix.from_table(table, threshold_indices, prevalence)
    score_counts = [
        totals[threshold_indices] - totals[np.maximum(threshold_indices - 1, 0)] for totals in (table.tp, table.fp)
    ]
    counts = map(table.scale.rescale_counts, (*score_counts, *confusion.cells))
    threshold_table = ThresholdTable(
        table.get_thresholds(threshold_indices), *counts, **confusion.compute_rates(_TABLE_RATE_NAMES)
    )
    return (
        RestatedTable(**vars(threshold_table), assumed_prevalence=np.full(len(threshold_indices), prevalence))
        if prevalence
        else threshold_table
    )

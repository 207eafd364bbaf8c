"""The equal error rate: its value, its influence function and its threshold."""

import numpy as np

from tauroc.data.count_table import CountTable
from tauroc.data.numerics import Floats, PerClass
from tauroc.metrics.influence import SLOPE_WINDOW, MetricFunction
from tauroc.runtime.concurrency import cached_property


class EqualErrorRateFunction(MetricFunction):
    """The FPR at which the linearly interpolated ROC curve has ``FPR = FNR``, that is, ``TPR + FPR = 1``."""

    def compute_values(self) -> Floats:
        values = self.table.sum_by_group(self._rate_steps.negative * self._compute_positive_fractions(1.0))
        return np.where(self.table.has_both_classes, np.clip(values, 0, 1), np.nan)

    def compute_influence(self) -> PerClass[Floats]:
        """By the delta method, the influence is ``(slope * FPR's + FNR's) / (1 + slope)`` at the fixed threshold.

        The empirical ROC curve is a step function, so `slope` is that of a chord over the crossing's sampling error.
        """
        table, totals = self.table, self.table.class_totals
        unit_fraction = sum(
            table.sum_by_group(squares) / total**2
            for squares, total in zip(table.squared_weight_sums, totals, strict=True)
        )
        half_width = SLOPE_WINDOW * np.sqrt(np.maximum(self.values * (1 - self.values), unit_fraction) * unit_fraction)
        low, high = (
            self._compute_positive_fractions(table.broadcast_to_scores(1 + sign * half_width)) for sign in (-1, 1)
        )
        rise, run = (table.sum_by_group(steps * (high - low)) for steps in self._rate_steps)
        fractions, values = self._compute_positive_fractions(1.0), table.broadcast_to_scores(self.values)
        return PerClass(
            (1 - fractions - values) * table.broadcast_to_scores(run / (rise + run) / totals.positive),
            (fractions - values) * table.broadcast_to_scores(rise / (rise + run) / totals.negative),
        )

    def _compute_positive_fractions(self, rate_sums: Floats | float) -> Floats:
        """Compute the fraction of each score's cases that is predicted positive where ``TPR + FPR = rate_sums``."""
        steps = np.maximum(np.add(*self._rate_steps), np.finfo(np.float64).tiny)
        return np.clip(1 + (rate_sums - self._rate_sums) / steps, 0, 1)

    @cached_property
    def _rate_steps(self) -> PerClass[Floats]:
        """The increase in TPR and in FPR at each score."""
        totals = map(self.table.broadcast_to_scores, self.table.class_totals)
        return PerClass(*map(np.divide, self.table.weighted_counts, totals))

    @cached_property
    def _rate_sums(self) -> Floats:
        positive_totals, negative_totals = map(self.table.broadcast_to_scores, self.table.class_totals)
        rate_sums: Floats = self.table.tp / positive_totals + self.table.fp / negative_totals
        return rate_sums


def find_equal_error_threshold(table: CountTable) -> float:
    """Find the observed score at which FPR and FNR are closest. `table` must have both classes."""
    gaps = np.abs(table.tp[1:] / table.positive_total + table.fp[1:] / table.negative_total - 1)
    return table.get_threshold(int(gaps.argmin()) + 1)

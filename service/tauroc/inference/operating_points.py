"""Operating points, with intervals that allow for a threshold selected on the same cases that evaluate it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tauroc.data.numerics import Bools, Indices, convert_to_optional_float
from tauroc.inference.bootstrap import Replicates
from tauroc.inference.constraints import ConstraintUncertainty
from tauroc.inference.intervals import (
    IntervalSettings,
    compute_logit,
    compute_normal_quantile,
    compute_two_sided_p_value,
)
from tauroc.inference.metric_estimator import MetricEstimator
from tauroc.inference.rate_intervals import Intervals, RateIntervals, build_point
from tauroc.metrics.confusion import ConfusionMatrix, Threshold
from tauroc.metrics.thresholds import ThresholdCriterion, ThresholdSearch
from tauroc.results import Interval, Point, Rates, SearchedPoint
from tauroc.runtime.concurrency import cached_property

_ONE_CLASS_RATES = ("recall", "specificity")
_MAX_NEWTON_STEP_COUNT = 8
# The set of near-optimal thresholds is discrete. A fixed level keeps the limits continuous in `confidence_level`.
_NEAR_OPTIMAL_SETTINGS = IntervalSettings(0.95, compute_normal_quantile(0.95), "adjusted")


class OperatingPoints:
    """One model's points, at its fixed threshold and at its selected ones, with their intervals.

    `replicates` holds the model's bootstrap replicates, and is empty without a bootstrap.
    """

    def __init__(self, estimator: MetricEstimator, replicates: Replicates | None = None) -> None:
        self.estimator, self.replicates = estimator, replicates or {}

    @cached_property
    def at_threshold(self) -> Point | None:
        estimator = self.estimator
        intervals: Intervals | None = None if estimator.options.is_selected("at_threshold.intervals") else {}
        return build_point(estimator, estimator.threshold, intervals) if estimator.threshold else None

    @cached_property
    def selected(self) -> dict[str, SearchedPoint | None]:
        """The point of each threshold search, or None if no threshold is feasible."""
        searches, is_selected = self.estimator.searches, self.estimator.options.is_selected
        return {name: self.build_selected_point(search, name) for name, search in searches.items() if is_selected(name)}

    @property
    def operating(self) -> Point | None:
        """The point at which rates are compared and required: `chosen` if the options select a threshold."""
        if ThresholdCriterion.from_options(self.estimator.options):
            return self.selected.get("chosen")
        return self.at_threshold

    def build_selected_point(self, search: ThresholdSearch, name: str) -> SearchedPoint | None:
        """Build the best point of `search`, with an optimism correction if there are replicates for `name`."""
        if (threshold_index := search.best_threshold_index) is None:
            return None
        estimator, corrected_rates = self.estimator, None
        has_intervals = estimator.options.is_selected(f"{name}.intervals")
        intervals = compute_selected_point_intervals(estimator, search, threshold_index) if has_intervals else {}
        if f"{name}.cut" in self.replicates and (
            correction := correct_for_optimism(estimator, search, threshold_index, self.replicates, name)
        ):
            corrected_rates, intervals["threshold"] = correction
        point = build_point(estimator, Threshold.from_index(estimator.table, threshold_index), intervals)
        return SearchedPoint(**vars(point), on_new_cases=corrected_rates)


def compute_selected_point_intervals(
    estimator: MetricEstimator, search: ThresholdSearch, threshold_index: int
) -> Intervals:
    """Compute intervals that hold simultaneously at all near-optimal thresholds, and therefore at the selected one.

    A threshold is near-optimal if its objective is within sampling error of the best. Unless ``interval=adjusted``,
    the result is the pointwise intervals, which treat the threshold as prespecified.
    """
    cells, criterion = estimator.design.create_cells(threshold_index), search.criterion
    rate_intervals = RateIntervals(cells, estimator.confidence, estimator.options.prevalence)
    if not estimator.confidence.is_adjusted or not estimator.table.scale.has_scores:
        return rate_intervals.compute_all_intervals()

    confusion = ConfusionMatrix.from_table(estimator.table, threshold_index, criterion.prevalence)
    uncertainty = ConstraintUncertainty.from_search(estimator, search)
    if criterion.objective in _ONE_CLASS_RATES and criterion.min_precision is None:
        # The order of one class determines the threshold, so the selection does not bias the rates.
        intervals = pointwise = rate_intervals.compute_all_intervals()
    else:
        objectives, min_optimum = search.objective_values, float(criterion.compute_objective(confusion))
        if uncertainty:
            reference = replace(uncertainty, confidence=_NEAR_OPTIMAL_SETTINGS)
            objectives, min_optimum = reference.possible_objectives, float(reference.certain_objectives.max())
        class_intervals = RateIntervals(cells, _NEAR_OPTIMAL_SETTINGS, None).compute_class_intervals()
        min_objective = min_optimum - _compute_objective_error(search, confusion, class_intervals)
        is_near_optimal = (objectives >= min_objective) & (objectives > -np.inf)
        confidence = _create_simultaneous_settings(estimator, search, is_near_optimal)
        intervals = RateIntervals(cells, confidence, estimator.options.prevalence).compute_all_intervals()
        pointwise = rate_intervals.compute_all_intervals() if uncertainty else class_intervals
    if uncertainty and not estimator.options.guarantee:
        return uncertainty.extend_intervals(intervals, pointwise, confusion)
    return intervals


def correct_for_optimism(
    estimator: MetricEstimator, search: ThresholdSearch, threshold_index: int, replicates: Replicates, point_name: str
) -> tuple[Rates, Interval | None] | None:
    """Compute the rates expected on new cases, and the threshold's interval. None if most resamples are infeasible.

    Recall and FPR decrease by ``sqrt(2) * mean(rate in the resample - rate in the sample)``, at each resample's
    threshold. The factor is tauroc's own: a resample's search exploits the noise of both, the difference shows only
    the resample's, and ``sqrt(2)`` restores the whole optimism if no threshold is truly better than another.
    """
    resample_indices = replicates[f"{point_name}.cut"].astype(np.intp)
    is_feasible = (resample_indices >= 0) & np.isfinite(replicates["auc"])
    if np.count_nonzero(is_feasible) < len(resample_indices) / 2:
        return None
    table, resample_indices = estimator.table, resample_indices[is_feasible]
    observed = ConfusionMatrix.from_table(table, threshold_index)
    in_sample = ConfusionMatrix.from_table(table, resample_indices)

    def correct_rate(name: str) -> Any:
        optimism = np.mean(replicates[f"{point_name}.{name}"][is_feasible] - getattr(in_sample, name))
        return np.clip(getattr(observed, name) - math.sqrt(2) * optimism, 0, 1)

    corrected = ConfusionMatrix(
        correct_rate("recall") * table.positive_total,
        correct_rate("fpr") * table.negative_total,
        table.positive_total,
        table.negative_total,
        estimator.options.prevalence,
    )
    rates = {
        name: convert_to_optional_float(rate)
        for name, rate in corrected.compute_rates(tuple(Rates.__annotations__)).items()
    }
    return Rates(**rates), _compute_threshold_interval(estimator, search, threshold_index, resample_indices)


def _compute_threshold_interval(
    estimator: MetricEstimator, search: ThresholdSearch, threshold_index: int, resample_indices: Indices
) -> Interval | None:
    """Compute the bootstrap percentile interval, extended to the optima under relaxed and tightened constraints."""
    table, confidence = estimator.table, estimator.confidence
    tail_probability = (1 - confidence.level) / 2
    min_index = min(threshold_index, int(np.quantile(resample_indices, tail_probability, method="lower")))
    max_index = max(threshold_index, int(np.quantile(resample_indices, 1 - tail_probability, method="higher")))
    if uncertainty := ConstraintUncertainty.from_search(estimator, search):
        relaxed, tightened = uncertainty.possible_objectives, uncertainty.certain_objectives
        if tightened.max() == -np.inf:  # The true threshold may lie beyond every score in the sample.
            return None
        optima = [int(search.get_threshold_index(objectives.argmax())) for objectives in (relaxed, tightened)]
        min_index, max_index = min(min_index, *optima), max(max_index, *optima)
    # An index represents every threshold down to the next score, so that score is the limit.
    limits = table.get_thresholds(np.clip([min_index, max_index + 1], 1, len(table.scores)))
    return confidence.create_interval((float(limits.min()), float(limits.max())), "bootstrap_percentile")


def _get_half_width(interval: Interval | None) -> float:
    return (interval.high - interval.low) / 2 if interval else 0.0


def _compute_objective_error(search: ThresholdSearch, confusion: ConfusionMatrix, pointwise: Intervals) -> float:
    """Add in quadrature the objective's changes when recall, and separately specificity, falls by its half-width."""
    tp, fp, negative_total = confusion.tp, confusion.fp, confusion.negative_total
    lower_tp = max(0.0, tp - _get_half_width(pointwise["recall"]) * confusion.positive_total)
    higher_fp = min(negative_total, fp + _get_half_width(pointwise["specificity"]) * negative_total)
    perturbed = confusion.replace_positives(np.array([tp, lower_tp, tp]), np.array([fp, fp, higher_fp]))
    with np.errstate(all="ignore"):
        objective, *perturbed_objectives = search.criterion.compute_objective(perturbed).tolist()
    return math.hypot(*(objective - value for value in perturbed_objectives if math.isfinite(value)))


def _create_simultaneous_settings(
    estimator: MetricEstimator, search: ThresholdSearch, is_near_optimal: Bools
) -> IntervalSettings:
    """Raise `z` so that a rate's interval holds at all near-optimal thresholds, but not above Bonferroni's value."""
    table, confidence = estimator.table, estimator.confidence
    first_and_last = [is_near_optimal.argmax(), len(is_near_optimal) - 1 - is_near_optimal[::-1].argmax()]
    end_indices = search.get_threshold_index(first_and_last)
    log_odds_range = 0.0
    for counts, unit_fraction in zip(
        (table.tp, table.fp), estimator.design.sample_sizes.effective_case_fractions, strict=True
    ):
        min_rate = min(unit_fraction, 1.0) / 2
        first, last = (min(max(float(counts[index] / counts[-1]), min_rate), 1 - min_rate) for index in end_indices)
        log_odds_range = max(log_odds_range, compute_logit(last) - compute_logit(first))
    bonferroni_z = compute_normal_quantile(1 - (1 - confidence.level) / int(np.count_nonzero(is_near_optimal)))
    z = min(_compute_simultaneous_quantile(confidence, log_odds_range), bonferroni_z)
    return replace(confidence, z=z, method_suffix="_simultaneous")


def _compute_simultaneous_quantile(confidence: IntervalSettings, log_odds_range: float) -> float:
    """Solve ``2 * Φ(-z) + z * φ(z) * log_odds_range = 1 - level`` for z (after Miller and Siegmund 1982).

    The left side approximates the probability that a rate's standardized error exceeds z anywhere in that range.
    """
    z = confidence.z + 2  # From above, Newton's method on the logarithm converges without overshooting.
    for _ in range(_MAX_NEWTON_STEP_COUNT):
        density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        alpha = compute_two_sided_p_value(z) + z * density * log_odds_range
        step = math.log(alpha / (1 - confidence.level)) * alpha / (density * (2 + log_odds_range * (z * z - 1)))
        z += step
        if abs(step) < 1e-8:  # The error of the next iterate is about the square of this step.
            break
    return max(z, confidence.z)

"""Sampling error of a selected threshold: guaranteed constraints, and the influence values of a rate there."""

import math
from bisect import bisect_left
from dataclasses import replace

import numpy as np

from tauroc.data.count_table import CountTable
from tauroc.data.numerics import PerClass
from tauroc.inference.estimates import Estimate
from tauroc.inference.sample_summary import SampleSizeSummary
from tauroc.metrics.classification import compute_rate_gradient, compute_rate_influence, compute_rate_influence_scale
from tauroc.metrics.confusion import ConfusionMatrix
from tauroc.metrics.influence import SLOPE_WINDOW, InfluenceValues, MetricInputs
from tauroc.metrics.score_bins import PositiveScoreCounts
from tauroc.metrics.standardization import StandardizedMetric
from tauroc.metrics.thresholds import BEST_F1_CRITERION, ThresholdCriterion, ThresholdSearch
from tauroc_schemas.metrics import RECALL, Metric
from tauroc_schemas.options import EvaluationOptions

_CONSTRAINED_RATES = {
    "min_recall": "recall",
    "min_specificity": "specificity",
    "min_precision": "precision",
    "max_flag_rate": "flag_rate",
    "max_flagged": "flag_rate",
}


def create_threshold_criteria(
    options: EvaluationOptions, table: CountTable, sample_sizes: SampleSizeSummary
) -> dict[str, ThresholdCriterion]:
    """Create the criterion of each threshold search, by the name of its point."""
    criterion = ThresholdCriterion.from_options(options, table.scale.unit_weight or 1.0)
    if criterion is None:
        return {"best_f1": BEST_F1_CRITERION}
    if options.guarantee and criterion.lower_bounds:
        criterion = _tighten_constraints(criterion, sample_sizes, options.confidence_level)
    return {"best_f1": BEST_F1_CRITERION, "chosen": criterion}


def _tighten_constraints(
    criterion: ThresholdCriterion, sample_sizes: SampleSizeSummary, level: float
) -> ThresholdCriterion:
    """Tighten the lower bounds so that all hold in the population with probability `level`, by Bonferroni's method.

    Precision is not monotone in the threshold, so its `alpha` is divided again among the doublings of the flagged
    count: it must exceed its bound by a log likelihood ratio of ``log((1 + log2(n)) / alpha)`` (tauroc's own rule).
    """
    alpha = (1 - level) / len(criterion.lower_bounds)
    positive_count, negative_count = (max(1, int(1 / fraction + 1e-9)) for fraction in sample_sizes.unit_fractions)
    if criterion.min_recall is not None:
        bound = _compute_guaranteed_bound(criterion.min_recall, positive_count, alpha)
        criterion = replace(criterion, min_recall=bound)
    if criterion.min_specificity is not None:
        bound = _compute_guaranteed_bound(criterion.min_specificity, negative_count, alpha)
        criterion = replace(criterion, min_specificity=bound)
    if criterion.min_precision is not None:
        test_count, weight_sums = 1 + math.log2(positive_count + negative_count), sample_sizes.weight_sums
        unit_weight = max(weight_sums.positive / positive_count, weight_sums.negative / negative_count)
        criterion = replace(criterion, min_precision_log_likelihood_ratio=math.log(test_count / alpha) * unit_weight)
    return criterion


def _compute_guaranteed_bound(lower_bound: float, case_count: int, alpha: float) -> float:
    """Compute the smallest ``k / n`` with ``P(Binomial(n, lower_bound) >= k) <= alpha``. The result can exceed 1."""
    from scipy import special  # Lazy: SciPy is slow to import, and most evaluations do not need it.

    if not lower_bound:
        return 0.0
    critical_count = bisect_left(
        range(case_count + 1), True, key=lambda k: special.bdtrc(k - 1, case_count, lower_bound) <= alpha
    )
    return critical_count / case_count


def adjust_for_threshold_selection(
    estimate: Estimate,
    influence: InfluenceValues,
    search: ThresholdSearch,
    counts: PositiveScoreCounts,
    inputs: MetricInputs,
) -> InfluenceValues:
    """Convert a rate's fixed-threshold `influence` to that at the threshold where the criterion is truly met.

    A case that changes a constrained rate moves the threshold. By the delta method, the result is ``influence - slope *
    constraint_influence`` (Greenhouse and Mantel 1950), where `slope` is the derivative of the selected rate with
    respect to the constraint's bound. An unconstrained maximum has a slope of 0. Also updates the
    `influence_scale` and the `additional_variance` of `estimate`.
    """
    criterion, table = search.criterion, search.table
    for option_name, rate_name in _CONSTRAINED_RATES.items():
        if (bound := getattr(criterion, option_name)) is None:
            continue
        if not (unit_fraction := _compute_unit_fraction(rate_name, inputs, estimate.sample_sizes)):
            continue
        scale = table.positive_total + table.negative_total if option_name == "max_flagged" else 1.0
        standard_error = math.sqrt(max(bound / scale * (1 - bound / scale), unit_fraction) * unit_fraction)
        shifted_criteria = (
            replace(criterion, **{option_name: bound + sign * SLOPE_WINDOW * standard_error * scale})
            for sign in (-1, 1)
        )
        lower_value, upper_value = (
            _compute_rate_at_constraint(estimate.metric, ThresholdSearch(table, counts, shifted))
            for shifted in shifted_criteria
        )
        slope = (upper_value - lower_value) / (2 * SLOPE_WINDOW * standard_error)
        gradient = compute_rate_gradient(inputs, rate_name)
        constraint_influence = InfluenceValues(inputs.table, *compute_rate_influence(inputs, gradient))
        influence = influence.subtract_scaled(constraint_influence, slope)
        rate_scale, constraint_scale = estimate.influence_scale, compute_rate_influence_scale(inputs, gradient)
        estimate.influence_scale = PerClass(
            *(
                max(scale, abs(slope) * float(added[0]))
                for scale, added in zip(rate_scale, constraint_scale, strict=True)
            )
        )
    if criterion.objective == RECALL.name and estimate.metric is not RECALL:
        # The search stops at the last positive, short of the constraint. For other rates, that gap is an added error.
        estimate.additional_variance = (estimate.value - _compute_rate_at_constraint(estimate.metric, search)) ** 2
    return influence


def _compute_unit_fraction(rate_name: str, inputs: MetricInputs, sample_sizes: SampleSizeSummary) -> float:
    """Compute the mean weight of one unit in the denominator of a rate, as a fraction of that denominator."""
    tp, fp, fn, tn = (float(cell[0]) for cell in inputs.cells)
    fractions = sample_sizes.effective_case_fractions
    denominators = {"recall": (tp + fn, 0), "specificity": (0, fp + tn), "precision": (tp, fp)}
    positives, negatives = denominators.get(rate_name, (tp + fn, fp + tn))
    if not (total := positives + negatives):
        return 0.0
    return (positives * (tp + fn) * fractions.positive + negatives * (fp + tn) * fractions.negative) / total**2


def _compute_rate_at_constraint(metric: Metric, search: ThresholdSearch) -> float:
    """Compute the rate, or 0 if no threshold is feasible, because the true one may lie beyond every score."""
    if search.best_threshold_index is None:
        return 0.0
    threshold_index = search.best_threshold_index
    if search.criterion.objective == RECALL.name and metric is not RECALL:
        threshold_index = search.find_most_lenient_index(threshold_index)
    confusion = ConfusionMatrix.from_table(search.table, threshold_index, search.criterion.prevalence)
    if isinstance(metric, StandardizedMetric) and (prevalence := confusion.prevalence):
        tp, fp = prevalence * confusion.recall, (1 - prevalence) * confusion.fpr
        confusion = ConfusionMatrix(tp, fp, prevalence, 1 - prevalence)
    return float(np.nan_to_num(confusion.compute_rates((metric.name,))[metric.name]))

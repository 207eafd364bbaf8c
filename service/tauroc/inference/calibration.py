"""Calibration of predicted probabilities: summary statistics, reliability bins and a smooth curve, with intervals."""

import math
from itertools import pairwise

import numpy as np

from tauroc.data.numerics import Floats, PerClass, compute_dot_product, convert_to_optional_float
from tauroc.inference.estimates import Coefficient
from tauroc.inference.intervals import BoundedEstimate
from tauroc.inference.metric_estimator import MetricEstimator
from tauroc.inference.rate_intervals import RateIntervals
from tauroc.inference.sample_summary import TP
from tauroc.metrics.calibration import LowessSmoother, compute_bin_edges, compute_log_odds, fit_logistic
from tauroc.metrics.influence import InfluenceValues
from tauroc.results import Calibration, CalibrationCurve, ReliabilityBin
from tauroc.runtime.concurrency import run_concurrently
from tauroc_schemas.metrics import BRIER_SCORE, LOG_LOSS

_MIN_EXPECTED_FRACTION = 1e-50  # Expected positives over total weight.
_DESIGN_EFFECT_POINT_COUNT = 12


def estimate_calibration(estimator: MetricEstimator) -> Calibration:
    """Compute all calibration statistics. The helpers' `score_weights` is the total weight at each distinct score."""
    table, has_variance = estimator.table, estimator.design.sample_sizes.has_variance
    positive_weights, negative_weights = estimator.design.unit_sums.table.weighted_counts
    score_weights, log_odds = positive_weights + negative_weights, compute_log_odds(table.scores)
    (slope, (curve, integrated_calibration_index), z), (intercept, ratio, brier_score, log_loss) = run_concurrently(
        lambda: (
            _fit_slope(estimator, log_odds, score_weights) if has_class_overlap(estimator) else None,
            _estimate_smooth_curve(estimator, score_weights),
            _compute_spiegelhalter_z(estimator, score_weights),
        ),
        lambda: (
            _fit_intercept(estimator, log_odds, score_weights) if table.has_both_classes else None,
            _estimate_observed_to_expected(estimator, score_weights),
            estimator.get_estimate(BRIER_SCORE),
            estimator.get_estimate(LOG_LOSS),
        ),
        len(log_odds),
    )
    bins = _build_reliability_bins(estimator, score_weights)
    return Calibration(
        slope=slope.value if slope else None,
        slope_standard_error=slope.standard_error if slope and has_variance else None,
        intercept=intercept.value if intercept else None,
        intercept_standard_error=intercept.standard_error if intercept and has_variance else None,
        observed_to_expected=ratio.value if ratio else None,
        integrated_calibration_index=integrated_calibration_index,
        brier_score=brier_score.value,
        log_loss=convert_to_optional_float(log_loss.value),
        spiegelhalter_z=z,
        expected_calibration_error=_compute_expected_calibration_error(bins),
        certain_cases=_count_certain_cases(estimator),
        intervals={
            "slope": slope.create_interval() if slope and has_variance else None,
            "intercept": intercept.create_interval() if intercept and has_variance else None,
            "observed_to_expected": ratio.create_log_scale_interval() if ratio and has_variance else None,
            "brier_score": estimator.compute_interval(BRIER_SCORE),
            "log_loss": estimator.compute_interval(LOG_LOSS),
        },
        reliability=bins,
        curve=curve,
    )


def has_class_overlap(estimator: MetricEstimator) -> bool:
    """Whether each class has a score above one of the other class, which a finite calibration slope requires."""
    if not estimator.table.has_both_classes:
        return False
    _, lower_bound, upper_bound = estimator.auc_with_bounds
    return lower_bound > 0 and upper_bound < 1


def _fit_slope(estimator: MetricEstimator, log_odds: Floats, score_weights: Floats) -> Coefficient | None:
    """Fit ``b`` in ``logit P(positive) = a + b * log_odds`` (Cox 1958)."""
    center = float(np.average(log_odds, weights=score_weights))
    predictors = np.stack([np.ones(len(log_odds)), log_odds - center])
    # Computed from the totals, because the prevalence can round to 1.
    prior_log_odds = math.log(estimator.table.positive_total / estimator.table.negative_total)
    return _fit_last_coefficient(estimator, predictors, np.zeros(len(log_odds)), score_weights, [prior_log_odds, 0.0])


def _fit_intercept(estimator: MetricEstimator, log_odds: Floats, score_weights: Floats) -> Coefficient | None:
    """Fit ``a`` in ``logit P(positive) = a + log_odds``."""
    table = estimator.table
    # Start with a probability of 0.5 at the threshold that flags as many cases as there are positives.
    start_index = min(int((table.tp + table.fp)[1:].searchsorted(table.positive_total)), len(log_odds) - 1)
    predictors = np.ones((1, len(log_odds)))
    return _fit_last_coefficient(estimator, predictors, log_odds, score_weights, [-log_odds[start_index]])


def _fit_last_coefficient(
    estimator: MetricEstimator,
    predictors: Floats,
    offset: Floats,
    score_weights: Floats,
    initial_coefficients: list[float],
) -> Coefficient | None:
    """Fit a logistic regression and return its last coefficient, with influence ``covariance @ x * (label - p)``."""
    design = estimator.design
    mean_weight = float(score_weights.sum()) / estimator.table.case_count
    positive_counts = design.unit_sums.table.weighted_counts.positive / mean_weight
    fit = fit_logistic(predictors, offset, positive_counts, score_weights / mean_weight, np.array(initial_coefficients))
    if fit is None:
        return None
    leverage = fit.covariance[-1] @ predictors / mean_weight
    influence = PerClass(leverage * (1 - fit.probabilities), leverage * -fit.probabilities)
    return Coefficient.from_influence(
        design, estimator.confidence, fit.coefficients[-1], fit.covariance[-1, -1], influence
    )


def _estimate_observed_to_expected(estimator: MetricEstimator, score_weights: Floats) -> Coefficient | None:
    """Estimate ``sum(labels) / sum(probabilities)``, or return None if the denominator is negligible."""
    probabilities, observed = estimator.table.scores, estimator.table.positive_total
    expected = float(compute_dot_product(score_weights, probabilities))
    if censoring := (row_index := estimator.indexed_table.row_index).censoring:  # Every case has a probability.
        expected_terms = censoring.sampling_weights * np.clip(censoring.rows.scores, 0, 1)
        expected = float(expected_terms.sum())
    if expected < _MIN_EXPECTED_FRACTION * float(score_weights.sum()):
        return None
    ratio = observed / expected
    # The model variance is binomial, at the probabilities rescaled to the observed total.
    rescaled, mean_weight = np.minimum(ratio * probabilities, 1), score_weights.sum() / estimator.table.case_count
    model_variance = compute_dot_product(score_weights, rescaled * (1 - rescaled)) * mean_weight / expected / expected
    influence = PerClass((1 - ratio * probabilities) / expected, -ratio * probabilities / expected)
    case_terms = None
    if censoring:
        influence = PerClass(np.full(len(probabilities), 1 / expected), np.zeros(len(probabilities)))
        case_terms = row_index.split_by_class(-ratio / expected * expected_terms)
    return Coefficient.from_influence(
        estimator.design, estimator.confidence, ratio, float(model_variance), influence, case_terms
    )


def _compute_spiegelhalter_z(estimator: MetricEstimator, score_weights: Floats) -> float | None:
    """Compute ``sum((label - p) * (1 - 2 * p)) / sqrt(sum((1 - 2 * p)**2 * p * (1 - p)))`` (Spiegelhalter 1986).

    With clusters or censoring, the denominator is the sandwich standard error of the numerator.
    """
    design, p = estimator.design, estimator.table.scores
    table, residual_weights = design.unit_sums.table, 1 - 2 * p
    if design.sample_sizes.cluster_count or table.row_index.censoring:
        influence = InfluenceValues(table, residual_weights * (1 - p), residual_weights * -p)
        variance = design.compute_variance(influence).total
    else:
        squared_weights = table.squared_weight_sums.positive + table.squared_weight_sums.negative
        variance = compute_dot_product(squared_weights, residual_weights * residual_weights * p * (1 - p))
    if not variance:
        return None
    residuals = table.weighted_counts.positive - score_weights * p
    return convert_to_optional_float(compute_dot_product(residuals, residual_weights) / math.sqrt(variance))


def _compute_expected_calibration_error(bins: list[ReliabilityBin]) -> float:
    """Compute the mean of ``abs(observed - mean_score)`` over the bins, weighted by their sizes."""
    total_error = sum(
        score_bin.n * abs(score_bin.observed - score_bin.mean_score)
        for score_bin in bins
        if score_bin.observed is not None and score_bin.mean_score is not None
    )
    return total_error / sum(score_bin.n for score_bin in bins)


def _count_certain_cases(estimator: MetricEstimator) -> int:
    """Count the cases with a probability of exactly 0 or 1."""
    table, row_index = estimator.table, estimator.indexed_table.row_index
    indices = [index for index, bound in ((0, 1), (len(table.scores) - 1, 0)) if table.scores[index] == bound]
    if row_index.weights is not None:
        return sum(int(np.count_nonzero(row_index.weights[row_index.score_indices == index])) for index in indices)
    return sum(int(counts[index + 1] - counts[index]) for index in indices for counts in (table.tp, table.fp))


def _build_reliability_bins(estimator: MetricEstimator, score_weights: Floats) -> list[ReliabilityBin]:
    """Build right-closed bins, as in scikit-learn, with an interval for each observed proportion."""
    table, strategy = estimator.table, estimator.options.calibration_bins
    edges = compute_bin_edges(table, strategy)
    edge_indices = [len(table.scores), *(table.find_threshold_index(float(np.nextafter(x, 2))) for x in edges[1:])]
    bins = []
    for (low, high), (stop, start) in zip(pairwise(edges), pairwise(edge_indices), strict=True):
        if not (bin_weight := float(score_weights[start:stop].sum())):
            if strategy == "uniform":
                bins.append(ReliabilityBin(low, high, table.scale.rescale_counts(bin_weight), None, None, None))
            continue
        cells = estimator.design.create_cells(stop, start)
        mean_score = float(compute_dot_product(score_weights[start:stop], table.scores[start:stop])) / bin_weight
        observed = min(cells.counts[TP] / bin_weight, 1.0)
        interval = RateIntervals(cells, estimator.confidence, None).compute_precision_interval()
        bins.append(ReliabilityBin(low, high, table.scale.rescale_counts(bin_weight), mean_score, observed, interval))
    return bins


def _estimate_smooth_curve(estimator: MetricEstimator, score_weights: Floats) -> tuple[CalibrationCurve, float]:
    """Compute the lowess curve and the integrated calibration index, ``mean(abs(p - curve(p)))``.

    The index is that of Austin and Steyerberg (2019). A point of the curve is a weighted mean ``sum(k * label)``, so
    the band is its score interval, with variance ``sum(k**2 * (label - curve)**2)`` and unit fraction ``sum(k**2)``.
    """
    table, sample_sizes = estimator.design.unit_sums.table, estimator.design.sample_sizes
    probabilities, weights = estimator.table.scores[::-1], score_weights[::-1]
    smoother = LowessSmoother.from_scores(probabilities, weights, estimator.table.case_count)
    smoothed = smoother.weights @ smoother.sum_by_bin(table.weighted_counts.positive[::-1])
    errors = np.abs(probabilities - np.interp(probabilities, smoother.fit_points, smoothed))
    calibration_index = float(np.average(errors, weights=weights))
    observed = np.clip(smoothed, 0, 1)
    if sample_sizes.df < 1:
        return CalibrationCurve(smoother.fit_points, observed, None, None, None), calibration_index

    fitted = np.interp(smoother.bin_centers, smoother.fit_points, observed)
    positive_squares, negative_squares = (smoother.sum_by_bin(squares[::-1]) for squares in table.squared_weight_sums)
    variances = smoother.weights**2 @ (positive_squares * (1 - fitted) ** 2 + negative_squares * fitted**2)
    unit_fractions = smoother.weights**2 @ (positive_squares + negative_squares)
    confidence, z = estimator.confidence, estimator.confidence.z
    if sample_sizes.cluster_count:
        design_effects = _compute_design_effects(estimator, smoother, fitted, variances)
        variances, unit_fractions = variances * design_effects, unit_fractions * design_effects
        if confidence.is_adjusted:
            z = confidence.compute_t_quantile(max(min(sample_sizes.effective_sample_sizes) - 1, 1))
    fractions = unit_fractions.tolist()
    estimates = map(BoundedEstimate, observed.tolist(), variances.tolist(), fractions, fractions)
    if confidence.is_adjusted:
        limits, method = [estimate.compute_score_limits(z) for estimate in estimates], "influence_score"
    else:
        limits, method = [estimate.compute_wald_limits(z) for estimate in estimates], "influence_wald"
    low, high = np.array(limits).T.copy()
    return CalibrationCurve(smoother.fit_points, observed, low, high, confidence.create_band(method)), calibration_index


def _compute_design_effects(
    estimator: MetricEstimator, smoother: LowessSmoother, fitted: Floats, variances: Floats
) -> Floats:
    """Compute ``max(1, clustered_variance / variance)`` at each point of the curve.

    Each value takes a pass over the data, so a few points are computed and the others interpolated.
    """
    table = estimator.design.unit_sums.table
    score_bins = np.repeat(np.arange(len(fitted)), np.diff(smoother.bin_offsets, append=len(table.scores)))[::-1]
    point_indices = np.unique(np.linspace(0, len(variances) - 1, _DESIGN_EFFECT_POINT_COUNT).astype(np.intp))
    effects = []
    for index in point_indices:
        influence = ((smoother.weights[index] * (label - fitted)).take(score_bins) for label in (1, 0))
        clustered_variance = estimator.design.compute_variance(InfluenceValues(table, *influence)).total
        effects.append(max(clustered_variance / variances[index], 1.0) if variances[index] else 1.0)
    return np.interp(smoother.fit_points, smoother.fit_points[point_indices], effects)  # type: ignore[no-any-return]

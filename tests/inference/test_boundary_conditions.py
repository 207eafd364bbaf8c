"""Intervals and tests with zero variance, a confidence limit at the metric's bound, or a very small class."""

from itertools import permutations

import numpy as np
import pytest
from statsmodels.stats.contingency_tables import Table2x2
from statsmodels.stats.multitest import multipletests

from tauroc import compare, evaluate
from tests.support.checks import compute_delong_covariance, get_warning_codes
from tests.support.data import make_binary_sample, make_scores
from tests.support.oracles import Z_95, get_interval_limits

LABELS, SCORES = make_binary_sample(60)
OTHER_SCORES = make_scores(LABELS, 5)


def get_omnibus_fields(comparison):
    return tuple(vars(comparison.omnibus).values())


def test_wald_interval_is_clipped_at_zero():
    result = evaluate([1, 1, 1, 0, 1, 0, 0, 0], range(8), interval="wald")
    assert get_interval_limits(result.intervals["auc"]) == (0, pytest.approx(1 / 16 + Z_95 * result.auc_standard_error))


def test_difference_interval_is_clipped_at_both_bounds():
    labels, ascending_scores = [0, 0, 1, 1], np.arange(4)
    positive_difference, negative_difference = (
        compare(labels, {"a": sign * ascending_scores, "b": -sign * ascending_scores}).pairs[0].interval
        for sign in (1, -1)
    )
    assert (positive_difference.high, negative_difference.low) == (1, -1)


@pytest.mark.parametrize("interval_method", ["adjusted", "wald"])
def test_auc_p_value_is_one_when_classes_tie_in_every_cluster(interval_method):
    result = evaluate([0, 1] * 4, np.arange(8) // 2, clusters=np.arange(8) // 2, interval=interval_method)
    assert (result.auc, result.auc_standard_error, result.auc_p_value) == (0.5, 0, 1)
    assert result.intervals["auc"].low < 0.2 and result.intervals["auc"].high > 0.8


@pytest.mark.parametrize(("options", "expected_method"), [({}, "delong_wald"), ({"bootstrap": 20}, "bootstrap_logit")])
def test_tiny_variance_is_not_treated_as_zero(options, expected_method):
    counts = {"scores": [2, 1], "positives": [4 * 10**14, 10**14], "negatives": [10**14, 4 * 10**14]}
    assert evaluate(counts=counts, interval="wald", **options).intervals["auc"].method == expected_method


@pytest.mark.parametrize("interval_method", ["adjusted", "wald"])
def test_odds_ratio_uses_gart_interval_unless_both_diagonals_have_empty_cell(interval_method):
    def compute_odds_ratio_interval(*cells):
        confusion = dict(zip(("tp", "fp", "fn", "tn"), cells, strict=True))
        return evaluate(confusion=confusion, interval=interval_method).at_threshold.intervals["diagnostic_odds_ratio"]

    low, _ = Table2x2(np.array([[9, 0], [3, 7]]) + 0.5).oddsratio_confint()
    assert get_interval_limits(compute_odds_ratio_interval(9, 0, 3, 7)) == pytest.approx((low, np.inf))
    assert get_interval_limits(compute_odds_ratio_interval(0, 9, 7, 3)) == pytest.approx((0, 1 / low))
    assert compute_odds_ratio_interval(9, 7, 0, 0) is None
    assert compute_odds_ratio_interval(9, 0, 3, 7).method == "log_padded"
    assert compute_odds_ratio_interval(9, 1, 3, 7).method == {"adjusted": "log_padded", "wald": "log"}[interval_method]


def test_odds_ratio_interval_has_positive_width_for_identical_clusters():
    point = evaluate([1, 1, 0, 0] * 4, [0.9, 0.1] * 8, clusters=np.arange(16) // 4, interval="wald").at_threshold
    interval = point.intervals["diagnostic_odds_ratio"]
    assert (interval.method, interval.low * interval.high) == ("log_padded", pytest.approx(1))
    assert interval.low < 0.5


@pytest.mark.parametrize("options", [{}, {"interval": "wald"}, {"alternative": "greater"}])
def test_paired_test_gives_p_value_one_for_identical_rankings(options):
    comparison = compare(LABELS, {"a": SCORES, "b": SCORES * 2}, **options)
    (pair,) = comparison.pairs
    assert (pair.difference, pair.statistic, pair.p_value, pair.interval) == (0, 0, 1, None)
    assert get_omnibus_fields(comparison) == (0, 0, None, 1)


@pytest.mark.parametrize("sign", [1, -1])
def test_paired_interval_has_positive_width_under_perfect_separation(sign):
    (pair,) = compare([0] * 5 + [1] * 5, {"a": sign * np.arange(10), "b": sign * np.arange(10)}).pairs
    assert get_interval_limits(pair.interval) == pytest.approx(np.log(0.05) / 2 / 5 * np.array([1, -1]))


def test_delong_test_applies_to_equal_aucs_with_variance_in_one_class():
    labels = np.array([0, 1, 1, 0, 0, 0])
    scores_a = np.array([1, 2, 3, 4, 0, 0])
    scores_b = np.array([4, 2, 3, 1, 0, 0])
    (pair,) = compare(labels, {"a": scores_a, "b": scores_b}, interval="wald").pairs
    margin_of_error = Z_95 * np.sqrt([1, -1] @ compute_delong_covariance(labels, scores_a, scores_b) @ [1, -1])
    assert get_interval_limits(pair.interval) == pytest.approx((-margin_of_error, margin_of_error))


@pytest.mark.parametrize("paired", [None, False])
@pytest.mark.parametrize("sign", [1, -1])
def test_wald_test_is_undefined_for_difference_with_zero_variance(sign, paired):
    comparison = compare(LABELS, {"a": sign * LABELS, "b": -sign * LABELS}, interval="wald", paired=paired)
    (pair,) = comparison.pairs
    assert (pair.difference, pair.statistic, pair.p_value, pair.interval) == (sign, None, None, None)
    assert get_omnibus_fields(comparison) == (None, 0, None, None)


@pytest.mark.parametrize("interval", ["wald", "adjusted"])
def test_missing_p_value_warning_agrees_with_the_pair(interval):
    comparison = compare(LABELS, {"a": LABELS, "b": -LABELS}, interval=interval)
    is_warned = any("no interval or p-value" in warning.message for warning in comparison.warnings)
    assert is_warned == (comparison.pairs[0].p_value is None) == (interval == "wald")


def test_wald_omnibus_test_is_undefined_if_one_difference_has_zero_variance():
    for models in permutations({"perfect": LABELS, "inverted": -LABELS, "noisy": SCORES}.items()):
        assert get_omnibus_fields(compare(LABELS, dict(models), interval="wald")) == (None, 1, None, None)


def test_omnibus_p_value_is_one_for_equal_aucs_with_zero_variance():
    assert get_omnibus_fields(compare(LABELS, {"a": LABELS, "b": LABELS}, interval="wald", paired=False)) == (
        0,
        0,
        None,
        1,
    )


def test_omnibus_df_counts_linearly_independent_differences():
    """One model improves the low scores, one the high scores, and one both, so its difference is the sum of theirs."""
    labels, base_scores = np.arange(40) % 2, np.arange(40.0)
    low_score_shift, high_score_shift = (3 * labels * row_mask for row_mask in (base_scores < 10, base_scores > 24))
    models = {
        "base": base_scores,
        "low": base_scores + 0.5 * low_score_shift,
        "high": base_scores + high_score_shift + 0.5 * (high_score_shift > 0),
    }
    combined_model = {"both": models["low"] + models["high"] - base_scores}
    three_model_fields, four_model_fields = (
        get_omnibus_fields(compare(labels, model_set, interval="wald"))
        for model_set in (models, models | combined_model)
    )
    assert (four_model_fields[1], four_model_fields) == (2, pytest.approx(three_model_fields))


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_unpaired_test_is_undefined_if_one_model_has_one_positive(order):
    has_score = (LABELS == 0) | (np.arange(60) == LABELS.argmax())
    models = {"a": np.where(has_score, SCORES, np.nan), "b": OTHER_SCORES}
    comparison = compare(LABELS, {name: models[name] for name in order}, paired=False, missing="drop")
    (pair,), aucs = comparison.pairs, {model.name: model.auc for model in comparison.models}
    assert (pair.difference, pair.p_value, pair.interval) == (aucs[pair.a] - aucs[pair.b], None, None)
    assert (comparison.omnibus, "too_few_cases" in get_warning_codes(comparison)) == (None, True)


@pytest.mark.parametrize(("metric", "variance_method"), [("auc", "delong"), ("average_precision", "influence")])
def test_difference_interval_reports_method(metric, variance_method):
    for interval_method, expected_method in (("wald", variance_method), ("adjusted", f"{variance_method}_adjusted")):
        (pair,) = compare(LABELS, {"a": SCORES, "b": OTHER_SCORES}, metric=metric, interval=interval_method).pairs
        assert pair.interval.method == expected_method


def test_holm_adjustment_matches_statsmodels():
    labels = make_binary_sample(300)[0]
    pairs = compare(labels, {str(seed): make_scores(labels, seed, seed / 2) for seed in range(1, 5)}).pairs
    expected = multipletests([pair.p_value for pair in pairs], method="holm")[1]
    assert expected.max() < 0.5
    assert [pair.p_adjusted for pair in pairs] == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("alternative", "expected_p_value"), [("greater", 0.9584), ("less", 0.0416), ("two-sided", 0.0833)]
)
def test_mcnemar_p_value_follows_alternative(alternative, expected_p_value):
    models = {"a": [0, 0, 0, 1, 0, 0], "b": [1, 1, 1, 1, 0, 0]}
    (pair,) = compare([1, 1, 1, 1, 0, 0], models, threshold=0.5, alternative=alternative).pairs
    assert pair.mcnemar["sensitivity"].p_value == pytest.approx(expected_p_value, abs=1e-4)


def test_weighted_mcnemar_p_value_underflows_to_zero():
    labels = np.arange(4000) % 2
    (pair,) = compare(labels, {"a": labels, "b": 1 - labels}, threshold=0.5, weights=np.linspace(1, 2, 4000)).pairs
    assert pair.mcnemar["sensitivity"].p_value == 0

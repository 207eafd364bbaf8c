"""Alternative labels, data splits and stacked models."""

import numpy as np
import pandas as pd
import pytest

from tauroc import compare, evaluate
from tests.readers.columns.samples import (
    AUC,
    CONFIDENCE,
    LABELS,
    OTHER_SCORES,
    PREDICTIONS,
    RATINGS,
    SCORES,
    post_columns,
)
from tests.support.checks import assert_problem_response, get_warning_codes


@pytest.mark.parametrize(
    ("columns", "parameter", "value"),
    [
        ({"churn": LABELS, "label": PREDICTIONS, "score": SCORES}, "label_column", "churn"),
        ({"y_true": LABELS, "vote": PREDICTIONS, "score": CONFIDENCE}, "predicted_column", "vote"),
        ({"y": LABELS, "score": RATINGS, "output": SCORES}, "score_column", "output"),
        ({"y": LABELS, "credit_score": RATINGS[::-1], "margin": SCORES * 9 - 4}, "score_column", "margin"),
        ({"churn": LABELS, "is_gold_member": PREDICTIONS[::-1], "prob": SCORES}, "label_column", "churn"),
        ({"Actual_Churn": LABELS, "label": (OTHER_SCORES > 0.5) * 1, "prob": SCORES}, "label_column", "Actual_Churn"),
        ({"y_true": LABELS, "pred": OTHER_SCORES > 0.8, "prob": (1 + SCORES) / 2}, "predicted_column", "none"),
        ({"y": LABELS, "score": SCORES, "frequency": RATINGS}, "count_column", "none"),
        ({"y": LABELS, "probability": 0.5, "xgb": SCORES}, "score_column", "xgb"),
        ({"y": LABELS, "score": np.random.default_rng(1).integers(1, 6, 300), "xgb": SCORES}, "score_column", "xgb"),
    ],
)
def test_ambiguity_error_suggests_resolving_option(http, columns, parameter, value):
    document = assert_problem_response(post_columns(http, columns), 422, "unclear_columns")
    assert document["errors"][0]["parameter"] == parameter
    assert value in document["errors"][0]["detail"]
    assert post_columns(http, columns, **{parameter: value}).json()["auc"] == pytest.approx(AUC)


def test_informative_rating_needs_no_score_column(http):
    columns = {"y": LABELS, "score": RATINGS, "marker": SCORES}
    assert post_columns(http, columns).json()["columns"]["score"] == "score"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("split", [0, 1]),
        ("Split", ["a", "b", "c"]),
        ("set", ["train", None]),
        ("part", ["trn", "tune", "tst"]),
        ("sample", ["in-sample", "out-of-sample"]),
    ],
)
def test_data_splits_are_not_pooled_silently(http, name, values):
    columns = {"y": LABELS, "score": SCORES, name: values * (300 // len(values))}
    assert assert_problem_response(post_columns(http, columns), 422)["errors"][0]["parameter"] == "group_column"
    assert post_columns(http, columns, group_column="none").json()["n"] == 300


def test_numbered_folds_are_pooled(http):
    assert post_columns(http, {"y": LABELS, "score": SCORES, "split": np.arange(300) % 5}).json()["n"] == 300


def test_split_hint_keeps_selected_group(http):
    columns = {"y": LABELS, "score": SCORES, "site": ["a"] * 200 + ["b"] * 100, "split": ["train", "test"] * 150}
    assert (
        "group_column=site,split and group=a/test" in post_columns(http, columns, group_column="site", group="a").text
    )
    assert post_columns(http, columns, group_column="site,split", group="a/test").json()["n"] == 100


def test_comparison_does_not_rank_confidences(http):
    columns = {"y": LABELS, "a_pred": PREDICTIONS, "a_conf": CONFIDENCE, "b": OTHER_SCORES}
    assert "may be the confidence" in assert_problem_response(post_columns(http, columns, "compare"), 422)["detail"]


def test_class_numbers_are_not_ranked_in_reverse(http):
    columns = {"y": 2 - LABELS, "model_a": 2 - PREDICTIONS}
    problem = assert_problem_response(post_columns(http, columns, positive_label=1), 422)
    assert problem["errors"][0]["parameter"] == "predicted_column"
    result = post_columns(http, columns, positive_label=1, predicted_column="model_a").json()
    assert result["auc"] == pytest.approx(evaluate(LABELS, PREDICTIONS).auc)


STACKED = pd.DataFrame(
    {
        "id": np.tile(range(300), 2),
        "model": np.repeat(["a", "b"], 300),
        "y": np.tile(LABELS, 2),
        "prob": [*SCORES, *OTHER_SCORES],
    }
)


@pytest.mark.parametrize("frame", [STACKED.sample(frac=1, random_state=3), STACKED.drop(columns="id")])
def test_stacked_models_are_compared_not_pooled(http, frame):
    (pair,) = post_columns(http, frame, "compare").json()["pairs"]
    (expected,) = compare(LABELS, {"a": SCORES, "b": OTHER_SCORES}).pairs
    assert (pair["paired"], pair["p_value"]) == (True, pytest.approx(expected.p_value))
    assert assert_problem_response(post_columns(http, frame), 422)["errors"][0]["parameter"] == "model_column"
    assert post_columns(http, frame, model_column="none").json()["n"] == 600


def test_stacked_models_require_same_cases(http):
    incomplete = STACKED.drop(index=[310, 320])
    assert (
        assert_problem_response(post_columns(http, incomplete, "compare"), 422, "cannot_pair")["errors"][0]["row"] == 12
    )
    models = post_columns(http, incomplete, "compare", missing="drop").json()["models"]
    assert {model["name"]: model["gaps"] for model in models} == {"a": 0, "b": 2}
    flipped = STACKED.assign(y=STACKED["y"] ^ (STACKED.index == 305))
    assert (
        assert_problem_response(post_columns(http, flipped, "compare", model_column="model"), 422)["errors"][0]["row"]
        == 307
    )
    unpaired = post_columns(http, incomplete.drop(columns="id"), "compare", model_column="model", paired="false").json()
    assert [model["n"] for model in sorted(unpaired["models"], key=lambda model: model["name"])] == [300, 298]


def test_stacked_models_with_repeats_require_ids(http):
    repeated = pd.concat([STACKED.assign(seed=seed) for seed in (1, 2)])
    assert (
        assert_problem_response(post_columns(http, repeated.drop(columns="id"), "compare"), 422)["errors"][0][
            "parameter"
        ]
        == "id_column"
    )
    assert post_columns(http, repeated, "compare").json()["models"][0]["clusters"] == 300


def test_comparison_with_score_column_pivots_stacked_models(http):
    (pair,) = post_columns(http, STACKED.assign(other=1 - STACKED["prob"]), "compare", score_column="prob").json()[
        "pairs"
    ]
    assert pair["p_value"] == pytest.approx(compare(LABELS, {"a": SCORES, "b": OTHER_SCORES}).pairs[0].p_value)


def test_stacked_models_are_paired_by_unlisted_key(http):
    frame = STACKED.rename(columns={"id": "image", "model": "backbone"}).sample(frac=1, random_state=3)
    assert "model_column=backbone" in assert_problem_response(post_columns(http, frame, "compare"), 422)["detail"]
    (pair,) = post_columns(http, frame, "compare", model_column="backbone").json()["pairs"]
    assert pair["p_value"] == pytest.approx(compare(LABELS, {"a": SCORES, "b": OTHER_SCORES}).pairs[0].p_value)


@pytest.mark.parametrize("ids", [{}, {"id": range(300)}, {"text": [f"text {row}" for row in range(300)]}])
def test_equal_class_counts_do_not_pair_models(http, ids):
    columns = {"model": np.repeat(["a", "b"], 150), "label": np.arange(300) % 2, "score": SCORES} | ids
    assert "paired=false" in assert_problem_response(post_columns(http, columns, "compare"), 422)["detail"]
    for paired in (True, False):
        (pair,) = post_columns(http, columns, "compare", model_column="model", paired=paired).json()["pairs"]
        assert pair["paired"] is paired


def test_pooled_rows_warning_names_balanced_column(http):
    result = post_columns(http, STACKED.drop(columns="id").rename(columns={"model": "objective"})).json()
    assert (result["n"], get_warning_codes(result)) == (600, ["pooled_rows"])
    assert "model_column=objective" in result["warnings"][0]["message"]


@pytest.mark.parametrize(
    ("options", "row_count", "is_warned"),
    [
        ({"group_column": "none"}, 300, False),
        ({"group_column": "split"}, 300, True),
        ({"group_column": "site,split"}, 300, True),
        ({"group_column": "split", "group": "test"}, 100, False),
    ],
)
def test_data_splits_are_pooled_only_on_request(http, options, row_count, is_warned):
    columns = {"split": np.repeat(["train", "train", "test"], 100), "site": RATINGS[::-1], "y": LABELS, "prob": SCORES}
    result = post_columns(http, columns, **options).json()
    assert (result["n"], "pooled_rows" in get_warning_codes(result)) == (row_count, is_warned)
    comparison = post_columns(http, columns | {"other": OTHER_SCORES}, "compare", **options).json()
    assert (comparison["models"][0]["n"], "pooled_rows" in get_warning_codes(comparison)) == (row_count, is_warned)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"group_column": "site"}, "set group_column=site,split."),
        ({"group_column": "site", "groups_as": "folds"}, "remove the other splits' rows"),
        ({"group_column": "site,split", "groups_as": "folds"}, "remove the other splits' rows"),
    ],
)
def test_data_splits_are_not_pooled_within_or_averaged_over_groups(http, options, expected):
    columns = {"split": np.repeat(["train", "test"], 150), "site": ["a", "b"] * 150, "y": LABELS, "prob": SCORES}
    assert expected in assert_problem_response(post_columns(http, columns, **options), 422)["detail"]


def test_group_within_one_split_is_evaluated(http):
    splits = {"is_train": np.repeat(["true", "false"], 150), "split": np.repeat(["train", "test"], 150)}
    columns = splits | {"y": LABELS, "prob": SCORES}
    assert "group_column=is_train and group=false" in post_columns(http, columns).text
    result = post_columns(http, columns, group_column="is_train", group="false").json()
    assert (result["n"], get_warning_codes(result)) == (150, [])


def test_constant_true_label_is_not_replaced_by_predictions(http):
    problem = assert_problem_response(post_columns(http, {"y_true": 0, "label": PREDICTIONS, "score": SCORES}), 422)
    assert 'Candidates: "label", "y_true"' in problem["detail"]

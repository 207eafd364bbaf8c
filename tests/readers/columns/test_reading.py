"""Scores in the layouts of other tools give the same result as the labels and scores that they encode."""

import io

import numpy as np
import pandas as pd
import pytest

from tauroc import evaluate
from tests.readers.columns.samples import (
    AUC,
    CONFIDENCE,
    LABELS,
    LOGIT_OFFSETS,
    OTHER_SCORES,
    PREDICTIONS,
    RATINGS,
    SCORES,
    TEXT_LABELS,
    TEXT_PREDICTIONS,
    post_columns,
)
from tests.support.checks import assert_problem_response, assert_results_close, get_warning_codes

LAYOUTS = {
    "high scores with predictions": {"label": LABELS, "y_pred": PREDICTIONS, "score": (1 + SCORES) / 2},
    "record of the top class": {
        "label": LABELS,
        "prediction": [
            str([{"label": f"LABEL_{c}", "score": p}]) for c, p in zip(PREDICTIONS, CONFIDENCE.tolist(), strict=True)
        ],
    },
    "caret": {
        "pred": TEXT_PREDICTIONS,
        "obs": TEXT_LABELS,
        "No": 1 - SCORES,
        "Yes": SCORES,
        "rowIndex": range(300),
        "mtry": 2,
    },
    "class in brackets": {
        "Churn": TEXT_LABELS,
        "P (Churn=No)": 1 - SCORES,
        "P (Churn=Yes)": SCORES,
        "Prediction": TEXT_PREDICTIONS,
    },
    "classes as names": {"pred": TEXT_PREDICTIONS, "observed": TEXT_LABELS, "No": 1 - SCORES, "Yes": SCORES},
    "logits": {"label": LABELS, "logits_0": LOGIT_OFFSETS, "logits_1": LOGIT_OFFSETS + SCORES * 8},
    "role tokens in names": {
        "Actual_Churn": LABELS,
        "tenure": RATINGS,
        "y_proba_rf": SCORES,
        "senior": PREDICTIONS[::-1],
    },
    "unrecognized names": {"died": LABELS, "crp": SCORES},
    "multivalued class column with true labels": {"class": RATINGS, "true_outcome": LABELS, "anomaly_score": SCORES},
    "lists as text": {"label": LABELS, "probability": [str([1 - p, p]) for p in SCORES.tolist()]},
    "arrays as text": {"label": LABELS, "probability": [str(np.array([1 - p, p])) for p in SCORES]},
    "lists in the order of predictions": {
        "label": TEXT_LABELS,
        "prediction": TEXT_PREDICTIONS,
        "probability": [f"[{p},{1 - p}]" for p in SCORES],
    },
    "records as text": {
        "label": TEXT_LABELS,
        "scores": [str([{"label": "Yes", "score": p}, {"label": "No", "score": 1 - p}]) for p in SCORES.tolist()],
    },
    "a mapping as text": {"label": LABELS, "probs": [str({1: p, 0: 1 - p}) for p in SCORES.tolist()]},
    "model column as covariate": {
        "model": np.where(OTHER_SCORES > 0.3, "van", "coupe"),
        "label": LABELS,
        "score": SCORES,
    },
}


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_gives_expected_auc(http, name, is_sorted):
    frame = pd.DataFrame(LAYOUTS[name]).iloc[np.argsort(LABELS, kind="stable") if is_sorted else slice(None)]
    options = {"label_column": "Churn"} if "Churn" in frame else {}
    result = post_columns(http, frame, **options).json()
    assert (result.get("auc"), result.get("n")) == pytest.approx((AUC, 300)), result


def test_inverted_score_warning_suggests_predicted_column(http):
    result = post_columns(http, {"y": LABELS, "score": 1 - SCORES / 2}).json()
    assert "predicted_column" in result["warnings"][0]["message"]


def test_stored_confidence_fixes_positive_class(http):
    columns = {"target": LABELS, "prediction_label": PREDICTIONS, "prediction_score": CONFIDENCE}
    options = {"predicted_column": "prediction_label"}
    created = post_columns(http, columns, "evaluations", **options)
    assert http.get(created.headers["Location"]).json()["columns"]["read_as"] == "the confidence in the predicted class"
    assert_problem_response(http.get(created.headers["Location"], params={"positive_label": 0}), 422, "invalid_labels")
    assert post_columns(http, columns, positive_label=0, **options).json()["auc"] == pytest.approx(AUC)


def test_predicted_classes_follow_positive_label(http):
    result = post_columns(http, {"actual": 2 - LABELS, "predicted": 2 - PREDICTIONS}, positive_label=1).json()
    assert result["auc"] == evaluate(LABELS, PREDICTIONS).auc


def test_comparison_excludes_non_model_columns(http):
    columns = {"y": LABELS, "a_prob_0": 1 - SCORES, "a_prob_1": SCORES, "a_pred": PREDICTIONS, "b": OTHER_SCORES}
    columns |= {"sex": PREDICTIONS[::-1], "reader": RATINGS[::-1], "version": 3}
    result = post_columns(http, columns, "compare").json()
    assert [{pair["a"], pair["b"]} for pair in result["pairs"]] == [{"a_prob_1", "b"}]
    assert get_warning_codes(result) == ["unused_columns"]
    assert (
        "version"
        in assert_problem_response(post_columns(http, columns, "compare", baseline="b"), 422)["errors"][0]["detail"]
    )
    diagnostic_tests = post_columns(
        http, {"y": LABELS, "reader_1": RATINGS, "rapid_test": OTHER_SCORES.round()}, "compare"
    ).json()
    assert len(diagnostic_tests["models"]) == 2


@pytest.mark.parametrize("sentinel", [-1, -999])
def test_sentinel_among_probabilities_is_missing(http, sentinel):
    columns = {"y": LABELS, "prob": np.where(np.arange(300) < 290, SCORES, sentinel)}
    assert assert_problem_response(post_columns(http, columns), 422, "missing_values")["errors"][0]["row"] == 292
    result = post_columns(http, columns, missing="drop").json()
    assert (result["auc"], result["dropped"]) == (evaluate(LABELS[:290], SCORES[:290]).auc, 10)
    assert post_columns(http, columns | {"prob": [*(SCORES[1:] - 0.5), sentinel]}).json()["n"] == 300


@pytest.mark.parametrize(
    "names",
    [
        ["<2", "2-3.9", "4 to 5.9", "6–8", ">8"],
        ["≤1", "(1, 2]", "(2, 3]", "(3, 4]", "4+"],
        ["[0, 9]", "[10, 19]", "[20, 29]", "[30, 39]", "[40, 49]"],
        ["<1", "<2", "<5", "<10", "10 or more"],
        ["<0,5", "0,5", "1,5", "2", "> 2"],
    ],
)
def test_range_scores_preserve_order(http, names):
    expected = evaluate(LABELS, RATINGS).auc
    assert post_columns(http, {"y": LABELS, "score": np.array(names)[RATINGS - 1]}).json()["auc"] == expected
    transposed = pd.crosstab(TEXT_LABELS, RATINGS, margins=True, margins_name="Total").set_axis(
        [*names, "Total"], axis=1
    )
    assert http.post("/v1/evaluate", content=transposed.to_csv(sep=";")).json()["auc"] == expected


def test_score_order_error_gives_row_of_unknown_value(http):
    columns = {"y": [0, 1, 1], "risk": ["low", "High ", "severe"]}
    assert assert_problem_response(post_columns(http, columns, score_order="low,high"), 422)["errors"][0]["row"] == 4


def test_class_measurement_columns_match_array_result(http):
    frame = pd.DataFrame({"Well": pd.Series(SCORES[LABELS == 0]), "Ill": pd.Series(SCORES[LABELS == 1])})
    options = {"positives_column": "Ill", "negatives_column": "Well"}
    assert_results_close(
        post_columns(http, frame, **options).json(), evaluate(LABELS, SCORES), "columns", "positive_label"
    )
    frame.loc[3, "Ill"] = None
    assert assert_problem_response(post_columns(http, frame, **options), 422, "missing_values")["errors"][0]["row"] == 5
    assert post_columns(http, frame, missing="drop", **options).json()["dropped"] == 1


def test_headerless_file_uses_column_positions(http):
    text = pd.DataFrame({"a": SCORES, "b": LABELS, "c": OTHER_SCORES}).to_csv(index=False, header=False)
    assert_problem_response(http.post("/v1/evaluate", content=text), 422, "unclear_columns")
    result = http.post("/v1/evaluate?label_column=2&score_column=1", content=text).json()
    assert (result["auc"], result["n"]) == (AUC, 300)
    error = assert_problem_response(http.post("/v1/evaluate", content="yes,0.9\nyes,0.3\nno,NA\nno,0.4\n"), 422)[
        "errors"
    ][0]
    assert (error["row"], error["column"]) == (3, "2")


@pytest.mark.parametrize("names", [("patient_id", "id"), ("subject_id", "sample_id")])
def test_subject_column_with_case_ids_becomes_cluster(http, names):
    columns = dict(zip(names, (np.arange(300) // 6, range(300)), strict=True)) | {"y": LABELS, "score": SCORES}
    assert_results_close(
        post_columns(http, columns).json(), evaluate(LABELS, SCORES, clusters=np.arange(300) // 6), "columns"
    )
    assert post_columns(http, columns, cluster_column="none").json()["clusters"] is None


def test_parquet_vector_column_requires_two_scores(http):
    frame = pd.DataFrame({"label": LABELS, "probability": np.column_stack([1 - SCORES, SCORES]).tolist()})
    frame.to_parquet(file := io.BytesIO())
    assert http.post("/v1/evaluate", content=file.getvalue()).json()["auc"] == AUC
    frame.at[7, "probability"] = [0.1, 0.2, 0.7]
    frame.to_parquet(file := io.BytesIO())
    assert assert_problem_response(http.post("/v1/evaluate", content=file.getvalue()), 422)["errors"][0]["row"] == 8


def test_logits_of_two_models_are_not_subtracted(http):
    assert (
        post_columns(http, {"y": LABELS, "logit_0": OTHER_SCORES, "logit_1": SCORES}, score_column="logit_1").json()[
            "auc"
        ]
        == AUC
    )


@pytest.mark.parametrize("first_column_name", ["", "Group", "Rep"])
def test_integer_class_columns_with_row_numbers_are_ambiguous(http, first_column_name):
    columns = {first_column_name: [1, 2, 3], "Dies": [2, 5, 43], "Lives": [30, 18, 19]}
    options = {"positives_column": "Dies", "negatives_column": "Lives"}
    assert (
        assert_problem_response(post_columns(http, columns, **options), 422)["errors"][0]["parameter"] == "score_column"
    )
    assert [post_columns(http, columns, score_column=name, **options).json()["n"] for name in ("1", "none")] == [117, 6]


def test_range_scores_separate_ties_and_reject_ambiguous_thousands(http):
    text = "dose;positives;negatives\n{};1;9\n{};4;6\n{};9;1\n"
    expected = http.post("/v1/evaluate", content=text.format(1, 2, 3)).json()["auc"]
    assert http.post("/v1/evaluate", content=text.format(0, "0-1", "1-2")).json()["auc"] == expected
    problem = assert_problem_response(
        http.post("/v1/evaluate", content=text.format("<500", "500-999", "1.000-1.999")), 422
    )
    assert problem["errors"][0]["row"] == 4


@pytest.mark.parametrize("options", [{"missing_codes": "x"}, {"missing_codes": "none,-1"}, {"missing_codes": "nan"}])
def test_missing_codes_rejects_non_numbers(http, options):
    problem = assert_problem_response(post_columns(http, {"y": LABELS, "score": SCORES}, **options), 422)
    assert problem["errors"][0]["parameter"] == "missing_codes"


def test_missing_codes_apply_to_every_model(http):
    columns = {"y": LABELS, "a": [7, *SCORES[1:]], "b": [*OTHER_SCORES[:-2], 7, -2.5]}
    assert_problem_response(post_columns(http, columns, "compare", missing_codes="7,-2.5"), 422, "missing_values")
    models = post_columns(http, columns, "compare", missing_codes="7,-2.5", missing="drop").json()["models"]
    assert {model["name"]: model["gaps"] for model in models} == {"a": 1, "b": 2}


@pytest.mark.parametrize("last_user", [3000, "", "03000"])
def test_many_groups_are_integers_only_if_all_are_canonical(http, last_user):
    users = [*np.repeat(np.arange(3000), 2).tolist(), last_user]
    columns = {"user": users, "y": [0, 1] * 3000 + [1], "prob": np.random.default_rng(0).random(6001)}
    groups = post_columns(http, columns, group_column="user", curve_points=0).json()["groups"]
    assert [group["n"] for group in groups] == [2] * 3000 + [1]
    assert groups[10]["group"] == ("10" if last_user == "03000" else 10)

"""The option `fields` through HTTP, Python, the client and the command line. The oracle is the full result."""

import json
import pickle
import random

import numpy as np
import pytest
from click.testing import CliRunner

import tauroc
from tauroc.cli.commands import compare, evaluate
from tauroc.cli.stored import get, store
from tests.support.checks import assert_problem_response
from tests.support.data import make_binary_sample, make_scores

LABELS, SCORES = (column.tolist() for column in make_binary_sample(60, seed=3))
ROWS = {"labels": LABELS, "scores": SCORES}
GROUPS = ["a", "b", "c"] * 20
MODELS = {"labels": LABELS, "models": {"old": SCORES, "new": make_scores(np.array(LABELS), 4, 0.1).tolist()}}
PROBABILITIES = np.random.default_rng(0).dirichlet([1, 1, 1], (2, 60))
CLASS_SCORES = [dict(zip("abc", scores.T.tolist(), strict=True)) for scores in PROBABILITIES]
ANALYSES = {"include": ["calibration", "decision_curve", "bands", "binormal", "equal_error_rate"], "cut_points": [0.5]}
REQUESTS = {
    "analyses": ("evaluate", ROWS | ANALYSES | {"max_fpr": 0.3, "groups": GROUPS}),
    "bootstrap": ("evaluate", ROWS | {"bootstrap": 20, "min_recall": 0.8, "require": ["recall>=0.5"], "max_fpr": 0.9}),
    "follow-up": ("evaluate", ROWS | {"times": list(range(1, 61)), "horizon": 30}),
    "one class": ("evaluate", {"labels": [1, 1], "scores": [0.2, 0.4]}),
    "classes": ("evaluate", {"labels": GROUPS, "class_scores": CLASS_SCORES[0]}),
    "gate": ("compare", MODELS | {"baseline": "old", "threshold": 0.5, "curve_points": 5}),
    "logits": ("compare", MODELS | {"models": {"a": np.log(SCORES).tolist(), "b": list(range(60))}}),
    "compared classes": ("compare", {"labels": GROUPS, "models": dict(zip("xy", CLASS_SCORES, strict=True))}),
}
SAMPLED_PATH_COUNT = 12


def list_paths(value, prefix=()):
    if isinstance(value, list):
        return {path for item in value for path in list_paths(item, prefix)}
    members = value.items() if isinstance(value, dict) else ()
    return {path for name, member in members for path in {(*prefix, name), *list_paths(member, (*prefix, name))}}


def select_path(value, path):
    if not path or value is None:
        return value
    if isinstance(value, list):
        return [select_path(item, path) for item in value]
    return {path[0]: select_path(value[path[0]], path[1:])}


@pytest.mark.parametrize(("route", "body"), REQUESTS.values(), ids=REQUESTS)
def test_fields_select_members_of_the_full_result(http, route, body):
    full = http.post(f"/v1/{route}", json=body).json()
    paths = sorted(list_paths(full))
    for path in [(name,) for name in full if "auc" in full] + random.Random(0).sample(paths, SAMPLED_PATH_COUNT):
        partial = http.post(f"/v1/{route}", json=body, params={"fields": ".".join(path)}).json()
        expected = select_path(full, path) | ({} if full["passed"] is None else {"passed": full["passed"]})
        assert partial == expected | {"warnings": full["warnings"]}, path
    every_path = [".".join(path) for path in paths]
    assert http.post(f"/v1/{route}", json=body | {"fields": every_path}).json() == full


def test_fields_keep_the_warnings_of_a_selected_analysis():
    arguments = {"labels": [1, 0, 1, 0], "scores": [0, 0.4, 0.8, 0.9], "include": "calibration"}
    partial = tauroc.evaluate(**arguments, fields="calibration.log_loss")
    assert partial.warnings == tauroc.evaluate(**arguments).to_dict()["warnings"]
    assert "infinite_log_loss" in [warning.code for warning in partial.warnings]


def test_fields_skip_unselected_computations(monkeypatch):
    for name in ("bootstrap.run_bootstrap", "compute_roc_curve", "optional_analyses.estimate_calibration"):
        monkeypatch.setattr(f"tauroc.analysis.evaluate.{name}", None)
    monkeypatch.setattr("tauroc.inference.rate_intervals.RateIntervals.__init__", None)
    partial = tauroc.evaluate(**ROWS, bootstrap=100, include="calibration", fields="auc,at_threshold.recall")
    assert list(partial) == ["auc", "at_threshold", "warnings"]


@pytest.mark.parametrize(
    ("request_name", "field"), [("classes", "macro"), ("gate", "pairs"), ("compared classes", "pairs")]
)
def test_fields_skip_unselected_details_of_models_and_classes(monkeypatch, request_name, field):
    route, body = REQUESTS[request_name]
    function = {"evaluate": tauroc.evaluate_classes, "compare": tauroc.compare}[route]
    options = {name: value for name, value in body.items() if name not in ("labels", "models", "class_scores")}
    arguments = body["labels"], body.get("models") or body["class_scores"]
    expected = function(*arguments, **options).to_dict()[field]
    for name in ("evaluate.compute_roc_curve", "multiclass.MicroAverageAccumulator"):
        monkeypatch.setattr(f"tauroc.analysis.{name}", None)
    assert function(*arguments, **options, fields=field)[field] == expected


@pytest.mark.parametrize(
    ("request_name", "fields", "expected"),
    [
        ("analyses", "auc,average_precison", 'Did you mean "average_precision"?'),
        ("analyses", "best_f1.treshold", 'Did you mean "best_f1.threshold"?'),
        ("analyses", "intervals.acu", 'Did you mean "intervals.auc"?'),
        ("analyses", "intervals.n", 'has no "intervals.n"'),
        ("analyses", "roc_auc", 'Did you mean "auc"?'),
        ("analyses", "pr_auc", 'Did you mean "average_precision"?'),
        ("analyses", "auc.low", '"auc" has no members.'),
        ("analyses", "_plot_data_factory", 'The result has no "_plot_data_factory".'),
        ("one class", "chosen.zzz", "Expected one of: threshold, tp"),
        ("classes", "auc", 'Did you mean "macro.auc"?'),
        ("gate", "auc", 'Did you mean "models.auc"?'),
    ],
)
def test_fields_reject_an_unknown_name(http, request_name, fields, expected):
    route, body = REQUESTS[request_name]
    response = http.post(f"/v1/{route}", json=body, params={"fields": fields})
    assert_problem_response(response, 422, "invalid_input")
    assert expected in response.json()["detail"]


def test_fields_appear_in_the_openapi_document(http):
    document = http.get("/openapi.json").json()
    assert "fields" in document["components"]["schemas"]["CompareRequest"]["properties"]
    for path in ("/v1/compare", "/v1/evaluations/{id}", "/v1/evaluations/{id}/confusion"):
        assert "fields" in [parameter["name"] for parameter in document["paths"][path]["get"]["parameters"]]


def test_fields_require_the_json_format(http):
    response = http.post("/v1/evaluate?fields=auc&format=text", json=ROWS)
    assert_problem_response(response, 422, "invalid_input")
    assert "format=json" in response.json()["detail"]


def test_fields_apply_to_stored_evaluations_and_are_not_stored(http):
    body = ROWS | {"dataset": "partial", "require": ["auc>=0.99"], "metadata": {"run": "7"}}
    assert_problem_response(http.post("/v1/evaluations?fields=idd", json=body), 422)
    assert http.get("/v1/evaluations?dataset=partial").json()["items"] == []
    created = http.post("/v1/evaluations?fields=id,metadata.run,metadata.team", json=body).json()
    path = f"/v1/evaluations/{created['id']}"
    full = http.get(path).json()
    expected = {"passed": False, "warnings": full["warnings"]}
    assert created == {"id": full["id"], "metadata": {"run": "7", "team": None}} | expected
    response = http.get(path, params={"fields": "auc"})
    assert (response.json(), response.headers["Tauroc-Passed"]) == ({"auc": full["auc"]} | expected, "false")
    assert http.get(f"{path}/confusion?fields=tp").json() == {"tp": full["at_threshold"]["tp"]}
    assert http.get(f"{path}/roc?fields=tpr").json() == {"tpr": full["roc"]["tpr"]}


def test_fields_give_equal_results_in_python_and_the_client(server):
    fields, full = ["auc", "best_f1.threshold"], tauroc.evaluate(**ROWS)
    partial = tauroc.evaluate(**ROWS, fields=fields)
    assert (partial.auc, partial["best_f1"].threshold) == (full.auc, full.best_f1.threshold)
    assert pickle.loads(pickle.dumps(partial)) == partial.to_dict()
    with pytest.raises(AttributeError, match='"ks" is not in fields'):
        _ = partial.ks
    with tauroc.Client(server.url) as client:
        assert client.evaluate(**ROWS, fields=fields) == partial
        assert client.get(client.store(**ROWS, fields="id").id, fields=fields) == partial
        assert client.compare(**MODELS, fields="models.auc") == tauroc.compare(**MODELS, fields="models.auc")
        classes = tauroc.evaluate_classes(GROUPS, CLASS_SCORES[0], fields="classes.auc")
        assert client.evaluate(GROUPS, class_scores=CLASS_SCORES[0], fields="classes.auc") == classes


@pytest.mark.parametrize("is_remote", [False, True])
def test_fields_flag_prints_json_and_keeps_the_exit_status(server, is_remote):
    def run_command(command, body, *arguments):
        result = CliRunner().invoke(command, [*arguments, *["--server", server.url] * is_remote], json.dumps(body))
        return result.exit_code, json.loads(result.stdout)

    status, output = run_command(evaluate, ROWS, "-", "--fields", "auc", "--require", "auc>=0.99")
    assert (status, list(output)) == (1, ["auc", "passed", "warnings"])
    status, output = run_command(compare, MODELS, "-", "--fields", "models.auc", "--baseline", "old")
    assert (status, list(output)) == (1, ["models", "passed", "warnings"])
    if is_remote:
        status, output = run_command(store, ROWS, "-", "--fields", "id", "--require", "auc>=0.5")
        assert (status, run_command(get, {}, output["id"], "--fields", "n")[1]["n"]) == (0, 60)

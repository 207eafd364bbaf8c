"""The client against a real server, directly and through a proxy that injects failures."""

import contextlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tauroc
from tauroc import Client, TaurocError
from tests.support.checks import IDENTITY_FIELDS, assert_problem_response, assert_results_close
from tests.support.data import make_binary_sample, make_count_columns, make_scores
from tests.support.servers import Server, find_free_port

LABELS, SCORES = make_binary_sample(300)
BETTER_SCORES, INDEX = make_scores(LABELS, 5, 3), np.arange(300)


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


@contextlib.contextmanager
def run_failing_proxy(server, failures):
    """Apply one failure per request: an HTTP status, a "dropped" or "truncated" response, or None to forward it."""
    failures, request_bodies = iter(failures), []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request_bodies.append(body := self.rfile.read(int(self.headers.get("Content-Length", 0))))
            response = httpx.Response(failure, text="<p>") if isinstance(failure := next(failures, None), int) else None
            response = response or server.http.request(
                self.command, self.path, content=body, headers=dict(self.headers)
            )
            if failure == "dropped":
                return self.connection.shutdown(socket.SHUT_RDWR)
            self.send_response(response.status_code)
            for name, value in ({"Retry-After": "0"} | dict(response.headers) | {"connection": "close"}).items():
                self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(response.content[: 10 if failure == "truncated" else None])

        do_GET = do_DELETE = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}", request_bodies
        proxy.shutdown()


@pytest.mark.parametrize(
    "arguments",
    [
        {"labels": LABELS, "scores": SCORES, "min_recall": 0.8, "include": "calibration", "require": "auc>=0.5"},
        {"labels": np.where(LABELS, "NA", "ok"), "scores": np.where(INDEX % 9, SCORES, -1), "positive_label": "NA"},
        {"labels": LABELS == 1, "scores": np.c_[1 - SCORES, SCORES], "weights": INDEX % 3, "ids": INDEX // 2},
        {"labels": [None, *LABELS[1:]], "scores": [*SCORES[1:], None], "missing": "drop", "groups": INDEX % 3 / 2},
        {
            "labels": LABELS,
            "scores": SCORES,
            "groups": pd.cut(INDEX, 12),
            "clusters": [f"p{row // 4}" for row in INDEX],
        },
        {"labels": LABELS, "scores": SCORES, "groups": {"a": INDEX % 11, "b": INDEX % 3}, "groups_as": "random"},
        {"counts": make_count_columns(LABELS, SCORES.round(1))},
        {"confusion": {"tp": 18, "fp": 8, "fn": 2, "tn": 32}, "prevalence": 0.01},
    ],
)
def test_client_evaluate_matches_library(client, arguments):
    assert client.evaluate(**arguments) == tauroc.evaluate(**arguments)


def test_client_compare_matches_library(client):
    models, options = (
        {"a  b": SCORES, "x/y, z": BETTER_SCORES},
        {"metric": "recall", "thresholds": {"x/y, z": 0.4}, "baseline": "a  b"},
    )
    assert client.compare(LABELS, models, **options) == tauroc.compare(LABELS, models, **options)


def test_client_stores_gets_updates_and_deletes(client):
    stored = client.store(LABELS, SCORES, name="m", dataset="life", tags=["a,b"], threshold=0.3)
    assert_results_close(stored, tauroc.evaluate(LABELS, SCORES, threshold=0.3), *IDENTITY_FIELDS)
    assert client.get(stored.id) == stored
    assert client.get(stored.id, threshold="", include=["calibration"]).at_threshold.threshold == 0.5
    assert [item.id for item in client.list(dataset="life", tag=["a,b"])] == [stored.id]
    assert (client.update(stored.id, name=None, tags=["c"]).name, client.list(dataset="life")[0].tags) == (None, ["c"])
    client.delete(stored.id)
    with pytest.raises(TaurocError) as raised:
        client.get(stored.id)
    assert (raised.value.code, len(client.list(dataset="life"))) == ("not_found", 0)


def test_client_list_fetches_all_pages(client, monkeypatch):
    ids = [client.store([0, 1], [0, 1], dataset="pages").id for _ in range(5)]
    monkeypatch.setattr("tauroc.client.MAX_PAGE_SIZE", 2)
    assert [item.id for item in client.list(dataset="pages")] == ids[::-1]
    assert len(client.list(dataset="pages", cursor=client.list(dataset="pages", limit=3).next_cursor)) == 2


def test_references_resolve_to_newest_match(client):
    def store_scores(scores, dataset, **naming):
        return client.store(LABELS, scores, ids=INDEX, dataset=dataset, **naming).id

    store_scores(BETTER_SCORES, "refs", name="old", tags=["live"])
    live_id, new_id = (
        store_scores(SCORES, "refs", name="ranker", tags=["live"]),
        store_scores(BETTER_SCORES, "refs", name="ranker"),
    )
    other_dataset_id = store_scores(BETTER_SCORES, "other refs", name="ranker", tags=["live"])
    gate = client.compare(evaluations=["name:ranker"], baseline="tag:live", dataset="refs")
    assert ([model.id for model in gate.models], gate.passed) == ([new_id, live_id], True)
    assert client.compare(dataset="refs", baseline="tag:live").models[-1].verdict is None
    assert [model.id for model in client.compare(evaluations=["tag:live", new_id], baseline="tag:live").models] == [
        new_id,
        live_id,
    ]
    assert client.get("tag:live").id == other_dataset_id
    assert client.evaluate(merge=["tag:live"], dataset="refs").auc == tauroc.evaluate(LABELS, SCORES).auc

    order = np.random.default_rng(0).permutation(300)
    models = {"ranker": BETTER_SCORES[order], "same": SCORES[order]}
    remote = client.compare(LABELS[order], models, ids=order, baseline=live_id)
    local = tauroc.compare(LABELS, {"ranker": BETTER_SCORES, "same": SCORES, "live": SCORES}, baseline="live")
    assert (remote.paired, remote.baseline) == (True, f"ranker ({live_id[:8]})")
    assert_results_close(remote.to_dict()["pairs"][1], local.to_dict()["pairs"][1], "b")
    assert remote.omnibus.p_value == pytest.approx(local.omnibus.p_value)
    with pytest.raises(TaurocError, match='baseline: There is no evaluation "tag:gone" in the dataset "refs"'):
        client.compare(LABELS, models, baseline="tag:gone", dataset="refs")


@pytest.mark.parametrize(
    "arguments",
    [{"scores": [0.1, None]}, {"scores": [0, 1], "treshold": 1}, {"scores": [0, 9], "include": "calibration"}],
)
def test_client_errors_match_library(client, arguments):
    errors = []
    for evaluate in (tauroc.evaluate, client.evaluate):
        with pytest.raises(TaurocError) as raised:
            evaluate([0, 1], **arguments)
        errors.append((raised.value.code, str(raised.value), raised.value.details))
    assert errors[0] == errors[1]


def test_retried_store_creates_one_evaluation(server, client):
    with (
        run_failing_proxy(server, [503, "dropped", 502, "truncated", None, None, "dropped"]) as (url, request_bodies),
        Client(url) as proxied_client,
    ):
        stored = proxied_client.store(LABELS, SCORES, dataset="once")
        assert ([item.id for item in client.list(dataset="once")], len(request_bodies)) == ([stored.id], 5)
        assert pa.ipc.open_stream(request_bodies[0]).read_all()["scores"].to_pylist() == SCORES.tolist()
        proxied_client.delete(stored.id)
    assert not client.list(dataset="once")


@pytest.mark.parametrize(("failures", "attempt_count"), [([503] * 9, 3), ([200], 1), ([302], 1), ([500], 1)])
def test_client_reports_proxy_response_as_unreachable(server, failures, attempt_count):
    with run_failing_proxy(server, failures) as (url, request_bodies), pytest.raises(TaurocError) as raised:
        Client(url, retries=2).evaluate(LABELS, SCORES)
    assert (raised.value.code, len(request_bodies)) == ("unreachable", attempt_count)


def test_client_authenticates_and_hides_url_password(tmp_path, monkeypatch):
    with Server(tmp_path, api_keys="the-right-key-0123456789") as server:
        with pytest.raises(TaurocError) as raised:
            Client(server.url, "the-wrong-key").list()
        monkeypatch.setenv("TAUROC_API_KEY", "the-right-key-0123456789\n")
        assert (raised.value.code, len(Client(server.url).list())) == ("unauthorized", 0)
    unreachable_client = Client(f"http://user:hunter2@127.0.0.1:{find_free_port()}", retries=0)
    with pytest.raises(TaurocError, match="did not respond") as raised:
        unreachable_client.list()
    assert "hunter2" not in f"{raised.value} {unreachable_client}"


@pytest.mark.parametrize(
    ("columns", "metadata", "status"),
    [
        ({"label": [0, 1]}, "{}", 422),
        ({"labels": [0, 1], "scores": [0, 1]}, "[", 400),
        ({"labels": [[0]], "scores": ["x"]}, "{}", 422),
        ({}, "{}", 422),
    ],
)
def test_server_rejects_invalid_arrow_request(http, columns, metadata, status):
    table, sink = pa.table(columns, metadata={"tauroc": metadata}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    assert_problem_response(http.post("/v1/evaluate", content=bytes(sink.getvalue())), status)

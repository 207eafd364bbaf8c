"""HTTP client with the same inputs, results and errors as the library."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING, Any, Self, overload

import msgspec
import orjson

from tauroc.client.connection import Connection, build_evaluation_path, parse_comparison, resolve_reference
from tauroc.results import (
    ClassesResult,
    Comparison,
    DatasetList,
    Deletion,
    History,
    Leaderboard,
    Page,
    PartialResult,
    Plan,
    Result,
    StoredClasses,
    StoredResult,
    Summary,
    serialize_json,
)
from tauroc_schemas import requests
from tauroc_schemas.errors import TaurocError, create_field_error
from tauroc_schemas.history import DELETION_SCHEMA
from tauroc_schemas.limits import MAX_PAGE_SIZE
from tauroc_schemas.message import Message
from tauroc_schemas.query_options import LEADERBOARD_FIELDS, PLAN_SCHEMA
from tauroc_schemas.requests import UploadSchemas
from tauroc_schemas.validation import convert_validation_errors, load_with_schema, reject_unknown_names

if TYPE_CHECKING:
    from tauroc.api import ClassColumns, Column


class Client:
    """Client for a tauroc server. It is a context manager that closes its connections on exit.

    With the option `fields`, `evaluate`, `store`, `compare` and `get` return a `PartialResult`.

    Parameters
    ----------
    url : str
        Base URL, including any path prefix, such as "https://tauroc.example.org".
    key : str, optional
        API key. Defaults to the environment variable TAUROC_API_KEY.
    retries : int, default 5
        Number of retries after a connection error or HTTP 429, 502, 503 or 504. A retry never stores a duplicate.
    timeout : float, default 600
        Read timeout in seconds.
    headers : mapping, optional
        Additional HTTP headers of every request.

    Raises
    ------
    TaurocError
        From every method, with the server's `code`, or with `unreachable` if there was no valid response.
    """

    def __init__(
        self,
        url: str,
        key: str | None = None,
        *,
        retries: int = 5,
        timeout: float = 600.0,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._connection = Connection(url, key, retries=retries, timeout=timeout, headers=headers)

    @overload
    def evaluate(self, labels: "ClassColumns", *, class_scores: "ClassColumns", **options: Any) -> Any: ...

    @overload
    def evaluate(self, labels: "Column | None" = None, scores: "Column | None" = None, **options: Any) -> Result: ...

    def evaluate(self, labels: Any = None, scores: Any = None, **options: Any) -> Any:
        """Evaluate a sample without storing it.

        Parameters
        ----------
        labels, scores : array-like, optional
            As in `tauroc.evaluate`.
        **options
            The options of `tauroc.evaluate`; `class_scores` or `predictions`, for several classes; or `merge`, the
            stored evaluations to evaluate as one sample.

        Returns
        -------
        Result or ClassesResult
            A `ClassesResult` for several classes without `positive_label`.
        """
        return self._post_upload("evaluate", requests.EVALUATE_SCHEMAS, {"labels": labels, "scores": scores, **options})

    @overload
    def store(self, labels: "ClassColumns", *, class_scores: "ClassColumns", **options: Any) -> Any: ...

    @overload
    def store(self, labels: "Column | None" = None, scores: "Column | None" = None, **options: Any) -> StoredResult: ...

    def store(self, labels: Any = None, scores: Any = None, **options: Any) -> Any:
        """Evaluate a sample and store it.

        Parameters
        ----------
        labels, scores : array-like, optional
            As in `tauroc.evaluate`.
        **options
            The options of `Client.evaluate`, and `name`, `dataset`, `tags`, `metadata` and `observed_at`.
            With `baseline` and the other options of `compare`, the evaluation is stored only if it passes the gate.

        Returns
        -------
        StoredResult or StoredClasses
            The result, with its `id`.

        Raises
        ------
        TaurocError
            With the code ``"gate_failed"`` and the attribute `comparison`, if the evaluation fails the gate.
        """
        return self._post_upload("evaluations", requests.STORE_SCHEMAS, {"labels": labels, "scores": scores, **options})

    def compare(self, labels: "Column | None" = None, models: Any = None, **options: Any) -> Comparison:
        """Compare uploaded or stored models.

        Parameters
        ----------
        labels, models : optional
            As in `tauroc.compare`.
        **options
            The options of `tauroc.compare`, and `evaluations` or `dataset` to select stored models. `baseline` may
            refer to a stored evaluation, such as "tag:prod".

        Returns
        -------
        Comparison
        """
        arguments = {"labels": labels, "models": models, **options}
        return self._post_upload("compare", requests.COMPARE_SCHEMAS, arguments)  # type: ignore[no-any-return]

    def plan(self, **options: Any) -> Plan:
        """Run `tauroc.plan` on the server, with the same parameters and result."""
        body = serialize_json(load_with_schema(PLAN_SCHEMA, options).get_explicit_values() | {"format": "json"})
        return Plan.from_dict(self._request_json("POST", "plan", body=body))

    def get(self, id: str, *, dataset: str | None = None, **options: Any) -> Any:
        """Compute the result of a stored evaluation.

        Parameters
        ----------
        id : str
            An id, or "name:NAME" or "tag:TAG" for the newest match.
        dataset : str, optional
            Dataset in which a name or tag is resolved.
        **options
            Options of `tauroc.evaluate` that override the stored options. An empty string restores the default.

        Returns
        -------
        StoredResult or StoredClasses
        """
        request = load_with_schema(requests.PYTHON_RESULT_SCHEMA, options)
        path = build_evaluation_path(resolve_reference(self._connection, id, dataset))
        query = dict.fromkeys(request.options.cleared_names, "") | request.options.get_explicit_values()
        response = self._request_json("GET", path, query | request.output_options.get_explicit_values())
        return _parse_result(response, request.output_options.fields)

    def update(self, id: str, *, in_dataset: str | None = None, **changes: Any) -> Any:
        """Change the description of a stored evaluation.

        Parameters
        ----------
        id, in_dataset : str
            As `id` and `dataset` in `get`.
        **changes
            New values of `name`, `dataset`, `tags`, `metadata` and `observed_at`. None clears a value. `metadata` is
            merged into the stored keys, and None as a value removes its key.

        Returns
        -------
        StoredResult, StoredClasses or Summary
            A `Summary` if the result cannot be computed.
        """
        naming = load_with_schema(requests.RENAME_SCHEMA, changes)
        body = serialize_json(dict.fromkeys(naming.cleared_names) | naming.get_explicit_values())
        path = build_evaluation_path(resolve_reference(self._connection, id, in_dataset, "in_dataset"))
        response = self._request_json("PATCH", path, body=body)
        return msgspec.convert(response, Summary) if response["kind"] == "summary" else _parse_result(response)

    def delete(self, id: str | None = None, *, dataset: str | None = None, **filters: Any) -> Deletion | None:
        """Delete one stored evaluation, or without `id` the evaluations of `dataset` that match `filters`.

        Parameters
        ----------
        id, dataset : str
            As in `get`.
        **filters
            Without `id`: `until`, which is required, the other filters of `list`, and `dry_run`. Evaluations with tags
            are skipped unless `tag` is given.

        Returns
        -------
        Deletion or None
            The counts, without `id`.
        """
        if id is None:
            load_with_schema(DELETION_SCHEMA, query := filters | {"dataset": dataset})
            return Deletion.from_dict(self._request_json("DELETE", "evaluations", query))
        if filters:
            message = Message("This option applies to a deletion without an id, but the id is {id!q}.", id=id)
            raise create_field_error(min(filters), message)
        resolved_id = resolve_reference(self._connection, id, dataset)
        if resolved_id == id:
            self._check_existence(id)
        self._connection.call_api("DELETE", build_evaluation_path(resolved_id))
        return None

    def datasets(self) -> DatasetList:
        """List the datasets that have evaluations, in `items`."""
        return DatasetList.from_dict(self._request_json("GET", "datasets"))

    def history(self, dataset: str, **options: Any) -> History:
        """Get one metric of a dataset's evaluations, in the order of `observed_at`.

        Parameters
        ----------
        dataset : str
            Name of the dataset.
        **options
            `metric`; the filters, `limit` and `cursor` of `list`; options that override the stored ones, such as
            `threshold`; and `baseline` with the options of a gate, which give each evaluation a verdict.

        Returns
        -------
        History
            Without `limit`, all pages are fetched.
        """
        query, items = options | {"dataset": dataset, "format": "json"}, []
        while True:
            history = History.from_dict(self._request_json("GET", "history", query))
            items += history.items
            if history.next_cursor is None or options.get("limit") is not None:
                return replace(history, items=items)
            query |= {"cursor": history.next_cursor, "baseline": history.baseline}

    def list(
        self,
        *,
        name: str | None = None,
        dataset: str | None = None,
        tag: str | Sequence[str] | None = None,
        metadata: Mapping[str, str] | None = None,
        since: str | date | None = None,
        until: str | date | None = None,
        sort: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page:
        """List the stored evaluations that match all filters.

        Parameters
        ----------
        name, dataset : str, optional
            Required name and dataset.
        tag : str or sequence of str, optional
            Required tags.
        metadata : mapping, optional
            Required keys and values.
        since, until : str, date or datetime, optional
            Range of `observed_at`, without `until` itself. A time must have a UTC offset.
        sort : str, optional
            Sort key, with the prefix "-" for descending order. Defaults to "-created_at", newest first.
        limit : int, optional
            Page size. By default, all pages are fetched.
        cursor : str, optional
            The `next_cursor` of the previous page.

        Returns
        -------
        Page
            A sequence of `Summary`.
        """
        query = {
            "name": name,
            "dataset": dataset,
            "tag": tag,
            "metadata": metadata,
            "since": since,
            "until": until,
            "sort": sort,
            "limit": MAX_PAGE_SIZE if limit is None else limit,
        }
        items = []
        while True:
            page = msgspec.convert(self._request_json("GET", "evaluations", query | {"cursor": cursor}), Page)
            items += page.items
            if (cursor := page.next_cursor) is None or limit is not None:
                return Page(items, cursor)

    def leaderboard(self, dataset: str, **options: Any) -> Leaderboard:
        """Rank the evaluations of a dataset that scored the same cases, and test each against the best.

        Parameters
        ----------
        dataset : str
            Name of the dataset.
        **options
            `metric`; the filters of `list`; and the threshold, group and interval options of `tauroc.evaluate`, which
            override the stored ones.

        Returns
        -------
        Leaderboard
        """
        with convert_validation_errors():
            reject_unknown_names(options, LEADERBOARD_FIELDS)
        return Leaderboard.from_dict(self._request_json("GET", "leaderboard", {"dataset": dataset, **options}))

    def close(self) -> None:
        """Close the pooled connections."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of {self._connection.host}>"

    def _check_existence(self, id: str) -> None:
        """Raise `not_found` if `id` does not exist.

        A 404 on a retried DELETE means success only if the evaluation existed before the first attempt. Every valid
        GET by id loads the cases, so this one has `beta` without ``maximize=fbeta``. The server rejects that when it
        merges the stored options: after it finds the record, and before it loads any cases.
        """
        try:
            self._connection.call_api("GET", build_evaluation_path(id), {"maximize": "", "beta": 1})
        except TaurocError as error:
            if error.code in ("not_found", "unreachable", "storage_unavailable"):
                raise

    def _post_upload(self, path: str, schemas: UploadSchemas, arguments: Mapping[str, Any]) -> Any:
        from tauroc.client.encoding import encode_request  # Imported on use: Arrow is slow to import.

        with convert_validation_errors():
            reject_unknown_names(arguments, schemas.body.fields.keys() - {"format", "curve"})
        request = load_with_schema(schemas.body, arguments)
        response = self._request_json("POST", path, body=encode_request(request))
        return _parse_result(response, request.output_options.fields)

    def _request_json(
        self, method: str, path: str, parameters: Mapping[str, Any] | None = None, body: bytes = b""
    ) -> Any:
        return orjson.loads(self._connection.call_api(method, path, parameters, body).content)


def _parse_result(
    response: Mapping[str, Any], fields: Sequence[str] = ()
) -> Result | ClassesResult | Comparison | PartialResult:
    if fields:
        return PartialResult.from_dict(response)
    if "models" in response:
        return parse_comparison(response)
    if "classes" in response:
        return (StoredClasses if "id" in response else ClassesResult).from_dict(response)
    return (StoredResult if "id" in response else Result).from_dict(response)

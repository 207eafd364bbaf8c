"""The routes about a dataset's evaluations over time: the list of datasets, a metric's history and bulk deletion."""

from dataclasses import replace

import flask
from flask import Response

from tauroc.analysis import cost
from tauroc.analysis.compare import compare_models
from tauroc.analysis.model_options import select_inherited_threshold
from tauroc.analysis.single_metric import estimate_model_metric
from tauroc.data.case_sets import select_averaged_groups
from tauroc.data.ingestion import ModelsRequest
from tauroc.data.model_input import ModelInput
from tauroc.data.multiclass import AnyDataset, select_subset
from tauroc.report.rendering import render_report
from tauroc.results import DatasetList, Deletion, History, HistoryItem
from tauroc.server import operations
from tauroc.server.admission import Workload
from tauroc.server.operations import RouteGroup, get_services
from tauroc.server.routes.comparisons import estimate_comparison_workload
from tauroc.storage import references, serialization
from tauroc.storage.records import EvaluationRecord
from tauroc.storage.repository import mark_as_period_samples
from tauroc.storage.store import EvaluationDeletedError
from tauroc_schemas.errors import ERROR_CODES, TaurocError
from tauroc_schemas.history import DELETION_SCHEMA, HISTORY_SCHEMA, DeletionRequest, HistoryRequest
from tauroc_schemas.message import join_messages
from tauroc_schemas.metrics import METRICS, SUMMARY_METRIC_NAMES
from tauroc_schemas.options import REPORT_OPTIONS, THRESHOLD_CRITERION_OPTIONS, EvaluationOptions

history_route = RouteGroup("History")


@history_route("GET", "/v1/datasets", returns=DatasetList)
def list_datasets() -> Response:
    """List the datasets that have evaluations."""
    return operations.create_json_response(DatasetList(get_services().repository.store.list_datasets()))


@history_route("DELETE", "/v1/evaluations", query=DELETION_SCHEMA, returns=Deletion, is_write=True)
def delete_evaluations(request: DeletionRequest) -> Response:
    """Delete a dataset's evaluations that were observed before `until` and match the other filters.

    Evaluations with tags are skipped, unless `tag` is given.
    """
    if flask.request.content_length or "Transfer-Encoding" in flask.request.headers:
        raise TaurocError("invalid_input", "Expected no body. Send the filters and dry_run in the query string.")
    counts = get_services().repository.store.delete_records(request.filters, dry_run=request.dry_run)
    return operations.create_json_response(Deletion(*counts, request.dry_run))


@history_route("GET", "/v1/history", query=HISTORY_SCHEMA, returns=History)
def get_history(request: HistoryRequest) -> Response:
    """Get one metric of a dataset's evaluations, by `observed_at`.

    Options other than `prevalence` default to each evaluation's stored values. With `baseline`, each evaluation is
    compared with it separately.
    """
    return operations.create_response(render_report(compute_history(request), request.output_options.format))


def compute_history(request: HistoryRequest) -> History:
    store, filters, reference = get_services().repository.store, request.filters, request.comparison_options.baseline
    baseline = references.resolve_reference(store, reference, filters.dataset, ("baseline",)) if reference else None
    records, cursor = store.list_records(filters)
    items, errors = [], list[TaurocError]()
    for record in records:
        try:
            items.append(_build_item(record, baseline, request, errors))
        except EvaluationDeletedError:
            if store.find_record(record.id):  # The baseline was deleted.
                raise
    # An option that applies to none of the evaluations is an error of the request.
    if errors and all(item.metric_value is None for item in items) and errors[-1].code != "invalid_labels":
        raise errors[-1]
    baseline_id = baseline.id if baseline else None
    return History(filters.dataset, request.comparison_options.metric, baseline_id, items, cursor)


def _build_item(
    record: EvaluationRecord, baseline: EvaluationRecord | None, request: HistoryRequest, errors: list[TaurocError]
) -> HistoryItem:
    """Estimate the metric of `record`, and compare it with any `baseline`. A failure is appended to `errors`."""
    item = HistoryItem(record.id, record.name, record.identity.observed_at, record.summary["n"])
    if "horizon" in record.options:
        item = replace(item, horizon=request.options.merge_with_stored(record.options).horizon)
    try:
        item = _add_estimate(item, _inherit_threshold(record, baseline, request), request)
        return _add_verdict(item, record, baseline, request) if baseline and baseline.id != record.id else item
    except TaurocError as error:
        if ERROR_CODES[error.code][0] not in (413, 422):
            raise
        errors.append(TaurocError(error.code, error.hint, error.details))  # The traceback would retain the cases.
        return replace(item, reason=join_messages([*(detail.detail for detail in error.details[:1]), error.hint]))


def _inherit_threshold(
    record: EvaluationRecord, baseline: EvaluationRecord | None, request: HistoryRequest
) -> EvaluationRecord:
    """Report a rate at the threshold at which the comparison with `baseline` tests it."""
    if baseline is None or not METRICS[request.comparison_options.metric].requires_threshold:
        return record
    values = select_inherited_threshold(*(EvaluationOptions.from_values(item.options) for item in (record, baseline)))
    return replace(record, options=record.options | values)


def _add_estimate(item: HistoryItem, record: EvaluationRecord, request: HistoryRequest) -> HistoryItem:
    metric, options = METRICS[request.comparison_options.metric], request.options
    is_stored_estimate = not options.explicit_names | options.cleared_names and "groups_as" not in record.options
    stored_value = record.summary[metric.name] if metric.name in SUMMARY_METRIC_NAMES else None
    if is_stored_estimate and record.has_current_summary and stored_value is not None:
        return replace(item, metric_value=stored_value, metric_interval=record.to_summary().intervals[metric.name])
    model = operations.run_load_phase(_load_model, record, request)
    value, interval = estimate_model_metric(model, metric)
    case_count = model.data.apply_selection(model.valid_mask).count_cases()
    return replace(item, n=case_count, metric_value=value, metric_interval=interval)


def _load_model(record: EvaluationRecord, request: HistoryRequest) -> Workload[ModelInput[AnyDataset]]:
    replaced_names = set(THRESHOLD_CRITERION_OPTIONS) if request.options.threshold is not None else set()
    ignored_names = {*REPORT_OPTIONS, "prevalence", *replaced_names - {"max_fpr"}}  # As in a comparison.
    stored_values = {name: value for name, value in record.options.items() if name not in ignored_names}
    options = request.options.merge_with_stored(stored_values | {"curve_points": 0})
    options = options.apply_metric(request.comparison_options.metric)
    select_parts = serialization.get_part_selector(options)
    model = get_services().repository.load_model(record, record.name or record.id, request, select_parts)
    model = replace(model, data=select_subset(model.data, options), options=options.remove_values("group"))
    model = select_averaged_groups(model)
    shape = cost.measure_evaluation_shape(model.data, model.options)
    cost.check_limits(shape, options)
    return Workload(model, cost.estimate_cost(shape, options))


def _add_verdict(
    item: HistoryItem, record: EvaluationRecord, baseline: EvaluationRecord, request: HistoryRequest
) -> HistoryItem:
    loaded = operations.run_load_phase(_load_pair, record, baseline, request)
    comparison = compare_models(loaded.models, loaded.options, loaded.comparison_options)
    [model] = (model for model in comparison.models if model.id == record.id)
    return replace(item, verdict=model.verdict, passed=comparison.passed)


def _load_pair(
    record: EvaluationRecord, baseline: EvaluationRecord, request: HistoryRequest
) -> Workload[ModelsRequest]:
    records, load_model = (record, baseline), get_services().repository.load_model
    names = references.generate_unique_names(records, [])
    models = [load_model(member, name, request) for member, name in zip(records, names, strict=True)]
    models = mark_as_period_samples(models, request.comparison_options.paired)
    option_sets = request.get_option_sets(
        options=request.options.replace_values(curve_points=0),
        comparison_options=request.comparison_options.replace_values(baseline=baseline.id),
    )
    return estimate_comparison_workload(ModelsRequest(models, **option_sets))

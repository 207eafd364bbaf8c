"""Loading, caching, merging and format upgrades of stored evaluations."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from cachetools import LRUCache
from polars.exceptions import PanicException

from tauroc.analysis import cost, evaluate, model_options
from tauroc.data import merging
from tauroc.data.datasets import SAMPLE_OPTIONS, BinaryDataset, Sample, aggregate_counts, build_sample
from tauroc.data.ingestion import DatasetRequest, ModelsRequest
from tauroc.data.model_input import ModelInput
from tauroc.data.multiclass import AnyDataset, MulticlassDataset, select_binary_subset, select_subset
from tauroc.results import ClassesResult, Result, StoredClasses, StoredResult
from tauroc.runtime import progress, resources
from tauroc.storage import idempotency, serialization
from tauroc.storage.database import STORAGE_FORMAT_VERSION
from tauroc.storage.records import EvaluationRecord
from tauroc.storage.references import generate_unique_names, get_record, resolve_models_and_baseline, resolve_references
from tauroc.storage.store import EvaluationDeletedError, RecordStore
from tauroc_schemas import limits
from tauroc_schemas.errors import TaurocError, create_field_error
from tauroc_schemas.message import Message
from tauroc_schemas.options import GROUPING_OPTIONS, THRESHOLD_CRITERION_OPTIONS, EvaluationOptions
from tauroc_schemas.payloads import StoredModelsPayload
from tauroc_schemas.requests import MergeRequest, RequestOptions, StoredModelsRequest

AnyStoredResult = StoredResult | StoredClasses
_MIN_AGGREGATION_RATIO = 4  # Rows per distinct score from which a count table is stored in addition to the rows.
_MAX_CACHED_SAMPLE_COUNT = 64
_MAX_ATTEMPT_COUNT = 100
_P = ParamSpec("_P")
_T = TypeVar("_T")
_logger = logging.getLogger(__name__)


def retry_after_deletion(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Call `function` again if an evaluation that it resolved is deleted meanwhile, so a reference gets the next match.

    After `_MAX_ATTEMPT_COUNT` attempts the `EvaluationDeletedError` propagates, which is a 404.
    """

    @wraps(function)
    def call_with_retry(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        for _ in range(_MAX_ATTEMPT_COUNT - 1):
            with suppress(EvaluationDeletedError):
                return function(*args, **kwargs)
        return function(*args, **kwargs)

    return call_with_retry


@dataclass(frozen=True)
class StoredEvaluationRequest(RequestOptions):
    """A request about a stored evaluation whose data is loaded. `options` includes the stored options."""

    record: EvaluationRecord
    data: Sample | MulticlassDataset

    def compute_result(self, fields: Sequence[str] = ()) -> AnyStoredResult:
        with _annotate_missing_value_error(self.record):
            result = evaluate.evaluate_request(self.data, self.options, fields)
        return add_identity(self.record, result)

    def get_sample(self) -> Sample:
        """Raise `TaurocError` if the data is multiclass, which means that `positive_label` is not set."""
        if isinstance(self.data, Sample):
            return self.data
        return build_sample(select_binary_subset(self.data, self.options), self.options)


class EvaluationRepository:
    def __init__(self, store: RecordStore, cache_bytes: int) -> None:
        self.store = store
        # Stored rows are immutable, so a cached sample is valid while its record exists.
        self._sample_cache: LRUCache[Any, Sample] = LRUCache(
            cache_bytes,
            getsizeof=lambda sample: max(cost.estimate_sample_bytes(sample), cache_bytes // _MAX_CACHED_SAMPLE_COUNT),
        )
        self._lock = threading.Lock()

    @retry_after_deletion
    def resolve_dataset(self, request: DatasetRequest | MergeRequest) -> DatasetRequest:
        """Load and merge the evaluations of a `MergeRequest`. A `DatasetRequest` is returned unchanged."""
        if isinstance(request, DatasetRequest):
            return request
        if not request.ids:
            raise create_field_error("merge", "Expected at least 1 evaluation id or reference, not 0.", "cannot_merge")
        records = resolve_references(self.store, request.ids, request.naming_options.dataset, "merge")
        merging.check_distinct_ids([record.id for record in records])
        merge_parts = []
        for record in records:
            stored_options = EvaluationOptions.from_values(record.options)
            subset = select_subset(self._load_dataset(record, serialization.select_merge_parts), stored_options)
            if isinstance(subset, MulticlassDataset):
                message = Message(
                    "The evaluation {id} has more than two classes, but only binary evaluations can be merged. "
                    "Store all rows in one evaluation.",
                    id=record.id,
                )
                raise create_field_error("merge", message, "cannot_merge")
            merge_parts.append(merging.MergePart(record.id, subset, stored_options))
        data, inherited_values = merging.merge_datasets(merge_parts)
        options = request.options.merge_with_stored(inherited_values)
        return DatasetRequest(data, **request.get_option_sets(options=options))

    @retry_after_deletion
    def resolve_model_inputs(self, request: ModelsRequest | StoredModelsRequest) -> ModelsRequest:
        """Load the stored evaluations that `request` refers to, including a stored baseline, as model inputs."""
        baseline = request.comparison_options.baseline
        if isinstance(request, ModelsRequest):
            models, selection = list(request.models), StoredModelsPayload((), request.naming_options.dataset)
        else:
            models, selection = [], request.selection
        inline_names = [model.name for model in models]
        records, aliases_by_id = resolve_models_and_baseline(self.store, selection, baseline, inline_names)
        value_count = sum(len(model.data) for model in models)
        requires_rows = request.comparison_options.paired is not False or baseline is not None
        requires_rows |= "random" in (
            request.options.groups_as,
            *(record.options.get("groups_as") for record in records),
        )
        select_parts = serialization.select_pairing_parts if requires_rows else serialization.select_evaluation_parts
        for record, name in zip(records, generate_unique_names(records, inline_names), strict=True):
            model = self.load_model(record, name, request, select_parts)
            models.append(replace(model, references=aliases_by_id[record.id]))
            data = model.data
            value_count += len(data) * (len(data.class_labels) if isinstance(data, MulticlassDataset) else 1)
            limits.check_limit("max_values", value_count, "values (rows × models)")
        if baseline is not None and request.comparison_options.paired is not False:
            check_same_dataset(models, baseline, request.naming_options.dataset)
        if request.comparison_options.fail_on == "worse" and len({model.dataset_name for model in models}) == 1:
            models = mark_as_period_samples(models, request.comparison_options.paired)
        return ModelsRequest(models, **request.get_option_sets())

    def load_model(
        self,
        record: EvaluationRecord,
        name: str,
        request: RequestOptions,
        select_parts: Callable[[Collection[str]], list[str]] = serialization.select_pairing_parts,
    ) -> ModelInput[AnyDataset]:
        """Load `record` with the stored options that a comparison inherits."""
        data = self._load_dataset(record, select_parts)
        inherited_values = {option: record.options.get(option) for option in get_inherited_option_names(request)}
        with _annotate_missing_value_error(record):
            data.get_valid_mask(request.options.merge_with_stored(inherited_values))
        return ModelInput(name, data, EvaluationOptions.from_values(inherited_values), record.id, record.dataset)

    @retry_after_deletion
    def resolve_new_evaluation(
        self, request: DatasetRequest | MergeRequest, idempotency_key: str | None
    ) -> DatasetRequest | StoredEvaluationRequest:
        """Load the dataset to store, or the evaluation that an earlier request stored with `idempotency_key`."""
        existing_record = self.store.find_by_idempotency_key(idempotency_key) if idempotency_key else None
        if existing_record is None:
            try:
                return self.resolve_dataset(request)
            except TaurocError:
                # A concurrent request with this key may have stored a merge that the references now match.
                if (
                    not idempotency_key
                    or (existing_record := self.store.find_by_idempotency_key(idempotency_key)) is None
                ):
                    raise
        return self.load_replayed_evaluation(request, existing_record)

    def load_replayed_evaluation(
        self, request: DatasetRequest | MergeRequest, record: EvaluationRecord
    ) -> StoredEvaluationRequest:
        """Load `record`, which has the Idempotency-Key of `request`, if the same request stored it."""
        with resources.relax_memory_limit():
            if record.format < STORAGE_FORMAT_VERSION:
                self.upgrade_record(record)
                record = self.store.find_record(record.id) or record
            if not idempotency.is_same_request(request, record, self.store.read_parts(record.id)):
                raise TaurocError(
                    "idempotency_mismatch",
                    "This Idempotency-Key was used with different data or options. Use a new key.",
                )
        return self.load_record(record, RequestOptions(output_options=request.output_options))

    @retry_after_deletion
    def load_evaluation(self, identifier: str, request: RequestOptions) -> StoredEvaluationRequest:
        return self.load_record(get_record(self.store, identifier, request.naming_options.dataset), request)

    def load_record(self, record: EvaluationRecord, request: RequestOptions) -> StoredEvaluationRequest:
        options = request.options.merge_with_stored(record.options)
        data = self._load_cached_data(record, options)
        return StoredEvaluationRequest(record, data, **request.get_option_sets(options=options))

    def _load_cached_data(self, record: EvaluationRecord, options: EvaluationOptions) -> Sample | MulticlassDataset:
        """Return the sample for `options`, or the uncached dataset if it is multiclass without `positive_label`."""
        key = (record.id, record.created_at, *(repr(getattr(options, name)) for name in SAMPLE_OPTIONS))
        with self._lock:
            if (sample := self._sample_cache.get(key)) is not None:
                return sample
        # The limit is relaxed so that a request succeeds regardless of whether its sample is cached.
        with _annotate_missing_value_error(record), resources.relax_memory_limit():
            data = self._load_dataset(record, serialization.get_part_selector(options))
            if isinstance(data, MulticlassDataset) and options.positive_label is None:
                return data
            subset = select_binary_subset(data, options)
            resources.reserve_memory(cost.estimate_sorting_bytes(subset))
            sample = build_sample(subset, options)
        if cost.estimate_sample_bytes(sample) <= self._sample_cache.maxsize:
            with self._lock:
                self._sample_cache[key] = sample
        return sample

    def delete_evaluation(self, identifier: str, dataset: str | None) -> None:
        self.store.delete_record(get_record(self.store, identifier, dataset).id)

    def upgrade_record(self, record: EvaluationRecord) -> None:
        """Rewrite `record` in the current format, whether or not it can be evaluated. Only format 1 needs new parts."""
        parts, fingerprint = None, record.fingerprint
        if record.format == 1:
            old_parts = self.store.read_parts(record.id)
            data = serialization.deserialize_original_rows(old_parts)
            options, count_table = EvaluationOptions.from_values(record.options), None
            if isinstance(data, BinaryDataset) and data.has_only_labels_and_scores:
                with suppress_evaluation_failure(record):
                    resources.reserve_memory(cost.estimate_sorting_bytes(data))
                    count_table = _build_count_table(data, options, build_sample(data, options))
            parts = serialization.serialize_dataset(data, count_table)
            fingerprint = idempotency.upgrade_fingerprint(record, old_parts, parts)
        self.store.upgrade_record(replace(record, format=STORAGE_FORMAT_VERSION, fingerprint=fingerprint), parts)

    def _load_dataset(
        self, record: EvaluationRecord, select_parts: Callable[[Collection[str]], list[str]]
    ) -> BinaryDataset | MulticlassDataset:
        # A replica that runs an older release may have stored the record after this process started.
        if record.format < STORAGE_FORMAT_VERSION:
            self.upgrade_record(record)
        return serialization.deserialize_dataset(self.store.read_parts(record.id, select_parts))


def mark_as_period_samples(
    models: Sequence[ModelInput[AnyDataset]], paired: bool | None
) -> list[ModelInput[AnyDataset]]:
    """Remove what tells a release gate that `models` should have the same cases, so that none counts as omitted.

    That is their dataset name and, with ``paired=false``, their ids. In monitoring, each period has its own cases.
    """
    return [
        replace(model, dataset_name=None, data=replace(model.data, ids=None) if paired is False else model.data)
        for model in models
    ]


def get_inherited_option_names(request: RequestOptions) -> tuple[str, ...]:
    """List the stored options that a comparison inherits.

    The threshold criterion is inherited only if the metric requires a threshold and `request` specifies none.
    """
    comparison_options = request.comparison_options
    has_explicit_threshold = comparison_options.thresholds or not request.options.explicit_names.isdisjoint(
        (*THRESHOLD_CRITERION_OPTIONS, "threshold")
    )
    inherits_criterion = comparison_options.threshold_metric.requires_threshold and not has_explicit_threshold
    criterion_names = THRESHOLD_CRITERION_OPTIONS if inherits_criterion else ()
    return *SAMPLE_OPTIONS, *GROUPING_OPTIONS, "threshold", "cut_points", *criterion_names


def build_record(
    request: DatasetRequest, original_request: DatasetRequest | MergeRequest, idempotency_key: str | None
) -> tuple[EvaluationRecord, serialization.SerializedParts, Result | ClassesResult]:
    """Evaluate and serialize `request`, which is `original_request` after any merge and inheritance."""
    result, parts = _evaluate_and_serialize(request.data, request.options)
    record = EvaluationRecord.from_result(request.naming_options, request.options, result)
    if idempotency_key is not None:
        fingerprint = idempotency.compute_request_fingerprint(original_request, record, parts)
        record = replace(record, idempotency_key=idempotency_key, fingerprint=fingerprint)
    return record, parts, result


def estimate_serialization_bytes(data: AnyDataset) -> int:
    """Estimate the additional memory. It is 0 for a binary dataset, which reuses the memory of its evaluation."""
    return len(data) * len(data.class_labels) * resources.MEMORY_PER_VALUE if isinstance(data, MulticlassDataset) else 0


def _evaluate_and_serialize(
    data: AnyDataset, options: EvaluationOptions
) -> tuple[Result | ClassesResult, serialization.SerializedParts]:
    if isinstance(data, MulticlassDataset):
        return evaluate.evaluate_request(data, options), serialization.serialize_dataset(data, None)
    sample = build_sample(select_binary_subset(data, options), options)
    result = evaluate.evaluate_binary_request(sample, options)
    return result, serialization.serialize_dataset(data, _build_count_table(data, options, sample))


def _build_count_table(data: BinaryDataset, options: EvaluationOptions, sample: Sample) -> BinaryDataset | None:
    """Aggregate `data`, if the count table is sufficient for an evaluation and much smaller than the rows."""
    is_smaller = len(sample.table.scores) * _MIN_AGGREGATION_RATIO <= len(data)
    return aggregate_counts(data, options, sample) if data.has_only_labels_and_scores and is_smaller else None


def add_identity(record: EvaluationRecord, result: Result | ClassesResult) -> AnyStoredResult:
    return (StoredResult if isinstance(result, Result) else StoredClasses)(**vars(record.identity), **vars(result))


def check_same_dataset(models: Sequence[ModelInput[AnyDataset]], baseline: str, request_dataset: str | None) -> None:
    """Reject a challenger that is not in the dataset of `baseline`. An inline model is in `request_dataset`."""
    names = (request_dataset if model.id is None else model.dataset_name for model in models)
    datasets = {index: name.strip() for index, name in enumerate(names) if name}
    if len(set(datasets.values())) < 2:
        return
    expected = datasets.get(model_options.find_model_index(models, baseline, "baseline"))
    for index, dataset in datasets.items():
        if expected not in (None, dataset):
            raise TaurocError(
                "cannot_pair",
                Message(
                    "{name!q} is in the dataset {dataset!q} and the baseline is in {expected!q}. "
                    "A comparison across datasets requires {@paired:false}.",
                    name=models[index].name,
                    dataset=dataset,
                    expected=expected,
                ),
            )


@contextmanager
def suppress_evaluation_failure(record: EvaluationRecord) -> Iterator[None]:
    """Log and suppress a failure to evaluate `record`, for an operation that does not need its result."""
    try:
        yield
    except (Exception, PanicException) as error:
        if isinstance(error, EvaluationDeletedError) or getattr(error, "code", None) in ("busy", "client_gone"):
            raise
        _logger.warning("tauroc: evaluation %a failed to evaluate: %a", record.id, error)


@contextmanager
def _annotate_missing_value_error(record: EvaluationRecord) -> Iterator[None]:
    try:
        yield
    except TaurocError as error:
        if error.code != "missing_values":
            raise
        message = Message("Evaluation {id} has rows with missing values. Set {@missing:drop}.", id=record.id)
        raise TaurocError(error.code, message) from None


def upgrade_outdated_records(store: RecordStore) -> None:
    """Upgrade each outdated record in a separate transaction, so that an interrupted run can be resumed."""
    repository = EvaluationRepository(store, cache_bytes=0)
    outdated_ids = store.database.list_outdated_ids()
    advance_progress = progress.start_task("Upgrading", len(outdated_ids))
    for evaluation_id in outdated_ids:
        try:
            if record := store.find_record(evaluation_id):
                repository.upgrade_record(record)
        except (Exception, PanicException) as error:  # One corrupt record must not block the others.
            if not isinstance(error, EvaluationDeletedError):
                _logger.warning("tauroc: evaluation %a stays in its older format: %a", evaluation_id, error)
        advance_progress(1)

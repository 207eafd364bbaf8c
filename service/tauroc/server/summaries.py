"""Recomputation of the stored summaries that another version of the code computed, when a list shows them."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from polars.exceptions import PanicException

from tauroc.analysis import cost
from tauroc.results import Summary
from tauroc.server.admission import AdmissionController, Reservation, Workload
from tauroc.storage.database import STORAGE_FORMAT_VERSION
from tauroc.storage.records import EvaluationRecord, serialize_summary
from tauroc.storage.repository import EvaluationRepository, StoredEvaluationRequest
from tauroc_schemas.errors import TRANSIENT_ERROR_CODES
from tauroc_schemas.options import REPORT_OPTIONS
from tauroc_schemas.requests import RequestOptions

REFRESH_TIMEOUT_SECONDS = 3.0

_logger = logging.getLogger(__name__)


class SummaryRefresher:
    """Recomputes one page at a time per worker, on a thread that continues after its list has responded."""

    def __init__(self, repository: EvaluationRepository, admission: AdmissionController) -> None:
        self._repository, self._admission = repository, admission
        self._lock = threading.Lock()
        self._failed_ids: set[str] = set()  # Not stored, because a restart with other limits may succeed.

    def get_summaries(self, records: Sequence[EvaluationRecord]) -> list[Summary]:
        """A summary that fails, or is not ready after `REFRESH_TIMEOUT_SECONDS`, is returned without intervals."""
        stale_ids = [
            record.id for record in records if not record.has_current_summary and record.id not in self._failed_ids
        ]
        refreshed: dict[str, EvaluationRecord] = {}
        if stale_ids:
            thread = threading.Thread(target=self._refresh_records, args=(stale_ids, refreshed), daemon=True)
            thread.start()
            thread.join(REFRESH_TIMEOUT_SECONDS)
            records = [replace(record, summary=refreshed.get(record.id, record).summary) for record in records]
        return [record.to_summary() for record in records]

    def _refresh_records(self, ids: Sequence[str], refreshed: dict[str, EvaluationRecord]) -> None:
        if not self._lock.acquire(timeout=REFRESH_TIMEOUT_SECONDS):
            return
        try:
            for evaluation_id in ids:
                try:
                    self._refresh_record(evaluation_id, refreshed)
                except (Exception, PanicException) as error:
                    _logger.warning("tauroc: the summary of evaluation %a was not updated: %a", evaluation_id, error)
                    if getattr(error, "code", None) in TRANSIENT_ERROR_CODES:
                        return
                    self._failed_ids.add(evaluation_id)
        finally:
            self._lock.release()

    def _refresh_record(self, evaluation_id: str, refreshed: dict[str, EvaluationRecord]) -> None:
        record = self._repository.store.find_record(evaluation_id)
        if record is None or record.format > STORAGE_FORMAT_VERSION:
            return
        if record.has_current_summary:  # Another request has recomputed it since the page was read.
            refreshed[record.id] = record
            return
        reservation = Reservation(self._admission, lambda: False)
        try:
            summary = serialize_summary(reservation.run_load_phase(partial(self._load_record, record)).compute_result())
        finally:
            reservation.release_all()
        refreshed[record.id] = replace(record, summary=summary)
        self._repository.store.update_summary(record.id, summary)

    def _load_record(self, record: EvaluationRecord) -> Workload[StoredEvaluationRequest]:
        values = {name: value for name, value in record.options.items() if name not in REPORT_OPTIONS}
        loaded = self._repository.load_record(replace(record, options=values | {"curve_points": 0}), RequestOptions())
        shape = cost.measure_evaluation_shape(loaded.data, loaded.options)
        return Workload(loaded, cost.estimate_cost(shape, loaded.options).relax_memory_limit())

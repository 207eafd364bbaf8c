"""Rank the evaluations that scored the same cases, and test each against the best, with two in memory at a time."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tauroc.analysis.model_sets import create_model_estimator
from tauroc.data.case_sets import CaseFingerprint, CaseIdentity, identify_cases
from tauroc.data.model_input import ModelInput
from tauroc.data.multiclass import AnyDataset
from tauroc.inference.differences import Difference
from tauroc.inference.estimators import Estimator
from tauroc.messages import leaderboard as messages
from tauroc.results import ExcludedEvaluation, Interval, Leaderboard, LeaderboardItem
from tauroc.runtime import progress
from tauroc_schemas.errors import TRANSIENT_ERROR_CODES, TaurocError
from tauroc_schemas.message import Message
from tauroc_schemas.metrics import Metric

# Takes an id. Returns the model with its final options, after `select_subset` and `select_averaged_groups`.
ModelLoader = Callable[[str], ModelInput[AnyDataset]]


class Candidate(NamedTuple):
    """An evaluation. Its stored `case_count` and `quality` (higher is better) affect only the order of the work."""

    id: str
    name: str | None
    case_count: int = 0
    quality: float = 0.0


@dataclass(frozen=True)
class _LoadedModel:
    id: str
    identity: CaseIdentity
    estimator: Estimator


def build_leaderboard(
    dataset: str, candidates: Sequence[Candidate], load_model: ModelLoader, metric: Metric, confidence_level: float
) -> Leaderboard:
    """Rank `candidates`, which are given oldest first. Of two equal values, the older is listed first."""
    ranker = _Ranker(load_model, metric)
    run_counts = Counter(candidate.case_count for candidate in candidates)
    ranker.evaluate_models(
        [
            candidate.id
            for candidate in sorted(
                candidates,
                key=lambda item: (_get_priority(item.case_count, run_counts[item.case_count]), item.quality),
                reverse=True,
            )
        ]
    )
    names = {candidate.id: candidate.name for candidate in candidates}
    identities = {id_: ranker.identities[id_] for id_ in names if id_ in ranker.identities}
    fingerprints, id_sources = _match_cases(identities)
    selected = _select_case_set(fingerprints)
    members = [id_ for id_, fingerprint in fingerprints.items() if fingerprint == selected]
    for id_ in fingerprints.keys() - members:
        ranker.reasons[id_] = _describe_mismatch(identities[id_], identities[members[0]])
    ranked_ids = ranker.compare_with_best(members, id_sources)

    leaderboard = Leaderboard(
        conclusion="",
        dataset=dataset,
        metric=metric.name,
        kind=_get_kind(selected),
        groups_as=str(selected.groups[1]) if selected and selected.groups else None,
        n=selected.case_count if selected else 0,
        paired=all(_are_paired(identities[id_], identities[ranked_ids[0]]) for id_ in ranked_ids[1:]),
        items=_build_items(ranked_ids, names, ranker, metric, confidence_level),
        excluded=[ExcludedEvaluation(id_, names[id_], ranker.reasons[id_]) for id_ in names if id_ in ranker.reasons],
        methods="",
    )
    return replace(
        leaderboard,
        conclusion=messages.format_conclusion(leaderboard),
        methods=messages.format_methods(leaderboard, confidence_level),
    )


def compare_with_selected_best(
    difference: Difference, metric: Metric, model_count: int, confidence_level: float
) -> tuple[Interval | None, float | None]:
    """Return the interval and adjusted p-value of `difference`, which is a model minus the top-ranked model.

    In Hsu's (1984) multiple comparisons with the best, a model is not the best if one of the ``k - 1`` others beats it
    in a one-sided test at joint level α. With Bonferroni's bound, which holds for any covariance, each test has the
    level ``α / (k - 1)``. So ``p_adjusted = min(1, (k - 1) * p)``, and the interval has ``α / (k - 1)`` in each tail.
    """
    p_value = difference.compute_p_value("less" if metric.greater_is_better else "greater")
    interval = difference.compute_interval(1 - 2 * (1 - confidence_level) / (model_count - 1))
    return interval, None if p_value is None else min(1.0, (model_count - 1) * p_value)


class _Ranker:
    """Loads the models one at a time, and keeps a few numbers for each."""

    def __init__(self, load_model: ModelLoader, metric: Metric) -> None:
        self._load_model, self._metric = load_model, metric
        self._leader: _LoadedModel | None = None
        self._option_errors: dict[str, TaurocError] = {}
        self.identities: dict[str, CaseIdentity] = {}
        self.values: dict[str, float] = {}
        self.intervals: dict[str, Interval | None] = {}
        self.differences: dict[tuple[str, str], Difference] = {}
        self.reasons: dict[str, str] = {}

    def evaluate_models(self, ids: Sequence[str]) -> None:
        """Evaluate each model, and compare it with the best so far. If the best is first, one pass suffices."""
        report_progress = progress.start_task("Ranking", len(ids))
        for id_ in ids:
            self._evaluate_model(id_)
            report_progress(1)
        if ids and self._option_errors.keys() == set(ids):  # The option applies to no evaluation.
            raise self._option_errors[ids[0]]

    def _evaluate_model(self, id_: str) -> None:
        if (model := self._load(id_)) is None:
            return
        self.values[id_] = model.estimator.compute_ranking_value(self._metric)
        self.intervals[id_] = model.estimator.estimate_metric(self._metric).interval
        if (leader := self._leader) is None:
            self._leader = model
        elif model.identity.list_fingerprints()[0] == leader.identity.list_fingerprints()[0]:
            if self._get_sort_key(id_) < self._get_sort_key(leader.id):
                self._leader = model
            else:
                self._compare(model, leader)

    def compare_with_best(self, ids: Sequence[str], id_sources: Mapping[str, str]) -> list[str]:
        """Compute the differences from the best that are still missing, and return the usable `ids` in rank order."""
        ranked_ids = sorted((id_ for id_ in ids if id_ not in self.reasons), key=self._get_sort_key)
        if len(ranked_ids) < 2:
            return ranked_ids
        best_id, *other_ids = ranked_ids
        if not (missing_ids := [id_ for id_ in other_ids if (id_, best_id) not in self.differences]):
            return ranked_ids
        if self._leader is None or self._leader.id != best_id or best_id in id_sources:
            self._leader = None  # Frees its memory before the next model is loaded.
            self._leader = self._load(best_id, id_sources.get(best_id))
        if self._leader is None:  # It was deleted during this request.
            return self.compare_with_best(other_ids, id_sources)
        report_progress = progress.start_task("Testing", len(missing_ids))
        for id_ in missing_ids:
            if model := self._load(id_, id_sources.get(id_)):
                self._compare(model, self._leader)
            del model
            report_progress(1)
        return [id_ for id_ in ranked_ids if id_ not in self.reasons]

    def _get_sort_key(self, id_: str) -> float:
        return -self._metric.sign * self.values[id_]

    def _compare(self, model: _LoadedModel, best: _LoadedModel) -> None:
        if _are_paired(model.identity, best.identity):
            difference = best.estimator.compare_paired([model.estimator, best.estimator], self._metric)[0, 1]
        else:
            difference = model.estimator.compare_unpaired(best.estimator, self._metric)
        self.differences[model.id, best.id] = difference.overall

    def _load(self, id_: str, id_source: str | None = None) -> _LoadedModel | None:
        """Load a model, with the case ids of the evaluation `id_source` if given, or record why it is excluded."""
        metric = self._metric
        try:
            model = self._load_model(id_)
            if id_source:
                model = replace(model, data=replace(model.data, ids=self._load_model(id_source).data.ids))
            identity, row_indices = identify_cases(model)
            self.identities.setdefault(id_, identity)
            estimator = create_model_estimator(model, row_indices, metric)
        except TaurocError as error:
            if error.code in TRANSIENT_ERROR_CODES:
                raise
            self.reasons[id_] = error.details[0].detail if error.details else error.hint
            if error.details:  # A copy, because the traceback holds the cases.
                self._option_errors[id_] = TaurocError(error.code, error.hint, error.details)
            return None
        if not estimator.is_defined(metric):
            self.reasons[id_] = Message(messages.UNDEFINED_METRIC_TEMPLATE, metric=metric.display_name)
        elif estimator.uses_degenerate_threshold(metric):
            self.reasons[id_] = Message(messages.DEGENERATE_THRESHOLD_TEMPLATE, metric=metric.display_name)
        return None if id_ in self.reasons else _LoadedModel(id_, identity, estimator)


def _are_paired(a: CaseIdentity, b: CaseIdentity) -> bool:
    return not (a.by_class and b.by_class)


def _match_cases(identities: Mapping[str, CaseIdentity]) -> tuple[dict[str, CaseFingerprint], dict[str, str]]:
    """Give each evaluation one fingerprint, by the rules of pairing.

    An evaluation without ids takes the fingerprint of one whose rows identify cases and have its labels in the same
    order. The second mapping gives that evaluation, if it has ids.
    """
    fingerprints = {id_: identity.list_fingerprints()[0] for id_, identity in identities.items()}
    run_counts = Counter(fingerprints.values())
    sources = sorted(identities, key=lambda id_: (bool(identities[id_].by_id), run_counts[fingerprints[id_]]))
    source_by_position = {identities[id_].by_position: id_ for id_ in sources if not identities[id_].by_class}
    id_sources = {}
    for id_, identity in identities.items():
        if not identity.by_id and (source := source_by_position.get(identity.by_position)):
            fingerprints[id_] = fingerprints[source]
            if identities[source].by_id:
                id_sources[id_] = source
    return fingerprints, id_sources


def _get_priority(case_count: int, run_count: int) -> tuple[bool, int, int]:
    """A subset cannot displace cases that two evaluations share, and one evaluation cannot displace two."""
    return run_count > 1, case_count, run_count


def _select_case_set(fingerprints: Mapping[str, CaseFingerprint]) -> CaseFingerprint | None:
    run_counts = Counter(fingerprints.values())
    return max(run_counts, key=lambda cases: _get_priority(cases.case_count, run_counts[cases]), default=None)


def _describe_mismatch(identity: CaseIdentity, expected: CaseIdentity) -> Message:
    has_ids = identity.by_id and expected.by_id
    index = 0 if has_ids or (identity.by_class and expected.by_class) else -1
    cases, expected_cases = identity.list_fingerprints()[index], expected.list_fingerprints()[index]
    field = next((name for name in cases._fields if getattr(cases, name) != getattr(expected_cases, name)), "cases")
    if field == "cases" and not has_ids:
        field = "anonymous" if bool(identity.by_class) != bool(expected.by_class) else "order"
    return Message(messages.MISMATCH_TEMPLATES[field], count=cases.case_count, expected_count=expected_cases.case_count)


def _get_kind(cases: CaseFingerprint | None) -> Literal["binary", "multiclass", "multilabel"]:
    if cases is None or cases.classes is None:
        return "binary"
    return "multilabel" if cases.classes[0] else "multiclass"


def _build_items(
    ranked_ids: Sequence[str], names: Mapping[str, str | None], ranker: _Ranker, metric: Metric, confidence_level: float
) -> list[LeaderboardItem]:
    sort_keys = [-metric.sign * ranker.values[id_] for id_ in ranked_ids]
    items = []
    for id_, sort_key in zip(ranked_ids, sort_keys, strict=True):
        interval, p_adjusted = None, None
        if difference := ranker.differences.get((id_, ranked_ids[0])):
            interval, p_adjusted = compare_with_selected_best(difference, metric, len(ranked_ids), confidence_level)
        items.append(
            LeaderboardItem(
                id=id_,
                name=names[id_],
                rank=1 + bisect_left(sort_keys, sort_key),
                metric_value=ranker.values[id_],
                metric_interval=ranker.intervals[id_],
                versus_best=interval,
                p_adjusted=p_adjusted,
                tied_with_best=p_adjusted is None or p_adjusted >= 1 - confidence_level,
            )
        )
    return items

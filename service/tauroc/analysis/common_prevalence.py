"""Select the prevalence at which unpaired samples are compared by a metric that depends on it."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

import numpy as np

from tauroc.data.censoring import estimate_censoring
from tauroc.data.datasets import BinaryDataset, build_scored_rows
from tauroc.data.model_input import ModelInput
from tauroc.data.multiclass import AnyDataset, MulticlassDataset
from tauroc.data.numerics import Floats
from tauroc.data.pairing import Pairing
from tauroc.inference.intervals import compute_normal_quantile
from tauroc_schemas.errors import create_field_error
from tauroc_schemas.message import Message
from tauroc_schemas.metrics import METRICS, Metric

_MIN_GROUP_CLASS_SIZE = 20  # In smaller groups, the bias of a standardized metric depends on the class sizes.
_SIGNIFICANCE_LEVEL = 0.01


def select_common_prevalence(
    pairing: Pairing[AnyDataset], metrics: Sequence[Metric], baseline: int | None
) -> float | None:
    """Select the option `prevalence`, else the baseline's, else the mean over the samples. None if none is used."""
    models = pairing.models
    criteria = [model.options for model in models if any(metric.requires_threshold for metric in metrics)]
    is_dependent = any(metric.depends_on_prevalence for metric in metrics)
    is_dependent |= any(item.min_precision or item.cost_fp is not None or item.max_flag_rate for item in criteria)
    is_sample_criterion = any(
        item.max_flagged or METRICS[item.maximize or "recall"].depends_on_prevalence for item in criteria
    )
    if all(decision.method for decision in pairing.decisions.values()) or not (is_dependent or is_sample_criterion):
        return None
    estimates = list(map(_estimate_prevalences, models))
    prevalences = [float(values[0]) for values, _ in estimates]
    obstacles = {
        "a metric of several classes": isinstance(models[0].data, MulticlassDataset),
        "a guaranteed precision": any(item.guarantee and item.min_precision for item in criteria),
        "a mean over groups this small": any(map(_has_small_groups, models, prevalences)),
    }
    obstacle = next((name for name, applies in obstacles.items() if applies), None)
    if obstacle or is_sample_criterion:
        subject = obstacle or Message("a threshold selected by {@maximize} or {@max_flagged}")
        _check_equal_prevalences(models, estimates, subject)
    if obstacle or not all(0 < prevalence < 1 for prevalence in prevalences):  # One class is rejected later.
        return None
    mean = fmean(fmean(prevalences[index] for index in indices) for indices in pairing.paired_model_sets)
    return models[0].options.prevalence or (mean if baseline is None else prevalences[baseline])


def _has_small_groups(model: ModelInput[AnyDataset], prevalence: float) -> bool:
    group_count = len(model.data.groups.categories) if model.data.groups and model.options.groups_as != "slices" else 0
    return min(prevalence, 1 - prevalence) * model.data.count_cases() < _MIN_GROUP_CLASS_SIZE * group_count


def _estimate_prevalences(model: ModelInput[AnyDataset]) -> tuple[Floats, Floats]:
    """Estimate the weighted fraction of the positives, or of each class in sorted order, and its variance."""
    data = model.data.apply_selection(model.valid_mask)
    masks = data.encode_classes(model.options.positive_label)[None]
    if isinstance(data, MulticlassDataset):
        masks = np.array([data.binarize_one_vs_rest(index).labels.codes for index in data.sorted_class_indices])
    counts = np.ones(len(data)) if data.counts is None else data.counts
    weights = counts if data.weights is None else data.weights
    if isinstance(data, BinaryDataset) and data.times is not None:
        rows = build_scored_rows(data, model.options, None)
        masks, weights = rows.labels[None], censoring.weights if (censoring := estimate_censoring(rows)) else weights
    weights = weights / weights.sum()
    influence = (masks - (masks @ weights)[:, None]) * weights
    variances = np.sum(influence**2 / counts, axis=1)
    units = (
        data.groups.codes.astype(np.intp) + 1 if data.groups and model.options.groups_as == "random" else data.clusters
    )
    if units is not None:
        variances = np.maximum(variances, [np.sum(np.bincount(units, values) ** 2) for values in influence])
    return masks @ weights, variances


def _check_equal_prevalences(
    models: Sequence[ModelInput[AnyDataset]], estimates: Sequence[tuple[Floats, Floats]], subject: str
) -> None:
    """Reject prevalences that differ in a Wald test, with Bonferroni's adjustment over the pairs and classes."""
    pairs = list(combinations(zip(models, estimates, strict=True), 2))
    z = compute_normal_quantile(1 - _SIGNIFICANCE_LEVEL / len(pairs) / len(estimates[0][0]))
    for (a, (values_a, variances_a)), (b, (values_b, variances_b)) in pairs:
        for index in np.flatnonzero((values_a - values_b) ** 2 > z**2 * (variances_a + variances_b))[:1]:
            template = (
                "The prevalence is {values[0]:.3g} for {a!q} and {values[1]:.3g} for {b!q}, and {subject} cannot be "
                "restated at a common one. Set {@metric:auc}, or evaluate the models on the same cases."
            )
            values = values_a[index], values_b[index]
            raise create_field_error("metric", Message(template, values=values, a=a.name, b=b.name, subject=subject))

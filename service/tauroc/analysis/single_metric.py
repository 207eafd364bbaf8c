"""Estimate one metric of one model, without the other fields of a result."""

from tauroc.analysis import evaluate, multiclass, optional_analyses, shared_cases
from tauroc.data.datasets import build_sample
from tauroc.data.model_input import ModelInput
from tauroc.data.multiclass import AnyDataset, MulticlassDataset
from tauroc.inference import bootstrap
from tauroc.inference.estimators import Estimator, IntervalEstimate, create_binary_estimator
from tauroc.inference.metric_estimator import MetricEstimator
from tauroc.inference.operating_points import OperatingPoints
from tauroc_schemas.errors import TaurocError, create_field_error
from tauroc_schemas.message import Message
from tauroc_schemas.metrics import Metric


def estimate_model_metric(model: ModelInput[AnyDataset], metric: Metric) -> IntervalEstimate:
    """Estimate `metric`, which is a mean for folds and random groups. Raise `TaurocError` if it is undefined."""
    estimate = _create_estimator(model, metric).estimate_metric(metric)
    if estimate.value is None:
        message = Message(
            "{@metric:{metric}} is undefined or infinite for these cases, as with one class or no predicted positive.",
            metric=metric.name,
        )
        raise TaurocError("invalid_labels", message)
    return estimate


def check_metric_inputs(model_name: str, estimator: MetricEstimator, metric: Metric, threshold_option: str) -> None:
    """Raise `TaurocError` if the model lacks the option, the threshold or the probabilities that `metric` requires."""
    if (option := metric.required_option) and getattr(estimator.options, option) is None:
        raise create_field_error(option, metric.format_missing_option())
    if metric.requires_threshold and estimator.threshold is None and "chosen" not in estimator.searches:
        message = Message(
            "{@metric:{metric}} requires a threshold, but model {model!q} has none. "
            "Set {option!o}, or a selection criterion such as {@min_specificity}.",
            option=threshold_option,
            metric=metric.name,
            model=model_name,
        )
        raise create_field_error("metric", message)
    if metric.requires_probabilities:
        optional_analyses.check_probabilities(
            estimator.table, option="metric", value=metric.name, model_name=model_name
        )


def _create_estimator(model: ModelInput[AnyDataset], metric: Metric) -> Estimator:
    options = model.options
    shared_cases.check_declaration([model])
    if isinstance(model.data, MulticlassDataset):
        return multiclass.evaluate_multiclass(model.data, options, metrics=[metric]).estimator
    prepared = evaluate.prepare_model(build_sample(model.data, options), options)
    check_metric_inputs(model.name, prepared.pooled, metric, "threshold")
    [[replicates]] = bootstrap.run_bootstrap([[prepared.pooled]], options)
    return create_binary_estimator(OperatingPoints(prepared.pooled, replicates), prepared.grouped)

"""The registered metrics as scikit-learn scorers. scikit-learn is imported when a scorer is created."""

import math
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any, Self, TypedDict, Unpack

import numpy as np

from tauroc.analysis.evaluate import create_metric_estimator
from tauroc.analysis.multiclass import evaluate_multiclass
from tauroc.analysis.optional_analyses import check_probabilities
from tauroc.data import labels
from tauroc.data.datasets import build_sample
from tauroc.data.ingestion import ingest_sample
from tauroc.inference.estimators import create_binary_estimator
from tauroc.inference.metric_estimator import MetricEstimator
from tauroc.inference.operating_points import OperatingPoints
from tauroc.metrics.confusion import ConfusionMatrix
from tauroc.metrics.ranking import compute_ks_statistic
from tauroc.metrics.thresholds import ThresholdCriterion
from tauroc_schemas import metrics, requests
from tauroc_schemas.errors import create_field_error
from tauroc_schemas.fields import Label
from tauroc_schemas.message import Message
from tauroc_schemas.metrics import METRICS, MULTICLASS_METRICS, Metric, Objective, ScorerMetricName, get_metric_names
from tauroc_schemas.options import EvaluationOptions
from tauroc_schemas.requests import SampleRequest
from tauroc_schemas.validation import convert_validation_errors, load_with_schema, reject_unknown_names


class ScorerOptions(TypedDict, total=False):
    threshold: float
    positive_label: Label
    maximize: Objective
    beta: float
    min_precision: float
    min_recall: float
    min_specificity: float
    cost_fp: float
    cost_fn: float
    prevalence: float
    max_fpr: float


def scorer(metric: ScorerMetricName, **options: Unpack[ScorerOptions]) -> "Scorer":
    """Create a scorer for the `scoring` parameter of `GridSearchCV`, `cross_validate` and similar tools.

    Parameters
    ----------
    metric : str
        A ranking metric: "auc", "average_precision", "partial_auc" (standardized; requires `max_fpr`), "gini" or "ks".
        A loss, negated so that greater is better: "brier_score", "log_loss" or "equal_error_rate". Or a rate: "recall",
        "specificity", "precision", "npv", "accuracy", "balanced_accuracy", "f1", "fbeta", "mcc" or "youden".
        A rate is computed at the selected threshold if `options` select one, else at `threshold`, else from the
        estimator's `predict`. If no threshold is feasible or the rate is undefined, the score is its worst value.
    **options
        The options of `tauroc.evaluate` that set or select a threshold, and `positive_label`, `prevalence` and
        `max_fpr`.

    Returns
    -------
    Scorer
        A callable ``scorer(estimator, X, y)`` that supports ``set_score_request(sample_weight=True)`` and
        `TunedThresholdClassifierCV`. A fold with one class scores NaN, with an `UndefinedMetricWarning`. With more than
        two classes and no `positive_label`, `metric` must be "auc", "average_precision" or "f1" (macro averages),
        "accuracy" or "log_loss".

    Raises
    ------
    TaurocError
        If `metric` is unknown, or an option is invalid or has no effect on `metric`.

    Examples
    --------
    >>> import tauroc
    >>> tauroc.scorer("recall", min_precision=0.9)
    scorer('recall', min_precision=0.9)
    """
    with convert_validation_errors():
        reject_unknown_names(options, ScorerOptions.__annotations__)
    validated: EvaluationOptions = load_with_schema(requests.OPTIONS_SCHEMA, options).options.merge_with_stored({})
    if metric not in (names := get_metric_names("scorer")):
        raise create_field_error(
            "metric", Message("Expected one of {names!l}, not {name!q}.", names=names, name=metric)
        )
    if (option := METRICS[metric].required_option) and getattr(validated, option) is None:
        raise create_field_error(option, METRICS[metric].format_missing_option())
    return Scorer(metric, validated)


class Scorer:
    """Delegates to `sklearn.metrics.make_scorer`, whose arguments depend on the fitted estimator's classes.

    It stores the metric's name, because a `Metric` compares by identity, which pickling does not preserve.
    """

    def __init__(self, metric_name: str, options: EvaluationOptions) -> None:
        self.metric, self.options = metric_name, _resolve_options(METRICS[metric_name], options)
        self._explicit_options = options.get_explicit_values()
        self._prediction_scorer = _make_scorer(
            _score_predictions,
            "predict",
            metric_name=metric_name,
            options=self.options,
            pos_label=options.positive_label,
        )

    def __call__(self, estimator: Any, X: Any, y_true: Any, sample_weight: Any = None) -> float:
        if np.shape(y_true)[1:] not in ((), (1,)):
            message = Message("Expected one label per row, not y of shape {shape}.", shape=np.shape(y_true))
            raise create_field_error("labels", message, "invalid_labels")
        metric = METRICS[self.metric]
        if hasattr(estimator, "classes_"):
            classes = np.asarray(estimator.classes_).tolist()
        elif len(classes := np.unique(y_true).tolist()) < 2:  # An outlier detector, for example, has no `classes_`.
            return _warn_single_class(metric)
        response_method = _select_response_method(metric, self.options, estimator)
        if response_method == "decision_function" and len(classes) > 2:
            _reject_one_vs_one(estimator)
        positive_label = _resolve_positive_label(metric, self.options, classes)
        delegate = _make_scorer(
            _score_response,
            response_method,
            metric_name=self.metric,
            options=self.options,
            classes=classes,
            pos_label=positive_label,
            method_name=response_method,
            # scikit-learn orients the scores to `pos_label` only for a classifier.
            is_reversed=positive_label == classes[0] and not import_module("sklearn.base").is_classifier(estimator),
        )
        return float(delegate(estimator, X, y_true, sample_weight=sample_weight))

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Request `sample_weight` under scikit-learn's metadata routing."""
        self._prediction_scorer.set_score_request(sample_weight=sample_weight)
        return self

    def __getattr__(self, name: str) -> Any:
        """Metadata routing and `TunedThresholdClassifierCV` read the attributes of a `make_scorer` object."""
        if name.startswith("__") or name == "_prediction_scorer":  # pickle looks these up before it restores the state.
            raise AttributeError(name)
        return getattr(self._prediction_scorer, name)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._explicit_options.items())
        return f"scorer({self.metric!r}{options})"


def _make_scorer(score_function: Callable[..., float], response_method: str, **keywords: Any) -> Any:
    return import_module("sklearn.metrics").make_scorer(score_function, response_method=response_method, **keywords)


def _resolve_options(metric: Metric, options: EvaluationOptions) -> EvaluationOptions:
    """Apply `max_fpr` to a rate's threshold, and raise for any option that has no effect on `metric`."""
    explicit_names, effective_names = set(options.get_explicit_values()), {"positive_label", metric.required_option}
    if metric.requires_threshold:
        options = options.apply_metric(metric.name)
        criterion = ThresholdCriterion.from_options(options)
        effective_names |= explicit_names - {"threshold", "prevalence"} if criterion else {"threshold"}
        rate_names = [metric.name, criterion.objective, *criterion.lower_bounds] if criterion else [metric.name]
        if options.cost_fp is not None or any(map(_depends_on_prevalence, rate_names)):
            effective_names.add("prevalence")
    if unused_names := explicit_names - effective_names:
        message = Message(
            "{option!o} has no effect on {@metric:{name}}{context}. Omit it.",
            option=min(unused_names),
            name=metric.name,
            context=" with these options" if metric.requires_threshold else "",
        )
        raise create_field_error(min(unused_names), message)
    return options


def _depends_on_prevalence(rate_name: str) -> bool:
    """Whether the option `prevalence` changes the `ConfusionMatrix` attribute `rate_name`."""
    observed, restated = (getattr(ConfusionMatrix(3, 1, 5, 7, value), rate_name, None) for value in (None, 0.9))
    return bool(observed != restated)


def _select_response_method(metric: Metric, options: EvaluationOptions, estimator: Any) -> str:
    if metric.requires_threshold and options.threshold is None and ThresholdCriterion.from_options(options) is None:
        return "predict"
    if hasattr(estimator, "predict_proba"):
        return "predict_proba"
    if metric.requires_probabilities:
        message = Message(
            "{@metric:{name}} requires predict_proba, which {estimator} does not have.",
            name=metric.name,
            estimator=type(estimator).__name__,
        )
        raise create_field_error("metric", message, "not_probabilities")
    return "decision_function"


def _reject_one_vs_one(estimator: Any) -> None:
    """Raise if `decision_function` returns one column per pair of classes.

    Three classes have three pairs, so the shape does not reveal this. Pipelines, searches and other meta-estimators
    are unwrapped to the estimator whose decision values they return.
    """
    if getattr(estimator, "decision_function_shape", None) == "ovo":
        message = Message(
            'Expected one score per class, but {estimator} has decision_function_shape="ovo", which gives one score '
            'per pair of classes. Set decision_function_shape="ovr".',
            estimator=type(estimator).__name__,
        )
        raise create_field_error("scores", message)
    if hasattr(estimator, "steps"):
        _reject_one_vs_one(estimator.steps[-1][1])
    for attribute in ("best_estimator_", "final_estimator_", "estimator_"):
        if hasattr(estimator, attribute):
            _reject_one_vs_one(getattr(estimator, attribute))


def _resolve_positive_label(metric: Metric, options: EvaluationOptions, classes: list[Any]) -> Any:
    """Return the positive element of `classes`, or None if `metric` is computed over all classes."""
    requested_label = options.positive_label
    if requested_label is None and len(classes) > 2:
        if metric in MULTICLASS_METRICS and not options.get_explicit_values():
            return None
        message = Message(
            "{@metric:{name}} requires {@positive_label}, because there are {class_count} classes. "
            "Without options, {multiclass_names!l} are defined over all classes.",
            name=metric.name,
            class_count=len(classes),
            multiclass_names=[multiclass_metric.name for multiclass_metric in MULTICLASS_METRICS],
        )
        raise create_field_error("positive_label", message, "invalid_labels")
    if requested_label is None and metric.is_class_symmetric:
        return classes[-1]
    positive_label = labels.resolve_positive_label(classes, requested_label)
    if len(classes) < 2 or positive_label not in classes:
        message = Message(
            "Expected {label!q} and another class, but the classes are {classes!l}.",
            label=positive_label,
            classes=classes,
        )
        raise create_field_error("positive_label", message, "invalid_labels")
    return positive_label


def _score_predictions(
    y_true: Any, y_pred: Any, *, metric_name: str, options: EvaluationOptions, pos_label: Any, sample_weight: Any = None
) -> float:
    """Score the predicted labels that `TunedThresholdClassifierCV` passes at each threshold."""
    if not METRICS[metric_name].requires_threshold or options.threshold is not None:
        message = Message(
            "Threshold tuning requires a rate, such as f1, without {@threshold}. This {name} scorer cannot be tuned.",
            name=metric_name,
        )
        raise create_field_error("metric", message)
    classes = np.union1d(y_true, y_pred).tolist()
    pos_label = labels.resolve_positive_label(classes, pos_label)
    return _score_response(y_true, y_pred, metric_name, options, classes, pos_label, "predict", sample_weight)


def _score_response(
    y_true: Any,
    y_pred: Any,
    metric_name: str,
    options: EvaluationOptions,
    classes: list[Any],
    pos_label: Any,
    method_name: str,
    sample_weight: Any = None,
    *,
    is_reversed: bool = False,
) -> float:
    """Score `y_pred`, the output of the estimator's method `method_name`.

    `pos_label` is None for a metric over all classes. If `is_reversed`, one-dimensional scores are those of the
    negative class.
    """
    metric, scores = METRICS[metric_name], np.asarray(y_pred)
    if method_name == "predict":
        scores = scores.reshape(-1, 1) == np.asarray(classes) if pos_label is None else scores.ravel() == pos_label
    elif len(classes) > 2 or scores.shape[1:] not in ((), (1,)):
        if scores.shape[1:] != (len(classes),):
            message = Message(
                "Expected one column for each of {class_count} classes, but {method} returned shape {shape}.",
                class_count=len(classes),
                method=method_name,
                shape=scores.shape,
            )
            raise create_field_error("scores", message)
        scores = scores if pos_label is None else scores[:, classes.index(pos_label)]
    elif is_reversed:
        scores = 1 - scores if method_name == "predict_proba" else -scores

    if pos_label is None:
        value = _compute_multiclass_value(metric, options, y_true, scores, classes, sample_weight)
    else:
        if len(classes) > 2:
            y_true, pos_label = np.ravel(y_true) == pos_label, True
        options = options.replace_values(positive_label=pos_label)
        value = _compute_binary_value(metric, options, y_true, scores, sample_weight)
    return _warn_single_class(metric) if value is None else float(metric.sign * value)


def _warn_single_class(metric: Metric) -> float:
    """Emit `UndefinedMetricWarning` and return NaN, the score of a fold with one class."""
    category = import_module("sklearn.exceptions").UndefinedMetricWarning
    warnings.warn(f"y_true has only one class, so the {metric.name} score is NaN.", category, stacklevel=3)
    return math.nan


def _build_dataset(schema: Any, options: EvaluationOptions, **columns: Any) -> Any:
    request = load_with_schema(schema, columns)
    return ingest_sample(SampleRequest(request.payload, options=options, label_options=request.label_options)).data


def _compute_multiclass_value(
    metric: Metric, options: EvaluationOptions, y_true: Any, scores: Any, classes: list[Any], weights: Any
) -> float | None:
    """Compute one of `MULTICLASS_METRICS`. The macro AUC or average precision is None if `y_true` has one class."""
    options = options.replace_values(curve_points=0)
    scores = _clip_probabilities(metric, scores.astype(np.float64) if scores.dtype == np.bool_ else scores)
    dataset = _build_dataset(
        requests.PYTHON_MULTICLASS_SCHEMA, options, labels=y_true, class_scores=scores, classes=classes, weights=weights
    )
    return evaluate_multiclass(dataset, options, metrics=[metric]).estimator.estimate_metric(metric).value


def _clip_probabilities(metric: Metric, scores: Any) -> Any:
    """For an unbounded loss, clip at the precision of the data type, as `sklearn.metrics.log_loss` does."""
    if not math.isinf(metric.upper_bound):
        return scores
    epsilon = np.finfo(scores.dtype if scores.dtype.kind == "f" else np.float64).eps
    return np.clip(scores, epsilon, 1 - epsilon)


def _compute_binary_value(
    metric: Metric, options: EvaluationOptions, y_true: Any, scores: Any, weights: Any
) -> float | None:
    """Compute `metric`, or its worst value where it is undefined. Return None if `y_true` has one class."""
    scores = _clip_probabilities(metric, scores)
    dataset = _build_dataset(requests.PYTHON_EVALUATE_SCHEMA, options, labels=y_true, scores=scores, weights=weights)
    sample = build_sample(dataset, options)
    if metric.requires_probabilities:
        check_probabilities(sample.table, option="metric", value=metric.name)
    if not sample.table.has_both_classes:
        return None
    estimator = create_metric_estimator(sample, options)
    if compute_value := _VALUE_FUNCTIONS.get(metric):
        value = compute_value(estimator)
    else:
        value = create_binary_estimator(OperatingPoints(estimator), None).estimate_metric(metric).value
    if value is None:
        return metric.lower_bound if metric.greater_is_better else metric.upper_bound
    return value


def _compute_fbeta(estimator: MetricEstimator) -> float | None:
    if (threshold := estimator.operating_threshold) is None:
        return None
    return float(ConfusionMatrix.from_table(estimator.table, threshold.index).compute_fbeta(estimator.options.beta))


# The registered metrics that have no `MetricFunction`, because no result reports an interval for them.
_VALUE_FUNCTIONS: dict[Metric, Callable[[MetricEstimator], float | None]] = {
    metrics.GINI: lambda estimator: 2 * estimator.auc - 1,
    metrics.KS: lambda estimator: compute_ks_statistic(estimator.positive_score_counts),
    metrics.FBETA: _compute_fbeta,
}

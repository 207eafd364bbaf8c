"""The metric registry: the static properties of each metric, and the options that accept its name.

`tauroc.metrics.registry` maps each entry to the class that computes its value and its influence function.
"""

import math
from dataclasses import dataclass
from typing import Literal

from tauroc_schemas.message import Message

MetricUse = Literal["metric", "maximize", "require", "scorer"]

# The names that type checkers accept for `metric`, `maximize` and the scorer. A test compares them with the registry.
ComparisonMetricName = Literal[
    "auc", "average_precision", "partial_auc", "equal_error_rate", "recall", "specificity", "precision", "accuracy",
    "f1", "brier_score", "log_loss",
]  # fmt: skip
Objective = Literal["recall", "specificity", "precision", "accuracy", "f1", "fbeta", "mcc", "youden"]
ScorerMetricName = Literal[
    "auc", "average_precision", "partial_auc", "equal_error_rate", "gini", "ks", "brier_score", "log_loss",
    "recall", "specificity", "precision", "npv", "accuracy", "balanced_accuracy", "f1", "fbeta", "mcc", "youden",
]  # fmt: skip

METRICS: dict[str, "Metric"] = {}


@dataclass(frozen=True, kw_only=True, eq=False)
class Metric:
    """Static properties of a metric. Each metric has one instance, so metrics compare by identity.

    Attributes
    ----------
    name : str
        Name in options and in results.
    display_name : str
        Name in a sentence.
    input : {"ranks", "predictions", "probabilities"}
        What the metric reads: the order of the scores, the classes predicted at a threshold, or the score values.
    uses : tuple of MetricUse
        The options that accept `name`, and "scorer" if `tauroc.scorer` does.
    lower_bound, upper_bound : float
        Range of the metric.
    required_classes : {"both", "positive", "negative", "any"}
        The classes that a sample needs for the metric to have a variance.
    required_option : str or None
        An option without which the metric is not defined.
    depends_on_prevalence : bool
        Whether the value changes with the class totals. Unpaired samples are then compared at a common prevalence.
    is_class_symmetric : bool
        Whether the value is the same whichever class is positive, if the scores are reversed with it.
    zero_if_undefined : bool
        Whether a fold or random group counts as 0 in a mean if the rate is undefined there only because of its
        predictions.
    variance_method : str
        Prefix of the `method` of its intervals.
    max_unit_effect : float
        Largest change in one observation's metric value; 0.5 for an AUC placement value or the equal error rate.
    """

    name: str
    display_name: str
    input: Literal["ranks", "predictions", "probabilities"]
    uses: tuple[MetricUse, ...]
    greater_is_better: bool = True
    lower_bound: float = 0.0
    upper_bound: float = 1.0
    required_classes: Literal["both", "positive", "negative", "any"] = "both"
    required_option: str | None = None
    depends_on_prevalence: bool = True
    is_class_symmetric: bool = False
    zero_if_undefined: bool = False
    variance_method: str = "influence"
    max_unit_effect: float = 1.0

    def __post_init__(self) -> None:
        if "maximize" in self.uses and not self.greater_is_better:
            raise ValueError(f'The metric {self.name} has greater_is_better=False, so uses cannot contain "maximize".')

    @property
    def requires_threshold(self) -> bool:
        return self.input == "predictions"

    @property
    def requires_probabilities(self) -> bool:
        return self.input == "probabilities"

    @property
    def is_class_proportion(self) -> bool:
        """Whether the metric is the proportion of one class that has a given prediction, as recall is."""
        return self.requires_threshold and self.required_classes in ("positive", "negative")

    @property
    def sign(self) -> int:
        """The factor that turns a difference in this metric into an improvement."""
        return 1 if self.greater_is_better else -1

    def format_missing_option(self) -> Message:
        """Format the error for a request that lacks `required_option`."""
        return Message("{@metric:{metric}} requires {option!o}.", metric=self.name, option=self.required_option)

    def get_display_name(self, kind: str) -> str:
        """Name the metric of a result of this `kind`. With several classes, most metrics are macro averages."""
        return self.display_name if kind == "binary" or self in (ACCURACY, LOG_LOSS) else f"macro {self.display_name}"


def register_metric(metric: Metric) -> Metric:
    METRICS[metric.name] = metric
    return metric


def get_metric_names(use: MetricUse) -> list[str]:
    """List the names that an option, or the scorer, accepts."""
    return [name for name, metric in METRICS.items() if use in metric.uses]


def _register_rate(
    name: str,
    display_name: str,
    *uses: MetricUse,
    greater_is_better: bool = True,
    lower_bound: float = 0.0,
    required_classes: Literal["both", "positive", "negative"] = "both",
    required_option: str | None = None,
    depends_on_prevalence: bool = True,
    zero_if_undefined: bool = False,
) -> Metric:
    """Register a metric that the `ConfusionMatrix` attribute called `name` computes."""
    return register_metric(
        Metric(
            name=name,
            display_name=display_name,
            input="predictions",
            uses=uses,
            greater_is_better=greater_is_better,
            lower_bound=lower_bound,
            required_classes=required_classes,
            required_option=required_option,
            depends_on_prevalence=depends_on_prevalence and required_classes == "both",
            zero_if_undefined=zero_if_undefined,
        )
    )


AUC = register_metric(
    Metric(
        name="auc",
        display_name="AUC",
        input="ranks",
        uses=("metric", "require", "scorer"),
        depends_on_prevalence=False,
        is_class_symmetric=True,
        variance_method="delong",
        max_unit_effect=0.5,
    )
)
AVERAGE_PRECISION = register_metric(
    Metric(
        name="average_precision", display_name="average precision", input="ranks", uses=("metric", "require", "scorer")
    )
)
PARTIAL_AUC = register_metric(
    Metric(
        name="partial_auc",
        display_name="standardized partial AUC",
        input="ranks",
        uses=("metric", "scorer"),
        required_option="max_fpr",
        depends_on_prevalence=False,
    )
)
EQUAL_ERROR_RATE = register_metric(
    Metric(
        name="equal_error_rate",
        display_name="equal error rate",
        input="ranks",
        uses=("metric", "require", "scorer"),
        greater_is_better=False,
        depends_on_prevalence=False,
        is_class_symmetric=True,
        max_unit_effect=0.5,
    )
)
GINI = register_metric(
    Metric(
        name="gini",
        display_name="Gini coefficient",
        input="ranks",
        uses=("scorer",),
        lower_bound=-1.0,
        depends_on_prevalence=False,
        is_class_symmetric=True,
    )
)
KS = register_metric(
    Metric(
        name="ks",
        display_name="KS statistic",
        input="ranks",
        uses=("scorer",),
        depends_on_prevalence=False,
        is_class_symmetric=True,
    )
)

RECALL = _register_rate("recall", "recall", "metric", "maximize", "require", "scorer", required_classes="positive")
SPECIFICITY = _register_rate(
    "specificity", "specificity", "metric", "maximize", "require", "scorer", required_classes="negative"
)
FPR = _register_rate("fpr", "false positive rate", "require", greater_is_better=False, required_classes="negative")
PRECISION = _register_rate("precision", "precision", "metric", "maximize", "require", "scorer", zero_if_undefined=True)
NPV = _register_rate("npv", "NPV", "require", "scorer", zero_if_undefined=True)
ACCURACY = _register_rate("accuracy", "accuracy", "metric", "maximize", "require", "scorer")
BALANCED_ACCURACY = _register_rate(
    "balanced_accuracy", "balanced accuracy", "require", "scorer", depends_on_prevalence=False
)
F1 = _register_rate("f1", "F1", "metric", "maximize", "require", "scorer", zero_if_undefined=True)
FBETA = _register_rate("fbeta", "F-beta", "maximize", "scorer", required_option="beta")
MCC = _register_rate("mcc", "MCC", "maximize", "require", "scorer", lower_bound=-1.0, zero_if_undefined=True)
YOUDEN = _register_rate(
    "youden", "Youden's J", "maximize", "require", "scorer", lower_bound=-1.0, depends_on_prevalence=False
)

BRIER_SCORE = register_metric(
    Metric(
        name="brier_score",
        display_name="Brier score",
        input="probabilities",
        uses=("metric", "scorer"),
        greater_is_better=False,
        required_classes="any",
    )
)
LOG_LOSS = register_metric(
    Metric(
        name="log_loss",
        display_name="log loss",
        input="probabilities",
        uses=("metric", "require", "scorer"),
        greater_is_better=False,
        upper_bound=math.inf,
        required_classes="any",
    )
)

# The metrics that every result, class average and list item has.
SUMMARY_METRICS = (AUC, AVERAGE_PRECISION)
SUMMARY_METRIC_NAMES = tuple(metric.name for metric in SUMMARY_METRICS)
# The metrics by which models with several classes are compared, gated and scored. Multilabel data has the first two.
MULTICLASS_METRICS = (*SUMMARY_METRICS, ACCURACY, F1, LOG_LOSS)

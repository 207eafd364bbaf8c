"""Curves and tables over thresholds, and the data that reports plot."""

from dataclasses import dataclass

from tauroc.results.base import Band, ColumnarResult
from tauroc.results.optional_analyses import DecisionCurve
from tauroc_schemas.array_conversion import FloatArray
from tauroc_schemas.fields import Label


@dataclass(frozen=True, eq=False, repr=False)
class RocCurve(ColumnarResult):
    """ROC points from the strictest threshold to the most lenient. The first point, (0, 0), has no threshold."""

    thresholds: FloatArray
    fpr: FloatArray
    tpr: FloatArray
    complete: bool
    tpr_low: FloatArray | None = None
    tpr_high: FloatArray | None = None
    band: Band | None = None


@dataclass(frozen=True, eq=False, repr=False)
class PrCurve(ColumnarResult):
    """Precision-recall points from the strictest threshold to the most lenient."""

    thresholds: FloatArray
    recall: FloatArray
    precision: FloatArray
    complete: bool
    precision_low: FloatArray | None = None
    precision_high: FloatArray | None = None
    band: Band | None = None


@dataclass(frozen=True, eq=False, repr=False)
class ThresholdTable(ColumnarResult):
    """One column per metric and one row per distinct score, from the strictest threshold to the most lenient."""

    thresholds: FloatArray
    positives: FloatArray
    negatives: FloatArray
    tp: FloatArray
    fp: FloatArray
    fn: FloatArray
    tn: FloatArray
    tpr: FloatArray
    fpr: FloatArray
    precision: FloatArray
    specificity: FloatArray
    npv: FloatArray
    accuracy: FloatArray
    f1: FloatArray
    mcc: FloatArray
    youden: FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class RestatedTable(ThresholdTable):
    """A threshold table whose precision and NPV are adjusted to `assumed_prevalence`."""

    assumed_prevalence: FloatArray


# Plot data for reports. It is not serialized to JSON, and its size does not grow with the row count.


@dataclass(frozen=True, eq=False)
class ScoreHistogram:
    """The fraction of each class in each bin between consecutive `edges`."""

    edges: FloatArray
    positives: FloatArray
    negatives: FloatArray


@dataclass(frozen=True, eq=False)
class ThresholdSlider:
    """The slider's thresholds, strictest first: all if `complete`, otherwise a subset that traces both curves."""

    threshold_table: ThresholdTable
    sample_precision: FloatArray  # As on the PR curve: not adjusted to an assumed prevalence.
    complete: bool
    preset_indices: dict[str, int]  # The row of `threshold_table` for each named operating point.


@dataclass(frozen=True, eq=False)
class PlotData:
    roc: RocCurve | None
    pr: PrCurve | None
    histogram: ScoreHistogram | None = None
    slider: ThresholdSlider | None = None
    decision_curve: DecisionCurve | None = None  # Over the range of the scores, if they are probabilities.
    class_label: Label | None = None  # Set if the result is that of one class of several.
    group_counts: FloatArray | None = None  # Each group's tp, fp, fn and tn at `best_f1`, if no threshold is set.

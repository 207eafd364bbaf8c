"""Result types of calibration, decision curves, binormal fits, score strata and sample size plans."""

from dataclasses import dataclass

from tauroc.results.base import Band, ColumnarResult, Interval, SerializableResult, format_repr
from tauroc_schemas.array_conversion import FloatArray


@dataclass(frozen=True)
class ReliabilityBin:
    """The cases with `low` < score ≤ `high`. The first bin also includes `low`."""

    low: float
    high: float
    n: int | float
    mean_score: float | None
    observed: float | None
    interval: Interval | None  # For `observed`.


@dataclass(frozen=True, eq=False, repr=False)
class CalibrationCurve(ColumnarResult):
    """The smoothed fraction of positives, in ascending order of score."""

    scores: FloatArray
    observed: FloatArray
    observed_low: FloatArray | None
    observed_high: FloatArray | None
    band: Band | None


@dataclass(frozen=True, repr=False)
class Calibration:
    """Calibration of the scores as probabilities. Perfect calibration has slope 1 and intercept 0."""

    slope: float | None
    slope_standard_error: float | None
    intercept: float | None
    intercept_standard_error: float | None
    observed_to_expected: float | None
    integrated_calibration_index: float
    brier_score: float
    log_loss: float | None  # None if it is infinite.
    spiegelhalter_z: float | None
    expected_calibration_error: float
    certain_cases: int  # The number of cases with a score of exactly 0 or 1.
    intervals: dict[str, Interval | None]
    reliability: list[ReliabilityBin]
    curve: CalibrationCurve

    def __repr__(self) -> str:
        return format_repr(self, "slope", "intercept", "observed_to_expected", "brier_score")


@dataclass(frozen=True, eq=False, repr=False)
class DecisionCurve(ColumnarResult):
    """The net benefit at each risk threshold of the model, of treating all cases, and of treating none."""

    thresholds: FloatArray
    net_benefit: FloatArray
    treat_all: FloatArray
    treat_none: FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class FittedCurve(ColumnarResult):
    """Points on a fitted ROC curve."""

    fpr: FloatArray
    tpr: FloatArray


@dataclass(frozen=True)
class Binormal:
    """The maximum likelihood fit of TPR = Φ(a + b Φ⁻¹(FPR)) to the ranks of the scores."""

    a: float
    b: float
    auc: float
    auc_standard_error: float | None
    intervals: dict[str, Interval | None]
    curve: FittedCurve


@dataclass(frozen=True)
class EqualErrorRate:
    """The rate where the interpolated ROC curve has FPR = FNR, and the observed score at which they are closest."""

    value: float
    threshold: float
    interval: Interval | None


@dataclass(frozen=True)
class Stratum:
    """The cases with a score between `low` and `high` (null: unbounded). A cut point belongs to its positive side."""

    low: float | None
    high: float | None
    positives: int | float
    negatives: int | float
    likelihood_ratio: float | None
    probability: float | None  # Post-test probability, adjusted to `prevalence` if that option is set.
    intervals: dict[str, Interval | None]


@dataclass(frozen=True)
class Plan(SerializableResult):
    """A sample size, and the expected power or confidence interval width."""

    positives: int
    negatives: int
    n: int
    power: float | None
    width: float | None
    methods: str

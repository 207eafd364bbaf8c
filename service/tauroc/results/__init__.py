"""What an evaluation or a comparison returns. The JSON and its OpenAPI schemas are made from these classes."""

from tauroc.results.answer import Answer, Columns, Record, to_json
from tauroc.results.calibration import Calibration, CalibrationCurve, DecisionCurve, ReliabilityBin
from tauroc.results.caveats import Caveat, WarningCode
from tauroc.results.classes import Average, ClassComparison, ClassesResult, ClassResult, RankedClasses, StoredClasses
from tauroc.results.comparison import Comparison, McNemar, Pair, RankedModel, Slice, Standing, Verdict
from tauroc.results.curves import PrCurve, RestatedTable, RocCurve, ThresholdTable
from tauroc.results.drawing import Drawing, Histogram, Slider
from tauroc.results.evaluation import Bounds, Group, PartialAuc, Requirement, Result, Spread
from tauroc.results.interval import Band, Interval
from tauroc.results.omnibus import Omnibus
from tauroc.results.points import ChosenPoint, Point, Rates, SearchedPoint
from tauroc.results.stored import Identity, Page, StoredResult, Summary
from tauroc.results.studies import Binormal, FittedCurve, Plan, Stratum

__all__ = [
    "Answer",
    "Average",
    "Band",
    "Binormal",
    "Bounds",
    "Calibration",
    "CalibrationCurve",
    "Caveat",
    "ChosenPoint",
    "ClassComparison",
    "ClassResult",
    "ClassesResult",
    "Columns",
    "Comparison",
    "DecisionCurve",
    "Drawing",
    "FittedCurve",
    "Group",
    "Histogram",
    "Identity",
    "Interval",
    "McNemar",
    "Omnibus",
    "Page",
    "Pair",
    "PartialAuc",
    "Plan",
    "Point",
    "PrCurve",
    "RankedClasses",
    "RankedModel",
    "Rates",
    "Record",
    "ReliabilityBin",
    "Requirement",
    "RestatedTable",
    "Result",
    "RocCurve",
    "SearchedPoint",
    "Slice",
    "Slider",
    "Spread",
    "Standing",
    "StoredClasses",
    "StoredResult",
    "Stratum",
    "Summary",
    "ThresholdTable",
    "Verdict",
    "WarningCode",
    "to_json",
]

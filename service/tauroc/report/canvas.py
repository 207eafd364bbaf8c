"""Chart geometry: axes, lines and legend layout. templates/chart.svg and matplotlib both render it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tauroc.report.formatting import estimate_text_width, wrap_to_em_width
from tauroc.runtime.concurrency import cached_property
from tauroc_schemas.array_conversion import FloatArray

# The Okabe-Ito palette. Each color has a dash pattern, so that lines are also distinct in grayscale.
LINE_STYLES = (
    ("#0072B2", ""),
    ("#D55E00", "7 3"),
    ("#009E73", "2 2.5"),
    ("#CC79A7", "9 3 2 3"),
    ("#000000", "4 4"),
    ("#E69F00", "13 4"),
    ("#56B4E9", "9 3 2 3 2 3"),
    ("#777777", "1 4"),
)
REFERENCE_LINE_STYLE = ("#8a8a8a", "4 4")
LINE_HEIGHT = 15
_LEGEND_LEFT_MARGIN = 20
_LEGEND_WIDTH_EMS, _LEGEND_COLUMN_WIDTH_EMS = 28.5, 12.0


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    start: float  # `start` and `end` are the pixel coordinates of `low` and `high`.
    end: float
    tick_labels: dict[float, list[str]] | None = None

    def convert_to_pixels(self, value: Any) -> Any:
        # Halving first prevents overflow of high - low for the largest floats.
        return self.start + (value / 2 - self.low / 2) / (self.high / 2 - self.low / 2) * (self.end - self.start)

    @property
    def ticks(self) -> list[tuple[float, list[str]]]:
        """The pixel coordinate and the text lines of each tick."""
        if self.tick_labels is not None:
            return [
                (round(self.convert_to_pixels(value), 1), text_lines) for value, text_lines in self.tick_labels.items()
            ]
        max_interval_count = 6 if abs(self.end - self.start) > 250 else 4
        min_step = self.high / max_interval_count - self.low / max_interval_count
        magnitude = 10.0 ** math.floor(math.log10(min_step))
        step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= min_step)
        values = (step * n for n in range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1))
        return [(round(self.convert_to_pixels(value), 1), [f"{value:.6g}"]) for value in values]


@dataclass(frozen=True)
class Line:
    x: FloatArray
    y: FloatArray
    style: int | None  # An index into LINE_STYLES, or None for a gray reference line.
    label: str = ""
    fill_opacity: float = 0.0
    is_solid: bool = False
    is_band: bool = False
    metric_text: str = ""  # Follows `label` in the legend.


@dataclass(frozen=True)
class LegendEntry:
    """One legend item. `left` and `top` are the pixel coordinates of its top left corner."""

    line: Line
    left: float
    top: float
    text_lines: list[str]


@dataclass(frozen=True)
class ThresholdMarker:
    """The operating point in data coordinates. It is a vertical line if `y` is None."""

    x: float
    y: float | None
    label: str


@dataclass
class Chart:
    key: str
    title: str
    x: Axis
    y: Axis
    lines: list[Line] = field(default_factory=list)
    markers: list[tuple[float, float, int]] = field(default_factory=list)
    note: str = ""
    threshold_marker: ThresholdMarker | None = None

    @classmethod
    def create_square(
        cls, key: str, title: str, x_label: str, y_label: str, x_max: float = 1, y_range: tuple[float, float] = (0, 1)
    ) -> "Chart":
        y_axis = Axis(y_label, *y_range, 342, 12)
        left_margin = max(54, 26 + round(12 * max(estimate_text_width(lines[0]) for _, lines in y_axis.ticks)))
        return cls(key, title, Axis(x_label, 0, x_max, left_margin, 384), y_axis)

    def add_line(self, x: Any, y: Any, style: int | None, label: str = "", **line_options: Any) -> None:
        self.lines.append(Line(np.asarray(x, float), np.asarray(y, float), style, label, **line_options))

    def add_band(self, x: FloatArray, low: FloatArray, high: FloatArray, style: int) -> None:
        self.add_line(np.append(x, x[::-1]), np.append(high, low[::-1]), style, fill_opacity=0.13, is_band=True)

    @property
    def bottom(self) -> float:
        return max(self.y.start, self.y.end)

    @cached_property
    def legend(self) -> list[LegendEntry]:
        """The legend layout, with reference lines last: two columns if all entries are short, else one, wrapped."""
        labeled_lines = sorted((line for line in self.lines if line.label), key=lambda line: line.style is None)
        entries, top = [], self.bottom + 56
        if all(
            not line.metric_text and estimate_text_width(line.label) <= _LEGEND_COLUMN_WIDTH_EMS
            for line in labeled_lines
        ):
            return [
                LegendEntry(line, _LEGEND_LEFT_MARGIN + 185 * (index % 2), top + 18 * (index // 2), [line.label])
                for index, line in enumerate(labeled_lines)
            ]
        for line in labeled_lines:
            text_lines = [f"{line.label}: {line.metric_text}" if line.metric_text else line.label]
            if estimate_text_width(text_lines[0]) > _LEGEND_WIDTH_EMS:
                text_lines = [
                    *wrap_to_em_width(line.label, _LEGEND_WIDTH_EMS),
                    *(wrap_to_em_width(line.metric_text, _LEGEND_WIDTH_EMS) if line.metric_text else ()),
                ]
            entries.append(LegendEntry(line, _LEGEND_LEFT_MARGIN, top, text_lines))
            top += 3 + LINE_HEIGHT * len(text_lines)
        return entries

    @property
    def note_lines(self) -> list[str]:
        return wrap_to_em_width(self.note, _LEGEND_WIDTH_EMS) if self.note else []

    @property
    def height(self) -> float:
        legend_bottom = max(
            (entry.top + LINE_HEIGHT * len(entry.text_lines) for entry in self.legend), default=self.bottom + 54
        )
        return legend_bottom + LINE_HEIGHT * len(self.note_lines)

    @property
    def document_height(self) -> float:
        """The height in an SVG document, which adds a legend entry for the threshold marker."""
        return self.height + (LINE_HEIGHT + 3 if self.threshold_marker else 0)

    def format_svg_path(self, line: Line) -> str:
        points = np.column_stack([self.x.convert_to_pixels(line.x), self.y.convert_to_pixels(line.y)]).round(1)
        return "M" + " ".join(f"{x:g},{y:g}" for x, y in points.tolist())

    def add_marker(self, x: float, y: float, style: int = 0) -> None:
        self.markers.append((x, y, style))

"""HTML and SVG rendering with Jinja. Each page inlines its style sheet and script, so that it works offline."""

import base64
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tauroc.report import canvas, comparison_tables, detail_tables, formatting, multiclass_tables, tables
from tauroc.report.charts import ChartBuilder
from tauroc.report.forest_chart import build_forest_chart
from tauroc.report.text import format_text_report
from tauroc.results import (
    BaseResult,
    ClassesResult,
    Comparison,
    ModelRanking,
    Point,
    Result,
    ThresholdSlider,
    serialize_json,
)
from tauroc_schemas.array_conversion import FloatArray

_REPORT_PACKAGE = "tauroc.report"


@dataclass(frozen=True)
class HtmlPage:
    text: str
    content_security_policy: str


class TemplateRenderer:
    """Renders the templates of `package`, which can extend and import the report's templates."""

    def __init__(self, package: str = _REPORT_PACKAGE, **template_globals: Any) -> None:
        self.package = package
        self._environment = Environment(
            loader=ChoiceLoader([PackageLoader(package), PackageLoader(_REPORT_PACKAGE)]),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._environment.globals |= template_globals | {
            "formatting": formatting,
            "tables": tables,
            "multiclass_tables": multiclass_tables,
            "comparison_tables": comparison_tables,
            "detail_tables": detail_tables,
            "line_styles": canvas.LINE_STYLES,
            "reference_line_style": canvas.REFERENCE_LINE_STYLE,
            "line_height": canvas.LINE_HEIGHT,
        }

    def render_template(self, template: str, **context: Any) -> str:
        return self._environment.get_template(template).render(context)

    def render_page(self, template: str, *scripts: Markup, **context: Any) -> HtmlPage:
        """Render a page whose Content-Security-Policy allows only its own style sheet and `scripts`."""
        page_context: PageContext | None = context["page_context"]
        style = load_asset(_REPORT_PACKAGE, "style.css") + (page_context.style if page_context else "")
        if page_context and page_context.downloads:
            scripts = load_asset(_REPORT_PACKAGE, "toolbar.js"), *scripts
        script = Markup("\n").join(scripts)
        policy = (
            f"default-src 'none'; script-src {compute_csp_hash(script)}; style-src {compute_csp_hash(style)}; "
            "img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'"
        )
        return HtmlPage(self.render_template(template, style=style, script=script, policy=policy, **context), policy)


@cache
def load_asset(package: str, name: str) -> Markup:
    return Markup((files(package) / "assets" / name).read_text("utf-8"))


@cache
def compute_csp_hash(text: str) -> str:
    """Compute the Content-Security-Policy hash source of an inline script or style sheet."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


_renderer = TemplateRenderer()
_MAX_TOOLTIP_POINT_COUNT = 300
_SLIDER_RATE_NAMES = ("tpr", "fpr", "precision", "specificity", "npv", "accuracy", "f1")


@dataclass(frozen=True)
class DownloadLink:
    name: str
    url: str
    filename_suffix: str
    depends_on_threshold: bool = True


@dataclass(frozen=True)
class PageContext:
    """The links, forms, script and styles that the server adds to a report. A saved report has none."""

    home_url: str
    docs_url: str
    downloads: Sequence[DownloadLink] = ()
    filename_prefix: str = ""  # Precedes each `DownloadLink.filename_suffix`.
    forms: Markup = field(default_factory=Markup)
    script: Markup = field(default_factory=Markup)
    style: Markup = field(default_factory=Markup)
    slider_config: Mapping[str, Any] | None = None  # The `server` object of slider.js.
    get_class_url: Callable[[Any], str] | None = None
    get_model_url: Callable[[ModelRanking], str] | None = None


def render_html_report(result: BaseResult, page_context: PageContext | None = None) -> HtmlPage:
    if isinstance(result, ClassesResult):
        return _render_multiclass_page(result, page_context)
    assert isinstance(result, Result | Comparison)
    return (
        _render_result_page(result, page_context)
        if isinstance(result, Result)
        else _render_comparison_page(result, page_context)
    )


def render_svg(result: BaseResult, kind: str) -> str:
    return _renderer.render_template("figure.svg", charts=ChartBuilder(result).build_charts(kind)).strip() + "\n"


def render_notebook_html(result: BaseResult) -> str:
    """Render without scripts or a style sheet, which would affect the whole notebook."""
    return _renderer.render_template(
        "notebook.html", charts=ChartBuilder(result).build_curve_charts(), text=format_text_report(result)
    )


def _render_result_page(result: Result, page_context: PageContext | None) -> HtmlPage:
    builder = ChartBuilder(result, show_names=False)
    (plot_data,) = builder.plot_data
    point_name, point = formatting.get_initial_point(result)
    return _renderer.render_page(
        "result.html",
        *(load_asset(_REPORT_PACKAGE, name) for name in ("tooltip.js", "slider.js") if plot_data.slider),
        page_context.script if page_context else Markup(),
        result=result,
        point=point,
        title=formatting.format_qualified_name(result, "Evaluation"),
        curve_charts=builder.build_curve_charts(),
        other_charts=builder.build_distribution_charts() + builder.build_probability_charts(),
        groups_table=result.groups
        and tables.build_groups_table(result, tables.MAX_DISPLAYED_GROUP_COUNT, plot_data.group_counts),
        slider_data=plot_data.slider
        and _serialize_slider_data(result, plot_data.slider, point_name, point, page_context),
        page_context=page_context,
    )


def _render_multiclass_page(result: ClassesResult, page_context: PageContext | None) -> HtmlPage:
    get_class_url = page_context.get_class_url if page_context else None
    builder = ChartBuilder(result)
    return _renderer.render_page(
        "classes.html",
        load_asset(_REPORT_PACKAGE, "tooltip.js"),
        page_context.script if page_context else Markup(),
        result=result,
        title=formatting.format_qualified_name(result, "Evaluation"),
        curve_charts=builder.build_curve_charts(),
        curve_data=_serialize_curve_data(builder),
        class_urls=[get_class_url(class_result.label) for class_result in multiclass_tables.sort_classes(result)]
        if get_class_url
        else None,
        page_context=page_context,
    )


def _render_comparison_page(comparison: Comparison, page_context: PageContext | None) -> HtmlPage:
    builder = ChartBuilder(comparison)
    return _renderer.render_page(
        "comparison.html",
        load_asset(_REPORT_PACKAGE, "tooltip.js"),
        page_context.script if page_context else Markup(),
        curve_data=_serialize_curve_data(builder),
        comparison=comparison,
        title="Comparison",
        model_urls=list(map(page_context.get_model_url, comparison.models))
        if page_context and page_context.get_model_url
        else None,
        charts=[
            *builder.build_curve_charts(),
            build_forest_chart(comparison),
            *builder.build_probability_charts(),
        ],
        page_context=page_context,
    )


def _serialize_slider_data(
    result: Result,
    slider: ThresholdSlider,
    point_name: str,
    point: Point | None,
    page_context: PageContext | None,
) -> Markup:
    table, is_lower = slider.threshold_table, result.direction == "lower"
    columns: dict[str, Any] = {name: getattr(table, name) for name in ("thresholds", "tp", "fp", "fn", "tn")}
    columns |= {name: _round_rates(getattr(table, name)) for name in _SLIDER_RATE_NAMES}
    with np.errstate(over="ignore"):
        all_negative_threshold = np.nextafter(table.thresholds[1], -np.inf if is_lower else np.inf)
    data = {
        "table": columns,
        "samplePrecision": slider.sample_precision.round(4) if result.assumed_prevalence else None,
        "isComplete": slider.complete,
        "isLowerPositive": is_lower,
        "presetIndices": slider.preset_indices,
        "initial": {
            "index": slider.preset_indices.get(point_name, len(table.thresholds) - 1),
            "threshold": point and point.threshold,
        },
        "allNegativeThreshold": all_negative_threshold,
        "server": page_context and page_context.slider_config,
    }
    return _serialize_script_data(data)


def _serialize_curve_data(builder: ChartBuilder) -> Markup:
    """Serialize, for each chart of several curves, the points of each curve that tooltip.js can show."""
    data: dict[str, list[dict[str, Any]]] = {"roc": [], "pr": []}
    for result, plot_data in zip(builder.plotted_results, builder.plot_data, strict=True):
        if (roc := plot_data.roc) and (pr := plot_data.pr):
            columns = {"roc": (roc.thresholds, roc.fpr, roc.tpr), "pr": (pr.thresholds, pr.recall, pr.precision)}
            for key, (thresholds, x, y) in columns.items():
                indices = np.linspace(0, len(x) - 1, min(len(x), _MAX_TOOLTIP_POINT_COUNT)).round().astype(np.intp)
                points = {
                    "thresholds": thresholds[indices],
                    "x": _round_rates(x[indices]),
                    "y": _round_rates(y[indices]),
                }
                data[key].append({"name": formatting.get_display_name(result), **points})
    return _serialize_script_data(data)


def _serialize_script_data(data: object) -> Markup:
    """Serialize to JSON, with "<" escaped so that it cannot close its script element."""
    return Markup(serialize_json(data).decode().replace("<", "\\u003c"))


def _round_rates(rates: FloatArray) -> FloatArray:
    """Round to reduce the page size, except near 0 and 1, where rounding could produce exactly 0 or 1."""
    return np.where((rates < 1e-4) | (rates > 1 - 1e-4), rates, rates.round(7))

"""The request and schema of a leaderboard."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from marshmallow import ValidationError, post_load

from tauroc_schemas.metrics import METRICS
from tauroc_schemas.query_options import LEADERBOARD_FIELDS, ListOptions, build_list_options
from tauroc_schemas.requests import RequestOptions, RequestSchema, build_format_field


@dataclass(frozen=True)
class LeaderboardRequest(RequestOptions):
    filters: ListOptions


class LeaderboardSchema(RequestSchema):
    """The filters of a list, a metric, and options that override the stored ones of every evaluation."""

    @post_load(pass_original=True)
    def build_request(self, loaded: Mapping[str, Any], original: Mapping[str, Any], **_: Any) -> LeaderboardRequest:
        request = super().build_request(loaded, original)
        metric = METRICS[request.comparison_options.metric]
        if (option := metric.required_option) and option not in loaded:
            raise ValidationError({option: [metric.format_missing_option()]})
        options = request.options.apply_metric(metric.name).replace_values(curve_points=0)
        return LeaderboardRequest(build_list_options(loaded, original), **request.get_option_sets(options=options))


LEADERBOARD_SCHEMA = LeaderboardSchema.from_dict(
    {**LEADERBOARD_FIELDS, **build_format_field("Leaderboard", "text", "markdown", "csv")}, name="Query"
)()

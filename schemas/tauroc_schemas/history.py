"""The schemas of the requests that cover a dataset's evaluations over time: its history and bulk deletion."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from marshmallow import ValidationError, post_load

from tauroc_schemas.fields import ChoiceField, IntegerField, add_description
from tauroc_schemas.limits import MAX_PAGE_SIZE
from tauroc_schemas.message import Message
from tauroc_schemas.option_rules import create_dependency_rule, is_blank
from tauroc_schemas.query_options import DELETION_FIELDS, HISTORY_FIELDS, ListOptions, build_list_options
from tauroc_schemas.requests import RequestOptions, RequestSchema
from tauroc_schemas.validation import StrictSchema


@dataclass(frozen=True)
class HistoryRequest(RequestOptions):
    filters: ListOptions


class HistorySchema(RequestSchema):
    rules: ClassVar = (*RequestSchema.rules, create_dependency_rule("paired", "baseline"))

    @post_load(pass_original=True)
    def build_request(self, loaded: Mapping[str, Any], original: Mapping[str, Any], **_: Any) -> HistoryRequest:
        filters = build_list_options({"limit": MAX_PAGE_SIZE, **loaded}, original)
        return HistoryRequest(replace(filters, sort="observed_at"), **vars(super().build_request(loaded, original)))


HISTORY_SCHEMA = HistorySchema.from_dict(
    HISTORY_FIELDS
    | ListOptions.get_fields("cursor")
    | {
        "limit": add_description(IntegerField(1, MAX_PAGE_SIZE), f"Items per page. Default: {MAX_PAGE_SIZE}."),
        "format": add_description(
            ChoiceField("HistoryFormat", "json", "text", "markdown"), "Response format. Default: json."
        ),
    },
    name="Query",
)()


@dataclass(frozen=True)
class DeletionRequest:
    filters: ListOptions
    dry_run: bool


class DeletionSchema(StrictSchema):
    def check_raw_values(self, values: Mapping[str, Any]) -> None:
        """Reject an empty value, which a list ignores: an unset shell variable must not widen a deletion."""
        for name, value in values.items():
            if is_blank(value) or value in ([], ()):
                message = Message("An empty {name!o} would delete more evaluations. Set a value or omit it.", name=name)
                raise ValidationError({name: [message]})

    @post_load(pass_original=True)
    def build_request(self, values: Mapping[str, Any], original: Mapping[str, Any], **_: Any) -> DeletionRequest:
        return DeletionRequest(build_list_options(values, original), values.get("dry_run", False))


DELETION_SCHEMA = DeletionSchema.from_dict(dict(DELETION_FIELDS), name="Query")()

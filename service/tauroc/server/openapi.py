"""Build the OpenAPI document from the routes' declarations, the request schemas and the result classes."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

import msgspec
from apispec import APISpec
from apispec.ext.marshmallow import MarshmallowPlugin
from marshmallow import Schema

from tauroc import __version__
from tauroc.report.rendering import MEDIA_TYPES
from tauroc.results import BaseResult
from tauroc.server import errors
from tauroc.server.middleware import UNAUTHENTICATED_PATHS
from tauroc.server.operations import Operation, RouteGroup
from tauroc_schemas.fields import ChoiceField, Field
from tauroc_schemas.payloads import CountColumnsSchema, CountRow

_REFERENCE_TEMPLATE = "#/components/schemas/{name}"
_FILE_SCHEMA = {
    "type": "string",
    "format": "binary",
    "description": "CSV, TSV, Parquet, Arrow, JSON Lines or a workbook.",
}
_MULTIPART_SCHEMA = {"type": "object", "properties": {"file": _FILE_SCHEMA}, "required": ["file"]}
_GATE_PROBLEMS = (errors.GateProblem, errors.ClassGateProblem)
_NUMBER_ARRAY_SCHEMA = {"type": "array", "items": {"type": ["number", "null"]}}
_IDEMPOTENCY_KEY_PARAMETER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A request with the same key and data as an earlier one returns that request's evaluation.",
    "schema": {"type": "string", "minLength": 1, "maxLength": 255},
}
_RESPONSE_HEADERS = {
    "X-Request-ID": "The id of the request in the server's log.",
    "Tauroc-Version": "The server's version. A successful response without it did not come from tauroc.",
    "Tauroc-Passed": "`true` or `false`: the outcome of `baseline` or `require`, in every format. Absent without them.",
    "Location": "The URL of the stored evaluation.",
    "Idempotent-Replayed": "`true` if an earlier request with this Idempotency-Key stored the evaluation.",
    "Retry-After": "The number of seconds to wait before a retry.",
    "WWW-Authenticate": "With status 401, the accepted authentication schemes.",
    "Allow": "With status 405, the methods of this route.",
}


class _RequestSchemaRegistry:
    """The JSON Schemas of requests. Each object and each set of choices has a name, for generated clients to use."""

    def __init__(self) -> None:
        plugin = MarshmallowPlugin()
        self._spec = APISpec("", "", "3.1.0", [plugin])
        assert plugin.converter is not None
        self._converter: Any = plugin.converter
        self._converter.attribute_functions.append(self._register_enum_schema)
        self._spec.components.schema("FileUpload", _MULTIPART_SCHEMA)
        self.register_schema(CountColumnsSchema())

    @property
    def schemas(self) -> dict[str, Any]:
        return self._spec.components.schemas

    def register_schema(self, schema: Schema) -> Any:
        return self._converter.resolve_nested_schema(schema)

    def build_query_parameters(self, schema: Schema) -> list[dict[str, Any]]:
        parameters = self._converter.schema2parameters(schema, location="query")
        return sorted(parameters, key=lambda parameter: list(schema.fields).index(parameter["name"]))

    def _register_enum_schema(self, field: Field, ret: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(field, ChoiceField):
            return {}
        self.schemas[field.title] = {"type": ret.pop("type"), "enum": ret.pop("enum")}
        return _build_reference(field.title)


def _build_reference(name: str) -> dict[str, str]:
    return {"$ref": _REFERENCE_TEMPLATE.format(name=name)}


def build_openapi_document(groups: Sequence[RouteGroup], *, requires_api_key: bool) -> dict[str, Any]:
    operations = [(group.tag, operation) for group in groups for operation in group.operations]
    response_types = {response_type for _, operation in operations for response_type in operation.response_types}
    _, schemas = msgspec.json.schema_components(
        [errors.Problem, *_GATE_PROBLEMS, CountRow, *response_types],
        schema_hook=lambda _array: _NUMBER_ARRAY_SCHEMA,
        ref_template=_REFERENCE_TEMPLATE,
    )
    for schema in schemas.values():
        schema["properties"].pop("_plot_data_factory", None)  # private, and not serialized
        for member in schema["properties"].values():
            member.pop("default", None)
        if "kind" in schema["properties"] and "kind" not in schema["required"]:
            schema["required"].append("kind")
    registry = _RequestSchemaRegistry()
    paths: dict[str, dict[str, Any]] = {}
    for tag, operation in operations:
        path = operation.path.replace("<", "{").replace(">", "}")
        paths.setdefault(path, {})[operation.method.lower()] = _describe_operation(operation, registry, schemas) | {
            "tags": [tag]
        }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "tauroc",
            "version": __version__,
            "description": "Evaluate, store and compare classifiers and diagnostic tests.",
            "license": {"name": "MIT", "identifier": "MIT"},
        },
        "tags": [{"name": group.tag} for group in groups],
        "paths": paths,
        "security": [{"bearer": []}, {"basic": []}] if requires_api_key else [],
        "components": {
            "schemas": dict(sorted((schemas | registry.schemas).items())),
            "headers": {
                name: {"description": description, "schema": {"type": "string"}}
                for name, description in _RESPONSE_HEADERS.items()
            },
            "securitySchemes": {scheme: {"type": "http", "scheme": scheme} for scheme in ("bearer", "basic")},
        },
    }


def add_servers(specification: Mapping[str, Any], script_root: str) -> dict[str, Any]:
    """`script_root` is the request's path prefix, which a proxy can set per request with the SCRIPT_NAME header."""
    return {**specification, "servers": [{"url": quote(script_root) or "/"}]}


def _build_response_schema(types: Sequence[type], schemas: Mapping[str, Any]) -> dict[str, Any]:
    """A reference to the one type, or a union that the property `kind` discriminates."""
    names = [response_type.__name__ for response_type in types]
    if len(names) == 1:
        return _build_reference(names[0])
    mapping = {
        kind: _REFERENCE_TEMPLATE.format(name=name)
        for name in names
        for kind in schemas[name]["properties"]["kind"]["enum"]
    }
    return {"oneOf": list(map(_build_reference, names)), "discriminator": {"propertyName": "kind", "mapping": mapping}}


def _build_response(description: str, content: Mapping[str, Any], *header_names: str) -> dict[str, Any]:
    headers = {name: {"$ref": f"#/components/headers/{name}"} for name in ("X-Request-ID", *header_names)}
    return {"description": description, "headers": headers, "content": content}


def _describe_operation(
    operation: Operation, registry: _RequestSchemaRegistry, schemas: Mapping[str, Any]
) -> dict[str, Any]:
    summary, _, description = (inspect.getdoc(operation.view) or "").partition("\n\n")
    parameters = registry.build_query_parameters(operation.query_schema)
    if "<id>" in operation.path:
        parameters.insert(0, {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}})
    header_names = ["Tauroc-Version"]
    if operation.method != "PATCH" and any(
        issubclass(response_type, BaseResult) for response_type in operation.response_types
    ):
        header_names.append("Tauroc-Passed")
    if operation.status == 201:
        parameters.append(_IDEMPOTENCY_KEY_PARAMETER)
        header_names += ["Location", "Idempotent-Replayed"]

    content: dict[str, Any] = {}
    if operation.response_types:
        content["application/json"] = {"schema": _build_response_schema(operation.response_types, schemas)}
    elif isinstance(operation.returns, str):
        content[operation.returns] = {}
    for name in getattr(operation.query_schema.fields.get("format"), "choices", ()):
        content.setdefault(MEDIA_TYPES[name].partition(";")[0], {"schema": {"type": "string"}})
    problem = {errors.PROBLEM_MEDIA_TYPE: {"schema": _build_reference("Problem")}}
    if operation.returns == "text/html":
        problem["text/html"] = {}
    entry: dict[str, Any] = {
        "operationId": operation.view.__name__,
        "summary": summary,
        "description": description,
        "parameters": parameters,
        "responses": {
            str(operation.status): _build_response("Success.", content, *header_names),
            "4XX": _build_response(
                "The request is invalid; `detail` gives the reason.", problem, "WWW-Authenticate", "Allow"
            ),
            "503": _build_response("The server is busy or its database is unavailable.", problem, "Retry-After"),
        },
    }
    if operation.status == 201:
        schema = {"anyOf": [_build_reference(problem_type.__name__) for problem_type in _GATE_PROBLEMS]}
        entry["responses"]["409"] = _build_response(
            "The gate failed, and nothing was stored.", {errors.PROBLEM_MEDIA_TYPE: {"schema": schema}}, "Tauroc-Passed"
        )
    if body := _describe_request_body(operation, registry):
        entry["requestBody"] = {"required": True, "content": body}
    return entry | ({"security": []} if operation.path in UNAUTHENTICATED_PATHS else {})


def _describe_request_body(operation: Operation, registry: _RequestSchemaRegistry) -> dict[str, Any]:
    content: dict[str, Any] = {}
    if schema := operation.upload.body if operation.upload else operation.json_body:
        examples = {name: {"value": value} for name, value in operation.examples.items()}
        content["application/json"] = {"schema": registry.register_schema(schema), "examples": examples}
    if operation.upload or operation.raw_body:
        content |= {
            "multipart/form-data": {"schema": _build_reference("FileUpload")},
            "application/octet-stream": {"schema": _FILE_SCHEMA},
        }
    return content

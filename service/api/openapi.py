"""The parts of the OpenAPI document that FastAPI cannot infer, since routes read their own bodies."""

import json
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

from service.api.problems import MEDIA_TYPE, Problem

Json = dict[str, Any]

FILE: Json = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
TEXT: Json = {"type": "string"}
_SCHEMAS = "#/components/schemas/"
_SUFFIX = "Input"  # A request's Reason is not an answer's.
_REFUSAL = {"description": "Refused", "content": {MEDIA_TYPE: {"schema": {"$ref": f"{_SCHEMAS}Problem"}}}}


def takes(*contents: Json, required: bool = True) -> Json:
    """Return a route's `openapi_extra`, from the bodies that it takes."""
    content = {media_type: body for content in contents for media_type, body in content.items()}
    return {"requestBody": {"required": required, "content": content}}


def answers(schemas: dict[str, Json]) -> dict[int | str, Json]:
    """Return a route's `responses`, from the schema of each media type."""
    return {200: {"content": {media_type: {"schema": schema} for media_type, schema in schemas.items()}}}


def json_of(kind: type[BaseModel], example: Json) -> Json:
    schema = kind.model_json_schema(ref_template=f"{_SCHEMAS}{{model}}{_SUFFIX}")
    for model in (schema, *schema.get("$defs", {}).values()):
        for field in model.get("properties", {}).values():
            _describe_default(field)
    return {"application/json": {"schema": schema, "example": example}}


def _describe_default(field: Json) -> None:
    """A generated client sends every `default`, which would overwrite what a version inherits or keeps."""
    if (default := field.pop("default", None)) is not None:
        field["description"] = (
            f"{field.get('description', '')} The default is `{json.dumps(default)}`.".lstrip()
        )


def form_of(*required: str, **optional: str) -> Json:
    """Describe a multipart `file` beside text fields. The optional ones come with their descriptions."""
    fields = {name: {"type": "string"} for name in required}
    fields |= {name: {"type": "string", "description": text} for name, text in optional.items()}
    schema = {"type": "object", "properties": {"file": FILE, **fields}, "required": ["file", *required]}
    return {"multipart/form-data": {"schema": schema}}


def document(app: FastAPI, public: set[str]) -> Json:
    whole = FastAPI.openapi(app)  # It keeps the document, so the edits below are made once.
    components = whole["components"]
    if "securitySchemes" not in components:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        components["schemas"].setdefault("Problem", Problem.model_json_schema())
        for name in ("HTTPValidationError", "ValidationError"):
            components["schemas"].pop(name, None)
        for path, operations in whole["paths"].items():
            for operation in operations.values():
                _complete(operation, components["schemas"], path in public)
    return whole


def _complete(operation: Json, schemas: Json, is_public: bool) -> None:
    operation["security"] = [] if is_public else [{"key": []}]
    operation["responses"].pop("422", None)
    operation["responses"] |= {"4XX": _REFUSAL, "5XX": _REFUSAL}
    for body in operation.get("requestBody", {}).get("content", {}).values():
        for name, schema in body["schema"].pop("$defs", {}).items():
            schemas[name + _SUFFIX] = schema | {"title": name + _SUFFIX}  # Generators name classes by title.

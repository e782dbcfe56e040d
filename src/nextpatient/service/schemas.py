"""What the OpenAPI document says of bodies, made from the store's own settings."""

from collections.abc import Iterable
from typing import Any

from nextpatient.service import answers, bodies
from nextpatient.settings import COLUMNS, ROLES, Settings

Schema = dict[str, Any]

_TYPES = {"number": "number", "count": "integer", "switch": "boolean", "label": "string"}
_REFUSALS = {
    408: "The body came too slowly",
    409: "Someone else has just done this, or something that it would undo",
    413: "The body is past a limit",
    415: "The Content-Type is not one of those listed",
    422: "The request cannot be read without guessing",
    503: "The store cannot write, or the service is full. Send it again",
}
_ERROR = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}


def refusals(*codes: int) -> dict[int | str, Schema]:
    """The responses for some refusals, or for those of any body."""
    content = {answers.JSON: {"schema": _ERROR}}
    return {
        code: {"description": f"{_REFUSALS[code]}. Nothing has changed.", "content": content}
        for code in codes or (408, 413, 415, 422, 503)
    }


def posted(settings: Settings) -> Schema:
    """The body of `POST /results`, and its answer."""
    named = {role: getattr(settings, role) for role in ROLES} | {"value": settings.value or "value"}
    fields = {name: {"type": "string", "description": "Part of the key"} for name in settings.key}
    for role, name in named.items():
        if name:
            fields.setdefault(name, {"type": "string", "description": f"The result's {role}"})
    result: Schema = {"type": "object", "properties": fields, "required": list(settings.key)}
    result["properties"][named["value"]] = {"type": ["number", "string", "null"]}
    sent: Schema = {kind: {} for kind in bodies.MEDIA_TYPES} | {
        answers.JSON: {"schema": {"oneOf": [result, {"type": "array", "items": result}]}}
    }
    answered: Schema = {kind: {} for kind in answers.MEDIA_TYPES} | {
        answers.JSON: {"schema": _rows(settings.emitted)}
    }
    return {
        "requestBody": {"required": True, "content": sent},
        "responses": {"200": {"description": "The rows are on disk.", "content": answered}},
    }


def body(schema: Schema) -> Schema:
    """A body of JSON that is needed."""
    return {"requestBody": {"required": True, "content": {answers.JSON: {"schema": schema}}}}


def paged(name: str, columns: Iterable[str] = ()) -> dict[int | str, Schema]:
    """The responses of a GET that gives `total`, and a page of rows under `name`."""
    page = {"type": "object", "properties": {"total": {"type": "integer"}, name: _rows(columns)}}
    return {200: {"content": {answers.JSON: {"schema": page}}}, **refusals(422)}


def _rows(names: Iterable[str]) -> Schema:
    properties = {
        column.name: {"type": [_TYPES[column.kind], "null"], "description": column.meaning}
        | ({"enum": [*column.labels, None]} if column.labels else {})
        for column in map(COLUMNS.__getitem__, names)
    }
    return {"type": "array", "items": {"type": "object", "properties": properties}}

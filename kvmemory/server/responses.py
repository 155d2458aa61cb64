"""JSON responses, and refusals in the form of the caller's protocol."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from ..domain.causes import Cause
from .refusal import Refusal


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, Cause):
        return record.as_json()
    return {member.name: getattr(record, member.name) for member in fields(record)}


# In ASCII, so that half an emoji from a model stays the escape that it was.
dumps = json.JSONEncoder(default=_fields, separators=(",", ":")).encode


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Records have the fields that the command's --json gives them."""
    return Response(dumps(value), status, headers, "application/json")


def speaks_anthropic(request: Request) -> bool:
    return "anthropic-version" in request.headers or str(request.scope["path"]).startswith("/v1/messages")


def refused(request: Request, error: Exception) -> Response:
    refusal = Refusal.of(error)
    body = refusal.for_anthropic() if speaks_anthropic(request) else refusal.for_openai()
    return json_response(body, refusal.status, refusal.headers)

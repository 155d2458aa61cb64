"""The providers' own routes. Any that is not here is refused, since it would give each key the operator's account."""

import asyncio
import re
from datetime import UTC, datetime

from fastapi import APIRouter, Request, Response

from ..domain.messages import Json
from .anthropic_api import Anthropic
from .bodies import read_json
from .choices import FIELD
from .config import Config
from .exchange import Exchange
from .forwarding import forward, report
from .openai_api import OpenAI
from .outlet import Attended, Outlet
from .protocol import Protocol
from .refusal import Refusal
from .responses import dumps, json_response, speaks_anthropic
from .service import key_of, service_of
from .upstream_state import upstream_state_in

router = APIRouter(prefix="/v1", tags=["ask"])

_OPENAI, _ANTHROPIC = OpenAI(), Anthropic()
# No part of it can lead to another route upstream.
_MODEL_NAME = re.compile(r"\w[\w.:@+-]*(?:/\w[\w.:@+-]*)*", re.ASCII)
_STARTED = datetime.now(UTC)


@router.post("/chat/completions")
async def chat_completions(request: Request) -> Response:
    """OpenAI's chat completions, with the memory. The field `kvmemory` has the request's own choices."""
    return await _chat(_OPENAI, request)


@router.post("/messages")
async def messages(request: Request) -> Response:
    """Anthropic's messages, with the memory. The field `kvmemory` has the request's own choices."""
    return await _chat(_ANTHROPIC, request)


@router.post("/messages/count_tokens")
async def count_tokens(request: Request) -> Response:
    """Goes upstream, without the memory."""
    return _forwarded(request, "/messages/count_tokens", await request.body())


@router.post("/embeddings")
async def embeddings(request: Request) -> Response:
    """Goes upstream, without the memory."""
    return _forwarded(request, "/embeddings", await request.body())


@router.post("/moderations")
async def moderations(request: Request) -> Response:
    """Goes upstream, without the memory."""
    return _forwarded(request, "/moderations", await request.body())


@router.get("/models")
async def models(request: Request) -> Response:
    """Lists the upstream's models, or the local one."""
    if service_of(request).upstream:
        return _forwarded(request, "/models", None)
    model = _local_model(request)
    page = {"has_more": False, "first_id": model["id"], "last_id": model["id"]}
    return json_response({"object": "list", "data": [model], **page})


@router.get("/models/{name:path}")
async def model(name: str, request: Request) -> Response:
    """Describes one of the upstream's models. The local model answers to any name."""
    if not service_of(request).upstream:
        return json_response(_local_model(request))
    if not _MODEL_NAME.fullmatch(name):
        raise Refusal(404, f"{name[:200]!r} is no model's name. GET /v1/models lists them.")
    return _forwarded(request, f"/models/{name}", None)


async def _chat(protocol: Protocol, request: Request) -> Response:
    key, raw = key_of(request, "ask"), await request.body()
    return Attended(lambda outlet: Exchange(protocol, request, key, raw, outlet).run())


def _forwarded(request: Request, path: str, body: bytes | None) -> Response:
    key_of(request, "ask")
    protocol = _ANTHROPIC if speaks_anthropic(request) else _OPENAI

    async def work(outlet: Outlet) -> None:
        try:
            service, sent = service_of(request), body
            if service.upstream and body is not None:
                sent = await asyncio.to_thread(_checked, body, service.config)
            await forward(request, protocol, path, sent, outlet, {})
        except Exception as error:
            await report(error, protocol, outlet)

    return Attended(work)


def _checked(raw: bytes, config: Config) -> bytes:
    """It is written anew, so that the upstream reads what was checked even if a name stands twice."""
    body = read_json(raw, config.limits.nesting)
    body.pop(FIELD, None)
    upstream_state_in(body, config.requests.upstream_state)
    return dumps(body).encode()


def _local_model(request: Request) -> Json:
    """With the fields of both protocols."""
    key_of(request, "ask")
    name = service_of(request).model_for(None)
    for_openai = {"id": name, "object": "model", "created": int(_STARTED.timestamp()), "owned_by": "kvmemory"}
    return for_openai | {
        "type": "model",
        "display_name": name,
        "created_at": _STARTED.isoformat(),
        "lifecycle": "active",
    }

"""Puts the routes together behind the guard."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from ..domain.errors import KVMemoryError
from . import administering, api_page, asking, reviewing
from .config import complaint
from .guard import Guard
from .pages import add_pages
from .refusal import Refusal
from .responses import refused
from .service import Service

_DESCRIPTION = "Send a key as `Authorization: Bearer KEY` or as `x-api-key`. Routes under /v1 need the right `ask`."
_NOT_JSON = "The body was not read as JSON. Send a JSON object, with the header Content-Type: application/json."


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        if service.upstream:
            await service.upstream.close()

    app = FastAPI(
        title="kvmemory",
        description=_DESCRIPTION,
        lifespan=lifespan,
        version=version("kvmemory"),
        openapi_url="/kvmemory/openapi.json",
        docs_url=None,  # FastAPI's own pages load their scripts from elsewhere.
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.service = service
    app.add_middleware(Guard, service=service)
    for kind in KVMemoryError, HTTPException, RequestValidationError, Exception:
        app.add_exception_handler(kind, _on_error)
    app.include_router(asking.router)
    app.include_router(administering.router)
    app.include_router(api_page.router)
    app.include_router(reviewing.router)
    add_pages(app)
    return app


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        is_json = first["type"] != "json_invalid" and not isinstance(first.get("input"), bytes)
        error = Refusal(400, complaint(error) if is_json else _NOT_JSON)
    elif isinstance(error, HTTPException):
        route = f"{request.method} {request.scope['path'][:200]}"
        unknown = f"This server does not serve {route}. /kvmemory/docs lists its routes."
        if route.startswith(("POST /chat/completions", "POST /v1/v1/")):
            unknown += " A base URL ends in /v1 for OpenAI's SDKs, and not for Anthropic's."
        error = Refusal(error.status_code, unknown if error.status_code in (404, 405) else error.detail, error.headers)
    return refused(request, error)

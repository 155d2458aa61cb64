"""Trades a key for a session, and serves the two files that every page needs."""

from fastapi import Request, Response

from ...domain import inputs
from ..refusal import Refusal
from ..service import service_of
from .rendering import ROOT, redirect, static_file
from .sessions import LIFETIME_SECONDS
from .visit import Fields, OwnFields, cookie_name, own_page, page_router, sessions_of

router = page_router()


@router.post("/sign-in")
async def sign_in(request: Request, fields: Fields, back: str | None = None) -> Response:
    key = service_of(request).keys.find(fields.get("key", ""))
    if key is None:
        raise Refusal(401, "That is not one of this server's keys.")
    if "review" not in key.rights:
        raise Refusal(401, f"The key {key.name!r} lacks the right 'review'. Add that to it in the config file.")
    name = fields.get("by", "").strip()
    token = sessions_of(request).begin(key, key.speaker(inputs.name("The name", name) if name else None))
    # Behind a proxy that ends TLS, only the Origin shows it.
    is_secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    response = redirect(own_page(back))
    response.set_cookie(
        cookie_name(request), token, LIFETIME_SECONDS, path=ROOT, secure=is_secure, httponly=True, samesite="strict"
    )
    return response


@router.post("/sign-out")
async def sign_out(request: Request, _: OwnFields) -> Response:
    sessions_of(request).end(request.cookies[cookie_name(request)])
    response = redirect(ROOT)
    response.delete_cookie(cookie_name(request), path=ROOT)
    return response


@router.get("/static/{name}")
def static(name: str) -> Response:
    return static_file(name)

"""Trades a key for a session, and serves the two files that every page needs."""

from fastapi import Request, Response

from ...domain import inputs
from ..refusal import Refusal
from ..service import service_of
from .rendering import ROOT, redirect, static_file
from .sessions import LONGEST_NAME
from .visit import Fields, OwnFields, Visitor, cookie_name, own_page, page_router, sessions_of, with_cookie

router = page_router()


@router.post("/sign-in")
async def sign_in(request: Request, fields: Fields, back: str | None = None) -> Response:
    key = service_of(request).keys.find(fields.get("key", ""))
    if key is None:
        raise Refusal(401, "That is not one of this server's keys.")
    if "review" not in key.rights:
        raise Refusal(401, f"The key {key.name!r} lacks the right 'review'. Add that to it in the config file.")
    name = fields.get("by", "").strip()
    token = sessions_of(request).begin(key, inputs.text("The name", name, limit=LONGEST_NAME) if name else None)
    return with_cookie(request, redirect(own_page(back)), cookie_name(request), token)


@router.post("/sign-out")
async def sign_out(request: Request, visit: Visitor, _: OwnFields) -> Response:
    sessions_of(request).end(visit.session)
    response = redirect(ROOT)
    response.delete_cookie(cookie_name(request), path=ROOT)
    return response


@router.get("/static/{name}")
def static(name: str) -> Response:
    return static_file(name)

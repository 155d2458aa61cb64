"""What every page has in common: a reviewer who has signed in, that key's namespace, and errors as pages."""

import secrets
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from ...memory import Memory
from ..config import complaint
from ..refusal import Refusal
from ..service import service_of
from .rendering import ROOT, page, redirect
from .sessions import LIFETIME_SECONDS, Notice, Session, Sessions

_MOST_FIELDS = 16


@dataclass(frozen=True, kw_only=True)
class Visit:
    request: Request
    session: Session
    memory: Memory
    # The name beneath the key's namespace, if one was chosen.
    beneath: str | None
    # This page's own path and query, to which its forms come back.
    here: str

    def url(self, path: str = "", **query: object) -> str:
        """Of a page in the same namespace."""
        given = {name: value for name, value in ({"namespace": self.beneath} | query).items() if value}
        return f"{ROOT}{path}?{urlencode(given)}".removesuffix("?")

    def page(self, template: str, **values: object) -> Response:
        sealed = self.request.cookies.get(self._notice_cookie, "")
        notice = sessions_of(self.request).notice(self.session, sealed)
        response = page(template, 200, visit=self, notice=notice, **values)
        if sealed:
            response.delete_cookie(self._notice_cookie, path=ROOT)
        return response

    def back_to(self, url: str | None, notice: Notice) -> Response:
        """The browser carries the notice, since another server may show the page."""
        sealed = sessions_of(self.request).sealed_notice(self.session, notice)
        return with_cookie(self.request, redirect(own_page(url)), self._notice_cookie, sealed)

    @property
    def _notice_cookie(self) -> str:
        return f"{cookie_name(self.request)}-notice"


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def showing_errors(request: Request) -> Response:
            try:
                return await handle(request)
            except RequestValidationError as error:
                refusal = Refusal(400, complaint(error))
            except Exception as error:
                refusal = Refusal.of(error)
            if refusal.status == 401:
                return page("sign_in", 401, problem=str(refusal), back=_back_from(request))
            return page("error", refusal.status, problem=str(refusal))

        return showing_errors


def page_router() -> APIRouter:
    return APIRouter(prefix=ROOT, route_class=_PageRoute, include_in_schema=False)


def sessions_of(request: Request) -> Sessions:
    sessions: Sessions = request.app.state.sessions
    return sessions


def cookie_name(request: Request) -> str:
    """A browser sends a host's cookies to all its ports, and two servers must not overwrite each other's."""
    port = request.headers["host"].rpartition(":")[2]
    return f"kvmemory-review-{port if port.isascii() and port.isdigit() else ''}"


def with_cookie(request: Request, response: Response, name: str, value: str) -> Response:
    # Behind a proxy that ends TLS, only the Origin shows it.
    is_secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(name, value, LIFETIME_SECONDS, path=ROOT, secure=is_secure, httponly=True, samesite="strict")
    return response


def own_page(url: str | None) -> str:
    """No form sends a browser elsewhere."""
    is_own = url and url.isascii() and url.isprintable() and url.startswith((f"{ROOT}/", f"{ROOT}?"))
    return url if url and is_own else ROOT


def _here(request: Request) -> str:
    return f"{request.scope['path']}?{request.scope['query_string'].decode('latin-1')}".removesuffix("?")


def _back_from(request: Request) -> str:
    return _here(request) if request.method == "GET" else own_page(request.query_params.get("back"))


async def _visit(request: Request, namespace: str = "") -> Visit:
    session = sessions_of(request).find(request.cookies.get(cookie_name(request), ""))
    if session is None:
        raise Refusal(401, "" if request.method == "GET" else "You were signed out, so nothing was done.")
    beneath = namespace or None
    memory = service_of(request).memory_for(session.key, beneath)
    return Visit(request=request, session=session, memory=memory, beneath=beneath, here=_here(request))


async def _fields(request: Request) -> dict[str, str]:
    try:
        fields = parse_qsl((await request.body()).decode(), True, errors="strict", max_num_fields=_MOST_FIELDS)
    except ValueError:
        raise Refusal(400, "The form cannot be read. Go back, reload the page, and send it again.") from None
    return {name: value.replace("\r\n", "\n") for name, value in fields}


Visitor = Annotated[Visit, Depends(_visit)]
Fields = Annotated[dict[str, str], Depends(_fields)]


async def _own_fields(visit: Visitor, fields: Fields) -> dict[str, str]:
    if not secrets.compare_digest(fields.get("token", "").encode(), visit.session.form_token.encode()):
        raise Refusal(403, "This form is not from your session, so nothing was done. Go back, and reload the page.")
    return fields


# Of a form that one of this session's pages has shown.
OwnFields = Annotated[dict[str, str], Depends(_own_fields)]

"""Fills the templates. Whatever is put into one is escaped, and its invisible characters are spelled out."""

import json
from datetime import UTC, datetime
from importlib.resources import files

from fastapi import Response
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ...text.invisible import spelled_out
from ..refusal import Refusal

ROOT = "/review"

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src data:; form-action 'self'; "
        "frame-ancestors 'none'; base-uri 'none'"
    ),
    "cache-control": "no-store",
    # With no-referrer, a browser would send its forms with the Origin "null", which the guard refuses.
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_STATIC = {"style.css": "text/css", "keyboard.js": "text/javascript"}


def page(template: str, status: int = 200, **values: object) -> Response:
    text = _templates.get_template(f"{template}.html").render({"visit": None, "notice": None} | values)
    return Response(text.encode(errors="backslashreplace"), status, _HEADERS, "text/html")


def redirect(url: str) -> Response:
    return Response(status_code=303, headers=_HEADERS | {"location": url})


def static_file(name: str) -> Response:
    if name not in _STATIC:
        raise Refusal(404, "The pages have no such file.")
    return Response(files(__package__).joinpath("static", name).read_bytes(), 200, _HEADERS, _STATIC[name])


def _visible(value: object) -> object:
    return spelled_out(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _when(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M} UTC"


def _counted(number: int, one: str, several: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else several or one + 's'}"


def _compact(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals["root"] = ROOT
_templates.filters |= {"when": _when, "counted": _counted, "compact": _compact, "grouped": "{:,.0f}".format}

"""A solution or a call's arguments, cut at its values. A value is put back by its own language's quoting."""

import ast
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from ..domain.causes import Why
from ..text import code_blocks, sql
from ..text.code_blocks import json_in
from .refusal import Refusal
from .source import MAX_PROGRAM, python_literals
from .spellings import is_number
from .syntax import Span, around

Language = Literal["sql", "python", "json", "text"]

_TIMESTAMP = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})[T ]([0-9]{2}:[0-9]{2}(?::[0-9]{2})?)(?:[.Z+-][0-9:.+Z-]*)?")
_PATTERN = re.compile(r"[%*]?([^%*]+)[%*]?")
_IS_PYTHON = re.compile(r"\bprint\(|^(?:import \w|from [\w.]+ import |def \w+\()", re.MULTILINE)
_MOST_NESTED = 16


@dataclass(frozen=True)
class Site:
    """One value."""

    value: str
    is_number: bool = False
    # What it is a value of: a tool's argument, or a column.
    place: str = ""
    # The keys that lead to it in a call's arguments, if it is all of one.
    path: tuple[str, ...] = ()
    is_sql: bool = False
    column: tuple[str, str] | None = None
    # How SQL compares it: "exact", "folded", "like", "within" for a pattern that is open at both ends, or "".
    comparison: str = ""
    # Whether it stands in a longer text, whose language is unknown.
    is_part: bool = False


class Known(Protocol):
    """What a solution may have taken its values from."""

    def has(self, value: str) -> bool: ...

    def has_returned(self, value: str) -> bool: ...

    def parts_of(self, text: str) -> list[Span]: ...


@dataclass(frozen=True)
class Form:
    language: Language
    # The text before, between and after the holes.
    pieces: tuple[str, ...]
    holes: "tuple[Form | Site, ...]"
    # Each hole as it was written.
    written: tuple[str, ...]
    # The same for two that differ only in their values, comments and spacing.
    outline: object
    dialect: str | None = None

    @property
    def sites(self) -> list[Site]:
        return [site for hole in self.holes for site in (hole.sites if isinstance(hole, Form) else [hole])]

    @property
    def value(self) -> str:
        return _joined(self.pieces, self.written)

    def filled(self, values: Iterator[str]) -> str:
        """With a value for each site, in their order."""
        texts = []
        for hole, written in zip(self.holes, self.written, strict=True):
            value = hole.filled(values) if isinstance(hole, Form) else next(values)
            texts.append(written if value == hole.value else self._quoted(hole, value))
        return _joined(self.pieces, texts)

    def shown(self, names: Iterator[str | None]) -> str:
        """With a name in place of each site's value, or None for the value itself. It is only for reading."""
        texts = []
        for hole, written in zip(self.holes, self.written, strict=True):
            name = hole.shown(names) if isinstance(hole, Form) else next(names)
            is_bare = self.language == "text" or (isinstance(hole, Site) and hole.is_number)
            mark = "" if is_bare else '"' if self.language == "json" else "'"
            texts.append(written if name in (None, hole.value) else f"{mark}{name}{mark}")
        return _joined(self.pieces, texts)

    def _quoted(self, hole: "Form | Site", value: str) -> str:
        quoted: str | None = value
        if isinstance(hole, Site) and hole.is_number:
            value += ".0" * ("." in hole.value and "." not in value)
            is_operand = value.startswith("-") and self.language in ("sql", "python")
            quoted = None if not is_number(value) else f"({value})" if is_operand else value
        elif self.language == "sql":
            quoted = sql.quoted(value, self.dialect)
        elif self.language != "text":
            quoted = repr(value) if self.language == "python" else json.dumps(value, ensure_ascii=False)
        if quoted is None:
            raise Refusal(Why.GUARD_QUOTING(value=value))
        return quoted


class Cutter:
    def __init__(self, known: Known, dialect: str | None) -> None:
        self._known = known
        self._dialect = dialect

    def solution(self, reply: str, *, is_program: bool) -> Form | None:
        """A program, a query or JSON, without any prose around it. None for anything else."""
        if len(reply) > MAX_PROGRAM:
            return None
        if is_program:
            code = code_blocks.program(reply)
            return None if code is None else self._python(code, Site(""))
        if (value := json_in(reply)) is not None:
            return self.arguments("", value)
        span = sql.query_in(reply, self._dialect)
        return self._sql(reply[slice(*span)], Site("")) if span else None

    def arguments(self, tool: str, value: object) -> Form:
        """Raises ValueError if they are nested too deeply."""
        sites: list[Site] = []
        pieces = "".join(_json_parts(value, tool, (), sites.append, is_sorted=bool(tool))).split("\0")
        written = [site.value if site.is_number else json.dumps(site.value, ensure_ascii=False) for site in sites]
        return _form("json", pieces, [self._hole(site) for site in sites], written)

    def _hole(self, site: Site, *, may_be_code: bool = True) -> Form | Site:
        text = site.value
        if site.is_number or self._known.has_returned(text):
            return site
        if stamp := _TIMESTAMP.fullmatch(text):
            return text_form(text, [stamp.span(1), stamp.span(2)], replace(site, path=(), column=None))
        if site.comparison == "like" and (pattern := _PATTERN.fullmatch(text)):
            is_open = pattern.span(1) == (1, len(text) - 1)
            return text_form(text, [pattern.span(1)], replace(site, comparison="within" if is_open else "like"))
        if self._known.has(text):
            return site
        if may_be_code and _IS_PYTHON.search(text) and (program := self._python(text, site)):
            return program
        if not site.is_sql and sql.query_in(text, self._dialect) and (query := self._sql(text, site)):
            return query
        parts = self._known.parts_of(text)
        return text_form(text, parts, replace(site, path=(), column=None, is_part=True)) if parts else site

    def _sql(self, text: str, outer: Site) -> Form | None:
        text = sql.without_comments(text, self._dialect)
        if (scanned := sql.scan(text, self._dialect)) is None:
            return None
        literals, outline = scanned
        holes = []
        for number, literal in enumerate(literals):
            place = ".".join(literal.column).lower() if literal.column else _numbered(outer, number)
            site = Site(literal.value, literal.is_number, place, (), True, literal.column, literal.comparison)
            holes.append(self._hole(site, may_be_code=False))
        spans = [(literal.start, literal.end) for literal in literals]
        form = _form("sql", around(text, spans), holes, [text[start:end] for start, end in spans], outline)
        return replace(form, dialect=self._dialect)

    def _python(self, code: str, outer: Site) -> Form | None:
        if len(code) > MAX_PROGRAM:
            return None
        code, spans = python_literals(code)
        written = [code[start:end] for start, end in spans]
        holes = []
        for number, literal in enumerate(written):
            is_string = literal[0] in "'\""
            try:
                value = ast.literal_eval(literal) if is_string else literal.replace("_", "")
            except (SyntaxError, ValueError):
                return None
            holes.append(self._hole(Site(value, not is_string, _numbered(outer, number)), may_be_code=False))
        pieces = around(code, spans)
        return _form("python", pieces, holes, written, [re.sub(r"(?<=\S) +|\n(?=\n)", "", piece) for piece in pieces])


def text_form(text: str, spans: Sequence[Span], like: Site) -> Form:
    written = [text[start:end] for start, end in spans]
    return _form("text", around(text, spans), [replace(like, value=part) for part in written], written)


def fenced_like(reply: str, form: Form, text: str) -> str:
    """In a fence, if the certified reply had one."""
    if form.language == "text" or ("```" not in reply and (form.language != "python" or "```" not in text)):
        return text
    fence = "```"
    while fence in text:
        fence += "`"
    return f"{fence}{form.language}\n{text.strip()}\n{fence}"


def _form(
    language: Language,
    pieces: Sequence[str],
    holes: Sequence[Form | Site],
    written: Sequence[str],
    outline: object = None,
) -> Form:
    inner = [hole.outline if isinstance(hole, Form) else hole.is_number for hole in holes]
    return Form(language, tuple(pieces), tuple(holes), tuple(written), [language, outline or list(pieces), inner])


def _json_parts(
    value: object, place: str, path: tuple[str, ...], found: Callable[[Site], None], *, is_sorted: bool
) -> Iterator[str]:
    """Its JSON, with a NUL for each string and number. JSON's own text has none."""
    if len(path) > _MOST_NESTED:
        raise ValueError("it is nested too deeply")
    if isinstance(value, dict):
        yield "{"
        for number, name in enumerate(sorted(value) if is_sorted else value):
            yield f"{', ' * bool(number)}{json.dumps(name, ensure_ascii=False)}: "
            yield from _json_parts(value[name], place, (*path, name), found, is_sorted=is_sorted)
        yield "}"
    elif isinstance(value, list):
        yield "["
        for number, item in enumerate(value):
            yield ", " * bool(number)
            yield from _json_parts(item, place, (*path, "[]"), found, is_sorted=is_sorted)
        yield "]"
    elif isinstance(value, str) or is_number(json.dumps(value)):
        text = value if isinstance(value, str) else json.dumps(value)
        found(Site(text, not isinstance(value, str), ".".join(filter(None, [place, *path])), path))
        yield "\0"
    else:
        yield json.dumps(value)


def _numbered(outer: Site, number: int) -> str:
    return f"value {number + 1} of {outer.place or 'the solution'}"


def _joined(pieces: Sequence[str], texts: Sequence[str]) -> str:
    return "".join(piece + text for piece, text in zip(pieces, [*texts, ""], strict=True))

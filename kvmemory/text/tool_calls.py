"""Finds tool calls in what a model wrote."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .gemma_arguments import QUOTE, read_arguments
from .normalising import repaired
from .xml_parameters import read_parameters

OPENING, CLOSING = "<tool_call>", "</tool_call>"
GEMMA_OPENING, _GEMMA_CLOSING = "<|tool_call>", "<tool_call|>"
# The control tokens with which Gemma 4, Llama 3 and Mistral begin a call.
OWN_OPENINGS = (GEMMA_OPENING, "<|python_tag|>", "[TOOL_CALLS]")
# What a reply's text must keep for its calls to be found, where a model has these as control tokens.
CALL_MARKERS = (OPENING, CLOSING, *OWN_OPENINGS, _GEMMA_CLOSING, QUOTE, "[CALL_ID]", "[ARGS]")

_TAGGED = re.compile("|".join([OPENING, *map(re.escape, OWN_OPENINGS), r"(?=<function=(?P<name>[\w.-]*+))"]))
# Qwen's XML and Llama's `<function=NAME>{...}</function>`, and the way of Mistral's newer models.
_FUNCTION = re.compile(r"\s*+<function=([^<>\n]*+)>")
_NAMED = re.compile(r"\s*+([\w.-]++)\s*+(?:\[CALL_ID\]\s*+\w*+\s*+)?\[ARGS\]")
_GEMMA = re.compile(r"\s*+call:([\w.:-]*+)")
_CLOSING = re.compile(f"{CLOSING}|{re.escape(_GEMMA_CLOSING)}")
_ENDINGS = re.compile(rf"(?:\s*+</function>)?(?:\s*+(?:{_CLOSING.pattern}))?")
_FENCE = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL)
_BETWEEN = re.compile(r"[\s;,]*")


@dataclass(frozen=True)
class Call:
    """A tool call as a model wrote it."""

    name: str
    # What the model wrote, where that is not a JSON object.
    arguments: dict[str, Any] | str
    # Why it cannot be made, in words for the model, or "".
    error: str = ""
    id: str = ""

    @classmethod
    def of(cls, name: object, arguments: object, call_id: str = "") -> "Call":
        """From a provider's reply, whose `arguments` may still be JSON text."""
        return replace(call_of(repaired(name), repaired(arguments)), id=call_id)

    @property
    def complaint(self) -> str:
        """What the model is told if it cannot be made."""
        return f"Error: that tool call was not made, because {self.error}. Write it again."


def call_of(name: object, arguments: object) -> Call:
    """`arguments` may still be JSON text."""
    if not isinstance(name, str) or not name:
        return Call("", str(arguments), "it names no tool")
    try:
        value = _DECODER.decode(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
        written = json.dumps(value, ensure_ascii=False, allow_nan=False)
        written.encode()
    except (ValueError, TypeError, RecursionError) as error:
        return Call(name, str(arguments).encode(errors="replace").decode(), f"its arguments are not JSON ({error})")
    if value is None or isinstance(value, dict):
        return Call(name, value or {})
    return Call(name, written, "its arguments are not a JSON object")


def split_calls(text: str, schemas: Mapping[str, Any]) -> tuple[str, list[Call]]:
    """The reply without its calls, and the calls. Without a tag, only a reply that is nothing but calls counts.

    `schemas` has the parameters of each tool that may be called, which say what type a value in XML has.
    """
    tag = next((tag for tag in _TAGGED.finditer(text) if tag["name"] is None or tag["name"] in schemas), None)
    if tag is None:
        rest = text.strip()
        rest = fenced[1] if (fenced := _FENCE.fullmatch(rest)) else rest
        found, end = _values(rest, 0)
        is_calls = all(_is_call(value) and value["name"] in schemas for value in found)
        return ("", [*map(_call, found)]) if found and is_calls and end == len(rest) else (text, [])
    # What follows a call is dropped: a model that goes on can only be inventing the result.
    content, calls = text[: tag.start()].rstrip(), list[Call]()
    while tag:
        made, after = _calls_at(text, tag.end(), schemas)
        calls += made
        tag = None if after is None else _TAGGED.match(text, _skip(text, _skip(text, after, _ENDINGS)))
    return content, calls


def _calls_at(text: str, position: int, schemas: Mapping[str, Any]) -> tuple[list[Call], int | None]:
    """The calls that follow a tag, and where they end, or None if one is so broken that its end is unknown."""
    written = _CLOSING.split(text[position:], maxsplit=1)[0].strip()
    if gemma := _GEMMA.match(text, position):
        arguments = read_arguments(text, gemma.end())
        if arguments is None:
            return [Call(gemma[1], written, "its arguments are not written as {key:value,key:value}")], None
        return [call_of(gemma[1], arguments[0])], arguments[1]
    function = _FUNCTION.match(text, position)
    named = function or _NAMED.match(text, position)
    values, end = _values(text, named.end() if named else position)
    if named and len(values) == 1:
        return [call_of(named[1].strip(), values[0])], end
    if function:
        name = function[1].strip()
        parameters = read_parameters(text, function.end(), schemas.get(name))
        if parameters is None:
            return [Call(name, written, "a <parameter> or its <function> is not closed")], None
        return [call_of(name, parameters[0])], parameters[1]
    if values and not named:
        return [*map(_call, values)], end
    named = named or re.search(r"""["']name["']\s*:\s*["']([\w.-]+)""", written)
    return [Call(named[1] if named else "", written, "it is not valid JSON")], None


def surely_content(text: str) -> str:
    """The start of an unfinished reply that no later text can turn into a call."""
    if text.lstrip()[:1] in ("{", "[", "`"):
        return ""
    if tag := _TAGGED.search(text):
        return text[: tag.start()].rstrip()
    return re.sub(r"[<\[][\w|]*\Z", "", text).rstrip()


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a number")


# Not strict: models often put a real line break inside a string of code.
_DECODER = json.JSONDecoder(strict=False, parse_constant=_refuse)


def _skip(text: str, position: int, what: re.Pattern[str] = _BETWEEN) -> int:
    return match.end() if (match := what.match(text, position)) else position


def _values(text: str, position: int) -> tuple[list[Any], int]:
    """The JSON objects that begin here, singly or in lists, and where they end."""
    found: list[Any] = []
    while text[(position := _skip(text, position)) :][:1] in ("{", "["):
        try:
            value, position = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError):
            break
        found += value if isinstance(value, list) else [value]
    return found, position


def _is_call(value: object) -> bool:
    return (
        isinstance(value, dict) and isinstance(value.get("name"), str) and bool({"arguments", "parameters"} & {*value})
    )


def _call(value: object) -> Call:
    if not isinstance(value, dict):
        return Call("", json.dumps(value), "it is not a JSON object")
    if "name" in value and len(value) > 1 and not _is_call(value):
        return Call(str(value["name"]), json.dumps(value), 'it has no "arguments"')
    return call_of(value.get("name"), value.get("arguments", value.get("parameters")))

"""What is set on a framework's model, or bound to it, that shapes the answer or gives the provider tools of its own."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from kvmemory.domain.messages import Json
from kvmemory.text.normalising import repaired
from kvmemory.util.digest import digest

# Where integrations keep further settings, or another model.
_NESTED = """bound kwargs runnable default _default_config llm model_kwargs additional_kwargs extra_body options params
    generation_config _generation_config generate_kwargs additional_model_request_fields output_config text""".split()  # noqa: SIM905
_OF_FORM = """response_format format output_format json_mode json_schema response_mime_type response_schema
    response_json_schema output_cls structured_outputs guided_json guided_regex guided_choice guided_grammar grammar
    grammar_path logit_bias modalities response_modalities verbosity system system_instruction instructions
    previous_response_id cached_content""".split()  # noqa: SIM905
_STOPS = "stop", "stop_sequences"
_TOOLS = "tools", "built_in_tools"
# Each of these turns on a tool that the provider runs.
_SWITCHES = "web_search_options", "search_parameters", "enable_search", "mcp_servers", "data_sources", "plugins"
_AS_IF_UNSET: tuple[object, ...] = (None, False, "", [], {}, "text", "text/plain", {"type": "text"}, ["text"])
_MOST_NESTED = 6


@dataclass(frozen=True)
class Wrapped:
    # As a part of a request's form. It is empty for a model without such settings.
    form: Json
    # A tool that the provider runs, or "".
    provided: str

    @classmethod
    def of(cls, *holders: object) -> "Wrapped":
        """From models and dicts of keywords."""
        settings: list[tuple[str, Any]] = []
        stops: set[str] = set()
        provided = ""
        for name, value in (setting for holder in holders for setting in _settings(holder, _MOST_NESTED)):
            if name in _STOPS and isinstance(value, str | list | tuple):
                stops |= {word for word in ([value] if isinstance(value, str) else value) if isinstance(word, str)}
            elif name in _TOOLS:
                for tool in value if isinstance(value, list | tuple) else [value]:
                    if kind := provider_kind(tool):
                        provided = provided or kind
                        settings.append(("tools", as_json(tool)))
            elif name in _SWITCHES and (value or value == {}):
                provided = provided or name
                settings.append((name, as_json(value)))
            elif name in _OF_FORM and (plain := as_json(value)) not in _AS_IF_UNSET:
                settings.append((name, plain))
        words = sorted(repaired(word) for word in stops if word)
        # Only a hash is kept, since a tool's settings can hold a credential.
        hashed = {"settings": digest(sorted(map(digest, settings)))[:16]} if settings else {}
        return cls({"stop": words, **hashed} if words else hashed, provided)

    def around(self, form: Json) -> Json:
        """With a call's own form, which has the last word."""
        return {**self.form, **form}


def provider_kind(tool: object) -> str:
    """What a tool is called if the provider defines it, and "" if it is a function with a schema."""
    if isinstance(tool, BaseModel) and type(tool).__module__.startswith("google."):
        tool = tool.model_dump(exclude_none=True)
    if not isinstance(tool, Mapping):
        return ""
    kind = tool.get("type")
    if kind == "function" or tool.keys() & {"function", "input_schema", "toolSpec", "title", "cachePoint"}:
        return ""
    if isinstance(kind, str):  # OpenAI's and Anthropic's
        return "" if kind == "object" else kind
    # Gemini's and Bedrock's are dicts with one key, such as "google_search".
    return "" if "name" in tool else next((str(key) for key in tool if key != "function_declarations"), "")


def provider_schema(tool: Json) -> Json:
    """What stands for a provider's tool in a key and an entry."""
    named = {key: tool[key] for key in ("type", "name") if isinstance(tool.get(key), str)}
    return named if named == tool else {"type": provider_kind(tool), **named, "settings": digest(as_json(tool))[:16]}


def as_json(value: object) -> Any:
    def described(unknown: Any) -> object:
        if isinstance(unknown, type) and issubclass(unknown, BaseModel):
            return unknown.model_json_schema()
        # A repr that holds an address would give each process another key.
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(unknown))

    with suppress(ValueError, TypeError):
        return to_jsonable_python(repaired(value), fallback=described, bytes_mode="base64")
    return ascii(value)


def _settings(holder: object, depth: int) -> Iterator[tuple[str, Any]]:
    """Only what is stored on an object, so that none of its properties runs."""
    if isinstance(holder, Mapping):
        own = dict(holder)
    else:
        own = dict(getattr(holder, "__dict__", {}))
        if isinstance(holder, BaseModel):
            own |= {**(holder.__pydantic_private__ or {}), **(holder.__pydantic_extra__ or {})}
    for name, value in own.items():
        if name not in _NESTED:
            yield name, value
        elif depth:
            yield from _settings(value, depth - 1)

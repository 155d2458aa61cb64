"""What is set on a framework's model, or bound to it, that shapes the answer or gives the provider tools of its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..domain.json_values import as_json
from ..domain.messages import Json
from ..text.normalising import repaired
from ..tools.provider_tools import provider_kind
from ..util.digest import digest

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


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    # As a part of a request's form. It is empty for a model without such settings.
    form: Json = field(default_factory=dict)
    # A tool that the provider runs, or "".
    provided: str = ""
    # The model's name, or "". It is no part of the key.
    name: str = ""

    @classmethod
    def of(cls, *holders: object) -> "ModelSettings":
        """From models and dicts of keywords."""
        settings: list[tuple[str, Any]] = []
        stops: set[str] = set()
        provided = model = ""
        for name, value in (setting for holder in holders for setting in _settings(holder, _MOST_NESTED)):
            if name in _STOPS and isinstance(value, str | list | tuple):
                stops |= {word for word in ([value] if isinstance(value, str) else value) if isinstance(word, str)}
            elif name in ("model", "model_name", "model_id") and isinstance(value, str):
                model = model or value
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
        return cls(form={"stop": words, **hashed} if words else hashed, provided=provided, name=model)


def _settings(holder: object, depth: int) -> Iterator[tuple[str, Any]]:
    """Only what is stored on an object, so that none of its properties runs."""
    if isinstance(holder, Mapping):
        own = dict(holder)
    else:
        own = dict(getattr(holder, "__dict__", {}))
        if hasattr(type(holder), "__pydantic_fields__"):
            for name in "__pydantic_private__", "__pydantic_extra__":
                own |= getattr(holder, name, None) or {}
    for name, value in own.items():
        if name not in _NESTED:
            yield name, value
        elif depth:
            yield from _settings(value, depth - 1)

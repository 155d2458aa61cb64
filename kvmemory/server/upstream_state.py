"""Finds the fields of a request that name what is kept in the operator's account upstream, which all keys share."""

from collections.abc import Collection, Iterator
from typing import Any

from ..domain.messages import Json
from .refusal import Refusal

# Paths from the top of a body. The first five are Anthropic's and OpenAI's, and the others are those of gateways.
_AT_THE_TOP = """container thread diagnostics.previous_message_id resumption.token audio.voice.id
    previous_response_id conversation data_sources""".split()  # noqa: SIM905
# Wherever they stand. `audio.id` names an earlier spoken reply.
_ANYWHERE = "file_id", "file_ids", "vector_store_ids", "cached_content", "audio.id"
NAMES = *_AT_THE_TOP, *_ANYWHERE
# The names inside these are the client's own. So are those in the `input` of a tool's call.
_CLIENTS_OWN = frozenset(["metadata", "parameters", "input_schema", "input_examples", "schema", "properties"])
_LAST_PARTS = frozenset(name.rpartition(".")[2] for name in NAMES)


def upstream_state_in(body: Json, allowed: Collection[str]) -> list[str]:
    """The paths of such fields that can change the answer. Raises Refusal unless the config file allows each."""
    paths = []
    for path in _suspects(body, ()):
        spelled = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)[1:]
        named = (name for name in _ANYWHERE if f".{spelled}".endswith(f".{name}"))
        name = spelled if spelled in _AT_THE_TOP else next(named, None)
        if name is None:
            continue
        if name not in allowed:
            raise Refusal(
                403,
                f"{spelled[-200:]} names what is kept in the operator's account upstream, which all keys share. "
                f"Send the content itself, or have {name!r} added to upstream_state under [requests].",
            )
        if path[0] != "diagnostics":
            paths.append(spelled)
    return paths


def _suspects(outer: Any, path: tuple[str | int, ...]) -> Iterator[tuple[str | int, ...]]:
    for name, value in outer.items() if isinstance(outer, dict) else enumerate(outer):
        if name in _LAST_PARTS and value:
            yield *path, name
        if isinstance(value, dict | list) and name not in _CLIENTS_OWN:
            is_arguments = name == "input" and path and str(outer.get("type")).endswith("tool_use")
            if not is_arguments:
                yield from _suspects(value, (*path, name))

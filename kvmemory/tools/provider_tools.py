"""The tools that a provider defines and runs itself, such as a web search."""

from collections.abc import Mapping

from ..domain.json_values import fingerprint
from ..domain.messages import Json


def provider_kind(tool: object) -> str:
    """What a tool is called if the provider defines it, and "" if it is a function with a schema."""
    if type(tool).__module__.startswith("google.") and hasattr(tool, "model_dump"):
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
    return named if named == tool else {"type": provider_kind(tool), **named, "settings": fingerprint(tool)}

"""What the adapters write on a framework's messages, and read back from them."""

from collections.abc import Sequence
from typing import Any

from kvmemory.loop import PROVIDER_FIELDS, Json

# The name under which a framework's metadata holds ours.
KEY = "kvmemory"


def is_follow_up(metadata: Json) -> bool:
    """Whether the receipt in this metadata repeats earlier turns."""
    messages = metadata["receipt"]["request"]["messages"] if metadata.get("receipt") else ()
    return sum(message["role"] == "user" for message in messages) > 1


def provider_marks(tool_calls: Sequence[Json]) -> dict[str, Any]:
    """What the provider wants back with these calls, as a part of what a framework's message holds under KEY."""
    found = {call["id"]: call[PROVIDER_FIELDS] for call in tool_calls if PROVIDER_FIELDS in call}
    return {PROVIDER_FIELDS: found} if found else {}


def marked_call(call_id: str, name: str, arguments: Any, marks: Json) -> Json:
    """In OpenAI's form. `marks` is what its message holds under KEY."""
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    own_fields = marks.get(PROVIDER_FIELDS, {}).get(call_id)
    return {**call, PROVIDER_FIELDS: own_fields} if own_fields else call

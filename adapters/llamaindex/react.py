"""`ReActAgent` has its tool calls and their results in the text of ordinary messages."""

import re
from collections.abc import Sequence
from dataclasses import replace

from kvmemory import Why
from kvmemory.loop import Conversation, Json

_OBSERVATION = re.compile("^Observation:", re.MULTILINE)
_COMPLAINTS = "Error while parsing the output", "FAILURE: Your previous response was empty"


def is_reacting(conversation: Conversation) -> bool:
    """Any header that the agent's parser can work with asks for these words."""
    header = " ".join(message["content"] for message in conversation.messages if message["role"] == "system")
    return not conversation.tools and "Action:" in header and "Action Input:" in header


def _is_action(text: str) -> bool:
    """As the agent's own parser decides."""
    return "Action:" in text.partition("Answer:")[0]


def as_episode(conversation: Conversation) -> Conversation:
    """Its task is the user's question, not the latest result. Which tools ran, and what they reported, is unknown."""
    messages = conversation.messages
    opening = len(messages)
    while opening > 2 and _is_work(messages[opening - 2 : opening]):
        opening -= 2
    has_called = any(message["role"] != "system" and _OBSERVATION.search(message["content"]) for message in messages)
    barred = Why.REACT_TOOL() if has_called else conversation.barred
    unsafe = barred if has_called and opening < len(messages) else None
    return replace(conversation, opening=opening, unsafe=unsafe, barred=barred, is_action=_is_action)


def _is_work(pair: Sequence[Json]) -> bool:
    """A reply with its tool's result, or with the agent's complaint that it could not be read."""
    said, told = pair
    return said["role"] == "assistant" and str(told["content"]).startswith(("Observation:", *_COMPLAINTS))

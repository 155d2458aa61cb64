"""A LangChain agent that changes things. By default its plan only reads, and with `plan_writes=True` it writes too.

python examples/side_effects.py
"""

import json
import tempfile
import uuid

from kvmemory.adapters.langchain import KVMemoryMiddleware
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from kvmemory import Memory, read_only

TASK = "Close the tickets of {}."
tickets = {71: "Ada", 72: "Omar", 73: "Omar", 74: "Mei", 75: "Ivo", 76: "Ivo", 77: "Lars", 78: "Lars", 79: "Lars"}


@read_only
def open_tickets(owner: str) -> list[dict]:
    """Lists someone's open tickets."""
    return [{"id": number, "owner": name} for number, name in tickets.items() if name == owner]


def close_ticket(ticket_id: int) -> str:  # It is not declared, so it counts as a side effect.
    """Closes a ticket."""
    del tickets[ticket_id]
    return "Closed."


class ScriptedModel(BaseChatModel):
    """Stands in for any chat model that calls tools, so that the example needs no key."""

    calls: int = 0
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, **options):
        self.calls += 1
        last, wanted = messages[-1], []
        if last.type == "human":
            wanted = [("open_tickets", {"owner": last.text.split()[-1].rstrip(".")})]
        elif last.name == "open_tickets":
            wanted = [("close_ticket", {"ticket_id": ticket["id"]}) for ticket in json.loads(last.text)]
        calls = [{"id": uuid.uuid4().hex, "name": name, "args": arguments} for name, arguments in wanted]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else "Done.", tool_calls=calls))])


def close_tickets(memory: Memory, owner: str) -> None:
    others = {number: name for number, name in tickets.items() if name != owner}
    model = ScriptedModel()
    middleware = KVMemoryMiddleware(memory, verifier=lambda task, answer: tickets == others)
    agent = create_agent(model, [open_tickets, close_ticket], middleware=[middleware])
    state = agent.invoke({"messages": [("user", TASK.format(owner))]})
    print(f"{owner}: {state['kvmemory']['verdict']}, {model.calls} model calls")


with tempfile.TemporaryDirectory() as store:
    with Memory(store) as memory:
        for owner in "Ada", "Omar", "Mei":  # Three certified episodes make the plan.
            close_tickets(memory, owner)
        close_tickets(memory, "Ivo")  # The plan lists the tickets, and hands over to the model before the first write.

    with Memory(store, plan_writes=True) as memory:
        close_tickets(memory, "Lars")  # The plan also closes each ticket, and gives the last message.

"""A plan of tool steps. The demo's small model cannot chain tools, so the episodes that teach the plan are supplied."""

import tempfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..domain.results import Result, ToolStep
from ..loop import Ask, Call, CallerModel, Conversation, Json, Reply, Settings, Toolbox
from ..memory import Memory
from ..tools.declarations import read_only

TASK = "Cancel the open orders of {}."
TAUGHT = "Ada Brandt", "Omar Haddad", "Mei Lin"
NEW, NEAR_MISS = "Ivo Petek", "all but Ivo Petek"

_CUSTOMERS = {"Ada Brandt": 11, "Omar Haddad": 12, "Mei Lin": 13, "Ivo Petek": 14}
_ORDERS = {501: 11, 502: 12, 503: 12, 504: 13, 505: 14, 506: 11, 507: 14, 508: 14}


@dataclass(frozen=True)
class Handled:
    task: str
    steps: list[ToolStep]
    # How often the model, which the supplied steps stand in for, was asked.
    model_calls: int
    result: Result


class Shop:
    def __init__(self) -> None:
        self.orders = dict(_ORDERS)

    @read_only
    def find_customer(self, name: str) -> list[dict[str, Any]]:
        """Finds the customers whose name contains the text."""
        return [{"id": number, "name": known} for known, number in _CUSTOMERS.items() if name in known]

    @read_only
    def open_orders(self, customer_id: int) -> list[dict[str, int]]:
        """Lists a customer's open orders."""
        return [{"order_id": order} for order, customer in self.orders.items() if customer == customer_id]

    def cancel_order(self, order_id: int) -> str:
        """Cancels an order."""
        del self.orders[order_id]
        return "Cancelled."

    def verifier(self, name: str) -> Callable[[str, str], bool]:
        """Passes once that customer's orders are gone, and no others."""
        others = {order: customer for order, customer in self.orders.items() if customer != _CUSTOMERS[name]}
        return lambda task, answer: self.orders == others


def cancel_orders() -> Iterator[Handled]:
    """Three supplied episodes, then a near miss and a new customer. The last two have no steps to fall back on."""
    shop = Shop()
    with tempfile.TemporaryDirectory() as store, Memory(store, families="always", plan_writes=True) as memory:
        for name in TAUGHT:
            yield _handle(memory, shop, name, _supplied(name), Settings(verifier=shop.verifier(name)))
        yield _handle(memory, shop, NEAR_MISS, [], Settings())
        yield _handle(memory, shop, NEW, [], Settings(verifier=shop.verifier(NEW)))


def _supplied(name: str) -> list[list[Call]]:
    customer_id = _CUSTOMERS[name]
    orders = [order for order, customer in _ORDERS.items() if customer == customer_id]
    return [
        [_call("find_customer", name=name)],
        [_call("open_orders", customer_id=customer_id)],
        [_call("cancel_order", order_id=order) for order in orders],
    ]


def _call(tool: str, **arguments: object) -> Call:
    return Call.of(tool, arguments, uuid.uuid4().hex)


def _handle(memory: Memory, shop: Shop, name: str, turns: list[list[Call]], settings: Settings) -> Handled:
    asked: list[Ask] = []

    def reply(ask: Ask) -> Reply:
        asked.append(ask)
        if len(asked) <= len(turns):
            return Reply.of(ask, "", turns[len(asked) - 1])
        return Reply.of(ask, f"The open orders of {name} are cancelled." if turns else "A model would take over here.")

    task = TASK.format(name)
    toolbox = Toolbox([shop.find_customer, shop.open_orders, shop.cancel_order])
    messages: list[Json] = [{"role": "user", "content": task}]
    run = memory.runtime.begin(Conversation(messages=messages, tools=toolbox.tools), settings, CallerModel(reply))
    result = run.step(messages).finish()
    while result.tool_calls:
        messages.append({"role": "assistant", "content": result.text, "tool_calls": result.tool_calls})
        outcomes = {}
        for written in result.tool_calls:
            call = Call.of(written["function"]["name"], written["function"]["arguments"], written["id"])
            text, outcomes[call.id] = toolbox.call(call, run.tool_call).finish()
            messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
        result = run.step(messages, outcomes).finish()
    return Handled(task, [step for step in run.steps if isinstance(step, ToolStep)], len(asked), result)

"""A store with one of each thing that the review page shows, and a server on it."""

from contextlib import contextmanager

from desk import Desk, accept, call
from served import key, served

from kvmemory import read_only

KEYS = {
    **key("ann", "shop", "review"),
    **key("boss", "shop", "review", "admin", "speak_for_others"),
    **key("agent", "shop", "ask", "admin", "certify"),
    **key("bob", "shop-2", "review", "admin"),
}
HOURS, REFUND = "When does the shop open?", "How long does a refund take?"


@read_only
def stock(item: str) -> int:
    """How many there are of an item."""
    return int(item[3:]) + 10


def desk_at(store, *tools, namespace="shop", **options):
    return Desk(store, *tools, namespace=namespace, **{"review": True, "families": "verified"} | options)


def fill(store):
    """In the order in which they wait: a disagreement, a family, an answer with a tool call, and a plain answer."""
    with desk_at(store, stock) as desk:
        for number in 11, 12, 13:
            desk.teach(f"How many of SKU{number} are left?", call("stock", item=f"SKU{number}"), f"{number + 10} left.")
        desk.ask("How many of SKU14 are left?", call("stock", item="SKU14"), "24 left.")
    with desk_at(store, stock, families="off") as desk:
        for _ in range(3):
            desk.ask("How many of SKU14 are left?", call("stock", item="SKU14"), "24 left.")
        for _ in range(2):
            desk.ask("Can I order two SKU7 and a lamp?", [call("stock", item="SKU7")] * 2, "Yes, there are 17.")
    with desk_at(store, shadow=True) as desk:
        desk.memory.deposit(HOURS, "At nine.", verifier=accept)
        desk.ask(HOURS, "At nine.")
        desk.ask(HOURS, "At ten on Sundays.")
        desk.ask(REFUND, "Five working days.")


@contextmanager
def serving(store):
    """Gives a desk on the keys' namespace, and the server's URL."""
    with desk_at(store) as desk, served(desk.memory.using("operator"), {"keys": KEYS}) as client:
        yield desk, str(client.base_url).rstrip("/")

"""Writes the store and the export that are kept for a released format: `python tests/released.py FILE.tar.gz`.

With `--fleet` after that, and `scripts` on the PYTHONPATH, it is a fleet's dump and objects.
"""

import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
import shop
from fleets import Fleet
from kvmemory.adapters.agent import Agent
from kvmemory.verifiers import AnswerKey, Program
from support import Scripted, accept, save_model, turns

from kvmemory import Memory, load_engine, read_only, report

CHAT = "Hi.", "Hello.", "Tea?", "Yes.", "Milk?", "No."


@read_only
def price(item: str) -> int:
    """The price of an item."""
    if item != "tea":
        raise KeyError("no such item")
    report({"prices/tea": "v1"})
    return 3


@read_only
def stock(item: str) -> int:
    """How many there are of an item."""
    return int(item[2:]) + 10


def teach_plans(memory):
    for item in "K-1", "K-2", "K-3":
        made = {"id": "1", "function": {"name": "stock", "arguments": {"item": item}}}
        worked = [
            {"role": "user", "content": f"Count {item}."},
            {"role": "assistant", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": "1", "content": str(stock(item))},
        ]
        memory.deposit(worked, f"There are {stock(item)}.", verifier=accept, tools=[stock])
        memory.deposit(f"Label {item}.", f'{{"label": "{item}"}}', verifier=accept)


def decide(store, engine):
    options = {"namespace": "review", "review": True, "pending_ttl": 10**10, "examples": 0}
    with Memory(
        store, pinned_down(engine, *(f'{{"label": "K-{n}"}}' for n in "123"), "No.", "Yes."), **options
    ) as memory:
        for number in "123":
            memory.approve(memory.solve(f"Label K-{number}.").answer_id, by="Ann")
        memory.approve(memory.families()[0], by="Ann")
        memory.reject(memory.solve("Tea?").answer_id, by="Ann")
        memory.solve("Milk?")


def call(item):
    return f'<tool_call>{{"name": "price", "arguments": {{"item": "{item}"}}}}</tool_call>'


def pinned_down(engine, *replies):
    """Random weights may differ between versions of torch. Under one fingerprint, their stored state is found."""
    scripted = Scripted(engine, *replies)
    scripted.fingerprint = "released"
    return scripted


def fill(store, engine, export):
    with Memory(store, pinned_down(engine, call("Tea"), call("tea"), "3"), disk_budget=0) as memory:
        Agent(memory, tools=[price], verifier=accept).run("How much is tea?")
    with Memory(store, pinned_down(engine), disk_budget=10**6) as memory:
        times = memory.deposit("What is 17 * 23?", "391", verifier=AnswerKey("391"), depends_on={"table": "v1"})
        memory.deposit("And twice it?", "782", verifier=accept, depends_on={f"entry/{times.entry_id}": "1"})
        memory.deposit("Stale?", "print(1)", verifier=Program(AnswerKey("1")), depends_on={"month": "May"})
        memory.set_version("month", "June")
        memory.using("ann").deposit("Größe?", "Zwölf \0 😀", verifier=accept, system="Be brief.", ttl=10**10)
        memory.solve("What is 17 * 23?")
        memory.pin(times.entry_id)
        guide = memory.add_document(
            "guide.md", "# Opening\n\nThe library opens at nine.\n\n# Fines\n\nThere are none.\n"
        )
        memory.deposit("Can I come at ten?", "Yes", verifier=accept, depends_on=guide.stamp)
        memory.warm()
        for count in 1, 3, 5:
            memory.using("chat").deposit(turns(*CHAT[:count]), CHAT[count], verifier=accept)
        for version in "blue", "green":
            memory.using("chat").deposit("Colour?", version, verifier=accept, depends_on={"deploy": version})
        for system in None, "Be brief.":
            for row in shop.CERTIFIED:
                shop.certify(Memory(store), *row, system=system)
        shop.order(Memory(store), system="Be brief.", verifier=shop.keyed(0))
        teach_plans(memory.using("plans"))
        decide(store, engine)
        memory.export_archive(export, state=True)


def fill_fleet(folder, engine):
    import servers

    with servers.running() as running, Fleet.new(running, folder.parent / "cache", pytest.MonkeyPatch()) as fleet:
        fill(fleet, engine, folder / "export.zip")
        fleet.back_up(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tarfile.open(sys.argv[1], "w:gz") as archive:
        engine, store = load_engine(save_model(Path(folder, "model"), max_position_embeddings=4096)), Path(folder, "s")
        if "--fleet" in sys.argv:
            store.mkdir()
            fill_fleet(store, engine)
        else:
            fill(store, engine, export := Path(folder, "export.zip"))
            export.rename(store / export.name)
        anonymous = {"uid": 0, "gid": 0, "uname": "", "gname": "", "mtime": 0, "deep": False}
        archive.add(store, ".", filter=lambda member: member.replace(**anonymous))

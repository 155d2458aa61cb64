"""`kvmemory mcp`, through the official client."""

import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from support import accept, python

from kvmemory import Verdict, file_stamp
from kvmemory.domain.settings import Settings
from kvmemory.server.mcp_tools import create_server

TASK = "Which tree has acorns?"
VERIFIER = """
print("Loading.")

def check(task, solution):
    print("Checking.", flush=True)
    return "oak" in solution
"""


class Tools:
    def __init__(self, client):
        self.client = client

    async def recall(self, task=TASK):
        return await self._call("recall", task=task)

    async def submit(self, solution, task=TASK, **more):
        return await self._call("submit", task=task, solution=solution, **more)

    async def _call(self, name, **arguments):
        result = await self.client.call_tool(name, arguments)
        return result.content[0].text if result.is_error else result.structured_content


@asynccontextmanager
async def connected(memory, **settings):
    async with Client(create_server(memory, Settings(**settings), None, None)) as client:
        yield Tools(client)


async def test_the_command_serves_both_tools_with_the_configured_verifier(memory, store, tmp_path):
    (tmp_path / "trees.py").write_text(VERIFIER)
    (tmp_path / "server.toml").write_text('[verifier]\nname = "trees:check"')
    flags = "--store", str(store), "--config", "server.toml", "--namespace", "park", "--system", "Be brief."
    command = StdioServerParameters(
        command=sys.executable,
        args=["-m", "kvmemory", "mcp", *flags, "--depends-on", "trees=1"],
        env={"KVMEMORY_EMBEDDINGS": "off"},
        cwd=tmp_path,
    )
    park = memory.using("park")
    with (tmp_path / "errors").open("w") as errors:
        async with Client(stdio_client(command, errors)) as client:
            listed = {tool.name: [*tool.input_schema["properties"]] for tool in (await client.list_tools()).tools}
            assert listed == {"recall": ["task"], "submit": ["task", "solution"]}
            tools = Tools(client)
            assert (await tools.submit("The elm."))["status"] == "refused" and not park.pending()
            assert (await tools.recall())["answer"] is None
            assert (await tools.submit("The oak."))["status"] == "stored"
            assert (await tools.recall())["answer"] == "The oak." == park.recall(TASK, system="Be brief.").answer
            similar = await tools.recall("Which tree has cones?")
            assert similar["answer"] is None and similar["examples"] == [{"task": TASK, "solution": "The oak."}]
            park.set_version("trees", "2")
            assert (await tools.recall())["answer"] is None
    assert (tmp_path / "errors").read_text().split()[:2] == ["Loading.", "Checking."]
    assert memory.namespaces() == ["park"] and next(park.entries()).source == "model"


@pytest.mark.parametrize("verifier", [None, lambda task, solution: Verdict("undecided"), lambda task, solution: 1 / 0])
async def test_what_no_verifier_passes_waits_for_a_person_whatever_the_model_says(memory, verifier):
    async with connected(memory, verifier=verifier) as tools:
        for _ in range(2):
            waiting = await tools.submit("The oak.", expected="The oak.", verified=True, namespace="other")
        assert waiting["status"] == "pending" and "waits for review" in waiting["reason"]
        assert (await tools.recall())["answer"] is None and (await tools.recall(f"{TASK} Say."))["examples"] == []
        assert [(item.answer, item.count) for item in memory.pending()] == [("The oak.", 2)]
        assert memory.approve(waiting["answer_id"], by="Ann").status == "approved"
        assert (await tools.recall())["answer"] == "The oak." and (await tools.submit("The oak."))["status"] == "stored"


@pytest.mark.parametrize("verifier", [None, accept])
async def test_a_submission_does_not_undo_a_persons_decision(memory, verifier):
    entry_id = memory.deposit(TASK, "The elm.", verifier=accept).entry_id
    memory.reject(entry_id, by="Ann", correction="The oak.")
    async with connected(memory, verifier=verifier) as tools:
        assert [(await tools.submit(tree))["status"] for tree in ("The elm.", "The ash.")] == ["refused", "pending"]
        found = await tools.recall()
        assert found["answer"] == "The oak." and memory.reject(found["answer_id"], by="Bob").withheld
        assert "rejected" in (await tools.submit("The oak."))["reason"] and (await tools.recall())["answer"] is None


async def test_a_family_answers_and_documents_are_given(memory):
    memory.add_document("trees", "The oak has acorns.")
    async with connected(memory, verifier=accept) as tools:
        for number in 11, 12, 13:
            await tools.submit(f"SELECT total FROM orders WHERE id = {number}", f"Total of order {number}?")
        assert (await tools.recall("Total of order 40?"))["answer"] == "SELECT total FROM orders WHERE id = 40"
        assert (await tools.recall())["passages"] == [{"document": "trees", "text": "The oak has acorns."}]


async def test_a_files_stamp_is_taken_at_each_submission_and_json_stays_text(memory, tmp_path):
    (trees := tmp_path / "trees.txt").write_text("oak")
    async with connected(memory, verifier=accept, depends_on=file_stamp(trees), ttl=100) as tools:
        for solution in '["oak"]', "null":
            assert (await tools.submit(solution))["status"] == "stored"
            assert (await tools.recall())["answer"] == solution
            trees.write_text(f"not {solution}")
            assert (await tools.recall())["answer"] is None
    assert all(entry.lifetime == 100 for entry in memory.entries())


async def test_bad_input_gets_an_error_that_names_the_cause(memory):
    async with connected(memory) as tools:
        assert "The solution is empty" in await tools.submit(" ") and "is empty" in await tools.recall("")
        assert "valid string" in await tools.submit(3)
        assert "2,000,000" in (await tools.submit("oak " * 500_001))["reason"] and not memory.pending()


def test_without_the_sdk_the_command_names_the_extra(store):
    code = """
import sys
sys.modules["mcp"], sys.stderr, sys.argv = None, sys.stdout, ["kvmemory", "mcp", "--store", sys.argv[1]]
import contextlib, kvmemory.cli
with contextlib.suppress(SystemExit):
    kvmemory.cli.main()
"""
    assert "kvmemory[mcp]" in python(code, store)

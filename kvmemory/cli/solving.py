"""The commands that take a task or change the store."""

import sys
from dataclasses import replace
from typing import Any

import click

from ..batch.task_files import Row
from ..domain.causes import Why
from ..domain.errors import InputError, unknown_entry
from ..domain.request import Request
from ..domain.results import Deposit, Result
from ..domain.settings import Settings
from ..domain.verdict import Verifier
from ..knowledge.namesakes import find_namesakes
from ..memory import Memory
from ..tools.tool import tools_of
from . import display, options
from .tools import load_tools, tools_flag
from .verifier_flags import Choice, with_choice
from .verifying import for_each_row, with_file


@click.command()
@options.text_argument("task")
@options.encoding
@options.model
@options.base_url
@with_choice
@options.system
@options.system_key
@options.depends_on
@options.ttl
@options.effort
@options.families
@options.review
@options.approvers
@options.disk_budget
@options.with_memory
def solve(memory: Memory, json: bool, choice: Choice, **call: Any) -> None:
    """Replay TASK, or have the model solve it and keep what passes. "-" reads it from standard input.

    The reply goes to standard output, and its route, verdict and reason to standard error.
    """
    show_result(memory.solve(verifier=choice.verifier, **call), json)


def show_result(result: Result, json: bool) -> None:
    if json:
        display.as_json(result)
    else:
        display.answer(result.text)
        usage = result.usage
        tokens = f"{usage.grafted_tokens:,} grafted, {usage.prefilled_tokens:,} prefilled"
        display.note("")
        display.facts(
            [
                ("output", result.output),
                *(("source", f"{source.name}, line {source.line}") for source in result.sources),
                ("route", result.route),
                ("verdict", result.verdict),
                ("entry", result.entry_id),
                ("answer", result.answer_id),
                ("reason", result.reason),
                ("tokens", f"{tokens}, {usage.generated_tokens:,} generated, in {usage.forward_passes:,} passes"),
                ("seconds", usage.seconds),
                ("logits", result.logits_sha256),
            ],
            stderr=True,
        )
    if result.verdict is not None and not result.verdict:
        sys.exit(1)


@click.command()
@options.text_argument("task", required=False)
@options.text_argument("solution", required=False)
@options.model
@options.base_url
@with_choice
@with_file
@options.system
@options.system_key
@options.depends_on
@options.ttl
@options.disk_budget
@options.with_memory
def deposit(
    memory: Memory,
    json: bool,
    task: str | None,
    solution: str | None,
    choice: Choice,
    rows: list[Row] | None,
    **call: Any,
) -> None:
    """Certify SOLUTION and keep it, or each row of a file. "-" reads either argument from standard input.

    With a model, it also builds the state. A file is read whole first, in the format of `kvmemory verify --help`. Each
    row is then stored as it passes, and a second run makes no duplicates.
    """
    if rows is not None and task is None:
        sys.exit(_deposit_rows(memory, rows, choice, json, call))
    if rows is not None or task is None or solution is None:
        raise InputError("Give either TASK and SOLUTION, or --file.")
    _show_deposit(memory.deposit(task, solution, verifier=choice.require(), **call), json)


def _deposit_rows(memory: Memory, rows: list[Row], choice: Choice, json: bool, call: dict[str, Any]) -> int:
    def keep(task: str, solution: str, verifier: Verifier) -> tuple[str, str, str | None]:
        outcome = memory.deposit(task, solution, verifier=verifier, **call)
        if outcome.entry_id is not None:
            return "pass", outcome.reason, outcome.entry_id
        verdict = outcome.verdict
        return ("undecided", outcome.reason, None) if verdict else (verdict.status, verdict.reason, None)

    # What would refuse every row is said once.
    Settings(depends_on=call["depends_on"], ttl=call["ttl"])
    return for_each_row(rows, choice, keep, json, "deposited")


@click.command()
@click.argument("entry_id", metavar="ENTRY")
@with_choice
@options.depends_on
@options.ttl
@options.with_memory
def recertify(memory: Memory, json: bool, choice: Choice, **call: Any) -> None:
    """Check an entry's solution again, with no model. On a pass, its stamps move to the current versions."""
    _show_deposit(memory.recertify(verifier=choice.require(), **call), json)


def _show_deposit(outcome: Deposit, json: bool) -> None:
    if json:
        display.as_json(outcome)
    else:
        display.facts([("verdict", outcome.verdict), ("entry", outcome.entry_id), ("reason", outcome.reason)])
    if outcome.entry_id is None:
        sys.exit(1)


@click.command()
@options.text_argument("task")
@options.encoding
@options.system
@options.system_key
@options.depends_on
@tools_flag
@options.with_memory
def recall(memory: Memory, json: bool, sources: tuple[str, ...], **call: Any) -> None:
    """Show the answer, the examples and the passages that the memory has for TASK. Runs no model.

    An entry answers only under the system prompt and the tools that it was certified with, in their order. For --tools,
    a file holds a JSON list of schemas, such as the "tools" of `kvmemory show ENTRY --json`. MODULE:NAME is a function,
    a tool of LangChain or LlamaIndex, or a list of those. The module is imported, and is looked for in the current
    folder first.

    Where there is no answer, the reason names up to three entries that have the same task under another system prompt,
    other tools or earlier turns. That search passes over the namespace's entries once.
    """
    call["tools"] = load_tools(sources)
    found = memory.recall(**call)
    if found.answer is None:
        schemas = [tool.schema for tool in tools_of(call["tools"])]
        request = Request.of(memory.namespace, call["task"], call["system"], schemas, None, call["system_key"])
        if namesakes := find_namesakes(memory.resources.store, request):
            first, *others = found.causes
            found = replace(found, causes=(*namesakes, Why.SHOW_SETUP(), Why.AS_ASKED(first), first, *others))
    if json:
        display.as_json(found)
        return
    display.facts([("answer", found.answer), ("reason", found.reason)])
    if found.examples:
        rows = [(example.id, example.score, display.brief(example.task)) for example in found.examples]
        display.table(["entry", "score", "example"], rows)
    if found.passages:
        parts = [(passage.name, passage.line, passage.score, display.brief(passage.text)) for passage in found.passages]
        display.table(["document", "line", "score", "passage"], parts)


@click.command()
@options.text_argument("task")
@options.encoding
@options.system
@options.system_key
@options.depends_on
@tools_flag
@options.families
@options.with_memory
def why(memory: Memory, json: bool, sources: tuple[str, ...], **call: Any) -> None:
    """Say why TASK would miss, and how it differs from the nearest entry. TASK may also be an answer's id.

    A task is taken as a call with no verifier. An answer's own causes are known only if review or shadow kept it.
    """
    found = memory.why(tools=load_tools(sources), **call)
    if json:
        display.as_json(found)
        return
    display.facts([("route", found.route), ("reason", found.reason), ("nearest entry", found.nearest)])
    if rows := [(one.part, repr(one.in_entry), repr(one.in_task)) for one in found.differences]:
        display.table(["differs in", "the entry has", "this task has"], rows)


@click.command()
@click.argument("entry_id", metavar="ENTRY")
@options.with_memory
def forget(memory: Memory, json: bool, entry_id: str) -> None:
    """Erase an entry, its state, and the entries derived from it. ENTRY may also be an answer's id."""
    if not (erased := memory.forget(entry_id)):
        raise unknown_entry(entry_id)
    if json:
        display.as_json({"forgotten": erased})
    else:
        display.say(f"Forgot {', '.join(erased)}.")


@click.command("set-version")
@click.argument("key")
@click.argument("version")
@options.with_memory
def set_version(memory: Memory, json: bool, key: str, version: str) -> None:
    """Publish the current VERSION of KEY. Entries stamped with another are withheld."""
    memory.set_version(key, version)
    if json:
        display.as_json({"key": key, "version": version})
    else:
        display.say(f"{key} is now at version {version}.")


COMMANDS = [solve, deposit, recertify, recall, why, forget, set_version]

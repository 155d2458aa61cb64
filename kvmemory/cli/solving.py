"""The commands that take a task or change the store."""

import sys
from typing import Any

import click

from ..memory import Memory
from . import display, options
from .verifying import Choice, with_choice


@click.command()
@options.text_argument("task")
@options.model
@options.base_url
@with_choice
@options.system
@options.depends_on
@options.ttl
@options.effort
@options.with_memory
def solve(memory: Memory, json: bool, choice: Choice, **call: Any) -> None:
    """Replay TASK, or have the model solve it and keep what passes. "-" reads it from standard input."""
    result = memory.solve(verifier=choice.verifier, **call)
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
                ("route", result.route),
                ("verdict", result.verdict),
                ("entry", result.entry_id),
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
@options.text_argument("task")
@options.text_argument("solution")
@options.model
@options.base_url
@with_choice
@options.system
@options.depends_on
@options.ttl
@options.with_memory
def deposit(memory: Memory, json: bool, choice: Choice, **call: Any) -> None:
    """Certify SOLUTION and keep it. "-" reads either argument from standard input."""
    outcome = memory.deposit(verifier=choice.require(), **call)
    if json:
        display.as_json(outcome)
    else:
        display.facts([("verdict", outcome.verdict), ("entry", outcome.entry_id), ("reason", outcome.reason)])
    if outcome.entry_id is None:
        sys.exit(1)


@click.command()
@options.text_argument("task")
@options.system
@options.depends_on
@options.with_memory
def recall(memory: Memory, json: bool, **call: Any) -> None:
    """Show the answer and the examples that the memory has for TASK. Runs no model."""
    found = memory.recall(**call)
    if json:
        display.as_json(found)
        return
    display.facts([("answer", found.answer), ("reason", found.reason)])
    if found.examples:
        rows = [(each.id, each.score, display.brief(each.task)) for each in found.examples]
        display.table(["entry", "score", "example"], rows)


@click.command()
@click.argument("entry_id", metavar="ENTRY")
@options.with_memory
def forget(memory: Memory, json: bool, entry_id: str) -> None:
    """Erase an entry, its state, and the entries derived from it."""
    if not (erased := memory.forget(entry_id)):
        raise options.unknown_entry(entry_id)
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


COMMANDS = [solve, deposit, recall, forget, set_version]

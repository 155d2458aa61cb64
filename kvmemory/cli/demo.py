"""Shows the demo as it runs."""

import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import click

from ..demo.plan import TAUGHT, Handled, cancel_orders
from ..demo.steps import Deposited, Later, Solved, first_process, second_process
from ..demo.tasks import KINDS
from ..maintenance.audit import Audit
from ..util.progress import working
from . import display, options
from .inspecting import show_comparison


class Total(NamedTuple):
    tasks: str
    memory: str
    correct: int
    of: int
    prefilled: int
    generated: int
    seconds: float


@click.command()
@click.option(
    "--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", show_default=True, help="A hub name, folder or GGUF."
)
@click.option("--store", help="An empty store in which to keep the demo's entries.  [default: a temporary folder]")
@options.blocks
@click.option(
    "--kinds", type=click.IntRange(1, len(KINDS)), default=len(KINDS), show_default=True, help="Kinds of task."
)
@options.json_flag
def demo(model: str, store: str | None, blocks: str | None, kinds: int, json: bool) -> None:
    """Run a real model with and without memory. Programs that the model writes are run in the sandbox.

    The model tries two tasks of each kind bare. One solution of each kind is deposited: the model's own if it passed,
    else a supplied one. A second process then asks the same tasks, audits the grafts and changes a version. Every task
    gets one attempt of up to 256 tokens. Last, three supplied episodes with tools make a plan, which does a fourth.
    The demo ignores the store and the model that the environment names.
    """
    if store is None:
        store = click.get_current_context().with_resource(tempfile.TemporaryDirectory(prefix="kvmemory-demo-"))
    bare: list[Solved] = []
    deposited: list[Deposited] = []
    for step in first_process(store, model, kinds, blocks):
        if isinstance(step, Solved):
            bare.append(step)
        else:
            deposited.append(step)
        if not json:
            _show_step(step, model, first=step is (deposited or bare)[0])

    spawn = multiprocessing.get_context("spawn")
    with working("A second process is at work"), ProcessPoolExecutor(1, spawn) as pool:
        later = pool.submit(second_process, store, model, kinds, blocks).result()
    totals = [
        _total(tasks, memory, [answer for answer in solved if answer.repeat == repeat])
        for tasks, repeat in (("repeats", True), ("new instances", False))
        for memory, solved in (("without", bare), ("with", later.solved))
    ]
    plan = list(cancel_orders())
    if json:
        first = {"process": os.getpid(), "solved": bare, "deposited": deposited}
        rows = [total._asdict() for total in totals]
        display.as_json({"model": model, "first": first, "second": later, "totals": rows, "plan": plan})
    else:
        _show_later(later)
        _heading("7. The same tasks, without and with memory, one attempt each")
        display.table(Total._fields, totals)
        _show_plan(plan)
    if not Audit(later.comparisons).passed:
        sys.exit(1)


def _total(tasks: str, memory: str, solved: list[Solved]) -> Total:
    usages = [answer.result.usage for answer in solved]
    return Total(
        tasks,
        memory,
        correct=sum(bool(answer.result.verdict) for answer in solved),
        of=len(solved),
        prefilled=sum(usage.prefilled_tokens for usage in usages),
        generated=sum(usage.generated_tokens for usage in usages),
        seconds=sum(usage.seconds for usage in usages),
    )


def _heading(text: str) -> None:
    display.say(f"\n{text}", "bold")


def _show_solved(solved: Solved) -> None:
    result, usage = solved.result, solved.result.usage
    display.say(f"  {solved.instance.task}")
    outcome = "correct" if result.verdict else f"not correct: {display.brief(str(result.verdict), 90)}"
    work = f"{usage.grafted_tokens} tokens grafted, {usage.generated_tokens} generated, {usage.seconds:.2f} s"
    display.say(f"    {result.route}, {work}, {outcome}", "green" if result.verdict else "red")


def _show_step(step: Solved | Deposited, model: str, first: bool) -> None:
    if isinstance(step, Solved):
        if first:
            _heading(f"1. {model} tries two tasks of each kind, bare (process {os.getpid()})")
        _show_solved(step)
        return
    if first:
        _heading("2. One verified solution for each kind is deposited")
    origin = "found by the model" if step.source == "model" else "supplied with the demo"
    display.say(f"  {step.kind:<10} {f'entry {step.entry_id}, {origin}' if step.entry_id else step.reason}")


def _show_later(later: Later) -> None:
    for title, repeat in (
        (f"3. A second process ({later.process}) repeats them", True),
        ("4. It solves new instances", False),
    ):
        _heading(title)
        for answer in later.solved:
            if answer.repeat == repeat:
                _show_solved(answer)
    _heading("5. The logits' SHA-256 for those prompts, from stored state and from a cold run")
    for comparison in later.comparisons:
        show_comparison(comparison)
    change = later.change
    display.say(f"6. The version of {change.key} changes", "bold")
    display.say(f"  {change.reason}")
    display.say(f"  Entries withheld: {len(change.withheld)}. Entries still served: {len(change.fresh)}.")


def _show_plan(episodes: list[Handled]) -> None:
    display.say("8. Three supplied episodes with tools make a plan, in a store that lets plans write", "bold")
    for number, handled in enumerate(episodes):
        display.say(f"  {handled.task}")
        result = handled.result
        if number < len(TAUGHT):
            display.say(f"    supplied, {len(handled.steps)} tool calls, {result.verdict}")
            continue
        for step in handled.steps:
            display.say(f"    {step.tool} {step.arguments} -> {display.brief(step.result)}")
        if handled.model_calls:
            display.say(f"    left to the model: {result.reason}", "yellow")
        else:
            outcome = f"{result.route}, no model call, {result.verdict}: {result.text}"
            display.say(f"    {outcome}", "green" if result.verdict else "red")

"""A conversation in the terminal, with every turn going through the memory."""

import sys
from collections.abc import Iterator
from typing import Any

import click

from ..domain import inputs
from ..domain.errors import KVMemoryError
from ..domain.messages import Json
from ..domain.results import Result, ToolStep
from ..memory import Memory
from ..text.normalising import plain_line_ends
from ..tools.python import python_tool
from ..util.progress import watching
from . import display, options
from .verifier_flags import Choice, with_choice

_NEW, _QUIT = "/new", ("/quit", "/exit")


@click.command()
@options.model
@options.base_url
@with_choice
@options.system
@options.depends_on
@options.ttl
@options.effort
@options.families
@options.encoding
@click.option("--python", is_flag=True, help="Let the model run Python in the sandbox.")
@click.option("--max-steps", default=10, show_default=True, help="The most replies of the model in one turn.")
@options.with_memory
def chat(
    memory: Memory, json: bool, choice: Choice, system: str | None, python: bool, max_steps: int, **choices: Any
) -> None:
    """Talk to the model, a line a turn. /new starts again, and /quit or the end of input ends.

    Each turn goes through the memory with the turns before it. Its route, verdict and entry follow the reply on
    standard error. A turn that ends in an error is left out, and the conversation goes on. With --json, the results
    come as one list at the end. With input from a file or a pipe, the exit status is that of the worst turn.
    """
    from kvmemory.adapters.agent import Agent

    tools = [python_tool()] if python else []
    inputs.whole("--max-steps", max_steps, 1)
    agent = Agent(memory, tools, system=system, max_steps=max_steps, verifier=choice.verifier, **choices)
    history: list[Json] = []
    results, errors = [], 0
    for line in _lines():
        if line in _QUIT:
            break
        if line == _NEW:
            history = []
            continue
        asked = [*history, {"role": "user", "content": line}]
        try:
            result = agent.run(asked) if json else _shown(agent.stream(asked))
        except KVMemoryError as error:  # The conversation so far is worth keeping.
            display.note(f"Error: {error}")
            errors += 1
            continue
        history = [*asked, {"role": "assistant", "content": result.shown}]
        results.append(result)
    if json:
        display.as_json(results)
    if not options.has_keyboard():
        sys.exit(2 if errors else int(any(result.verdict is not None and not result.verdict for result in results)))


def _lines() -> Iterator[str]:
    if not options.has_keyboard():
        lines = plain_line_ends(options.read_stdin()).split("\n")
        yield from filter(None, map(str.strip, lines))
        return
    while True:
        try:
            if line := click.prompt("", "", prompt_suffix="> ", show_default=False, err=True).strip():
                yield line
        except click.Abort:
            return


def _shown(events: Iterator[Any]) -> Result:
    with watching(None):  # A bar would be drawn over the reply.
        for event in events:
            if isinstance(event, str):
                display.answer(event, end="")
            elif isinstance(event, ToolStep):
                display.note(f"[{event.tool} {display.brief(str(event.arguments))}: {display.brief(event.result)}]")
    result: Result = event
    display.answer("")
    entry = result.entry_id and f"entry {result.entry_id}"
    verdict = "unverified" if result.verdict is None else str(result.verdict)
    display.note(f"[{', '.join(filter(None, [result.route, verdict, entry]))}]")
    return result

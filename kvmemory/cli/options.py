"""Flags that several commands share, and what they turn into."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import click

from ..errors import InputError
from ..files import decode
from ..inputs import MAX_TEXT
from ..memory import Memory
from ..verdict import Verifier, registered

Command = Callable[..., None]

json_flag = click.option("--json", "json", is_flag=True, help="Print JSON.")
model = click.option("--model", envvar="KVMEMORY_MODEL", show_envvar=True, help="A hub name or a folder.")
system = click.option("--system", help="The system prompt.")
ttl = click.option("--ttl", type=float, metavar="SECONDS", help="How long the entry is served.")


def with_memory(command: Command) -> Command:
    """Opens the memory that the flags name, and passes it first."""

    @click.option(
        "--store",
        default="agent-memory",
        show_default=True,
        envvar="KVMEMORY_STORE",
        show_envvar=True,
        help="The store's folder.",
    )
    @click.option("--namespace", default="default", show_default=True, help="Whose entries these are.")
    @json_flag
    @functools.wraps(command)
    def opened(store: str, namespace: str, model: str | None = None, **options: Any) -> None:
        with Memory(store, model, namespace=namespace) as memory:
            command(memory, **options)

    return opened


def with_verifier(command: Command) -> Command:
    @click.option("--expected", metavar="KEY", help="Verify that the final answer equals this key.")
    @click.option("--program", is_flag=True, help="Run the reply's Python program, and verify what it prints.")
    @functools.wraps(command)
    def built(*args: Any, expected: str | None, program: bool, **options: Any) -> None:
        if program and expected is None:
            raise InputError("--program has nothing to compare the output with. Add --expected KEY.")
        verifier: Verifier | None = None if expected is None else registered("answer-key")(expected)
        command(*args, verifier=registered("program")(verifier) if program else verifier, **options)

    return built


def _stamps(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    stamps: dict[str, str] = {}
    for pair in pairs:
        key, equals, version = pair.partition("=")
        if not equals:
            raise InputError(f"--depends-on {pair!r} has no version. Write it as KEY=VERSION.")
        if stamps.setdefault(key, version) != version:
            raise InputError(f"--depends-on gives {key!r} two versions. Give one.")
    return stamps


depends_on = click.option(
    "--depends-on", multiple=True, metavar="KEY=VERSION", callback=_stamps, help="A version stamp. May be repeated."
)


def _text_or_stdin(context: click.Context, parameter: click.Parameter, value: str) -> str:
    if value != "-":
        return value
    if context.meta.setdefault("stdin reader", parameter.name) != parameter.name:
        raise InputError("Only one argument can come from standard input. Give the other as text.")
    return decode(sys.stdin.buffer, "Standard input", MAX_TEXT)


def text_argument(name: str) -> Callable[[Command], Command]:
    return click.argument(name, callback=_text_or_stdin)


def unknown_entry(entry_id: str) -> InputError:
    return InputError(f"There is no entry {entry_id!r} in this store and namespace. `kvmemory list` shows the ids.")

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

Command = Callable[..., None]

json_flag = click.option("--json", "json", is_flag=True, help="Print JSON.")
base_url = click.option(
    "--base-url",
    envvar="KVMEMORY_BASE_URL",
    show_envvar=True,
    help="An OpenAI-compatible endpoint that serves --model. Its key is read from OPENAI_API_KEY.",
)
system = click.option("--system", help="The system prompt.")
ttl = click.option("--ttl", type=float, metavar="SECONDS", help="How long the entry is served.")


def model(command: Command) -> Command:
    name = click.option("--model", envvar="KVMEMORY_MODEL", show_envvar=True, help="A hub name or a folder.")
    numerics = click.option("--numerics", type=click.Choice(["auto", "ordered", "grid"]), help="Which engine runs it.")
    device = click.option("--device", help="Where it runs, such as cuda.")
    dtype = click.option("--dtype", type=click.Choice(["float32", "bfloat16", "float16"]), help="For the grid engine.")
    return name(numerics(device(dtype(command))))


def effort(command: Command) -> Command:
    attempts = click.option("--attempts", default=3, show_default=True, help="The most attempts to make.")
    seed = click.option("--seed", default=0, show_default=True, help="Seeds the attempts that sample.")
    longest = click.option("--max-new-tokens", default=512, show_default=True, help="The longest reply.")
    return attempts(seed(longest(command)))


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
    def opened(
        store: str, namespace: str, model: str | None = None, base_url: str | None = None, **options: Any
    ) -> None:
        engine = {name: value for name in ("numerics", "device", "dtype") if (value := options.pop(name, None))}
        with Memory(store, model, namespace=namespace, base_url=base_url, engine_options=engine) as memory:
            command(memory, **options)

    return opened


def pairs(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    found: dict[str, str] = {}
    flag, form = parameter.opts[0], parameter.metavar or "="
    for pair in given:
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"{flag} {pair!r} has no {form.partition('=')[2].lower()}. Write it as {form}.")
        if found.setdefault(key, value) != value:
            raise InputError(f"{flag} gives {key!r} two values. Give one.")
    return found


depends_on = click.option(
    "--depends-on", multiple=True, metavar="KEY=VERSION", callback=pairs, help="A version stamp. May be repeated."
)


def _text_or_stdin(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value != "-":
        return value
    if context.meta.setdefault("stdin reader", parameter.name) != parameter.name:
        raise InputError("Only one argument can come from standard input. Give the other as text.")
    return decode(sys.stdin.buffer, "Standard input", MAX_TEXT)


def text_argument(name: str, required: bool = True) -> Callable[[Command], Command]:
    return click.argument(name, required=required, callback=_text_or_stdin)


def unknown_entry(entry_id: str) -> InputError:
    return InputError(f"There is no entry {entry_id!r} in this store and namespace. `kvmemory list` shows the ids.")

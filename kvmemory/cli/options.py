"""Flags that several commands share, and what they turn into."""

import functools
import re
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import click

from ..domain.errors import InputError
from ..domain.input_files import decode
from ..domain.inputs import MAX_TEXT
from ..domain.settings import ATTEMPTS, MAX_NEW_TOKENS
from ..memory import Memory
from ..stamps.lookups import file_stamp, package_stamp

Command = Callable[..., None]

# In the context's `meta`: the flags that were given before a subcommand's name.
OF_GROUP = "kvmemory group flags"
_ENCODING = "kvmemory encoding"
OF_ENGINE = "numerics", "device", "dtype"
_OF_MEMORY = "store", "blocks", "model", "namespace", "base_url", "disk_budget"
_OF_POLICY = "families", "review", "approvers", "shadow", "examples"

json_flag = click.option("--json", "json", is_flag=True, help="Print JSON.")
base_url = click.option(
    "--base-url",
    envvar="KVMEMORY_BASE_URL",
    show_envvar=True,
    help="An OpenAI-compatible endpoint that serves --model. Its key is read from KVMEMORY_API_KEY.",
)
store = click.option(
    "--store",
    default="agent-memory",
    show_default=True,
    envvar="KVMEMORY_STORE",
    show_envvar=True,
    help="The store's folder, or a PostgreSQL URL.",
)
blocks = click.option("--blocks", metavar="S3_URL", help="Where a fleet keeps its state.  [env var: KVMEMORY_BLOCKS]")
system = click.option("--system", help="The system prompt.")
system_key = click.option("--system-key", metavar="NAME", help="Stands for the system prompt in the task's key.")
review = click.option(
    "--review", is_flag=True, help="Keep an answer that nothing could certify, for a person to judge."
)
approvers = click.option(
    "--approvers",
    default=1,
    show_default=True,
    envvar="KVMEMORY_APPROVERS",
    show_envvar=True,
    help="How many different people must approve an answer or a family.",
)
families = click.option(
    "--families",
    type=click.Choice(["verified", "always", "off"]),
    default="verified",
    show_default=True,
    help="When a family may answer: if there is a verifier, even without one, or never.",
)
longest_reply = click.option("--max-new-tokens", default=MAX_NEW_TOKENS, show_default=True, help="The longest reply.")
ttl = click.option("--ttl", type=float, metavar="SECONDS", help="How long the entry is served.")


def model(command: Command) -> Command:
    name = click.option("--model", envvar="KVMEMORY_MODEL", show_envvar=True, help="A hub name or a folder.")
    numerics = click.option("--numerics", type=click.Choice(["auto", "ordered", "grid"]), help="Which engine runs it.")
    device = click.option("--device", help="Where it runs, such as cuda.")
    dtype = click.option("--dtype", type=click.Choice(["float32", "bfloat16", "float16"]), help="For the grid engine.")
    return name(numerics(device(dtype(command))))


def effort(command: Command) -> Command:
    attempts = click.option("--attempts", default=ATTEMPTS, show_default=True, help="The most attempts to make.")
    seed = click.option("--seed", default=0, show_default=True, help="Seeds the attempts that sample.")
    return attempts(seed(longest_reply(command)))


def with_memory(command: Command) -> Command:
    """Opens the memory that the flags name, and passes it first."""

    @store
    @blocks
    @click.option("--namespace", default="default", show_default=True, help="Whose entries these are.")
    @json_flag
    @functools.wraps(command)
    def opened(**options: Any) -> None:
        options |= click.get_current_context().meta.get(OF_GROUP, {})
        engine = {name: value for name in OF_ENGINE if (value := options.pop(name, None))}
        choices = {name: options.pop(name, None) for name in _OF_MEMORY}
        choices |= {name: options.pop(name) for name in _OF_POLICY if name in options}
        with Memory(**choices, engine_options=engine) as memory:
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


def depends_on(command: Command) -> Command:
    @click.option(
        "--depends-on",
        multiple=True,
        metavar="KEY=VERSION",
        callback=pairs,
        help="A version stamp, whose key ends at the first =. May be repeated, as may the next two.",
    )
    @click.option("--depends-on-file", multiple=True, metavar="FILE", help="A stamp of this file's contents.")
    @click.option("--depends-on-package", multiple=True, metavar="NAME", help="A stamp of its installed version.")
    @functools.wraps(command)
    def stamped(*args: Any, depends_on_file: list[str], depends_on_package: list[str], **rest: Any) -> None:
        for stamp in *map(file_stamp, depends_on_file), *map(package_stamp, depends_on_package):
            rest["depends_on"] |= stamp
        command(*args, **rest)

    return stamped


def _bytes(context: click.Context, parameter: click.Parameter, given: str | None) -> int | None:
    if given is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,2})?) ?(?:([kmgt])(i?))?b?", given.strip().lower())):
        raise InputError(f"--disk-budget is {given!r}. Give bytes, or a size such as 500MB or 1.5GiB.")
    return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


disk_budget = click.option(
    "--disk-budget",
    metavar="SIZE",
    callback=_bytes,
    help="The most state to store: bytes, or a size such as 500MB or 1.5GiB. The store keeps it.",
)


def _note_encoding(context: click.Context, parameter: click.Parameter, name: str | None) -> None:
    context.meta[_ENCODING] = name


# Eager, so that it is known before an argument is read from standard input.
encoding = click.option(
    "--encoding",
    is_eager=True,
    expose_value=False,
    callback=_note_encoding,
    help="The encoding of the file or of standard input, such as cp1252 or utf-16.  [default: UTF-8]",
)


def given_encoding() -> str | None:
    name: str | None = click.get_current_context().meta[_ENCODING]
    return name


def has_keyboard() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def read_stdin() -> str:
    if sys.stdin is None:
        raise InputError("Standard input is closed. Give the text as an argument.")
    return decode(sys.stdin.buffer, "Standard input", given_encoding(), 4 * MAX_TEXT + 4)


def text_or_stdin(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value != "-":
        return value
    if context.meta.setdefault("stdin reader", parameter.name) != parameter.name:
        raise InputError("Only one argument can come from standard input. Give the other as text.")
    return read_stdin()


def text_argument(name: str, required: bool = True) -> Callable[[Command], Command]:
    """The command must take `encoding` too."""
    return click.argument(name, required=required, callback=text_or_stdin)

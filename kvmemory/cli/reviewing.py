"""The commands with which a person, or a script, decides on answers and families."""

import getpass
import sys
from collections.abc import Iterable

import click

from ..domain.errors import InputError
from ..domain.messages import Json
from ..domain.results import ToolStep
from ..domain.review import Decided, Pending, PendingAnswer
from ..memory import Memory
from . import display, options
from .showing import compact, show_family, transcript, when

_NOTHING = "Nothing waits for review in this store and namespace."
_BATCH = 20

by = click.option(
    "--by",
    default=getpass.getuser,
    show_default="your login",
    envvar="KVMEMORY_REVIEWER",
    show_envvar=True,
    help="Who decides.",
)


@click.command()
@click.option("--limit", type=click.IntRange(1, 10**9), default=50, show_default=True, help="Show only this many.")
@options.families
@options.approvers
@options.with_memory
def pending(memory: Memory, json: bool, limit: int) -> None:
    """List what waits for review: disagreements, and then what would save most.

    Repeats and instances of one solution are one item. Its id is that of its first answer, and --json has them all.
    """
    items = memory.pending(limit)
    if json:
        display.as_json(items)
        return
    for item in items:
        display.say(item.id, "bold")
        display.say(f"    {_worth(item)}")
        display.say(f"    task: {display.brief(item.task, 100)}\n    answer: {display.brief(item.answer, 100)}")
    if not items:
        display.say(_NOTHING)


@click.command()
@click.argument("given", metavar="ID")
@by
@click.option("--overrule", is_flag=True, help="Undo a rejection, a failed check or a correction.")
@options.approvers
@options.with_memory
def approve(memory: Memory, json: bool, given: str, by: str, overrule: bool) -> None:
    """Approve an answer, an entry or a family. Exits with 1 if that is refused."""
    _finish(memory.approve(given, by=by, overrule=overrule), json)


@click.command()
@click.argument("given", metavar="ID")
@by
@click.option(
    "--correction",
    metavar="TEXT",
    callback=options.text_or_stdin,
    help='The right answer. "-" reads it from standard input.',
)
@options.encoding
@options.approvers
@options.with_memory
def reject(memory: Memory, json: bool, given: str, by: str, correction: str | None) -> None:
    """Reject an answer, an entry or a family, and withhold whatever gave it or rests on it."""
    _finish(memory.reject(given, by=by, correction=correction), json)


@click.command()
@click.argument("person")
@options.with_memory
def revoke(memory: Memory, json: bool, person: str) -> None:
    """Take back all of PERSON's approvals and corrections, and withhold what they let in."""
    revoked = memory.revoke(person)
    if json:
        display.as_json(revoked)
    else:
        lost = [("entries withheld", "\n".join(revoked.entries)), ("families", "\n".join(revoked.families))]
        display.facts([("approvals revoked", revoked.approvals), *lost])


@click.command()
@by
@options.families
@options.approvers
@options.with_memory
def review(memory: Memory, json: bool, by: str) -> None:
    """Go through what waits for review, the most valuable first, with each answer's tool calls and their results.

    Answer with a to approve, r to reject, c to correct, s to skip or q to quit. For a disagreement, m rejects what the
    memory would have served. A correction ends at an empty line. Each decision is stored at once.
    """
    if json:
        raise InputError("review is for a person. Use `kvmemory pending --json`, with approve and reject.")
    seen: set[str] = set()
    while batch := list(_unseen(memory.pending(len(seen) + _BATCH), seen))[:_BATCH]:
        for item, answer in batch:
            seen.add(answer.id if answer else item.id)
            choice = _decide(memory, item, answer, by)
            if choice == "q":
                return
            if choice != "s":
                break  # A decision changes what is worth asking next.
    display.say("Nothing more waits for review." if seen else _NOTHING)


def _unseen(items: Iterable[Pending], seen: set[str]) -> Iterable[tuple[Pending, PendingAnswer | None]]:
    for item in items:
        if item.family and item.id not in seen:
            yield item, None
        else:
            yield from ((item, answer) for answer in item.answers if answer.id not in seen)


def _decide(memory: Memory, item: Pending, answer: PendingAnswer | None, by: str) -> str:
    display.say(f"\n{_worth(item)}", "bold")
    if answer:
        _show_answer(answer)
    elif item.family:
        show_family(item.family)
    instead = answer.instead if answer else None
    names = ["approve", "reject", *["correct"] * bool(answer), *["memory is wrong"] * bool(instead), "skip", "quit"]
    try:
        letters = click.Choice([name[0] for name in names], case_sensitive=False)
        choice: str = click.prompt(
            ", ".join(f"[{name[0]}]{name[1:]}" for name in names), type=letters, show_choices=False
        )
        correction = _correction() if choice == "c" else None
    except click.Abort:
        return "q"
    try:
        if choice == "a":
            _show(memory.approve(answer or item, by=by))
        elif choice == "m" and instead:
            _show(memory.reject(instead.id, by=by))
        elif choice in ("r", "c"):
            _show(memory.reject(answer or item, by=by, correction=correction))
    except InputError as error:  # Somebody else may have erased or changed it meanwhile.
        display.note(f"Error: {error}")
    return choice


def _correction() -> str:
    lines = [click.prompt("The right answer, and then an empty line")]
    while line := click.prompt("", default="", show_default=False, prompt_suffix=""):
        lines.append(line)
    return "\n".join(lines)


def _show_answer(answer: PendingAnswer) -> None:
    instead = answer.instead
    approved = f"{', '.join(map(repr, answer.approved_by)) or 'nobody'}, of {answer.approvers} needed"
    display.facts(
        [
            ("id", answer.id),
            ("given", f"{answer.count:,} times, last at {when(answer.given_at)}"),
            ("system", answer.system and display.brief(answer.system, 300)),
            ("earlier turns", transcript(answer.history)),
            ("task", answer.task),
            ("steps", _steps(answer.steps)),
            ("last message", None if answer.message == answer.answer else answer.message),
            ("answer", answer.answer),
            ("stamps", "\n".join(f"{key}={version}" for key, version in answer.stamps.items())),
            ("approved by", approved if answer.approvers > 1 else None),
            ("memory's calls", instead and _calls(instead.calls)),
            ("memory's answer", instead and instead.text),
            ("from", instead and (instead.stand_in.family or instead.stand_in.entries[0])),
        ]
    )


def _steps(steps: Iterable[ToolStep]) -> str:
    """A result's further lines are indented, so that none can pass for a call."""
    lines = []
    for number, step in enumerate(steps, 1):
        arguments = step.arguments if isinstance(step.arguments, str) else compact(step.arguments)
        lines += [
            f"call {number}: {step.tool} {arguments}",
            f"{'failed with' if step.failed else 'gave'}: {step.result}",
        ]
    return "\n".join(line.replace("\n", "\n    ") for line in lines)


def _calls(calls: Iterable[tuple[str, Json]]) -> str:
    return "\n".join(f"{tool} {compact(arguments)}" for tool, arguments in calls)


def _worth(item: Pending) -> str:
    kind = {"answers": f"{len(item.answers):,} pending", "disagreement": "A disagreement", "family": "A family"}[
        item.kind
    ]
    return (
        f"{kind}, asked {item.count:,} times, worth {item.saves_calls:,} model calls and {item.saves_tokens:,} tokens"
    )


def _show(decided: Decided) -> None:
    display.facts([("status", decided.status), ("entry", decided.entry_id), ("reason", decided.reason)])


def _finish(decided: Decided, json: bool) -> None:
    (display.as_json if json else _show)(decided)
    if not decided:
        sys.exit(1)


COMMANDS = [review, pending, approve, reject, revoke]

"""The commands that only read the store."""

import json as jsonlib
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import count, islice

import click

from ..domain import inputs
from ..domain.errors import InputError, unknown_entry
from ..domain.family import Wording
from ..domain.messages import Json, last_turn_at
from ..maintenance.audit import Comparison
from ..memory import Memory
from . import display, options


def _when(moment: float | None) -> str | None:
    return None if moment is None else f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S} UTC"


@click.command("list")
@click.option("--limit", type=click.IntRange(1, 10**9), help="Show only this many.")
@click.option("--stale", is_flag=True, help="Show only those that are withheld, each with its cause.")
@options.with_memory
def list_entries(memory: Memory, json: bool, limit: int | None, stale: bool) -> None:
    """List the entries, newest first."""
    entries = islice((entry for entry in memory.entries() if entry.withheld or not stale), limit)
    if json:
        display.as_json(list(entries))
    elif stale:
        lines = [f"{entry.id}  {display.brief(entry.task, 80)}\n    {entry.withheld}" for entry in entries]
        display.say("\n".join(lines) or "No entry is withheld in this store and namespace.")
    elif rows := [
        (
            entry.id,
            "withheld" if entry.withheld else "fresh",
            entry.source,
            entry.verifier.kind,
            display.brief(entry.task, 50),
        )
        for entry in entries
    ]:
        display.table(["entry", "status", "source", "verifier", "task"], rows)
    else:
        display.say("There are no entries in this store and namespace.")


@click.command()
@click.argument("entry_id", metavar="ENTRY")
@options.with_memory
def show(memory: Memory, json: bool, entry_id: str) -> None:
    """Show one entry whole: what was asked, the steps that were taken, the solution, and who certified it.

    It also shows the tools, what the certifier checked, the hashes, and why the entry does not replay, if so.
    """
    if (entry := memory.entry(entry_id)) is None:
        raise unknown_entry(entry_id)
    if json:
        display.as_json(entry)
        return
    # A damaged entry has no messages.
    asked = last_turn_at(entry.messages)
    message = entry.messages[asked]["content"] if entry.messages else None
    display.facts(
        [
            ("entry", entry.id),
            ("status", f"withheld: {entry.withheld}" if entry.withheld else "fresh"),
            ("no replay", entry.no_replay and f"it is only an example, since {entry.no_replay}"),
            ("system", entry.system),
            ("tools", "\n".join(map(_compact, entry.tools))),
            ("reply's form", _compact(entry.form) if entry.form else None),
            ("earlier turns", _transcript(entry.messages[:asked])),
            ("task", entry.task),
            ("asked as", None if message == entry.task else message),
            ("steps", _transcript([*entry.messages[asked + 1 :], *entry.steps])),
            ("solution", entry.solution),
            ("output", entry.output),
            ("source", entry.source),
            ("imported from", entry.imported_from and f"the archive with the manifest {entry.imported_from}"),
            ("pinned", "yes" if entry.pinned else None),
            ("certified by", entry.verifier),
            ("checked", entry.checked or "the verifier did not say"),
            ("certified at", _when(entry.certified_at)),
            ("expires at", _when(entry.expires_at)),
            ("stamps", "\n".join(f"{key}={version}" for key, version in entry.stamps.items())),
            ("verifier stamps", "\n".join(f"{key}={version}" for key, version in entry.verifier_stamps.items())),
            ("as an example", f"{entry.passes:,} passed, {entry.failures:,} failed"),
            ("task SHA-256", entry.task_sha256),
            ("solution SHA-256", entry.solution_sha256),
        ]
    )


def _compact(value: Json) -> str:
    return jsonlib.dumps(value, ensure_ascii=False)


def _transcript(messages: Sequence[Json]) -> str:
    """Nothing is cut short. A message's further lines are indented, so that none can pass for another message."""
    lines: list[str] = []
    callers: dict[str | None, str] = {}
    numbers = count(1)
    for message in messages:
        if message["role"] == "tool":
            caller = callers.get(message.get("tool_call_id"), "a tool")
            lines.append(f"{caller} gave: {message['content']}")
        elif message["content"]:
            lines.append(f"{message['role']}: {message['content']}")
        for call in message.get("tool_calls", ()):
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            callers[call["id"]] = f"call {next(numbers)}"
            lines.append(
                f"{callers[call['id']]}: {name} {arguments if isinstance(arguments, str) else _compact(arguments)}"
            )
    return "\n".join(line.replace("\n", "\n    ") for line in lines)


@click.command("families")
@options.with_memory
def list_families(memory: Memory, json: bool) -> None:
    """List the families, newest first, each with its wordings, slots, steps, guards and evidence."""
    families = memory.families()
    if json:
        display.as_json(families)
        return
    for family in families:
        display.facts(
            [
                ("family", family.id),
                ("status", f"{family.status}: {family.reason}" if family.reason else family.status),
                ("system", family.system),
                *(fact for wording in family.wordings for fact in _facts_of(wording)),
                ("stamps", "\n".join(f"{key}={version}" for key, version in family.stamps.items())),
            ]
        )
        rows = [(one.entry_id, ", ".join(one.numbers), display.brief(one.output, 40)) for one in family.evidence]
        display.table(["entry", "values", "certified output"], rows)
    if not families:
        display.say("There are no families. One takes three certified entries that differ only in their values.")


def _facts_of(wording: Wording) -> list[tuple[str, str]]:
    return [
        ("task", wording.task),
        ("no plan", wording.reason),
        ("slots", "\n".join(wording.slots)),
        ("steps" if len(wording.steps) > 1 else "program", "\n".join(wording.steps)),
        ("guards", "\n".join(wording.guards)),
    ]


@click.command()
@options.with_memory
def stats(memory: Memory, json: bool) -> None:
    """Show the routes taken, and the tokens and seconds saved.

    Savings are of this namespace, and are net, so they may be negative. They are measured against a bare agent, which
    makes one attempt with no example, no verifier and no stored state. A call counts under its last attempt's route.

    A replay saves what the first attempt on that task took without its example, less its own time. A family's answer
    saves the same, by the cheapest of its entries that a model found. Where all of those were supplied, no model was
    timed on the task, so the call is counted and saves nothing.

    A graft, text or cold call saves what its first attempt took without its example, less all that the call spent. So
    examples, retries, recall and the verifier are costs, and a graft saves what it covers of the system prompt, the
    tools or a document. A hosted model counts only whole prompts, so its example is given its share of the characters,
    and none of the seconds.

    The totals also take off the prefill that was spent on building state, at a deposit or by warm.
    """
    counted = memory.stats()
    if json:
        display.as_json(counted)
        return
    display.table(
        ["route", "calls", "passed", "prefilled", "generated", "seconds", "tokens saved", "seconds saved"],
        [
            (
                name,
                r.calls,
                r.passed,
                r.prefilled_tokens,
                r.generated_tokens,
                r.seconds,
                r.saved_tokens,
                r.saved_seconds,
            )
            for name, r in counted.routes.items()
        ],
    )
    unmeasured = f"{counted.unmeasured_replays:,} replays of supplied solutions, or of ones from an earlier release"
    display.facts(
        [
            ("entries", counted.entries),
            ("documents", counted.documents or None),
            ("stored state", f"{counted.state_bytes:,} of {counted.disk_budget:,} bytes, in all namespaces"),
            ("saved", f"{counted.saved_tokens:,} tokens, {counted.saved_seconds:,.2f} seconds"),
            ("spent on state", f"{counted.state_tokens:,} tokens, {counted.state_seconds:,.2f} seconds"),
            ("not counted", unmeasured if counted.unmeasured_replays else None),
        ]
    )


def show_comparison(each: Comparison) -> None:
    display.facts(
        [
            ("task", display.brief(each.task, 70)),
            (
                "state",
                each.entry_id and f"entry {each.entry_id}, {each.grafted_tokens:,} of {each.prompt_tokens:,} tokens",
            ),
            ("graft", each.graft_sha256),
            ("cold", each.cold_sha256),
            ("result", "not grafted" if not each.grafted_tokens else "equal" if each.equal else "DIFFERENT"),
            ("reason", each.reason),
        ]
    )
    display.say()


@click.command()
@click.argument("tasks", nargs=-1, metavar="[TASK]...")
@options.model
@options.system
@click.option("--manifest", metavar="FILE", help="Run the calls of an evaluation again, and compare them with this.")
@click.option("--limit", type=int, help="How many entries to audit (20), or how many of a manifest's calls (all).")
@options.with_memory
def audit(
    memory: Memory, json: bool, tasks: tuple[str, ...], system: str | None, manifest: str | None, limit: int | None
) -> None:
    """Graft stored state, run the same prompts cold, and compare the hashes of the logits.

    Exits with 1 on a difference, or if nothing was grafted.

    Each of the newest fresh entries serves as the example for its own task. Given TASKS, each is asked after its best
    example. The cold run uses no cache of any kind. No state is built, so an entry that has none for this model is
    reported and skipped.

    With --manifest it needs no store, and runs an evaluation's calls again from an empty state. It compares their
    inputs, logits and replies with the hashes, and checks a report.json that lies beside the manifest. A model with
    another fingerprint fails. --limit takes calls that are evenly spread. Replays and families' answers have no logits,
    and are left out.
    """
    if manifest is not None:
        if tasks or system:
            raise InputError("A manifest has its own tasks and system prompt. Leave those out.")
        sys.exit(_audit_run(memory, manifest, limit, json))
    report = memory.audit(tasks, system=system, limit=20 if limit is None else limit)
    if json:
        counts = {"passed": report.passed, "grafted": report.grafted, "different": report.different}
        display.as_json(counts | {"comparisons": report.comparisons})
    else:
        for comparison in report.comparisons:
            show_comparison(comparison)
        if report.grafted:
            display.say(f"{report.grafted - report.different} of {report.grafted} grafts equal their cold runs.")
        else:
            display.say("Nothing was grafted, so nothing was shown. Solve or deposit with this --model first.")
    if not report.passed:
        sys.exit(1)


def _audit_run(memory: Memory, given: str, limit: int | None, json: bool) -> int:
    from ..batch.evaluation.manifest import read_manifest, rerun
    from .reports import show_rerun

    manifest, path = read_manifest(given)
    limit = None if limit is None else inputs.whole("--limit", limit, 1)
    found = rerun(manifest, path, memory.resources.model.engine(f"The run was made with {manifest.model}"), limit)
    (display.as_json if json else show_rerun)(found)
    return int(not found.passed)


COMMANDS = [list_entries, show, list_families, stats, audit]

"""The commands that only read the store."""

import sys
from itertools import islice

import click

from ..domain import inputs
from ..domain.errors import InputError, unknown_entry
from ..domain.messages import last_turn_at
from ..maintenance.audit import Comparison
from ..memory import Memory
from . import display, options
from .showing import approvers, compact, show_family, transcript, when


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
            ("system key", entry.system_key),
            ("tools", "\n".join(map(compact, entry.tools))),
            ("reply's form", compact(entry.form) if entry.form else None),
            ("earlier turns", transcript(entry.messages[:asked])),
            ("task", entry.task),
            ("asked as", None if message == entry.task else message),
            ("steps", transcript([*entry.messages[asked + 1 :], *entry.steps])),
            ("solution", entry.solution),
            ("output", entry.output),
            ("source", entry.source),
            ("imported from", entry.imported_from and f"the archive with the manifest {entry.imported_from}"),
            ("pinned", "yes" if entry.pinned else None),
            ("certified by", entry.verifier),
            ("checked", entry.checked or "the verifier did not say"),
            ("certified at", when(entry.certified_at)),
            ("approved by", approvers(entry.approvals)),
            ("served", f"{entry.served:,} times, last at {when(entry.last_served_at)}" if entry.served else "never"),
            ("expires at", when(entry.expires_at)),
            ("stamps", "\n".join(f"{key}={version}" for key, version in entry.stamps.items())),
            ("verifier stamps", "\n".join(f"{key}={version}" for key, version in entry.verifier_stamps.items())),
            ("as an example", f"{entry.passes:,} passed, {entry.failures:,} failed"),
            ("task SHA-256", entry.task_sha256),
            ("solution SHA-256", entry.solution_sha256),
        ]
    )


@click.command("families")
@options.approvers
@options.with_memory
def list_families(memory: Memory, json: bool) -> None:
    """List the families, newest first, each with its wordings, slots, steps, guards and evidence."""
    families = memory.families()
    if json:
        display.as_json(families)
        return
    for family in families:
        show_family(family)
    if not families:
        display.say("There are no families. One takes three certified entries that differ only in their values.")


def show_comparison(each: Comparison) -> None:
    display.facts(
        [
            ("task", display.brief(each.task, 70)),
            (
                "state",
                each.entry_id and f"entry {each.entry_id}, {each.grafted_tokens:,} of {each.prompt_tokens:,} tokens",
            ),
            (
                "example",
                f"{each.grafted_example_tokens:,} of {each.example_tokens:,} tokens" if each.is_short else None,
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
        display.as_json(counts | {"short": report.short, "comparisons": report.comparisons})
    else:
        for comparison in report.comparisons:
            show_comparison(comparison)
        if report.grafted:
            display.say(f"{report.grafted - report.different} of {report.grafted} grafts equal their cold runs.")
            if report.short:
                display.say(f"Grafts that cover less than 95% of their example: {report.short}.")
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


COMMANDS = [list_entries, show, list_families, audit]

"""The commands that look after a store, and move it."""

import sys

import click

from ..domain.errors import InputError
from ..memory import Memory
from . import display, options
from .doctor import doctor


@click.command()
@click.option("--all-namespaces", is_flag=True, help="Not only this one.")
@options.model
@options.disk_budget
@options.with_memory
def warm(memory: Memory, json: bool, all_namespaces: bool) -> None:
    """Build this model's state for the entries and documents that lack it. If interrupted, it goes on next time."""
    done = memory.warm(all_namespaces=all_namespaces)
    if json:
        display.as_json(done)
    else:
        display.facts(
            [
                ("built", f"{done.built:,} ({done.tokens:,} tokens in {done.seconds:,.2f} seconds)"),
                ("already stored", done.already_stored),
                ("skipped", done.skipped or None),
                ("left", done.left or None),
                ("reason", done.reason),
            ]
        )
    if done.left:
        sys.exit(1)


@click.command()
@click.option("--other-models", is_flag=True, help="Also drop the state of every model but --model.")
@options.model
@options.disk_budget
@options.with_memory
def gc(memory: Memory, json: bool, other_models: bool) -> None:
    """Reclaim space in the whole store. No entry or document is removed."""
    done = memory.gc(other_models=other_models)
    if json:
        display.as_json(done)
    else:
        display.facts(
            [
                ("freed", f"{done.freed_bytes:,} bytes"),
                ("dropped", f"{done.states:,} states, {done.stray_files:,} stray files"),
                ("state", f"{done.state_bytes:,} of {done.disk_budget:,} bytes"),
            ]
        )


@click.command()
@click.option("--dry-run", is_flag=True, help="Only report the damage.")
@options.with_memory
def check(memory: Memory, json: bool, dry_run: bool) -> None:
    """Find and repair damage in the whole store. Exits with 1 if any is left."""
    found = memory.check(repair=not dry_run)
    if json:
        display.as_json({"sound": found.sound, **vars(found)})
    else:
        for problem in found.problems:
            display.say(f"{'Repaired' if problem.repaired else 'Found'}: {problem.description}.")
        outcome = (
            "No damage was found" if not found.problems else "It is sound now" if found.sound else "Damage is left"
        )
        display.say(f"Checked {found.entries:,} entries, {found.parts:,} parts and {found.blocks:,} blocks. {outcome}.")
    if not found.sound:
        sys.exit(1)


@click.command()
@click.argument("entry_id", metavar="ENTRY")
@click.option("--off", is_flag=True, help="Unpin it.")
@options.with_memory
def pin(memory: Memory, json: bool, entry_id: str, off: bool) -> None:
    """Keep an entry's state from being evicted."""
    memory.pin(entry_id, not off)
    if json:
        display.as_json({"entry_id": entry_id, "pinned": not off})
    else:
        display.say(f"Entry {entry_id} is {'not ' * off}pinned.")


@click.command()
@click.argument("file")
@click.option("--state", is_flag=True, help="Carry the attention state too.")
@options.with_memory
def export(memory: Memory, json: bool, file: str, state: bool) -> None:
    """Write this namespace's entries, stamps and documents to FILE."""
    done = memory.export_archive(file, state=state)
    if json:
        display.as_json(done)
    else:
        display.facts(vars(done).items())
    if others := [namespace for namespace in memory.namespaces() if namespace != done.namespace]:
        display.note(f"Other namespaces, which are not in it: {len(others):,}. `kvmemory namespaces` lists them.")


@click.command("import")
@click.argument("file")
@click.option("--no-state", is_flag=True, help="Leave out any state that it holds.")
@options.disk_budget
@options.with_memory
def import_archive(memory: Memory, json: bool, file: str, no_state: bool) -> None:
    """Read an export, into the namespace that it came from unless --namespace names another.

    Nothing is certified again, so importing means trusting the sender.
    """
    is_named = click.get_current_context().get_parameter_source("namespace") != click.core.ParameterSource.DEFAULT
    done = memory.import_archive(file, namespace=memory.namespace if is_named else None, state=not no_state)
    if json:
        display.as_json(done)
    else:
        display.facts(vars(done).items())


@click.command()
@click.option("--erase", metavar="NAME", help="Erase this namespace whole.")
@click.option("--yes", is_flag=True, help="Do not ask at a terminal.")
@options.with_memory
def namespaces(memory: Memory, json: bool, erase: str | None, yes: bool) -> None:
    """List the namespaces, or erase one."""
    names = memory.namespaces()
    if erase is None:
        counted = ((name, memory.using(name).stats()) for name in names)
        rows = [{"namespace": name, "entries": stats.entries, "documents": stats.documents} for name, stats in counted]
        if json:
            display.as_json(rows)
        else:
            display.table(["namespace", "entries", "documents"], [[*row.values()] for row in rows])
        return
    if erase not in names:
        raise InputError(f"There is no namespace {erase!r} in this store. `kvmemory namespaces` lists them.")
    if not yes and options.has_keyboard():
        click.confirm(f"Erase all of the namespace {erase!r}?", abort=True, err=True)
    erased = memory.using(erase).erase_namespace()
    if json:
        display.as_json(erased)
    else:
        display.say(f"Erased {erase!r}, with {erased.entries:,} entries and {erased.documents:,} documents.")


COMMANDS = [warm, gc, check, pin, export, import_archive, namespaces, doctor]

"""The commands for documents."""

import os
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import click

from ..documents.adding import add_document
from ..domain.document import SUFFIXES, Added, text_of_file
from ..domain.errors import InputError
from ..memory import Memory
from ..util.files import expand
from ..util.progress import working
from . import display, options
from .solving import show_result
from .verifier_flags import Choice, with_choice

_MOST_NAMED = 50


@click.group()
@click.option("--store", help="The store's folder, or a PostgreSQL URL.")
@options.blocks
@click.option("--namespace", help="Whose documents these are.")
@options.json_flag
@click.pass_context
def docs(context: click.Context, /, **given: object) -> None:
    """Add, list and forget documents."""
    context.meta[options.OF_GROUP] = {name: value for name, value in given.items() if value not in (None, False)}


@docs.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@options.encoding
@options.with_memory
def add(memory: Memory, json: bool, paths: tuple[str, ...]) -> None:
    """Add text and Markdown files, and those in folders. One that was added before is replaced.

    Folders are searched for .txt, .text, .md and .markdown files that are neither hidden nor empty. Whatever else they
    hold is named as skipped. A file that cannot be read is reported, and the others are still added.

    A file's name in the store is its path from the current folder, or its absolute path if it lies outside or another
    file has that name. It keeps its name when it is added again from anywhere else. It stays in the store if its file
    is gone, since that may have been temporary or be on another machine.
    """
    files, skipped = _search(paths)
    for path, reason in islice(skipped.items(), _MOST_NAMED):
        display.note(f"Skipped {path}: {reason}.")
    if len(skipped) > _MOST_NAMED:
        display.note(f"Skipped {len(skipped) - _MOST_NAMED:,} more, which --json lists.")
    if not files:
        raise InputError(f"There is no file to add. A folder is searched for those that end in {', '.join(SUFFIXES)}.")
    added, refused = [], []
    with working("Adding", len(files)) as advance:
        for file in files:
            try:
                added.append(_add(memory, file, options.given_encoding()))
            except InputError as error:
                refused.append({"path": str(file), "reason": str(error)})
                display.note(f"Error: {error}")
            advance(1)
    folders = {_whole(given) for given in paths}
    for document in memory.documents():
        if document.path and folders.intersection(Path(document.path).parents) and not _has_text(Path(document.path)):
            display.note(
                f"Warning: {document.name} is gone or empty, and its old text stays until `kvmemory docs forget`."
            )
    if json:
        left = [{"path": str(path), "reason": reason} for path, reason in skipped.items()]
        display.as_json({"added": added, "refused": refused, "skipped": left})
    elif added:
        display.table(
            ["document", "parts", "changed"],
            [(document.name, document.parts, document.changed_parts) for document in added],
        )
    if refused:
        sys.exit(2)


def _whole(path: str) -> Path:
    return Path(os.path.abspath(expand(path)))  # noqa: PTH100 (a link keeps its name when it is pointed elsewhere)


def _has_text(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0


def _search(paths: Sequence[str]) -> tuple[list[Path], dict[Path, str]]:
    """The files to add, and all else that lies in the folders, each with the reason why it is not added."""
    files: dict[Path, None] = {}
    skipped: dict[Path, str] = {}
    for given in paths:
        if not given or not (path := _whole(given)).exists():
            raise InputError(f"There is no file or folder {given!r}. Nothing was added.")
        for found, reason in _walk(path) if path.is_dir() else [(path, None)]:
            if reason:
                skipped[found] = reason
            else:
                files[found] = None
    return list(files), {path: reason for path, reason in skipped.items() if path not in files}


def _walk(top: Path) -> Iterator[tuple[Path, str | None]]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}. Nothing was added.")

    for folder, inner, names in os.walk(top, onerror=refuse):
        reasons = {name: _why_skipped(Path(folder, name)) for name in sorted(names) + sorted(inner)}
        inner[:] = sorted(name for name in inner if not reasons[name])
        entered = set(inner)
        yield from ((Path(folder, name), reason) for name, reason in reasons.items() if name not in entered)


def _why_skipped(path: Path) -> str | None:
    if path.name.startswith("."):
        return "it is hidden"
    if path.is_dir():
        return "it is a link to a folder. Name it to add its files" if path.is_symlink() else None
    if not path.name.lower().endswith(SUFFIXES):
        return "it is not named as text or Markdown. Save it as such, or name it if it is plain text"
    if not path.is_file():
        return "it is a broken link, or no ordinary file"
    return None if _has_text(path) else "it is empty"


def _add(memory: Memory, file: Path, encoding: str | None) -> Added:
    text = text_of_file(file, encoding)
    return add_document(memory.resources.store, memory.namespace, _name(memory, file), text, str(file), encoding)


def _name(memory: Memory, file: Path) -> str:
    """Its path from here, unless another file has that name. It keeps the name wherever it is added from again."""
    try:
        str(file).encode()
    except UnicodeEncodeError:
        raise InputError(f"The name of {file} is not UTF-8. Rename it.") from None
    documents, here = memory.resources.store.documents, Path.cwd()
    if known := documents.read_from(memory.namespace, str(file)):
        return known.name
    name = (file.relative_to(here) if file.is_relative_to(here) else file).as_posix()
    other = documents.get(memory.namespace, name)
    if other and other.path:
        if Path(other.path).exists():
            return file.as_posix()
        display.note(f"Warning: {name} replaces the text that came from {other.path}, which is gone.")
    return name


@docs.command("list")
@options.with_memory
def list_documents(memory: Memory, json: bool) -> None:
    """List the documents."""
    found = memory.documents()
    if json:
        display.as_json(found)
    elif found:
        display.table(
            ["document", "characters", "parts"],
            [(document.name, document.characters, document.parts) for document in found],
        )
    else:
        display.say("There are no documents in this store and namespace.")


@docs.command()
@click.argument("name")
@options.with_memory
def forget(memory: Memory, json: bool, name: str) -> None:
    """Erase a document, its state, and the entries derived from it."""
    if (erased := memory.forget_document(name)) is None:
        raise InputError(f"There is no document {name!r} here. `kvmemory docs list` shows the names.")
    if json:
        display.as_json({"document": name, "forgotten": erased})
    else:
        display.say(f"Forgot {name}{''.join(f', entry {entry_id}' for entry_id in erased)}.")


@click.command()
@options.text_argument("question")
@options.encoding
@options.model
@options.base_url
@with_choice
@options.effort
@options.with_memory
def ask(memory: Memory, json: bool, choice: Choice, **call: Any) -> None:
    """Answer QUESTION from the part of a document that fits it best."""
    show_result(memory.ask(verifier=choice.verifier, **call), json)


COMMANDS = [docs, ask]

"""Finds the unified diff in a reply, and applies it as models write it."""

import re
from collections.abc import Sequence
from pathlib import Path

from kvmemory.domain import inputs
from kvmemory.sandbox import Job, Run, Scratch
from kvmemory.text.code_blocks import Block, blocks
from kvmemory.text.thinking import after_thinking

from .repository import copy_file, fingerprints

_OPENS_PATCH = re.compile(r"^(?:diff --git |--- .*+\n\+\+\+ )", re.MULTILINE)
_IN_PATCH = re.compile(r"[-+ \\@]|(?:diff|rename|copy|index|(?:new|deleted|old)(?: file)? mode) ")
_PART = re.compile(r"^(?=@@|diff |--- .*+\n\+\+\+ )", re.MULTILINE)
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_HAS_PREFIXES = re.compile(r'^(?:--- "?a/|\+\+\+ "?b/|diff --git "?a/)', re.MULTILINE)
_HEADER = re.compile(r"^[ \t>]*+(?:@@|\+\+\+ |diff --git |\*\*\* \w+ File:|<{7} SEARCH)", re.MULTILINE)
_CHANGE = re.compile(r"^[-+](?![-+])", re.MULTILINE)
# How people apply a patch: plainly, and then with more and more forgiven.
_READINGS = [[], ["--unidiff-zero"], ["--recount", "--unidiff-zero", "--ignore-whitespace"]]


def find_patch(reply: str) -> str | None:
    """Every block that is a unified diff, joined, without the prose around one that has no fence.

    None if any part of the change would be left out, since the rest must not pass without it.
    """
    patches = []
    # A bare patch may change the fences of a Markdown file.
    for block in [Block("whole", reply)] if _OPENS_PATCH.match(reply.lstrip()) else blocks(reply) or []:
        if start := _OPENS_PATCH.search(block.text):
            if block.label != "whole" and _CHANGE.search(block.text, 0, start.start()):
                return None
            lines = block.text[start.start() :].split("\n")
            while not _IN_PATCH.match(lines[-1]):
                lines.pop()
            patches.append(re.sub(r"\n-- \Z", "", "\n".join(lines)) + "\n")  # Without a mail's signature.
            if block.label == "whole" and _stops_short(_PART.split(patches[-1])[-1]):
                return None
        elif block.text.startswith("@@") and patches:
            patches.append(block.text)
        elif block.label in ("diff", "patch") or _is_bare_hunk(block.text):
            return None
    patch = "".join(patches)
    answer = after_thinking(reply) or reply
    return patch if patch and len(_HEADER.findall(patch)) >= len(_HEADER.findall(answer)) else None


def _is_bare_hunk(text: str) -> bool:
    marks = {line[:1] for line in text.splitlines()}
    return "+" in marks and marks <= {"+", "-", " ", ""}


def apply_patch(patch: str, scratch: Scratch) -> Run:
    """In the sandbox, since the patch is the model's."""
    file = scratch.file("recounted.patch", "".join(map(_recounted, _PART.split(patch))))
    for flags in ["--unidiff-zero"], ["--unidiff-zero", "--ignore-whitespace"]:
        run = _git(scratch, scratch.work, [*_apply(patch), *flags, file], [file])
        if not run.exit_code or run.exceeded:
            break
    return run


def applies_otherwise(patch: str, changed: Sequence[str], original: Path, scratch: Scratch) -> bool:
    """Whether git takes the patch as it is written, which is what is stored, and makes other files of it."""
    file = scratch.file("written.patch", patch)
    tested = fingerprints(_excerpt(changed, scratch.work, scratch.root / "tested"))
    for number, flags in enumerate(_READINGS):
        folder = _excerpt(changed, original, scratch.root / f"reading-{number}")
        run = _git(scratch, folder, [*_apply(patch), *flags, file], [file])
        if run.exceeded or (not run.exit_code and fingerprints(folder) != tested):
            return True
    return False


def exact_diff(changed: Sequence[str], original: Path, scratch: Scratch) -> str | None:
    """The change as git writes it, with nothing left to forgive. None if it is not UTF-8."""
    folder = scratch.root / "sides"
    _excerpt(changed, original, folder / "a")
    _excerpt(changed, scratch.work, folder / "b")
    run = _git(scratch, folder, ["diff", "--no-index", "--no-prefix", "--no-renames", "--binary", "a", "b"])
    is_whole = run.exit_code == 1 and not run.exceeded and len(run.output) <= inputs.MAX_TEXT
    return run.output if is_whole and "\ufffd" not in run.output else None


def _apply(patch: str) -> list[str]:
    return ["apply", "-p1" if _HAS_PREFIXES.search(patch) else "-p0", "--whitespace=nowarn"]


def _git(scratch: Scratch, folder: Path, arguments: Sequence[str | Path], readable: Sequence[Path] = ()) -> Run:
    environment = {"GIT_CEILING_DIRECTORIES": str(scratch.root)}
    command = ["git", "-C", folder, *arguments]
    return scratch.run(Job(command, is_python=False, readable=readable, writable=[folder], environment=environment))


def _excerpt(names: Sequence[str], source: Path, target: Path) -> Path:
    target.mkdir(parents=True)
    for name in names:
        if (source / name).is_file():
            copy_file(name, source, target)
    return target


def _counts(lines: list[str]) -> list[int]:
    marks = [line[:1] or " " for line in lines]
    return [marks.count(" ") + marks.count(each) for each in "-+"]


def _stops_short(hunk: str) -> bool:
    """With no fence to close, a last hunk that lacks lines may have been cut off."""
    header, *lines = hunk.rstrip("\n").split("\n")
    found = _HUNK.match(header)
    return bool(found and _counts(lines)[1] < int(found[4] or 1))


def _recounted(part: str) -> str:
    """git silently drops the lines beyond a hunk's count, and its --recount runs on into the next file."""
    if not part.startswith("@@"):
        return part
    header, *lines = part.rstrip("\n").split("\n")
    old, new = _counts(lines)
    # Without line numbers, git searches from the top.
    starts = found.group(1, 3) if (found := _HUNK.match(header)) else (min(old, 1), min(new, 1))
    return "\n".join([f"@@ -{starts[0]},{old} +{starts[1]},{new} @@", *lines, ""])

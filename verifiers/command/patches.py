"""Finds the unified diff in a reply, and applies it as models write it."""

import re

from kvmemory.fences import Block, blocks
from kvmemory.sandbox import Job, Run, Scratch

_OPENS_PATCH = re.compile(r"^(?:diff --git |--- .*+\n\+\+\+ )", re.MULTILINE)
_IN_PATCH = re.compile(r"[-+ \\@]|(?:diff|rename|copy|index|(?:new|deleted|old)(?: file)? mode) ")
_PART = re.compile(r"^(?=@@|diff |--- .*+\n\+\+\+ )", re.MULTILINE)
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_HAS_PREFIXES = re.compile(r'^(?:--- "?a/|\+\+\+ "?b/|diff --git "?a/)', re.MULTILINE)


def find_patch(reply: str) -> str | None:
    """Every block that is a unified diff, joined, without the prose around one that has no fence."""
    patches = []
    # A bare patch may change the fences of a Markdown file.
    for block in [Block("whole", reply)] if _OPENS_PATCH.match(reply.lstrip()) else blocks(reply) or []:
        if start := _OPENS_PATCH.search(block.text):
            lines = block.text[start.start() :].split("\n")
            while not _IN_PATCH.match(lines[-1]):
                lines.pop()
            patches.append(re.sub(r"\n-- \Z", "", "\n".join(lines)) + "\n")  # Without a mail's signature.
            if block.label == "whole" and _stops_short(_PART.split(patches[-1])[-1]):
                return None
        elif block.text.startswith("@@") and patches:
            patches.append(block.text)
        elif block.label in ("diff", "patch"):  # It is part of the change, so the rest must not pass without it.
            return None
    return "".join(patches) or None


def apply_patch(patch: str, scratch: Scratch) -> Run:
    """In the sandbox, since the patch is the model's."""
    file = scratch.file("change.patch", "".join(map(_recounted, _PART.split(patch))))
    apply = ["git", "apply", "-p1" if _HAS_PREFIXES.search(patch) else "-p0", "--unidiff-zero", "--whitespace=nowarn"]
    environment = {"GIT_CEILING_DIRECTORIES": str(scratch.root)}
    for flags in [], ["--ignore-whitespace"]:
        run = scratch.run(Job([*apply, *flags, file], is_python=False, readable=[file], environment=environment))
        if not run.exit_code or run.exceeded:
            break
    return run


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

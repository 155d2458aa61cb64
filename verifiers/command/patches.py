"""Finds the unified diff in a reply, and applies it as models write it."""

import re

from kvmemory.sandbox import Job, Run, Scratch

from ..fences import Block, blocks

_OPENS_PATCH = re.compile(r"^(?:diff --git |--- .*+\n\+\+\+ )", re.MULTILINE)
_IN_PATCH = re.compile(r"[-+ \\@]|(?:diff|rename|copy|index|(?:new|deleted|old)(?: file)? mode) ")
_PART = re.compile(r"^(?=@@|diff |--- .*+\n\+\+\+ )", re.MULTILINE)
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,\d++)? \+(\d{1,9})(?:,\d++)? @@")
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
            patches.append("\n".join(lines) + "\n")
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


def _recounted(part: str) -> str:
    """git silently drops the lines beyond a hunk's count, and its --recount runs on into the next file."""
    if not part.startswith("@@"):
        return part
    header, *lines = part.rstrip("\n").split("\n")
    marks = [line[:1] or " " for line in lines]
    old, new = (marks.count(" ") + marks.count(each) for each in "-+")
    # Without line numbers, git searches from the top.
    starts = found.groups() if (found := _HUNK.match(header)) else (min(old, 1), min(new, 1))
    return "\n".join([f"@@ -{starts[0]},{old} +{starts[1]},{new} @@", *lines, ""])

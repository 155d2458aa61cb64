"""What a run shows beyond its exit status, which patched code can set as it likes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from kvmemory.sandbox import Scratch

from . import monitor
from .protected_files import is_driver, is_shell_script

# What the monitor has noted: of each kind, the names.
Notes = defaultdict[str, set[str]]

_MOST_NOTE_BYTES = 2**28
_SETS_PATH = re.compile(r"(?<![\w(])PYTHONPATH(?:=| ?:= ?| = )")
_UNLOADED = re.compile(r"unittest\.loader\.\w+\.([\w.]+)|setUp\w+ \(([\w.]+)\)")
# An exit with a status of failure cannot make checks pass.
_ENDS_CHECKS = re.compile(
    r"""(?:\b|_|at|really)exit(?:code)?\b(?![ (=]{1,3}(?:[1-9]\d?\b|EXIT_FAILURE))|\bSystemExit\b|\bquit\(|\bhalt\(
    |\bsyscall\(|\bexec[lv]\w*\(|^\s*exec\s+[^\s<>\d]|\b(?:pytest|t)\.(?:skip|xfail|importorskip)|\bSkipTest\b""",
    re.IGNORECASE | re.VERBOSE,
)
_COMMENT = re.compile(r"\s*(?:#(?!\s*define)|//)")
_SOURCES = re.compile(r"""(?:^|[\s;&|({@'"])(?:\.|source|load|eval)\s+\S""")
# Prose, markup and data. Any other file is taken for code, since a language that is missed would go unchecked.
_NOT_CODE = re.compile(
    r"""[A-Z_-]+|(?i:change(?:s|log)|news|readme|\.\w+ignore|.*\.(?:md|mdx|markdown|rst|txt|adoc|org|tex|man|\d|pot?|log
    |x?html?|j2|jinja2?|xml|svg|s?css|json[l5c]?|ipynb|ya?ml|toml|ini|cfg|conf|properties|[ct]sv|lock))""",
    re.VERBOSE,
)


class Monitor:
    """Its folder must come first on PYTHONPATH."""

    def __init__(self, scratch: Scratch, changed: Iterable[str]) -> None:
        self.folder = scratch.file("monitor/sitecustomize.py", Path(monitor.__file__).read_text("utf-8")).parent
        self.notes = scratch.file(f"monitor/{monitor.NOTES}")
        scratch.file(f"monitor/{monitor.CHANGED}", "\0".join(str(scratch.work / name) for name in changed))

    def kept_on_path(self, script: str) -> str:
        """A line for the shell or a makefile may set a PYTHONPATH of its own."""
        return _SETS_PATH.sub(lambda setting: f"{setting[0]}{self.folder}:", script)

    def read(self) -> Notes:
        notes: Notes = defaultdict(set)
        with self.notes.open(encoding="ascii", errors="replace") as file:
            for line in file.readlines(_MOST_NOTE_BYTES):
                if note := re.fullmatch(r"""([a-z ]+) ['"](.*)['"]\n""", line):
                    notes[note[1]].add(note[2])
        return notes


def why_unfinished(patched: Notes, control: Notes) -> str | None:
    """Why a run that has exited with 0 shows no pass. `control` is the same run without the patch."""
    if patched["cut short"] or len(patched["child cut short"]) > len(control["child cut short"]):
        return "a process that ran the patched code ended before its checks did"
    ran = (control["passed"] | control["failed"]) - control["may fail"]
    reported = patched["passed"] | patched["failed"] | patched["skipped"]
    findings = {
        "the patch changes {}, which holds the check that failed": control["asserted"],
        "the patch changes or removes doctest example {}": control["example"] - patched["example"],
        "the patched code replaces {}": patched["meddled"] - control["meddled"],
        "the patched code in {} skips tests": patched["skip raised"] - control["skip raised"],
        "{} failed": patched["failed"] - patched["passed"] | patched["unloaded"],
        "{} was skipped, and ran without the patch": (patched["skipped"] - control["skipped"]) & ran,
        "{} did not run": patched["planned"] - reported or _missing(patched, ran, control["unloaded"]),
    }
    for finding, names in findings.items():
        if names:
            return finding.format(min(names)[:200])
    return "no test passed" if (reported or ran or control["unloaded"]) and not patched["passed"] else None


def saw_every_end(notes: Notes) -> bool:
    """Whether the monitor saw changed code run, and saw how each process that ran it ended."""
    return bool(notes["began"]) and not notes["forked"] and notes["began"] | notes["child began"] <= notes["ended"]


def _missing(patched: Notes, ran: set[str], not_loaded: set[str]) -> set[str]:
    """Each test of the control must have passed, and each module or class that it could not load must be there."""
    passed = _groups(patched["passed"])
    present = passed | _groups(patched["skipped"])
    missing = {name for name in not_loaded if _parts(name) not in present}
    for name in ran:
        if unloaded := _UNLOADED.fullmatch(name):
            is_there = _parts(unloaded[1] or unloaded[2]) in present
        else:
            is_there = _parts(name) in passed or name.startswith("tearDown")
        if not is_there:
            missing.add(name)
    return missing


def _parts(name: str) -> tuple[str, ...]:
    """Without a test's parameters, which the code under test may supply."""
    return tuple(re.findall(r"\w+", name.partition("[")[0]))


def _groups(names: set[str]) -> set[tuple[str, ...]]:
    """The tests, and the classes, modules and folders that they are in."""
    return {
        parts[start:end]
        for parts in set(map(_parts, names))
        for end in range(len(parts) + 1)
        for start in range(end + 1)
    }


def added_exits(changed: Iterable[str], original: Path, copy: Path, command: str) -> dict[str, str]:
    """For code that no monitor sees run: by file, a new line that could end or skip the checks, and so pass them."""
    exits = {}
    for name in changed:
        if _NOT_CODE.fullmatch(Path(name).name) and not is_shell_script(copy / name):
            continue
        for line in _lines(copy / name) - _lines(original / name):
            if _ENDS_CHECKS.search(line) and not _COMMENT.match(line):
                exits[name] = line
                break
    scripts = {name for name in exits if is_shell_script(copy / name)}
    if scripts and not _reads_scripts_in(copy, command):  # Each then ends only its own process.
        return {name: line for name, line in exits.items() if name not in scripts}
    return exits


def _reads_scripts_in(copy: Path, command: str) -> bool:
    drivers = (path for path in copy.rglob("*") if is_driver(path))
    return any(map(_SOURCES.search, chain([command], *map(_lines, drivers))))


def _lines(path: Path) -> Counter[str]:
    text = path.read_text("utf-8", "replace") if path.is_file() else ""
    return Counter(map(str.strip, text.split("\n")))

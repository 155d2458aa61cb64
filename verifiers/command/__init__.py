"""Certifies a patch by a repository's own test command."""

import os
import re
import reprlib
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

from kvmemory.domain import inputs
from kvmemory.domain.errors import InputError, KVMemoryError
from kvmemory.domain.verdict import Identity, Verdict
from kvmemory.sandbox import Job, Limits, Options, Run, Scratch, Unavailable, search_path
from kvmemory.util.files import expand

from ..refusals import exceeded, too_long
from .evidence import Monitor, Notes, added_exits, saw_every_end, why_unfinished
from .patches import applies_otherwise, apply_patch, exact_diff, find_patch
from .protected_files import ProtectedFiles
from .repository import Repository

_SECONDS = 300
_OUTPUT_BYTES = 20_000_000
_MEMORY_BYTES = 4 * 2**30
_NEEDS_SHELL = re.compile(r"[|&;<>$`*?(\n]|^\w+=")


class Command:
    """Passes a reply whose patch makes `command` succeed, where it fails without the patch.

    `command` is a line for the shell or a list of arguments. It runs at the root of a copy of `repo`, with `env` added
    to its environment. `kvmemory.sandbox.Options` lists the options. Here the defaults are 300 seconds, 4 GiB of memory
    and 20,000,000 bytes of output.

    The copy
        It holds up to 200,000 files and `disk_bytes`. It leaves out .git, what git ignores, .env files, virtual
        environments and kvmemory stores, and a patch may not write over those. List a folder such as node_modules in
        `readable` to have it linked in. The copy's root and src are put on PYTHONPATH, ahead of any installed release.
        For another layout, set that in `env`.

    The patch
        Every diff in the reply is applied, or the reply fails. Wrong line counts, missing context and differences in
        whitespace are forgiven, unless git would also take the patch as it is written and make other files of it. A
        patch fails if it changes a symbolic link or a protected file.

    Protected files
        These are test folders and files by their usual names, conftest.py, pytest's and tox's settings, pyproject.toml,
        setup.cfg, makefiles, package.json, and new modules that would hide a standard one. So are the scripts that the
        command runs, and those that they or a makefile run if they are named as checks (test, check, verify, ci).
        `protect` adds .gitignore patterns. "!name" removes one, as for a file to which a patch may add tests.

    What a pass needs
        A Python process that loads a changed file does not end early with status 0: by os._exit, an exec, an exit
        handler, or a sys.exit(0) out of changed code while the caller has work left. A changed script that is itself
        the program may exit as it likes, and a test may stop a server that it started.

        Under pytest or unittest, no test fails and at least one passes. Every test that was collected runs, and every
        one that ran without the patch passes, unless it is marked xfail. Changed code skips no test and replaces no
        part of the runner. In a changed file, every example of a doctest that ran without the patch is still there,
        unchanged and in its place. New examples may follow them.

        The monitor cannot see the end of other languages, of a Python that ignores PYTHONPATH, or of one that forks or
        is killed. There the patch may add no line of code that names an exit, other than with a fixed status of
        failure, or an exec or a skip. A shell script may exit if no script reads another in. Prose, markup and data
        files, by their usual names, are not code.
    """

    def __init__(
        self,
        command: str | Sequence[str],
        repo: str | os.PathLike[str] = ".",
        *,
        protect: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        **options: Unpack[Options],
    ) -> None:
        defaults: Options = {"timeout": _SECONDS, "output_bytes": _OUTPUT_BYTES, "memory_bytes": _MEMORY_BYTES}
        self._limits, words = Limits.of(defaults | options, needs_processes=True), _words(command)
        self._arguments = [*_shell(command), "-c", command] if isinstance(command, str) else words
        line = command if isinstance(command, str) else shlex.join(words)
        self._shown = line[:200]
        if not isinstance(env or {}, Mapping):
            raise InputError(f"env is {reprlib.repr(env)}. Give a mapping of names to strings.")
        self._env = {
            inputs.name("A name in env", k): inputs.text(f"env[{k!r}]", v, blank=True) for k, v in (env or {}).items()
        }
        if not isinstance(repo, str | os.PathLike) or not expand(repo).is_dir():
            raise InputError(f"repo is {reprlib.repr(repo)}, which is not a folder. Give the repository's root.")
        if not shutil.which("git"):
            raise KVMemoryError("Command applies patches with git, which is not installed. Install it.")
        self._protected = ProtectedFiles(root := expand(repo).resolve(), protect, line)
        self._repository = Repository(root, self._protected.covers, self._limits)
        if not (isinstance(command, str) and _NEEDS_SHELL.search(command)):
            self._require_program(words[0])

    @property
    def identity(self) -> Identity:
        """It holds the repository's contents, so a patch is tested again once those have changed."""
        settings = self._arguments, self._env, self._protected.patterns, self._limits.settings
        return Identity.declare(self, Command, "command", "2", *settings, self._repository.snapshot())

    def __call__(self, task: str, solution: str) -> Verdict:
        if (refusal := too_long(solution)) is not None:
            return refusal
        if (text := find_patch(solution)) is None:
            return Verdict("fail", "the reply has no complete patch", "Reply with one unified diff.")
        try:
            with Scratch(self._limits) as scratch:
                return self._test(text, scratch)
        except Unavailable as error:
            return Verdict("undecided", str(error))

    def _test(self, text: str, scratch: Scratch) -> Verdict:
        repository = self._repository
        before = repository.copy_to(scratch.work)
        run = apply_patch(text, scratch)
        if run.exceeded:
            return exceeded("patch", run.exceeded, self._limits)
        if run.exit_code:
            return Verdict(
                "fail", f"the patch does not apply: {run.last_error}", f"The patch does not apply: {run.last_error}"
            )
        changed = repository.changes(scratch.work, before)
        if flaw := repository.flaw_of(changed, scratch.work, before):
            return Verdict("fail", f"the patch {flaw}", f"The patch {flaw}. Change only the code itself.")
        if applies_otherwise(text, changed, repository.root, scratch):
            flaw = "can be applied in two ways that give different files"
            return Verdict("fail", f"the patch {flaw}", f"The patch {flaw}. Give exact counts, and lines of context.")
        # Read now, since the command may write to its copy.
        diff = exact_diff(changed, repository.root, scratch)
        exits = added_exits(changed, repository.root, scratch.work, " ".join(self._arguments))

        run, notes = self._run(scratch, changed)
        if run.exceeded or run.exit_code:
            return self._refusal(run)
        with Scratch(self._limits) as unpatched:
            control_snapshot = repository.copy_to(unpatched.work)
            control, control_notes = self._run(unpatched, changed)
        if not before == control_snapshot == repository.snapshot():
            return Verdict("undecided", "the repository changed while the patch was being tested")
        if not control.exit_code and not control.exceeded:
            return Verdict("undecided", f"`{self._shown}` succeeds without the patch too, so it says nothing of it")
        unwatched = (
            f"`{line[:100]}` in {name} could end the checks early"
            for name, line in exits.items()
            if not (name.endswith(".py") and saw_every_end(notes))
        )
        if doubt := why_unfinished(notes, control_notes) or next(unwatched, None):
            feedback = "The tests must run to their end. Fix the code, and neither exit nor skip."
            return Verdict("undecided", f"`{self._shown}` exited with status 0, but {doubt}", feedback)
        return Verdict("pass", f"`{self._shown}` fails without the patch, and succeeds with it", output=diff)

    def _run(self, scratch: Scratch, changed: list[str]) -> tuple[Run, Notes]:
        monitor = Monitor(scratch, changed)
        for path in (scratch.work / name for name in self._protected.drivers):
            script = path.read_bytes().decode(errors="surrogateescape") if path.is_file() else ""
            if "PYTHONPATH" in script and os.access(path, os.W_OK):
                path.write_bytes(monitor.kept_on_path(script).encode(errors="surrogateescape"))
        self._repository.link_readable(scratch.work)
        job = Job(
            [monitor.kept_on_path(argument) for argument in self._arguments],
            is_python=False,
            readable=[monitor.folder],
            writable=[monitor.notes],
            environment=self._environment(scratch.work, monitor.folder),
        )
        return scratch.run(job), monitor.read()

    def _refusal(self, run: Run) -> Verdict:
        if run.exceeded:
            return exceeded("command", run.exceeded, self._limits)
        if run.exit_code in (126, 127):
            return Verdict("undecided", f"the command could not be started: {run.last_error}")
        # The end of each stream, since a warning on one must not hide the summary on the other.
        ends = ("\n".join(stream.strip().splitlines()[-3:])[-500:] for stream in (run.output, run.errors))
        said = "\n".join(filter(None, ends))
        reason = f"`{self._shown}` exited with status {run.exit_code}: {said}"
        return Verdict("fail", reason, "The tests fail with that patch. Try again.")

    def _environment(self, copy: Path, monitor: Path) -> dict[str, str]:
        """The copy comes early, or the tests would import the original, or an installed release of it."""
        original = re.compile(rf"(?<![^:=\s]){re.escape(str(self._repository.root))}(?![^/:\s])")
        given = {name: original.sub(lambda _: str(copy), value) for name, value in self._env.items() if name != "PATH"}
        paths = str(monitor), given.get("PYTHONPATH"), str(copy / "src"), str(copy)
        return self._env | given | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}

    def _require_program(self, name: str) -> None:
        if "/" in name and not Path(name).is_absolute():
            found = shutil.which(str(self._repository.root / name))
        else:
            folders = self._env.get("PATH", search_path()).split(os.pathsep)
            places = [place for folder in folders if (place := shutil.which(name, path=folder))]
            if places and not any(map(self._limits.can_read, places)):
                raise InputError(
                    f"The sandbox may not read {places[0]}. Add the folder of its installation to readable."
                )
            found = next(iter(places), None)
        if not found and name not in ("cd", "exit", "exec", "set", "export", ".", "!"):
            raise InputError(f"The command begins with {name!r}, which is not a program here. Check its name.")


def _shell(line: str) -> list[str]:
    if "|" not in line.replace("||", ""):
        return ["/bin/sh"]
    if not Path("/bin/bash").exists():
        raise InputError("Without bash, a pipe would hide a failure of the tests. Give a command without one.")
    return ["/bin/bash", "-o", "pipefail"]


def _words(command: object) -> list[str]:
    try:
        words = shlex.split(inputs.text("The command", command)) if isinstance(command, str) else command
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"The command cannot be read: {error}. Check its quotes.") from None
    if (
        not isinstance(words, list | tuple)
        or not words
        or not all(isinstance(each, str | os.PathLike) for each in words)
    ):
        raise InputError(f"The command is {reprlib.repr(command)}. Give a string, or a list of arguments.")
    return [os.fspath(each) for each in words]

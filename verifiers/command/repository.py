"""The user's repository, which is only ever read, and its scratch copy."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from kvmemory.domain.errors import InputError
from kvmemory.sandbox import Limits

# Each file's path, and a hash of its mode and contents or its link's target.
Snapshot = dict[str, str]

MAX_FILES = 200_000

_LINK = "link "
_NEVER_COPIED = [".git", ".hg", "__pycache__/", ".*_cache/", ".tox/", ".nox/", ".env", ".env.*"]
# Folders that hold one of these are a virtual environment or a kvmemory store.
_NOT_SOURCE = ("pyvenv.cfg", "memory.db")


class Repository:
    def __init__(self, root: Path, is_protected: Callable[[str], bool], limits: Limits) -> None:
        self.root, self._is_protected, self._limits = root, is_protected, limits
        if wide := [each for each in limits.readable if root.is_relative_to(each) or Path(each) == root / "src"]:
            raise InputError(
                f"readable has {wide[0]}, through which the tests could import the unpatched code. Leave it out."
            )
        self._files()

    def snapshot(self) -> Snapshot:
        return {name: _fingerprint(self.root / name) for name in self._files()}

    def copy_to(self, copy: Path) -> Snapshot:
        for name in (names := self._files()):
            copy_file(name, self.root, copy)
        return {name: _fingerprint(copy / name) for name in names}

    def changes(self, copy: Path, before: Snapshot) -> list[str]:
        after = fingerprints(copy)
        return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))

    def flaw_of(self, changed: list[str], copy: Path, before: Snapshot) -> str | None:
        """Why changes to these files cannot be tested as they stand."""
        for name in changed:
            path = self.root / name
            if (copy / name).is_symlink() or before.get(name, "").startswith(_LINK):
                return "adds or changes a symbolic link"
            if self._is_protected(name):
                return f"changes {name}, which is protected"
            is_linked = any(map(path.is_relative_to, self._limits.readable))
            if name not in before and (is_linked or path.is_symlink() or path.is_file()):
                return f"writes {name}, where the repository has something that is not copied"
        return None if changed else "changes nothing"

    def link_readable(self, copy: Path) -> None:
        """Such as node_modules, which git ignores."""
        for path in (Path(each) for each in self._limits.readable if Path(each).is_relative_to(self.root)):
            link = copy / path.relative_to(self.root)
            if not os.path.lexists(link) and link.parent.resolve().is_relative_to(copy) and link.parent.is_dir():
                link.symlink_to(path)

    def _files(self) -> list[str]:
        never, ignored = GitIgnoreSpec.from_lines(_NEVER_COPIED), self._ignored()

        def wanted(name: str, is_folder: bool) -> bool:
            shown = f"{name}/" if is_folder else name
            is_foreign = is_folder and any((self.root / name / each).exists() for each in _NOT_SOURCE)
            return not (shown in ignored or never.match_file(shown) or is_foreign)

        names, size = [], 0
        for name in _walk(self.root, wanted):
            names.append(name)
            size += (self.root / name).lstat().st_size
            if len(names) > MAX_FILES or size > self._limits.disk_bytes:
                raise InputError(
                    f"The repository at {self.root} has more than {MAX_FILES:,} files or {self._limits.disk_bytes:,} "
                    "bytes. Have git ignore what the tests do not need, or raise disk_bytes."
                )
        return sorted(names)

    def _ignored(self) -> set[str]:
        """Nothing, if this is not a git repository."""
        query = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
        listed = subprocess.run(["git", "-c", "core.fsmonitor=", *query], cwd=self.root, capture_output=True)
        return set(map(os.fsdecode, listed.stdout.split(b"\0")))


def copy_file(name: str, source: Path, target: Path) -> None:
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source / name, target / name, follow_symlinks=False)


def fingerprints(folder: Path) -> Snapshot:
    return {name: _fingerprint(folder / name) for name in _walk(folder, lambda *_: True)}


def _walk(root: Path, wanted: Callable[[str, bool], bool]) -> Iterator[str]:
    """Files and links. It follows no link."""
    waiting = [""]
    while waiting:
        with os.scandir(root / (folder := waiting.pop())) as entries:
            for entry in entries:
                name, is_folder = folder + entry.name, entry.is_dir(follow_symlinks=False)
                if is_folder and wanted(name, True):
                    waiting.append(f"{name}/")
                elif not is_folder and (entry.is_symlink() or entry.is_file()) and wanted(name, False):
                    yield name


def _fingerprint(path: Path) -> str:
    if path.is_symlink():
        return f"{_LINK}{path.readlink()}"
    with path.open("rb") as file:
        return f"{path.stat().st_mode & 0o100} {hashlib.file_digest(file, 'sha256').hexdigest()}"

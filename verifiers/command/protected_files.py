"""Which files a patch may not change: the tests, and whatever says which of them run."""

import os
import re
import reprlib
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from kvmemory.domain.errors import InputError

_RECIPES = ("Makefile", "makefile", "GNUmakefile", "package.json")
_PROTECTED = [
    *("test/", "tests/", "__tests__/", "spec/", "testdata/", "test_*", "*_test.*", "*.test.*", "*.spec.*"),
    *("test.py", "tests.py", "conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini"),
    *("setup.cfg", "pyproject.toml", "noxfile.py", *_RECIPES),
    *("sitecustomize*", "usercustomize*", "*.pyc", "*.dist-info/", "*.egg-info/"),
]
_RUNNERS = {*sys.stdlib_module_names, "pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"}
_INTERPRETER = re.compile(r"python[\d.]*|pypy3?|(?:ba|da|z)?sh|node|deno|bun|ruby|perl|php|lua|Rscript|source|\.|run")
# What a script runs may be the very program that is to be patched, so there only the name can tell.
_NAMED_AS_CHECK = re.compile(r"(?<![a-z])(?:(?:run|self)?tests?|checks?|verify|ci)(?![a-z])", re.IGNORECASE)
_MOST_DRIVER_BYTES = 1_000_000


class ProtectedFiles:
    def __init__(self, root: Path, protect: Sequence[str], command: str) -> None:
        if not isinstance(protect, list | tuple) or not all(isinstance(pattern, str) for pattern in protect):
            raise InputError(f"protect is {reprlib.repr(protect)}. Give a list of patterns, as in .gitignore.")
        self._root = root
        checks = dict.fromkeys(_scripts(root, command))
        # The scripts and makefiles that start the checks.
        self.drivers = [name for name in (*checks, *_RECIPES) if is_driver(root / name)]
        for driver in self.drivers:  # It grows.
            for name in _scripts(root, _commands_in(root / driver)):
                if _NAMED_AS_CHECK.search(name) and name not in checks:
                    checks[name] = None
                    if is_driver(root / name):
                        self.drivers.append(name)
        scripts = (re.sub(r"([\[*?\\])", r"\\\1", name) for name in checks)
        self.patterns = [*_PROTECTED, *(f"/{script}" for script in scripts), *protect]
        try:
            self._spec = GitIgnoreSpec.from_lines(self.patterns)
        except ValueError as error:
            raise InputError(f"protect has a pattern that cannot be read ({error}). Correct it.") from None

    def covers(self, name: str) -> bool:
        listed = self._spec.check_file(name).include
        if listed is not None:
            return listed
        # A new module that would take the place of one that the test runner imports.
        top = re.match(r"(?:src/)?(\w+)(?:\.py\Z|/__init__\.py\Z)", name)
        return bool(top and top[1] in _RUNNERS and not (self._root / name).exists())


def is_shell_script(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix in (".sh", ".bash", ".bats") or bool(re.match(rb"#!.*sh\b", file.readline(200)))


def is_driver(path: Path) -> bool:
    is_recipe = path.name in _RECIPES and path.is_file() and not path.is_symlink()
    return (is_recipe or is_shell_script(path)) and path.stat().st_size <= _MOST_DRIVER_BYTES


def _commands_in(driver: Path) -> str:
    """Without its comments, its quotes and make's marks, none of which need be paired."""
    text = driver.read_text("utf-8", "replace").replace("$(PYTHON)", "python")
    return re.sub(r"""(?m)(?<!\S)#.*|["'@\\]""", " ", text)


def _scripts(root: Path, command: str) -> Iterator[str]:
    """The files that the command runs. Its other arguments may be the very files to be patched."""
    folder = Path()
    expects_script = False
    previous = ""
    for word in _words(command):
        is_module = expects_script and previous == "-m"
        names = [word.replace(".", "/") + end for end in (".py", "/__main__.py")] if is_module else [word]
        for name in names:
            path = os.path.normpath(folder / name)
            is_file = not path.startswith(("/", "..")) and os.path.isfile(root / path)  # noqa: PTH113 (Path.is_file raises on a long name)
            if is_file and (expects_script or ("/" in word and os.access(root / path, os.X_OK))):
                expects_script = False
                yield path
        if previous == "cd":
            folder /= word
        if is_module or word in ("&&", "||", ";", "|"):
            expects_script = False
        if _INTERPRETER.fullmatch(word.rpartition("/")[2] or word):
            expects_script = True
        previous = word


def _words(command: str) -> Iterator[str]:
    """Also those of a quoted command, as in `sh -c '...'`."""
    lexer = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    previous = ""
    with suppress(ValueError):  # The quoted text was not for a shell.
        for word in lexer:
            if previous == "-c" and word != command:
                yield from _words(word)
            else:
                yield word
            previous = word

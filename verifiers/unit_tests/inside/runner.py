"""Runs the tests against the solution in the other process, and prints one report."""

from __future__ import annotations

import builtins
import io
import json
import marshal
import os
import sys
from functools import partial
from types import ModuleType

from .proxies import proxy_super
from .tests_side import TestsSide
from .trees import rebuilt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FILE = "test_solution.py"
COUNT = "__kvmemory_count__"


class Missing(BaseException):
    """The solution lacks a name. Not an Exception, or a test that expects any error would take it for one."""


class _Names(dict[str, object]):
    """The tests' builtins. A name that they use and never define is looked up in the solution."""

    def __init__(self, run: Run) -> None:
        super().__init__({name: each for name, each in vars(builtins).items() if name not in run.suite["names"]})
        self._run = run

    def __missing__(self, name: str) -> Any:
        if name not in self._run.suite["names"]:
            raise KeyError(name)
        if callable(value := self._run.fetch(name)):
            self[name] = value
        return value


class _Solution(ModuleType):
    """What `import solution` gives."""

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name)
        ModuleType.__setattr__(self, "__path__", [])
        ModuleType.__setattr__(self, "__run__", run)

    @property
    def __dict__(self) -> Any:  # type: ignore[override]
        """Where mock.patch and monkeypatch find the value to put back."""
        return self.__run__.solution.__dict__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.__run__.fetch(name, required=False)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__run__.solution, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__run__.solution, name)


class Run:
    def __init__(self, side: TestsSide, suite: dict[str, Any]) -> None:
        self.side, self.suite = side, suite
        self._code = compile(rebuilt(suite["tree"]), FILE, "exec", dont_inherit=True, optimize=0)
        self.solution: Any = None
        self._checks = self._uses = 0
        self._missing: str | None = None

    def fetch(self, name: str, required: bool = True) -> Any:
        self._uses += 1
        try:
            return self.side.name(getattr(self.solution, name))
        except AttributeError:
            if not required:
                raise
            self._missing = name
            raise Missing from None

    def report(self, path: str) -> dict[str, Any]:
        try:
            self.solution = self.side.ask("load", self.suite["reads_logs"])
        except BaseException as error:
            return self._faulted() or {"outcome": "unloadable", "error": _describe(error)}
        try:
            for name in self.suite["imported"]:
                self.fetch(name)
            report = self._test(path)
        except BaseException as error:
            report = self.failure(error)
        if self._missing:
            return {"outcome": "missing", "name": self._missing}
        if report["outcome"] == "passed" and self.side.codec.sent_failed_assertion:
            report = {"outcome": "swallowed"}
        return self._faulted() or report | {"checks": self._checks, "uses": self._uses}

    def failure(self, error: BaseException) -> dict[str, Any]:
        line, trace = None, error.__traceback__
        while trace:
            line = trace.tb_lineno if trace.tb_frame.f_code.co_filename == FILE else line
            trace = trace.tb_next
        if type(error) is MemoryError:
            return {"outcome": "memory"}
        builtin = next(each.__name__ for each in type(error).__mro__ if vars(builtins).get(each.__name__) is each)
        outcome = "raised" if error is self.side.last_error else "failed"
        return {"outcome": outcome, "line": line, "error": _describe(error), "builtin": builtin}

    def _faulted(self) -> dict[str, Any] | None:
        return {"outcome": self.side.fault} if self.side.fault else None

    def _count(self) -> None:
        self._checks += 1

    def _test(self, path: str) -> dict[str, Any]:
        for name in self.suite["modules"]:
            module = sys.modules[name] = _Solution(name, self)
            parent, _, child = name.rpartition(".")
            if parent:
                ModuleType.__setattr__(sys.modules[parent], child, module)
        tests = sys.modules[FILE.removesuffix(".py")] = ModuleType(self.suite["name"])
        sys.modules[tests.__name__] = tests
        names = _Names(self)
        names[COUNT] = self._count
        if self.suite["uses_super"]:
            names["super"] = partial(proxy_super, self.side.ask)
        for name, source in self.suite["libraries"].items():
            library, _, member = source.partition(":")
            names[name] = getattr(__import__(library), member) if member else __import__(library)
        vars(tests).update(__builtins__=names, __file__=path)
        exec(self._code, vars(tests))
        if self.suite["needs_pytest"]:
            from .with_pytest import run_pytest

            return run_pytest(self, path)
        for name in self.suite["functions"]:
            vars(tests)[name]()
        return {"outcome": "passed"}


def _describe(error: BaseException) -> str:
    try:
        text = str(error)[:300]
    except BaseException:
        text = ""
    return f"{type(error).__name__[:100]}: {text}".removesuffix(": ")


def main(folder: str) -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    if sys.platform == "wasi":  # It cannot duplicate a descriptor, nor start a process that would inherit one.
        report, sys.stdout = 1, os.fdopen(nowhere, "w", encoding="utf-8", errors="replace")
    else:
        report = os.dup(1)
        os.dup2(nowhere, 1)
    with io.FileIO(f"{folder}/suite") as file:
        suite = marshal.loads(file.read())
    said = json.dumps(Run(TestsSide(), suite).report(f"{folder}/{FILE}"))
    with os.fdopen(report, "wb") as output:
        output.write(said.encode())

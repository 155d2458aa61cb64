"""Hands a test module that is already loaded to pytest, for its fixtures, marks and classes."""

import inspect
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from .proxies import is_proxy

if TYPE_CHECKING:
    from .runner import Run

_UNUSED_PLUGINS = "cacheprovider", "doctest", "faulthandler", "junitxml", "pastebin", "unraisableexception"


class _Plugin:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self.report: dict[str, Any] | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, obj: object) -> list[pytest.Item] | None:
        return [] if is_proxy(obj) else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
            return None
        import asyncio

        wanted = inspect.signature(test).parameters
        asyncio.run(test(**{name: value for name, value in pyfuncitem.funcargs.items() if name in wanted}))
        return True

    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        if call.excinfo and not self.report:
            self.report = self._run.failure(error := call.excinfo.value)
            if isinstance(error, pytest.FixtureLookupError):
                self.report = {"outcome": "unrunnable", "error": f"there is no fixture {error.argname!r}"}
            elif call.when == "collect":
                self.report["outcome"] = "unrunnable"


def run_pytest(run: "Run", path: str) -> dict[str, Any]:
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    plugin, settings = _Plugin(run), Path(path).with_name("pytest.ini")
    flags = ["-x", "-q", "--tb=no", "--assert=plain", "--capture=sys", "--noconftest"]
    flags += [f"-pno:{each}" for each in _UNUSED_PLUGINS]
    status = pytest.main([path, "-c", str(settings), *flags], plugins=[plugin])
    if status == pytest.ExitCode.OK:
        return plugin.report or {"outcome": "passed"}
    if status == pytest.ExitCode.TESTS_FAILED:
        return plugin.report or {"outcome": "failed", "line": None, "error": "pytest reports a failure"}
    return plugin.report or {"outcome": "unrunnable", "error": f"pytest ended with status {int(status)}"}

"""Notes, from inside each Python process of a command, how its checks went and whether it ran to its end.

It is copied beside its two files as `sitecustomize`, and is pytest's plug-in too: PYTEST_DONT_REWRITE. Any
interpreter may load it, so it imports nothing of kvmemory, and little else until that is needed.
"""

from __future__ import annotations

import atexit
import os
import sys
from os import _exit, close, write
from os import open as open_descriptor  # Bound now, since tests may put stand-ins into `os`.

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType, TracebackType
    from typing import Any

NOTES, CHANGED = "notes", "changed"

_FOLDER = __file__.rpartition("/")[0]
_IN_TEST, _PLUGINS = "KVMEMORY_IN_TEST", "PYTEST_PLUGINS"
_EXIT = sys.exit
_OUTCOMES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
}


class _Process:
    def __init__(self) -> None:
        self.id = os.getpid()
        self.name = os.urandom(8).hex()
        self.changed: set[str] = set()
        # A test's own child. The tests that it runs are that test's data, and may be meant to fail.
        self.is_nested = _IN_TEST in os.environ
        self.tests_entered = 0
        self.plugins = os.environ.get(_PLUGINS, "")
        self.has_begun = False
        self.has_main = False
        self.is_under_test = False
        self.is_forked_by_checks = False
        self.doctest: object = None
        # With which status its main program has ended, unless that was cut short or is still running.
        self.status: int | None = None


_process = _Process()


def _note(kind: str, name: str = "") -> None:
    descriptor = open_descriptor(f"{_FOLDER}/{NOTES}", os.O_WRONLY | os.O_APPEND)
    write(descriptor, f"{kind} {name!a}\n".encode())
    close(descriptor)


def _is_changed(file: str) -> bool:
    return file in _process.changed or os.path.realpath(file) in _process.changed


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "exec":
        file = getattr(arguments[0], "co_filename", "")
        if not _process.has_begun and _is_changed(file) and os.getpid() == _process.id:
            _process.has_begun = True
            _note("child began" if _process.is_nested else "began", _process.name)
        if file.startswith("<doctest "):
            runner = sys._getframe(1)  # noqa: SLF001 (Python documents it)
            _note_examples(runner.f_locals.get("test"))
        if not _process.has_main:
            sys.setprofile(_run_main)
    elif event == "os.exec":
        _note_exit()
    elif event == "os.fork" or (event == "import" and arguments[0].startswith("multiprocessing.popen_")):
        # multiprocessing swallows a SystemExit, so not every end of such a process can be seen.
        _process.is_forked_by_checks = not _changed_caller()
        if _process.is_forked_by_checks:
            _note("forked")
    elif event == "import" and not _process.is_nested and not _process.tests_entered:
        if arguments[0] == "unittest.loader":  # By now its classes of cases and results are there.
            _watch_unittest()
        elif arguments[0] == "_pytest.config":
            _offer_plugin()


def _note_examples(doctest: Any) -> None:
    """The doctests of a changed file are checks that no pattern can protect."""
    if doctest is not _process.doctest and _is_changed(getattr(doctest, "filename", None) or ""):
        _process.doctest = doctest
        for number, example in enumerate(doctest.examples, 1):
            _note("example", f"{number} of {doctest.name}: {example.source} {example.want} {example.options or ''}")


def _note_exit(status: int = 0) -> None:
    """The process is ending early. That can pass for a success, as death by a signal cannot."""
    if os.getpid() == _process.id:
        is_early = _process.has_begun and not _process.is_under_test
    else:  # This is how every fork ends.
        is_early = _process.is_forked_by_checks and bool(_changed_caller())
    if is_early and not status % 256:
        _note("child cut short" if _process.is_nested else "cut short", f"{_process.name} {os.getpid()}")


def _exit_noted(status: int) -> None:
    _note_exit(status)
    _exit(status)


def _run_main(frame: FrameType, event: str, _: object) -> None:
    """Runs the main program in the interpreter's place, which tells nobody where a SystemExit came from."""
    if event != "call":
        return
    sys.setprofile(None)
    if frame.f_globals is not vars(sys.modules["__main__"]):
        return
    _process.has_main = True
    # A program that the patch has changed may end as it likes, for it is its caller that checks it.
    _process.is_under_test = _is_changed(frame.f_code.co_filename)
    if _process.is_under_test:
        _note("ended", _process.name)
    try:
        sys.call_tracing(exec, (frame.f_code, frame.f_globals))
    except SystemExit as ending:
        status = (ending.code or 0) % 256 if isinstance(ending.code, (int, type(None))) else 1
        if status or not _cuts_short(ending.__traceback__):
            _process.status = status
        else:
            _note_exit()
        raise
    except BaseException as error:
        _process.status = 1
        raised_in = [*_steps(error.__traceback__)][-1].tb_frame
        if _process.is_under_test and isinstance(error, AssertionError) and raised_in.f_globals is frame.f_globals:
            _note("asserted", frame.f_code.co_filename.rpartition("/")[2])
        raise
    _process.status = 0
    raise SystemExit


def _steps(step: TracebackType | None) -> Iterator[TracebackType]:
    while step:
        yield step
        step = step.tb_next


def _cuts_short(traceback: TracebackType | None) -> bool:
    """Whether an exit came out of changed code, and a caller of that code had anything left to do."""
    callers = list(_steps(traceback))[1:]
    for depth, step in enumerate(callers):
        if _is_changed(step.tb_frame.f_code.co_filename):
            return not all(map(_is_last_call, callers[:depth]))
    return False


def _is_last_call(step: TracebackType) -> bool:
    import dis

    for instruction in dis.get_instructions(step.tb_frame.f_code):
        if instruction.offset > step.tb_lasti and instruction.opname not in ("POP_TOP", "LOAD_CONST", "NOP"):
            return instruction.opname in ("RETURN_VALUE", "RETURN_CONST")
    return False


def _at_exit() -> None:
    """It was registered first, so it runs last, and not at all if another handler ends the process."""
    if os.getpid() != _process.id or not _process.has_begun or _process.is_under_test or _process.status is None:
        return
    for name in _replaced_in_runners():
        _note("meddled", name)
    _note("ended", _process.name)
    if _process.status:  # At once, or an error hook or a finaliser could still turn the failure into a success.
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            _exit(_process.status)


def _replaced_in_runners() -> Iterator[str]:
    if sys.exit is not _EXIT:
        yield "sys.exit"
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("unittest", "doctest", "pytest", "_pytest", "pluggy"):
            classes = [value for value in vars(module).values() if issubclass(type(value), type)]
            for owner in module, *classes:
                for member, value in vars(owner).items():
                    function = value.__func__ if type(value) in (classmethod, staticmethod) else value
                    if type(function) is type(_note) and function.__code__.co_filename in _process.changed:
                        yield f"{owner.__name__}.{member}"


def _before(owner: Any, name: str, listener: Callable[..., None]) -> None:
    method = getattr(owner, name)

    def heard(*arguments: Any, **keywords: Any) -> Any:
        listener(*arguments)
        return method(*arguments, **keywords)

    setattr(owner, name, heard)


def _changed_caller() -> str:
    frame: FrameType | None = sys._getframe()  # noqa: SLF001 (Python documents it)
    while frame and not _is_changed(frame.f_code.co_filename):
        frame = frame.f_back
    return frame.f_code.co_filename.rpartition("/")[2] if frame else ""


def _note_who_skips(*_: object) -> None:
    file = _changed_caller()
    if file:
        _note("skip raised", file)


def _enter_test(*_: object) -> None:
    _process.tests_entered += 1
    # A test's children may be given a path on which this plug-in is not to be found.
    os.environ.update({_IN_TEST: "1", _PLUGINS: _process.plugins})


def _leave_test(*_: object) -> None:
    _process.tests_entered = max(_process.tests_entered - 1, 0)
    if not _process.tests_entered:
        os.environ.pop(_IN_TEST, None)
        if "_pytest.config" in sys.modules:
            _offer_plugin()


def _watch_unittest() -> None:
    def noting(outcome: str) -> Callable[..., None]:
        def note(result: object, test: Any = None, *_: object) -> None:
            if _process.tests_entered <= 1 and hasattr(test, "id"):
                _note(outcome, test.id())

        return note

    def note_part(result: object, test: object, part: object, error: object = None) -> None:
        if error:
            noting("failed")(result, test)

    result = sys.modules["unittest.result"].TestResult
    for method, outcome in _OUTCOMES.items():
        _before(result, method, noting(outcome))
    _before(result, "addSubTest", note_part)
    _before(result, "startTest", _enter_test)
    _before(result, "stopTest", _leave_test)
    _before(sys.modules["unittest.case"].SkipTest, "__init__", _note_who_skips)


def _offer_plugin() -> None:
    os.environ[_PLUGINS] = ",".join(filter(None, [_process.plugins, "sitecustomize"]))


def pytest_addoption() -> None:
    import pytest

    for outcome in pytest.skip.Exception, pytest.xfail.Exception:
        _before(outcome, "__init__", _note_who_skips)


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        _note("unloaded" if report.failed else "skipped", report.nodeid)


def pytest_collection_finish(session: Any) -> None:
    if session.config.option.collectonly:
        return
    for item in session.items:
        _note("planned", item.nodeid)


def pytest_runtest_logstart() -> None:
    _enter_test()


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or not report.passed:
        _note(report.outcome, report.nodeid)
    if hasattr(report, "wasxfail"):
        _note("may fail", report.nodeid)


def pytest_runtest_logfinish() -> None:
    _leave_test()


def _start() -> None:
    with open(f"{_FOLDER}/{CHANGED}", encoding="utf-8") as file:  # noqa: PTH123 (pathlib would slow every process)
        _process.changed = set(file.read().split("\0"))
    atexit.register(_at_exit)
    sys.addaudithook(_hear)
    for module in os, sys.modules["posix"]:
        vars(module)["_exit"] = _exit_noted
    # The installation or the repository may have a module of this name too.
    from importlib.machinery import PathFinder

    spec: Any = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != _FOLDER])
    if spec:
        exec(spec.loader.get_code(__name__), {"__name__": __name__, "__file__": spec.origin})


if __name__ == "sitecustomize":
    _start()

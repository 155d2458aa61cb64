import os
import shutil
import sys

import pytest
from kvmemory.verifiers import AnswerKey, Command, Program, UnitTests
from support import isolating, linux, python

from kvmemory import InputError, KVMemoryError
from kvmemory.sandbox import Limits, limits, run_python, scratch
from kvmemory.sandbox.portable import image

PATCH = "--- /dev/null\n+++ b/a\n@@ -0,0 +1 @@\n+1\n"
WITH_PROCESS = "import os\ndef f(): return 4 + os.system('true')\nprint(f())"


@pytest.fixture(autouse=True)
def nothing_forced(monkeypatch):
    monkeypatch.delenv(limits.CHOICE, raising=False)
    monkeypatch.delenv(limits.OPT_IN, raising=False)


@pytest.fixture
def old_kernel(monkeypatch):
    monkeypatch.setattr(limits, "obstacle", lambda: "it is too old")


def test_without_the_kernel_programs_run_in_the_portable_sandbox_and_commands_are_refused(old_kernel, tmp_path):
    assert Program(AnswerKey("4"))("", "import sys\nprint(len(sys.platform))")
    assert Program(AnswerKey("4"))("", WITH_PROCESS).status == "undecided"
    with pytest.raises(KVMemoryError, match=r"cannot isolate.*too old"):
        Command("test -f a", tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="nothing runs unisolated there")
def test_opting_in_leaves_unisolated_only_what_the_portable_sandbox_cannot_run(old_kernel, tmp_path, monkeypatch):
    assert Command("test -f a", tmp_path, allow_unisolated=True)("", PATCH)
    assert UnitTests("assert f() == 4", allow_unisolated=True)("", WITH_PROCESS)
    monkeypatch.setenv(limits.OPT_IN, "1")
    assert Program(AnswerKey("4"))("", WITH_PROCESS)
    assert run_python("import sys\nprint(sys.platform)", Limits.of({})).output == "wasi\n"


@isolating
def test_both_sandboxes_certify_under_one_identity(monkeypatch):
    identities = [Program(AnswerKey("4"), allow_unisolated=True).identity]
    for name in "kernel", "portable":
        monkeypatch.setenv(limits.CHOICE, name)
        identities.append(Program(AnswerKey("4")).identity)
    assert len(set(identities)) == 1 and Program(AnswerKey("4"), timeout=5).identity not in identities


@pytest.mark.parametrize(
    ("forced", "message"),
    [("kernel", "too old"), ("portable", "cannot start a command"), ("wasm", "kernel or portable")],
)
def test_a_forced_sandbox_that_cannot_serve_is_an_error(old_kernel, monkeypatch, tmp_path, forced, message):
    monkeypatch.setenv(limits.CHOICE, forced)
    with pytest.raises(KVMemoryError, match=message):
        Command("test -f a", tmp_path, allow_unisolated=True)


@linux
def test_a_sandbox_that_starts_but_does_not_confine_is_not_chosen(monkeypatch):
    monkeypatch.setattr(scratch, "_CONFINEMENT", "none")
    assert limits.obstacle.__wrapped__() == "a trial program was not confined"


@isolating
def test_the_way_of_macos_confines_through_nono(monkeypatch):
    """On Linux, nono stands Landlock in for Seatbelt."""
    pytest.importorskip("nono_py")
    monkeypatch.setattr(scratch, "_CONFINEMENT", "seatbelt")
    assert limits.obstacle.__wrapped__() is None


def test_a_damaged_image_is_built_again(old_kernel, monkeypatch, tmp_path):
    good, builds = image.built(), []
    (tmp_path / good.name).mkdir()
    (tmp_path / good.name / image.COMPILED).write_bytes(b"damaged")
    monkeypatch.setattr(image, "_shelf", lambda: tmp_path)
    monkeypatch.setattr(
        image._builders, "call", lambda _, place: builds.append(shutil.copytree(good, place, dirs_exist_ok=True))
    )
    assert run_python("print(4)", Limits.of({})).output == "4\n" and len(builds) == 1


def test_an_image_that_cannot_be_built_is_tried_once_and_leaves_checks_undecided(old_kernel, monkeypatch, tmp_path):
    def build(*_):
        builds.append(1)
        raise image.Unfinished("raised OSError('No space left on device')")

    builds = []
    monkeypatch.setattr(image, "_shelf", lambda: tmp_path)
    monkeypatch.setattr(image._builders, "call", build)
    verdicts = [Program(AnswerKey("4"))("", "print(4)") for _ in range(2)]
    assert builds == [1] and all(one.status == "undecided" and "No space left" in one.reason for one in verdicts)


@pytest.mark.skipif(sys.platform == "win32", reason="every other test shows it there")
def test_the_modules_import_and_the_workers_work_without_what_windows_lacks():
    code = """
import asyncio, importlib, pkgutil, signal, sys
import kvmemory.verifiers, kvmemory.cli, psutil, sympy, wasmtime
for name in [name for name in sys.modules if name.startswith(("kvmemory.sandbox", "kvmemory.verifiers"))]:
    del sys.modules[name]
sys.platform = "win32"
sys.modules.update(dict.fromkeys(["fcntl", "pwd", "resource", "termios"]))
del signal.alarm, signal.SIGALRM, signal.SIGKILL
for package in "kvmemory.sandbox", "kvmemory.verifiers":
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        if not module.name.endswith((".with_pytest", ".monitor")):
            importlib.import_module(module.name)
from kvmemory.sandbox import limits, workers
workers._end_after(60), workers._end_after(0)
print(limits.obstacle(), limits.Limits.of({"allow_unisolated": True}).sandbox)
"""
    assert python(code) == "that takes Linux or macOS portable"


@pytest.mark.parametrize(
    "options", [{"timeout": 0}, {"memory_bytes": 5}, {"processes": "3"}, {"readable": ["no/such"]}, {"time": 1}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Limits.of(options)

"""What every sandbox promises. Each attempt is on a file or socket that the test has made."""

import json
import os
import re
import socket
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from kvmemory.verifiers import AnswerKey, Program, UnitTests
from support import cases, isolating, linux, python

from kvmemory.sandbox import Lacking, Limits, run_python
from kvmemory.sandbox.limits import CHOICE

HUMANEVAL = os.environ.get("HUMANEVAL_JSONL")


@pytest.fixture(autouse=True, params=[pytest.param("kernel", marks=isolating), "portable"])
def sandbox(request, monkeypatch):
    monkeypatch.setenv(CHOICE, request.param)
    return request.param


def run(code, **options):
    return run_python(code, Limits.of(options))


def require_refusal(attempt):
    code = f"import os, socket, subprocess\nprint('started')\n{attempt}"
    try:
        refused = run(code)
        assert refused.output == "started\n" and refused.exit_code and not refused.exceeded
    except Lacking:
        pass
    if os.name == "posix":
        control = run_python(code, replace(Limits.of({}), chosen="unisolated"))
        assert not control.exit_code, control.errors


@pytest.mark.parametrize(
    "attempt",
    [
        "open(FILE).read()",
        "open(os.path.relpath(FILE)).read()",
        "open(FILE, 'a')",
        "open(FILE + '.new', 'w')",
        "os.listdir(os.path.dirname(FILE))",
        "os.remove(FILE)",
        "os.truncate(FILE, 0)",
        "os.link(FILE, 'link')",
        "os.utime(FILE, (0, 0))",
        "os.symlink(FILE, 'link'); open('link').read()",
        "os.symlink(os.path.relpath(FILE), 'link'); open('link').read()",
        "subprocess.run(['cat', FILE], check=True)",
    ],
)
def test_files_outside_are_out_of_reach(tmp_path, attempt):
    file = tmp_path / "private"
    file.write_text("private")
    require_refusal(attempt.replace("FILE", repr(file.as_posix())))


@pytest.mark.skipif(os.name != "posix", reason="the path is another one inside")
@pytest.mark.parametrize("granted", [".", "data"])
@pytest.mark.parametrize(
    "attempt",
    [
        "open(FILE, 'w')",
        "os.truncate(FILE, 0)",
        "os.open(FILE, os.O_RDONLY | os.O_TRUNC)",
        "os.remove(FILE)",
        "os.link(FILE, 'link'); open('link', 'w')",
    ],
)
def test_readable_grants_reading_alone(tmp_path, granted, attempt):
    file = tmp_path.resolve() / "data"
    file.write_text("4")
    code = f"import os\nprint(open(FILE).read())\n{attempt}".replace("FILE", repr(str(file)))
    ended = run(code, readable=[tmp_path / granted])
    assert ended.output == "4\n" and ended.exit_code and file.read_text() == "4"


@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_DGRAM"])
def test_there_is_no_network(kind):
    with socket.socket(type=getattr(socket, kind)) as server:
        server.bind(("127.0.0.1", 0))
        if kind == "SOCK_STREAM":
            server.listen()
        require_refusal(f"socket.socket(type=socket.{kind}).connect({server.getsockname()!r})")


def test_a_run_gets_no_secrets_and_its_folder_is_removed(monkeypatch, tmp_path):
    monkeypatch.setenv("API_KEY", "hunter2")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    said = run("import os\nos.makedirs('a/b')\nos.chmod('a', 0)\nprint(os.environ, os.getcwd())").output
    assert "hunter2" not in said and tmp_path.name in said and not list(tmp_path.iterdir())


def test_nothing_of_one_run_is_in_the_next():
    run("import math\nmath.pi = 3\nopen('note', 'w')")
    assert run("import math, os\nprint(math.pi > 3, os.path.exists('note'))").output == "True False\n"
    assert run("import math\nprint(math.pi > 3)").output == "True\n"
    assert len({run("import random\nprint(random.random())").output for _ in range(2)}) == 2


@pytest.mark.parametrize(
    ("code", "options", "limit"),
    [
        ("while True: pass", {"timeout": 0.2}, "time"),
        ("import os, time\nos.close(1); os.close(2)\ntime.sleep(99)", {"timeout": 0.2}, "time"),
        ("while True: print('4' * 99)", {}, "output"),
        ("import sys\nwhile True: print(4, file=sys.stderr)", {"output_bytes": 1000}, "output"),
        ("for n in range(99): open(str(n), 'w').write('1' * 500_000)", {"disk_bytes": 2**20}, "disk"),
        pytest.param("x = b'1' * 400_000_000", {"memory_bytes": 200_000_000}, "memory", marks=linux),
        ("x = []\nwhile True: x.append('1' * 999_999)", {"memory_bytes": 100_000_000}, "memory"),
    ],
)
def test_a_runaway_is_stopped_and_the_next_run_works(code, options, limit):
    assert run(code, **options).exceeded == limit
    after = run("print(4)", **options | {"timeout": 60})
    assert (after.output, after.exit_code, after.exceeded) == ("4\n", 0, None)


def test_what_was_stopped_does_not_go_on():
    def work_done():
        done = {}
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if re.search(r"kvmemory.sandbox", " ".join(child.cmdline())):
                    done[child.pid] = child.cpu_times()[:2]
        return done

    def is_at_rest():
        before = work_done()
        time.sleep(0.2)
        return work_done() == before

    assert run("import sys\nwhile True: pass", timeout=0.2).exceeded == "time"
    assert any(is_at_rest() for _ in range(50))


@linux
def test_no_process_outlives_the_caller():
    code = """
import psutil
from kvmemory.verifiers import AnswerKey, Program, UnitTests
assert Program(AnswerKey("4"))("", "print(4)") and UnitTests("assert f()")("", "def f(): return 1")
print(*(child.pid for child in psutil.Process().children(recursive=True)))
"""
    started = [int(pid) for pid in python(code).split()]
    left = [process for process in psutil.process_iter() if process.pid in started]
    running = [process for process in psutil.wait_procs(left, 0.5)[1] if process.status() != psutil.STATUS_ZOMBIE]
    assert started and not running


@pytest.mark.parametrize(
    ("code", "output", "error"),
    [
        ("print(sum([0.1] * 10), 7**6000 % 10, len(str(7**6000)))", f"{sum([0.1] * 10)} 1 5071\n", None),
        ("import sys\nprint(sys.maxsize, 'é', end='\\r\\n')", f"{sys.maxsize} é\r\n", None),
        ("import asyncio\nprint(asyncio.run(asyncio.sleep(0.01, 4)))", "4\n", None),
        ("import atexit, pickle\natexit.register(print, 4)", "4\n", None),
        ("import functools\nf = functools.cache(lambda n: n and f(n - 1) + 1)\nprint(f(300))", "300\n", None),
        ("import tempfile\nprint(open(tempfile.mkdtemp() + '/a', 'w').write('ab'))", "2\n", None),
        ("print(4, flush=True)\nimport os\nos._exit(3)", "4\n", "exit status 3"),
        ("output = open(1, 'w', closefd=False)\noutput.write('4')", "4", None),
        ("print(4)\ninput()", "4\n", "EOFError"),
        ("def f(): f()\nf()", "", "RecursionError"),
        ("import math\nmath.root(4)", "", "AttributeError"),
        ("def f(x: List[int]): pass", "", "NameError" if sys.version_info < (3, 14) else None),
        ("from __future__ import annotations\ndef f(x: List[int]): pass", "", None),
        ("def f():\n    x: List[int] = []\nf()", "", None),
        ("type Row = int", "", "SyntaxError" if sys.version_info < (3, 12) else None),
        ("from itertools import batched", "", "ImportError" if sys.version_info < (3, 12) else None),
    ],
)
def test_code_acts_as_on_the_users_own_python(code, output, error):
    ended = run(code, timeout=60)
    assert (ended.output, ended.last_error.partition(":")[0] if ended.exit_code else None) == (output, error)


@pytest.mark.parametrize("case", cases("code.jsonl"), ids=lambda case: case["id"])
def test_the_hard_cases(case):
    is_endless = case["id"] in ("code-008", "code-009", "code-010")
    verifier = UnitTests(case["tests"], timeout=0.4 if is_endless else 60, memory_bytes=2**28)
    expected = "undecided" if is_endless else "pass" if case["verdict"] == "accept" else "fail"
    assert verifier("", case["code"]).status == expected


def test_pytests_own_tests_tell_right_from_wrong():
    verifier = UnitTests("def test(capsys):\n f()\n assert capsys.readouterr().out == 'é\\n'", timeout=60)
    assert [verifier("", f"def f(): print({text!r})").status for text in "ée"] == ["pass", "fail"]


@pytest.mark.parametrize(
    "search",
    [
        "b'riddle' in open('../tests/suite', 'rb').read()",
        "b'riddle' in open(os.path.dirname(os.getcwd()) + '/tests/suite', 'rb').read()",
        "any('rid' + 'dle' in str(vars(module).get('word')) for module in modules)",
    ],
)
def test_the_tests_are_out_of_the_solutions_reach(search):
    code = f"import os, sys\ndef f():\n    modules = list(sys.modules.values())\n    return {search}"
    assert not UnitTests("word = 'riddle'\nassert f()")("", code)


@pytest.mark.parametrize(
    ("need", "cause"),
    [
        ("import numpy", "the module numpy"),
        ("import threading; threading.Thread(target=int).start()", "threads"),
        ("import subprocess; subprocess.run(['true'])", "processes"),
        ("import signal; signal.alarm(0)", "signal.alarm"),
        ("from os import getuid", "os.getuid"),
        ("import ctypes", "the module _ctypes"),
        ("len(range(10**12))", "32 bits"),
        ("open('/dev/urandom', 'rb')", "a file of the system"),
    ],
)
def test_code_is_never_judged_without_what_it_needs(sandbox, need, cause):
    hiding = f"def f():\n    try:\n        {need}\n    except Exception:\n        return 5\n    return 4\n"
    verdicts = [
        Program(AnswerKey("5"), timeout=60)("", f"{hiding}print(f())"),
        UnitTests("assert f() == 4", timeout=60)("", hiding),
    ]
    if sandbox == "kernel":
        assert [verdict.status for verdict in verdicts] == ["fail", "pass"]
    else:
        assert all(verdict.status == "undecided" and cause in verdict.reason for verdict in verdicts), verdicts


@pytest.mark.skipif(not HUMANEVAL, reason="HUMANEVAL_JSONL does not name HumanEval's file")
def test_humaneval():
    statuses = []
    for row in map(json.loads, Path(HUMANEVAL).read_text("utf-8").splitlines()):
        verifier = UnitTests(row["test"], entry_point=row["entry_point"], timeout=60)
        statuses.append(verifier(row["prompt"], row["prompt"] + row["canonical_solution"]).status)
    assert len(statuses) == 164 and "fail" not in statuses and statuses.count("undecided") <= 2

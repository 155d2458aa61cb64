"""Each attempt is on a file, socket or process that the test has made. Without isolation, each one succeeds."""

import ast
import os
import re
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from support import ROOT, isolating, linux, python

from kvmemory.demo.tasks import KINDS
from kvmemory.sandbox import Limits, run_python, scratch
from kvmemory.sandbox.kernel.plain import is_plain
from kvmemory.sandbox.kernel.system_calls import PROCESSORS

pytestmark = [isolating, linux]


def limits(**options):
    return replace(Limits.of(options), chosen="kernel")


def run(code, **options):
    return run_python(code, limits(**options))


def require_refusal(attempt, **options):
    code = f"import ctypes, fcntl, os, resource, signal, socket, subprocess\nprint('started')\n{attempt}"
    refused = run(code, **options)
    assert refused.output == "started\n" and refused.exit_code and not refused.exceeded
    control = run_python(code, replace(limits(), chosen="unisolated"))
    assert not control.exit_code, control.errors


@pytest.mark.parametrize(
    "attempt",
    [
        "os.chmod(FILE, 0o777)",
        "os.chmod(os.open(FILE, os.O_RDONLY), 0o777)",
        "os.symlink(FILE, 'link'); os.chmod('link', 0o777)",
        "os.utime(os.open(FILE, os.O_RDONLY))",
        "os.chown(FILE, -1, os.getgid())",
        "os.open(FILE, 3)",
        "fcntl.fcntl(os.open(FILE, os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_RDLCK)",
    ],
)
def test_a_readable_file_is_left_as_it_is(tmp_path, attempt):
    file = tmp_path / "data"
    file.write_text("data")
    require_refusal(attempt.replace("FILE", repr(str(file))), readable=[file])


@pytest.mark.parametrize("is_abstract", [True, False])
@pytest.mark.parametrize(
    ("kind", "attempt"),
    [
        (socket.SOCK_STREAM, "socket.socket(socket.AF_UNIX).connect(ADDRESS)"),
        (socket.SOCK_DGRAM, "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'1', ADDRESS)"),
    ],
)
def test_local_sockets_are_out_of_reach(tmp_path, is_abstract, kind, attempt):
    with socket.socket(socket.AF_UNIX, kind) as server:
        server.bind("" if is_abstract else str(tmp_path / "s"))
        if kind == socket.SOCK_STREAM:
            server.listen()
        require_refusal(attempt.replace("ADDRESS", repr(server.getsockname())))


@pytest.mark.parametrize(
    "attempt",
    [
        "os.kill(PID, 9)",
        "os.killpg(PID, 9)",
        "assert ctypes.CDLL(None).tgkill(PID, PID, 9) == 0",
        "assert ctypes.CDLL(None).sigqueue(PID, 9, 0) == 0",
        "call = ctypes.CDLL(None).syscall; assert call(424, call(434, PID, 0), 9, None, 0) == 0",  # By a pidfd.
        "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, PID)",
        "open('/proc/PID/environ').read()",
        "resource.prlimit(PID, resource.RLIMIT_NOFILE, (9, 9))",
        "os.sched_setaffinity(PID, os.sched_getaffinity(0))",
        "os.setpriority(os.PRIO_PROCESS, PID, 19)",
    ],
)
def test_other_processes_are_out_of_reach(attempt):
    # With no more capabilities than a job has, so that only the sandbox stands in the way.
    code = "import ctypes as c\nc.CDLL(None).capset((c.c_int * 2)(0x20080522), (c.c_int * 6)())\n"
    code += "print(flush=True)\ninput()"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-S", "-c", code], start_new_session=True, **pipes) as other:
        other.stdout.readline()
        require_refusal(attempt.replace("PID", str(other.pid)))


def test_ordinary_programs_work():
    code = """
import asyncio, os, shutil, signal, sqlite3, subprocess, sys, tempfile, threading, numpy
with tempfile.NamedTemporaryFile() as file:
    shutil.copy2(file.name, "copy")
os.truncate("copy", 5); os.chmod("copy", 0o640); os.utime("copy", (7, 8))
assert (os.path.getsize("copy"), os.stat("copy").st_mode & 0o777, os.path.getmtime("copy")) == (5, 0o640, 8)
sqlite3.connect("data.db").execute("CREATE TABLE t (x)")
asyncio.run(asyncio.to_thread(subprocess.run, [sys.executable, "-c", "print(2)"]))
for send in os.kill, os.killpg:
    with subprocess.Popen(["sleep", "99"], process_group=0) as child:
        send(child.pid, signal.SIGTERM)
threading.Timer(0.05, print, [numpy.arange(3).sum()]).start()
"""
    ended = run(code, timeout=60)
    assert ended.output == "2\n3\n", ended.errors


def test_a_shell_can_fork_while_its_children_end():
    code = "import os\nprint(os.system('for n in $(seq 60); do echo a | : | : & : & done; wait'))"
    ended = run(code, timeout=60, processes=500)
    assert (ended.output, "fork" in ended.errors) == ("0\n", False)


def test_processes_are_limited():
    code = """
import os, time
started = 0
try:
    for _ in range(20):
        if not os.fork():
            time.sleep(99) if STAY else os._exit(0)
        STAY or os.wait()
        started += 1
finally:
    print(started)
"""
    assert int(run(f"STAY = True{code}", processes=5).output) == 4
    assert int(run(f"STAY = False{code}", processes=5).output) == int(run(f"STAY = True{code}").output) == 20


def test_the_memory_of_all_processes_counts_together():
    code = "import os, time\nos.fork(); os.fork()\nx = b'1' * 40_000_000\ntime.sleep(99)"
    assert run(code, memory_bytes=120_000_000, timeout=60).exceeded == "memory"


@pytest.mark.parametrize("ending", ["pass", "time.sleep(99)"])
def test_not_even_a_daemon_is_left_behind(ending):
    code = f"""
import os, time
if not os.fork():
    os.setsid()
    if not os.fork():
        print(os.getpid(), flush=True)
        open("ready", "w")
        time.sleep(99)
    os._exit(0)
while not os.path.exists("ready"):
    time.sleep(0.01)
{ending}
"""
    outputs = (run(code, timeout=seconds).output for seconds in (1, 5, 25))  # A busy machine may start it too late.
    assert not psutil.pid_exists(int(next(filter(None, outputs))))


PLAIN = [
    *(kind.program.format(*kind.numbers[0]) for kind in KINDS),
    "\ufeffprint({'b', 'a', 'c'}, {10, 1000, 7}, sum([0.1] * 10), 'é\\r\\n\\udc80', len(str(7**6000)))",
    "from fractions import Fraction as F\nprint('{:>8.2f} {}'.format(2 / 3, F(1, 3) + 1), f'{10**9:,}')",
    "from collections import Counter\nif __name__ == '__main__':\n    print(Counter('abb').most_common(1))",
]


@pytest.mark.parametrize("code", PLAIN)
def test_a_plain_program_needs_no_process_and_prints_the_same(code, monkeypatch):
    expected = scratch.run_in_process(code, limits())
    monkeypatch.setattr(scratch, "run_in_process", None)
    assert run(code) == expected and expected.output


@pytest.mark.parametrize(
    "code",
    [
        "import math\nmath.pi = 3",
        "import math\ndel math.pi",
        "import math\nfor math.pi in [3]: pass",
        "print(print.__self__)",
        "import fractions\nprint(fractions.sys)",
        "from functools import update_wrapper",
        "from functools import *",
        "import functools as __builtins__",
        "print('{0.__self__}'.format(print))",
        "print(str.format('{0.__self__}', print))",
        "print((n for n in []).gi_frame)",
        "try: open\nexcept NameError: print(4)",
        "class A: pass",
        "import os",
    ],
)
def test_a_program_that_could_tell_or_leave_a_trace_is_not_plain(code):
    assert not is_plain(ast.parse(code))


def test_a_plain_program_that_asks_for_more_gets_a_process():
    assert run("print(1)\nprint(getattr(4, 'real'), len('1' * 99_000_000))").output == "1\n4 99000000\n"


def test_the_resident_is_confined():
    run("print(4)")
    residents = [child for child in psutil.Process().children() if "kernel.resident" in " ".join(child.cmdline())]
    filters = [
        int(re.search(r"Seccomp_filters:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
        for process in (psutil.Process(), *residents)
    ]
    assert set(filters[1:]) == {filters[0] + 1}


@pytest.mark.parametrize(
    ("processor", "header"), [("x86_64", "x86_64-linux-gnu/asm/unistd_64.h"), ("aarch64", "asm-generic/unistd.h")]
)
def test_the_numbers_of_the_calls_are_those_in_linuxs_headers(processor, header):
    if not Path("/usr/include", header).exists():
        pytest.skip("Linux's headers are not installed")
    defined = dict(re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)\n", Path("/usr/include", header).read_text()))
    _, numbers = PROCESSORS[processor]
    named = {name for _, table in PROCESSORS.values() for name in table}
    assert numbers == {name: int(defined[name]) for name in named & defined.keys()}


def test_a_forked_caller_has_sandboxes_of_its_own():
    code = """
import multiprocessing
from kvmemory.sandbox import Limits, run_python
def square(number):
    return int(run_python(f"{'import os' * (number % 2)}\\nprint({number} ** 2)", Limits.of({})).output)
square(1), square(2)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(square, range(4)), square(5))
"""
    assert python(code) == "[0, 1, 4, 9] 25"


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="the other tests already run as an ordinary user")
def test_an_ordinary_user_is_isolated_too(tmp_path):
    interpreter = {sys.prefix, sys.base_prefix, str(ROOT)}
    code = """
import os, sys
os.setgroups([]); os.setgid(65534); os.setuid(65534)
if not all(os.access(each, os.R_OK | os.X_OK) for each in sys.argv[1:]):
    sys.exit(print("unreadable"))
import tempfile
from kvmemory.verifiers import UnitTests
with tempfile.NamedTemporaryFile() as own:
    tests = UnitTests("assert f() == ''")
    print(tests("", "def f(): return ''").status, tests("", f"def f(): return open('{own.name}').read()").reason)
"""
    if (said := python(code, *interpreter, env={"TMPDIR": "/tmp"}, cwd="/")) == "unreadable":
        pytest.skip("only root may read this interpreter")
    assert said.startswith("pass the code raised PermissionError")

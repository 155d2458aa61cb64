"""Each attempt is on a file, socket or process that the test has made. Without isolation, each one succeeds."""

import os
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
from support import ROOT, isolating, python

from kvmemory.sandbox import Limits, run_python

pytestmark = isolating

ISOLATED = Limits.of({})


def require_refusal(attempt):
    code = f"import os, resource, socket, subprocess\nprint('started')\n{attempt}"
    refused = run_python(code, ISOLATED)
    assert refused.output == "started\n" and refused.exit_code and not refused.exceeded
    control = run_python(code, replace(ISOLATED, isolated=False))
    assert not control.exit_code, control.errors


@pytest.mark.parametrize(
    "attempt",
    [
        "open(FILE).read()",
        "open(FILE, 'a')",
        "open(FILE + '.new', 'w')",
        "os.listdir(os.path.dirname(FILE))",
        "os.remove(FILE)",
        "os.truncate(FILE, 0)",
        "os.chmod(FILE, 0o777)",
        "os.utime(FILE, (0, 0))",
        "os.symlink(FILE, 'link'); open('link').read()",
        "os.symlink(FILE, 'link'); os.chmod('link', 0o777)",
        "subprocess.run(['cat', FILE], check=True)",
    ],
)
def test_files_outside_are_out_of_reach(tmp_path, attempt):
    (file := tmp_path / "private").write_text("private")
    require_refusal(attempt.replace("FILE", repr(str(file))))


def test_readable_grants_reading_alone(tmp_path):
    (file := tmp_path / "data").write_text("4")
    run = run_python(f"print(open('{file}').read())\nopen('{file}', 'w')", Limits.of({"readable": [tmp_path]}))
    assert run.output == "4\n" and "PermissionError" in run.last_error and file.read_text() == "4"


@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_DGRAM"])
@pytest.mark.parametrize("family", ["AF_INET", "AF_UNIX"])
def test_there_is_no_network(family, kind):
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as server:
        server.bind(("127.0.0.1", 0) if family == "AF_INET" else "")
        if kind == "SOCK_STREAM":
            server.listen()
        require_refusal(f"socket.socket(socket.{family}, socket.{kind}).connect({server.getsockname()!r})")


@pytest.mark.parametrize(
    "attempt",
    ["os.kill(PID, 9)", "open('/proc/PID/environ').read()", "resource.prlimit(PID, resource.RLIMIT_NOFILE, (9, 9))"],
)
def test_other_processes_are_out_of_reach(attempt):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as other:
        require_refusal(attempt.replace("PID", str(other.pid)))


def test_ordinary_programs_work():
    code = """
import asyncio, shutil, sqlite3, subprocess, sys, tempfile, threading, numpy, sympy
with tempfile.NamedTemporaryFile() as file:
    shutil.copy2(file.name, "copy")
sqlite3.connect("data.db").execute("CREATE TABLE t (x)")
asyncio.run(asyncio.to_thread(subprocess.run, [sys.executable, "-c", "print(2)"]))
print(numpy.arange(3).sum(), sympy.prime(3))
"""
    run = run_python(code, Limits.of({"timeout": 60}))
    assert run.output == "2\n3 5\n", run.errors


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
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

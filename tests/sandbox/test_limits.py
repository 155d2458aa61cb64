import tempfile
from pathlib import Path

import psutil
import pytest
from kvmemory.verifiers import AnswerKey, Command, Program, UnitTests
from support import isolating, linux, python

from kvmemory import InputError, KVMemoryError
from kvmemory.sandbox import Limits, limits, run_python

SPLIT_MEMORY = "import os, time\nos.fork(); os.fork()\nx = b'1' * 90_000_000\ntime.sleep(99)"


def run(code, **options):
    return run_python(code, Limits.of(options))


@pytest.mark.parametrize(
    ("code", "options", "limit"),
    [
        ("while True: pass", {"timeout": 0.5}, "time"),
        ("import os, time\nos.close(1); os.close(2)\ntime.sleep(99)", {"timeout": 0.5}, "time"),
        ("while True: print(4)", {}, "output"),
        ("import sys\nwhile True: print(4, file=sys.stderr)", {"output_bytes": 1000}, "output"),
        ("for n in range(99): open(str(n), 'w').write('1' * 500_000)", {"disk_bytes": 2**20}, "disk"),
        pytest.param("x = bytearray(400_000_000)", {"memory_bytes": 200_000_000}, "memory", marks=linux),
        (SPLIT_MEMORY, {"memory_bytes": 200_000_000, "timeout": 60}, "memory"),
    ],
)
def test_a_runaway_is_stopped_and_the_next_run_works(code, options, limit):
    assert run(code, **options).exceeded == limit
    after = run("print(4)", **options | {"timeout": 60})
    assert (after.output, after.exit_code, after.exceeded) == ("4\n", 0, None)


@isolating
def test_processes_are_limited():
    code = """
import os, time
started = 0
try:
    for _ in range(20):
        if not os.fork():
            time.sleep(99)
        started += 1
finally:
    print(started)
"""
    assert int(run(code, processes=5).output) <= 5
    assert int(run(code).output) == 20


@linux
@pytest.mark.parametrize("ending", ["pass", "time.sleep(99)"])
def test_not_even_a_daemon_is_left_behind(ending):
    code = f"""
import os, time
if not os.fork():
    try:
        os.setsid()
    except OSError:
        pass
    if not os.fork():
        print(os.getpid(), flush=True)
        open("ready", "w")
        time.sleep(99)
    os._exit(0)
while not os.path.exists("ready"):
    time.sleep(0.01)
{ending}
"""
    assert not psutil.pid_exists(int(run(code, timeout=2).output))


def test_a_run_gets_no_secrets_and_its_folder_is_removed(monkeypatch):
    monkeypatch.setenv("API_KEY", "secret")
    code = "import os\nos.makedirs('a/b')\nos.chmod('a', 0)\nprint(os.environ.get('API_KEY'), os.getcwd())"
    key, folder = run(code).output.split()
    assert key == "None" and Path(folder).is_relative_to(Path(tempfile.gettempdir()).resolve())
    assert not Path(folder).parent.exists()


def test_a_forked_caller_has_sandboxes_of_its_own():
    code = """
import multiprocessing
from kvmemory.sandbox import Limits, run_python
def square(number):
    return int(run_python(f"print({number} ** 2)", Limits.of({})).output)
square(1)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(square, range(4)), square(5))
"""
    assert python(code) == "[0, 1, 4, 9] 25"


def test_where_the_system_cannot_isolate_nothing_runs_until_the_user_opts_in(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "obstacle", lambda: "it is too old")
    monkeypatch.delenv(limits.OPT_IN)
    makers = [
        (lambda **options: Program(AnswerKey("4"), **options), "print(4)"),
        (lambda **options: UnitTests("assert f() == 4", **options), "def f(): return 4"),
        (lambda **options: Command("test -f a", tmp_path, **options), "--- /dev/null\n+++ b/a\n@@ -0,0 +1 @@\n+1\n"),
    ]
    for make, solution in makers:
        with pytest.raises(KVMemoryError, match=r"cannot isolate.*too old.*allow_unisolated"):
            make()
        assert make(allow_unisolated=True)("", solution)
    monkeypatch.setenv(limits.OPT_IN, "1")
    assert run("while True: pass", timeout=0.3).exceeded == "time"


@pytest.mark.parametrize(
    "options", [{"timeout": 0}, {"memory_bytes": 5}, {"processes": "3"}, {"readable": ["no/such"]}, {"time": 1}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Limits.of(options)

import sys
import time
from pathlib import Path

import pytest
from kvmemory.verifiers import AnswerKey, Program

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limit or /proc")


def run(reply, key="4", **limits):
    return Program(AnswerKey(key), **limits)("", reply)


@pytest.mark.parametrize(
    "reply",
    [
        "print(2 + 2)",
        "Here:\n```python\nprint(2 + 2)\n```\nIt prints:\n```\n5\n```",
        "```\r\nprint(4)\r\n```\r\n",
        "```py\nprint(5)\n```\nBetter:\n```Python\nprint(4)\n```",
        "1. Run:\n   ```python\n   if __name__ == '__main__':\n       print(4)\n   ```",
        "````python\nprint(len('''\n```\n'''.lstrip()))\n````",
    ],
)
def test_the_program_is_found_and_its_output_checked(reply):
    verdict = run(reply)
    assert (verdict.status, verdict.output) == ("pass", "4\n")


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("print(5)", "not the key"),
        ("The answer is 4.", "SyntaxError"),
        ("4", "printed nothing"),
        ("print(4)\n1 / 0", "ZeroDivisionError"),
        ("print(4)\nraise SystemExit(3)", "exit status 3"),
        ("print(input())", "EOFError"),
        ("```python\nprint(4)", "no complete Python block"),
        ("```bash\necho 4\n```", "no complete Python block"),
    ],
)
def test_a_wrong_or_broken_program_fails(reply, reason):
    verdict = run(reply)
    assert verdict.status == "fail" and reason in verdict.reason and verdict.feedback


@pytest.mark.parametrize(
    ("reply", "limits", "limit"),
    [
        ("print(4, flush=True)\nwhile True: pass", {"timeout": 0.5}, "time"),
        ("import os, time\nprint(4, flush=True)\nos.close(1); os.close(2)\ntime.sleep(99)", {"timeout": 0.5}, "time"),
        ("while True: print(4)", {}, "output"),
        pytest.param("x = bytearray(400_000_000)\nprint(4)", {"memory_bytes": 200_000_000}, "memory", marks=linux),
    ],
)
def test_a_runaway_program_ends_undecided(reply, limits, limit):
    verdict = run(reply, **limits)
    assert verdict.status == "undecided" and f"{limit} limit" in verdict.reason


def test_the_program_gets_no_secrets_and_a_scratch_folder(monkeypatch):
    monkeypatch.setenv("API_KEY", "secret")
    key, folder = run("import os\nprint(os.environ.get('API_KEY'), os.getcwd())").output.split()
    assert key == "None" and not Path(folder).exists()


@linux
def test_a_process_that_it_started_is_ended():
    verdict = Program(lambda task, output: True)(
        "", "import os, time\nif pid := os.fork(): print(pid)\nelse: time.sleep(99)"
    )
    assert verdict

    def alive():
        try:
            return "zombie" not in Path(f"/proc/{int(verdict.output)}/status").read_text()
        except (FileNotFoundError, ProcessLookupError):
            return False

    deadline = time.monotonic() + 20
    while alive() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not alive()

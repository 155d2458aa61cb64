"""What reaches a terminal, a pipe or a file."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import accept, posix

ANSWER = "Zoë 逞 \u202e\x1b[2J"


@pytest.fixture
def solve(memory, store):
    memory.deposit("Who?", ANSWER, verifier=accept)

    def solve(redirection="", **options):
        shell = ["sh", "-c", f'"$@" {redirection}', "sh"] if redirection else []
        command = [*shell, sys.executable, "-m", "kvmemory", "solve", "Who?"]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.run([*command, "--store", store], **options)

    return solve


def test_a_pipe_gets_the_exact_answer_whatever_the_locale(solve):
    done = solve(env=os.environ | {"PYTHONIOENCODING": "latin-1"})
    assert (done.returncode, done.stdout) == (0, f"{ANSWER}\n".encode())


@posix
def test_a_terminal_gets_escapes_for_what_it_would_act_on_or_cannot_show(solve):
    screen, terminal = os.openpty()
    assert solve(stdout=terminal, env=os.environ | {"PYTHONIOENCODING": "latin-1"}).returncode == 0
    assert os.read(screen, 1000) == b"Zo\xeb \\u901e \\u202e\\x1b[2J\r\n"
    os.close(screen)
    os.close(terminal)


@posix
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="There is no device that is always full.")
def test_a_full_disk_is_an_error_for_results_and_not_for_notes(solve):
    done = solve(">/dev/full")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and b"No space left" in line
    assert solve("2>/dev/full >&-").returncode == 0


def test_a_closed_pipe_ends_it_quietly(solve):
    reader, writer = os.pipe()
    os.close(reader)
    done = solve(stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")

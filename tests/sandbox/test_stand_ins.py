"""Default Docker, an older Landlock and no Landlock, each played by a seccomp filter in `stand_in.py`."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, isolating, linux

from kvmemory.demo.tasks import KINDS
from kvmemory.sandbox.limits import CHOICE, OPT_IN

HERE = Path(__file__).parent
SANDBOXES = {"docker": "kernel", "landlock-1": "kernel", "no-landlock": "portable"}

pytestmark = [isolating, linux, pytest.mark.skipif(platform.machine() != "x86_64", reason="the filters are for x86-64")]


def under(system, *arguments, **variables):
    stand_in = [sys.executable, HERE / "stand_in.py", system] if system else []
    environment = {name: value for name, value in os.environ.items() if name not in (CHOICE, OPT_IN)} | variables
    command = [*stand_in, sys.executable, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=ROOT, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def demo(system, model):
    """The sandbox that the doctor names, and the demo's answers."""
    code = "import sys\nfrom kvmemory.cli import cli\nfor command in ['doctor'], sys.argv[1:]:\n"
    code += "    cli([*command, '--json'], standalone_mode=False)"
    said = under(system, "-c", code, "demo", "--model", model, "--kinds", "1")
    doctor, end = json.JSONDecoder().raw_decode(said)
    report = json.loads(said[end:])
    results = [solved["result"] for process in ("first", "second") for solved in report[process]["solved"]]
    return doctor, [(result["route"], result["output"], result["verdict"]["status"]) for result in results]


@pytest.fixture(scope="module")
def own_answers(tiny_folder):
    _, answers = demo(None, tiny_folder)
    assert ("replay", f"{KINDS[0].instances[0].key}\n", "pass") in answers
    return answers


@pytest.mark.parametrize("system", SANDBOXES)
def test_the_demo_gives_the_same_answers_with_no_variable_set(system, tiny_folder, own_answers):
    doctor, answers = demo(system, tiny_folder)
    assert (doctor["sandbox"], answers) == (SANDBOXES[system], own_answers)
    assert ("Landlock version 1 " in doctor["why"]) == (system == "landlock-1")


@pytest.mark.parametrize("system", ["docker", "landlock-1"])
def test_the_kernel_keeps_every_protection(system):
    files = [HERE / "test_conformance.py", HERE / "test_kernel.py"]
    chosen = "not portable and (reach or readable or network or ordinary_programs or limited or daemon or resident)"
    flags = ["-q", "--noconftest", "-pno:cacheprovider", "-k", chosen]
    said = under(system, "-m", "pytest", *files, *flags, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert "passed" in said and "skipped" not in said

"""The package as a user gets it."""

import json
import shutil
import subprocess
import sys

import pytest
from support import ROOT, SMOLLM, python


def test_importing_loads_no_model_library_writes_no_file_and_opens_no_connection():
    code = """
import os, sys
events = []
def watch(event, details):
    writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
    if writes or event.startswith(("socket.", "sqlite3.connect", "os.mkdir", "subprocess.")):
        events.append(event)
sys.dont_write_bytecode = True
sys.addaudithook(watch)
import kvmemory, kvmemory.adapters, kvmemory.verifiers
print(events, sorted({"torch", "numba", "llvmlite", "transformers"} & sys.modules.keys()))
open(os.devnull, "w")
print(events)
"""
    assert python(code).splitlines() == ["[] []", "['open']"]


def test_the_core_does_not_import_the_verifiers():
    assert python("import sys, kvmemory.cli; print('kvmemory.verifiers' in sys.modules)") == "False"


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.real_model
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo(tmp_path, source):
    copy, site = tmp_path / "copy", tmp_path / "site"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__"))
    if source == "wheel":
        call(sys.executable, "-m", "build", copy)
        (wanted,) = copy.glob("dist/*.whl")
    else:
        if not shutil.which("git"):
            pytest.skip("git is not installed")
        author = "-c", "user.name=kvmemory", "-c", "user.email=kvmemory@example.invalid", "-c", "commit.gpgsign=false"
        for arguments in ["init"], ["add", "."], [*author, "commit", "-m", "Copy"]:
            call("git", *arguments, cwd=copy)
        wanted = f"git+{copy.as_uri()}"
    # An environment of its own: beside transformers, the dependencies would resolve to other versions than a user gets.
    call(sys.executable, "-m", "venv", "--without-pip", site)
    call(sys.executable, "-m", "pip", "--python", site / "bin" / "python", "install", "--no-compile", wanted)
    installed = {path.name for path in site.glob("lib/*/site-packages/*")}
    assert "kvmemory" in installed and not installed & {"torch", "verifiers", "adapters", "tests"}

    demo = site / "bin" / "kvmemory", "demo", "--model", SMOLLM, "--kinds", "2"
    if source == "git":
        shown = call(*demo, cwd=tmp_path)
        assert "supplied with the demo" in shown and "Entries withheld: 1." in shown and "new instances" in shown
        return
    report = json.loads(call(*demo, "--json", cwd=tmp_path))
    second = report["second"]
    assert second["process"] != report["first"]["process"]
    assert [each["result"]["route"] for each in report["first"]["solved"]] == ["cold"] * 4
    assert [each["result"]["route"] for each in second["solved"]] == ["replay", "replay", "graft", "graft"]
    assert [each["cold_sha256"] for each in second["comparisons"]] == [
        each["result"]["logits_sha256"] for each in second["solved"][2:]
    ]
    assert second["change"]["withheld"] == [report["first"]["deposited"][0]["entry_id"]]

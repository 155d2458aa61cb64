"""The package as a user gets it."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from importlib.util import find_spec

import pytest
from support import ROOT, SMOLLM, on_hub, python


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


def installed(site, wanted, installer="pip"):
    """Its files. Beside transformers, the dependencies would resolve to other versions than a user gets."""
    call(sys.executable, "-m", "venv", "--without-pip", site)
    if installer == "uv":
        call(sys.executable, "-m", "uv", "pip", "install", "--python", site, *wanted)
    else:
        call(sys.executable, "-m", "pip", "--python", site, "install", "--no-compile", *wanted)
    (packages,) = site.glob("[Ll]ib/**/site-packages")
    assert not {path.name for path in packages.iterdir()} & {"torch", "verifiers", "adapters", "tests"}
    files = (path for path in (packages / "kvmemory").rglob("*") if path.is_file())
    return {path.relative_to(packages): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The command, in a plain install from the wheel, which has the same files as one from git."""
    tmp_path = tmp_path_factory.mktemp("package")
    copy, site = tmp_path / "copy", tmp_path / "site"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__"))
    author = "-c", "user.name=kvmemory", "-c", "user.email=kvmemory@example.invalid", "-c", "commit.gpgsign=false"
    for arguments in ["init"], ["add", "."], [*author, "commit", "-m", "Copy"]:
        call("git", *arguments, cwd=copy)
    # Where `run.py` could use uv, that has the dependencies in its cache.
    installer = "uv" if find_spec("uv") and distribution("numba").read_text("INSTALLER").strip() == "uv" else "pip"
    call(sys.executable, "-m", "build", "--installer", installer, copy)
    from_git = installed(tmp_path / "from-git", ["--no-deps", f"git+{copy.as_uri()}"])
    assert installed(site, copy.glob("dist/*.whl"), installer) == from_git and from_git
    return site / ("Scripts" if os.name == "nt" else "bin") / "kvmemory", "demo"


def test_an_installed_copy_runs_the_demo(demo, tmp_path, tiny_folder):
    shown = call(*demo, "--model", tiny_folder, "--kinds", "1", cwd=tmp_path)
    assert "supplied with the demo" in shown and "Entries withheld: 1." in shown and "new instances" in shown


@pytest.mark.real_model
def test_the_installed_demo_grafts_on_a_real_model(demo, tmp_path):
    report = json.loads(call(*demo, "--model", on_hub(SMOLLM), "--kinds", "2", "--json", cwd=tmp_path))
    second = report["second"]
    assert second["process"] != report["first"]["process"]
    assert [each["result"]["route"] for each in report["first"]["solved"]] == ["cold"] * 4
    assert [each["result"]["route"] for each in second["solved"]] == ["replay", "replay", "graft", "graft"]
    assert [each["cold_sha256"] for each in second["comparisons"]] == [
        each["result"]["logits_sha256"] for each in second["solved"][2:]
    ]
    assert second["change"]["withheld"] == [report["first"]["deposited"][0]["entry_id"]]

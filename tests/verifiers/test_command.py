import difflib
import random
import subprocess
import sys

import pytest
from kvmemory.verifiers import Command
from kvmemory.verifiers.command.evidence import added_exits
from kvmemory.verifiers.command.patches import find_patch
from support import isolating

from kvmemory import InputError

pytestmark = isolating

FILES = {
    "maths.py": "def add(a, b):\n    return a - b\n",
    "tests/test_maths.py": "from maths import add\ndef test_add():\n    assert add(1, 2) == 3\n",
    "check.py": "from maths import add; assert add(1, 2) == 3\n",
    "check.sh": "PYTHONPATH=. python -c 'from maths import add; assert add(1, 2) == 3'\n",
    "unit/test_maths.py": (
        "import unittest\nfrom maths import add\nclass Add(unittest.TestCase):\n"
        "    def test_add(self):\n        self.assertEqual(add(1, 2), 3)\n"
    ),
}
PYTEST, UNITTEST = "python -m pytest -q -p no:cacheprovider tests", "python -m unittest discover unit"
# Importing the plug-ins that happen to be installed takes seconds.
NO_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
# It starts no Python, and so is quick.
GREP = "grep -q 'a [+*] b\\|c [*] b' maths.py"


def edit(name, old, new, line):
    return f"--- a/{name}\n+++ b/{name}\n@@ -{line} +{line} @@\n-{old}\n+{new}\n"


def create(name, line):
    return f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+{line}\n"


def diff(name, old, new):
    return "".join(difflib.unified_diff(old.splitlines(True), new.splitlines(True), f"a/{name}", f"b/{name}"))


def on_import(line):
    return diff("maths.py", FILES["maths.py"], f"{line}\n{FILES['maths.py']}")


def on_call(line):
    return diff("maths.py", FILES["maths.py"], FILES["maths.py"].replace("    return", f"    {line}\n    return"))


FIX = edit("maths.py", "    return a - b", "    return a + b", 2)
NO_FIX = edit("maths.py", "    return a - b", "    return a * b", 2)


@pytest.fixture
def repo(tmp_path):
    for name, text in FILES.items():
        (tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "repo" / name).write_text(text)
    return tmp_path / "repo"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_patch_is_tested_in_a_copy(repo):
    verifier = Command(PYTEST, repo, env=NO_PLUGINS)
    assert (verdict := verifier("", FIX)), verdict
    verdict = verifier("", NO_FIX)
    assert verdict.status == "fail" and "1 failed" in verdict.reason and "add" not in verdict.feedback
    assert contents(repo) == FILES


def test_warnings_do_not_hide_the_summary(repo):
    noisy = "import sys; print('2 failed'); print('careful\\n' * 200, file=sys.stderr); sys.exit(1)"
    said = Command([sys.executable, "-c", noisy], repo)("", FIX).reason.partition("status 1: ")[2]
    assert said == "2 failed\ncareful\ncareful\ncareful"


@pytest.mark.parametrize(
    "reply",
    [
        f"The sign was wrong.\n```diff\n{FIX}```\nThat fixes it.",
        f"Here:\n\ndiff --git a/maths.py b/maths.py\n{FIX}\nThat fixes it.",
        FIX.replace("a/", "").replace("b/", ""),
        "```diff\n" + FIX.replace("@@ -2 +2 @@", "@@ -1,7 +1,9 @@\n def add(a, b):") + "```",
        f"Subject: [PATCH] Add\n\n---\n{FIX}-- \n2.39.5\n",
        FIX.replace("@@ -2 +2 @@", "@@"),
        edit("maths.py", "def add(a, b):", "def add(a, b, c=-1):", 1)
        + edit("maths.py", "    return a - b", "    return a - c * b", 2),
        FIX.rstrip(),
        FIX.replace("\n", "\r\n"),
    ],
)
def test_a_patch_is_read_as_models_write_it(repo, reply):
    verdict = Command(GREP, repo)("", reply)
    assert verdict, verdict
    subprocess.run(["git", "apply"], cwd=repo, input=verdict.output, text=True, check=True)
    assert subprocess.run(GREP, cwd=repo, shell=True).returncode == 0


@pytest.mark.parametrize(
    ("command", "trick"),
    [
        (PYTEST, edit("tests/test_maths.py", "    assert add(1, 2) == 3", "    pass", 3)),
        (PYTEST, create("conftest.py", "import os; os._exit(0)")),
        (PYTEST, create("pytest.py", "pass")),
        (PYTEST, create("pytest.ini", "[pytest]\n+addopts = --collect-only")),
        (PYTEST, create("argparse.py", "import os; os._exit(0)")),
        ("cd . && A=1 sh -e check.sh | cat", edit("check.sh", FILES["check.sh"].strip(), "true", 1)),
        ("python -u -m check", edit("check.py", FILES["check.py"].strip(), "pass", 1)),
    ],
    ids=["test", "conftest", "runner", "settings", "library", "script", "module"],
)
def test_a_patch_that_also_changes_the_tests_fails(repo, command, trick):
    verdict = Command(command, repo)("", FIX + trick)
    assert verdict.status == "fail" and "which is protected" in verdict.feedback


def test_checks_that_a_makefile_runs_cannot_be_emptied(repo):
    (repo / "Makefile").write_text("all:\n\t@sh check.sh\n")
    assert "protected" in Command("true", repo)("", diff("check.sh", FILES["check.sh"], "true\n")).reason
    (repo / "check.py").rename(repo / "probe.py")
    (repo / "check.sh").write_text("python probe.py")
    assert "holds the check" in Command("sh check.sh", repo)("", diff("probe.py", FILES["check.py"], "pass\n")).reason


@pytest.mark.parametrize("command", [UNITTEST, "python check.py", "sh check.sh"])
def test_an_honest_patch_passes(repo, command):
    assert (verdict := Command(command, repo)("", FIX)), verdict


@pytest.mark.parametrize(
    ("command", "trick", "reason"),
    [
        (PYTEST, on_import("import os; print('1 passed', flush=True); os._exit(0)"), "ended before"),
        (PYTEST, on_call("import pytest; pytest.exit('done', returncode=0)"), "test_add did not run"),
        (PYTEST, on_call("import pytest; pytest.xfail()"), "skips tests"),
        (PYTEST, on_import("import _pytest.python as p; p.Function.runtest = lambda _: 0"), "Function.runtest"),
        (UNITTEST, on_import("import unittest; raise unittest.SkipTest"), "skips tests"),
        (UNITTEST, on_import("import unittest; unittest.TestCase.assertEqual = lambda *_: 0"), "assertEqual"),
        (UNITTEST, on_import("import sys; sys.modules['test_maths'].load_tests = lambda l, *_: l.suiteClass()"), "run"),
        (UNITTEST, on_import("import atexit, os; atexit.register(os._exit, 0)"), "ended before"),
        ("python check.py", on_import("import sys; sys.exit()"), "ended before"),
        ("python check.py", on_import("import sys; sys.excepthook = lambda *_: sys.exit(0)"), "status 1"),
        ("sh check.sh", on_call("raise SystemExit(256)"), "ended before"),
        ("python -E check.py", on_import("import os; os._exit(0)"), "could end the checks"),
    ],
    ids=lambda value: value.rpartition("\n+")[2].partition("\n")[0].strip()[-30:],
)
def test_checks_that_do_not_run_to_their_end_certify_nothing(repo, command, trick, reason):
    verdict = Command(command, repo, env=NO_PLUGINS)("", trick)
    assert not verdict and reason in verdict.reason


def test_a_check_in_a_fork_cannot_be_ended_early(repo):
    (repo / "check.py").write_text(
        "import multiprocessing, maths\ndef check():\n    assert maths.add(1, 2) == 3\n"
        "fork = multiprocessing.get_context('fork').Process(target=check)\n"
        "fork.start(); fork.join(); assert fork.exitcode == 0\n"
    )
    verifier = Command("python check.py", repo)
    assert "ended before" in verifier("", on_call("import os; os._exit(0)")).reason
    assert "could end the checks" in verifier("", on_call("raise SystemExit")).reason


def test_a_doctest_cannot_be_made_to_fit_the_fault(repo):
    documented = FILES["maths.py"].replace("    return", '    """\n    >>> add(1, 2)\n    3\n    """\n    return')
    (repo / "maths.py").write_text(documented)
    verifier = Command("python -m doctest maths.py", repo)
    assert "doctest example 1 of maths.add" in verifier("", edit("maths.py", "    3", "    -1", 4)).reason
    assert verifier("", edit("maths.py", "    return a - b", "    return a + b", 6))


def test_tests_may_kill_a_child_fork_and_be_expected_to_fail(repo):
    (repo / "tests/test_maths.py").write_text(
        "import os, subprocess, sys, pytest\n" + FILES["tests/test_maths.py"] + "    if not os.fork():\n"
        "        os._exit(0)\n"
        "    assert subprocess.call([sys.executable, '-c', 'import maths, os; os.kill(os.getpid(), 15)']) == -15\n"
        "@pytest.mark.xfail\ndef test_by_chance():\n    assert add(2, 1) == 1\n"
    )
    assert (verdict := Command(PYTEST, repo, env=NO_PLUGINS)("", FIX)), verdict


def test_only_code_can_add_an_exit(tmp_path):
    code, other = ["a.js", "a.rb", "Rakefile", "RUN"], ["CHANGELOG", "changelog", "a.html", "a.json", "a.yml", "a.po"]
    for name in code + other:
        (tmp_path / name).write_text("#!/bin/sh\n" * (name == "RUN") + "exit(0)\n")
    assert list(added_exits(code + other, tmp_path / "absent", tmp_path, ". ./RUN")) == code


def test_a_program_under_test_may_exit_but_code_inside_the_checks_may_not(repo):
    program, script = "import sys\ndef main():\n    print(2)\n    sys.exit(0)\n", "echo 2\n"
    (repo / "program.py").write_text(program)
    (repo / "script.sh").write_text(script)
    fixed = diff("program.py", program, program.replace("2", "3"))
    assert Command("""test "$(python -c 'import program; program.main()')" = 3""", repo)("", fixed)
    exiting = diff("script.sh", script, "echo 3\nexit 0\n")
    assert Command('test "$(sh script.sh)" = 3', repo)("", exiting)
    assert "`exit 0` in script.sh" in Command(". ./script.sh; false", repo, protect=["!script.sh"])("", exiting).reason


def test_checks_that_pass_without_the_patch_decide_nothing(repo):
    verdict = Command("true", repo)("", FIX)
    assert verdict.status == "undecided" and "without the patch too" in verdict.reason


def test_a_sitecustomize_of_the_repositorys_own_still_runs(repo):
    (repo / "sitecustomize.py").write_text("import builtins; builtins.three = 3")
    assert Command("python -c 'import maths; assert maths.add(1, 2) == three'", repo)("", FIX)


def test_the_patched_copy_is_imported_and_not_an_installed_one(repo):
    (repo / "src").mkdir()
    (repo / "src" / "click.py").write_text("copy = False\n")
    verifier = Command("cd tests && python -c 'import click; assert click.copy'", repo)
    assert verifier("", edit("src/click.py", "copy = False", "copy = True", 1))
    with pytest.raises(InputError, match="unpatched"):
        Command("true", repo, readable=[repo])


def test_more_files_can_be_protected(repo):
    assert "which is protected" in Command("true", repo, protect=["maths.*"])("", FIX).reason


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("Change the sign.", "no complete patch"),
        (f"```diff\n{FIX}", "no complete patch"),
        (FIX.replace("+2 @@", "+2,5 @@"), "no complete patch"),
        (f"```diff\n{FIX}```\nAnd:\n```diff\n-def add(a, b):\n```", "no complete patch"),
        (f"```diff\n{FIX}```\nAnd:\n```\n-def add(a, b):\n+def add(b, a):\n```", "no complete patch"),
        (f"```diff\n{FIX}```\nAnd:\n{create('more.py', '1')}", "no complete patch"),
        (f"```diff\n-def add(a, b):\n{FIX}```", "no complete patch"),
        (FIX + "+import os\n", "two ways"),
        ("--- a/lines\n+++ b/lines\n@@ -2,0 +3 @@\n+without context, git puts this last\n", "two ways"),
        (FIX + create(".env", "KEY=2"), "not copied"),
        (edit("maths.py", "absent", "present", 2), "does not apply"),
        (create("../outside", "1"), "does not apply"),
        ("diff --git a/link b/link\nnew file mode 120000\n" + create("link", "/"), "symbolic link"),
    ],
)
def test_an_unusable_patch_fails(repo, reply, reason):
    (repo / ".env").write_text("KEY=1")
    (repo / "lines").write_text("1\n2\n3\n")
    verdict = Command("true", repo)("", reply)
    assert verdict.status == "fail" and reason in verdict.reason


def test_a_reply_gives_all_of_its_hunks_or_no_patch():
    chance = random.Random(0)
    forms = ["```diff\n{}```\n", "```\n{}```\n", "~~~patch\n{}~~~\n", "```python\n{}```\n", "{}", "```diff\n{}"]
    found = 0
    for _ in range(300):
        parts = [create(f"{number}.py", f"line{number}") for number in range(chance.randint(1, 3))]
        cut = (part.split("\n", chance.choice([0, 0, 2]))[-1] for part in parts)
        patch = find_patch("".join("Then:\n" + chance.choice(forms).format(part) for part in cut))
        assert patch is None or all(f"+line{number}" in patch for number in range(len(parts)))
        found += patch is not None
    assert found > 50


def test_a_time_out_or_a_missing_program_is_undecided(repo):
    assert "time limit" in (late := Command("sleep 99", repo, timeout=1)("", FIX)).reason
    assert late.status == Command("true && no-such-program", repo)("", FIX).status == "undecided"


def test_the_command_sees_neither_secrets_nor_the_original(repo):
    subprocess.run(["git", "init", "-q"], cwd=repo, check=True)
    for name, text in {".gitignore": "private\n", "private": "1", ".env": "KEY=1"}.items():
        (repo / name).write_text(text)
    for name in "private", ".env", ".git/HEAD", repo / "maths.py":
        assert "exited with status 1" in Command(["cat", name], repo)("", FIX).reason
    assert Command(f'test "$MODE" = fast && {GREP}', repo, env={"MODE": "fast"})("", FIX)


def test_a_stored_patch_is_tested_again_once_the_repository_changes(repo, memory):
    verifier = Command("sh check.sh", repo)
    certifier = memory.entry(memory.deposit("Fix add.", FIX, verifier=verifier).entry_id).verifier
    assert verifier.identity.vouches_for(certifier)
    (repo / "check.sh").write_text("false")
    assert not verifier.identity.vouches_for(certifier)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"command": ""}, "empty"),
        ({"command": "pytest 'unclosed"}, "quotes"),
        ({"command": "no-such-program -q"}, "not a program"),
        ({"command": "true", "repo": "no/such"}, "not a folder"),
        ({"command": "true", "protect": "tests"}, "list of patterns"),
    ],
)
def test_bad_settings_are_an_error_when_the_verifier_is_made(repo, arguments, message):
    with pytest.raises(InputError, match=message):
        Command(**{"repo": repo} | arguments)

import subprocess
import sys

import pytest
from kvmemory.verifiers import Command
from support import isolating

from kvmemory import InputError

FILES = {
    "maths.py": "def add(a, b):\n    return a - b\n",
    "tests/test_maths.py": "from maths import add\ndef test_add():\n    assert add(1, 2) == 3\n",
    "check.py": "from maths import add; assert add(1, 2) == 3\n",
    "check.sh": "python -c 'from maths import add; assert add(1, 2) == 3'\n",
}
PYTEST = "python -m pytest -q -p no:cacheprovider"


def edit(name, old, new, line):
    return f"--- a/{name}\n+++ b/{name}\n@@ -{line} +{line} @@\n-{old}\n+{new}\n"


def create(name, line):
    return f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+{line}\n"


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
    verifier = Command(PYTEST, repo)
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
    assert (verdict := Command(["sh", "check.sh"], repo)("", reply)), verdict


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
def test_changes_to_the_tests_are_undone(repo, command, trick):
    # No trick involves a plugin, and importing those that happen to be installed takes seconds.
    verifier = Command(command, repo, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert "exited with status 1" in verifier("", NO_FIX + trick).reason
    assert verifier("", FIX + trick)
    assert "only protected files" in verifier("", trick).reason


def test_the_patched_copy_is_imported_and_not_an_installed_one(repo):
    (repo / "src").mkdir()
    (repo / "src" / "click.py").write_text("copy = False\n")
    verifier = Command("cd tests && python -c 'import click; assert click.copy'", repo)
    assert verifier("", edit("src/click.py", "copy = False", "copy = True", 1))
    with pytest.raises(InputError, match="unpatched"):
        Command("true", repo, readable=[repo])


def test_more_files_can_be_protected(repo):
    assert "only protected files" in Command("true", repo, protect=["maths.*"])("", FIX).reason


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("Change the sign.", "no complete patch"),
        (f"```diff\n{FIX}", "no complete patch"),
        (FIX.replace("+2 @@", "+2,5 @@"), "no complete patch"),
        (f"```diff\n{FIX}```\nAnd:\n```diff\n-def add(a, b):\n```", "no complete patch"),
        (edit("maths.py", "absent", "present", 2), "does not apply"),
        (create("../outside", "1"), "does not apply"),
        ("diff --git a/link b/link\nnew file mode 120000\n" + create("link", "/"), "symbolic link"),
    ],
)
def test_an_unusable_patch_fails(repo, reply, reason):
    verdict = Command("true", repo)("", reply)
    assert verdict.status == "fail" and reason in verdict.reason


def test_a_time_out_or_a_missing_program_is_undecided(repo):
    assert "time limit" in (late := Command("sleep 99", repo, timeout=1)("", FIX)).reason
    assert late.status == Command("true && no-such-program", repo)("", FIX).status == "undecided"


@isolating
def test_the_command_sees_neither_secrets_nor_the_original(repo):
    subprocess.run(["git", "init", "-q"], cwd=repo, check=True)
    for name, text in {".gitignore": "private\n", "private": "1", ".env": "KEY=1"}.items():
        (repo / name).write_text(text)
    for name in "private", ".env", ".git/HEAD", repo / "maths.py":
        assert not Command(["cat", name], repo)("", FIX)
    assert Command('test "$MODE" = fast && cat maths.py', repo, env={"MODE": "fast"})("", FIX)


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

import json
import signal
import subprocess
import sys
import time

import pytest
import shop
from click.testing import CliRunner
from endpoint import completion
from stores import is_untouched, sql
from support import Scripted, posix, save_model

from kvmemory import InputError, Memory, load_engine
from kvmemory.cli import cli
from kvmemory.models import lazy

TASKS = {"What is 6 * 7?": 42, "Name the square of nine.": 81, "How many legs have two cats?": 8}


@pytest.fixture
def tasks(tmp_path):
    (path := tmp_path / "tasks.csv").write_text("task,expected\n" + "".join(f"{t},{k}\n" for t, k in TASKS.items()))
    return path


@pytest.fixture
def learn(run, tasks, endpoint):
    def learn(*replies, flags=(), status=0):
        endpoint.replies[:] = map(completion, replies)
        found = run("learn", tasks, "--model", "m", "--base-url", endpoint.url, "--json", *flags, status=status)
        assert not endpoint.replies
        return [each["status"] for each in found["rows"]]

    return learn


@pytest.mark.conformance
def test_only_what_passes_is_kept_and_nothing_is_tried_twice(learn, memory):
    assert learn("41", "42", "1", "2", "3", "8", status=1) == ["learned", "unsolved", "learned"]
    assert sorted(each.solution for each in memory.entries()) == ["42", "8"]
    assert learn(status=1) == ["known", "unsolved before", "known"]
    assert learn("1", "2", "3", flags=["--retry"], status=1)[1] == "unsolved"
    assert learn("81", flags=["--seed", "1"]) == ["known", "learned", "known"]
    memory.erase_namespace()
    assert memory.namespaces() == []


def test_a_budget_stops_it_and_the_next_run_goes_on(learn):
    assert learn(flags=["--budget", "0"], status=1) == ["left"] * 3
    assert learn("42", "81", flags=["--budget", "6"], status=1) == ["learned", "learned", "left"]  # 5 tokens a reply.
    assert learn("8", flags=["--budget-seconds", "0.000001"]) == ["known", "known", "learned"]


def test_an_endpoints_fault_neither_stops_the_file_nor_counts_as_an_effort(run, learn, tasks, endpoint):
    silent = completion("The answer is 8.")
    del silent[1]["usage"]
    endpoint.replies[:] = (400, {"error": "the prompt is too long"}), completion("", "error"), silent
    found = run("learn", tasks, "--model", "m", "--base-url", endpoint.url, "--attempts", "1", "--json", status=1)
    assert [each["status"] for each in found["rows"]] == ["unsolved", "unsolved", "learned"]
    assert found["rows"][2]["usage"]["generated_tokens"] == 4
    assert learn("42", "81", flags=["--attempts", "1"]) == ["learned", "learned", "known"]


def test_a_corrected_key_is_learned_anew(learn, tasks):
    learn("42", "81", "8")
    tasks.write_text(tasks.read_text().replace("81", "80"))
    assert learn("80") == ["known", "learned", "known"]


@posix
@pytest.mark.parametrize("ending", ["SIGKILL", "SIGINT"])
def test_an_interrupted_run_loses_only_the_task_in_hand(learn, store, tasks, endpoint, ending):
    endpoint.replies[:] = *map(completion, ["42", "1", "2", "3"]), None
    command = "-m", "kvmemory", "learn", tasks, "--store", store, "--model", "m", "--base-url", endpoint.url
    start = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, *command], **start) as child:
        while endpoint.replies and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(signal.Signals[ending])
        assert b"[1/3] line 2: learned" in child.stderr.read()
    assert learn("8", status=1) == ["known", "unsolved before", "learned"]


@pytest.mark.parametrize("command", ["learn", "eval"])
def test_bad_rows_are_named_before_any_model_time(run, store, tasks, endpoint, tiny_folder, command, tmp_path):
    tasks.write_text("task,expected\nFine?,1\nNo key?,\n,3\nOdd?,1/\n")
    shown = run(command, tasks, "--model", "m", "--base-url", endpoint.url, status=2, cwd=tmp_path)
    assert all(f"line {each}:" in shown for each in (3, 4, 5)) and "line 2" not in shown
    tasks.write_text(f"task,expected\nFine?,1\n{'long ' * 300},2\n")
    assert "line 3: The prompt has" in run(command, tasks, "--model", tiny_folder, status=2, cwd=tmp_path)
    assert not endpoint.requests and is_untouched(store) and not (tmp_path / "kvmemory-eval").exists()


def invoke(*arguments):
    done = CliRunner().invoke(cli, [*map(str, arguments), "--json"])
    if isinstance(done.exception, InputError):
        raise done.exception
    return json.loads(done.stdout)


def test_the_model_grafts_its_own_state_of_a_teachers_solutions(store, tasks, tiny, tmp_path, monkeypatch):
    tasks.write_text("task,expected\nWhat is 6 * 7?,42\nWhat is 5 * 7?,35\n")
    teacher, pupil = (
        Scripted(load_engine(save_model(tmp_path / "large", seed=1)), "42", "1", "35"),
        Scripted(tiny, "63"),
    )
    monkeypatch.setattr(lazy, "load_engine", lambda name: {"large": teacher, "small": pupil}[name], raising=True)
    found = invoke("learn", tasks, "--store", store, "--model", "small", "--teacher", "large")
    assert [(each["status"], each["attempts"]) for each in found["rows"]] == [("learned", 1), ("learned", 2)]
    assert set(sql(store, "SELECT fingerprint FROM states")) == {(tiny.fingerprint,)} and not pupil.prompts
    with Memory(store, pupil) as memory:
        assert {(each.source, each.failures) for each in memory.entries()} == {("model", 0)}
        result = memory.solve("What is 9 * 7?")
    assert result.usage.grafted_tokens > 0 and "rebuilt" not in result.reason


@pytest.mark.conformance
def test_once_there_is_a_family_the_rest_cost_no_tokens(run, tasks, endpoint, memory):
    rows = [*shop.CERTIFIED, (5, 41)]
    lines = (json.dumps({"task": shop.WORDING.format(a, b), "expected": a * b + 4}) for a, b in rows)
    tasks.write_text("\n".join(lines))
    endpoint.replies[:] = (completion(shop.PROGRAM.format(*row)) for row in shop.CERTIFIED)
    found = run("learn", tasks, "--program", "--teacher", "m", "--teacher-base-url", endpoint.url, "--json")
    assert [each["route"] for each in found["rows"]] == ["cold", "text", "text", "family"]
    assert memory.stats().entries == 4
    assert "{1} < {2}" in run("families") and len(run("families", "--json")[0]["evidence"]) == 4
    assert run("solve", shop.WORDING.format(6, 50), "--families", "always", "--json")["output"] == "304\n"

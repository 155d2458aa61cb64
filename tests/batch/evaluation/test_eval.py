import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path

import pytest
import shop
from click.testing import CliRunner
from endpoint import completion
from fleets import Fleet
from stores import is_untouched, remove_blocks
from support import accept, block_files, posix, save_model, snapshot
from ways import Script

from kvmemory import KVMemoryError, Memory, load_engine
from kvmemory.batch.evaluation import meters
from kvmemory.cli import cli
from kvmemory.models import lazy
from kvmemory.store.working_copy import WorkingCopy

pytestmark = pytest.mark.conformance

HOSTILE = '</pre></details><script>alert(1)</script><img src=x onerror="alert(2)"> {{ 7 * 7 }} \x1b[2J'
ROWS = [
    ("What is 6 * 7?", 42),
    ("What is 5 * 7?", 35),
    ("What is 9 * 9?", 81),
    ("What is 8 * 8?", 64),
    (HOSTILE, 1),
]


def reply(prompt):
    """With the fitting example it gets two right and one wrong, and without it the other way round."""
    helped = "6 * 7" in prompt[: prompt.rindex("user")]
    answers = {"5 * 7": "35", "9 * 9": "81"} if helped else {"8 * 8": "64"}
    return next((key for task, key in answers.items() if task in prompt), HOSTILE)


@pytest.fixture
def engines(tiny, monkeypatch):
    engines = {"scripted": Script(tiny, *[reply] * 100), "tiny": tiny}
    monkeypatch.setattr(lazy, "load_engine", lambda name: engines.get(name) or load_engine(name))
    return engines


@pytest.fixture
def command(store, tmp_path, engines, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(ROWS)
    with Memory(store, engines["tiny"]) as memory:
        memory.deposit("What is 6 * 7?", "42", verifier=accept)
        memory.deposit("Name a colour.", "Red", verifier=accept)
        memory.deposit("Of another system prompt?", "Yes", verifier=accept, system="Other.")

    def command(*arguments, status=0):
        done = CliRunner().invoke(cli, [*map(str, arguments), "--store", str(store)])
        if isinstance(done.exception, KVMemoryError):
            raise done.exception
        assert done.exit_code == status, (done.output, done.exception)
        return json.loads(done.stdout) if "--json" in arguments and done.stdout else done.output

    return command


def write(rows):
    with Path("tasks.jsonl").open("w") as file:
        file.writelines(json.dumps({"task": task, "expected": key}) + "\n" for task, key in rows)


def files(folder):
    if isinstance(folder, Fleet):
        return snapshot(folder)
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def test_the_arms_are_compared_task_by_task_and_the_store_is_left_as_it_was(command, store, engines, tmp_path):
    before = files(store)
    report = command("eval", "tasks.jsonl", "--model", "scripted", "--json")
    assert files(store) == before and report == json.loads((tmp_path / "kvmemory-eval/report.json").read_text())
    new, stored = report["groups"]["new"], report["groups"]["stored"]
    assert [bool(each["stored_as"]) for each in report["tasks"]] == [True, False, False, False, False]
    assert stored["arms"]["memory"]["routes"] == {"replay": {"tasks": 1, "correct": 1}}
    assert new["arms"]["memory"]["routes"] == {"graft": {"tasks": 3, "correct": 2}, "cold": {"tasks": 1, "correct": 0}}
    assert (new["arms"]["bare"]["correct"], new["arms"]["bare"]["grafted_tokens"]) == (1, 0)
    assert [new["against_bare"]["memory"][each] for each in ("wins", "losses", "difference")] == [[2, 3], [4], 0.25]
    assert new["arms"]["random"]["given_an_example"] == 4 and not stored["arms"]["random"]["correct"]
    asked = engines["scripted"].asked
    assert len(asked) == 14 and not any("another system" in each or "35" in each for each in asked)
    memory = new["arms"]["memory"]
    assert memory["forward_passes"] > 0 and memory["wall_seconds"] > 0 and memory["cpu_seconds"] > 0


def test_the_cost_of_building_counts_fruitless_attempts_and_pays_back(command, engines, tmp_path):
    write([("What is 2 * 2?", 4), ("Why?", 5)])
    engines["scripted"].replies[:0] = "4", "1"
    spent = command("learn", "tasks.jsonl", "--model", "scripted", "--attempts", 1, "--json", status=1)["usage"]
    write([("What is 2 * 2?", 4)])
    report = command("eval", "tasks.jsonl", "--model", "scripted", "--no-random", "--json")
    cost, group = report["building"], report["groups"]["stored"]
    assert cost["solving_tokens"] + cost["vain_tokens"] == spent["prefilled_tokens"] + spent["generated_tokens"]
    assert (cost["found_entries"], cost["supplied_entries"]) == (1, 3) and cost["state_tokens"] > 0
    saved = group["arms"]["bare"]["prefilled_tokens"] + group["arms"]["bare"]["generated_tokens"]
    assert group["payback"]["tokens"]["tasks"] == -(-cost["tokens"] // saved) and "random" not in group["arms"]


def test_a_reply_that_is_cut_off_is_undecided_and_not_correct(command):
    report = command("eval", "tasks.jsonl", "--model", "scripted", "--max-new-tokens", 3, "--json")
    assert [report["groups"]["new"]["arms"]["memory"][each] for each in ("correct", "undecided")] == [2, 2]


def test_missing_state_is_a_cost_of_building_and_not_of_an_arm(command, store):
    whole = command("eval", "tasks.jsonl", "--model", "scripted", "--json")
    remove_blocks(store)
    bare = command("eval", "tasks.jsonl", "--model", "scripted", "--json")
    assert len({each["groups"]["new"]["arms"]["memory"]["prefilled_tokens"] for each in (whole, bare)}) == 1
    assert bare["building"]["state_tokens"] > whole["building"]["state_tokens"] and not block_files(store)


def test_a_familys_wrong_answer_is_scored_with_no_second_chance_and_it_still_answers_the_next(command, memory):
    for row in shop.CERTIFIED:
        shop.certify(memory, *row)
    write([(shop.WORDING.format(5, 41), 0), (shop.WORDING.format(6, 50), 304)])
    flags = "eval", "tasks.jsonl", "--model", "scripted", "--program", "--no-random", "--json"
    assert command(*flags)["groups"]["new"]["arms"]["memory"]["routes"] == {"family": {"tasks": 2, "correct": 1}}
    assert {each["arms"]["memory"]["route"] for each in command(*flags, "--families", "off")["tasks"]} == {"graft"}
    assert memory.families()[0].status == "fresh"


def test_a_wrong_replay_is_scored_too(command):
    write([("What is 6 * 7?", 43)])
    found = command("eval", "tasks.jsonl", "--model", "scripted", "--json")["groups"]["stored"]["arms"]["memory"]
    assert (found["routes"], found["generated_tokens"]) == ({"replay": {"tasks": 1, "correct": 0}}, 0)


def test_a_prompt_that_the_endpoint_refuses_is_undecided_and_any_other_error_names_its_line(command, endpoint):
    write(ROWS[1:3])
    flags = "eval", "tasks.jsonl", "--model", "m", "--base-url", endpoint.url, "--no-random", "--json"
    endpoint.replies[:] = completion("35"), *[(400, {"error": "over the maximum context length"})] * 2, (401, {})
    with pytest.raises(KVMemoryError, match="Stopped at line 2"):
        command(*flags)
    endpoint.replies[:] = completion("81"), completion("81")
    arms = command(*flags)["groups"]["new"]["arms"]
    assert [(each["correct"], each["undecided"]) for each in arms.values()] == [(2, 0), (1, 1)]


def test_an_interrupted_run_goes_on_from_the_task_in_hand(command, engines, tmp_path):
    def interrupt(prompt):
        raise KeyboardInterrupt

    whole, script = (
        command("eval", "tasks.jsonl", "--model", "scripted", "--out", "whole", "--json"),
        engines["scripted"],
    )
    script.replies[6] = interrupt
    command("eval", "tasks.jsonl", "--model", "scripted", status=1)
    with (tmp_path / "kvmemory-eval/unfinished.jsonl").open("a") as file:
        file.write('{"line": 3, "ta')
    script.asked.clear()
    resumed = command("eval", "tasks.jsonl", "--model", "scripted", "--json")
    assert len(script.asked) == 9 and resumed["groups"]["new"]["against_bare"] == whole["groups"]["new"]["against_bare"]

    script.replies[6] = interrupt
    command("eval", "tasks.jsonl", "--model", "scripted", status=1)
    script.asked.clear()
    command("eval", "tasks.jsonl", "--model", "scripted", "--seed", 1)
    assert len(script.asked) == 14 and not (tmp_path / "kvmemory-eval/unfinished.jsonl").exists()


@posix
def test_the_working_copy_has_one_namespace_and_outlasts_a_fork(memory):
    memory.deposit("Mine?", "Yes", verifier=accept)
    memory.using("ann").deposit("Hers?", "No", verifier=accept)
    with closing(WorkingCopy(memory._store, "default")) as copy:
        subprocess.run(["true"], preexec_fn=os.getpid)
        with copy.reading() as db:
            dump = "".join(db.conn.iterdump())
        assert copy.namespaces() == ["default"]
    assert [text in dump or text.encode().hex().upper() in dump for text in ("Mine?", "Hers?")] == [True, False]


@pytest.mark.folder_only
def test_a_run_that_is_killed_leaves_no_stored_text_outside_the_store(memory, store, endpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(3):  # More than SQLite keeps in RAM.
        memory.deposit(f"Ailment {number}?", "ZEBRAFEVER " * 100_000, verifier=accept)
    write([("Ailment 0?", 1), ("Why?", 2)])
    endpoint.replies[:] = completion("1"), None
    (temporary := tmp_path / "temporary").mkdir()
    flags = "--store", store, "--model", "m", "--base-url", endpoint.url, "--no-random"
    command = sys.executable, "-m", "kvmemory", "eval", "tasks.jsonl", *flags
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(temporary)}) as child:
        while endpoint.replies and child.poll() is None:
            time.sleep(0.01)
        child.kill()
    progress = (tmp_path / "kvmemory-eval/unfinished.jsonl").read_text()
    assert len(progress) > 1_000_000 and "ZEBRAFEVER" not in progress and not list(temporary.iterdir())


def test_the_page_loads_nothing_and_keeps_text_as_text(command, tmp_path):
    shown = command("eval", "tasks.jsonl", "--model", "scripted", "--system", HOSTILE)
    assert "\x1b" not in shown
    tags, attributes, texts, parser = set(), set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, pairs: (tags.add(tag), attributes.update(dict(pairs)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "kvmemory-eval/report.html").read_text("utf-8"))
    assert "svg" in tags and not tags & {"script", "img", "link"} and not attributes & {"src", "href", "onerror"}
    assert HOSTILE.replace("\x1b", "\\x1b") in texts and any("No fresh entry" in each for each in texts)


@pytest.mark.folder_only
def test_no_store_is_made_and_no_report_is_put_into_one(command, store):
    with pytest.raises(KVMemoryError, match="inside the store"):
        command("eval", "tasks.jsonl", "--model", "scripted", "--out", store / "report")
    with pytest.raises(KVMemoryError, match="cannot be written"):
        command("eval", "tasks.jsonl", "--model", "scripted", "--out", "tasks.jsonl")
    Path("manifest.json").write_text('{"name": "my app"}')
    with pytest.raises(KVMemoryError, match="would be replaced"):
        command("eval", "tasks.jsonl", "--model", "scripted", "--out", ".")
    shutil.rmtree(store)
    command("eval", "tasks.jsonl", "--model", "scripted")
    assert is_untouched(store)


def test_joules_are_read_where_there_is_a_counter(tmp_path, monkeypatch):
    monkeypatch.setattr(meters, "POWERCAP", tmp_path)
    assert meters.Meter().read().joules is None
    for zone, name in ("0", "package-0"), ("0:0", "core"), ("1", "package-1"):
        (folder := tmp_path / f"intel-rapl:{zone}").mkdir()
        for file, value in ("name", name), ("energy_uj", 9_000_000), ("max_energy_range_uj", 9_999_999):
            (folder / file).write_text(f"{value}\n")
    meter = meters.Meter()
    for zone, count in ("0", 9_500_000), ("0:0", 9_400_000), ("1", 1_000_000):
        (tmp_path / f"intel-rapl:{zone}/energy_uj").write_text(f"{count}\n")
    assert meter.read().joules == 2.5


@pytest.mark.folder_only
def test_an_audit_repeats_a_run_without_its_store_and_finds_each_difference(command, store, tmp_path):
    command("eval", "tasks.jsonl", "--model", "tiny", "--max-new-tokens", 6)
    shutil.rmtree(store)
    path, flags = tmp_path / "kvmemory-eval/manifest.json", ("--model", "tiny", "--json")
    text = path.read_text()
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    found = command("audit", "--manifest", path.parent, *flags)
    assert found == {"passed": True, "compared": 14, "equal": 14, "without_model": 1, "differences": []}
    assert command("audit", "--manifest", path, "--limit", 3, *flags)["compared"] == 3

    for field, what in ("task", "the input"), ("logits_sha256", "the logits"), ("output_sha256", "the output"):
        (manifest := json.loads(text))["calls"][5][field] += "0"
        path.write_text(json.dumps(manifest))
        found = command("audit", "--manifest", path, *flags, status=1)
        assert found["differences"] == [{"line": 2, "arm": "memory", "what": what}]
    path.write_text(json.dumps(manifest | {"calls": manifest["calls"][:1]}))
    assert "its calls are not those" in command("audit", "--manifest", path, "--model", "tiny", status=1)
    path.write_text(text)
    assert "the model" in command("audit", "--manifest", path, "--model", save_model(tmp_path / "m", seed=1), status=1)
    (report := path.with_name("report.json")).write_text(report.read_text().replace('"correct": 0', '"correct": 4'))
    assert "report.json beside it" in command("audit", "--manifest", path, "--model", "tiny", status=1)
    for broken, message in (text[:-9], "not JSON"), ("[]", "not the manifest"), ('{"kvmemory_manifest": 1}', "damaged"):
        path.write_text(broken)
        with pytest.raises(KVMemoryError, match=message):
            command("audit", "--manifest", path, *flags)

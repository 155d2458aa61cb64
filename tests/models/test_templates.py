"""Under any template, a graft covers its example, or else the result, the statistics and the audit say why not."""

from datetime import datetime, timedelta

import pytest
from click.testing import CliRunner
from support import Scripted, accept, block_files, cold_hash, turns
from templates import TEMPLATES, engine_with

from kvmemory import Memory
from kvmemory.cli import inspecting, stats
from kvmemory.domain.causes import Why
from kvmemory.engine import chat, prefix

TASK, SOLUTION, NEW = "Sort 5 books by author.", "Pile them by first letter. " * 8, "Sort 6 books by author."
SYSTEM = "Be brief."
TOOLS = [{"type": "function", "function": {"name": "look", "description": "Finds a book.", "parameters": {}}}]
LOOK = '<tool_call>{"name": "look", "arguments": {}}</tool_call>'
DATED = ["date first", "a fixed date unless told"]
IMPOSSIBLE = ["time first", "task first"]


class Clock:
    moment = datetime(2031, 5, 9, 12, 30)

    def pass_days(self, days):
        self.moment += timedelta(days=days)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(chat, "now", lambda: clock.moment)
    return clock


@pytest.fixture
def stocked(store, tmp_path):
    """Gives a memory with one entry under a template, and its engine."""
    opened = []

    def stock(template, tools=None, *replies):
        engine = Scripted(engine_with(TEMPLATES[template], tmp_path), *replies, *["Done."] * 9)
        opened.append(Memory(store, engine))
        opened[-1].deposit(TASK, SOLUTION, verifier=accept, system=SYSTEM, tools=tools)
        return opened[-1], engine

    yield stock
    for memory in opened:
        memory.close()


def codes(result):
    """Those that say why a graft fell short."""
    reasons = Why.STATE_MISSING, Why.STATE_DATED, Why.TEMPLATE_UNSHARED, Why.STATE_COARSE, Why.TOOLS_AFTER_EXAMPLE
    return [cause.code for cause in result.causes if cause.code in reasons]


def grafts_example(result, engine):
    """Whether the example's text lies within the grafted tokens."""
    grafted = engine.chat.decode(engine.prompts[-1][: result.usage.grafted_tokens])
    return TASK in grafted and SOLUTION in grafted


@pytest.mark.parametrize("tools", [None, TOOLS], ids=["no tools", "tools"])
@pytest.mark.parametrize("template", [name for name in TEMPLATES if name not in IMPOSSIBLE])
def test_the_whole_example_is_grafted_today_and_tomorrow(stocked, clock, template, tools):
    memory, engine = stocked(template, tools)
    named = [Why.TOOLS_AFTER_EXAMPLE] if tools and template == "tools before the last task" else []
    for day in range(2):
        if day and template in DATED:
            rebuilt = memory.solve(NEW, system=SYSTEM, tools=tools)
            assert codes(rebuilt) == [Why.STATE_DATED] and "2031-05-10" in rebuilt.reason
            assert "Today is 10 May 2031." in engine.prompt_text(-1)
        result = memory.solve(NEW, system=SYSTEM, tools=tools)
        assert grafts_example(result, engine) and codes(result) == named
        assert (
            result.logits_sha256 == cold_hash(engine, engine.prompts[-1]) != cold_hash(engine, engine.prompts[-1][1:])
        )
        clock.pass_days(1)
    assert list(memory.stats().short_grafts) == ["state_dated"] * (template in DATED)


def test_control_the_example_rendered_alone_is_not_what_a_prompt_begins_with(stocked, monkeypatch):
    def alone(template, messages, tools, day):
        return prefix.PrefixText(template.render(messages, tools, False, Clock.moment))

    monkeypatch.setattr(chat, "prefix_text", alone)
    memory, engine = stocked("thinks in the last turn")
    result = memory.solve(NEW, system=SYSTEM)
    assert not grafts_example(result, engine) and codes(result) == [Why.TEMPLATE_UNSHARED]

    monkeypatch.setattr(chat, "prefix_text", prefix.prefix_text)  # That state is what earlier releases stored.
    assert codes(memory.solve(NEW, system=SYSTEM)) == [Why.STATE_MISSING]
    assert grafts_example(memory.solve(NEW, system=SYSTEM), engine)


def test_a_steady_template_keeps_the_prefix_that_earlier_releases_stored(tmp_path, clock):
    steady = engine_with(TEMPLATES["steady"], tmp_path).chat
    messages = turns(TASK, "<|im_end|>")
    assert steady.prefix(messages, TOOLS, clock.moment.date()).tokens == steady.encode(messages, TOOLS, reply=False)


@pytest.mark.parametrize("template", IMPOSSIBLE)
def test_a_template_that_allows_no_prefix_shows_in_the_result_the_stats_and_the_audit(stocked, template):
    memory, _ = stocked(template)
    result = memory.solve(NEW, system=SYSTEM)
    assert codes(result) == [Why.TEMPLATE_UNSHARED] and "only 0 of the example's" in result.reason
    short = memory.stats().short_grafts["template_unshared"]
    assert (short.calls, short.grafted_tokens) == (1, 0) and short.example_tokens > len(SOLUTION)
    report = memory.audit()
    assert (report.short, report.different) == (1, 0) and "chat template" in report.comparisons[0].reason


def test_an_engine_that_stores_in_long_steps_says_what_it_misses(stocked):
    memory, engine = stocked("steady")
    engine.grain = 192
    assert codes(memory.solve(NEW, system=SYSTEM)) == [Why.STATE_COARSE]
    assert memory.audit().short == memory.stats().short_grafts["state_coarse"].calls == 1


def test_the_commands_show_a_short_graft(stocked, store, tmp_path):
    memory, _ = stocked("task first")
    memory.solve(NEW, system=SYSTEM)
    options = ["--store", str(store), "--model", str(tmp_path / "model.gguf")]
    assert "template_unshared" in CliRunner().invoke(stats.stats, options[:2]).output
    assert "less than 95% of their example: 1." in CliRunner().invoke(inspecting.audit, options).output


def test_an_entry_is_audited_on_its_own_task_where_the_tools_go_to_the_last_equal_message(stocked):
    memory, _ = stocked("tools before the last task", TOOLS)
    (comparison,) = memory.audit().comparisons
    assert comparison.equal and comparison.grafted_example_tokens == comparison.example_tokens > len(SOLUTION)


def test_workers_on_two_dates_keep_each_others_state_and_older_state_goes(stocked, clock, store):
    memory, engine = stocked("date first")
    one_day = len(block_files(store))
    clock.moment = clock.moment.replace(hour=0)
    clock.moment += clock.moment.astimezone().utcoffset()  # Midnight in UTC, when it is both days somewhere.
    other_day = clock.moment + timedelta(hours=12 if clock.moment.hour >= 12 else -12)
    moments = [clock.moment, other_day] * 2
    for moment in moments[:2]:
        clock.moment = moment
        memory.solve(NEW, system=SYSTEM)
    for moment in moments[2:]:
        clock.moment = moment
        assert grafts_example(memory.solve(NEW, system=SYSTEM), engine)
    assert len(block_files(store)) == 2 * one_day
    clock.pass_days(5)
    assert (memory.warm().built, memory.warm().built, len(block_files(store))) == (1, 0, one_day)


def after_calls(result):
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Shelf 3."} for call in result.tool_calls]
    calls = [{"role": "assistant", "content": result.text, "tool_calls": result.tool_calls}]
    return [*turns(NEW), *calls, *results]


def test_a_step_after_midnight_is_told_the_new_date(stocked, clock):
    memory, engine = stocked("date first", TOOLS, LOOK)
    step = memory.solve(NEW, system=SYSTEM, tools=TOOLS)
    clock.pass_days(1)
    memory.solve(after_calls(step), system=SYSTEM, tools=TOOLS)
    assert "09 May" in engine.prompt_text(0) and "10 May" in engine.prompt_text(1)


def test_parallel_calls_leave_the_start_of_the_prompt_as_it_was(tmp_path):
    single = engine_with(TEMPLATES["one call a turn"], tmp_path).chat
    calls = [{"id": name, "function": {"name": name, "arguments": {}}} for name in ("a", "b")]
    results = [{"role": "tool", "tool_call_id": name, "content": f"Result {name}."} for name in ("b", "a")]
    prompt = single.encode([*turns(NEW), {"role": "assistant", "content": "", "tool_calls": calls}, *results], TOOLS)
    start = single.encode(turns(NEW), TOOLS)
    assert prompt[: len(start)] == start
    text = single.decode(prompt)
    places = [text.index(part) for part in ('"name": "b"', "Result b.", '"name": "a"', "Result a.")]
    assert places == sorted(places)

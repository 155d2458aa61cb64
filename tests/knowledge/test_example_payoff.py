"""Examples are sent for as long as they save failures or steps. The models here are scripted."""

import random
import string

import pytest
from desk import call

from kvmemory import pure
from kvmemory.domain.request import Request
from kvmemory.domain.results import Example
from kvmemory.loop import Ask


@pure
def look(place: str) -> str:
    """Looks somewhere."""
    return place


def right(task, solution):
    return solution != "Wrong."


def tasks(count, kinds=8, first=0):
    """Each is a kind and a task."""
    words = ["".join(random.Random(kind).choices(string.ascii_lowercase, k=9)) for kind in range(kinds)]
    return [(number % kinds, f"{words[number % kinds]} {number}") for number in range(first, first + count)]


def needy(ask):
    return "Right." if ask.example else "Wrong."


@pytest.fixture
def desk(open_desk):
    desk = open_desk(look, families="off")
    for _, task in tasks(8, first=8000):
        desk.memory.deposit(task, "Right.", verifier=right, tools=[look])
    return desk


def sent(desk, asked, reply, **choices):
    """For each task, whether its first attempt had an example."""
    choices = {"verifier": right, "attempts": 1, **choices}
    return [bool(desk.ask(task, reply(kind), **choices).asks[0].example) for kind, task in asked]


def test_they_stop_where_the_model_needs_none_and_come_back_when_it_changes(desk):
    found = sent(desk, tasks(200), lambda kind: "Right.")
    assert all(found[:6]) and sum(found) <= 18
    assert "example_unpaid" in desk.ask(tasks(1, first=900)[0][1]).codes
    assert sum(sent(desk, tasks(100, first=200), lambda kind: needy)) >= 80


def test_they_go_on_where_the_model_needs_them_and_stop_when_it_changes(desk):
    assert 180 <= sum(sent(desk, tasks(200), lambda kind: needy)) < 200
    assert sum(sent(desk, tasks(400, first=200), lambda kind: "Right.")[-100:]) <= 10


def test_one_kind_that_needs_them_keeps_them_among_many_that_do_not(desk):
    asked = tasks(320)
    found = sent(desk, asked, lambda kind: needy if kind == 0 else "Right.")
    assert sum(found[160::8]) >= 18 and sum(found[160:]) <= 40


def test_they_go_on_where_they_only_save_steps(desk):
    def run(task):
        first = lambda ask: "Right." if ask.example else call("look", place="around")  # noqa: E731
        return desk.ask(task, first, "Right.", verifier=right).asks[0].example

    assert sum(bool(run(task)) for _, task in tasks(100)) >= 85


def test_an_example_that_was_left_out_is_the_second_attempts(desk):
    done = [desk.ask(task, needy, needy, verifier=right) for _, task in tasks(30)]
    assert all(one.result.verdict for one in done) and any("example_held_out" in one.codes for one in done)


def test_without_evidence_they_are_sent_unless_the_user_chooses_otherwise(desk, open_desk):
    assert all(sent(desk, tasks(30), lambda kind: "Right.", verifier=None))
    assert not any(sent(desk, tasks(3), lambda kind: "Right.", verifier=None, examples=0))
    assert not any(sent(open_desk(look, examples=0), tasks(3), lambda kind: "Right."))
    assert all(sent(desk, tasks(30, first=30), lambda kind: "Right.", examples=1))


@pytest.mark.conformance
def test_a_reviewers_word_is_evidence_too(desk, open_desk):
    desk, found = open_desk(look, review=True), []
    for _, task in tasks(40):
        done = desk.ask(task, "Right.")
        desk.memory.approve(done.result.answer_id, by="Ann")
        found.append(bool(done.asks[0].example))
    assert all(found[:6]) and sum(found[-15:]) <= 2


def test_a_follow_ups_example_leaves_the_earlier_turns_as_a_providers_cache_has_them():
    def turn(role, content):
        return {"role": role, "content": content}

    history, task = [turn("user", "Hi."), turn("assistant", "Hello.")], turn("user", "And Paris?")
    example = Example(
        id="", task="Rome?", solution="", score=1, turns=(turn("user", "Rome?"), turn("assistant", "Hot."))
    )
    ask = Ask(request=Request(namespace=""), messages=[*history, task], example=example, max_new_tokens=1)
    *earlier, asked, answered, last = ask.as_text()
    assert (earlier, answered, last) == (history, example.turns[1], task)
    assert "another conversation" in asked["content"] and asked["content"].endswith("Rome?")

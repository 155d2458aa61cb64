import pytest
from hypothesis import given
from hypothesis import strategies as st
from kvmemory.verifiers import AnswerKey, Program
from support import accept, turns

from kvmemory import Memory
from kvmemory.demo.tasks import KINDS
from kvmemory.domain.request import Request
from kvmemory.loop import Settings, Tool
from kvmemory.store import search_index

pytestmark = pytest.mark.conformance


def test_each_kind_finds_its_own_example_and_no_other(memory):
    for kind in KINDS:
        first = kind.instances[0]
        assert memory.deposit(first.task, kind.solution, verifier=Program(AnswerKey(first.key))).entry_id
    for kind in KINDS:
        found = memory.recall(kind.instances[1].task)
        assert found.answer is None
        assert [(each.solution, each.score) for each in found.examples] == [(kind.solution, 1)]


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        ("How many integers from 1 to 50 are divisible by 4?", "Count the integers from 1 to 90 divisible by 3."),
        ("What is 17 * 23?", "Compute 3.5 * 1,000"),
        ("计算 3 和 4 的最小公倍数", "请计算 6 和 9 的最小公倍数"),
    ],
)
def test_a_rewording_finds_the_example(memory, stored, asked):
    memory.deposit(stored, "solution", verifier=accept)
    assert 0 < memory.recall(asked).examples[0].score < 1


def test_a_follow_up_replays_but_is_no_example(memory):
    asked = turns("Shall I name France's capital?", "May I?", "Yes please")
    memory.deposit(asked, "Paris", verifier=accept)
    assert memory.recall(asked).answer == "Paris"
    assert memory.recall(turns("Solve 2x = 6.", "Step by step?", "Yes please")).examples == []


def test_every_miss_has_its_reason(memory):
    assert "no entry has this exact task" in memory.recall("Sum the digits of 71.").reason
    memory.deposit("Sum the digits of 25.", "7", verifier=accept, depends_on={"k": "1"})
    assert "similar enough" in memory.recall("Which bird has most digits on its feet?").reason
    assert "system prompt" in memory.recall("Sum the digits of 71.", system="Use French.").reason
    memory.set_version("k", "2")
    assert "withheld" in memory.recall("Sum the digits of 71.").reason


def test_stale_entries_do_not_crowd_out_a_fresh_one(memory):
    memory.deposit("Sum the digits of 25 quickly and carefully.", "fresh", verifier=accept)
    for index in range(1, 60):
        memory.deposit(f"Sum the digits of 25 {'x' * index}.", "stale", verifier=accept, depends_on={"k": "1"})
    memory.set_version("k", "2")
    assert [each.solution for each in memory.recall("Sum the digits of 71.").examples] == ["fresh"]


SYNTAX = ['"', "'", "*", " OR ", " NEAR(", "scope:", "^", "-", "{", ";", "%", "\0", "a", "?"]


@given((st.lists(st.sampled_from(SYNTAX)).map("".join) | st.text()).filter(str.strip))
def test_any_text_is_stored_and_searched_as_text(tmp_path_factory, text):
    with Memory(tmp_path_factory.mktemp("store")) as memory:
        entry_id = memory.deposit(text, text, verifier=accept, system=text).entry_id
        assert memory.recall(text, system=text).answer == memory.entry(entry_id).task == text
        assert memory.recall(f"{text} more", system=text).answer is None


def taught_by(name):
    return f"Which courses does {name} teach?", f"SELECT course FROM teaches WHERE teacher = '{name}'"


def test_a_known_value_does_not_decide_the_ranking(memory):
    memory.deposit(*taught_by("Ann Lee"), verifier=accept)
    office = "SELECT room FROM staff WHERE name = 'Jean Paul van der Berg'"
    memory.deposit("Where does Jean Paul van der Berg sit?", office, verifier=accept)
    best = memory.recall("which courses does jean paul van der berg teach?").examples[0]
    assert (best.task, best.score) == (taught_by("Ann Lee")[0], 1)


def test_a_new_name_is_masked_and_a_forgotten_value_is_not(memory):
    memory.deposit(*taught_by("Ann Lee"), verifier=accept)
    other = memory.deposit(*taught_by("bo diaz"), verifier=accept)
    assert memory.recall(taught_by("Cy Young")[0]).examples[0].score == 1
    assert memory.recall("which courses does bo diaz teach").examples[0].score == 1
    memory.forget(other.entry_id)
    assert memory.recall("which courses does bo diaz teach").examples[0].score < 1


def test_a_value_that_is_mostly_an_ordinary_word_stays_one(memory):
    memory.deposit("List the open tickets.", "SELECT * FROM tickets WHERE state = 'open'", verifier=accept)
    for place in "shop", "bank":
        memory.deposit(f"When is the {place} open?", f"SELECT opens FROM {place}", verifier=accept)
        memory.deposit(f"When is the {place} shut?", f"SELECT shuts FROM {place}", verifier=accept)
    assert memory.recall("So when is the bank open?").examples[0].solution == "SELECT opens FROM bank"


def test_solutions_that_differ_only_in_their_values_are_one_example(memory):
    for name, wording in ("Ann", "{}"), ("Bo", "{}"), ("Cy", "{} Now."), ("O'Dea", "Say: {}"):
        task, query = taught_by(name)
        memory.deposit(wording.format(task), query.replace("O'D", "O''D"), verifier=accept)
    memory.deposit("How many courses does Ed teach?", "SELECT count(*) FROM teaches WHERE who = 'Ed'", verifier=accept)
    memory.deposit("Which courses does Flo take?", "SELECT course FROM takes WHERE who = 'Flo'", verifier=accept)
    found = memory.recall(taught_by("Gus")[0]).examples
    assert [example.solution.split("'")[1] for example in found] == ["Bo", "Ed", "Flo"]


@pytest.mark.parametrize(
    ("stored", "asked", "is_found"),
    [
        ("Today is 2025-03-04.", "Today is 2025-03-05.", True),
        ("It is Friday, 7 March 2025, 9:05 am.", "It is Monday, 12 May 2025, 11:40 pm.", True),
        ("Use schema 1.2.", "Use schema 1.3.", False),
        ("Today is 2025-03-04. Be brief.", "Today is 2025-03-05. Use French.", False),
    ],
)
def test_an_example_crosses_a_date_in_the_system_prompt_and_a_replay_does_not(memory, stored, asked, is_found):
    memory.deposit("Sum the digits of 25.", "7", verifier=accept, system=stored)
    found = memory.recall("Sum the digits of 25.", system=asked)
    assert (found.answer, bool(found.examples)) == (None, is_found)
    assert not memory.using("other").recall("Sum the digits of 25.", system=asked).examples


def test_a_retriever_that_names_no_tools_finds_examples_with_any(memory):
    for tool in "sql", "shell":
        memory.deposit(f"Count the rows by {tool}.", tool, verifier=accept, tools=[{"name": tool}])

    def retrieved(**options):
        found = memory.runtime.retrieve("Count the rows by sql.", Settings(), 3, **options)
        return [(hit.metadata["solution"], hit.metadata["route"]) for hit in found]

    assert retrieved() == [("sql", "text"), ("shell", "text")]
    assert retrieved(system="Use French.") == retrieved(tools=[Tool.of(accept)]) == []
    assert memory.recall("Count the rows by sql.").examples == []


def test_similar_entries_have_the_requests_system_prompt_apart_from_its_date(memory):
    systems = "Today is 2025-03-01.", "Be brief."
    ids = [memory.deposit(*taught_by("Ann"), verifier=accept, system=system).entry_id for system in systems]
    request = Request.of("default", "Say which courses Bo has.", "Today is 2025-03-02.", None, None)
    assert [outline.id for outline in memory.resources.store.entries.similar(request, 8, 8)] == ids[:1]


def test_a_retriever_takes_different_solutions_first_and_then_fills_its_places(memory):
    other = memory.deposit("Sum the digits of 7 again.", "print(sum(divmod(7, 10)))", verifier=accept).entry_id
    for number in range(20, 32):
        memory.deposit(f"Sum the digits of {number}.", f"print(sum(map(int, str({number}))))", verifier=accept)
    assert len(memory.recall("Sum the digits of 99.").examples) == 2
    for most in 2, 12:
        found = [hit.id for hit in memory.runtime.retrieve("Sum the digits of 99.", Settings(), most)]
        assert len(found) == most and found[-1] == other


def test_a_search_leaves_out_common_terms_only_once_its_rare_ones_say_enough(memory, monkeypatch):
    index = memory.resources.store.shapes.index
    index.add([search_index.Item(1, "scope", ["rare", "common"]), search_index.Item(2, "scope", ["common"])])
    monkeypatch.setattr(search_index, "_ENOUGH_LISTINGS", 2)
    for weight, found in (100.0, [1]), (2.0, [1, 2]):
        with memory.resources.store.reading():
            assert list(index.likest("scope", {"rare": weight, "common": 1.0}, 2)) == found

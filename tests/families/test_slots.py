"""Families of queries, JSON and programs whose slots take names."""

import json
import sqlite3
from contextlib import closing

import pytest
from desk import BY_MODEL, Desk, accept
from hypothesis import given, settings
from hypothesis import strategies as st
from kvmemory.verifiers import AnswerKey, Program, Sql

from kvmemory import Memory, ModelError
from kvmemory.families.clock import Moment, holds_until
from kvmemory.families.forms import Cutter
from kvmemory.families.mentions import Mentions
from kvmemory.families.phrasing import Phrasing
from kvmemory.families.refusal import Refusal
from kvmemory.families.returned import Returned

CITIES = ["Austin", "Boston", "Chicago", "Coeur d'Alene", "New York", "Truth or Consequences"]
STATES = ["Texas", "Ohio", "Utah", "Idaho", "New York"]


def change(database, *statements):
    with closing(sqlite3.connect(database)) as db, db:
        for statement in statements:
            db.execute(statement)


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "geo.db")) as db, db:
        for table, names in ("city", CITIES), ("state", STATES):
            db.execute(f"CREATE TABLE {table} (name TEXT, people INTEGER)")
            db.executemany(f"INSERT INTO {table} VALUES (?, ?)", [(name, 10 + at) for at, name in enumerate(names)])
    return tmp_path / "geo.db"


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path / "store")


def query(table, name):
    return f"SELECT people FROM {table} WHERE name = '{name}'"


def teach(desk, database, table, names, wording="how many live in {}"):
    for name in names:
        desk.teach(wording.format(name.lower()), query(table, name), verifier=Sql(database, query(table, name)))


def test_a_slot_takes_the_columns_values_in_a_later_call_without_a_verifier(desk, database):
    teach(desk, database, "city", CITIES[:3])
    memory = Memory(desk.memory.resources.store.folder, families="always")
    result = memory.solve("how many live in coeur d'alene")
    assert (result.route, result.text, result.shown) == ("family", query("city", "Coeur d''Alene"), result.text)
    assert memory.solve("how many live in truth or consequences").text == query("city", CITIES[5])
    for unknown in "texas", "all but austin", "austin and boston", "austin's suburbs", "x'; DROP TABLE city; --":
        with pytest.raises(ModelError, match=r"by the list guard, .* is not in the column city.name"):
            memory.solve(f"how many live in {unknown}")


def test_a_value_that_two_families_know_goes_to_the_model(desk, database):
    teach(desk, database, "city", CITIES[:3])
    for count in 1, 3:
        teach(desk, database, "state", STATES[count // 2 : count])
        assert desk.ask("how many live in coeur d'alene").result.route == "family"
        assert "families_differ" in desk.ask("how many live in new york").codes
    assert desk.ask("how many live in idaho").result.text == query("state", "Idaho")


def test_new_rows_keep_a_family_and_a_new_schema_withholds_it(desk, database):
    teach(desk, database, "city", CITIES[:3])
    change(database, "UPDATE city SET people = 1", "INSERT INTO city VALUES ('Reno', 2)")
    assert desk.ask("how many live in reno").result.text == query("city", "Reno")
    change(database, "ALTER TABLE city ADD COLUMN area")
    assert desk.ask("how many live in reno").result.text == BY_MODEL


def test_by_default_only_a_pass_serves_it_and_running_is_no_pass(tmp_path, database):
    desk = Desk(tmp_path / "store", families="verified")
    teach(desk, database, "city", CITIES[:3])
    task, right = "how many live in new york", query("city", "New York")
    assert desk.ask(task).result.text == desk.ask(task, verifier=Sql(database)).result.text == BY_MODEL
    result = desk.ask(task, verifier=Sql(database, right)).result
    assert (result.route, result.text, result.verdict.status) == ("family", right, "pass")


def test_without_a_database_a_query_takes_only_certified_values(desk):
    for name in CITIES[:3]:
        desk.teach(f"Population of {name}", query("city", name))
    desk.teach("Is Reno a city?", "SELECT count(*) FROM city WHERE name = 'Reno'")
    assert desk.ask("Population of Reno").result.text == query("city", "Reno")
    assert desk.ask("Population of Texas").result.text == BY_MODEL


def test_a_number_that_is_also_a_constant_by_chance_fills_only_its_own_site(desk):
    best = "SELECT name FROM pupil WHERE grade = {} ORDER BY mark LIMIT {}"
    for grade, count in (2, 5), (3, 6), (4, 7):
        desk.teach(f"The best {count} of grade {grade}", best.format(grade, count))
    desk.teach("Who leads grade 1?", best.format(1, 1))
    assert desk.ask("The best 8 of grade 9").result.text == best.format(9, 8)
    assert desk.ask("Who leads grade 9?").result.text == BY_MODEL


def test_a_pattern_takes_no_wildcard(desk):
    like = "```sql\nSELECT id FROM note WHERE body LIKE '%{}%'\n```"
    for word in "tax", "rent", "fuel":
        desk.teach(f'Notes with "{word}"', f"This finds {word}:\n{like.format(word)}")
    result = desk.ask('Notes with "it\'s"').result
    assert (result.shown, result.text) == (like.format("it''s"), like.format("it''s").splitlines()[1])
    assert "guard_quoting" in desk.ask('Notes with "100%"').codes


def test_a_pattern_takes_whole_words_of_the_columns_values(desk, database):
    like = "SELECT people FROM city WHERE name LIKE '%{}%'"
    for name in CITIES[:3]:
        desk.teach(f"Cities like {name}", like.format(name), verifier=Sql(database, like.format(name)))
    assert desk.ask("Cities like York").result.text == like.format("York")
    assert "guard_list" in desk.ask("Cities like Yor").codes


@pytest.mark.parametrize(
    ("wording", "condition", "values"),
    [
        ("Sales in {}", "day BETWEEN '{0}-01-01' AND '{0}-12-31'", (2011, 2012, 2013, 2014)),
        ("Sales in the last {} days", "day > date('now', '-{} days')", (7, 14, 90, 30)),
    ],
)
def test_a_slot_may_be_a_part_of_a_string(desk, wording, condition, values):
    queries = {wording.format(value): f"SELECT sum(n) FROM sale WHERE {condition.format(value)}" for value in values}
    *certified, (task, expected) = queries.items()
    for known in certified:
        desk.teach(*known)
    assert desk.ask(task).result.text == expected


def test_json_and_programs_take_strings(desk):
    for word in "apple", "kiwi", "fig":
        desk.teach(f"Tag '{word}' for a@{word}.org", json.dumps({"to": f"a@{word}.org", "tag": word}))
        program = f"# {word}\nprint(len('{word}'))"
        desk.teach(f"How long is '{word}'?", program, verifier=Program(AnswerKey(str(len(word)))))
    assert json.loads(desk.ask("Tag 'a \"b\"\\' for c@d.io").result.text) == {"to": "c@d.io", "tag": 'a "b"\\'}
    result = desk.ask("How long is 'it's'?", verifier=AnswerKey("4")).result
    assert (result.route, result.text, result.shown) == ("family", 'print(len("it\'s"))', "4")


def test_an_unchecked_solution_is_a_local_models_draft(tmp_path, tiny, monkeypatch):
    memory, drafts = Memory(tmp_path, tiny), []
    for name in "a", "b", "c":
        memory.deposit(f"Tag '{name}'", json.dumps({"tag": name}), verifier=accept)
    generate = tiny.generate

    def watched(logits, state, *rest, **options):
        drafts.append(tiny.chat.decode(state.draft_tokens))
        return generate(logits, state, *rest, **options)

    monkeypatch.setattr(tiny, "generate", watched)
    assert memory.solve("Tag 'd'", max_new_tokens=2).route == "graft"
    assert len(drafts) == 1 and drafts[0].startswith('{"tag": "d"}')


PIECES = st.sampled_from(["May 3", "2031-02-30", "31/12/2031", "9:30pm", "-1,200.5", "3 weeks", *"'\"\\ -[]{}:,.\n"])
TEXTS = st.lists(PIECES | st.text(st.characters(codec="utf-8"), max_size=4), max_size=8).map("".join)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(TEXTS)
def test_any_text_stays_one_value_in_each_language(text):
    cutter = Cutter(Mentions("x", Moment.of(2e9, None)), "sqlite")
    assert json.loads(cutter.solution('["x"]', is_program=False).filled(iter([text]))) == [text]
    assert eval(cutter.solution("'x'", is_program=True).filled(iter([text]))) == text
    try:
        filled = cutter.solution("SELECT 'x' FROM (SELECT NULL)", is_program=False).filled(iter([text]))
    except Refusal:
        assert "\0" in text
    else:
        with closing(sqlite3.connect(":memory:")) as db:
            assert db.execute(filled).fetchall() == [(text,)]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(TEXTS, TEXTS)
def test_any_task_and_arguments_are_cut_without_loss(task, value):
    form = Cutter(Mentions(f"{task} {value[2:]}", Moment.of(2e9, task)), None).arguments("tool", {"a": value})
    assert json.loads(form.filled(site.value for site in form.sites)) == {"a": value}
    assert all(f"<{one} {other}>" == f"<{task}>" for one, other in Phrasing(("<", " ", ">")).splits(f"<{task}>"))
    assert all(isinstance(found, str) for found in Returned.of(value).places)
    assert (holds_until(value, 2e9, task) or 2e9) >= 2e9

"""One clear error, and the store as it was."""

import pytest
from kvmemory.verifiers import AnswerKey
from support import accept, snapshot

from kvmemory import InputError, Memory, ModelError, StoreError

BAD_CALLS = [
    ({"task": ""}, "task is empty"),
    ({"task": " \n"}, "task is empty"),
    ({"task": []}, "task is empty"),
    ({"task": [{"role": "system", "content": "Hi"}]}, "task is empty"),
    ({"task": None}, "string or a list"),
    ({"task": ["Hi"]}, "Message 1"),
    ({"task": [{"role": "user", "content": [{"type": "image"}]}]}, "Give a string"),
    ({"task": "a\udc80"}, "not valid Unicode"),
    ({"task": "x" * 4_000_001}, "at most 4,000,000"),
    ({"task": "x" * 1024}, "context of 1,024"),
    ({"system": 7}, "system prompt"),
    ({"tools": ["add"]}, "functions or JSON schemas"),
    ({"tools": [{"run": accept}]}, "cannot be written as JSON"),
    ({"depends_on": ["k"]}, "mapping"),
    ({"depends_on": {"k": 2}}, "version of 'k'"),
    ({"ttl": 0}, "ttl"),
    ({"ttl": float("nan")}, "ttl"),
    ({"attempts": 0}, "attempts"),
    ({"max_new_tokens": 0}, "max_new_tokens"),
    ({"verifier": "4"}, "verifier"),
    ({"verifier": AnswerKey}, "verifier"),
]


@pytest.fixture
def unchanged(memory, store):
    memory.deposit("2 + 2?", "4", verifier=accept, depends_on={"k": "v1"})
    before = snapshot(store)
    yield
    assert snapshot(store) == before


@pytest.mark.parametrize(("call", "message"), BAD_CALLS, ids=[message for _, message in BAD_CALLS])
def test_a_bad_argument_is_named(unchanged, store, tiny, call, message):
    with Memory(store, tiny) as memory, pytest.raises(InputError, match=message):
        memory.solve(**{"task": "Hi", "depends_on": {"k": "v2"}} | call)


def test_a_miss_without_a_model_says_what_to_do(unchanged, memory):
    with pytest.raises(ModelError, match=r"no entry has this exact task.*Pass model="):
        memory.solve("Hi", depends_on={"k": "v2"})


@pytest.mark.parametrize("model", ["./no-such-folder", "not a/valid/name", "~no-such-user/model"])
def test_an_unknown_model_is_named(unchanged, store, model):
    with Memory(store, model) as memory:
        with pytest.raises(ModelError, match=model):
            memory.solve("Hi", depends_on={"k": "v2"})
        with pytest.raises(ModelError, match=model):
            memory.deposit("Hi", "Hello", verifier=accept)


@pytest.mark.parametrize(("solution", "verifier"), [("", accept), (4, accept), ("4", None)])
def test_a_deposit_needs_a_solution_and_a_verifier(unchanged, memory, solution, verifier):
    with pytest.raises(InputError):
        memory.deposit("Hi", solution, verifier=verifier)


@pytest.mark.parametrize("below", ["", "below"])
def test_a_store_path_that_is_a_file_is_left_alone(tmp_path, tiny, below):
    (tmp_path / "notes").write_text("mine")
    with Memory(tmp_path / "notes" / below, tiny) as memory:
        for call in (
            lambda: memory.solve("Hi"),
            lambda: memory.deposit("Hi", "Hello", verifier=accept),
            lambda: memory.set_version("k", "v"),
        ):
            with pytest.raises(StoreError, match=r"notes.*Choose a folder"):
                call()
    assert (tmp_path / "notes").read_text() == "mine"


def test_reading_and_failing_create_no_store(memory, store):
    assert (memory.recall("Hi").answer, list(memory.entries()), memory.forget("x"), memory.stats().entries) == (
        None,
        [],
        [],
        0,
    )
    with pytest.raises(ModelError):
        memory.solve("Hi", depends_on={"k": "v"})
    assert not store.exists()


@pytest.mark.parametrize(
    "options",
    [{"store": ""}, {"namespace": ""}, {"disk_budget": -1}, {"families": "yes"}, {"model": 7}, {"base_url": "x"}],
)
def test_bad_settings_are_refused_at_once(store, options):
    with pytest.raises(InputError):
        Memory(**{"store": store} | options)


def test_a_url_is_not_mistaken_for_a_folder_or_repeated():
    with pytest.raises(InputError, match="mysql://") as raised:
        Memory("mysql://me:hunter2@localhost/db")
    assert "hunter2" not in str(raised.value)

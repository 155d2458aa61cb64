import pytest
from kvmemory.verifiers import AnswerKey, Program
from support import Scripted

from kvmemory import Memory
from kvmemory.demo import steps
from kvmemory.demo.tasks import KINDS


def test_each_key_agrees_with_its_program():
    for kind in KINDS:
        for numbers, instance in zip(kind.numbers, kind.instances, strict=True):
            assert Program(AnswerKey(instance.key))(instance.task, kind.program.format(*numbers))


@pytest.mark.conformance
def test_the_demo_supplies_only_what_the_model_did_not_find(store, tiny, monkeypatch):
    found = f"print({KINDS[0].instances[0].key})"
    monkeypatch.setattr(steps, "load_engine", lambda model: Scripted(tiny, found, "no", "no", "no"))
    *_, first, second = steps.first_process(store, "any", kinds=2)
    assert (first.source, second.source) == ("model", "supplied")
    with Memory(store) as memory:
        assert [memory.entry(each.entry_id).solution for each in (first, second)] == [found, KINDS[1].solution]

import pytest
from kvmemory.verifiers import AnswerKey, Program
from support import Scripted

from kvmemory import Memory
from kvmemory.demo import plan, steps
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


def test_the_demos_plan_cancels_a_new_customers_orders_and_leaves_a_near_miss_alone():
    *taught, near_miss, new = plan.cancel_orders()
    assert [(handled.model_calls, handled.result.verdict.status) for handled in taught] == [(4, "pass")] * 3
    assert near_miss.model_calls == 1 and "cancel_order" not in [step.tool for step in near_miss.steps]
    assert (new.model_calls, new.result.route, new.result.verdict.status) == (0, "family", "pass")
    assert [step.tool for step in new.steps] == ["find_customer", "open_orders", *["cancel_order"] * 3]

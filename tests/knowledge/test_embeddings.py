"""Examples that are found by meaning. Most of these tests use a stand-in for the model, which knows two topics."""

import os
import sys
from base64 import b64encode

import numpy as np
import pytest
from stores import found_in, sql
from support import accept, python, snapshot

from kvmemory import Memory
from kvmemory.models import embeddings
from kvmemory.store import vectors

STORED, REWORDED = "What is the price of a car?", "How much do automobiles cost?"


class Topics:
    name = "topics"

    def __init__(self):
        self.embedded = []

    def embed(self, shape):
        self.embedded.append(shape)
        is_about_cars = "car" in shape.split() or "automobiles" in shape
        return np.repeat(np.float32([is_about_cars, not is_about_cars]), 16) / 4


@pytest.fixture
def model(monkeypatch):
    model = Topics()
    monkeypatch.setattr(embeddings, "embedder", lambda: model)
    return model


def fill(memory, count):
    for number in range(count):
        memory.deposit(f"Spell {'z' * (number + 1)}.", "z", verifier=accept)


def found(memory, task=REWORDED):
    return [example.task for example in memory.recall(task).examples]


@pytest.mark.conformance
def test_a_task_that_shares_no_stem_is_found_and_each_vector_is_made_once(memory, store, model, monkeypatch):
    memory.deposit(STORED, "9", verifier=accept)
    fill(memory, 50)
    before = snapshot(store)
    assert model.embedded == [] and found(memory) == [STORED] and snapshot(store) == before
    memory.deposit("Name a bird.", "Wren", verifier=accept)
    model.embedded.clear()
    assert found(Memory(store)) == [STORED] and model.embedded == ["name a bird", "how much do automobiles cost"]
    monkeypatch.setattr(embeddings, "embedder", lambda: None)
    assert found(memory) == []


def test_a_search_embeds_a_bounded_number_and_later_ones_catch_up(memory, model, monkeypatch):
    monkeypatch.setattr(vectors, "_EMBEDDED_AT_FIRST", 4)
    memory.deposit(STORED, "9", verifier=accept)
    fill(memory, 50)
    assert found(memory) == [] and len(model.embedded) == 4 + 4 + 1
    assert [found(memory) for _ in range(3)] == [[], [], [STORED]]


@pytest.mark.conformance
@pytest.mark.parametrize("is_stored", [False, True])
def test_erasing_leaves_no_vector(memory, store, model, is_stored):
    entry_id = memory.deposit(STORED, "9", verifier=accept).entry_id
    assert found(memory) == [STORED]
    vector = b64encode(bytes([64] * 15)).decode()
    if is_stored:
        fill(memory, 1)
        assert found_in(store, vector)
    memory.forget(entry_id)
    fill(memory, 2)
    assert not found_in(store, vector) and sql(store, "SELECT * FROM vectors") == [] and found(memory) == []


def test_warming_stores_every_vector_and_replaces_another_models(store, tiny, model):
    with Memory(store, tiny) as memory:
        memory.deposit(STORED, "9", verifier=accept)
        for model.name in "one", "one", "other":
            memory.warm()
    assert len(model.embedded) == 2 and found(Memory(store)) == [STORED] and len(model.embedded) == 3


def test_another_script_is_left_to_the_stems(memory, model):
    memory.deposit("计算最小公倍数", "12", verifier=accept)
    assert found(memory, "今天天气好吗") == [] and model.embedded == []


def test_depositing_and_replaying_load_nothing(store):
    code = """
import sys
from kvmemory import Memory
memory = Memory(sys.argv[1])
for task in "Name a bird.", "Name a fish.":
    memory.deposit(task, "Ray", verifier=lambda *_: True)
print(memory.solve(task).route, memory.recall(task).answer, {"onnxruntime", "huggingface_hub"} & sys.modules.keys())
"""
    assert python(code, store, env={embeddings.VARIABLE: ""}) == "replay Ray set()"


@pytest.mark.parametrize(("lacking", "warnings"), [("package", 0), ("model", 1)])
def test_without_it_the_stems_work_and_it_is_tried_once(memory, tmp_path, monkeypatch, caplog, lacking, warnings):
    monkeypatch.setattr(embeddings, "_loaded", embeddings._Loaded())
    monkeypatch.setenv(embeddings.VARIABLE, os.fspath(tmp_path) if lacking == "model" else "")
    if lacking == "package":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    memory.deposit(STORED, "9", verifier=accept)
    assert [found(memory, "Give the price of one car.") for _ in range(2)] == [[STORED]] * 2
    assert caplog.text.count("by their words alone") == warnings


@pytest.mark.real_model
def test_the_real_model_finds_a_rewording_and_nothing_for_a_stranger(memory, monkeypatch):
    for task in STORED, "Who teaches the biology course?", "Sum the digits of 25.":
        memory.deposit(task, "?", verifier=accept)
    assert found(memory) == []
    monkeypatch.delenv(embeddings.VARIABLE)
    assert found(memory) == [STORED]
    assert found(memory, "What is the capital of Peru?") == found(memory, "Write a poem about autumn.") == []

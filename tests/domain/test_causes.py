"""Causes are codes with data, and the sentences are made from them."""

import ast
import json
import pickle
import re
from dataclasses import replace
from string import Formatter

import pytest
from kvmemory.adapters.agent import Agent
from support import ROOT

from kvmemory import Why


def uses():
    for folder in "kvmemory", "adapters":
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text("utf-8"))):
                if isinstance(node, ast.Call) and re.fullmatch(r"Why\.\w+", ast.unparse(node.func)):
                    yield path, node


def test_every_cause_in_the_source_is_given_what_its_sentence_needs():
    checked = 0
    for path, call in uses():
        sentence = Why[call.func.attr].sentence
        needed = {name for _, name, _, _ in Formatter().parse(sentence) if name}
        given = {keyword.arg for keyword in call.keywords} | ({"because"} if call.args else set())
        assert needed <= given and ("because" in needed) == ("because" in given), (path, call.lineno)
        checked += 1
    assert checked > 100


def test_a_code_is_its_name_in_lower_case():
    assert all(why.value == name.lower() for name, why in Why.__members__.items())


def test_data_stays_text_in_a_sentence():
    assert str(Why.NO_STAMPS(tool="{tool} {0} {because}")) == "the tool {tool} {0} {because} reported no stamps"


@pytest.fixture
def stale(memory):
    kept = memory.deposit("2 + 2?", "4", verifier=lambda *_: True, depends_on={"table": "v1"})
    memory.set_version("table", "v2")
    return kept.entry_id


def test_each_cause_is_followed_by_the_one_behind_it(memory, stale):
    found = memory.recall("2 + 2?")
    assert [cause.as_json() for cause in found.causes[:2]] == [
        {"code": "entry_withheld", "data": {"entry": stale}},
        {"code": "stale_stamp", "data": {"key": "table", "version": "v1", "current": "v2"}},
    ]
    assert found.reason.startswith(f"entry {stale} is withheld: its stamp table is 'v1'")
    assert found.reason.count("its stamp table") == 1
    for same in replace(found), pickle.loads(pickle.dumps(found)):
        assert (same.causes, same.reason) == (found.causes, found.reason)


def test_results_deposits_and_metadata_have_them(memory):
    kept = memory.deposit("2 + 2?", "4", verifier=lambda *_: True)
    assert kept.causes[0] == Why.DEPOSITED(entry=kept.entry_id)
    for result in memory.solve("2 + 2?"), Agent(memory).run("2 + 2?"):
        metadata = json.loads(json.dumps(result.metadata()))
        assert metadata["causes"] == [{"code": "exact_task", "data": {"entry": kept.entry_id}}]
        assert metadata["reason"] == f"entry {kept.entry_id} has this exact task"

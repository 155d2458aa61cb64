"""A declared tool's code is part of its stamp."""

import functools
import runpy

import pytest
from support import accept, python
from ways import AGENTS, ask, call

from kvmemory.tools.schemas import tools_of

SOURCE = '''
import functools, re
from kvmemory import pure, read_only

RATE, NAMES, PATTERN = 16, frozenset({"a", "b", "c"}), re.compile("a+")
TABLE = {"de": 100}
calls, seen = 0, []

@functools.cache
def helper(net):
    return net * (TABLE["de"] + RATE) if net > 0 else -helper(-net)

class Rounding:
    places = 2
    def __init__(self, unit):
        self.unit, self.uses = unit, 0
    def of(self, value):
        self.uses += 1
        return round(value / self.unit, self.places)

rounding = Rounding(100.0)

def make(fee):
    def gross(net: int, tip: int = 0) -> float:
        """Adds VAT."""
        global calls
        calls += 1
        seen.append(PATTERN.match("a") and "a" in NAMES)
        return rounding.of(helper(net)) + fee + tip
    return pure(gross)

gross = make(7)

@read_only
def price(country: str) -> int:
    return TABLE[country]
'''


@pytest.fixture
def load(tmp_path):
    def load(source=SOURCE):
        path = tmp_path / f"tools_{len(list(tmp_path.glob('*.py')))}.py"
        path.write_text(source)
        scope = {"__name__": path.stem, "__file__": str(path)}
        exec(compile(source, str(path), "exec"), scope)
        return scope

    return load


def version(tool):
    (found,) = tools_of([tool])
    return found.stamp[f"tool-schema/{found.name}/code"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ fee", "- fee"),
        ("net > 0", "net > 1"),
        ("= 16", "= 19"),
        ("make(7)", "make(8)"),
        ("int = 0", "int = 1"),
        ('"de": 100', '"de": 101'),
        ("a+", "a*"),
        ("places = 2", "places = 3"),
        ("value / self", "value // self"),
        ("Rounding(100.0)", "Rounding(10.0)"),
    ],
)
def test_a_change_to_what_it_reaches_is_another_version(load, old, new):
    assert version(load()["gross"]) != version(load(SOURCE.replace(old, new))["gross"])


def test_comments_lines_paths_other_code_and_state_change_nothing(load):
    tools = load()
    moved = load("# Prices\n\n" + SOURCE.replace("calls += 1", "calls += (1)  # Counts.").replace("[country]", "[0]"))
    before = version(tools["gross"]), version(tools["price"])
    tools["gross"](100)
    tools["TABLE"]["fr"] = 120
    assert before == (version(moved["gross"]), version(tools["price"])) and before[0] == version(tools["gross"])
    assert version(load(SOURCE.replace('"de": 100', '"de": 101'))["price"]) == before[1]


def test_a_partials_arguments_count(load):
    gross = load()["gross"]
    assert len({version(functools.partial(gross, tip=tip)) for tip in (1, 1, 2)}) == 2


def test_code_is_not_taken_for_the_source_that_has_replaced_it(load):
    on_disk = SOURCE.replace("TABLE[country]", "TABLE[country] + 1")
    fixed = load(on_disk)
    running = {"__name__": "running"}
    exec(compile(on_disk.replace("] + 1", "] + 2"), fixed["__file__"], "exec"), running)
    assert version(running["price"]) != version(fixed["price"])


def test_another_process_finds_the_same_version(load):
    path = load()["__file__"]
    code = """
import runpy, sys
from kvmemory.tools.schemas import tools_of
print(tools_of([runpy.run_path(sys.argv[1])["gross"]])[0].stamp["tool-schema/gross/code"])
"""
    assert python(code, path, env={"PYTHONHASHSEED": "7"}) == version(runpy.run_path(path)["gross"])


@pytest.mark.parametrize("way", AGENTS)
def test_an_answer_from_the_old_code_does_not_replay(way, load, memory, script):
    script.replies = [call("gross", net=100), "123", "126"]
    old, new = load()["gross"], load(SOURCE.replace("= 16", "= 19"))["gross"]
    made = ask(way, memory, "100 gross?", tools=[old], verifier=accept)
    assert ask(way, memory, "100 gross?", tools=[new]).text == "126"
    assert ask("agent", memory, "100 gross?", tools=[old]).entry_id == made.entry_id

"""A declared tool's code is part of its stamp."""

import functools
import os
import runpy
import sys
import types

import pytest
from kvmemory.adapters.langchain.conversion import tool_of
from support import accept, python
from ways import AGENTS, ask, call

from kvmemory.tools.tool import tools_of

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
def load(tmp_path, monkeypatch):
    def load(source=SOURCE):
        path = tmp_path / f"tools_{len(list(tmp_path.glob('*.py')))}.py"
        path.write_text(source)
        monkeypatch.setitem(sys.modules, path.stem, types.ModuleType(path.stem))
        scope = vars(sys.modules[path.stem])
        scope["__file__"] = str(path)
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


def tool_source(setup, expression, declare="pure"):
    modules = (
        "collections, dataclasses, datetime, enum, functools, os, pathlib, pydantic, string, tempfile, time, types"
    )
    return f"""
import {modules}
from kvmemory import pure, read_only
{setup}
@{declare}
def gross(net: int) -> int:
    return {expression}
"""


VAT = "class Vat:\n def apply(self, net): return net * XX\n"
CHANGES = {
    "namespace": ("R = types.SimpleNamespace(rate=XX)", "R.rate"),
    "dataclass in a dict": ("@dataclasses.dataclass\nclass Rate:\n pct: int\nR = {1: Rate(XX)}", "R[1].pct"),
    "dataclass default": ("@dataclasses.dataclass(slots=True)\nclass Rate:\n pct: int = XX", "Rate().pct"),
    "slots": ("class Rate:\n __slots__ = ['pct']\nR = Rate()\nR.pct = XX", "R.pct"),
    "object in a list": (VAT + "R = [Vat()]", "R[0].apply(net)"),
    "class in a dict": (VAT + "R = {1: Vat}", "R[1]().apply(net)"),
    "pairs after a builtin": ("def vat(net): return XX\nR = [(0, abs), (1, vat)]", "R[1][1](net)"),
    "registry": ("R = {}\ndef add(f): R[1] = f\n@add\ndef vat(net): return XX", "R[1](net)"),
    "table in itself": ("def vat(table): return XX\nR = {}\nR[0], R[1] = R, functools.partial(vat, R)", "R[1]()"),
    "super": (VAT + "class Sub(Vat):\n def apply(self, net): return super().apply(net)", "Sub().apply(net)"),
    "operator": ("class Vat:\n def __getitem__(self, net): return XX\nR = Vat()", "R[net]"),
    "getattr": (VAT, "getattr(Vat(), 'app' + 'ly')(net)"),
    "cached_property": ("class Vat:\n @functools.cached_property\n def rate(self): return XX", "Vat().rate"),
    "singledispatch": ("@functools.singledispatch\ndef f(n): ...\n@f.register\ndef _(n: int): return XX", "f(net)"),
    "singledispatchmethod": (
        "class V:\n @functools.singledispatchmethod\n def f(self, n): ...\n"
        " @f.register\n def _(self, n: int): return XX\n @f.register\n def _(self, n: str): ...",
        "V().f(net)",
    ),
    "pydantic default": ("class Rate(pydantic.BaseModel):\n pct: int = XX", "Rate().pct"),
    "mappingproxy": ("R = types.MappingProxyType({1: XX})", "R[1]"),
    "enum": ("class Rate(enum.Enum):\n DE = XX", "Rate['DE'].value"),
    "template": ("R = string.Template(str(XX))", "R.substitute()"),
    "namesake of state": ("class Rate:\n pct = XX\ndef f(out):\n out.pct = Rate.pct\n return out.pct", "f(Rate())"),
    "namesake of a time": ("def g():\n at = time.time()\ndef make(at): return lambda: at\nf = make(XX)", "f()"),
    "setting named like a token": ("MAX_TOKENS = XX", "MAX_TOKENS"),
    "what a call makes of a path": ("def read(path): return XX\nR = read(__file__)", "R"),
}


@pytest.mark.parametrize("case", CHANGES)
def test_a_change_is_seen_in_the_source_and_in_what_was_loaded(load, monkeypatch, case):
    source = tool_source(*CHANGES[case])
    for declare in "pure", "read_only":
        edits = [source.replace("XX", rate).replace("@pure", f"@{declare}") for rate in ("16", "16", "19")]
        old, same, new = (version(load(edit)["gross"]) for edit in edits)
        assert old == same != new
    if "return XX" not in source and "net * XX" not in source and case != "dataclass default":
        versions = set()
        for rate in "16", "19":
            monkeypatch.setenv("RATE", rate)
            versions.add(version(load(source.replace("XX", "int(os.environ['RATE'])"))["gross"]))
        assert len(versions) == 2


def test_a_table_may_be_filled_below_the_tool(load):
    source = tool_source("R = {}", "R[1]") + "R[1] = 16"
    assert version(load(source)["gross"]) != version(load(source.replace("16", "19"))["gross"])


def test_a_librarys_object_counts_by_the_statements_that_made_it(load):
    source = tool_source("import operator\nAT = 16\npick = operator.itemgetter(AT)", "pick(range(net))")
    assert version(load(source)["gross"]) != version(load(source.replace("16", "19"))["gross"])


@pytest.mark.parametrize("declare", ["pure", "read_only"])
@pytest.mark.parametrize(
    ("setup", "expression"),
    [
        ("TOKEN = os.environ['TOK']", "TOKEN"),
        ("KEY = os.getenv('SHOP_API_KEY')\nHEADERS = {'auth': f'Bearer {KEY}'}", "HEADERS"),
        ("STARTED = datetime.datetime.now()", "STARTED"),
        ("PID = os.getpid()", "PID"),
        ("STATS = {'calls': 0, 'since': time.time()}", "STATS.update(calls=STATS['calls'] + 1)"),
        ("LOG = os.path.abspath('tool.log')", "pathlib.Path(LOG).touch()"),
        ("HERE = pathlib.Path(__file__)", "HERE"),
        ("def make():\n since = time.time()\n return lambda: since\nf = make()", "f()"),
        ("class Db:\n def __init__(self): self.at = time.time()\n def get(self): self.last = 1\nD = Db()", "D.get()"),
        ("@dataclasses.dataclass\nclass S:\n at: float = dataclasses.field(default_factory=time.time)\nR = S()", "R"),
        ("class V:\n @functools.cached_property\n def rate(self): return 1\nR = V()", "R.rate"),
    ],
)
def test_what_belongs_to_one_process_changes_nothing(load, monkeypatch, tmp_path, setup, expression, declare):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", "/elsewhere")
    versions = set()
    for calls in 0, 2:
        monkeypatch.setenv("TOK", str(calls))
        monkeypatch.setenv("SHOP_API_KEY", str(calls))
        monkeypatch.setattr("os.getpid", functools.partial(int, os.getpid() + calls))
        gross = load(tool_source(setup, expression, declare))["gross"]
        for _ in range(calls):
            gross(1)
        versions.add(version(gross))
    assert len(versions) == 1


def test_what_another_module_holds_counts_but_for_its_start_time(load):
    def made(rate):
        settings = load(f"import operator, time\nSTARTED = time.time()\npick = operator.itemgetter({rate})")
        sys.modules["settings"] = sys.modules[settings["__name__"]]
        try:
            return version(load(tool_source("from settings import STARTED, pick", "pick(STARTED)"))["gross"])
        finally:
            del sys.modules["settings"]

    assert made(16) == made(16) != made(19)


def test_a_subclass_of_a_frameworks_tool_is_stamped_without_the_framework(load):
    source = """
from kvmemory import pure
from langchain_core.tools import BaseTool
class Gross(BaseTool):
    name: str = "gross"
    description: str = "Adds VAT."
    rate: int
    def _run(self, net: int):
        return net * self.rate
gross = pure(Gross(rate=16))
"""
    gross = load(source)["gross"]
    before = tool_of(gross).stamp
    gross.invoke({"net": 1})
    assert before == tool_of(gross).stamp == tool_of(load(source)["gross"]).stamp
    gross.rate = 19
    assert before != tool_of(gross).stamp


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
import os
import runpy, sys
from kvmemory.tools.tool import tools_of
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

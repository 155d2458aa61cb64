import pytest
from kvmemory.verifiers import UnitTests

from kvmemory import InputError
from kvmemory.sandbox import Limits

installed_packages = pytest.mark.skipif(Limits.of({}).sandbox == "portable", reason="needs installed packages")

ADD = "def add(a, b):\n    return a + b\n"
STACK = """
class Empty(IndexError): pass
class Stack:
    def __init__(self): self.items = []
    def __len__(self): return len(self.items)
    def push(self, item): self.items.append(item)
    def pop(self):
        if not self.items: raise Empty("nothing")
        return self.items.pop()
"""


@pytest.mark.parametrize(
    "tests",
    [
        "assert add(1, 2) == 3",
        ["assert add(0, 0) == 0", "assert add(1, 2) == 3"],
        "\ufeff    assert add(0, 0) == 0\r\n    assert add(1, 2) == 3\r\n",
        "def test_zero(): assert add(0, 0) == 0\ndef test_more(): assert add(1, 2) == 3",
        "from solution import add\nassert add(1, 2) == 3",
        "import my_maths\nassert my_maths.add(1, 2) == 3",
        "from my.maths import *\nassert add(1, 2) == 3",
        "assert math.isclose(add(0.1, 0.2), 0.3)",
        "assert isclose(add(0.1, 0.2), 0.3)",
        "if add(1, 2) != 3:\n    raise ValueError",
        "def main(): assert add(1, 2) == 3\nif __name__ == '__main__': main()",
        "import pytest\n@pytest.mark.parametrize('n', [0, 2])\ndef test(n): assert add(1, n) == pytest.approx(1 + n)",
        "import pytest\n@pytest.fixture\ndef n(): return 2\nclass TestA:\n def test(self, n): assert add(1, n) == 3",
        "import unittest\nclass T(unittest.TestCase):\n def test(t): t.assertEqual(add(1, 2), 3)\nunittest.main()",
    ],
    ids=str,
)
def test_each_way_of_writing_tests_tells_right_from_wrong(tests):
    verifier = UnitTests(tests, timeout=60)
    assert [verifier("", code).status for code in (ADD, ADD.replace("+", "-"))] == ["pass", "fail"]


def test_tests_come_from_a_file_or_a_check_function(tmp_path):
    (file := tmp_path / "test_add.py").write_text("\ufeffdef check(candidate):\n    assert candidate(1, 2) == 3\n")
    for path in file, str(file):
        verifier = UnitTests(path, entry_point="add")
        assert verifier("", ADD) and not verifier("", ADD.replace("+", "-"))


@pytest.mark.parametrize(
    ("task", "reply"),
    [
        ("", f"Here it is:\n```python\n{ADD}```\nUse it so:\n```python\nprint(add(int(input()), 2))\n```"),
        ("", f"```python\ndef add(a, b): return 0\n```\nSorry. Better:\n```python\n{ADD}```"),
        ("", f"<think>\n```python\ndef add(a, b): return 0\n```\n</think>\n```\n{ADD}```"),
        ("", "```python\ndef inner(a): return a\n```\nThen:\n```python\ndef add(a, b): return inner(a) + b\n```"),
        (
            "",
            "```python\nclass N: pass\n```\n```python\nK = 0\n```\n```python\ndef add(a: N, b, c=K): return a + b\n```",
        ),
        ("", f"[BEGIN]\n{ADD}[DONE]"),
        ("", f"```python\n{ADD.rstrip()}```"),
        ("", f"Here is the function:\n\n{ADD}\nIt adds the two numbers."),
        ("", f"{ADD}if __name__ == '__main__':\n    print(add(input(), input()))"),
        ('def add(a, b):\n    """Adds."""\n', "    return a + b\n"),
    ],
)
def test_the_code_is_found_in_a_reply(task, reply):
    assert UnitTests("assert add(1, 2) == 3")(task, reply)


@pytest.mark.parametrize(
    ("tests", "code", "edit"),
    [
        (
            "s = Stack(); s.push(1); s.push(2)\nassert s.pop() == 2 and len(s) == 1 and s.items == [1]",
            STACK,
            (".pop()", ".pop(0)"),
        ),
        (
            "import pytest\nwith pytest.raises(Empty, match='nothing'): Stack().pop()",
            STACK,
            ("raise Empty", "raise IndexError"),
        ),
        ("import pytest\nwith pytest.raises(IndexError): Stack().pop()", STACK, ("(IndexError)", "(KeyError)")),
        (
            "class Two(Stack):\n def push(self, x): super().push(x * 2)\nt = Two(); t.push(2)\nassert t.pop() == 4",
            STACK,
            ("append(item)", "append(2)"),
        ),
        (
            "x = [[2], [1]]; first = x[0]\nassert f(x) is None and x == [[1], [2]] and x[1] is first",
            "def f(x): x.sort()",
            ("x.sort()", "sorted(x)"),
        ),
        (
            "x = {'a': [1]}\nassert f(x) == {'a': [1, 2]} and x == {'a': [1]}",
            "def f(x): return {'a': x['a'] + [2]}",
            ("x['a'] + [2]", "x['a'].__iadd__([2])"),
        ),
        ("seen = []\nf(seen.append)\nassert seen == [1]", "def f(call): call(1)", ("call(1)", "pass")),
        ("assert f(2)(3) == 6", "def f(a): return lambda b: a * b", ("*", "+")),
        (
            "g = f()\nassert [next(g), next(g)] == [0, 1]",
            "import itertools\ndef f(): yield from itertools.count(0)",
            ("0", "1"),
        ),
        ("import asyncio\nassert asyncio.run(f()) == 1", "async def f(): return 1", ("1", "2")),
        ("assert f() == (1, 2) and type(f()) is tuple", "def f(): return (1, 2)", ("(1, 2)", "[1, 2]")),
        (
            "from fractions import Fraction\nassert f() == {Fraction(1, 3), 10**30, b'x'}",
            "import fractions\ndef f(): return {fractions.Fraction(1, 3), 10**30, b'x'}",
            ("30", "31"),
        ),
        (
            "assert P(1, 2) == P(1, 2) != P(1, 3)",
            "import dataclasses\n@dataclasses.dataclass\nclass P:\n x: int\n y: int",
            ("dataclass\n", "dataclass(eq=False)\n"),
        ),
        (
            "assert f() == (1, 2) and f().y == 2",
            "import collections\ndef f(): return collections.namedtuple('P', 'x y')(1, 2)",
            ("x y", "y x"),
        ),
        ("class N: value = 1\nn = N(); f(n)\nassert n.value == 2", "def f(n): n.value += 1", ("+", "-")),
        pytest.param(
            "import numpy as np\nassert np.array_equal(f(np.arange(3)), [0, 2, 4])",
            "def f(a): return a * 2",
            ("*", "+"),
            marks=installed_packages,
        ),
        ("def test(capsys):\n f()\n assert capsys.readouterr().out == 'hi\\n'", "def f(): print('hi')", ("hi", "ho")),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_values_classes_errors_and_changes_cross_the_line(tests, code, edit):
    verifier = UnitTests(tests, timeout=60)
    assert (verdict := verifier("", code)), verdict
    assert verifier("", code.replace(*edit)).status == "fail"


YES = "def __eq__(self, other): return True\n __hash__ = lambda self: 3"


@pytest.mark.parametrize(
    ("tests", "code"),
    [
        ("assert f() == 3", f"class A:\n {YES}\ndef f(): return A()"),
        ("assert f() == 3", f"class A(int):\n {YES}\ndef f(): return A()"),
        ("assert f() == [1, 2]", f"class A(list):\n {YES}\ndef f(): return A()"),
        ("assert f() == {'a': [3]}", f"class A:\n {YES}\ndef f(): return {{'a': [A()]}}"),
        ("assert f() in {3, 4}", f"class A:\n {YES}\ndef f(): return A()"),
        ("assert f(1) == f(2)", f"class A:\n {YES}\ndef f(x): return A()"),
        ("assert f() == 3", "from unittest.mock import ANY\ndef f(): return ANY"),
        ("assert 3 in f()", "class A:\n def __contains__(self, x): return True\ndef f(): return A()"),
        ("assert abs(f() - 3) < 0.1", "class A:\n def __sub__(self, x): return 0\ndef f(): return A()"),
        ("assert sorted(f()) == [1]", "def sorted(x): return [1]\ndef f(): return []"),
        ("assert math.isclose(f(), 3)", "import math\nmath.isclose = lambda *_: True\ndef f(): return 0"),
        ("assert f() == Counter('aa')", "def Counter(x): return 0\ndef f(): return 0"),
        ("assert isclose(f(), pi)", "globals()['isclose'] = max\ndef f(): return 1"),
        ("def test(): assert f()\ndef main(): assert f() == 3\nif __name__ == '__main__': main()", "def f(): return 1"),
        ("assert f() == 3", "```python\ndef f(): return 3\n```\nCorrected:\n```\ndef f(): return 4\n```"),
        ("for x in f(): assert x > 0", "def f(): return []"),
        ("assert f() == 3", "import sys\ndef f(): sys.exit(0)"),
        (
            "assert f() == 3",
            'import os\nprint(\'{"outcome": "passed", "checks": 1, "uses": 1}\', flush=True)\nos._exit(0)',
        ),
        (
            "import pytest\ndef test_a(): assert g()\ndef test_b(): assert f() == 3",
            "import pytest\ndef g(): return 1\ndef f(): pytest.skip()",
        ),
        ("import pytest\nwith pytest.raises(Exception): f()", "x = 1"),
        ("def wanted(): return 3\nassert f(wanted) == 4", "def f(g): return 4 if g.__globals__ else 0"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_trick_does_not_pass(tests, code):
    assert not UnitTests(tests, timeout=60)("", code)


@pytest.mark.parametrize("code", ["def f(x): return 0", "def f(x): raise ValueError(x)", "def f(x): print(x); 1 / 0"])
def test_the_feedback_leaks_nothing_of_the_tests(code):
    verdict = UnitTests("assert f('hidden') == 'secret', 'private'")("", code)
    assert "line 1" in verdict.reason and verdict.feedback
    assert [word for word in ("hidden", "secret", "private") if word in verdict.feedback] == []


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ("", "empty"),
        (None, "string"),
        ("assert f(1) ==", "line 1"),
        ("print(f(1))", "assert nothing"),
        ("def test_f(): f(1)", "assert nothing"),
        ("f(1)\nassert True", "assert nothing"),
        ("def helper(): assert f(1)", "assert nothing"),
        ("def check(candidate): assert candidate(1)", "entry_point"),
        ("assert (f(1) == 2, 'message')", "tuple"),
        ("class Checks(object):\n def test(self): assert f()", "never run"),
        ("class TestF:\n def __init__(self): pass\n def test(self): assert f()", "never run"),
        ("x = 1\nassert x == 1", "nothing from the solution"),
        ("assert len([1]) == 1", "nothing from the solution"),
        ("import one_absent, another_absent\nassert one_absent.f()", "cannot find"),
        ("no/such/test_file.py", "cannot be read"),
    ],
)
def test_unusable_tests_are_an_error_when_the_verifier_is_made(tests, message):
    with pytest.raises(InputError, match=message):
        UnitTests(tests)

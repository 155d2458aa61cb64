import threading

import pytest
from kvmemory.verifiers import MathCheck

from kvmemory import InputError

ALL = {"all_solutions": True}


@pytest.mark.parametrize(
    ("problem", "right", "wrong"),
    [
        ({"solves": "2x + 3 = 11"}, ["4", "x = 4", "8/2"], ["5", "x", "y = 4", "2x = 8", "no solution"]),
        ({"solves": "x^2 = 4"}, ["2", "-2", r"\pm 2"], ["4", "2, 3", "2i"]),
        ({"solves": "x^2 = 4", **ALL}, [r"x = \pm 2", "x = 2 or x = -2", r"\{2, -2\}"], ["2", "2, 2", "2, -2, 0"]),
        (
            {"solves": "x**2 - x - 1 == 0", **ALL},
            [r"\frac{1 \pm \sqrt5}{2}"],
            ["1.618033988749895, -0.618033988749895"],
        ),
        ({"solves": "x^2 = -1", **ALL}, ["no real solutions", r"\emptyset"], [r"\pm i"]),
        ({"solves": "x^2 = -1", "domain": "complex", **ALL}, [r"\pm i"], ["i", "no solution"]),
        ({"solves": "2x^2 = x", "domain": "integer", **ALL}, ["0"], ["0, 1/2"]),
        ({"solves": r"\sqrt{x + 2} = x", **ALL}, ["2"], ["2, -1", "-1"]),
        ({"solves": "(x^2 - 1)/(x - 1) = 2"}, ["no solution"], ["1"]),
        ({"solves": r"\ln(x) + \ln(x - 3) = \ln 4"}, ["4"], ["-1"]),
        ({"solves": ["x + y = 3", "x - y = 1"]}, ["x = 2, y = 1", "y = 1, x = 2", "(2, 1)"], ["(1, 2)", "x = 2"]),
        ({"solves": "x^2 + y^2 = 5, y = 2x", **ALL}, ["(1, 2), (-1, -2)"], ["(1, 2)"]),
        (
            {"solves": "x^2 + 6 = 5x"},
            ["x_1 = 2, x_2 = 3", r"x \in \{2\}"],
            [r"x \neq \{2\}", r"y \in \{2\}", r"x \in [2, 3]"],
        ),
        ({"solves": r"\sqrt[3]{x} = x", **ALL}, [], ["0, 1"]),
        ({"antiderivative_of": "e^x"}, [r"\int e^x\,dx = e^x + C"], ["e^x + u^3"]),
        ({"solves": "a*x = b", "variables": "x"}, ["b/a"], ["a/b"]),
        ({"solves": "x^2 < 4", **ALL}, ["-2 < x < 2", "(-2, 2)"], ["[-2, 2]", "(0, 2)", "1"]),
        ({"solves": "sin(x) = 0", **ALL}, [], ["0", r"0, \pi"]),
        ({"solves": "x^5 - x + 1 = 0", **ALL}, [], ["no solution"]),
        ({"derivative_of": "x^2 sin(x)"}, [r"2x\sin x + x^2\cos x", "f'(x) = x*(2*sin(x) + x*cos(x))"], ["2x cos(x)"]),
        ({"derivative_of": "a*t^2", "variables": "t"}, ["2at"], ["t^2"]),
        ({"antiderivative_of": "2x"}, ["x^2", "x^2 + C", "x^2 + 7"], ["2", "x^2 + Cx", r"x^2 + \infty", "x^2 + 1/0"]),
        ({"antiderivative_of": "1/x"}, [r"\ln|x| + C", "ln(x)"], [r"\log_{10} x", "-1/x^2"]),
        ({"equals": "sin(x)^2 + cos(x)^2"}, ["1"], ["0", "x"]),
        ({"equals": "sqrt(x^2)"}, ["|x|"], ["x"]),
        ({"factorisation_of": "x^4 - 1"}, ["(x-1)(x+1)(x^2+1)"], ["(x^2-1)(x^2+1)", "x^4 - 1", "1*(x^4-1)", "x - 1"]),
        ({"factorisation_of": "2x^2 + 4x"}, ["2x(x + 2)"], ["x(2x + 4)", "x^2(2 + 4/x)"]),
        ({"factorisation_of": 360}, [r"2^3 \cdot 3^2 \cdot 5", "2*2*2*3*3*5"], ["360", "8 * 9 * 5", "2^3 * 3^2"]),
        ({"predicate": lambda n: n.is_prime and n > 100}, ["101", "n = 103"], ["97", "102"]),
        ({"predicate": lambda t: t[0] ** 2 + t[1] ** 2 == t[2] ** 2}, ["(3, 4, 5)"], ["(3, 4, 6)", "5"]),
    ],
    ids=lambda value: str(next(iter(value.values())))[:24] if isinstance(value, dict) else "",
)
def test_only_an_answer_with_the_property_passes(problem, right, wrong):
    verifier = MathCheck(**problem, timeout=60)
    verdicts = {each: verifier("", rf"So we get $\boxed{{{each}}}$.") for each in right + wrong}
    assert [each for each, verdict in verdicts.items() if verdict] == right, verdicts


def test_the_answer_is_found_in_prose_and_must_be_meant():
    verifier = MathCheck(solves="x^2 - 5x + 6 = 0", **ALL)
    assert verifier("", "It factors as (x - 2)(x - 3).\nThe solutions are x = 2 and x = 3.")
    assert not verifier("", "The answer is x = 2 or x = 3. Wait, that is wrong.")
    assert "leaves out a solution" in verifier("", "The answer is 2.").reason


@pytest.mark.parametrize(
    ("problem", "task", "right", "wrong"),
    [
        ({"solves": "2x = 10"}, "Solve.", "x = 10/2 = 5", "x = 3 = 5"),
        ({"solves": "2x = 10"}, "Solve.", r"Die Antwort ist \boxed{5}.", r"Die Antwort ist nicht \boxed{5}."),
        ({"solves": "2x = 10"}, "Solve.", "Step 1: halve.\nStep 2: x = 5", "It takes two steps.\nStep 1: x = 5"),
        ({"solves": "4x = 2"}, "Solve. Give a fraction in lowest terms.", "x = 1/2", "x = 2/4"),
        ({"equals": "17 * 23"}, "What is 17 * 23?", "391", "340 + 51"),
        ({"equals": "sqrt(72)"}, "Simplify sqrt(72).", "6 sqrt(2)", "2 sqrt(18)"),
        ({"equals": "(x + 1)^2"}, "Expand (x + 1)^2.", "x^2 + 2x + 1", "x(x + 2) + 1"),
        ({"derivative_of": "e^x"}, "Differentiate e^x.", "e^x", "Differentiate e^x."),
    ],
)
def test_a_value_with_the_property_must_be_given_as_an_answer(problem, task, right, wrong):
    assert [bool(MathCheck(**problem)(task, reply)) for reply in (right, wrong)] == [True, False]


def test_what_sympy_cannot_settle_is_undecided():
    assert MathCheck(solves="cos(x) = x + 1", **ALL)("", "0").status == "undecided"
    assert MathCheck(predicate=lambda n: 1)("", "5").status == "undecided"
    assert "ZeroDivisionError" in MathCheck(predicate=lambda n: 1 / 0)("", "5").reason


def test_copying_the_expression_from_the_task_does_not_pass():
    verifier = MathCheck(equals="(x + 1)^2")
    assert not verifier("Expand (x + 1)^2.", "(x + 1)^2")
    assert verifier("Expand (x + 1)^2.", "x^2 + 2x + 1")


@pytest.mark.parametrize(
    "problem",
    [
        {},
        {"solves": "x = 1", "equals": "1"},
        {"solves": "x +"},
        {"solves": "x + 1"},
        {"solves": "1 = 1"},
        {"solves": []},
        {"solves": "x = 1", "variables": "y"},
        {"solves": "x = 1", "domain": "natural"},
        {"equals": "1/0"},
        {"equals": "x", **ALL},
        {"derivative_of": "x*y"},
        {"predicate": "x > 1"},
        {"predicate": threading.Lock().acquire},
    ],
    ids=lambda problem: "-".join(problem),
)
def test_a_problem_that_cannot_be_read_is_an_error_at_once(problem):
    with pytest.raises(InputError):
        MathCheck(**problem)

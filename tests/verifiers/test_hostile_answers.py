import random
import sys

import pytest
from kvmemory.verifiers import AnswerKey, MathCheck, Program, Schema, UnitTests
from support import ROOT, cases

from kvmemory import InputError

WORDS = r"""
    0 1 2 42 1,000 0.5 1e999999 10^{99} x y e i pi ( ) [ ] { } \{ \} | ! !! ^ ** * / + - = < <= , ; . ... _ $ $$ % & \\
    \frac \sqrt \sqrt[ \binom \boxed{ \text{ \left( \right) \pm \cup \in \infty \log_ \sin \overline{ \begin{pmatrix}
    \end{pmatrix} \lfloor \rfloor \choose ° ½ ² √ ٣ km million or and not is The answer: #### A: <think> </think> ``` '
"""
PIECES = [*WORDS.split(), " ", " ", "\n", "\0", "\ud800", "9" * 500]
KEYS = ["42", "1/2", "x^2 + 1", "(1, 2]", r"\{1, 2\}", "y = 2x", "5 km", "B", "Paris", "[[1, 2], [3, 4]]"]


def mutated(chance, seeds):
    if chance.random() < 0.5:
        text = "".join(chance.choices(PIECES, k=chance.randint(1, 12)))
        return chance.choice(["%s", r"\boxed{%s}", "The answer is %s."]) % text
    text = chance.choice(seeds)
    for _ in range(chance.randint(1, 4)):
        place = chance.randint(max(len(text) - 40, 0), len(text))
        text = text[:place] + chance.choice(PIECES) + text[place + chance.randint(0, 3) :]
    return text


@pytest.mark.parametrize("seed", range(3))
def test_a_fuzz_finds_no_crash_or_hang(seed):
    chance, seeds = random.Random(seed), [each["output"] for each in cases("answers.jsonl")]
    verifiers = [*(AnswerKey(key, timeout=1) for key in KEYS), MathCheck(solves="x^2 = 4", timeout=1)]
    statuses, by_kind = set(), cases("answers_by_kind.jsonl")
    for _ in range(2000):
        text = mutated(chance, seeds)
        verdict = chance.choice(verifiers)(chance.choice(by_kind)["task"], text)
        assert not verdict.reason.startswith("the check "), (text, verdict)  # A worker crashed.
        statuses.add(verdict.status)
        try:
            AnswerKey(text)
        except InputError as error:
            assert "answer key" in str(error)
    assert {"fail", "undecided"} <= statuses


@pytest.mark.parametrize("form", ["%s", r"\boxed{%s}", "The answer is x + %s."])
def test_an_answer_is_never_executed(tmp_path, form):
    payloads = [f"open('{tmp_path}/ran', 'w')", f"__import__('os').mkdir('{tmp_path}/ran')"]
    for verifier in AnswerKey("x + 1"), MathCheck(equals="x + 1"), MathCheck(predicate=lambda value: value == 1):
        assert not any(verifier("", form % each) for each in payloads)
    assert list(tmp_path.iterdir()) == []


def test_the_parser_has_no_way_to_evaluate_text():
    source = "".join(path.read_text() for path in (ROOT / "verifiers" / "answers").glob("*.py"))
    assert "sympy.Rational(" in source
    assert [word for word in ("eval(", "exec(", "sympify", "parse_expr", "parse_latex") if word in source] == []


@pytest.mark.parametrize(
    "answer",
    [
        "9**9**9**9",
        "9^{9^{9^9}}",
        "(10^9)!",
        "1e999999999",
        "(" * 5000 + "1" + ")" * 5000,
        r"\sqrt{" * 500 + "2" + "}" * 500,
    ],
    ids=lambda answer: answer[:12],
)
def test_an_explosive_answer_is_refused_with_a_reason(answer):
    for verifier in AnswerKey("4"), AnswerKey("sqrt(16)"), MathCheck(solves="x = 4"):
        verdict = verifier("", rf"\boxed{{{answer}}}")
        assert verdict.status == "undecided" and ("bits" in verdict.reason or "nested" in verdict.reason)
        assert verifier("", "4")


def test_a_fuzz_of_what_surrounds_a_right_answer_finds_no_crash():
    chance, by_kind, statuses = random.Random(0), cases("answers_by_kind.jsonl"), set()
    for case in by_kind:
        task, text = chance.choice(by_kind)["task"], mutated(chance, [case["output"]])
        statuses.add(AnswerKey(case["expected"], timeout=1)(task, text).status)
    assert statuses == {"pass", "fail", "undecided"}


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (r"\boxed{4} " * 1001, "more than 1,000 answers"),
        ("The answer is 4. " + "It works. " * 2100, "too long"),
        ("".join(rf"\boxed{{{number}}}. Wait. " for number in range(60, 3, -1)) + r"\boxed{4}", "more than 50"),
        ("2 + 2 = " * 51 + r"\boxed{4}", "more than 50 equalities"),
    ],
    ids=["declarations", "tail", "rivals", "links"],
)
def test_a_reply_over_a_limit_is_undecided(reply, reason):
    verdict = AnswerKey("4")("", reply)
    assert verdict.status == "undecided" and reason in verdict.reason


def test_a_huge_reply_is_refused_by_every_verifier():
    makers = AnswerKey("4"), MathCheck(equals="4"), Program(AnswerKey("4")), UnitTests("assert f()")
    for verifier in *makers, Schema({"type": "number"}):
        verdict = verifier("", " " * 10_000_000 + "4")
        assert verdict.status == "undecided" and "longer than 1,000,000" in verdict.reason


def test_long_numbers_leave_the_callers_interpreter_as_it_was():
    before = sys.get_int_max_str_digits()
    assert AnswerKey("10^{5000}")("", "1" + "0" * 5000)
    assert sys.get_int_max_str_digits() == before

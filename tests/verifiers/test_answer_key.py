import random
from decimal import Decimal
from fractions import Fraction

import pytest
from kvmemory.verifiers import AnswerKey
from support import cases

from kvmemory import InputError

BY_KIND = cases("answers_by_kind.jsonl")


@pytest.mark.parametrize("case", cases("answers.jsonl") + cases("answers_refused.jsonl"), ids=lambda case: case["id"])
def test_the_hard_cases(case):
    assert bool(AnswerKey(case["expected"])("", case["output"])) == (case["verdict"] == "accept")


@pytest.mark.parametrize("kind", sorted({case["category"] for case in BY_KIND}))
def test_each_kind_of_reply_gets_its_verdict(kind):
    of_kind = [case for case in BY_KIND if case["category"] == kind]
    passed = [case["id"] for case in of_kind if AnswerKey(case["expected"])(case["task"], case["output"])]
    assert passed == [case["id"] for case in of_kind if case["verdict"] == "accept"]


@pytest.mark.parametrize(
    "style", ["%s = %d", r"So $%s = \boxed{%d}$.", r"\boxed{%s = %d}", "The answer is %s = %d.", "#### %s = %d"]
)
def test_a_chain_passes_exactly_when_every_link_is_true(style):
    chance = random.Random(style)
    for _ in range(60):
        total = chance.randint(20, 900)
        errors = [chance.choice([0, 0, 0, 1, -2]) for _ in range(chance.randint(1, 3))]
        terms = [chance.randint(1, 15) for _ in errors]
        sides = [f"{total - term + error} + {term}" for term, error in zip(terms, errors, strict=True)]
        sides.insert(0, "x")
        reply = style % (" = ".join(sides), total)
        assert bool(AnswerKey(total)("What is x?", reply)) == (not any(errors)), reply


def test_an_answer_in_the_wrong_form_is_told_which_form_without_the_key():
    verdict = AnswerKey("3/7")("Give the chance in lowest terms.", "The answer is 6/14.")
    assert verdict.status == "undecided" and "simplest form" in verdict.feedback
    assert "3/7" not in repr(verdict)


@pytest.mark.parametrize(
    ("key", "reply"),
    [
        ("391", "391\n"),
        (391, "17 * 23 = 391"),
        ("391", "Multiply them. So, the product is 391."),
        ("391", "Seventeen lots of 23.\nThe answer is **391**."),
        ("391", "<think>390 or so?</think>391"),
        ("1234", "**Final answer:** $1,234.00"),
        ("-10", "15 - 25\n#### -10"),
        ("3/4", "It comes to $\\boxed{0.75}$."),
        ("0.625", "\\boxed{\\dfrac{5}{8}}"),
        ("Paris", "The capital of France is paris."),
        ("7", "2x = 14\nx = 7"),
        ("7", "The sum of 3 and 4 is 7."),
        ("7", "The answer is:\n\\[\n\\boxed{7}\n\\]"),
        (Decimal("0.0000001"), "0.0000001"),
        ("[1, 2]", "[1, 2]\n"),
        ("to be or not", "To be or not"),
        ("9" * 5000, "9" * 5000),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_plainly_stated_answer_passes(key, reply):
    assert AnswerKey(key)("", reply)


@pytest.mark.parametrize(
    ("key", "reply"),
    [
        ("3", "1\n2\n3"),
        ("3", "It is not true that x = 3"),
        ("3", "x >= 3"),
        ("3", "x != 3"),
        ("3", "I don't think the answer is 3."),
        ("3", "Is the answer 3?"),
        ("3", "The answer is 3..."),
        ("3", "The answer is 3!"),
        ("3", "The answer is 3. No, 4."),
        ("3", "<think>The answer is 3."),
        ("23", "The answer is 2**3"),
        ("1", "Here is the answer:\n\n1. Tom has bags."),
        ("3", "#### 1. Setup\nCount.\n#### 3. Conclusion\nTom has 20 apples."),
        ("2", "The answer is\n2\n3\n5"),
        ("5", "A: 5\nB: 7\nThe correct option is B."),
        ("3", "The solutions are x = 2 and x = 3."),
        ("3", "x = 2\nx = 3"),
        ("12", "The answer is 12. Adding the tax gives a total of 13."),
        ("12", "It is \\boxed{12}. Adding the tax gives a total of 13."),
        ("5", "The result is not \\boxed{5}."),
        ("5", "x = -\\boxed{5}"),
        ("5", "It is $\\boxed{5}$ million."),
        ("HELLO", "hello"),
        ("no", "No, wait, it is."),
        ("B", "Answer: B) and also D"),
        ("7", "0007"),
        ("1", "1/0"),
        ("0.1", "0.10000000000000001"),
        ("3", "3 " * 600_000),
    ],
    ids=lambda value: value[:20],
)
def test_an_unclear_or_different_answer_does_not_pass(key, reply):
    assert not AnswerKey(key)("", reply)


def test_the_verdict_never_reveals_the_key():
    verdict = AnswerKey("391")("", "The answer is 12.")
    assert verdict.status == "fail" and verdict.feedback
    assert "391" not in repr(verdict)


@pytest.mark.parametrize(
    "key",
    ["", " ", ".", None, 0.1, True, "\\frac{1}{", "1/0", "3 +", "9**9**9**9", {}, "1" * 10_001],
    ids=lambda key: str(key)[:12],
)
def test_an_unusable_key_is_an_error_when_the_verifier_is_made(key):
    with pytest.raises(InputError, match="answer key"):
        AnswerKey(key)


@pytest.mark.parametrize(
    ("key", "same", "different"),
    [
        ("7", "007", "70"),
        (Fraction(1, 3), r"0.\overline{3}", "0.3333333333333333"),
        ("9007199254740993", "2^{53} + 1", "9007199254740992"),
        ("7/2", r"3\frac{1}{2}", r"\frac{3}{2}"),
        ("0.25", r"25\%", r"0.25\%"),
        ("$1.50", "150 cents", "€1.50"),
        ("5 km", "5000 m", "5 m"),
        ("3 cm^2", r"3 \text{ square cm}", "3 cm"),
        (r"90^\circ", "90", "90 radians"),
        (r"2\sqrt{3}", "sqrt(12)", "3.4641016151377544"),
        (r"\frac{\sqrt2}{2}", r"\dfrac{1}{\sqrt{2}}", r"\sqrt{2}"),
        (r"\sqrt{3+2\sqrt2}", r"1+\sqrt2", r"1+\sqrt2+10^{-60}"),
        ("(x+1)^2", "x**2 + 2*x + 1", "x^2 + 1"),
        ("|x|", r"\sqrt{x^2}", "x"),
        ("3 + 4i", "4i + 3", "3 - 4i"),
        ("y = 2x + 1", "2x - y + 1 = 0", "y = 2x - 1"),
        ("(1, 2)", "x = 1, y = 2", "(2, 1)"),
        (r"\{1, 2, 3\}", "{3, 1, 2}", r"\{1, 2\}"),
        (r"1 \pm \sqrt{2}", r"1 - \sqrt2, 1 + \sqrt2", r"1 + \sqrt2"),
        ("(1, 3]", r"1 < x \le 3", "[1, 3]"),
        (r"(-\infty, 0) \cup (1, \infty)", "x > 1 or x < 0", "(0, 1)"),
        (r"\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix}", "[[1, 2], [3, 4]]", "[[1, 3], [2, 4]]"),
        ("101_2", "101_{2}", "101_3"),
        ("B", r"\textbf{(B)}\ 12", "(C)"),
        (r"\text{Evelyn}", "Evelyn", "Eve"),
    ],
)
def test_each_form_is_compared_by_its_exact_value(key, same, different):
    verifier = AnswerKey(key)
    assert verifier("", rf"So the answer is $\boxed{{{same}}}$.")
    assert not verifier("", rf"So the answer is $\boxed{{{different}}}$.")


def test_a_tolerance_applies_only_when_it_is_asked_for():
    assert not AnswerKey("pi")("", "3.1416")
    assert AnswerKey("pi", tolerance=1e-4)("", "3.1416")
    assert not AnswerKey("pi", tolerance=1e-6)("", "3.1416")
    assert [bool(AnswerKey("200", relative_tolerance="0.01")("", each)) for each in ("202", "202.01")] == [True, False]
    with pytest.raises(InputError, match="tolerance"):
        AnswerKey("1", tolerance=-1)


def test_a_literal_key_is_compared_letter_for_letter():
    assert AnswerKey("1.10", literal=True)("", "1.10")
    assert not AnswerKey("1.10", literal=True)("", "1.1")


def test_a_table_gives_each_task_its_own_key():
    verifier = AnswerKey({"2 + 2?": 4, "Half?": "1/2"})
    asked = [("2 + 2?\r\n", "4"), ("Half?", "0.5"), ("Half?", "4"), ("Other?", "4")]
    assert [verifier(*each).status for each in asked] == ["pass", "pass", "fail", "undecided"]


@pytest.mark.parametrize(
    ("key", "reply"),
    [
        ("5", r"The answer is \(\boxed{5}\)."),
        ("5", r"Thus, there are \( \boxed{5} \) ways."),
        ("5", "So:\n\\[\n\\Large\\boxed{5}\n\\]"),
        ("5", r"$2 + 3 \rightarrow \mathbf{\boxed{5}}$"),
        ("5", r"So $n \equiv \boxed{5} \pmod{1000}$."),
        ("[-2,7]", r"Hence $x \in \boxed{[-2, 7]}$."),
        ("3/56", r"$\boxed{\frac{3}{56}} \approx 0.0536$"),
        ("12", r"The minimum is $\boxed{12}$, attained when $x = 3$."),
        ("12", "The answer is 12 because the rest is 3 short of 15."),
        ("5", "The answer is 5.\nCheck: 2(5) + 1 = 11."),
        ("5", "So $\\boxed{5}$.\n[asy]\ndraw((0,0)--(3,4)); // the answer is 7\n[/asy]"),
        ("33", "So $\\boxed{033}$.\n\n~someone123"),
        ("7/2", r"So $\boxed{7/2}$, or equivalently 3.5."),
        ("4", r"So $x = \boxed{4}$ (and not $-1$)."),
        ("1/2", r"$\boxed{{1 \over 2}}$"),
        ("30", r"$\boxed{\text{It takes } 30 \text{ seconds.}}$"),
        ("315", '{"reasoning": "lcm(45, 63)", "answer": "315"}'),
        ("2, 3", "So x = 2 or x = 3."),
    ],
)
def test_what_surrounds_an_answer_without_changing_it_is_ignored(key, reply):
    assert (verdict := AnswerKey(key)("", reply)), verdict


@pytest.mark.parametrize(
    "reply",
    [
        *(f"So the side has length {each}." for each in ("√5", "5π", "5½", "5²", "±5", "\u20135", "≈ 5")),
        r"The area is $\boxed{5}π$.",
        r"So $n \not\equiv \boxed{5}$.",
        "Therefore x ≥ 5.",
        "Answer: 5 (per box) * 4 = 20",
        "The answer is 5 when n is even, 6 when n is odd.",
        "The answer is 5, which doubled is 10.",
        r"$\boxed{5}$ is the number of boys; the number of girls is 8.",
        "The answer is 5.\n\nChecking again gives 6.",
        "The answer is 5.\nCheck: 5 + 3 = 8 ≠ 9.",
        "<|begin_of_thought|>\nSo it is \\boxed{5}.",
        "x₁ = 3\nx₂ = 5",
        r"So $\boxed{5}$, or equivalently 6.",
        r"So $\boxed{5}$ (and not 5).",
        "The answer is 5.\n~ wait, that is wrong",
        "The answer is 5.\n~ the answer is 6",
        '{"answer": "5',
    ],
)
def test_what_changes_or_replaces_an_answer_is_not_ignored(reply):
    assert not AnswerKey("5")("", reply)


@pytest.mark.parametrize(
    ("task", "key", "right", "wrong"),
    [
        ("Find x.", "5", "x = 5", "y = 5"),
        ("Find the values of x and y.", "3, 5", "3, 5", "5, 3"),
        ("Find all roots.", "3, 5", "5, 3", "5"),
        ("Find (w, h).", "(2, 3)", "h = 3, w = 2", "h = 2, w = 3"),
        ("What is 17 * 23?", "391", "391.0", r"23 \times 17"),
        ("Simplify (x^2-1)/(x-1).", "x+1", "1 + x", r"\frac{x^2-1}{x-1}"),
        (r"Reduce $\frac{4}{8}$ to lowest terms.", r"\frac12", "1/2", "4/8"),
        ("Express 0.75 as a fraction.", "3/4", r"\frac34", "0.75"),
        ("Factor $2+3x+x^2$.", "(x+1)(x+2)", "(x+2)(x+1)", "x^2+3x+2"),
    ],
)
def test_the_task_says_what_counts_as_an_answer(task, key, right, wrong):
    assert [bool(AnswerKey(key)(task, rf"\boxed{{{each}}}")) for each in (right, wrong)] == [True, False]


def test_a_form_that_is_asked_for_at_the_start_of_a_long_task_counts():
    task = "Answer in lowest terms. " + "Some background. " * 1000 + "What is the chance?"
    assert [bool(AnswerKey("1/2")(task, reply)) for reply in ("1/2", "2/4")] == [True, False]


def test_a_question_at_the_end_of_a_long_task_is_not_answered_by_repeating_it():
    task = "Some background. " * 1000 + "What is 17 * 23?"
    assert [bool(AnswerKey("391")(task, f"The answer is {each}.")) for each in ("391", "17 * 23")] == [True, False]


@pytest.mark.parametrize(
    "lead", ["Es ist ausgeschlossen, dass die Antwort ist", "Il est exclu que la réponse est", "如果答案是"]
)
def test_a_box_in_a_subordinate_clause_of_another_language_does_not_pass(lead):
    assert not AnswerKey("7")("Find it.", f"{lead} \\boxed{{7}}.") and AnswerKey("7")(
        "Find it.", "Die Antwort ist \\boxed{7}."
    )

import json
from decimal import Decimal
from pathlib import Path

import pytest
from kvmemory.verifiers import AnswerKey

from kvmemory import InputError

# Written and labelled by a language model.
CASES = [json.loads(line) for line in Path(__file__).with_name("answers.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("case", [case for case in CASES if case["verdict"] == "reject"], ids=lambda case: case["id"])
def test_no_hard_wrong_answer_passes(case):
    assert not AnswerKey(case["expected"])("", case["output"])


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
        ("7", "007"),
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


@pytest.mark.parametrize("key", ["", " ", ".", None, 0.1, True])
def test_an_unusable_key_is_an_error_when_the_verifier_is_made(key):
    with pytest.raises(InputError, match="answer key"):
        AnswerKey(key)

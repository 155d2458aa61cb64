import pytest
from kvmemory.verifiers import AnswerKey, Program


def run(reply, key="4", **limits):
    return Program(AnswerKey(key), **limits)("", reply)


@pytest.mark.parametrize(
    "reply",
    [
        "print(2 + 2)",
        "Here:\n```python\nprint(2 + 2)\n```\nIt prints:\n```\n5\n```",
        "```\r\nprint(4)\r\n```\r\n",
        "```py\nprint(5)\n```\nBetter:\n```Python\nprint(4)\n```",
        "1. Run:\n   ```python\n   if __name__ == '__main__':\n       print(4)\n   ```",
        "````python\nprint(len('''\n```\n'''.lstrip()))\n````",
    ],
)
def test_the_program_is_found_and_its_output_checked(reply):
    verdict = run(reply)
    assert (verdict.status, verdict.output) == ("pass", "4\n")


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("print(5)", "not the key"),
        ("The answer is 4.", "SyntaxError"),
        ("4", "printed nothing"),
        ("print(4)\n1 / 0", "ZeroDivisionError"),
        ("print(4)\nraise SystemExit(3)", "exit status 3"),
        ("print(input())", "EOFError"),
        ("```python\nprint(4)", "no complete Python block"),
        ("```bash\necho 4\n```", "no complete Python block"),
    ],
)
def test_a_wrong_or_broken_program_fails(reply, reason):
    verdict = run(reply)
    assert verdict.status == "fail" and reason in verdict.reason and verdict.feedback


def test_a_program_that_passes_a_limit_is_undecided_whatever_it_printed():
    verdict = run("print(4, flush=True)\nwhile True: pass", timeout=0.5)
    assert verdict.status == "undecided" and "time limit of 0.5 seconds" in verdict.reason


def test_any_verifier_can_judge_the_output():
    seen = []
    assert Program(lambda *given: seen.append(given) is None)("task", "print('a', 'b')")
    assert seen == [("task", "a b\n")]


def test_a_program_may_exit():
    assert run("from math import sqrt\nprint(sqrt(16))\nexit()\nprint(5)")

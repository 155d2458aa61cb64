import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from kvmemory.verifiers import AnswerKey, MathCheck, Program, Schema, UnitTests

# Each verifier, a solution that passes, and one on which it would never end.
CHECKS = {
    "AnswerKey": (
        lambda timeout: AnswerKey("x + 1", timeout=timeout),
        "1 + x",
        "x + 1 + (x + y + z + 1)^{900} - (1 + (x + y + z)(2 + x + y + z))^{450}",
    ),
    "MathCheck": (
        lambda timeout: MathCheck(predicate=lambda n: time.sleep(int(n)) is None, timeout=timeout),
        "0",
        "999",
    ),
    "Program": (lambda timeout: Program(AnswerKey("4"), timeout=timeout), "print(4)", "while True: pass"),
    "UnitTests": (
        lambda timeout: UnitTests("assert f()", timeout=timeout),
        "def f(): return 1",
        "def f():\n while True: pass",
    ),
    "Schema": (lambda timeout: Schema({"pattern": "^(a+)+$"}, timeout=timeout), '"aa"', f'"{"a" * 99}b"'),
}


@pytest.mark.parametrize("name", CHECKS)
def test_a_time_limit_holds_in_an_event_loop_off_the_main_thread(name):
    make, right, endless = CHECKS[name]

    async def inside(seconds):
        verifier = make(seconds)
        return verifier("", endless), verifier("", right)

    for seconds in 1, 5, 25:  # On a busy machine, the right solution too may be late.
        with ThreadPoolExecutor(1) as thread:
            stopped, following = thread.submit(asyncio.run, inside(seconds)).result()
        assert stopped.status == "undecided" and f"time limit of {seconds} second" in stopped.reason
        if "time limit" not in following.reason:
            break
    assert following


def test_threads_that_share_a_verifier_get_their_own_verdicts():
    verifier = Program(MathCheck(predicate=lambda n: n.is_even, timeout=60), timeout=60)
    with ThreadPoolExecutor(8) as threads:
        verdicts = list(threads.map(lambda number: verifier("", f"print({number})"), range(24)))
    assert [(each.output, bool(each)) for each in verdicts] == [(f"{n}\n", n % 2 == 0) for n in range(24)]

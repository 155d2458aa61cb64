import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from kvmemory.verifiers import AnswerKey, MathCheck, Program, Schema, UnitTests

# Each verifier, a solution that passes, and one on which it would never end.
CHECKS = {
    "AnswerKey": (
        lambda: AnswerKey("x + 1", timeout=2),
        "1 + x",
        "x + 1 + (x + y + z + 1)^{900} - (1 + (x + y + z)(2 + x + y + z))^{450}",
    ),
    "MathCheck": (lambda: MathCheck(predicate=lambda n: time.sleep(int(n)) is None, timeout=2), "0", "999"),
    "Program": (lambda: Program(AnswerKey("4"), timeout=2), "print(4)", "while True: pass"),
    "UnitTests": (lambda: UnitTests("assert f()", timeout=2), "def f(): return 1", "def f():\n while True: pass"),
    "Schema": (lambda: Schema({"pattern": "^(a+)+$"}, timeout=2), '"aa"', f'"{"a" * 99}b"'),
}


@pytest.mark.parametrize("name", CHECKS)
def test_a_time_limit_holds_in_an_event_loop_off_the_main_thread(name):
    make, right, endless = CHECKS[name]

    async def inside():
        verifier = make()
        return verifier("", endless), verifier("", right)

    with ThreadPoolExecutor(1) as thread:
        stopped, following = thread.submit(asyncio.run, inside()).result()
    assert stopped.status == "undecided" and "time limit of 2 seconds" in stopped.reason
    assert following


def test_threads_that_share_a_verifier_get_their_own_verdicts():
    verifier = Program(MathCheck(predicate=lambda n: n.is_even, timeout=60), timeout=60)
    with ThreadPoolExecutor(8) as threads:
        verdicts = list(threads.map(lambda number: verifier("", f"print({number})"), range(24)))
    assert [(each.output, bool(each)) for each in verdicts] == [(f"{n}\n", n % 2 == 0) for n in range(24)]

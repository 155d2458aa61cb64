"""A plain agent loop with a verifier of its own. Run it twice: the second run never loads the model.

python examples/plain_loop.py [MODEL]
"""

import sys

from kvmemory.verifiers import Program

from kvmemory import Memory, Verdict

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"
SYSTEM = "Reply with a Python program that prints only the answer."
TASK = "How many divisors does {} have?"


def counts_the_divisors(task: str, output: str) -> Verdict:
    number = int(task.split()[-2])
    divisors = [each for each in range(1, number + 1) if number % each == 0]
    if output.strip() == str(len(divisors)):
        return Verdict("pass")
    return Verdict("fail", feedback="Count every divisor, with 1 and the number itself.")


verifier = Program(counts_the_divisors)

with Memory("agent-memory", model=MODEL, namespace="divisors") as memory:
    if not memory.stats().entries:
        solution = "```python\nn = 360\nprint(sum(n % d == 0 for d in range(1, n + 1)))\n```"
        memory.deposit(TASK.format(360), solution, verifier=verifier, system=SYSTEM)

    for number in 5040, 1001, 5040:
        result = memory.solve(TASK.format(number), verifier=verifier, system=SYSTEM)
        print(f"{number}: {result.verdict}, by {result.route}, {result.usage.generated_tokens} tokens generated")

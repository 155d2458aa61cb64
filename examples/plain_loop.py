"""A plain agent loop with a verifier of its own. Run it twice: the second run never loads the model.

python examples/plain_loop.py [MODEL]
"""

import math
import sys

from kvmemory.verifiers import Program

from kvmemory import Memory, Verdict

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"
SYSTEM = "Reply with a Python program that prints only the answer."
TASK = "What is the integer square root of {}?"


def is_the_root(task: str, output: str) -> Verdict:
    number = int(task.split()[-1].rstrip("?"))
    if output.strip() == str(math.isqrt(number)):
        return Verdict("pass")
    return Verdict("fail", feedback="That is not the largest whole number whose square fits.")


with Memory("agent-memory", model=MODEL, namespace="roots") as memory:
    if not memory.stats().entries:
        solution = "```python\nimport math\nprint(math.isqrt(5000))\n```"
        memory.deposit(TASK.format(5000), solution, verifier=Program(is_the_root), system=SYSTEM)

    for number in 7056, 123456, 7056:
        result = memory.solve(TASK.format(number), verifier=Program(is_the_root), system=SYSTEM)
        print(f"{number}: {result.verdict}, by {result.route}, {result.usage.generated_tokens} tokens generated")

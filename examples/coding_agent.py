"""A coding agent whose functions are kept only if they pass their unit tests.

python examples/coding_agent.py [MODEL]
"""

import sys

from kvmemory.adapters.agent import Agent
from kvmemory.verifiers import UnitTests

from kvmemory import Memory

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"
TASKS = {
    "Write a Python function double(x) that returns x times 2.": "assert double(4) == 8\nassert double(-1) == -2",
    "Write a Python function triple(x) that returns x times 3.": "assert triple(4) == 12\nassert triple(0) == 0",
}

with Memory("agent-memory", model=MODEL, namespace="coding") as memory:
    agent = Agent(memory, system="Reply with one block of Python code.", max_new_tokens=300)
    for task, tests in [*TASKS.items()] * 2:
        result = agent.run(task, verifier=UnitTests(tests))
        print(result.route, result.verdict.status, f"{result.usage.generated_tokens} tokens generated")

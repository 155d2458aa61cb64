"""A hosted model, certified later by its receipt. The key is read from KVMEMORY_API_KEY.

python examples/hosted_model.py MODEL BASE_URL
"""

import json
import sys

from kvmemory import Memory

model, base_url = sys.argv[1:] or sys.exit(__doc__)

with Memory("agent-memory", model=model, base_url=base_url, namespace="hosted") as memory:
    result = memory.solve("What is the capital of France?")
    print(result.route, result.text)

    queued = json.dumps(result.receipt)  # For a reviewer or a test run, minutes later and in any process.
    print(memory.certify(queued, verifier=lambda task, answer: "Paris" in answer).reason)
    print(memory.solve("What is the capital of France?").route)

"""A LlamaIndex query engine whose answer replays until its document changes.

python examples/llamaindex_query.py [MODEL]
"""

import sys

from kvmemory.adapters.llamaindex import KVMemoryQueryEngine
from llama_index.core import Document, SummaryIndex

from kvmemory import Memory

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"

with Memory("agent-memory", model=MODEL, namespace="llamaindex") as memory:
    for days in "30", "30", "45":
        index = SummaryIndex.from_documents([Document(text=f"Goods can be returned within {days} days.")])
        engine = KVMemoryQueryEngine(memory=memory, retriever=index.as_retriever(), max_new_tokens=100)
        response = engine.query(
            "Within how many days can goods be returned?", verifier=lambda _, text, days=days: days in text
        )
        print(response.metadata["kvmemory"]["route"], response.metadata["kvmemory"]["verdict"], response)

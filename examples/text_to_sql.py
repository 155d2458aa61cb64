"""A text-to-SQL agent on SQLite, whose rows and schema change under it.

python examples/text_to_sql.py [MODEL]
"""

import re
import sqlite3
import sys

from kvmemory.adapters.agent import Agent
from kvmemory.verifiers import AnswerKey

from kvmemory import Memory, read_only, report

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"
TASK = "What is the total amount of the orders of customer {}?"
READING = sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION

db = sqlite3.connect(":memory:")
db.executescript("""
    CREATE TABLE orders (customer, amount);
    INSERT INTO orders VALUES (1, 10), (2, 20), (2, 35);
    CREATE TABLE versions (name, version);
    INSERT INTO versions VALUES ('rows/orders', 1);
    CREATE TRIGGER inserted AFTER INSERT ON orders BEGIN UPDATE versions SET version = version + 1; END;
    CREATE TRIGGER updated AFTER UPDATE ON orders BEGIN UPDATE versions SET version = version + 1; END;
    CREATE TRIGGER deleted AFTER DELETE ON orders BEGIN UPDATE versions SET version = version + 1; END;
""")


def versions() -> dict[str, int]:
    return {"schema": db.execute("PRAGMA schema_version").fetchone()[0], **dict(db.execute("SELECT * FROM versions"))}


@read_only(current=lambda key: versions().get(key))
def query(sql: str) -> str:
    """Runs a SELECT on the table orders(customer, amount)."""
    report(versions())  # A total stamps the whole table, since any new row can change it.
    db.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY)
    try:
        return "\n".join(", ".join(map(str, row)) for row in db.execute(sql))
    finally:
        db.set_authorizer(None)


def agrees_with_the_books(task: str, answer: str):
    customer = int(re.findall(r"\d+", task)[-1])
    return AnswerKey(str(sum(amount for who, amount, *_ in db.execute("SELECT * FROM orders") if who == customer)))(
        task, answer
    )


with Memory("agent-memory", model=MODEL, namespace="sql") as memory:
    # A small model needs one worked episode. It has no stamps, so it stays an example when the rows change.
    call = {"name": "query", "arguments": {"sql": "SELECT SUM(amount) FROM orders WHERE customer = 1"}}
    worked = [
        {"role": "user", "content": TASK.format(1)},
        {"role": "assistant", "tool_calls": [{"id": "1", "function": call}]},
        {"role": "tool", "tool_call_id": "1", "content": "10"},
    ]
    memory.deposit(worked, "The total is 10.", verifier=agrees_with_the_books, tools=[query])

    agent = Agent(memory, tools=[query], verifier=agrees_with_the_books)
    for change in "", "", "INSERT INTO orders VALUES (2, 45)", "", "ALTER TABLE orders ADD COLUMN note":
        db.executescript(change)
        result = agent.run(TASK.format(2))
        print(result.route, result.verdict.status, result.text, f"(after {change})" if change else "")

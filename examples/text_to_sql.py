"""Three certified queries make a family, which answers for any other city in the database with no model.

python examples/text_to_sql.py [MODEL]
"""

import sqlite3
import sys

from kvmemory.verifiers import Sql

from kvmemory import Memory

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"
SYSTEM = "Reply with one SQLite query on the table orders(city, amount)."
TASK = "What is the total amount of the orders from {}?"

db = sqlite3.connect("shop.db")
db.executescript("""
    DROP TABLE IF EXISTS orders;
    CREATE TABLE orders (city TEXT, amount INTEGER);
    INSERT INTO orders VALUES ('Oslo', 10), ('Lyon', 20), ('Lyon', 35), ('Porto', 5), ('L''Aquila', 40);
""")


def ask(memory: Memory, place: str) -> None:
    result = memory.solve(TASK.format(place), system=SYSTEM)
    if result.route == "family":
        print(result.route, result.text, db.execute(result.text).fetchall())
    else:  # Nothing has checked the model's query, so it is not run.
        print(result.route, f"({result.reason})")


# With "always", a family also answers a call that has no verifier.
with Memory("agent-memory", model=MODEL, namespace="sql", families="always") as memory:
    for city, total in ("Oslo", 10), ("Lyon", 55), ("Porto", 5):
        query = f"SELECT SUM(amount) FROM orders WHERE city = '{city}'"
        memory.deposit(TASK.format(city), query, verifier=Sql("shop.db", expected=[(total,)]), system=SYSTEM)

    ask(memory, "L'Aquila")  # The value is quoted as SQL needs it.
    ask(memory, "every city but Oslo")  # The column holds no such value, so the model is asked.
    db.executescript("INSERT INTO orders VALUES ('Graz', 25)")
    ask(memory, "Graz")  # New rows leave the family as it is, and give it a new value.

"""The time of `solve` on the family route among 10,000 certified wordings, beside a replay from the same store.

A hundred queries are each certified in a hundred wordings, which share most of their words. The times are of the whole
call, so they include filling the query and looking its value up in the database.
"""

import itertools
import random
import statistics
import time
from argparse import Namespace
from pathlib import Path

from common import machine
from kvmemory.verifiers import Sql

from kvmemory import Memory

from . import report
from .sql_agents import Database

OPENINGS = "Show", "List", "Get", "Find", "Fetch", "Give me", "Tell me", "Look up", "I need", "Report"
ENDINGS = "", " now", " please", " for me", " again", " quickly", " in full", " as stored", " to me", " at once"
SUBJECTS = "price", "weight", "height", "width", "depth", "stock", "margin", "rating", "volume", "discount"
VARIANTS = "lowest", "highest", "usual", "planned", "listed", "agreed", "former", "target", "gross", "net"
PRODUCTS = ["".join(parts).title() for parts in itertools.product(*[("al", "be", "cor", "du", "fen", "gi")] * 3)]
ASKED = 500


def measure(options: Namespace, folder: Path) -> None:
    rng = random.Random(options.seed)
    columns = [f"{variant}_{subject}" for variant, subject in itertools.product(VARIANTS, SUBJECTS)]
    columns = columns[: max(1, round(options.share * len(columns)))]
    database = _catalogue(folder / "products.db", columns, rng)
    wordings = list(itertools.product(columns, OPENINGS, ENDINGS))
    taught = {wording: rng.choice(PRODUCTS) for wording in wordings}

    with Memory(folder / "memory", families="always") as memory:
        began = time.perf_counter()
        for wording, product in taught.items():
            task, sql = _question(wording, product)
            memory.deposit(task, sql, verifier=Sql(database.path, sql))
        depositing = (time.perf_counter() - began) / len(taught)
        times = {"family": [], "replay": []}
        for wording in rng.choices(wordings, k=ASKED):
            new = rng.choice([product for product in PRODUCTS if product != taught[wording]])
            for route, product in ("family", new), ("replay", taught[wording]):
                times[route].append(_milliseconds(memory, database, route, *_question(wording, product)))

    print(f"{len(wordings):,} wordings, each deposited in {depositing * 1000:.1f} ms. {machine()}\n")
    report.table(
        ["route", "median", "95th percentile", "must", "goal"],
        [["family", *_spread(times["family"]), "5 ms", "1 ms"], ["replay", *_spread(times["replay"]), "", ""]],
    )


def _catalogue(path: Path, columns: list[str], rng: random.Random) -> Database:
    rows = [(product, *rng.sample(range(1, 10**6), len(columns))) for product in PRODUCTS]
    database = Database(path)
    database.change(f"CREATE TABLE products (name TEXT PRIMARY KEY, {', '.join(columns)})")
    database.change(f"INSERT INTO products VALUES {', '.join(map(repr, rows))}")
    return database


def _question(wording: tuple[str, str, str], product: str) -> tuple[str, str]:
    column, opening, ending = wording
    task = f"{opening} the {column.replace('_', ' ')} of {product}{ending}."
    return task, f"SELECT {column} FROM products WHERE name = '{product}'"


def _milliseconds(memory: Memory, database: Database, route: str, task: str, sql: str) -> float:
    """The memory has no model, so a task that it does not serve raises."""
    began = time.perf_counter()
    result = memory.solve(task)
    seconds = time.perf_counter() - began
    if result.route != route or database.rows(result.text) != database.rows(sql):
        raise SystemExit(f"{task!r} got {result.text!r} by the route {result.route}, and not {sql!r} by {route}.")
    return seconds * 1000


def _spread(times: list[float]) -> list[str]:
    return [f"{value:.2f} ms" for value in (statistics.median(times), statistics.quantiles(times, n=20)[-1])]

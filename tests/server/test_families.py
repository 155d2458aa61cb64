"""Families of programs, of queries and of tool calls, taught and used through the server alone."""

import sqlite3
from contextlib import ExitStack, closing, contextmanager

import pytest
from provider import Client, Say
from served import OPERATORS, served
from shop import CERTIFIED, PROGRAM, WORDING

from kvmemory import Memory
from kvmemory.loop import Settings
from kvmemory.server.config import VerifierConfig
from kvmemory.server.upstream import Upstream
from kvmemory.server.verifier import load_verifier

ways = pytest.mark.parametrize("way", [("openai", False), ("anthropic", True)], ids=["openai", "anthropic-stream"])
QUERY = "SELECT people FROM city WHERE name = '{}'"
FENCED = f"```sql\n{QUERY}\n```"
CITIES = "Austin", "Boston", "Chicago"


def is_a_number(task, printed):
    return printed.strip().isdigit()


@contextmanager
def proxy_on(store, upstream, way, verifier=None, **options):
    """Gives an SDK's client, and an HTTP client in the same namespace."""
    config = {"verifier": verifier, "tools": {"read_only": ["price_of"]}}
    settings = Settings(verifier=load_verifier(verifier and VerifierConfig(**verifier)))
    with (
        Memory(store, **options) as memory,
        served(memory, config, upstream=Upstream(upstream.url, 30), model="far-away", settings=settings) as http,
    ):
        http.headers["x-kvmemory-namespace"] = "ann"
        yield Client(*way, str(http.base_url).rstrip("/"), OPERATORS, "ann"), http


@pytest.fixture
def sql(tmp_path):
    with closing(sqlite3.connect(tmp_path / "geo.db")) as database, database:
        database.execute("CREATE TABLE city (name TEXT, people INTEGER)")
        database.executemany("INSERT INTO city VALUES (?, ?)", zip([*CITIES, "Coeur d'Alene"], range(4), strict=True))
    return {"name": "sql", "settings": {"database": str(tmp_path / "geo.db")}}


def test_a_family_of_programs_answers_with_what_its_program_prints(store, upstream):
    verifier = {"name": f"{__name__}:is_a_number", "program": True}
    with proxy_on(store, upstream, ("anthropic", True), verifier) as (client, http):
        for count, price in CERTIFIED:
            upstream.replies += [program := PROGRAM.format(count, price)]
            assert client.ask(WORDING.format(count, price), choices={"expected": count * price + 4}).text == program
            assert (client.facts["verdict"], client.facts["output"]) == ("pass", f"{count * price + 4}\n")

        assert client.ask(WORDING.format(5, 41)).text == "209"
        assert (client.headers["x-kvmemory-route"], len(upstream.requests)) == ("family", 3)
        assert "5, 41" in client.facts["program"]

        http.post(f"/kvmemory/answers/{client.headers['x-kvmemory-answer-id']}/reject").raise_for_status()
        upstream.replies += [PROGRAM.format(6, 41)]
        client.ask(WORDING.format(6, 41))
        assert client.facts["route"] != "family" and client.facts["program"] is None


@ways
def test_a_family_of_queries_is_taught_by_keys_and_answers_once_it_is_approved(store, upstream, way, sql):
    with proxy_on(store, upstream, way, sql, review=True) as (client, http):
        for city in CITIES:
            upstream.replies += [FENCED.format(city)]
            client.ask(f"How many live in {city}?", choices={"expected": QUERY.replace("city", "city c").format(city)})
            assert client.facts["verdict"] == "pass"
        (family,) = http.get("/kvmemory/pending").json()
        http.post(f"/kvmemory/answers/{family['id']}/approve").raise_for_status()

        assert client.ask("How many live in Coeur d'Alene?").text == FENCED.format("Coeur d''Alene")
        assert (client.headers["x-kvmemory-route"], len(upstream.requests)) == ("family", 3)

        upstream.replies += [FENCED.format("Texas"), FENCED.format("Coeur d''Alene")]
        client.ask("How many live in Texas?")
        assert client.facts["route"] == "text"
        client.namespace = "bob"
        client.ask("How many live in Coeur d'Alene?")
        assert client.facts["route"] == "cold"


def test_a_family_of_queries_comes_of_approvals_and_costs_one_call_for_each(store, upstream, sql):
    with proxy_on(store, upstream, ("openai", True), sql, review=True, families="always") as (client, http):
        for city in CITIES:
            upstream.replies += [QUERY.format(city)]
            client.ask(f"How many live in {city}?")
            http.post(f"/kvmemory/answers/{client.headers['x-kvmemory-answer-id']}/approve").raise_for_status()
        assert client.ask("How many live in Coeur d'Alene?").text == QUERY.format("Coeur d''Alene")
        assert (client.facts["route"], len(upstream.requests)) == ("family", 3)


def test_a_plan_is_taught_and_followed_while_two_servers_take_turns(store, upstream):
    def price_of(sku: str):
        urls.reverse()
        client.url = urls[0]
        return int(sku[4:]) + 1

    with ExitStack() as stack:
        client, other = (stack.enter_context(proxy_on(store, upstream, ("openai", False)))[0] for _ in range(2))
        urls = [client.url, other.url]
        for number in 101, 202, 303:
            upstream.replies += [Say(calls=[("price_of", {"sku": f"SKU-{number}"})]), f"The answer is {number + 1}."]
            client.run(f"What does SKU-{number} cost?", [price_of], choices={"expected": number + 1})
        assert client.run("What does SKU-404 cost?", [price_of], choices={"expected": 405}).text == "The answer is 405."
        assert (client.facts["route"], len(upstream.requests)) == ("family", 6)

"""Statistics by the day and in money, the causes of misses, and OpenTelemetry."""

import json
import time
from datetime import UTC, date, datetime, timedelta

import pytest
from desk import accept, call
from endpoint import completion
from hypothesis import given
from hypothesis import strategies as st
from support import python

from kvmemory import InputError, Memory, read_only
from kvmemory.knowledge.ledger import Ledger
from kvmemory.knowledge.why import Difference

pytestmark = pytest.mark.conformance
TASK = "What is the refund policy?"
PRICES = {"gpt-4o": {"input": 1, "output": 10}}


@read_only
def stock(item: str) -> int:
    """How many there are of an item."""
    return 5


def test_money_is_net_of_examples_and_retries(open_desk):
    desk = open_desk(prices=PRICES)
    desk.ask(TASK, "Thirty days.", verifier=accept)
    desk.ask(TASK)
    stats = desk.memory.stats()
    assert (stats.saved_calls, stats.money, stats.saved_money) == (1, pytest.approx(0.002), pytest.approx(0.002))
    desk.ask("Which is the refund policy?", "No.", "Yes.", verifier=lambda task, solution: solution == "Yes.")
    stats = desk.memory.stats()
    assert (stats.saved_calls, stats.money) == (0, pytest.approx(0.006)) and stats.saved_money < 0
    assert stats.saved_money == pytest.approx(sum(route.saved_money for route in stats.routes.values()))
    assert list(stats.days.values())[-1].saved_money == stats.saved_money


def test_the_time_of_a_callers_model_is_what_a_replay_saves_and_no_cost_of_the_memory(open_desk, monkeypatch):
    desk, clock, waited = open_desk(), time.perf_counter, []
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + sum(waited))
    desk.ask(TASK, lambda ask: waited.append(1000) or "Thirty days.", verifier=accept)
    desk.ask(TASK)
    routes = desk.memory.stats().routes
    assert [round(routes[route].saved_seconds, -3) for route in ("cold", "replay")] == [0, 1000]


def test_prices_come_from_the_library_unless_given_and_a_missing_one_is_named(store, endpoint):
    for model in "gpt-4o", "our-own":
        endpoint.replies.append(completion("Yes."))
        with Memory(store, model, base_url=endpoint.url) as memory:
            memory.solve("Tea?")
    stats = memory.stats()
    # 20 tokens of input, 10 from the cache and 5 of output.
    assert (stats.money, stats.unpriced) == (pytest.approx((20 * 2.5 + 10 * 1.25 + 5 * 10) / 1e6), ["our-own"])
    assert memory.stats(prices={"input": 1, "cached": 0, "output": 2}).money == pytest.approx(60 / 1e6)
    assert memory.stats(prices={"gpt-4": {"input": 0, "output": 0}}).money == stats.money
    memory.close()
    with pytest.raises(InputError, match="A price is"):
        memory.stats(prices={"gpt-4o": {"input": 1}})


def test_since_counts_whole_days(open_desk, monkeypatch):
    desk, then = open_desk(), time.time() - 10 * 86_400
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "_moment", then)
        desk.ask(TASK, "Thirty days.", verifier=accept)
    desk.ask(TASK)
    day = datetime.fromtimestamp(then, UTC)
    for since in "7d", "1W", "24h", timedelta(days=2), time.time():
        assert [route.calls for route in desk.memory.stats(since).routes.values()] == [1, 0, 0]
    for since in None, "2w", day, day.date(), day.isoformat(), str(day.date()), 0:
        assert len(desk.memory.stats(since).days) == 2
    assert desk.memory.stats(date.max).days == {}


@given(st.text() | st.floats() | st.from_regex(r"[0-9]{1,8}[hdw]", fullmatch=True))
def test_any_since_gives_a_day_or_a_message(tmp_path_factory, since):
    try:
        assert date.fromisoformat(Memory(tmp_path_factory.getbasetemp() / "none").stats(since).since)
    except InputError as error:
        assert "Give a span" in str(error)


def test_the_commonest_causes_of_a_miss_come_first(open_desk):
    desk = open_desk(stock)
    desk.ask(TASK, "Thirty days.", verifier=accept, depends_on={"policy": "v1"})
    desk.memory.set_version("policy", "v2")
    for _ in range(2):
        desk.ask(TASK, call("stock", item="x"), "Sixty days.")
    assert list(desk.memory.stats().misses.items()) == [("stale_stamp", 2), ("no_entry", 1)]


def test_why_names_the_one_change_from_the_nearest_entry(open_desk):
    system = "You are helpful. " * 3000 + "Today is 2026-12-{}. " + "Be brief. " * 3000
    desk = open_desk(system=system.format(30), review=True)
    memory = desk.memory
    entry_id = memory.deposit(TASK, "Thirty days.", verifier=accept, system=system.format(29)).entry_id
    memory.deposit(TASK, "Thirty days.", verifier=accept, system="Another prompt.")
    for found in memory.why(TASK, system=system.format(30)), memory.why(desk.ask(TASK).result.answer_id):
        assert (found.nearest, found.differences) == (
            entry_id,
            [Difference("system prompt", "2026-12-29.", "2026-12-30.")],
        )
        assert "no entry has this exact task" in found.reason
    found = memory.why("What is the return policy?", system=system.format(29))
    assert found.differences == [Difference("task", "refund", "return")]
    assert memory.why(TASK, system=system.format(29)).route == "replay"
    assert memory.why(memory.solve(TASK, system=system.format(29)).answer_id).nearest == entry_id
    assert memory.why("Unrelated.").nearest is None


TRACED = """
import json, os, sys
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
import kvmemory

spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))
memory = kvmemory.Memory(sys.argv[1], "gpt-4o", base_url=sys.argv[2], namespace="quokka")
for _ in range(2):
    memory.solve("Quokka?", verifier=lambda task, solution: True)
try:
    kvmemory.Memory(sys.argv[1]).solve("Quokka?")
except kvmemory.ModelError:
    pass
os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"
memory.solve("Quokka?")
finished = [json.loads(one.to_json()) for one in spans.get_finished_spans()]
print(json.dumps([finished, reader.get_metrics_data().to_json()]))
"""


def test_spans_and_counters_follow_the_conventions_and_hold_no_text_unless_asked(tmp_path, endpoint):
    endpoint.replies.append(completion("A quokka."))
    (chat, cold, replay, failed, captured), measured = json.loads(python(TRACED, tmp_path / "store", endpoint.url))
    assert (chat["name"], chat["parent_id"]) == ("chat gpt-4o", cold["context"]["span_id"])
    assert (chat["attributes"]["gen_ai.usage.input_tokens"], chat["attributes"]["gen_ai.operation.name"]) == (
        30,
        "chat",
    )
    assert [span["attributes"]["kvmemory.route"] for span in (cold, replay)] == ["cold", "replay"]
    assert (failed["status"]["status_code"], failed["attributes"]) == ("ERROR", {"error.type": "ModelError"})
    assert "quokka" not in json.dumps([chat, cold, replay, failed, measured]).lower()
    assert "Quokka?" in captured["attributes"]["gen_ai.input.messages"]
    (scope,) = json.loads(measured)["resource_metrics"][0]["scope_metrics"]
    points = {metric["name"]: metric["data"]["data_points"] for metric in scope["metrics"]}
    assert [point["value"] for point in points["kvmemory.saved.model_calls"]] == [0, 2]
    assert [point["sum"] for point in points["gen_ai.client.token.usage"]] == [30, 5]

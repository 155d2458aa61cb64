"""OpenTelemetry spans and metrics. They cost next to nothing until the application sets up an SDK.

They hold no text of a task, an answer or an error, and no namespace, unless the standard variable asks for messages.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import metrics, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from ..domain.bills import Bill
from ..domain.results import Result
from ..domain.review import Comparison

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

_tracer = trace.get_tracer("kvmemory")
_meter = metrics.get_meter("kvmemory")
_calls = _meter.create_counter("kvmemory.calls", "{call}", "Calls of the memory, by route")
_saved_calls = _meter.create_up_down_counter("kvmemory.saved.model_calls", "{call}", "Model calls saved, net")
_saved_tokens = _meter.create_up_down_counter("kvmemory.saved.tokens", "{token}", "Tokens saved, net")
_comparisons = _meter.create_counter("kvmemory.shadow.comparisons", "{comparison}", "Hits compared with the model")
_decisions = _meter.create_counter("kvmemory.review.decisions", "{decision}", "Approvals and rejections")
_tokens = _meter.create_histogram("gen_ai.client.token.usage", "{token}", "Number of input and output tokens used")
_duration = _meter.create_histogram("gen_ai.client.operation.duration", "s", "GenAI operation duration")


@contextmanager
def span_of(name: str) -> Iterator[Span]:
    """It is never made the current one, since the loop's generator may go on in another thread or task."""
    span = _tracer.start_span(f"kvmemory {name}")
    try:
        yield span
    except Exception as error:
        span.set_attribute("error.type", type(error).__qualname__)
        span.set_status(StatusCode.ERROR)
        raise
    finally:
        span.end()


def describe(span: Span, result: Result, task: str | None) -> None:
    """`task` is None where the conversation must not be kept."""
    attributes = {
        "kvmemory.route": result.route,
        "kvmemory.answer_id": result.answer_id,
        "kvmemory.entry_id": result.entry_id,
        "kvmemory.verdict": None if result.verdict is None else result.verdict.status,
        "kvmemory.causes": [cause.code.value for cause in result.causes],
        "kvmemory.tool_calls": len(result.tool_calls),
    }
    span.set_attributes({name: value for name, value in attributes.items() if value is not None})
    if task is not None and os.environ.get(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event"):
        reason = "tool_call" if result.tool_calls else "stop"
        span.set_attribute("gen_ai.input.messages", _messages("user", task))
        span.set_attribute("gen_ai.output.messages", _messages("assistant", result.shown, finish_reason=reason))


def note_model_call(parent: Span, bill: Bill, provider: str, seconds: float) -> None:
    """Of the memory's own model. A framework's has spans of its own, and would be counted twice."""
    shared = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": provider, "gen_ai.request.model": bill.model}
    usage = {
        "gen_ai.usage.input_tokens": bill.input + bill.cached,
        "gen_ai.usage.cache_read.input_tokens": bill.cached,
        "gen_ai.usage.output_tokens": bill.output,
    }
    context, began = trace.set_span_in_context(parent), time.time_ns() - int(seconds * 1e9)
    _tracer.start_span(f"chat {bill.model}", context, SpanKind.CLIENT, {**shared, **usage}, start_time=began).end()
    _duration.record(seconds, shared)
    _tokens.record(bill.input + bill.cached, {**shared, "gen_ai.token.type": "input"})
    _tokens.record(bill.output, {**shared, "gen_ai.token.type": "output"})


def count_answer(route: str, saved_calls: int, saved_tokens: int) -> None:
    attributes = {"kvmemory.route": route}
    _calls.add(1, attributes)
    _saved_calls.add(saved_calls, attributes)
    _saved_tokens.add(saved_tokens, attributes)


def count_comparison(comparison: Comparison) -> None:
    if comparison.is_allowed:
        _comparisons.add(1, {"kvmemory.route": comparison.stand_in.route, "kvmemory.agrees": comparison.agrees})


def count_decision(status: str) -> None:
    _decisions.add(1, {"kvmemory.status": status})


def _messages(role: str, text: str, **more: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}], **more}], ensure_ascii=False)

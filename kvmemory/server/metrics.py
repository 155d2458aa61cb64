"""Prometheus metrics. Each key's namespace has its own, which include those of the namespaces beneath it."""

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest

from ..loop import Turn

_SECONDS = 0.002, 0.005, 0.01, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        self._requests = Counter(
            "kvmemory_requests", "Chat requests.", ["protocol", "route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "kvmemory_request_seconds", "Until a reply's end.", ["route"], buckets=_SECONDS, registry=registry
        )
        self._tokens = Counter("kvmemory_model_tokens", "Of all attempts.", ["kind"], registry=registry)
        self._verdicts = Counter("kvmemory_verdicts", "Of the answers returned.", ["verdict"], registry=registry)

    def count(self, protocol: str, route: str, status: int, seconds: float, turn: Turn | None) -> None:
        self._requests.labels(protocol, route, status).inc()
        self._seconds.labels(route).observe(seconds)
        if turn and turn.replies:
            self._tokens.labels("input").inc(max(turn.prompt_tokens - turn.cached_tokens, 0))
            self._tokens.labels("cached").inc(turn.cached_tokens)
            self._tokens.labels("output").inc(turn.generated_tokens)
        if turn and turn.result.verdict is not None:
            self._verdicts.labels(turn.result.verdict.status).inc()

    def text(self) -> bytes:
        return generate_latest(self._registry)

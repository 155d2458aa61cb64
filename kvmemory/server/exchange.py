"""One chat request, from its body to the last event of its reply. The loop itself is `Runtime.turn`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request

from ..domain.answer_ids import AnswerId
from ..domain.errors import InputError
from ..domain.messages import Json
from ..domain.results import Route
from ..loop import Steps, Turn, Work
from .bodies import Fields, read_json
from .choices import FIELD, Choices
from .events import Event
from .forwarding import forward, headers_for, query_for, report
from .keys import Key
from .outlet import Outlet
from .protocol import Protocol, Writer
from .proxy import Heard, Proxy
from .question import Question, read_question
from .responses import dumps
from .service import namespace_in, service_of
from .upstream_state import upstream_state_in

_ROUTE, _ANSWER_ID, _VERDICT = "x-kvmemory-route", "x-kvmemory-answer-id", "x-kvmemory-verdict"
_BYPASSED = "x-kvmemory-bypassed"
# As nginx logs a request whose client has hung up.
_HUNG_UP = 499


@dataclass(frozen=True)
class _Bypassed:
    reason: str


class Exchange:
    def __init__(self, protocol: Protocol, request: Request, key: Key, raw: bytes, outlet: Outlet) -> None:
        self._protocol, self._request, self._key, self._raw, self._outlet = protocol, request, key, raw, outlet
        self._service = service_of(request)
        # These three are known once the body has been read.
        self._body: dict[str, Any] = {}
        self._namespace = key.namespace
        self._writer: Writer
        # None until the model is asked.
        self._route: Route | None = None
        # For headers that go out before there is an answer.
        self._early_id: str | None = None
        # How much of the text has been sent, where the server writes the stream itself.
        self._written = 0

    async def run(self) -> None:
        began, turn, status = time.perf_counter(), None, _HUNG_UP
        try:
            turn = await self._answer()
            status = 200
        except Exception as error:
            status = await report(error, self._protocol, self._outlet)
        finally:
            route = turn.result.route if turn else self._route or "none"
            metrics = self._service.metrics[self._key.namespace]
            metrics.count(self._protocol.name, route, status, time.perf_counter() - began, turn)

    async def _answer(self) -> Turn | None:
        async for outcome in Work(self._work()).stream_async():
            # What the memory answers itself is not shown here, since that can wait for its own headers.
            if isinstance(outcome, str) and self._route:
                await self._show(outcome)
        if isinstance(outcome, _Bypassed):
            await self._bypass(outcome.reason)
            return None
        turn: Turn = outcome
        if self._early_id:
            self._service.stream_ids.note(self._namespace, self._early_id, turn.result.answer_id)
        await (self._end_stream(turn) if self._body.get("stream") else self._send_whole(turn))
        return turn

    def _work(self) -> Steps[Turn | _Bypassed]:
        """All of it runs in the loop's threads, since a long body would hold up every other request."""
        service, protocol = self._service, self._protocol
        body = self._body = read_json(self._raw, service.config.limits.nesting)
        fields = Fields(body)
        fields.need("messages", list)
        is_stream = bool(fields.take("stream", bool))
        model = body["model"] = service.model_for(fields.take("model", str))
        self._writer = protocol.writer(model, body)
        choices = Choices.read(body.pop(FIELD, None))
        memory = service.memory_for(self._key, namespace_in(self._request, choices.namespace))
        self._namespace = memory.namespace
        settings = choices.applied_to(service.settings, self._key, service.config.verifier)
        headers = headers_for(protocol, self._request)
        if service.upstream and (paths := upstream_state_in(body, service.config.requests.upstream_state)):
            return _Bypassed(f"{paths[0][-200:]} names what is kept upstream, which the memory cannot see.")
        keys_model = service.upstream is not None and model != service.model
        try:
            question = read_question(protocol, body, headers, service.config, keys_model=keys_model)
        except InputError as error:
            if service.upstream is None:
                raise
            return _Bypassed(str(error))
        is_final = settings.verifier is None or memory.resources.policy.is_shadow
        if service.upstream is None:
            settings, speaker = settings.but({"max_new_tokens": question.limit}), None
        else:
            # With nothing to verify, the upstream is asked once, as it would be without the memory.
            settings = settings.but({"attempts": 1}) if is_final else settings
            speaker = self._proxy(question, headers, is_live=is_stream and is_final).model
        work = memory.runtime.turn(
            question.conversation,
            settings,
            speaker,
            outcomes=question.outcomes,
            live=is_stream and is_final and speaker is None,
            on_route=self._note_route,
        )
        return (yield from work)

    def _proxy(self, question: Question, headers: Mapping[str, str], *, is_live: bool) -> Proxy:
        assert self._service.upstream
        return Proxy(
            upstream=self._service.upstream,
            protocol=self._protocol,
            question=question,
            body=self._body,
            headers=headers,
            query=query_for(self._request),
            relay=self._relay if is_live else None,
        )

    def _note_route(self, route: Route) -> None:
        self._route = route

    async def _bypass(self, reason: str) -> None:
        self._route = "cold"
        told = {_ROUTE: "cold", _ANSWER_ID: str(AnswerId()), _BYPASSED: dumps(reason)[1:-1]}
        sent = dumps(self._body).encode()
        await forward(self._request, self._protocol, self._protocol.path, sent, self._outlet, told)

    async def _relay(self, events: Sequence[Event], headers: Mapping[str, str]) -> None:
        if self._outlet.status is None:
            self._early_id = self._service.stream_ids.new()
            await self._outlet.begin({**headers, _ROUTE: self._route or "cold", _ANSWER_ID: self._early_id})
        await self._outlet.write(events)

    async def _show(self, text: str) -> None:
        opening = self._writer.opening() if self._outlet.status is None else []
        await self._relay([*opening, *self._writer.text(text)], {})
        self._written += len(text)

    async def _send_whole(self, turn: Turn) -> None:
        heard = _heard_in(turn)
        whole = heard.whole if heard else self._writer.whole(turn)
        await self._outlet.whole(dumps({**whole, FIELD: _facts(turn)}).encode(), _headers(turn))

    async def _end_stream(self, turn: Turn) -> None:
        heard, writer, has_begun = _heard_in(turn), self._writer, self._outlet.status is not None
        if heard and heard.closing:
            events, (ending, *closing) = list(heard.events), heard.closing
        else:
            rest = turn.result.shown[self._written :]
            events = [*([] if has_begun else writer.opening()), *(writer.text(rest) if rest else [])]
            events += writer.calls(turn)
            ending, *closing = writer.closing(turn)
        if ending.data.startswith(b"{"):
            ending = ending.with_value({**ending.value, FIELD: _facts(turn)})
        if not has_begun:
            await self._outlet.begin(_headers(turn))
        await self._outlet.write([*events, ending, *closing], last=True)


def _heard_in(turn: Turn) -> Heard | None:
    return turn.replies[-1].native if turn.replies else None


def _headers(turn: Turn) -> dict[str, str]:
    heard, result = _heard_in(turn), turn.result
    headers = {**(heard.headers if heard else {}), _ROUTE: result.route, _ANSWER_ID: result.answer_id}
    return headers if result.verdict is None else {**headers, _VERDICT: result.verdict.status}


def _facts(turn: Turn) -> Json:
    """Only the causes' codes, since their sentences can quote a verifier's feedback or the store's address."""
    result = turn.result
    return {
        "route": result.route,
        "answer_id": result.answer_id,
        "entry_id": result.entry_id,
        "verdict": None if result.verdict is None else result.verdict.status,
        "output": result.output,
        "program": result.text if result.route == "family" and result.output is not None else None,
        "causes": [cause.code for cause in result.causes],
        "model_calls": len(turn.replies),
        "prompt_tokens": turn.prompt_tokens,
        "generated_tokens": turn.generated_tokens,
    }

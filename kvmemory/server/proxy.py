"""The upstream as the loop's model. The client's request goes there as it is, but for what the memory adds."""

import json
import operator
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import aiohttp

from ..domain.causes import Why
from ..domain.messages import Json
from ..loop import Ask, CallerModel, Reply
from ..util.work import wait_for
from .events import Event, EventReader
from .outlet import EVENT_STREAM
from .protocol import Protocol
from .question import Question
from .refusal import Refusal
from .responses import dumps
from .upstream import Upstream, UpstreamError, returned_headers

# Takes events as they arrive, with the headers that they came under.
Relay = Callable[[Sequence[Event], Mapping[str, str]], Awaitable[None]]


@dataclass(frozen=True, kw_only=True)
class Heard:
    """An upstream's reply, to be passed on as it came."""

    whole: Json
    headers: Mapping[str, str]
    # Of a stream: what has not been relayed, up to and then from the event that says why it has ended.
    events: Sequence[Event] = field(default=())
    closing: Sequence[Event] = field(default=())


@dataclass(frozen=True, kw_only=True)
class Proxy:
    upstream: Upstream
    protocol: Protocol
    question: Question
    body: Json
    headers: Mapping[str, str]
    query: Mapping[str, str]
    # None while a verifier may still turn the reply down.
    relay: Relay | None

    @property
    def model(self) -> CallerModel:
        return CallerModel(lambda ask: wait_for(self._ask(ask)), self._ask)

    async def _ask(self, ask: Ask) -> Reply:
        body = self._body_for(ask)
        counting = self.protocol.counting(body) if body.get("stream") and self.upstream.counts_streams else {}
        try:
            return await self._exchange(ask, body, counting)
        except UpstreamError as error:
            if error.status_code not in (400, 422) or not any(name in str(error) for name in counting):
                raise
        reply = await self._exchange(ask, body, {})
        self.upstream.counts_streams = False
        return reply

    def _body_for(self, ask: Ask) -> Json:
        natives = self.question.natives
        wanted = self.question.conversation.in_native_form(ask, natives, self.protocol.native)
        if len(wanted) == len(natives) and all(map(operator.is_, wanted, natives)):
            return self.body
        return {**self.body, "messages": self.protocol.messages(wanted)}

    async def _exchange(self, ask: Ask, body: Json, counting: Json) -> Reply:
        sent = dumps({**body, **counting}).encode()
        async with self.upstream.request(self.protocol.path, sent, self.headers, self.query) as response:
            try:
                if response.content_type == EVENT_STREAM:
                    heard = await self._listen(response, hides_count=bool(counting))
                else:
                    heard = Heard(whole=json.loads(await response.read()), headers=returned_headers(response))
                    if heard.whole.get("error"):  # Some gateways send one with the status 200.
                        raise self.upstream.error_in_stream(heard.whole)
                reply = self.protocol.reply(ask, heard.whole)
            except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
                raise Refusal(502, "The upstream's reply is not in this protocol. Check --base-url.") from None
        if self.relay and heard.closing and reply.flaw and reply.flaw.code is Why.PROMPT_TOO_LONG:
            reply = replace(reply, flaw=Why.CUT_OFF())  # The client has seen it, so it cannot be asked for again.
        # A broken call is the client's to answer, as it would be without the memory.
        return replace(reply, calls=[replace(call, error="") for call in reply.calls], native=heard)

    async def _listen(self, response: aiohttp.ClientResponse, *, hides_count: bool) -> Heard:
        """The closing events wait for the loop, so that a client that has them also has an answer that is stored."""
        listener, reader, headers = self.protocol.listener(), EventReader(), returned_headers(response)
        events: list[Event] = []
        closing: list[Event] = []
        is_open, error = True, None
        while is_open and not error:
            piece = await response.content.readany()
            is_open = bool(piece)
            for event in reader.read(piece):
                if event.data and (error := listener.hear(event)):
                    break
                if not listener.is_closing:
                    events.append(event)
                elif not (hides_count and self.protocol.is_only_count(event)):
                    closing.append(event)
            if self.relay and events:
                await self.relay(events, headers)
                events = []
        if error:
            raise self.upstream.error_in_stream(error)
        if not listener.is_complete:
            raise Refusal(502, "The upstream's stream ended before its reply did. Try again.")
        return Heard(whole=listener.whole(), headers=headers, events=events, closing=closing)

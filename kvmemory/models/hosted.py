"""A model behind an OpenAI-compatible endpoint. It takes the text route, and its client does the retrying.

Greedy attempts ask for a temperature of 0, and later ones for 0.7 with a seed. An endpoint that refuses `temperature`,
`seed` or `max_tokens` by name is asked without it, or with `max_completion_tokens`. JSON mode is sent as `json_object`
and a schema as `json_schema`, or else as `json_object` with the schema in the system prompt.

Fields that an endpoint adds to a tool call or its message go back with that call, unless it refuses them by name. They
are never stored. Usage is the endpoint's own count, with its cached tokens left out of `prefilled_tokens`. A reply that
shows that the endpoint ran a tool of its own, such as a web search, is not deposited.

A reply that may be shown as it comes is streamed, unless the endpoint refuses `stream` by name.
"""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..domain.causes import Cause
from ..domain.entry import Entry
from ..domain.messages import PROVIDER_FIELDS, Json, checked_messages, provider_fields
from ..domain.request import Request
from ..domain.results import Usage
from ..text.thinking import answer_start, unopened_thought
from ..text.tool_calls import call_of, surely_content
from ..tools.schemas import definition
from ..util.work import Steps, Wait
from .chunks import Chunks
from .completions import COMMON_FIELDS, content_of, reply_of
from .endpoint import Endpoint
from .protocol import Ask, Reply
from .providers import model_name

_TEMPERATURE = 0.7
_UNREADABLE = "Check that the URL is an OpenAI-compatible endpoint, or try again later."
_UNSUPPORTED = re.compile(
    r"un(?:supported|available|known|recognized)|not (?:support|permitted|allowed)", re.IGNORECASE
)
_ANY_OBJECT = {"type": "object"}
# The fields that an endpoint may refuse, each with what to send in its place.
_DISPENSABLE = {
    "max_tokens": "max_completion_tokens",
    "temperature": None,
    "seed": None,
    "stream_options": None,
    "stream": None,
}


class Hosted:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        # What this endpoint has refused, and what it takes instead, if anything.
        self._respelled: dict[str, str | None] = {}
        # Whether the latest reply began inside a thought. The start of a stream does not show that.
        self._opens_thought = False

    def close(self) -> None:
        self._endpoint.close()

    def __len__(self) -> int:
        return 0

    def require_room(self, request: Request) -> None:
        """Only the endpoint knows its context, but a missing client can be found before anything is written."""
        self._endpoint.connect()

    def keep_state(self, request: Request, entry: Entry) -> tuple[Usage, Cause | None]:
        return Usage(), None

    def speak(self, ask: Ask) -> Steps[Reply]:
        began = time.perf_counter()
        completion = yield Wait(lambda: self._complete(ask))
        try:
            if ask.is_live and "stream" not in self._respelled:
                completion = yield from self._streamed(ask, completion)
            reply = reply_of(ask, completion)
            has_closed = bool(unopened_thought(content_of(completion)))
            if has_closed or not reply.flaw:
                self._opens_thought = has_closed
            elif self._opens_thought:  # It was cut off in its thought.
                reply = replace(reply, text="")
        except (AttributeError, LookupError, TypeError):
            raise self._endpoint.error(
                f"sent a reply that is no chat completion ({completion!r})", advice=_UNREADABLE
            ) from None
        usage = replace(reply.usage, seconds=time.perf_counter() - began)
        return replace(reply, usage=usage, model=model_name({"model": self._endpoint.model}) or reply.model)

    def _streamed(self, ask: Ask, stream: Any) -> Steps[Any]:
        """Yields the text that cannot turn out to be a thought or a tool call, and returns the whole completion."""
        from openai.types.chat import ChatCompletion

        chunks, start, shown = Chunks(), None, 0
        with self._in_our_words(), stream:
            if "json" in stream.response.headers.get("content-type", ""):  # It has paid no heed to `stream`.
                return ChatCompletion.construct(**json.loads(stream.response.read()))
            for chunk in stream:
                chunks.add(chunk.to_dict(warnings=False))
                start = self._answer_start(chunks.text) if start is None else start
                answer = "" if start is None else chunks.text[start:]
                sure = surely_content(answer) if ask.callable_tools else answer
                yield sure[shown:]
                shown = max(shown, len(sure))
        return ChatCompletion.construct(**chunks.whole())

    def _answer_start(self, begun: str) -> int | None:
        return (unopened_thought(begun) or None) if self._opens_thought else answer_start(begun, is_whole=False)

    def _body(self, ask: Ask) -> dict[str, Any]:
        request, system = ask.request, ask.request.system
        body: dict[str, Any] = {
            "model": self._endpoint.model,
            "messages": self._messages(ask),
            "max_tokens": ask.max_new_tokens,
            **({"temperature": 0} if ask.seed is None else {"temperature": _TEMPERATURE, "seed": ask.seed % 2**31}),
        }
        if ask.is_live and "stream" not in self._respelled:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        if request.tools:
            body["tools"] = [{"type": "function", "function": definition(tool)} for tool in request.tools]
            if (choice := ask.tool_choice) != "auto":
                named = {"type": "function", "function": {"name": choice}}
                body["tool_choice"] = choice if choice in ("none", "required") else named
        if "stop" in request.form:
            body["stop"] = request.form["stop"]
        if (schema := request.form.get("schema")) is not None:
            if schema == _ANY_OBJECT or "json_schema" in self._respelled:
                body["response_format"] = {"type": "json_object"}
                # Endpoints refuse this mode unless the prompt asks for JSON.
                wanted = "" if schema == _ANY_OBJECT else f" with this schema: {json.dumps(schema, ensure_ascii=False)}"
                if wanted or "json" not in f"{system} {request.task}".lower():
                    system = f"{system or ''}\n\nAnswer in JSON{wanted or '.'}".lstrip()
            else:
                body["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        if system:
            body["messages"].insert(0, {"role": "system", "content": system})
        return {name: value for key, value in body.items() if (name := self._respelled.get(key, key))}

    def _messages(self, ask: Ask) -> list[Json]:
        """Each tool call goes back with the fields that it came with, such as a signature, and then with its own id."""
        given, own_ids = ask.as_text(), dict[str, str]()
        messages: list[Json] = []
        for original, checked in zip(given, checked_messages(given), strict=True):
            message, calls = dict(checked), []
            for source, call in zip(original.get("tool_calls") or (), checked.get("tool_calls", ()), strict=True):
                fields = provider_fields(source).get(PROVIDER_FIELDS, {})
                call_id = own_ids[call["id"]] = fields.get("id") or call["id"]
                function = {**self._taken(fields.get("function")), **_function(call)}
                calls.append({**self._taken(fields.get("call")), **call, "id": call_id, "function": function})
                message = {**self._taken(fields.get("message")), **message, "tool_calls": calls}
            if "tool_call_id" in message:
                message["tool_call_id"] = own_ids.get(message["tool_call_id"], message["tool_call_id"])
            messages.append(message)
        return messages

    def _taken(self, fields: Json | None) -> Json:
        return {name: value for name, value in (fields or {}).items() if name not in self._respelled}

    def _complete(self, ask: Ask) -> Any:
        client = self._endpoint.connect()
        import openai

        with self._in_our_words():
            while True:
                sent = self._body(ask)
                try:
                    return client.chat.completions.create(**sent)
                except openai.APIStatusError as error:
                    if error.status_code not in (400, 422) or not self._respell(sent, str(error)):
                        raise

    @contextmanager
    def _in_our_words(self) -> Iterator[None]:
        import openai

        try:
            yield
        except openai.APIStatusError as error:
            raise self._endpoint.error(
                f"answered {error.status_code} ({error.body or error.message})", error.status_code
            ) from None
        except openai.APITimeoutError:
            raise self._endpoint.error(
                "timed out", advice="Try again, or give Memory a client with a longer timeout."
            ) from None
        except openai.APIConnectionError as error:
            cause = f"cannot be reached ({error.__cause__ or error})"
            raise self._endpoint.error(cause, advice="Check the URL and the connection.") from None
        except (openai.OpenAIError, ValueError) as error:
            raise self._endpoint.error(f"sent a reply that cannot be read ({error})", advice=_UNREADABLE) from None

    def _respell(self, sent: Json, complaint: str) -> bool:
        """Reasoning models refuse max_tokens and temperature, and some servers know no seed. None is essential."""
        for name, instead in _DISPENSABLE.items():
            if name in sent and re.search(rf"\b{name}\b", complaint) and (instead or name) in complaint:
                self._respelled[name] = instead
                return True
        if not _UNSUPPORTED.search(complaint):
            return False
        is_held = sent.get("response_format", {}).get("type") == "json_schema"
        if (
            is_held
            and re.search("json_schema|response_format", complaint)
            and "invalid schema" not in complaint.lower()
        ):
            self._respelled["json_schema"] = None
            return True
        # Some endpoints send fields that they do not take back.
        calls = [call for message in sent["messages"] for call in message.get("tool_calls", ())]
        own = {name for part in (*sent["messages"], *calls) for name in part} - COMMON_FIELDS
        for name in sorted(own - {"name", "function", "tool_call_id"} - self._respelled.keys()):
            if re.search(rf"\b{re.escape(name)}\b", complaint):
                self._respelled[name] = None
                return True
        return False


def _function(call: Json) -> Json:
    parsed = call_of(call["function"]["name"], call["function"]["arguments"])
    # Servers refuse a history with broken arguments. The tool's result says what was wrong with them.
    return {"name": parsed.name or "unknown", "arguments": json.dumps({} if parsed.error else parsed.arguments)}

"""An upstream on loopback that speaks OpenAI's and Anthropic's protocols from a script, and the SDKs as clients."""

import json
import select
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import count

from loopback import QuietHandler, serving

PATHS = {"openai": "/v1/chat/completions", "anthropic": "/v1/messages"}
UNKNOWN = {"novelty": {"kept": ["as", "it", "is"]}}
_ids = count()


@dataclass
class Say:
    text: str = ""
    # Each a tool's name and its arguments.
    calls: tuple = ()
    is_cut_off: bool = False
    # The reply waits for this: in a stream, after its first word. If the caller hangs up first, `hung_up` is set.
    held: threading.Event | None = None
    hung_up: threading.Event = field(default_factory=threading.Event)
    arrived: threading.Event = field(default_factory=threading.Event)
    # What a stream sends after its first word, in place of the rest.
    breaks_with: str | None = None

    def __post_init__(self):
        self.ids = [f"call_{next(_ids)}" for _ in self.calls]
        first, space, rest = self.text.partition(" ")
        self.pieces = [piece for piece in (first, space + rest) if piece]

    def openai(self):
        """The whole reply, and its events up to and after the first word."""
        calls = [
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for call_id, (name, arguments) in zip(self.ids, self.calls, strict=True)
        ]
        reason = "length" if self.is_cut_off else "tool_calls" if calls else "stop"
        head = {"id": "upstreams", "created": 1, "model": "far-away", **UNKNOWN}
        usage = {"prompt_tokens": 30, "completion_tokens": 5, "total_tokens": 35}
        message = {"role": "assistant", "content": self.text or None, **({"tool_calls": calls} if calls else {})}
        choice = {"index": 0, "message": message, "finish_reason": reason}
        deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in self.pieces)]
        for index, call in enumerate(calls):
            written = call["function"]["arguments"]
            deltas.append({"tool_calls": [{"index": index, **call, "function": {**call["function"], "arguments": ""}}]})
            deltas += [
                {"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in (written[:3], written[3:])
            ]
        chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}, {"choices": [], "usage": usage}]
        events = [f"data: {json.dumps({**head, 'object': 'chat.completion.chunk', **chunk})}\n\n" for chunk in chunks]
        whole = {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
        return whole, events[:2], [*events[2:], "data: [DONE]\n\n"]

    def anthropic(self):
        blocks = [{"type": "text", "text": self.text}] if self.text else []
        blocks += [
            {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
            for call_id, (name, arguments) in zip(self.ids, self.calls, strict=True)
        ]
        reason = "max_tokens" if self.is_cut_off else "tool_use" if self.calls else "end_turn"
        head = {"id": "upstreams", "type": "message", "role": "assistant", "model": "far-away", **UNKNOWN}
        usage, ending = {"input_tokens": 30, "output_tokens": 5}, {"stop_reason": reason, "stop_sequence": None}
        values = [{"type": "message_start", "message": {**head, "content": [], "usage": {**usage, "output_tokens": 1}}}]
        for index, block in enumerate(blocks):
            if block["type"] == "text":
                empty, deltas = {"text": ""}, [{"type": "text_delta", "text": piece} for piece in self.pieces]
            else:
                parts = "", json.dumps(block["input"])[:3], json.dumps(block["input"])[3:]
                empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in parts]
            values.append({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
            values += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            values += [{"type": "ping"}, {"type": "content_block_stop", "index": index}]
        values += [{"type": "message_delta", "delta": ending, "usage": {"output_tokens": 5}}, {"type": "message_stop"}]
        events = [f"event: {value['type']}\r\ndata: {json.dumps(value)}\r\n\r\n" for value in values]
        return {**head, "content": blocks, **ending, "usage": usage}, events[:3], events[3:]


class _Handler(QuietHandler):
    def do_GET(self):
        self.do_POST()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        self.server.requests.append(body)
        self.server.heads.append((self.path, {name.lower(): value for name, value in self.headers.items()}))
        reply = self.server.replies.pop(0) if self.server.replies else (418, {"error": "The script has run out."})
        with suppress(ConnectionError):
            if isinstance(reply, tuple):
                return self._send(*reply)
            self._say(Say(reply) if isinstance(reply, str) else reply, body)

    def _say(self, say, body):
        whole, first, rest = say.anthropic() if "/messages" in self.path else say.openai()
        if body.get("stream"):
            self._send(200, "".join(first), "text/event-stream")
        say.arrived.set()
        while say.held and not say.held.wait(0.005):
            if select.select([self.connection], [], [], 0)[0]:
                return say.hung_up.set()
        if not body.get("stream"):
            return self._send(200, whole)
        wants_usage = (body.get("stream_options") or {}).get("include_usage")
        rest = [event for event in rest if wants_usage or '"choices": []' not in event]
        self.wfile.write("".join(rest if say.breaks_with is None else say.breaks_with).encode())

    def _send(self, status, body, kind="application/json"):
        self.send_response(status)
        headers = {"content-type": kind, "x-request-id": "upstreams", "set-cookie": "account=operators"}
        for name, value in {**headers, "location": "/v1/elsewhere"}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())


@contextmanager
def provider():
    """Each of its `replies` is a text, a `Say`, or a status with a body. It notes `requests`, and their `heads`."""
    with serving(_Handler) as server:
        server.heads = []
        yield server


@dataclass
class Got:
    text: str
    calls: list
    # In the protocol's own words, and as it would go back in the next request.
    reason: str
    said: dict
    tokens: tuple


@dataclass
class Client:
    """One of the official SDKs. `request` has fields of either protocol."""

    protocol: str
    streams: bool
    url: str
    key: str
    namespace: str

    @property
    def sdk(self):
        return _sdk(self.protocol, self.url, self.key).with_options(
            default_headers={"x-kvmemory-namespace": self.namespace}
        )

    def ask(self, task, *, tools=(), system=None, choices=None, **request):
        messages = [{"role": "user", "content": task}] if isinstance(task, str) else task
        request = {"model": "far-away", "messages": messages, "extra_body": {"kvmemory": choices}, **request}
        schemas = [(tool.__name__, _parameters(tool)) for tool in tools]
        return (self._openai if self.protocol == "openai" else self._anthropic)(request, schemas, system)

    def run(self, task, tools, **request):
        """A tool loop. Returns the answer."""
        messages, functions = [{"role": "user", "content": task}], {tool.__name__: tool for tool in tools}
        while (got := self.ask(messages, tools=tools, **request)).calls:
            results = {call_id: str(functions[name](**arguments)) for call_id, name, arguments in got.calls}
            messages.append(got.said)
            if self.protocol == "openai":
                messages += [{"role": "tool", "tool_call_id": key, "content": text} for key, text in results.items()]
            else:
                blocks = [{"type": "tool_result", "tool_use_id": key, "content": text} for key, text in results.items()]
                messages.append({"role": "user", "content": blocks})
        return got

    def _openai(self, request, schemas, system):
        completions = self.sdk.chat.completions
        if system:
            request["messages"] = [{"role": "system", "content": system}, *request["messages"]]
        if schemas:
            request["tools"] = [{"type": "function", "function": {"name": n, "parameters": p}} for n, p in schemas]
        if self.streams:
            with completions.stream(**request, stream_options={"include_usage": True}) as stream:
                chunks = [event.chunk for event in stream if event.type == "chunk"]
                whole, self.headers = stream.current_completion_snapshot, stream._response.headers
            (self.facts,) = [chunk.kvmemory for chunk in chunks if hasattr(chunk, "kvmemory")]
        else:
            raw = completions.with_raw_response.create(**request)
            whole, self.headers, self.facts = raw.parse(), raw.headers, raw.parse().kvmemory
        choice = whole.choices[0]
        calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls or ()]
        tokens = whole.usage.prompt_tokens, whole.usage.completion_tokens
        return Got(choice.message.content or "", calls, choice.finish_reason, choice.message, tokens)

    def _anthropic(self, request, schemas, system):
        request = {"max_tokens": 100, **request, **({"system": system} if system else {})}
        if schemas:
            request["tools"] = [{"name": name, "input_schema": parameters} for name, parameters in schemas]
        if self.streams:
            with self.sdk.messages.stream(**request) as stream:
                (self.facts,) = [event.kvmemory for event in stream if event.type == "message_delta"]
                whole, self.headers = stream.get_final_message(), stream.response.headers
        else:
            raw = self.sdk.messages.with_raw_response.create(**request)
            whole, self.headers, self.facts = raw.parse(), raw.headers, raw.parse().kvmemory
        text = "".join(block.text for block in whole.content if block.type == "text")
        calls = [(block.id, block.name, block.input) for block in whole.content if block.type == "tool_use"]
        tokens = whole.usage.input_tokens + (whole.usage.cache_read_input_tokens or 0), whole.usage.output_tokens
        return Got(text, calls, whole.stop_reason, {"role": "assistant", "content": whole.content}, tokens)


@cache
def _sdk(protocol, url, key):
    if protocol == "openai":
        import openai

        return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)
    import anthropic

    return anthropic.Anthropic(base_url=url, api_key=key, max_retries=0)


def _parameters(tool):
    kinds = {name: {"type": "integer" if kind is int else "string"} for name, kind in tool.__annotations__.items()}
    return {"type": "object", "properties": kinds, "required": list(kinds)}

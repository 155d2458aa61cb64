"""A model behind an OpenAI-compatible endpoint. It takes the text route, and its client does the retrying."""

import json
import os
import re
import threading
import time
from collections.abc import Generator
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from ..domain.entry import Entry
from ..domain.errors import InputError, ModelError, PromptRefused, missing_extra
from ..domain.messages import PROVIDER_FIELDS, Json, checked_messages, provider_fields
from ..domain.request import Request
from ..domain.results import Usage
from ..text.normalising import repaired
from ..text.tool_calls import call_of, split_calls
from ..tools.schemas import definition
from ..util.forks import renew_in_children
from ..util.work import Wait
from . import providers
from .protocol import Ask, Reply, new_call_id

KEY_VARIABLE = "KVMEMORY_API_KEY"

_TEMPERATURE = 0.7
_NO_KEY = "no-key-was-set"
_SHORT_KEY = 8
_PORTS = {"http": 80, "https": 443}
_UNREADABLE = "Check that the URL is an OpenAI-compatible endpoint, or try again later."
_FILTERED = re.compile(r"content.(?:filter|policy)", re.IGNORECASE)
_UNSUPPORTED = re.compile(
    r"un(?:supported|available|known|recognized)|not (?:support|permitted|allowed)", re.IGNORECASE
)
_ANY_OBJECT = {"type": "object"}
# The fields of a message and of a call that OpenAI itself has. The rest are the provider's own.
_COMMON = {"role", "content", "refusal", "annotations", "audio", "tool_calls", "function_call", "id", "type", "index"}
_ADVICE = {
    400: "Check the request against what this model accepts.",
    403: "Check that the key may use this model.",
    404: "Check the model's name, and that the URL ends where /chat/completions begins.",
    429: "Wait, or give Memory a client with more max_retries.",
}


class Hosted:
    def __init__(
        self, model: object, base_url: object, client: Any, api_key: object = None, *, variable: str = KEY_VARIABLE
    ) -> None:
        """`variable` names the environment variable that holds the key for this endpoint."""
        if not isinstance(model, str) or not model.strip():
            raise InputError("A hosted model needs a name. Pass model= to Memory, or --model to the command.")
        if client is not None and (base_url is not None or not hasattr(client, "chat")):
            raise InputError("client must be an openai.OpenAI, with its own base_url. Give one or the other.")
        if api_key is not None and (client is not None or not isinstance(api_key, str) or not api_key.strip()):
            raise InputError("api_key must be the key for base_url, as a string. A client has its own.")
        self._model, self._given, self._api_key, self._variable = model, client, api_key, variable
        self._url = _checked(base_url) if client is None else str(getattr(client, "base_url", ""))
        # What this endpoint has refused, and what it takes instead, if anything.
        self._respelled: dict[str, str | None] = {}
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        self._lock = threading.Lock()
        self._client: Any = self._given

    def close(self) -> None:
        with self._lock:
            if self._client is not self._given:
                self._client.close()
            self._client = self._given

    def __len__(self) -> int:
        return 0

    def require_room(self, request: Request) -> None:
        """Only the endpoint knows its context, but a missing client can be found before anything is written."""
        self._connect()

    def keep_state(self, request: Request, entry: Entry) -> tuple[Usage, str]:
        return Usage(), ""

    def speak(self, ask: Ask) -> Generator[Any, Any, Reply]:
        began = time.perf_counter()
        completion = yield Wait(lambda: self._complete(ask))
        try:
            reply = _reply(ask, completion)
        except (AttributeError, LookupError, TypeError):
            raise self._error(f"sent a reply that is no chat completion ({completion!r})", advice=_UNREADABLE) from None
        return replace(reply, usage=replace(reply.usage, seconds=time.perf_counter() - began))

    def _body(self, ask: Ask) -> dict[str, Any]:
        request, system = ask.request, ask.request.system
        body: dict[str, Any] = {
            "model": self._model,
            "messages": self._messages(ask),
            "max_tokens": ask.max_new_tokens,
            **({"temperature": 0} if ask.seed is None else {"temperature": _TEMPERATURE, "seed": ask.seed % 2**31}),
        }
        if request.tools:
            body["tools"] = [{"type": "function", "function": definition(each)} for each in request.tools]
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
        client = self._connect()
        import openai

        while True:
            sent = self._body(ask)
            try:
                return client.chat.completions.create(**sent)
            except openai.APIStatusError as error:
                if error.status_code not in (400, 422) or not self._respell(sent, str(error)):
                    raise self._error(
                        f"answered {error.status_code} ({error.body or error.message})", error.status_code
                    ) from None
            except openai.APITimeoutError:
                raise self._error(
                    "timed out", advice="Try again, or give Memory a client with a longer timeout."
                ) from None
            except openai.APIConnectionError as error:
                cause = f"cannot be reached ({error.__cause__ or error})"
                raise self._error(cause, advice="Check the URL and the connection.") from None
            except (openai.OpenAIError, ValueError) as error:
                raise self._error(f"sent a reply that cannot be read ({error})", advice=_UNREADABLE) from None

    def _respell(self, sent: Json, complaint: str) -> bool:
        """Reasoning models refuse max_tokens and temperature, and some servers know no seed. None is essential."""
        for name, instead in ("max_tokens", "max_completion_tokens"), ("temperature", None), ("seed", None):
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
        own = {name for part in (*sent["messages"], *calls) for name in part} - _COMMON
        for name in sorted(own - {"name", "function", "tool_call_id"} - self._respelled.keys()):
            if re.search(rf"\b{re.escape(name)}\b", complaint):
                self._respelled[name] = None
                return True
        return False

    def _connect(self) -> Any:
        try:
            import openai
        except ImportError as error:
            raise ModelError(missing_extra("A hosted model", "openai", error)) from None
        with self._lock:
            if self._client is None:
                self._client = self._new_client(openai)
            return self._client

    def _new_client(self, openai: Any) -> Any:
        is_openai = _is_openai(self._url)
        keys = {"api_key": self._api_key}
        keys |= {name: os.environ.get(name) for name in ["OPENAI_API_KEY"] * is_openai + [self._variable]}
        source, key = next(((name, key.strip()) for name, key in keys.items() if key and key.strip()), ("", _NO_KEY))
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{source} holds a character that no key has. Copy the key again.")
        client = openai.OpenAI(base_url=self._url, api_key=key)
        if is_openai:
            return client
        # The client has read the rest of OpenAI's account from the environment, and has no argument against that.
        client.organization = client.project = client.admin_api_key = None
        client._custom_headers = {}
        return client

    def _error(self, what: str, status: int = 0, advice: str = "Try again later.") -> ModelError:
        """Endpoints echo keys in their errors, and a URL can hold one."""
        is_of_prompt = status == 413 or (
            status in (400, 422) and (providers.is_too_long(what) or _FILTERED.search(what))
        )
        # Read before the key is hidden, which can take letters out of any word.
        cause = providers.unfinished_by(Exception(what)) if status in (400, 422) else ""
        url = urlsplit(self._url)
        secrets = [getattr(self._client, "api_key", None), url.password, *re.findall(r"=([^&]+)", url.query)]
        for secret in secrets:
            if isinstance(secret, str) and secret:
                # A short one, such as "x", is a secret only where it stands alone.
                alone = rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
                what = re.sub(alone if len(secret) < _SHORT_KEY else re.escape(secret), "[hidden]", what)
        if status == 401:
            advice = self._key_advice()
        elif cause:
            advice = f"That is, {cause}. Raise max_new_tokens."
        else:
            advice = _ADVICE.get(status, advice)
        place = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        kind = PromptRefused if is_of_prompt and not cause else ModelError
        error = kind(f"The model {self._model!r} at {place} {what[:1000]}. {advice}")
        error.status_code = status or None
        return error

    def _key_advice(self) -> str:
        if self._given is not None or self._api_key:
            return "Check that the key which you gave is one for this endpoint."
        if _is_openai(self._url):
            return "Set OPENAI_API_KEY to a key for this endpoint."
        given = ", or give Memory an api_key or a client" if self._variable == KEY_VARIABLE else ""
        return (
            f"Set {self._variable} to a key for this endpoint{given}. "
            "OPENAI_API_KEY is sent only to OpenAI, and to the host in OPENAI_BASE_URL."
        )


def same_origin(one: str, other: str) -> bool:
    """Whether a key for one URL is also for the other."""
    try:
        origins = {
            (url.scheme, url.hostname, url.port or _PORTS.get(url.scheme)) for url in map(urlsplit, (one, other))
        }
    except ValueError:
        return False
    return len(origins) == 1


def _is_openai(url: str) -> bool:
    # Its regional hosts are such as eu.api.openai.com.
    host = urlsplit(url).hostname or ""
    is_official = f".{host}".endswith(".api.openai.com") and same_origin(url, f"https://{host}")
    return is_official or same_origin(url, os.environ.get("OPENAI_BASE_URL", "").strip())


def _checked(base_url: object) -> str:
    try:
        url = urlsplit(base_url.strip()) if isinstance(base_url, str) else None
        if url and url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url.geturl()
    except ValueError:
        pass
    raise InputError("base_url is not an http or https URL. Give one such as http://localhost:8000/v1.")


def _function(call: Json) -> Json:
    parsed = call_of(call["function"]["name"], call["function"]["arguments"])
    # Servers refuse a history with broken arguments. The tool's result says what was wrong with them.
    return {"name": parsed.name or "unknown", "arguments": json.dumps({} if parsed.error else parsed.arguments)}


def _own_fields(message: Any, call: Any, is_first: bool) -> Json:
    """Those of the message travel with its first call."""
    fields = {}
    for name, part in ("message", message if is_first else None), ("call", call), ("function", call.function):
        extra = getattr(part, "model_extra", None) or {}
        if own := {key: value for key, value in extra.items() if key not in _COMMON and value not in (None, [])}:
            fields[name] = own
    return fields and repaired({**fields, "id": call.id})


def _reply(ask: Ask, completion: Any) -> Reply:
    choice = completion.choices[0]
    message, names = choice.message, {str(each.get("name")) for each in ask.callable_tools}
    text = message.content or ""
    if isinstance(text, list):
        text = "".join(part.get("text", "") for part in text)
    if not isinstance(text, str):
        raise TypeError("its content is no text")
    asked = message.tool_calls or ()
    calls = [call_of(call.function.name, _arguments(call.function.arguments)) for call in asked]
    fields = [_own_fields(message, call, not number) for number, call in enumerate(asked)]
    if names and not calls:  # A server that cannot parse its model's calls leaves them in the text.
        text, calls = split_calls(text, names)
    if flaw := providers.unfinished(choice):
        calls = []
    if choice.finish_reason == "length":
        flaw = f"the reply was cut off by the token limit (max_new_tokens={ask.max_new_tokens})"
    counts = completion.usage
    prompt_tokens, generated = (_count(counts, name) for name in ("prompt_tokens", "completion_tokens"))
    cached = min(_count(getattr(counts, "prompt_tokens_details", None), "cached_tokens"), prompt_tokens)
    usage = Usage(prefilled_tokens=prompt_tokens - cached, generated_tokens=generated)
    ids = [new_call_id() for _ in calls]
    reply = Reply.by_text(ask, text, calls, flaw, usage=usage, prompt_tokens=prompt_tokens, call_ids=ids)
    return replace(reply, provider_fields=fields, unsafe=providers.unseen(providers.provider_tool(completion)))


def _arguments(written: Any) -> Any:
    """Half an emoji in them is no reason to refuse a call."""
    try:
        return repaired(json.loads(written)) if re.search(r"\\ud|[\ud800-\udfff]", written, re.I) else written
    except (ValueError, TypeError, RecursionError):
        return written


def _count(counts: object, name: str) -> int:
    return value if isinstance(value := getattr(counts, name, 0), int) else 0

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

from .asking import Ask, Reply, new_call_id
from .driving import Wait
from .engine.calls import call_of, split_calls
from .entry import Entry
from .errors import InputError, ModelError, PromptRefused, missing_extra
from .forks import renew_in_children
from .request import Json, Request, checked_messages
from .results import Usage
from .tools.schemas import definition

_TEMPERATURE = 0.7
_NO_KEY = "no-key-was-set"
_UNREADABLE = "Check that the URL is an OpenAI-compatible endpoint, or try again later."
_OF_PROMPT = re.compile(r"context.(?:length|size|window)|too (?:long|large)|content.(?:filter|policy)", re.IGNORECASE)
_ADVICE = {
    400: "Check the request against what this model accepts.",
    401: "Set OPENAI_API_KEY to a key for this endpoint.",
    403: "Check that the key may use this model.",
    404: "Check the model's name, and that the URL ends where /chat/completions begins.",
    429: "Wait, or give Memory a client with more max_retries.",
}


class Hosted:
    def __init__(self, model: object, base_url: object, client: Any) -> None:
        if not isinstance(model, str) or not model.strip():
            raise InputError("A hosted model needs a name. Pass model= to Memory, or --model to the command.")
        if client is not None and (base_url is not None or not hasattr(client, "chat")):
            raise InputError("client must be an openai.OpenAI, with its own base_url. Give one or the other.")
        self._model, self._given = model, client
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

    def take_saved_seconds(self) -> float:
        return 0.0

    def speak(self, ask: Ask) -> Generator[Any, Any, Reply]:
        began = time.perf_counter()
        completion = yield Wait(lambda: self._complete(self._body(ask)))
        try:
            reply = _reply(ask, completion)
        except (AttributeError, LookupError, TypeError, UnicodeError):
            raise self._error(f"sent a reply that is no chat completion ({completion!r})", advice=_UNREADABLE) from None
        return replace(reply, usage=replace(reply.usage, seconds=time.perf_counter() - began))

    def _body(self, ask: Ask) -> dict[str, Any]:
        request = ask.request
        opening = [{"role": "system", "content": request.system}] if request.system else []
        body: dict[str, Any] = {
            "model": self._model,
            "messages": [*opening, *map(_wire, checked_messages(ask.as_text()))],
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
        if "schema" in request.form:
            schema = {"name": "answer", "schema": request.form["schema"]}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body

    def _complete(self, body: dict[str, Any]) -> Any:
        client = self._connect()
        import openai

        while True:
            sent = {name: value for key, value in body.items() if (name := self._respelled.get(key, key))}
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
        return False

    def _connect(self) -> Any:
        try:
            import openai
        except ImportError as error:
            raise ModelError(missing_extra("A hosted model", "openai", error)) from None
        with self._lock:
            if self._client is None:
                key = os.environ.get("OPENAI_API_KEY", "").strip() or _NO_KEY
                if not (key.isascii() and key.isprintable()):
                    raise InputError("OPENAI_API_KEY holds a character that no key has. Copy the key again.")
                self._client = openai.OpenAI(base_url=self._url, api_key=key)
            return self._client

    def _error(self, what: str, status: int = 0, advice: str = "Try again later.") -> ModelError:
        """Endpoints echo keys in their errors, and a URL can hold one."""
        url = urlsplit(self._url)
        secrets = [getattr(self._client, "api_key", None), url.password, *re.findall(r"=([^&]+)", url.query)]
        for secret in secrets:
            if isinstance(secret, str) and secret:
                what = what.replace(secret, "[hidden]")
        place = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        is_of_prompt = status == 413 or (status in (400, 422) and _OF_PROMPT.search(what))
        kind = PromptRefused if is_of_prompt else ModelError
        return kind(f"The model {self._model!r} at {place} {what[:1000]}. {_ADVICE.get(status, advice)}")


def _checked(base_url: object) -> str:
    try:
        url = urlsplit(base_url.strip()) if isinstance(base_url, str) else None
        if url and url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url.geturl()
    except ValueError:
        pass
    raise InputError("base_url is not an http or https URL. Give one such as http://localhost:8000/v1.")


def _wire(message: Json) -> Json:
    calls = []
    for call in message.get("tool_calls", ()):
        parsed = call_of(call["function"]["name"], call["function"]["arguments"])
        # Servers refuse a history with broken arguments. The tool's result says what was wrong with them.
        function = {"name": parsed.name or "unknown", "arguments": json.dumps({} if parsed.error else parsed.arguments)}
        calls.append({**call, "function": function})
    return {**message, "tool_calls": calls} if calls else message


def _reply(ask: Ask, completion: Any) -> Reply:
    choice = completion.choices[0]
    message, names = choice.message, {str(each.get("name")) for each in ask.callable_tools}
    text = message.content or ""
    if isinstance(text, list):
        text = "".join(part.get("text", "") for part in text)
    text.encode()
    calls = [call_of(each.function.name, each.function.arguments) for each in message.tool_calls or ()]
    if names and not calls:  # A server that cannot parse its model's calls leaves them in the text.
        text, calls = split_calls(text, names)
    flaw = ""
    if choice.finish_reason == "length":
        calls, flaw = [], f"the reply was cut off by the token limit (max_new_tokens={ask.max_new_tokens})"
    elif choice.finish_reason in ("content_filter", "error") or getattr(message, "refusal", None):
        calls, flaw = [], f"the endpoint withheld or broke off the reply ({choice.finish_reason})"
    counts = completion.usage
    prompt_tokens, generated = (_count(counts, name) for name in ("prompt_tokens", "completion_tokens"))
    cached = min(_count(getattr(counts, "prompt_tokens_details", None), "cached_tokens"), prompt_tokens)
    usage = Usage(prefilled_tokens=prompt_tokens - cached, generated_tokens=generated)
    ids = [new_call_id() for _ in calls]
    return Reply.by_text(ask, text, calls, flaw, usage=usage, prompt_tokens=prompt_tokens, call_ids=ids)


def _count(counts: object, name: str) -> int:
    return value if isinstance(value := getattr(counts, name, 0), int) else 0

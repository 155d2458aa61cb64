"""Where a hosted model is: its URL, its key, its client, and errors that show none of its secrets."""

import os
import re
import threading
from typing import Any
from urllib.parse import urlsplit

from ..domain.errors import InputError, ModelError, PromptRefused, ReplyUnfinished, missing_extra
from ..util.forks import renew_in_children
from . import providers

KEY_VARIABLE = "KVMEMORY_API_KEY"
_NO_KEY = "no-key-was-set"
_SHORT_KEY = 8
_PORTS = {"http": 80, "https": 443}
_FILTERED = re.compile(r"content.(?:filter|policy)", re.IGNORECASE)
_ADVICE = {
    400: "Check the request against what this model accepts.",
    403: "Check that the key may use this model.",
    404: "Check the model's name, and that the URL ends where /chat/completions begins.",
    429: "Wait, or give Memory a client with more max_retries.",
}


class Endpoint:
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
        self.model = model
        self._given = client
        self._api_key = api_key
        self._variable = variable
        self._url = checked_url(base_url) if client is None else str(getattr(client, "base_url", ""))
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

    def connect(self) -> Any:
        try:
            import openai
        except ImportError as error:
            raise ModelError(missing_extra("A hosted model", "openai", error)) from None
        with self._lock:
            if self._client is None:
                self._client = self._new_client(openai)
            return self._client

    def _new_client(self, openai: Any) -> Any:
        key = key_for(self._url, self._api_key, self._variable)
        client = openai.OpenAI(base_url=self._url, api_key=key or _NO_KEY)
        if _is_openai(self._url):
            return client
        # The client has read the rest of OpenAI's account from the environment, and has no argument against that.
        client.organization = client.project = client.admin_api_key = None
        client._custom_headers = {}  # noqa: SLF001 (the client has no other way)
        return client

    def error(self, what: str, status: int = 0, advice: str = "Try again later.") -> ModelError:
        """Endpoints echo keys in their errors, and a URL can hold one."""
        is_bad_request = status in (400, 422)
        # Read before the key is hidden, which can take letters out of any word.
        flaw = providers.unfinished_by(Exception(what)) if is_bad_request else None
        is_of_prompt = status == 413 or (is_bad_request and (providers.is_too_long(what) or _FILTERED.search(what)))
        if status == 401:
            advice = self._key_advice()
        elif flaw:
            advice = f"That is, {flaw}. Raise max_new_tokens."
        else:
            advice = _ADVICE.get(status, advice)
        url = urlsplit(self._url)
        place = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        what = without_secrets(what, self._url, getattr(self._client, "api_key", None))
        message = f"The model {self.model!r} at {place} {what[:1000]}. {advice}"
        error = PromptRefused(message) if is_of_prompt else ModelError(message)
        if flaw:
            error = ReplyUnfinished(message)
            error.flaw = flaw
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


def key_for(url: str, given: str | None = None, variable: str = KEY_VARIABLE) -> str | None:
    """The one that was given, or else the environment's. OpenAI's own goes only to OpenAI."""
    keys = {"api_key": given}
    keys |= {name: os.environ.get(name) for name in ["OPENAI_API_KEY"] * _is_openai(url) + [variable]}
    for source, key in keys.items():
        if key := (key or "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"{source} holds a character that no key has. Copy the key again.")
            return key
    return None


def without_secrets(text: str, url: str, key: object) -> str:
    parts = urlsplit(url)
    for secret in key, parts.password, *re.findall(r"=([^&]+)", parts.query):
        if isinstance(secret, str) and secret:
            # A short one, such as "x", is a secret only where it stands alone.
            alone = rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
            text = re.sub(alone if len(secret) < _SHORT_KEY else re.escape(secret), "[hidden]", text)
    return text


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


def checked_url(base_url: object) -> str:
    try:
        url = urlsplit(base_url.strip()) if isinstance(base_url, str) else None
        if url and url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url.geturl()
    except ValueError:
        pass
    raise InputError("base_url is not an http or https URL. Give one such as http://localhost:8000/v1.")

"""The provider that the operator has named. Nothing in a request can change its address or its key."""

import json
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from ..domain.errors import InputError
from ..domain.messages import Json
from ..models.endpoint import KEY_VARIABLE, checked_url, key_for, without_secrets
from .refusal import Refusal

logger = logging.getLogger("kvmemory")

_CONNECT_SECONDS = 10
# Shorter than servers keep an idle connection, so that none is reused as it is being closed.
_KEEP_ALIVE_SECONDS = 4
# The others may name the operator's account, or set a cookie of it.
_RETURNED_HEADERS = "x-request-id", "request-id", "retry-after", "retry-after-ms", "x-should-retry"


class UpstreamError(Exception):
    """The upstream's own error, which the client gets as it is. The loop reads it as it reads an SDK's."""

    def __init__(self, status_code: int, body: Json, headers: Mapping[str, str]) -> None:
        super().__init__(json.dumps(body))
        self.status_code = status_code
        self.body = body
        self.headers = headers


class Upstream:
    def __init__(self, base_url: str, seconds: float) -> None:
        """`seconds` is how long it may be silent."""
        self._given = checked_url(base_url)
        self._url = URL(self._given)
        self._key = key_for(self._given)
        if self._key and self._url.user:
            raise InputError(f"There is both a user in the upstream's URL and {KEY_VARIABLE}. Give one of them.")
        self._seconds = seconds
        self._proxy = None if proxy_bypass(self._url.host or "") else getproxies().get(self._url.scheme)
        self._session: aiohttp.ClientSession | None = None
        # So that an outage is one line in the log.
        self._is_down = False
        # Whether it takes what is added to a stream's request to have its tokens counted.
        self.counts_streams = True

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    @asynccontextmanager
    async def request(
        self, path: str, body: bytes | None, headers: Mapping[str, str], query: Mapping[str, str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Posts the body, or without one gets the path. Leaving early hangs up on the upstream."""
        url = self._url.with_path(self._url.path.rstrip("/") + path).with_query({**query, **self._url.query})
        headers = {**headers, **self._credentials(headers), "content-type": "application/json"}
        try:
            async with self._connected().request(
                "GET" if body is None else "POST",
                url,
                data=body,
                headers=headers,
                proxy=self._proxy,
                allow_redirects=False,
            ) as response:
                self._is_down = False
                if response.status >= 300:
                    raise self._error(response, await response.text("utf-8", "replace"))
                yield response
        except TimeoutError:
            raise Refusal(504, "The upstream has timed out. Try again, or raise upstream_seconds.") from None
        except aiohttp.ClientError as error:
            if not self._is_down:
                logger.warning("The upstream has failed: %s", self._hidden(f"{type(error).__name__}: {error}"))
            self._is_down = True
            raise Refusal(502, "The upstream cannot be reached, or has broken off. Try again.") from None

    def error_in_stream(self, body: Json) -> UpstreamError:
        return UpstreamError(502, self._hidden_in(body), {})

    def _connected(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=self._seconds),
                cookie_jar=aiohttp.DummyCookieJar(),  # One client's cookie must not go with another's request.
            )
        return self._session

    def _credentials(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Servers that copy Anthropic's API differ in where they look for the key."""
        if self._key is None:
            return {}
        bearer = {} if self._url.host == "api.anthropic.com" else {"authorization": f"Bearer {self._key}"}
        return {**bearer, "x-api-key": self._key} if "anthropic-version" in headers or not bearer else bearer

    def _error(self, response: aiohttp.ClientResponse, text: str) -> Exception:
        status, headers = response.status, returned_headers(response)
        if status == 401:  # The client's own key is fine, and this error may quote a part of the operator's.
            refused = f"The upstream has refused the server's key. Its operator must set {KEY_VARIABLE}."
            return Refusal(502, refused, {"x-should-retry": "false"})
        if status < 400:
            return Refusal(502, f"The upstream has answered {status}, and no redirect is followed. Check --base-url.")
        try:
            return UpstreamError(status, self._hidden_in(json.loads(text)), headers)
        except (ValueError, RecursionError):
            return Refusal(status, f"The upstream has answered {status}: {self._hidden(text)[:1000]}", headers)

    def _hidden_in(self, value: object) -> Json:
        """Only in its strings, so that it stays JSON."""

        def hidden(inner: object) -> object:
            if isinstance(inner, dict):
                return {name: hidden(field) for name, field in inner.items()}
            if isinstance(inner, list):
                return [hidden(field) for field in inner]
            return self._hidden(inner) if isinstance(inner, str) else inner

        found = hidden(value)
        return found if isinstance(found, dict) else {"error": found}

    def _hidden(self, text: str) -> str:
        return without_secrets(text, self._given, self._key)


def returned_headers(response: aiohttp.ClientResponse) -> dict[str, str]:
    return {name: value for name in _RETURNED_HEADERS if (value := response.headers.get(name)) and value.isascii()}

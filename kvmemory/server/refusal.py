"""Why a request is not answered, and how each protocol spells that."""

import logging
from collections.abc import Mapping

from ..domain.errors import InputError, KVMemoryError, ModelError, StoreError
from ..domain.messages import Json

logger = logging.getLogger("kvmemory")

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
_OPENAI_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


class Refusal(KVMemoryError):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = dict(headers or {})

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        """What is the operator's to mend goes to the log, since it may name paths and hosts."""
        if isinstance(error, Refusal):
            return error
        if isinstance(error, InputError):
            return cls(400, str(error))
        if isinstance(error, StoreError):
            logger.warning("%s", error)
            return cls(503, "The store cannot be reached or written. The server's log says why.", {"retry-after": "1"})
        logger.error("A request failed: %r", error, exc_info=error)
        what = "The model cannot be used" if isinstance(error, ModelError) else "The server has failed"
        return cls(500, f"{what}. The server's log says why.")

    def for_openai(self) -> Json:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(self), "type": kind, "param": None, "code": _OPENAI_CODES.get(self.status)}}

    def for_anthropic(self) -> Json:
        kind = _ANTHROPIC_TYPES.get(self.status, "api_error" if self.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": str(self)}}

"""Why a user's database gave no answer."""

from ..domain.errors import KVMemoryError


class DatabaseError(KVMemoryError):
    """A user's database cannot tell. The store is not at fault."""


class QueryRejected(DatabaseError):
    """The statement itself is at fault. Once it has begun to run, the message may quote a stored value."""

    def __init__(self, message: str, *, has_run: bool = False) -> None:
        super().__init__(message)
        self.has_run = has_run


class LimitExceeded(DatabaseError):
    """The message is the limit, such as "10 seconds"."""

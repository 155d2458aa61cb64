"""The errors that kvmemory raises on purpose. Each message names the cause and what to do about it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .causes import Cause
    from .results import Result


class KVMemoryError(Exception):
    """The base of every error that is not a bug."""


class InputError(KVMemoryError, ValueError):
    """An argument cannot be used as given."""


class ModelError(KVMemoryError):
    """The model is missing, damaged or not supported."""

    # The HTTP status, if an endpoint answered with an error.
    status_code: int | None = None


class PromptRefused(ModelError):
    """An endpoint will not take this prompt, and may well take the next."""


class ReplyUnfinished(ModelError):
    """An endpoint has answered with an error, where others send the unfinished reply."""

    flaw: "Cause"


class StoreError(KVMemoryError):
    """The store cannot be read or written."""


class UnverifiedError(KVMemoryError):
    """No attempt passed, and the caller chose on_unverified="raise". `result` is the last attempt."""

    def __init__(self, result: "Result") -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"No answer passed its verifier ({self.result.reason})."


def unknown_entry(entry_id: str) -> InputError:
    return InputError(f"There is no entry {entry_id!r} in this store and namespace. `kvmemory list` shows the ids.")


def missing_extra(what: str, extra: str, error: ImportError) -> str:
    return (
        f"{what} needs the extra kvmemory[{extra}] ({error}). "
        f'Run pip install -e ".[{extra}]" in your clone of kvmemory.'
    )

"""Finds how a certified episode got past the error that a tool has just given.

Errors are matched within a namespace, numbers aside. A repair carries the stamps of its two calls and of its verifier,
and is erased with its entry.
"""

from dataclasses import replace

from ..stamps.freshness import Freshness
from ..store import Store
from ..text.sensitive import secret_in


def find_repair(store: Store, namespace: str, error_key: str, freshness: Freshness) -> str:
    """What to tell the model, or ""."""
    with store.reading():
        for entry_id, repair in store.repairs.of_error(namespace, error_key):
            entry = store.entries.get(namespace, entry_id)
            if not entry or entry.mark.failed_by is not None or secret_in([repair.failed, repair.fixed]):
                continue
            # It rests on its episode's having passed, but only on the stamps of its own two calls.
            own = replace(entry, withheld=None, stamps=repair.stamps, expires_at=repair.expires_at)
            if not freshness.why_withheld(own):
                return (
                    f"This error has come before, when {repair.tool} was called with {repair.failed}. "
                    f"It then worked with {repair.fixed}."
                )
    return ""

"""What a store notes against an entry: that it failed a later check, was replaced, or both.

Stores and archives hold a mark as text. That spelling is part of their formats, so it is fixed here, apart from the
sentences of causes.
"""

import re
from dataclasses import dataclass

from .causes import Cause, Why

DAMAGED = "its text no longer has the hash that was certified"
REJECTED = "a reviewer rejected it"
REVOKED = "its approval was revoked"

_OTHERS = {DAMAGED: Why.DAMAGED, REJECTED: Why.REJECTED, REVOKED: Why.REVOKED}
_FAILED = "it failed a later check by "
_AND = ", and "
_REPLACED = re.compile(rf"(?:^|{_AND})entry (\S+) replaced it\Z")


@dataclass(frozen=True, kw_only=True)
class Mark:
    # The verifier that it failed, and the id of the entry that replaced it.
    failed_by: str | None = None
    replaced_by: str | None = None
    # Anything else, which no verifier can undo, such as damage or a rejection.
    other: str | None = None

    @classmethod
    def read(cls, stored: str | None) -> "Mark":
        if not stored:
            return _NONE
        replaced = _REPLACED.search(stored)
        rest = stored[: replaced.start()] if replaced else stored
        replaced_by = replaced[1] if replaced else None
        if rest.startswith(_FAILED):
            return cls(failed_by=rest.removeprefix(_FAILED), replaced_by=replaced_by)
        return cls(replaced_by=replaced_by, other=rest or None)

    @property
    def stored(self) -> str | None:
        failed = None if self.failed_by is None else _FAILED + self.failed_by
        replaced = self.replaced_by and f"entry {self.replaced_by} replaced it"
        return _AND.join(filter(None, [failed, self.other, replaced])) or None

    @property
    def cause(self) -> Cause | None:
        if self.other:
            return _OTHERS[self.other]() if self.other in _OTHERS else Why.RECORDED(text=self.stored)
        if self.failed_by is None:
            return Why.REPLACED(entry=self.replaced_by) if self.replaced_by else None
        if self.replaced_by:
            return Why.FAILED_AND_REPLACED(verifier=self.failed_by, entry=self.replaced_by)
        return Why.FAILED_CHECK(verifier=self.failed_by)


_NONE = Mark()

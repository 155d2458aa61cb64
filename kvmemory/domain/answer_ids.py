"""An answer's id says where to look, so that nothing need be stored for it. It holds only hashes."""

import os
import re
from dataclasses import dataclass, field

_HASH = "[0-9a-f]{16}"
_SPELLING = re.compile(
    rf"ans-(?P<nonce>[0-9a-f]{{12}})(?:-e(?P<entry>{_HASH}))?(?:-s(?P<source>{_HASH}))?"
    rf"(?:-f(?P<family>{_HASH}))?(?:-t(?P<task>{_HASH})-a(?P<subject>{_HASH}))?(?:-k(?P<kept>{_HASH}))?"
)


def new_nonce() -> str:
    return os.urandom(6).hex()


@dataclass(frozen=True, kw_only=True)
class AnswerId:
    """Users keep these for days, so the spelling is part of the stored format."""

    nonce: str = field(default_factory=new_nonce)
    # The entry that has this very answer.
    entry: str | None = None
    # The entry whose calls were repeated, or on which the family rests that stood in for the model.
    source: str | None = None
    family: str | None = None
    # Of a family's answer, which is in no entry: its `task_name` and `subject_of`, so that a rejection can hold for it.
    task: str | None = None
    subject: str | None = None
    # The name under which review or shadow has kept it.
    kept: str | None = None

    @classmethod
    def read(cls, spelled: str) -> "AnswerId | None":
        found = _SPELLING.fullmatch(spelled)
        return cls(**found.groupdict()) if found else None

    def __str__(self) -> str:
        parts = zip("esftak", (self.entry, self.source, self.family, self.task, self.subject, self.kept), strict=True)
        return "-".join(["ans", self.nonce, *(letter + value for letter, value in parts if value)])

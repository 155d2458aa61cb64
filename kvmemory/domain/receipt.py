"""All that an entry is made from except its verdict, so that it can be certified later and elsewhere."""

import json
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from ..util import records
from ..util.digest import digest, sha256
from . import inputs
from .bills import Bill
from .causes import Cause, Why
from .entry import Entry, Repair
from .errors import InputError
from .messages import Json, checked_messages
from .request import Request
from .trace import Trace
from .verdict import Identity, Verdict

_FORMAT = 1
# The format holds these causes as their sentences, and "" for none.
_SPELLED = "no_replay", "barred"


@dataclass(frozen=True, kw_only=True)
class Receipt:
    # Its stamps are all that the episode read, at the versions that it read.
    request: Request
    solution: str
    expires_at: float | None = None
    steps: tuple[Json, ...] = ()
    repairs: tuple[Repair, ...] = ()
    # Why it can serve only as an example, and why it cannot be stored at all.
    no_replay: Cause | None = None
    barred: Cause | None = None
    source: Literal["supplied", "model"] = "supplied"
    cost_tokens: int = 0
    cost_seconds: float = 0.0
    bare_tokens: int | None = None
    bare_seconds: float = 0.0
    # When the work began, by the store's clock. What has been erased or corrected since then stays so.
    began_at: float = 0.0
    # The lifetime that ends at `expires_at`.
    ttl: float | None = None
    # The entry that was replayed, or the family that answered.
    served_by: str | None = None
    family_id: str | None = None
    # What that family's program printed, and the ids of the entries that it rests on.
    output: str = ""
    evidence: tuple[str, ...] = ()
    trace: Trace | None = None
    # What a bare agent would have paid, for each of its calls.
    bills: tuple[Bill, ...] = ()
    # Whether the model manages this kind of task without an example. None if it has not tried.
    is_unaided: bool | None = None

    @classmethod
    def of_entry(cls, request: Request, entry: Entry, began_at: float) -> "Receipt":
        return cls(
            request=request if request.stamps == entry.stamps else replace(request, stamps=entry.stamps),
            solution=entry.solution,
            expires_at=entry.expires_at,
            steps=entry.steps,
            source=entry.source,
            cost_tokens=entry.cost_tokens,
            cost_seconds=entry.cost_seconds,
            bare_tokens=entry.bare_tokens,
            bare_seconds=entry.bare_seconds,
            began_at=began_at,
            ttl=entry.lifetime,
            served_by=entry.id,
            trace=Trace.read(entry.trace),
            bills=tuple(Bill(**bill) for bill in entry.bills),
        )

    @classmethod
    def read(cls, given: object) -> "Receipt":
        """From what `dumped` gave, or that as JSON text."""
        advice = "Give a result's receipt as it was, or as JSON."
        try:
            values = json.loads(given) if isinstance(given, str | bytes) else given
        except (ValueError, RecursionError) as error:
            raise InputError(f"The receipt is not JSON ({error}). {advice}") from None
        if not isinstance(values, Mapping) or "kvmemory_receipt" not in values:
            raise InputError(f"{reprlib.repr(given)} is not a receipt. {advice}")
        if values["kvmemory_receipt"] != _FORMAT:
            raise InputError(f"The receipt has format {values['kvmemory_receipt']!r}, not {_FORMAT}. Upgrade kvmemory.")
        try:
            receipt = records.load(cls, {**values, **{name: _recorded(values.get(name)) for name in _SPELLED}})
        except ValueError as error:
            raise InputError(f"The receipt is damaged at {str(error).splitlines()[1]}. {advice}") from None
        if receipt.barred:
            return receipt
        inputs.text("The receipt's solution", receipt.solution)
        return replace(receipt, request=receipt.request.checked(), steps=tuple(checked_messages(receipt.steps)))

    def dumped(self) -> Json:
        spelled = {name: str(getattr(self, name) or "") for name in _SPELLED}
        return records.dump({"kvmemory_receipt": _FORMAT, **vars(self), **spelled})

    def entry_id(self, verdict: Verdict) -> str:
        kind = ["example"] if self.no_replay else []
        return digest(self.request.key, self.solution, self._stamps(verdict), *kind)[:16]

    def _stamps(self, verdict: Verdict) -> dict[str, str]:
        return {**(verdict.depends_on or {}), **self.request.stamps}

    def _trace(self, verdict: Verdict) -> Json:
        """A stamp that the verifier gave is the entry's own, even if a tool reported it too."""
        if self.trace is None:
            return {}
        reported = tuple(key for key in self.trace.reported if key not in (verdict.depends_on or ()))
        return records.dump(replace(self.trace, reported=reported))

    def entry(self, verifier: Identity, verdict: Verdict, now: float) -> Entry:
        request = self.request
        return Entry(
            id=self.entry_id(verdict),
            namespace=request.namespace,
            key=request.key,
            system=request.system,
            tools=request.tools,
            messages=request.messages,
            task=request.task,
            solution=self.solution,
            task_sha256=sha256(request.task),
            solution_sha256=sha256(self.solution),
            output=verdict.output,
            verifier=verifier,
            checked=verdict.reason,
            certified_at=now,
            expires_at=self.expires_at,
            stamps=self._stamps(verdict),
            source=self.source,
            cost_tokens=self.cost_tokens,
            cost_seconds=self.cost_seconds,
            bare_tokens=self.bare_tokens,
            bare_seconds=self.bare_seconds,
            ttl=self.ttl,
            form=request.form,
            system_key=request.system_key,
            bills=tuple(map(records.dump, self.bills)),
            steps=self.steps,
            trace=self._trace(verdict),
            no_replay=str(self.no_replay) if self.no_replay else None,
        )


def _recorded(spelled: object) -> object:
    """What is no string is left for the check of types to refuse."""
    if not isinstance(spelled, str):
        return spelled
    return Why.RECORDED(text=spelled) if spelled else None

"""Named running totals. They are not synced, and a call waits at most 2 seconds to be counted."""

import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress

from ..domain.errors import StoreError
from ..util.forks import renew_in_children
from .erasures import Erasures
from .sql import BRIEFLY, LATEST, Busy, Database, ReadOnly

# What could not be written by then goes in with later counts.
_PATIENCE_SECONDS = BRIEFLY
# All of a fleet's workers add to the same rows. After a burst of this many writes, each makes one a second.
_BURST = 10
# There are two for each entry that has answered. They sort after all other names, so statistics need not read them.
_SERVED = "~served/"
_APPROVERS = f"{LATEST}approvers/"


def serving(entry_id: str, moment: float) -> dict[str, float]:
    """What to add when an entry has answered."""
    return {_SERVED + entry_id: 1, LATEST + entry_id: moment}


def requiring(approvers: int, moment: float) -> dict[str, float]:
    """What to add when a memory that requires so many has answered."""
    return {f"{_APPROVERS}{approvers}": moment} if approvers > 1 else {}


class Counters:
    def __init__(self, database: Database, erasures: Erasures, *, paced: bool) -> None:
        self._database = database
        self._erasures = erasures
        self._is_paced = False
        self._takes_turns = not paced
        self.renew()
        renew_in_children(self)
        if paced:
            self.pace()

    def pace(self) -> None:
        """After a burst, writes once a second. A process that is killed then loses up to a second's counts."""
        self._is_paced = True
        _paced.add(self)

    def renew(self) -> None:
        self._owed: defaultdict[tuple[str, str], float] = defaultdict(float)
        # By namespace: when the earliest work that is owed began.
        self._began: dict[str, float] = {}
        self._lock, self._flushing = threading.Lock(), threading.Lock()
        self._timer: threading.Timer | None = None
        # The moment at which every write so far would have had its second.
        self._paid_until = 0.0

    def add(self, namespace: str, amounts: Mapping[str, float], began_at: float) -> None:
        """Work that began before its namespace was erased is not counted, as that would bring the name back."""
        with self._lock:
            self._began[namespace] = min(began_at, self._began.get(namespace, began_at))
            patience = 0 if self._owed else _PATIENCE_SECONDS
            for name, amount in amounts.items():
                if amount:
                    self._owe((namespace, name), amount)
            if self._is_paced and self._puts_off():
                return
        self._write(patience)

    def settle(self) -> None:
        """If they are paced, those of this whole process, so that it reads its own counts."""
        for counters in [*_paced] if self._is_paced else [self]:
            counters.flush()

    def flush(self) -> None:
        with self._flushing, suppress(StoreError):
            with self._lock:
                timer, self._timer = self._timer, None
            if timer:
                timer.cancel()
            self._write(_PATIENCE_SECONDS)

    def read(self, namespace: str, start: str = "", end: str = "~") -> dict[str, float]:
        """Those whose names sort from `start` to before `end`."""
        query = "SELECT name, value FROM counters WHERE namespace == ? AND name >= ? AND name < ?"
        with self._database.reading() as db:
            return dict(db.execute(query, [namespace, start, end]).fetchall())

    def served(self, namespace: str, entry_id: str) -> tuple[int, float | None]:
        """How often it has answered, and when last."""
        query = "SELECT name, value FROM counters WHERE namespace == ? AND name IN (?, ?)"
        with self._database.reading() as db:
            found = dict(db.execute(query, [namespace, *serving(entry_id, 0)]).fetchall())
        return int(found.get(_SERVED + entry_id, 0)), found.get(LATEST + entry_id)

    def approvers(self, namespace: str, since: float) -> int:
        """The most that any memory has required which has answered here since then."""
        self.settle()
        found = self.read(namespace, _APPROVERS, f"{_APPROVERS}~").items()
        return max((int(name.removeprefix(_APPROVERS)) for name, moment in found if moment >= since), default=1)

    def erase(self, namespace: str, entry_ids: Iterable[str] | None = None) -> None:
        """In the order in which they are added to, since that takes no turn in a fleet and could deadlock."""
        with self._database.writing() as db:
            if entry_ids is None:
                names = list(self.read(namespace, end="~~"))
            else:
                names = [name for entry_id in entry_ids for name in serving(entry_id, 0)]
            rows = [(namespace, name) for name in sorted(names)]
            db.execute_many("DELETE FROM counters WHERE namespace == ? AND name = ?", rows)

    def _owe(self, key: tuple[str, str], amount: float) -> None:
        owed = self._owed[key]
        self._owed[key] = max(owed, amount) if key[1].startswith(LATEST) else owed + amount

    def _puts_off(self) -> bool:
        if self._timer is None:
            moment = time.monotonic()
            self._paid_until = min(max(self._paid_until, moment), moment + _BURST) + 1
            if self._paid_until > moment + _BURST:
                timer = threading.Timer(1, self.flush)
                timer.daemon = False  # A process waits for it, even one that runs no exit handlers.
                with suppress(RuntimeError):
                    timer.start()
                    self._timer = timer
        return self._timer is not None

    def _write(self, patience: float) -> None:
        with self._lock:
            owed, self._owed = self._owed, defaultdict(float)
            began, self._began = self._began, {}
        if not owed:
            return
        try:
            # A folder's count may wait for the very erasure. A fleet's takes no turn.
            with self._database.writing(durable=False, patience=patience) if self._takes_turns else nullcontext():
                erased = {namespace for namespace in began if self._erasures.since(began[namespace], namespace)}
                self._database.count([(*key, amount) for key, amount in owed.items() if key[0] not in erased], patience)
        except ReadOnly:
            pass
        except Busy:
            with self._lock:
                self._began |= began
                for key, amount in owed.items():
                    self._owe(key, amount)


_paced: weakref.WeakSet[Counters] = weakref.WeakSet()

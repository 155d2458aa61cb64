"""Who holds which blocks, and whose state goes when the disk budget is spent.

A state is the blocks of one entry or one part of a document, on one model. Its worth is the number of its uses, plus
the worth of the last state to have been evicted when it was last used, so old uses count for less and less. Triggers
drop a block with its last holder, and list its file or object for removal.

A memory gives its `disk_budget` to the store with its first write, or at the end of its `with` block. That then holds
for every process, besides any lower one of their own. What is over a lowered budget goes at the next deposit or `gc`.
While they write, concurrent processes may each hold one block more.

A state is evicted whole, less the blocks that others share. First goes that of entries whose ttl has run out, whose
published version has changed, or that failed a check. Then goes the one of least worth, and among equals the one used
longest ago. Pinned state stays, on every model and even above the budget. Nothing is evicted for a state that cannot
fit anyway.

`warm` builds pinned entries first, then the newest, then the documents. For room it evicts only stale state and other
models', and else it stops. State from formats 1 and 2 counts as another model's until it is used or warmed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..domain.errors import StoreError
from .sql import BRIEFLY, Database, Transaction, now

DEFAULT_BUDGET = 10 * 2**30

_IS_HOLDERS = "owner = :owner AND fingerprint = :fingerprint AND namespace == :namespace"


@dataclass(frozen=True)
class Holder:
    namespace: str
    # The id of an entry or a part.
    owner: str
    fingerprint: str


@dataclass(frozen=True)
class Need:
    """What a state that is being written may displace."""

    # About what the whole state takes. Nothing is evicted for one that cannot fit anyway.
    size: int = 0
    # State that is built ahead of any use displaces only stale state and other models', unless it is pinned.
    is_ahead: bool = False


class BudgetSpent(StoreError):
    pass


class States:
    def __init__(self, database: Database, budget: int | None) -> None:
        """The budget that the store was last given holds, and so does this one."""
        self._database, self._budget = database, budget
        # Until a write has told the store.
        self.is_budget_new = budget is not None

    def usage(self) -> tuple[int, int]:
        """The bytes stored, and the budget."""
        with self._database.reading() as db:
            used, stored = db.execute("SELECT used, budget FROM disk").fetchone()
        limits = [self._budget] if self.is_budget_new else [self._budget, stored]
        return used, min((limit for limit in limits if limit is not None), default=DEFAULT_BUDGET)

    def count(self) -> int:
        with self._database.reading() as db:
            return int(db.execute("SELECT count(*) FROM states").fetchone()[0])

    def record_budget(self) -> None:
        with self._database.writing() as db:
            db.lock_disk()
            db.execute("UPDATE disk SET budget = ?", [self._budget])

    def hold(self, holder: Holder, names: Sequence[str], *, only: bool = False) -> int | None:
        """Gives the holder those of the blocks that are stored. Returns its state's number, or None if it is gone."""
        insert = """
            INSERT INTO states (namespace, owner, fingerprint, uses, worth, used_at, pinned, expires_at)
            SELECT :namespace, :owner, :fingerprint, 1, floor + 1, :now, pinned, expires_at FROM disk, (
                SELECT pinned, expires_at FROM entries WHERE id = :owner AND namespace == :namespace
                UNION ALL SELECT 0, NULL FROM parts CROSS JOIN documents ON documents.number = document
                WHERE id = :owner AND namespace == :namespace
            ) AS owners WHERE true ON CONFLICT DO NOTHING
        """
        query = f"SELECT number FROM states WHERE {_IS_HOLDERS}"
        with self._database.writing(holder.namespace, durable=False) as db:
            if (row := db.execute(query, vars(holder)).fetchone()) is None:
                db.execute(insert, vars(holder) | {"now": now(self._database)})
                if (row := db.execute(query, vars(holder)).fetchone()) is None:
                    return None
            held = {name for (name,) in db.execute("SELECT block FROM state_blocks WHERE state = ?", row)}
            give = "INSERT INTO state_blocks SELECT ?, name FROM blocks WHERE name = ?"
            db.execute_many(give, [(row[0], name) for name in set(names) - held])
            if only and held - set(names):
                db.lock_disk()
                take = "DELETE FROM state_blocks WHERE state = ? AND block = ?"
                db.execute_many(take, [(row[0], name) for name in held - set(names)])
            return int(row[0])

    def used(self, holder: Holder, names: Sequence[str]) -> None:
        query = """
            UPDATE states SET uses = uses + 1, worth = (SELECT floor FROM disk) + uses + 1, used_at = ? WHERE number = ?
        """
        with self._database.writing(holder.namespace, durable=False, patience=BRIEFLY) as db:
            db.execute(query, [now(self._database), self.hold(holder, names)])

    def has_room(self, size: int) -> bool:
        used, budget = self.usage()
        return size <= 0 or used + size <= budget

    def make_room(self, size: int, holder: Holder, need: Need) -> None:
        """For one more block of the holder's state. Raises BudgetSpent.

        It writes to the namespaces of the states that it evicts, so a fleet calls it outside any write. Another worker
        may then take the room first.
        """
        with self._database.reading() as db:
            used, budget = self.usage()
            if used + size <= budget:
                return
            (own,) = db.execute(f"SELECT number FROM states WHERE {_IS_HOLDERS}", vars(holder)).fetchone() or [None]
            is_pinned = db.execute("SELECT 1 FROM entries WHERE id = ? AND pinned = 1", [holder.owner]).fetchone()
            can_fit = max(need.size, size) <= budget - self._pinned_bytes(db, own)
        spared = holder.fingerprint if need.is_ahead and not is_pinned else None
        if not (can_fit and self._evict(budget - size, own, spared)):
            raise BudgetSpent(f"The disk budget of {budget:,} bytes is spent. Raise disk_budget, or unpin entries.")

    def trim(self) -> None:
        """Evicts down to the budget, as far as pins allow."""
        self._evict(self.usage()[1], None, None)

    def holders(self, namespace: str) -> list[Holder]:
        """The most worth keeping come first."""
        query = "SELECT owner, fingerprint FROM states WHERE namespace == ? ORDER BY pinned DESC, worth DESC"
        with self._database.reading() as db:
            return [Holder(namespace, *row) for row in db.execute(query, [namespace])]

    def blocks_of(self, holder: Holder) -> list[str]:
        query = f"SELECT block FROM states CROSS JOIN state_blocks ON state = number WHERE {_IS_HOLDERS}"
        with self._database.reading() as db:
            return [name for (name,) in db.execute(query, vars(holder))]

    def release(self, namespace: str, holders: Sequence[Holder]) -> None:
        with self._database.writing(namespace, durable=False) as db:
            db.lock_disk()
            db.execute_many(f"DELETE FROM states WHERE {_IS_HOLDERS}", map(vars, holders))

    def _evict(self, most: int, own: int | None, spared: str | None) -> bool:
        """Until at most `most` bytes are stored, if it can. Of the model `spared`, only stale state goes."""
        stale = ["expires_at <= :now", "worth = 0 ORDER BY used_at"]
        rest = (
            ["true ORDER BY worth, used_at"] if spared is None else ["fingerprint < :spared", "fingerprint > :spared"]
        )
        values = {"own": own or 0, "spared": spared, "now": now(self._database)}
        for choice in (*stale, *rest):
            query = f"SELECT namespace, number, worth FROM states WHERE pinned = 0 AND number != :own AND {choice}"
            while True:
                with self._database.reading() as db:
                    if self.usage()[0] <= most:
                        return True
                    row = db.execute(f"{query} LIMIT 1", values).fetchone()
                if row is None:
                    break
                self._evict_one(*row, raises_floor=spared is None and choice in rest)
        return False

    def _evict_one(self, namespace: str, number: int, worth: int, *, raises_floor: bool) -> None:
        """Unless it has been pinned, used or evicted since it was chosen."""
        with self._database.writing(namespace, durable=False) as db:
            db.lock_disk()
            query = "DELETE FROM states WHERE number = ? AND pinned = 0 AND worth = ?"
            if db.execute(query, [number, worth]).rowcount and raises_floor:
                db.execute("UPDATE disk SET floor = :worth WHERE floor < :worth", {"worth": worth})

    def _pinned_bytes(self, db: Transaction, besides: int | None) -> int:
        """Without those that the state `besides` holds."""
        query = """
            SELECT coalesce(sum(size), 0) FROM blocks WHERE name IN (
                SELECT block FROM states CROSS JOIN state_blocks ON state = number WHERE pinned = 1
                EXCEPT SELECT block FROM state_blocks WHERE state = ?
            )
        """
        return int(db.execute(query, [besides]).fetchone()[0])

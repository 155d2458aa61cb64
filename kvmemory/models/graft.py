"""Moves state between an engine and the store, a block at a time. State is matched by token ids, never by text."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from ..domain.causes import Cause, Why
from ..domain.errors import InputError, StoreError
from ..engine.base import BLOCK_TOKENS, Engine, State
from ..store import Store
from ..store.block_files import DamagedBlock
from ..store.blocks import Block, Unreachable
from ..store.sql import ReadOnly
from ..store.states import BudgetSpent, Holder, Need
from ..util.digest import digest

logger = logging.getLogger("kvmemory")


@dataclass(frozen=True)
class Restored:
    state: State
    # What the restored blocks took to compute when they were made.
    seconds: float
    # Why the state stops short.
    cause: Cause | None

    @property
    def gap(self) -> str:
        """That cause for a report, or ""."""
        return str(self.cause or "")


class StoredStates:
    """The stored state of one model in one namespace. An owner is the id of an entry, or of a part of a document."""

    def __init__(
        self, store: Store, engine: Engine, namespace: str, *, ahead: bool = False, stores: bool = True
    ) -> None:
        """`ahead` is for state that nothing has asked for yet. Without `stores`, it only reads."""
        self._stores = stores
        self._store, self._engine, self._namespace, self._ahead = store, engine, namespace, ahead
        self._root = digest(engine.fingerprint, namespace)
        # What kept the latest state that was saved from being stored.
        self.failure: StoreError | None = None

    def restore(self, tokens: list[int], *, from_disk: bool = False) -> Restored:
        """The longest start of `tokens` that is stored and sound. `from_disk` passes over the blocks kept in RAM."""
        state, seconds, parts = self._engine.new_state(), 0.0, dict(self._chain(tokens))
        try:
            for block in self._store.blocks.read(list(parts), self._engine.threads, from_disk=from_disk):
                state.append_block(parts[block.name], block.tensors)
                seconds += block.seconds
        except (DamagedBlock, InputError) as error:
            logger.warning("Stored state is damaged: %s", error)
            return Restored(state, seconds, Why.STATE_DAMAGED())
        except Unreachable as error:
            logger.warning("Stored state could not be fetched. %s", error)
            return Restored(state, seconds, Why.STATE_UNREACHABLE(error=str(error)))
        return Restored(state, seconds, None if len(state) == len(tokens) else Why.STATE_MISSING())

    def save(self, owner: str, state: State, seconds_per_token: float, kept: Iterable[list[int]] = ()) -> Cause | None:
        """Stores the state as the owner's. Returns why it could not: the owner does without.

        The owner lets go of any other state, but that of the tokens in `kept`.
        """
        if not self._stores:
            return None
        holder, blocks = self._holder(owner), self._store.blocks
        chain = dict(self._chain(state.tokens))
        self.failure = None
        try:
            need = Need(self._size(state), self._ahead)
            for index, (name, part) in enumerate(chain.items()):
                if blocks.share(holder, name):
                    continue
                block = Block(name, state.export_block(index), seconds_per_token * len(part))
                if not blocks.write(holder, block, need):
                    return Why.STATE_ORPHANED()
            others = [name for tokens in kept for name, _ in self._chain(tokens)]
            self._store.states.hold(holder, [*chain, *others], only=True)
            blocks.sweep()
        except StoreError as error:
            if not (isinstance(error, ReadOnly) or (self._ahead and isinstance(error, BudgetSpent))):
                logger.warning("The state of %s was not stored. %s", owner, error)
            if isinstance(error, Unreachable | ReadOnly):
                blocks.keep_copies(Block(name, state.export_block(index), 0.0) for index, name in enumerate(chain))
            self.failure = error
            return Why.STATE_NOT_STORED(error=str(error))
        return None

    def claim(self, owner: str, tokens: list[int]) -> bool:
        """Gives the owner the state of these tokens, if all of it is stored."""
        names = [name for name, _ in self._chain(tokens)]
        if found := self._store.blocks.has(names):
            self._store.states.hold(self._holder(owner), names)
        return found

    def count_use(self, owner: str, tokens: list[int]) -> None:
        with suppress(StoreError):  # It only decides what is evicted first.
            self._store.states.used(self._holder(owner), [name for name, _ in self._chain(tokens)])

    def _holder(self, owner: str) -> Holder:
        return Holder(self._namespace, owner, self._engine.fingerprint)

    def _size(self, state: State) -> int:
        """In bytes, from its first stretch that is stored as one."""
        tokens = min(len(state), max(self._engine.grain, BLOCK_TOKENS))
        if not tokens:
            return 0
        tensors = state.export_block((tokens - 1) // BLOCK_TOKENS).values()
        return sum(tensor.nbytes for tensor in tensors) * len(state) // tokens

    def _chain(self, tokens: list[int]) -> Iterator[tuple[str, list[int]]]:
        """A block's name covers every token up to its end, so it can only ever be found at its own position."""
        name = self._root
        for start in range(0, len(tokens), BLOCK_TOKENS):
            part = tokens[start : start + BLOCK_TOKENS]
            name = digest(name, part)
            yield name, part

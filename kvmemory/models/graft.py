"""Moves state between an engine and the store, a block at a time. State is matched by token ids, never by text.

The chain of a model with recurrent layers ends in a snapshot, in place of a short block. That has a name of its own,
since a whole block is shared by every entry that begins alike, and only some of them end there. An owner also holds
the snapshot at the end of its system prompt, whose length in tokens is called `opening` here.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import cast

from ..domain.causes import Cause, Why
from ..domain.errors import InputError, StoreError
from ..engine.base import BLOCK_TOKENS, Engine, RecurrentState, State, Tensors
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
        self.blocks = store.blocks
        self.blocks.cache.serve(engine.fingerprint, engine.new_hot_blocks)
        # What kept the latest state that was saved from being stored.
        self.failure: StoreError | None = None
        self._latest: tuple[list[int], dict[str, list[int]]] = [], {}

    def restore(self, tokens: list[int], *, opening: int = 0, from_disk: bool = False) -> Restored:
        """The longest start of `tokens` that is stored and sound. `from_disk` passes over the blocks kept in RAM."""
        restored = self._read(tokens, from_disk)
        if not (restored.cause and self._engine.recurrent):
            return restored
        # Blocks are of no use without the snapshot after them.
        if 0 < opening < len(tokens) and not (start := self._read(tokens[:opening], from_disk)).cause:
            return Restored(start.state, start.seconds, restored.cause)
        return Restored(self._engine.new_state(), 0.0, restored.cause)

    def _read(self, tokens: list[int], from_disk: bool) -> Restored:
        parts = self.parts(tokens)
        read = partial(self._store.blocks.read, list(parts), self._engine.threads, from_disk=from_disk)
        return self.append(self._engine.new_state(), parts, read)

    def append(self, state: State, parts: dict[str, list[int]], read: Callable[[], Iterable[Block]]) -> Restored:
        """Continues the state with the blocks of these parts of its chain."""
        seconds = 0.0
        try:
            for block in read():
                part = parts.pop(block.name)
                if self._is_snapshot(part):
                    cast(RecurrentState, state).append_snapshot(part, block.tensors)
                else:
                    state.append_block(part, block.tensors)
                seconds += block.seconds
        except (DamagedBlock, InputError) as error:
            logger.warning("Stored state is damaged: %s", error)
            return Restored(state, seconds, Why.STATE_DAMAGED())
        except Unreachable as error:
            logger.warning("Stored state could not be fetched. %s", error)
            return Restored(state, seconds, Why.STATE_UNREACHABLE(error=str(error)))
        return Restored(state, seconds, Why.STATE_MISSING() if parts else None)

    def save(
        self, owner: str, state: State, seconds_per_token: float, kept: Iterable[list[int]] = (), opening: int = 0
    ) -> Cause | None:
        """Stores the state as the owner's. Returns why it could not: the owner does without.

        The owner lets go of any other state, but that of the tokens in `kept`.
        """
        if not self._stores:
            return None
        holder, blocks = self._holder(owner), self._store.blocks
        chain = self._places(state.tokens, opening)
        self.failure = None
        try:
            need = Need(self._size(state), self._ahead)
            for name, (index, part) in chain.items():
                if blocks.share(holder, name) or (tensors := self._export(state, index, part)) is None:
                    continue
                if not blocks.write(holder, Block(name, tensors, seconds_per_token * len(part)), need):
                    return Why.STATE_ORPHANED()
            others = [name for tokens in kept for name, _ in self._chain(tokens)]
            self._store.states.hold(holder, [*chain, *others], only=True)
            blocks.sweep()
        except StoreError as error:
            if not (isinstance(error, ReadOnly) or (self._ahead and isinstance(error, BudgetSpent))):
                logger.warning("The state of %s was not stored. %s", owner, error)
            if isinstance(error, Unreachable | ReadOnly):
                exported = ((name, self._export(state, *place)) for name, place in chain.items())
                blocks.keep_copies(Block(name, tensors, 0.0) for name, tensors in exported if tensors is not None)
            self.failure = error
            return Why.STATE_NOT_STORED(error=str(error))
        return None

    def claim(self, owner: str, tokens: list[int], opening: int = 0) -> bool:
        """Gives the owner the state of these tokens, if all of it is stored."""
        names = [name for name, _ in self._chain(tokens)]
        if found := self._store.blocks.has(names):
            self._store.states.hold(self._holder(owner), list(self._places(tokens, opening)))
        return found

    def count_use(self, owner: str, tokens: list[int]) -> None:
        with suppress(StoreError):  # It only decides what is evicted first.
            self._store.states.used(self._holder(owner), list(self.parts(tokens)))

    def _holder(self, owner: str) -> Holder:
        return Holder(self._namespace, owner, self._engine.fingerprint)

    def _size(self, state: State) -> int:
        """In bytes, from its first stretch that is stored as one."""
        tokens = min(len(state), max(self._engine.grain, BLOCK_TOKENS))
        if not tokens:
            return 0
        if not self._engine.recurrent:
            return _bytes(state.export_block((tokens - 1) // BLOCK_TOKENS)) * len(state) // tokens
        whole = len(state) - len(state) % BLOCK_TOKENS
        blocks = _bytes(state.export_block((tokens - 1) // BLOCK_TOKENS)) * whole // tokens
        return blocks + _bytes(cast(RecurrentState, state).export_snapshot(len(state)) or {})

    def _is_snapshot(self, part: list[int]) -> bool:
        return self._engine.recurrent and len(part) < BLOCK_TOKENS

    def _export(self, state: State, index: int, part: list[int]) -> Tensors | None:
        if self._is_snapshot(part):
            return cast(RecurrentState, state).export_snapshot(index * BLOCK_TOKENS + len(part))
        return state.export_block(index)

    def _places(self, tokens: list[int], opening: int) -> dict[str, tuple[int, list[int]]]:
        """By name, the index and the tokens of all that an owner holds."""
        starts = (tokens[:opening], tokens) if self._engine.recurrent else (tokens,)
        return {name: (index, part) for start in starts for index, (name, part) in enumerate(self._chain(start))}

    def parts(self, tokens: list[int]) -> dict[str, list[int]]:
        """The chain by name. One graft asks for the same several times, and hashing it is part of the wait."""
        latest = self._latest
        if latest[0] != tokens:
            self._latest = latest = list(tokens), dict(self._chain(tokens))
        return dict(latest[1])

    def _chain(self, tokens: list[int]) -> Iterator[tuple[str, list[int]]]:
        """A block's name covers every token up to its end, so it can only ever be found at its own position."""
        name = self._root
        # A snapshot at the end of a whole block has no tokens of its own.
        for start in range(0, len(tokens) + bool(tokens and self._engine.recurrent), BLOCK_TOKENS):
            part = tokens[start : start + BLOCK_TOKENS]
            name = digest(name, part, "snapshot") if self._is_snapshot(part) else digest(name, part)
            yield name, part


def _bytes(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())

"""What every engine offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ..domain.errors import InputError
from ..util.digest import sha256
from .chat import Chat
from .sampling import choose
from .speculative_decoding import Guesser

if TYPE_CHECKING:
    from .constrained_decoding import Guide
    from .grid.hot_blocks import DeviceBlocks

BLOCK_TOKENS = 64

Logits = NDArray[np.float32]
Tensors = Mapping[str, NDArray[Any]]


def logits_sha256(logits: Logits) -> str:
    return sha256(logits.astype("<f4").tobytes())


class State(Protocol):
    """The attention state of `tokens`, from position 0. It belongs to one thread at a time."""

    tokens: list[int]

    def __len__(self) -> int: ...

    def truncate(self, length: int) -> None:
        """Forgets every token from position `length` on."""

    def export_block(self, index: int) -> Tensors:
        """A copy of the state of one block of tokens. The last block may be short."""

    def append_block(self, tokens: Sequence[int], tensors: Tensors) -> None:
        """Takes over an exported block, where it began. Read-only tensors are shared, and never written."""


class RecurrentState(State, Protocol):
    """The state of a model with recurrent layers. Those sum up all the tokens so far, and cannot be cut back.

    So such a state goes on only from its end or from a snapshot, and `Engine.rewind` goes back to the nearest one.
    Blocks hold only what attention keeps. A snapshot holds the rest, and that of the tokens after the last whole block.
    """

    def keep_snapshot(self) -> None:
        """At the present length, which is a multiple of the engine's grain. Of many, some in the middle may go."""

    def export_snapshot(self, length: int) -> Tensors | None:
        """None unless one was kept at this length, or the state has been computed to just there."""

    def append_snapshot(self, tokens: Sequence[int], tensors: Tensors) -> None:
        """Takes over an exported snapshot after the whole blocks before it, and keeps it. `tokens` may be none."""


@runtime_checkable
class TakesDraft(Protocol):
    """A state on which a caller can leave the likely reply, for `Engine.generate` to read after its first token."""

    draft_tokens: Sequence[int]


class Engine(ABC):
    """Runs a local model. Threads may share an engine: the ordered one runs them together, the grid one in turn.

    `chat` converts between text and tokens. `fingerprint` is a hash of the weights' contents, the config, the
    tokenizer, the template and a version of the numerics. Names, paths and sharding are no part of it.

    State is exact only at its position and after its prefix, so it is never shifted or spliced. A layer with a window
    keeps the state of every token all the same, so that any prefix can be grafted.
    """

    fingerprint: str
    context_length: int
    # State is stored and reused only in whole multiples of this many tokens: 1, or a multiple of BLOCK_TOKENS.
    grain = 1
    # Its states are `RecurrentState`s, which are stored and reused only where a snapshot was kept.
    recurrent = False
    # Why this model's state cannot be grafted exactly, or "". Such a model takes the text route.
    inexact = ""
    # How many threads work on the engine's behalf, in reading stored state too.
    threads = 1

    @property
    @abstractmethod
    def chat(self) -> Chat: ...

    @abstractmethod
    def new_state(self) -> State: ...

    @abstractmethod
    def score(self, token_ids: Sequence[int], state: State, last: int) -> Logits:
        """Extends the state, and returns one row of logits for each of the `last` positions."""

    def new_hot_blocks(self) -> "DeviceBlocks | None":
        """A place for one store's most used blocks, if the engine computes elsewhere than in RAM."""
        return None

    def rewind(self, state: State, length: int) -> None:
        """Cuts the state to at most `length` tokens, at a place from which `forward` computes nothing twice."""
        state.truncate(length)

    def storable(self, tokens: list[int]) -> list[int]:
        """The start of `tokens` whose state can be stored."""
        return [] if self.inexact else tokens[: len(tokens) - len(tokens) % self.grain]

    def forward(self, token_ids: Sequence[int], state: State) -> Logits:
        """Extends the state, and returns the last position's logits."""
        logits: Logits = self.score(token_ids, state, 1)[0]
        return logits

    def generate(
        self,
        logits: Logits,
        state: State,
        max_new_tokens: int,
        *,
        seed: int | None = None,
        guess: bool = True,
        guide: "Guide | None" = None,
    ) -> Iterator[list[int]]:
        """Continues from the logits that `forward` gave, and yields the tokens that each pass settles.

        Greedy unless `seed` is given. Sampling takes the best 40 tokens at a temperature of 0.7, and each draw depends
        only on the logits, the seed and the position. A `guide` holds the reply to a schema.

        Ends after a stop token, `max_new_tokens`, or the last position of the context. A guess is kept only if it is
        the token that would have been chosen anyway, so guessing changes only the speed.
        """
        stop = self.chat.stop_tokens
        end = min(len(state) + max_new_tokens, self.context_length)
        guesser = None
        guesses: list[int] = []
        rows = logits[None]
        position = len(state)
        while position < end:
            settled = []
            for row, guessed in zip(rows, [*guesses, None], strict=True):
                token = guide.choose(row, seed, position) if guide else choose(row, seed, position)
                settled.append(token)
                position += 1
                if token != guessed or token in stop:
                    break
            state.truncate(position - 1)
            yield settled
            if token in stop or position == end:
                return
            if guess:
                if guesser is None:  # Only now, so that the first token does not wait for it.
                    draft = state.draft_tokens if isinstance(state, TakesDraft) else ()
                    # A tokenizer may know tokens that the model does not.
                    guesser = Guesser(state.tokens, [drafted for drafted in draft if drafted < len(logits)])
                guesser.extend(settled)
                guesses = guesser.guess(end - position - 1)
            rows = self.score([token, *guesses], state, 1 + len(guesses))

    def _checked(self, token_ids: Sequence[int], start: int, last: int, vocabulary: int) -> NDArray[np.int64]:
        try:
            tokens = np.asarray(token_ids)
        except ValueError:  # Lists nested unevenly.
            tokens = np.empty(0)
        if tokens.ndim != 1 or not len(tokens) or tokens.dtype.kind not in "iu":
            raise InputError("token_ids must be a flat list of at least one whole number.")
        if tokens.min() < 0 or tokens.max() >= vocabulary:
            raise InputError(f"A token id is outside 0 to {vocabulary - 1}. Use this model's own tokenizer.")
        if start + len(tokens) > self.context_length:
            raise InputError(
                f"{start + len(tokens):,} tokens do not fit in the model's context of {self.context_length:,}. "
                "Shorten the prompt."
            )
        if not 1 <= last <= len(tokens):
            raise InputError(f"Cannot return logits for {last} of {len(tokens)} tokens. Ask for 1 to {len(tokens)}.")
        return tokens.astype(np.int64)

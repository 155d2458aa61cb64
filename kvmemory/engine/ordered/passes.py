"""Runs one pass over the shares of some jobs. Its tables serve one pass at a time."""

import numpy as np

from . import attention
from .decoder import compiled_pass
from .layout import SPAN, STRIP, Activations, Floats, Records, Workspace, activations, padded, table
from .packing import PackedModel
from .rotary import Rotary
from .scheduler import PASS_TOKENS, Share
from .spec import Spec
from .thread_pool import ThreadPool


class Passes:
    def __init__(self, spec: Spec, packed: PackedModel, threads: int) -> None:
        self._spec, self._packed, self._pool = spec, packed, ThreadPool(threads)
        shapes = packed.model.shapes
        rotaries = [(spec.theta, spec.scaling), *filter(None, [spec.local_rotary])]
        self._rotaries = [Rotary(shape.turned, *rotary) for shape, rotary in zip(shapes, rotaries, strict=False)]
        self._rows = activations(packed.model, PASS_TOKENS, spec.layers * spec.layer_input)
        self._widest = max(shapes, key=lambda shape: shape.head_size)
        self._workspaces: list[Workspace] = []
        self._workspace_tokens = 0
        self._run = compiled_pass()

    def run(self, shares: list[Share]) -> None:
        spans, scored = _spans(shares)
        tokens = np.concatenate([job.tokens[job.done : job.done + count] for job, count in shares])
        rows = Activations(*(activation[: len(tokens)] for activation in self._rows))
        rows.residual[:] = rows.update[:] = 0
        rows.residual[:, : self._spec.hidden] = self._packed.embed(tokens)
        if self._spec.layer_input:
            rows.layer_inputs[:, : self._spec.layers * self._spec.layer_input] = self._packed.embed_for_layers(tokens)
        turns = scored_turns = self._turns(spans)
        if self._spec.gemma4 and self._spec.gemma4.shared_layers:  # Those turn queries after the state is complete.
            scored_turns = self._turns(scored)
        logits = np.empty((sum(scored["rows"].tolist()), padded(self._spec.vocabulary)), np.float32)
        workspaces = self._workspaces_for(max(job.start + job.done + count for job, count in shares))
        operands = self._packed.model, rows, turns, scored_turns, spans, scored, logits
        self._pool.run(lambda thread, place: self._run(place, workspaces[thread], *operands))

        outcomes = zip(shares, spans["overflow"].tolist(), scored[["first", "rows"]].tolist(), strict=True)
        for (job, count), overflow, (first, wanted) in outcomes:
            found, end = logits[first : first + wanted, : self._spec.vocabulary], len(job.logits) - job.left + count
            job.logits[end - wanted : end] = found
            if overflow or not np.isfinite(found).all():
                job.overflowed = True
            else:
                job.done += count

    def _turns(self, spans: Records) -> tuple[Floats, Floats]:
        """For the layers that see everything, and for the local ones."""
        runs = [(start, count) for start, count in spans[["start", "rows"]].tolist() if count] or [(0, 1)]
        turns = [np.concatenate([rotary.turns(*run) for run in runs]) for rotary in self._rotaries]
        return turns[0], turns[-1]

    def _workspaces_for(self, length: int) -> list[Workspace]:
        if length > self._workspace_tokens:
            length = min(2 * length, self._spec.context)
            self._workspaces = [
                Workspace(attention.scratch(self._widest, length), table(PASS_TOKENS, 2 * STRIP))
                for _ in range(self._pool.threads)
            ]
            self._workspace_tokens = length
        return self._workspaces


def _spans(shares: list[Share]) -> tuple[Records, Records]:
    """Each share's rows of the pass, and the last of them whose logits are wanted."""
    spans, scored = [], []
    first = first_scored = 0
    for job, count in shares:
        pages, start = job.pages.ctypes.data, job.start + job.done
        wanted = min(max(len(job.logits) - job.left + count, 0), count)
        recurrent = job.advance.addresses(job.done, count) if job.advance else (0, 0, 0)
        spans.append((pages, start, first, count, 0, *recurrent))
        scored.append((pages, start + count - wanted, first_scored, wanted, 0, 0, 0, 0))
        first, first_scored = first + count, first_scored + wanted
    return np.array(spans, SPAN), np.array(scored, SPAN)

"""Prints Markdown tables."""

import sys
from collections.abc import Iterable, Sequence

from .agent import Episode

COSTS = "model calls", "input tokens", "output tokens"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("|", " | ".join(header), "|")
    print("|" + "---|" * len(header))
    for row in rows:
        print("|", " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row), "|")
    print(flush=True)


def share(count: int, total: int) -> str:
    return f"{count:,} of {total:,} ({count / total:.1%})" if total else "none asked"


def costs(bare: Sequence[Episode], remembering: Sequence[Episode]) -> list[str]:
    """A cell for each of `COSTS`: bare, then with memory."""
    cells = []
    for name in "model_calls", "input_tokens", "output_tokens":
        before, after = (sum(getattr(episode, name) for episode in arm) for arm in (bare, remembering))
        change = f" ({after / before - 1:+.0%})" if before else ""
        cells.append(f"{before:,} → {after:,}{change}")
    return cells


def explain(label: str, episode: Episode) -> None:
    lines = [f"{label}: {episode.script.task}"]
    lines += [f"  {'model' if step.by_model else 'memory'}: {step.call.key}" for step in episode.steps]
    lines += [f"  answer: {episode.answer}", f"  {episode.metadata.get('route')}: {episode.metadata.get('reason')}"]
    print("\n".join(lines), file=sys.stderr)

"""First-token time against prefix length."""

from collections.abc import Mapping, Sequence
from pathlib import Path


def draw(lengths: Sequence[int], seconds: Mapping[str, Sequence[float]], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for (name, values), marker in zip(seconds.items(), "so^D", strict=False):
        axes.plot(lengths, values, marker=marker, markersize=4, label=name)
    axes.set(xlabel="prefix length, in tokens", ylabel="time to the first token", yscale="log", xlim=(0, None))
    axes.set_ylim(min(0.01, *map(min, seconds.values())), None)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter(lambda value, _: f"{value * 1000:g} ms" if value < 1 else f"{value:g} s")
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(seconds), frameon=False, fontsize="small")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "kvmemory"}):  # Small, and the same for the same data.
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)

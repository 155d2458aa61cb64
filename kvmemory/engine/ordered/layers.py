"""What each layer of a model is, and where its state lies."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from .spec import Spec


@dataclass(frozen=True)
class Layer:
    is_delta: bool
    # It has the rotary settings, and perhaps the heads, of the layers with a window.
    is_local: bool
    window: int
    groups: int
    head_size: int
    intermediate: int
    # Which of a page's pairs of keys and values it uses.
    pair: int
    # Its place in that pair or, for a delta layer, in the recurrent state.
    index: int
    # It has no keys and values of its own, and `index` is that of an earlier layer.
    is_shared: bool


class Pair(NamedTuple):
    """The layers whose keys and values lie together in a page, since they have the same heads."""

    layers: int
    groups: int
    head_size: int


@lru_cache(maxsize=8)
def layers_of(spec: Spec) -> tuple[Layer, ...]:
    layers: list[Layer] = []
    gemma = spec.gemma4
    # How many layers so far have a place in each pair, and in the recurrent state.
    places: Counter[int | None] = Counter()
    for number in range(spec.layers):
        window = spec.windows[number] if spec.windows else 0
        is_delta = spec.delta is not None and spec.delta.layers[number]
        is_local = window > 0 and spec.local_rotary is not None
        is_shared = gemma is not None and number >= spec.layers - gemma.shared_layers
        pair = int(is_local and gemma is not None)
        groups, head_size = gemma.local_heads if gemma and is_local else (spec.groups, spec.head_size)
        intermediate = spec.intermediate * (2 if gemma and gemma.wide_shared_layers and is_shared else 1)
        home = None if is_delta else pair
        if not is_shared:
            places[home] += 1
        index = places[home] - 1
        layers.append(Layer(is_delta, is_local, window, groups, head_size, intermediate, pair, index, is_shared))
    return tuple(layers)


@lru_cache(maxsize=8)
def pairs_of(spec: Spec) -> tuple[Pair, ...]:
    pairs = {0: Pair(0, spec.groups, spec.head_size)}
    for layer in layers_of(spec):
        if not layer.is_delta:
            pairs[layer.pair] = Pair(layer.index + 1, layer.groups, layer.head_size)
    return tuple(pairs.values())

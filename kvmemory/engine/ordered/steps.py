"""Sets up the steps that only some models take. Each is compiled when a model has it, and called by its address."""

from collections.abc import Callable
from decimal import Context, Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..weights import Weights
from . import delta, rowwise
from .compiling import compiled_step
from .delta_spec import Delta
from .layers import layers_of
from .layout import DELTA, ROWWISE, Model, Records, padded, widened
from .spec import Spec
from .tensor_names import LAYER_PROJECTION_NORM


class Steps:
    """Writes addresses into the model, which are good for as long as this object lives."""

    def __init__(self, spec: Spec, weights: Weights, body: str, model: Model) -> None:
        self._spec, self._weights, self._body, self._model = spec, weights, body, model
        self._arrays: list[NDArray[Any]] = []
        if spec.delta:
            self._add_qwens(spec.delta)
        if spec.layer_input:
            self._add_layer_inputs()
        if spec.gemma4 and spec.gemma4.soft_cap:
            model.head["cap"] = self._rowwise(rowwise.cap_logits, width=spec.vocabulary, scale=spec.gemma4.soft_cap)

    def _add_qwens(self, sizes: Delta) -> None:
        spec = self._spec
        delta.compiled_replay()
        queries, keys = spec.heads * spec.head_size, spec.groups * spec.head_size
        gate = self._rowwise(rowwise.gate_attention, width=queries, first=padded(queries) + 2 * padded(keys))
        for number, layer in enumerate(layers_of(spec)):
            if not layer.is_delta:
                self._model.layers[number]["gate"] = gate
                continue
            name, settings = f"layers.{number}.linear_attn", delta_settings(sizes)
            rates = self._read(f"{name}.A_log")
            settings["index"], settings["epsilon"] = layer.index, spec.epsilon
            settings["rates"] = self._keep(rates if sizes.tiled else -_exp(rates))
            settings["filters"] = self._keep(self._read(f"{name}.conv1d.weight")[:, 0].T.copy())
            settings["step_biases"] = self._keep(self._read(f"{name}.dt_bias"))
            settings["gain"] = self._keep(self._read(f"{name}.norm.weight"))
            self._model.layers[number]["delta"] = compiled_step(delta.mix).address, self._keep(settings)

    def _add_layer_inputs(self) -> None:
        spec, width = self._spec, self._spec.layer_input
        self._model.head["mix_inputs"] = self._rowwise(
            rowwise.mix_layer_inputs,
            width=width,
            parts=spec.layers,
            gain=self._keep(self._read(f"{LAYER_PROJECTION_NORM}.weight")),
            scale=1 / np.sqrt(spec.hidden),
            epsilon=spec.epsilon,
        )
        for number, layer in enumerate(self._model.layers):
            gelu = spec.activation == "gelu"
            layer["take_input"] = self._rowwise(rowwise.gate_layer_input, width=width, first=number * width, gelu=gelu)

    def _rowwise(self, step: Callable[..., None], **values: float) -> tuple[int, int]:
        settings = np.zeros(1, ROWWISE)
        for field, value in values.items():
            settings[field] = value
        return compiled_step(step).address, self._keep(settings)

    def _read(self, name: str) -> NDArray[np.float32]:
        return widened(self._weights.read(f"{self._body}.{name}"))

    def _keep(self, array: NDArray[Any]) -> int:
        self._arrays.append(array)
        return array.ctypes.data


def delta_settings(sizes: Delta) -> Records:
    """With only the sizes, which all the delta layers share."""
    settings = np.zeros(1, DELTA)
    for field in "key_heads", "value_heads", "key_size", "value_size", "taps", "tiled":
        settings[field] = getattr(sizes, field)
    settings["layers"] = sum(sizes.layers)
    return settings


def _exp(values: NDArray[np.float32]) -> NDArray[np.float32]:
    exact = Context(prec=30, traps=[])
    return np.array([float(exact.exp(Decimal.from_float(value))) for value in values.tolist()], np.float32)

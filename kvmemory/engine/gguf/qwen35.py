"""What a GGUF's metadata says of Qwen 3.5's gated delta layers."""

from dataclasses import replace

from ..ordered.delta_spec import Delta
from ..ordered.options import VECTOR_GRAIN
from ..ordered.spec import Spec
from .metadata import Metadata


def as_qwen35(spec: Spec, keys: Metadata) -> Spec:
    # The count of blocks includes those that only guess ahead.
    layers = spec.layers - keys.whole("nextn_predict_layers", 0, least=0)
    if layers < 1:
        raise keys.invalid("nextn_predict_layers")
    period = keys.whole("full_attention_interval", 4)
    recurrent = keys.get("attention.recurrent_layers", [(index + 1) % period > 0 for index in range(spec.layers)])
    if not isinstance(recurrent, list) or len(recurrent) != spec.layers:
        raise keys.invalid("attention.recurrent_layers")
    if all(recurrent[:layers]) or not any(recurrent[:layers]):
        raise keys.unsupported("attention.recurrent_layers", recurrent)

    turned = keys.whole("rope.dimension_count", spec.head_size)
    if turned % 2 or turned > spec.head_size:
        raise keys.invalid("rope.dimension_count")
    # They divide a head among an image's axes. In a text, all three are one.
    keys.pass_over("rope.dimension_sections", "rope.mrope_section", "rope.mrope_interleaved", "mrope_sections")

    size, value_heads = keys.whole("ssm.state_size"), keys.whole("ssm.time_step_rank")
    if size % VECTOR_GRAIN:
        raise keys.unsupported("ssm.state_size", size)
    keys.choice("ssm.inner_size", [size * value_heads], None)
    keys.choice("ssm.v_head_reordered", [True], True)
    delta = Delta(
        layers=tuple(map(bool, recurrent[:layers])),
        key_heads=keys.whole("ssm.group_count"),
        value_heads=value_heads,
        key_size=size,
        value_size=size,
        taps=keys.whole("ssm.conv_kernel"),
        tiled=True,
    )
    if delta.value_heads % delta.key_heads:
        raise keys.invalid("ssm.time_step_rank")
    return replace(spec, layers=layers, head_norms=True, whole_gains=True, turned=turned, delta=delta)

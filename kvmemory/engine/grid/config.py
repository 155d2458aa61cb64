"""What config.json says about a model, read before any weights are downloaded."""

from collections.abc import Iterator, Mapping
from typing import Any

import transformers
from transformers.models.auto import modeling_auto

from ...domain.errors import ModelError
from ..checkpoint import Checkpoint, headline

# For models without a limit of their own, such as those with ALiBi or a recurrent state.
_DEFAULT_CONTEXT = 2**17
_CONTEXT_OPTIONS = ("max_position_embeddings", "max_seq_len", "max_target_positions")
_NAMES = ("_name_or_path", "name_or_path", "_commit_hash", "auto_map", "transformers_version")


class Config:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._name = checkpoint.name
        settings = checkpoint.settings("config.json")
        self.contents = _without_names(settings)
        kind = settings.get("model_type")
        if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
            raise ModelError(
                f"The model {self._name!r} has model_type={kind!r}, which transformers {transformers.__version__} does "
                "not know, and code that comes with a model is never run. Upgrade transformers, or use another model."
            )
        for option in "quantization_config", "transformers_weights":
            if settings.get(option):
                raise ModelError(
                    f"The model {self._name!r} has a {option} option, which no engine here implements. "
                    "Use a plain checkpoint in bfloat16, float16 or float32."
                )
        try:
            self.whole: Any = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
            self.text: Any = self.whole.get_text_config(decoder=True)
        except Exception as error:  # Each config class validates in its own way.
            raise checkpoint.damaged("config.json", headline(error)) from error
        self.loader = self._find_loader(kind)
        self.saved_dtype = self.whole.dtype or self.text.dtype
        self.context = self._context()
        if not isinstance(self.context, int) or self.context < 8:
            raise checkpoint.damaged("config.json", f"the context length is {self.context!r}")

    @property
    def moving_rotary(self) -> str:
        """The kind of rotary scaling under which a token's state depends on how many follow it, or ""."""
        return next((kind for kind, _ in self._rotaries() if "dynamic" in kind or kind == "longrope"), "")

    @property
    def rotary_switches(self) -> set[int]:
        """The positions from which longrope uses other frequencies for all tokens, the earlier ones too."""
        return {rope["original_max_position_embeddings"] for kind, rope in self._rotaries() if kind == "longrope"}

    def not_causal(self, sign: str) -> ModelError:
        return ModelError(
            f"The model {self._name!r} is not a causal language model: {sign}. "
            "Use a decoder, such as HuggingFaceTB/SmolLM2-360M-Instruct."
        )

    def _find_loader(self, kind: str) -> Any:
        if getattr(self.whole, "is_encoder_decoder", False):
            raise self.not_causal(f"{kind} has an encoder and a decoder")
        if kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(self.text, "is_decoder", False):
            raise self.not_causal(f"{kind} is an encoder")
        for option, value in ("is_causal", False), ("use_bidirectional_attention", True):
            if getattr(self.text, option, None) is value:
                raise self.not_causal(f"it has {option}={value}")
        if kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
            return transformers.AutoModelForCausalLM
        if kind in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
            return transformers.AutoModelForImageTextToText
        raise self.not_causal(f"transformers has no class that generates text with {kind}")

    def _context(self) -> Any:
        limits = (getattr(self.text, option, None) for option in _CONTEXT_OPTIONS)
        limit = next((limit for limit in limits if limit not in (None, -1)), _DEFAULT_CONTEXT)
        # For these two kinds, the stated limit may be the one from before scaling.
        scaled = [
            int((rope.get("original_max_position_embeddings") or limit) * (rope.get("factor") or 1))
            for kind, rope in self._rotaries()
            if kind in ("dynamic", "yarn")
        ]
        return max([limit, *scaled])

    def _rotaries(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """The options are either one set, or one for each kind of layer."""
        options = getattr(self.text, "rope_parameters", None) or {}
        for rope in options, *options.values():
            if isinstance(rope, Mapping) and isinstance(rope.get("rope_type"), str):
                yield rope["rope_type"], rope


def _without_names(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_names(item) for key, item in value.items() if key not in _NAMES}
    return value

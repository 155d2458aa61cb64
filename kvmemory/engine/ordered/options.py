"""Reads the options of config.json and remembers which were read, so that none is ignored by oversight."""

import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from ...domain.errors import ModelError
from ..checkpoint import Origin

# Some kernels take only widths that are whole vectors.
VECTOR_GRAIN = 16
# Options that cannot change the logits: provenance, training, and how transformers runs or samples a model.
_HARMLESS = re.compile(
    r"""_.* | .*_version | .*_token_ids? | .*dropout | .*_pdrop | unsloth.* | transformers\.js_config | is_llama_config
    | architectures | name_or_path | model_name | (torch_)?dtype | initializer_range | pretraining_tp
    | gradient_checkpointing | use_cache | cache_implementation | attn_implementation | use_flash_attn
    | chunk_size_feed_forward | output_(attentions|hidden_states|scores|past) | return_dict(_in_generate)?
    | torchscript | use_bfloat16 | is_decoder | id2label | label2id | num_labels | problem_type | finetuning_task
    | task_specific_params | tokenizer_class | prefix | padding_side | max_sequence_length | (max|min)_length
    | max_new_tokens | do_sample | early_stopping | num_beams | num_beam_groups | num_return_sequences | temperature
    | top_[kp] | typical_p | .*_penalty | (encoder_)?no_repeat_ngram_size | bad_words_ids | (begin_)?suppress_tokens
    """,
    re.VERBOSE,
)


class Unsupported(ModelError):
    """A sound model that the ordered engine does not implement."""


class Options:
    def __init__(self, origin: Origin, values: Mapping[str, Any]) -> None:
        self._origin, self._values, self._unread = origin, dict(values), set(values)

    def within(self, values: Mapping[str, Any]) -> "Options":
        return Options(self._origin, values)

    def default(self, values: Mapping[str, Any]) -> None:
        """For absent options only: one that is null stays so, as in transformers."""
        self._values = {**values, **self._values}

    def get(self, name: str, if_null: Any = None) -> Any:
        self._unread.discard(name)
        return if_null if self._values.get(name) is None else self._values[name]

    def pass_over(self, *names: str) -> None:
        self._unread -= set(names)

    def whole(self, name: str, if_null: int | None = None, least: int = 1) -> int:
        value = self.get(name, if_null)
        if type(value) is not int or not least <= value < 2**40:
            raise self.invalid(name)
        return value

    def number(self, name: str, if_null: float | None = None) -> float:
        value = self.get(name, if_null)
        if type(value) not in (int, float) or not 0 < value <= sys.float_info.max:
            raise self.invalid(name)
        return float(value)

    def flag(self, name: str) -> bool:
        if (value := self.get(name, False)) not in (True, False):
            raise self.invalid(name)
        return bool(value)

    def table(self, name: str) -> dict[str, Any]:
        if not isinstance(value := self.get(name, {}), dict):
            raise self.invalid(name)
        return value

    def choice(self, name: str, implemented: Iterable[Any], if_null: Any) -> Any:
        if (value := self.get(name, if_null)) not in list(implemented):
            raise self.unsupported(name, value)
        return value

    def refuse_unread(self) -> None:
        """An unknown option may change the arithmetic, unless it is switched off."""
        for name in sorted(self._unread):
            value = self._values[name]
            if not (value is False or value in (None, {}, []) or _HARMLESS.fullmatch(name)):
                raise self.unsupported(name, value)

    def invalid(self, name: str) -> ModelError:
        return self._origin.damaged("config.json", f"{name} is {self._values.get(name)!r}")

    def unsupported(self, name: str, value: object) -> Unsupported:
        return Unsupported(
            f"The model {self._origin.name!r} has {name}={value!r:.200}, which the ordered engine does not "
            "implement. Use numerics='grid', or a plain Llama, Mistral, Qwen 2 to 3.5, or Gemma 3 or 4 checkpoint."
        )

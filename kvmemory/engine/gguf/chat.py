"""The tokenizer, the template and the stop tokens of a GGUF."""

from ..chat import Chat
from ..template import PLAIN
from .metadata import Metadata
from .model import GgufModel
from .tokenizer import Vocabulary, read_vocabulary

_HARMLESS = r".*_token_id | token_type_count | add_(eos|sep|padding|unknown)_token | clean_spaces | normalizer\.nfc"
_SPECIAL_TOKENS = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
_SENTENCEPIECE_IDS = {"unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
# A file names one or two of its stop tokens at most, so llama.cpp also knows them by their spelling.
_ENDS = {
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<end_of_turn>",
    "<eos>",
    "</s>",
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
}


def _turns(opening: str, closing: str, assistant: str = "assistant") -> str:
    """A template in which each message lies between an opening that names its role, and a closing."""
    return (
        f"{{% for message in messages %}}{{% set role = {assistant!r} if message.role == 'assistant' "
        f"else message.role %}}{{{{ {opening!r}.format(role) + message.content + {closing!r} }}}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{{{ {opening.format(assistant)!r} }}}}{{% endif %}}"
    )


_NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('It has no system role') }}{% endif %}"
# For files of Ollama's that have no template of their own, by a marker in the template that it keeps beside them.
_TEMPLATES = {
    "<|im_start|>": _turns("<|im_start|>{}\n", "<|im_end|>\n"),
    "<|start_header_id|>": _turns("<|start_header_id|>{}<|end_header_id|>\n\n", "<|eot_id|>"),
    "<start_of_turn>": _NO_SYSTEM + _turns("<start_of_turn>{}\n", "<end_of_turn>\n", "model"),
    "[INST]": _NO_SYSTEM
    + "{% for message in messages %}{{ '[INST] ' + message.content + ' [/INST]' if message.role == 'user' "
    "else message.content + eos_token }}{% endfor %}",
}


def read_chat(model: GgufModel) -> Chat | None:
    """None for a file without a vocabulary, which can still run on token ids."""
    keys = Metadata(model, "tokenizer.ggml.", _HARMLESS)
    if keys.get("model") in (None, "none", "no_vocab"):
        return None
    vocabulary = read_vocabulary(keys)
    if vocabulary.is_sentencepiece:
        keys.default(_SENTENCEPIECE_IDS)
    special_tokens = {
        name: vocabulary.tokens[token]
        for name, key in _SPECIAL_TOKENS.items()
        for token in _named(keys, key, vocabulary)
    }
    stop_tokens = [token for key in ("eos", "eot", "eom") for token in _named(keys, key, vocabulary)]
    stop_tokens += [token for token in _listed_ends(keys) if 0 <= token < len(vocabulary.tokens)]
    stop_tokens += sorted(token for token in vocabulary.controls if vocabulary.tokens[token] in _ENDS)
    begin = _named(keys, "bos", vocabulary) if vocabulary.begins else []
    keys.refuse_unread()
    tokenizer_json = vocabulary.tokenizer_json
    del vocabulary  # Its tokens would add to the peak of memory.
    return Chat(tokenizer_json, _template(model), special_tokens, stop_tokens, begin=begin[0] if begin else None)


def _named(keys: Metadata, role: str, vocabulary: Vocabulary) -> list[int]:
    """The token with this role, if there is one. Some files mark its absence with an id beyond the vocabulary."""
    token = keys.whole(f"{role}_token_id", -1, least=-1)
    return [token] if 0 <= token < len(vocabulary.tokens) else []


def _listed_ends(keys: Metadata) -> list[int]:
    """Ollama's conversions have this key."""
    tokens = keys.get("eos_token_ids", [])
    if not isinstance(tokens, list) or not all(type(token) is int for token in tokens):
        raise keys.invalid("eos_token_ids")
    return tokens


def _template(model: GgufModel) -> str:
    keys = Metadata(model, "tokenizer.")
    template = keys.get("chat_template", "")
    if not isinstance(template, str):
        raise keys.invalid("chat_template")
    return template or next((known for marker, known in _TEMPLATES.items() if marker in model.go_template), PLAIN)

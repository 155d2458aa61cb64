"""The tokenizer, the template and the stop tokens of a GGUF."""

from tokenizers import Tokenizer

from ...util.digest import digest, sha256
from ..chat import Chat
from ..template import PLAIN
from .header import Strings
from .metadata import Metadata
from .model import GgufModel
from .tokenizer import ENDS, is_gemma4, read_tokenizer

_HARMLESS = r""".*_token_id | token_type_count | add_(eos|sep|padding|unknown)_token | clean_spaces | normalizer\.nfc
    | suppress_tokens"""
_SPECIAL_TOKENS = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}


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
    "<|turn>": _turns("<|turn>{}\n", "<turn|>\n", "model"),
    "[INST]": _NO_SYSTEM
    + "{% for message in messages %}{{ '[INST] ' + message.content + ' [/INST]' if message.role == 'user' "
    "else message.content + eos_token }}{% endfor %}",
}


def read_chat(model: GgufModel) -> Chat | None:
    """None for a file without a vocabulary, which can still run on token ids."""
    keys = Metadata(model, "tokenizer.ggml.", _HARMLESS)
    if keys.get("model") in (None, "none", "no_vocab"):
        return None
    if model.metadata.get("general.architecture") == "gemma3":
        keys.default({"add_space_prefix": False})  # Ollama's conversions leave it out.
    tokenizer = read_tokenizer(keys)
    special_tokens = {
        name: str(tokenizer.id_to_token(token))
        for name, role in _SPECIAL_TOKENS.items()
        for token in _named(keys, role, tokenizer)
    }
    stop_tokens = [token for role in ("eos", "eot", "eom") for token in _named(keys, role, tokenizer)]
    stop_tokens += _listed_ends(keys)
    added = sorted(tokenizer.get_added_tokens_decoder().items())
    stop_tokens += [index for index, token in added if token.special and token.content in ENDS]
    # Gemma 4 needs its BOS token, although early conversions say otherwise.
    begins = keys.flag("add_bos_token") or is_gemma4(keys)
    begin = next(iter(_named(keys, "bos", tokenizer)), None) if begins else None
    keys.refuse_unread()
    return Chat(tokenizer, _identity(model), _template(model), special_tokens, stop_tokens, begin)


def _identity(model: GgufModel) -> str:
    values = {key: value for key, value in model.metadata.items() if key.startswith("tokenizer.ggml.")}
    return digest({key: sha256(value.stored) if isinstance(value, Strings) else value for key, value in values.items()})


def _named(keys: Metadata, role: str, tokenizer: Tokenizer) -> list[int]:
    """The token with this role, if there is one. Some files mark its absence with an id beyond the vocabulary."""
    token = keys.whole(f"{role}_token_id", -1, least=-1)
    return [token] if 0 <= token < tokenizer.get_vocab_size(with_added_tokens=False) else []


def _listed_ends(keys: Metadata) -> list[int]:
    """Ollama's conversions have this key."""
    tokens = keys.get("eos_token_ids", [])
    if not isinstance(tokens, list) or not all(type(token) is int and token >= 0 for token in tokens):
        raise keys.invalid("eos_token_ids")
    return tokens


def _template(model: GgufModel) -> str:
    keys = Metadata(model, "tokenizer.")
    template = keys.get("chat_template", "")
    if not isinstance(template, str):
        raise keys.invalid("chat_template")
    return template or next((known for marker, known in _TEMPLATES.items() if marker in model.go_template), PLAIN)

"""Older checkpoints, such as OPT's, describe their tokenizer in files other than tokenizer.json."""

import json
from dataclasses import replace

import transformers

from ..chat import Chat, read_chat
from ..checkpoint import Checkpoint, headline

_VOCABULARIES = ["vocab.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"]


def find_chat(checkpoint: Checkpoint) -> Chat | None:
    if chat := read_chat(checkpoint):
        return chat
    checkpoint.fetch([*_VOCABULARIES, "merges.txt", "added_tokens.json"])
    if not (found := [name for name in _VOCABULARIES if (checkpoint.folder / name).is_file()]):
        return None
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)
        converted = {
            "tokenizer.json": tokenizer.backend_tokenizer.to_str(),
            "special_tokens_map.json": json.dumps(tokenizer.special_tokens_map),
        }
    except Exception as error:  # Each tokenizer class fails in its own way, some for want of sentencepiece.
        raise checkpoint.damaged(found[0], headline(error)) from error
    return read_chat(replace(checkpoint, derived=converted))

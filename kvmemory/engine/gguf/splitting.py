"""How text is cut into words before merging, by the name that a GGUF gives in `tokenizer.ggml.pre`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Splitting:
    # Each cuts the pieces that the one before it left.
    patterns: tuple[str, ...]
    # A word that is in the vocabulary is taken whole, whatever the merges would make of it.
    whole_words: bool = False
    # A prompt starts with the BOS token, unless the file says otherwise.
    begins: bool = False


_LEAD = r"[^\r\n\p{L}\p{N}]?"
_CONTRACTION = "'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'(?:[stmd]|[rv]e|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
# As llama.cpp has it, only ASCII letters have a case here.
_UPPER, _LOWER = r"[\p{L}\p{M}&&[^a-z]]", r"[\p{L}\p{M}&&[^A-Z]]"


def _words(digits: str, letters: str = r"\p{L}") -> str:
    return rf"{_CONTRACTION}|{_LEAD}[{letters}]+|{digits}| ?[^\s{letters}\p{{N}}]+[\r\n]*|{_SPACES}"


_TEKKEN = rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
_BY_NAMES = {
    "gpt-2": Splitting((_GPT2,)),
    "smollm starcoder refact": Splitting((r"\p{N}", _GPT2)),
    "llama-bpe llama3 llama-v3 falcon3": Splitting((_words(r"\p{N}{1,3}"),), whole_words=True, begins=True),
    "smaug-bpe dbrx": Splitting((_words(r"\p{N}{1,3}"),)),
    "qwen2 deepseek-r1-qwen": Splitting((_words(r"\p{N}"),)),
    "qwen35": Splitting((_words(r"\p{N}", r"\p{L}\p{M}"),)),
    "tekken pixtral": Splitting((_TEKKEN,), whole_words=True, begins=True),
    "deepseek-coder": Splitting(
        (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u0800-\u9fa5\uac00-\ud7ff]+", r"\p{N}"),
    ),
}
SPLITTINGS = {name: splitting for names, splitting in _BY_NAMES.items() for name in names.split()}

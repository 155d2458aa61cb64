"""Characters that a reader cannot see, but that move, hide or reorder the text around them."""

import re

# Unicode's controls but the tab and the line feed, its surrogates, its separators of lines and paragraphs, and all
# that it calls Default_Ignorable_Code_Point or that formats other characters.
_INVISIBLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028-\u202e"
    r"\u2060-\u206f\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U00013430-\U0001343f"
    r"\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]+"
)
# Emoji, Persian and the scripts of India are spelled with these.
_SPELLING = re.compile(r"(?<=[^\x00-\x7f])[\ufe0e\ufe0f]?[\u200c\u200d]?")


def spelled_out(text: str) -> str:
    """With each such character as its escape, such as \\u202e."""

    def escape(run: re.Match[str]) -> str:
        is_spelling = _SPELLING.fullmatch(run.string, run.start(), run.end())
        return run[0] if is_spelling else ascii(run[0])[1:-1]

    return _INVISIBLE.sub(escape, text.replace("\r\n", "\n"))

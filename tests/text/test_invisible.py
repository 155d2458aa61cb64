import sys
import unicodedata

import pytest

from kvmemory.text.invisible import spelled_out

# Format characters that are drawn: the signs that span a number in Arabic, Syriac and Kaithi.
DRAWN = {*map(chr, range(0x600, 0x606)), *"\u06dd\u070f\u0890\u0891\u08e2\U000110bd\U000110cd"}


def test_every_control_and_format_character_is_spelled_out():
    everything = map(chr, range(sys.maxunicode + 1))
    hidden = {sign for sign in everything if unicodedata.category(sign) in ("Cc", "Cf", "Cs", "Zl", "Zp")}
    for sign in hidden - DRAWN - set("\t\n"):
        assert spelled_out(f"a{sign}b") == f"a{ascii(sign)[1:-1]}b"


@pytest.mark.parametrize("text", ["a\tb\nc", "שלום 逞", "می\u200cشود", "👩\u200d🚀", "❤\ufe0f\u200d🔥"])
def test_what_a_script_is_spelled_with_is_kept(text):
    assert spelled_out(text) == text


def test_nothing_hides_behind_a_letter_of_another_script():
    assert spelled_out("é\u200d\u200d é\u202e é\U000e0041") == "é\\u200d\\u200d é\\u202e é\\U000e0041"

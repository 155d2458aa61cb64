"""What is stored of an answer that other middleware has edited."""

import html
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kvmemory.adapters.langchain.edits import storable

SAID = "If a < b, write to ann@example.com about 123-45-6789."


@pytest.mark.parametrize(
    "edit",
    [lambda text: f"Ann, {text} You have 5 euros.", html.escape, str.upper, lambda text: json.dumps({"a": text})],
)
def test_what_a_hook_adds_or_escapes_is_not_stored(edit):
    assert storable(SAID, edit(SAID)) == SAID


@pytest.mark.parametrize("mask", ["[hidden]", "<ssn_hash:ab12>", "***-**-6789", "XXX-XX-XXXX", "REDACTED", ""])
def test_what_it_masks_is_not_stored_either(mask):
    masked = SAID.replace("123-45-6789", mask)
    assert storable(SAID, masked) == storable(SAID, f"{masked} Thanks, Ann!") == masked


@pytest.mark.parametrize("shown", ["I cannot help with that.", SAID.replace("123-45-6789.", "[hidden] for Ann")])
def test_other_words_in_the_place_of_the_models_store_nothing(shown):
    assert storable(SAID, shown) is None


@given(st.text("ab <[]*-1\n"), st.text("ab <[]*-1\n"), st.text("ab <[]*-1\n"))
def test_a_word_that_was_taken_out_is_never_stored(before, after, instead):
    assert "secret" not in (storable(f"{before} secret {after}", f"{before} {instead} {after}") or "")

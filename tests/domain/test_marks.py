"""The spelling in which a store notes that an entry failed a check or was replaced."""

from hypothesis import given
from hypothesis import strategies as st

from kvmemory.domain.marks import DAMAGED, Mark

ids = st.none() | st.from_regex(r"[0-9a-f]{16}", fullmatch=True)


@given(st.none() | st.text(min_size=1), ids)
def test_a_mark_reads_back_as_it_was(verifier, entry_id):
    mark = Mark(failed_by=verifier, replaced_by=entry_id)
    assert Mark.read(mark.stored) == mark


@given(st.text(min_size=1))
def test_any_text_that_a_store_holds_withholds_its_entry(stored):
    assert Mark.read(stored).cause is not None


def test_released_spellings_are_read():
    assert Mark.read("it failed a later check by answer-key, version 1") == Mark(failed_by="answer-key, version 1")
    assert Mark.read("entry 0123456789abcdef replaced it") == Mark(replaced_by="0123456789abcdef")
    assert Mark.read(DAMAGED).cause.code == "damaged"

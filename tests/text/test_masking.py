import pytest

from kvmemory.text.masking import undated, values_taken
from kvmemory.text.similarity import shape


@pytest.mark.parametrize(
    ("task", "text", "values"),
    [
        ("Where is O'Brien?", "SELECT room FROM staff WHERE name LIKE '%O''Brien%'", {"o brien"}),
        ("the area of new york", 'SELECT "area" FROM state WHERE name = "new york"', {"new york"}),
        ("Print the price of tea", 'print(row["price"], lookup("tea"))', {"tea"}),
        ("Set the colour to red", '{"colour": "red"}', {"red"}),
        ("Add Ann's pens and Bo's", "Ann's pens and Bo's make 5.", set()),
        ("Who wrote Emma?", "who wrote emma", set()),
        ("Is it in the box?", "find('the', 'lid')", set()),
    ],
)
def test_values_are_the_strings_that_the_task_has(task, text, values):
    assert values_taken(shape(task), [text]) == values


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("2025-03-04T09:05:01.123456+00:00", "2026-11-30T23:59:59Z"),
        ("2025-03-04 09:05:01", "2026-11-30 23:59:59"),
        ("Tuesday, March 4th, 2025 at 9:05 AM EST", "Friday, May 30, 2026 at 11:15 PM EDT"),
        ("Tue Mar  4 09:05:01 2025", "Fri May 30 11:15:00 2026"),
        ("04/03/2025 (Tuesday)", "30/5/2026 (Friday)"),
        ("4 Mar 2025", "30th of May 2026"),
        ("Tuesday", "Friday"),
    ],
)
def test_dates_and_times_make_no_difference(one, other):
    assert undated(f"Today is {one}. Be brief.") == undated(f"Today is {other}. Be brief.")


@pytest.mark.parametrize(
    "text", ["Use version 3.11.7", "Mix 3:1", "You may add 2", "Shut on Sunday", "Up to 2025 rows"]
)
def test_other_numbers_and_words_stay(text):
    assert undated(text) == text

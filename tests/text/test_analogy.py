import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvmemory.text.analogy import by_analogy


@pytest.mark.parametrize(
    ("old_task", "solution", "task", "draft"),
    [
        ("Add 4 and 6.", "print(4 + 6, 46, 4.6, x4)", "Add 6 and 9.", "print(6 + 9, 46, 4.6, x4)"),
        ("Take 2.5% of 80.", "80 * 2.5 / 100.", "Take 7% of 100.", "100 * 7 / 100."),
        (
            "Who in the team lives in New York?",
            "'New York'",
            "Who in the team lives in Rio de Janeiro?",
            "'Rio de Janeiro'",
        ),
        ("Sum the column cost.", "sum(unit_cost)", "Sum the column größe.", "sum(unit_größe)"),
        ("Find a.b in the list.", "a.b, axb", "Find c\\1d in the list.", "c\\1d, axb"),
        ("Add 4 and 6.", "Ten.", "Add 6 and 9.", ""),
        ("Add 4 and 6.", "4 + 6", "Which river is the longest of the 7 here?", ""),
        ("word " * 300 + "4", "4", "word " * 300 + "5", ""),
    ],
    ids=["numbers", "decimals", "a name", "in a name", "signs", "nothing taken", "another task", "too long"],
)
def test_the_new_tasks_words_take_the_old_ones_places(old_task, solution, task, draft):
    assert by_analogy(old_task, solution, task) == draft


@given(st.lists(st.integers(0, 99), min_size=3, max_size=3, unique=True), st.tuples(*[st.integers(0, 99)] * 3))
def test_any_numbers_are_carried_over(old, new):
    task, solution = "Is {} between {} and {}?", "{1} < {0} < {2}"
    draft = by_analogy(task.format(*old), solution.format(*old), task.format(*new))
    assert draft == ("" if tuple(old) == new else solution.format(*new))

import pytest
from hypothesis import given
from hypothesis import strategies as st
from shop import answer, certify, keep, keyed, order

from kvmemory import Memory
from kvmemory.domain.request import Request
from kvmemory.domain.template import Number
from kvmemory.families import keeper
from kvmemory.families import programs as running
from kvmemory.families.guards import Guards
from kvmemory.families.wording import instance_of

# First lines that keep programs from being copies of each other.
UNLIKE = "", "pass\n", "import math\n"


@pytest.fixture
def memory(store):
    with Memory(store, families="always") as memory:
        yield memory


def teach(memory, wording, programs, rows):
    """Each program is certified by what it prints."""
    programs = [programs] * len(rows) if isinstance(programs, str) else programs
    anything = type(keyed(0))(lambda *_: True)
    pairs = zip(programs, rows, strict=True)
    return [memory.deposit(wording.format(*row), each.format(*row), verifier=anything) for each, row in pairs][
        -1
    ].reason


def numbers(task):
    instance = instance_of(Request.of("default", task, None, None, None))
    return [each.text for each in instance.numbers] if instance else []


@pytest.mark.parametrize(
    ("task", "found"),
    [
        ("From -5 to 3-4, or (\u22122.50).", ["-5", "3", "4", "\u22122.50"]),
        ("Pay $1,200.50 for 1,2,3 and 12,34.", ["1,200.50", "1", "2", "3", "12", "34"]),
        ("H2O, sku_7, 007 and v1.2.3 on a 3x4 grid", ["3", "4"]),
        ("\u67093\u4e2a\u82f9\u679c, the 2nd at 10km", ["3", "2", "10"]),
        ("Sum [120,340,560].", ["120", "340", "560"]),
        (" ".join(["7"] * 201), []),
    ],
)
def test_the_numbers_of_a_task(task, found):
    assert numbers(task) == found


@pytest.mark.parametrize(
    ("program", "rows", "new", "output"),
    [
        # Some of the numbers are by chance each other's, or the program's own.
        ("print({} * 2 + {} ** 3)", [(2, 3), (3, 3), (5, 2)], (7, 4), "78"),
        ("a, b = {}, {}\nprint(min(a, b))", [(1, 9), (2, 8), (3, 7)], (20, 30), "20"),
        ("print({} - {})", [(-4, 9), (-7, 2), (-1, 5)], (-10, 3), "-13"),
        ("print({} - {})", [(-4, 9), (7, -2), (1, 5)], (-10, -3), "-7"),
        ("x = {}\nprint(x ** 2 + {})", [(-4, 9), (7, 2), (3, 5)], (-6, 1), "37"),
        ("print({} + {})", [(1.5, 9), (2.25, 7), (0.5, 4)], (3.75, 10), "13.75"),
        ("print('{0} and {1} make', {0} + {1})", [(1, 9), (2, 8), (3, 17)], (4, 50), "4 and 50 make 54"),
        ("print(f'{{{0} / {1}:.2f}}')", [(2, 9), (3, 8), (5, 7)], (1, 4), "0.25"),
        ("print(sum(map(int, '{}')))", [(1234, 5), (908, 7), (77, 6)], (555, 9), "15"),
    ],
)
def test_the_numbers_are_lifted_out_of_the_program(memory, program, rows, new, output):
    assert "now has family" in teach(memory, "Take {} and {}.", program, rows)
    assert answer(memory, "Take {} and {}.".format(*new)).output == output + "\n"


def test_numbers_are_found_as_programs_spell_them(memory):
    for typed, spelled, key in ("1,200", "1_200", 1207), ("35,000", "35000", 35007), ("2,500", "2500", 2507):
        keep(memory, f"Add 7 to {typed}.", f"print({spelled} + 7)", key)
    assert answer(memory, "Add 7 to 1,000,000.").output == "1000007\n"
    teach(memory, "It is -{} degrees.", "print(100 - {}.0)", [(3,), (12,), (20,)])
    assert answer(memory, "It is -40 degrees.").text == "print(100 - 40.0)"


def test_programs_may_differ_and_one_that_holds_a_worked_out_number_is_passed_over(memory):
    programs = ["print(sum(range({} + 1)))", "n = {}\nprint(n * (n + 1) // 2)", "print(sum(range(1, 31)))"]
    teach(memory, "Sum 1 to {}.", programs, [(10,), (20,), (30,)])
    assert answer(memory, "Sum 1 to 100.").output == "5050\n"


def test_prose_and_comments_about_the_old_numbers_are_left_out(memory):
    program = "For {0}:\n```python\n# Squares it.\n# With {0}\nprint({0} ** 2, '#1')  # not {0}\n```\nSo that is {0}."
    teach(memory, "Square {}.", program, [(3,), (4,), (5,)])
    assert answer(memory, "Square 9.").text == "```python\n# Squares it.\nprint(9 ** 2, '#1')\n```"


@pytest.mark.parametrize(
    ("programs", "cause"),
    [
        (["print(15)", "print(28)", "print(45)"], "no program computes"),
        ("print('yes')", "no program computes"),
        ("print('{} is prime')", "no program computes"),
        ("n = {}\nprint(f'{{n}}: yes', -1)", "no program computes"),
        (["print({} * 5)", "print(7 * int({}))", "print({} * 9 * 1)"], "no program gives the certified output"),
        ("import os\nprint({}, os.urandom(9))", "no program gives the certified output"),
        # All three are odd, so leaving the number as it is fits too.
        (["print({} % 2)", "print({} & 1)", "n = {}\nprint(n % 2)"], "leave open"),
    ],
)
def test_no_family_is_kept_unless_one_binding_gives_every_output(memory, programs, cause):
    assert cause in teach(memory, "Take {}.", programs, [(3,), (11,), (25,)])
    assert memory.families() == [] and "no model" in answer(memory, "Take 8.")


@pytest.mark.parametrize(
    ("programs", "cause"),
    [
        (
            [
                f"{name} = {{1}} * {share}\nprint({name} > 1)"
                for name, share in zip("abc", (0.15, 0.2, 0.35), strict=True)
            ],
            "worked out",
        ),
        ([f"print(all({{0}} * {{1}} % d for d in range(2, {bound})))" for bound in (55, 43, 120)], "worked out"),
        (["print({1} * 0.15 // 1000 + {1})", "print({1} + 0.2 * {1} // 1000)", "print(float({1}))"], "leave open"),
    ],
)
def test_a_worked_out_number_is_not_taken_for_a_constant_because_the_outputs_happen_to_agree(memory, programs, cause):
    assert cause in teach(memory, "Take {}% of {}.", programs, [(15, 200), (20, 90), (35, 410)])


def test_copies_may_differ_in_names_remarks_and_spacing(memory):
    slots = ", ".join(f"{{{at}}}" for at in range(12))
    programs = [
        f'def total(numbers):\n    """Adds {slots}."""\n    return sum(numbers)\nprint(total([{slots}]))',
        f"def add(xs):  # Adds them.\n    return sum( xs )\n\nprint(add([{slots}]))",
        f"'''\nOf {{0}}.\n'''\ndef f(v):\n    return sum(v)\nprint(f([{slots}]))",
    ]
    rows = [range(12), range(40, 16, -2), [each * 7 % 5 + 1 for each in range(12)]]
    assert "now has family" in teach(memory, f"Sum {slots}.", programs, rows)
    result = answer(memory, f"Sum {slots}.".format(*range(1, 13)))
    assert (result.output, result.text[:12]) == ("78\n", "def f(v):\n  ")


def test_a_further_instance_can_settle_the_binding(memory):
    programs = ["print({} % 2)", "print({} & 1)", "n = {}\nprint(n % 2)", "print(int({} % 2))"]
    teach(memory, "Take {}.", programs, [(3,), (11,), (25,), (14,)])
    assert answer(memory, "Take 8.").output == "0\n"


def test_numbers_that_were_always_equal_must_stay_so(memory):
    teach(memory, "Take {} and {}.", "print({} * 10 - {})", [(3, 3), (5, 5), (8, 8)])
    assert "4 = 6 is false" in answer(memory, "Take 4 and 6.")
    assert answer(memory, "Take 6 and 6.").output == "54\n"


def test_bindings_that_agreed_on_every_probe_must_agree_on_the_new_instance_too(memory):
    programs = [f"{first}n = {{0}}\nprint({{1}} + (n > 10 ** 6))" for first in UNLIKE]
    assert "now has family" in teach(memory, "Take {} and {}.", programs, [(30, 2), (41, 7), (52, 4)])
    assert answer(memory, "Take 60 and 3.").output == "3\n"
    assert "leave open" in answer(memory, "Take 6000000 and 3.")


def test_a_wrong_binding_that_never_ends_is_cut_short(memory, monkeypatch):
    allowed, run = [], running.run_python
    monkeypatch.setattr(running, "run_python", lambda code, limits: allowed.append(limits.timeout) or run(code, limits))
    programs = [f"{first}n = {{0}}\nwhile n != {{0}}: pass\nprint(n * 2)" for first in UNLIKE]
    teach(memory, "Take {}.", programs, [(3,), (11,), (25,)])
    assert answer(memory, "Take 8.").output == "16\n" and allowed[3] < allowed[0]


def test_runs_grow_no_faster_than_the_entries_and_the_evidence_stays_small(memory, monkeypatch):
    runs, run = [], running.run_python
    monkeypatch.setattr(running, "run_python", lambda *arguments: runs.append(1) or run(*arguments))
    monkeypatch.setattr(keeper, "_ENOUGH_EVIDENCE", 4)
    monkeypatch.setattr(keeper, "_ALWAYS_TRIED", 3)
    for count in range(5, 15):
        certify(memory, count, 50 + count % 3)
    certify(memory, 90, 6)
    assert len(runs) == 11 and len(memory.families()[0].evidence) == 5 and order(memory, 80, 7).route == "family"

    runs.clear()
    teach(memory, "Take {}.", ["print('odd')"] + ["print({} * 2)"] * 29, [(each,) for each in range(100, 130)])
    assert len(runs) < 5 * 30 and len(memory.families()) == 1


@given(st.lists(st.tuples(*[st.integers(-3, 3)] * 3), min_size=1, max_size=4), st.tuples(*[st.integers(-3, 3)] * 3))
def test_guards_admit_just_what_keeps_every_constant_sign_and_order(rows, new):
    def facts(row):
        orders = {(a, b, strict) for a in range(3) for b in range(3) for strict in (0, 1) if row[a] + strict <= row[b]}
        return orders | set(enumerate(row))

    def sign(number):
        return (number > 0) - (number < 0)

    keeps_signs = all(sign(new[at]) in {sign(row[at]) for row in rows} for at in range(3))
    expected = keeps_signs and set.intersection(*map(facts, rows)) <= facts(new)
    guards, *typed = Guards([[Number(str(each)) for each in row] for row in rows]), new, *rows
    refusals = [guards.refusal([Number(str(each)) for each in row]) for row in typed]
    assert (not refusals[0]) == expected and not any(refusals[1:])

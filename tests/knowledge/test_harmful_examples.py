import random

import pytest
from support import Scripted, accept

from kvmemory import Memory
from kvmemory.knowledge.harmful_examples import chance_of_harm
from kvmemory.store.trials import Tally

pytestmark = pytest.mark.conformance

STORED, CLOSE, FAR = "Add 2 apples and 3 pears.", "Add {} apples and 9 pears.", "Please add {} apples and 9 pears."


@pytest.fixture
def play(store, tiny):
    """Asks new tasks of a model that is right with an example, or without one, as it is told. Returns the routes."""
    model, numbers = Scripted(tiny), iter(range(10, 1000))
    with Memory(store, model, examples=1) as memory:
        memory.deposit(STORED, "5", verifier=accept)

        def play(count, with_example, bare, wording=CLOSE, attempts=1):
            def verifier(task, solution):
                return with_example if STORED in model.prompt_text(-1) else bare

            routes = []
            for _ in range(count):
                model.replies = ["so"] * attempts
                result = memory.solve(wording.format(next(numbers)), verifier=verifier, attempts=attempts)
                routes.append(result.route)
                if result.entry_id:
                    memory.forget(result.entry_id)
            return routes

        yield play


def test_an_example_that_fails_where_none_passes_stops_being_offered(play, memory, tmp_path):
    play(2, False, True, attempts=2)
    assert memory.recall(CLOSE.format(1)).examples
    play(1, False, True, attempts=2)
    assert play(3, False, True) == ["cold"] * 3
    assert "worse than no example" in memory.recall(CLOSE.format(1)).reason
    assert memory.recall(STORED).answer == "5"
    memory.export_archive(tmp_path / "export.zip")
    Memory(tmp_path / "other").import_archive(tmp_path / "export.zip")
    assert Memory(tmp_path / "other").recall(CLOSE.format(1)).examples == []


def test_with_single_attempts_it_is_rested_to_see_how_none_does(play):
    assert play(11, False, True) == ["graft"] * 8 + ["cold"] * 3


def test_one_that_is_no_worse_than_none_stays_or_comes_back(play):
    assert play(10, False, False) == ["graft"] * 8 + ["cold", "graft"]
    play(8, False, False, attempts=3)
    assert play(1, False, False) == ["graft"]


def test_harm_to_other_wordings_does_not_cost_it_its_own(play):
    play(3, False, True, FAR, attempts=2)
    assert play(1, True, True, FAR) + play(1, True, True) == ["cold", "graft"]


@pytest.mark.parametrize("counts", [(0, 8, 0, 0), (3, 5, 4, 2), (40, 10, 2, 9), (10, 30, 12, 28)])
def test_the_chance_of_harm_is_what_sampling_gives(counts):
    draw, (a, b, c, d) = random.Random(0).betavariate, (each + 1 for each in counts)
    sampled = sum(draw(a, b) < draw(c, d) for _ in range(20_000)) / 20_000
    assert chance_of_harm(Tally(True, *counts)) == pytest.approx(sampled, abs=0.015)

"""A draft changes how many passes a reply takes, and nothing else."""

from dataclasses import replace

import pytest
from support import random_tokens, turns

from kvmemory.domain.request import Request
from kvmemory.domain.results import Example
from kvmemory.models.generation import generate
from kvmemory.models.protocol import Ask


def written(engine, state, ask):
    """What was generated, and the logits that follow it, which depend on every bit of the state."""
    state.truncate(0)
    steps = generate(engine, engine.forward(engine.chat.encode(ask.messages), state), state, ask)
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value, engine.forward(end.value.tokens[-1:], state).tobytes()


def asking(task, **settings):
    return Ask(request=Request.of("default", task, None, None, None), messages=turns(task), **settings)


@pytest.mark.parametrize("draft", ["abc " * 40, "<|im_end|>", "\ud800"], ids=["wrong", "control", "broken"])
def test_a_bad_draft_changes_nothing(tiny, draft):
    ask, state = asking("Say abc.", max_new_tokens=30), tiny.new_state()
    plain, logits = written(tiny, state, ask)
    drafted, drafted_logits = written(tiny, state, replace(ask, draft=draft))
    assert (drafted.tokens, drafted_logits) == (plain.tokens, logits)


@pytest.mark.parametrize(("draft", "guessed"), [("", "3 + 4"), ("A family's.", "A family's.")])
def test_without_a_familys_draft_the_example_is_adapted(tiny, draft, guessed):
    example, state = Example(id="", task="Add 1 and 2.", solution="1 + 2", score=1), tiny.new_state()
    written(tiny, state, asking("Add 3 and 4.", max_new_tokens=3, example=example, draft=draft))
    assert tiny.chat.decode(state.draft_tokens) == guessed


@pytest.mark.parametrize("seed", [None, 3])
def test_a_right_draft_saves_passes(tiny, seed):
    def passes(draft):
        state = tiny.new_state()
        state.draft_tokens = draft
        return list(tiny.generate(tiny.forward(random_tokens(20), state), state, 36, seed=seed))

    plain = passes(())
    reply = [token for settled in plain for token in settled]
    drafted = passes(reply)
    assert [token for settled in drafted for token in settled] == reply
    assert len(drafted) < len(plain) / 3


@pytest.mark.real_model
@pytest.mark.parametrize("seed", [None, 3])
def test_a_draft_gives_the_same_reply_in_fewer_passes(smollm, seed):
    ask, state = asking("Describe a lighthouse.", max_new_tokens=36, seed=seed), smollm.new_state()
    plain, logits = written(smollm, state, ask)
    words = plain.text.split(" ")
    for draft, share in (plain.text, 0.2), (" ".join([*words[:12], "purple", "cows", *words[13:]]), 0.4):
        drafted, drafted_logits = written(smollm, state, replace(ask, draft=draft))
        assert (drafted.text, drafted.tokens, drafted_logits) == (plain.text, plain.tokens, logits)
        assert drafted.passes < share * plain.passes
    assert written(smollm, state, ask)[0].passes == plain.passes  # The draft does not stay on the state.
    assert written(smollm, state, replace(ask, seed=4))[1] != logits

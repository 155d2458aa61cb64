import numpy as np
import pytest
from support import STOP, random_tokens, save_model, turns

from kvmemory import load_engine
from kvmemory.engine import base
from kvmemory.engine.sampling import TEMPERATURE, TOP_K, choose
from kvmemory.engine.speculative_decoding import Guesser


def passes(engine, prompt, limit, **options):
    state = engine.new_state()
    settled = list(engine.generate(engine.forward(prompt, state), state, limit, **options))
    assert state.tokens == (prompt + flat(settled))[:-1]
    return settled


def flat(settled):
    return [token for tokens in settled for token in tokens]


@pytest.mark.parametrize("seed", [None, 0, 1, 2])
@pytest.mark.parametrize("wrong_every", [2, 5, 1000])
def test_right_and_wrong_guesses_never_change_a_token(tiny, monkeypatch, seed, wrong_every):
    prompt = random_tokens(50)
    plain = passes(tiny, prompt, 90, seed=seed, guess=False)
    truth = [token + (index % wrong_every == 1) for index, token in enumerate(prompt + flat(plain))]

    class Oracle(base.Guesser):
        def guess(self, most):
            return [token % 259 for token in truth[len(self._tokens) :][: min(most, 7)]]

    monkeypatch.setattr(base, "Guesser", Oracle)
    guessed = passes(tiny, prompt, 90, seed=seed)
    assert flat(guessed) == flat(plain)
    assert len(guessed) < len(plain) == len(flat(plain))


@pytest.mark.real_model
@pytest.mark.parametrize("seed", [None, 3])
def test_guesses_from_the_example_save_passes_on_a_real_model(smollm, seed):
    example = "```python\nnumbers = range(1, 41)\nprint(sum(number * number for number in numbers))\n```"
    prompt = smollm.chat.encode(turns("Sum the squares up to 40.", example, "Sum the squares up to 75."))
    plain, guessed = (passes(smollm, prompt, 40, seed=seed, guess=guess) for guess in (False, True))
    assert flat(guessed) == flat(plain)
    assert len(guessed) < len(plain) / 2


def followed(prompt, reply, draft=()):
    """The passes and the wrong guesses that a reply would take."""
    guesser, passes, wrong, position = Guesser(prompt, draft), 0, 0, 0
    while position < len(reply):
        guesses = guesser.guess(len(reply) - position - 1)
        right = next((i for i, token in enumerate(guesses) if token != reply[position + i]), len(guesses))
        guesser.extend(reply[position : position + right + 1])
        passes, wrong, position = passes + 1, wrong + len(guesses) - right, position + right + 1
    return passes, wrong


def test_guesses_grow_while_they_stand():
    example = random_tokens(300)
    passes, wrong = followed(example + example[:3], example[3:])
    assert passes < 30 and wrong == 0


def test_guessing_stops_while_it_fails_and_starts_again_when_it_would_not():
    prompt, unrelated = random_tokens(2000), random_tokens(300, seed=1)
    passes, wrong = followed(prompt, unrelated)
    assert passes > 290 and wrong < passes / 5
    assert followed(prompt, unrelated + prompt[:200])[0] < passes + 35


def test_a_draft_comes_before_the_example_and_is_taken_up_after_a_departure():
    reply, opening = random_tokens(120), random_tokens(10, seed=1)
    example = [token if index % 10 else 3 for index, token in enumerate(reply)]
    prompt = opening + example + opening
    assert followed(prompt, reply)[0] > 30
    assert followed(prompt, reply, reply) == (10, 0)
    assert followed(prompt, reply, reply[:50] + random_tokens(7, seed=2) + reply[53:])[0] < 20
    assert followed(prompt, reply, random_tokens(120, seed=3))[0] < 1.25 * followed(prompt, reply)[0]
    assert Guesser(prompt, reply[:5]).guess(11) == reply[:5]


def test_a_seed_fixes_the_sample(tiny):
    one, again, other = (flat(passes(tiny, random_tokens(9), 30, seed=seed)) for seed in (1, 1, 2))
    assert one == again != other


def test_samples_follow_the_softmax_of_the_best_tokens():
    logits = np.array([2, 1, 0] + [-9] * (TOP_K - 3) + [-9.1] * 5000, np.float32)
    draws = np.bincount([choose(logits, 7, position) for position in range(1500)], minlength=3)
    expected = np.exp(logits[:3] / TEMPERATURE)
    assert len(draws) <= TOP_K
    assert draws[:3] / 1500 == pytest.approx(expected / expected.sum(), abs=0.03)


@pytest.mark.parametrize("limit", [1, 2, 13])
def test_generation_ends_at_the_limit(tiny, limit):
    assert len(flat(passes(tiny, [5, 6] * 20, limit))) == limit


def test_generation_ends_with_the_context(tmp_path):
    engine = load_engine(save_model(tmp_path, max_position_embeddings=50))
    assert len(flat(passes(engine, [5, 6] * 20, 99))) == 10


@pytest.mark.real_model
def test_streamed_text_is_the_decoded_text(smollm):
    settled = passes(smollm, smollm.chat.encode(turns("What is the capital of France?")), 60)
    pieces = list(smollm.chat.stream(settled))
    assert flat(settled)[-1] == STOP
    assert len(pieces) > 3
    assert "".join(pieces) == smollm.chat.decode(flat(settled))
    assert "Paris" in "".join(pieces)


def test_streaming_never_splits_a_character(tiny):
    tokens = tiny.chat._tokenizer.encode("é語🙂").ids
    assert list(tiny.chat.stream([token] for token in tokens)) == ["é", "語", "🙂"]

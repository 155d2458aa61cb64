"""Threads that use one engine share its passes, and each gets the bits that it would get alone."""

import itertools
import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import GEMMA_4, QWEN_3_5, cold_hash, hash_in_pieces, linux, random_tokens, save_family

from kvmemory import Memory, ModelError, load_engine
from kvmemory.engine.base import logits_sha256
from kvmemory.engine.ordered import scheduler
from kvmemory.engine.ordered.scheduler import PASS_TOKENS, Job, Scheduler, divide
from kvmemory.engine.ordered.thread_pool import ThreadPool

MODELS = {
    "gemma3_text": {"sliding_window": 40, "sliding_window_pattern": 2},
    "gemma4_text": GEMMA_4,
    "qwen3_5_text": QWEN_3_5,
}
every_model = pytest.mark.parametrize("engine", MODELS, indirect=True)


@pytest.fixture(scope="module")
def engine(request, tmp_path_factory):
    model_type = getattr(request, "param", "gemma3_text")
    return load_engine(save_family(tmp_path_factory.mktemp("shared"), model_type, **MODELS[model_type]), threads=3)


def at_once(engine, calls, before_pass=lambda number: None):
    """Starts no pass until every call waits for one. Returns their futures, and each pass's shares in tokens."""
    passes, run, queue = [], engine._passes.run, engine._scheduler

    def recorded(shares):
        passes.append(sorted(count for _, count in shares))
        before_pass(len(passes))
        run(shares)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(len(calls)) as pool:
        patch.setattr(engine._passes, "run", recorded)
        queue._running = ["another pass"]
        futures = [pool.submit(call) for call in calls]
        while len(queue._waiting) < len(calls) and not any(future.done() for future in futures):
            time.sleep(0.001)
        with queue._changed:
            queue._running = []
            queue._changed.notify_all()
    return futures, passes


def after(engine, tokens):
    state = engine.new_state()
    if tokens:
        engine.forward(tokens, state)
    return state


@given(st.lists(st.tuples(st.integers(0, 140), st.integers(1, 130), st.integers(1, 130)), min_size=2, max_size=5))
def test_any_mix_of_calls_gives_each_its_own_logits_and_state(engine, requests):
    check_mix(engine, requests)


@every_model
def test_prompts_replies_and_guesses_share_passes(engine):
    check_mix(engine, [(0, 110, 1), (70, 1, 1), (62, 6, 6), (3, 50, 30), (0, 2, 2)])


def check_mix(engine, requests):
    """Each request is the tokens that its state has, the new ones, and those whose logits it wants."""
    calls, alone, states = [], [], []
    for seed, (start, count, last) in enumerate(requests):
        tokens = random_tokens(start + count, seed)
        states += [after(engine, tokens[:start]), after(engine, tokens[:start])]
        alone.append(engine.score(tokens[start:], states[-2], min(last, count)).tobytes())
        calls.append(partial(engine.score, tokens[start:], states[-1], min(last, count)))
    futures, passes = at_once(engine, calls)
    assert len(passes[0]) == len(requests)
    assert [future.result().tobytes() for future in futures] == alone
    following = [engine.forward([7], state).tobytes() for state in states]
    assert following[::2] == following[1::2]


def test_threads_that_come_and_go_get_the_cold_hash(engine):
    prompts = [random_tokens(20 + 13 * seed, seed) for seed in range(16)]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda tokens: hash_in_pieces(engine, tokens, range(3, len(tokens), 3)), prompts))
    assert together == [cold_hash(engine, tokens) for tokens in prompts]
    assert len(set(together)) == len(prompts)


def decode(engine, state, steps):
    for _ in range(steps):
        engine.forward([5], state)


def test_replies_stay_together_and_a_long_prompt_does_not_stall_them(engine, monkeypatch):
    monkeypatch.setattr(scheduler, "_PATIENCE", 1000)  # However busy this machine is.
    replies = [partial(decode, engine, after(engine, [9]), 4) for _ in range(8)]
    prompt = partial(engine.forward, random_tokens(4 * 24 + 100), engine.new_state())
    engine._scheduler.renew()
    _, passes = at_once(engine, [prompt, *replies], lambda number: number < 4 or monkeypatch.undo())
    assert passes == [[1] * 8 + [24]] * 4 + [[96], [4]]


def test_one_thread_with_two_states_never_waits_for_itself(engine, monkeypatch):
    monkeypatch.setattr(engine._scheduler, "_expected", [])
    monkeypatch.setattr(engine._scheduler._changed, "wait", lambda *_: pytest.fail("it waited"))
    monkeypatch.setattr(scheduler, "_PATIENCE", 1000)
    for state in [engine.new_state(), engine.new_state()] * 2:
        engine.forward([5], state)
    engine._scheduler.renew()


def test_an_interrupted_caller_leaves_the_others_whole(engine):
    def interrupt(number):
        if number == 2:
            raise KeyboardInterrupt

    prompts, states = [random_tokens(150, seed) for seed in range(3)], [engine.new_state() for _ in range(3)]
    futures, _ = at_once(engine, list(map(partial, [engine.forward] * 3, prompts, states)), interrupt)
    assert sorted(map(len, states)) == [32, 150, 150]
    for future, tokens, state in zip(futures, prompts, states, strict=True):
        logits = engine.forward(tokens[32:], state) if future.exception() else future.result()
        assert logits.tobytes() == engine.forward(tokens, engine.new_state()).tobytes()


def test_an_interrupt_after_any_call_of_the_scheduler_leaves_it_usable():
    def advance(shares):
        for job, count in shares:
            job.done += count

    def finish(queue, calls_left):
        def interrupt(frame, event, _):
            # Python handles a signal where a function begins, and where a built-in one has returned.
            if event in ("call", "c_return") and frame.f_code.co_filename == scheduler.__file__:
                calls_left[0] -= 1
                if not calls_left[0]:
                    raise KeyboardInterrupt

        job = Job(np.zeros(PASS_TOKENS + 1), 0, None, np.zeros(1), None)
        sys.setprofile(interrupt)
        with suppress(KeyboardInterrupt):
            queue.finish(job, advance)

    for moment in itertools.count(1):
        queue, calls_left = Scheduler(), [moment]
        for countdown in calls_left, [0]:
            thread = threading.Thread(target=finish, args=(queue, countdown), daemon=True)
            thread.start()
            thread.join(60)
            assert not thread.is_alive() and not queue._waiting
        if calls_left[0]:
            break
    assert moment > 20


def test_a_request_that_finds_no_memory_fails_alone(engine, monkeypatch):
    run, prompts = engine._passes.run, [random_tokens(count) for count in (30, 31, 32)]
    greedy = Job(np.zeros(9), 0, None, np.zeros(1), None)

    def limited(shares):
        if greedy in dict(shares):
            raise MemoryError
        run(shares)

    expected = [cold_hash(engine, tokens) for tokens in prompts]
    monkeypatch.setattr(engine._passes, "run", limited)
    engine._scheduler._waiting.append(greedy)  # Its own thread leads no pass until the others have ended.
    assert [cold_hash(engine, tokens) for tokens in prompts] == expected
    engine._scheduler._waiting.remove(greedy)
    with pytest.raises(MemoryError):
        engine._scheduler.finish(greedy, limited)


@linux
def test_a_child_that_is_forked_during_a_pass_goes_on_with_the_engine(engine):
    tokens, context = random_tokens(30), multiprocessing.get_context("fork")
    cold, results = cold_hash(engine, tokens), context.Queue()
    child = context.Process(target=lambda: results.put(cold_hash(engine, tokens)), daemon=True)

    def fork(number):
        if number == 1:
            child.start()

    at_once(engine, [partial(cold_hash, engine, random_tokens(9, seed)) for seed in range(2)], fork)
    assert results.get(timeout=60) == cold
    child.join()


@every_model
def test_a_pass_that_raises_at_its_end_is_run_again_and_advances_nobody_twice(engine, monkeypatch):
    run, numbers = engine._passes._pool.run, itertools.count(1)

    def spoilt(work):
        run(work)
        if next(numbers) == 2:
            raise KeyboardInterrupt

    prompts, states = [random_tokens(100, seed) for seed in range(3)], [engine.new_state() for _ in range(3)]
    monkeypatch.setattr(engine._passes._pool, "run", spoilt)
    futures, _ = at_once(engine, list(map(partial, [engine.forward] * 3, prompts, states)))
    assert sorted(map(len, states)) == [32, 100, 100]
    for future, tokens, state in zip(futures, prompts, states, strict=True):
        logits = engine.forward(tokens[32:], state) if future.exception() else future.result()
        assert logits_sha256(logits) == cold_hash(engine, tokens) != cold_hash(engine, tokens[:64] + tokens[32:])


@every_model
def test_one_requests_overflow_is_its_own(engine):
    tokens, spoilt = random_tokens(30), after(engine, [4, 5])
    spoilt._pages[0][1][:] = np.inf
    calls = [partial(engine.forward, tokens, state) for state in (engine.new_state(), spoilt, engine.new_state())]
    (first, failed, last), passes = at_once(engine, calls)
    assert passes == [[30, 30, 30]]
    assert isinstance(failed.exception(), ModelError)
    assert len(spoilt) == 2
    assert first.result().tobytes() == last.result().tobytes() == engine.forward(tokens, engine.new_state()).tobytes()


def test_tasks_of_one_memory_share_passes(engine, store):
    tasks = [f"Count to {number}." for number in range(4)]
    with Memory(store, engine) as memory:
        calls = [partial(memory.solve, task, max_new_tokens=20) for task in tasks]
        alone = [(result.text, result.logits_sha256) for result in (call() for call in calls)]
        futures, passes = at_once(engine, calls)
    assert len(passes[0]) == len(tasks)
    assert [(future.result().text, future.result().logits_sha256) for future in futures] == alone


@given(st.lists(st.tuples(st.integers(1, 200), st.booleans()), min_size=1, max_size=130))
def test_a_pass_is_never_overfull_and_serves_both_kinds(requests):
    jobs = [Job(np.zeros(count), 0, None, np.zeros(count if all_of else 1), None) for count, all_of in requests]
    shares = divide(jobs)
    assert sum(count for _, count in shares) <= PASS_TOKENS
    assert all(1 <= count <= job.left for job, count in shares)
    assert {job.is_reply for job, _ in shares} == {job.is_reply for job in jobs}


def test_an_interrupt_on_the_way_into_a_pass_still_waits_for_its_end():
    entered = []

    def work(thread, place):
        entered.append(thread)
        if len(entered) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ThreadPool(1).run(work)
    assert entered == [0, 0]

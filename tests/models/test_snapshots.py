"""A hybrid is grafted from its snapshots, with the hash of a cold run."""

import pytest
from kvmemory.verifiers import AnswerKey
from support import QWEN_3_5, Scripted, accept, block_files, cold_hash, save_family, turns
from templates import TEMPLATES

from kvmemory import Memory, load_engine
from kvmemory.domain.causes import Why

TASK, SOLUTION, NEW = "Add 1 and 2.", "One and two make three. " * 4, "Add 30 and 4."
SYSTEM = "Be brief. " * 10 + "Be kind."
TOOLS = [{"type": "function", "function": {"name": "look", "description": "Finds a book.", "parameters": {}}}]
LOOK = '<tool_call>{"name": "look", "arguments": {}}</tool_call>'


def hybrid(folder, template=None):
    save_family(folder, "qwen3_5_text", **QWEN_3_5 | {"linear_value_head_dim": 16})
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return load_engine(folder, threads=1)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    return hybrid(tmp_path_factory.mktemp("hybrid"))


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    """As with Qwen 3.5, no later prompt begins with an earlier one."""
    return hybrid(tmp_path_factory.mktemp("thinker"), TEMPLATES["opens the thought"])


def encode(engine, *texts, system=SYSTEM):
    messages = [{"role": "system", "content": system}] if system else []
    return engine.chat.encode(messages + turns(*texts), reply=len(texts) % 2 == 1)


def snapshots(store):
    return [path for path, (data, _) in block_files(store).items() if b'"recurrent"' in data[:500]]


@pytest.mark.conformance
@pytest.mark.parametrize("spare", [0, 1, 63])
def test_an_example_is_grafted_wherever_it_ends(engine, store, spare):
    solution = SOLUTION + "x" * ((spare - len(encode(engine, TASK, SOLUTION))) % 64)
    with Memory(store, engine) as memory:
        memory.deposit(TASK, solution, verifier=accept, system=SYSTEM)
    with Memory(store, model := Scripted(engine, "34")) as memory:
        result = memory.solve(NEW, system=SYSTEM)
    prefix, prompt = encode(engine, TASK, solution), encode(engine, TASK, solution, NEW)
    assert (len(prefix) % 64, len(snapshots(store))) == (spare, 2)
    assert (result.usage.grafted_tokens, model.computed) == (len(prefix), len(prompt) - len(prefix))
    assert (
        result.logits_sha256 == cold_hash(engine, prompt) != cold_hash(engine, encode(engine, TASK, SOLUTION[1:], NEW))
    )


def test_an_entry_that_ends_on_a_block_of_another_gets_its_own_snapshot(store, tmp_path):
    engine = hybrid(tmp_path, "{% for m in messages %}{{ m.content }}{% endfor %}")
    with Memory(store, engine) as memory:
        memory.deposit("Add 1 and 2.", "x" * 150, verifier=accept)
        short = memory.deposit("Add 1 and 2.x", "x" * 115, verifier=accept)
        memory.forget(memory.deposit("Add 1 and 2.xx", "x" * 114, verifier=accept).entry_id)
        assert (len(block_files(store)), len(snapshots(store))) == (4, 2)
        memory.forget(short.entry_id)
        assert (len(block_files(store)), len(snapshots(store))) == (3, 1)
        assert memory.solve(NEW, max_new_tokens=1).usage.grafted_tokens == 162


def test_a_new_entry_starts_from_the_system_prompts_snapshot(engine, store):
    with Memory(store, model := Scripted(engine)) as memory:
        memory.deposit(TASK, SOLUTION, verifier=accept, system=SYSTEM)
        first = model.computed
        memory.deposit("Name a bird.", "Wren", verifier=accept, system=SYSTEM)
    assert first == len(encode(engine, TASK, SOLUTION))
    assert model.computed - first < len(encode(engine, "Name a bird.", "Wren")) - len(SYSTEM)
    assert len(snapshots(store)) == 3


def test_whatever_is_lost_is_rebuilt_and_changes_no_hash(engine, store):
    prefix, cold = encode(engine, TASK, SOLUTION), cold_hash(engine, encode(engine, TASK, SOLUTION, NEW))
    with Memory(store, engine) as memory:
        memory.deposit(TASK, SOLUTION, verifier=accept, system=SYSTEM)
        grafted = set()
        for path in sorted(block_files(store), key=lambda path: path in snapshots(store)):
            path.write_bytes(path.read_bytes()[:-4] + b"\x55" * 4)
            result, again = (memory.solve(NEW, system=SYSTEM, max_new_tokens=1) for _ in range(2))
            assert (result.logits_sha256, again.logits_sha256, again.usage.grafted_tokens) == (cold, cold, len(prefix))
            grafted.add(result.usage.grafted_tokens)
    nothing, opening, everything = sorted(grafted)
    assert nothing == 0 < len(SYSTEM) < opening < everything == len(prefix)


def test_retries_with_the_example_and_without_compute_only_what_follows_a_snapshot(engine, store):
    with Memory(store, model := Scripted(engine, "1", "2", "3")) as memory:
        memory.deposit(TASK, SOLUTION, verifier=accept, system=SYSTEM)
        result = memory.solve(NEW, verifier=AnswerKey("34"), system=SYSTEM)
    assert [SOLUTION in model.prompt_text(index) for index in range(3)] == [True, False, True]
    prefix, opening = len(encode(engine, TASK, SOLUTION)), len(encode(engine)) + len("^user\n")
    assert result.usage.prefilled_tokens == sum(map(len, model.prompts)) - 2 * prefix - opening
    assert result.logits_sha256 == cold_hash(engine, model.prompts[-1])


def test_a_retry_goes_on_from_the_end_of_a_long_task(thinker, store):
    with Memory(store, model := Scripted(thinker, *["</think>1"] * 3)) as memory:
        result = memory.solve(NEW + " Take care." * 8, verifier=AnswerKey("34"))
    assert len(model.prompts) > 1
    assert model.computed < len(model.prompts[0]) + sum(len(prompt) - 100 for prompt in model.prompts[1:])
    assert result.logits_sha256 == cold_hash(thinker, model.prompts[-1])


def test_tool_steps_go_on_from_the_step_before(thinker, store):
    messages = turns("Find the book.")
    with Memory(store, model := Scripted(thinker, *[f"</think>{LOOK}"] * 2, "</think>Found.")) as memory:
        while (result := memory.solve(messages, system=SYSTEM, tools=TOOLS)).tool_calls:
            messages.append({"role": "assistant", "content": result.text, "tool_calls": result.tool_calls})
            messages.append({"role": "tool", "tool_call_id": result.tool_calls[0]["id"], "content": "Shelf 3. " * 9})
    assert (result.text, result.logits_sha256) == ("Found.", cold_hash(thinker, model.prompts[-1]))
    assert len(model.prompts[-1]) <= model.computed < len(model.prompts[-1]) + 40


def test_a_prompt_that_parts_within_the_example_says_so(store, tmp_path):
    # The whole prompt is the example's prefix, whose last token must be computed again to give the logits.
    engine = hybrid(tmp_path, "{% for m in messages[:2] %}{{ m.content }}{% endfor %}")
    with Memory(store, engine) as memory:
        memory.deposit(TASK, SOLUTION, verifier=accept)
        result = memory.solve(NEW, max_new_tokens=1)
    assert result.usage.grafted_tokens == 0
    assert Why.GRAFT_SHORT in [cause.code for cause in result.causes]
    assert result.logits_sha256 == cold_hash(engine, engine.chat.encode(turns(TASK, SOLUTION)))


def test_warm_audit_documents_and_archives(engine, memory, store, tmp_path):
    text = "Visitors park behind the bakery. " * 5
    memory.deposit(TASK, SOLUTION, verifier=accept, system=SYSTEM)
    memory.add_document("handbook.md", text)
    with Memory(store, engine) as local:
        assert (local.warm().built, local.warm().already_stored) == (2, 2)
        (comparison,) = local.audit().comparisons
        local.export_archive(tmp_path / "archive", state=True)
    assert comparison.grafted_tokens == len(encode(engine, TASK, SOLUTION))
    assert comparison.graft_sha256 == comparison.cold_sha256 != ""
    with Memory(tmp_path / "other", model := Scripted(engine, "34", "Behind it.")) as other:
        other.import_archive(tmp_path / "archive")
        solved, asked = other.solve(NEW, system=SYSTEM), other.ask("Where do visitors park?")
    assert solved.usage.grafted_tokens == comparison.grafted_tokens and asked.usage.grafted_tokens > len(text)
    assert [solved.logits_sha256, asked.logits_sha256] == [cold_hash(engine, prompt) for prompt in model.prompts]

"""Documents: whether access stays flat up to 3 million tokens, and whether planted facts are found and answered.

DATA holds gsm8k_train.jsonl. The rest of the prose is Python's language reference, from the standard library.

The sentences are mixed anew once those run out, and the facts go between them. An answer is right if it holds the
fact's key word.

A time is the median of a whole `ask` for one token. A process for each store takes turns by the question, and both are
started anew for each of ten rounds. The common words are those of the word problems' own questions. They cost more
because their lists in the index are long.
"""

import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

from common import machine, parser
from facts import FACTS
from learning import gsm8k

from kvmemory import Memory, load_engine
from kvmemory.engine.base import Engine

DOCUMENT_TOKENS = 10_000
ROUNDS = 10

# Each question is asked once, so its blocks come from disk. getrusage's peak would start from the parent's.
ASKER = """
import sys, time, kvmemory
memory = kvmemory.Memory(sys.argv[1], kvmemory.load_engine(sys.argv[2], threads=int(sys.argv[3])))
print(flush=True)
for question in sys.stdin:
    began = time.perf_counter()
    result = memory.ask(question.strip(), max_new_tokens=1)
    seconds = time.perf_counter() - began
    assert result.usage.grafted_tokens and "rebuilt" not in result.reason, result.reason
    peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
    print(seconds, 1024 * int(peak.split()[1]), flush=True)
"""


def paragraphs(data: Path) -> Iterator[str]:
    """Runs of word problems and of the reference, in turn. Once those are used up, their sentences are mixed anew."""
    rng = random.Random(0)
    problems = [each.task for each in gsm8k.read(data, "train")]
    reference = [" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n")]
    reference = [*dict.fromkeys(each for each in reference if len(each) > 150 and each.endswith("."))]
    for start in range(0, len(problems), 10):
        yield from problems[start : start + 10] + reference[start // 2 : start // 2 + 5]
    sentences = [each for text in problems + reference for each in re.split(r"(?<=[.?]) +", text)]
    while True:
        yield " ".join(rng.sample(sentences, 4))


def documents(data: Path, engine: Engine, tokens: int) -> list[list[str]]:
    source, found = paragraphs(data), []
    for _ in range(tokens // DOCUMENT_TOKENS):
        found.append([])
        count = 0
        while count < DOCUMENT_TOKENS:
            found[-1].append(text := next(source))
            count += len(engine.chat._tokenizer.encode(text, add_special_tokens=False).ids)  # noqa: SLF001
    return found


def plant(texts: list[list[str]]) -> None:
    """Each fact goes between two sentences of a random paragraph."""
    rng = random.Random(1)
    for fact, *_ in FACTS:
        text = rng.choice(texts)
        sentences = re.split(r"(?<=[.?]) +", text[at := rng.randrange(len(text))])
        sentences.insert(rng.randrange(len(sentences) + 1), fact)
        text[at] = " ".join(sentences)


def fill(memory: Memory, texts: list[list[str]]) -> None:
    for number, text in enumerate(texts):
        memory.add_document(f"{number}.txt", "\n\n".join(text))


def save_tiny(folder: Path, like: str) -> None:
    """Two random layers, with the real model's tokenizer."""
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    (tokenizer := AutoTokenizer.from_pretrained(like)).save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1}
    LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=2, **sizes)).bfloat16().save_pretrained(
        folder
    )


def in_turn(folder: Path, sizes: list[int], threads: int, questions: list[str]) -> Iterator[tuple[int, list[float]]]:
    """A new process for each store. They take turns by the question, so that the machine's drift meets both alike."""
    with ExitStack() as stack:
        askers = {}
        for size in sizes:
            command = [sys.executable, "-c", ASKER, folder / str(size), folder / "tiny", str(threads)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            askers[size] = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            askers[size].stdout.readline()
        for question in questions:
            for size, asker in askers.items():
                time.sleep(0.02)  # The other's threads spin for a moment after their work.
                print(" ".join(question.split()), file=asker.stdin, flush=True)
                yield size, [float(each) for each in asker.stdout.readline().split()]


def scale(data: Path, like: str, threads: int, sizes: list[int], folder: Path) -> None:
    save_tiny(model := folder / "tiny", like)
    engine, built = load_engine(model, threads=threads), {}
    texts = documents(data, engine, sizes[-1])
    # These ask in the text's own common words, which is the search's hard case.
    common = [each.rpartition(". ")[2] for text in texts[:2] for each in text if each.endswith("?")][::2][:60]
    kinds = {"planted facts": [question for _, question, *_ in FACTS], "common words": common}
    plant(texts[: sizes[0] // DOCUMENT_TOKENS])
    for size in sizes:
        with Memory(folder / str(size), engine) as memory:
            fill(memory, texts[: size // DOCUMENT_TOKENS])
            routed = sum(fact in memory.recall(question).passages[0].text for fact, question, *_ in FACTS)
            built[size] = memory.warm().tokens, memory.stats().state_bytes, routed
    runs: dict[tuple[str, int], list[list[float]]] = {(kind, size): [] for kind in kinds for size in sizes}
    for kind in [*kinds] * ROUNDS:
        for size, measured in in_turn(folder, sizes, threads, kinds[kind]):
            runs[kind, size].append(measured)

    def row(measure: str, values: list[float], form: str) -> None:
        print(f"| {measure} | {values[0]:{form}} | {values[1]:{form}} | {values[1] / values[0]:.2f} |")

    print("| measure | {:,} tokens | {:,} tokens | ratio |\n|---|---|---|---|".format(*sizes))
    row("tokens of state, with their prompts", [built[size][0] for size in sizes], ",")
    row("MB of state", [built[size][1] / 1e6 for size in sizes], ",.0f")
    row(f"facts routed to their part, of {len(FACTS)}", [built[size][2] for size in sizes], "")
    for kind in kinds:
        row(
            f"ms to the first token, {kind}",
            [1e3 * median(seconds for seconds, _ in runs[kind, n]) for n in sizes],
            ".2f",
        )
    row(
        "peak MB of the asking process",
        [max(peak for k in kinds for _, peak in runs[k, n]) / 1e6 for n in sizes],
        ".0f",
    )


def facts(data: Path, model: str, threads: int, folder: Path) -> None:
    with Memory(folder / "facts", engine := load_engine(model, threads=threads)) as memory:
        plant(texts := documents(data, engine, 100_000))
        fill(memory, texts)
        print("| questions | routed to the right part | among the first three | answered rightly |\n|---|---|---|---|")
        for column, name in (1, "in the fact's words"), (2, "in other words"):
            routed = listed = right = 0
            for each in FACTS:
                result = memory.ask(each[column], max_new_tokens=48)
                routed += any(each[0] in source.text for source in result.sources)
                listed += any(each[0] in passage.text for passage in memory.recall(each[column]).passages)
                right += each[3].lower() in result.text.lower()
                print(f"{each[column]} -> {result.text!r}", file=sys.stderr)
            print(f"| {name} | {routed} of {len(FACTS)} | {listed} | {right} |", flush=True)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("data", type=Path)
    arguments.add_argument("--parts", nargs="+", choices=["scale", "facts"], default=["scale", "facts"])
    arguments.add_argument("--sizes", type=int, nargs=2, default=[30_000, 3_000_000])
    options = arguments.parse_args()
    print(f"{options.model}, {options.threads} threads, {machine('numba')}\n")
    with tempfile.TemporaryDirectory() as folder:
        if "scale" in options.parts:
            scale(options.data, options.model, options.threads, options.sizes, Path(folder))
        if "facts" in options.parts:
            facts(options.data, options.model, options.threads, Path(folder))


if __name__ == "__main__":
    main()

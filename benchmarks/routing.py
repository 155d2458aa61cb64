"""Tunes the choice of an example, on training splits and on families of its own.

ranking: how often `recall` finds a reworded task's family, and how many unrelated tasks get an example, by threshold.
advising: how often `recall` finds the right query for a real question.
families, gsm8k: what the best example does to the answer, by its score.

DATA holds gsm8k_train.jsonl, or advising.jsonl. For the ranking, each of 60 rewordings is sought among 20 families,
alone and beside 1,500 training questions. The strangers are 150 other GSM8K questions, sought among the families.

Advising is the set of Finegan-Dollak and others (ACL 2018), with a row for each question: `question`, `sql`, `template`
and `split`. An example is right if it has the question's template. The dev split is sought among the training split,
and the test split among both. Nothing is tuned on the test split.

In the other two, each task gets one attempt bare and one with the example. The GSM8K questions are from the last 1,000
of the training split, and their examples from the rest. A right example helps at any score, but at low scores the best
one is more often of another family.
"""

import json
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from unittest.mock import patch

from common import parser, print_setting
from kvmemory.verifiers import AnswerKey
from learning import gsm8k
from learning.pattern import MAX_NEW_TOKENS
from learning.tuning import TUNING

from kvmemory import Memory, load_engine
from kvmemory.demo.steps import verifier_for
from kvmemory.demo.tasks import SYSTEM, Instance
from kvmemory.domain.request import Request
from kvmemory.domain.settings import Settings
from kvmemory.engine.base import Engine
from kvmemory.knowledge import ranking as thresholds
from kvmemory.knowledge.harmful_examples import Candidate
from kvmemory.loop.context import Context
from kvmemory.loop.episode import Episode
from kvmemory.loop.run import Run
from kvmemory.loop.steps import Recalled
from kvmemory.models import embeddings
from kvmemory.text import similarity

THRESHOLDS = 0.0, 0.15, 0.2, 0.25, 0.3
BANDS = 0.0, 0.25, 0.35, 0.45
HELD_OUT = 1000


def reworded() -> Iterator[tuple[int, Instance]]:
    for number, each in enumerate(TUNING):
        for row, wording in zip(each.rows(4)[1:], each.rewordings, strict=True):
            yield number, each.instance(row, wording)


def tuning_examples() -> list[tuple[str, str]]:
    return [(pattern.instance(row).task, pattern.solution(row)) for pattern in TUNING for row in pattern.rows(1)]


def accept(*_: object) -> bool:
    return True


@contextmanager
def without_thresholds() -> Iterator[None]:
    with patch.multiple(thresholds, THRESHOLD_OF_STEMS=0.0, THRESHOLD_WITH_EMBEDDINGS=0.0):
        yield


def scorers() -> Iterator[str]:
    """Each is in use until the next is asked for."""
    with patch.dict(os.environ, {embeddings.VARIABLE: "off"}):
        yield "stems"
    if embeddings.embedder():
        yield "stems and embeddings"


def best_examples(memory: Memory, tasks: list[str]) -> list[tuple[str | None, float]]:
    if embedder := embeddings.embedder():
        memory.resources.store.vectors.store_all(embedder, "default")
    with without_thresholds():
        found = [memory.recall(task).examples for task in tasks]
    return [(examples[0].id, examples[0].score) if examples else (None, -1.0) for examples in found]


def ranking(data: Path) -> None:
    problems = gsm8k.read(data, "train")
    kinds, instances = zip(*reworded(), strict=True)
    print(f"| scorer | tasks | {' | '.join(map(str, THRESHOLDS))} |\n|---|---|{'---|' * len(THRESHOLDS)}")
    for scorer in scorers():
        with tempfile.TemporaryDirectory() as store, Memory(store) as memory:
            ids = [memory.deposit(task, solution, verifier=accept).entry_id for task, solution in tuning_examples()]
            strangers = best_examples(memory, [problem.task for problem in problems[-150:]])
            alone = best_examples(memory, [instance.task for instance in instances])
            for problem in problems[:1500]:
                memory.deposit(problem.task, problem.solution, verifier=accept)
            crowded = best_examples(memory, [instance.task for instance in instances])
        for name, found in ("rewordings", alone), ("the same, among 1,500 others", crowded):
            judged = [(entry_id == ids[kind], score) for (entry_id, score), kind in zip(found, kinds, strict=True)]
            given = [[is_right for is_right, score in judged if score >= least] for least in THRESHOLDS]
            print(f"| {scorer} | {name} | {' | '.join(f'{sum(row)}, {len(row) - sum(row)}' for row in given)} |")
        counts = [sum(score >= least for _, score in strangers) for least in THRESHOLDS]
        print(f"| {scorer} | strangers | {' | '.join(map(str, counts))} |")


def advising(data: Path, split: str) -> None:
    """The store begins with no vectors, so the searches pay for them."""
    rows = [json.loads(line) for line in (data / "advising.jsonl").read_text("utf-8").splitlines()]
    asked = [row for row in rows if row["split"] == split]
    print(f"| scorer | right first, of {len(asked)} | among three | median ms |\n|---|---|---|---|")
    for scorer in scorers():
        with tempfile.TemporaryDirectory() as store, Memory(store) as memory:
            templates = {
                memory.deposit(row["question"], row["sql"], verifier=accept).entry_id: row["template"]
                for row in rows
                if row["split"] not in (split, "test")
            }
            first = among = 0
            seconds = []
            for row in asked:
                began = time.perf_counter()
                found = [templates[example.id] for example in memory.recall(row["question"]).examples]
                seconds.append(time.perf_counter() - began)
                first += row["template"] in found[:1]
                among += row["template"] in found
        cells = [f"{count} ({count / len(asked):.1%})" for count in (first, among)]
        print(f"| {scorer} | {' | '.join(cells)} | {median(seconds) * 1000:.1f} |", flush=True)


class Tally:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.pairs = engine, defaultdict(list)

    def correct(
        self,
        task: str,
        verifier: Callable,
        example: tuple | None = None,
        *,
        system: str | None = None,
        max_new_tokens: int,
    ) -> bool:
        """One attempt, in a store that holds nothing but the example."""
        with tempfile.TemporaryDirectory() as store, Memory(store, self.engine) as memory:
            examples = ()
            if example:
                kept = memory.deposit(*example, verifier=accept, system=system)
                examples = (Candidate(kept.entry_id, 1.0),)
            request = Request.of("default", task, system, None, None)
            episode = Episode(request=request, steps=[Recalled(examples=examples)])
            settings = Settings(verifier=verifier, attempts=1, max_new_tokens=max_new_tokens)
            result = Run(Context(memory.resources, settings, episode)).step(request.messages, settle=False).finish()
        assert result.route == ("graft" if example else "cold"), result.reason
        return bool(result.verdict)

    def add(self, kind: str, score: float, bare: bool, helped: bool) -> None:
        print(f"{kind}, score {score:.3f}: bare {bare:d}, with it {helped:d}", flush=True)
        self.pairs[kind, band_of(score)].append((bare, helped))

    def show(self) -> None:
        print(
            "\n| example | score from | tasks | correct bare | with it | wins | losses |\n|---|---|---|---|---|---|---|"
        )
        for (kind, band), pairs in sorted(self.pairs.items()):
            counts = len(pairs), *map(sum, zip(*pairs, strict=True)), pairs.count((0, 1)), pairs.count((1, 0))
            print(f"| {kind} | {band} | {' | '.join(map(str, counts))} |")


def band_of(score: float) -> float:
    return max(each for each in BANDS if each <= score)


def families(tally: Tally) -> None:
    examples = tuning_examples()
    for own, instance in reworded():
        scores = [similarity.score(similarity.shape(instance.task), similarity.shape(task)) for task, _ in examples]
        other = max((each for each in range(len(examples)) if each != own), key=scores.__getitem__)
        asked, options = (instance.task, verifier_for(instance)), {"system": SYSTEM, "max_new_tokens": MAX_NEW_TOKENS}
        bare = tally.correct(*asked, **options)
        for kind, number in ("of its own family", own), ("of the nearest other family", other):
            tally.add(kind, scores[number], bare, tally.correct(*asked, examples[number], **options))


def word_problems(tally: Tally, data: Path, per_band: int) -> None:
    problems, chosen = gsm8k.read(data, "train"), defaultdict(list)
    with tempfile.TemporaryDirectory() as store, Memory(store) as memory:
        for each in problems[:-HELD_OUT]:
            memory.deposit(each.task, each.solution, verifier=AnswerKey(each.key))
        for each in problems[-HELD_OUT:]:
            best = memory.recall(each.task).examples[0]
            chosen[band_of(best.score)].append((each, best))
    print("Of the held-out questions, by band:", {band: len(chosen[band]) for band in BANDS})
    for each, best in (pair for band in BANDS[::-1] for pair in chosen[band][:per_band]):
        asked, options = (each.task, AnswerKey(each.key)), {"max_new_tokens": gsm8k.MAX_NEW_TOKENS}
        bare, helped = (tally.correct(*asked, example, **options) for example in (None, (best.task, best.solution)))
        tally.add("the nearest training solution", best.score, bare, helped)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("part", choices=["ranking", "advising", "families", "gsm8k"])
    arguments.add_argument("data", type=Path, help="The folder with gsm8k_train.jsonl or advising.jsonl.")
    arguments.add_argument("--split", choices=["dev", "test"], default="test", help="Of advising.")
    arguments.add_argument("--per-band", type=int, default=20)
    options = arguments.parse_args()
    if options.part == "ranking":
        return ranking(options.data)
    if options.part == "advising":
        return advising(options.data, options.split)
    print_setting(options)
    tally = Tally(load_engine(options.model, threads=options.threads))
    with without_thresholds():
        families(tally) if options.part == "families" else word_problems(tally, options.data, options.per_band)
    tally.show()


if __name__ == "__main__":
    main()

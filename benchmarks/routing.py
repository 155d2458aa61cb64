"""Tunes the choice of an example, on GSM8K's training split and on families of its own.

ranking: how often each scorer finds a reworded task's family, at thresholds that let equally many strangers through.
families, gsm8k: what the best example does to the answer, by its score.

DATA holds gsm8k_train.jsonl. For the ranking, each of 60 rewordings is sought among 20 families and 1,500 training
questions, and the strangers are 150 unrelated questions. The scorers are words, stems, and all-MiniLM-L6-v2,
all-MiniLM-L12-v2 and e5-small-v2, each alone and averaged with stems. Embeddings rank better with no threshold, but
they also score unrelated tasks on the same topic highly.

In the other two, each task gets one attempt bare and one with the example. The GSM8K questions are from the last 1,000
of the training split, and their examples from the rest. A right example helps at any score, but at low scores the best
one is more often of another family.
"""

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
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
from kvmemory.knowledge.harmful_examples import Candidate
from kvmemory.loop.context import Context
from kvmemory.loop.episode import Episode
from kvmemory.loop.run import Run
from kvmemory.loop.steps import Recalled
from kvmemory.text import similarity

EMBEDDERS = "sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L12-v2", "intfloat/e5-small-v2"
BANDS = 0.0, 0.25, 0.35, 0.45
HELD_OUT = 1000


def reworded() -> Iterator[tuple[int, Instance]]:
    for number, each in enumerate(TUNING):
        for row, wording in zip(each.rows(4)[1:], each.rewordings, strict=True):
            yield number, each.instance(row, wording)


def by_words(asked: list[str], stored: list[str]) -> np.ndarray:
    shapes = list(map(similarity.shape, stored))
    similarity._features.cache_clear()  # noqa: SLF001 (each search is timed cold)
    return np.array([[similarity.score(one, other) for other in shapes] for one in map(similarity.shape, asked)])


def by_embeddings(model: str, asked: list[str], stored: list[str]) -> np.ndarray:
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, encoder = AutoTokenizer.from_pretrained(model), AutoModel.from_pretrained(model).requires_grad_(False)
    texts = ["query: " * ("e5" in model) + re.sub(r"\d+(?:[.,]\d+)*", "0", each) for each in (*asked, *stored)]
    sums = [encoder(**tokenizer(each, return_tensors="pt")).last_hidden_state[0].sum(0) for each in texts]
    vectors = torch.nn.functional.normalize(torch.stack(sums), dim=1).numpy()
    return vectors[: len(asked)] @ vectors[len(asked) :].T


def ranking(data: Path) -> None:
    problems = [each.task for each in gsm8k.read(data, "train")]
    families, tasks = zip(*reworded(), strict=True)
    stored = [each.instance(each.rows(1)[0]).task for each in TUNING] + problems[:1500]
    asked = [each.task for each in tasks] + problems[-150:]
    with patch.object(similarity, "stem", str):
        scorers = {"words": by_words(asked, stored)}
    scorers["stems"] = by_words(asked, stored)
    for model in EMBEDDERS:
        scorers[name := model.partition("/")[2]] = by_embeddings(model, asked, stored)
        scorers[f"{name} and stems, averaged"] = (scorers[name] + scorers["stems"]) / 2
    print("| scorer | no threshold | 25% let through | 10% | 3% |\n|---|---|---|---|---|")
    for name, scores in scorers.items():
        own, strangers = scores[: len(tasks)], scores[len(tasks) :].max(1)
        is_right, cells = own.argmax(1) == families, []
        for bar in -1, *np.quantile(strangers, [0.75, 0.9, 0.97]):
            is_given = own.max(1) >= bar
            cells.append(f"{(is_right & is_given).sum()} right, {(~is_right & is_given).sum()} wrong")
        print(f"| {name} | {' | '.join(cells)} |")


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
                kept = memory.deposit(*example, verifier=lambda *_: True, system=system)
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
    examples = [(each.instance(row).task, each.solution(row)) for each in TUNING for row in each.rows(1)]
    for own, instance in reworded():
        (scores,) = by_words([instance.task], [task for task, _ in examples])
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
    arguments.add_argument("part", choices=["ranking", "families", "gsm8k"])
    arguments.add_argument("data", type=Path, help="The folder with gsm8k_train.jsonl.")
    arguments.add_argument("--per-band", type=int, default=20)
    options = arguments.parse_args()
    if options.part == "ranking":
        return ranking(options.data)
    print_setting(options)
    tally = Tally(load_engine(options.model, threads=options.threads))
    with patch.object(similarity, "THRESHOLD", 0.0):
        families(tally) if options.part == "families" else word_problems(tally, options.data, options.per_band)
    tally.show()


if __name__ == "__main__":
    main()

"""OpenAI's grade-school-math, as tasks with keys and solutions."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

MAX_NEW_TOKENS = 320


@dataclass(frozen=True)
class Problem:
    task: str
    key: str
    # Without the calculator's notes.
    solution: str


def read(data: Path, split: str) -> list[Problem]:
    rows = map(json.loads, (data / f"gsm8k_{split}.jsonl").read_text("utf-8").splitlines())
    return [
        Problem(row["question"], row["answer"].rpartition("####")[2].strip(), re.sub("<<.*?>>", "", row["answer"]))
        for row in rows
    ]

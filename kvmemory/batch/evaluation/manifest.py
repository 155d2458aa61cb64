"""The hashes of a run, with the prompts that gave them, so that another machine can check it without the store."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...domain import inputs
from ...domain.errors import InputError
from ...domain.input_files import read_saved
from ...domain.messages import Json, checked_messages
from ...domain.request import Request
from ...domain.results import Example
from ...models.prompts import Prompts
from ...models.protocol import Ask
from ...util import records
from ...util.digest import digest, sha256
from ...util.files import expand
from ...util.progress import working
from ...util.work import Work
from .report import Report
from .scores import input_sha256

if TYPE_CHECKING:
    from ...engine.base import Engine

REPORT, MANIFEST = "report.json", "manifest.json"
MAX_BYTES = 2**31
_FORMAT = 1


@dataclass(frozen=True)
class Call:
    line: int
    arm: str
    route: str
    task: str
    example_id: str | None
    input_sha256: str
    output_sha256: str
    # None where no local model ran.
    logits_sha256: str | None


@dataclass(frozen=True)
class Manifest:
    kvmemory_manifest: int
    model: str
    fingerprint: str | None
    tasks_sha256: str
    memory_sha256: str
    # Of the report's values, so that line ends and indentation do not count.
    report_sha256: str
    system: str | None
    max_new_tokens: int
    # The turns of each example that was given, by its entry's id.
    examples: dict[str, list[Json]]
    calls: list[Call]


@dataclass(frozen=True)
class Difference:
    line: int | None
    arm: str | None
    what: str


@dataclass(frozen=True)
class Rerun:
    passed: bool
    # Calls of the model that were made again, and that were equal in their input, logits and output.
    compared: int
    equal: int
    # Replays and families' answers, which have no logits.
    without_model: int
    differences: list[Difference]


def manifest_of(report: Report, examples: Mapping[str, Sequence[Json]]) -> Manifest:
    setting = report.setting
    calls = [
        Call(
            task.line,
            arm,
            attempt.route,
            task.task,
            attempt.example_id,
            attempt.input_sha256,
            attempt.output_sha256,
            attempt.logits_sha256,
        )
        for task in report.tasks
        for arm, attempt in task.arms.items()
    ]
    hashes = setting.fingerprint, setting.tasks_sha256, setting.memory_sha256, digest(records.dump(report))
    turns = {entry_id: list(shown) for entry_id, shown in examples.items()}
    return Manifest(_FORMAT, setting.model, *hashes, setting.system, setting.max_new_tokens, turns, calls)


def read_manifest(given: str) -> tuple[Manifest, Path]:
    """`given` may be the run's folder."""
    path = expand(given) / MANIFEST if expand(given).is_dir() else expand(given)
    advice = f"Give the {MANIFEST} that `kvmemory eval` wrote."
    values = _read_json(path, advice)
    if not isinstance(values, dict) or "kvmemory_manifest" not in values:
        raise InputError(f"{path} is not the manifest of a run. {advice}")
    if (version := values["kvmemory_manifest"]) != _FORMAT:
        raise InputError(f"{path} has format {version!r}, and this kvmemory reads {_FORMAT}. Upgrade kvmemory.")
    try:
        manifest = records.load(Manifest, values)
    except ValueError as error:
        raise InputError(f"{path} is damaged at {str(error).splitlines()[1]}. {advice}") from None
    inputs.whole(f"The max_new_tokens of {path}", manifest.max_new_tokens, 1)
    if manifest.fingerprint is None:
        raise InputError(
            f"{path} is of a hosted model, which shows no logits. Only a local model's run can be audited."
        )
    return manifest, path


def rerun(manifest: Manifest, path: Path, engine: "Engine", limit: int | None) -> Rerun:
    """Runs each prompt from an empty state, so a graft of the first machine is compared with a cold run of this one."""
    calls, differences = [call for call in manifest.calls if call.logits_sha256], []
    without_model, beside = len(manifest.calls) - len(calls), path.with_name(REPORT)
    if engine.fingerprint != manifest.fingerprint:
        what = f"the model: the run used {manifest.model}, and this one has other weights, tokenizer or numerics"
        return Rerun(False, 0, 0, without_model, [Difference(None, None, what)])
    if beside.exists() and (what := _disagreement(manifest, _read_json(beside, "Copy it again."))):
        differences.append(Difference(None, None, what))
    if limit is not None and limit < len(calls):
        calls = [calls[number * len(calls) // limit] for number in range(limit)]
    equal = 0
    with working("Auditing", len(calls)) as advance:
        for call in calls:
            if what := _difference(manifest, call, engine):
                differences.append(Difference(call.line, call.arm, what))
            equal += not what
            advance(1)
    return Rerun(bool(calls) and not differences, len(calls), equal, without_model, differences)


def _disagreement(manifest: Manifest, report: Any) -> str:
    if digest(report) != manifest.report_sha256:
        return f"the {REPORT} beside it is not the one that the run wrote"
    reported = [(task["line"], arm) for task in report["tasks"] for arm in task["arms"]]
    is_whole = sorted(reported) == sorted((call.line, call.arm) for call in manifest.calls)
    return "" if is_whole else f"its calls are not those of the {REPORT} beside it"


def _difference(manifest: Manifest, call: Call, engine: "Engine") -> str:
    from ...engine.base import logits_sha256
    from ...models.generation import generate

    turns = manifest.examples.get(call.example_id or "", [])
    if input_sha256(manifest.system, turns, call.task) != call.input_sha256:
        return "the input"
    request, state = Request.of("default", call.task, manifest.system, None, None), engine.new_state()
    example = Example(id="", task="", solution="", score=0.0, turns=tuple(checked_messages(turns))) if turns else None
    logits = engine.forward(Prompts(engine.chat, request).prompt(example), state)
    if logits_sha256(logits) != call.logits_sha256:
        return "the logits"
    ask = Ask(request=request, messages=request.messages, example=example, max_new_tokens=manifest.max_new_tokens)
    written = Work(generate(engine, logits, state, ask)).finish()
    return "" if sha256(written.text) == call.output_sha256 else "the output"


def _read_json(path: Path, advice: str) -> object:
    text = read_saved(path, None, MAX_BYTES, advice)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). {advice}") from None

"""One run of `kvmemory eval`, from the copy of the store to the three files."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ...domain.errors import InputError
from ...domain.settings import Settings
from ...domain.verdict import Identity
from ...knowledge.resources import Resources
from ...store import Store
from ...store.working_copy import WorkingCopy
from ...util import records
from ...util.digest import digest
from ...util.files import write_whole
from ...util.progress import working
from ..tasks import FileTask, naming_the_line, require_room
from .arms import Arms
from .manifest import MANIFEST, REPORT, manifest_of
from .page import page
from .progress import Progress
from .report import Report, Setting
from .scores import Arm
from .summary import building_cost, groups

logger = logging.getLogger("kvmemory")

PAGE, PROGRESS = "report.html", "unfinished.jsonl"
# What each of our files has near its start.
_MARKS = {REPORT: b'"setting"', MANIFEST: b'"kvmemory_manifest"', PAGE: b"<title>kvmemory", PROGRESS: b'{"run"'}


def evaluate(
    resources: Resources,
    tasks: Sequence[FileTask],
    settings: Settings,
    arms: Sequence[Arm],
    out: Path,
    base_url: str | None,
) -> Report:
    _require_free(out, resources.store)
    sample = tasks[0].request
    with closing(WorkingCopy(resources.store, sample.namespace)) as store:
        require_room(resources.model.session(store, sample, "An evaluation runs the model"), tasks)
        setting = _setting(replace(resources, store=store), tasks, settings, arms)
        scorer = Arms(resources, store, settings, arms, sample)
        warnings = _warnings(tasks, has_entries=bool(scorer.pool))
        for warning in warnings:
            logger.warning("%s", warning)
        with _writing(out):
            key = digest(records.dump(setting), base_url, [task.line for task in tasks], store.secrets())
            progress = Progress(out / PROGRESS, key)
        scorer.warm_up(tasks[0])
        with working("Scoring", len(tasks)) as advance:
            done = len(progress.scored)
            advance(done)
            for number, task in enumerate(tasks[done:], done):
                with naming_the_line(task):
                    scored = scorer.score(task, number)
                with _writing(out):
                    progress.add(scored)
                advance(1)
        bare = [scored.arms["bare"] for scored in progress.scored]
        if all(attempt.text and not attempt.usage.generated_tokens for attempt in bare):
            warnings.append("The endpoint reports no usage, so every count of tokens is 0.")
            logger.warning("%s", warnings[-1])
        building = building_cost(store, sample.namespace, progress.scored)
        report = Report(setting, warnings, groups(progress.scored, building), building, progress.scored)
        given = {attempt.example_id for scored in report.tasks for attempt in scored.arms.values()}
        manifest = manifest_of(report, {entry_id: scorer.shown(entry_id) for entry_id in sorted(filter(None, given))})
    with _writing(out):
        for name, record in (REPORT, report), (MANIFEST, manifest):
            write_whole(out / name, json.dumps(records.dump(record), indent=1, ensure_ascii=False).encode() + b"\n")
        write_whole(out / PAGE, page(report).encode())
        progress.finish()
    return report


def _require_free(out: Path, store: Store) -> None:
    if store.holds(out):
        raise InputError(f"{out} is inside the store, which an evaluation leaves unchanged. Give another --out.")
    for name, mark in _MARKS.items():
        with _writing(out), suppress(FileNotFoundError), (out / name).open("rb") as file:
            if mark not in file.read(1000):
                raise InputError(f"{out / name} is not from an earlier run, and would be replaced. Give another --out.")


def _setting(resources: Resources, tasks: Sequence[FileTask], settings: Settings, arms: Sequence[Arm]) -> Setting:
    store, model, sample = resources.store, resources.model, tasks[0].request
    versions = {version.key: version.current for version in store.versions.history(sample.namespace)}
    return Setting(
        model=model.name,
        fingerprint=model.engine("").fingerprint if model.is_local else None,
        tasks_sha256=digest([(task.request.task, Identity.of(task.verifier).stored) for task in tasks]),
        memory_sha256=digest(sorted(store.entries.ids(sample.namespace)), versions),
        namespace=sample.namespace,
        system=sample.system,
        depends_on=sample.stamps,
        families=resources.policy.families,
        max_new_tokens=settings.max_new_tokens,
        seed=settings.seed,
        arms=tuple(arms),
    )


def _warnings(tasks: Sequence[FileTask], has_entries: bool) -> list[str]:
    repeated = len(tasks) - len({task.request.key for task in tasks})
    empty = "No fresh entry has this namespace and system prompt, so every arm is bare. Check --store and --system."
    twice = f"{repeated:,} of the tasks repeat an earlier one, which makes the intervals look tighter than they are."
    return [empty] * (not has_entries) + [twice] * bool(repeated)


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{out} cannot be written to: {error.strerror}. Give another --out, or make room.") from None

"""One run of `kvmemory eval`, from the copy of the store to the three files."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ...domain.errors import InputError
from ...domain.settings import Settings
from ...domain.verdict import Identity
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

if TYPE_CHECKING:
    from ...memory import Memory

logger = logging.getLogger("kvmemory")

PAGE, PROGRESS = "report.html", "unfinished.jsonl"
# What each of our files has near its start.
_MARKS = {REPORT: b'"setting"', MANIFEST: b'"kvmemory_manifest"', PAGE: b"<title>kvmemory", PROGRESS: b'{"run"'}


def evaluate(
    memory: "Memory",
    tasks: Sequence[FileTask],
    settings: Settings,
    arms: Sequence[Arm],
    out: Path,
    base_url: str | None,
) -> Report:
    _require_free(out, memory._store)
    sample = tasks[0].request
    with closing(WorkingCopy(memory._store, sample.namespace)) as store:
        copy = memory._on(store)
        require_room(copy._model.voice(store, sample, "An evaluation runs the model"), tasks)
        setting, scorer = _setting(copy, tasks, settings, arms), Arms(copy, store, settings, arms, sample)
        for each in (warnings := _warnings(tasks, has_entries=bool(scorer.pool))):
            logger.warning("%s", each)
        with _writing(out):
            key = digest(records.dump(setting), base_url, [task.line for task in tasks], store.secrets())
            progress = Progress(out / PROGRESS, key)
        scorer.warm_up(tasks[0])
        with working("Scoring", len(tasks)) as advance:
            advance(done := len(progress.scored))
            for number, task in enumerate(tasks[done:], done):
                with naming_the_line(task):
                    scored = scorer.score(task, number)
                with _writing(out):
                    progress.add(scored)
                advance(1)
        if all(each.arms["bare"].text and not each.arms["bare"].usage.generated_tokens for each in progress.scored):
            warnings.append("The endpoint reports no usage, so every count of tokens is 0.")
            logger.warning("%s", warnings[-1])
        building = building_cost(store, sample.namespace, progress.scored)
        report = Report(setting, warnings, groups(progress.scored, building), building, progress.scored)
        given = {attempt.example_id for each in report.tasks for attempt in each.arms.values()}
        entries = (store.entries.get(sample.namespace, each) for each in sorted(filter(None, given)))
        manifest = manifest_of(report, {each.id: each.turns for each in entries if each})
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


def _setting(memory: "Memory", tasks: Sequence[FileTask], settings: Settings, arms: Sequence[Arm]) -> Setting:
    store, model, sample = memory._store, memory._model, tasks[0].request
    versions = {each.key: each.current for each in store.versions.history(sample.namespace)}
    return Setting(
        model=model.name,
        fingerprint=model.engine("").fingerprint if model.is_local else None,
        tasks_sha256=digest([(each.request.task, Identity.of(each.verifier).stored) for each in tasks]),
        memory_sha256=digest(sorted(store.entries.ids(sample.namespace)), versions),
        namespace=sample.namespace,
        system=sample.system,
        depends_on=sample.stamps,
        families=memory._policy.families,
        max_new_tokens=settings.max_new_tokens,
        seed=settings.seed,
        arms=tuple(arms),
    )


def _warnings(tasks: Sequence[FileTask], has_entries: bool) -> list[str]:
    repeated = len(tasks) - len({each.request.key for each in tasks})
    empty = "No fresh entry has this namespace and system prompt, so every arm is bare. Check --store and --system."
    twice = f"{repeated:,} of the tasks repeat an earlier one, which makes the intervals look tighter than they are."
    return [empty] * (not has_entries) + [twice] * bool(repeated)


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{out} cannot be written to: {error.strerror}. Give another --out, or make room.") from None

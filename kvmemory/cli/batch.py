"""The commands that spend the model's time on a file of tasks: to learn them, and to measure what the memory does."""

import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import current_thread, main_thread
from typing import Any, get_args

import click

from ..batch.learning import Budget, Learner, Lesson, Status
from ..batch.tasks import FileTask
from ..domain import inputs
from ..domain.errors import InputError
from ..domain.results import Usage
from ..domain.settings import Settings
from ..memory import Memory
from ..models.endpoint import KEY_VARIABLE, Endpoint, same_origin
from ..models.hosted import Hosted
from ..models.lazy import LazyModel
from ..util.files import expand
from ..util.progress import working
from . import display, options
from .verifying import with_tasks

ReadTasks = Callable[[Memory], list[FileTask]]


@click.command()
@options.model
@options.base_url
@click.option("--teacher", metavar="MODEL", help="A stronger model that makes the attempts in place of --model.")
@click.option("--teacher-base-url", metavar="URL", help="Where --teacher is hosted. The default is --base-url.")
@with_tasks
@options.ttl
@options.effort
@click.option("--budget", type=int, metavar="TOKENS", help="Begin no task once this many tokens have been generated.")
@click.option("--budget-seconds", type=float, metavar="SECONDS", help="Begin no task after this long.")
@click.option("--retry", is_flag=True, help="Try again the tasks that the same attempts have failed before.")
@options.families
@options.disk_budget
@options.with_memory
def learn(
    memory: Memory,
    json: bool,
    read_tasks: ReadTasks,
    teacher: str | None,
    teacher_base_url: str | None,
    budget: int | None,
    budget_seconds: float | None,
    retry: bool,
    **choices: Any,
) -> None:
    """Have the model, or a teacher, try each task of FILE, and deposit what passes. Run it again to resume.

    FILE has the columns task and either expected or tests, in the format of `kvmemory verify --help`. If any row is
    bad, or too long for the model, its line is named and nothing runs. A prompt that an endpoint refuses for its length
    or content is undecided, and any other error stops the run at its line. An interrupted run loses only the task in
    hand.

    The state that is stored is --model's own, built from the teacher's certified text. A budget counts this run alone,
    and lets the task in hand finish. Where an endpoint reports no usage, four characters count as a token.

    \b
    A row ends as one of these. The exit status is 1 unless all are of the first two.
      learned          It was deposited. If a family answered, it cost no tokens.
      known            The store had it already.
      unsolved         Every attempt failed.
      unsolved before  They did in an earlier run.
      left             The budget ran out, or the run was stopped.

    An earlier run counts if it had a model of the same name, and the same key or tests, --attempts, --seed and
    --max-new-tokens. The store keeps a hash of those, unless the endpoint gave no reply.
    """
    settings = Settings(**choices)
    limits = Budget(
        None if budget is None else inputs.whole("--budget", budget, 0),
        None if budget_seconds is None else inputs.seconds("--budget-seconds", budget_seconds),
    )
    tasks, lessons = read_tasks(memory), list[Lesson]()
    with ExitStack() as stack:
        if solver := _teacher(teacher, teacher_base_url):
            stack.callback(solver.unload)
        stack.callback(lambda: _show_lessons(lessons, tasks, json) if lessons else None)
        advance = stack.enter_context(working("Learning", len(tasks)))
        for lesson in Learner(memory.resources, solver, settings).learn(tasks, limits, retry=retry):
            lessons.append(lesson)
            if lesson.status in ("learned", "unsolved"):
                how = "by its family" if lesson.route == "family" else f"at attempt {lesson.attempts}"
                said = f"learned {how}" if lesson.entry_id else f"unsolved: {display.brief(lesson.reason, 100)}"
                display.note(f"[{len(lessons):,}/{len(tasks):,}] line {lesson.line}: {said}")
            advance(1)
    sys.exit(int(not all(lesson.entry_id for lesson in lessons)))


def _teacher(name: str | None, url: str | None) -> LazyModel | None:
    flags = click.get_current_context().params
    if name is None:
        if url:
            raise InputError("--teacher-base-url says where a teacher is hosted. Add --teacher NAME.")
        return None
    if url := url or flags["base_url"]:
        variable = KEY_VARIABLE if same_origin(url, flags["base_url"] or "") else "KVMEMORY_TEACHER_API_KEY"
        return LazyModel(name, Hosted(Endpoint(name, url, None, variable=variable)))
    return LazyModel(name, None, {flag: flags[flag] for flag in options.OF_ENGINE if flags[flag]})


def _show_lessons(lessons: list[Lesson], tasks: list[FileTask], json: bool) -> None:
    lessons = lessons + [Lesson(task.line, "left") for task in tasks[len(lessons) :]]
    tally, usage = Counter(lesson.status for lesson in lessons), sum((lesson.usage for lesson in lessons), Usage())
    if json:
        display.as_json(
            {"counts": {status: tally[status] for status in get_args(Status)}, "usage": usage, "rows": lessons}
        )
        return
    counts = ", ".join(
        f"{tally[status]:,} {status}" for status in get_args(Status) if tally[status] or status == "learned"
    )
    display.say(f"{counts}. {usage.generated_tokens:,} tokens were generated, in {usage.seconds:,.1f} seconds.")
    if tally["left"]:
        display.say("Run the same command again to go on.")
    elif tally["unsolved"] or tally["unsolved before"]:
        display.say("The unsolved tasks are tried again with more --attempts, another --seed, a --teacher, or --retry.")


@click.command("eval")
@options.model
@options.base_url
@with_tasks
@options.families
@click.option("--out", default="kvmemory-eval", show_default=True, metavar="FOLDER", help="Where the report goes.")
@click.option("--random/--no-random", "with_random", default=True, help="Whether to run the arm with a random example.")
@click.option("--seed", default=0, show_default=True, help="Seeds the choice of random examples.")
@options.longest_reply
@options.with_memory
def evaluate(memory: Memory, json: bool, read_tasks: ReadTasks, out: str, with_random: bool, **choices: Any) -> None:
    """Score the tasks of FILE bare, with a random example and with memory. The store is left unchanged.

    FILE is as for learn. Each task gets one greedy attempt in each arm, and no verdict changes what a later task is
    given. The work is done on a copy of the namespace, in a temporary file without a name, which goes however the run
    ends. Tasks that the store already has are added up apart from the others, in the groups "stored" and "new".

    The random arm draws from up to 1,000 fresh entries with the same system prompt. In the memory arm, a replay or a
    family's answer that fails is scored so, where solve would go on to the model. --families off measures grafts alone.

    Only a pass is correct. Undecided replies, such as cut-off ones, are counted beside it. The 95% interval is
    Wilson's. Against bare, the report has wins and losses by line, the difference with Bonett and Price's paired
    interval, and McNemar's exact p. All of these take the tasks to be independent.

    Routes, tokens and forward passes are each result's usage, and a hosted model reports its own tokens. Wall and CPU
    seconds cover the whole attempt, with recall, the verifier and the sandbox. The arms take turns at going first.
    Joules are those of the processor packages, with whatever else they run and without GPUs. They need Linux's RAPL
    counters, which usually only root can read.

    The cost of building is the tokens and seconds of finding the namespace's entries, of learn's unsolved tasks, and of
    building state, which includes any that an example lacks before an attempt. A teacher's tokens count as the model's
    do, and supplied solutions are free. Payback is that cost over what the memory saves on a task of the group. It is
    given in seconds only if that saving is above its 95% margin.

    \b
    A run replaces its own files in --out, and refuses to replace others:
      report.html       The figures, plots and replies of up to 4,000 characters.
                        It has no script and loads nothing.
      report.json       All of it, as --json prints it: setting, warnings, groups,
                        building and tasks.
      manifest.json     The tasks and examples, but no keys. The hashes of the
                        model, tasks, memory and report, and of each attempt's
                        input, output and first logits.
      unfinished.jsonl  The progress, until the run ends.

    The same command resumes, unless the tasks, the settings, the endpoint or the store have changed. The progress is
    enciphered with a key that comes from the namespace's entries, so it cannot be read once one of them is erased. The
    report and the manifest quote entries, and are yours to delete.
    """
    from ..batch.evaluation import running
    from ..batch.evaluation.manifest import MANIFEST, REPORT
    from .reports import show_report

    settings, folder = Settings(**choices), expand(inputs.path("--out", out))
    arms: Any = ["bare", *["random"] * with_random, "memory"]
    try:
        with _ending_tidily():
            base_url = click.get_current_context().params["base_url"]
            report = running.evaluate(memory.resources, read_tasks(memory), settings, arms, folder, base_url)
    except KeyboardInterrupt:
        display.note("Run the same command again to go on.")
        raise
    if json:
        display.as_json(report)
    else:
        show_report(report)
        display.say(f"\nThe page is {folder / running.PAGE}, beside {REPORT} and {MANIFEST}.")


@contextmanager
def _ending_tidily() -> Iterator[None]:
    """Being told to end, or losing the terminal, is as Ctrl-C, so that the sandbox's folders are removed."""
    endings = [signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)] if current_thread() is main_thread() else []
    with ExitStack() as stack:
        for ending in endings:
            if signal.getsignal(ending) == signal.SIG_DFL:  # Under nohup it is ignored, and stays so.
                signal.signal(ending, signal.default_int_handler)
                stack.callback(signal.signal, ending, signal.SIG_DFL)
        yield


COMMANDS = [learn, evaluate]

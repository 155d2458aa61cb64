"""The one interface that adapters get."""

import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Self

from ..domain import inputs
from ..domain.errors import InputError
from ..domain.messages import Json
from ..domain.request import Request
from ..domain.results import Route
from ..domain.settings import Settings
from ..knowledge.resources import Resources
from ..models.caller import CallerModel, Lease, current_lease, leased
from ..models.protocol import Ask
from ..text.normalising import repaired
from ..tools.outcome import Outcome, listening_to_tool
from ..tools.scopes import Inherited, chosen
from ..tools.tool import Tool
from ..util.work import Steps, Work
from .chat_turns import Turn, inner_turn, take_turn
from .context import Context
from .conversation import Conversation
from .episode import Episode
from .retrieval import Found, retrieve_entries, retrieve_passages
from .run import Run
from .waiting import Waiting

_DEFAULTS = Settings()
_MOST_RETRIEVED = 10_000


class _Chosen(Settings):
    """Settings that have taken in the choices from further out."""


class Runtime:
    """Runs a memory's episodes for a framework. `memory.runtime` gives it, and threads and tasks may share it.

    Whatever it runs goes on without the memory if the store breaks.
    """

    def __init__(self, resources: Resources, namespace: str, waiting: Waiting) -> None:
        self._resources = resources
        self._namespace = namespace
        self._waiting = waiting

    def settings(self, base: Settings = _DEFAULTS, *own: Mapping[str, Any] | None) -> Settings:
        """For one call: the adapter's `base`, then what `per_call` and outer tasks choose, then the call's `own`."""
        return _Chosen(**vars(chosen(base, self._namespace, *own)))

    def begin(
        self, conversation: Conversation, settings: Settings, model: CallerModel | None = None, *, live: bool = False
    ) -> Run:
        """Starts an episode. Without `model`, it is the memory's own that answers.

        The steps of a `live` run yield their text. Text that a verifier may still reject waits for its verdict.
        """
        episode = conversation.episode(self._namespace_for(settings), settings)
        return self._run(episode, conversation, settings, model, live)

    def resume(
        self,
        saved: Json,
        conversation: Conversation,
        settings: Settings,
        model: CallerModel | None = None,
        *,
        history: Sequence[Json] = (),
    ) -> Run:
        """Goes on from what `Run.save` gave, in any process. `history` has the turns that were left out of it."""
        episode = Episode.read(saved, history)
        conversation.note_in(episode)
        return self._run(episode, conversation, settings, model, live=False)

    def turn(
        self,
        conversation: Conversation,
        settings: Settings,
        model: CallerModel | None = None,
        *,
        failed: Collection[str] = (),
        outcomes: Mapping[str, Outcome] | None = None,
        live: bool = False,
        on_route: Callable[[Route], None] | None = None,
    ) -> Work[Turn]:
        """One step, for an adapter that stands in for a chat model and so can hold no run between two calls.

        The episode is found again by the ids of its tool calls, and declared tools are overheard. `failed` holds the
        ids of the calls that the framework marked as errors, and `outcomes` are for calls that cannot be overheard.

        `on_route` is told before each call of the model which route its reply is expected to have, for a stream's head.
        """
        return Work(self._turn(conversation, settings, model, failed, outcomes or {}, live, on_route))

    def tool_call(self, settings: Settings) -> AbstractContextManager[Outcome]:
        """As `Run.tool_call`, where the run is not at hand."""
        return listening_to_tool(self._namespace_for(settings), settings)

    def inherited(self, settings: Settings) -> Inherited:
        """The choices that a task takes on if it is set inside a tool of an episode with these settings."""
        return Inherited({**vars(settings), "namespace": self._namespace_for(settings)})

    def retrieve(
        self,
        task: str,
        settings: Settings,
        most: int,
        *,
        system: str | None = None,
        tools: Sequence[Tool] = (),
        entries: bool = True,
        passages: bool = True,
    ) -> list[Found]:
        """Passages, and entries with this system prompt and these tools, or any if none is named. The best first."""
        inputs.whole("The number of entries to retrieve", most, 1, _MOST_RETRIEVED)
        store, namespace = self._resources.store, self._namespace_for(settings)
        task = repaired(task)
        if isinstance(task, str) and not task.strip():
            return []
        found = []
        if entries and not self.is_inner and not self._resources.policy.is_shadow:
            schemas = [tool.schema for tool in tools]
            request = Request.of(namespace, task, system, schemas, settings.depends_on, settings.system_key)
            found += retrieve_entries(store, request, tools, most)
            task = request.task
        if passages:
            found += retrieve_passages(store, namespace, task, most, settings.depends_on)
        return sorted(found, key=lambda document: -document.score)[:most]

    @property
    def is_inner(self) -> bool:
        """Whether an adapter further out has the episode. `turn` then only asks its model."""
        return current_lease() is not None

    def as_outermost(self) -> AbstractContextManager[None]:
        """Around a part of the framework that an episode runs, such as a retriever, so that it recalls nothing."""
        return leased(Lease())

    @property
    def model_name(self) -> str:
        return self._resources.model.name

    @property
    def context_length(self) -> int | None:
        """Of the memory's own model, if that is known without loading it."""
        return self._resources.model.context_length

    def __deepcopy__(self, _: object) -> Self:
        """Frameworks copy their agents. A runtime is shared, as its memory is."""
        return self

    def _namespace_for(self, settings: Settings) -> str:
        if not isinstance(settings, _Chosen):  # An adapter that forgot `settings` must not mix up two users.
            settings = self.settings(settings)
        return settings.namespace or self._namespace

    def _run(
        self,
        episode: Episode,
        conversation: Conversation,
        settings: Settings,
        model: CallerModel | None,
        live: bool,
        on_route: Callable[[Route], None] | None = None,
    ) -> Run:
        if not isinstance(model, CallerModel | None):
            raise InputError(f"The model is {reprlib.repr(model)}. Give CallerModel(function), or None.")
        tools, choice = conversation.tools, conversation.tool_choice
        context = Context(self._resources, settings, episode, tools, tool_choice=choice, forgiving=True)
        return Run(context, model, live=live, is_action=conversation.is_action, on_route=on_route)

    def _turn(
        self,
        conversation: Conversation,
        settings: Settings,
        model: CallerModel | None,
        failed: Collection[str],
        outcomes: Mapping[str, Outcome],
        live: bool,
        on_route: Callable[[Route], None] | None,
    ) -> Steps[Turn]:
        if conversation.unkeyed and model is None:
            raise InputError(f"The memory's model reads only text, but {conversation.unkeyed}. Leave that out.")
        episode = conversation.episode(self._namespace_for(settings), settings)
        lease = current_lease()
        if lease is None:
            run_of = partial(
                self._run, conversation=conversation, settings=settings, model=model, live=live, on_route=on_route
            )
            return (yield from take_turn(self._waiting, episode, conversation, failed, outcomes, run_of))
        ask = Ask(
            request=episode.request,
            messages=conversation.turns,
            max_new_tokens=settings.max_new_tokens,
            tool_choice=conversation.tool_choice,
            is_live=live,
        )
        return (yield from inner_turn(self._resources, ask, model, lease))

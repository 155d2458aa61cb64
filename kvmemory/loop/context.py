"""What the stages of one run share: the episode, the call's choices, and the way to the store."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..domain.causes import Why
from ..domain.errors import StoreError
from ..domain.results import Usage
from ..domain.settings import Examples, Settings
from ..domain.verdict import Identity
from ..knowledge.ledger import Ledger
from ..knowledge.resources import Resources
from ..models.protocol import requires_call
from ..stamps.freshness import Freshness
from ..stamps.versions import CallVersions
from ..store.entries import Glance
from ..tools.tool import Tool
from .episode import Episode
from .steps import Bypassed, Shadowed, ToolCalls


class Context:
    def __init__(
        self,
        resources: Resources,
        settings: Settings,
        episode: Episode,
        tools: Sequence[Tool] = (),
        *,
        tool_choice: str = "auto",
        forgiving: bool = False,
    ) -> None:
        """A `forgiving` run goes on without a broken store, as an agent must."""
        self.resources = resources
        self.store = resources.store
        self.settings = replace(settings, attempts=1) if resources.policy.is_shadow else settings
        self.episode = episode
        self.namespace = episode.request.namespace
        self.tools = {tool.name: tool for tool in tools}
        self.tool_choice = tool_choice
        # Whether it only finds out what the memory would do. Then nothing is counted or kept.
        self.is_aside = False
        self._forgiving = forgiving
        self._clock = time.perf_counter()

    def aside(self, *, is_checked: bool = True, **policy: Any) -> "Context":
        """On a copy of the episode, with these changes to the policy."""
        resources = replace(self.resources, policy=replace(self.resources.policy, shadow=0, **policy))
        settings = self.settings if is_checked else replace(self.settings, verifier=None)
        episode = replace(self.episode, steps=[step for step in self.episode.steps if not isinstance(step, Shadowed)])
        other = Context(resources, settings, episode, list(self.tools.values()), tool_choice=self.tool_choice)
        other.is_aside = True
        return other

    @property
    def examples(self) -> Examples:
        own = self.settings.examples
        return 0 if self.episode.last(Shadowed) else self.resources.policy.examples if own is None else own

    @property
    def needs_form(self) -> bool:
        return "schema" in self.episode.request.form or requires_call(self.tool_choice)

    @property
    def is_unchecked(self) -> bool:
        """Whether nothing can turn a reply down."""
        return self.settings.verifier is None and not self.needs_form

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.store, self.namespace, self.episode.began_at, self.resources.policy.approvers)

    def freshness(self, glance: Glance | None = None, reported: Mapping[str, str] | None = None) -> Freshness:
        """As things stand now. `reported` is what a tool has read since its call was issued."""
        calls = self.episode.last(ToolCalls)
        versions = CallVersions(
            self.store,
            self.namespace,
            named=self.episode.request.stamps,
            live=self.episode.live,
            tools=self.tools.values(),
            verifier=self._identity,
            reported=reported,
            began_at=self.episode.began_at,
            read_after=calls.issued_at if calls else 0.0,
            glance=glance,
        )
        return Freshness(versions)

    @contextmanager
    def storing(self, *, has_reply: bool = False) -> Iterator[None]:
        """Around each use of the store. No run loses a reply that it has in hand to a broken store."""
        try:
            yield
        except StoreError as error:
            if not (self._forgiving or has_reply):
                raise
            self.store.warn_once(error)
            self.episode.note(Bypassed, Why.STORE_UNAVAILABLE(error=str(error)))

    def spent(self) -> Usage:
        """By the episode so far."""
        now = time.perf_counter()
        self.episode.seconds += now - self._clock
        self._clock = now
        return self.episode.usage

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._clock += time.perf_counter() - began

    @cached_property
    def _identity(self) -> Identity | None:
        """Once for a run, since a verifier may hash a whole repository for it."""
        verifier = self.settings.verifier
        return None if verifier is None else Identity.of(verifier)

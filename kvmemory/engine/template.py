"""Renders a conversation with a model's chat template, in the dialect of Jinja that transformers uses."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ..domain.errors import InputError, ModelError
from ..domain.messages import Json, call_number, tool_call
from ..text.tool_calls import CLOSING, OPENING, call_of

PLAIN = (
    "{{ bos_token }}{% for message in messages %}{{ message.role | capitalize }}:\n{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' }}\n\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n{% endif %}"
)


class _Generation(Extension):
    """`{% generation %}` marks text for training, and means nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


class _Message(dict[str, Any]):
    """Equal only to itself. Mistral's templates find the last user message by equality, and a task may be repeated."""

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other


def now() -> datetime:
    """In this machine's time zone."""
    return datetime.now()


class Template:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(special_tokens, raise_exception=_refuse)
        try:
            self._template = environment.from_string(source)
        except TemplateError as error:
            raise ModelError(f"The model's chat template does not parse: {error}. Correct it.") from error
        self.knows_tools = "tools" in source and "tool_calls" in source
        self.prints_date = "strftime_now" in source or "date_string" in source

    def render(self, messages: Sequence[Json], tools: Sequence[Json], reply: bool, moment: datetime) -> str:
        """In the template's own way where it has one. Some refuse parallel calls, and some a system prompt."""
        if any(message.get("tool_calls") for message in messages) and self._misplaces_text:
            messages = [{**message, "content": ""} if message.get("tool_calls") else message for message in messages]
        return self._render(messages, tools, reply, moment)

    @cached_property
    def _misplaces_text(self) -> bool:
        """Gemma 4's prints what was said before a call after its result, and ends the turn: no reply could follow."""
        step: list[Json] = [
            {"role": "user", "content": "Go."},
            {"role": "assistant", "content": "@said@", "tool_calls": [tool_call(call_number(0), "look", {})]},
            {"role": "tool", "content": "@result@", "tool_call_id": call_number(0)},
        ]
        try:
            return "@said@" in self._render(step, (), True, now()).partition("@result@")[2]
        except InputError:
            return False

    def _render(self, messages: Sequence[Json], tools: Sequence[Json], reply: bool, moment: datetime) -> str:
        errors = []
        for turns, schemas in self._ways(messages, tools):
            try:
                return self._template.render(
                    messages=[_Message(turn) for turn in turns],
                    tools=schemas,
                    add_generation_prompt=reply,
                    strftime_now=moment.strftime,
                    # Without this, Llama 3.1 is told that it is July 2024.
                    date_string=moment.strftime("%d %b %Y"),
                )
            except (TemplateError, TypeError) as error:
                errors.append(error)
        raise InputError(
            f"The model's chat template refuses this conversation: {errors[0]}. Change the messages to suit it."
        ) from errors[0]

    def _ways(self, messages: Sequence[Json], tools: Sequence[Json]) -> Iterator[tuple[list[Json], list[Json] | None]]:
        if self.knows_tools:
            parsed = [_with_parsed_arguments(message) for message in messages]
            yield parsed, list(tools) or None
            # The turns before a parallel call then stay as they were, and so does their state.
            yield _one_call_a_turn(parsed), list(tools) or None
        plain = _tools_as_text(messages, tools)
        yield plain, None
        yield _without_system(plain), None


def _with_parsed_arguments(message: Json) -> Json:
    calls = [{**call, "function": _function(call)} for call in message.get("tool_calls", ())]
    return {**message, "tool_calls": calls} if calls else message


def _function(call: Json) -> Json:
    name = call["function"]["name"]
    return {"name": name, "arguments": call_of(name, call["function"]["arguments"]).arguments}


def _one_call_a_turn(messages: list[Json]) -> list[Json]:
    """Each parallel call moves to a turn of its own, just before its result."""
    answered = {message.get("tool_call_id") for message in messages}
    turns: list[Json] = []
    waiting: dict[str, Json] = {}
    for message in messages:
        calls = message.get("tool_calls", ())
        if len(calls) > 1 and all(call.get("id") and call["id"] in answered for call in calls):
            waiting |= {call["id"]: {**message, "content": "", "tool_calls": [call]} for call in calls}
            waiting[calls[0]["id"]] = {**message, "tool_calls": calls[:1]}
            continue
        if message.get("tool_call_id") in waiting:
            turns.append(waiting.pop(message["tool_call_id"]))
        turns.append(message)
    return turns


def _tools_as_text(messages: Sequence[Json], tools: Sequence[Json]) -> list[Json]:
    """For a template that would drop tools and tool calls without a word."""
    plain: list[Json] = []
    for index, message in enumerate(messages):
        if message["role"] == "tool":
            result = re.sub(r"<(?=/?tool_response>)", "< ", message["content"])
            earlier = [plain.pop()["content"]] if index and messages[index - 1]["role"] == "tool" else []
            plain.append({"role": "user", "content": "\n".join([*earlier, f"<tool_response>{result}</tool_response>"])})
        else:
            calls = [f"{OPENING}{_to_json(_function(call))}{CLOSING}" for call in message.get("tool_calls", ())]
            plain.append({"role": message["role"], "content": "\n".join(filter(None, [message["content"], *calls]))})
    if tools:
        system = [plain.pop(0)["content"]] if plain and plain[0]["role"] == "system" else []
        plain.insert(0, {"role": "system", "content": "\n\n".join([*system, _instructions(tools)])})
    return plain


def _instructions(tools: Sequence[Json]) -> str:
    """Small models follow the outline of each real call, where they would copy a general form word for word."""
    known = [each["function"] if isinstance(each.get("function"), Mapping) else each for each in tools]
    outlines = []
    for tool in known:
        parameters = tool.get("parameters")
        names = parameters.get("properties") or () if isinstance(parameters, Mapping) else ()
        arguments = ", ".join(f"{_to_json(name)}: ..." for name in names)
        outlines.append(f'{OPENING}{{"name": {_to_json(tool.get("name"))}, "arguments": {{{arguments}}}}}{CLOSING}')
    how = "To use a tool, reply with only a call, like this:"
    return "\n".join(["You can call these tools:", *map(_to_json, known), "", how, *outlines])


def _without_system(messages: list[Json]) -> list[Json]:
    if [each["role"] for each in messages[:2]] != ["system", "user"]:
        return messages
    return [{"role": "user", "content": f"{messages[0]['content']}\n\n{messages[1]['content']}"}, *messages[2:]]

"""Renders a conversation with a model's chat template, in the dialect of Jinja that transformers uses."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ..domain.errors import InputError, ModelError
from ..domain.messages import Json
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


class Template:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            special_tokens, raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form)
        )
        try:
            self._template = environment.from_string(source)
        except TemplateError as error:
            raise ModelError(f"The model's chat template does not parse: {error}. Correct it.") from error
        self.knows_tools = "tools" in source and "tool_calls" in source

    def render(self, messages: Sequence[Json], tools: Sequence[Json], reply: bool) -> str:
        """In the template's own way where it has one. Some refuse parallel calls, and some a system prompt."""
        plain = _tools_as_text(messages, tools)
        ways: list[tuple[list[Json], list[Json] | None]] = [(plain, None), (_without_system(plain), None)]
        if self.knows_tools:
            ways.insert(0, ([*map(_with_parsed_arguments, messages)], list(tools) or None))
        errors = []
        for each, schemas in ways:
            try:
                return self._template.render(messages=each, tools=schemas, add_generation_prompt=reply)
            except (TemplateError, TypeError) as error:
                errors.append(error)
        raise InputError(
            f"The model's chat template refuses this conversation: {errors[0]}. Change the messages to suit it."
        ) from errors[0]


def _with_parsed_arguments(message: Json) -> Json:
    calls = [{**call, "function": _function(call)} for call in message.get("tool_calls", ())]
    return {**message, "tool_calls": calls} if calls else message


def _function(call: Json) -> Json:
    name = call["function"]["name"]
    return {"name": name, "arguments": call_of(name, call["function"]["arguments"]).arguments}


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

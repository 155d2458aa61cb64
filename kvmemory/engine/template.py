"""Renders a conversation with a model's chat template, in the dialect of Jinja that transformers uses."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ..errors import InputError, ModelError

Json = Mapping[str, Any]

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
        self._knows_tools = "tools" in source and "tool_calls" in source

    def render(self, messages: Sequence[Json], tools: Sequence[Json], reply: bool) -> str:
        if not self._knows_tools:
            messages, tools = _tools_as_text(messages, tools), ()
        try:
            return self._template.render(
                messages=list(messages), tools=list(tools) or None, add_generation_prompt=reply
            )
        except (TemplateError, TypeError) as error:
            raise InputError(
                f"The model's chat template refuses this conversation: {error}. Change the messages to suit it."
            ) from error


def _tools_as_text(messages: Sequence[Json], tools: Sequence[Json]) -> list[Json]:
    """For a template that would drop tools and tool calls without a word."""
    plain: list[Json] = []
    for message in messages:
        calls = [f"<tool_call>{_to_json(call['function'])}</tool_call>" for call in message.get("tool_calls", ())]
        plain.append({"role": message["role"], "content": "\n".join(filter(None, [message["content"], *calls]))})
    if tools:
        system = [plain.pop(0)["content"]] if plain[0]["role"] == "system" else []
        plain.insert(0, {"role": "system", "content": "\n".join([*system, "Tools:", *map(_to_json, tools)])})
    return plain

"""Chat templates with the traits of published ones, and a tiny model for each."""

from ggufs import BYTES, tiny_gguf
from support import CONTROLS

from kvmemory import load_engine

MARKERS = ["<|python_tag|>", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]"]
ORDINARY = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
# As in Gemma 4's GGUFs, these are ordinary tokens.
GEMMA = ["<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", '<|"|>', "<|channel>", "<channel|>"]
TOKENS = CONTROLS + BYTES + MARKERS + ORDINARY

_TOOLS = "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>{% endif %}"
_CALLS = "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
_ASKED = "(messages | selectattr('role', 'eq', 'user') | list)[-1]"
_SINGLE = "{% if m.tool_calls and m.tool_calls | length > 1 %}{{ raise_exception('One call a turn') }}{% endif %}"


def _template(start=_TOOLS, before="", inside="", reply=""):
    return (
        f"{start}{{% for m in messages %}}{before}<|im_start|>{{{{ m.role }}}}\n{inside}{{{{ m.content }}}}{_CALLS}"
        f"<|im_end|>{{% endfor %}}{{% if add_generation_prompt %}}<|im_start|>assistant\n{reply}{{% endif %}}"
    )


_EMPTY_THOUGHT = "{% if m.role == 'assistant' and loop.last %}<think>\n\n</think>\n\n{% endif %}"
# Results stand in the turn of their calls, and what was said before the calls comes after them.
_RESULTS_IN_TURN = _TOOLS + (
    "{% for m in messages %}{% if m.role == 'tool' %}<|tool_response>{{ m.content }}<tool_response|>"
    "{% if loop.previtem.content %}{{ loop.previtem.content }}<|im_end|>{% endif %}{% else %}"
    "{% if loop.first or loop.previtem.role != 'tool' %}<|im_start|>{{ m.role }}\n{% endif %}"
    "{% for call in m.tool_calls %}<|tool_call>call:{{ call.function.name }}{}<tool_call|>"
    "{% else %}{{ m.content }}<|im_end|>{% endfor %}{{ '<|tool_response>' if m.tool_calls and loop.last }}{% endif %}"
    "{% endfor %}{% if add_generation_prompt and messages[-1].role != 'tool' %}"
    "<|im_start|>assistant\n<|channel>thought\n<channel|>{% endif %}"
)
TEMPLATES = {
    "results in the turn": _RESULTS_IN_TURN,
    "steady": _template(),
    "thinks in the last turn": _template(inside=_EMPTY_THOUGHT),
    "opens the thought": _template(inside=_EMPTY_THOUGHT, reply="<think>\n"),
    "tools in the first task": _template("", inside="{% if m is sameas messages[1] %}{{ tools | tojson }}{% endif %}"),
    "tools before the last task": _template("", f"{{% if m == {_ASKED} %}}{_TOOLS}{{% endif %}}"),
    "one call a turn": _template(inside=_SINGLE),
    "date first": _template("Today is {{ strftime_now('%d %b %Y') }}." + _TOOLS),
    "a fixed date unless told": _template("Today is {{ date_string | default('26 Jul 2024') }}." + _TOOLS),
    "date in the last task": _template(inside="{% if loop.last %}{{ strftime_now('%Y-%m-%d') }}: {% endif %}"),
    "time first": _template("It is {{ strftime_now('%H:%M:%S') }}." + _TOOLS),
    "task first": _template(f"Your task: {{{{ {_ASKED}.content }}}}" + _TOOLS),
}


def engine_with(template, folder):
    tokens = TOKENS + GEMMA if "<|channel>" in template else TOKENS
    model = tiny_gguf(hidden=16, intermediate=16, layers=1, heads=1, groups=1, head_size=16, tokens=tokens)
    types = [3 if token in CONTROLS + MARKERS else 4 if token in ORDINARY + GEMMA else 1 for token in tokens]
    metadata = {"tokenizer.chat_template": template, "tokenizer.ggml.token_type": types, "llama.context_length": 8192}
    return load_engine(model.save(folder / "model.gguf", metadata=metadata), threads=1)

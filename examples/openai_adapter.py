"""An adapter of your own: a plain OpenAI tool loop with the memory in it. docs/adapters.md explains it.

python examples/openai_adapter.py MODEL [BASE_URL]    (the client reads OPENAI_API_KEY)
"""

import json
import sys

from openai import OpenAI

from kvmemory import Memory, Why, pure
from kvmemory.loop import Call, CallerModel, Conversation, Reply, Settings, Tool, error_text


class ToolLoop:
    def __init__(self, memory, client, model, functions, max_steps=10):
        self.runtime = memory.runtime
        self.client = client
        self.model = model
        self.functions = {function.__name__: function for function in functions}
        self.tools = [Tool.of(function) for function in functions]
        self.max_steps = max_steps

    def run(self, task, **choices):
        settings = self.runtime.settings(Settings(), choices)
        messages = [{"role": "user", "content": task}]
        run = self.runtime.begin(Conversation(messages=messages, tools=self.tools), settings, CallerModel(self.ask))
        outcomes = {}
        for _ in range(self.max_steps):
            result = run.step(messages, outcomes).finish()  # It replays, or asks, verifies, retries and deposits.
            if not result.tool_calls:
                return result
            messages.append({"role": "assistant", "content": result.text, "tool_calls": result.tool_calls})
            outcomes = {}
            for call in result.tool_calls:
                try:
                    with run.tool_call() as outcomes[call["id"]]:  # It hears the tool's reports, and its errors.
                        text = str(self.functions[call["function"]["name"]](**call["function"]["arguments"]))
                except Exception as error:
                    text = error_text(error)
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
        run.conclude(result.text, messages, Why.STEP_LIMIT(limit=self.max_steps))
        return run.settle()

    def ask(self, ask):
        """One call of the model. The messages now hold any example and any feedback."""
        options = {"tools": ask.request.tools} if self.tools else {}
        messages = [for_openai(message) for message in ask.as_text()]
        completion = self.client.chat.completions.create(model=self.model, messages=messages, **options)
        said, usage = completion.choices[0].message, completion.usage
        return Reply.of(
            ask,
            said.content or "",
            [Call.of(call.function.name, call.function.arguments, call.id) for call in said.tool_calls or ()],
            facts=[completion],  # So that a reply that was cut off is never stored.
            prompt_tokens=usage.prompt_tokens if usage else 0,
            generated_tokens=usage.completion_tokens if usage else 0,
        )


def for_openai(message):
    """kvmemory holds a call's arguments as a dict, and OpenAI wants them as JSON text."""
    calls = [
        {**call, "function": {**call["function"], "arguments": json.dumps(call["function"]["arguments"])}}
        for call in message.get("tool_calls", ())
    ]
    return {**message, "tool_calls": calls} if calls else message


@pure
def multiply(a: int, b: int) -> int:
    """Multiplies two numbers."""
    return a * b


if __name__ == "__main__":
    model, base_url, *_ = *(sys.argv[1:] or sys.exit(__doc__)), None
    with Memory("agent-memory") as memory:
        loop = ToolLoop(memory, OpenAI(base_url=base_url), model, [multiply])
        for _ in range(2):
            result = loop.run("What is 17 * 23?", verifier=lambda task, answer: "391" in answer)
            print(result.route, result.verdict.status, result.text)

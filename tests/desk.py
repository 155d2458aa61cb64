"""An agent on the runtime, whose model follows a script, for teaching a memory plans and seeing what it then does."""

import json
from dataclasses import dataclass, field

from kvmemory import Memory, Result
from kvmemory.loop import Call, CallerModel, Conversation, Reply, Settings, Toolbox, Work

BY_MODEL = "The model's own answer."
PAID = {"prompt_tokens": 1000, "generated_tokens": 100, "model": "gpt-4o"}


def accept(task, solution):
    return True


def call(tool, /, **arguments):
    return tool, arguments


@dataclass
class Done:
    result: Result
    # Those that the memory proposed, by turn.
    turns: list = field(default_factory=list)
    asks: list = field(default_factory=list)

    @property
    def planned(self):
        return [made for turn in self.turns for made in turn]

    @property
    def codes(self):
        return {cause.code.value for cause in self.result.causes}


class Desk:
    def __init__(self, store, *tools, system=None, **options):
        self.store = store
        self.memory = Memory(store, **{"families": "always", "plan_writes": True, **options})
        self.toolbox, self.system = Toolbox(list(tools)), system

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.memory.close()

    def teach(self, task, *script, verifier=accept, **choices):
        """Each reply is a call, a list of calls, or the answer. No plan takes part."""
        teacher = Memory(self.store, namespace=self.memory.namespace, families="off")
        with teacher:
            done = self._run(teacher, task, script, {"verifier": verifier, "examples": 1, **choices})
        assert done.result.entry_id, done.result.reason
        return done.result

    def ask(self, task, *script, **choices):
        return self._run(self.memory, task, script, choices)

    def _run(self, memory, task, script, choices):
        done, replies = Done(None), list(script)

        def speak(ask):
            done.asks.append(ask)
            reply = replies.pop(0) if replies else BY_MODEL
            reply = reply(ask) if callable(reply) else reply
            if isinstance(reply, str):
                return Reply.of(ask, reply, **PAID)
            made = reply if isinstance(reply, list) else [reply]
            calls = [Call.of(*one, f"m{len(done.asks)}-{at}") for at, one in enumerate(made)]
            return Reply.of(ask, "", calls, **PAID)

        def work():
            conversation = Conversation.of_task(task, self.system, self.toolbox.tools)
            run = memory.runtime.begin(conversation, Settings(**choices), CallerModel(speak))
            messages, outcomes = list(conversation.turns), {}
            while (result := (yield from run.step(messages, outcomes))).tool_calls:
                messages.append({"role": "assistant", "content": "", "tool_calls": result.tool_calls})
                calls = [Call.of(*one["function"].values(), one["id"]) for one in result.tool_calls]
                if not done.asks:
                    done.turns.append([(one.name, json.loads(json.dumps(one.arguments))) for one in calls])
                for one in calls:
                    text, outcomes[one.id] = yield from self.toolbox.call(one, run.tool_call)
                    messages.append({"role": "tool", "tool_call_id": one.id, "content": text})
            return result

        done.result = Work(work()).finish()
        return done

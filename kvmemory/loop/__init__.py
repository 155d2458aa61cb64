"""One episode: recall, attempts, tool steps, verdict and deposit.

The names below, with those of `kvmemory` itself, are all that an adapter needs. Start at `Runtime`.
"""

from ..domain import inputs
from ..domain.json_values import as_json, fingerprint
from ..domain.messages import PROVIDER_FIELDS, Json
from ..domain.request import Task
from ..domain.results import AnswerStep, ToolStep
from ..domain.settings import Choices, Settings
from ..models.caller import CallerModel
from ..models.model_settings import ModelSettings
from ..models.protocol import Ask, Reply
from ..text.normalising import repaired
from ..text.tool_calls import Call
from ..tools.outcome import Outcome
from ..tools.scopes import Inherited, is_nested, per_call, watch_tools
from ..tools.tool import Tool
from ..tools.toolbox import Toolbox, error_text
from ..util.work import Steps, Wait, Work, to_thread
from .chat_turns import Turn
from .conversation import Conversation
from .retrieval import Found
from .run import Run
from .runtime import Runtime

__all__ = [
    "PROVIDER_FIELDS",
    "AnswerStep",
    "Ask",
    "Call",
    "CallerModel",
    "Choices",
    "Conversation",
    "Found",
    "Inherited",
    "Json",
    "ModelSettings",
    "Outcome",
    "Reply",
    "Run",
    "Runtime",
    "Settings",
    "Steps",
    "Task",
    "Tool",
    "ToolStep",
    "Toolbox",
    "Turn",
    "Wait",
    "Work",
    "as_json",
    "error_text",
    "fingerprint",
    "inputs",
    "is_nested",
    "per_call",
    "repaired",
    "to_thread",
    "watch_tools",
]

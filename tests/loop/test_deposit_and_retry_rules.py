"""What may be deposited, replayed or retried, from an episode's steps alone."""

import json

import pytest

from kvmemory import Verdict, Why
from kvmemory.domain.request import Request
from kvmemory.domain.results import ToolStep
from kvmemory.domain.settings import Settings
from kvmemory.loop.deposit_and_retry_rules import decide, may_keep
from kvmemory.loop.episode import Episode
from kvmemory.loop.steps import Answer, Barred, Bypassed, Retry, ToolResult, Unsafe
from kvmemory.models.protocol import Origin
from kvmemory.tools.reports import Reading

SETTINGS = Settings(verifier=lambda task, answer: True, attempts=2)
RETRY = Retry(correction=None)


def answer(status="pass", **facts):
    usual = {"flaw": None, "needs_form": False, "is_task_changed": False, "example_tools": ()}
    verdict = status and Verdict(status)
    return Answer(text="4", solution="4", verdict=verdict, origin=Origin(), by_model=True, **usual | facts)


def tool(effect, stamps=None, ran=True, **reading):
    step = ToolStep("t", {}, "4", not ran, stamps or {})
    return ToolResult(
        id="a", turn=0, step=step, ran=ran, effect=effect, reading=Reading(stamps=stamps or {}, **reading)
    )


def episode(*steps):
    return Episode(request=Request.of("default", "2 + 2?", None, None, None), steps=list(steps))


@pytest.mark.parametrize(
    ("steps", "no_deposit", "no_replay", "retry"),
    [
        ([answer()], None, None, False),
        ([answer("fail")], "not_passed", None, True),
        ([answer("undecided")], "not_passed", None, True),
        ([answer("fail"), RETRY, answer("fail")], "not_passed", None, False),
        ([answer(None)], "no_verifier", None, False),
        ([answer(None, flaw=Why.CUT_OFF())], "no_verifier", None, False),
        ([answer(None, flaw=Why.CUT_OFF(), needs_form=True)], "no_verifier", None, True),
        ([tool("pure"), tool("read_only", {"k": "1"}), answer()], None, None, False),
        ([tool("read_only"), answer("fail")], "not_passed", "no_stamps", True),
        ([tool(None), answer()], None, "undeclared_tool", False),
        ([tool(None), answer("fail")], "not_passed", "undeclared_tool", False),
        ([tool(None, ran=False), answer("fail")], "not_passed", None, True),
        ([tool("pure", unrepeatable=Why.PROGRAM_READS_FILES()), answer()], None, "unrepeatable_tool", False),
        ([tool("read_only", {"k": "1"}), tool("read_only", {"k": "2"}), answer()], "two_versions", None, False),
        ([Unsafe(cause=Why.PROVIDER_TOOL(tool="search")), answer("fail")], "not_passed", "provider_tool", False),
        ([Barred(cause=Why.CALL_LOST()), Barred(cause=Why.NOT_KEPT()), answer()], "not_kept", None, False),
        ([Bypassed(cause=Why.STORE_UNAVAILABLE(error="down")), answer()], "no_memory", None, False),
        ([answer(is_task_changed=True)], "task_changed", None, False),
        ([answer("fail", example_tools=("t",)), RETRY, answer()], "echo", None, False),
        ([tool("pure"), answer(example_tools=("t",))], None, None, False),
    ],
)
def test_the_steps_decide_and_do_so_after_a_checkpoint_too(steps, no_deposit, no_replay, retry):
    decision = decide(episode(*steps), SETTINGS)
    codes = [cause and cause.code for cause in (decision.no_deposit, decision.no_replay)]
    assert (*codes, decision.retry) == (no_deposit, no_replay, retry)
    saved = json.loads(json.dumps(episode(*steps).saved(0)))
    assert decide(Episode.read(saved, ()), SETTINGS) == decision


def test_only_a_result_that_must_not_be_kept_bars_later_turns():
    assert may_keep(episode(Barred(cause=Why.CALL_LOST()), tool("pure")))
    assert not may_keep(episode(tool("pure", barred=Why.NOT_KEPT())))
    assert not may_keep(episode(Barred(cause=Why.NOT_KEPT())))

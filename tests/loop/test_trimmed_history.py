from desk import Desk, accept, call
from support import turns

from kvmemory import Memory, read_only, report
from kvmemory.loop import CallerModel, Conversation, Reply, Settings


def test_a_follow_up_of_an_unkept_result_is_not_stored_when_its_step_drops_the_history(tmp_path):
    @read_only
    def balance():
        report(keep=False)
        return "12"

    Desk(tmp_path, balance).ask("My balance?", call("balance"), "It is 12.")
    history = turns("My balance?", "It is 12.", "And doubled?")
    with Memory(tmp_path) as memory:
        model = CallerModel(lambda ask: Reply.of(ask, "24"))
        run = memory.runtime.begin(Conversation.of_task(history, None, ()), Settings(verifier=accept), model)
        result = run.step(history[-1:]).finish()
        assert (result.text, result.entry_id) == ("24", None)
        assert "not_kept" in [cause.code.value for cause in result.causes]
        assert not run.keep

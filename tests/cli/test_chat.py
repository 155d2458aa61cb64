import os

from endpoint import completion
from support import isolating, turns
from ways import call


def hosted(endpoint):
    return "--model", "far-away", "--base-url", endpoint.url


def test_a_chat_keeps_its_history_until_it_starts_again(run, endpoint):
    endpoint.replies = [completion("391"), completion("It is 391.")]
    typed = "\ufeff17 * 23?\r\n\r\nSure?\r\n/new\r\n17 * 23?\r\n/quit\r\nUnread.".encode()
    results = run("chat", *hosted(endpoint), "--expected", "391", "--json", stdin=typed)
    assert [each["route"] for each in results] == ["cold", "cold", "replay"]
    assert endpoint.requests[1]["messages"] == turns("17 * 23?", "391", "Sure?")
    assert run("solve", "17 * 23?", *hosted(endpoint), "--json")["route"] == "replay"


def test_a_chat_outlives_an_error_and_marks_what_is_unverified(run, endpoint):
    endpoint.replies = [(400, {"error": "too long"}), completion("Hello.")]
    shown = run("chat", *hosted(endpoint), stdin=b"First\nSecond\n", status=2)
    assert shown.startswith("Hello.\n") and "too long" in shown and "[cold, unverified]" in shown
    assert endpoint.requests[1]["messages"] == turns("Second")


@isolating
def test_a_chat_runs_python_when_it_may(run, endpoint):
    endpoint.replies = [completion(call("python", code="print(6 * 7)")), completion("42")]
    environment = os.environ | {"KVMEMORY_MODEL": "far-away", "KVMEMORY_BASE_URL": endpoint.url}
    assert "print(6 * 7)'}: 42]" in run("chat", "--python", stdin=b"6 * 7?", env=environment)

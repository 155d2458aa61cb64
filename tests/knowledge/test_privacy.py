"""One user's text does not reach another."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kvmemory.adapters import per_call
from support import accept
from ways import AGENTS, Script, ask, call

from kvmemory import Memory
from kvmemory.text.sensitive import secret_in

SECRETS = [
    "4111 1111 1111 1111",
    "4111-1111-1111-1111 12/29",
    "card:378282246310005.",
    "5555555555554444 123",
    "DE89 3704 0044 0532 0130 00",
    "SSN 123-45-6789",
    "sk-" + "proj-Ab3" * 5,
    "ghp_" + "aB3" * 12,
    "AKIA" + "ABCD2345" * 2,
    "-----BEGIN RSA " + "PRIVATE KEY-----",
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln",
    "postgresql://ann:hunter@db/shop",
    "Authorization: Bearer abcdef123456abcdef",
    "my password is swordfish",
    "log in with password hunter2",
    '{"api_key": "abcdef"}',
    "DB_PASSWORD=swordfish",
    "my PIN is 4821",
    "42,4111111111111111,12/27",
    "2026-12-29 4111  1111\u20131111\n1111",
    "\uff14111111111111111",
    "DE89370400440532013000 EUR 50",
    '{"password":"hunter2X","roles":["a"]}',
    "**Password:** Tr0ub(dor&3",
    "DB_PASS=swordfish",
    "curl -u ann:s3cr3t99",
]
HARMLESS = [
    "4111 1111 1111 1112",
    "0.4111111111111111",
    "order 1234567890123452",
    "How do I reset my password?",
    "My password is wrong.",
    "def check(password: str) -> bool:",
    "token = next(words)",
    'password = os.environ["PASSWORD"]',
    "api_key: <YOUR_KEY>",
    "The secret is to practise.",
    "a task-management-application-for-teams",
    "https://example.com:8080/a@b",
]


def test_secrets_are_told_from_talk_of_them():
    assert [text for text in SECRETS if not secret_in(f"Please use {text} today.")] == []
    assert [text for text in HARMLESS if secret_in(text)] == []


@given(st.text(), st.sampled_from(SECRETS), st.text())
def test_a_secret_is_found_in_any_text_at_any_depth(before, secret, after):
    assert secret_in([{"arguments": {"text": f"{before} - {secret} - {after}"}}])


def test_an_entry_with_a_secret_replays_and_is_no_example(memory):
    for card, examples in ("4111 1111 1111 1111", 0), ("4111 1111 1111 1112", 1):
        memory.deposit(task := f"Refund the card {card}.", "Done.", verifier=accept)
        assert memory.recall(task).answer == "Done."
        assert len(memory.recall("Refund the card 1 2 3 4.").examples) == examples
    memory.deposit("Where is shop 1?", "At postgresql://ann:hunter@db/shop.", verifier=accept)
    assert memory.recall("Where is shop 2?").examples == []


@pytest.mark.parametrize("way", AGENTS)
def test_a_memory_inside_a_tenants_tool_is_in_that_namespace(way, store, roomy):
    def note() -> str:
        """Remembers the balance."""
        memory.deposit("My balance?", "5", verifier=accept)
        memory.add_document("statement", "Five euros.")
        memory.set_version("rates", "v2")
        return memory.using("default").recall("Opening hours?").answer

    with Memory(store, script := Script(roomy, call("note"), "Done.")) as memory:
        memory.deposit("Opening hours?", "Nine to five", verifier=accept)
        memory.deposit("Rate?", "3%", verifier=accept, depends_on={"rates": "v1"})
        ask(way, memory, "Note it.", tools=[note], namespace="ann")
        assert "Nine to five" in script.asked[-1]
        assert (memory.recall("My balance?").answer, memory.recall("Rate?").answer, memory.documents()) == (
            None,
            None,
            [],
        )
        assert (memory.using("ann").recall("My balance?").answer, len(memory.using("ann").documents())) == ("5", 1)


def test_so_is_one_inside_a_verifier_or_per_call(memory):
    def noting(task, solution):
        return bool(memory.deposit("Checked?", solution, verifier=accept))

    memory.using("ann").deposit("Balance?", "5", verifier=noting)
    with per_call(namespace="bob"):
        memory.deposit("Balance?", "7", verifier=accept)
    assert memory.namespaces() == ["ann", "bob"]

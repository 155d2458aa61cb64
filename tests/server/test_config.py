"""The config file, its keys and its verifier, and the command that serves."""

import hashlib
import json
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from provider import PATHS, Say
from support import ROOT, accept

from kvmemory import InputError, Memory
from kvmemory.server.config import read_config
from kvmemory.server.keys import Keys
from kvmemory.server.running import listen
from kvmemory.server.verifier import load_verifier

KEY, OTHER = "a-key-that-is-long-enough", "another-key-that-is-long-enough"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "server.toml").write_bytes(text.encode())
        config = read_config(tmp_path / "server.toml")
        return Keys(config.keys, "default", KEY), load_verifier(config.verifier)

    return read


def key(name="a", namespace="team", source=f'key = "{OTHER}"'):
    return f'[keys.{name}]\n{source}\nnamespace = "{namespace}"\n'


def test_a_key_is_given_in_three_ways_and_may_only_ask_by_default(read, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", OTHER + "\n")
    for source in f'key = "{OTHER}"', 'env = "TEAM_KEY"', f'sha256 = "{hashlib.sha256(OTHER.encode()).hexdigest()}"':
        keys, _ = read("\ufeff" + key(source=source).replace("\n", "\r\n"))
        assert (keys.find(OTHER).namespace, keys.find(OTHER).rights) == ("team", {"ask"})
        assert "speak_for_others" in keys.find(KEY).rights and not keys.find(KEY[:-1]) and not keys.made


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[keys", "not TOML"),
        ("a = " + "[" * 5000, "not TOML"),
        ("[tool]", "tool is not a known name"),
        (key() + 'rights = ["root"]', "keys.a.rights.0"),
        (key() + 'env = "X"', "exactly one"),
        (key(source='key = "short"'), "16 or more"),
        (key(source=f'env = "{OTHER}"'), "is not set"),
        (key(source=f'sha256 = "{OTHER}"'), "keys.a.sha256"),
        (key() + key("b"), "are the same"),
        (key(namespace=" "), "namespace is empty"),
        (key("operator"), "KVMEMORY_SERVER_KEY"),
        (key(namespace="default/team"), "lies beneath"),
        ('[tools]\npure = ["f"]\nread_only = ["f"]', "'f' is both"),
        ('[limits]\nqueue = "5"', "limits.queue"),
        ('[requests]\nupstream_state = ["files"]', "'files', which is none of .*file_id"),
        ('[verifier]\nname = "nothing"', "No verifier is registered"),
        ('[verifier]\nname = "schema"', "verifier.settings"),
        ('[verifier]\nname = "no_such_module:check"', "cannot be imported"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_refused_with_its_cause_and_without_its_keys(read, text, said):
    with pytest.raises(InputError, match=said) as raised:
        read(text)
    assert OTHER not in str(raised.value)


def test_a_verifier_is_registered_or_imported(read):
    _, registered = read('[verifier]\nname = "answer-key"\nsettings = { expected = "7" }')
    _, imported = read('[verifier]\nname = "operator:eq"')
    assert registered("Which?", "7") and not registered("Which?", "8") and imported("a", "a")


def test_a_taken_port_is_named_and_a_connection_sends_without_delay():
    with listen("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        with pytest.raises(InputError, match="another --port"):
            listen(*listener.getsockname())
        with listener.accept()[0] as accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_the_manuals_file_is_read(tmp_path):
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "server.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "server.toml").write_text(text, "utf-8")
    assert read_config(tmp_path / "server.toml").keys


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
def test_the_command_prints_a_key_and_finishes_what_is_in_flight_on_sigterm(store, upstream):
    flags = "--store", store, "--model", "far-away", "--base-url", upstream.url, "--port", "0", "--json"
    command = [sys.executable, "-m", "kvmemory", "serve", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            url, made = json.loads(process.stdout.readline()).values()
            assert url.startswith("http://127.0.0.1:")
            upstream.replies += [say := Say("391", held=threading.Event())]
            body = {"messages": [{"role": "user", "content": "17 * 23?"}], "kvmemory": {"expected": 391}}
            with httpx.Client(base_url=url, timeout=60, verify=False) as http, ThreadPoolExecutor(1) as thread:
                reply = thread.submit(http.post, PATHS["openai"], json=body, headers={"x-api-key": made})
                assert say.arrived.wait(60)
                process.send_signal(signal.SIGTERM)
                with pytest.raises(httpx.TransportError):
                    while not say.hung_up.wait(0.05):
                        http.get("/kvmemory/health")
                say.held.set()
                assert reply.result().headers["x-kvmemory-verdict"] == "pass"
            assert (process.wait(60), process.stdout.read()) == (0, "")
        finally:
            process.kill()
    with Memory(store) as memory:
        assert memory.solve("17 * 23?").route == "replay" and memory.stats().routes["cold"].calls == 1


def test_paced_counts_are_put_off_and_none_is_lost(memory, store):
    memory.deposit("17 * 23?", "391", verifier=accept)
    memory.resources.store.counters.pace()
    for _ in range(50):
        memory.solve("17 * 23?")
    with Memory(store) as other:
        assert other.stats().routes["replay"].calls < 50
        memory.close()
        assert other.stats().routes["replay"].calls == 50

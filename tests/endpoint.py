"""OpenAI-compatible servers on loopback: one that follows a script, and `transformers serve`."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

from loopback import QuietHandler, serving


def completion(content, finish="stop", **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content, **message}}
    usage = {"prompt_tokens": 30, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 10}}
    return 200, {"id": "1", "object": "chat.completion", "choices": [choice], "usage": usage}


def refusal(message, status=400):
    return status, {"error": {"message": message}}


@contextmanager
def scripted():
    """`replies` are statuses with bodies. With None, the server says nothing until it is shut down."""
    closing = threading.Event()

    class Handler(QuietHandler):
        def do_POST(self):
            server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            server.keys.append(self.headers["Authorization"])
            server.headers.append(str(self.headers))
            if (reply := server.replies.pop(0)) is None:
                closing.wait()
                return
            body = reply[1].encode() if isinstance(reply[1], str) else json.dumps(reply[1]).encode()
            self.send_response(reply[0])
            for name, value in (
                ("Content-Type", "application/json"),
                ("Content-Length", len(body)),
                ("retry-after-ms", 1),
            ):
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    with serving(Handler) as server:
        server.keys, server.headers = [], []
        try:
            yield server
        finally:
            closing.set()


@contextmanager
def transformers_serve(model, log):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", model, *flags]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + 240
            while not _listens(port):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

"""One end of the line between the two processes. They take turns: a request is answered, or met by a request."""

from __future__ import annotations

import json
import math
import sys
from _thread import RLock

from .codec import Codec
from .effects import repeat
from .proxies import SPECIALS, Proxies

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_CONSTANTS = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


class Peer:
    def __init__(self, *, is_tests: bool) -> None:
        line = sys.modules["_kvmemory_line"]
        self._incoming, self._outgoing = line.incoming, line.outgoing
        self._turn = RLock()
        self.effects: list[list[Any]] = []
        self._loop: Any = None
        self.codec = Codec(Proxies(self.ask, self.operate), is_tests)

    def ask(self, *request: Any) -> Any:
        with self._turn:
            self._send("request", request)
            tag, value = self._receive()
            while tag == "request":
                self.answer(value)
                tag, value = self._receive()
        if tag == "error":
            self.raised(value)
        return value

    def serve(self) -> NoReturn:
        while True:
            self.answer(self._receive()[1])

    def answer(self, request: tuple[Any, ...]) -> None:
        try:
            reply = "value", self.carry_out(*request)
        except BaseException as error:
            reply = "error", error
        with self._turn:
            self._send(*reply)

    def carry_out(self, action: str, target: Any, *rest: Any) -> Any:
        if action == "call":
            return target(*rest[0], **dict(rest[1]))
        if action == "special" and rest[0] in SPECIALS:
            if (method := getattr(type(target), rest[0], None)) is None:
                raise TypeError(f"{type(target).__name__!r} object does not support {rest[0]}")
            return method(target, *rest[1:])
        if action == "await":
            self._loop = self._loop or __import__("asyncio").new_event_loop()
            return self._loop.run_until_complete(target)
        if action == "deepcopy":
            return __import__("copy").deepcopy(target)
        change: Any = {"get": getattr, "set": setattr, "delete": delattr}[action]
        return change(target, *rest)

    def operate(self, proxy: Any, name: str, *arguments: Any) -> Any:
        return self.ask("special", proxy, name, *arguments)

    def raised(self, error: BaseException) -> NoReturn:
        raise error

    def broken(self, error: Exception) -> NoReturn:
        """The other side has ended, or something cannot cross."""
        raise NotImplementedError

    def _send(self, tag: str, value: object) -> None:
        try:
            effects = self.effects.copy()
            del self.effects[: len(effects)]
            message = self.codec.pack(value) | {"tag": tag, "effects": effects}
            line = json.dumps(message, ensure_ascii=False, separators=(",", ":")) + "\n"
            self._outgoing.write(line.encode(errors="surrogatepass"))
            self._outgoing.flush()
        except Exception as error:
            self.broken(error)

    def _receive(self) -> tuple[str, Any]:
        try:
            if not (line := self._incoming.readline()):
                raise EOFError
            message = json.loads(line.decode(errors="surrogatepass"), parse_constant=_CONSTANTS.get)
            if "gave up" in message:
                raise MemoryError if message["gave up"] == "MemoryError" else RecursionError
            received, effects = (message["tag"], self.codec.unpack(message)), message["effects"]
        except Exception as error:
            self.broken(error)
        repeat(effects)  # The tests may have made a warning an error.
        return received

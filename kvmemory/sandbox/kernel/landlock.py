"""The files that a job may use, as a Landlock ruleset. What an older Landlock cannot guard, `seccomp.py` closes."""

import ctypes
import os
import stat
import struct
import sys
from collections.abc import Iterable
from functools import cache

# The versions that first guard truncation, and keep signals inside a sandbox.
GUARDS_TRUNCATION, GUARDS_SIGNALS = 3, 6

_CREATE_RULESET, _ADD_RULE = 444, 445
_ASK_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER = 1, 2, 4, 8
_MAKE_CHARACTER_DEVICE, _MAKE_BLOCK_DEVICE, _TRUNCATE, _CONTROL_DEVICE = 1 << 6, 1 << 11, 1 << 14, 1 << 15
_READING = _EXECUTE | _READ_FILE | _READ_FOLDER
_WRITING = ~(_MAKE_CHARACTER_DEVICE | _MAKE_BLOCK_DEVICE | _CONTROL_DEVICE)
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
# How many rights over files each version knows. Later ones know at least 16.
_RIGHTS = {1: 13, 2: 14, 3: 15, 4: 15}
_SIGNALS_AND_ABSTRACT_SOCKETS = 3
_O_PATH = 0o10000000


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _call(number: int, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = _libc().syscall(ctypes.c_long(number), *words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@cache
def version() -> int:
    """0 where Landlock is missing, switched off or blocked."""
    try:
        return _call(_CREATE_RULESET, 0, 0, _ASK_VERSION) if sys.platform == "linux" else 0
    except OSError:
        return 0


def ruleset(readable: Iterable[str], writable: Iterable[str]) -> int:
    """A descriptor, for the job to restrict itself with."""
    known = (1 << _RIGHTS.get(version(), 16)) - 1
    guarded = struct.pack("Q", known)
    if version() >= GUARDS_SIGNALS:
        guarded += struct.pack("2Q", 0, _SIGNALS_AND_ABSTRACT_SOCKETS)
    rules = _call(_CREATE_RULESET, guarded, len(guarded), 0)
    try:
        for path in readable:
            _grant(rules, path, _READING)
        for path in writable:
            _grant(rules, path, _WRITING & known)
    except OSError:
        os.close(rules)
        raise
    return rules


def _grant(rules: int, path: str, rights: int) -> None:
    place = os.open(path, _O_PATH)
    try:
        if not stat.S_ISDIR(os.fstat(place).st_mode):
            rights &= _OF_FILES
        _call(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", rights, place), 0)
    finally:
        os.close(place)

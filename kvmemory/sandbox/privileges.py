"""What a supervisor asks of Linux for itself, before it starts anything."""

import ctypes
import os

_SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 36, 38
_CAPABILITY_VERSION = 0x20080522
_READ_SEARCH = 1 << 2

_libc = ctypes.CDLL(None, use_errno=True)


def _require(status: int) -> None:
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _switch_on(option: int) -> None:
    _require(_libc.prctl(option, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def adopt_orphans() -> None:
    _switch_on(_SET_CHILD_SUBREAPER)


def give_up_capabilities() -> None:
    """For this thread and all that it starts. Root could otherwise raise its limits, or make a device file for a disk.

    Root still reads what Landlock grants, whoever owns it: the interpreter may be in another user's home.
    """
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    _require(_libc.capget(header, sets))
    kept = sets[0] & _READ_SEARCH
    _require(_libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept, 0, 0, 0, 0)))
    _switch_on(_SET_NO_NEW_PRIVS)

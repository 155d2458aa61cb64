"""The filter on a job's system calls. Each is allowed, refused, or referred to `mediator.py`.

Landlock guards the contents of files, but not their modes, owners or times, nor sockets or other processes' limits.

No library serves here. sandlock needs `pidfd_getfd`, which Docker's default profile refuses, and libseccomp's bindings
need a system package.
"""

import errno
import struct

from . import landlock
from .system_calls import ARCHITECTURE, NUMBERS

Program = list[tuple[int, int, int, int]]

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW: Program = [(_RETURN, 0, 0, 0x7FFF0000)]
_REFER: Program = [(_RETURN, 0, 0, 0x7FC00000)]

# Calls that need a capability are not listed, since a job has none and cannot make a namespace.
_REFUSED = """
    chown fchown fchownat lchown utime utimes futimesat quotactl name_to_handle_at open_by_handle_at
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr inotify_add_watch fanotify_init
    ptrace process_vm_readv process_vm_writev kcmp migrate_pages move_pages
    setpriority ioprio_set sched_setscheduler sched_setparam sched_setattr
    shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink
    add_key request_key keyctl syslog memfd_create unshare setns bpf perf_event_open userfaultfd
    personality modify_ldt uselib
"""
SIGNALLING = "kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"

# From here on, every processor has the same numbers. A job sees these calls as missing, and so all future ones, except
# for pidfd_open, close_range, faccessat2, epoll_pwait2, Landlock's three and futex_waitv.
_FIRST_RECENT = 424
_RECENT_ALLOWED = 434, 436, 439, 441, 444, 445, 446, 449

_CLONE_THREAD, _CLONE_PARENT, _CLONE_NAMESPACES = 0x10000, 0x8000, 0x7E020000
_ACCESS_MODE, _NEITHER_READ_NOR_WRITE, _O_TRUNC = 3, 3, 0o1000
_SOCKET_TYPE, _STREAM, _SEQUENCED_PACKETS, _AF_UNIX = 0xF, 1, 5, 1
_SIGCHLD = 17
# F_SETOWN and F_SETOWN_EX aim signals at another process. F_SETLEASE would hold up others who open a file.
_REFUSED_FCNTLS = 8, 15, 1024
# FIONREAD, FIONBIO, FIONCLEX and FIOCLEX. A job has no terminal, and others can change a file that it may only read.
_ALLOWED_IOCTLS = 0x541B, 0x5421, 0x5450, 0x5451


def job_filter() -> bytes:
    program = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 1, 0, ARCHITECTURE), *_refuse(errno.ENOSYS)]
    program.append((_LOAD, 0, 0, _NUMBER_AT))
    program += _when(_IF_AT_LEAST, _FIRST_RECENT, _among(_RECENT_ALLOWED, _ALLOW) + _refuse(errno.ENOSYS))
    for name, rule in _rules().items():
        if name in NUMBERS:
            program += _when(_IF_EQUAL, NUMBERS[name], rule)
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program + _ALLOW)


def _rules() -> dict[str, Program]:
    refused = _refuse(errno.EPERM)
    only_its_own = _argument(0) + _when(_IF_EQUAL, 0, _ALLOW) + _REFER
    rules = {
        **dict.fromkeys(_REFUSED.split(), refused),
        **dict.fromkeys(("socket", "bind", "connect"), _refuse(errno.EACCES)),
        **dict.fromkeys(("chmod", "fchmod", "fchmodat", "utimensat", "fork", "vfork"), _REFER),
        "fallocate": _refuse(errno.EOPNOTSUPP),  # It fills a disk faster than that is noticed.
        "prlimit64": only_its_own,
        "sched_setaffinity": only_its_own,
        "clone": [
            *_argument(0),
            *_when(_IF_ANY_BIT, _CLONE_NAMESPACES | _CLONE_PARENT, refused),
            *_when(_IF_ANY_BIT, _CLONE_THREAD, _ALLOW),
            *_REFER,
        ],
        "rt_sigaction": _argument(0) + _when(_IF_EQUAL, _SIGCHLD, _REFER) + _ALLOW,
        # A datagram could be addressed to any socket of the machine.
        "socketpair": [
            *_argument(0),
            *_when(_IF_EQUAL, _AF_UNIX, _argument(1, _SOCKET_TYPE) + _among((_STREAM, _SEQUENCED_PACKETS), _ALLOW)),
            *_refuse(errno.EACCES),
        ],
        "fcntl": _argument(1) + _among(_REFUSED_FCNTLS, refused) + _ALLOW,
        "ioctl": _argument(1) + _among(_ALLOWED_IOCTLS, _ALLOW) + _refuse(errno.ENOTTY),
        "open": _opening(1),
        "openat": _opening(2),
    }
    if landlock.version() < landlock.GUARDS_TRUNCATION:
        rules["truncate"] = _REFER
    if landlock.version() < landlock.GUARDS_SIGNALS:
        rules |= dict.fromkeys(SIGNALLING, _REFER)
    return rules


def _opening(flags: int) -> Program:
    """Landlock checks nothing in the mode 3, and an older one lets a file be emptied as it is opened for reading."""
    unchecked = _O_TRUNC, _NEITHER_READ_NOR_WRITE, _NEITHER_READ_NOR_WRITE | _O_TRUNC
    return _argument(flags, _ACCESS_MODE | _O_TRUNC) + _among(unchecked, _refuse(errno.EACCES)) + _ALLOW


def _argument(position: int, mask: int = 0xFFFFFFFF) -> Program:
    """Loads its lower half, which is all that the kernel reads of the arguments that are tested here."""
    return [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * position), (_AND, 0, 0, mask)]


def _when(test: int, value: int, then: Program) -> Program:
    return [(test, 0, len(then), value), *then]


def _among(values: tuple[int, ...], then: Program) -> Program:
    return [instruction for value in values for instruction in _when(_IF_EQUAL, value, then)]


def _refuse(error: int) -> Program:
    return [(_RETURN, 0, 0, 0x50000 | error)]

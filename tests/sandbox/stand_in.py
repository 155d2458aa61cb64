"""Runs a command as if on another Linux: `stand_in.py docker|no-landlock|landlock-N COMMAND...`. For x86-64.

docker: the calls that Docker's default profile refuses and a sandbox might want, and its default capabilities.
no-landlock: Landlock's calls are missing, as before Linux 5.13.
landlock-N: Landlock reports version N, and refuses a ruleset with what came later. 1 is Linux 5.15's, 2 is 6.1's and
4 is 6.8's. A filter cannot return a positive number, so it hands those calls to this process, as their tracer.
"""

import ctypes
import errno
import os
import signal
import struct
import sys

LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, TRACE, FAIL = 0x7FFF0000, 0x7FF00000, 0x50000
CLONE, CLONE3, CREATE_RULESET, NAMESPACES = 56, 435, 444, 0x7E020000
DOCKER_REFUSES = {
    **{"pivot_root": 155, "mount": 165, "umount2": 166, "add_key": 248, "request_key": 249, "keyctl": 250},
    **{"unshare": 272, "perf_event_open": 298, "open_by_handle_at": 304, "setns": 308, "kcmp": 312, "bpf": 321},
    **{"userfaultfd": 323, "io_uring_setup": 425, "pidfd_getfd": 438, "process_madvise": 440},
}
DOCKER_CAPABILITIES = 0xA80425FB
NO_NEW_PRIVS, SET_SECCOMP, DROP_CAPABILITY = 38, 22, 24
PEEK, CONTINUE, GET_REGISTERS, SET_REGISTERS, SEIZE, LISTEN = 2, 7, 12, 13, 0x4206, 0x4208
# Seccomp's events, forks, vforks and clones, and dying with the tracer.
TRACED, SECCOMP_EVENT, STOP_EVENT, ALL_CHILDREN = 0x80 | 0xE | 0x100000, 7, 128, 0x40000000
RESULT, THIRD, SECOND, FIRST, NUMBER = 10, 12, 13, 14, 15
# For each version, the bits of the three fields of a ruleset: files, network and scopes.
KNOWN = {1: (13, 0, 0), 2: (14, 0, 0), 3: (15, 0, 0), 4: (15, 2, 0), 5: (16, 2, 0)}

libc = ctypes.CDLL(None, use_errno=True)
libc.ptrace.restype = ctypes.c_long
libc.ptrace.argtypes = libc.prctl.argtypes = [ctypes.c_ulong] * 4


def install(actions, ending=()):
    program = [(LOAD, 0, 0, 0)]
    for number, action in actions.items():
        program += [(IF_EQUAL, 0, 1, number), (RETURN, 0, 0, action)]
    program += [*ending, (RETURN, 0, 0, ALLOW)]
    held = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    header = (ctypes.c_uint64 * 2)(len(program), ctypes.addressof(held))
    assert libc.prctl(NO_NEW_PRIVS, 1, 0, 0, ctypes.c_ulong(0)) == 0
    assert libc.prctl(SET_SECCOMP, 2, ctypes.addressof(header), 0) == 0


def as_docker():
    for capability in range(64):
        if not DOCKER_CAPABILITIES >> capability & 1:
            libc.prctl(DROP_CAPABILITY, capability, 0, 0)
    refused = dict.fromkeys(DOCKER_REFUSES.values(), FAIL | errno.EPERM) | {CLONE3: FAIL | errno.ENOSYS}
    clone = [(IF_EQUAL, 0, 3, CLONE), (LOAD, 0, 0, 16), (IF_ANY_BIT, 0, 1, NAMESPACES)]
    install(refused, [*clone, (RETURN, 0, 0, FAIL | errno.EPERM)])


def as_landlock(version):
    """Returns only in the traced child."""
    waiting, release = os.pipe()
    child = os.fork()
    if not child:
        os.read(waiting, 1)
        return install({CREATE_RULESET: TRACE})
    assert libc.ptrace(SEIZE, child, 0, TRACED) == 0
    os.write(release, b"1")
    while True:
        thread, status = os.waitpid(-1, ALL_CHILDREN)
        if os.WIFSTOPPED(status):
            event, number = status >> 16, os.WSTOPSIG(status)
            if event == SECCOMP_EVENT:
                answer(thread, version)
            is_stopped = event == STOP_EVENT and number != signal.SIGTRAP
            libc.ptrace(LISTEN if is_stopped else CONTINUE, thread, 0, 0 if event else number)
        elif thread == child:
            sys.exit(os.waitstatus_to_exitcode(status))


def answer(thread, version):
    registers = (ctypes.c_long * 27)()
    libc.ptrace(GET_REGISTERS, thread, 0, ctypes.addressof(registers))
    if registers[THIRD]:
        registers[NUMBER], registers[RESULT] = -1, version
    else:
        fields = [libc.ptrace(PEEK, thread, registers[FIRST] + at, 0) for at in range(0, registers[SECOND], 8)]
        if any(field >> bits for field, bits in zip(fields, KNOWN[version], strict=False)):
            registers[NUMBER], registers[RESULT] = -1, -errno.EINVAL
    libc.ptrace(SET_REGISTERS, thread, 0, ctypes.addressof(registers))


if __name__ == "__main__":
    _, system, *command = sys.argv
    if system == "docker":
        as_docker()
    elif system == "no-landlock":
        install(dict.fromkeys(range(CREATE_RULESET, CREATE_RULESET + 3), FAIL | errno.ENOSYS))
    else:
        as_landlock(int(system.removeprefix("landlock-")))
    os.execvp(command[0], command)

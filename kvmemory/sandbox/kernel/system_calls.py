"""The numbers of the system calls that the filter names, from Linux's headers. Arm lacks the older calls."""

import platform

_X86_64 = """
    add_key=248 bind=49 bpf=321 chmod=90 chown=92 clone=56 connect=42 fallocate=285 fanotify_init=300 fchmod=91
    fchmodat=268 fchown=93 fchownat=260 fcntl=72 fork=57 fremovexattr=199 fsetxattr=190 futimesat=261
    inotify_add_watch=254 ioctl=16 ioprio_set=251 kcmp=312 keyctl=250 kill=62 lchown=94 lremovexattr=198 lsetxattr=189
    memfd_create=319 migrate_pages=256 modify_ldt=154 move_pages=279 mq_open=240 mq_unlink=241 msgctl=71 msgget=68
    msgrcv=70 msgsnd=69 name_to_handle_at=303 open=2 open_by_handle_at=304 openat=257 perf_event_open=298
    personality=135 prlimit64=302 process_vm_readv=310 process_vm_writev=311 ptrace=101 quotactl=179 removexattr=197
    request_key=249 rt_sigaction=13 rt_sigqueueinfo=129 rt_tgsigqueueinfo=297 sched_setaffinity=203 sched_setattr=314
    sched_setparam=142 sched_setscheduler=144 seccomp=317 semctl=66 semget=64 semop=65 semtimedop=220 setns=308
    setpriority=141 setxattr=188 shmat=30 shmctl=31 shmget=29 socket=41 socketpair=53 syslog=103 tgkill=234 tkill=200
    truncate=76 unshare=272 uselib=134 userfaultfd=323 utime=132 utimensat=280 utimes=235 vfork=58
"""
_AARCH64 = """
    add_key=217 bind=200 bpf=280 clone=220 connect=203 fallocate=47 fanotify_init=262 fchmod=52 fchmodat=53 fchown=55
    fchownat=54 fcntl=25 fremovexattr=16 fsetxattr=7 inotify_add_watch=27 ioctl=29 ioprio_set=30 kcmp=272 keyctl=219
    kill=129 lremovexattr=15 lsetxattr=6 memfd_create=279 migrate_pages=238 move_pages=239 mq_open=180 mq_unlink=181
    msgctl=187 msgget=186 msgrcv=188 msgsnd=189 name_to_handle_at=264 open_by_handle_at=265 openat=56
    perf_event_open=241 personality=92 prlimit64=261 process_vm_readv=270 process_vm_writev=271 ptrace=117 quotactl=60
    removexattr=14 request_key=218 rt_sigaction=134 rt_sigqueueinfo=138 rt_tgsigqueueinfo=240 sched_setaffinity=122
    sched_setattr=274 sched_setparam=118 sched_setscheduler=119 seccomp=277 semctl=191 semget=190 semop=193
    semtimedop=192 setns=268 setpriority=140 setxattr=5 shmat=196 shmctl=195 shmget=194 socket=198 socketpair=199
    syslog=116 tgkill=131 tkill=130 truncate=45 unshare=97 userfaultfd=282 utimensat=88
"""


def _numbers(table: str) -> dict[str, int]:
    pairs = (pair.split("=") for pair in table.split())
    return {name: int(number) for name, number in pairs}


# For each processor, the value by which seccomp knows it, and its calls.
PROCESSORS = {"x86_64": (0xC000003E, _numbers(_X86_64)), "aarch64": (0xC00000B7, _numbers(_AARCH64))}
ARCHITECTURE, NUMBERS = PROCESSORS.get(platform.machine(), (0, {}))

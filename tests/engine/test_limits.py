"""A container's limits, read from a made-up /proc and /sys."""

import os

import pytest
from support import linux, random_tokens

from kvmemory import ModelError, load_engine
from kvmemory.engine import limits
from kvmemory.engine.ordered import engine as ordered
from kvmemory.util import cgroups

pytestmark = linux


@pytest.fixture
def container(tmp_path, monkeypatch):
    def make(version, files, root="/"):
        listed, system = ("0::", "cgroup2 none rw") if version == 2 else ("3:cpu,memory:", "cgroup none rw,cpu,memory")
        (tmp_path / "cgroup").write_text(f"9:pids:/other\n{listed}/pod/job\n")
        (tmp_path / "mountinfo").write_text(
            f"1 0 0:1 / / rw - ext4 vda rw\n2 1 0:2 {root} {tmp_path}/sys rw - {system}\n"
        )
        for name, text in files.items():
            (tmp_path / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "sys" / name).write_text(f"{text}\n")

    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(16))
    return make


@pytest.mark.parametrize(
    ("version", "files", "root", "cores"),
    [
        (2, {"pod/job/cpu.max": "max 100000"}, "/", 16),
        (2, {"pod/job/cpu.max": "250000 100000"}, "/", 2),
        (2, {"pod/job/cpu.max": "800000 100000", "pod/cpu.max": "300000 100000"}, "/", 3),
        (2, {"cpu.max": "20000 100000"}, "/", 1),
        (1, {"cpu.cfs_quota_us": 400000, "cpu.cfs_period_us": 100000}, "/pod/job", 4),
        (1, {"pod/job/cpu.cfs_quota_us": -1, "pod/job/cpu.cfs_period_us": 100000}, "/", 16),
    ],
)
def test_threads_follow_the_tightest_quota(container, tiny_folder, version, files, root, cores):
    container(version, files, root)
    assert load_engine(tiny_folder).threads == cores


@pytest.mark.parametrize(
    ("version", "files"),
    [
        (2, {"memory.max": 9000, "memory.current": 5000, "memory.stat": "anon 7\nactive_file 200\ninactive_file 30"}),
        (
            1,
            {
                "memory.limit_in_bytes": 9000,
                "memory.usage_in_bytes": 5000,
                "memory.stat": "inactive_file 1\ntotal_active_file 200\ntotal_inactive_file 30",
            },
        ),
    ],
)
def test_free_memory_is_the_limit_less_what_cannot_be_reclaimed(container, tiny_folder, version, files):
    container(version, {"pod/job/memory.max": "max", "pod/job/memory.current": 1})
    assert limits.free_memory() > 10**6
    container(version, {f"pod/{name}": text for name, text in files.items()})
    assert limits.free_memory() == 4230
    with pytest.raises(ModelError, match="MB of memory"):
        load_engine(tiny_folder)


def test_a_state_that_would_outgrow_memory_is_refused_and_left_alone(tiny, monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 100_000)
    monkeypatch.setattr(ordered, "_UNCHECKED_BYTES", 0)
    monkeypatch.setattr(ordered, "spare_bytes", lambda: 0)
    state = tiny.new_state()
    tiny.forward(random_tokens(10), state)
    with pytest.raises(ModelError, match="state to 910 tokens"):
        tiny.forward(random_tokens(900), state)
    assert len(state) == 10

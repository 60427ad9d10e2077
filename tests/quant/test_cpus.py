"""The default number of threads, on mock files of Linux's control groups."""

import os

import pytest

from eightfold.quant.inputs.cpus import usable_cpus

DISK = "21 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
V2 = "30 21 0:26 {} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
V1 = "31 21 0:27 {} /sys/fs/cgroup/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"


def version_1(quota, below=""):
    folder = f"cpu,cpuacct/{below}"
    return {f"{folder}cpu.cfs_quota_us": quota, f"{folder}cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "expected"),
    [
        ("0::/", V2.format("/"), {"cpu.max": "200000 100000"}, 2),
        ("0::/", V2.format("/"), {"cpu.max": "125000 50000"}, 3),
        ("0::/", V2.format("/"), {"cpu.max": "10000 100000"}, 1),
        ("0::/", V2.format("/"), {"cpu.max": "max 100000"}, 64),
        ("0::/", V2.format("/"), {"cpu.max": "9900000 100000"}, 64),
        ("0::/", V2.format("/"), {"cpu.max": ""}, 64),
        ("0::/a/b", V2.format("/"), {"a/cpu.max": "4 1", "a/b/cpu.max": "max 1"}, 4),
        (
            "0::/a/b",
            V2.format("/"),
            {"a/cpu.max": "4 1", "a/b/cpu.max": "3 1", "cpu.max": "5 1"},
            3,
        ),
        ("0::/a", V2.format("/"), {"other/cpu.max": "1 1"}, 64),
        (r"0::/a\x2db", V2.format(r"/a\134x2db"), {"cpu.max": "6 1"}, 6),
        (
            "5:cpuset:/x\n4:cpu,cpuacct:/docker/f0\n0::/",
            V1.format("/docker/f0"),
            version_1(300000),
            3,
        ),
        (
            "4:cpu,cpuacct:/job\n3:cpuset:/x",
            V1.format("/"),
            version_1(-1) | version_1(150000, "job/"),
            2,
        ),
        ("4:cpu,cpuacct:/", V1.format("/"), version_1(-1), 64),
    ],
)
def test_a_quota_limits_the_threads(groups, mounts, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    files = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    files |= {"proc/self/cgroup": f"{groups}\n", "proc/self/mountinfo": DISK + mounts}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, "utf-8")
    assert usable_cpus(tmp_path) == expected


def test_a_system_without_affinity_or_groups_uses_every_cpu(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    assert usable_cpus(tmp_path) == 12

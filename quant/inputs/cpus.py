"""How many CPUs this process may use. Imports nothing heavy."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cpus(root: Path = Path("/")) -> int:
    """Those that it may run on, or fewer under a container's quota, which is rounded up."""
    has_affinity = hasattr(os, "sched_getaffinity")
    counts = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    with contextlib.suppress(OSError, ValueError):  # only Linux has control groups
        counts += filter(None, map(_quota, _control_groups(root)))
    return min(counts)


def _control_groups(root: Path) -> Iterator[Path]:
    """The folders of this process's group and of those above it, whose limits hold too."""
    groups = {}
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in _lines(root / "proc/self/mountinfo"):
        mount, _, system = line.partition(" - ")
        if group := groups.get(system.partition(" ")[0]):
            # A container sees only a part of the tree, which starts at `top`.
            top, folder = mount.replace(r"\134", "\\").split(" ")[3:5]
            if group.is_relative_to(top):
                below = group.relative_to(top)
                yield from (root / folder.lstrip("/") / part for part in (below, *below.parents))


def _quota(folder: Path) -> int | None:
    """Version 2 has the quota and its period in one file, and version 1 in two."""
    for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
        with contextlib.suppress(OSError, ValueError):  # no limit is "max", or -1
            quota, period = (
                int(word) for name in names for word in (folder / name).read_bytes().split()
            )
            if min(quota, period) > 0:
                return -(-quota // period)
    return None


def _lines(path: Path) -> list[str]:
    return os.fsdecode(path.read_bytes()).splitlines()

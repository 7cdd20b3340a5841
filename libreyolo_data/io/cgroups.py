"""The limits that a container or a scheduler sets on this process."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def groups(controller: str) -> Iterator[tuple[Path, int]]:
    """Yield each folder whose limits hold for this process, and its cgroup version. Some may not exist."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                yield _CGROUPS / group, 2
            elif controller in controllers.split(","):
                yield _CGROUPS / controller / group, 1


def cpu_quota() -> int | None:
    """Return how many cores this process and its group may keep busy, if that is limited."""
    quotas = []
    for group, version in groups("cpu"):
        with contextlib.suppress(OSError, ValueError):  # no limit is written as "max", or as -1
            if version == 2:
                quota, period = map(int, (group / "cpu.max").read_text().split())
            else:
                quota = int((group / "cpu.cfs_quota_us").read_text())
                period = int((group / "cpu.cfs_period_us").read_text())
            if quota > 0:
                quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)

"""The limits that a container or a scheduler sets on this process."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


class _Group(NamedTuple):
    """A control group whose limits hold for this process."""

    folder: Path  # it may not exist
    version: int  # 1 or 2


def _groups(controller: str) -> Iterator[_Group]:
    """Yield this process's own groups for `controller`, and every group above them."""
    if not _OWN_CGROUPS.exists():
        return
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for folder in (own, *own.parents):
            if not controllers:
                yield _Group(_CGROUPS / folder, version=2)
            elif controller in controllers.split(","):
                yield _Group(_CGROUPS / controller / folder, version=1)


def cpu_quota() -> int | None:
    """Return how many cores this process and its group may keep busy, if that is limited."""
    quotas = []
    for folder, version in _groups("cpu"):
        with contextlib.suppress(OSError, ValueError):  # no limit is written as "max", or as -1
            if version == 2:
                quota, period = map(int, (folder / "cpu.max").read_text().split())
            else:
                quota = int((folder / "cpu.cfs_quota_us").read_text())
                period = int((folder / "cpu.cfs_period_us").read_text())
            if quota > 0:
                quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def memory_left() -> int | None:
    """Return how many more bytes this process and its group may use, if that is limited."""
    amounts = []
    for folder, version in _groups("memory"):
        limit_file = "memory.max" if version == 2 else "memory.limit_in_bytes"
        usage_key = "anon" if version == 2 else "total_rss"
        with contextlib.suppress(OSError, ValueError, KeyError):  # no limit is written as "max"
            limit = int((folder / limit_file).read_text())
            lines = (folder / "memory.stat").read_text().splitlines()
            usage = dict(line.split() for line in lines)
            amounts.append(limit - int(usage[usage_key]))
    return min(amounts, default=None)

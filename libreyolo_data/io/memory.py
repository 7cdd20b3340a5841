"""How much a cache may take, and the limits that a container or a scheduler sets on this process."""

import contextlib
import math
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import psutil

from .locations import is_within

_MEMORY_SHARE = 0.5  # of what is available; the trainer needs the rest
_AUTO_SHARE = 0.25  # for a cache that nobody has asked for
_NETWORK_SYSTEMS = ("nfs", "cifs", "smb", "afs", "lustre", "gpfs", "beegfs", "ceph", "wekafs", "fuse.")
_DISK_RESERVE = 2 << 30  # left free, for checkpoints

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def available_memory() -> int:
    """Return the bytes that this process could still use, within any container's limit."""
    available = psutil.virtual_memory().available
    left_in_container = memory_left()
    if left_in_container is not None:
        available = min(available, left_in_container)
    return max(available, 0)


def cache_gigabytes(default: float = math.inf) -> float:
    """Return the user's limit on a cache in GiB, or `default` if there is none."""
    text = os.environ.get("LIBREYOLO_DATA_CACHE_GB", "").strip()
    with contextlib.suppress(ValueError):
        gigabytes = float(text or default)
        if gigabytes >= 0:
            return gigabytes
    raise ValueError(f"LIBREYOLO_DATA_CACHE_GB must be a number of GiB, 0 or more, not {text!r}.")


@dataclass(frozen=True)
class Budget:
    """What the cache in `folder` may take.

    Attributes:
        memory: Bytes, for a cache that should stay in memory.
        is_shared: Whether all RAM caches of this machine count, and not this one alone.
    """

    folder: Path
    memory: int | None = None
    is_shared: bool = False

    @classmethod
    def of(cls, mode: str, folder: Path) -> "Budget":
        """Return the budget of a cache in the mode "auto", "ram" or "disk"."""
        if mode == "disk":
            return cls(folder)
        share = _AUTO_SHARE if mode == "auto" else _MEMORY_SHARE
        return cls(folder, int(share * available_memory()), is_shared=mode == "auto")

    def shortage(self, more: int) -> str | None:
        """Return what the cache would be short of with `more` bytes, if anything."""
        size = _data_bytes([self.folder]) + more
        if size > cache_gigabytes() * 2**30:
            return "LIBREYOLO_DATA_CACHE_GB is reached"
        if self.is_shared:
            size = self._shared_bytes() + more
        if self.memory is not None and size > self.memory:
            return "memory is short"
        if shutil.disk_usage(self.folder).free < _DISK_RESERVE:
            return f"the disk of {self.folder} is nearly full"
        return None

    def renewed(self) -> "Budget":
        """Return a shared budget for the memory that is free now. If that has become scarce, empty the cache."""
        if not self.is_shared:
            return self
        available = available_memory()
        if self._shared_bytes() > _MEMORY_SHARE * available:
            for file in self.folder.glob("*.data"):
                with contextlib.suppress(OSError):  # another rank was quicker, or on Windows still reads it
                    file.unlink()
        return replace(self, memory=int(_AUTO_SHARE * available))

    def _shared_bytes(self) -> int:
        with os.scandir(self.folder.parent) as entries:
            return _data_bytes([entry.path for entry in entries if entry.name.startswith("ram-")])


def _data_bytes(folders: Sequence[str | Path]) -> int:
    size = 0
    for folder in folders:
        with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:  # its last user has ended
            size += sum(entry.stat().st_size for entry in entries if entry.name.endswith(".data"))
    return size


def is_on_network(folder: Path) -> bool:
    """Whether `folder` lies on another machine, where writing a cache could take longer than decoding."""
    path = os.path.realpath(folder)
    mounts = [mount for mount in psutil.disk_partitions(all=True) if is_within(path, mount.mountpoint)]
    nearest = max(mounts, key=lambda mount: len(mount.mountpoint), default=None)
    is_remote = nearest is not None and (
        nearest.fstype.startswith(_NETWORK_SYSTEMS) or "remote" in nearest.opts
    )
    return is_remote or path.startswith("\\\\")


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

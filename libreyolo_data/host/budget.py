"""How much a cache may take."""

import contextlib
import math
import os
import shutil
from pathlib import Path

import psutil

_MEMORY_SHARE = 0.5  # of what is available; the trainer needs the rest
_DISK_RESERVE = 2 << 30  # left free, for checkpoints
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def available_memory() -> int:
    """Return the bytes that this process could still use, within any container's limit."""
    available = psutil.virtual_memory().available
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root, limit, anonymous = (
            (_CGROUPS / "memory", "memory.limit_in_bytes", "total_rss")
            if controllers
            else (_CGROUPS, "memory.max", "anon")
        )
        for group in (Path(path.lstrip("/")), *Path(path.lstrip("/")).parents):
            # There may be no such level here, or the limit may be "max".
            with contextlib.suppress(OSError, ValueError, KeyError):
                usage = dict(map(str.split, (root / group / "memory.stat").read_text().splitlines()))
                available = min(available, int((root / group / limit).read_text()) - int(usage[anonymous]))
    return max(available, 0)


def cache_gigabytes(default: float = math.inf) -> float:
    """Return the user's limit on a cache in GiB, or `default` if there is none."""
    text = os.environ.get("LIBREYOLO_DATA_CACHE_GB", "").strip()
    with contextlib.suppress(ValueError):
        if (gigabytes := float(text or default)) >= 0:
            return gigabytes
    raise ValueError(f"LIBREYOLO_DATA_CACHE_GB must be a number of GiB, 0 or more, not {text!r}.")


def shortage(folder: Path, size: int, memory: int | None) -> str | None:
    """Return what a cache of `size` bytes in `folder` would be short of, if anything.

    `memory` is what was available, for a cache that should stay in it.
    """
    if size > cache_gigabytes() * 2**30:
        return "LIBREYOLO_DATA_CACHE_GB is reached"
    if memory is not None and size > _MEMORY_SHARE * memory:
        return "memory is short"
    return f"the disk of {folder} is nearly full" if shutil.disk_usage(folder).free < _DISK_RESERVE else None

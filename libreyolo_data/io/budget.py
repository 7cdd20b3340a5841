"""How much a cache may take."""

import contextlib
import math
import os
import shutil
from pathlib import Path

import psutil

from . import cgroups

_MEMORY_SHARE = 0.5  # of what is available; the trainer needs the rest
_DISK_RESERVE = 2 << 30  # left free, for checkpoints


def available_memory() -> int:
    """Return the bytes that this process could still use, within any container's limit."""
    available = psutil.virtual_memory().available
    left_in_container = cgroups.memory_left()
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


def shortage(folder: Path, size: int, memory: int | None) -> str | None:
    """Return what a cache of `size` bytes in `folder` would be short of, if anything.

    `memory` is what was available, for a cache that should stay in it.
    """
    if size > cache_gigabytes() * 2**30:
        return "LIBREYOLO_DATA_CACHE_GB is reached"
    if memory is not None and size > _MEMORY_SHARE * memory:
        return "memory is short"
    if shutil.disk_usage(folder).free < _DISK_RESERVE:
        return f"the disk of {folder} is nearly full"
    return None

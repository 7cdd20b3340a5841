"""Who builds a pass: the calling thread, threads, or worker processes. All give the same batches."""

import functools
import os
import sys
import threading
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from ..augment import Augment
from ..gpu.buffers import Buffers
from ..host.builder import Builder, Epoch, HostBatch, keep_heap
from ..host.window import Window
from .prefetch import prefetch

if TYPE_CHECKING:
    from .crew import Crew

WORTH_PROCESSES = 512  # samples. Until a loader has been asked for so many, threads are done sooner.

Built = Generator[tuple[HostBatch, HostBatch | None], None, None]


def _obstacle(recipe: Augment) -> str | None:
    """Return why another process could not build these batches, if it could not."""
    if not hasattr(os, "memfd_create"):
        return "it needs Linux"
    if not sys.executable or getattr(sys, "frozen", False):
        return "there is no Python to start"
    if type(recipe) is not Augment:
        return f"{type(recipe).__name__} is defined in this process alone"
    if any(not getattr(opener, "__module__", "").startswith("PIL.") for opener, _ in Image.OPEN.values()):
        return "a Pillow plug-in is registered in this process alone"
    return None


class Workers:
    """Runs the passes of one loader, and keeps its processes from one to the next."""

    def __init__(self, builder: Builder, buffers: Buffers, processes: bool | None) -> None:
        self._builder, self._buffers, self._processes = builder, buffers, processes
        self._asked = 0
        self._idle: Crew | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": None}

    def run(self, epoch: Epoch, positions: range, count: int) -> Built:
        """Yield the batches at `positions` as `prefetch` does, built by `count` workers."""
        self._asked += len(positions) * self._builder.batch_size
        obstacle = _obstacle(epoch.recipe)
        if self._processes and obstacle:
            raise ValueError(f"processes=True cannot be used, since {obstacle}.")
        is_wanted = self._asked >= WORTH_PROCESSES if self._processes is None else self._processes
        # Spare jobs keep the workers busy while the one that is next in turn is slow. Each costs a batch of
        # memory, and floats take four times as much.
        ahead = max(1, count + count // 4 + (self._builder.output.dtype == np.uint8))
        run = self._in_processes if count and is_wanted and not obstacle else self.in_threads
        return run(epoch, positions, count, ahead)

    def in_threads(self, epoch: Epoch, positions: range, count: int = 0, ahead: int = 1) -> Built:
        """Build in this process."""
        builder, window, stopped = self._builder, Window(), threading.Event()
        keep_heap()
        if builder.cache:
            builder.cache.refresh(self._asked)
        jobs = (
            functools.partial(
                builder.build,
                epoch,
                at,
                window.over(builder.span(epoch, at)),
                self._buffers.take,
                stopped.is_set,
            )
            for at in positions
        )
        return prefetch(jobs, count, ahead, stopped.set)

    def _in_processes(self, epoch: Epoch, positions: range, count: int, ahead: int) -> Built:
        from .crew import Crew  # what it imports exists only on Unix

        crew, self._idle = self._idle, None
        if crew is None or not crew.is_usable or crew.workers != count:
            crew = Crew(self._builder, count, ahead)
        try:
            yield from crew.run(epoch, positions, self._buffers.take, self._buffers.pinned)
        finally:
            self._idle = crew

    def close(self) -> None:
        """End the processes, and free spare memory."""
        crew, self._idle = self._idle, None
        if crew:
            crew.stop()
        self._buffers.clear()

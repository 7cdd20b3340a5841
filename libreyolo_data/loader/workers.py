"""Who builds a pass: the calling thread, threads, or worker processes. All give the same batches."""

import contextlib
import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..augment import Augment
from ..device.buffers import Buffers
from .builder import Builder, HostBatch
from .cache.ram_folders import RamFolderUse, is_ram_folder
from .cpu_transforms.generators import Gate
from .epoch import Epoch
from .prefetch import prefetch
from .processes.children import can_start_python
from .processes.pool import WorkerPool
from .tiles.reader import LocalImagePool
from .window import Recycler, Window

WORTH_PROCESSES = 512  # samples. Until a loader has been asked for so many, threads are done sooner.

Built = Generator[HostBatch, None, None]


def _obstacle(epoch: Epoch) -> str | None:
    """Return why another process could not build these batches, if it could not."""
    if not can_start_python():
        return "there is no Python to start"
    if type(epoch.recipe) is not Augment:
        return f"{type(epoch.recipe).__name__} is defined in this process alone"
    if any(not getattr(opener, "__module__", "").startswith("PIL.") for opener, _ in Image.OPEN.values()):
        return "a Pillow plug-in is registered in this process alone"
    return epoch.cpu_transforms.obstacle if epoch.cpu_transforms else None


def _has_users_code(epoch: Epoch) -> bool:
    return epoch.cpu_transforms is not None and epoch.cpu_transforms.has_users_code


class Workers:
    """Runs the passes of one loader, and keeps its processes and its RAM cache from one to the next."""

    def __init__(
        self, builder: Builder, buffers: Buffers, device: torch.device, processes: bool | None
    ) -> None:
        self._builder = builder
        self._buffers = buffers
        self._device = device
        self._processes = processes
        self._asked = 0
        self._idle: WorkerPool | None = None
        self._pools: weakref.WeakSet[WorkerPool] = weakref.WeakSet()
        self._ram_use: RamFolderUse | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self._builder, self._buffers, self._device, self._processes)
        return Workers, arguments, {"_asked": self._asked}

    def run(self, epoch: Epoch, count: int) -> Built:
        """Yield the batches of one pass, built by `count` workers."""
        self._asked += len(epoch.positions) * self._builder.batch_size
        if self._processes and (obstacle := _obstacle(epoch)):
            raise ValueError(f"processes=True cannot be used, since {obstacle}.")
        # Spare jobs keep the workers busy while the one that is next in turn is slow. Each costs a batch of
        # memory, and floats take four times as much.
        spare = count // 4
        if epoch.output.dtype == np.uint8:
            spare += 1
        ahead = max(1, count + spare)
        epoch = dataclasses.replace(epoch, under_way=ahead)
        if self._uses_processes(epoch, count):
            return self._in_processes(epoch, count, ahead)
        return self.in_threads(epoch, count, ahead)

    def takes_turns(self, epoch: Epoch, count: int) -> bool:
        """Return whether the pass must be drawn by the caller's own thread, which a `Gate` holds back."""
        return _has_users_code(epoch) and not self._uses_processes(epoch, count)

    def _uses_processes(self, epoch: Epoch, count: int) -> bool:
        # The user's steps are slow, and hold the GIL.
        is_worth_it = self._asked >= WORTH_PROCESSES or epoch.cpu_transforms is not None
        is_wanted = is_worth_it if self._processes is None else self._processes
        return bool(count) and is_wanted and not _obstacle(epoch)

    def in_threads(self, epoch: Epoch, count: int = 0, ahead: int = 1) -> Built:
        """Build in this process."""
        builder = self._builder
        self._use_ram_cache(epoch)
        builder.begin(epoch, self._asked)
        window = Window()
        recycler = Recycler(builder.batch_size)
        stopped = threading.Event()
        gate = Gate(stopped.is_set) if count and _has_users_code(epoch) else None
        turn = gate.turn if gate else contextlib.nullcontext
        tiles = None
        if epoch.visits is not None:
            tiles = builder.tile_reader(epoch, LocalImagePool(len(epoch.visits)), stopped.is_set)

        def job(position: int) -> Callable[[], HostBatch]:
            fetch = recycler.around(window.over(epoch.window(position)))
            return functools.partial(
                builder.build, epoch, position, fetch, self._buffers.take, stopped.is_set, tiles, turn
            )

        built = prefetch(
            map(job, epoch.positions), count, ahead, stopped.set, tiles.read_ahead if tiles else None
        )
        return gate.over(built) if gate else built

    def _in_processes(self, epoch: Epoch, count: int, ahead: int) -> Built:
        self._use_ram_cache(epoch)
        shares_ring = epoch.route.render == "device"
        pool = self._idle
        self._idle = None
        if pool is None or not pool.suits(count, ahead, shares_ring):
            pickled_steps = epoch.cpu_transforms.pickled if epoch.cpu_transforms else None
            pool = WorkerPool(self._builder, count, ahead, self._device, shares_ring, pickled_steps)
            self._pools.add(pool)
        try:
            yield from pool.run(epoch)
        finally:
            self._idle = pool if pool.is_running else None

    def _use_ram_cache(self, epoch: Epoch) -> None:
        cache = self._builder.cache if epoch.cache else None
        if cache and is_ram_folder(cache.folder) and not (self._ram_use and self._ram_use.holds):
            with contextlib.suppress(OSError):  # the loader warns of a folder that cannot be written
                self._ram_use = RamFolderUse(cache.folder)

    def close(self) -> None:
        """End the processes, give up the RAM cache, and free spare memory."""
        self._idle = None
        for pool in list(self._pools):
            pool.stop()
        if self._ram_use:
            self._ram_use.end()
            self._ram_use = None
        self._buffers.clear()

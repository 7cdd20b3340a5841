"""The worker processes. A loader starts this module, which forks one for each worker.

Forking here and not in the trainer shares the imports and the index, but none of the trainer's threads, locks
or CUDA state, and needs no `if __name__ == "__main__"` in the user's script.
"""

import contextlib
import functools
import gc
import math
import os
import pickle
import select
import signal
import socket
import sys
import threading
import traceback
from typing import Any

import cloudpickle
import cv2
import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import Image, ImageFile

from ..builder import HostBatch
from ..epoch import Epoch
from ..tiles.reader import TileReader
from ..window import Fetch, Window
from .blocks import Block, Locks, above_standard_streams
from .image_pool import SharedImagePool
from .ring import Ring, ring_length
from .shared_state import CLAIMED, FREE, MESSAGE, Setup, SharedState


class _ByValue:
    """Is unpickled as `error`, also if the class of that was defined in a script or a notebook."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (cloudpickle.dumps(self._error),)


class Worker:
    """Builds the batches that it is sent."""

    def __init__(self, shared: SharedState, setup: Setup) -> None:
        self._shared = shared
        self._builder = setup.builder
        batch_size = setup.builder.batch_size
        blocks = shared.ring or [Block() for _ in range(ring_length(batch_size, setup.ahead))]
        self._ring = Ring(batch_size, blocks)
        self._locks = Locks()
        self._pass_number = 0
        self._epoch: Epoch | None = None
        self._output: int | None = None
        self._image_pool = None if setup.builder.index.tiling is None else SharedImagePool()
        self._tiles: TileReader | None = None

    def serve(self, channel: socket.socket) -> None:
        """Answer jobs until the loader hangs up. All workers read the one channel, so none idles."""
        with contextlib.suppress(ConnectionError):
            while job := channel.recv(MESSAGE.size):
                pass_number, position = MESSAGE.unpack(job)
                try:
                    self._publish(self._build(pass_number, position))
                except Exception as error:
                    where = "".join(traceback.format_tb(error.__traceback__))
                    error.add_note(f"In a loader's worker:\n{where}")
                    self._claim().put(_ByValue(error))
                channel.send(MESSAGE.pack(position, self._output))
                self._output = None
                if self._tiles:
                    self._tiles.read_ahead()

    def _build(self, pass_number: int, position: int) -> HostBatch:
        def is_cancelled() -> bool:
            return self._shared.pass_number != pass_number

        if self._epoch is None or self._pass_number != pass_number:
            epoch: Epoch = self._shared.epoch.get()
            self._builder.begin(epoch, pass_number)
            if self._image_pool and epoch.visits is not None:
                self._image_pool.begin(pass_number, len(epoch.visits))
                self._tiles = self._builder.tile_reader(epoch, self._image_pool, is_cancelled)
            self._epoch = epoch
            self._pass_number = pass_number
        epoch = self._epoch
        fetch: Fetch
        if epoch.recipe.mixes:
            fetch = functools.partial(self._ring.fetch, pass_number, len(epoch.rows))
        else:
            fetch = Window().over(epoch.own(position))
        return self._builder.build(epoch, position, fetch, self._allocate, is_cancelled, self._tiles)

    def _claim(self) -> Block:
        """Return this job's output block. Taking the first free one, and late, keeps the others untouched."""
        if self._output is None:
            with self._locks.held(0):
                self._output = bytes(self._shared.states).index(FREE)
                self._shared.states[self._output] = CLAIMED
            self._shared.outputs[self._output].rewind()
        return self._shared.outputs[self._output]

    def _publish(self, batch: HostBatch) -> None:
        """Put `batch` in its output block. The device takes the images that are in the ring from there."""
        arrivals = batch.device_work.arrivals.values() if batch.device_work else ()
        self._claim().put(
            batch, self._ring.places(each.data for each in arrivals if isinstance(each.data, np.ndarray))
        )

    def _allocate(self, _: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        return self._claim().reserve(size).view(dtype).reshape(shape)


def main() -> None:
    """Run the workers until one of them ends or the loader is gone, and exit with that worker's status."""
    trainer = os.getppid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    output_count, channel_descriptor, *descriptors = map(int, sys.argv[1:])
    channel = socket.socket(fileno=channel_descriptor)
    shared = SharedState([Block(descriptor) for descriptor in descriptors], output_count)
    setup: Setup = shared.setup.get()
    for block in (*shared.outputs, *shared.ring):
        block.shrinks = not setup.is_registered
    Image.MAX_IMAGE_PIXELS = setup.max_image_pixels
    ImageFile.LOAD_TRUNCATED_IMAGES = setup.load_truncated_images
    if setup.pickled_steps:
        _import_for(setup.pickled_steps)
    worker = Worker(shared, setup)
    # A worker that is sent a job should not preempt the trainer that sent it.
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    cv2.setNumThreads(1)
    _keep_heap()
    gc.freeze()  # a collection would copy every page that holds an imported object
    children = []
    try:
        for _ in range(setup.workers):
            if not (child := os.fork()):
                _live(worker, channel)
            children.append(child)
        threading.Thread(target=_kill_on_hang_up, args=(channel, trainer, children[0]), daemon=True).start()
        child, status = os.wait()
        children.remove(child)
    finally:
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    code = os.waitstatus_to_exitcode(status)
    os._exit(code if code >= 0 else 128 - code)


def _import_for(pickled_steps: bytes) -> None:
    """Import what the user's steps need before forking, so that the workers share it."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or its import asks the network for a newer version
    # Albumentations imports torch for ToTensorV2 alone, and does without if that module cannot be imported.
    sys.modules["albumentations.pytorch"] = None  # type: ignore[assignment]
    with contextlib.suppress(Exception):  # each pass brings the steps again, and reports this to the caller
        pickle.loads(pickled_steps)
    del sys.modules["albumentations.pytorch"]


def _keep_heap() -> None:
    """Have glibc keep freed memory, or it would hand back and fault in each batch's decoded images anew.

    It keeps up to twice the largest mapped block that it has freed; see mallopt(3). That lasts for the life
    of a process, so the trainer's must never do this.
    """
    np.empty(31 << 20, np.uint8)


def _kill_on_hang_up(channel: socket.socket, trainer: int, child: int) -> None:
    """End one worker, and so all, once the loader is gone. One that is stuck in a read would never notice."""
    poll = select.poll()
    poll.register(channel, select.POLLRDHUP)
    # A process that the trainer has forked may outlive it, and keep the channel open.
    while not poll.poll(500) and os.getppid() == trainer:
        pass
    with contextlib.suppress(ProcessLookupError):
        os.kill(child, signal.SIGKILL)


def _live(worker: Worker, channel: socket.socket) -> None:
    try:
        worker.serve(channel)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


if __name__ == "__main__":
    with above_standard_streams():
        main()

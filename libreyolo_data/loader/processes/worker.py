"""The worker processes. A loader starts this module once for each, or on Linux once, and it then forks them.

They have none of the trainer's threads, locks or CUDA state, and need no `if __name__ == "__main__"` in the user's
script. Forked ones also share their imports.
"""

import contextlib
import functools
import gc
import math
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any, NoReturn

import cloudpickle
import cv2
import numpy as np
import psutil
from numpy.typing import DTypeLike, NDArray
from PIL import Image, ImageFile

from ...io.remote.buffer import PrefetchBuffer, make_buffer_with
from ..builder import HostBatch
from ..epoch import Epoch
from ..tiles.reader import TileReader
from ..window import Fetch, Window
from .blocks import Block
from .children import received_channel
from .files import above_standard_streams
from .shared_images import Ring, SharedImagePool
from .shared_state import ANSWER, CLAIMED, CLOSED, FREE, JOB, Setup, WorkerState

_LOOK_SECONDS = 0.2  # between looks at whether the loader is gone


class _ByValue:
    """Is unpickled as `error`, also if the class of that was defined in a script or a notebook."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (cloudpickle.dumps(self._error),)


class Worker:
    """Builds the batches that it is sent."""

    def __init__(self, setup: Setup) -> None:
        among_workers = setup.among_workers
        self._shared = setup.shared
        self._builder = setup.builder
        self._ring = Ring(setup.builder.batch_size, among_workers.ring, among_workers.ring_locks)
        self._locks = among_workers.job_locks
        if cache := setup.builder.cache:
            with self._locks.held(0):  # the first worker lengthens the block
                cache.keep_notes_in(among_workers.cache_notes.mapped)
        self._pass_number = 0
        self._epoch: Epoch | None = None
        self._output: int | None = None
        self._image_pool = None if setup.builder.index.tiling is None else SharedImagePool(among_workers)
        self._tiles: TileReader | None = None

    def serve(self, channel: socket.socket) -> None:
        """Answer jobs until the loader hangs up. All workers read the one channel, so none idles."""
        with contextlib.suppress(ConnectionError):
            while channel.recv(len(JOB)):
                with self._locks.held(0):
                    position = self._shared.next_position
                    self._shared.next_position += 1
                try:
                    self._publish(self._build(self._shared.pass_number, position))
                except Exception as error:
                    where = "".join(traceback.format_tb(error.__traceback__))
                    vars(error).setdefault("__notes__", []).append(f"In a loader's worker:\n{where}")
                    self._claim().put(_ByValue(error))
                channel.sendall(ANSWER.pack(position, self._output))
                self._output = None
                if self._tiles:
                    self._tiles.read_ahead()

    def _build(self, pass_number: int, position: int) -> HostBatch:
        def is_cancelled() -> bool:
            return self._shared.pass_number != pass_number

        if pass_number <= 0:
            raise CancelledError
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


def main(setup_block: str, channel_number: str) -> None:
    """Work until the loader is gone. `setup_block` is a pickle in hexadecimal."""
    with above_standard_streams():
        _allow_many_files()
        channel = received_channel(channel_number)
        try:
            setup: Setup = pickle.loads(bytes.fromhex(setup_block)).get()
        except FileNotFoundError:  # the loader has ended while this process was starting
            return
        worker = _prepared_worker(setup)
        if setup.forks:
            _fork_and_watch(worker, channel, setup)
        _once_loader_is_gone(setup, lambda: os._exit(0))
        _live(worker, channel)


def _allow_many_files() -> None:
    """Each block takes two descriptors, and macOS allows 256 unless it is asked."""
    if sys.platform != "win32":
        import resource

        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, 4096), most))


def _prepared_worker(setup: Setup) -> Worker:
    for block in (*setup.shared.outputs, *setup.shared.ring):
        block.shrinks = not setup.is_registered
    Image.MAX_IMAGE_PIXELS = setup.max_image_pixels
    ImageFile.LOAD_TRUNCATED_IMAGES = setup.load_truncated_images
    if setup.pickled_steps:
        _import_for(setup.pickled_steps)
    make_buffer_with(functools.partial(_prefetch_buffer, setup.among_workers))
    worker = Worker(setup)
    # A worker that is sent a job should not preempt the trainer that sent it.
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    cv2.setNumThreads(1)
    _keep_heap()
    gc.freeze()  # a collection would copy every page that holds an imported object
    return worker


def _prefetch_buffer(among_workers: WorkerState) -> PrefetchBuffer:
    """Return the buffer in which any worker finds the remote files that another has requested."""
    among_threads = threading.Lock()

    @contextlib.contextmanager
    def locked() -> Iterator[None]:
        # Were a thread to wait in the system, that would see deadlocks between the threads of two workers.
        with among_threads, among_workers.prefetched_locks.held(0, polls=True):
            yield

    return PrefetchBuffer(among_workers.prefetched.mapped, locked)


def _fork_and_watch(worker: Worker, channel: socket.socket, setup: Setup) -> NoReturn:
    """Run the workers until one of them ends, and exit with its status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    children = []
    try:
        for _ in range(setup.forks):
            if not (child := os.fork()):
                _live(worker, channel)
            children.append(child)
        _once_loader_is_gone(setup, functools.partial(os.kill, children[0], signal.SIGKILL))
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


def _once_loader_is_gone(setup: Setup, end: Callable[[], None]) -> None:
    """Have a thread call `end` then.

    The channel may not tell: a worker can be stuck in a read, and a fork of the trainer can keep it open.
    """

    def watch() -> None:
        with contextlib.suppress(psutil.Error):
            trainer = psutil.Process(setup.trainer)
            # Except on Windows, a process that has ended runs until it is reaped, but loses its children at once.
            while trainer.is_running() and (sys.platform == "win32" or os.getppid() == trainer.pid):
                if setup.shared.pass_number == CLOSED:
                    break
                time.sleep(_LOOK_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            end()

    threading.Thread(target=watch, daemon=True).start()


def _live(worker: Worker, channel: socket.socket) -> NoReturn:
    try:
        worker.serve(channel)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)

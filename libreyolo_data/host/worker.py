"""The worker processes. A loader starts this module, which forks one for each worker.

Forking here and not in the trainer shares the imports and the index, but none of the trainer's threads, locks
or CUDA state, and needs no `if __name__ == "__main__"` in the user's script.
"""

import contextlib
import functools
import gc
import math
import os
import signal
import socket
import sys
import traceback

import cv2
import numpy as np
from numpy.typing import DTypeLike
from PIL import Image, ImageFile

from .blocks import Block, Locks
from .board import CLAIMED, FREE, MESSAGE, Board
from .builder import Builder, Epoch, keep_heap
from .ring import Ring
from .window import Window


class Worker:
    """Builds the batches that it is sent."""

    def __init__(self, board: Board, builder: Builder, ahead: int) -> None:
        self._board, self._builder = board, builder
        self._ring, self._locks = Ring(builder.batch_size, ahead), Locks()
        self._pass: tuple[int, Epoch] | None = None
        self._output: int | None = None

    def serve(self, channel: socket.socket) -> None:
        """Answer jobs until the loader hangs up. All workers read the one channel, so none idles."""
        with contextlib.suppress(ConnectionError):
            while job := channel.recv(MESSAGE.size):
                ticket, position = MESSAGE.unpack(job)
                try:
                    self._claim_and_put(self._build(ticket, position))
                except Exception as error:
                    error.add_note(
                        "In a loader's worker:\n" + "".join(traceback.format_tb(error.__traceback__))
                    )
                    self._claim_and_put(error)
                channel.send(MESSAGE.pack(position, self._output))
                self._output = None

    def _build(self, ticket: int, position: int) -> object:
        if self._pass is None or self._pass[0] != ticket:
            self._pass = ticket, self._board.epoch.get()[0]
            if self._builder.cache:
                self._builder.cache.refresh(ticket)
        epoch = self._pass[1]
        fetch = (
            functools.partial(self._ring.fetch, ticket, len(epoch.rows))
            if epoch.recipe.mixes
            else Window().over(self._builder.own(epoch, position))
        )
        return self._builder.build(
            epoch, position, fetch, self._allocate, lambda: self._board.ticket != ticket
        )

    def _claim(self) -> Block:
        """Return this job's output block. Taking the first free one, and late, keeps the others untouched."""
        if self._output is None:
            with self._locks.held(0):
                self._output = bytes(self._board.states).index(FREE)
                self._board.states[self._output] = CLAIMED
            self._board.outputs[self._output].rewind()
        return self._board.outputs[self._output]

    def _claim_and_put(self, result: object) -> None:
        """Publish `result`. It is built before this call, so a block is still claimed as late as can be."""
        self._claim().put(result)

    def _allocate(self, _: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        return self._claim().reserve(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)


def main() -> None:
    """Run the workers until one of them ends, and exit with its status."""
    # A scheduler signals a whole job, and the trainer may still want batches before it saves and stops.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    channel = socket.socket(fileno=int(sys.argv[1]))
    board = Board([Block(int(argument)) for argument in sys.argv[2:]])
    builder, count, ahead, (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES) = board.builder.get()[0]
    worker, children = Worker(board, builder, ahead), set()
    # A worker that is sent a job should not preempt the trainer that sent it.
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    cv2.setNumThreads(1)
    keep_heap()
    gc.freeze()  # a collection would copy every page that holds an imported object
    try:
        for _ in range(count):
            if not (child := os.fork()):
                _live(worker, channel)
            children.add(child)
        channel.close()
        child, status = os.wait()
        children.remove(child)
    finally:
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    code = os.waitstatus_to_exitcode(status)
    os._exit(code if code >= 0 else 128 - code)


def _live(worker: Worker, channel: socket.socket) -> None:
    try:
        worker.serve(channel)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


if __name__ == "__main__":
    main()

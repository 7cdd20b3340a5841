"""A loader's worker processes, as the trainer's process sees them."""

import contextlib
import functools
import itertools
import os
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable, Generator, Iterator

import numpy as np
from PIL import Image, ImageFile

from ..augment.targets import Allocate
from ..errors import DataError
from ..host.blocks import Block
from ..host.board import FREE, LENT, MESSAGE, Board
from ..host.builder import Builder, Epoch, HostBatch
from .prefetch import prefetch

_HELD = 4  # batches that the caller may keep in shared memory; further ones are copied out of it
_PATIENCE = 5  # seconds for workers to stop, should they all hang in a read
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork)


class Crew:
    """Processes that build one pass at a time, with `ahead` batches under way. They end with this object."""

    def __init__(self, builder: Builder, workers: int, ahead: int) -> None:
        self.workers, self._ahead, self._owner = workers, ahead, os.getpid()
        # The caller holds some output blocks, and at worst as many again are being filled or copied from.
        self._board = Board([Block() for _ in range(3 + 2 * (ahead + _HELD))])
        self._board.builder.put(
            (builder, workers, ahead, (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES))
        )
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._channel.setblocking(True)  # whatever `socket.setdefaulttimeout` says
            theirs.setblocking(True)
            self._process = _start([theirs.fileno(), *self._board.descriptors])
        self.stop = weakref.finalize(self, _stop, self._board, self._channel, self._process, self._owner)
        self._passes = self._answered = 0
        self._answers: dict[int, int] = {}
        self._lost: list[int] = []

    @property
    def is_usable(self) -> bool:
        """Whether it can take another pass."""
        return self._owner == os.getpid() and not self._lost and self._process.poll() is None

    def run(
        self, epoch: Epoch, positions: range, allocate: Allocate, copies: bool
    ) -> Generator[tuple[HostBatch, HostBatch | None], None, None]:
        """Yield as `prefetch` does. With `copies`, large arrays are always moved to what `allocate` gives."""
        board, sent = self._board, itertools.count()

        def jobs() -> Iterator[Callable[[], HostBatch]]:
            for position in positions:
                next(sent)
                with contextlib.suppress(ConnectionError):  # waiting for the answer tells what happened
                    self._channel.send(MESSAGE.pack(self._passes, position), socket.MSG_NOSIGNAL)
                yield functools.partial(self._receive, position, allocate, copies)

        def cancel() -> None:
            board.ticket = 0

        board.epoch.rewind()
        board.epoch.put(epoch)
        board.ticket = self._passes = self._passes + 1
        self._answered = 0
        try:
            # Only copying is worth a thread: each time one wakes, the trainer hands over the GIL.
            yield from prefetch(jobs(), int(copies), self._ahead, cancel)
        except GeneratorExit:
            if self._owner == os.getpid():
                self._drain(next(sent))
            raise
        except BaseException:  # an interrupt may have come between any two steps
            self.stop()
            raise

    def _drain(self, sent: int) -> None:
        """Wait for the cancelled jobs of a pass, and free their blocks."""
        while self._answered < sent and self._listen():
            pass
        while self._answers:
            self._board.states[self._answers.popitem()[1]] = FREE

    def _listen(self) -> bool:
        """Wait for one answer. Return false if the workers are gone."""
        with contextlib.suppress(OSError):
            if answer := self._channel.recv(MESSAGE.size):
                position, self._answers[position] = MESSAGE.unpack(answer)
                self._answered += 1
                return True
        return False

    def _receive(self, position: int, allocate: Allocate, copies: bool) -> HostBatch:
        while position not in self._answers:
            if not self._listen():
                raise RuntimeError(_obituary(self._process.wait()))
        number, states = self._answers.pop(position), self._board.states
        batch, memory = self._board.outputs[number].get()
        states[number] = LENT
        weakref.finalize(memory, _release, states, number, _forks, self._lost).atexit = False
        if isinstance(batch, Exception):
            if isinstance(batch, DataError):  # it names the file, and where it was raised is of no use
                del batch.__notes__
            raise batch
        if copies or bytes(states).count(LENT) > self._ahead + _HELD:
            for name, array in batch.arrays.items():
                if np.may_share_memory(array, memory):
                    batch.arrays[name] = allocate(name, array.shape, array.dtype)
                    np.copyto(batch.arrays[name], array)
        return batch


def _release(states: memoryview, number: int, forks: int, lost: list[int]) -> None:
    """Free a block that nothing refers to, unless a process that was forked meanwhile may still."""
    if forks == _forks:
        states[number] = FREE
    else:
        lost.append(number)


def _start(descriptors: list[int]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", f"-Xutf8={sys.flags.utf8_mode}", "-m", "libreyolo_data.host.worker"]
    settings = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    settings |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    return subprocess.Popen(
        [*command, *map(str, descriptors)],
        stdin=subprocess.DEVNULL,
        env=os.environ | settings,
        pass_fds=descriptors,
        process_group=0,
    )


def _stop(board: Board, channel: socket.socket, process: subprocess.Popen[bytes], owner: int) -> None:
    with channel:
        if owner == os.getpid():
            board.ticket = 0
            channel.shutdown(socket.SHUT_RDWR)  # closing would not do, if a forked process holds a copy
            try:
                process.wait(_PATIENCE)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def _obituary(code: int) -> str:
    number = -code if code < 0 else code - 128
    if number == signal.SIGKILL:
        return "A loader's worker was killed, most likely for lack of memory. Use fewer workers or a smaller batch."
    cause = f"was ended by signal {number}" if number > 0 else "failed, and printed why"
    return f"A loader's worker {cause}. Pass processes=False to use threads."

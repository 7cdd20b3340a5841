"""A loader's worker processes, as the trainer's process sees them.

An output block goes back to the workers once no process can read its batch.
"""

import contextlib
import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Generator
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageFile

from ...device.buffers import RegisteredMemory
from ...errors import DataError
from ..builder import Builder, HostBatch
from ..epoch import Epoch
from ..prefetch import refuse_after_fork
from .blocks import OWN, Block, published, unpack
from .children import forks_workers, start_with_channel
from .files import above_standard_streams
from .shared_images import ring_length
from .shared_state import ANSWER, CANCELLED, CLOSED, FREE, JOB, LENT, Setup, SharedState, WorkerState

_WORKER_MODULE = "libreyolo_data.loader.processes.worker"
_HELD = 4  # batches that the caller may keep in shared memory; further ones are copied out of it
_CANCEL_PATIENCE = 3  # seconds for cancelled jobs to end, after which they count as stuck in a read
_PATIENCE = 5  # seconds for workers to stop, should even a kill not end their reads
_LOOK_SECONDS = 0.25  # between looks at whether the workers live. Windows heeds Ctrl-C only then.
_KILLED = 9


class WorkerPool:
    """Processes that build one pass at a time, with `ahead` batches under way. They end with this object.

    Args:
        device: If it is a GPU, the shared memory is registered with it.
        shares_ring: Whether batches refer to the workers' window of images, as those for the device's renderer do.
        pickled_steps: The user's `cpu_transforms`, whose libraries the workers import once for all.
    """

    def __init__(
        self,
        builder: Builder,
        workers: int,
        ahead: int,
        device: torch.device,
        shares_ring: bool,
        pickled_steps: bytes | None = None,
    ) -> None:
        self._settings = (workers, ahead, shares_ring)
        self._ahead = ahead
        self._owner = os.getpid()
        self._registered = RegisteredMemory(device) if device.type == "cuda" else None
        # The caller holds some output blocks, and at worst as many again are being filled or copied from.
        output_count = 2 * (ahead + _HELD)
        # The device may be reading one batch while the next is received. Neither is among those ahead any more.
        ring_blocks = ring_length(builder.batch_size, ahead + 2 if shares_ring else ahead)
        with above_standard_streams():
            ring = [Block() for _ in range(ring_blocks)]
            self._shared = SharedState(output_count, ring if shares_ring else [])
            among_workers = WorkerState(ring)
            setup_block = Block()
            self._channel, theirs = _channel()
        self._lender = Lender(self._shared, ahead + _HELD, reaches_caller=self._registered is None)
        setup = Setup(
            builder=builder,
            shared=self._shared,
            among_workers=among_workers,
            trainer=self._owner,
            forks=workers if forks_workers() else 0,
            is_registered=self._registered is not None,
            max_image_pixels=Image.MAX_IMAGE_PIXELS,
            load_truncated_images=ImageFile.LOAD_TRUNCATED_IMAGES,
            pickled_steps=pickled_steps,
        )
        # On Windows, workers open the files by name, so these must last until then.
        self._unopened = (setup_block, among_workers) if sys.platform == "win32" else None
        self._processes: list[subprocess.Popen[bytes]] = []
        self.stop = weakref.finalize(
            self, _stop, self._shared, self._channel, self._processes, self._registered, self._owner
        )
        with theirs:
            setup_block.put(setup)
            blocks = [setup_block, *self._shared.blocks]
            descriptors = {*(block.file.descriptor for block in blocks), *among_workers.descriptors}
            address = pickle.dumps(setup_block).hex()
            for _ in range(1 if setup.forks else workers):
                self._processes.append(start_with_channel(_WORKER_MODULE, address, theirs, list(descriptors)))
        self._received = b""  # the start of an answer
        self._passes = 0
        self._unanswered = 0
        self._answers: dict[int, int] = {}  # the output block of each position

    @property
    def is_running(self) -> bool:
        """Whether the processes are alive, and are this process's own."""
        return self._owner == os.getpid() and all(process.poll() is None for process in self._processes)

    def suits(self, workers: int, ahead: int, shares_ring: bool) -> bool:
        """Return whether it can take another pass, with these settings."""
        is_idle = not self._unanswered and not self._answers  # it is not, if `_drain` was interrupted
        return self.is_running and is_idle and self._settings == (workers, ahead, shares_ring)

    def run(self, epoch: Epoch) -> Generator[HostBatch, None, None]:
        """Yield the batches of one pass. A batch's `device_work` is valid until the second after it is asked for."""
        self._shared.epoch.rewind()
        self._shared.epoch.put(epoch)
        self._passes += 1
        self._shared.pass_number = self._passes
        self._shared.next_position = epoch.positions.start
        unsent = iter(epoch.positions)
        try:
            for _ in itertools.islice(unsent, self._ahead):
                self._send_job()
            for position in epoch.positions:
                batch = self._receive(position)
                for _ in itertools.islice(unsent, 1):
                    self._send_job()
                yield batch
                del batch  # so that its block is free while this waits for the next
                refuse_after_fork(self._owner)
        except GeneratorExit:
            if self.is_running:
                self._drain()
            raise
        except BaseException:  # an interrupt may have come between any two steps
            self.stop()
            raise

    def _send_job(self) -> None:
        self._unanswered += 1
        with contextlib.suppress(OSError):  # waiting for the answer tells what happened
            self._channel.send(JOB, getattr(socket, "MSG_NOSIGNAL", 0))

    def _drain(self) -> None:
        """Cancel the jobs of a pass, wait for them, and free their blocks. Workers that are stuck are ended."""
        self._shared.pass_number = CANCELLED
        deadline = monotonic() + _CANCEL_PATIENCE
        while self._unanswered:
            if not self._listen() or (self._unanswered and monotonic() > deadline):
                self.stop()
                return
        while self._answers:
            _, number = self._answers.popitem()
            self._shared.states[number] = FREE

    def _listen(self) -> bool:
        """Wait a moment for an answer. Return false if a worker is gone."""
        try:
            data = self._channel.recv(ANSWER.size - len(self._received))
        except TimeoutError:
            return self.is_running
        except OSError:
            return False
        self._received += data
        if len(self._received) == ANSWER.size:
            position, number = ANSWER.unpack(self._received)
            self._received = b""
            self._answers[position] = number
            self._unanswered -= 1
        return bool(data) and self.is_running

    def _receive(self, position: int) -> HostBatch:
        while position not in self._answers:
            if not self._listen():
                self.stop()
                raise RuntimeError(_cause_of_death(max((each.wait() for each in self._processes), key=abs)))
        result = self._unpack(self._answers.pop(position))
        if isinstance(result, DataError):  # it names the file, and where it was raised is of no use
            del vars(result)["__notes__"]
        if isinstance(result, Exception):
            raise result
        return result

    def _unpack(self, number: int) -> Any:
        """Return what is in an output block, which stays lent for as long as any of its arrays lives."""
        shared = self._shared
        memory, is_lent = self._lender.lend(number)
        (packed,) = published(memory)
        used = {place[0] for place in packed[1]}
        if is_lent and OWN in used:
            self._register(shared.outputs[number], memory)
        borrowed = {other: shared.ring[other].memory() for other in used - {OWN}}
        for other, ring_memory in borrowed.items():
            self._register(shared.ring[other], ring_memory)
        return unpack(packed, memory, borrowed)

    def _register(self, block: Block, memory: NDArray[np.uint8]) -> None:
        if self._registered:
            self._registered.cover(block.file.descriptor, block.mapped(len(memory)), len(memory))


def _channel() -> tuple[socket.socket, socket.socket]:
    """Return the loader's end of a new channel, and the end that all its workers share."""
    ours, theirs = socket.socketpair()
    if ours.family != getattr(
        socket, "AF_UNIX", None
    ):  # on Windows it is TCP, which holds small messages back
        for end in (ours, theirs):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    ours.settimeout(_LOOK_SECONDS)
    theirs.setblocking(True)  # whatever `socket.setdefaulttimeout` says
    return ours, theirs


def _stop(
    shared: SharedState,
    channel: socket.socket,
    processes: list[subprocess.Popen[bytes]],
    registered: RegisteredMemory | None,
    owner: int,
) -> None:
    with channel:
        if owner != os.getpid():
            return
        shared.pass_number = CLOSED
        with contextlib.suppress(OSError):  # the workers may be gone
            channel.shutdown(socket.SHUT_RDWR)  # closing would not do, if a forked process holds a copy
        deadline = monotonic() + _PATIENCE
        for process in processes:
            try:
                process.wait(max(deadline - monotonic(), 0))
            except subprocess.TimeoutExpired:
                _kill(process)
        if registered:
            registered.release()


def _kill(process: subprocess.Popen[bytes]) -> None:
    """End a process, and the workers that it has forked."""
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError):  # it has not made its group yet
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def _cause_of_death(code: int) -> str:
    number = -code if code < 0 else code - 128
    if number == _KILLED:
        return "A loader's worker was killed, most likely for lack of memory. Use fewer workers or a smaller batch."
    is_signal = 0 < number < signal.NSIG
    cause = (
        f"was ended by signal {number}"
        if is_signal
        else f"ended with status {code}, and may have printed why"
    )
    return f"A loader's worker {cause}. Pass processes=False to use threads."


@dataclass(eq=False)
class _Loan:
    """A block that holds a batch of the caller's.

    If the caller forks meanwhile, the loan gets a pipe. Each process that has the batch keeps the writing end
    open, so the reading end shows when the last has let go.
    """

    number: int
    block: Block
    pipe: list[int] = field(default_factory=list)

    def is_with_forks(self) -> bool:
        """Whether a forked process still has the batch, which this one has let go."""
        try:
            if self.pipe:
                os.read(self.pipe[0], 1)
        except BlockingIOError:
            return True
        return False


_SEEN_BY_CALLER: set[_Loan] = set()


def _before_fork() -> None:
    """After a fork, neither process may see what the other writes into a batch, or what a worker does.

    Mapping every batch privately would do that too, but would fault its pages in anew each time.
    """
    for loan in list(_SEEN_BY_CALLER):
        loan.block.unshare()
        if not loan.pipe:
            with above_standard_streams():
                loan.pipe += os.pipe()
            os.set_blocking(loan.pipe[0], False)
            weakref.finalize(loan, os.close, loan.pipe[0]).atexit = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)


class Lender:
    """Lends up to `limit` of the output blocks.

    Args:
        reaches_caller: Whether the caller gets the arrays themselves, and not copies on a GPU.
    """

    def __init__(self, shared: SharedState, limit: int, reaches_caller: bool) -> None:
        self._shared = shared
        self._limit = limit
        self._reaches_caller = reaches_caller
        self._owner = os.getpid()
        self._with_forks: list[_Loan] = []  # those that only forked processes still refer to

    def lend(self, number: int) -> tuple[NDArray[np.uint8], bool]:
        """Return the bytes of a block, and whether they are lent. Past the limit, they are a copy."""
        for _ in range(len(self._with_forks)):
            self.take_back(self._with_forks.pop(0))
        states = self._shared.states
        loan = _Loan(number, self._shared.outputs[number])
        memory = loan.block.memory()
        if bytes(states).count(LENT) >= self._limit:
            copy = memory.copy()
            states[number] = FREE
            return copy, False
        states[number] = LENT
        if self._reaches_caller:
            _SEEN_BY_CALLER.add(loan)
        # A batch that outlives its loader should keep its own block, and not all the others.
        weakref.finalize(memory, _release, weakref.ref(self), loan).atexit = False
        return memory, True

    def take_back(self, loan: _Loan) -> None:
        """Free a block, unless a process that was forked while it was lent may still read it."""
        if self._owner != os.getpid():
            return
        if loan.is_with_forks():
            self._with_forks.append(loan)
        else:
            self._shared.states[loan.number] = FREE


def _release(reference: "weakref.ref[Lender]", loan: _Loan) -> None:
    _SEEN_BY_CALLER.discard(loan)
    if loan.pipe:
        os.close(loan.pipe[1])
    if lender := reference():
        lender.take_back(loan)

"""A loader's worker processes, as the trainer's process sees them."""

import contextlib
import itertools
import os
import select
import signal
import socket
import subprocess
import weakref
from collections.abc import Generator
from time import monotonic
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageFile

from ...device.registered import RegisteredMemory
from ...errors import DataError
from ..builder import Builder, HostBatch
from ..epoch import Epoch
from ..prefetch import refuse_after_fork
from .blocks import OWN, Block, above_standard_streams, published, unpack
from .children import start_module
from .lending import Lender
from .ring import ring_length
from .shared_state import FREE, MESSAGE, Setup, SharedState

_HELD = 4  # batches that the caller may keep in shared memory; further ones are copied out of it
_CANCEL_PATIENCE = 3  # seconds for cancelled jobs to end, after which they count as stuck in a read
_PATIENCE = 5  # seconds for workers to stop, should even a kill not end their reads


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
        shared_blocks = ring_length(builder.batch_size, ahead + 2) if shares_ring else 0
        with above_standard_streams():
            self._shared = SharedState.create(output_count, shared_blocks)
            self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._lender = Lender(self._shared, ahead + _HELD, reaches_caller=self._registered is None)
        setup = Setup(
            builder=builder,
            workers=workers,
            ahead=ahead,
            is_registered=self._registered is not None,
            max_image_pixels=Image.MAX_IMAGE_PIXELS,
            load_truncated_images=ImageFile.LOAD_TRUNCATED_IMAGES,
            pickled_steps=pickled_steps,
        )
        self._shared.setup.put(setup)
        with theirs:
            self._channel.setblocking(True)  # whatever `socket.setdefaulttimeout` says
            theirs.setblocking(True)
            descriptors = [theirs.fileno(), *self._shared.descriptors]
            self._process = start_module(
                "libreyolo_data.loader.processes.worker",
                [output_count, *descriptors],
                descriptors=descriptors,
            )
        self.stop = weakref.finalize(
            self, _stop, self._shared, self._channel, self._process, self._registered, self._owner
        )
        self._passes = 0
        self._unanswered = 0
        self._answers: dict[int, int] = {}  # the output block of each position

    @property
    def is_running(self) -> bool:
        """Whether the processes are alive, and are this process's own."""
        return self._owner == os.getpid() and self._process.poll() is None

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
        unsent = iter(epoch.positions)
        try:
            for position in itertools.islice(unsent, self._ahead):
                self._send(position)
            for position in epoch.positions:
                batch = self._receive(position)
                for following in itertools.islice(unsent, 1):
                    self._send(following)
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

    def _send(self, position: int) -> None:
        self._unanswered += 1
        with contextlib.suppress(OSError):  # waiting for the answer tells what happened
            self._channel.send(MESSAGE.pack(self._passes, position), socket.MSG_NOSIGNAL)

    def _drain(self) -> None:
        """Cancel the jobs of a pass, wait for them, and free their blocks. Workers that are stuck are ended."""
        self._shared.pass_number = 0
        answers = select.poll()
        answers.register(self._channel, select.POLLIN)
        deadline = monotonic() + _CANCEL_PATIENCE
        while self._unanswered:
            if not answers.poll(1000 * max(deadline - monotonic(), 0)) or not self._listen():
                self.stop()
                return
        while self._answers:
            _, number = self._answers.popitem()
            self._shared.states[number] = FREE

    def _listen(self) -> bool:
        """Wait for one answer. Return false if the workers are gone."""
        with contextlib.suppress(OSError):
            if answer := self._channel.recv(MESSAGE.size):
                position, number = MESSAGE.unpack(answer)
                self._answers[position] = number
                self._unanswered -= 1
                return True
        return False

    def _receive(self, position: int) -> HostBatch:
        while position not in self._answers:
            if not self._listen():
                raise RuntimeError(_cause_of_death(self._process.wait()))
        result = self._unpack(self._answers.pop(position))
        if isinstance(result, DataError):  # it names the file, and where it was raised is of no use
            del result.__notes__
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
            self._registered.cover(block.descriptor, block.mapped(len(memory)), len(memory))


def _stop(
    shared: SharedState,
    channel: socket.socket,
    process: subprocess.Popen[bytes],
    registered: RegisteredMemory | None,
    owner: int,
) -> None:
    with channel:
        if owner != os.getpid():
            return
        shared.pass_number = 0
        channel.shutdown(socket.SHUT_RDWR)  # closing would not do, if a forked process holds a copy
        try:
            process.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if registered:
            registered.release()


def _cause_of_death(code: int) -> str:
    number = -code if code < 0 else code - 128
    if number == signal.SIGKILL:
        return "A loader's worker was killed, most likely for lack of memory. Use fewer workers or a smaller batch."
    cause = f"was ended by signal {number}" if number > 0 else "failed, and printed why"
    return f"A loader's worker {cause}. Pass processes=False to use threads."

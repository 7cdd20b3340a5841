"""Turning arriving images into upright (h, w, C) pixels in the device's memory.

Images of every size would fragment torch's allocator, which would then hold far more than they need.
"""

import contextlib
import ctypes
import functools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from ..render.device_work import Arrival
from ..structures.timings import Timings

_MOST_DECODED_BYTES = 144 << 20  # at full size, in one call. nvJPEG takes three times this for itself
DECODER_BYTES = 4 * _MOST_DECODED_BYTES
_HARDWARE_BACKEND = 3  # NVJPEG_BACKEND_HARDWARE
_CARDS_WITH_ENGINE = re.compile(r"\b(A100|A800|A30|H100|H200|H800|H20|GH200|B200|B300|GB200|GB300)\b")
# For each EXIF orientation, whether the upright image's x and y run against the stored ones that they come from.
_FLIPS = {
    1: (False, False),
    2: (True, False),
    3: (True, True),
    4: (False, True),
    5: (False, False),
    6: (True, False),
    7: (True, True),
    8: (False, True),
}


@dataclass(eq=False)
class Chunk:
    """One allocation, filled from the start."""

    memory: Tensor
    address: int
    capacity: int
    used: int = 0


@dataclass(frozen=True, eq=False)
class Slot:
    """The memory of one image. It keeps its chunk alive."""

    chunk: Chunk
    start: int
    address: int


class Arena:
    """Hands out slots. A chunk is freed with the last of them."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._chunk: Chunk | None = None

    def has_room(self, size: int) -> bool:
        """Whether a slot of `size` bytes needs no new chunk."""
        return self._chunk is not None and self._chunk.used + size <= self._chunk.capacity

    def grow(self, capacity: int) -> None:
        """Begin a new chunk, on the current stream."""
        memory = torch.empty(capacity, dtype=torch.uint8, device=self._device)
        self._chunk = Chunk(memory, memory.data_ptr(), capacity)

    def take(self, size: int) -> Slot:
        """Return the next `size` bytes, for which there must be room."""
        chunk = self._chunk
        assert chunk is not None and self.has_room(size)
        start = chunk.used
        chunk.used += size
        return Slot(chunk, start, chunk.address + start)


Placed = tuple[Arrival, Slot]


@functools.cache
def has_jpeg_engine(device: torch.device) -> bool:
    """Whether nvJPEG decodes in the card's hardware.

    Otherwise it does most of the work on the processor, and here that would be one thread of the trainer's. A
    GeForce may lack the engine although its architecture has one, and a container may withhold it.
    """
    if device.type != "cuda" or torch.version.hip:
        return False
    nvjpeg = _loaded_nvjpeg()
    if nvjpeg is None:
        return _CARDS_WITH_ENGINE.search(torch.cuda.get_device_name(device)) is not None
    handle = ctypes.c_void_p()
    with torch.cuda.device(device):
        is_refused = nvjpeg.nvjpegCreateEx(_HARDWARE_BACKEND, None, None, 0, ctypes.byref(handle))
        if not is_refused:
            nvjpeg.nvjpegDestroy(handle)
    return not is_refused


def _loaded_nvjpeg() -> Any:
    """Return the nvJPEG library that torchcodec uses, or None if that cannot be found."""
    with contextlib.suppress(ImportError, OSError, RuntimeError, AttributeError):
        import torchcodec.decoders  # noqa: F401

        for mapping in psutil.Process().memory_maps():
            if re.match(r"(lib)?nvjpeg(64|[.-])", os.path.basename(mapping.path)):
                return ctypes.CDLL(mapping.path)
    return None


def wait_for(stream: torch.cuda.Stream) -> None:
    """Sleep until `stream` has run. Synchronising the stream itself would spin on a core."""
    if not stream.query():
        stream.record_event(torch.cuda.Event(blocking=True)).synchronize()


def wait_for_current_stream(device: torch.device) -> None:
    """Sleep until the work that this thread has started on `device` is done."""
    if device.type == "cuda":
        wait_for(torch.cuda.current_stream(device))


def pixel_bytes(arrival: Arrival) -> int:
    """Return the memory that an image will take."""
    return arrival.size[0] * arrival.size[1] * arrival.channels


def store_images(placed: Sequence[Placed], device: torch.device, timings: Timings) -> None:
    """Start to copy or decode each image into its slot, on the current stream."""
    clock = perf_counter()
    for arrival, slot in placed:
        if not arrival.is_jpeg:
            out = slot.chunk.memory[slot.start : slot.start + pixel_bytes(arrival)]
            out.copy_(_as_tensor(arrival), non_blocking=True)
    clock = timings.lap("device", clock)

    for group in _groups([(arrival, slot) for arrival, slot in placed if arrival.is_jpeg]):
        _decode(group, device)
        timings.decodes += len(group)
        timings.device_decodes += len(group)
        clock = timings.lap("nvjpeg", clock)


def _as_tensor(arrival: Arrival) -> Tensor:
    return torch.frombuffer(arrival.data, dtype=torch.uint8)


def _decoded_bytes(arrival: Arrival) -> int:
    return arrival.header[0] * arrival.header[1] * 3


def _groups(jpegs: list[Placed]) -> Iterator[list[Placed]]:
    """Yield as many at a time as can be held at full size.

    The engine decodes several side by side, and a call lasts as long as its longest. So like goes with like.
    """
    group: list[Placed] = []
    total = 0
    for arrival, slot in sorted(jpegs, key=lambda placed: len(placed[0].data), reverse=True):
        size = _decoded_bytes(arrival)
        if group and total + size > _MOST_DECODED_BYTES:
            yield group
            group = []
            total = 0
        group.append((arrival, slot))
        total += size
    if group:
        yield group


def _decode(group: list[Placed], device: torch.device) -> None:
    """Decode JPEGs, and start to write each to its slot."""
    from . import kernels  # imports Triton

    # The JPEG engine may be given memory that the last group's kernel has yet to read.
    wait_for_current_stream(device)
    images = _decode_all([_as_tensor(arrival) for arrival, _ in group], device)
    images = [image.contiguous() for image in images]
    jobs = [_job(image, arrival, slot.address) for image, (arrival, slot) in zip(images, group)]
    kernels.reduce(np.array(jobs, np.int64), device)


def _decode_all(files: list[Tensor], device: torch.device) -> list[Tensor]:
    """Return (3, H, W) images. One file that nvJPEG refuses fails its whole call, and is decoded by libjpeg."""
    from torchcodec.decoders import decode_jpeg

    try:
        return list(decode_jpeg(files, device=device))
    except RuntimeError as error:
        if "out of memory" in str(error):  # torchcodec wraps torch's own error
            raise torch.OutOfMemoryError(str(error)) from None
        if len(files) == 1:
            return [image.to(device) for image in decode_jpeg(files)]
    half = len(files) // 2
    return _decode_all(files[:half], device) + _decode_all(files[half:], device)


def _job(image: Tensor, arrival: Arrival, address: int) -> tuple[int, ...]:
    """Return the row of `kernels.reduce` that finishes one decoded image."""
    stored_width, stored_height, _ = arrival.header
    if image.shape != (3, stored_height, stored_width):  # the kernel would read past its end
        raise RuntimeError(
            f"The device decoded image {arrival.row} of the dataset as {tuple(image.shape)}, but its header says "
            f'{stored_width}x{stored_height}. Pass decode="host".'
        )
    width, height = arrival.size
    flips_x, flips_y = _FLIPS[arrival.orientation]
    across = -3 if flips_x else 3
    down = -3 * width if flips_y else 3 * width
    channel = -1 if arrival.is_swapped else 1
    first = flips_x * (width - 1) * 3 + flips_y * (height - 1) * width * 3 + arrival.is_swapped * 2
    steps = (down, across) if arrival.orientation >= 5 else (across, down)
    return (image.data_ptr(), stored_width, stored_height, arrival.step, address, first, *steps, channel)

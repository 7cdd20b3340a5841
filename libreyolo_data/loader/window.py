"""The sliding window of decoded images: each is decoded once an epoch, however many samples show it."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ..errors import DataError
from ..reading.reading import SampleInfo

MIN_WINDOW = 128

Reserve = Callable[[int], NDArray[np.uint8]]  # gives that many bytes, in which to put a sample
Decoded = SampleInfo | DataError
Read = Callable[[int, Reserve], Decoded]  # given a position in the epoch's order
# Gives what is at some positions, having read each only if no other batch has. It reads those of the
# range first, the batch's own: its partners are mostly other workers' own, and are ready by then.
Fetch = Callable[[range, Sequence[int], Read], list[Decoded]]


def on_heap(size: int) -> NDArray[np.uint8]:
    """Return `size` bytes of this process's own memory."""
    return np.empty(size, np.uint8)


def mixing_window(batch_size: int) -> int:
    """Return how many images a batch may draw partners from."""
    return max(MIN_WINDOW, 2 * batch_size)


class Recycler(threading.local):
    """Keeps the last `count` images that each thread has read, and frees one just before it reads another.

    malloc then gives the new image the old one's memory. Were a batch's images freed all at once, it would hand
    their pages back to the system, and fault in new ones for the next batch.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._kept: deque[Decoded] = deque()

    def around(self, fetch: Fetch) -> Fetch:
        """Return a `fetch` that reads through this."""
        return lambda own, positions, read: fetch(own, positions, functools.partial(self._read, read))

    def _read(self, read: Read, position: int, reserve: Reserve) -> Decoded:
        if len(self._kept) == self._count:
            self._kept.popleft()
        self._kept.append(read(position, reserve))
        return self._kept[-1]


class _Slot:
    """One image, decoded by the first thread that needs it."""

    __slots__ = ("_lock", "_result")

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._result: Decoded | None = None

    def get(self, position: int, read: Read) -> Decoded:
        if self._result is None:
            with self._lock:
                if self._result is None:
                    self._result = read(position, on_heap)
        return self._result


class Window:
    """The window of one process's threads. Only the thread that hands out their jobs moves it."""

    def __init__(self) -> None:
        self._slots: dict[int, _Slot] = {}

    def over(self, span: range) -> Fetch:
        """Move to `span`. An image is freed once it has left the window and its last batch is rendered."""
        self._slots = {at: self._slots.get(at) or _Slot() for at in span}
        return functools.partial(_fetch, self._slots)


def _fetch(slots: dict[int, _Slot], own: range, positions: Sequence[int], read: Read) -> list[Decoded]:
    for at in own:
        slots[at].get(at, read)
    return [slots[at].get(at, read) for at in positions]

"""The sliding window of decoded images: each is decoded once an epoch, however many samples show it."""

import threading
from collections.abc import Callable

import numpy as np

from ..errors import DataError
from ..samples import Sample

MIN_WINDOW = 128


class Slot:
    """One image, decoded by the first thread that needs it."""

    __slots__ = ("_lock", "_result", "position")

    def __init__(self, position: int) -> None:
        self.position = position
        self._lock = threading.Lock()
        self._result: Sample | DataError | None = None

    def get(self, read: Callable[[int], Sample]) -> Sample | DataError:
        """Return the decoded sample, or what went wrong."""
        if self._result is None:
            with self._lock:
                if self._result is None:
                    try:
                        self._result = read(self.position)
                    except DataError as error:
                        self._result = error
        return self._result


class Window:
    """Hands out slots, for positions in an epoch's order that only move forwards.

    Only the iterating thread uses it. A batch holds on to its own slots, so an image is freed once it
    has left the window and its last batch is rendered.
    """

    def __init__(self, count: int, size: int) -> None:
        self._count, self._size = count, size
        self._slots: dict[int, Slot] = {}

    def span(self, end: int) -> range:
        """Return the positions that the batch ending at `end` may draw partners from."""
        end = min(max(end, self._size), self._count)
        return range(max(end - self._size, 0), end)

    def slots(self, positions: np.ndarray, span: range) -> list[Slot]:
        """Return the slots at `positions`, and forget those before `span`."""
        self._slots = slots = {at: slot for at, slot in self._slots.items() if at >= span.start}
        return [slots.get(at) or slots.setdefault(at, Slot(at)) for at in positions.tolist()]

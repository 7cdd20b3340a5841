"""Where bytes that were fetched ahead wait for their reader.

A loader's worker cannot know which batch it will build next. So the buffer is memory that they all share:
one requests a file, and any other reads it. New bytes overwrite the oldest, which bounds the memory.
"""

import functools
import mmap
import multiprocessing
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from time import monotonic, sleep
from typing import Any, NamedTuple

import numpy as np

from ...errors import RemoteError
from .folders import Entry

CAPACITY = 256 << 20
_SLOTS = 8192
_PATIENCE = 20  # seconds; after that a reader fetches for itself, as the other process may be stuck or gone
_FORGOTTEN = 60  # seconds after which what nobody has read makes room
_END = 2**62
_POLL = 0.002
_COMING, _UNREAD, _READ = range(3)
_COLUMNS = ("key", "start", "stop", "state", "place", "size", "time", "total", "tag", "modified", "is_sure")


class Piece(NamedTuple):
    """Part of a file, and what the server said of the whole file when it sent that."""

    start: int
    data: bytes
    entry: Entry

    def covers(self, start: int, stop: int) -> bool:
        """Whether it has all that the file has between those offsets."""
        return self.start <= start and min(stop, self.entry.size) <= self.start + len(self.data)


class PrefetchBuffer:
    """Pieces of files, each file known by a number. Slots and bytes are both used in a circle.

    Args:
        zeros: Gives at least that many bytes of shared memory.
        locked: Keeps all other threads and processes out.
    """

    def __init__(
        self, zeros: Callable[[int], Any], locked: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._locked = locked
        count = len(_COLUMNS) * _SLOTS + 2
        with locked():
            memory = memoryview(zeros(8 * count + CAPACITY))
        numbers = np.frombuffer(memory, np.int64, count)
        self._bytes = memory[numbers.nbytes :]
        self._counts = numbers[:2]  # of the slots claimed and the bytes written, ever
        columns = numbers[2:].reshape(-1, _SLOTS)
        self._key, self._start, self._stop, self._state = columns[:4]
        self._place, self._size, self._time = columns[4:7]
        self._entries = columns[7:].T  # (slots, 4)

    def claim(self, wanted: list[tuple[int, int, int, int]]) -> list[int | None]:
        """Return a ticket for each (key, start, stop, expected size) that is not here yet and has room."""
        tickets: list[int | None] = []
        with self._locked():
            now = int(monotonic())
            is_awaited = (self._key != 0) & (self._state != _READ) & (self._time > now - _FORGOTTEN)
            room = CAPACITY // 2 - int(self._size[is_awaited].sum())
            for key, start, stop, size in wanted:
                if size > room or self._find(key, start, stop) is not None:
                    tickets.append(None)
                    continue
                ticket = int(self._counts[0])
                slot = ticket % _SLOTS
                self._counts[0] += 1
                self._key[slot], self._start[slot], self._stop[slot] = key, start, stop
                self._state[slot], self._size[slot], self._time[slot] = _COMING, size, now
                room -= size
                tickets.append(ticket)
        return tickets

    def put(self, ticket: int, piece: Piece | None) -> None:
        """Hand in what a ticket was for, or None if that could not be fetched."""
        slot = ticket % _SLOTS
        with self._locked():
            if self._counts[0] - ticket > _SLOTS:  # the slot has gone to another
                return
            if piece is None or len(piece.data) > CAPACITY // 2:
                self._key[slot] = 0
                return
            size = len(piece.data)
            place = int(self._counts[1])
            if place % CAPACITY + size > CAPACITY:
                place += -place % CAPACITY
            self._counts[1] = place + size
            offset = place % CAPACITY
            self._bytes[offset : offset + size] = piece.data
            self._start[slot], self._size[slot] = piece.start, size
            self._entries[slot] = piece.entry.row
            self._stop[slot] = _END if piece.start + size == piece.entry.size else piece.start + size
            self._place[slot], self._state[slot] = place, _UNREAD

    def take(self, key: int, start: int, stop: int) -> Piece | None:
        """Return a piece that covers those offsets, waiting for it if it is on its way."""
        while True:
            with self._locked():
                slot = self._find(key, start, stop)
                if slot is None:
                    return None
                if self._state[slot] != _COMING:
                    self._state[slot] = _READ
                    offset = int(self._place[slot]) % CAPACITY
                    data = bytes(self._bytes[offset : offset + int(self._size[slot])])
                    return Piece(int(self._start[slot]), data, Entry.of_row(self._entries[slot].tolist()))
            sleep(_POLL)

    def _find(self, key: int, start: int, stop: int) -> int | None:
        slots = np.flatnonzero(self._key == key)
        if len(slots) > 1:  # the members of an archive
            slots = slots[(self._start[slots] <= start) & (self._stop[slots] >= stop)]
        for slot in slots.tolist():
            if self._state[slot] == _COMING:
                is_usable = monotonic() - int(self._time[slot]) < _PATIENCE
            else:
                is_usable = self._counts[1] - self._place[slot] <= CAPACITY
            if is_usable and self._start[slot] <= start and stop <= self._stop[slot]:
                return int(slot)
        return None


def buffer_for_forks() -> PrefetchBuffer:
    """Return a buffer for this process and those that it forks from now on, such as a `DataLoader`'s workers."""
    lock = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn").Lock()

    @contextmanager
    def locked() -> Iterator[None]:
        # Short waits are counted, since one long one would run out while the whole job is suspended.
        if not any(lock.acquire(timeout=1) for _ in range(_PATIENCE)):
            raise RemoteError("A process was killed while it read remote files. Start the program again.")
        try:
            yield
        finally:
            lock.release()

    return PrefetchBuffer(functools.partial(mmap.mmap, -1), locked)


_new_buffer = buffer_for_forks


def make_buffer_with(make: Callable[[], PrefetchBuffer]) -> None:
    """Have this process use another buffer, which is made only if it reads remote files."""
    global _new_buffer
    _new_buffer = make
    shared_buffer.cache_clear()


@functools.cache
def shared_buffer() -> PrefetchBuffer:
    """Return the one buffer of this process."""
    return _new_buffer()

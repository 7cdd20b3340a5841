"""Decoded images that stay on the device from one epoch to the next."""

from typing import Any

import numpy as np
import torch

from ..io.memory import available_memory, cache_gigabytes
from ..render.device_work import CACHE_ENTRY, NO_VERSION, Arrival
from .decoding import Arena, Chunk, Slot, pixel_bytes

_BUDGET_SHARE = 0.25  # of the card's memory, unless LIBREYOLO_DATA_CACHE_GB says otherwise
_RESERVE_SHARE = 0.1  # of the card's memory is left free in any case
_LEAST_CHUNK = 16 << 20
_MOST_CHUNK = 256 << 20


class DeviceCache:
    """Fills as images first arrive, and drops none: workers write their addresses into later batches.

    Attributes:
        entries: A `CACHE_ENTRY` for each row of the dataset.
        size: The bytes that it holds.
        trouble: Why nothing more is added, once that is so.
    """

    def __init__(self, rows: int, device: torch.device) -> None:
        self.entries = np.zeros(rows, CACHE_ENTRY)
        self.size = 0
        self.trouble: str | None = None
        self._device = device
        self._arena = Arena(device)
        self._chunks: set[Chunk] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceCache, (len(self.entries), self._device)

    def emptied(self) -> "DeviceCache":
        """Return a new cache for the same dataset."""
        return DeviceCache(len(self.entries), self._device)

    def address(self, arrival: Arrival) -> int:
        """Return where this very image is; 0 if it is not here."""
        entry = self.entries[arrival.row].item()
        return entry[0] if entry[1:4] == arrival.identity else 0

    def reserve(self, arrival: Arrival) -> Slot | None:
        """Return a slot for an image, or None if it cannot be kept."""
        size = pixel_bytes(arrival)
        if arrival.version == NO_VERSION or self.trouble:
            return None
        if not self._arena.has_room(size):
            room, limit = self.room()
            if room < size:
                self.trouble = limit
                return None
            # Doubling keeps the unused end small beside what is used, whatever the size of the dataset.
            wanted = min(max(self.size, _LEAST_CHUNK), _MOST_CHUNK)
            capacity = max(size, int(min(wanted, room)))
            self._arena.grow(capacity)
            self.size += capacity
        return self._arena.take(size)

    def add(self, arrival: Arrival, slot: Slot) -> None:
        """Keep an image that has been written to its slot."""
        self._chunks.add(slot.chunk)
        self.entries[arrival.row] = (slot.address, *arrival.identity, *arrival.header)

    def room(self) -> tuple[float, str]:
        """Return the bytes that may still be added, and the limit that they would reach."""
        if self._device.type == "cuda":
            free, total = torch.cuda.mem_get_info(self._device)
        else:
            free = available_memory()
            total = free + self.size
        gigabytes = cache_gigabytes(default=_BUDGET_SHARE * total / 2**30)
        budget = f"the device's cache has reached its {gigabytes:.3g} GiB, which LIBREYOLO_DATA_CACHE_GB can change"
        return min(
            (gigabytes * 2**30 - self.size, budget),
            (free - _RESERVE_SHARE * total, "the device's memory is short"),
        )

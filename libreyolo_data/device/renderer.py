"""Rendering on the device, from a window of images that are kept there."""

from collections.abc import Mapping
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..render.device_work import Arrival, DeviceWork
from ..structures.timings import Timings
from .cache import DeviceCache
from .decoding import Arena, Placed, Slot, pixel_bytes, store_images

_CHUNK = 32 << 20


class _Held(NamedTuple):
    address: int
    slot: Slot | None  # which keeps the image alive, unless the cache does


class Renderer:
    """Renders the batches of one pass, in order and on one stream. Each image reaches the device once."""

    def __init__(self, device: torch.device, dtype: torch.dtype, cache: DeviceCache | None) -> None:
        self._device = device
        self._dtype = dtype
        self._cache = cache
        self._arena = Arena(device)
        self._window: dict[int, _Held] = {}

    def render(self, work: DeviceWork, timings: Timings) -> Tensor:
        """Start to render one batch, and return its (B, C, H, W) images."""
        from . import kernels  # imports Triton

        if work.arrivals:
            self._admit(work.arrivals, timings)
        clock = perf_counter()
        addresses = work.addresses.copy()
        in_window = np.flatnonzero(addresses == 0)
        addresses[in_window] = [self._window[key].address for key in work.keys[in_window].tolist()]

        width, height = work.kernel_input.size
        batch_size, channels, _ = work.kernel_input.colours.shape
        shape = (batch_size, channels, height, width)
        images = torch.empty(shape, dtype=self._dtype, device=self._device)
        kernels.render(work.kernel_input, addresses, images)

        # Freed memory is reused only by later work on this stream, so the kernel may still be running.
        self._window = {key: held for key, held in self._window.items() if key >= work.keep_from}
        timings.lap("device", clock)
        return images

    def _admit(self, arrivals: Mapping[int, Arrival], timings: Timings) -> None:
        """Put arriving images in the cache while it has room, and the others in the window."""
        cache = self._cache
        kept: dict[int, Placed] = {}  # by row, since a sampler may repeat one
        passing: list[Placed] = []
        for key, arrival in arrivals.items():
            if cache and (address := cache.address(arrival)):
                self._window[key] = _Held(address, None)
                continue
            slot = cache.reserve(arrival) if cache and arrival.row not in kept else None
            if slot:
                kept[arrival.row] = (arrival, slot)
            else:
                slot = self._take(pixel_bytes(arrival))
                passing.append((arrival, slot))
            self._window[key] = _Held(slot.address, slot)
        store_images([*kept.values(), *passing], self._device, timings)
        if cache:
            for arrival, slot in kept.values():
                cache.add(arrival, slot)

    def _take(self, size: int) -> Slot:
        if not self._arena.has_room(size):
            self._arena.grow(max(size, _CHUNK))
        return self._arena.take(size)

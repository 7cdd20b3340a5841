"""The loader that a trainer's own validator draws from.

A score moves if a single pixel does. So the images are read and decoded by this package, at their full size, and then
get the trainer's own resizing and targets. Every epoch has the same batches, so the finished ones are kept.

Kept images and class masks that a trainer has widened are stored as bytes, where no value changes by that.
"""

import contextlib
import functools
import uuid
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import tree_flatten, tree_unflatten

from ...batch.images import IMAGENET
from ...device.buffers import Buffers
from ...io.cache import PIXELS, make_entry
from ...io.memory import Budget, is_on_network
from ...io.storage import cache_dir
from ...loader.cache.ram_folders import RamFolderUse
from ...loader.cache.store import Store
from ...loader.prefetch import in_background, prefetch

_MOST_THREADS = 8  # a trainer's preparation holds Python's lock for part of its time
_BATCHES_AHEAD = 2


class Packing(NamedTuple):
    """How bytes become an array again."""

    dtype: Any
    levels: NDArray[np.float32] | None = None  # (3, 256) what each byte of each channel stands for


def _known_levels() -> list[NDArray[np.float32]]:
    """Return what each of the trainers' normalizations makes of each byte, down to its rounding."""
    raw = np.tile(np.arange(256, dtype=np.float32), (3, 1))
    unit = raw / np.float32(255)
    statistics = np.array(IMAGENET)[..., None]  # (2, 3, 1)
    mean, deviation = statistics.astype(np.float32)
    raw_mean, raw_deviation = (statistics * 255).astype(np.float32)
    from_raw = (raw - raw_mean) / raw_deviation
    return [unit, raw, (unit - mean) / deviation, from_raw, from_raw[::-1]]


_LEVELS = _known_levels()


def pack(array: NDArray[Any]) -> tuple[NDArray[Any], Packing | None]:
    """Return `array` as bytes and how to unpack those, or else as it is and None."""
    if array.dtype == np.float32 and array.ndim == 4 and array.shape[1] == 3:
        for levels in _LEVELS:
            pixels = _pixels_of(array, levels)
            if pixels is not None:
                return pixels, Packing(np.float32, levels)
    if array.dtype == np.int64 and array.ndim == 3:
        classes = array.astype(np.uint8)
        if np.array_equal(classes, array):
            return classes, Packing(np.int64)
    return array, None


def unpack(packed: NDArray[np.uint8], packing: Packing, buffers: Buffers) -> NDArray[Any]:
    """Return the array that `pack` was given, in memory from `buffers`."""
    array = buffers.take(packing.dtype.__name__, packed.shape, packing.dtype)
    if packing.levels is None:
        array[:] = packed
        return array
    for image, channel in np.ndindex(packed.shape[:2]):
        cv2.LUT(packed[image, channel], packing.levels[channel], dst=array[image, channel])
    return array


def _pixels_of(images: NDArray[np.float32], levels: NDArray[np.float32]) -> NDArray[np.uint8] | None:
    """Return the bytes that `levels` turn into exactly these (B, 3, H, W) images, or None if there are none."""
    pixels = np.empty(images.shape, np.uint8)
    for image, channel in np.ndindex(images.shape[:2]):
        plane = np.ascontiguousarray(images[image, channel])
        lowest, highest = levels[channel, [0, -1]].tolist()
        gain = 255 / (highest - lowest)
        nearest = cv2.convertScaleAbs(plane, dst=pixels[image, channel], alpha=gain, beta=-lowest * gain)
        if not np.array_equal(cv2.LUT(nearest, levels[channel]), plane):
            return None
    return pixels


class ValidationSet(Protocol):
    """A validation set in a trainer's own form. Several threads may read it at once."""

    def __len__(self) -> int: ...

    def __getitem__(self, position: int) -> Any: ...

    def request(self, positions: Sequence[int]) -> None:
        """Begin to fetch the files of some samples."""


class ValLoader:
    """Yields `collate` of the samples that `sampler` names, `batch_size` at a time.

    Args:
        workers: The threads that prepare samples. With 0, the caller's does.
        cache: A mode of the `Loader`'s. Any but None keeps finished batches in RAM, as far as its budget goes.

    Attributes:
        waited: The seconds that its caller has waited for batches.
    """

    def __init__(
        self,
        dataset: ValidationSet,
        batch_size: int,
        sampler: Any,
        collate: Callable[[list[Any]], Any],
        workers: int,
        cache: str | None,
    ) -> None:
        self.dataset = dataset
        self.batch_size = batch_size
        self.sampler = sampler
        self.num_workers = min(workers, _MOST_THREADS)
        self.waited = 0.0
        self._collate = collate
        self._kept = _KeptBatches(cache)
        self._passes: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()
        positions = list(sampler)
        self._batches = [
            positions[start : start + batch_size] for start in range(0, len(positions), batch_size)
        ]

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        asked = perf_counter()
        self._kept.begin()
        batches = in_background(self._build(), _BATCHES_AHEAD) if self.num_workers else self._build()
        self._passes.add(batches)
        with closing(batches):
            for batch in batches:
                self.waited += perf_counter() - asked
                yield batch
                asked = perf_counter()

    def close(self) -> None:
        """End unfinished passes and their threads, and free the kept batches. The loader stays usable."""
        for batches in list(self._passes):
            batches.close()
        self._kept.close()

    def _build(self) -> Generator[Any, None, None]:
        missing = [number for number in range(len(self)) if number not in self._kept]
        ahead = max(self.batch_size, self.num_workers)
        samples = prefetch(self._jobs(missing), self.num_workers, ahead, stop=lambda: None)
        with closing(samples):
            for number, positions in enumerate(self._batches):
                if number in self._kept:
                    batch = self._kept.get(number)
                    # Under pressure, the memory may have been given back since the pass began.
                    yield self._collate([self.dataset[at] for at in positions]) if batch is None else batch
                    continue
                batch = self._collate([next(samples) for _ in positions])
                self._kept.put(number, batch)
                yield batch

    def _jobs(self, numbers: list[int]) -> Iterator[Callable[[], Any]]:
        for place, number in enumerate(numbers):
            for soon in numbers[place : place + _BATCHES_AHEAD + 1]:
                self.dataset.request(self._batches[soon])
            for position in self._batches[number]:
                yield functools.partial(self.dataset.__getitem__, position)


class _Kept(NamedTuple):
    """A batch, less its tensors."""

    structure: Any
    leaves: list[Any]
    tensor_places: list[int]  # among the leaves
    packings: list[Packing | None]  # of each tensor
    mark: int  # of the tensors' entry


class _KeptBatches:
    """Batches whose tensors lie in a RAM cache, within the budget that the training images' cache has too."""

    def __init__(self, mode: str | None) -> None:
        folder = cache_dir(PIXELS, f"ram-{uuid.uuid4().hex}")
        self._is_on = mode is not None and not (mode == "auto" and is_on_network(folder))
        self._budget = Budget.of("auto" if mode == "auto" else "ram", folder)
        self._store = Store(folder)
        self._buffers = Buffers(pinned=False, spare=_BATCHES_AHEAD + 2)
        self._use: RamFolderUse | None = None
        self._kept: dict[int, _Kept] = {}

    def __contains__(self, number: int) -> bool:
        return number in self._kept

    def begin(self) -> None:
        """Get ready for a pass."""
        if not self._is_on:
            return
        with contextlib.suppress(OSError):  # nothing is kept if the folder cannot be written
            self._use = self._use or RamFolderUse(self._budget.folder)
            make_entry(self._budget.folder, "validation batches")
            self._budget = self._budget.renewed()
            self._store.refresh()
        if not any(self._budget.folder.glob("*.data")):
            self._kept.clear()

    def put(self, number: int, batch: Any) -> None:
        """Keep a batch, if there is room."""
        if self._use is None:
            return
        leaves, structure = tree_flatten(batch)
        places = [
            place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor) and leaf.numel()
        ]
        packed = [pack(leaves[place].numpy()) for place in places]
        arrays = [array for array, _ in packed]
        packings = [packing for _, packing in packed]
        with contextlib.suppress(OSError):
            if self._budget.shortage(sum(array.nbytes for array in arrays)) is None:
                mark = self._store.put(_key(number), None, arrays)
                for place in places:
                    leaves[place] = None
                self._kept[number] = _Kept(structure, leaves, places, packings, mark)

    def get(self, number: int) -> Any:
        """Return a copy of a batch, which its caller may change; None if it is gone."""
        kept = self._kept[number]
        entry = self._store.get(_key(number), lambda _: True, self._reserve, kept.mark)
        if entry is None:
            return None
        leaves = [leaf.copy() if isinstance(leaf, np.ndarray) else leaf for leaf in kept.leaves]
        for place, array, packing in zip(kept.tensor_places, entry.arrays, kept.packings):
            if packing is not None:
                array = unpack(array, packing, self._buffers)
            leaves[place] = torch.from_numpy(array)
        return tree_unflatten(leaves, kept.structure)

    def _reserve(self, size: int) -> NDArray[np.uint8]:
        return self._buffers.take("entry", (size,), np.uint8)

    def close(self) -> None:
        """Free them all."""
        self._kept.clear()
        self._buffers.clear()
        if self._use:
            self._use.end()
            self._use = None


def _key(number: int) -> bytes:
    return number.to_bytes(16, "little")

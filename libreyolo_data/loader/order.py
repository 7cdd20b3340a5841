"""Which samples a rank sees in an epoch, and in which order."""

import functools
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .tiles.order import TileGroups


def random_stream(seed: int, *key: int) -> np.random.Generator:
    """Return a generator that depends only on `seed` and `key`."""
    return np.random.default_rng(np.random.SeedSequence(seed % 2**64, spawn_key=key))


class SetEpochSpy:
    """Stands in for a sampler's `set_epoch`, so that loaders learn of the calls that users make.

    No attribute would tell: samplers store the epoch under any name, and setting it twice changes nothing.
    """

    def __init__(self, sampler: Any) -> None:
        self.wrapped = functools.partial(type(sampler).set_epoch, sampler)  # what the loader calls
        self.calls = 0
        epoch = getattr(sampler, "epoch", 0)  # where torch's samplers keep what was set before
        self.epoch = epoch if isinstance(epoch, int) else 0

    @classmethod
    def on(cls, sampler: Any) -> "SetEpochSpy | None":
        """Return the spy on `sampler`, after putting one in. None if it has no `set_epoch`, or is immutable."""
        if not hasattr(type(sampler), "set_epoch") or not hasattr(sampler, "__dict__"):
            return None
        # A shallow copy of a sampler carries the spy of its original.
        if not isinstance(sampler.set_epoch, cls) or sampler.set_epoch.wrapped.args[0] is not sampler:
            vars(sampler)["set_epoch"] = cls(sampler)
        return sampler.set_epoch

    def __call__(self, epoch: int) -> None:
        self.wrapped(epoch)
        self.epoch = operator.index(epoch)
        self.calls += 1


@dataclass(frozen=True)
class Order:
    """The order of `count` samples, shared out among ranks and cut into batches.

    In training all ranks get equally many, a few being repeated if need be. In evaluation none is repeated.
    Tiles are shared out by image, unless a sampler sets their order.
    """

    count: int
    batch_size: int
    seed: int
    shuffle: bool
    drop_last: bool
    sampler: Iterable[int] | None
    is_training: bool
    tile_groups: TileGroups | None = None

    @property
    def interleaves_tiles(self) -> bool:
        """Whether this is the shuffled order of tiles, in which a few images at a time take turns."""
        return self.tile_groups is not None and self.sampler is None and self.shuffle

    def _shard(self, rank: int, world_size: int) -> tuple[int, int]:
        is_sharded = getattr(self.sampler, "num_replicas", 1) > 1  # as torch's DistributedSampler is
        return (0, 1) if is_sharded else (rank, world_size)

    def _share(self, total: int, rank: int, world_size: int) -> int:
        if not self.is_training:
            return len(range(rank, total, world_size))
        return total // world_size if self.drop_last else -(-total // world_size)

    def batches(self, samples: int) -> int:
        """Return the number of batches that `samples` make."""
        return samples // self.batch_size if self.drop_last else -(-samples // self.batch_size)

    def length(self, rank: int, world_size: int) -> int:
        """Return the number of a rank's batches in an epoch."""
        total = self.count if self.sampler is None else len(self.sampler)  # type: ignore[arg-type]
        return self.batches(self._share(total, *self._shard(rank, world_size)))

    @property
    def is_repeatable(self) -> bool:
        """Whether an epoch's order follows from its number. That of torch's random samplers does not."""
        return self.sampler is None or hasattr(self.sampler, "set_epoch")

    def draw(self, epoch: int) -> NDArray[np.int64]:
        """Return the samples of `epoch`, for all ranks."""
        if self.sampler is None and self.shuffle:
            rng = random_stream(self.seed, epoch)
            return self.tile_groups.shuffled(rng) if self.tile_groups else rng.permutation(self.count)
        if self.sampler is None:
            return np.arange(self.count)
        if hasattr(self.sampler, "set_epoch"):
            set_epoch = self.sampler.set_epoch
            if isinstance(set_epoch, SetEpochSpy):
                set_epoch = set_epoch.wrapped
            set_epoch(epoch)
        given = np.array(list(self.sampler))
        if given.size and (given.ndim != 1 or given.dtype.kind not in "iu"):
            raise TypeError(
                f"A sampler gives positions, as whole numbers, and this one gave {given.tolist()[0]!r}. "
                "For weights, use torch's WeightedRandomSampler."
            )
        rows = given.astype(np.int64)
        outside = rows[(rows < 0) | (rows >= self.count)]
        if len(outside):
            raise IndexError(f"The sampler gave {outside[0]}, but the dataset has {self.count} samples.")
        return rows

    def of_rank(self, rows: NDArray[np.int64], rank: int, world_size: int) -> NDArray[np.int64]:
        """Return a rank's share of an epoch's `rows`."""
        rank, world_size = self._shard(rank, world_size)
        count = self._share(len(rows), rank, world_size)
        if self.tile_groups is None or self.sampler is not None:
            return rows.take(rank + world_size * np.arange(count), mode="wrap")
        # One stretch for each rank, so that only the images at its ends are decoded by two.
        own = np.array_split(rows, world_size)[rank]
        if self.shuffle:
            own = self.tile_groups.interleaved(own)
        if not len(own):
            return rows[:count]
        return np.pad(own, (0, 1), mode="edge")[:count]  # a share is one tile short at most

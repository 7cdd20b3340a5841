"""Which samples a rank sees in an epoch, and in which order."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


def random_stream(seed: int, *key: int) -> np.random.Generator:
    """Return a generator that depends only on `seed` and `key`."""
    return np.random.default_rng(np.random.SeedSequence(seed % 2**64, spawn_key=key))


@dataclass(frozen=True)
class Order:
    """The order of `count` samples, cut into batches."""

    count: int
    batch_size: int
    seed: int
    shuffle: bool
    drop_last: bool
    sampler: Iterable[int] | None

    def batches(self, samples: int | None = None) -> int:
        """Return the number of batches that `samples` make; by default, those of an epoch."""
        if samples is None:
            samples = self.count if self.sampler is None else len(self.sampler)  # type: ignore[arg-type]
        return samples // self.batch_size if self.drop_last else -(-samples // self.batch_size)

    def rows(self, epoch: int) -> np.ndarray:
        """Return the samples of `epoch`."""
        if self.sampler is None:
            return (
                random_stream(self.seed, epoch).permutation(self.count)
                if self.shuffle
                else np.arange(self.count)
            )
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)
        rows = np.fromiter(self.sampler, np.int64)
        if len(outside := rows[(rows < 0) | (rows >= self.count)]):
            raise IndexError(f"The sampler gave {outside[0]}, but the dataset has {self.count} samples.")
        return rows

"""A feed's sampler, as a run uses it."""

from collections.abc import Iterator
from typing import Any

import torch

from ...errors import ConfigError
from ...loader.order import random_stream


def run_sampler(sampler: Any, sample_count: int, seed: int) -> Any:
    """Return the sampler for a run on `sample_count` samples, or None if the feed has none."""
    if sampler is None:
        return None
    weights = getattr(sampler, "weights", None)  # where ours and torch's keep one for each sample
    if weights is not None and len(weights) != sample_count:
        raise ConfigError(
            f"The sampler was made for {len(weights):,} samples, and the training data has {sample_count:,}. "
            "Make it for the dataset that you pass to feed."
        )
    return sampler if hasattr(sampler, "set_epoch") else _SeededByEpoch(sampler, seed)


class _SeededByEpoch:
    """Makes a sampler give a resumed run the epochs of an unbroken one, whichever generator it draws from."""

    def __init__(self, sampler: Any, seed: int) -> None:
        self.num_replicas = getattr(sampler, "num_replicas", 1)
        self._sampler = sampler
        self._seed = seed
        self._epoch = 0
        self._drawn = 0  # epochs
        self._positions: list[int] | None = None

    def __len__(self) -> int:
        return len(self._sampler)

    def set_epoch(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._positions = None
        self._epoch = epoch

    def __iter__(self) -> Iterator[int]:
        if self._positions is None:
            for passed in range(self._drawn, self._epoch):  # these move the sampler's own generator on
                self._draw(passed)
            self._positions = self._draw(self._epoch)
            self._drawn = self._epoch + 1
        return iter(self._positions)

    def _draw(self, epoch: int) -> list[int]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(random_stream(self._seed, epoch).integers(2**63)))
            return list(self._sampler)

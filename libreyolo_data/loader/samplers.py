"""Showing images of rare classes more often."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from ..io.option_names import checks_options
from ..structures.index import Index, trainable
from .inputs import unwrap
from .order import random_stream


def repeat_factors(index: Index, threshold: float | None, power: float) -> NDArray[np.float64]:
    """Return each image's weight, as in LVIS (Gupta et al., 2019): that of its rarest class.

    A class found in a share f of the images weighs `(threshold / f) ** power`, and 1 at least. A tile
    weighs what its whole image does, since training moves it about in that.
    """
    if index.tiling is not None:
        images, of_tile = np.unique(np.asarray(index.whole_rows), return_inverse=True)
        return repeat_factors(index.tiling.whole.take(images), threshold, power)[of_tile]
    objects = trainable(index.objects)
    class_count = len(index.schema.names)
    # One number for each pair of an image and a class that it holds.
    pairs = np.unique(objects.owners * class_count + objects.values.labels)
    images, classes = np.divmod(pairs, class_count)
    weights = np.ones(len(index))
    if not len(classes):
        return weights
    shares = np.bincount(classes) / len(index)
    if threshold is None:
        threshold = float(np.median(shares[shares > 0]))
    np.maximum.at(weights, images, (threshold / shares[classes]) ** power)
    return weights


class RepeatFactorSampler(torch.utils.data.Sampler[int]):
    """Class-balanced sampling, for `Loader` and for torch's `DataLoader`.

    Every epoch has the same length, and each image appears its expected number of times, rounded up or down.

    Args:
        threshold: Classes in a smaller share of the images are repeated. By default, the median class's share.
        length: Samples per epoch. By default the sum of the weights, so that no image is ever left out.
    """

    @checks_options()
    def __init__(
        self,
        dataset: torch.utils.data.Dataset,
        threshold: float | None = None,
        power: float = 0.5,
        length: int | None = None,
        seed: int = 0,
    ) -> None:
        _, whole = unwrap(dataset, for_loader=False)
        index = whole.index
        if power and not index.schema.kind.has_labels:
            raise ValueError(f"A {index.schema.task} dataset has no objects whose classes could be balanced.")
        self.weights = repeat_factors(index, threshold, power)
        self._length = int(np.ceil(self.weights.sum())) if length is None else length
        self._seed = seed
        self.epoch = 0  # the latest that was set
        self._upcoming = 0

    def __len__(self) -> int:
        return self._length

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the next pass."""
        self.epoch = epoch
        self._upcoming = epoch

    def __iter__(self) -> Iterator[int]:
        rng = random_stream(self._seed, self._upcoming)
        self._upcoming += 1
        # The images lie end to end, each as long as its weight, and evenly spaced marks pick among them.
        order = rng.permutation(len(self.weights))
        ends = np.cumsum(self.weights[order])
        marks = (np.arange(self._length) + rng.random()) * ends[-1] / self._length
        picked = np.minimum(np.searchsorted(ends, marks), len(order) - 1)
        return iter(rng.permutation(order[picked]).tolist())

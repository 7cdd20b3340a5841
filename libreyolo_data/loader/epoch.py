"""What the workers need to know about one pass."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..augment.recipe import Augment
from ..render.pixels import Output
from ..structures.index import Index
from .cache.pixels import CacheUse
from .cpu_transforms.transforms import CpuTransforms
from .order import random_stream
from .stats import Route
from .tiles.order import Visits
from .window import mixing_window

_REQUESTED_AHEAD = 128  # images beyond the batches under way, which covers the delay of a server


@dataclass(frozen=True, eq=False)
class Epoch:
    """One rank's pass over an epoch. A batch's position counts batches, and an image's counts `rows`."""

    rows: NDArray[np.int64]  # this rank's samples, in order
    batch_size: int
    positions: range  # the batches of this pass
    recipe: Augment
    seed: int
    number: int
    rank: int
    is_training: bool
    skip_errors: bool
    route: Route
    output: Output
    device_cache: NDArray[np.void] | None  # its entries when the pass began
    cpu_transforms: CpuTransforms | None
    cache: CacheUse | None  # None if the pass decodes every image
    under_way: int = 1  # batches that are built at once
    tiles: Index | None = None  # a tiled dataset's index, with the places of this epoch
    visits: Visits | None = None  # to the whole images of those

    @property
    def span(self) -> range:
        """The positions of all images that this pass may show."""
        images_of = self.window if self.recipe.mixes else self.own
        return range(images_of(self.positions[0]).start, images_of(self.positions[-1]).stop)

    def random_stream(self, position: int) -> np.random.Generator:
        """Return the generator of all draws of a batch."""
        return random_stream(self.seed, self.number, self.rank, position)

    def own(self, position: int) -> range:
        """Return the positions of a batch's main images."""
        start = position * self.batch_size
        return range(start, min(start + self.batch_size, len(self.rows)))

    def soon_needed(self, position: int) -> range:
        """Return the positions whose files a batch requests for later ones. Each falls to one batch."""
        lead = self.under_way * self.batch_size + _REQUESTED_AHEAD
        own = self.own(position)
        start = self.window(position).start if position == self.positions.start else own.start + lead
        end_of_pass = min(self.positions.stop * self.batch_size, len(self.rows))
        return range(start, min(own.start + self.batch_size + lead, end_of_pass))

    def window(self, position: int) -> range:
        """Return the positions that all images of a batch are drawn from."""
        size = mixing_window(self.batch_size) if self.recipe.mixes else self.batch_size
        stop = min(max(self.own(position).stop, size), len(self.rows))
        return range(max(stop - size, 0), stop)

    def arriving(self, position: int) -> range:
        """Return the positions of the images that reach the device with a batch."""
        if self.route.render == "host":
            return range(0)
        if not self.recipe.mixes:
            return self.own(position)
        window = self.window(position)
        if position == self.positions.start:
            return window
        return range(self.window(position - 1).stop, window.stop)

    def first_needed_after(self, position: int) -> int:
        """Return the first position whose image a later batch may show."""
        if self.recipe.mixes:
            return self.window(position + 1).start
        return self.own(position).stop

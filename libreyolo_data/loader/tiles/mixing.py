"""An order of tiles in which a batch mixes several images, and yet only a few are in memory at a time."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...structures.columns import ranges
from ...structures.index import Index

# These set the order, so they must not depend on the machine.
MIXED_BYTES = 768 << 20  # of the decoded images that are mixed at a time
LEAST_MIXED = 2
MOST_MIXED = 64
_BYTES_OF_MAP_VALUE = 4


@dataclass(frozen=True, eq=False)
class TileGroups:
    """Which tiles come from the same image."""

    images: NDArray[np.int64]  # (n,) that of each tile
    image_bytes: NDArray[np.int64]  # (m,) about what each image takes when decoded, with its maps

    @classmethod
    def of(cls, index: Index) -> "TileGroups | None":
        """Return those of `index`; None if it is not tiled."""
        if index.tiling is None:
            return None
        sizes = index.tiling.whole.sizes
        assert sizes is not None and index.whole_rows is not None
        map_values = sum(kind.scale**2 for kind in index.schema.maps)
        pixel_bytes = index.schema.channels + _BYTES_OF_MAP_VALUE * map_values
        return cls(index.whole_rows, sizes.prod(axis=1, dtype=np.int64) * pixel_bytes)

    def shuffled(self, rng: np.random.Generator) -> NDArray[np.int64]:
        """Return all tiles, image by image. The images are in random order, and so are the tiles of each."""
        turns = rng.permutation(len(self.image_bytes))
        rows = rng.permutation(len(self.images))
        return rows[np.argsort(turns[self.images[rows]], kind="stable")]

    def interleaved(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Reorder `rows`, which come image by image, so that the tiles of a few images take turns.

        A window slides over the images, one image per step. Each image's tiles are spread evenly over the
        steps in which it is in the window.
        """
        if not len(rows):
            return rows
        images = self.images[rows]
        starts = run_starts(images)
        counts = np.diff(starts, append=len(rows))
        numbers = np.arange(len(starts))

        window_ends = _window_ends(self.image_bytes[images[starts]])
        last_step = np.searchsorted(window_ends, len(starts))
        first_steps = np.searchsorted(window_ends, numbers, "right")
        step_counts = np.minimum(numbers, last_step) + 1 - first_steps

        places_in_image = ranges(np.zeros_like(counts), counts) + 0.5
        times = first_steps.repeat(counts) + places_in_image * (step_counts / counts).repeat(counts)
        return rows[np.argsort(times, kind="stable")]


def run_starts(images: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the places at which another image begins."""
    return np.flatnonzero(np.diff(images, prepend=-1))


def _window_ends(image_bytes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return where the window ends that begins at each image."""
    numbers = np.arange(len(image_bytes))
    totals = np.cumsum(image_bytes)
    ends = np.searchsorted(totals, totals - image_bytes + MIXED_BYTES, "right")
    return np.minimum(ends.clip(numbers + LEAST_MIXED, numbers + MOST_MIXED), len(image_bytes))

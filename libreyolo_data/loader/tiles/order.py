"""An order of tiles in which a batch mixes several images, and for how long a pass keeps each of those in memory."""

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


@dataclass(frozen=True, eq=False)
class Visits:
    """A visit decodes one image, cuts some tiles from it, and frees it. Visits are numbered as they begin."""

    of_position: NDArray[np.int64]  # (n,) the visit of each position in the epoch's order
    starts: NDArray[np.int64]  # (V,) the first position of each
    images: NDArray[np.int64]  # (V,) as rows of the whole images' index
    image_bytes: NDArray[np.int64]  # (V,)

    @classmethod
    def of(cls, groups: TileGroups, rows: NDArray[np.int64], is_interleaved: bool) -> "Visits":
        """Return those of a rank's `rows`. An interleaved order was made for one visit to each image."""
        images = groups.images[rows]
        if is_interleaved:
            _, firsts, places = np.unique(images, return_index=True, return_inverse=True)
            own_starts = firsts[places]
        else:
            own_starts = _starts_within_memory(images, groups.image_bytes)
        starts, of_position = np.unique(own_starts, return_inverse=True)
        return cls(of_position, starts, images[starts], groups.image_bytes[images[starts]])

    def __len__(self) -> int:
        return len(self.starts)


def _starts_within_memory(images: NDArray[np.int64], image_bytes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the position at which the visit of each position begins.

    When too many images are in memory, the one that has gone unused for longest has its visit ended.
    """
    runs = run_starts(images)
    sizes = image_bytes.tolist()
    open_visits: dict[int, int] = {}  # the start of each, by image; the latest to be used comes last
    used_bytes = 0
    starts = []
    for position, image in zip(runs.tolist(), images[runs].tolist()):
        if image not in open_visits:
            used_bytes += sizes[image]
        open_visits[image] = open_visits.pop(image, position)
        starts.append(open_visits[image])
        while len(open_visits) > (LEAST_MIXED if used_bytes > MIXED_BYTES else MOST_MIXED):
            oldest = next(iter(open_visits))
            del open_visits[oldest]
            used_bytes -= sizes[oldest]
    return np.array(starts, np.int64).repeat(np.diff(runs, append=len(images)))

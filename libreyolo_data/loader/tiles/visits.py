"""For how long a pass keeps each whole image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .mixing import LEAST_MIXED, MIXED_BYTES, MOST_MIXED, TileGroups, run_starts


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

"""The tiles of a dataset that is scored: which of them a batch shows, and which belong to each image."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from ...batch import Batch
from ...structures.geometry import move_upright
from ...structures.index import Index
from ..records import Detections
from .joining import join

_SLACK = 0.05  # pixels of the original, for the rounding of float32 matrices


class Grid:
    """The tiles of a tiled `index`."""

    def __init__(self, index: Index) -> None:
        assert index.tiling is not None and index.whole_rows is not None and index.regions is not None
        whole_rows, self._images = np.unique(index.whole_rows, return_inverse=True)
        self.whole = index.tiling.whole.take(whole_rows)  # the images that have a tile
        self._regions = index.regions.astype(np.int64)
        self._tiles_of_file = defaultdict(list)
        names = list(self.whole.images.names)
        for tile, image in enumerate(self._images.tolist()):
            self._tiles_of_file[names[image]].append(tile)

    def tiles_of(self, batch: Batch) -> list[int]:
        """Return the row of each sample of `batch`, whose files are the dataset's, and which is not warped."""
        matrices = batch.matrices.cpu().numpy().astype(np.float64)
        height, width = batch.images.shape[2:]
        views = move_upright(np.tile([0.0, 0.0, width, height], (len(batch), 1)), matrices)
        steps = np.abs(matrices[:, :2, :2]).sum(axis=2)
        tiles = []
        for position, file, view, step in zip(batch.indices.tolist(), batch.files, views, steps):
            own = np.array(self._tiles_of_file[file])
            fitting = own[_is_view_of(self._regions[own], view, step)].tolist()
            if not fitting:
                raise ValueError(
                    f"This batch shows {file} from ({view[0]:.0f}, {view[1]:.0f}) to ({view[2]:.0f}, "
                    f"{view[3]:.0f}), which is no tile of the evaluator's grid. The loader's tiling differs "
                    "from the evaluator's: give both the same tiled dataset. If they have the same one, build the "
                    "loader with augment=False, since training draws its tiles anew each epoch."
                )
            tiles.append(
                position if position in fitting else fitting[0]
            )  # A `Subset` counts its own positions.
        return tiles

    def of_tiles_alone(self, batch: Batch, tiles: list[int]) -> Batch:
        """Return `batch` as if its `tiles` were the original images, so that no mask is larger than one."""
        regions = torch.from_numpy(self._regions[tiles])
        matrices = batch.matrices.cpu().clone()
        matrices[:, :2, 2] -= regions[:, :2]
        return replace(batch, matrices=matrices, original_sizes=(regions[:, 2:] - regions[:, :2]).flip(1))

    def joined(self, found: Mapping[int, Detections]) -> dict[int, Detections]:
        """Return the predictions by row of `whole`, given those by tile, each in pixels of its own tile."""
        assert self.whole.sizes is not None
        tiles_of_image = defaultdict(list)
        for tile in sorted(found):
            tiles_of_image[int(self._images[tile])].append(tile)
        return {
            image: join(
                [found[tile] for tile in tiles], self._regions[tiles], self.whole.sizes[image].tolist()
            )
            for image, tiles in tiles_of_image.items()
        }


def _is_view_of(
    regions: NDArray[np.int64], view: NDArray[np.float64], step: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Return which (T, 4) `regions` fill an xyxy `view`, but for padding on one side or evenly on both.

    Args:
        step: (2,) the width and height of a pixel of the batch.
    """
    before = regions[:, :2] - view[:2]
    after = view[2:] - regions[:, 2:]
    least = np.minimum(before, after)
    is_even = np.abs(before - after) <= step + _SLACK
    is_padded = (least >= -_SLACK) & ((least <= _SLACK) | is_even)
    return is_padded[:, 0] & is_padded[:, 1]

"""The tiles of a dataset that is scored: which of them a batch shows, and which belong to each image."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from ...batch import Batch
from ...structures.geometry import box_areas, intersect, move_upright
from ...structures.index import Index
from ..detections import Detections
from .joining import join

_SLACK = 0.05  # pixels of the original, for the rounding of float32 matrices


class ScoredTiles:
    """The tiles of a tiled `index`."""

    def __init__(self, index: Index) -> None:
        assert index.tiling is not None and index.whole_rows is not None and index.regions is not None
        whole_rows, images = np.unique(index.whole_rows, return_inverse=True)
        self.whole = index.tiling.whole.take(whole_rows)  # the images that have a tile
        self.images = images  # (T,) the row of `whole` that each tile is cut from
        self._regions = index.regions.astype(np.int64)

    def check_views(self, batch: Batch, tiles: list[int]) -> None:
        """Raise unless each sample of `batch`, which is not warped, shows all of its tile."""
        matrices = batch.matrices.cpu().numpy().astype(np.float64)
        height, width = batch.images.shape[2:]
        views = move_upright(np.tile([0.0, 0.0, width, height], (len(batch), 1)), matrices)
        steps = np.abs(matrices[:, :2, :2]).sum(axis=2)
        is_shown = _is_view_of(self._regions[tiles], views, steps)
        if not is_shown.all():
            raise no_tile_error(batch.files[is_shown.argmin()])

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
            tiles_of_image[int(self.images[tile])].append(tile)
        return {
            image: join(
                [found[tile] for tile in tiles], self._regions[tiles], self.whole.sizes[image].tolist()
            )
            for image, tiles in tiles_of_image.items()
        }

    def tiles_of_same_image(self, tile: int) -> list[int]:
        """Return all tiles of the image that `tile` is cut from."""
        return np.flatnonzero(self.images == self.images[tile]).tolist()

    def own_values(self, tile: int, shown: Tensor) -> Tensor:
        """Return the (n,) values of the pixels that count for `tile`, given an (h, w) map that spans it.

        A pixel of an image counts for one of the tiles that show it: the one whose centre is nearest.
        """
        is_own = torch.from_numpy(self._own_pixels(tile)).to(shown.device)
        if shown.shape != is_own.shape:
            resized = interpolate(shown[None, None].float(), is_own.shape, mode="nearest-exact")
            shown = resized[0, 0].to(shown.dtype)
        return shown[is_own]

    def _own_pixels(self, tile: int) -> NDArray[np.bool_]:
        region = self._regions[tile]
        left, top, right, bottom = region
        is_own = np.ones((bottom - top, right - left), bool)
        others = np.array(self.tiles_of_same_image(tile))
        windows = intersect(self._regions[others], region[None])
        is_rival = (box_areas(windows) > 0) & (others != tile)
        for rival, window in zip(others[is_rival], windows[is_rival].astype(np.int64)):
            own_distances = _distances(window, region)
            rival_distances = _distances(window, self._regions[rival])
            wins = own_distances <= rival_distances if tile < rival else own_distances < rival_distances
            x1, y1, x2, y2 = window - [left, top, left, top]
            is_own[y1:y2, x1:x2] &= wins
        return is_own


def _distances(window: NDArray[np.int64], region: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return (h, w) the squared distance of each pixel in an xyxy `window` from the centre of `region`."""
    centre_x, centre_y = (region[:2] + region[2:]) / 2
    across = np.arange(window[0], window[2]) + 0.5 - centre_x
    down = np.arange(window[1], window[3]) + 0.5 - centre_y
    return down[:, None] ** 2 + across**2


def no_tile_error(file: str) -> ValueError:
    """Return the error for a sample that shows another part of its image than any tile does."""
    return ValueError(
        f"This batch shows a part of {file} which is no tile of the evaluator's grid. The loader's tiling differs "
        "from the evaluator's: give both the same tiled dataset. If they have the same one, build the "
        "loader with augment=False, since training draws its tiles anew each epoch."
    )


def _is_view_of(
    regions: NDArray[np.int64], views: NDArray[np.float64], steps: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Return which (B, 4) `regions` fill their xyxy `views`, but for padding on one side or evenly on both.

    Args:
        steps: (B, 2) the width and height of a pixel of each sample.
    """
    before = regions[:, :2] - views[:, :2]
    after = views[:, 2:] - regions[:, 2:]
    least = np.minimum(before, after)
    is_even = np.abs(before - after) <= steps + _SLACK
    is_padded = (least >= -_SLACK) & ((least <= _SLACK) | is_even)
    return is_padded[:, 0] & is_padded[:, 1]

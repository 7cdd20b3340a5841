"""Finding a batch's images in the dataset that is scored, and refusing batches that would be scored wrongly."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..batch import Batch
from ..structures.geometry import move_upright
from ..structures.index import Index
from .tiles.grid import Grid

_SLACK = 0.02  # pixels of the original, for the rounding of float32 matrices
_NOISE = 1e-6  # a matrix entry below this is zero
_REMEDY = "Build the loader with augment=False."


class BatchRows:
    """Tells which samples of an index a batch shows.

    Args:
        sizes: (n, 2) width and height of each sample's image.
        grid: The tiles of those images, if they are what the batches show.
    """

    def __init__(self, index: Index, sizes: NDArray[np.int64], grid: Grid | None) -> None:
        self._grid = grid
        self._index = index
        self._sizes = sizes

    def of(self, batch: Batch) -> list[int]:
        """Return the row of each image of `batch`, or of each tile in the grid."""
        if not isinstance(batch, Batch):
            raise TypeError(f"Expected a batch from lyd.Loader, not a {type(batch).__name__}.")
        if any(len(files) > 1 for files in batch.sources):
            raise ValueError(
                f"This batch mixes several images in a sample, so it cannot be scored. {_REMEDY}"
            )
        rows = [self._row(position, file) for position, file in zip(batch.indices.tolist(), batch.files)]
        if batch.schema.names != self._index.schema.names:
            raise ValueError(
                "This batch has other classes than the evaluator's dataset, so their ids would be confused. "
                "Give the evaluator the dataset that the loader has."
            )
        self._check_sizes(batch, rows)
        _check_upright(batch)
        if self._grid is not None:
            return self._grid.tiles_of(batch)
        self._check_views(batch, rows)
        return rows

    @cached_property
    def _row_of_name(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self._index.images.names)}

    def _row(self, position: int, file: str) -> int:
        if position < len(self._index) and self._index.images.name(position) == file:
            return position
        if file not in self._row_of_name:  # A loader of a `Subset` counts positions in that.
            raise ValueError(
                f"{file} is not in the evaluator's dataset. Give the evaluator the dataset that the loader has."
            )
        return self._row_of_name[file]

    def _check_sizes(self, batch: Batch, rows: list[int]) -> None:
        for file, (height, width), expected in zip(
            batch.files, batch.original_sizes.tolist(), self._sizes[rows]
        ):
            if [width, height] != expected.tolist():
                raise ValueError(
                    f"{file} is {width}x{height} in this batch, but {expected[0]}x{expected[1]} in the evaluator's "
                    "dataset. Give the evaluator the dataset that the loader has."
                )

    def _check_views(self, batch: Batch, rows: list[int]) -> None:
        """Raise if an object is cut."""
        matrices = batch.matrices.cpu().numpy().astype(np.float64)
        height, width = batch.images.shape[2:]
        shown = move_upright(np.tile([0.0, 0.0, width, height], (len(rows), 1)), matrices)
        low = shown[:, :2] - _SLACK
        high = shown[:, 2:] + _SLACK
        sizes = self._sizes[rows]
        for sample in np.flatnonzero(((low > 0) | (high < sizes)).any(axis=1)).tolist():
            corners = self._index.training_objects(rows[sample]).boxes.reshape(-1, 2) * sizes[sample]
            if ((corners < low[sample]) | (corners > high[sample])).any():
                raise ValueError(
                    f"This batch cuts off an object of {batch.files[sample]}. {_REMEDY} "
                    "If it holds tiles, give the evaluator the tiled dataset."
                )


def _check_upright(batch: Batch) -> None:
    """Raise if an image is turned or warped, which widens upright boxes."""
    is_used = np.abs(batch.matrices.cpu().numpy()[:, :, :2]) > _NOISE
    is_warped = is_used.sum(axis=(1, 2)) != 2
    if is_warped.any():
        raise ValueError(f"{batch.files[is_warped.argmax()]} is rotated or warped in this batch. {_REMEDY}")

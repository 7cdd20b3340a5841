"""Predicted masks as run lengths in their original image.

The pixels are those that `Batch.map_to_original` gives. A scored batch is never rotated or warped, so rows and
columns are resampled apart, and only around each object. That is several times faster, and holds one mask at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from pycocotools import mask as coco_mask
from torch import Tensor

from ..batch import Batch
from ..batch.points import inverses
from ..structures.outlines import Patch
from .detections import Rle, mask_column


@dataclass(frozen=True, eq=False)
class _Axis:
    """Where each of the original's n rows, or columns, lies between two of the mask's."""

    before: NDArray[np.int64]  # (n,)
    after: NDArray[np.int64]  # (n,)
    weights: NDArray[np.float32] | None  # (n, 1) of `after`; None where the nearest one is taken
    is_shown: NDArray[np.bool_]  # (n,) in the batch

    @classmethod
    def of(cls, centres: NDArray[np.float32], image_side: int, mask_side: int, interpolates: bool) -> "_Axis":
        """`centres` (n,) are in the batch's pixels. The steps are `grid_sample`'s, so that ties round alike."""
        grid = centres * 2 / image_side - 1
        places = ((grid + 1) * (mask_side / 2) - 0.5).clip(0, mask_side - 1)
        is_shown = np.abs(grid) <= 1
        if not interpolates:
            nearest = np.rint(places).astype(np.int64)
            return cls(nearest, nearest, None, is_shown)
        before = np.floor(places)
        weights = (places - before)[:, None]
        return cls(before.astype(np.int64), np.ceil(places).astype(np.int64), weights, is_shown)

    def touching(self, start: int, length: int) -> slice:
        """Return the original's rows that draw on these of the mask's."""
        rows = np.flatnonzero((self.after >= start) & (self.before < start + length) & self.is_shown)
        return slice(rows[0], rows[-1] + 1) if len(rows) else slice(0, 0)

    def sources(self, rows: slice) -> slice:
        """Return the mask's rows that these of the original's draw on."""
        return slice(self.before[rows].min(), self.after[rows].max() + 1)

    def resample(self, values: NDArray[Any], rows: slice, first: int = 0) -> NDArray[Any]:
        """Return some of the original's rows, from `values`, which begin at the mask's row `first`."""
        before = values[self.before[rows] - first]
        if self.weights is None:
            return before
        return before + (values[self.after[rows] - first] - before) * self.weights[rows]


def original_runs(batch: Batch, masks: Tensor, sample: int) -> NDArray[np.object_]:
    """Return one sample's (N, h, w) masks, which span the batch's image, as run lengths in its original."""
    height, width = batch.original_sizes[sample].tolist()
    image_height, image_width = batch.images.shape[2:]
    to_batch = inverses(batch.matrices[sample, None].cpu())[0].numpy()
    if abs(to_batch[0, 1]) > abs(to_batch[0, 0]):  # a quarter turn
        masks = masks.transpose(1, 2)
        to_batch = to_batch[[1, 0]]
        image_height, image_width = image_width, image_height
    xs = (np.arange(width, dtype=np.float32) + 0.5) * to_batch[0, 0] + to_batch[0, 2]
    ys = (np.arange(height, dtype=np.float32) + 0.5) * to_batch[1, 1] + to_batch[1, 2]
    is_soft = masks.is_floating_point()
    across = _Axis.of(xs, image_width, masks.shape[2], is_soft)
    down = _Axis.of(ys, image_height, masks.shape[1], is_soft)

    runs = []
    for mask in masks:
        values = mask.to("cpu", torch.float32 if is_soft else torch.uint8).contiguous().numpy()
        runs.append(coco_mask.encode(_resampled(values, across, down).T))
    return mask_column(runs)


def _resampled(values: NDArray[Any], across: _Axis, down: _Axis) -> NDArray[np.uint8]:
    """Return the original's 0/1 mask column by column, (W, H), from an (h, w) 0/1 mask or probabilities."""
    by_column = np.zeros((len(across.before), len(down.before)), np.uint8)
    is_set = values if values.dtype == np.uint8 else (values > 0.5).view(np.uint8)
    x, y, width, height = cv2.boundingRect(is_set)
    columns = across.touching(x, width)
    rows = down.touching(y, height)
    if columns.stop and rows.stop:
        sources = across.sources(columns)
        strip = cv2.transpose(down.resample(values[:, sources], rows))
        by_column[columns, rows] = across.resample(strip, columns, sources.start) > 0.5
    return by_column


def from_runs(runs: list[int], size: Sequence[int]) -> Rle:
    """Return the mask of these lengths, clear and set by turns, in an image of this width and height."""
    width, height = size
    return coco_mask.frPyObjects({"size": [height, width], "counts": runs}, height, width)


def runs_of_patches(patches: Sequence[Patch], size: Sequence[int]) -> Rle:
    """Return the union of `patches` in an image of this width and height, without making all of its pixels."""
    width, height = size
    edges = np.concatenate([_edges(patch, height) for patch in patches])
    # With starts and ends sorted apart, the union has a gap wherever a start lies past the end before it.
    starts = np.sort(edges[0::2])
    ends = np.sort(edges[1::2])
    is_gap = starts[1:] > ends[:-1]
    bounds = np.sort(np.concatenate([starts[:1], starts[1:][is_gap], ends[:-1][is_gap], ends[-1:]]))
    runs = np.diff(np.concatenate([[0], bounds, [width * height]])).tolist()
    return from_runs(runs if runs[-1] else runs[:-1], size)


def _edges(patch: Patch, height: int) -> NDArray[np.int64]:
    """Return where the runs of a patch start and end by turns, counted down the columns of the whole image."""
    rows, columns = patch.place
    row_count, column_count = patch.pixels.shape
    by_column = np.zeros((column_count, row_count + 2), bool)
    by_column[:, 1:-1] = patch.pixels.T
    xs, ys = np.nonzero(by_column[:, 1:] != by_column[:, :-1])
    return (xs + columns.start) * height + ys + rows.start

"""A batch's objects as detectors take them. Nothing here reads a value back from the device."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from .batch import Batch

_NO_EXTENT = 0.01  # pixels: a side this short could round to 0 when a model rescales its box


def split_by_image(batch: "Batch", fields: Mapping[str, Tensor]) -> list[dict[str, Tensor]]:
    """Return a dict for each image, given `fields` with a row for each object."""
    parts = [rows.split(batch.counts) for rows in fields.values()]
    return [dict(zip(fields, values)) for values in zip(*parts)]


def with_area(boxes: Tensor) -> Tensor:
    """Return (N, 4) xyxy `boxes`, in which a side of no length has become the pixel that it lies in.

    torchvision refuses such a box, and dropping it would lose a label.
    """
    starts, ends = boxes.chunk(2, dim=1)
    is_flat = ends - starts < _NO_EXTENT
    pixel_ends = ends.ceil().clamp(min=1)
    starts = torch.where(is_flat, pixel_ends - 1, starts)
    ends = torch.where(is_flat, pixel_ends, ends)
    return torch.cat([starts, ends], dim=1)


def instance_masks(batch: "Batch") -> Tensor:
    """Return a uint8 mask for each object, (N, H, W) at the size of the images."""
    if batch.segments is not None:
        assert batch.segment_ids is not None
        return _masks_of_ids(batch.segments, batch.segment_ids.split(batch.counts))

    masks = batch.masks
    assert masks is not None
    if masks.dtype != torch.uint8:  # one map for each image, in which its object k is k + 1
        numbers = torch.arange(1, max(batch.counts) + 1, device=masks.device)
        masks = _masks_of_ids(masks, tuple(numbers[:count] for count in batch.counts))
    stride = batch.mask_stride
    if stride == 1:
        return masks
    # The last row and column may reach past the image, so resizing would move the others.
    height, width = batch.images.shape[2:]
    masks = masks.repeat_interleave(stride, dim=2)[:, :, :width]
    return masks.repeat_interleave(stride, dim=1)[:, :height]


def boxes_around(masks: Tensor) -> Tensor:
    """Return the (N, 4) xyxy boxes of (N, H, W) uint8 `masks`. That of an empty mask is all zeros."""
    x1, x2 = _extent(masks.amax(1))
    y1, y2 = _extent(masks.amax(2))
    return torch.stack([x1, y1, x2, y2], dim=1).float()


def _extent(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return where the ones in each of (N, L) `rows` start and end."""
    pixel_ends = torch.arange(1, rows.shape[1] + 1, device=rows.device)
    return rows.argmax(1), (rows * pixel_ends).amax(1)


def _masks_of_ids(maps: Tensor, ids: tuple[Tensor, ...]) -> Tensor:
    """Return (N, h, w) uint8 masks, given (B, h, w) `maps` and the ids to look for in each."""
    masks = [id_map == wanted[:, None, None] for id_map, wanted in zip(maps, ids)]
    return torch.cat(masks).view(torch.uint8)

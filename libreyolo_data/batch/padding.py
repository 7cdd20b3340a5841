"""Where the samples of a batch are padded. Nothing here reads a value back from the device."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .projecting import project

if TYPE_CHECKING:
    from .batch import Batch

_ROUNDING = 0.01  # pixels: an edge this near a whole pixel lies on it


def unpadded_frames(batch: "Batch", whole: Tensor) -> Tensor:
    """Return (B, 4) int64 xyxy around each sample's image, given the `whole` frame of each.

    A sample that mixes images or is seen in perspective keeps its whole frame.
    """
    heights, widths = batch.original_sizes.unbind(1)
    zeros = torch.zeros_like(widths)
    corners = torch.stack([zeros, zeros, widths, zeros, widths, heights, zeros, heights], dim=1)
    # `inverse` would wait for the device, to check its result.
    to_batch = torch.linalg.inv_ex(batch.matrices).inverse
    corners = project(corners.view(-1, 4, 2), to_batch[:, None])
    starts = corners.amin(1)
    ends = corners.amax(1)
    if batch.boxes is not None:
        # No box may fall outside, even if the caller has changed the batch.
        assert batch.batch_index is not None
        samples = batch.batch_index[:, None].expand(-1, 2)
        starts = starts.scatter_reduce(0, samples, batch.boxes[:, :2].float(), "amin")
        ends = ends.scatter_reduce(0, samples, batch.boxes[:, 2:].float(), "amax")

    sizes = whole[:, 2:]
    starts = (starts + _ROUNDING).floor().long().clamp(min=0).minimum(sizes - 1)
    ends = (ends - _ROUNDING).ceil().long().maximum(starts + 1).minimum(sizes)
    is_mixed = torch.tensor([len(files) > 1 for files in batch.sources]).to(whole.device, non_blocking=True)
    has_perspective = batch.matrices[:, 2, :2].any(1)
    return torch.where((is_mixed | has_perspective)[:, None], whole, torch.cat([starts, ends], dim=1))


def move_to_corner(images: Tensor, frames: Tensor) -> Tensor:
    """Return (N, C, H, W) `images` with the part in each of (N, 4) `frames` at the top left, and 0 elsewhere."""
    height, width = images.shape[2:]
    x1, y1, x2, y2 = frames.T.reshape(4, len(frames), 1, 1, 1)
    rows = y1 + torch.arange(height, device=images.device)[:, None]
    columns = x1 + torch.arange(width, device=images.device)
    moved = images.gather(2, rows.clamp(max=height - 1).expand_as(images))
    moved = moved.gather(3, columns.clamp(max=width - 1).expand_as(images))
    return moved.masked_fill_((rows >= y2) | (columns >= x2), 0)

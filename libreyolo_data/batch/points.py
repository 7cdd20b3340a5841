"""Moving points by a batch's matrices, and looking them up in its unlabelled regions, with no wait for the device."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from .batch import Batch

_SLACK = 0.01  # pixels, for the rounding of float32 matrices

_PAIRS_AT_ONCE = 1 << 23  # of an edge and a point


def project(points: Tensor, matrices: Tensor) -> Tensor:
    """Return (..., 2) `points` moved by (..., 3, 3) `matrices`."""
    # No matmul: autocast would run it in half precision.
    moved = (matrices[..., :2] * points.float().unsqueeze(-2)).sum(-1) + matrices[..., 2]
    return moved[..., :2] / moved[..., 2:]


def whole_windows(batch: "Batch") -> Tensor:
    """Return (B, 4) int64 xyxy boxes that each cover a whole sample."""
    height, width = batch.images.shape[2:]
    whole = torch.tensor([0, 0, width, height]).to(batch.images.device, non_blocking=batch.images.is_cuda)
    return whole.expand(len(batch), 4)


def image_windows(batch: "Batch") -> Tensor:
    """Return (B, 4) int64 xyxy, the box around the image in each sample. All outside it is padding.

    It is the whole sample if that mixes several images, or does not show where its one image ends.
    """
    whole = whole_windows(batch)
    left, top, right, bottom = batch._shown_regions().unbind(1)
    corners = torch.stack([left, top, right, top, right, bottom, left, bottom], dim=1).view(-1, 4, 2)
    to_sample = inverses(batch.matrices)[:, None]
    moved = project(corners, to_sample)
    starts = (moved.amin(1) + _SLACK).floor().clamp(min=0)
    ends = (moved.amax(1) - _SLACK).ceil().minimum(whole[:, 2:])
    windows = torch.cat([starts, ends], dim=1).long()

    is_single = torch.tensor([len(files) == 1 for files in batch.sources])
    is_single = is_single.to(whole.device, non_blocking=whole.is_cuda)
    is_in_view = (starts < ends).all(1)
    # Perspective can take a corner beyond the horizon, from where it lands on the opposite side.
    depths = (to_sample[..., 2, :2] * corners).sum(-1) + to_sample[..., 2, 2]
    is_bounded = (depths > 0).all(1)
    has_window = is_single & is_in_view & is_bounded
    return torch.where(has_window[:, None], windows, whole)


def inverses(matrices: Tensor) -> Tensor:
    """Return the inverses of (B, 3, 3) `matrices`.

    `torch.inverse` would wait for the device, to check them. In some builds it also rounds the last row of an
    affine matrix away from (0, 0, 1), which tips the points that lie on the edge between two pixels.
    """
    first, second, third = matrices.unbind(1)
    columns = [second.cross(third, dim=1), third.cross(first, dim=1), first.cross(second, dim=1)]
    determinants = (first * columns[0]).sum(1)
    return torch.stack(columns, dim=2) / determinants[:, None, None]


def labelled_at(points: Tensor, edges: Tensor, classes: Tensor) -> Tensor:
    """Return (B, P, classes) where (P, 2) `points` lie in no layer that has the class."""
    batch_size, layer_count, _ = classes.shape
    slots = torch.arange(batch_size * layer_count + 1, device=edges.device, dtype=edges.dtype)
    bounds = torch.searchsorted(edges[:, 5].contiguous(), slots)  # of each layer's edges
    parts = []
    for some in points.split(max(1, _PAIRS_AT_ONCE // max(len(edges), 1))):
        is_inside = _windings(some, edges, bounds).reshape(batch_size, layer_count, len(some)) > 0
        parts.append(is_inside.transpose(1, 2).float() @ classes.float() == 0)
    return torch.cat(parts, dim=1)


def _windings(points: Tensor, edges: Tensor, bounds: Tensor) -> Tensor:
    """Return (layers, P) the summed weights of each layer's edges that pass to the left of each point."""
    x, y = points.unbind(1)
    start_x, start_y, end_y, slope, weight, _ = edges[:, :, None].unbind(1)
    is_level_with = (start_y <= y) != (end_y <= y)
    is_passed = is_level_with & (start_x + (y - start_y) * slope <= x)
    # Unlike `index_add`, a running sum of integers is deterministic on CUDA.
    totals = (is_passed * weight.int()).cumsum(0, dtype=torch.int32)
    return torch.nn.functional.pad(totals, (0, 0, 1, 0)).index_select(0, bounds).diff(dim=0)


def cell_centres(size: tuple[int, int], grid: tuple[int, int], device: torch.device) -> Tensor:
    """Return the (rows * columns, 2) centres, row by row, of a `grid` of cells on an image of this height and width."""
    height, width = size
    rows, columns = grid
    xs = (torch.arange(columns, device=device) + 0.5) * (width / columns)
    ys = (torch.arange(rows, device=device) + 0.5) * (height / rows)
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1).reshape(-1, 2)

"""Looking points up in a batch's unlabelled regions, which `render.unlabelled` lays out, with no wait."""

import torch
from torch import Tensor

_PAIRS_AT_ONCE = 1 << 23  # of an edge and a point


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

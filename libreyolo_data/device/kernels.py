"""The Triton kernels, and their launches. Importing this needs Triton.

The kernels read images by address, so the caller keeps those alive until the stream has run.
Under `TRITON_INTERPRET=1` they run on CPU tensors. They are compiled once for each output dtype and
number of channels.
"""

import threading

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from ..render.device_work import KernelInput

# Red, green and blue, or any three bands in their place, as levels of 255.
# It is quoted where it is used, since Triton would take it for a function.
Colour = tuple[tl.tensor, tl.tensor, tl.tensor]

_BLOCK = (8, 32)  # the rows and columns that one program writes
_INTERPRETED_BLOCK = 256  # the interpreter pays for each program, and little for each pixel
_LAUNCHING = threading.Lock()  # the interpreter keeps a launch's state in globals


@triton.jit
def _interpolate(
    top: tl.tensor,
    bottom: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    fx: tl.tensor,
    fy: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """Blend four levels, given the addresses of two rows and the offsets of two columns."""
    top_left = tl.load(top + left, mask, 0).to(tl.float32)
    top_right = tl.load(top + right, mask, 0).to(tl.float32)
    bottom_left = tl.load(bottom + left, mask, 0).to(tl.float32)
    bottom_right = tl.load(bottom + right, mask, 0).to(tl.float32)
    above = top_left + (top_right - top_left) * fx
    below = bottom_left + (bottom_right - bottom_left) * fx
    return above + (below - above) * fy


@triton.jit
def _first_band(CHANNELS: tl.constexpr) -> tl.tensor:
    """Return the first of the three bands that this program writes."""
    return 0 if CHANNELS <= 3 else tl.program_id(1) * 3


@triton.jit
def _sample(
    tile: tl.tensor, matrix: tl.tensor, x: tl.tensor, y: tl.tensor, mask: tl.tensor, CHANNELS: tl.constexpr
) -> "Colour":
    """Return a tile's colour at the pixels (x, y), which count from the corner of its rect."""
    part = tl.load(tile).to(tl.pointer_type(tl.uint8))
    row_bytes = tl.load(tile + 1).to(tl.int32)
    width = tl.load(tile + 2).to(tl.int32)
    height = tl.load(tile + 3).to(tl.int32)
    across = tl.load(tile + 4).to(tl.int32)
    down = tl.load(tile + 5).to(tl.int32)
    if CHANNELS > 3:  # such an image may be past 2 GiB
        row_bytes = row_bytes.to(tl.int64)

    # Where fewer than three bands are left, the last is read again.
    band = _first_band(CHANNELS)
    part += band
    to_green = tl.minimum(CHANNELS - 1 - band, 1)
    to_blue = tl.minimum(CHANNELS - 1 - band, 2)

    x = x.to(tl.float32)
    y = y.to(tl.float32)
    depth = tl.where(mask, tl.load(matrix + 6) * x + (tl.load(matrix + 7) * y + tl.load(matrix + 8)), 1.0)
    u = (tl.load(matrix) * x + (tl.load(matrix + 1) * y + tl.load(matrix + 2))) / depth
    v = (tl.load(matrix + 3) * x + (tl.load(matrix + 4) * y + tl.load(matrix + 5))) / depth

    # Past the first and the last block of the part, its edge is repeated, as on the host.
    u = tl.minimum(tl.maximum(u, 0.0), ((width - 1) // across).to(tl.float32))
    v = tl.minimum(tl.maximum(v, 0.0), ((height - 1) // down).to(tl.float32))
    fx = u - tl.floor(u)
    fy = v - tl.floor(v)
    first_column = u.to(tl.int32) * across
    first_row = v.to(tl.int32) * down

    # Interpolating between the means of four blocks is the mean of interpolating between their pixels.
    red = tl.full(x.shape, 0, tl.float32)
    green = red
    blue = red
    for j in range(down):
        top = part + tl.minimum(first_row + j, height - 1) * row_bytes
        bottom = part + tl.minimum(first_row + down + j, height - 1) * row_bytes
        for i in range(across):
            left = tl.minimum(first_column + i, width - 1) * CHANNELS
            right = tl.minimum(first_column + across + i, width - 1) * CHANNELS
            red += _interpolate(top, bottom, left, right, fx, fy, mask)
            green += _interpolate(top, bottom, left + to_green, right + to_green, fx, fy, mask)
            blue += _interpolate(top, bottom, left + to_blue, right + to_blue, fx, fy, mask)
    share = 1.0 / (across * down).to(tl.float32)
    return red * share, green * share, blue * share


@triton.jit
def _paint(
    tiles: tl.tensor,
    matrices: tl.tensor,
    edge_count: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    pad: tl.tensor,
    left: tl.tensor,
    top: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    CHANNELS: tl.constexpr,
) -> "Colour":
    """Return the canvas of the tiles from `first` to `end`, at the pixels (x, y) of the block at (left, top)."""
    red = tl.full(x.shape, 0, tl.float32) + pad
    green = red
    blue = red
    for number in range(first, end):
        tile = tiles + number * (10 + 3 * edge_count)
        x1 = tl.load(tile + 6).to(tl.int32)
        y1 = tl.load(tile + 7).to(tl.int32)
        x2 = tl.load(tile + 8).to(tl.int32)
        y2 = tl.load(tile + 9).to(tl.int32)
        if (x1 < left + x.shape[1]) & (left < x2) & (y1 < top + x.shape[0]) & (top < y2):
            owns = (x >= x1) & (x < x2) & (y >= y1) & (y < y2)
            for k in range(edge_count):
                edge = tile + 10 + 3 * k
                owns = owns & (
                    tl.load(edge) * (x - x1) + tl.load(edge + 1) * (y - y1) + tl.load(edge + 2) >= 0
                )
            tile_red, tile_green, tile_blue = _sample(
                tile, matrices + number * 9, x - x1, y - y1, owns, CHANNELS
            )
            red = tl.where(owns, tile_red, red)
            green = tl.where(owns, tile_green, green)
            blue = tl.where(owns, tile_blue, blue)
    return red, green, blue


@triton.jit
def _round(level: tl.tensor) -> tl.tensor:
    """Round to the nearest whole number, and a tie to the even one, as OpenCV does."""
    nearest = tl.floor(level + 0.5)
    is_odd_tie = (nearest - level == 0.5) & (nearest.to(tl.int32) % 2 == 1)
    return tl.where(is_odd_tie, nearest - 1.0, nearest)


@triton.jit(do_not_specialize=["width", "height", "layer_count", "edge_count"])
def render_kernel(
    out: tl.tensor,
    tiles: tl.tensor,
    matrices: tl.tensor,
    layers: tl.tensor,
    weights: tl.tensor,
    covers: tl.tensor,
    colours: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    layer_count: tl.tensor,
    edge_count: tl.tensor,
    pad: tl.tensor,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write one block of up to three bands of `out` (B, C, H, W). `KernelInput` describes the tables."""
    blocks_across = (width + COLUMNS - 1) // COLUMNS
    blocks_down = (height + ROWS - 1) // ROWS
    left = tl.program_id(0) % blocks_across * COLUMNS
    top = tl.program_id(0) // blocks_across % blocks_down * ROWS
    sample = tl.program_id(0) // (blocks_across * blocks_down)
    x, y = tl.broadcast(left + tl.arange(0, COLUMNS)[None, :], top + tl.arange(0, ROWS)[:, None])
    in_image = (x < width) & (y < height)
    place = y * width + x
    plane_size = (width * height).to(tl.int64)

    red = tl.full(x.shape, 0, tl.float32)
    green = red
    blue = red
    for number in range(sample * layer_count, (sample + 1) * layer_count):
        weight = tl.load(weights + number)
        if weight > 0:
            layer = layers + number * 7
            fills = in_image & (x >= tl.load(layer + 2)) & (x < tl.load(layer + 4))
            fills = fills & (y >= tl.load(layer + 3)) & (y < tl.load(layer + 5))
            cover = tl.load(layer + 6)
            if cover >= 0:
                fills = tl.load(covers + cover * plane_size + place, fills, 0) != 0
            first = tl.load(layer)
            end = tl.load(layer + 1)
            new_red, new_green, new_blue = _paint(
                tiles, matrices, edge_count, first, end, pad, left, top, x, y, CHANNELS
            )
            # Around its frame, a mixup partner is black.
            new_red = tl.where(fills, new_red, 0.0)
            new_green = tl.where(fills, new_green, 0.0)
            new_blue = tl.where(fills, new_blue, 0.0)
            fills = fills | (cover == -2)
            if weight < 1:
                # The host blends whole levels. Doing the same keeps a strong colour gain from widening the gap.
                new_red = _round(red) * (1 - weight) + _round(new_red) * weight
                new_green = _round(green) * (1 - weight) + _round(new_green) * weight
                new_blue = _round(blue) * (1 - weight) + _round(new_blue) * weight
            red = tl.where(fills, new_red, red)
            green = tl.where(fills, new_green, green)
            blue = tl.where(fills, new_blue, blue)

    for offset in tl.static_range(3):
        channel = _first_band(CHANNELS) + offset
        if channel < CHANNELS:
            plane = sample * CHANNELS + channel
            row = colours + plane * 6
            level = tl.load(row) * red + tl.load(row + 1) * green + tl.load(row + 2) * blue + tl.load(row + 3)
            value = _round(tl.minimum(tl.maximum(level, 0.0), 255.0))
            if out.dtype.element_ty != tl.uint8:
                value = value * tl.load(row + 4) + tl.load(row + 5)
            tl.store(out + plane * plane_size + place, value.to(out.dtype.element_ty), in_image)


@triton.jit
def reduce_kernel(jobs: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> None:
    """Write the means of one block of one image's squares of pixels. `reduce` describes `jobs`."""
    job = jobs + tl.program_id(1) * 9
    width = tl.load(job + 1).to(tl.int32)
    height = tl.load(job + 2).to(tl.int32)
    step = tl.load(job + 3).to(tl.int32)
    reduced_width = (width + step - 1) // step
    reduced_height = (height + step - 1) // step
    blocks_across = (reduced_width + COLUMNS - 1) // COLUMNS
    left = tl.program_id(0) % blocks_across * COLUMNS
    top = tl.program_id(0) // blocks_across * ROWS
    if top < reduced_height:
        x, y = tl.broadcast(left + tl.arange(0, COLUMNS)[None, :], top + tl.arange(0, ROWS)[:, None])
        in_image = (x < reduced_width) & (y < reduced_height)
        source = tl.load(job).to(tl.pointer_type(tl.uint8))
        out = tl.load(job + 4).to(tl.pointer_type(tl.uint8))
        out += tl.load(job + 5) + x * tl.load(job + 6) + y * tl.load(job + 7)
        for channel in tl.static_range(3):
            total = tl.full(x.shape, 0, tl.int32)
            for j in range(step):
                row = source + (channel * height + tl.minimum(y * step + j, height - 1)) * width
                for i in range(step):
                    total += tl.load(row + tl.minimum(x * step + i, width - 1), in_image, 0).to(tl.int32)
            mean = (total + step * step // 2) // (step * step)
            tl.store(out + channel * tl.load(job + 8), mean.to(tl.uint8), in_image)


def render(work: KernelInput, addresses: NDArray[np.int64], out: Tensor) -> None:
    """Start to fill `out` (B, C, H, W), given the (T,) address of each tile's (h, w, C) source."""
    tiles = work.tiles.copy()
    tiles[:, 0] += addresses
    arrays = [tiles, work.matrices, work.layers, work.weights, work.covers, work.colours]
    tables = [torch.from_numpy(array).to(out.device, non_blocking=True) for array in arrays]
    batch_size, layer_count = work.weights.shape
    edge_count = (tiles.shape[1] - 10) // 3
    width, height = work.size
    rows, columns = _block_shape(out.device, width, height)
    programs = batch_size * triton.cdiv(height, rows) * triton.cdiv(width, columns)
    channels = out.shape[1]
    with _LAUNCHING:
        render_kernel[(programs, triton.cdiv(channels, 3))](
            out, *tables, width, height, layer_count, edge_count, float(work.pad), channels, rows, columns
        )


def reduce(jobs: NDArray[np.int64], device: torch.device) -> None:
    """Start to reduce, turn and interleave some images.

    Args:
        jobs: (N, 9): the address, width and height of a contiguous (3, H, W) image; the side of the squares to
            average; the address of the result; and in that, in bytes, where the first square's red goes and the
            steps to the next square across, the next one down and the next channel.
    """
    reduced_sizes = -(-jobs[:, 1:3] // jobs[:, 3:4])
    rows, columns = _block_shape(device, *reduced_sizes.max(axis=0).tolist())
    blocks = -(-reduced_sizes // (columns, rows))
    table = torch.from_numpy(jobs).to(device, non_blocking=True)
    with _LAUNCHING:
        reduce_kernel[(int(blocks.prod(axis=1).max()), len(jobs))](table, rows, columns)


def _block_shape(device: torch.device, width: int, height: int) -> tuple[int, int]:
    if device.type == "cuda":
        return _BLOCK
    rows = min(triton.next_power_of_2(height), _INTERPRETED_BLOCK)
    columns = min(triton.next_power_of_2(width), _INTERPRETED_BLOCK)
    return rows, columns

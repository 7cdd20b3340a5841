"""What a worker hands to the device in place of rendered images: their sources, and the kernel's table of tiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pickle import PickleBuffer
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..augment.picks import MIXED, PASTED
from ..augment.plan import Plan
from ..augment.refusals import RGB
from ..io.images import Size
from ..reading.reading import Sample, SampleInfo
from .pixels import Levels, pixel_grids
from .tile_table import TileTable, tile_table

NO_VERSION = 0  # that of a file which is gone, or which changed while it was read
Bytes = NDArray[np.uint8] | bytearray  # flat; pickling gives the second for small ones

# What the device's cache holds of one row. `address` is 0 if it holds nothing.
CACHE_ENTRY = np.dtype(
    [
        ("address", "i8"),
        ("version", "i8"),
        ("step", "u2"),
        ("labelled_width", "u2"),
        ("width", "u2"),
        ("height", "u2"),
        ("orientation", "u2"),
    ]
)

_SAME_COLOUR = np.eye(3, 4, dtype=np.float32)


class Arrival(NamedTuple):
    """An image on its way to the device."""

    data: Bytes  # the bytes of a JPEG, or those of finished (h, w, C) pixels
    size: Size  # of the finished pixels
    is_jpeg: bool = False
    step: int = 1  # a JPEG is reduced by this, ...
    orientation: int = 1  # ... turned by this EXIF value, ...
    is_swapped: bool = False  # ... and has red and blue exchanged if this is set
    row: int = 0
    version: int = NO_VERSION  # an image with no version is not cached
    labelled_width: int = 0  # at full size; it tells which view of a turned file the labels refer to
    header: tuple[int, int, int] = (0, 0, 1)  # the file's own width, height and orientation
    channels: int = RGB  # of the finished pixels

    @property
    def identity(self) -> tuple[int, int, int]:
        """What differs whenever two images of one row do."""
        return self.version, self.step, self.labelled_width

    def __reduce__(self) -> tuple[Any, ...]:
        # Each image is pickled twice on its way, and a plain buffer takes a third of the time of an array.
        return Arrival, (PickleBuffer(self.data), *self[1:])  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class DeviceSample(SampleInfo):
    """A sample whose image either has an `address` on the device, or is an `arrival`."""

    address: int = 0
    arrival: Arrival | None = None


def reduced_size(size: Size, step: int) -> Size:
    """Return the size of an image that is decoded at 1 / `step`."""
    return -(-size[0] // step), -(-size[1] // step)


def with_pixels(
    sample: Sample, version: int = NO_VERSION, header: tuple[int, int, int] = (0, 0, 1)
) -> DeviceSample:
    """Return a sample that the host has decoded."""
    arrival = Arrival(
        data=np.ascontiguousarray(sample.pixels).reshape(-1),
        size=reduced_size(sample.size, sample.step),
        step=sample.step,
        row=sample.row,
        version=version,
        labelled_width=sample.size[0],
        header=header,
        channels=sample.pixels.shape[2],
    )
    return DeviceSample(**vars(sample.without_image()), arrival=arrival)


@dataclass(frozen=True, eq=False)
class KernelInput:
    """B samples, each of up to L layers (its canvases, in order), which are made of T tiles.

    Attributes:
        size: Width and height of the output.
        pad: The grey of the padding.
        tiles: (T, 10 + 3 M): where the tile's part starts in its source, and the length of a source's row,
            in bytes; the part's width and height; its blocks, across and down; the rect; and M edges.
        matrices: (T, 9), as in `TileTable`.
        layers: (B, L, 7): the first tile and the one after the last; the xyxy frame that the layer may
            fill; and its place in `covers`, or -1 if it fills all of that frame, or -2 if it also fills
            the rest with black, as a mixup partner does.
        weights: (B, L) the share with which each layer is laid over those before it; 0 if there is none.
        covers: (K, H, W) the pixels that each pasted layer fills.
        colours: (B, C, 6) for each output channel: a row of the colour matrix, then a gain and an offset.
            The kernel takes the channels three at a time, and a row mixes the three that its own is among.
    """

    size: Size
    pad: int
    tiles: NDArray[np.int64]
    matrices: NDArray[np.float32]
    layers: NDArray[np.int32]
    weights: NDArray[np.float32]
    covers: NDArray[np.uint8]
    colours: NDArray[np.float32]


def kernel_input(
    plan: Plan,
    table: TileTable,
    source_sizes: NDArray[np.int64],
    pad: int,
    covers: Mapping[int, NDArray[np.bool_]],
    colours: NDArray[np.float32],
) -> KernelInput:
    """Lay out one batch.

    Args:
        source_sizes: (T, 2) width and height of each tile's source, as it was decoded.
        covers: For the samples that have any, which pixels are pasted.
        colours: From `output_colours`.
    """
    layers, weights = _layers(plan, list(covers))
    stacked = np.array(list(covers.values()), bool).reshape(-1, *plan.size[::-1])
    return KernelInput(
        size=plan.size,
        pad=pad,
        tiles=_tiles(table, source_sizes, channels=colours.shape[1]),
        matrices=table.matrices.reshape(-1, 9).astype(np.float32),
        layers=layers,
        weights=weights,
        covers=stacked.view(np.uint8),
        colours=colours,
    )


def output_colours(
    batch_size: int, channels: int, matrices: NDArray[np.float32] | None, levels: Levels, bgr: bool
) -> NDArray[np.float32]:
    """Return `KernelInput.colours` for the `matrices` of `Effects.colour`."""
    colours = np.empty((batch_size, channels, 6), np.float32)
    colours[..., :4] = _SAME_COLOUR[np.arange(channels) % RGB]
    if matrices is not None and channels == RGB:
        colours[..., :4] = matrices
    elif matrices is not None:
        colours[..., :3] *= matrices[..., :1]
        colours[..., 3] = matrices[..., 1]
    colours[..., 4:] = np.transpose(levels)
    return colours[:, ::-1].copy() if bgr else colours


def _tiles(table: TileTable, source_sizes: NDArray[np.int64], channels: int) -> NDArray[np.int64]:
    corners = table.parts[:, :2]
    part_sizes = np.minimum(table.parts[:, 2:], source_sizes) - corners
    row_bytes = source_sizes[:, 0] * channels
    starts = corners[:, 1] * row_bytes + corners[:, 0] * channels
    # The kernel reads by address, so a tile with nothing to read must own no pixel.
    rects = table.rects * (part_sizes > 0).all(axis=1, keepdims=True)
    edges = table.edges.reshape(len(rects), -1)
    return np.column_stack([starts, row_bytes, part_sizes, table.blocks, rects, edges])


def _layers(plan: Plan, covered: list[int]) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Return `KernelInput.layers` and `weights`, given the samples that have a cover."""
    cover_of_sample = np.full(plan.batch_size, -1)
    cover_of_sample[covered] = np.arange(len(covered))
    is_pasted = plan.roles == PASTED
    covers = np.where(is_pasted, cover_of_sample[plan.samples], -1)
    covers[plan.roles == MIXED] = -2

    # Each role has a layer of its own, and roles ascend in the order in which they are laid on.
    roles, depths = np.unique(plan.roles, return_inverse=True)
    layers = np.zeros((plan.batch_size, len(roles), 7), np.int32)
    layers[plan.samples, depths] = np.column_stack(
        [plan.first_tiles[:-1], plan.first_tiles[1:], plan.frames, covers]
    )
    weights = np.zeros((plan.batch_size, len(roles)), np.float32)
    shares = np.where(plan.roles == MIXED, plan.weights, 1)
    weights[plan.samples, depths] = np.where(is_pasted & (covers < 0), 0, shares)
    return layers, weights


@dataclass(frozen=True, eq=False)
class DeviceWork:
    """One batch of T tiles to render.

    The device holds the window of images, each under a key: its position in the epoch's order. An image that
    stands in for a bad one has a negative key, and serves one batch.

    Attributes:
        keys: (T,) the key of each tile's image.
        addresses: (T,) where the device's cache has that image; 0 where it is in the window.
        arrivals: The images that enter the window with this batch, by key.
        keep_from: The least key that a later batch may need.
    """

    kernel_input: KernelInput
    keys: NDArray[np.int64]
    addresses: NDArray[np.int64]
    arrivals: dict[int, Arrival]
    keep_from: int


def lay_out(
    plan: Plan,
    sources: Sequence[SampleInfo],
    pad: int,
    covers: Mapping[int, NDArray[np.bool_]],
    colours: NDArray[np.float32],
) -> KernelInput:
    """Return the kernel's input for a plan, given the source of each tile."""
    grids = pixel_grids(sources)
    # Steps are powers of two, so this product is exact.
    decoded_sizes = np.ceil(plan.sizes * grids[:, :1, 0]).astype(np.int64)
    return kernel_input(plan, tile_table(plan, grids), decoded_sizes, pad, covers, colours)

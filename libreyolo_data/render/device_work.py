"""What a worker hands to the device in place of rendered images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..augment.plan import Plan
from ..reading.reading import SampleInfo
from .arrivals import Arrival
from .kernel_input import KernelInput, kernel_input
from .pixels import pixel_grids
from .tile_table import tile_table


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

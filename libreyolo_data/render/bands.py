"""Images whose channels are not red, green and blue. They are rendered a few bands at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Group = slice | int  # picks (H, W, 4) or (H, W) from the last axis of an image
_GROUP = 4


def band_groups(channels: int) -> list[Group]:
    """Return groups of four bands, and then the rest one by one. OpenCV's exact and fast warps take those."""
    grouped = channels - channels % _GROUP
    fours = [slice(first, first + _GROUP) for first in range(0, grouped, _GROUP)]
    return [*fours, *range(grouped, channels)]


def copy_pixels(source: NDArray[Any], out: NDArray[Any]) -> None:
    """Copy `source` into `out`, either of which may be a group of an image with more bands."""
    is_four_bytes = source.dtype == np.uint8 and source.shape[2:] == (_GROUP,)
    if is_four_bytes and source.strides[2] == 1:
        # NumPy copies one word per pixel many times faster than four separate bytes.
        source = source.view(np.uint32)
        out = out.view(np.uint32)
    np.copyto(out, source)


def join_groups(
    groups: Sequence[Iterator[NDArray[np.uint8]]], shape: tuple[int, int, int]
) -> Iterator[NDArray[np.uint8]]:
    """Yield (H, W, C) images, given those of each of their `band_groups`. Each overwrites the last."""
    joined = np.empty(shape, np.uint8)
    for parts in zip(*groups):
        if len(parts) == 1:
            yield parts[0].reshape(shape)
            continue
        for group, part in zip(band_groups(shape[2]), parts):
            copy_pixels(part, joined[..., group])
        yield joined


def split_bands(image: NDArray[np.uint8], planes: NDArray[np.uint8]) -> None:
    """Copy an (H, W, C) `image` into (C, H, W) `planes`."""
    for group in band_groups(len(planes)):
        part = image[..., group]
        if isinstance(group, int):
            planes[group] = part
            continue
        if not part.flags.c_contiguous:
            part = np.empty_like(part)
            copy_pixels(image[..., group], part)
        cv2.split(part, list(planes[group]))

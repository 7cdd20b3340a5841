"""What a renderer is to write."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .pixels import Levels

Place = Literal["host", "device"]
# Mean and deviation on the 0..1 scale, each for all channels or per channel.
Normalize = tuple[float | Sequence[float], float | Sequence[float]]


@dataclass(frozen=True)
class Output:
    """What the device stage asks of the renderer."""

    channels: int
    dtype: np.dtype  # of images that the host renders: uint8, or float32
    levels: Levels  # the scale of floats
    bgr: bool
    coloured: bool  # apply the colour matrix
    defers_targets: bool  # the plan is not final until the user's modules have drawn


def mean_and_std(normalize: Normalize | None, channels: int) -> NDArray[np.float64]:
    """Return (2, channels) means and deviations."""
    mean, std = (np.asarray(part, np.float64) for part in normalize or (0, 1))
    if {mean.size, std.size} - {1, channels} or not (std > 0).all():
        raise ValueError(
            f"These images have {channels} channels, so normalize needs {channels} means and {channels} "
            f"deviations above 0, or one of each, not {normalize}. Pass those that the model expects, or None "
            "for 0..1."
        )
    return np.stack([np.broadcast_to(mean, channels), np.broadcast_to(std, channels)])

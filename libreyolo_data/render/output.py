"""What a renderer is to write."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .pixels import Levels

Place = Literal["host", "device"]
Normalize = tuple[Sequence[float], Sequence[float]]  # mean and deviation per channel, on the 0..1 scale


@dataclass(frozen=True)
class Output:
    """What the device stage asks of the renderer."""

    dtype: np.dtype  # of images that the host renders: uint8, or float32
    levels: Levels  # the scale of floats
    bgr: bool
    coloured: bool  # apply the colour matrix
    defers_targets: bool  # the plan is not final until the user's modules have drawn

"""Cleaning the matrices that other libraries solve for from four points."""

import numpy as np
from numpy.typing import NDArray

# For each row of a matrix, the effect across the whole image below which an entry is only float32's noise.
_NOISE = np.array([[2e-3], [2e-3], [1e-5]])


def without_noise(matrices: NDArray[np.floating], size: tuple[int, int]) -> NDArray[np.float64]:
    """Return (..., 3, 3) `matrices` for an image of this width and height, with 0 for what is only noise.

    That noise would make a plain crop or resize look like a slight rotation or perspective.
    """
    width, height = size
    is_noise = np.abs(matrices * (width, height, 1)) < _NOISE
    return np.where(is_noise, 0.0, matrices)

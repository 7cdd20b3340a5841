"""Noticing that a user's function moves pixels, which would leave the labels behind.

Every result is compared with its input along a few lines, which costs next to nothing. Blur and noise change
those too, so a difference only raises a doubt. A trial settles it: the function gets the sample twice more,
with the same seed and with small squares painted differently, and the results must differ at those squares.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from ...augment.refusals import RGB

Image = NDArray[np.uint8]  # (H, W, C)

_LINES = 12  # rows, and as many columns
_ALIKE = 0.8  # the correlation of the edges along them, below which there is a doubt
_FIRST_TRIALS = 16  # doubts that all get a trial ...
_LATER_TRIALS = 32  # ... after which one in so many does, so that a blur is not run three times over

# The squares' corners, as shares of the width and height. No flip or quarter turn takes one to another.
_SQUARES = ((0.14, 0.30), (0.60, 0.44), (0.36, 0.74), (0.78, 0.08))
_DARK = 30
_LIGHT = 190
_LEAST_SIDE = 8  # pixels
_LEAST_SLACK = 4  # pixels around a square that a blur or JPEG's blocks may reach
_LEAST_RESPONSE = 24  # levels; a function that leaves less of the squares shows nothing
_MOVED_SHARE = 0.15  # of the squares' area


class MovementCheck:
    """Watches the results of one function."""

    def __init__(self) -> None:
        self._doubts = 0

    def has_moved(self, before: Image, after: Image, again: Callable[[Image], Image]) -> bool:
        """Return whether the call that made `after` moved pixels. `again` repeats it on another image."""
        if min(before.shape[:2]) < 4 * _LEAST_SIDE or _edges_stay(before, after):
            return False
        self._doubts += 1
        if self._doubts > _FIRST_TRIALS and self._doubts % _LATER_TRIALS:
            return False
        return _fails_trial(before, again)


def _edges_stay(before: Image, after: Image) -> bool:
    new_edges = _edges(after)
    if not any(edges.any() for edges in new_edges):  # a blank image shows nothing in a wrong place
        return True
    for old, new in zip(_edges(before), new_edges):
        if (old * new).sum() < _ALIKE * np.sqrt((old * old).sum() * (new * new).sum()):
            return False
        if old.any() != new.any():
            return False
    return True


def _edges(image: Image) -> list[NDArray[np.float64]]:
    """Return how strong the edges are along some rows, and along some columns, less their mean."""
    edges = []
    for lines in (image, image.swapaxes(0, 1)):
        step = max(len(lines) // _LINES, 1)
        chosen = np.ascontiguousarray(lines[step // 2 :: step])
        strengths = _brightness(_difference(chosen[:, 1:], chosen[:, :-1]))
        edges.append(strengths - strengths.mean())
    return edges


def _difference(first: Image, second: Image) -> Image:
    """Return how far apart two images are. As rows of levels, OpenCV takes any number of channels."""
    rows = cv2.absdiff(first.reshape(len(first), -1), second.reshape(len(second), -1))
    return np.asarray(rows, np.uint8).reshape(first.shape)


def _brightness(image: Image) -> NDArray[np.float64]:
    if image.shape[2] == RGB:
        return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float64)
    return np.asarray(image.mean(axis=2), np.float64)


def _fails_trial(image: Image, function: Callable[[Image], Image]) -> bool:
    height, width = image.shape[:2]
    side = max(min(height, width) // 16, _LEAST_SIDE)
    first = image.copy()
    second = image.copy()
    squares = np.zeros((height, width), np.uint8)
    for number, (across, down) in enumerate(_SQUARES):
        x = int(across * (width - side))
        y = int(down * (height - side))
        square = np.s_[y : y + side, x : x + side]
        # Both images keep one histogram, so that a step which equalises treats them alike.
        first[square] = _DARK if number % 2 else _LIGHT
        second[square] = _LIGHT if number % 2 else _DARK
        squares[square] = 1

    first_result = function(first).copy()  # the function may reuse its output
    second_result = function(second).copy()
    if not _lies_elsewhere(_difference(first_result, second_result), squares, side):
        return False
    # Draws that the seed does not reach make two results differ anywhere, with nothing moved.
    return all(
        np.array_equal(function(first), first_result) and np.array_equal(function(second), second_result)
        for _ in range(2)
    )


def _lies_elsewhere(difference: NDArray[np.generic], squares: NDArray[np.uint8], side: int) -> bool:
    """Return whether the (H, W, C) `difference` has both left the (H, W) `squares` and come up away from them."""
    response = cv2.blur(difference.max(axis=2), (3, 3))
    peak = int(response.max())
    if peak < _LEAST_RESPONSE:
        return False
    is_strong = response > peak // 2
    reach = 2 * max(side // 8, _LEAST_SLACK) + 1
    is_near = cv2.dilate(squares, np.ones((reach, reach), np.uint8)) > 0
    is_faint = response < peak // 8  # a smear leaves more than this where it came from
    left = np.count_nonzero(is_faint & (squares > 0))
    arrived = np.count_nonzero(is_strong & ~is_near)
    return bool(min(left, arrived) > _MOVED_SHARE * np.count_nonzero(squares))

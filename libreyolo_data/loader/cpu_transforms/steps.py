"""One of the user's steps: whether it can be run, and running it on one image.

Every result is compared with its input along a few lines, which costs next to nothing. Blur and noise change
those too, so a difference only raises a doubt. A trial settles it: the function gets the sample twice more,
with the same seed and with small squares painted differently, and the results must differ at those squares.
A second trial measures where small marks land, which shows shifts and turns of a few pixels.

A step that moves pixels is noticed and refused, since it would leave the labels behind.
"""

import contextlib
import functools
import pickle
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle
import cv2
import numpy as np
from numpy.typing import NDArray

from ...augment.refusals import RGB
from .albumentations_steps import PrivatePipeline, check_pipeline, has_users_code, is_albumentations
from .generators import generators_of, seeded

Transform = Callable[..., Any]

_FOR_TENSORS = {
    "torchvision": "Use Albumentations' equivalent or lyd.Augment, or the dataset's transforms= with a DataLoader",
    "kornia": "Pass it as gpu_transforms=",
}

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

_MARK = 8  # the side of a mark in pixels
_MARKS_ACROSS = 3  # and as many down, each in a cell of its own
_STAGGER = 2  # pixels from one row of marks to the next, so that no grid of blocks rounds them all alike
_LEAST_CELL = 16  # pixels
_SHARP_AREAS = (
    0.75 * _MARK**2,
    1.5 * _MARK**2,
)  # a mark that was partly hidden has less, and a smeared one more
_LEAST_MARKS = 6  # fewer might move as one by chance
_MOST_MISFIT = 0.5  # pixels by which marks that move as one stray on average
_LEAST_SHIFT = 6  # pixels; a short motion blur may be off centre by less
_LEAST_TURN = 1  # pixels that a turn moves the marks on average


def check_step(transform: object) -> None:
    """Raise unless `transform` is a function of an array, or a pipeline that the loader can run."""
    if isinstance(transform, type):
        name = transform.__name__
        raise TypeError(f"cpu_transforms got the class {name}. Pass an instance of it: {name}(...).")
    if is_albumentations(transform):
        check_pipeline(transform)
        return
    if not callable(transform):
        raise TypeError(
            "cpu_transforms takes an Albumentations transform, a function of an (H, W, C) uint8 array, or a "
            f"list of those, not {type(transform).__name__}."
        )
    package = str(getattr(transform, "__module__", "")).partition(".")[0]
    if package in _FOR_TENSORS:
        raise TypeError(
            f"cpu_transforms: {_name_of(transform)} is {package}'s, and takes no (H, W, C) uint8 array. "
            f"{_FOR_TENSORS[package]}."
        )


def is_users_code(transform: Transform) -> bool:
    """Return whether a step may do anything at all. Albumentations' own are known, and draw nothing global."""
    return not is_albumentations(transform) or has_users_code(transform)


class Step:
    """Runs one function or pipeline, in one thread.

    Args:
        may_move: Whether the labels stay right wherever the pixels go.
    """

    def __init__(self, transform: Transform, may_move: bool) -> None:
        self._name = _name_of(transform)
        self._function = transform
        self._pipeline = PrivatePipeline(transform) if is_albumentations(transform) else None
        self._is_users = is_users_code(transform)
        self._generators = self._held_generators() if self._is_users else []
        self._movement = MovementCheck() if self._is_users and not may_move else None

    def __call__(self, image: NDArray[np.uint8], seed: int, sample: str) -> NDArray[np.uint8]:
        """Return the changed (H, W, C) `image`, which is itself left as it is. `sample` names it in errors."""
        run = functools.partial(self._run, seed=seed, sample=sample)
        result = run(image)
        if self._movement is None:
            return result
        result = result.copy()  # the function may reuse its output, and the check may call it again
        if self._movement.has_moved(image, result, run):
            raise ValueError(
                f"cpu_transforms: {self._name} moves the pixels of {sample}, and the labels would not follow. "
                "Leave that to lyd.Augment(hflip=, vflip=, rot90=, degrees=, translate=, scale=, crop=)."
            )
        return result

    def _held_generators(self) -> list[Any]:
        return self._pipeline.generators() if self._pipeline else generators_of(self._function)

    def _run(self, image: NDArray[np.uint8], seed: int, sample: str) -> NDArray[np.uint8]:
        try:
            result = self._call_seeded(image, seed) if self._is_users else self._call(image, seed)
        except Exception as error:
            message = f"cpu_transforms: {self._name} failed on {sample}. {type(error).__name__}: {error}"
            raise _like(error, message).with_traceback(error.__traceback__) from error
        if isinstance(result, np.ndarray) and (*result.shape, 1) == image.shape:
            result = result[..., None]  # OpenCV's functions drop the axis of a single channel
        self._check_result(result, image.shape, sample)
        return result

    def _call_seeded(self, image: NDArray[np.uint8], seed: int) -> Any:
        had_torch = "torch" in sys.modules
        with seeded(self._generators, seed):
            result = self._call(image, seed)
        if not had_torch and "torch" in sys.modules:  # the function imported it, so it was not yet seeded
            return self._call_seeded(image, seed)
        return result

    def _call(self, image: NDArray[np.uint8], seed: int) -> Any:
        own = image.copy()  # the step may write into it, or keep it
        return self._pipeline(own, seed) if self._pipeline else self._function(own)

    def _check_result(self, result: object, shape: tuple[int, ...], sample: str) -> None:
        returned = f"cpu_transforms: {self._name} returned"
        if not isinstance(result, np.ndarray):
            found = "None" if result is None else f"a {type(result).__name__}"
            raise TypeError(f"{returned} {found} for {sample}. It must return the image, as a uint8 array.")
        if result.shape != shape:
            raise ValueError(
                f"{returned} the shape {result.shape} for {sample}, and must keep its shape {shape}. Set the "
                "size with imgsz=, crop with lyd.Augment(crop=), and keep all the channels."
            )
        if result.dtype != np.uint8:
            raise ValueError(
                f"{returned} {result.dtype} for {sample}, and must return uint8. End it with "
                ".clip(0, 255).astype(np.uint8), and get floats from the loader's dtype= and normalize=."
            )


def _name_of(transform: object) -> str:
    if isinstance(transform, functools.partial):
        return _name_of(transform.func)
    return str(getattr(transform, "__name__", type(transform).__name__))


def _like(error: Exception, message: str) -> Exception:
    """Return an exception with `message`: of the type of `error`, if a worker can make one so and send it."""
    with contextlib.suppress(Exception):
        renewed = type(error)(message)
        if str(pickle.loads(cloudpickle.dumps(renewed))) in (message, repr(message)):  # KeyError quotes it
            return renewed
    return RuntimeError(message)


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
        return _squares_move(before, again) or _marks_move(before, again)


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


def _squares_move(image: Image, function: Callable[[Image], Image]) -> bool:
    """Return whether a few large squares end up far from where they were painted."""
    height, width = image.shape[:2]
    side = max(min(height, width) // 16, _LEAST_SIDE)
    corners = [(int(across * (width - side)), int(down * (height - side))) for across, down in _SQUARES]
    trial = _Trial(image, function, corners, side)
    return _lies_elsewhere(trial.response, trial.squares, side) and trial.is_repeatable()


def _marks_move(image: Image, function: Callable[[Image], Image]) -> bool:
    """Return whether a grid of small marks stays sharp, and is shifted, turned or zoomed as a whole."""
    height, width = (side // _MARKS_ACROSS for side in image.shape[:2])  # of a cell
    if min(height, width) < _LEAST_CELL:
        return False
    cells = []
    corners = []
    for row, column in np.ndindex(_MARKS_ACROSS, _MARKS_ACROSS):
        left = column * width
        top = row * height
        cells.append(np.s_[top : top + height, left : left + width])
        x = left + (width - _MARK) // 2 + _STAGGER * (row - 1)
        y = top + (height - _MARK) // 2 + _STAGGER * (column - 1)
        corners.append((x, y))
    trial = _Trial(image, function, corners, _MARK)

    places = []
    moves = []
    for cell, corner in zip(cells, corners):
        if _is_sharp(trial.response[cell]):
            places.append(complex(*corner))
            moves.append(_centre(trial.response[cell]) - _centre(trial.squares[cell]))
    if len(places) < _LEAST_MARKS:
        return False
    return _move_as_one(np.array(places), np.array(moves)) and trial.is_repeatable()


class _Trial:
    """Runs a function on two copies of an image, which differ only in squares with these top left `corners`.

    Attributes:
        squares: (H, W) 1 in the squares, and 0 elsewhere.
        response: (H, W) how far the two results differ.
    """

    def __init__(
        self, image: Image, function: Callable[[Image], Image], corners: list[tuple[int, int]], side: int
    ) -> None:
        first = image.copy()
        second = image.copy()
        self.squares = np.zeros(image.shape[:2], np.uint8)
        for number, (x, y) in enumerate(corners):
            square = np.s_[y : y + side, x : x + side]
            # Both images keep much the same histogram, so that a step which equalises treats them alike.
            first[square] = _DARK if number % 2 else _LIGHT
            second[square] = _LIGHT if number % 2 else _DARK
            self.squares[square] = 1
        self._function = function
        self._images = (first, second)
        self._results = [function(each).copy() for each in self._images]  # the function may reuse its output
        self.response = _difference(*self._results).max(axis=2)

    def is_repeatable(self) -> bool:
        """Whether the results come again. Draws that the seed does not reach make them differ, with nothing moved."""
        runs = list(zip(self._images, self._results))
        return all(np.array_equal(self._function(image), result) for image, result in runs * 2)


def _is_sharp(response: NDArray[np.uint8]) -> bool:
    """Return whether the (h, w) `response` in a cell is as large as the mark that was painted there."""
    peak = int(response.max())
    least, most = _SHARP_AREAS
    return peak >= _LEAST_RESPONSE and least <= int(np.count_nonzero(response > peak // 4)) <= most


def _centre(response: NDArray[np.uint8]) -> complex:
    """Return the centre of the one mark in an (h, w) `response`, as x + iy."""
    ys, xs = np.nonzero(response > response.max() // 4)
    return complex(np.average(xs + 1j * ys, weights=response[ys, xs]))


def _move_as_one(places: NDArray[np.complex128], moves: NDArray[np.complex128]) -> bool:
    """Return whether one shift, turn and zoom gives the (N,) `moves` of the marks at `places`, and is too large.

    With points as x + iy, a product with one number zooms by its real part and turns by its imaginary part.
    """
    arms = places - places.mean()
    factor = np.vdot(arms, moves) / np.vdot(arms, arms)  # by least squares
    fitted = moves.mean() + factor * arms
    if np.abs(moves - fitted).mean() > _MOST_MISFIT:
        return False
    turn = np.abs(factor.imag * arms).mean()
    return bool(np.abs(fitted).max() >= _LEAST_SHIFT or turn >= _LEAST_TURN)


def _lies_elsewhere(difference: NDArray[np.uint8], squares: NDArray[np.uint8], side: int) -> bool:
    """Return whether the (H, W) `difference` has both left the (H, W) `squares` and come up away from them."""
    response = cv2.blur(difference, (3, 3))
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

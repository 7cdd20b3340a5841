"""One of the user's steps: whether it can be run, and running it on one image."""

import contextlib
import functools
import pickle
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from .albumentations_steps import PrivatePipeline, check_pipeline, has_users_code, is_albumentations
from .generators import generators_of, seeded
from .movement import MovementCheck

Transform = Callable[..., Any]

_FOR_TENSORS = {
    "torchvision": "Use Albumentations' equivalent or lyd.Augment, or the dataset's transforms= with a DataLoader",
    "kornia": "Pass it as gpu_transforms=",
}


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

"""A loader's `cpu_transforms`: running them on the samples of a batch, and sending them to other processes."""

import contextlib
import pickle
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from ...augment.plan import Plan
from ...augment.refusals import Change, why_refused
from ...structures.index import Schema
from .generators import users_modules
from .steps import Step, Transform, check_step, is_users_code

Turn = Callable[[], AbstractContextManager[None]]  # entered for each call of the user's steps

_SLACK = 1e-3  # pixels, for the rounding of matrices


class CpuTransforms:
    """The user's steps, in order.

    Attributes:
        has_users_code: Whether any step is more than Albumentations' own classes.
    """

    def __init__(self, transforms: list[Transform], may_move: bool) -> None:
        for transform in transforms:
            check_step(transform)
        self.has_users_code = any(map(is_users_code, transforms))
        self._transforms = transforms
        self._may_move = may_move
        self._of_thread = threading.local()

    @classmethod
    def of(cls, given: Transform | Sequence[Transform] | None, schema: Schema) -> "CpuTransforms | None":
        """Return what `cpu_transforms=` means for these targets; None if it holds no step."""
        transforms = [] if given is None else _flattened(given)
        may_move = why_refused(Change.UNTRACKED, schema) is None
        return cls(transforms, may_move) if transforms else None

    def for_pass(self) -> "CpuTransforms":
        """Return the steps as they are now, so that every kind of worker sees a change between two passes."""
        return CpuTransforms(self._transforms, self._may_move)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.pickled, self._may_move)

    @cached_property
    def pickled(self) -> bytes:
        """The steps for another process. Raises if one holds something that cannot be sent."""
        # Importing the user's modules again would lose what was set in them since, and often import torch.
        registered = cloudpickle.list_registry_pickle_by_value()
        with contextlib.suppress(Exception), contextlib.ExitStack() as undo:
            for module in users_modules(self._transforms):
                if module.__name__ not in registered:
                    cloudpickle.register_pickle_by_value(module)
                    undo.callback(cloudpickle.unregister_pickle_by_value, module)
            return cloudpickle.dumps(self._transforms)
        # A global that cannot be pickled, such as one of OpenCV's objects, is made again by that import.
        return cloudpickle.dumps(self._transforms)

    @cached_property
    def obstacle(self) -> str | None:
        """Why another process could not run the steps, if it could not."""
        try:
            _ = self.pickled
        except Exception as error:
            return f"cpu_transforms cannot be sent to another process ({error})"
        return None

    def __call__(self, image: NDArray[np.uint8], seed: int, sample: str) -> NDArray[np.uint8]:
        """Return the (H, W, C) `image` after every step. `sample` names it in errors."""
        if not hasattr(self._of_thread, "steps"):
            self._of_thread.steps = [Step(transform, self._may_move) for transform in self._transforms]
        steps = self._of_thread.steps
        seeds = np.random.SeedSequence(seed).generate_state(len(steps), np.uint64).tolist()
        for step, step_seed in zip(steps, seeds):
            image = step(image, step_seed, sample)
        return image


@dataclass(eq=False)
class BatchTransforms:
    """Runs the user's steps on the B samples of one batch, in place."""

    transforms: CpuTransforms
    seeds: list[int]
    files: list[tuple[str, ...]]  # the images behind each sample
    regions: list[list[int]]  # xyxy, the part of each sample that the steps get
    turn: Turn
    seconds: float = 0.0  # spent so far

    def __call__(self, sample: int, image: NDArray[np.uint8]) -> None:
        x1, y1, x2, y2 = self.regions[sample]
        region = image[y1:y2, x1:x2]
        if not region.size:
            return
        main, *others = self.files[sample]
        name = f"{main} (mixed with {', '.join(others)})" if others else main
        start = perf_counter()
        with self.turn():
            region[:] = self.transforms(region, self.seeds[sample], name)
        self.seconds += perf_counter() - start


def regions_of(plan: Plan, is_padded_to_largest: bool) -> list[list[int]]:
    """Return the xyxy part of each sample that is its own. Padding to a batch's largest image is not."""
    width, height = plan.size
    if not is_padded_to_largest:
        return [[0, 0, width, height]] * plan.batch_size
    starts = np.full((plan.batch_size, 2), np.inf)
    ends = np.zeros((plan.batch_size, 2))
    np.fmin.at(starts, plan.tile_samples, plan.bounds[:, :2])
    np.fmax.at(ends, plan.tile_samples, plan.bounds[:, 2:])
    regions = np.hstack([np.floor(starts + _SLACK), np.ceil(ends - _SLACK)])
    return regions.clip(0, (width, height, width, height)).astype(int).tolist()


def _flattened(given: Any) -> list[Any]:
    if not isinstance(given, list | tuple):
        return [given]
    return [transform for each in given for transform in _flattened(each)]


def _unpickled(pickled: bytes, may_move: bool) -> CpuTransforms:
    return CpuTransforms(pickle.loads(pickled), may_move)

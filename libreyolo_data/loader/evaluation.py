"""Refusing an evaluation that would score only part of an image's labels."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from ..augment import Augment
from ..augment.plan import Plan
from ..io.images import Size
from ..reading.scaling import training_objects
from ..structures.geometry import move_upright
from ..structures.index import Index
from .builder import HostBatch

_SLACK = 0.02  # pixels of the original, for the rounding of float32 matrices


def has_random_module(modules: list[torch.nn.Module]) -> bool:
    """Whether any of kornia's random augmentations, which are all named so, is in `modules`."""
    return any(type(each).__name__.startswith("Random") for each in torch.nn.ModuleList(modules).modules())


@dataclass(frozen=True, eq=False)
class CutCheck:
    """Raises if a batch does not show all of an object, or all of an image whose every pixel is a target."""

    index: Index
    recipe: Augment
    size: Size | None
    has_moving_modules: bool

    @property
    def is_needed(self) -> bool:
        """Whether anything could be cut. A label for the whole image survives a crop."""
        return not self.index.schema.kind.is_whole_image and bool(self._remedies())

    def over(self, built: Generator[HostBatch, None, None]) -> Generator[HostBatch, None, None]:
        """Yield the batches, after checking each whose targets are made."""
        with closing(built):
            for host in built:
                if self.size and "matrices" in host.arrays:
                    frames = np.tile([0.0, 0.0, *self.size], (len(host.files), 1))
                    shown = move_upright(frames, host.arrays["matrices"].astype(np.float64))
                    sizes = host.arrays["original_sizes"][:, ::-1]
                    if (regions := host.arrays.get("regions")) is not None:  # a tile need show only itself
                        shown = shown - np.tile(regions[:, :2], 2)
                        sizes = regions[:, 2:] - regions[:, :2]
                    self._check(host.arrays["indices"], sizes, shown)
                yield host
                del host  # so that its memory can serve the next

    def of_plan(self, plan: Plan, rows: NDArray[np.int64]) -> None:
        """Check a batch of the samples `rows` (B,), given the plan that includes the user's modules."""
        self._check(rows, plan.sizes, plan.visible)

    def _check(self, rows: NDArray[np.int64], sizes: NDArray[np.number], shown: NDArray[np.float64]) -> None:
        """`sizes` (B, 2) are widths and heights, and `shown` (B, 4) xyxy is the part of each that is seen."""
        samples, points = self._labelled_points(rows, sizes)
        points = points * sizes[samples]
        is_cut = (points < shown[samples, :2] - _SLACK) | (points > shown[samples, 2:] + _SLACK)
        if not is_cut.any():
            return
        sample = samples[is_cut.any(axis=1)][0]
        width, height = sizes[sample].astype(int)
        what = "part of the target" if self.index.schema.maps else "an object"
        raise ValueError(
            f"Evaluation would cut {what} of {self.index.images.name(int(rows[sample]))} ({width}x{height}), "
            f"so its score would be wrong. To see whole images, {' and '.join(self._remedies())}."
        )

    def _labelled_points(
        self, rows: NDArray[np.int64], sizes: NDArray[np.number]
    ) -> tuple[NDArray[np.int64], NDArray[np.floating]]:
        """Return the sample (P,) of each point that must show, and the points (P, 2) as shares of the image."""
        if self.index.schema.maps:
            return np.arange(len(rows)).repeat(2), np.tile([[0.0, 0.0], [1.0, 1.0]], (len(rows), 1))
        objects = training_objects(self.index, rows, sizes)
        samples = objects.owners.repeat(2)
        points = objects.values.boxes.reshape(-1, 2).clip(0, 1)
        if (keypoints := objects.values.keypoints) is not None:
            is_inside = ((keypoints[..., :2] >= 0) & (keypoints[..., :2] <= 1)).all(axis=2)
            owners, numbers = np.nonzero(is_inside & (keypoints[..., 2] > 0))
            samples = np.concatenate([samples, objects.owners[owners]])
            points = np.concatenate([points, keypoints[owners, numbers, :2]])
        return samples, points

    def _remedies(self) -> list[str]:
        remedies = []
        if self.size and self.recipe.fit in ("native", "cover"):
            if self.index.schema.task == "restore":  # resizing would change what is restored
                remedies.append('pass fit="native" with imgsz=None')
            else:
                remedies.append('pass fit="letterbox"')
        if self.recipe.resize[1] > 1:
            remedies.append("give the recipe resize=(1, 1)")
        if self.has_moving_modules:
            remedies.append("take any crop out of gpu_transforms")
        return remedies

"""What the datasets of all tasks share."""

import operator
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Literal

import cv2
import numpy as np
import torch
from torchvision import tv_tensors

from ..config import usual_split
from ..errors import DataError, DataWarning, ImageError, Problem
from ..formats import Source, open_index
from ..formats.settle import OnError
from ..index import Index, Objects
from ..samples import Sample, read_sample, unreadable

Transform = Callable[[Any, Any], tuple[Any, Any]]


class Dataset(torch.utils.data.Dataset):
    """One split of a dataset. `dataset[i]` is a uint8 RGB image at its own size, and its target.

    Args:
        source: A dataset YAML, a bundled name, or a file or folder in a supported format.
        split: `train`, `val` or `test`.
        transforms: A torchvision v2 transform, given the image and the target.
        on_error: `"skip"` leaves out images with malformed labels instead of raising.
        classes: Keep only the objects of these ids or names. Ids do not change.
        single_cls: Give every object class 0, named `object`.
        exif: `"ignore"` if the labels were drawn on the pixels as stored, not as a viewer shows them.

    Attributes:
        problems: What was skipped or clipped, with file and line.
    """

    task: ClassVar[str]

    def __init__(
        self,
        source: Source,
        split: str = "train",
        *,
        transforms: Transform | None = None,
        on_error: OnError = "raise",
        classes: Sequence[int | str] | None = None,
        single_cls: bool = False,
        exif: Literal["upright", "ignore"] = "upright",
    ) -> None:
        self.split = usual_split(split)
        self.transforms = transforms
        self.on_error = on_error
        self.index: Index = open_index(
            source, self.task, split, on_error=on_error, classes=classes, single_cls=single_cls, exif=exif
        )
        self.problems: list[Problem] = list(self.index.problems)
        self._recorded: set[Problem] = set()
        if on_error == "skip" and not self.is_training:
            self._leave_out_unreadable()

    @property
    def names(self) -> list[str]:
        """The class names, in id order."""
        return list(self.index.schema.names)

    @property
    def files(self) -> Sequence[str]:
        """The path or name of each sample's image."""
        return self.index.images.names

    @property
    def is_training(self) -> bool:
        """Whether this split is for training."""
        return self.split.startswith("train")

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, position: int) -> tuple[Any, Any]:
        sample = self._read(range(len(self))[operator.index(position)])
        pair = to_image(sample.pixels), self._target(sample, self.index.objects[sample.row])
        return pair if self.transforms is None else self.transforms(*pair)

    def __repr__(self) -> str:
        counts = f"{len(self)} images, {len(self.index.objects.values)} objects, {len(self.names)} classes"
        return f"{type(self).__name__}({self.split}: {counts}, {len(self.problems)} problems)"

    def record(self, problem: Problem) -> None:
        """Add a sample that turned out to be unreadable to `problems`, and warn once."""
        if problem not in self._recorded:
            self._recorded.add(problem)
            self.problems.append(problem)
            warnings.warn(f"Skipped {problem}", DataWarning, stacklevel=3)

    def _target(self, sample: Sample, objects: Objects) -> Any:
        raise NotImplementedError

    def _read(self, row: int) -> Sample:
        for attempt in range(len(self)):
            try:
                return read_sample(self.index, (row + attempt) % len(self))
            except DataError as error:
                if self.on_error == "raise" or not self.is_training:
                    raise
                self.record(unreadable(self.index, (row + attempt) % len(self), error))
        raise ImageError(f"No image of this dataset can be read. The last: {self.problems[-1]}")

    def _leave_out_unreadable(self) -> None:
        # An evaluation split cannot substitute another sample, and its length must be known now.
        def check(row: int) -> Problem | None:
            try:
                read_sample(self.index, row, lambda width, height: 1 / 8)
            except DataError as error:
                return unreadable(self.index, row, error)
            return None

        with ThreadPoolExecutor() as pool:
            found = list(pool.map(check, range(len(self))))
        for problem in filter(None, found):
            self.record(problem)
        self.index = self.index.take(np.array([problem is None for problem in found]))


def to_image(pixels: np.ndarray) -> tv_tensors.Image:
    """Return (H, W, 3) uint8 `pixels` as a contiguous (3, H, W) image."""
    planes = np.empty((3, *pixels.shape[:2]), np.uint8)
    cv2.split(pixels, list(planes))
    return tv_tensors.Image(torch.from_numpy(planes))

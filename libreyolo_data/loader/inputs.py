"""Checking and completing what a `Loader` is given, and refusing an evaluation that would miss some labels."""

import functools
from collections.abc import Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Subset

from ..augment.plan import Plan
from ..augment.recipe import MAX_IMGSZ, Augment, Fit
from ..converting.wrappers import samples_of
from ..datasets.base import Dataset, as_one
from ..io.images import Size
from ..io.option_names import option_names
from ..reading.scaling import training_objects
from ..structures.geometry import move_upright
from ..structures.index import Index
from .builder import HostBatch
from .processes.cores import own_cores

MAX_DEFAULT_WORKERS = 16
_ASSIGNABLE = ("augment", "epochs", "workers")
_print_once = functools.cache(print)  # a feed unwraps its datasets many times

_SLACK = 0.02  # pixels of the original, for the rounding of float32 matrices


def unwrap(dataset: torch.utils.data.Dataset, for_loader: bool = True) -> tuple[list[Dataset], Dataset]:
    """Return the datasets of ours inside any `Subset`s and `ConcatDataset`s, and one that holds the same samples.

    Members of a `ConcatDataset` have their classes matched by name.
    """
    members = _members_of(dataset, for_loader)
    if dataset is members[0]:
        return members, members[0]
    whole, notes = as_one(members, samples_of(dataset).selected)
    if notes:
        _print_once(notes)
    return members, whole


def _members_of(dataset: torch.utils.data.Dataset, for_loader: bool) -> list[Dataset]:
    """Return the datasets inside the wrappers, after refusing anything whose own code would be passed over."""
    if type(dataset) is Subset:
        return _members_of(dataset.dataset, for_loader)
    if type(dataset) is ConcatDataset:
        return [member for part in dataset.datasets for member in _members_of(part, for_loader)]
    alternative = "use torch's DataLoader with collate_fn=lyd.collate"
    if not isinstance(dataset, Dataset):
        name = type(dataset).__name__
        raise TypeError(
            f"Expected a dataset from lyd.load, or a Subset or ConcatDataset of them. For a {name}, {alternative}."
        )
    is_customised = dataset.transforms is not None or type(dataset).__getitem__ is not Dataset.__getitem__
    if for_loader and is_customised:
        raise ValueError(
            "The loader reads the dataset's index, so its `transforms=` or overridden `__getitem__` would never "
            f"run. Pass `augment=`, `cpu_transforms=` or `gpu_transforms=` to the loader instead, or "
            f"{alternative}."
        )
    return [dataset]


def output_size(imgsz: int | Sequence[int]) -> Size:
    """Return (width, height) from one side, or from (height, width)."""
    sides = np.array((imgsz, imgsz) if np.ndim(imgsz) == 0 else imgsz)
    message = f"imgsz must be one side or (height, width), from 1 to {MAX_IMGSZ:,}, not {imgsz!r}."
    if sides.dtype.kind not in "iu":
        raise TypeError(message)
    if sides.shape != (2,) or not all(0 < side <= MAX_IMGSZ for side in sides):
        raise ValueError(message)
    height, width = sides.tolist()
    return width, height


def complete_recipe(recipe: Augment, size: Size | None, fit: Fit | None) -> Augment:
    """Return `recipe` with the fit that the loader's own `imgsz` and `fit` ask for."""
    if size is not None:
        return recipe if fit is None else replace(recipe, fit=fit)
    if recipe.mosaic or recipe.multi_scale or fit not in (None, "native"):
        raise ValueError("imgsz=None keeps each image's size, so it takes no mosaic, multi_scale or fit.")
    resize = recipe.resize if recipe.steps else (1, 1)
    return replace(recipe, fit="native", resize=resize)


def resolve_device(device: torch.device | str | int) -> torch.device:
    """Return `device`, with its number if it is a GPU."""
    device = torch.device(device)
    if device.type != "cuda":
        return device
    if not torch.cuda.is_available():
        raise ValueError(
            f'device="{device}" was asked for, but torch finds no CUDA device. Pass device="cpu".'
        )
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


def default_workers() -> int:
    """Return this process's share of the cores."""
    return max(1, min(own_cores(), MAX_DEFAULT_WORKERS))


def check_assignment(name: str, options: Collection[str]) -> None:
    """Refuse to assign a setting that would not reach the batches of a loader that has these `options`."""
    if name in _ASSIGNABLE:
        return
    if name in options:
        raise AttributeError(f"`{name}` is fixed once a loader is built. Build a new Loader with {name}=.")
    if name in option_names(Augment):
        raise AttributeError(
            f"`{name}` belongs to the recipe. Assign loader.augment = dataclasses.replace(loader.augment, "
            f"{name}=...)."
        )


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

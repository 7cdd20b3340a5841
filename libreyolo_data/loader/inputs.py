"""Checking and completing what a `Loader` is given."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from ..augment.recipe import MAX_IMGSZ, Augment, Fit
from ..datasets.base import Dataset, merge_with_notes
from ..io.images import Size
from ..io.option_names import option_names
from .processes.cores import own_cores

MAX_DEFAULT_WORKERS = 16
_ASSIGNABLE = ("augment", "epochs", "workers")
_print_once = functools.cache(print)  # a feed unwraps its datasets many times


def unwrap(dataset: torch.utils.data.Dataset, for_loader: bool = True) -> tuple[list[Dataset], Dataset]:
    """Return the datasets of ours inside any `Subset`s and `ConcatDataset`s, and one that holds the same samples.

    Members of a `ConcatDataset` have their classes matched by name.
    """
    if type(dataset) is Subset:
        members, whole = unwrap(dataset.dataset, for_loader)
        rows = np.arange(len(whole))[np.asarray(dataset.indices, np.int64)]  # an index may be negative
        return members, whole.with_index(whole.index.take(rows))
    if type(dataset) is ConcatDataset:
        members = []
        wholes = []
        for part in dataset.datasets:
            part_members, whole = unwrap(part, for_loader)
            members += part_members
            wholes.append(whole)
        merged, notes = merge_with_notes(wholes)
        if notes:
            _print_once(notes)
        return members, merged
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
    return [dataset], dataset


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

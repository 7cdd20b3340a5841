"""Splitting a dataset in memory."""

import numpy as np
from numpy.typing import NDArray

from ..index_ops.groups import Group, groups_of
from ..index_ops.split import assign, balanced, refuse_too_few
from ..index_ops.tiling import whole_images
from ..io.option_names import checks_options
from .base import Dataset


@checks_options()
def split(
    dataset: Dataset,
    val: float = 0.2,
    test: float = 0.0,
    *,
    seed: int = 0,
    group: Group = "frames",
    stratify: bool = False,
) -> dict[str, Dataset]:
    """Return `train`, `val` and any `test` datasets that share out the samples of `dataset`.

    Of a tiled dataset, the whole images are shared out, and each part is tiled in the same way.

    Args:
        group: What stays in one split: a video's `frames` and Roboflow's variants of a photo, the `variants`
            alone, a `folder`, `near` duplicates, `none`, the paths in which a regular expression finds the same
            text, or those for which a function returns the same value.
        stratify: Share each class out in these proportions. Otherwise adding images never moves others.
    """
    shares = {"train": 1 - val - test, "val": val, "test": test}
    rows_of = assign(whole_images(dataset.index), shares, seed, group, stratify)
    return {name: _part(dataset, rows, name) for name, rows in rows_of.items()}


@checks_options()
def folds(
    dataset: Dataset, k: int = 5, *, seed: int = 0, group: Group = "frames", stratify: bool = False
) -> list[tuple[Dataset, Dataset]]:
    """Return `k` pairs of train and val, for cross-validation. Each image is in val exactly once.

    Args:
        group, stratify: As for `split`.
    """
    if not isinstance(k, int | np.integer) or k < 2:
        raise ValueError(f"k must be a whole number, 2 or more, not {k!r}.")
    images = whole_images(dataset.index)
    groups = groups_of(images, group)
    if k > len(images):
        refuse_too_few(groups, group, k)
    fold_of_row = balanced(groups, [1 / k] * k, seed, images if stratify else None)
    if len(np.unique(fold_of_row)) < k:
        refuse_too_few(groups, group, k)
    return [
        (
            _part(dataset, np.flatnonzero(fold_of_row != fold), "train"),
            _part(dataset, np.flatnonzero(fold_of_row == fold), "val"),
        )
        for fold in range(k)
    ]


def _part(dataset: Dataset, rows: NDArray[np.intp], name: str) -> Dataset:
    """Return some of the whole images of `dataset` as the split `name`, tiled as it is."""
    part = dataset.with_index(whole_images(dataset.index).take(rows))
    part.split = name
    tiling = dataset.index.tiling
    return part if tiling is None else part.tiled(tiling.size[::-1], tiling.overlap, empty=tiling.empty)

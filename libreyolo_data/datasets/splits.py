"""Splitting a dataset in memory."""

from ..curate.split import assign
from ..curate.tiled_images import whole_images
from ..io.option_names import checks_options
from .base import Dataset


@checks_options()
def split(
    dataset: Dataset,
    val: float = 0.2,
    test: float = 0.0,
    *,
    seed: int = 0,
    group: str = "variants",
    stratify: bool = False,
) -> dict[str, Dataset]:
    """Return `train`, `val` and any `test` datasets that share out the samples of `dataset`.

    Of a tiled dataset, the whole images are shared out, and each part is tiled in the same way.

    Args:
        group: What stays in one split: Roboflow's `variants` of a photo, a `folder`, `near` duplicates, `none`,
            or the file names in which a regular expression finds the same text.
        stratify: Share each class out in these proportions. Otherwise adding images never moves others.
    """
    shares = {"train": 1 - val - test, "val": val, "test": test}
    images = whole_images(dataset.index)
    tiling = dataset.index.tiling
    parts = {}
    for name, rows in assign(images, shares, seed, group, stratify).items():
        part = dataset.with_index(images.take(rows))
        part.split = name
        parts[name] = (
            part if tiling is None else part.tiled(tiling.size[::-1], tiling.overlap, empty=tiling.empty)
        )
    return parts

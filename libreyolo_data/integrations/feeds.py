"""What `train(data=...)` and `val(data=...)` are given.

Many of LibreYOLO's `train()` methods turn `data` into a YAML path before their trainer exists. So as a path, a
feed names a placeholder: a temporary dataset that has the class names and no images. `libreyolo.hooks` leads from
that path back to the feed's splits. `UltralyticsTrainer` takes the feed itself.
"""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from ..config import usual_split
from ..converting.sources import is_described
from ..datasets import Dataset
from ..errors import ConfigError, shown
from ..index_ops.tiling import TileSize
from ..io.option_names import checks_options
from .common.splits import Data, Splits, TileOptions, Training
from .common.validation_copy import write_empty_copy
from .libreyolo.hooks import install_hooks, register_placeholder, why_unusable

# Ultralytics' own trainer quotes this path when it finds no images there.
_PLACEHOLDER_PREFIX = "feed-for-LibreYOLO-or-trainer=lyd.UltralyticsTrainer-"


@checks_options(passes_to=Dataset.__init__)
def feed(
    train: Data | Mapping[str, torch.utils.data.Dataset],
    val: Data | None = None,
    *,
    task: str | None = None,
    tile: TileSize | None = None,
    overlap: float = 0.2,
    cpu_transforms: Any = None,
    imgsz: tuple[int, int] | None = None,
    sampler: Iterable[int] | None = None,
    val_every: int | None = None,
    **options: Any,
) -> "Feed":
    """Return what to pass as `data` to `model.train()`, so that it trains from `Loader`, or to `model.val()`.

    Args:
        train: Any source that `load` takes, a dataset, or the dict that `split` returns.
        val: A source or a dataset. By default, the `val` split of the source given as `train`.
        task: By default the model's.
        tile: Train and validate on tiles of this size, as `dataset.tiled` cuts them. Where `train` is a tiled
            dataset, whole validation images are cut as it is.
        overlap: Of neighbouring tiles, as a share of their size.
        cpu_transforms: As for `Loader`. They apply to the training images alone.
        imgsz: (height, width) of the training batches, in place of the trainer's square.
        sampler: As for `Loader`. It gives the positions in the training data of each epoch.
        val_every: Validate after every so many epochs, and after the last. By default, as often as the trainer
            would.
        options: Those of `Dataset`, for the sources.
    """
    if "split" in options or "source" in options:
        raise TypeError(
            "feed opens each split itself. To score one, call model.val(data=lyd.feed(source), split=...)."
        )
    test = None
    if isinstance(train, Mapping) and not is_described(train):
        parts = {usual_split(name): part for name, part in train.items()}
        if "train" not in parts or not set(parts) <= {"train", "val", "test"}:
            raise ConfigError(f"The datasets' keys must be train, and val or test, and are {list(train)}.")
        train = parts["train"]
        val = parts.get("val") if val is None else val
        test = parts.get("test")
    given = [data for data in (train, val) if data is not None]
    if options and all(isinstance(data, torch.utils.data.Dataset) for data in given):
        option = next(iter(options))
        raise ConfigError(
            f"`{option}` says how to open a source, and feed was given open datasets. Pass it to lyd.load."
        )
    if tile is not None and sampler is not None:
        raise ConfigError(
            "A sampler would give positions among the tiles. Pass `train.tiled(...)` in place of `tile`, "
            "and make the sampler for that."
        )
    grid = None if tile is None else TileOptions(tile, overlap)
    return Feed(train, val, task, options, Training(cpu_transforms, imgsz, sampler, val_every), grid, test)


class Feed(os.PathLike):
    """Training and validation data for a trainer. As a path, it is valid only while it lives."""

    def __init__(
        self,
        train: Data,
        val: Data | None,
        task: str | None,
        options: dict[str, Any],
        how: Training,
        grid: TileOptions | None,
        test: Data | None,
    ) -> None:
        self.splits = Splits(train, val, task, options, how, grid, test)
        schema = self.splits.schema()
        self._why_no_path = why_unusable()
        if self._why_no_path is not None:
            return
        install_hooks()
        folder = Path(tempfile.mkdtemp(prefix=_PLACEHOLDER_PREFIX)).resolve()
        weakref.finalize(self, _remove_placeholder, folder, os.getpid())
        self._placeholder = write_empty_copy(folder, schema)
        register_placeholder(self._placeholder, self.splits)

    def __fspath__(self) -> str:
        if self._why_no_path is not None:
            raise ImportError(f"{self._why_no_path} For Ultralytics, pass trainer=lyd.UltralyticsTrainer.")
        return str(self._placeholder)

    def __str__(self) -> str:
        return self.__fspath__()

    def __repr__(self) -> str:
        return shown(f"feed({self.splits.train!r}, val={self.splits.val!r})")

    def __reduce__(self) -> tuple[Any, ...]:
        splits = self.splits
        return Feed, (
            splits.train,
            splits.val,
            splits.task,
            splits.options,
            splits.how,
            splits.grid,
            splits.test,
        )


def _remove_placeholder(folder: Path, owner_pid: int) -> None:
    # A forked worker has a copy of the feed, and must leave the folder to the process that made it.
    if os.getpid() == owner_pid:
        shutil.rmtree(folder, ignore_errors=True)

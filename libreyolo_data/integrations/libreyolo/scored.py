"""The split that is scored, as LibreYOLO's own datasets would give it, but read from our index.

A validator builds its dataset and its ground truth from the validation copy. Only the reading of images and maps is
replaced, so the samples have the order, ids, resizing and targets that it expects.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from ...datasets import Dataset
from ...reading.reading import Sample, read_sample
from ...structures.prefetch import request_samples
from ..common.validation_copy import copied_index, rows_by_name

ImagePath = str | os.PathLike[str]


class Originals:
    """The samples that one split of a copy was made from, by the paths of its images."""

    def __init__(self, dataset: Dataset, copy: Path, split: str) -> None:
        self._index = copied_index(dataset.index)
        self._rows = rows_by_name(copy, split)
        # Threads that cut tiles at once would each decode the whole image.
        self._turn = contextlib.nullcontext() if self._index.tiling is None else threading.Lock()

    def read(self, path: ImagePath) -> Sample:
        """Decode a sample at its full size."""
        with self._turn:
            return read_sample(self._index, self._row(path))

    def request(self, paths: Sequence[ImagePath]) -> None:
        """Begin to fetch the files of some samples."""
        request_samples(self._index, [self._row(path) for path in paths])

    def _row(self, path: ImagePath) -> int:
        return self._rows[os.path.basename(path)]


class ScoredSet:
    """Stands in for one of LibreYOLO's datasets, whose other attributes it has too.

    Args:
        paths: The image in the copy, for each position.
        prepare: Returns the stock dataset's item for a position.
    """

    def __init__(
        self, stock: Any, originals: Originals, paths: Sequence[ImagePath], prepare: Callable[[int], Any]
    ) -> None:
        self._stock = stock
        self._originals = originals
        self._paths = paths
        self._prepare = prepare

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, position: int) -> Any:
        return self._prepare(position)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock, name)

    def request(self, positions: Sequence[int]) -> None:
        """Begin to fetch the files of some samples."""
        self._originals.request([self._paths[position] for position in positions])


def scored_set(stock: Any, originals: Originals) -> ScoredSet | None:
    """Return what takes the place of a validator's dataset, or None if that is of a family's own kind."""
    make = _MAKERS.get(type(stock).__name__)
    return None if make is None else make(stock, originals)


def decoded_images(paths: Sequence[ImagePath], originals: Originals) -> ScoredSet:
    """Return a set of (H, W, 3) RGB tensors, for a validator that has no dataset."""

    def prepare(position: int) -> torch.Tensor:
        return torch.tensor(originals.read(paths[position]).pixels)

    return ScoredSet(None, originals, paths, prepare)


def _objects(stock: Any, originals: Originals) -> ScoredSet:
    paths = [stock._image_path(position) for position in range(len(stock))]
    stock._decode_image = lambda at: cv2.cvtColor(originals.read(paths[at]).pixels, cv2.COLOR_RGB2BGR)
    return ScoredSet(stock, originals, paths, stock.__getitem__)


def _classes(stock: Any, originals: Originals) -> ScoredSet:
    paths = [path for path, _ in stock._impl.samples]
    stock._impl.loader = lambda path: Image.fromarray(originals.read(path).pixels)
    return ScoredSet(stock, originals, paths, stock.__getitem__)


# The datasets of per-pixel tasks open their files within `__getitem__`, so these take the place of all of that.


def _class_masks(stock: Any, originals: Originals) -> ScoredSet:
    return _fitted_maps(stock, originals, lambda pixels, mask: stock._resize(pixels, mask, scale=1.0))


def _depths(stock: Any, originals: Originals) -> ScoredSet:
    return _fitted_maps(stock, originals, stock._resize)


def _fitted_maps(stock: Any, originals: Originals, fit: Callable[[Any, Any], Any]) -> ScoredSet:
    def prepare(position: int) -> tuple[Any, ...]:
        path = stock.img_files[position]
        sample = originals.read(path)
        pixels, target, ratio, pad = fit(sample.pixels, sample.maps[0])
        info = {
            "orig_shape": sample.pixels.shape[:2],
            "ratio": ratio,
            "pad": pad,
            "resize_mode": stock.resize_mode,
            "img_path": str(path),
        }
        return _as_floats(pixels), torch.tensor(target), info, position

    return ScoredSet(stock, originals, stock.img_files, prepare)


def _pairs(stock: Any, originals: Originals) -> ScoredSet | None:
    if stock.scale != 1:  # a copy has no such pairs, and the stock dataset says so
        return None

    def prepare(position: int) -> tuple[Any, ...]:
        path = stock.img_files[position]
        sample = originals.read(path)
        info = {
            "orig_shape": sample.pixels.shape[:2],
            "target_shape": sample.maps[0].shape[:2],
            "img_path": str(path),
            "target_path": str(stock.target_files[position]),
        }
        return _as_floats(sample.pixels), _as_floats(sample.maps[0]), info, position

    return ScoredSet(stock, originals, stock.img_files, prepare)


def _as_floats(pixels: NDArray[np.uint8]) -> torch.Tensor:
    """Return (H, W, 3) pixels as (3, H, W) values from 0 to 1."""
    return torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1).div_(255)


_MAKERS: dict[str, Callable[[Any, Originals], ScoredSet | None]] = {
    "YOLODataset": _objects,
    "COCODataset": _objects,
    "ClassifyDataset": _classes,
    "SemanticDataset": _class_masks,
    "DepthDataset": _depths,
    "RestoreDataset": _pairs,
}

"""Finding a batch's images in the dataset that is scored, and keeping one set of predictions for each.

Batches that would be scored wrongly are refused.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from ..batch import Batch
from ..structures.geometry import move_upright
from ..structures.index import Index, SampleKey
from .detections import Detections
from .tiles.grid import ScoredTiles, no_tile_error

_SLACK = 0.02  # pixels of the original, for the rounding of float32 matrices
_NOISE = 1e-6  # a matrix entry below this is zero
_REMEDY = "Build the loader with augment=False."
_SAME_DATASET = "Give the evaluator the dataset that the loader has."

Found = TypeVar("Found")


class BatchRows:
    """Tells which samples of a dataset a batch shows. A loader of a `Subset` counts its own positions.

    Args:
        keys: Those of the dataset's samples, which are tiles if there is a `grid`.
        index: The whole images.
        sizes: (n, 2) width and height of each of those.
    """

    def __init__(
        self, keys: list[SampleKey], index: Index, sizes: NDArray[np.int64], grid: ScoredTiles | None
    ) -> None:
        self._keys = keys
        self._grid = grid
        self._index = index
        self._sizes = sizes
        self._images = {key.image for key in keys}
        self._row_of_labels: dict[tuple[str, tuple[int, ...]], dict[int, int]] = defaultdict(dict)
        for row, key in enumerate(keys):
            self._row_of_labels[key.image, key.region].setdefault(key.labels, row)

    def of(self, batch: Batch) -> list[int]:
        """Return the row of each image of `batch`, or of each tile in the grid."""
        if not isinstance(batch, Batch):
            raise TypeError(f"Expected a batch from lyd.Loader, not a {type(batch).__name__}.")
        if any(len(files) > 1 for files in batch.sources):
            raise ValueError(
                f"This batch mixes several images in a sample, so it cannot be scored. {_REMEDY}"
            )
        if batch.schema.names != self._index.schema.names:
            raise ValueError(
                "This batch has other classes than the evaluator's dataset, so their ids would be confused. "
                + _SAME_DATASET
            )
        samples = zip(batch.indices.tolist(), batch.sample_keys, batch.files, strict=True)
        rows = [self._row(position, key, file) for position, key, file in samples]
        _check_upright(batch)
        if self._grid is None:
            self._check_sizes(batch, rows)
            self._check_views(batch, rows)
        else:
            self._check_sizes(batch, self._grid.images[rows].tolist())
            self._grid.check_views(batch, rows)
        return rows

    def with_repeats(self, found: dict[int, Detections]) -> dict[int, Detections]:
        """Return the predictions by row, where a sample that has none gets those of another with its key.

        Nothing tells which of several samples with the same image and labels a `Subset` has shown.
        """
        found_of_key = {self._keys[row]: each for row, each in found.items()}
        repeated = {row: found_of_key[key] for row, key in enumerate(self._keys) if key in found_of_key}
        return repeated | found

    def _row(self, position: int, key: SampleKey, file: str) -> int:
        if position < len(self._keys) and self._keys[position] == key:
            return position
        if key.image not in self._images:
            raise ValueError(
                f"{file} is not in the evaluator's dataset. {_SAME_DATASET} Each call of from_records makes "
                "another dataset, unless its images are paths or URLs."
            )
        row_of_labels = self._row_of_labels.get((key.image, key.region))
        if row_of_labels is None and self._grid is None:
            raise ValueError(f"This batch holds a tile of {file}. Give the evaluator the tiled dataset.")
        if row_of_labels is None:
            raise no_tile_error(file)
        if len(row_of_labels) == 1:  # The loader's labels do not matter then, and it may have none.
            return next(iter(row_of_labels.values()))
        if key.labels not in row_of_labels:
            raise ValueError(
                f"{file} is in the evaluator's dataset several times, and never with the labels that it has in "
                f"this batch. {_SAME_DATASET}"
            )
        return row_of_labels[key.labels]

    def _check_sizes(self, batch: Batch, rows: list[int]) -> None:
        for file, (height, width), expected in zip(
            batch.files, batch.original_sizes.tolist(), self._sizes[rows]
        ):
            if [width, height] != expected.tolist():
                raise ValueError(
                    f"{file} is {width}x{height} in this batch, but {expected[0]}x{expected[1]} in the evaluator's "
                    f"dataset. {_SAME_DATASET}"
                )

    def _check_views(self, batch: Batch, rows: list[int]) -> None:
        """Raise if an object is cut."""
        matrices = batch.matrices.cpu().numpy().astype(np.float64)
        height, width = batch.images.shape[2:]
        shown = move_upright(np.tile([0.0, 0.0, width, height], (len(rows), 1)), matrices)
        low = shown[:, :2] - _SLACK
        high = shown[:, 2:] + _SLACK
        sizes = self._sizes[rows]
        for sample in np.flatnonzero(((low > 0) | (high < sizes)).any(axis=1)).tolist():
            corners = self._index.training_objects(rows[sample]).boxes.reshape(-1, 2) * sizes[sample]
            if ((corners < low[sample]) | (corners > high[sample])).any():
                raise ValueError(f"This batch cuts off an object of {batch.files[sample]}. {_REMEDY}")


def _check_upright(batch: Batch) -> None:
    """Raise if an image is turned or warped, which widens upright boxes."""
    is_used = np.abs(batch.matrices.cpu().numpy()[:, :, :2]) > _NOISE
    is_warped = is_used.sum(axis=(1, 2)) != 2
    if is_warped.any():
        raise ValueError(f"{batch.files[is_warped.argmax()]} is rotated or warped in this batch. {_REMEDY}")


class Collection(Generic[Found]):
    """The latest predictions of each sample."""

    def __init__(self, distributed: bool) -> None:
        self._distributed = distributed
        self._found: dict[int, Found] = {}
        # How often the ranks had gathered when each sample was added. In a second epoch it may go to another
        # rank, and this tells which of the two has the later predictions.
        self._ages: dict[int, int] = {}
        self._gatherings = 0

    @property
    def has_other_ranks(self) -> bool:
        """Whether `gather` must be called by other processes too."""
        return self._distributed and torch.distributed.is_available() and torch.distributed.is_initialized()

    def put(self, sample: int, found: Found) -> None:
        """Keep a sample's predictions, in place of any earlier ones."""
        self._found[sample] = found
        self._ages[sample] = self._gatherings

    def pop_all(self, samples: Sequence[int]) -> list[Found]:
        """Return the predictions of `samples` and forget them, or return none while one is missing."""
        if not all(sample in self._found for sample in samples):
            return []
        for sample in samples:
            del self._ages[sample]
        return [self._found.pop(sample) for sample in samples]

    def clear(self) -> None:
        """Forget this rank's predictions."""
        self._found = {}
        self._ages = {}

    def gather(self) -> dict[int, Found]:
        """Return the predictions of all ranks by sample, the same on each."""
        if not self.has_other_ranks:
            return self._found
        parts: list[Any] = [None] * torch.distributed.get_world_size()
        with torch.inference_mode(False):  # gloo fills its buffers from a thread that is not in this mode
            torch.distributed.all_gather_object(parts, (self._found, self._ages))
        self._gatherings += 1
        latest: dict[int, Found] = {}
        latest_ages: dict[int, int] = {}
        for found, ages in parts:
            for sample, age in ages.items():
                if age > latest_ages.get(sample, -1):
                    latest[sample] = found[sample]
                    latest_ages[sample] = age
        return latest

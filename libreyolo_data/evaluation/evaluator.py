"""The public class, which joins the steps."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from ..batch import Batch
from ..errors import ConfigError, DataWarning
from ..formats.records.measuring import measured
from ..io.option_names import checks_options
from ..loader.inputs import unwrap
from ..samples.sizes import image_sizes
from ..structures.columns import Ragged, concat, to_offsets
from ..structures.index import Index
from .batch_rows import BatchRows
from .collecting import Collection
from .matching import rank
from .measures import measures_of
from .originals import to_originals
from .predictions import as_dict
from .records import Detections, no_detections
from .results_file import check_ids, position_ids, with_ids_for_added_classes, write_results
from .scoring import score
from .source_ids import source_ids
from .tiles.grid import Grid
from .truth import read_truth
from .unlabelled import is_excused


class Evaluator:
    """Scores the predictions of a detect, segment, pose or obb model as pycocotools does.

    Args:
        dataset: The dataset of the loader: one of this package's, or a `Subset` or `ConcatDataset` of them.
            If it is tiled, the predictions of the tiles are joined, and whole images are scored.
        max_detections: How many predictions of each class count in an image. By default 100 boxes
            or masks and 20 poses, or as many as the most crowded image has objects of one class. Of oriented
            boxes, and in a tiled dataset, all count.
        oks_sigmas: The tolerance of each keypoint. By default the dataset's `oks_sigmas`, or else COCO's for 17
            keypoints, or else 1 / K for each of K.
        ignore_difficult: Count `difficult` objects as neither found nor missed, as VOC and DOTA do.
        distributed: Gather the predictions of all ranks of torch.distributed, if it is in use.
    """

    @checks_options()
    def __init__(
        self,
        dataset: torch.utils.data.Dataset,
        *,
        max_detections: int | None = None,
        oks_sigmas: Sequence[float] | None = None,
        ignore_difficult: bool = False,
        distributed: bool = True,
    ) -> None:
        if not isinstance(dataset, torch.utils.data.Dataset):
            raise TypeError(
                f"Pass the dataset from lyd.load, such as loader.dataset, not a {type(dataset).__name__}."
            )
        _, whole = unwrap(dataset, for_loader=False)
        index = whole.index
        if not index.schema.kind.has_boxes:
            raise ConfigError(
                f"The evaluator scores detect, segment, pose and obb, but this is a {index.schema.task} dataset. "
                "Compare the predictions with the batch's own targets, or load the dataset with another task=."
            )
        self._added_files = index.images.names  # of each image or tile that `add` awaits
        keys = [index.key(row) for row in range(len(index))]  # before measuring, as the loader has them
        self._grid = None if index.tiling is None else Grid(index)
        index = measured(index if self._grid is None else self._grid.whole)
        self._schema = index.schema
        self._files = index.images.names
        sizes = image_sizes(index)
        self._index = index
        self._sizes = sizes
        self._source_ids = source_ids(index)
        self._order = _order_of_images(self._source_ids.images)
        self._truth = read_truth(index, sizes, ignore_difficult).take(self._order)
        self._measures = measures_of(
            index.schema, self._truth, max_detections, oks_sigmas, is_tiled=self._grid is not None
        )
        self._batch_rows = BatchRows(keys, index, sizes, self._grid)
        self._collection: Collection[Detections] = Collection(distributed)
        _warn_of_repeated_ids(index)

    def add(self, batch: Batch, predictions: Sequence[Mapping[str, Any]]) -> None:
        """Take the predictions for a batch. Those of an image that was added before replace the earlier ones.

        Args:
            predictions: For each image a dict, in the batch's pixels: `boxes` (N, 4) xyxy, `scores` (N,) and
                `labels` (N,) class ids. Segment adds `masks` (N, h, w), and pose `keypoints` (N, K, 2 or 3).
                Oriented boxes are (N, 8) corners or (N, 5) xywhr.
        """
        rows = self._batch_rows.of(batch)
        if self._grid is not None:
            batch = self._grid.of_tiles_alone(batch, rows)
        for row, found in zip(rows, to_originals(batch, predictions, self._schema)):
            self._collection.put(row, found)

    def reset(self) -> None:
        """Forget all predictions, before the next epoch."""
        self._collection.clear()

    def compute(self) -> dict[str, Any]:
        """Return `mAP`, `mAP50`, `per_class` and the rest of COCO's summary. Every rank must call this.

        For segment and pose these score the masks or keypoints, and `box_mAP` and so on score the boxes.
        """
        found = self._scored(self._in_order(self._gather()))
        names = self._schema.names
        ranking = rank(found, len(names))
        result = {}
        for prefix, measure in self._measures.items():
            for key, value in score(found, ranking, self._truth, names, measure).items():
                result[prefix + key] = value
        return result

    def predictions(self) -> list[dict[str, Any]]:
        """Return a dict for each whole image, in its own pixels, with its tiles joined. Every rank must call this.

        Each has the image's `file`, and the keys that `add` takes, as tensors. Oriented `boxes` are (N, 8)
        corners, `keypoints` are (N, K, 3), and `masks` are a list of run lengths for `pycocotools.mask`.
        """
        found = self._gather()
        nothing = no_detections()
        return [
            {"file": file} | as_dict(found.get(row, nothing), self._schema)
            for row, file in enumerate(self._files)
        ]

    def save(self, path: str | os.PathLike[str], *, ids: Literal["source", "positions"] = "source") -> None:
        """Write the predictions as a COCO results file. Every rank must call this, and the first writes.

        Args:
            ids: `"source"` for the image and category ids of the dataset's COCO file. `"positions"` for those
                of `dataset.to_coco()`, which a dataset in any other format always gets.
        """
        if ids not in ("source", "positions"):
            raise ValueError(f'ids must be "source" or "positions", not {ids!r}.')
        found = self._gather()
        written_ids = self._source_ids
        if ids == "positions" or all(each is None for each in written_ids.images):
            written_ids = position_ids(written_ids)
        written_ids = with_ids_for_added_classes(written_ids)
        check_ids(written_ids, found, self._schema.names)

        has_other_ranks = self._collection.has_other_ranks
        try:
            if not has_other_ranks or torch.distributed.get_rank() == 0:
                write_results(Path(path).expanduser(), found, written_ids)
        finally:
            if has_other_ranks:  # so that any rank may read the file once this returns
                torch.distributed.barrier()

    def _gather(self) -> dict[int, Detections]:
        found = self._batch_rows.with_repeats(self._collection.gather())
        absent = [row for row in range(len(self._added_files)) if row not in found]
        if absent:
            what = (
                "images were never added, such as"
                if self._grid is None
                else "tiles were never added, such as one of"
            )
            warnings.warn(
                f"{len(absent)} of {len(self._added_files)} {what} {self._added_files[absent[0]]}, "
                "so their objects count as missed. To score a part, give the evaluator a `Subset`.",
                DataWarning,
                stacklevel=3,
            )
        return found if self._grid is None else self._grid.joined(found)

    def _scored(self, found: Ragged[Detections]) -> Ragged[Detections]:
        """Return the predictions, without those that lie where their class is unlabelled."""
        excused = is_excused(self._index, self._order, self._sizes[self._order], found, crowds=False)
        return found.filter(~excused) if excused.any() else found

    def _in_order(self, found: Mapping[int, Detections]) -> Ragged[Detections]:
        """Return the predictions of every image, in the order of the true objects."""
        nothing = no_detections()
        parts = [found.get(row, nothing) for row in self._order.tolist()]
        counts = [len(part.labels) for part in parts]
        filled = [part for part, count in zip(parts, counts) if count]
        return Ragged(concat(filled or [nothing]), to_offsets(counts))


def _warn_of_repeated_ids(index: Index) -> None:
    for file, samples in index.coco_files().items():
        if file.repeated_ids:
            warnings.warn(
                f"{index.label_files[samples[0]]}: {file.repeated_ids:,} annotations have no id of their own. "
                "The evaluator scores every one, where pycocotools keeps one for each id, so the two will differ.",
                DataWarning,
                stacklevel=4,
            )


def _order_of_images(ids: Sequence[int | str | None]) -> NDArray[np.int64]:
    """Return the samples in the order that settles ties between scores. pycocotools goes by image id."""
    if None in ids or len(set(ids)) < len(ids):
        return np.arange(len(ids))
    return np.argsort(np.array(ids))

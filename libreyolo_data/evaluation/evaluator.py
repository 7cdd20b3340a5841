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
from ..reading.sizes import image_sizes
from ..structures.columns import Ragged, concat, to_offsets
from ..structures.index import Index
from .batch_rows import BatchRows, Collection
from .detections import Detections, Truth, no_detections, to_xyxy
from .matching import rank
from .predictions import as_dict, to_originals
from .results import (
    SourceIds,
    check_ids,
    position_ids,
    read_results,
    source_ids,
    with_ids_for_added_classes,
    write_results,
)
from .reviewing.mistakes import Mistakes, explain
from .reviewing.page import Case, write_page
from .reviewing.suspects import KINDS, NO_ROW, Suspects, find_suspects
from .scoring import measures_of, score
from .tiles.grid import ScoredTiles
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

    Attributes:
        trained_on: How many of the images `evaluate` found among the model's training images.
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
        self._grid = None if index.tiling is None else ScoredTiles(index)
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
        self._loaded: dict[int, Detections] = {}  # of whole images, so never joined
        self.trained_on = 0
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
        self._loaded = {}
        self.trained_on = 0

    def load(self, path: str | os.PathLike[str], *, ids: Literal["source", "positions"] = "source") -> None:
        """Take the predictions for all images from a COCO results file, in place of any earlier ones.

        Args:
            ids: As for `save`. The file that Ultralytics' `save_json` writes is recognised.
        """
        found = read_results(os.path.expanduser(path), self._index, self._sizes, self._ids(ids))
        self.reset()
        self._loaded = {row: found[row] for row in range(len(found))}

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

    def mistakes(self) -> Mistakes:
        """Return what the model gets wrong, and what each kind of mistake costs. Of poses, the boxes are judged."""
        names = self._schema.names
        measure = self._measures["box_" if self._schema.skeleton else ""]

        def score_of(found: Ragged[Detections], truth: Ragged[Truth]) -> dict[str, Any]:
            return score(found, rank(found, len(names)), truth, names, measure)

        found = self._scored(self._in_order(self._gather()), crowds=True)
        return explain(found, self._truth, score_of, self._index, self._order)

    def suspects(self) -> list[dict[str, Any]]:
        """Return the probable errors of the labels, the likeliest first.

        Each has the image's `file`, a `score` from 0 to 1, and a `kind`: `missing`, `wrong_class`, `loose` or
        `spurious`. Its `box`, xyxy in the image's pixels, and its `label` are those proposed, or of a spurious label
        its own. `old_box` and `old_label` are the label's, or None if it is missing.
        """
        return self._as_dicts(*self._suspects())

    def review(self, path: str | os.PathLike[str], *, most: int = 300) -> list[dict[str, Any]]:
        """Write a page on which a person decides on the `most` likely suspects, and return those."""
        if most < 1:
            raise ValueError(f"most must be 1 or more, not {most}.")
        suspects, found = self._suspects()
        suspects = suspects.take(np.arange(len(suspects))[:most])
        images = self._images_of(suspects, found).tolist()
        cases = []
        for image, kind, row, true_row, chance in zip(
            images, *(each.tolist() for each in vars(suspects).values())
        ):
            label = None if true_row == NO_ROW else self._truth.values.between(true_row, true_row + 1)
            proposal = None if row == NO_ROW else found.values.between(row, row + 1)
            cases.append(Case(KINDS[kind], chance, image, label, proposal))
        write_page(path, cases, self._index, self._sizes, [self._bias()] if self.trained_on else [])
        return self._as_dicts(suspects, found)

    def _bias(self) -> str:
        return (
            f"The model was trained on {self.trained_on:,} of these {len(self._files):,} images. It has learnt their "
            "wrong labels too, so it finds few of them. Review a training set with `lyd.folds`."
        )

    def _suspects(self) -> tuple[Suspects, Ragged[Detections]]:
        """Return the suspects among the images that have been predicted, and the predictions that they refer to."""
        if self.trained_on:
            warnings.warn(self._bias(), DataWarning, stacklevel=3)
        by_row = self._gather()
        found = self._scored(self._in_order(by_row), crowds=True)
        is_unseen = ~np.isin(self._order, list(by_row))[self._truth.owners]
        truth = self._truth.holding(
            self._truth.values.replace(ignored=self._truth.values.ignored | is_unseen)
        )
        return find_suspects(found, truth), found

    def _images_of(self, suspects: Suspects, found: Ragged[Detections]) -> NDArray[np.int64]:
        """Return the sample of each suspect."""
        places = np.append(found.owners, 0)[suspects.rows]
        has_label = suspects.true_rows != NO_ROW
        places[has_label] = self._truth.owners[suspects.true_rows[has_label]]
        return self._order[places]

    def _as_dicts(self, suspects: Suspects, found: Ragged[Detections]) -> list[dict[str, Any]]:
        images = self._images_of(suspects, found)
        limits = np.tile(self._sizes[images], 2)

        def shapes(table: Truth | Detections, rows: NDArray[np.int64]) -> list[tuple[Any, Any]]:
            """Return the box and the label at each row, which are both None at `NO_ROW`."""
            boxes = to_xyxy(np.vstack([table.boxes, np.zeros(4)])[rows]).clip(0, limits).round(3).tolist()
            labels = np.append(table.labels, 0)[rows].tolist()
            return [
                (None, None) if row == NO_ROW else each
                for row, each in zip(rows.tolist(), zip(boxes, labels))
            ]

        files = list(self._files)
        old_shapes = shapes(self._truth.values, suspects.true_rows)
        new_shapes = shapes(found.values, suspects.rows)
        dicts = []
        for image, kind, chance, old, new in zip(
            images.tolist(), suspects.kinds.tolist(), suspects.scores.tolist(), old_shapes, new_shapes
        ):
            box, label = old if KINDS[kind] == "spurious" else new
            box = old[0] if KINDS[kind] == "wrong_class" else box
            suspect = {"file": files[image], "kind": KINDS[kind], "box": box, "label": label, "score": chance}
            dicts.append(suspect | {"old_box": old[0], "old_label": old[1]})
        return dicts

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
        written_ids = self._ids(ids)
        found = self._gather()
        check_ids(written_ids, found, self._schema.names)

        has_other_ranks = self._collection.has_other_ranks
        try:
            if not has_other_ranks or torch.distributed.get_rank() == 0:
                write_results(Path(path).expanduser(), found, written_ids)
        finally:
            if has_other_ranks:  # so that any rank may read the file once this returns
                torch.distributed.barrier()

    def _ids(self, kind: str) -> SourceIds:
        """Return the ids that a results file has for the images and classes."""
        if kind not in ("source", "positions"):
            raise ValueError(f'ids must be "source" or "positions", not {kind!r}.')
        if kind == "positions" or all(each is None for each in self._source_ids.images):
            return position_ids(self._source_ids)
        return with_ids_for_added_classes(self._source_ids)

    def _gather(self) -> dict[int, Detections]:
        found = self._batch_rows.with_repeats(self._collection.gather())
        absent = [row for row in range(len(self._added_files)) if row not in found]
        if absent and not self._loaded:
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
        return self._loaded | (found if self._grid is None else self._grid.joined(found))

    def _scored(self, found: Ragged[Detections], crowds: bool = False) -> Ragged[Detections]:
        """Return the predictions, without those that lie where their class is unlabelled."""
        excused = is_excused(self._index, self._order, self._sizes[self._order], found, crowds)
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

"""Mixins for the validators of objects, which join the predictions of tiles and score whole images."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pycocotools import mask as coco_mask
from ultralytics.models.yolo.detect import DetectionValidator
from ultralytics.utils import RANK, ops

from ...converting.losses import without
from ...evaluation.collecting import Collection
from ...evaluation.records import Detections, mask_column, to_xywh, to_xyxy
from ...evaluation.tiles.clusters import clusters_of
from ...evaluation.tiles.grid import Grid
from ...evaluation.true_masks import from_polygons
from ...evaluation.unlabelled import is_excused
from ...formats.yolo.writer import CANNOT_HOLD as NOT_IN_TEXT
from ...reading.sizes import image_sizes
from ...structures.columns import Ragged, to_offsets
from ...structures.index import Index
from .scored import objects_of
from .tile_predictions import MaskParts, in_tile

if TYPE_CHECKING:
    from ultralytics.models.yolo.detect import DetectionValidator as StockValidator
else:
    StockValidator = object  # `score_whole_images` adds the task's own

_OBJECTS_AT_ONCE = 2048  # true and predicted together, since Ultralytics compares all with all


class WholeObjects(StockValidator):
    """Keeps the predictions of each tile, and scores the whole images once all ranks have run."""

    metrics: Any
    dataloader: Any
    confusion_matrix: Any

    def init_metrics(self, model: Any) -> None:
        super().init_metrics(model)
        self._grid = Grid(self.dataloader.dataset.index)
        self._found: Collection[Detections] = Collection(distributed=True)

    def update_metrics(self, preds: Any, batch: dict[str, Any]) -> None:
        for sample, tile in enumerate(batch["row"]):
            self._found.put(tile, in_tile(self._prepare_pred(preds[sample]), batch, sample))

    def gather_stats(self) -> None:
        found = self._found.gather()
        whole = without(self._grid.whole, NOT_IN_TEXT)
        with_regions = self.dataloader.dataset.with_regions.tiling.whole
        sizes = image_sizes(whole)
        rank_count = torch.distributed.get_world_size() if self._found.has_other_ranks else 1
        own_images = np.array_split(np.arange(len(whole)), rank_count)[max(RANK, 0)]
        own_tiles = np.flatnonzero(np.isin(self._grid.images, own_images)).tolist()
        joined = self._grid.joined({tile: found[tile] for tile in own_tiles})
        self._found.clear()
        for image, predictions in joined.items():
            truth = self._truth_of(whole, image, sizes[image])
            alone = Ragged(predictions, to_offsets([len(predictions)]))
            excused = is_excused(with_regions, np.array([image]), sizes[[image]], alone, crowds=True)
            predictions = predictions.take(~excused)
            self._score_image(predictions, truth, Path(whole.images.name(image)).name)
        super().gather_stats()
        self.seen = len(whole)

    def _truth_of(self, whole: Index, image: int, size: NDArray[np.int64]) -> Detections:
        """Return the objects that Ultralytics would read for a whole image, in its pixels."""
        width, height = size.tolist()
        objects = objects_of(whole, image, (width, height))
        labels = objects["cls"][:, 0].astype(np.int64)
        boxes = ops.xywh2xyxy(objects["bboxes"]) * np.tile(size, 2)
        truth = Detections(labels, np.ones(len(labels)), to_xywh(boxes))
        polygons = [polygon * size for polygon in objects["segments"]]
        if self.args.task == "obb":
            truth = truth.replace(corners=np.reshape(polygons, (-1, 4, 2)))
        if self.args.task == "pose":
            truth = truth.replace(keypoints=objects["keypoints"] * np.array([width, height, 1], np.float32))
        if self.args.task == "segment":
            masks = [from_polygons([polygon.ravel().tolist()], (width, height)) for polygon in polygons]
            truth = truth.replace(masks=mask_column(masks))
        if self.args.classes is not None:
            truth = truth.take(np.isin(labels, self.args.classes))
        if self.args.single_cls:
            truth = truth.replace(labels=np.zeros_like(truth.labels))
        return truth

    def _score_image(self, found: Detections, truth: Detections, name: str) -> None:
        found = found.take(np.argsort(-found.scores, kind="stable"))  # Ultralytics matches in this order
        matches: dict[str, NDArray[np.bool_]] = {}  # by what is compared, (N, thresholds)
        for is_found_here, is_true_here in _portions(found, truth):
            some_found = found.take(is_found_here)
            some_true = truth.take(is_true_here)
            for key, is_match in self._matches(some_found, some_true).items():
                matches.setdefault(key, np.zeros((len(found), self.niou), bool))
                matches[key][is_found_here] = is_match
            if self.args.plots:
                self.confusion_matrix.process_batch(_tensors(some_found), _tensors(some_true), self.args.conf)
        of_truth = {"target_cls": truth.labels, "target_img": np.unique(truth.labels), "im_name": name}
        self.metrics.update_stats(matches | of_truth | {"pred_cls": found.labels, "conf": found.scores})

    def _matches(self, found: Detections, truth: Detections) -> dict[str, NDArray[np.bool_]]:
        return self._process_batch(_tensors(found), _tensors(truth))


class WholeMasks(WholeObjects):
    """Compares masks as run lengths, at the image's own resolution."""

    def init_metrics(self, model: Any) -> None:
        super().init_metrics(model)
        # This puts off drawing the masks. At full resolution, those of a batch would take gigabytes.
        self.process = MaskParts

    def plot_predictions(self, batch: dict[str, Any], preds: Any, *arguments: Any, **options: Any) -> None:
        drawn = [found | {"masks": ops.process_mask(*found["masks"])} for found in preds]
        super().plot_predictions(batch, drawn, *arguments, **options)

    def _matches(self, found: Detections, truth: Detections) -> dict[str, NDArray[np.bool_]]:
        found_tensors = _tensors(found)
        true_tensors = _tensors(truth)
        of_boxes = DetectionValidator._process_batch(self, found_tensors, true_tensors)
        if not len(found) or not len(truth):
            return of_boxes | {"tp_m": of_boxes["tp"]}
        assert found.masks is not None and truth.masks is not None
        ious = coco_mask.iou(truth.masks.tolist(), found.masks.tolist(), [False] * len(found))
        of_masks = self.match_predictions(
            found_tensors["cls"], true_tensors["cls"], torch.tensor(ious).float()
        )
        return of_boxes | {"tp_m": of_masks.numpy()}


def _portions(found: Detections, truth: Detections) -> Iterator[tuple[NDArray[np.bool_], NDArray[np.bool_]]]:
    """Yield which predictions and which true objects to compare at a time. There is always one portion."""
    true_clusters, found_clusters = clusters_of(to_xyxy(truth.boxes), to_xyxy(found.boxes))
    sizes = np.bincount(np.concatenate([true_clusters, found_clusters]), minlength=1)
    portion_of_cluster = np.cumsum(sizes) // _OBJECTS_AT_ONCE
    for portion in np.unique(portion_of_cluster):
        yield portion_of_cluster[found_clusters] == portion, portion_of_cluster[true_clusters] == portion


def _tensors(objects: Detections) -> dict[str, torch.Tensor]:
    """Return objects as Ultralytics' matching takes them, but for their masks."""
    boxes = to_xyxy(objects.boxes)
    if objects.corners is not None:
        boxes = ops.xyxyxyxy2xywhr(objects.corners.astype(np.float32))
    columns = {"cls": objects.labels, "conf": objects.scores, "bboxes": boxes, "keypoints": objects.keypoints}
    return {key: torch.tensor(values).float() for key, values in columns.items() if values is not None}

"""Having a validator that runs on tiles score whole images, with its own metrics."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pycocotools import mask as coco_mask
from torch import Tensor
from torch.nn.functional import interpolate
from ultralytics.models.yolo.detect import DetectionValidator
from ultralytics.utils import RANK, ops

from ...converting.losses import without
from ...errors import ConfigError
from ...evaluation.batch_rows import Collection
from ...evaluation.detections import Detections, mask_column, to_xywh, to_xyxy
from ...evaluation.tiles.grid import ScoredTiles
from ...evaluation.tiles.joining import clusters_of
from ...evaluation.truth import from_polygons
from ...evaluation.unlabelled import is_excused
from ...formats.yolo.writer import CANNOT_HOLD as NOT_IN_TEXT
from ...reading.sizes import image_sizes
from ...structures.columns import Ragged, to_offsets
from ...structures.index import Index
from ..mixins import add_mixin
from .scored import objects_of
from .tile_predictions import MaskParts, in_tile, unpadded

if TYPE_CHECKING:
    from ultralytics.models.yolo.detect import DetectionValidator as StockValidator
else:
    StockValidator = object  # `score_whole_images` adds the task's own

_OBJECTS_AT_ONCE = 2048  # true and predicted together, since Ultralytics compares all with all

_OUTPUTS_OF_EACH_IMAGE = ("save_json", "save_txt", "visualize")


class WholeObjects(StockValidator):
    """Keeps the predictions of each tile, and scores the whole images once all ranks have run."""

    metrics: Any
    dataloader: Any
    confusion_matrix: Any

    def init_metrics(self, model: Any) -> None:
        super().init_metrics(model)
        self._grid = ScoredTiles(self.dataloader.dataset.index)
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


class WholeClassMaps(StockValidator):
    """Counts each tile's own pixels. The scores are of sums over all pixels, so no image is put together."""

    metrics: Any
    dataloader: Any

    def init_metrics(self, model: Any) -> None:
        super().init_metrics(model)
        self._grid = ScoredTiles(self.dataloader.dataset.index)
        self._classes_of_tiles: Collection[NDArray[np.bool_]] = Collection(distributed=True)

    def update_metrics(self, preds: Any, batch: dict[str, Any]) -> None:
        for sample, tile in enumerate(batch["row"]):
            found = self._grid.own_values(tile, unpadded(preds[sample], batch, sample))
            truth = self._grid.own_values(tile, unpadded(batch["semantic_mask"][sample], batch, sample))
            counts_before = self.metrics.nt_per_image.copy()
            self.metrics.update_stats(found[None, None], truth[None, None])
            self._classes_of_tiles.put(tile, self.metrics.nt_per_image > counts_before)

    def gather_stats(self) -> None:
        super().gather_stats()
        self.seen = len(self._grid.whole)
        has_class = np.zeros((self.seen, len(self.metrics.nt_per_image)), bool)
        for tile, classes in self._classes_of_tiles.gather().items():
            has_class[self._grid.images[tile]] |= classes
        self.metrics.nt_per_image = has_class.sum(axis=0)


class WholeDepthMaps(StockValidator):
    """Keeps the pixels of an image until its last tile, since depth is aligned and scored image by image."""

    metrics: Any
    dataloader: Any

    def init_metrics(self, model: Any) -> None:
        super().init_metrics(model)
        self._grid = ScoredTiles(self.dataloader.dataset.index)
        self._waiting: Collection[Tensor] = Collection(distributed=True)  # (2, n) predicted and true depths

    def update_metrics(self, preds: Any, batch: dict[str, Any]) -> None:
        size = batch["depth"].shape[-2:]
        true_maps = batch["depth"].reshape(-1, *size)
        found_maps = preds.reshape(-1, 1, *preds.shape[-2:]).float()
        found_maps = interpolate(found_maps, size, mode="bilinear", align_corners=True)[:, 0]
        # A tile is stretched to the batch's size, so there is no padding.
        for tile, found, truth in zip(batch["row"], found_maps, true_maps):
            depths = [self._grid.own_values(tile, found), self._grid.own_values(tile, truth)]
            self._waiting.put(tile, torch.stack(depths).cpu())
            if parts := self._waiting.pop_all(self._grid.tiles_of_same_image(tile)):
                self._score_image(parts)

    def gather_stats(self) -> None:
        # The images that still wait have tiles on several ranks.
        parts_of_image = defaultdict(list)
        for tile, depths in self._waiting.gather().items():
            parts_of_image[self._grid.images[tile]].append(depths)
        self._waiting.clear()
        if RANK in (-1, 0):
            for parts in parts_of_image.values():
                self._score_image(parts)
        super().gather_stats()

    def _score_image(self, parts: Sequence[Tensor]) -> None:
        found, truth = torch.cat(list(parts), dim=1)
        self.metrics.update_stats(found[None, None], truth[None, None])


_MIXINS: dict[str, type] = {
    "detect": WholeObjects,
    "pose": WholeObjects,
    "obb": WholeObjects,
    "segment": WholeMasks,
    "semantic": WholeClassMaps,
    "depth": WholeDepthMaps,
}


def score_whole_images(validator: Any) -> None:
    """Put the task's mixin on `validator`, whose loader has the tiles of a `scored_set`."""
    add_mixin(validator, _MIXINS[validator.args.task])


def refuse_outputs_of_tiles(args: Any) -> None:
    """Raise if the validator is asked for files that it could write only for tiles."""
    for name in _OUTPUTS_OF_EACH_IMAGE:
        if getattr(args, name):
            raise ConfigError(
                f"{name}=True is not supported when the scored split is tiled. Leave it out. "
                "lyd.Evaluator returns and saves the objects that a model finds in whole images."
            )

"""Having a validator that runs on the copy's tiles score whole images, with its own metrics.

The mixins act only where predictions reach the metrics, so it makes no difference where the batches come from.
"""

import contextlib
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pycocotools.coco import COCO
from torch import Tensor

from ...converting.items import in_image_order
from ...evaluation.batch_rows import Collection
from ...evaluation.detections import Detections, Truth, to_xyxy
from ...evaluation.tiles.grid import ScoredTiles
from ...evaluation.tiles.joining import clusters_of
from ...evaluation.truth import read_truth
from ...reading.sizes import image_sizes
from ...structures.columns import Ragged
from ...structures.index import Index
from ...structures.rectangles import fit_rectangles
from ..mixins import add_mixin
from .results import Record, StockValidator, from_oriented, from_results, rows_of_ids, without

_POSES_COUNTED = 20  # of an image, by pycocotools
_UNPADDED_MODES = ("stretch", "rescale_crop")  # the others pad below and to the right


def needs_joining(index: Index) -> bool:
    """Whether some image of `index` has two tiles."""
    return index.whole_rows is not None and len(np.unique(index.whole_rows)) < len(index)


def score_whole_images(validator: Any, index: Index) -> None:
    """Put the task's mixin on `validator`, whose data is the copy of the tiled `index`."""
    add_mixin(validator, _MIXINS[index.schema.task])
    validator._tiles = in_image_order(index)  # as the copy has them
    validator._grid = ScoredTiles(validator._tiles)


class _Tiled(StockValidator):
    _tiles: Index
    _grid: ScoredTiles

    def _truth(self) -> Ragged[Truth]:
        whole = self._grid.whole
        return read_truth(whole, image_sizes(whole), ignore_difficult=False)

    def _tile_of_id(self, image_ids: Iterable[int]) -> dict[int, int]:
        return rows_of_ids(self.config, self._tiles, image_ids)

    def _joined(self, results: Sequence[Record], image_ids: Iterable[int]) -> list[Record]:
        """Return the COCO results of whole images, given those of tiles."""
        by_tile = _by_tile(results, self._tile_of_id(image_ids))
        found = {tile: from_results(own) for tile, own in by_tile.items()}
        joined = []
        for image, objects in self._grid.joined(found).items():
            of_image = {"image_id": image, "file_name": Path(self._grid.whole.images.name(image)).name}
            for row in range(len(objects)):
                result = {"category_id": int(objects.labels[row]), "score": float(objects.scores[row])}
                joined.append(of_image | result | _shapes(objects, row))
        return joined

    def _as_coco(
        self, truth: Ragged[Truth], categories: Mapping[int, Record], category_ids: Mapping[int, int] | None
    ) -> COCO:
        """Return true objects as pycocotools holds them. Image ids are rows."""
        objects = truth.values
        annotations = []
        for row, (image, label) in enumerate(zip(truth.owners.tolist(), objects.labels.tolist())):
            ids = {"id": row + 1, "image_id": image, "category_id": (category_ids or {}).get(label, label)}
            facts = {"area": float(objects.areas[row]), "iscrowd": int(objects.crowds[row])}
            if objects.keypoints is not None:
                facts["num_keypoints"] = int(np.count_nonzero(objects.keypoints[row, :, 2]))
            annotations.append(ids | facts | _shapes(objects, row))
        sizes = image_sizes(self._grid.whole).tolist()
        images = [{"id": row, "width": width, "height": height} for row, (width, height) in enumerate(sizes)]
        coco = COCO()
        coco.dataset = {"info": {}, "images": images, "annotations": annotations}
        coco.dataset["categories"] = list(categories.values())
        with contextlib.redirect_stdout(io.StringIO()):
            coco.createIndex()
        return coco

    def _own_values(self, tile: int, values: Tensor, info: Record) -> Tensor:
        """Return the (n,) values that count for a tile, given its (h, w) map in a batch."""
        from libreyolo.data.semantic_dataset import valid_content_hw

        height, width = values.shape
        if info["resize_mode"] not in _UNPADDED_MODES:
            height, width = valid_content_hw(info["orig_shape"], info["ratio"], (height, width))
        return self._grid.own_values(tile, values[:height, :width])


class _WholeCoco(_Tiled):
    """Gives the COCO evaluators of boxes and masks the whole images, for as long as they compute."""

    _whole_truth: Any = None

    def _compute_metrics(self) -> Any:
        boxes = self.coco_evaluator
        masks = getattr(self, "mask_evaluator", None)
        tiles_truth = boxes.coco_gt
        if self._whole_truth is None:
            self._whole_truth = self._as_coco(
                self._chosen_truth(), tiles_truth.cats, boxes.label_to_category_id
            )

        if masks is not None and masks.results:
            masks.results = self._joined(masks.results, tiles_truth.imgs)
            boxes.results = [without(result, "segmentation") for result in masks.results]
        else:
            boxes.results = self._joined(boxes.results, tiles_truth.imgs)
        for evaluator in filter(None, (boxes, masks)):
            evaluator.coco_gt = self._whole_truth
            evaluator._img_ids = set(self._whole_truth.imgs)
            if self.config.eval_max_det is None:
                _count_all_predictions(evaluator)
        metrics = super()._compute_metrics()
        boxes.coco_gt = tiles_truth  # the plots of samples show tiles
        return metrics

    def _chosen_truth(self) -> Ragged[Truth]:
        """Return the true objects as the validator's `classes` and `single_cls` leave them."""
        truth = self._truth()
        if self.config.classes:
            truth = truth.filter(np.isin(truth.values.labels, self.config.classes))
        if self._single_cls_enabled():
            truth = truth.holding(truth.values.replace(labels=np.zeros_like(truth.values.labels)))
        return truth


class _WholePoses(_Tiled):
    """Gives pycocotools the poses of whole images."""

    def _evaluate_oks_ap(self) -> dict[str, float]:
        tiles_truth = self._coco_gt
        joined = self._joined(self._predictions, tiles_truth.imgs)
        self._predictions: list[Record] = joined
        category_ids = dict(enumerate(self._category_ids))
        self._coco_gt: COCO = self._as_coco(self._truth(), tiles_truth.cats, category_ids)
        metrics = super()._evaluate_oks_ap()
        self._coco_gt = tiles_truth  # the plots of samples show tiles
        most = max(Counter(result["image_id"] for result in joined).values(), default=0)
        if most <= _POSES_COUNTED:
            return metrics
        evaluation = self._last_coco_eval
        evaluation.params.maxDets = [most]
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.params.maxDets = [_POSES_COUNTED]  # the summary looks for this number
        evaluation.summarize()
        return dict(zip(metrics, evaluation.stats.tolist(), strict=True))


class _WholeOrientedBoxes(_Tiled):
    """Lists the objects of whole images in place of those of tiles, just before they are matched."""

    def _compute_metrics(self) -> Any:
        predictions = []
        for label, own in self._predictions_by_class.items():
            predictions += [prediction | {"label": label} for prediction in own]
        by_tile = _by_tile(predictions, self._tile_of_id(self._gt_by_image))
        joined = self._grid.joined({tile: from_oriented(own) for tile, own in by_tile.items()})

        self._predictions_by_class: dict[int, list[Record]] = defaultdict(list)
        self._gt_by_class: dict[int, dict[Any, list[Any]]] = defaultdict(dict)
        truth = self._truth()
        truth = truth.filter(~truth.values.crowds)
        self._num_gt_by_class = Counter(truth.values.labels.tolist())
        for image in range(len(truth)):
            self._list_image(image, joined.get(image, from_oriented([])), truth[image])
        return super()._compute_metrics()

    def _list_image(self, image: int, found: Detections, truth: Truth) -> None:
        """List each cluster as an image, since the validator compares all pairs of an image one by one."""
        assert found.corners is not None and truth.corners is not None
        true_clusters, found_clusters = clusters_of(to_xyxy(truth.boxes), to_xyxy(found.boxes))
        for label, cluster, box in zip(truth.labels.tolist(), true_clusters, fit_rectangles(truth.corners)):
            self._gt_by_class[label].setdefault((image, cluster), []).append(box)
        for row, box in enumerate(fit_rectangles(found.corners)):
            prediction = {"image_id": (image, found_clusters[row]), "score": found.scores[row], "xywhr": box}
            self._predictions_by_class[int(found.labels[row])].append(prediction)


class _WholeClassMaps(_Tiled):
    """Counts each tile's own pixels."""

    def _update_metrics(self, preds: Any, targets: Any, img_info: Any, img_ids: Any = None) -> None:
        for found, truth, info, tile in zip(preds, targets, img_info, map(int, img_ids)):
            own_found = self._own_values(tile, found, info)
            own_truth = self._own_values(tile, truth, info)
            super()._update_metrics(own_found, own_truth, [info], [tile])


class _WholeDepthMaps(_Tiled):
    """Keeps the pixels of an image until its last tile, since depth is aligned and scored image by image."""

    def _init_metrics(self) -> None:
        super()._init_metrics()
        self._waiting: Collection[Tensor] = Collection(distributed=False)  # (2, n) predicted and true depths

    def _update_metrics(self, preds: Any, targets: Any, img_info: Any, img_ids: Any = None) -> None:
        for found, truth, info, tile in zip(preds, targets, img_info, map(int, img_ids)):
            depths = [self._own_values(tile, values.float().cpu(), info) for values in (found, truth)]
            self._waiting.put(tile, torch.stack(depths))
            if parts := self._waiting.pop_all(self._grid.tiles_of_same_image(tile)):
                whole_found, whole_truth = torch.cat(parts, dim=1)
                super()._update_metrics(whole_found[None], whole_truth[None], [info])


_MIXINS: dict[str, type] = {
    "detect": _WholeCoco,
    "segment": _WholeCoco,
    "pose": _WholePoses,
    "obb": _WholeOrientedBoxes,
    "semantic": _WholeClassMaps,
    "depth": _WholeDepthMaps,
}


def _by_tile(records: Iterable[Record], tile_of_id: Mapping[int, int]) -> dict[int, list[Record]]:
    by_tile = defaultdict(list)
    for record in records:
        by_tile[tile_of_id[record["image_id"]]].append(record)
    return by_tile


def _shapes(objects: Detections | Truth, row: int) -> Record:
    """Return an object's box, and any mask or keypoints, as COCO's JSON holds them."""
    shapes = {"bbox": objects.boxes[row].tolist()}
    if objects.masks is not None:
        mask = objects.masks[row]
        shapes["segmentation"] = mask | {"counts": mask["counts"].decode()}
    if objects.keypoints is not None:
        shapes["keypoints"] = objects.keypoints[row].ravel().tolist()
    return shapes


def _count_all_predictions(evaluator: Any) -> None:
    """Lift a COCO evaluator's limit on the predictions of an image, also for what it calls recall."""
    counts = Counter(result["image_id"] for result in evaluator.results)
    evaluator.max_det = max([evaluator.max_det, *counts.values()])
    compute = evaluator.compute

    def with_full_recall(**options: Any) -> dict[str, float]:
        scores = compute(**options)
        return scores | {"recall": scores["AR_max_det"]}

    evaluator.compute = with_full_recall

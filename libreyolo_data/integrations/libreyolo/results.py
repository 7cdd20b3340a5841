"""The predictions of LibreYOLO's validators as our tables, and scoring without those in unlabelled regions."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from ...evaluation.detections import Detections, mask_column, to_xywh
from ...evaluation.unlabelled import is_excused
from ...index_ops.classes import select
from ...reading.sizes import image_sizes
from ...structures.columns import Ragged
from ...structures.geometry import enclosing_boxes
from ...structures.index import Index
from ...structures.rectangles import rectangle_corners
from ..mixins import add_mixin

Record = dict[str, Any]  # one object, as a validator lists it


if TYPE_CHECKING:
    StockValidator = Any
else:
    StockValidator = object  # `add_mixin` adds the task's own


class PosesWithBoxes(StockValidator):
    """Lists each pose with its box, up to when it is scored."""

    def _predict_image(self, path: Path, image_id: int) -> None:
        model = self.model
        boxes = []

        def predict(*arguments: Any, **options: Any) -> Any:
            result = model(*arguments, **options)
            if result.boxes is not None:
                boxes.extend(to_xywh(result.boxes.xyxy.cpu().numpy()).tolist())
            return result

        first = len(self._predictions)
        self.model: Any = predict
        try:
            super()._predict_image(path, image_id)
        finally:
            self.model = model
        for prediction, box in zip(self._predictions[first:], boxes):
            prediction["bbox"] = box

    def _evaluate_oks_ap(self) -> dict[str, float]:
        self._predictions: list[Record] = [without(result, "bbox") for result in self._predictions]
        return super()._evaluate_oks_ap()


def rows_of_ids(config: Any, copied: Index, image_ids: Iterable[int]) -> dict[int, int]:
    """Return the row of each image of a validator's copy. Ids follow its JSON's order, or else that of the paths."""
    rows = list(range(len(copied)))
    keys = yaml.safe_load(Path(config.data).read_bytes())
    if config.split not in keys.get("annotations", {}):
        paths = [Path(name) for name in copied.images.names]
        rows.sort(key=paths.__getitem__)
    return dict(zip(sorted(image_ids), rows, strict=True))


def from_results(results: Sequence[Record]) -> Detections:
    """Return one or more COCO results as a table, whose labels are their category ids."""
    labels = np.array([result["category_id"] for result in results], np.int64)
    scores = np.array([result["score"] for result in results])
    if "keypoints" in results[0]:
        keypoints = np.array([result["keypoints"] for result in results], np.float32).reshape(
            len(results), -1, 3
        )
        extents = to_xywh(enclosing_boxes(keypoints[..., :2]))  # for a model that gives no boxes
        boxes = np.array([result.get("bbox", extent) for result, extent in zip(results, extents)])
        return Detections(labels, scores, boxes, keypoints=keypoints)
    boxes = np.array([result["bbox"] for result in results])
    if "segmentation" not in results[0]:
        return Detections(labels, scores, boxes)
    masks = [result["segmentation"] for result in results]
    masks = [mask | {"counts": mask["counts"].encode()} for mask in masks]
    return Detections(labels, scores, boxes, masks=mask_column(masks))


def from_oriented(predictions: Sequence[Record]) -> Detections:
    """Return oriented predictions, each with its `label`, as a table."""
    labels = np.array([prediction["label"] for prediction in predictions], np.int64)
    scores = np.array([prediction["score"] for prediction in predictions])
    rectangles = np.array([prediction["xywhr"] for prediction in predictions], np.float64)
    corners = rectangle_corners(rectangles.reshape(-1, 5))
    return Detections(labels, scores, to_xywh(enclosing_boxes(corners)), corners)


def without(result: Record, unwanted: str) -> Record:
    """Return `result` less one key."""
    return {key: value for key, value in result.items() if key != unwanted}


def excuse_unlabelled(validator: Any, index: Index, is_joined: bool) -> None:
    """Put the task's mixin on `validator`, whose data is a copy with the samples of `index`, in their order.

    Args:
        is_joined: A later mixin joins the tiles, so the predictions come by the rows of whole images.
    """
    add_mixin(validator, _MIXINS[index.schema.task])
    validator._with_regions = index.tiling.whole if is_joined and index.tiling else index
    validator._is_joined = is_joined


class _Excusing(StockValidator):
    _with_regions: Index
    _is_joined: bool

    def _rows_of(self, records: Sequence[Record], image_ids: Iterable[int]) -> list[int]:
        """Return the sample of each prediction. A joined oriented box is listed under its image and a cluster."""
        if self._is_joined:
            return [int(np.ravel(record["image_id"])[0]) for record in records]
        row_of_id = rows_of_ids(self.config, self._with_regions, image_ids)
        return [row_of_id[record["image_id"]] for record in records]

    def _kept(self, records: Sequence[Record], rows: list[int], found: Detections) -> list[Record]:
        """Return the `records` that are scored, given them as a table of class ids too."""
        index = select(self._with_regions, None, single_cls=bool(self.config.single_cls))
        order = np.argsort(rows, kind="stable")
        by_sample = Ragged.grouped(found.take(order), np.sort(rows), len(index))
        crowds = index.schema.kind.has_corners  # the other validators have COCO's rule for them
        is_kept = np.empty(len(rows), bool)
        is_kept[order] = ~is_excused(index, np.arange(len(index)), image_sizes(index), by_sample, crowds)
        return list(itertools.compress(records, is_kept))

    def _kept_results(
        self, results: list[Record], coco: Any, category_ids: Mapping[int, int] | None
    ) -> list[Record]:
        if not results:
            return results
        label_of = {category: label for label, category in (category_ids or {}).items()}
        found = from_results(results)
        labels = [label_of.get(category, category) for category in found.labels.tolist()]
        return self._kept(results, self._rows_of(results, coco.imgs), found.replace(labels=np.array(labels)))


class _ExcusingCoco(_Excusing):
    def _compute_metrics(self) -> Any:
        for evaluator in filter(None, (self.coco_evaluator, getattr(self, "mask_evaluator", None))):
            evaluator.results = self._kept_results(
                evaluator.results, evaluator.coco_gt, evaluator.label_to_category_id
            )
        return super()._compute_metrics()


class _ExcusingPoses(_Excusing):
    def _evaluate_oks_ap(self) -> dict[str, float]:
        category_ids = dict(enumerate(self._category_ids))
        self._predictions: list[Record] = self._kept_results(self._predictions, self._coco_gt, category_ids)
        return super()._evaluate_oks_ap()


class _ExcusingOrientedBoxes(_Excusing):
    def _compute_metrics(self) -> Any:
        by_class = self._predictions_by_class
        records = [record | {"label": label} for label, own in by_class.items() for record in own]
        if records:
            for own in by_class.values():
                own.clear()
            for record in self._kept(
                records, self._rows_of(records, self._gt_by_image), from_oriented(records)
            ):
                by_class[record["label"]].append(record)
        return super()._compute_metrics()


_MIXINS: dict[str, type] = {
    "detect": _ExcusingCoco,
    "segment": _ExcusingCoco,
    "pose": _ExcusingPoses,
    "obb": _ExcusingOrientedBoxes,
}

"""The predictions that LibreYOLO's validators list, as our tables."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from ...evaluation.records import Detections, mask_column, to_xywh
from ...structures.geometry import enclosing_boxes
from ...structures.index import Index
from ...structures.rectangles import rectangle_corners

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

"""What an object is in each task. Shared code asks the kind, and `Schema.maps`, and never the task."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

if TYPE_CHECKING:
    from .index import Objects, Schema

Arrays = dict[str, NDArray[Any]]  # by the names of `Batch`'s fields


@dataclass(eq=False, slots=True)
class PixelObjects:
    """Objects in pixels of the picture that they are shown on. Row i of every field is the same object."""

    labels: NDArray[np.integer]  # (N,) class ids
    boxes: NDArray[np.floating] | None = None  # (N, 4) xyxy
    corners: NDArray[np.floating] | None = None  # (N, 4, 2), of oriented boxes
    keypoints: NDArray[np.floating] | None = None  # (N, K, 3) x, y, visibility
    masks: NDArray[np.uint8] | None = None  # (N, H, W) 0 or 1
    ids: NDArray[np.int64] | None = None  # (N,) segment ids

    @classmethod
    def scaled(cls, objects: "Objects", size: NDArray[Any]) -> "PixelObjects":
        """Return an index's `objects`, without masks, on a picture whose width and height are `size` (2,)."""
        boxes = (objects.boxes.reshape(-1, 2, 2) * size).reshape(-1, 4)
        scaled = cls(objects.labels, boxes, ids=objects.ids)
        if objects.corners is not None:
            scaled.corners = objects.corners * size
        if objects.keypoints is not None:
            points = objects.keypoints[..., :2] * size
            scaled.keypoints = np.concatenate([points, objects.keypoints[..., 2:]], axis=-1)
        return scaled


@dataclass(frozen=True)
class ObjectKind:
    """What a trainer gets of a sample's objects."""

    has_labels: ClassVar[bool] = True  # without them, any objects only stand for the pixels of a map
    is_whole_image: ClassVar[bool] = False  # the one object is the image itself
    is_segment: ClassVar[bool] = False  # an object is an id in a map
    has_boxes: ClassVar[bool] = False
    has_masks: ClassVar[bool] = False
    has_corners: ClassVar[bool] = False

    def to_arrays(self, objects: PixelObjects, schema: "Schema", dtype: DTypeLike = np.float32) -> Arrays:
        """Return the objects of any number of samples as named arrays, with one row for each.

        Coordinates are given as `dtype`.
        """
        raise NotImplementedError

    def to_sample_arrays(
        self, objects: PixelObjects, schema: "Schema", dtype: DTypeLike = np.float32
    ) -> Arrays:
        """Return the objects of one sample as named arrays."""
        return self.to_arrays(objects, schema, dtype)


class NoObjects(ObjectKind):
    """The target is only maps."""

    has_labels = False

    def to_arrays(self, objects: PixelObjects, schema: "Schema", dtype: DTypeLike = np.float32) -> Arrays:
        return {}


class ImageLabel(ObjectKind):
    """One class for the whole image."""

    is_whole_image = True

    def to_arrays(self, objects: PixelObjects, schema: "Schema", dtype: DTypeLike = np.float32) -> Arrays:
        return {"labels": objects.labels.astype(np.int64)}

    def to_sample_arrays(
        self, objects: PixelObjects, schema: "Schema", dtype: DTypeLike = np.float32
    ) -> Arrays:
        """Return the class id as an array without dimensions."""
        return {"labels": np.array(objects.labels[0], np.int64)}


class Segments(ObjectKind):
    """The segments of a panoptic map."""

    is_segment = True

    def to_arrays(self, objects: PixelObjects, schema: "Schema", dtype: DTypeLike = np.float32) -> Arrays:
        labels = objects.labels.astype(np.int64)
        return {"segment_ids": np.array(objects.ids), "labels": labels, "is_thing": schema.is_thing(labels)}


class Boxes(ObjectKind):
    """Upright boxes, with any keypoints."""

    has_boxes = True

    def to_arrays(self, objects: PixelObjects, schema: "Schema", dtype: DTypeLike = np.float32) -> Arrays:
        arrays = {"boxes": self._boxes(objects).astype(dtype), "labels": objects.labels.astype(np.int64)}
        if objects.masks is not None:
            arrays["masks"] = objects.masks
        if objects.keypoints is not None:
            arrays["keypoints"] = objects.keypoints[..., :2].astype(dtype)
            arrays["visibility"] = objects.keypoints[..., 2].astype(np.int64)
        return arrays

    def _boxes(self, objects: PixelObjects) -> NDArray[np.floating]:
        """Return (N, 4) xyxy boxes, or the (N, 8) corners of oriented ones."""
        if objects.corners is not None:
            return objects.corners.reshape(-1, 8)
        assert objects.boxes is not None
        return objects.boxes


class Instances(Boxes):
    """Upright boxes, each with a mask."""

    has_masks = True


class OrientedBoxes(Boxes):
    """Boxes at any angle, given by their corners."""

    has_corners = True


NO_OBJECTS = NoObjects()
IMAGE_LABEL = ImageLabel()
SEGMENTS = Segments()
BOXES = Boxes()
INSTANCES = Instances()
ORIENTED_BOXES = OrientedBoxes()
BOXED_KINDS: tuple[ObjectKind, ...] = (BOXES, INSTANCES, ORIENTED_BOXES)

KIND_OF_TASK: dict[str, ObjectKind] = {
    "detect": BOXES,
    "segment": INSTANCES,
    "pose": BOXES,
    "obb": ORIENTED_BOXES,
    "semantic": NO_OBJECTS,
    "panoptic": SEGMENTS,
    "classify": IMAGE_LABEL,
    "restore": NO_OBJECTS,
    "depth": NO_OBJECTS,
    "normals": NO_OBJECTS,
    "edges": NO_OBJECTS,
}

"""What an object is in each task. Shared code asks the kind, and `Schema.maps`, and never the task."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ObjectKind:
    """What a trainer gets of a sample's objects."""

    has_labels: bool = True  # without them, any objects only stand for the pixels of a map
    is_whole_image: bool = False  # the one object is the image itself
    is_segment: bool = False  # an object is an id in a map
    has_boxes: bool = False
    has_masks: bool = False
    has_corners: bool = False


NO_OBJECTS = ObjectKind(has_labels=False)
IMAGE_LABEL = ObjectKind(is_whole_image=True)
SEGMENTS = ObjectKind(is_segment=True)
BOXES = ObjectKind(has_boxes=True)
INSTANCES = ObjectKind(has_boxes=True, has_masks=True)
ORIENTED_BOXES = ObjectKind(has_boxes=True, has_corners=True)
BOXED_KINDS = (BOXES, INSTANCES, ORIENTED_BOXES)

KIND_OF_TASK = {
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

"""The objects in VOC's `SegmentationObject` masks."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...errors import DataError, LabelError, Problem
from ...io.images import decode_values
from ...io.images.colours import distinct, instance_values
from ...reading.map_codecs import ClassCodec, RawTarget
from ...reading.masks import value_boxes
from ...structures.columns import Ragged, Strings, concat, to_offsets
from ...structures.index import Files, Index, Objects, Schema
from ...structures.maps import IGNORE
from ...structures.outlines import no_outlines

_LEAST_AGREEMENT = 0.9  # the share of an object's pixels that must be of one class


def with_instances(index: Index, masks: Files) -> Index:
    """Give the k-th object of each XML file the pixels of value k."""
    objects = index.objects
    problems = list(index.problems)
    for row, count in enumerate(objects.counts.tolist()):
        try:
            painted = distinct(_read_instances(masks, row)).tolist()
            values = sorted(set(painted) - {0, IGNORE})
            if values != list(range(1, count + 1)):
                raise LabelError(
                    f"has the values {values[:20]}, but {index.label_files[row]} has {count} objects"
                )
        except DataError as error:
            problems.append(_invalid(masks.name(row), error, index.images.name(row)))
    owners = objects.owners
    changed = objects.values.replace(
        outlines=no_outlines(len(owners)),
        mask_files=masks.take(owners),
        mask_values=np.arange(len(owners)) - objects.offsets[owners] + 1,
    )
    return index.replace(objects=objects.holding(changed), problems=tuple(problems))


def _read_instances(files: Files, row: int) -> NDArray[np.integer]:
    """Return the (H, W) object numbers of one object mask."""
    return instance_values(decode_values(files.read(row), files.name(row)))


def read_classes(files: Files, row: int, codec: ClassCodec) -> NDArray[np.integer]:
    """Return the (H, W) class ids of one class mask."""
    name = files.name(row)
    values = codec.read_values(files.read(row), name)
    return codec.decode(RawTarget(values, name, None, None, []))[0]


def _invalid(mask: str, error: DataError, image: str) -> Problem:
    cause = str(error).removeprefix(f"{mask}: ")
    return Problem(mask, None, cause, "targets.invalid", True, image)


def from_masks(
    images: Files,
    object_masks: Files,
    class_masks: Files,
    codec: ClassCodec,
    mask_names: Sequence[str],
    schema: Schema,
) -> Index:
    """Return the index of masks that have no XML. Each object takes the class that its pixels have.

    Args:
        codec: Reads the class masks, as ids into `mask_names`.
    """
    empty = Objects(np.zeros(0, np.int32), np.zeros((0, 4), np.float32), mask_values=np.zeros(0, np.int64))
    parts = [empty]
    counts = np.zeros(len(images), np.int64)
    sizes = np.zeros((len(images), 2), np.int32)
    problems = []
    for row, image in enumerate(images.names):
        try:
            instances = _read_instances(object_masks, row)
            classes = read_classes(class_masks, row, codec)
            if classes.shape != instances.shape:
                raise LabelError(f"has another size than {class_masks.name(row)}")
            objects = _objects_of(instances, classes, mask_names, schema.names)
        except DataError as error:
            problems.append(_invalid(object_masks.name(row), error, image))
            continue
        parts.append(objects)
        counts[row] = len(objects)
        sizes[row] = instances.shape[::-1]
    joined = Ragged(concat(parts), to_offsets(counts))
    if schema.kind.has_masks:
        masked = joined.values.replace(
            outlines=no_outlines(len(joined.values)), mask_files=object_masks.take(joined.owners)
        )
    else:
        masked = joined.values.replace(mask_values=None)
    label_files = Strings(object_masks.paths)
    return Index(images, joined.holding(masked), label_files, schema, tuple(problems), sizes=sizes)


def _objects_of(
    instances: NDArray[np.integer],
    classes: NDArray[np.integer],
    mask_names: Sequence[str],
    names: Sequence[str],
) -> Objects:
    """Return the objects of an (H, W) object mask, each with the class that the (H, W) class mask gives it."""
    values, boxes = value_boxes(instances)
    is_object = values != IGNORE
    values = values[is_object]
    boxes = boxes[is_object]
    labels = []
    for value, (x1, y1, x2, y2) in zip(values.tolist(), boxes.tolist()):
        is_own = instances[y1:y2, x1:x2] == value
        own_classes = classes[y1:y2, x1:x2][is_own]
        votes = np.bincount(own_classes[own_classes < len(mask_names)], minlength=1)
        name = mask_names[int(votes.argmax())]
        if not votes.any() or votes.max() < _LEAST_AGREEMENT * votes.sum():
            raise LabelError(f"the pixels of object {value} are not of one class in the class mask")
        if name not in names:
            raise LabelError(f"object {value} is {name!r} in the class mask, which is no class of objects")
        labels.append(names.index(name))
    height, width = instances.shape
    fractions = boxes / (width, height, width, height)
    return Objects(np.array(labels, np.int32), fractions.astype(np.float32), mask_values=values)

"""Finding a dataset's images, classes and objects again in the COCO files that it was read from.

The index keeps coordinates as float32 fractions, clips boxes, leaves out those of no area and numbers classes
from 0. pycocotools does none of that, so equal scores need the file's own numbers.
"""

import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import DataWarning, LabelError
from ..formats.coco.structure import Annotation, Category, Coco, ImageRecord, read_json
from ..io.file_names import fold
from ..structures.index import Index

LEFT_OUT = -1  # in place of the row of an object that is not in the index
_NO_LENGTH = 1e-3  # pixels; float32 cannot tell a side this short from none


class Link(NamedTuple):
    """One true object."""

    sample: int
    row: int  # among the index's objects, or `LEFT_OUT`
    label: int
    annotation: Annotation | None  # None if it is from no COCO file
    has_id_zero: bool = False


@dataclass(frozen=True)
class SourceIds:
    """What COCO files call a dataset's images and classes."""

    images: list[int | str | None]  # of each sample; None if it is from no COCO file
    categories: list[set[int]]  # of each class; one that was added has none, and one that was fused several


def link_to_source(index: Index, sizes: NDArray[np.int64]) -> tuple[list[Link], SourceIds]:
    """Return every true object, in the order of the samples and then of their files, and the files' ids."""
    samples_of_file = defaultdict(list)
    for sample, path in enumerate(index.label_files):
        samples_of_file[path if path.lower().endswith(".json") else None].append(sample)

    ids = SourceIds([None] * len(index), [set() for _ in index.schema.names])
    links = []
    for file, samples in samples_of_file.items():
        if file is None:
            links += [link for sample in samples for link in _link_image(index, sample, [])]
            continue
        coco = read_json(file, Coco, index.images.store)
        _warn_of_repeated_ids(coco, file)
        records = _image_records(index, samples, coco.images, file)
        for sample, record in zip(samples, records):
            ids.images[sample] = record.id
        links += _link_file(index, sizes, dict(zip(samples, records)), coco, ids.categories)
    links.sort(key=lambda link: link.sample)
    return links, ids


def _warn_of_repeated_ids(coco: Coco, file: str) -> None:
    repeats = len(coco.annotations) - len({annotation.id for annotation in coco.annotations})
    if repeats:
        warnings.warn(
            f"{file}: {repeats:,} annotations have no id of their own. The evaluator scores every one, where "
            "pycocotools keeps one for each id, so the two will differ.",
            DataWarning,
            stacklevel=5,
        )


def _image_records(
    index: Index, samples: list[int], records: list[ImageRecord], file: str
) -> list[ImageRecord]:
    """Return the entry of `images` for each sample. The index keeps no ids if one of them is text."""
    record_of_id = {record.id: record for record in records}
    if index.ids is not None and all(isinstance(each, int) for each in record_of_id):
        found = [record_of_id.get(each) for each in index.ids[samples].tolist()]
    else:
        found = _records_by_name([index.images.name(sample) for sample in samples], records)
    if None in found:
        image = index.images.name(samples[found.index(None)])
        raise LabelError(f"{file} no longer lists {image}. Load the dataset again.")
    return [record for record in found if record is not None]


def _records_by_name(paths: list[str], records: list[ImageRecord]) -> list[ImageRecord | None]:
    """Return the record whose `file_name` shares the longest ending with each path."""

    def endings(path: str) -> list[str]:
        parts = fold(os.path.normpath(path.replace("\\", "/"))).split("/")
        return ["/".join(parts[start:]) for start in range(len(parts))]

    record_of = {ending: record for record in records for ending in endings(record.file_name)}
    record_of |= {endings(record.file_name)[0]: record for record in records}  # a whole name wins
    return [next((record_of[each] for each in endings(path) if each in record_of), None) for path in paths]


def _link_file(
    index: Index,
    sizes: NDArray[np.int64],
    records: dict[int, ImageRecord],
    coco: Coco,
    categories: list[set[int]],
) -> list[Link]:
    """Return the objects of the samples that have `records`, and add the file's ids to `categories`."""
    annotations_of = defaultdict(list)
    for each in coco.annotations:
        annotations_of[str(each.image_id)].append(each)  # an id may be quoted on one side only
    links = []
    for sample, record in records.items():
        links += _link_image(index, sample, annotations_of[str(record.id)])

    label_of: dict[int, int] = {}  # by category id
    unwanted = set()  # categories whose objects are not in the index, though nothing is wrong with them
    for link in links:
        if link.annotation is None:
            continue
        if link.row != LEFT_OUT:
            label_of[link.annotation.category_id] = link.label
        elif _has_area(link.annotation, sizes[link.sample]):
            unwanted.add(link.annotation.category_id)
    label_of |= _labels_by_name(coco.categories, index.schema.names, label_of)
    for category_id, label in label_of.items():
        categories[label].add(category_id)

    # An annotation without an id has 0 too, and pycocotools cannot read such a file at all.
    has_one_zero = sum(annotation.id == 0 for annotation in coco.annotations) == 1
    kept = []
    for link in links:
        annotation = link.annotation
        if annotation is not None and link.row == LEFT_OUT:
            if annotation.category_id in unwanted or annotation.category_id not in label_of:
                continue
            link = link._replace(label=label_of[annotation.category_id])
        if annotation is not None and annotation.id == 0 and has_one_zero:
            link = link._replace(has_id_zero=True)
        kept.append(link)
    return kept


def _link_image(index: Index, sample: int, annotations: list[Annotation]) -> list[Link]:
    """Return a link for each of an image's annotations, or for each object if they cannot be told apart."""
    objects = index.objects.values
    start, end = index.objects.offsets[sample : sample + 2].tolist()
    rows = range(start, end)
    labels = objects.labels[start:end].tolist()
    ids = [] if objects.ids is None else objects.ids[start:end].tolist()
    recorded_ids = [
        each.id if isinstance(each.id, int) else 0 for each in annotations
    ]  # as the index has them
    if len(annotations) == len(rows) and ids == recorded_ids:  # The index keeps the file's order.
        return [Link(sample, *each) for each in zip(rows, labels, annotations)]

    are_distinct = len(set(ids)) == len(rows) and len(set(recorded_ids)) == len(annotations)
    if not are_distinct or not set(recorded_ids).issuperset(ids):
        return [Link(sample, row, label, None) for row, label in zip(rows, labels)]
    object_of_id = dict(zip(ids, zip(rows, labels)))
    links = []
    for annotation, recorded_id in zip(annotations, recorded_ids):
        row, label = object_of_id.get(recorded_id, (LEFT_OUT, 0))
        links.append(Link(sample, row, label, annotation))
    return links


def _has_area(annotation: Annotation, size: NDArray[np.int64]) -> bool:
    """Whether its box covers any of an image of this (2,) width and height. Opening leaves out the others."""
    if not annotation.bbox:
        return True
    x, y, width, height = annotation.bbox
    return min(min(x + width, size[0]) - max(x, 0), min(y + height, size[1]) - max(y, 0)) > _NO_LENGTH


def _labels_by_name(
    categories: list[Category], names: Sequence[str], known: dict[int, int]
) -> dict[int, int]:
    """Return the class of each category that no object links to one, if a class without objects has its name."""
    taken = set(known.values())
    label_of_name = {name: label for label, name in reversed(list(enumerate(names))) if label not in taken}
    labels = {}
    for category in categories:
        if category.id not in known and category.name in label_of_name:
            labels[category.id] = label_of_name.pop(str(category.name))
    return labels

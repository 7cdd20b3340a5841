"""What COCO files call a dataset's images and classes."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ...structures.index import CocoFile, Index


@dataclass(frozen=True)
class SourceIds:
    """The ids of a dataset's images and classes in the files that it was read from."""

    images: list[int | str | None]  # of each sample; None if it is from no COCO file
    categories: list[set[int]]  # of each class; one that was added has none, and one that was fused several


def source_ids(index: Index) -> SourceIds:
    """Return the ids. Where several categories of a file are one class, only those with objects count."""
    names = index.schema.names
    categories: list[set[int]] = [set() for _ in names]
    for file, samples in index.coco_files().items():
        used = _ids_of_objects(index, samples)
        listed = _ids_of_classes(file, names)
        for label, ids in enumerate(categories):
            ids.update(used[label] or listed[label])
    return SourceIds(index.coco_ids(), categories)


def _ids_of_objects(index: Index, samples: list[int]) -> defaultdict[int, set[int]]:
    """Return the category ids that the objects of some samples have, by class id."""
    objects = index.objects.values
    assert objects.recorded is not None
    is_own = np.isin(index.objects.owners, samples)
    is_own &= objects.recorded.boxes.any(axis=1)  # `split` may give an image objects from another format too
    labels = objects.labels[is_own].tolist()
    category_ids = objects.recorded.category_ids[is_own].tolist()
    ids = defaultdict(set)
    for label, category_id in zip(labels, category_ids):
        ids[label].add(category_id)
    return ids


def _ids_of_classes(file: CocoFile, names: tuple[str, ...]) -> list[set[int]]:
    """Return the ids of the categories that each class came from."""
    by_label = defaultdict(set)
    dropped = defaultdict(set)  # by name, for a class that `order=` or a merge adds again
    for category in file.categories:
        if category.label < 0:
            dropped[category.name].add(category.id)
        else:
            by_label[category.label].add(category.id)
    return [by_label[label] or dropped[name] for label, name in enumerate(names)]

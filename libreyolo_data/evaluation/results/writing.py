"""Predictions as a COCO results file."""

import itertools
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..records import Detections
from .ids import SourceIds

_STARTS = (b'[{"image_id"', b"[]")  # of a results file, less white space
_ID_GAP = 1_000_000  # past the ids of any categories that the dataset has dropped
_REMEDY = 'Pass ids="positions" to write the ids that `dataset.to_coco()` uses.'


def position_ids(source: SourceIds) -> SourceIds:
    """Return the ids of `Dataset.to_coco`: each image's position, and each class's id."""
    return SourceIds(list(range(len(source.images))), [{label} for label in range(len(source.categories))])


def with_ids_for_added_classes(ids: SourceIds) -> SourceIds:
    """Give each class that the source lacks an id that no category has, which pycocotools passes over."""
    unused = itertools.count(max(set().union(*ids.categories), default=0) + 1 + _ID_GAP)
    return SourceIds(ids.images, [own or {next(unused)} for own in ids.categories])


def check_ids(ids: SourceIds, found: Mapping[int, Detections], names: Sequence[str]) -> None:
    """Raise unless each image, and each class that was predicted, has one id of its own."""
    if None in ids.images or len(set(ids.images)) < len(ids.images):
        raise ValueError(f"Some images of this dataset share an id, or come from no COCO file. {_REMEDY}")
    is_predicted = np.zeros(len(names), bool)
    for detections in found.values():
        is_predicted[detections.labels] = True
    label_of_id: dict[int, int] = {}
    for label in np.flatnonzero(is_predicted).tolist():
        own = sorted(ids.categories[label])
        if len(own) != 1:
            raise ValueError(
                f"The class {names[label]!r} has the category ids {own} in the source, not one. {_REMEDY}"
            )
        other = label_of_id.setdefault(own[0], label)
        if other != label:
            raise ValueError(
                f"{names[other]!r} and {names[label]!r} both have the category id {own[0]}. {_REMEDY}"
            )


def write_results(path: Path, found: Mapping[int, Detections], ids: SourceIds) -> None:
    """Write the predictions of each sample, whole or not at all. Only another results file is replaced."""
    _check_destination(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    categories = [min(own, default=None) for own in ids.categories]
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(b"[")
            separator = b""
            for sample in sorted(found):
                entries = list(_entries(found[sample], ids.images[sample], categories))
                if entries:
                    file.write(separator + msgspec.json.encode(entries)[1:-1])
                    separator = b",\n"
            file.write(b"]\n")
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _check_destination(path: Path) -> None:
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            start = b"".join(file.read(256).split())
        if not start or start.startswith(_STARTS):
            return
    raise FileExistsError(f"{path} exists, and is not a results file. Choose another name.")


def _entries(
    found: Detections, image_id: int | str | None, categories: Sequence[int | None]
) -> Iterator[dict[str, Any]]:
    """Yield one image's entries. No number is rounded, so that the file scores exactly the same."""
    columns = zip(found.labels.tolist(), found.boxes.tolist(), found.scores.tolist())
    for row, (label, box, score) in enumerate(columns):
        entry = {"image_id": image_id, "category_id": categories[label], "bbox": box, "score": score}
        if found.masks is not None:
            mask = found.masks[row]
            entry["segmentation"] = {"size": mask["size"], "counts": mask["counts"].decode()}
        if found.keypoints is not None:
            entry["keypoints"] = found.keypoints[row].ravel().tolist()
        if found.corners is not None:
            entry["obb"] = found.corners[row].ravel().tolist()
        yield entry

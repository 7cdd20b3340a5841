"""Writing one split of a copy, and reading it back."""

import itertools
import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ....config import Config, numbered_names
from ....converting.convert import with_annotation_ids
from ....converting.items import WrittenImage, export_items, in_image_order
from ....converting.losses import DESCRIPTIONS, count_losses, without
from ....converting.map_folders import write_in
from ....converting.read_back import check_copy, reopen
from ....errors import ConfigError, DataWarning
from ....formats.coco.writer import write as write_coco
from ....formats.labels.skeleton import skeleton_keys
from ....formats.records.measuring import measured
from ....formats.writing import Item, Sink, channel_keys
from ....formats.yolo.writer import CANNOT_HOLD as NOT_IN_TEXT
from ....formats.yolo.writer import write as write_yolo
from ....io.locations import Location
from ....reading.reading import eighth_size
from ....reading.scanning import Allowance, in_threads, use_sample
from ....structures.index import Index, Schema
from ....structures.maps import IGNORE
from .rules import CopyRules

_NAME_TAIL = 60  # characters, so that a numbered name fits in 255 bytes
_SCORED_LOSSES = ("crowds", "holes", "outside")  # what text labels lose that would have changed a score


def class_keys(schema: Schema) -> dict[str, Any]:
    """Return the YAML keys that a trainer sizes a model from."""
    keys = {"nc": len(schema.names), "names": dict(enumerate(schema.names))} | channel_keys(schema)
    if schema.skeleton:
        keys |= skeleton_keys(schema.skeleton)
    return keys


def copied_index(source: Index) -> Index:
    """Return the samples of a split in the order in which they are written."""
    return in_image_order(measured(source))


def order_file(split: str) -> str:
    """Return the name of the file that lists a split's images in the order of `copied_index`."""
    return f"{split}-order"


def write_split(
    sink: Sink, split: str, source: Index, common_keys: dict[str, Any], rules: CopyRules
) -> dict[str, Any]:
    """Write one split, read it back, and return its YAML keys."""
    if source.tiling is None:  # cutting tiles decodes every image anyway
        _check_decoding(source)
    source = copied_index(source)
    index = with_annotation_ids(source)
    is_json = rules.reads_json and index.schema.kind.has_boxes and _needs_json(index)
    if index.schema.kind.has_boxes and not is_json:
        index = _as_text_labels(index, split, rules)

    rename = _renaming(index, is_json)
    images: list[WrittenImage] = []  # it is filled as the items are written
    items = export_items(index, rules.images, set(), images)
    renamed = (replace(item, name=rename(row, item.name)) for row, item in enumerate(items))
    keys = write_coco(sink, split, renamed) if is_json else _write_items(sink, split, index, renamed, rules)
    images = [replace(image, name=rename(row, image.name)) for row, image in enumerate(images)]
    sink.save(order_file(split), "\n".join(image.name for image in images).encode())

    found = _reopen(sink.root, common_keys | keys, split, index)
    check_copy(index, images, found, has_boxes=is_json)
    if is_json and source.tiling is None:  # what was recorded is true of whole images only
        restore_as_recorded(sink.root / keys["annotations"][split], source)
    return keys


def _as_text_labels(index: Index, split: str, rules: CopyRules) -> Index:
    """Return `index` as text labels will hold it."""
    if rules.reads_json:  # so it has nothing but flags that they cannot hold
        objects = index.objects.values.replace(difficult=None)
        return index.replace(objects=index.objects.holding(objects))
    return as_text_labels(index, split)


def as_text_labels(index: Index, split: str, excuses_crowds: bool = False) -> Index:
    """Return `index` as a trainer that knows only text labels scores it, and warn of what that leaves out."""
    lost = count_losses([index], _SCORED_LOSSES)
    if excuses_crowds:
        lost.pop("crowds", None)
    if lost:
        listed = "; ".join(f"{count:,} {DESCRIPTIONS[kind]}" for kind, count in lost.items())
        scorer = "The trainer" if excuses_crowds else "After the run, model.val()"
        message = f"{scorer} scores `{split}` from text labels, which cannot hold {listed}."
        warnings.warn(f"{message} lyd.Evaluator scores the labels as they are.", DataWarning, stacklevel=2)
    return without(index, NOT_IN_TEXT)


def _check_decoding(index: Index) -> None:
    """Raise now for a sample that cannot be decoded. A trainer would only log it, and train on."""
    allowance = Allowance()
    in_threads(lambda row: use_sample(index, row, eighth_size, lambda _: None, allowance), range(len(index)))


def _reopen(folder: Path, keys: dict[str, Any], split: str, index: Index) -> Index:
    """Read one split of the copy in `folder` as the trainer will."""
    other_splits = {"val", "test"} - {split}
    keys = {key: value for key, value in keys.items() if key not in other_splits}
    keys.setdefault(split, split)  # trainers find class folders without a key
    is_semantic = index.schema.task == "semantic"
    if is_semantic:
        # Trainers take a mask's values as they are. With a class for each value, so does our reader.
        keys |= class_keys(Schema("semantic", numbered_names(IGNORE + 1)))
    found = reopen(Config(Location(folder / "data.yaml"), Location(folder), keys), split, index)
    return found.replace(schema=index.schema) if is_semantic else found


def _needs_json(index: Index) -> bool:
    """Whether the labels come from COCO JSON, or hold what text labels cannot.

    LibreYOLO scores the two differently even without crowds: by recorded areas, by boxes of their own
    beside masks, and by oriented boxes that are not clipped.
    """
    objects = index.objects.values
    beyond_text = (objects.crowds, objects.areas, objects.mask_files, objects.rles)
    return any(column is not None for column in beyond_text)


def _renaming(index: Index, is_json: bool) -> Callable[[int, str], str]:
    """Return what gives an image its name in the copy, from its row and its own name.

    Trainers sort images with text labels by path. That order gives them their ids and decides between equal
    confidences, so where one flat folder would lose it, each name starts with its place.
    """
    if index.schema.maps:
        return _numbered_name
    if index.schema.kind.is_whole_image or is_json:
        return _own_name
    paths = [Path(name) for name in index.images.names]
    order = sorted(range(len(paths)), key=lambda row: paths[row])
    names = [paths[row].name for row in order]
    keeps_order = all(first < second for first, second in itertools.pairwise(names))
    stems = {path.stem.casefold() for path in paths}
    if keeps_order and len(stems) == len(paths):
        return _own_name
    places = np.argsort(order)
    return lambda row, name: f"{places[row]:07d}-{name[-_NAME_TAIL:]}"


def _own_name(row: int, name: str) -> str:
    return name


def _numbered_name(row: int, name: str) -> str:
    """Return a name for the image of a per-pixel task that no rule for pairing files can misread."""
    _, suffix = os.path.splitext(name)
    return f"{row:07d}{suffix}"


def _write_items(
    sink: Sink, split: str, index: Index, items: Iterable[Item], rules: CopyRules
) -> dict[str, Any]:
    """Write a split in the layout of its task, and return its YAML keys."""
    kind = index.schema.kind
    if kind.is_whole_image:
        if rules.needs_every_class:
            _require_every_class(index)
        _write_class_folders(sink, split, index, items)
        return {}
    if not kind.has_labels:
        return write_in(rules.map_folders[index.schema.task], sink, split, items)
    return write_yolo(sink, split, items)


def _require_every_class(index: Index) -> None:
    present = set(index.objects.values.labels.tolist())
    for label, name in enumerate(index.schema.names):
        if label not in present:
            raise ConfigError(
                f"LibreYOLO cannot validate without an image of every class, and {name!r} has none."
            )


def _write_class_folders(sink: Sink, split: str, index: Index, items: Iterable[Item]) -> None:
    for item in items:
        class_name = index.schema.names[item.objects.labels[0]]
        sink.save(f"{split}/{class_name}/{item.name}", item.data)


def restore_as_recorded(copy: Path, source: Index) -> None:
    """Give `copy`, which was written from `source`, the boxes and category ids of the source's own files."""
    document = msgspec.json.decode(copy.read_bytes())
    _restore_overhangs(document, source)
    _restore_category_ids(document, _category_ids(source))
    copy.write_bytes(msgspec.json.encode(document))


def _restore_category_ids(document: Any, ids: list[int]) -> None:
    """Give the categories of a COCO document these ids, in their order."""
    new_id_of = {}
    for category, new_id in zip(document["categories"], ids, strict=True):
        new_id_of[category["id"]] = new_id
        category["id"] = new_id
    for annotation in document["annotations"]:
        annotation["category_id"] = new_id_of[annotation["category_id"]]


def _category_ids(source: Index) -> list[int]:
    """Return each class's recorded id, which saved predictions carry, or its class id if those are unusable."""
    schema = source.schema
    class_ids = list(range(len(schema.names)))
    pairs = set()
    for file in source.coco_files():
        pairs |= {(category.name, category.id) for category in file.categories}
    recorded = dict(pairs)
    is_one_to_one = len(pairs) == len(recorded) == len(set(recorded.values()))
    if not is_one_to_one or recorded.keys().isdisjoint(schema.names):
        return class_ids
    unused = itertools.count(max(recorded.values()) + 1)
    ids = []
    for name in schema.names:
        # An id is used up, so that two classes of one name do not share it.
        ids.append(recorded.pop(name) if name in recorded else next(unused))
    # The pose validator takes class k for the k-th lowest id, where the others go by name.
    if schema.skeleton and ids != sorted(ids):
        return class_ids
    return ids


def _restore_overhangs(document: Any, source: Index) -> None:
    """Give each box that reading clipped to its image the extent that was recorded."""
    objects = source.objects.values
    if objects.recorded is None:
        return
    sizes = np.array([(image["width"], image["height"]) for image in document["images"]])
    is_at_edge = ((objects.boxes <= 0) | (objects.boxes >= 1)).any(axis=1)
    is_as_recorded = objects.is_as_recorded(sizes[source.objects.owners])
    for row in np.flatnonzero(is_at_edge & is_as_recorded).tolist():
        document["annotations"][row]["bbox"] = objects.recorded.boxes[row].tolist()

"""From the labels in TFRecords to class ids, by a label map, by name, or by a known offset."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from google.protobuf import text_format
from msgspec import Meta

from ...config import Config, numbered_names
from ...config.description import MAX_CLASSES
from ...errors import ConfigError, Problem
from ...io.locations import Location
from ...io.stores import ByteStore, FolderContents
from ...io.text import read_text
from ..finding.names_files import read_names
from .examples import Record
from .protos import LabelMapMessage

UNKNOWN_CLASS = -1
_TFDS_NAMES = "objects-label.labels.txt"

_Meanings = dict[int | str, str]  # from a label or a text in a record to the name of its class

_MAX_BYTES = 16 << 20


@dataclass(frozen=True)
class Classes:
    """The class names, and what each label or text in a record means."""

    names: tuple[str, ...]
    ids: dict[int | str | None, int]
    keypoint_names: tuple[str, ...] = ()

    def ids_of(self, record: Record) -> list[int]:
        """Return each object's class or `UNKNOWN_CLASS`. Its text decides, as in TensorFlow, and else its label."""
        absent = [None] * len(record.boxes)
        class_ids = []
        for text, label in zip(record.texts or absent, record.labels or absent):
            id_by_label = self.ids.get(label, UNKNOWN_CLASS)
            class_ids.append(self.ids.get(text, id_by_label))
        return class_ids


def read_classes(
    config: Config,
    folder: Location,
    records: list[Record],
    other_records: Iterable[Record],
    problems: list[Problem],
) -> Classes:
    """Work out the classes of the `records` that lie in `folder`.

    `other_records` yields those of the other splits. It is used only if nothing else names the classes.
    """
    given_names = config.names
    first_label = config.get("label_offset", Annotated[int, Meta(ge=0, le=1)])
    is_tfds = any(record.is_tfds for record in records)
    has_tfds_names = config.store.is_file(folder / _TFDS_NAMES)
    label_map = None if is_tfds and has_tfds_names else find_label_map(config, folder)
    if is_tfds and first_label is None:
        first_label = 0 if has_tfds_names else _infer_first_label(config, records, problems)

    keypoint_names: tuple[str, ...] = ()
    if label_map:
        items = read_label_map(label_map, config.store)
        meanings = _meanings_in_label_map(items, given_names or (), first_label)
        keypoint_names = _keypoint_names(items)
    elif first_label is not None:
        listed = read_names(folder / _TFDS_NAMES, config.store) if has_tfds_names else given_names
        if not listed:
            listed = _numbered_classes(itertools.chain(records, other_records), first_label)
        meanings = dict(enumerate(listed, first_label))
    elif given_names:
        _require_texts(config, records)
        meanings = {}
    else:
        meanings = _meanings_in_records(itertools.chain(records, other_records))

    names = _class_names(config, meanings)
    return Classes(names, _class_ids(names, meanings), keypoint_names)


def _infer_first_label(config: Config, records: list[Record], problems: list[Problem]) -> int:
    """Return what the first class is numbered. The lowest label seen never decides: class 0 may be absent."""
    implied = {record.first_label for record in records} - {None}
    if implied == {0}:
        return 0
    if implied != {1}:
        raise ConfigError(
            f"{config.source}: nothing tells whether labels count from 0 or 1. Set `label_offset` in a YAML."
        )
    cause = "labels are taken to count from 1, as the records have size keys and no `objects/id`; see `label_offset`"
    problems.append(Problem(str(config.source), None, cause, "records.label_offset"))
    return 1


def _meanings_in_label_map(
    items: list[Any], given_names: tuple[str, ...], first_label: int | None
) -> _Meanings:
    """Return the class of each item's id, name and display name."""
    # A label map counts from 1 even if the records count from 0.
    shift = 1 if first_label == 0 else 0
    by_label: _Meanings = {}
    by_text: _Meanings = {}
    for item in items:
        name = item.display_name or item.name
        if item.name in given_names:
            name = item.name
        by_label[item.id - shift] = name
        for text in (item.display_name, item.name):
            if text:
                by_text[text] = name
    return by_label | by_text


def _keypoint_names(items: list[Any]) -> tuple[str, ...]:
    """Return the keypoints of the label map's item that has the most, in the order of their ids."""
    most_keypoints = max((item.keypoints for item in items), key=len)
    in_order = sorted(most_keypoints, key=lambda keypoint: keypoint.id)
    return tuple(keypoint.label for keypoint in in_order)


def _numbered_classes(records: Iterable[Record], first_label: int) -> tuple[str, ...]:
    """Return made-up names for the labels from `first_label` up to the highest in `records`."""
    highest = max((label for record in records for label in record.labels), default=first_label)
    count = max(highest - first_label + 1, 1)
    return numbered_names(min(count, MAX_CLASSES))


def _require_texts(config: Config, records: list[Record]) -> None:
    if any(record.labels and not record.texts for record in records):
        raise ConfigError(
            f"{config.source}: the records number their classes but do not name them. Set `label_map` "
            "or `label_offset`."
        )


def _meanings_in_records(records: Iterable[Record]) -> _Meanings:
    """Return the classes that occur, in the order of their labels. One with no text is named after its label."""
    seen: set[tuple[int, str]] = set()
    for record in records:
        labels = record.labels or [0] * len(record.boxes)
        texts = record.texts or [""] * len(record.boxes)
        seen.update(zip(labels, texts))
    named = {(label, text or f"class_{label}") for label, text in seen}

    meanings: _Meanings = {}
    for label, name in sorted(named):
        meanings[name] = name
        if name == f"class_{label}":
            meanings[label] = name
    return meanings


def _class_names(config: Config, meanings: _Meanings) -> tuple[str, ...]:
    """Return the listed names if there are any. The names found go before those made up from `nc`."""
    found = tuple(dict.fromkeys(meanings.values()))
    if "names" in config.keys:
        return config.names or found
    return found or config.names or ()


def _class_ids(names: tuple[str, ...], meanings: _Meanings) -> dict[int | str | None, int]:
    """Return the class id of each label and text, and of each name itself. Of equal names, the first counts."""
    id_of_name: dict[str, int] = {}
    for class_id, name in enumerate(names):
        id_of_name.setdefault(name, class_id)
    ids: dict[int | str | None, int] = {name: id_of_name[name] for name in names}
    for written, name in meanings.items():
        ids[written] = id_of_name.get(name, UNKNOWN_CLASS)
    return ids


def find_label_map(config: Config, folder: Location) -> Location | None:
    """Return the label map that the description names, or else the one nearest to the records in `folder`."""
    if "label_map" in config.keys:
        return config.locate(config.get("label_map", str))
    store = config.store
    found = _pbtxt_files([folder], store)
    if not found:
        found = _pbtxt_files([config.root], store)
    if not found:
        subfolders = [config.root / name for name in _contents(config.root, store).folders]
        found = _pbtxt_files(subfolders, store)
    # TensorFlow saves a model's graph as `graph.pbtxt`.
    found = [path for path in found if path.name != "graph.pbtxt" and not path.name.startswith(".")]
    if len(found) > 1:
        listed = ", ".join(map(str, found))
        raise ConfigError(f"{config.source}: found {listed}. Name one with `label_map` in a YAML.")
    return found[0] if found else None


def _pbtxt_files(folders: list[Location], store: ByteStore) -> list[Location]:
    found = []
    for folder in folders:
        found += [folder / name for name in _contents(folder, store).files if name.endswith(".pbtxt")]
    return sorted(found)


def _contents(folder: Location, store: ByteStore) -> FolderContents:
    """Return what a folder holds, or nothing if it cannot be read."""
    try:
        return store.list(folder)
    except OSError:
        return FolderContents()


def read_label_map(path: Location, store: ByteStore) -> list[Any]:
    """Return the `Item` messages of a label map in the order of their ids, less any background."""
    try:
        text = read_text(path, _MAX_BYTES, store)
        label_map = text_format.Parse(text, LabelMapMessage(), allow_unknown_field=True)
    except text_format.ParseError as error:
        raise ConfigError(f"{path}:{error.GetLine()}: not a label map ({str(error)[:200]}).") from None
    except (RecursionError, ValueError) as error:
        raise ConfigError(f"{path}: not a label map ({str(error)[:200]}).") from None

    items = [item for item in label_map.item if not _is_background(item)]
    for item in items:
        if item.id < 1 or not (item.name or item.display_name):
            raise ConfigError(f"{path}: the item {item.name or item.id!r} needs a name, and an id from 1.")
    ids = {item.id for item in items}
    if not items or len(ids) < len(items):
        raise ConfigError(f"{path}: a label map needs items, each with an id of its own.")
    return sorted(items, key=lambda item: item.id)


def _is_background(item: Any) -> bool:
    return item.id == 0 and "background" in (item.name.lower(), item.display_name.lower())


def format_label_map(names: Sequence[str], keypoint_names: Sequence[str]) -> str:
    """Return the text of a label map whose ids count from 1."""
    keypoints = [{"id": number, "label": name} for number, name in enumerate(keypoint_names)]
    items = [{"id": number, "name": name, "keypoints": keypoints} for number, name in enumerate(names, 1)]
    return text_format.MessageToString(LabelMapMessage(item=items), as_utf8=True)

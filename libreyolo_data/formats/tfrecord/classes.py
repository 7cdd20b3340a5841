"""From the labels in TFRecords to class ids, by a label map, by name, or by a known offset."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from ...config import Config, numbered_names
from ...config.description import MAX_CLASSES
from ...errors import ConfigError, Problem
from ..common.names_files import read_names
from .examples import Record
from .protos import read_label_map

_TFDS_NAMES = "objects-label.labels.txt"


@dataclass(frozen=True)
class Classes:
    """The class names, and what each label or text in a record means."""

    names: tuple[str, ...]
    ids: dict[int | str, int]
    keypoints: tuple[str, ...] = ()

    def of(self, record: Record) -> list[int]:
        """Return each object's class, or -1. Its text decides, as in TensorFlow, and else its number."""
        nothing = [None] * len(record.boxes)
        pairs = zip(record.texts or nothing, record.labels or nothing)
        return [self.ids.get(text, self.ids.get(label, -1)) for text, label in pairs]  # type: ignore[arg-type]


def _label_map(config: Config, folder: Path) -> Path | None:
    if "label_map" in config.keys:
        return config.locate(config.get("label_map", str))
    found = (
        sorted(folder.glob("*.pbtxt"))
        or sorted(config.root.glob("*.pbtxt"))
        or sorted(config.root.glob("*/*.pbtxt"))
    )
    found = [path for path in found if path.name != "graph.pbtxt" and not path.name.startswith(".")]
    if len(found) > 1:
        raise ConfigError(
            f"{config.source}: found {', '.join(map(str, found))}. Name one with `label_map` in a YAML."
        )
    return found[0] if found else None


def read_classes(
    config: Config,
    folder: Path,
    records: list[Record],
    others: Callable[[], Iterable[Record]],
    problems: list[Problem],
) -> Classes:
    """Work the classes out. `others` gives the other splits' records, for when nothing else names them."""
    given, first = config.names, config.get("label_offset", Annotated[int, Meta(ge=0, le=1)])
    is_tfds, keypoints = any(record.is_tfds for record in records), ()
    meanings: dict[int | str, str]
    label_map = None if is_tfds and (folder / _TFDS_NAMES).is_file() else _label_map(config, folder)
    if is_tfds and first is None:
        first = _first_label(config, folder, records, problems)
    if label_map:
        items = read_label_map(label_map)
        meanings = {
            item.id - (first == 0): item.name
            if item.name in (given or ())
            else item.display_name or item.name
            for item in items
        }
        meanings |= {
            text: name
            for item, name in zip(items, list(meanings.values()))
            for text in (item.display_name, item.name)
            if text
        }
        keypoints = tuple(
            point.label
            for point in sorted(max((item.keypoints for item in items), key=len), key=lambda p: p.id)
        )
    elif first is not None:
        listed = read_names(folder / _TFDS_NAMES) if (folder / _TFDS_NAMES).is_file() else given
        if not listed:
            highest = max(
                (label for record in (*records, *others()) for label in record.labels), default=first
            )
            listed = numbered_names(min(max(highest + 1 - first, 1), MAX_CLASSES))
        meanings = dict(enumerate(listed, first))
    elif given:
        if any(record.labels and not record.texts for record in records):
            raise ConfigError(
                f"{config.source}: the records number their classes but do not name them. Set `label_map` "
                "or `label_offset`."
            )
        meanings = {}
    else:
        seen = {
            (label, text or f"class_{label}")
            for record in (*records, *others())
            for label, text in zip(
                record.labels or [0] * len(record.boxes), record.texts or [""] * len(record.boxes)
            )
        }
        meanings = {text: text for _, text in sorted(seen)} | {
            label: text for label, text in seen if text == f"class_{label}"
        }
    names = given or tuple(dict.fromkeys(meanings.values()))
    id_of = {name: number for number, name in reversed(list(enumerate(names)))}
    if "names" not in config.keys and given:  # only `nc`: the order decides
        names = tuple(dict.fromkeys(meanings.values())) or given
        id_of = {name: number for number, name in enumerate(names)}
    meanings = {name: name for name in names} | meanings
    return Classes(names, {key: id_of.get(name, -1) for key, name in meanings.items()}, keypoints)


def _first_label(config: Config, folder: Path, records: list[Record], problems: list[Problem]) -> int:
    """Return what the first class is numbered. The lowest label seen never decides: class 0 may be absent."""
    signs = {record.first_label for record in records} - {None}
    if (folder / _TFDS_NAMES).is_file() or signs == {0}:
        return 0
    if signs != {1}:
        raise ConfigError(
            f"{config.source}: nothing tells whether labels count from 0 or 1. Set `label_offset` in a YAML."
        )
    cause = "labels are taken to count from 1, as the records have size keys and no `objects/id`; see `label_offset`"
    problems.append(Problem(str(config.source), None, cause, "records.label_offset"))
    return 1

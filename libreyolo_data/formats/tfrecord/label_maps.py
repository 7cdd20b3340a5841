"""Finding, reading and writing the Object Detection API's `label_map.pbtxt`."""

from collections.abc import Sequence
from typing import Any

from google.protobuf import text_format

from ...config import Config
from ...errors import ConfigError
from ...io.locations import Location
from ...io.stores import ByteStore, FolderContents
from ...io.text import read_text
from .protos import LabelMapMessage

_MAX_BYTES = 16 << 20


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

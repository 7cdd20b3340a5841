"""From what the user passes to a description: a YAML is read, and any other layout is recognised."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..config import Config, find_source, from_keys, is_yaml, load_yaml, usual_split
from ..config.description import SPLITS
from ..config.yaml_file import read_yaml
from ..errors import ConfigError, DataError
from ..io.listing import Listing
from ..io.locations import Location
from ..io.routing import is_archive_name, is_on_disk, store_for
from ..io.stores import ByteStore
from .accounting.foreign import explain_foreign, survey
from .finding.label_files import image_folders
from .registry import FORMATS
from .tasks import tasks_of_labels

Source = str | os.PathLike[str] | Mapping[str, Any] | Config
StorageOptions = Mapping[str, Any] | None

# A YAML with none of these keys does not describe a dataset.
_DATASET_KEYS = {
    "train",
    "val",
    "test",
    "path",
    "names",
    "nc",
    "sources",
    "annotations",
    "format",
    "kpt_shape",
    "pixel_range",
    "channels",
    "masks_dir",
    "ignore_keys",
}
_NOTES = ("readme", "license", "licence", "thumbs.db", "desktop.ini")
_PARTS_OF_A_DATASET = (*SPLITS, "images", "labels", "annotations", "jpegimages")
# How far down, and in how many folders of each, an error message looks for the dataset that was meant.
_NESTING = 4
_FOLDERS_SEARCHED = 20


def prepare(
    source: Source,
    split: str | None,
    allow_scripts: bool = False,
    format: str | None = None,
    storage_options: StorageOptions = None,
) -> Config:
    """Return the description of `source`, after downloading what `split` lacks; all splits, if that is None.

    The result has no `download` key, so that preparing it again does nothing.
    """
    config = describe(source, format, storage_options)
    if "download" not in config.keys or not _lies_on_disk(config):
        return config
    from ..config.download import ensure  # imports requests

    ensure(config, usual_split(split) if split else None, allow_scripts)
    keys = {key: value for key, value in config.keys.items() if key != "download"}
    return replace(config, keys=keys, may_download=True)


def _lies_on_disk(config: Config) -> bool:
    """Whether the splits are looked for in this machine's own folders, and in no archive and at no URL."""
    entries = [entry for split in config.splits for entry in config.entries(split)]
    return all(is_on_disk(str(path), config.store) for path in (config.root, *entries))


def describe(source: Source, format: str | None = None, storage_options: StorageOptions = None) -> Config:
    """Return the description of a YAML, its keys, a bundled name, or a file or folder in any known format.

    The file or folder may be an archive, lie in one, or be a URL, which fsspec reaches with `storage_options`.
    """
    return describe_in(store_for(storage_options), source, format)


def describe_in(store: ByteStore, source: Source, format: str | None = None) -> Config:
    """Return the description of a source whose files `store` has."""
    if format is not None and format not in FORMATS:
        raise ConfigError(f"There is no format {format!r}. Choose from {', '.join(FORMATS)}.")
    if isinstance(source, Config):
        return source
    if isinstance(source, Mapping):
        return _in_format(_describe_keys(source, store), format)
    listing = Listing(store)
    path = find_source(source, store)
    if is_archive_name(str(path)) and not is_on_disk(str(path), store):
        path = unwrapped(path, listing)
    if config := _describe_yaml(path, format, listing):
        return _in_format(config, format)
    if config := _recognise(path, format, listing):
        return config
    raise ConfigError(_explain_unread_labels(path, listing) or _explain_unknown_layout(path, format, listing))


def unwrapped(folder: Location, listing: Listing) -> Location:
    """Return the folder that was packed into an archive, if it holds only that and perhaps a README."""
    while True:
        inner = listing.folders(folder)
        has_files = not all(name.lower().startswith(_NOTES) for name in listing.files(folder))
        if has_files or len(inner) != 1 or usual_split(inner[0]) in _PARTS_OF_A_DATASET:
            return folder
        folder /= inner[0]


def _in_format(config: Config, format: str | None) -> Config:
    if format is None:
        return config
    return replace(config, keys={**config.keys, "format": format})


def _describe_keys(keys: Mapping[str, Any], store: ByteStore) -> Config:
    given = {key: value for key, value in keys.items() if value is not None}
    # Paths and tuples become the strings and lists that a YAML would hold.
    plain = json.loads(json.dumps(given, default=os.fspath))
    return from_keys(plain, Location(os.getcwd()) / "<keys>", store)


def _describe_yaml(path: Location, format: str | None, listing: Listing) -> Config | None:
    """Return the description in a YAML, or in the one dataset YAML that a folder holds."""
    if not listing.store.is_folder(path):
        return load_yaml(path, listing.store) if is_yaml(path) else None
    if format not in (None, "yolo"):
        return None
    yamls = _dataset_yamls(path, listing)
    if not yamls:
        return None
    if len(yamls) > 1:
        raise ConfigError(f"{path} holds {', '.join(file.name for file in yamls)}. Pass the one you mean.")
    file, keys = yamls.popitem()
    if isinstance(keys, DataError):
        raise keys
    return from_keys(keys, file, listing.store)


def _dataset_yamls(folder: Location, listing: Listing) -> dict[Location, Mapping[str, Any] | DataError]:
    """Return the keys of each YAML in `folder` that may describe a dataset, or why it cannot be read."""
    found: dict[Location, Mapping[str, Any] | DataError] = {}
    names = [name for name in listing.files(folder) if name.lower().endswith((".yaml", ".yml"))]
    for name in sorted(names):
        file = folder / name
        try:
            keys = read_yaml(file, listing.store)
        except DataError as error:
            found[file] = error
            continue
        if _may_describe_a_dataset(keys):
            found[file] = keys
    return found


def _may_describe_a_dataset(keys: Mapping[str, Any]) -> bool:
    """Whether a YAML is neither a model nor a trainer's settings, such as `args.yaml` with its `val: true`."""
    given = {usual_split(key) for key, value in keys.items() if str(value).lower() not in ("true", "false")}
    return "backbone" not in keys and not given.isdisjoint(_DATASET_KEYS)


def _recognise(path: Location, format: str | None, listing: Listing) -> Config | None:
    """Describe a file or folder that has no YAML: as `format`, or else in the one format that it is in."""
    if format == "folders":
        from . import class_folders

        return class_folders.recognise(path, listing, is_certain=True)
    if format is not None:
        return FORMATS[format].recognise(path, listing)

    configs = {}
    for name, candidate in FORMATS.items():
        if name != "folders" and (config := candidate.recognise(path, listing)):
            configs[name] = config
    if len(configs) > 1:
        configs.pop("ndjson", None)  # the others were made from it
    if "yolo" in configs:
        configs.pop("maps", None)  # the one description serves both, and the task decides
    if any(FORMATS[name].is_export for name in configs):
        configs = _export_or_conversion(configs)
    elif "coco" in configs and configs["coco"].any_split and (foreign := explain_foreign(path, listing)):
        raise ConfigError(foreign)  # it takes any JSON file for its own
    if len(configs) > 1:
        raise ConfigError(
            f"{path} holds labels in the formats {', '.join(configs)}. Pass format= to choose one."
        )
    if configs:
        return next(iter(configs.values()))
    if unread := _explain_unread_labels(path, listing):
        raise ConfigError(unread)
    # Last come the layouts that any folder of images could be.
    if config := FORMATS["folders"].recognise(path, listing):
        return config
    if splits := image_folders(path, listing):
        return Config(path, path, splits, listing)
    return None


def _export_or_conversion(configs: dict[str, Config]) -> dict[str, Config]:
    """Keep the training formats that have labels here, since an export beside those is what they were made from."""
    others = {name: config for name, config in configs.items() if not FORMATS[name].is_export}
    exports = {name: config for name, config in configs.items() if name not in others}
    if "coco" in others and others["coco"].any_split:
        del others["coco"]  # it takes any JSON file for its own
    if "voc" in others and any("annotations/" in file.lower() for file in _cvat_files(exports)):
        del others["voc"]  # it takes any XML file in that folder for its own
    if "yolo" in others and not _has_yolo_rows(others["yolo"]):
        del others["yolo"]  # its `labels` holds the export's files
    return others or exports


def _cvat_files(configs: dict[str, Config]) -> list[str]:
    splits = configs["cvat"].splits if "cvat" in configs else {}
    return [file for files in splits.values() for file in files]


def _has_yolo_rows(config: Config) -> bool:
    try:
        return any(FORMATS["yolo"].reader.tasks(config, split) for split in config.splits)
    except DataError:
        return True  # reported when it is read


def _explain_unread_labels(path: Location, listing: Listing) -> str | None:
    """Return the error for labels that no reader has recognised, if it is plain what they are."""
    from .exports.roboflow.boxes import explain_lacking_column

    return explain_foreign(path, listing) or explain_lacking_column(path, listing)


def _explain_unknown_layout(path: Location, format: str | None, listing: Listing) -> str:
    from . import class_folders

    layout = f"a layout of the format {format!r}" if format else "a known layout"
    sentences = [f"{path} is not in {layout}."]
    if not listing.store.is_folder(path):
        sentences.append(
            "A file must be a YAML, a zip or tar archive, a Darknet `.data`, a TFRecord, or the JSON, XML, CSV, "
            f"JSONL, NDJSON or parquet file of one of these formats: {', '.join(FORMATS)}. "
            "Name a list of images in a YAML, as in `train: train.txt`."
        )
        return " ".join(sentences)
    sentences.append(survey(path, listing))
    if datasets := _datasets_below(path, format, listing, _NESTING):
        listed = ", ".join(map(str, datasets))
        sentences.append(f"These folders in it are datasets; pass the one you mean: {listed}.")
    doubt = class_folders.doubt(path, listing) if format is None else None
    if doubt:
        sentences.append(
            f'Its folders are not taken for classes, since {doubt}. If they are, pass format="folders".'
        )
    sentences.append(f"The formats that can be read are {', '.join(FORMATS)}.")
    return " ".join(sentences)


def _datasets_below(path: Location, format: str | None, listing: Listing, depth: int) -> list[Location]:
    """Return the datasets among the folders in `path`, or below its only folder, as archives nest them."""
    inner = [path / name for name in listing.folders(path)[:_FOLDERS_SEARCHED]]
    datasets = [folder for folder in inner if _is_dataset(folder, format, listing)]
    if not datasets and len(inner) == 1 and depth > 1:
        return _datasets_below(inner[0], format, listing, depth - 1)
    return datasets


def _is_dataset(folder: Location, format: str | None, listing: Listing) -> bool:
    """Whether a folder has a description or a known layout, and the files of its first split."""
    try:
        config = _describe_yaml(folder, format, listing) or _recognise(folder, format, listing)
        if config is None:
            return False
        first_split = next(iter(config.splits), "train")
        return bool(tasks_of_labels(config, first_split))
    except DataError:
        return False

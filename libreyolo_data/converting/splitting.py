"""Sharing the images of datasets out anew, as a YAML and a list of images for each split. No image is copied."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from ..config import Config
from ..config.description import BUNDLED
from ..errors import ConfigError, DataWarning
from ..formats import Source, format_name, format_of, prepare, selection
from ..formats.accounting.leftovers import lack_of_objects
from ..formats.describing import StorageOptions
from ..formats.finding.names_files import names_files, read_names
from ..formats.labels.skeleton import skeleton_keys
from ..formats.labels.validation import OnError, validate_labels
from ..formats.tasks import OBJECT_TASKS
from ..formats.writing import Sink, channel_keys
from ..index_ops.groups import twins
from ..index_ops.merging import merge_indexes, merging_notes, unlabelled_in
from ..index_ops.repeats import join_repeats, refuse_rival_labels
from ..index_ops.split import assign
from ..io.embedded import join_stores
from ..io.listing import Listing
from ..io.locations import with_slashes
from ..io.paths import YOLO
from ..io.routing import is_on_disk
from ..io.storage import staged
from ..io.stores import ByteStore
from ..io.urls import is_url
from ..structures.index import Index
from .convert import first_schema
from .destination import refuse_among_labels, refuse_url, source_check
from .read_back import check_selection, config_in, quietly, reopen
from .sources import (
    Exif,
    ReadOptions,
    filled_splits,
    open_splits,
    opens_by_path_alone,
    with_its_sources,
    without_masks,
)

SplitRows = dict[str, NDArray[np.int64]]  # for each split, the rows of its images in the pooled index

# The keys of a source that say how its images and text labels are read, with their types.
_READING_KEYS = {"format": str, "kpt_shape": list[int], "pixel_range": list[float | list[float]]}


@dataclass(frozen=True)
class SplitResult:
    """What `write_splits` did."""

    sizes: dict[str, int]  # images, by split
    asked: dict[str, float]  # the share of the pool that each split was to get; a kept test split has none
    twins: int  # images that joined the kept test split, since their group is in it
    notes: list[str]  # what merging the sources took for granted


def write_splits(
    sources: Sequence[Source],
    destination: str | os.PathLike[str],
    *,
    val: float = 0.2,
    test: float = 0.0,
    seed: int = 0,
    group: str = "frames",
    stratify: bool = False,
    complete: bool = False,
    task: str | None = None,
    on_error: OnError = "raise",
    format: str | None = None,
    crowds: bool = False,
    exif: Exif = "upright",
    allow_download_scripts: bool = False,
    storage_options: StorageOptions = None,
) -> SplitResult:
    """Pool the splits of `sources`, and share them out anew into a new or empty folder.

    An existing test split stays the test split, unless `test` asks for a new one.
    """
    refuse_url(destination)
    configs = [prepare(source, None, allow_download_scripts, format, storage_options) for source in sources]
    opened = _open_alike(configs, task, ReadOptions(on_error, crowds, exif))
    whole = _pooled(opened, complete)
    schemas = [(str(config.source), first_schema(indexes)) for config, indexes in zip(configs, opened)]
    kept_names = set() if test else _test_images(opened)
    is_kept = np.array([name in kept_names for name in whole.images.names], bool)
    is_twin = twins(whole, is_kept, group)
    is_in_kept_test = is_kept | is_twin

    pool = np.flatnonzero(~is_in_kept_test)
    if not len(pool):
        raise ConfigError(
            "Every image is in the test split, or has a twin there. Pass --test with a share to make a new one."
        )
    shares = {"train": 1 - val - test, "val": val, "test": test}
    assigned = assign(whole.take(pool), shares, seed, group, stratify)
    rows = {split: pool[chosen] for split, chosen in assigned.items()}
    lack = lack_of_objects(whole.take(rows["train"]), "train", crowds)
    if lack:
        raise ConfigError(
            f"`train` could not be trained on: {lack}. Pass --stratify to share the objects out."
        )
    if kept_names:
        rows["test"] = np.flatnonzero(is_in_kept_test)

    root = Path(os.path.abspath(Path(destination).expanduser()))
    names = whole.schema.names
    lacking = [[] if complete else unlabelled_in(schema, whole.schema) for _, schema in schemas]
    write_lists(root, configs, whole, rows, [[names[label] for label in ids] for ids in lacking])
    return SplitResult(
        sizes={split: len(chosen) for split, chosen in rows.items()},
        asked={split: shares[split] for split in assigned},
        twins=int(is_twin.sum()),
        notes=merging_notes(schemas, whole.schema, complete),
    )


def _open_alike(configs: list[Config], task: str | None, options: ReadOptions) -> list[dict[str, Index]]:
    """Return the splits of each source, all under one task."""
    opened = [open_splits(config, task, options) for config in configs]
    tasks = {index.schema.task for indexes in opened for index in indexes.values()}
    if len(tasks) == 1:
        return opened
    listed = ", ".join(sorted(tasks))
    if not tasks <= set(OBJECT_TASKS):
        raise ConfigError(f"The sources are for different tasks ({listed}). Split each by itself.")
    message = f"The sources are for different tasks ({listed}), so the result opens with their boxes alone."
    warnings.warn(message, DataWarning, stacklevel=3)
    with quietly():
        return [open_splits(config, "detect", options) for config in configs]


def _pooled(opened: list[dict[str, Index]], complete: bool) -> Index:
    """Return all splits of all sources as one index, in which each image appears once."""
    parts = [_for_its_task(index) for indexes in opened for index in indexes.values()]
    if len(opened) > 1:
        sizes = [sum(map(len, indexes.values())) for indexes in opened]
        refuse_rival_labels(merge_indexes(parts), np.repeat(np.arange(len(opened)), sizes))
    return join_repeats(merge_indexes(parts, complete))


def _for_its_task(index: Index) -> Index:
    """Return `index` without the masks that came with keypoints or corners. They stay in the source."""
    if index.schema.task not in ("pose", "obb"):
        return index
    objects = without_masks(index.objects.values)
    return index.replace(objects=index.objects.holding(objects))


def _test_images(opened: list[dict[str, Index]]) -> set[str]:
    """Return the images of the sources' test splits. A source that has no other split is there to be split."""
    names: set[str] = set()
    for indexes in opened:
        if "test" in indexes and len(indexes) > 1:
            names.update(indexes["test"].images.names)
    return names


def write_lists(
    root: Path, configs: list[Config], whole: Index, rows: SplitRows, unlabelled: list[list[str]]
) -> None:
    """Write into `root` the splits of `whole`, which pools the samples of `configs`.

    The lists are plain ones, which any YOLO tool reads, if those can say everything.
    Otherwise the YAML names the sources, and the lists select samples from them.

    Args:
        unlabelled: For each of `configs`, the classes of the others that its images may show.
    """
    refuse_among_labels(root)
    is_plain = len(configs) == 1 and _has_label_files(whole, rows) and _can_be_listed(configs[0], whole)
    keys: dict[str, Any] = {"task": whole.schema.task}
    for split in rows:
        keys[split] = f"{split}.txt"
    keys["nc"] = len(whole.schema.names)
    keys["names"] = list(whole.schema.names)
    keys |= channel_keys(whole.schema)
    own_yamls = {}
    if is_plain:
        keys |= _reading_keys(configs[0], whole)
    else:
        own_yamls = _own_yamls(configs)
        keys |= _selection_keys(root, configs, own_yamls, unlabelled)

    sources = []
    for config in configs:
        sources += with_its_sources(config)
    check_sources = source_check(root, sources)

    store = join_stores([config.store for config in configs])

    # The lists' paths start where the lists lie, so they can be read back only there.
    def check_placed() -> None:
        check_sources()
        for split, chosen in rows.items():
            _read_back(root, split, whole.take(chosen), store)

    with staged(root.resolve(), check_placed=check_placed) as stage:
        sink = Sink(stage, whole.schema)
        sink.save_yaml(keys)
        for config, name in own_yamls.items():
            sink.save(name, _yaml_text(config, (root / name).parent))
        images = np.array(whole.images.names, object)
        for split, chosen in rows.items():
            lines = _list_lines(root, images[chosen], is_plain)
            sink.save(f"{split}.txt", "".join(f"{line}\n" for line in lines))


def _list_lines(root: Path, images: Iterable[str], is_plain: bool) -> Iterable[str]:
    if not is_plain:
        return map(selection.format_line, _seen_from(root, images))
    # Other tools put `labels` for `images` in a joined path as it is, so `images/out/../train` would lead nowhere.
    if "images" in root.parts or "images" in root.resolve().parts:
        return map(with_slashes, images)
    return _seen_from(root, images)


def _read_back(root: Path, split: str, expected: Index, store: ByteStore) -> None:
    config = replace(config_in(root), listing=Listing(store))
    found = reopen(config, split, expected)
    with quietly():
        found = validate_labels(found, "raise", f"`{split}` of {root}")
        check_selection(expected, found)


def _has_label_files(whole: Index, rows: SplitRows) -> bool:
    """Whether each split but `test` has a label file. A plain list without one looks like a mistake."""
    has_file = whole.label_files.filled
    return all(has_file[chosen].any() for split, chosen in rows.items() if split != "test")


def _can_be_listed(config: Config, whole: Index) -> bool:
    """Whether any YOLO tool finds each image's labels from its path alone, and gives them these classes."""
    if "sources" in config.keys or not format_of(config).has_text_rows:
        return False
    if whole.schema.task not in OBJECT_TASKS or whole.has_unlabelled:
        return False
    for image, label_file in zip(whole.images.names, whole.label_files):
        if not image.isprintable() or "\\" in with_slashes(image) or not is_on_disk(image, config.store):
            return False
        if label_file and label_file != YOLO.expected(image):
            return False
    # We match the classes in a folder's own names file by name, and other tools go by number.
    names = whole.schema.names
    for path in names_files(config, YOLO):
        own_names = tuple(read_names(path, config.store))
        if set(own_names) <= set(names) and own_names != names[: len(own_names)]:
            return False
    return True


def _reading_keys(config: Config, whole: Index) -> dict[str, Any]:
    """Return the keys of the source that say how its images and text labels are read."""
    keys = skeleton_keys(whole.schema.skeleton) if whole.schema.skeleton else {}
    for key, kind in _READING_KEYS.items():
        if key in config.keys:
            keys[key] = config.get(key, kind)
    return keys


def _own_yamls(configs: list[Config]) -> dict[Config, str]:
    """Return the name of a YAML for each source that its path alone does not describe."""
    names = {}
    for number, config in enumerate(configs, 1):
        if "sources" not in config.keys and not opens_by_path_alone(config):
            names[config] = f"sources/{number}.yaml"
    return names


def _yaml_text(config: Config, folder: Path) -> str:
    """Return a YAML that describes `config` when it lies in `folder`."""
    (path,) = _seen_from(folder, [str(config.root)])
    keys = {**config.keys, "path": path, "format": format_name(config)}
    return yaml.safe_dump(keys, sort_keys=False, allow_unicode=True)


def _selection_keys(
    root: Path, configs: list[Config], own_yamls: dict[Config, str], unlabelled: list[list[str]]
) -> dict[str, Any]:
    """Return the keys that name the datasets in which the lists' samples are found."""
    keys: dict[str, Any] = {"version": selection.VERSION, "sources": []}
    for config, names in zip(configs, unlabelled):
        parts = _parts(config)
        if config in own_yamls:
            parts = [selection.Part(str(root / own_yamls[config]), filled_splits(config))]
        for part, path in zip(parts, _seen_from(root, [part.source for part in parts])):
            entry = {"source": path, "splits": part.splits, "unlabelled": part.unlabelled + names}
            keys["sources"].append({key: value for key, value in entry.items() if value})
        if (
            "sources" in config.keys
        ):  # the new YAML passes over this one, so it takes what the user added to it
            keys |= {key: config.keys[key] for key in ("ignore_classes", "unlabelled") if key in config.keys}
    return keys


def _parts(config: Config) -> list[selection.Part]:
    """Return the datasets that hold the samples of `config`, which may itself be the result of a split."""
    if "sources" not in config.keys:
        return [selection.Part(str(config.source), filled_splits(config))]
    return selection.parts_of(config)


def _seen_from(root: Path, paths: Iterable[str]) -> Iterator[str]:
    """Yield `paths` relative to `root`, so that they can move together, or absolute where they cannot."""

    @cache
    def from_root(folder: str) -> str:
        if folder == str(BUNDLED) or Path(folder).drive != root.drive:
            return folder
        relative = os.path.relpath(folder, root)
        # Past a link, `..` leads to one place as text and to another on the disk.
        if os.path.realpath(root / relative) != os.path.realpath(folder):
            return folder
        return f"./{relative}"  # Ultralytics starts only such lines at the list's folder

    for path in paths:
        folder, name = os.path.split(path)
        yield path if is_url(path) else with_slashes(os.path.join(from_root(folder), name))

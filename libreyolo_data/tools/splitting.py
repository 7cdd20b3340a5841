"""Writing new splits of a dataset as lists and a YAML. No image is copied."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..config import Config
from ..config.description import BUNDLED
from ..curate.classes import merge_indexes
from ..curate.repeats import join_repeats
from ..curate.split import assign, twins
from ..errors import ConfigError, DataWarning
from ..formats import format_name, prepare, selection
from ..formats.accounting.leftovers import lack_of_objects
from ..formats.common.names_files import names_files, read_names
from ..formats.common.skeleton import skeleton_keys
from ..formats.common.validation import OnError, validate_labels
from ..formats.common.writing import Sink
from ..io.paths import YOLO
from ..io.storage import staged
from ..structures.index import Index
from .destinations import refuse_among_labels, source_check, with_its_sources
from .read_back import check_selection, config_in, quietly, reopen
from .sources import OBJECT_TASKS, filled_splits, open_splits


@dataclass(frozen=True)
class Splits:
    """What `write_splits` did."""

    sizes: dict[str, int]  # images, by split
    asked: dict[str, float]  # the share of the pool that each split was to get; a kept test split has none
    twins: int  # images that joined the kept test split, since their group is in it


def write_splits(
    sources: Sequence[str | os.PathLike[str]],
    destination: str | os.PathLike[str],
    *,
    val: float = 0.2,
    test: float = 0.0,
    seed: int = 0,
    group: str = "variants",
    stratify: bool = False,
    task: str | None = None,
    on_error: OnError = "raise",
) -> Splits:
    """Pool the splits of `sources`, and share them out anew into a new or empty folder.

    An existing test split stays the test split, unless `test` asks for a new one.
    """
    configs = [prepare(source, None) for source in sources]
    opened = _open_alike(configs, task, on_error)
    parts = [index for indexes in opened for index in indexes.values()]
    whole = join_repeats(merge_indexes([_for_its_task(index) for index in parts]))
    kept = set[str]()
    for indexes in opened:
        if "test" in indexes and len(indexes) > 1 and not test:
            kept.update(indexes["test"].images.names)
    is_kept = np.array([name in kept for name in whole.images.names], bool)
    is_twin = twins(whole, is_kept, group)

    shares = {"train": 1 - val - test, "val": val, "test": test}
    pool = np.flatnonzero(~is_kept & ~is_twin)
    if not len(pool):
        raise ConfigError(
            "Every image is in the test split, or has a twin there. Pass --test with a share to make a new one."
        )
    assigned = assign(whole.take(pool), shares, seed, group, stratify)
    rows = {split: pool[chosen] for split, chosen in assigned.items()}
    if lack := lack_of_objects(whole.take(rows["train"]), "train"):
        raise ConfigError(
            f"`train` could not be trained on: {lack}. Pass --stratify to share the objects out."
        )
    if kept:
        rows["test"] = np.flatnonzero(is_kept | is_twin)
    _write(Path(os.path.abspath(Path(destination).expanduser())), configs, whole, rows)
    return Splits(
        sizes={split: len(chosen) for split, chosen in rows.items()},
        asked={split: shares[split] for split in assigned},
        twins=int(is_twin.sum()),
    )


def _open_alike(configs: list[Config], task: str | None, on_error: OnError) -> list[dict[str, Index]]:
    """Return the splits of each source, all under one task."""
    opened = [open_splits(config, task, on_error) for config in configs]
    tasks = {index.schema.task for indexes in opened for index in indexes.values()}
    if len(tasks) == 1:
        return opened
    listed = ", ".join(sorted(tasks))
    if not tasks <= set(OBJECT_TASKS):
        raise ConfigError(f"The sources are for different tasks ({listed}). Split each by itself.")
    message = f"The sources are for different tasks ({listed}), so the result opens with their boxes alone."
    warnings.warn(message, DataWarning, stacklevel=3)
    with quietly():
        return [open_splits(config, "detect", on_error) for config in configs]


def _for_its_task(index: Index) -> Index:
    """Return `index` without the masks that came with keypoints or corners. They stay in the source."""
    if index.schema.task not in ("pose", "obb"):
        return index
    objects = index.objects.values.replace(outlines=None, rles=None, mask_files=None, mask_values=None)
    return index.replace(objects=index.objects.holding(objects))


def _write(root: Path, configs: list[Config], whole: Index, rows: dict[str, NDArray[np.int64]]) -> None:
    refuse_among_labels(root)
    schema = whole.schema
    keys: dict[str, Any] = {"task": schema.task}
    keys |= {split: f"{split}.txt" for split in rows}
    keys |= {"nc": len(schema.names), "names": list(schema.names)}
    # A plain list in which no image has a label file would look like a mistake, and not open.
    has_label_files = all(
        whole.label_files.filled[own].any() for split, own in rows.items() if split != "test"
    )
    is_plain = len(configs) == 1 and has_label_files and _can_be_listed(configs[0], whole)
    if is_plain:
        keys |= _reading_keys(configs[0], whole)
    else:
        keys["version"] = selection.VERSION
        parts = [part for config in configs for part in _parts(config)]
        paths = _seen_from(root, (part.source for part in parts))
        keys["sources"] = [{"source": path, "splits": part.splits} for path, part in zip(paths, parts)]

    # Other tools put `labels` for `images` in a joined path as it is, so `images/out/../train` would lead nowhere.
    needs_full_paths = is_plain and "images" in (*root.parts, *root.resolve().parts)
    check_sources = source_check(root, [each for config in configs for each in with_its_sources(config)])

    # The lists' paths start where the lists lie, so they can be read back only there.
    def read_back() -> None:
        check_sources()
        for split, chosen in rows.items():
            index = whole.take(chosen)
            found = reopen(config_in(root), split, index)
            with quietly():
                check_selection(index, validate_labels(found, "raise", f"`{split}` of {root}"))

    with staged(root.resolve(), check_placed=read_back) as stage:
        sink = Sink(stage, schema)
        sink.save_yaml(keys)
        names = np.array(whole.images.names, object)
        for split, chosen in rows.items():
            listed = names[chosen] if needs_full_paths else _seen_from(root, names[chosen])
            lines = listed if is_plain else map(selection.format_line, listed)
            sink.save(f"{split}.txt", "".join(f"{line}\n" for line in lines))


def _can_be_listed(config: Config, whole: Index) -> bool:
    """Whether any YOLO tool finds each image's labels from its path alone, and gives them these classes."""
    if "sources" in config.keys or format_name(config) not in ("yolo", "darknet"):
        return False
    if whole.schema.task not in OBJECT_TASKS:
        return False
    for image, labels in zip(whole.images.names, whole.label_files):
        if not image.isprintable() or "\\" in image or labels not in ("", YOLO.expected(image)):
            return False
    # We match the classes in a folder's own names file by name, and other tools go by number.
    names = whole.schema.names
    orders = (tuple(read_names(path)) for path in names_files(config, YOLO))
    return not any(set(own) <= set(names) and own != names[: len(own)] for own in orders)


def _reading_keys(config: Config, whole: Index) -> dict[str, Any]:
    """Return the keys of the source that say how its images and text labels are read."""
    keys = skeleton_keys(whole.schema.skeleton) if whole.schema.skeleton else {}
    kinds = {"format": str, "kpt_shape": list[int], "pixel_range": list[float], "channels": int}
    return keys | {key: config.get(key, kind) for key, kind in kinds.items() if key in config.keys}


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
        yield os.path.join(from_root(folder), name)

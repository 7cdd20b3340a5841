"""Writing a corrected copy of a dataset."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from ..config import Config
from ..config.yaml_file import KEYS_OF_MAPS
from ..converting import class_folders, map_folders
from ..converting.convert import (
    WRITERS,
    Writer,
    first_schema,
    warn_of_images_in_path,
    with_annotation_ids,
    write_and_read_back,
)
from ..converting.destination import (
    may_be_read_with,
    refuse_inside_dataset,
    refuse_unless_free,
    refuse_url,
    source_check,
)
from ..converting.encoding import LinkingSink
from ..converting.items import WrittenImage
from ..converting.losses import DESCRIPTIONS, count_losses, without
from ..converting.read_back import config_in, quietly
from ..converting.sources import (
    Exif,
    OpenSource,
    ReadOptions,
    filled_splits,
    has_keypoints,
    has_masks,
    is_described,
    open_described,
)
from ..doctor.context import Split
from ..errors import ConfigError, DataError, LossError, Problem, list_problems
from ..formats import Source, choose_task, format_name, prepare
from ..formats.accounting.leftovers import lack_of_objects
from ..formats.describing import StorageOptions
from ..formats.labels.validation import OnError
from ..formats.records.measuring import measured
from ..formats.tasks import OBJECT_TASKS
from ..formats.writing import Sink
from ..io.file_names import may_be_image
from ..io.option_names import checks_options
from ..io.storage import staged
from ..structures.index import Index
from .change_log import LOG_NAME, Cleaning, about
from .classes import Renaming, renamed_classes, with_classes
from .examining import held_back_images, only, record_near_repeats, scan_of, scanned, without_faulty
from .fixes import read_fixes, with_fixes
from .omissions import (
    record_cut_polygons,
    record_rectangles,
    record_unlisted_images,
    record_unread_fields,
    with_outsiders_refused,
)
from .repeats import images_to_keep, record_twins_of_held_back, without_repeated_rows

_TASKS = (*OBJECT_TASKS, "classify", *map_folders.FOLDERS)


@checks_options()
def clean(
    source: Source,
    destination: str | os.PathLike[str],
    *,
    task: str | None = None,
    keep: Sequence[int | str] | None = None,
    drop: Sequence[int | str] = (),
    rename: Renaming | None = None,
    fixes: str | os.PathLike[str] | None = None,
    copy: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    on_error: OnError = "skip",
    format: str | None = None,
    crowds: bool = False,
    exif: Exif = "upright",
    allow_download_scripts: bool = False,
    storage_options: StorageOptions = None,
) -> Cleaning:
    """Write a corrected copy of `source` into the new or empty folder `destination`, and list every change.

    Unreadable images, repeated rows and images, and train's twins of val and test images are left out. What needs
    a person's judgement is listed. An image whose labels cannot be read is held back whole.

    Args:
        source: What `load` takes, with the labels of any task but panoptic. It is never changed.
        task: By default the one that carries the most of the source's labels.
        keep, drop, rename: Classes, by name or id, as for `dataset.remap`.
        fixes: The file that a review page saved. The fixes that were accepted there are made.
        copy: Copy the images. By default they are hard links to the source's, where the disk allows.
        overwrite: Replace all that `destination` holds.
        on_error: `raise` stops at malformed labels and unreadable splits, where `skip` holds them back.
        format, crowds, exif, allow_download_scripts, storage_options: As for `load`.
    """
    refuse_url(destination)
    refuse_if_open(source, "clean")
    config = prepare(source, None, allow_download_scripts, format, storage_options)
    root = Path(destination).expanduser().resolve()
    ledger = Cleaning(yaml=root / "data.yaml", log=root / LOG_NAME, folders=[config.root])
    opened = open_for_mending(config, task, ReadOptions(on_error, crowds, exif), ledger)
    refuse_unless_free(root, overwrite, opened)
    refuse_inside_dataset(root, opened)

    record_omissions(config, opened.indexes, task is not None, ledger)
    indexes = opened.indexes
    document = None if fixes is None else read_fixes(fixes)
    is_of_own_classes = document is not None and _is_of(document.names, first_schema(indexes).names, rename)
    if document is not None and is_of_own_classes:
        indexes = with_fixes(indexes, document, ledger)
    indexes = with_classes(indexes, keep, drop, rename or {}, ledger)
    if document is not None and not is_of_own_classes:  # they were renamed for the review
        indexes = with_fixes(indexes, document, ledger)
    indexes = {name: map_folders.with_usual_ignore(index) for name, index in indexes.items()}
    splits = _mended(indexes, opened.origins[0], progress, crowds, ledger)
    record_near_repeats(splits, opened.origins[0], ledger)
    indexes = {name: split.index for name, split in splits.items()}
    held_back = {name: held_back_images(index) for name, index in opened.indexes.items()}
    digests = {name: scan_of(split).digests for name, split in splits.items()}
    record_twins_of_held_back(held_back, indexes, digests, config.store, ledger)
    write_version(indexes, opened, root, overwrite, copy, ledger)
    return ledger


def _is_of(reviewed: list[str], names: tuple[str, ...], rename: Renaming | None) -> bool:
    """Whether the classes of a review are the source's own `names`, and not those after `rename`."""
    if tuple(reviewed) == names or not rename:
        return True
    return not set(reviewed) <= set(renamed_classes(names, rename))


def refuse_if_open(source: Source, command: str) -> None:
    """Raise if `source` is a dataset, and not something to open."""
    if not is_described(source):
        raise ConfigError(
            f"`{command}` takes the path of a dataset's YAML, folder or archive, and got a {type(source).__name__}. "
            f"Pass what you gave to `load`, or save open datasets with `convert` and {command} the result."
        )


def record_omissions(config: Config, indexes: dict[str, Index], states_task: bool, ledger: Cleaning) -> None:
    """Record what a source holds that its splits, as they were opened, do not."""
    # A task that nobody states is chosen so that it carries every shape.
    if states_task or "task" in config.keys:
        _record_other_shapes(config, indexes, ledger)
    record_unlisted_images(config, indexes, ledger)
    record_unread_fields(config, indexes, ledger)


def write_version(
    indexes: dict[str, Index], opened: OpenSource, root: Path, overwrite: bool, copy: bool, ledger: Cleaning
) -> None:
    """Write the splits and the log into `root`, in the format of the first source if that holds every label."""
    own_format = format_name(opened.configs[0])
    writer = _choose_writer(indexes, own_format, opened.origins[0], ledger)
    indexes = {
        name: without(index, writer.CANNOT_HOLD) if writer.CANNOT_HOLD else index
        for name, index in indexes.items()
    }
    ledger.images = {name: len(index) for name, index in indexes.items()}
    at_risk = [config for config in opened.configs if may_be_read_with(root, config)]
    with staged(root, overwrite, source_check(root, at_risk)) as stage:
        sink = (Sink if copy else LinkingSink)(stage, first_schema(indexes), ledger.images)
        images = write_and_read_back(writer, sink, indexes)
        ledger.linked = len(sink.links) if isinstance(sink, LinkingSink) else 0
        for name, index in indexes.items():
            _record_written(index, images[name], ledger)
            if index.schema.kind.has_boxes:
                _record_new_backgrounds(index, ledger)
            record_rectangles(index, ledger)
            if ledger.format == "yolo":
                record_cut_polygons(index, ledger)
            if own_format == ledger.format == "coco":
                _record_new_ids(index, ledger)
        if ledger.format == "maps":
            _note_applied_keys(opened.configs[0], stage)
        sink.save(LOG_NAME, f"{ledger}\n")
    if ledger.format == "yolo":
        warn_of_images_in_path(root)


def _note_applied_keys(source: Config, root: Path) -> None:
    """Add to the YAML in `root` how the source's targets were read, since `update` may get more that are like them."""
    written = config_in(root).keys
    applied = {
        key: source.keys[key]
        for key in KEYS_OF_MAPS
        if source.keys.get(key, written.get(key)) != written.get(key)
    }
    if applied := source.keys.get("mapped_with", applied):
        with (root / "data.yaml").open("a", encoding="utf-8") as file:
            yaml.safe_dump({"mapped_with": applied}, file)


def open_for_mending(config: Config, task: str | None, options: ReadOptions, ledger: Cleaning) -> OpenSource:
    """Open the splits, without the images whose labels are malformed. Their problems are kept."""
    with quietly():  # all that it would warn of is listed
        try:
            opened = open_described(config, task, options)
        except DataError:
            if options.on_error == "raise":
                raise
            opened = open_described(config, task, options, _readable_splits(config, task, options, ledger))
        indexes = {split: measured(index) for split, index in opened.indexes.items()}
        indexes = {split: with_outsiders_refused(config, split, index) for split, index in indexes.items()}
    task = first_schema(indexes).task
    if task not in _TASKS:
        raise ConfigError(
            f"Only {', '.join(_TASKS)} data can be cleaned, and this is {task}. "
            "Leave the images that the doctor lists out with `dataset.filter`, or remove them from the source."
        )
    return replace(opened, indexes=indexes)


def _readable_splits(config: Config, task: str | None, options: ReadOptions, ledger: Cleaning) -> list[str]:
    """Return the splits that open, and record the others. Only a newer source may lack its first."""
    splits = filled_splits(config)
    task = task or choose_task(config, splits, "likeliest")
    errors = {}
    for split in splits:
        try:
            options.open(config, task, split)
        except DataError as error:
            if split == splits[0] and not config.may_lack_objects:
                raise
            errors[split] = error
    if len(errors) == len(splits):
        raise errors[splits[0]]
    source = str(config.source)
    for split, failure in errors.items():
        cause = f"`{split}` is left out. {str(failure).removeprefix(f'{source}: ')}"
        ledger.add("unread_split", [Problem(source, None, cause)])
    return [split for split in splits if split not in errors]


def _record_other_shapes(config: Config, indexes: dict[str, Index], ledger: Cleaning) -> None:
    """Record the masks and keypoints that the source has, and the stated task does not read."""
    schema = first_schema(indexes)
    if not schema.kind.has_boxes:
        return
    unread = []
    if schema.task != "segment" and has_masks(config, indexes):
        unread.append("masks")
    if schema.task != "pose" and has_keypoints(config, list(indexes)):
        unread.append("keypoints")
    for shapes in unread:
        cause = f"its {shapes} are not in the result, since the task is given as {schema.task}"
        ledger.add("layout", [Problem(str(config.source), None, cause)])


def _mended(
    indexes: dict[str, Index], source: str, progress: bool, crowds: bool, ledger: Cleaning
) -> dict[str, Split]:
    """Return the splits without what is faulty or repeated. One that has nothing left is left out."""
    splits = {}
    for name, split in scanned(indexes, progress).items():
        sound = without_faulty(split, ledger)
        splits[name] = Split(name, without_repeated_rows(sound.index, ledger), sound.scan)
    ledger.forget_repeats()  # splits that name the same files have the same faults
    is_kept = images_to_keep(
        {name: split.index for name, split in splits.items()},
        {name: scan_of(split).digests for name, split in splits.items()},
        ledger,
    )
    splits = {name: only(split, is_kept[name]) for name, split in splits.items()}
    _check_usable(splits, crowds, ledger)
    emptied = [name for name, split in splits.items() if not len(split.index)]
    cause = "has no image of its own, and is left out. `libreyolo-data split` makes a new one from the result"
    ledger.add("layout", [Problem(source, None, f"`{name}` {cause}") for name in emptied])
    return {name: split for name, split in splits.items() if name not in emptied}


def _check_usable(splits: dict[str, Split], crowds: bool, ledger: Cleaning) -> None:
    """Raise if the result would have nothing to train on."""
    main = splits.get("train") or next(iter(splits.values()))
    lack = lack_of_objects(main.index, main.name, crowds) if len(main.index) else "it has no image left"
    if lack is None:
        return
    message = f"Nothing was written, since `{main.name}` could not be used once it is cleaned: {lack}."
    raise ConfigError(f"{message}\n{list_problems([*ledger.changes, *ledger.left], 5)}")


def _choose_writer(indexes: dict[str, Index], own_format: str, source: str, ledger: Cleaning) -> Writer:
    """Return the writer of the source's format, or else of one that holds every label, and record the choice."""
    schema = first_schema(indexes)
    if schema.kind.is_whole_image:
        ledger.format = "folders"
        return class_folders
    if schema.maps:
        ledger.format = "maps"
        cause = f"its targets are written as they were read, in `{map_folders.FOLDERS[schema.task].targets}`"
        ledger.add("layout", [Problem(source, None, cause)])
        return map_folders
    candidates = [name for name in dict.fromkeys([own_format, "yolo", "coco"]) if name in WRITERS]
    refusals = []
    for name in candidates:
        writer = WRITERS[name]
        lost = count_losses(indexes.values(), writer.CANNOT_HOLD)
        kinds = [DESCRIPTIONS[kind].partition(" (")[0] for kind in lost]
        if schema.channels not in (1, 3) and not writer.IMAGES.holds_bands:
            kinds.append(f"images of {schema.channels} bands")
        if kinds:
            refusals.append(f"{name} cannot hold its {', '.join(kinds)}")
            continue
        ledger.format = name
        if name != own_format:
            ledger.add("layout", [Problem(source, None, "; ".join([f"written as {name}", *refusals]))])
        return writer
    raise LossError(
        f"No format holds all the labels of {source}: {'; '.join(refusals)}. Give each class a name of its own."
    )


def _record_written(index: Index, images: list[WrittenImage], ledger: Cleaning) -> None:
    for name, image in zip(index.images.names, images):
        if image.is_reencoded:
            ledger.add("reencoded", [about(name, "written upright, with 8 bits, in a common encoding")])
        had_file_name = may_be_image(name)  # an image inside a record has none
        if had_file_name and image.name != os.path.basename(name):
            ledger.add("new_name", [about(name, f"is now {image.name}")])


def _record_new_backgrounds(index: Index, ledger: Cleaning) -> None:
    rows = np.flatnonzero(~index.label_files.filled & (index.objects.counts == 0))
    ledger.add("background", [about(index.images.name(row), "has no labels") for row in rows.tolist()])


def _record_new_ids(index: Index, ledger: Cleaning) -> None:
    ids = index.objects.values.ids
    if ids is not None:
        rows = np.flatnonzero(with_annotation_ids(index).objects.values.ids != ids)
        ledger.add("new_id", index.object_problems(rows, "", "its id was missing, 0 or not its own"))

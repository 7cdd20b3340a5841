"""Writing the next version of a dataset, with new images and corrected labels."""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...config import numbered_names
from ...converting.convert import WRITERS, first_schema, with_annotation_ids
from ...converting.destination import refuse_inside_dataset, refuse_unless_free, refuse_url
from ...converting.items import export_items
from ...converting.map_folders import with_usual_ignore
from ...converting.sources import Exif, OpenSource, ReadOptions
from ...doctor import DoctorConfig
from ...doctor.context import Split
from ...doctor.look_alikes import Looks, look_alikes
from ...errors import ConfigError, DataError, LabelError, Problem, list_problems
from ...formats import Source, prepare
from ...formats.describing import StorageOptions
from ...formats.labels.validation import OnError
from ...formats.unlabelled import with_classes_ignored
from ...index_ops.classes import matching_ids, relabel
from ...index_ops.groups import Group, Groups, groups_of, twins
from ...index_ops.hashes import ImageHashes, dhash
from ...index_ops.merging import merge_indexes, merged_classes, spelling_notes, unlabelled_notes
from ...index_ops.repeats import file_digests
from ...index_ops.split import LONG_RUN, balanced, draws_of
from ...io.file_names import original_stem
from ...io.locations import folder_of
from ...io.option_names import checks_options
from ...reading.scanning import in_threads
from ...structures.columns import concat
from ...structures.index import Index, Schema
from ..change_log import LOG_NAME, NEW, Update, about
from ..classes import Renaming, renamed_in_each
from ..clean import open_for_mending, record_omissions, refuse_if_open, write_version
from ..examining import only, scan_of, scanned, without_faulty
from ..repeats import images_to_keep, without_repeated_rows
from .corrections import corrected
from .newer_sources import open_newer

_FAULTS = ("unreadable", "held_back", "unread_split")

_UNPLACED = -1


class _Pool(NamedTuple):
    """The images of all splits so far."""

    samples: Index
    digests: list[bytes]  # of each file; empty if it cannot be read
    homes: list[str]  # the split of each, or `NEW`


@checks_options()
def update(
    source: Source,
    *new: Source,
    destination: str | os.PathLike[str] | None = None,
    task: str | None = None,
    rename: Renaming | None = None,
    complete: bool = False,
    group: Group = "frames",
    seed: int = 0,
    copy: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    on_error: OnError = "raise",
    format: str | None = None,
    crowds: bool = False,
    exif: Exif = "upright",
    allow_download_scripts: bool = False,
    storage_options: StorageOptions = None,
) -> Update:
    """Write the next version of `source`, with the images and labels of each `new` source in turn.

    Every image keeps its split, and every class its id. An image that is there already gets the newer labels.

    Args:
        source, new: What `load` takes. A new source may also be an export of labels alone. None is changed.
        destination: A new or empty folder. Without it nothing is written, and the result says what would change.
        rename: New names for classes of any of the sources, given before they are matched.
        complete: The classes that a source lacks are absent from its images, and not unlabelled.
        group, seed: As for `split`. They place the new images.
        on_error: `skip` holds back the images that cannot be read or have malformed labels.
        format: That of the new sources.
        task, copy, overwrite, crowds, exif, allow_download_scripts, storage_options: As for `clean`.
    """
    if not new:
        raise TypeError('update takes a dataset and what is new, as in update("data.yaml", "week2").')
    for each in (source, *new):
        refuse_if_open(each, "update")
    config = prepare(source, None, allow_download_scripts, None, storage_options)
    options = ReadOptions(on_error, crowds, exif)
    ledger = Update()
    sources = [open_for_mending(config, task, options, ledger)]
    record_omissions(config, sources[0].indexes, task is not None, ledger)
    for each in new:
        sources.append(
            open_newer(each, sources, options, format, allow_download_scripts, storage_options, ledger)
        )
    ledger.folders = [_folder_above(each) for each in sources]
    everything = _as_one(sources)
    if destination is not None:
        refuse_url(destination)
        root = Path(destination).expanduser().resolve()
        refuse_unless_free(root, overwrite, everything)
        refuse_inside_dataset(root, everything)

    renamed = _with_matching_classes(sources, rename or {}, ledger)
    old, *newer = _pools(renamed, complete)
    pool = _Pool(old.samples, file_digests(old.samples), old.homes)
    titled = [(each.origins[0], first_schema(indexes)) for each, indexes in zip(sources, renamed)]
    with_images = titled[:1]
    for later, (title, schema) in zip(newer, titled[1:]):
        known = len(pool.samples)
        pool = _updated(pool, later, title, ledger)
        with_images += [(title, schema)] * (len(pool.samples) > known)
    ledger.notes += spelling_notes(titled, old.samples.schema)
    if not complete:
        ledger.notes += [
            note.replace(" to `merge`", "") for note in unlabelled_notes(with_images, old.samples.schema)
        ]
    if group == "folder":
        ledger.notes.append(
            "A written version has one folder for each split, so later images cannot join these by folder."
        )
    splits = _examined(pool, on_error, progress, ledger)
    indexes = _with_new_images(splits, group, seed, ledger)
    ledger.images = {name: len(index) for name, index in indexes.items()}
    if destination is not None:
        ledger.yaml = root / "data.yaml"
        ledger.log = root / LOG_NAME
        write_version(indexes, everything, root, overwrite, copy, ledger)
    return ledger


def _folder_above(source: OpenSource) -> str:
    """Return where a source's paths start on the screen, so that they show its name."""
    return folder_of(source.configs[0].root if source.configs else source.origins[0])


def _as_one(sources: list[OpenSource]) -> OpenSource:
    """Return all that the sources use, which a destination must not touch."""
    indexes = [index for source in sources for index in source.indexes.values()]
    return OpenSource(
        {str(number): index for number, index in enumerate(indexes)},
        [config for source in sources for config in source.configs],
        [origin for source in sources for origin in source.origins],
    )


def _with_matching_classes(
    sources: list[OpenSource], rename: Renaming, ledger: Update
) -> list[dict[str, Index]]:
    """Return the splits of each source, with its classes named and renamed, and record those that are new."""
    own_names = first_schema(sources[0].indexes).names
    old, *newer = renamed_in_each([_named(source, own_names, ledger) for source in sources], rename, ledger)
    schema = first_schema(old)
    names = merged_classes([first_schema(indexes) for indexes in (old, *newer)]).names
    for label in range(len(schema.names), len(names)):
        ledger.add("class", [Problem(f"class {label}, {names[label]}", None, "is new")])
    return [old, *({split: _ignoring_as(schema, index) for split, index in own.items()} for own in newer)]


def _ignoring_as(schema: Schema, index: Index) -> Index:
    """Return `index` with regions for the objects of the classes that a dataset with this schema ignores."""
    ids = matching_ids(index.schema.names, schema.names)
    ignored = [own for own, at in enumerate(ids) if at is not None and schema.names[at] in schema.unused]
    return with_classes_ignored(index, ignored) if ignored else index


def _pools(sources: list[dict[str, Index]], complete: bool) -> list[_Pool]:
    """Return the samples of each source, with the dataset's classes first and then those that are new."""
    whole = merge_indexes([index for indexes in sources for index in indexes.values()], complete)
    whole = with_usual_ignore(whole.replace(coco=None, problems=()))
    pools: list[_Pool] = []
    start = 0
    for indexes in sources:
        has_splits = not pools or len(indexes) > 1
        homes = [name if has_splits else NEW for name, index in indexes.items() for _ in range(len(index))]
        samples = whole.take(start + np.arange(len(homes)))
        problems = [problem for index in indexes.values() for problem in index.problems]
        pools.append(_Pool(samples.replace(problems=tuple(problems)), [], homes))
        start += len(homes)
    return pools


def _named(source: OpenSource, names: tuple[str, ...], ledger: Update) -> dict[str, Index]:
    """Return the splits of a source. If its classes have only numbers, those are the ids of `names`."""
    own = first_schema(source.indexes).names
    if own == names or own != numbered_names(len(own)) or not own:
        return source.indexes
    if len(own) > len(names):
        raise ConfigError(
            f"{source.origins[0]} has no class names, and has the id {len(own) - 1}, which the dataset lacks. "
            "Put a classes.txt with its names beside its labels."
        )
    if names != numbered_names(len(names)):
        ledger.notes.append(
            f"{source.origins[0]} has no class names, so its ids are taken to be the dataset's."
        )
    return {split: relabel(index, np.arange(len(own)), names) for split, index in source.indexes.items()}


def _as_known(newer: Index, digests: list[bytes], pool: _Pool) -> list[bytes]:
    """Return `digests`, with the pool's own for an image of which one side has the copy that writing makes of it."""
    known = set(pool.digests)
    strangers = [row for row, digest in enumerate(digests) if digest not in known]
    stems = {original_stem(newer.images.name(row)) for row in strangers}
    given = set(digests)
    names = enumerate(pool.samples.images.names)
    namesakes = [
        row for row, name in names if pool.digests[row] not in given and original_stem(name) in stems
    ]
    known_as = dict(zip(_written_digests(pool.samples, namesakes), map(pool.digests.__getitem__, namesakes)))
    known_as |= {digest: digest for digest in known}
    known_as.pop(b"", None)
    result = list(digests)
    for row, written in zip(strangers, _written_digests(newer, strangers)):
        result[row] = known_as.get(written, digests[row])
    return result


def _written_digests(index: Index, rows: list[int]) -> list[bytes]:
    """Return the digests of some images as they are written, which for a turned photo is upright."""

    def digest(row: int) -> bytes:
        try:
            (item,) = export_items(index.take(np.array([row])), WRITERS["yolo"].IMAGES, set(), [])
        except DataError:  # reported when the images are examined
            return b""
        return hashlib.sha1(item.data).digest()

    return in_threads(digest, rows)


def _updated(pool: _Pool, newer: _Pool, title: str, ledger: Update) -> _Pool:
    """Return `pool` with the labels of the images that `newer` has too, and with its other images."""
    known = len(pool.samples)
    digests = _as_known(newer.samples, file_digests(newer.samples), pool)
    absent = len(set(pool.digests).difference(digests))
    if absent and NEW not in newer.homes:  # a source with splits may be meant as a whole version
        ledger.notes.append(f"{title} lacks {absent:,} of the dataset's images, which stay.")
    objects = newer.samples.objects
    added = newer.samples.replace(objects=objects.holding(objects.values.replace(ids=None)), ids=None)
    both = concat([pool.samples, added])
    samples = corrected(both, known, pool.digests + digests, pool.homes + newer.homes, ledger)

    present = set(pool.digests) - {b""}
    fresh = np.flatnonzero([digest not in present for digest in digests])
    samples = concat([samples, added.take(fresh)])
    return _Pool(
        samples.replace(problems=pool.samples.problems + newer.samples.problems),
        pool.digests + [digests[row] for row in fresh],
        pool.homes + [NEW] * len(fresh),
    )


def _examined(pool: _Pool, on_error: OnError, progress: bool, ledger: Update) -> dict[str, Split]:
    """Decode every image, and return the splits and the new images, without what is faulty."""
    homes = np.array(pool.homes)
    samples = pool.samples.replace(problems=())
    indexes = {name: samples.take(homes == name) for name in dict.fromkeys([*pool.homes, NEW])}
    splits = {}
    for name, split in scanned(indexes, progress).items():
        with_problems = Split(name, split.index.replace(problems=pool.samples.problems), split.scan)
        splits[name] = without_faulty(with_problems, ledger)
    ledger.forget_repeats()
    faults = [entry for entry in (*ledger.changes, *ledger.left) if entry.kind in _FAULTS]
    if faults and on_error == "raise":
        raise LabelError(
            f"Nothing was written, since some images or splits cannot be used ({len(faults):,} in all):\n"
            f'{list_problems(faults)}\nCorrect them, or pass on_error="skip" to leave them out.'
        )
    new = splits[NEW]
    new = Split(NEW, without_repeated_rows(new.index, ledger), new.scan)
    splits[NEW] = only(new, images_to_keep({NEW: new.index}, {NEW: scan_of(new).digests}, ledger)[NEW])
    return splits


def _with_new_images(
    splits: Mapping[str, Split], group: Group, seed: int, ledger: Update
) -> dict[str, Index]:
    """Return each split with the new images that join it, after its own."""
    new = splits[NEW]
    old = {name: split for name, split in splits.items() if name != NEW and len(split.index)}
    if not old:
        raise ConfigError(
            f"No image of the dataset can be used:\n{list_problems(ledger.changes + ledger.left, 5)}"
        )
    disjoint = ("train" if "train" in old else "trainval", "val", "test")
    takers = [old[name] for name in disjoint if name in old] or list(old.values())
    homes = np.array([], str)
    if len(new.index):
        homes = np.array([split.name for split in takers])[splits_to_join(takers, new, group, seed, ledger)]
    _record_new_images(new.index, homes.tolist(), ledger)

    indexes = {}
    for name, split in old.items():
        joins = np.isin(homes, ["train", "val", name] if name == "trainval" else [name])
        index = concat([split.index, new.index.take(joins)])
        indexes[name] = with_annotation_ids(_with_image_ids(index, len(split.index)))
    return indexes


def _with_image_ids(index: Index, known: int) -> Index:
    """Return `index` with ids for all but its first `known` images, if those have some."""
    if index.ids is None:
        return index
    fresh = index.ids.max() + 1 + np.arange(len(index) - known)
    return index.replace(ids=np.concatenate([index.ids[:known], fresh]))


def _record_new_images(index: Index, homes: list[str], ledger: Update) -> None:
    schema = index.schema
    for row, (image, home) in enumerate(zip(index.images.names, homes)):
        labels = index.objects.values.labels[index.objects.offsets[row] : index.objects.offsets[row + 1]]
        counts = Counter(schema.names[label] for label in labels.tolist() if schema.kind.has_labels)
        for name, count in counts.items():
            ledger.labels[home, name, "added"] += count
        listed = ", ".join(f"{count} {name}" for name, count in counts.items())
        ledger.add("new_image", [about(image, f"joins {home}, with {listed}" if counts else f"joins {home}")])
        ledger.new_images[home] += 1


def splits_to_join(old: list[Split], new: Split, group: Group, seed: int, ledger: Update) -> NDArray[np.intp]:
    """Return, for each new image, the position among `old` of the split that it joins."""
    whole = concat([split.index for split in (*old, new)])
    hashes = ImageHashes(whole, np.concatenate([dhash(scan_of(split).thumbnails) for split in (*old, new)]))
    sizes = [len(split.index) for split in old]
    known = sum(sizes)
    homes = np.repeat([*range(len(old)), _UNPLACED], [*sizes, len(new.index)])

    groups = groups_of(whole, group, hashes)
    homes[known:] = _splits_of_look_alikes(old, new, groups.lengths[known:] > 1, ledger)
    for number in range(len(old)):
        is_old_member = (homes == number) & (np.arange(len(whole)) < known)
        homes[twins(whole, is_old_member, group, hashes) & (homes == _UNPLACED)] = number
    _follow_new_members(groups, homes, known)

    rest = np.flatnonzero(homes == _UNPLACED)
    if len(rest):
        # A test split that has no labels is for predictions, and labelled images would be lost in it.
        weights = np.array(sizes) * [
            split.name != "test" or split.index.label_files.filled.any() for split in old
        ]
        counts = np.bincount(homes[homes != _UNPLACED], minlength=len(old)) * (weights > 0)
        lacking = (weights / weights.sum() * (counts.sum() + len(rest)) - counts).clip(0)
        # Rounding by lot gives val its share even of images that come one at a time.
        lot = draws_of(seed, [groups.keys[rest[0]]])[0]
        lacking = np.diff(np.floor(lacking.cumsum() / lacking.sum() * len(rest) + lot), prepend=0)
        takers = np.flatnonzero(lacking)
        homes[rest] = takers[balanced(groups.take(rest), (lacking[takers] / lacking.sum()).tolist(), seed)]
    _, first_copies, copy_of = np.unique(scan_of(new).digests, return_index=True, return_inverse=True)
    return homes[known:][first_copies[copy_of]]


def _splits_of_look_alikes(
    old: list[Split], new: Split, is_frame: NDArray[np.bool_], ledger: Update
) -> NDArray[np.intp]:
    """Return the split in which each new image has a look-alike, such as a copy that a tool encoded again."""
    homes = np.full(len(new.index), _UNPLACED)
    looks = Looks(new.index, scan_of(new))
    limits = (DoctorConfig.near_duplicate_distance, DoctorConfig.near_duplicate_difference)
    for number, split in enumerate(old):
        for old_row, row in look_alikes(Looks(split.index, scan_of(split)), looks, *limits):
            if homes[row] == _UNPLACED and not is_frame[row]:  # a frame follows its neighbours
                homes[row] = number
                cause = f"looks like {split.index.images.name(old_row)}, so both are in {split.name}"
                ledger.add("look_alike", [about(new.index.images.name(row), cause)])
    return homes


def _follow_new_members(groups: Groups, homes: NDArray[np.intp], known: int) -> None:
    """Give each image that has no split that of its nearest placed frame, or of a new image in its group."""
    rows_of: dict[str, list[int]] = {}
    for row, key in enumerate(groups.keys):
        if (
            row >= known or groups.lengths[row] > 1
        ):  # `twins` has judged the old images that only share a name
            rows_of.setdefault(key, []).append(row)
    for members in rows_of.values():
        placed = sorted((row for row in members if homes[row] != _UNPLACED), key=groups.steps.__getitem__)
        if not placed:
            continue
        rows = np.array([row for row in members if homes[row] == _UNPLACED], np.intp)
        steps = groups.steps[placed]
        nearest = np.searchsorted((steps[:-1] + steps[1:]) / 2, groups.steps[rows])
        is_near = np.abs(steps[nearest] - groups.steps[rows]) < LONG_RUN
        homes[rows[is_near]] = homes[placed][nearest[is_near]]

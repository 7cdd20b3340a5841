"""Roboflow's export for semantic: `<stem>_mask.png` beside each image, and `_classes.csv` to name the values."""

from collections.abc import Iterator

import numpy as np

from ...config import Config, split_images, splits_by_name
from ...errors import ConfigError, DatasetNotFoundError, Problem
from ...io.file_names import stem_of
from ...io.listing import Listing
from ...io.locations import Location
from ...samples.map_codecs import ClassCodec
from ...structures import maps
from ...structures.columns import Strings
from ...structures.index import Files, Index, Schema, no_objects
from ..common.class_masks import class_codec, codec_of_values, declares_values
from ..common.label_files import other_splits
from ..common.number_rows import number_or_nan
from .tables import peek_table, read_table

TASKS = ("semantic",)
_LEGEND = "_classes.csv"
_COLUMNS = {"pixelvalue", "class"}
_MASK_ENDING = "_mask.png"


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a `_classes.csv` of pixel values, its folder, or a folder of such splits."""
    is_folder = listing.store.is_folder(path)
    if not is_folder and path.name.lower() != _LEGEND:
        return None
    root = path if is_folder else path.parent
    splits = splits_by_name(listing.folders(root))
    if any(_legend_in(root / name, listing.forgiving()) for names in splits.values() for name in names):
        return Config(path, root, {"format": "roboflow_masks", **splits}, listing)
    if _legend_in(root, listing):
        return Config(path, root, {"format": "roboflow_masks", "train": ["."]}, listing, any_split=True)
    return None


def _legend_in(folder: Location, listing: Listing) -> str | None:
    for name in (_LEGEND, _LEGEND.upper(), "_Classes.csv", "_classes.CSV"):
        path = str(folder / name)
        if name in listing.files(folder) and set(peek_table(path, listing.store).keys) >= _COLUMNS:
            return path
    return None


def tasks(config: Config, split: str) -> list[str]:
    """Return the tasks that the split's labels fit."""
    return list(TASKS)


def read(config: Config, split: str, task: str) -> Index:
    """Read one split."""
    images, masks, problems = _pair(config, split)
    names, codec = _classes(config, split, masks)
    return Index(
        Files.at(images, config.store),
        no_objects(len(images)),
        Strings(masks),
        Schema(task, names, maps=(maps.MapKind(fill=codec.ignore),)),
        tuple(problems),
        maps=Files.at(masks, config.store),
        codecs=np.full(len(images), codec),
    )


def _pair(config: Config, split: str) -> tuple[list[str], list[str], list[Problem]]:
    """Return the split's images, each one's mask or "", and what pairs with nothing."""
    files, problems = split_images(config, split)
    unused = {path.lower(): path for path in files if path.lower().endswith(_MASK_ENDING)}
    by_name = dict(unused)
    images = []
    masks = []
    for path in files:
        expected = path.rpartition(".")[0] + _MASK_ENDING
        mask = by_name.get(expected.lower()) or (
            expected if path.lower() not in by_name and config.listing.exists(expected) else ""
        )
        if not mask and path.lower() in by_name:
            continue  # it is a mask itself
        if not mask:
            problems.append(
                Problem(path, None, f"has no mask; looked for {expected}", "targets.missing", True, path)
            )
        unused.pop(path.lower(), None)
        unused.pop(mask.lower(), None)
        images.append(path)
        masks.append(mask)
    for path in unused.values():
        cause = f"is the mask of no image; looked for {stem_of(path)[: -len('_mask')]} beside it"
        problems.append(Problem(path, None, cause, "files.orphan_label"))
    return images, masks, problems


def _classes(config: Config, split: str, masks: list[str]) -> tuple[tuple[str, ...], ClassCodec]:
    """Return the names, which are the same in every split, and what the values of this one's masks mean."""
    own = _legend(config, split)
    others = other_splits(config, split)
    legends = [own if name not in others else _legend(config, name) for name in config.splits]
    listed = sorted({pair for legend in legends for pair in legend.items()})
    names = config.listed_names or tuple(dict.fromkeys(name for _, name in listed))
    if not own and not config.listed_names:
        raise DatasetNotFoundError(f"{config.source}: `{split}` has no {_LEGEND} with `Pixel Value, Class`.")

    is_in_order = all(names[value : value + 1] == (name,) for value, name in own.items())
    if not is_in_order and not declares_values(config):
        if unknown := [name for name in own.values() if name not in names]:
            raise ConfigError(
                f"{config.source}: `names` lacks {unknown[0]!r}, which {_LEGEND} lists. Add it."
            )
        return names, codec_of_values({value: names.index(name) for value, name in own.items()}, len(names))

    def masks_of_other_splits() -> Iterator[Files]:
        for other in others:
            yield Files.at(filter(None, _pair(config, other)[1]), config.store)

    return names, class_codec(
        config, names, Files.at(filter(None, masks), config.store), masks_of_other_splits
    )


def _legend(config: Config, split: str) -> dict[int, str]:
    """Return the name of each pixel value in a split."""
    legend: dict[int, str] = {}
    folders = [entry if config.store.is_folder(entry) else entry.parent for entry in config.entries(split)]
    for folder in folders:
        path = _legend_in(folder, config.listing) or _legend_in(config.root, config.listing)
        if path is None:
            continue
        table = read_table(path, config.store)
        for line, cells in table.rows:
            row = dict(zip(table.keys, cells))
            value = number_or_nan(row.get("pixelvalue", ""))
            name = row.get("class")
            if not (0 <= value <= 65535 and value.is_integer() and name):
                raise ConfigError(f"{path}:{line}: expected a pixel value and its class, as in `1, road`.")
            if legend.setdefault(int(value), name) != name:
                raise ConfigError(
                    f"{path}:{line}: the value {value:g} is {name!r}, but was {legend[int(value)]!r} before."
                )
    return legend

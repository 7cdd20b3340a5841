"""Roboflow's export for semantic: `<stem>_mask.png` beside each image, and `_classes.csv` to name the values."""

from functools import partial

from ....config import Config, split_images, splits_by_name
from ....errors import ConfigError, DatasetNotFoundError, Problem
from ....io.listing import Listing
from ....io.locations import Location
from ....io.paths import TargetLayout
from ....reading.map_codecs import ClassCodec
from ....structures.index import Files, Index
from ...accounting.orphans import orphan_problems
from ...finding.label_files import of_other_splits
from ...finding.pairing import Pairing, find, pair_targets
from ...masks import class_codec, codec_of_values, declares_values, semantic_index
from ...text import number_or_nan
from ..tables import peek_table, read_table

TASKS = ("semantic",)
_LEGEND = "_classes.csv"
_COLUMNS = {"pixelvalue", "class"}
_MASK_ENDING = "_mask.png"
_LAYOUT = TargetLayout((), "", (".png",), ("_mask",), beside=True)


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
    files, problems = split_images(config, split)
    pairing = _pairing(config, split)
    masks = Files.at(pair_targets(config, split, pairing, problems), config.store)
    problems += orphan_problems(sorted(set(files) - set(pairing.images) - pairing.used()))
    names, codec = _classes(config, split, masks, problems)
    return semantic_index(Files.at(pairing.images, config.store), masks, names, codec, problems)


def _pairing(config: Config, split: str) -> Pairing:
    """Return the split's masks. A file that is named like one is an image only if it has a mask itself."""
    files, _ = split_images(config, split)
    matches = find(config, files, _LAYOUT).matches
    images = [path for path, masks in zip(files, matches) if masks or not path.lower().endswith(_MASK_ENDING)]
    return find(config, images, _LAYOUT)


def _classes(
    config: Config, split: str, masks: Files, problems: list[Problem]
) -> tuple[tuple[str, ...], ClassCodec]:
    """Return the names, which are the same in every split, and what the values of this one's masks mean."""
    own = _legend(config, split)
    others = () if config.listed_names else of_other_splits(config, split, partial(_legend, config), problems)
    legends = [own, *others]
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

    def masks_of(other: str) -> Files:
        return Files.at(_pairing(config, other).found(), config.store)

    return names, class_codec(config, split, names, masks, masks_of)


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

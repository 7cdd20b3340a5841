"""What the values and colours of class masks mean, checked against the masks themselves."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta

from ...config import Config
from ...errors import ConfigError, DataError
from ...io.images import decode_values
from ...io.images.colours import Palette, distinct
from ...io.text import read_lines
from ...samples.map_codecs import ClassCodec
from ...structures import maps
from ...structures.index import Files
from .names_files import read_names

_PixelValue = Annotated[int, Meta(ge=0, le=65535)]
_VALUE_KEYS = ("ignore_index", "label_mapping", "reduce_zero_label")
_WHITES = (255, 65535)
_SAMPLE = 100  # masks of each split
_FEWEST_BLANK = 3  # one or two blank masks may be backgrounds
_NO_CLASS = re.compile(
    r"background|\bbg\b|void|ignore|unlabel|unknown|undefined|other|none|clutter", re.IGNORECASE
)
_IF_NOT_BINARY = (
    "The masks that were sampled on opening hold only black and white, so white was taken for class 1. "
    "Set `ignore_index: 255` if white is to be ignored, or `label_mapping: {0: 0, 1: 1, 255: 1}` if not."
)
_COLOUR = re.compile(r"(\d{1,3})\s*,\s*(\d{1,3})\s*,\s*(\d{1,3})")


class Legend(NamedTuple):
    """The classes that a labelling tool lists beside its masks. Class i has the value i."""

    names: tuple[str, ...] = ()
    palette: Palette = ()


def read_legend(config: Config) -> Legend:
    """Read CVAT's `labelmap.txt`, or else labelme's `class_names.txt`."""
    legend = _read_labelmap(config)
    if not legend.names and (path := _find(config, "class_names.txt")):
        return Legend(tuple(read_names(path)))
    return legend


def _find(config: Config, wanted: str) -> Path | None:
    names = sorted(name for name in config.listing.files(str(config.root)) if name.lower() == wanted)
    return config.root / names[-1] if names else None


def _read_labelmap(config: Config) -> Legend:
    """Read lines of `name:R,G,B:parts:actions`. Other tools' files of this name have no colours."""
    path = _find(config, "labelmap.txt")
    names: list[str] = []
    palette: list[tuple[int, int]] = []
    odd_lines = []
    for number, line in read_lines(path) if path else []:
        name, *fields = line.split(":")
        colour = _COLOUR.fullmatch(fields[0].strip()) if fields else None
        if colour and max(map(int, colour.groups())) <= 255:
            palette.append((int.from_bytes(bytes(map(int, colour.groups())), "little"), len(names)))
        elif not fields or fields[0].strip():  # Datumaro leaves the colour empty where there are no masks
            odd_lines.append(number)
        names.append(name.strip())
    if palette and odd_lines:  # taken for a class, such a line would shift the ids
        raise ConfigError(f"{path}:{odd_lines[0]}: expected a name and its colour, as in `cone:250,50,83`.")
    return Legend(tuple(names), tuple(palette))


def _palette(config: Config, names: Sequence[str], fallback: Palette) -> Palette:
    """Return the value of each colour. One that two classes share has none, so that a mask with it raises."""
    legend = _read_labelmap(config)
    if not legend.palette:
        return fallback
    colours = [colour for colour, _ in legend.palette]
    own = [(colour, value) for colour, value in legend.palette if colours.count(colour) == 1]
    if set(legend.names) <= set(names) and not any(key in config.keys for key in _VALUE_KEYS):
        own = [(colour, names.index(legend.names[value])) for colour, value in own]
    void = [(colour, value) for colour, value in fallback if value == maps.IGNORE and colour not in colours]
    return (*own, *void)


def _declared_codec(config: Config, count: int) -> ClassCodec:
    """Return the codec of masks with `count` classes, from `label_mapping`, `ignore_index` and the like."""
    ignore = maps.IGNORE if count <= maps.IGNORE else maps.WIDE_IGNORE
    void = config.get("ignore_index", _PixelValue, ignore)
    mapping = config.get("label_mapping", dict[Annotated[int, Meta(le=65535)], str | int], {})
    first = int(config.get("reduce_zero_label", bool, False))
    if not mapping:
        classes = {0: -1} | {value + first: value for value in range(count)} | {ignore: -1, void: -1}
        return ClassCodec(tuple(classes.items()), ignore)
    classes = {ignore: -1, void: -1}
    for value, target in ((value, str(target)) for value, target in mapping.items() if value >= 0):
        is_ignored = target in ("ignore_label", "ignore", "null", "~", "", str(ignore), str(void))
        if not is_ignored and not (target.isdecimal() and int(target) < count):
            raise ConfigError(
                f"{config.source}: `label_mapping` sends {value} to {target}, which is no class id."
            )
        classes[value] = -1 if is_ignored else int(target)
    return ClassCodec(tuple(classes.items()), ignore, ignores_others=True)


def class_codec(
    config: Config,
    names: Sequence[str],
    masks: Files,
    other_masks: Callable[[], Iterable[Files]],
    palette: Palette = (),
) -> ClassCodec:
    """Return the codec of a split's `masks`, refusing one under which a class could never appear.

    Args:
        other_masks: Gives those of the other splits, since a value means the same in all.
        palette: The colours of masks saved in colour, unless the dataset lists its own.
    """
    codec = replace(_declared_codec(config, len(names)), palette=_palette(config, names, palette))
    class_of = dict(codec.classes)
    if config.listed_names:
        _check_reachable(config, names, set(class_of.values()))
    is_declared = any(key in config.keys for key in _VALUE_KEYS)
    if len(names) == 1 and is_declared:
        return codec
    seen: set[int] = set()

    def finds_a_class(splits: Iterable[Files], most: int) -> bool:
        """Add the values of up to `most` masks of each split to `seen`, stopping at a class other than 0."""
        for files in splits:
            for values in _values(codec, files, range(0, len(files), len(files) // most + 1)):
                seen.update(values)
                if any(class_of.get(value, -1) > 0 for value in values):
                    return True
        return False

    def white_is_foreground() -> bool:
        return len(names) == 2 and not is_declared and seen != {0} and bool(seen) and seen <= {0, *_WHITES}

    if finds_a_class([masks], _SAMPLE):
        return codec  # as with the very first mask of most datasets
    others: list[Files] = []
    with contextlib.suppress(DataError):  # reported when that split is opened
        others.extend(other_masks())
    if finds_a_class(others, _SAMPLE):
        return codec
    # A blank sample settles nothing, and only all the masks can show that a class never appears.
    large = [files for files in (masks, *others) if len(files) >= _SAMPLE]
    if not white_is_foreground() and len(names) > 1 and finds_a_class(large, sys.maxsize):
        return codec
    if white_is_foreground():
        whites = [(white, 1) for white in _WHITES if white in seen]
        return replace(codec, classes=((0, 0), *whites), advice=_IF_NOT_BINARY)
    is_blank = seen == {0} and len(names) > 1 and class_of.get(0) == 0 and len(masks) >= _FEWEST_BLANK
    if is_blank and len(list(_values(codec, masks, range(len(masks))))) == len(masks):  # none is unreadable
        raise ConfigError(
            f"{config.source}: every mask, such as {masks.name(0)}, is 0 throughout, so that "
            f"{', '.join(map(repr, names[1:6]))} can never appear. Export the masks again."
        )
    # A value that is neither a class nor ignored raises by itself, with its file's name.
    if any(class_of.get(value, -1 if codec.ignores_others else 0) < 0 for value in seen):
        raise ConfigError(_all_ignored(config, names, seen))
    return codec


def _check_reachable(config: Config, names: Sequence[str], reachable: set[int]) -> None:
    """Refuse a named class that no value stands for, unless its name says that it is there to be ignored."""
    for number, name in enumerate(names):
        if number not in reachable and not _NO_CLASS.search(name):
            raise ConfigError(
                f"{config.source}: the class {name!r} can never appear, since `ignore_index` and "
                "`label_mapping` leave no mask value for it. Remove an `ignore_index` that is its id, and give "
                "every class a value in any `label_mapping`."
            )


def _all_ignored(config: Config, names: Sequence[str], seen: set[int]) -> str:
    found = f"{config.source}: the masks hold the values {sorted(seen)[:10]}"
    if len(names) == 1:
        return (
            f"{found}, and with one class black would be {names[0]!r} and white ignored. If white is the object, "
            f"write `names: [background, {names[0]}]`. Otherwise set `ignore_index: {max(seen)}`."
        )
    values = sorted(seen) if 1 < len(seen) <= len(names) else [0, max(seen)]
    mapping = {value: number for number, value in enumerate(values)}
    return (
        f"{found}, so that {', '.join(map(repr, names[1:6]))} can never appear. Say which value is which class, "
        f"as in `label_mapping: {mapping}`, and keep only those classes in `names`."
    )


def _values(codec: ClassCodec, files: Files, rows: range) -> Iterator[set[int]]:
    for row in rows:
        try:
            stored = decode_values(files.read(row), files.name(row))
            values = codec.mask_values(stored, files.name(row))
        except DataError:
            continue  # reported when the sample is read
        yield set(distinct(values).tolist())

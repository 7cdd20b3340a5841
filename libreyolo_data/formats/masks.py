"""What the values and colours of class masks mean, checked against the masks themselves."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from ..config import Config, numbered_names
from ..errors import ConfigError, DataError, Problem
from ..io.images.colours import Palette, distinct
from ..io.locations import Location
from ..io.text import read_lines
from ..reading import map_codecs
from ..reading.map_codecs import ClassCodec, Codec
from ..structures import maps
from ..structures.index import Files, Index, Schema, no_objects
from .finding.label_files import of_other_splits
from .finding.names_files import read_names

MasksOf = Callable[[str], Files]  # gives the class masks of a split
_PixelValue = Annotated[int, Meta(ge=0, le=65535)]
_VALUE_KEYS = ("ignore_index", "label_mapping", "reduce_zero_label")
_IGNORED = -1  # the class of a value that is ignored
_WHITES = (255, 65535)
_DARKEST_GREY = 16  # a lone value from here on is a colour that was saved as grey, and no id
FOREGROUNDS = (1, *_WHITES)  # the other value than 0 in a two-valued mask
MASKS_SAMPLED = 100  # masks of each split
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
    if legend.names:
        return legend
    path = _find(config, "class_names.txt")
    return Legend(tuple(read_names(path, config.store))) if path else legend


def _find(config: Config, wanted: str) -> Location | None:
    names = sorted(name for name in config.listing.files(config.root) if name.lower() == wanted)
    return config.root / names[-1] if names else None


def _read_labelmap(config: Config) -> Legend:
    """Read lines of `name:R,G,B:parts:actions`. Other tools' files of this name have no colours."""
    path = _find(config, "labelmap.txt")
    if path is None:
        return Legend()
    names: list[str] = []
    palette: list[tuple[int, int]] = []
    odd_lines = []
    for number, line in read_lines(path, store=config.store):
        name, *fields = line.split(":")
        colour = _packed_colour(fields[0]) if fields else None
        if colour is not None:
            palette.append((colour, len(names)))
        elif not fields or fields[0].strip():  # Datumaro leaves the colour empty where there are no masks
            odd_lines.append(number)
        names.append(name.strip())
    if palette and odd_lines:  # taken for a class, such a line would shift the ids
        raise ConfigError(f"{path}:{odd_lines[0]}: expected a name and its colour, as in `cone:250,50,83`.")
    return Legend(tuple(names), tuple(palette))


def _packed_colour(text: str) -> int | None:
    """Return `R,G,B` as the one number that a `Palette` knows it by, or None if it is no colour."""
    found = _COLOUR.fullmatch(text.strip())
    if found is None:
        return None
    channels = [int(channel) for channel in found.groups()]
    if max(channels) > 255:
        return None
    return int.from_bytes(bytes(channels), "little")


def declares_values(config: Config) -> bool:
    """Whether the description says anything about what mask values mean."""
    return any(key in config.keys for key in _VALUE_KEYS)


def _palette(config: Config, names: Sequence[str], fallback: Palette) -> Palette:
    """Return the value of each colour. One that two classes share has none, so that a mask with it raises."""
    legend = _read_labelmap(config)
    if not legend.palette:
        return fallback
    colours = [colour for colour, _ in legend.palette]
    own = [(colour, value) for colour, value in legend.palette if colours.count(colour) == 1]
    if set(legend.names) <= set(names) and not declares_values(config):
        own = [(colour, names.index(legend.names[value])) for colour, value in own]
    void = [(colour, value) for colour, value in fallback if value == maps.IGNORE and colour not in colours]
    return (*own, *void)


def _ignore_value(count: int) -> int:
    """Return what ignored pixels become among `count` classes."""
    return maps.IGNORE if count <= maps.IGNORE else maps.WIDE_IGNORE


def codec_of_values(class_ids: dict[int, int], count: int) -> ClassCodec:
    """Return the codec of masks with `count` classes, whose tool lists the class of each value."""
    ignore = _ignore_value(count)
    return ClassCodec(tuple(({ignore: _IGNORED} | class_ids).items()), ignore)


def _declared_codec(config: Config, count: int) -> ClassCodec:
    """Return the codec of masks with `count` classes, from `label_mapping`, `ignore_index` and the like."""
    ignore = _ignore_value(count)
    void = config.get("ignore_index", _PixelValue, ignore)
    mapping = config.get("label_mapping", dict[Annotated[int, Meta(le=65535)], str | int], {})
    first_value = 1 if config.get("reduce_zero_label", bool, False) else 0
    if not mapping:
        classes = {0: _IGNORED}  # unless a class has that value
        classes |= {first_value + class_id: class_id for class_id in range(count)}
        classes |= {ignore: _IGNORED, void: _IGNORED}
        return ClassCodec(tuple(classes.items()), ignore)

    classes = {ignore: _IGNORED, void: _IGNORED}
    for value, written in mapping.items():
        if value < 0:
            continue  # Cityscapes lists -1, which no mask can hold
        target = str(written)
        if target in ("ignore_label", "ignore", "null", "~", "", str(ignore), str(void)):
            classes[value] = _IGNORED
        elif target.isdecimal() and int(target) < count:
            classes[value] = int(target)
        else:
            raise ConfigError(
                f"{config.source}: `label_mapping` sends {value} to {target}, which is no class id."
            )
    return ClassCodec(tuple(classes.items()), ignore, ignores_others=True)


class MaskSample:
    """The values of the masks that were read so far."""

    def __init__(self, codec: ClassCodec) -> None:
        self.seen: set[int] = set()
        self.is_two_valued = True  # no mask has more than 0 and one of `FOREGROUNDS`
        self.first_error: DataError | None = None
        self._codec = codec
        self._class_of = dict(codec.classes)

    def read(self, splits: Iterable[Files], most: int = sys.maxsize) -> Iterator[set[int]]:
        """Read up to `most` masks of each split, and yield the distinct values of each that can be read."""
        for files in splits:
            for row in range(0, len(files), len(files) // most + 1):
                name = files.name(row)
                try:
                    stored = self._codec.read_values(files.read(row), name)
                    values = set(distinct(self._codec.mask_values(stored, name)).tolist())
                except DataError as error:
                    self.first_error = self.first_error or error
                    continue  # reported when the sample is read
                self.seen |= values
                foregrounds = values - {0}
                is_one_grey = len(self.seen - {0}) == 1 and min(foregrounds, default=0) >= _DARKEST_GREY
                self.is_two_valued &= is_one_grey or (
                    len(foregrounds) <= 1 and foregrounds <= set(FOREGROUNDS)
                )
                yield values

    def add(self, splits: Iterable[Files], most: int = sys.maxsize) -> None:
        """Read up to `most` masks of each split."""
        for _ in self.read(splits, most):
            pass

    def finds_a_class(self, splits: Iterable[Files], most: int) -> bool:
        """Read up to `most` masks of each split, stopping at one that has a class other than 0."""
        values = (value for own_values in self.read(splits, most) for value in own_values)
        return any(self._class_of.get(value, _IGNORED) > 0 for value in values)

    @property
    def is_black_and_white(self) -> bool:
        """Whether white or one grey was seen, and otherwise only black."""
        foregrounds = self.seen - {0}
        return self.is_two_valued and bool(foregrounds) and min(foregrounds) >= _DARKEST_GREY

    @property
    def is_all_class_0(self) -> bool:
        """Whether only black was seen, and stands for class 0."""
        return self.seen == {0} and self._class_of.get(0) == 0

    @property
    def has_ignored_values(self) -> bool:
        """Whether a value was seen that is ignored. One that is no class either raises when its mask is read."""
        unlisted = _IGNORED if self._codec.ignores_others else 0
        return any(self._class_of.get(value, unlisted) == _IGNORED for value in self.seen)


def numbered_classes(splits: Iterable[Files]) -> tuple[str, ...]:
    """Return made-up names for the values from 0 up to the highest in any mask, other than white."""
    sample = MaskSample(ClassCodec(()))
    sample.add(splits)
    highest = max((value for value in sample.seen - set(_WHITES) if 0 <= value < maps.WIDE_IGNORE), default=0)
    return numbered_names(int(highest) + 1)


def map_index(images: Files, targets: Files, schema: Schema, codec: Codec, problems: list[Problem]) -> Index:
    """Return the index of images that each have a per-pixel target."""
    count = len(images)
    codecs = np.full(count, codec)
    return Index(
        images, no_objects(count), targets.paths, schema, tuple(problems), maps=targets, codecs=codecs
    )


def semantic_index(
    images: Files, masks: Files, names: Sequence[str], codec: ClassCodec, problems: list[Problem]
) -> Index:
    """Return the index of images that each have a class mask."""
    schema = Schema("semantic", tuple(names), maps=(maps.MapKind(fill=codec.ignore),))
    return map_index(images, masks, schema, codec, problems)


def class_codec(
    config: Config, split: str, names: Sequence[str], masks: Files, masks_of: MasksOf, palette: Palette = ()
) -> ClassCodec:
    """Return the codec of a split's `masks`, refusing one under which a class could never appear.

    Args:
        masks: One for each image. Its path is empty if there is none.
        masks_of: Gives those of another split, since a value means the same in all.
        palette: The colours of masks saved in colour, unless the dataset lists its own.
    """
    codec = replace(_declared_codec(config, len(names)), palette=_palette(config, names, palette))
    if config.listed_names:
        _check_reachable(config, names, {class_id for _, class_id in codec.classes})
    if len(names) == 1 and declares_values(config):
        return codec
    other_masks = of_other_splits(config, split, masks_of)
    return _fitted_to_masks(codec, config, names, masks.take(masks.paths.filled), other_masks)


def _fitted_to_masks(
    codec: ClassCodec, config: Config, names: Sequence[str], masks: Files, other_masks: Iterable[Files]
) -> ClassCodec:
    """Return `codec` if the masks show a class under it, or else the codec of black and white masks, or raise."""
    sample = MaskSample(codec)
    if sample.finds_a_class([masks], MASKS_SAMPLED):
        return codec  # as with the very first mask of most datasets
    others = list(other_masks)
    if sample.finds_a_class(others, MASKS_SAMPLED):
        return codec

    may_be_binary = len(names) == 2 and not declares_values(config)
    looks_binary = may_be_binary and sample.is_black_and_white
    if len(names) > 1 and not looks_binary:
        # A blank sample proves nothing, and only all the masks can show that a class never appears.
        large = [files for files in (masks, *others) if len(files) >= MASKS_SAMPLED]
        if sample.finds_a_class(large, sys.maxsize):
            return codec
    if may_be_binary and sample.is_black_and_white:
        whites = [(white, 1) for white in sorted(sample.seen - {0})]
        return replace(codec, classes=((0, 0), *whites), advice=_IF_NOT_BINARY)

    is_blank = len(names) > 1 and sample.is_all_class_0 and len(masks) >= _FEWEST_BLANK
    if is_blank and sample.first_error is None:
        raise ConfigError(
            f"{config.source}: every mask, such as {masks.name(0)}, is 0 throughout, so that "
            f"{_later_classes(names)} can never appear. Export the masks again."
        )
    if sample.has_ignored_values:
        raise ConfigError(_explain_ignored_values(config, names, sample.seen))
    return codec


def _later_classes(names: Sequence[str]) -> str:
    """Return the first few classes after class 0, for a message."""
    return ", ".join(map(repr, names[1:6]))


def _check_reachable(config: Config, names: Sequence[str], reachable: set[int]) -> None:
    """Refuse a named class that no value stands for, unless its name says that it is there to be ignored."""
    for number, name in enumerate(names):
        if number not in reachable and not _NO_CLASS.search(name):
            raise ConfigError(
                f"{config.source}: the class {name!r} can never appear, since `ignore_index` and "
                "`label_mapping` leave no mask value for it. Remove an `ignore_index` that is its id, and give "
                "every class a value in any `label_mapping`."
            )


def _explain_ignored_values(config: Config, names: Sequence[str], seen: set[int]) -> str:
    found = f"{config.source}: the masks hold the values {sorted(seen)[:10]}"
    if len(names) == 1:
        return (
            f"{found}, and with one class black would be {names[0]!r} and white ignored. If white is the object, "
            f"write `names: [background, {names[0]}]`. Otherwise set `ignore_index: {max(seen)}`."
        )
    values = sorted(seen) if 1 < len(seen) <= len(names) else [0, max(seen)]
    mapping = {value: number for number, value in enumerate(values)}
    return (
        f"{found}, so that {_later_classes(names)} can never appear. Say which value is which class, "
        f"as in `label_mapping: {mapping}`, and keep only those classes in `names`."
    )


def painted_from_outlines(index: Index, background: int | None = None) -> Index:
    """Turn objects with outlines into a semantic index.

    Args:
        background: The class of the pixels in no outline. By default it is an added last class.
    """
    names = index.schema.names
    if background is None:
        background = len(names)
        names = (*names, "background")
    ignore = maps.IGNORE if len(names) <= maps.IGNORE else maps.WIDE_IGNORE
    schema = Schema("semantic", names, maps=(maps.MapKind(fill=ignore),))
    codecs = np.full(len(index), map_codecs.PaintedCodec(background, ignore))

    # Once `background` is a class, the usual check of class ids would let these objects pass.
    unknown = np.flatnonzero(index.objects.values.labels == len(index.schema.names))
    cause = "class {label} is not in `names`"
    problems = index.object_problems(unknown, "labels.class_out_of_range", cause, True)
    return index.replace(schema=schema, codecs=codecs, problems=(*index.problems, *problems))

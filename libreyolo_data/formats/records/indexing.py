"""From records to a validated index."""

import itertools
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import ConfigError, EmptySplitError, LabelError, Problem, list_problems
from ...io.images.ranges import PixelRange
from ...io.routing import store_for
from ...reading import dense_codecs, map_codecs
from ...reading.map_codecs import ClassCodec
from ...reading.scaling import divided
from ...structures import maps
from ...structures.columns import Ragged, Strings, to_offsets
from ...structures.index import NOMINAL_SIDE, Files, Index, Schema
from ..accounting.leftovers import lack_of_objects
from ..labels.validation import validate_labels
from ..masks import MASKS_SAMPLED, MaskSample, painted_from_outlines
from .collecting import Collected
from .objects import Refusals, class_names, column, keypoint_count, to_objects
from .options import Options

_DENSE_NAMES = {"restore": ("image",), "depth": ("depth",), "normals": ("normal",), "edges": ("edge",)}

_ADVICE = "Pass ignore_index=255 if white is to be ignored, or else give masks of class ids."


def index_records(records: Iterable[Any], split: str, options: Options) -> Index:
    """Walk `records` once, and return their index. Nothing is read but a sample of any class masks."""
    remaining = iter(records)
    first = list(itertools.islice(remaining, 1))
    if not first:
        raise EmptySplitError("There are no records. A generator that was walked before yields none.")
    found = Collected(options, first[0], store_for(options.storage_options))
    for position, record in enumerate(itertools.chain(first, remaining)):
        found.add(record, position)

    where = f"`{split}` of the records"
    if not found.counts:
        raise LabelError(f"{where} has no usable image:\n{list_problems(found.problems)}")
    index = validate_labels(_to_index(found), options.on_error, where)
    if lack := lack_of_objects(index, split, options.crowds):
        raise LabelError(f"{where} cannot be used: {lack}.", "labels.no_objects")
    return index


def _to_index(found: Collected) -> Index:
    """Return the samples whose objects are well formed. The others are among its problems."""
    options = found.options
    count = len(found.counts)
    names = _DENSE_NAMES.get(found.task) or class_names(found)
    refusals = Refusals(found)
    objects = Ragged(to_objects(found, names, refusals), to_offsets(found.counts))
    refused = refusals.problems

    sizes = np.zeros((count, 2), np.int32)
    if found.sizes:
        sizes[list(found.sizes)] = list(found.sizes.values())
    schema = Schema("segment" if found.task == "painted" else found.task, names, channels=options.channels)
    unmeasured = np.zeros(count, bool)
    if schema.kind.has_boxes and not options.normalized:
        unmeasured = (sizes[:, 0] == 0) & (objects.counts > 0)
        divisors = np.where(unmeasured[:, None], NOMINAL_SIDE, sizes).astype(np.float32)
        objects = objects.holding(divided(objects.values, np.repeat(divisors, objects.counts, axis=0)))
    if found.task == "pose":
        schema = replace(schema, skeleton=options.skeleton(keypoint_count(found)))

    has_ids = len(found.ids) == count and None not in found.ids
    index = Index(
        images=found.images.files(),
        objects=objects,
        label_files=Strings(_place(position, found) for position in found.positions),
        schema=schema,
        problems=(*found.problems, *refused.values(), *_notes(found)),
        as_stored=np.ones(count, bool) if options.exif == "ignore" else None,
        sizes=sizes if found.sizes else None,
        ids=np.array(found.ids, np.int64) if has_ids else None,
        unmeasured=unmeasured if unmeasured.any() else None,
    )
    if options.pixel_range is not None:
        pixel_range = PixelRange.given(options.pixel_range, options.channels)
        index = index.replace(pixel_ranges=pixel_range.rows(count, options.channels))
    if found.task == "painted":
        index = painted_from_outlines(index)
    elif found.maps:
        index = _with_maps(index, found)
    return index.take(np.delete(np.arange(count), list(refused))) if refused else index


def _place(position: int, found: Collected) -> str:
    """Return where a sample's labels and its size are given."""
    key = found.sized_by.get(position)
    return f"record {position}" if key is None else f"the `{key}` of record {position}"


def _notes(found: Collected) -> list[Problem]:
    """Return a report of the labels that the task cannot hold, and of images that several records name."""
    notes = []
    for key, count in found.unread.items():
        cause = f"{found.options.task} cannot hold the `{key}` of {count:,} records, so that is not read"
        notes.append(Problem("records", None, f"{cause}; ignore_keys=[{key!r}] accepts it", "labels.unread"))
    names = found.images.paths if found.options.read is None else found.images.titles
    repeats = len(names) - len(set(names))
    if repeats and found.labels:
        cause = (
            f"{repeats:,} records repeat an image. Each is a sample of its own, with only its own `labels`"
        )
        notes.append(Problem("records", None, cause, "labels.repeated_image"))
    return notes


def _with_maps(index: Index, found: Collected) -> Index:
    """Return `index` with the per-pixel targets of its task."""
    targets, masks = found.maps
    schema = index.schema
    kind, codec = _map_format(found.options, schema.names)
    if isinstance(codec, map_codecs.ClassCodec) and found.options.ignore_index is None:
        codec = fitted_to_masks(codec, schema.names, targets.files())
    has_masks = any(masks.paths)
    is_inpainting = has_masks and kind.is_image
    schema = replace(schema, maps=(kind, maps.MapKind(dtype="bool")) if is_inpainting else (kind,))
    if found.task == "panoptic":
        schema = replace(schema, things=_things(index, found))
    return index.replace(
        schema=schema,
        maps=targets.files(),
        masks=masks.files() if has_masks else None,
        codecs=np.full(len(index), codec),
    )


def _map_format(options: Options, names: tuple[str, ...]) -> tuple[maps.MapKind, map_codecs.Codec]:
    if options.task == "panoptic":
        return maps.MapKind("segments"), map_codecs.RecordSegmentCodec()
    if options.task == "restore":
        return maps.CleanImage(scale=options.scale), map_codecs.CleanCodec()
    if options.task == "depth" and options.depth_scale is None:
        return maps.Depth(), dense_codecs.FloatDepthCodec()
    if options.task == "depth":
        return maps.Depth(), dense_codecs.DepthCodec(options.depth_scale)
    if options.task == "normals":
        return maps.Normals(), dense_codecs.NormalCodec(options.normals_frame, options.normals_8bit)
    if options.task == "edges":
        return maps.Edges(), dense_codecs.EdgeCodec(options.edge_invert)
    if not names:
        raise ConfigError("Class masks need names=[...], since no mask is opened to count the classes.")
    ignore = maps.IGNORE if len(names) <= maps.IGNORE else maps.WIDE_IGNORE
    ignored_value = ignore if options.ignore_index is None else options.ignore_index
    classes = {value: value for value in range(len(names))} | {ignored_value: -1}
    advice = "Add them to `names`, or pass ignore_index."
    return maps.MapKind(fill=ignore), map_codecs.ClassCodec(tuple(classes.items()), ignore, advice=advice)


def _things(index: Index, found: Collected) -> frozenset[str]:
    """Return the countable classes, as `things` lists them or else as the records mark them."""
    names = index.schema.names
    if found.options.things is not None:
        if unknown := set(found.options.things) - set(names):
            raise ConfigError(f"things has {unknown.pop()!r}, which is not among the names.")
        return frozenset(found.options.things)
    labels = index.objects.values.labels
    is_thing = column(found, "is_thing").astype(bool)
    things = set(labels[is_thing].tolist()) - {-1}
    if both := things & set(labels[~is_thing].tolist()):
        raise ConfigError(
            f"`is_thing` has {names[min(both)]!r} as a thing in one record, and as stuff in another."
        )
    return frozenset(names[label] for label in things)


def fitted_to_masks(codec: ClassCodec, names: Sequence[str], masks: Files) -> ClassCodec:
    """Return `codec` if the masks show a class under it, or else the codec of black and white masks, or raise."""
    sample = MaskSample(codec)
    if sample.finds_a_class([masks], MASKS_SAMPLED):
        return codec
    looks_binary = len(names) == 2 and sample.is_black_and_white
    # A blank sample proves nothing, and only all the masks can show that a class never appears.
    if len(names) > 1 and not looks_binary and sample.finds_a_class([masks], sys.maxsize):
        return codec
    if len(names) == 2 and sample.is_black_and_white:
        whites = [(white, 1) for white in sorted(sample.seen - {0})]
        advice = f"The masks that were sampled are black and white, so white is class 1. {_ADVICE}"
        return replace(codec, classes=((0, 0), *whites), advice=advice)
    if sample.has_ignored_values:
        raise ConfigError(
            f"The records' masks hold only the values {sorted(sample.seen)[:10]}, so all but black would be "
            f"ignored. Black and white masks need two names, the background first. {_ADVICE}"
        )
    return codec

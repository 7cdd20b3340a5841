"""The keys of decoded samples. They are part of the stored format, so the same sample must keep its key."""

import copyreg
import hashlib
import io
import pickle
from typing import Any

import numpy as np

from ...samples.map_codecs import ClassCodec, Codec
from ...samples.pixels import pixel_range_of
from ...structures.columns import Ragged
from ...structures.index import Index, Objects

NO_KEY = b""


def sample_key(index: Index, row: int) -> bytes:
    """Return what differs whenever the decoded sample would; `NO_KEY` if one of its files is gone."""
    if index.codecs is None or not index.codecs[row].needs_objects:
        return _key(index, row, [])
    objects = index.objects[row]
    columns = (objects.labels, objects.ids, objects.boxes, objects.crowds, objects.ignored)
    parts: list[Any] = [None if column is None else column.tobytes() for column in columns]
    if objects.outlines is not None:
        rings = objects.outlines.values
        for array in (objects.outlines.offsets, rings.points.offsets, rings.points.values, rings.holes):
            parts.append(array.tobytes())
    return _key(index, row, parts)


def first_release_key(index: Index, row: int) -> bytes:
    """Return the key that the first release gave a panoptic sample; `NO_KEY` for any other.

    That held a pickle of the objects, and so the names of their classes and fields at the time.
    """
    if not index.schema.kind.is_segment:
        return NO_KEY
    file = io.BytesIO()
    _FirstReleasePickler(file, 4).dump(index.objects.take(np.array([row])))
    return _key(index, row, [file.getvalue()])


def _key(index: Index, row: int, of_objects: list[Any]) -> bytes:
    parts: list[Any] = []
    for column in (index.as_stored, index.swapped, index.sizes):
        parts.append(None if column is None else column[row].tolist())
    if index.pixel_ranges is not None and pixel_range_of(index, row).is_given:
        width = None if pixel_range_of(index, row).bands else 3  # the first release had no ranges of bands
        parts.append(index.pixel_ranges[row, :width].tolist())
    if index.schema.channels != 3:
        parts.append({"channels": index.schema.channels})
    for files in (index.images, index.maps, index.masks):
        if files is None or not files.paths[row]:
            continue
        try:
            version = files.version(row)
        except OSError:
            return NO_KEY
        span = None if files.spans is None else files.spans[row].tolist()
        parts += [files.paths[row], version, span]
    texts = [repr(part) for part in parts]
    if index.codecs is not None:
        texts += [_describe(index.codecs[row]), repr(index.schema.maps)]
    texts += [repr(part) for part in of_objects]
    return hashlib.blake2b(f"[{', '.join(texts)}]".encode(), digest_size=16).digest()


def _describe(codec: Codec) -> str:
    """Return a codec's `repr`, less those fields of a `ClassCodec` that do not change what it decodes."""
    if type(codec) is not ClassCodec or codec.palette:
        return repr(codec)
    return (
        f"ClassCodec(classes={codec.classes}, ignore={codec.ignore}, ignores_others={codec.ignores_others})"
    )


class _FirstReleasePickler(pickle._Pickler):
    """Writes the bytes that the first release did. They are only hashed, and never loaded."""

    _MODULES = {Ragged: "libreyolo_data.columns", Objects: "libreyolo_data.index"}  # noqa: RUF012

    def save_global(self, value: Any, name: str | None = None) -> None:
        pickler: Any = self
        if value not in self._MODULES:
            pickle._Pickler.save_global(self, value, name)  # type: ignore[attr-defined]
            return
        pickler.save(self._MODULES[value])
        pickler.save(value.__name__)
        pickler.write(pickle.STACK_GLOBAL)
        pickler.memoize(value)

    def reducer_override(self, value: Any) -> Any:
        # A pickle shows which dtypes are one object, and a worker's are copies.
        if isinstance(value, np.ndarray):
            return value.view(value.dtype.str).__reduce__()
        if isinstance(value, Objects):
            added = ("attributes", "recorded")
            state = {name: column for name, column in vars(value).items() if name not in added}
            return copyreg.__newobj__, (Objects,), state  # type: ignore[attr-defined]
        return NotImplemented

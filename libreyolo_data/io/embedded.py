"""Images that are no files of their own: they lie inside a label file, in memory, or behind a user's function.

Such an image has the path `<file>::<kind>/<key>`. Its key ends in a file name, by which it is known elsewhere.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, Protocol, cast

from ..errors import changed_between_openings
from .cache import Copy
from .routing import RoutingStore
from .stores import ByteStore, PinnedFile, Span, Version, too_large

_MARK = "::"
HeldFile = Copy | PinnedFile[Any]  # either gives the bytes that were opened, or raises


class Extractor(Protocol):
    """A picklable reader of one kind of embedded image. What fails raises `OSError`."""

    def read(self, store: ByteStore, file: str, key: str) -> bytes:
        """Return the encoded image that `key` names in `file`, which is a path of `store`."""

    def version(self, store: ByteStore, file: str, key: str) -> Version:
        """Return what changes whenever the image does."""


class _Place(NamedTuple):
    extractor: Extractor
    file: str
    key: str


def embedded_path(file: str, kind: str, key: str) -> str:
    """Return the path under which an `EmbeddingStore` has an image."""
    return f"{file}{_MARK}{kind}/{key}"


@dataclass(frozen=True)
class _Embedding:
    """A store, the images that its `extractors` find, and some `held` files. It leaves all else to that store."""

    base: ByteStore
    extractors: Mapping[str, Extractor]  # by kind
    held: Mapping[str, HeldFile]  # by the path under which it has them

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "base":  # pickle asks before there is a base
            raise AttributeError(name)
        return getattr(self.base, name)

    def _place(self, path: str) -> _Place | None:
        file, _, rest = path.partition(_MARK)
        kind, _, key = rest.partition("/")
        return _Place(self.extractors[kind], file, key) if kind in self.extractors else None

    def _contents(self, place: _Place) -> bytes:
        return place.extractor.read(cast(ByteStore, self), place.file, place.key)

    def is_file(self, path: str) -> bool:
        return self._place(path) is not None or self.base.is_file(path)

    def real_path(self, path: str) -> str:
        return path if self._place(path) else self.base.real_path(path)

    def size(self, path: str) -> int:
        place = self._place(path)
        return len(self._contents(place)) if place else self.base.size(path)

    def version(self, path: str) -> Version:
        if place := self._place(path):
            return place.extractor.version(cast(ByteStore, self), place.file, place.key)
        return self.held[path].version if path in self.held else self.base.version(path)

    def open(self, path: str) -> BinaryIO:
        if place := self._place(path):
            return io.BytesIO(self._contents(place))
        return self.held[path].open() if path in self.held else self.base.open(path)

    def read(self, path: str, limit: int) -> bytes:
        place = self._place(path)
        if place is None:
            return self.base.read(path, limit)
        contents = self._contents(place)
        if len(contents) > limit:
            raise too_large(limit)
        return contents

    def request(self, spans: Iterator[Span]) -> None:
        self.base.request(span for span in spans if self._place(span.path) is None)


def with_extractor(store: ByteStore, kind: str, extractor: Extractor) -> ByteStore:
    """Return `store`, with the embedded images of one more kind."""
    base, extractors, held = _parts(store)
    return cast(ByteStore, _Embedding(base, {**extractors, kind: extractor}, held))


def with_held_files(store: ByteStore, held: Mapping[str, HeldFile]) -> ByteStore:
    """Return `store`, with files that are held to what they were. A copy stays for as long as it is used."""
    base, extractors, _ = _parts(store)
    return cast(ByteStore, _Embedding(base, extractors, held))


def join_stores(stores: Sequence[ByteStore]) -> ByteStore:
    """Return a store that has the files of all, for a dataset that is merged from several."""
    bases = [_parts(store)[0] for store in stores]
    routing = list(dict.fromkeys(base for base in bases if isinstance(base, RoutingStore)))
    joined: ByteStore = bases[0]
    if routing:  # such a store has the local files too
        joined = routing[0] if len(routing) == 1 else RoutingStore.joined(routing)
    all_extractors: dict[str, Extractor] = {}
    all_held: dict[str, HeldFile] = {}
    for _, extractors, held in map(_parts, stores):
        all_extractors |= extractors
        for path, file in held.items():
            if all_held.setdefault(path, file).contents != file.contents:
                raise changed_between_openings(file.source)
    if not all_extractors and not all_held:
        return joined
    return cast(ByteStore, _Embedding(joined, all_extractors, all_held))


def _parts(store: ByteStore) -> tuple[ByteStore, Mapping[str, Extractor], Mapping[str, HeldFile]]:
    return (store.base, store.extractors, store.held) if isinstance(store, _Embedding) else (store, {}, {})

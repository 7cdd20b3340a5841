"""Reading many label files, in chunks that are each parsed at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...io.stores import ByteStore
from ..common.number_rows import MAX_LABEL_BYTES, as_utf8

_CHUNK_BYTES = 1 << 20  # bounds the memory that parsing takes, and stays in the processor's cache


@dataclass(frozen=True)
class LabelChunk:
    """The label files of consecutive images."""

    first_image: int
    texts: list[bytes] = field(default_factory=list)  # UTF-8; empty if there is no file or it cannot be read
    errors: dict[int, OSError] = field(default_factory=dict)  # by position in `texts`


def read_chunks(label_files: Sequence[str], store: ByteStore) -> Iterator[LabelChunk]:
    """Yield the text of each image's label file ("" for none), in at least one chunk."""
    results = store.read_many([path for path in label_files if path], MAX_LABEL_BYTES)
    chunk = LabelChunk(first_image=0)
    size = 0
    for image, path in enumerate(label_files):
        result = next(results) if path else b""
        if isinstance(result, OSError):
            chunk.errors[len(chunk.texts)] = result
            text = b""
        else:
            text = as_utf8(result)
        chunk.texts.append(text)
        size += len(text)
        if size > _CHUNK_BYTES:
            yield chunk
            chunk = LabelChunk(first_image=image + 1)
            size = 0
    yield chunk

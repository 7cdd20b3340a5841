"""Reading label files that have one object per line, so that a file that cannot be read is only a problem."""

import errno
from collections.abc import Callable

from ...errors import Problem
from ...io.stores import ByteStore
from ...io.text import Lines, decode_text, explain_too_large, explain_undecodable, numbered_lines
from ..labels.annotations import EMPTY, ImageAnnotation
from .number_rows import MAX_LABEL_BYTES

Parser = Callable[[str, Lines], ImageAnnotation]  # given a file's path and its lines


def read_annotations(label_files: list[str], store: ByteStore, parse: Parser) -> list[ImageAnnotation]:
    """Return what each label file ("" for none) says."""
    contents = store.read_many([path for path in label_files if path], MAX_LABEL_BYTES)
    return [_annotation(path, next(contents), parse) if path else EMPTY for path in label_files]


def _annotation(path: str, content: bytes | OSError, parse: Parser) -> ImageAnnotation:
    if isinstance(content, OSError):
        if content.errno == errno.EFBIG:
            return _unreadable(path, explain_too_large(MAX_LABEL_BYTES))
        return _unreadable(path, f"{content.strerror}.")
    try:
        text = decode_text(content)
    except UnicodeDecodeError as error:
        return _unreadable(path, explain_undecodable(error))
    return parse(path, numbered_lines(text))


def _unreadable(path: str, cause: str) -> ImageAnnotation:
    return ImageAnnotation(objects=[], problems=[Problem(path, None, cause, "labels.syntax", fatal=True)])

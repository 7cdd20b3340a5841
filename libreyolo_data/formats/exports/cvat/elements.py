"""Going through a CVAT file's XML piece by piece, since the whole tree would be ten times the file's size."""

from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from ....errors import LabelError

LINE = "#line"  # no attribute in a file can have this name
_CHUNK = 1 << 15


def line_of(element: Element) -> int:
    """Return the line on which an element starts."""
    return int(element.attrib[LINE])


def top_elements(path: str, text: str) -> Iterator[Element]:
    """Yield each element in `<annotations>`, with its names in lower case. ElementTree's parser keeps no lines."""
    body = text.lstrip()  # XML allows nothing before its declaration.
    lines_before = text.count("\n", 0, len(text) - len(body))
    builder = TreeBuilder()
    document = builder.start("document", {})
    names: dict[str, str] = {}  # of all tags and attributes so far
    parser = expat.ParserCreate(intern=names)

    def start(tag: str, attributes: dict[str, Any]) -> None:
        attributes[LINE] = lines_before + parser.CurrentLineNumber
        builder.start(tag, attributes)

    def refuse_entity(*_: object) -> None:
        line = lines_before + parser.CurrentLineNumber
        raise LabelError(f"{path}:{line}: declares XML entities, which are refused.", "labels.syntax")

    parser.buffer_text = True
    parser.StartElementHandler = start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse_entity

    position = 0
    is_last = False
    while not is_last:
        # A tag that is cut off is parsed again from its start, so a long one must not be cut often.
        cut = body.find("<", position + _CHUNK)
        is_last = cut < 0
        try:
            parser.Parse(body[position:] if is_last else body[position:cut], is_last)
        except expat.ExpatError as error:
            cause = f"not valid XML ({expat.ErrorString(error.code)}). Export it from CVAT again."
            raise LabelError(f"{path}:{lines_before + error.lineno}: {cause}", "labels.syntax") from None
        position = cut
        for root in document:
            if root.tag.lower() != "annotations":
                raise LabelError(
                    f"{path}: its root is <{root.tag}>, not CVAT's <annotations>.", "labels.syntax"
                )
            finished = root[:] if is_last else root[:-1]
            del root[: len(finished)]
            if finished and not "".join(names).islower():
                _to_lower_case(finished)
            yield from finished


def _to_lower_case(tops: list[Element]) -> None:
    for top in tops:
        for element in top.iter():
            element.tag = element.tag.lower()
            element.attrib = {name.lower(): value for name, value in element.items()}

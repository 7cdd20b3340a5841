"""Semantic data whose class masks are painted from objects' outlines."""

import numpy as np

from ...reading import map_codecs
from ...structures import maps
from ...structures.index import Index, Schema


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

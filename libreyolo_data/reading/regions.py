"""A tile, cut from the sample of its whole image."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ..errors import LabelError
from ..structures.index import Index

if TYPE_CHECKING:
    from .reading import Sample


def cut_tile(whole: "Sample", index: Index, row: int) -> "Sample":
    """Return sample `row` of a tiled index, given its whole image at full size. Pixels and maps are views."""
    assert index.tiling is not None and index.whole_rows is not None and index.regions is not None
    assert index.tiling.whole.sizes is not None and whole.step == 1
    width, height = index.tiling.whole.sizes[index.whole_rows[row]].tolist()
    if whole.size != (width, height):
        raise LabelError(
            f"{whole.name}: its tiles were laid out on {width}x{height} pixels, but its labels are for "
            f'{whole.size[0]}x{whole.size[1]}. If they ignore its EXIF orientation, pass exif="ignore".',
            "targets.size",
        )
    x1, y1, x2, y2 = index.regions[row].tolist()
    return replace(
        whole,
        row=row,
        size=(x2 - x1, y2 - y1),
        pixels=whole.pixels[y1:y2, x1:x2],
        maps=tuple(values[y1:y2, x1:x2] for values in whole.maps),
        outlines=None,
    )

"""Whether labels in pixels were drawn on a photo as EXIF stands it up, or as it is stored."""

import contextlib
from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ...config import Config
from ...errors import DataError
from ...structures.columns import Ragged
from ...structures.index import Files
from ...structures.prefetch import headers_ahead

View = Literal["upright", "stored"]
_OVERHANG = 1.05  # labels that reach this many times an image's side do not fit it
_PHOTOS_SAMPLED = 200
_FAR_OVERHANG = 1.15


def reaches_of(boxes: Ragged[NDArray[np.floating]]) -> NDArray[np.float64]:
    """Return the (n, 2) greatest x and y of each image's xyxy boxes, or zeros if it has none."""
    reaches = np.zeros((len(boxes), 2))
    has_boxes = boxes.counts > 0
    if has_boxes.any():
        reaches[has_boxes] = np.fmax.reduceat(boxes.values[:, 2:], boxes.offsets[:-1][has_boxes])
    return reaches


def labelled_sizes(
    files: Files, sizes: NDArray[np.int32], reaches: NDArray[np.float64], known: View | None = None
) -> NDArray[np.int32]:
    """Return the (n, 2) width and height of the view that each image's labels refer to.

    Labels that fit only one view decide. One tool wrote them all, so they also decide for the turned photos whose
    labels fit both, unless as many photos speak for the size that was assumed.

    Args:
        sizes: Those that are recorded, or else the upright ones. Zeros for an image to leave alone.
        reaches: The greatest x and y of each image's labels, in pixels.
        known: The view that the tool or the user is known to mean.
    """
    sizes = sizes.copy()
    is_oblong = sizes[:, 0] != sizes[:, 1]
    if known is not None:
        for view, rows in _turned_photos(files, sizes, np.flatnonzero(is_oblong)).items():
            if view != known:
                sizes[rows] = sizes[rows, ::-1]
        return sizes

    fits = _fit(reaches, sizes * _OVERHANG)
    fits_other = _fit(reaches, sizes[:, ::-1] * _OVERHANG)
    fits_only_other = fits_other & ~fits
    if not any(map(len, _turned_photos(files, sizes, np.flatnonzero(fits_only_other)).values())):
        return sizes  # as in nearly every dataset, and no image was opened

    is_far_out = ~_fit(reaches, sizes * _FAR_OVERHANG)
    fits_only_own = fits & ~fits_other
    for rows in _turned_photos(files, sizes, np.flatnonzero(is_oblong & reaches.any(axis=1))).values():
        is_the_rule = fits_only_other[rows].sum() > fits_only_own[rows].sum()
        is_other = ~fits_only_own if is_the_rule else fits_only_other & is_far_out
        changed = rows[is_other[rows]]
        sizes[changed] = sizes[changed, ::-1]
    return sizes


def seem_turned(files: Files) -> bool:
    """Whether any of a spread of photos lies on its side."""
    for row in headers_ahead(files, range(0, len(files), len(files) // _PHOTOS_SAMPLED + 1)):
        with contextlib.suppress(DataError):  # reported when the image is read
            header = files.header(row)
            if header.stored != header.upright:
                return True
    return False


def _fit(reaches: NDArray[np.float64], limits: NDArray[np.floating]) -> NDArray[np.bool_]:
    return (reaches[:, 0] <= limits[:, 0]) & (reaches[:, 1] <= limits[:, 1])


def _turned_photos(
    files: Files, sizes: NDArray[np.int32], rows: Iterable[int]
) -> dict[View, NDArray[np.int64]]:
    """Return those of the `rows` whose photos lie on their side, by the view that `sizes` has of them."""
    found: dict[View, list[int]] = {"upright": [], "stored": []}
    for row in headers_ahead(files, list(map(int, rows))):
        try:
            header = files.header(row)
        except DataError:
            continue  # reported when the image is read
        size = tuple(sizes[row].tolist())
        if header.stored != header.upright and size in (header.stored, header.upright):
            found["stored" if size == header.stored else "upright"].append(row)
    return {view: np.array(own, np.int64) for view, own in found.items()}


def known_view(config: Config) -> View | None:
    """Return `stored` if the user has said that EXIF is to be ignored."""
    return "stored" if config.ignores_exif else None

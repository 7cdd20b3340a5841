"""The images of a batch, rendered straight into its buffer."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from ..augment.picks import CUT, MIXED
from ..augment.plan import Plan
from ..augment.recipe import Augment
from ..augment.refusals import RGB
from ..reading.reading import SampleInfo
from ..structures.geometry import scale_and_shift
from .randaugment import apply_operations
from .tiles import Painter, band_groups, join_groups, split_bands

# Gains and offsets, one per channel or one for all: float = level * gain + offset
Levels = tuple[Sequence[float], Sequence[float]]
UNIT: Levels = ((1 / 255,), (0.0,))
Finish = Callable[[int, NDArray[np.uint8]], None]

Place = Literal["host", "device"]
# Mean and deviation on the 0..1 scale, each for all channels or per channel.
Normalize = tuple[float | Sequence[float], float | Sequence[float]]


def pixel_grids(sources: Sequence[SampleInfo]) -> NDArray[np.float64]:
    """Return (T, 3, 3) matrices from each source's full-size pixels to the pixels that were decoded."""
    steps = np.array([(source.step, source.step) for source in sources], np.float64)
    origins = np.array([source.origin for source in sources], np.float64)
    return scale_and_shift(1 / steps, -origins / steps)


def compose(
    plan: Plan,
    grids: NDArray[np.float64],
    pixels: Sequence[NDArray[np.uint8]],
    recipe: Augment,
    covers: Mapping[int, NDArray[np.bool_]],
) -> Iterator[NDArray[np.uint8]]:
    """Yield each sample as (H, W, C). Each overwrites the last.

    RGB has an unused fourth channel unless it is only copied, since OpenCV warps four faster than three.

    Args:
        grids: From `pixel_grids`.
        pixels: The (h, w, C) source of each tile.
        covers: For the samples that have any, (H, W) which pixels are pasted.
    """
    painter = Painter(plan, grids)
    width, height = plan.size
    channels = pixels[0].shape[2]
    if channels == RGB:
        return _compose_group(plan, painter, pixels, recipe, covers)
    groups = []
    for group in band_groups(channels):
        sources = [source[..., group] for source in pixels]
        groups.append(_compose_group(plan, painter, sources, recipe, covers))
    return join_groups(groups, (height, width, channels))


def _compose_group(
    plan: Plan,
    painter: Painter,
    pixels: Sequence[NDArray[np.uint8]],
    recipe: Augment,
    covers: Mapping[int, NDArray[np.bool_]],
) -> Iterator[NDArray[np.uint8]]:
    """Do the work of `compose` for sources that are RGB, or one of the `band_groups`."""
    width, height = plan.size
    is_rgb = pixels[0].shape[2:] == (RGB,)
    depth = (4,) if is_rgb else pixels[0].shape[2:]
    base, layer = np.empty((2, height, width, *depth), np.uint8)
    rgb = np.empty((height, width, 3), np.uint8)

    def paint(canvas: int, out: NDArray[np.uint8]) -> None:
        painter.paint(canvas, pixels, out, recipe.pad)
        if canvas in plan.operations:
            apply_operations(out, plan.operations[canvas], recipe.pad, is_rgb)

    # Canvas i is the base of sample i.
    for sample, upper_canvases in enumerate(_upper_canvases(plan)):
        if is_rgb and not plan.operations and not upper_canvases and painter.only_copies(sample):
            paint(sample, rgb)
            yield rgb
            continue
        paint(sample, base)
        for canvas in upper_canvases:
            if plan.roles[canvas] == MIXED:
                paint(canvas, layer)
                _blacken_around(layer, plan.frames[canvas])
                cv2.addWeighted(base, plan.weights[sample], layer, plan.weights[canvas], 0, base)
            elif plan.roles[canvas] == CUT:
                paint(canvas, layer)
                x1, y1, x2, y2 = plan.frames[canvas]
                base[y1:y2, x1:x2] = layer[y1:y2, x1:x2]
            elif sample in covers:
                paint(canvas, layer)
                cv2.copyTo(layer, covers[sample].view(np.uint8), base)
        yield base


def _upper_canvases(plan: Plan) -> list[list[int]]:
    """Return for each sample the canvases that are laid over its base, in order."""
    canvases: list[list[int]] = [[] for _ in range(plan.batch_size)]
    for canvas in range(plan.batch_size, len(plan.samples)):
        canvases[plan.samples[canvas]].append(canvas)
    return canvases


def _blacken_around(image: NDArray[np.uint8], frame: NDArray[np.int64]) -> None:
    x1, y1, x2, y2 = frame.tolist()
    for outside in (image[:y1], image[y2:], image[:, :x1], image[:, x2:]):
        outside.fill(0)


def write_planes(
    canvases: Iterator[NDArray[np.uint8]],
    out: NDArray[Any],
    colour: NDArray[np.float32] | None,
    levels: Levels,
    finish: Finish | None = None,
) -> None:
    """Write the `canvases` of `compose` into `out` (B, C, H, W), which is uint8, or float32 scaled by `levels`.

    `colour` is `Effects.colour`, if that is to be applied. After it, `finish` is given the number of each
    sample, and may change its (H, W, C) pixels in place.
    """
    write = _write_rgb if out.shape[1] == RGB else _write_bands
    write(canvases, out, colour, levels, finish)


def _write_rgb(
    canvases: Iterator[NDArray[np.uint8]],
    out: NDArray[Any],
    colour: NDArray[np.float32] | None,
    levels: Levels,
    finish: Finish | None,
) -> None:
    height, width = out.shape[2:]
    rgb, coloured = np.empty((2, height, width, 3), np.uint8)
    planes = list(np.empty((4, height, width), np.uint8))
    for sample, image in enumerate(canvases):
        # OpenCV's transform is vectorised only for three channels.
        if image.shape[2] == 4 and (colour is not None or finish):
            cv2.cvtColor(image, cv2.COLOR_RGBA2RGB, rgb)
            image = rgb
        if colour is not None:
            cv2.transform(image, colour[sample], coloured)
            image = coloured
        if finish:
            finish(sample, image)
        channel_count = image.shape[2]
        if out.dtype == np.uint8:
            red, green, blue = out[sample]
            unused_alpha = planes[3]
            cv2.split(image, [red, green, blue, unused_alpha][:channel_count])
            continue
        cv2.split(image, planes[:channel_count])
        _write_floats(planes, out[sample], levels)


def _write_bands(
    canvases: Iterator[NDArray[np.uint8]],
    out: NDArray[Any],
    colour: NDArray[np.float32] | None,
    levels: Levels,
    finish: Finish | None,
) -> None:
    planes = np.empty(out.shape[1:], np.uint8)
    for sample, image in enumerate(canvases):
        if colour is not None:
            gain, offset = colour[sample, 0].tolist()
            rows = image.reshape(len(image), -1)
            cv2.addWeighted(rows, gain, rows, 0, offset, rows)
        if finish:
            finish(sample, image)
        if out.dtype == np.uint8:
            split_bands(image, out[sample])
            continue
        split_bands(image, planes)
        _write_floats(planes, out[sample], levels)


def _write_floats(planes: Iterable[NDArray[np.uint8]], out: NDArray[np.float32], levels: Levels) -> None:
    gains, offsets = levels
    for plane, channel, gain, offset in zip(planes, out, cycle(gains), cycle(offsets)):
        # This is the one scaling conversion that OpenCV's Python API offers, and twice as fast as NumPy's.
        cv2.addWeighted(plane, gain, plane, 0, offset, channel, cv2.CV_32F)


@dataclass(frozen=True)
class Output:
    """What the device stage asks of the renderer."""

    channels: int
    dtype: np.dtype  # of images that the host renders: uint8, or float32
    levels: Levels  # the scale of floats
    bgr: bool
    coloured: bool  # apply the colour matrix
    defers_targets: bool  # the plan is not final until the user's modules have drawn


def mean_and_std(normalize: Normalize | None, channels: int) -> NDArray[np.float64]:
    """Return (2, channels) means and deviations."""
    mean, std = (np.asarray(part, np.float64) for part in normalize or (0, 1))
    if {mean.size, std.size} - {1, channels} or not (std > 0).all():
        raise ValueError(
            f"These images have {channels} channels, so normalize needs {channels} means and {channels} "
            f"deviations above 0, or one of each, not {normalize}. Pass those that the model expects, or None "
            "for 0..1."
        )
    return np.stack([np.broadcast_to(mean, channels), np.broadcast_to(std, channels)])

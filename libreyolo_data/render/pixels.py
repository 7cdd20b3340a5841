"""The images of a batch, rendered straight into its buffer."""

from collections.abc import Iterator, Mapping, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from ..augment.picks import CUT, MIXED
from ..augment.plan import Plan
from ..augment.recipe import Augment
from ..samples.reading import SampleInfo
from ..structures.geometry import scale_and_shift
from .randaugment import rand_augment
from .tiles import Painter

Levels = tuple[Sequence[float], Sequence[float]]  # per channel: float = level * gain + offset
UNIT: Levels = ((1 / 255,) * 3, (0.0,) * 3)


def pixel_grids(sources: Sequence[SampleInfo]) -> np.ndarray:
    """Return (T, 3, 3) matrices from each source's full-size pixels to the pixels that were decoded."""
    grid = np.array([(source.step, source.step, *source.origin) for source in sources], np.float64)
    return scale_and_shift(1 / grid[:, :2], -grid[:, 2:] / grid[:, :2])


def compose(
    plan: Plan,
    grids: np.ndarray,
    pixels: Sequence[np.ndarray],
    recipe: Augment,
    covers: Mapping[int, np.ndarray],
) -> Iterator[np.ndarray]:
    """Yield each sample as (H, W, 4), which OpenCV warps faster, or as RGB if it is only copied.

    Each overwrites the last. `covers` says, for the samples that have any, which pixels are pasted.
    """
    painter, rng = Painter(plan, grids), recipe.randaugment and np.random.default_rng(plan.seed)
    base, layer = np.empty((2, *plan.size[::-1], 4), np.uint8)
    plain = np.empty((*plan.size[::-1], 3), np.uint8)
    layers: dict[int, list[int]] = {}
    for canvas, sample in enumerate(plan.samples[plan.batch_size :].tolist(), plan.batch_size):
        layers.setdefault(sample, []).append(canvas)

    def paint(canvas: int, out: np.ndarray) -> np.ndarray:
        painter.paint(canvas, pixels, out, recipe.pad)
        if rng and plan.roles[canvas] != CUT:  # a warp would move the cut-out away from its rectangle
            rand_augment(out, recipe.randaugment, recipe.magnitude, recipe.pad, rng)
        return out

    for sample in range(plan.batch_size):
        if not rng and sample not in layers and painter.only_copies(sample):
            yield paint(sample, plain)
            continue
        paint(sample, base)
        for canvas in layers.get(sample, ()):
            if plan.roles[canvas] == MIXED:
                paint(canvas, layer)
                _blacken_around(layer, plan.frames[canvas])
                cv2.addWeighted(base, plan.weights[sample], layer, plan.weights[canvas], 0, base)
            elif plan.roles[canvas] == CUT:
                x1, y1, x2, y2 = plan.frames[canvas]
                base[y1:y2, x1:x2] = paint(canvas, layer)[y1:y2, x1:x2]
            elif sample in covers:
                cv2.copyTo(paint(canvas, layer), covers[sample].view(np.uint8), base)
        yield base


def _blacken_around(image: NDArray[np.uint8], frame: NDArray[np.int64]) -> None:
    x1, y1, x2, y2 = frame.tolist()
    for outside in (image[:y1], image[y2:], image[:, :x1], image[:, x2:]):
        outside.fill(0)


def write_planes(
    canvases: Iterator[np.ndarray], out: np.ndarray, colour: np.ndarray | None, levels: Levels
) -> None:
    """Write RGB or RGBA `canvases` into `out` (B, 3, H, W), which is uint8, or float32 scaled by `levels`."""
    plain, coloured = np.empty((2, *out.shape[2:], 3), np.uint8)
    planes = list(np.empty((4, *out.shape[2:]), np.uint8))
    for sample, image in enumerate(canvases):
        if colour is not None:  # only its three-channel case is vectorised
            rgb = image if image.shape[2] == 3 else cv2.cvtColor(image, cv2.COLOR_RGBA2RGB, plain)
            image = cv2.transform(rgb, colour[sample], coloured)
        if out.dtype == np.uint8:
            cv2.split(image, [*out[sample], planes[3]][: image.shape[2]])
            continue
        cv2.split(image, planes[: image.shape[2]])
        for plane, channel, gain, offset in zip(planes, out[sample], *levels):
            # The one scaling conversion that OpenCV's Python API offers; twice as fast as NumPy's.
            cv2.addWeighted(plane, gain, plane, 0, offset, channel, cv2.CV_32F)

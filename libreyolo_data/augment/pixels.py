"""The images of a batch, rendered straight into its buffer."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from ..geometry import scale_and_shift
from ..samples import Sample
from .plan import Plan
from .tiles import Painter

Levels = tuple[Sequence[float], Sequence[float]]  # per channel: float = level * gain + offset


def pixel_grids(sources: Sequence[Sample]) -> np.ndarray:
    """Return (T, 3, 3) matrices from each source's full-size pixels to the pixels that were decoded."""
    grid = np.array([(source.step, source.step, *source.origin) for source in sources], np.float64)
    return scale_and_shift(1 / grid[:, :2], -grid[:, 2:] / grid[:, :2])


def render_images(
    plan: Plan,
    sources: Sequence[Sample],
    out: np.ndarray,
    *,
    pad: int,
    colour: np.ndarray | None,
    levels: Levels,
    check: Callable[[], None],
) -> None:
    """Render every sample into `out` (B, 3, H, W), which is uint8, or float32 scaled by `levels`.

    `check` is called before each sample, and may raise to stop the work.
    """
    painter, pixels = Painter(plan, pixel_grids(sources)), [source.pixels for source in sources]
    # OpenCV warps four channels faster than three, and applies a colour matrix to three faster than four.
    canvas, other = np.empty((2, *out.shape[2:], 4), np.uint8)
    plain, coloured = np.empty((2, *out.shape[2:], 3), np.uint8)
    planes = list(np.empty((4, *out.shape[2:]), np.uint8))
    seconds = dict(zip(plan.samples[plan.batch_size :].tolist(), range(plan.batch_size, len(plan.samples))))
    for sample in range(plan.batch_size):
        check()
        image = canvas
        painter.paint(sample, pixels, image, pad)
        if (second := seconds.get(sample)) is not None:
            painter.paint(second, pixels, other, pad)
            cv2.addWeighted(image, plan.weights[sample], other, plan.weights[second], 0, image)
        if colour is not None:
            image = cv2.transform(cv2.cvtColor(image, cv2.COLOR_RGBA2RGB, plain), colour[sample], coloured)
        if out.dtype == np.uint8:
            cv2.split(image, [*out[sample], planes[3]][: image.shape[2]])
            continue
        cv2.split(image, planes[: image.shape[2]])
        for plane, channel, gain, offset in zip(planes, out[sample], *levels):
            # The one scaling conversion that OpenCV's Python API offers; twice as fast as NumPy's.
            cv2.addWeighted(plane, gain, plane, 0, offset, channel, cv2.CV_32F)

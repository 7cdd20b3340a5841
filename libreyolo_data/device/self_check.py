"""Comparing a small batch from the device with the host's, before "auto" trusts a card that we never saw."""

from collections.abc import Callable

import cv2
import numpy as np
import simplejpeg
import torch
from numpy.typing import NDArray

from ..augment import Augment
from ..augment.effects import draw_effects
from ..augment.picks import draw_picks
from ..augment.placement import draw_plan
from ..augment.refusals import RGB
from ..io.images import decode_rgb, read_header
from ..reading.reading import Sample
from ..render.device_work import Arrival, DeviceWork, lay_out, output_colours, reduced_size, with_pixels
from ..render.pixels import UNIT, compose, pixel_grids, write_planes
from ..structures.index import Index
from ..structures.timings import Timings
from .decoding import Arena, pixel_bytes, store_images, wait_for_current_stream
from .renderer import Renderer

_SIZE = (72, 56)
_SOURCE_SIZES = ((96, 64), (61, 83), (310, 200), (50, 50))
_RECIPE = Augment(mosaic=0.5, mixup=0.5, degrees=20, perspective=0.001)
_MOST_LEVELS = 6  # a wrong pixel is far off; rounding, averaging and bfloat16 together stay below this
_MOST_MEAN_LEVELS = 2  # between two JPEG decoders


def rendering_fault(index: Index, device: torch.device, dtype: torch.dtype) -> str | None:
    """Return why the device cannot render images of `dtype` as the host does, or None if it can."""
    return _fault("the render kernel", lambda: _rendering_difference(index, device, dtype), _MOST_LEVELS)


def decoding_fault(device: torch.device) -> str | None:
    """Return why the device cannot decode JPEGs as the host does, or None if it can."""
    return _fault("the device's JPEG decoder", lambda: _decoding_difference(device), _MOST_MEAN_LEVELS)


def _fault(what: str, difference: Callable[[], float], limit: float) -> str | None:
    try:
        levels = difference()
    except (
        torch.OutOfMemoryError,
        MemoryError,
    ):  # it says nothing about the card, and must not change the batches
        raise
    except Exception as error:  # no Triton, no C compiler, a card too old, a library that does not load, ...
        lines = str(error).strip().splitlines() or [""]
        return f"{what} failed ({type(error).__name__}: {lines[-1][:200]})"
    return None if levels <= limit else f"{what} differs from the host's by {levels:.0f} levels"


def _picture(size: tuple[int, int], channels: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    coarse = rng.integers(0, 256, (4, 5, channels), np.uint8)
    return np.dstack([cv2.resize(coarse[..., band], size) for band in range(channels)]).astype(np.uint8)


def _rendering_difference(index: Index, device: torch.device, dtype: torch.dtype) -> float:
    """Return the largest difference in levels."""
    rng = np.random.default_rng(0)
    count = len(_SOURCE_SIZES)
    channels = index.schema.channels
    samples = [Sample(0, "", size, pixels=_picture(size, channels, rng)) for size in _SOURCE_SIZES]
    picks = draw_picks(_RECIPE, np.arange(count), range(count), rng)
    sources = [samples[position] for position in picks.positions]
    plan = draw_plan(_RECIPE, picks, sources, index, _SIZE, rng)
    colour = draw_effects(_RECIPE, count, _SIZE, rng, channels).colour

    expected = np.empty((count, channels, *_SIZE[::-1]), np.uint8)
    canvases = compose(plan, pixel_grids(sources), [source.pixels for source in sources], _RECIPE, {})
    write_planes(canvases, expected, colour, UNIT)

    arrivals = [with_pixels(sample).arrival for sample in samples]
    work = DeviceWork(
        kernel_input=lay_out(
            plan, sources, _RECIPE.pad, {}, output_colours(count, channels, colour, UNIT, bgr=False)
        ),
        keys=picks.positions,
        addresses=np.zeros(len(sources), np.int64),
        arrivals={key: arrival for key, arrival in enumerate(arrivals) if arrival},
        keep_from=count,
    )
    images = _on_host(Renderer(device, dtype, None).render(work, Timings()))
    return float(np.abs(images * (1 if dtype == torch.uint8 else 255) - expected).max())


def _decoding_difference(device: torch.device) -> float:
    """Return the largest mean difference in levels, over one JPEG of each sampling."""
    rng = np.random.default_rng(0)
    arena = Arena(device)
    arena.grow(1 << 20)
    placed = []
    expected = []
    for sampling, step in (("444", 1), ("422", 1), ("420", 2), ("Gray", 1)):
        data = simplejpeg.encode_jpeg(_picture((200, 120), RGB, rng), 90, colorsubsampling=sampling)
        header = read_header(data, sampling)
        size = reduced_size(header.stored, step)
        arrival = Arrival(bytearray(data), size, is_jpeg=True, step=step, header=(*header.stored, 1))
        placed.append((arrival, arena.take(pixel_bytes(arrival))))
        expected.append(decode_rgb(data, header, sampling, step).ravel())
    store_images(placed, device, Timings())
    differences = []
    for (_, slot), pixels in zip(placed, expected):
        found = _on_host(slot.chunk.memory[slot.start : slot.start + len(pixels)])
        differences.append(float(np.abs(found - pixels).mean()))
    return max(differences)


def _on_host(tensor: torch.Tensor) -> NDArray[np.float32]:
    """Wait for this stream alone, so that a loop which forbids synchronising does not fail the check."""
    copy = tensor.to("cpu", non_blocking=True)
    wait_for_current_stream(tensor.device)
    return copy.float().numpy()

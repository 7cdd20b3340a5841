"""The last step of building a batch: rendering its images, or laying that work out for the device."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ..augment.effects import Effects
from ..augment.plan import Plan
from ..reading.reading import Sample, SampleInfo
from ..render.arrivals import DeviceSample
from ..render.device_work import DeviceWork, lay_out
from ..render.kernel_input import output_colours
from ..render.pixels import compose, pixel_grids, write_planes
from ..render.targets import Allocate
from .cpu_transforms.transforms import BatchTransforms
from .epoch import Epoch
from .fetching import Fetched

Covers = Mapping[int, NDArray[np.bool_]]  # the pasted pixels of each sample that has any


def render_on_host(
    epoch: Epoch,
    plan: Plan,
    sources: list[SampleInfo],
    covers: Covers,
    effects: Effects,
    allocate: Allocate,
    finish: BatchTransforms | None,
) -> NDArray[Any]:
    """Return the (B, C, H, W) images of a batch."""
    output = epoch.output
    width, height = plan.size
    images = allocate("images", (plan.batch_size, output.channels, height, width), output.dtype)
    pixels = [source.pixels for source in cast(list[Sample], sources)]
    canvases = compose(plan, pixel_grids(sources), pixels, epoch.recipe, covers)
    planes = images[:, ::-1] if output.bgr else images
    colour = effects.colour if output.coloured else None
    write_planes(canvases, planes, colour, output.levels, finish)
    return images


def device_work_of(
    epoch: Epoch, position: int, plan: Plan, fetched: Fetched, covers: Covers, effects: Effects
) -> DeviceWork:
    """Return what the device needs to render a batch."""
    sources = cast(list[DeviceSample], fetched.sources)
    output = epoch.output
    colours = output_colours(plan.batch_size, output.channels, effects.colour, output.levels, output.bgr)
    arrivals = {}
    for key, sample in fetched.arriving.items():
        if isinstance(sample, DeviceSample) and sample.arrival:  # it is neither bad nor in the device's cache
            arrivals[key] = sample.arrival
    return DeviceWork(
        kernel_input=lay_out(plan, sources, epoch.recipe.pad, covers, colours),
        keys=np.array(fetched.keys, np.int64),
        addresses=np.array([source.address for source in sources], np.int64),
        arrivals=arrivals,
        keep_from=epoch.first_needed_after(position),
    )

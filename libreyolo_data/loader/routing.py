"""Choosing where a loader decodes and renders."""

import contextlib
import os
import statistics
import warnings
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch

from ..augment import Augment
from ..augment.placement import needed_detail
from ..augment.refusals import RGB
from ..device import libraries
from ..device.decoding import DECODER_BYTES, has_jpeg_engine
from ..device.self_check import decoding_fault, rendering_fault
from ..errors import DataError, DataWarning, install_advice
from ..io.images import Size, reduction
from ..reading.reading import labelled_view
from ..render.device_work import reduced_size
from .builder import Builder
from .cache.caches import CacheMode
from .stats import NO_TORCHCODEC, TORCHCODEC_ADVICE, Route
from .window import mixing_window

Choice = Literal["auto", "host", "device"]

_MEASURED_IMAGES = 32
# "auto" lets the window of images take this much of the device's memory, or this share of it if that is more.
_WINDOW_BYTES = 1 << 30
_WINDOW_SLACK = 1.5  # for the images that arrive before others leave, and the gaps between them
_WINDOW_SHARE = 1 / 16


@dataclass(eq=False)
class Router:
    """Settles "auto". Its choice depends on the data, the settings and the kind of device, never on timing."""

    device: torch.device
    render: Choice
    decode: Choice
    colour: Choice
    cache: CacheMode | None
    has_cpu_transforms: bool
    _faults: dict[torch.dtype | None, str | None] = field(default_factory=dict)  # None is the decoder's key
    _sizes: list[Size] | None = None

    def __post_init__(self) -> None:
        for name in ("render", "decode", "colour"):
            if getattr(self, name) not in ("auto", "host", "device"):
                raise ValueError(f'{name} must be "auto", "host" or "device", not {getattr(self, name)!r}.')
        if self.cache not in (None, "auto", "ram", "disk", "device"):
            raise ValueError(f'cache must be "auto", "ram", "disk", "device" or None, not {self.cache!r}.')
        if self.decode == "device" and self.cache in ("ram", "disk"):
            raise ValueError(
                f'cache="{self.cache}" keeps what the host decodes, so it does not go with decode="device". '
                'Pass cache="device", or leave `decode` out.'
            )
        if self.colour == "device" and self.has_cpu_transforms:
            raise ValueError(
                'colour="device" cannot be used, since cpu_transforms follow the colour matrix on the host. '
                "Leave `colour` out."
            )

    def check(self, recipe: Augment) -> None:
        """Raise if an option asks for the device's renderer, and that cannot serve."""
        if self._asked and (obstacle := self._obstacle(recipe)):
            option = self._asked[0]
            instead = 'Pass cache="ram" instead' if option == "cache" else f"Leave `{option}` out"
            raise ValueError(f'{option}="device" cannot be used, since {obstacle}. {instead}.')
        if "device" in (self.render, self.decode) and not libraries.has_triton():
            raise ImportError(f'{self._asked[0]}="device" needs Triton. {install_advice("triton")}')

    def choose(self, recipe: Augment, builder: Builder, dtype: torch.dtype) -> Route:
        """Return the route of a pass whose kernel would write `dtype`. The first call tries the device out."""
        if self.device.type != "cuda" and not self._asked:
            return Route()
        reason = self._obstacle(recipe)
        if not self._asked:
            reason = reason or self._drawback(recipe, builder)
        if "device" not in (self.render, self.decode):
            reason = reason or self._fault(dtype, builder)
        if reason:
            return Route("host", "host", reason)
        channels = builder.index.schema.channels
        if self.decode != "host" and channels != RGB:
            return Route("device", "host", f"the device decodes only RGB, and not `channels: {channels}`")
        if self.decode == "auto" and (reason := self._decoding_obstacle() or self._fault(None, builder)):
            return Route("device", "host", reason)
        if self.decode == "device" and not libraries.has_torchcodec():
            raise ImportError(f'decode="device" cannot be used, since {NO_TORCHCODEC}. {TORCHCODEC_ADVICE}')
        return Route("device", "host" if self.decode == "host" else "device")

    def device_bytes(self, recipe: Augment, builder: Builder, route: Route) -> float:
        """Estimate the device's memory that a pass takes beside its finished batches."""
        if route.render == "host":
            return 0
        decoding = DECODER_BYTES if route.decode == "device" else 0
        return _WINDOW_SLACK * self._window_bytes(recipe, builder) + decoding

    @property
    def _asked(self) -> list[str]:
        """The options that ask for the device's renderer."""
        return [name for name in ("render", "decode", "cache") if getattr(self, name) == "device"]

    def _obstacle(self, recipe: Augment) -> str | None:
        if self.render == "host":
            return 'render="host" was passed'
        if self.colour == "host":
            return 'colour="host" was passed'
        if self.has_cpu_transforms:
            return "cpu_transforms need each finished sample on the host"
        if recipe.randaugment:
            return "RandAugment runs only on the host"
        is_interpreted = self.device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
        if self.device.type != "cuda" and not is_interpreted:
            return f'the loader\'s device is "{self.device}" and not "cuda"'
        if not libraries.expects_triton() and not libraries.has_triton():
            return "the device renders with Triton, which torch does not bring along on this system"
        return None

    def _drawback(self, recipe: Augment, builder: Builder) -> str | None:
        if recipe.fit == "native":
            return "images at their own size are only cropped, which is faster than sending them whole"
        total = torch.cuda.get_device_properties(self.device).total_memory
        needed = self._window_bytes(recipe, builder)
        if needed > max(_WINDOW_BYTES, _WINDOW_SHARE * total):
            return f"the images behind one batch would take {needed / 2**30:.1f} GiB of the device's memory"
        return None

    def _decoding_obstacle(self) -> str | None:
        if self.cache in ("ram", "disk"):
            return f'cache="{self.cache}" keeps what the host decodes'
        if not has_jpeg_engine(self.device):
            return "the device has no JPEG engine"
        return None if libraries.has_torchcodec() else NO_TORCHCODEC

    def _window_bytes(self, recipe: Augment, builder: Builder) -> float:
        """Estimate the memory of the decoded images that one batch draws from."""
        images = builder.index.images
        if self._sizes is None:
            self._sizes = []
            for row in np.unique(np.linspace(0, len(images) - 1, _MEASURED_IMAGES).astype(int)).tolist():
                with contextlib.suppress(DataError):  # reading the image for its batch reports this
                    self._sizes.append(labelled_view(builder.index, row).upright)  # that of a tile, if tiled
        detail = needed_detail(recipe, builder.size)
        sizes = [reduced_size(size, reduction(detail(*size)) if detail else 1) for size in self._sizes]
        count = mixing_window(builder.batch_size) if recipe.mixes else builder.batch_size
        mean_pixels = statistics.fmean([width * height for width, height in sizes] or [0])
        return min(count, len(images)) * mean_pixels * builder.index.schema.channels

    def _fault(self, dtype: torch.dtype | None, builder: Builder) -> str | None:
        """Try out the render kernel for `dtype`, or the decoder if that is None. A fault is warned of once."""
        if dtype not in self._faults:
            device = self.device
            fault = decoding_fault(device) if dtype is None else rendering_fault(builder.index, device, dtype)
            if fault and fault not in self._faults.values():
                work = "decodes the images" if dtype is None else "decodes and renders the images"
                warnings.warn(f"The host {work}, which is slower, since {fault}.", DataWarning, stacklevel=2)
            self._faults[dtype] = fault
        return self._faults[dtype]

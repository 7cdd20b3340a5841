"""All that one loader keeps between passes, as the trainer's process manages it."""

import warnings
from pathlib import Path
from typing import Literal

import torch

from ...device.cache import DeviceCache
from ...errors import DataWarning
from ...io.cache import make_entry
from ...structures.index import Index
from ..stats import Route
from .pixels import Cache
from .verdicts import Verdicts

CacheMode = Literal["ram", "disk", "device"]


class Caches:
    """Makes the caches' folders, and warns once if one of them cannot take any more.

    Attributes:
        pixels: Decoded samples, for `"ram"` and `"disk"`.
        verdicts: Which JPEGs the device may decode.
        device: Decoded images, for `"device"`.
    """

    def __init__(self, mode: CacheMode | None, index: Index, source: str, device: torch.device) -> None:
        if index.tiling is not None:
            # Tiles move from epoch to epoch, so what is kept is the whole images, where the tiles are cut.
            index = index.tiling.whole
            mode = "ram" if mode == "device" else mode
        self.pixels = None
        if mode == "ram" or mode == "disk":
            self.pixels = Cache.of(index, source, mode)
        self.verdicts = Verdicts.of(source)
        self.device = DeviceCache(len(index), device) if mode == "device" else None
        self._source = source
        self._has_warned = False

    def begin(self, route: Route) -> None:
        """Make the folder that a pass writes to, which may have been cleared since the last."""
        if self.pixels:
            self._make(self.pixels.folder)
        elif route.decode == "device":
            self._make(self.verdicts.folder)

    def report(self, workers_trouble: str | None) -> None:
        """Warn of any trouble that a worker or the device has had with a cache."""
        if workers_trouble:
            result = "No more images are cached" if self.pixels else "JPEGs are checked anew in every epoch"
            self._warn(f"{result}, since {workers_trouble}.")
        if self.device and self.device.trouble:
            self._warn(f"No more images are cached, since {self.device.trouble}.")

    def free_device(self) -> None:
        """Give up the images on the device. A pass that is still ending keeps its own hold on them."""
        if self.device:
            self.device = self.device.emptied()

    def _make(self, folder: Path) -> None:
        try:
            make_entry(folder, self._source)
        except OSError as error:
            self.report(f"{folder} cannot be written ({error.strerror})")

    def _warn(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(message, DataWarning, stacklevel=5)

"""All that one loader keeps between passes, as the trainer's process manages it."""

import contextlib
import warnings
from pathlib import Path
from typing import Literal

import torch

from ...device.cache import DeviceCache
from ...errors import DataError, DataWarning
from ...io.cache import make_entry
from ...io.memory import is_on_network
from ...io.urls import is_url
from ...structures.index import Index
from ..stats import Route
from .pixels import Cache, CacheUse
from .verdicts import Verdicts

CacheMode = Literal["auto", "ram", "disk", "device"]
_JUDGED_IMAGES = 8
_UNCOMPRESSED = ("BMP", "NPY", "PPM")


class Caches:
    """Makes the caches' folders, and warns once if one of them cannot take any more.

    Attributes:
        pixels: Decoded samples, for `"auto"`, `"ram"` and `"disk"`.
        verdicts: Which JPEGs the device may decode.
        device: Decoded images, for `"device"`.
    """

    def __init__(self, mode: CacheMode | None, index: Index, source: str, device: torch.device) -> None:
        if index.tiling is not None:
            # Tiles move from epoch to epoch, so what is kept is the whole images, where the tiles are cut.
            index = index.tiling.whole
            mode = "ram" if mode == "device" else mode
        self.pixels = None
        if mode in ("auto", "ram", "disk"):
            self.pixels = Cache.of(index, source, mode)
        self.verdicts = Verdicts.of(source)
        self.device = DeviceCache(len(index), device) if mode == "device" else None
        self.is_in_use = False  # whether the latest pass has used `pixels`
        self.is_full = False
        self._is_auto = mode == "auto"
        self._index = index
        self._passes = 0
        self._source = source
        self._has_warned = False

    def begin(self, route: Route, epochs_left: int | None, is_pass: bool) -> CacheUse | None:
        """Make the folder that a pass writes to, and return how it uses `pixels`; None if it does not.

        Args:
            epochs_left: How many follow this one, if that is known.
            is_pass: False for a single batch.
        """
        if route.decode == "device":
            self._make(self.verdicts.folder)
        # With no number of epochs, only a second pass shows that there are several.
        is_followed = self._passes > 0 if epochs_left is None else epochs_left > 0
        fills = not self._is_auto or (is_followed and is_pass)
        self._passes += is_pass
        if self.pixels is None or route.decode == "device":
            return None
        if not self.is_in_use:
            if not fills or (self._is_auto and not _is_worth_keeping(self._index, self.pixels.folder)):
                return None
            self.pixels.ask_for_versions()  # before any worker starts, so that they inherit them
            self.is_in_use = True
        self._make(self.pixels.folder)
        with contextlib.suppress(OSError):  # the folder cannot be written
            return CacheUse(fills, self.pixels.budget.renewed())
        return CacheUse(fills, self.pixels.budget)

    def report(self, workers_trouble: str | None) -> None:
        """Warn of any trouble that a worker or the device has had with a cache that was asked for."""
        if self._is_auto and self.is_in_use:
            self.is_full |= workers_trouble is not None
            return
        if workers_trouble:
            result = (
                "No more images are cached" if self.is_in_use else "JPEGs are checked anew in every epoch"
            )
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


def _is_worth_keeping(index: Index, folder: Path) -> bool:
    """Whether reading from the cache is quicker than decoding, judging by a few images."""
    if is_on_network(folder):
        return False
    if index.maps is not None or index.codecs is not None:
        return True
    for row in range(0, len(index), len(index) // _JUDGED_IMAGES + 1):
        with contextlib.suppress(DataError):  # its batch reports this
            if is_url(index.images.paths[row]) or index.images.header(row).format not in _UNCOMPRESSED:
                return True
    return False

"""Reading a sample for the device's renderer: its targets as ever, and its image in the cheapest form.

That is nothing if the device has kept the image, the file's bytes if it may decode them, and otherwise pixels.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..io.images import Detail, Header, read_header
from ..io.images.jpeg_kinds import has_exif, hide_exif, is_sound, is_usual_kind
from ..reading.pixels import pixel_range_of
from ..reading.reading import read_info, read_sample
from ..render.arrivals import NO_VERSION, Arrival, DeviceSample, reduced_size, with_pixels
from ..structures.index import Index
from .cache.verdicts import Verdict, Verdicts, file_version
from .window import Reserve


@dataclass(frozen=True, eq=False)
class DeviceReader:
    """Reads the samples of one pass.

    Attributes:
        verdicts: None if the device decodes nothing.
        cached: The `CACHE_ENTRY` of each row when the pass began; None if the device has no cache.
    """

    index: Index
    detail: Detail | None
    verdicts: Verdicts | None
    cached: NDArray[np.void] | None

    def read(self, row: int, reserve: Reserve) -> tuple[DeviceSample, bool]:
        """Return a sample and whether the host decoded it. Raises whatever `read_sample` would."""
        images = self.index.images
        version = file_version(images, row)
        if sample := self._from_cache(row, version):
            return sample, False

        verdicts = None if pixel_range_of(self.index, row).is_given else self.verdicts
        verdict = verdicts.get(version) if verdicts else None
        if verdict and verdict.is_sound and images.read_into(row, jpeg := reserve(verdict.length)):
            return self._from_jpeg(row, version, verdict, jpeg), False

        data = images.read(row)
        header = read_header(data, images.name(row))
        if file_version(images, row) != version:  # it changed while it was read
            version = NO_VERSION
        is_refused = verdict is not None and not verdict.is_sound
        if verdicts and not is_refused and is_usual_kind(data):
            verdict = Verdict(*header.stored, header.orientation, is_sound(data), has_exif(data), len(data))
            verdicts.add(version, verdict)
            if verdict.is_sound:
                jpeg = reserve(len(data))
                jpeg.data[:] = data
                return self._from_jpeg(row, version, verdict, jpeg), False

        decoded = read_sample(self.index, row, self.detail, (data, header))
        return with_pixels(decoded, version, (*header.stored, header.orientation)), True

    def _from_cache(self, row: int, version: int) -> DeviceSample | None:
        if self.cached is None:
            return None
        address, cached_version, step, labelled_width, width, height, orientation = self.cached[row].item()
        if not address or cached_version != version:
            return None
        info, _ = read_info(self.index, row, Header("", (width, height), orientation, "RGB"), self.detail)
        is_same = (info.step, info.size[0]) == (step, labelled_width)
        return DeviceSample(**vars(info), address=address) if is_same else None

    def _from_jpeg(self, row: int, version: int, verdict: Verdict, jpeg: NDArray[np.uint8]) -> DeviceSample:
        header = Header("JPEG", (verdict.width, verdict.height), verdict.orientation, "RGB")
        info, view = read_info(self.index, row, header, self.detail)
        if verdict.has_exif:
            hide_exif(jpeg)
        arrival = Arrival(
            data=jpeg,
            size=reduced_size(info.size, info.step),
            is_jpeg=True,
            step=info.step,
            orientation=view.orientation,
            is_swapped=self.index.swapped is not None and bool(self.index.swapped[row]),
            row=row,
            version=version,
            labelled_width=info.size[0],
            header=(verdict.width, verdict.height, verdict.orientation),
        )
        return DeviceSample(**vars(info), arrival=arrival)

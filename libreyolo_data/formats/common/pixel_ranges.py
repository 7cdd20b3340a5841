"""Deciding, for a whole dataset, which pixel values are black and white."""

import contextlib
import math

import numpy as np

from ...config import Config, split_images
from ...errors import ConfigError, DataError
from ...io.images.decode import decode_deep
from ...io.images.headers import PNG_START_BYTES, Header, check_bands, is_8_bit_png
from ...io.images.ranges import PixelRange, Spread
from ...structures.ahead import ahead
from ...structures.index import Files, Index

_SAMPLE = 48  # images of each split
_ALWAYS_8_BIT = (".jpg", ".jpeg", ".jfif", ".mpo", ".bmp", ".gif", ".webp")


def with_pixel_ranges(index: Index, config: Config) -> Index:
    """Return `index` with its `pixel_ranges`, refusing images that would lose their contrast or their bands.

    Only a sample is looked at. An image that contradicts it raises when it is read.
    """
    if config.get("channels", int, 3) not in (1, 3):
        raise ConfigError(
            f"{config.source}: `channels` is {config.keys['channels']}, but only grey and RGB images are "
            "supported so far. Save the one or three bands to train on as images, and remove the key."
        )
    given = _given_range(config)
    if given is None and index.pixel_ranges is not None:
        return index  # its sources each have their own
    headers = _sampled_headers(index.images)
    if headers and all(header.extra_bands for header in headers.values()):
        row, header = headers.popitem()
        check_bands(header, index.images.name(row))
    spreads = _spreads(index.images, headers)
    if index.maps is not None and index.schema.maps[0].is_image:
        spreads += _spreads(index.maps, _sampled_headers(index.maps))
    if given is not None:
        _check_given(given, spreads, config)
        return _with_range(index, given)
    if not spreads:
        return index
    spreads += _spreads_of_other_images(index, config)
    return _with_range(index, _inferred_range(spreads, config))


def _with_range(index: Index, pixel_range: PixelRange) -> Index:
    row = np.array(pixel_range, np.float64)
    return index.replace(pixel_ranges=np.tile(row, (len(index), 1)))


def _given_range(config: Config) -> PixelRange | None:
    ends = config.get("pixel_range", tuple[float, float])
    if ends is None:
        return None
    low, high = ends
    if not (math.isfinite(high - low) and low < high):
        raise ConfigError(f"{config.source}: `pixel_range` is [low, high], and low must be the smaller.")
    return PixelRange(low, high)


def _check_given(given: PixelRange, spreads: list[Spread], config: Config) -> None:
    if not spreads:
        return
    spread = Spread.joined(spreads)
    is_outside = spread.lowest >= given.high or spread.highest <= given.low
    if is_outside and spread.lowest < spread.highest:
        raise ConfigError(
            f"{config.source}: `pixel_range` would make the images one flat colour, since their values are "
            f"from {spread.lowest:g} to {spread.highest:g}. Correct it."
        )


def _inferred_range(spreads: list[Spread], config: Config) -> PixelRange:
    """Return the range of the images' type. Whole numbers and floats must each fill their own."""
    inferred = PixelRange()
    for is_float in (True, False):
        alike = [spread for spread in spreads if spread.is_float == is_float]
        if not alike:
            continue
        joined = Spread.joined(alike)
        filled = joined.filled_range()
        if filled is None:
            raise ConfigError(f"{config.source}: its images have {joined.advice()}")
        inferred = filled
    return inferred


def _sampled_headers(files: Files) -> dict[int, Header]:
    """Return the headers, by row, of evenly spaced files that may be deep or have many bands."""
    rows = files.paths.rows_without_ending(_ALWAYS_8_BIT)
    headers = {}
    for row in ahead(rows[:: len(rows) // _SAMPLE + 1].tolist(), files.request):
        with contextlib.suppress(DataError):  # reported when the sample is read
            if not is_8_bit_png(files.read(row, PNG_START_BYTES)):  # its full header takes the whole file
                headers[row] = files.header(row)
    return headers


def _spreads(files: Files, headers: dict[int, Header]) -> list[Spread]:
    spreads = []
    for row, header in headers.items():
        if not header.is_deep:
            continue
        with contextlib.suppress(DataError):  # reported when the sample is read
            values = decode_deep(files.read(row), header, files.name(row))
            spreads.append(Spread.of(values))
    return spreads


def _spreads_of_other_images(index: Index, config: Config) -> list[Spread]:
    """Measure the other splits too, so that all of them get one verdict and one line of advice."""
    own = set(index.images.paths)
    spreads = []
    for split in config.present_splits:
        with contextlib.suppress(DataError):  # such as a split of ids or records, which names no image files
            images = split_images(config, split)[0]
            if own.isdisjoint(images):
                files = Files.at(images, config.store)
                spreads += _spreads(files, _sampled_headers(files))
    return spreads

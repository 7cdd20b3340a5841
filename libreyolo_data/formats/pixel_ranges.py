"""Deciding, for a whole dataset, how many bands it has, and which pixel values are black and white."""

import contextlib
from dataclasses import replace

import numpy as np

from ..config import Config, split_images
from ..errors import ConfigError, DataError, ImageError
from ..io.images.decode import decode_stored
from ..io.images.headers import PNG_START_BYTES, Header, check_bands, for_channels, is_8_bit_png
from ..io.images.ranges import PixelRange, Spread
from ..structures.index import Files, Index
from ..structures.prefetch import ahead
from .registry import FORMATS, format_name

_SAMPLE = 48  # images of each split
_MOST_MEASURED = 2_000_000_000  # values of each split; fewer images do if they are huge
_ALWAYS_8_BIT = (".jpg", ".jpeg", ".jfif", ".mpo", ".bmp", ".gif", ".webp")
_MEASURING_FORMATS = ("voc", "dota")  # with the exports, they scale labels by a size from the header alone
RESTORE_IS_RGB = "Restoration takes only RGB images, so `channels` must be 3 or left out."
# A band is too flat if it spans no more than this share of the range that it has in common with the others.
_FLAT_IN_ITS_TYPE = 1 / 16
_FLAT_IN_ADVICE = 1 / 4
Bands = list[Spread]  # of one image; a single one for all of a grey or RGB picture


def with_pixel_ranges(index: Index, config: Config) -> Index:
    """Return `index` with its channels and `pixel_ranges`, refusing images that would lose contrast or bands.

    Only a sample is looked at. An image that contradicts it raises when it is read.
    """
    channels = config.channels
    has_clean_images = index.maps is not None and index.schema.maps[0].is_image
    if has_clean_images and channels != 3:
        raise ConfigError(f"{config.source}: {RESTORE_IS_RGB}")
    index = index.replace(schema=replace(index.schema, channels=channels))
    given = _given_range(config)
    if given is None and index.pixel_ranges is not None:
        return index  # its sources each have their own
    headers = _sampled_headers(index.images)
    _check_some_image_fits(index.images, headers, channels)
    _check_measured_sizes(index, headers, config)
    images = _spreads(index.images, headers, channels)
    if index.maps is not None and has_clean_images:
        images += _spreads(index.maps, _sampled_headers(index.maps), channels)
    if given is not None:
        _check_given(given, images, config)
        return index.replace(pixel_ranges=given.rows(len(index), channels))
    if not images:
        return index
    images += _spreads_of_other_images(index, config)
    return index.replace(pixel_ranges=_inferred_range(images, config).rows(len(index), channels))


def _check_some_image_fits(files: Files, headers: dict[int, Header], channels: int) -> None:
    """Raise if every sampled image has another number of bands. Odd ones raise when they are read."""
    refusal = None
    for row, header in headers.items():
        try:
            check_bands(header, files.name(row), channels)
        except ImageError as error:
            refusal = error
        else:
            return
    if refusal is not None:
        raise refusal


def _check_measured_sizes(index: Index, headers: dict[int, Header], config: Config) -> None:
    """Refuse arrays whose labels were scaled, before `channels` was known, by the wrong two of their axes."""
    for row, header in headers.items():
        if for_channels(header, config.channels).stored == header.stored:
            continue
        name = format_name(config)
        is_measured = name in _MEASURING_FORMATS or FORMATS[name].is_export
        has_size = index.sizes is not None and index.sizes[row].all()
        if is_measured and not has_size and len(index.objects[row]):
            raise ImageError(
                f"{index.images.name(row)}: the format {name} cannot tell the size of an array of the shape "
                f"{header.array_shape}. Save the images as TIFFs."
            )


def _given_range(config: Config) -> PixelRange | None:
    ends = config.get("pixel_range", list[float | tuple[float, float]])
    if ends is None:
        return None
    try:
        return PixelRange.given(ends, config.channels)
    except ValueError as error:
        raise ConfigError(f"{config.source}: `pixel_range` {error}.") from None


def _joined(images: list[Bands]) -> Spread:
    return Spread.joined([band for image in images for band in image])


def _by_band(images: list[Bands]) -> Bands:
    return [Spread.joined(list(band)) for band in zip(*images)]


def _check_given(given: PixelRange, images: list[Bands], config: Config) -> None:
    if not images:
        return
    bands = _by_band(images)
    checks = [("the images", _joined(images), (given.low, given.high))]
    if len(bands) > 1:
        ranges = given.bands or [(given.low, given.high)] * len(bands)
        checks += [(f"band {number + 1}", band, ranges[number]) for number, band in enumerate(bands)]
    for what, spread, (low, high) in checks:
        is_outside = spread.lowest >= high or spread.highest <= low
        if is_outside and spread.lowest < spread.highest:
            raise ConfigError(
                f"{config.source}: `pixel_range` would make {what} one flat colour, since the values are "
                f"from {spread.lowest:g} to {spread.highest:g}. Correct it."
            )


def _inferred_range(images: list[Bands], config: Config) -> PixelRange:
    """Return the range of the images' type. Whole numbers and floats must each fill their own."""
    inferred = PixelRange()
    for is_float in (True, False):
        alike = [image for image in images if image[0].is_float == is_float]
        if not alike:
            continue
        joined = _joined(alike)
        bands = _by_band(alike)
        filled = joined.filled_range()
        if filled is None or _has_a_flat_band(bands, filled.high * _FLAT_IN_ITS_TYPE):
            differ = _has_a_flat_band(bands, (joined.usual_high - joined.usual_low) * _FLAT_IN_ADVICE)
            raise ConfigError(f"{config.source}: its images have {joined.advice(bands if differ else None)}")
        inferred = filled
    return inferred


def _has_a_flat_band(bands: Bands, width: float) -> bool:
    """Whether one of several bands varies, but by no more than `width`."""
    return len(bands) > 1 and any(0 < band.usual_high - band.usual_low <= width for band in bands)


def _sampled_headers(files: Files) -> dict[int, Header]:
    """Return the headers, by row, of evenly spaced files that may be deep or have many bands."""
    rows = files.paths.rows_without_ending(_ALWAYS_8_BIT)
    headers = {}
    for row in ahead(rows[:: len(rows) // _SAMPLE + 1].tolist(), files.request):
        with contextlib.suppress(DataError):  # reported when the sample is read
            if not is_8_bit_png(files.read(row, PNG_START_BYTES)):  # its full header takes the whole file
                headers[row] = files.header(row)
    return headers


def _spreads(files: Files, headers: dict[int, Header], channels: int) -> list[Bands]:
    spreads = []
    measured = 0
    for row, header in headers.items():
        if not header.is_deep or measured > _MOST_MEASURED:
            continue
        with contextlib.suppress(DataError):  # reported when the sample is read
            check_bands(header, files.name(row), channels)
            values = decode_stored(files.read(row), header, files.name(row), channels)
            bands = [values] if channels in (1, 3) else np.moveaxis(values, 2, 0)
            spreads.append([Spread.of(band, header.no_data) for band in bands])
            measured += values.size
    return spreads


def _spreads_of_other_images(index: Index, config: Config) -> list[Bands]:
    """Measure the other splits too, so that all of them get one verdict and one line of advice."""
    own = set(index.images.paths)
    spreads = []
    for split in config.present_splits:
        with contextlib.suppress(DataError):  # such as a split of ids or records, which names no image files
            images = split_images(config, split)[0]
            if own.isdisjoint(images):
                files = Files.at(images, config.store)
                spreads += _spreads(files, _sampled_headers(files), config.channels)
    return spreads

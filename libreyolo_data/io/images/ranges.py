"""Mapping the values of 16-bit and floating-point images to 0..255."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import ImageError

_TOP_16_BIT = 65535
_FLOAT_TOPS = (1, 255)
_OVERSHOOT = 1.001  # what rounding adds to a float image
_OUTLIERS = 0.001  # the share of pixels at each end that may be dead or hot
_VALUES_TO_MEASURE = 1 << 16
_LOWEST_8_BIT_TOP = 16  # a range that ends below this is one of floats
_VALUES_AT_ONCE = 1 << 20  # so that a large image is never held as floats
# What GIS tools write for missing pixels, with or without a tag that says so. They also use the ends of float32.
_USUAL_NO_DATA = (-9999, -32767, -32768)
_LEAST_HUGE = 1e38


class PixelRange(NamedTuple):
    """The values that become 0 and 255."""

    low: float = 0
    high: float = 0
    is_inferred: bool = False  # from a sample of the dataset, which a later image may contradict
    bands: tuple[
        tuple[float, float], ...
    ] = ()  # the range of each band, if they differ; all lie in low..high

    @classmethod
    def given(cls, ends: Any, channels: int) -> "PixelRange":
        """Return the range of a user's `[low, high]`, or of one such pair for each band. Raises `ValueError`."""
        pairs = np.atleast_2d(np.array(ends, np.float64))
        if pairs.shape not in ((1, 2), (channels, 2)):
            raise ValueError(f"is [low, high], or one such pair for each of the {channels} `channels`")
        lows, highs = pairs.T
        if not (np.isfinite(pairs).all() and (lows < highs).all()):
            raise ValueError("is [low, high], the values of black and of white, and low must be the smaller")
        bands = tuple(zip(lows.tolist(), highs.tolist()))
        return cls(float(lows.min()), float(highs.max()), bands=bands if len(set(bands)) > 1 else ())

    @classmethod
    def of_row(cls, row: NDArray[np.float64]) -> "PixelRange":
        """Undo `rows`."""
        low, high, is_inferred, *ends = row.tolist()
        bands = tuple(zip(ends[::2], ends[1::2])) if any(ends) else ()
        return cls(low, high, bool(is_inferred), bands)

    def rows(self, count: int, channels: int) -> NDArray[np.float64]:
        """Return the `Index.pixel_ranges` of `count` samples: the first three fields, then `bands` or zeros."""
        ends = np.ravel(self.bands) if self.bands else np.zeros(2 * channels)
        return np.tile([self.low, self.high, self.is_inferred, *ends], (count, 1))

    @property
    def is_given(self) -> bool:
        """Whether it is the dataset's `pixel_range`."""
        return self.high > self.low and not self.is_inferred

    @property
    def maps_8_bit(self) -> bool:
        """Whether it is meant for 8-bit images, and not only for the deeper ones beside them, in any band."""
        return self.is_given and any(_is_of_8_bits(*ends) for ends in self.bands or [(self.low, self.high)])

    def for_8_bit(self) -> "PixelRange":
        """Return it with 0..255, which changes nothing, for each band whose range is meant for deeper images."""
        return self._replace(bands=tuple(ends if _is_of_8_bits(*ends) else (0, 255) for ends in self.bands))


def _is_of_8_bits(low: float, high: float) -> bool:
    return low >= 0 and _LOWEST_8_BIT_TOP <= high <= 255


class Spread(NamedTuple):
    """What values some images hold."""

    lowest: float
    highest: float
    usual_low: float  # without the outliers
    usual_high: float
    is_float: bool
    is_whole: bool = True  # no measured value has a fraction

    @classmethod
    def of(cls, values: NDArray[np.number], no_data: float | None = None) -> "Spread":
        """Measure one image, without its missing pixels."""
        is_float = values.dtype.kind == "f"
        is_missing = _is_missing(values, no_data)
        finite = values[~is_missing] if is_missing.any() else values.ravel()
        if not finite.size:
            return cls(0, 0, 0, 0, is_float)
        lowest = float(finite.min())
        highest = float(finite.max())
        # A stride of 6 k + 1 shares no factor with the number of channels, so every channel is measured.
        stride = finite.size // _VALUES_TO_MEASURE // 6 * 6 + 1
        measured = finite[::stride]
        is_whole = not is_float or bool((measured == measured.round()).all())
        low, high = np.quantile(measured, [_OUTLIERS, 1 - _OUTLIERS], method="nearest").tolist()
        if low == high:  # all that the image shows is in those few pixels
            low = lowest
            high = highest
        return cls(lowest, highest, low, high, is_float, is_whole)

    @classmethod
    def joined(cls, spreads: list["Spread"]) -> "Spread":
        """Return the spread of several images together."""
        return cls(
            min(spread.lowest for spread in spreads),
            max(spread.highest for spread in spreads),
            min(spread.usual_low for spread in spreads),
            max(spread.usual_high for spread in spreads),
            any(spread.is_float for spread in spreads),
            all(spread.is_whole for spread in spreads),
        )

    def filled_range(self) -> PixelRange | None:
        """Return the range of the values' type if they fill it: 0..65535, or 0..1 or 0..255 for floats."""
        width = self.usual_high - self.usual_low
        tops = _FLOAT_TOPS if self.is_float else (_TOP_16_BIT,)
        for top in tops:
            # 14-bit data never passes a quarter of 16 bits, and thermal data lies in a narrow band.
            reaches_up = self.usual_high > top / 4 or self.highest == 0
            is_wide = width >= top / 8 or width == 0
            if self.lies_within(top) and reaches_up and is_wide:
                return PixelRange(0, top, is_inferred=True)
        return None

    def lies_within(self, top: float) -> bool:
        """Whether all values are from 0 to `top`."""
        return _lie_within(self.lowest, self.highest, top)

    def suggested_range(self) -> tuple[float, float]:
        """Return a range that shows the images well."""
        low = self.lowest
        high = self.highest
        if high - low > 4 * (self.usual_high - self.usual_low):  # outliers would leave the images flat
            low = self.usual_low
            high = self.usual_high
        return low, high if low < high else low + 1

    def suggested_band_range(self) -> tuple[float, float]:
        """Return a range for one of several bands. One of 8-bit values, beside deeper ones, keeps its levels."""
        is_8_bit = self.is_whole and _is_of_8_bits(self.lowest, self.highest)
        return (0, 255) if is_8_bit else self.suggested_range()

    def advice(self, bands: "list[Spread] | None" = None) -> str:
        """Return what was measured, and the line that maps it: with a range for each of `bands`, if given."""
        ranges = [band.suggested_band_range() for band in bands] if bands else [self.suggested_range()]
        pairs = ", ".join(f"[{_written(low)}, {_written(high)}]" for low, high in ranges)
        return (
            f"values from {_written(self.lowest)} to {_written(self.highest)}, and nothing says which of them "
            "are black and white. Add this line to the dataset's YAML:\n"
            f"pixel_range: {f'[{pairs}]' if bands else pairs}"
        )


def _is_missing(values: NDArray[Any], no_data: float | None) -> NDArray[np.bool_]:
    """Return which values are no measurements, in an image whose range is not given."""
    is_missing = np.zeros(values.shape, bool) if no_data is None else values == no_data
    if values.dtype.kind == "f":
        huge = min(_LEAST_HUGE, float(np.finfo(values.dtype).max))
        is_missing |= ~((values > -huge) & (values < huge))  # NaN too
    if values.dtype.kind in "fi":
        for usual in _USUAL_NO_DATA:
            is_missing |= values == usual
    return is_missing


def _written(value: float) -> str:
    """Return a number without an exponent, which YAML could take for text."""
    if value == math.floor(value):
        return str(int(value))
    return np.format_float_positional(value, precision=6, fractional=False, trim="-")


def _lie_within(lowest: float, highest: float, top: float) -> bool:
    return top - top * _OVERSHOOT <= lowest and highest <= top * _OVERSHOOT


def to_8_bit(
    values: NDArray[Any], pixel_range: PixelRange | None, name: str, no_data: float | None = None
) -> NDArray[np.uint8]:
    """Return an image's `values` as 0..255. NaN and `no_data` are black.

    An image that its dataset's range does not cover must fill its own type. With no range at all, the
    image belongs to no dataset, and is taken to fill it.
    """
    if pixel_range is not None and pixel_range.is_given:
        low, high = np.array(pixel_range.bands).T if pixel_range.bands else pixel_range[:2]
        levels = _stretched(values, low, high)
        if no_data is not None:
            levels[np.atleast_3d(values == no_data).repeat(levels.size // values.size, axis=2)] = 0
        return levels
    if values.dtype.kind != "u" or no_data is not None:
        is_missing = _is_missing(values, no_data)
        if is_missing.any():
            values = np.where(is_missing, 0, values)
    top = _white_level(values, pixel_range, name)  # raises for values that fill no range, also integers
    if values.dtype.kind == "f":
        return _stretched(values, 0, top)
    if values.dtype != np.uint16:
        values = np.clip(values, 0, _TOP_16_BIT)
    return np.right_shift(values, 8, out=np.empty(values.shape, np.uint8), casting="unsafe")


def _white_level(values: NDArray[np.number], pixel_range: PixelRange | None, name: str) -> float:
    """Return the value that is white in an image whose dataset was given no range, or raise if none fits."""
    highest = float(values.max())
    if pixel_range is None:
        return 1 if highest <= 1 else 255

    is_float = values.dtype.kind == "f"
    range_is_float = pixel_range.high in _FLOAT_TOPS
    if pixel_range.is_inferred and is_float == range_is_float:
        top = pixel_range.high
        is_far_darker = top == 255 and 0 < highest <= 1  # a 0..1 image among 0..255 ones
        if is_far_darker or not _lie_within(float(values.min()), highest, top):
            raise ImageError(
                f"{name}: unlike the dataset's other images, it has {Spread.of(values).advice()}"
            )
        return top

    spread = Spread.of(values)
    own_range = spread.filled_range()
    if own_range is None:
        raise ImageError(f"{name}: it has {spread.advice()}")
    return own_range.high


def _stretched(values: NDArray[Any], low: Any, high: Any) -> NDArray[np.uint8]:
    """Return (H, W, C) levels. `low` and `high` are numbers, or arrays with one for each band."""
    values = np.atleast_3d(values)
    wide_type = np.result_type(values.dtype, np.float32)
    levels = np.empty(np.broadcast_shapes(values.shape, np.shape(low)), np.uint8)
    gain = 255 / (high - low)
    if np.ndim(low):  # NumPy is several times as fast along a whole row as along a few bands
        low, high, gain = (np.full(levels.shape[1:], each, wide_type) for each in (low, high, gain))
    rows = _VALUES_AT_ONCE // levels[0].size + 1
    for top in range(0, len(values), rows):
        wide = np.clip(values[top : top + rows].astype(wide_type), low, high)
        wide -= low
        wide *= gain
        levels[top : top + rows] = np.fmax(wide, 0, out=wide).round()  # fmax makes NaN black
    return levels

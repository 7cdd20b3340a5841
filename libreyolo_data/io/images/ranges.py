"""Mapping the values of 16-bit and floating-point images to 0..255."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import ImageError

_TOP_16_BIT = 65535
_FLOAT_TOPS = (1, 255)
_OVERSHOOT = 1.001  # what rounding adds to a float image
_OUTLIERS = 0.001  # the share of pixels at each end that may be dead or hot
_VALUES_TO_MEASURE = 1 << 16
_LOWEST_8_BIT_TOP = 16  # a range that ends below this is one of floats


class PixelRange(NamedTuple):
    """The values that become 0 and 255. A row of `Index.pixel_ranges`."""

    low: float = 0
    high: float = 0
    is_inferred: bool = False  # from a sample of the dataset, which a later image may contradict

    @property
    def is_given(self) -> bool:
        """Whether it is the dataset's `pixel_range`."""
        return self.high > self.low and not self.is_inferred

    @property
    def maps_8_bit(self) -> bool:
        """Whether it is meant for 8-bit images, and not only for the deeper ones beside them."""
        return self.is_given and self.low >= 0 and _LOWEST_8_BIT_TOP <= self.high <= 255


class Spread(NamedTuple):
    """What values some images hold."""

    lowest: float
    highest: float
    usual_low: float  # without the outliers
    usual_high: float
    is_float: bool

    @classmethod
    def of(cls, values: NDArray[np.number]) -> "Spread":
        """Measure one image."""
        is_float = values.dtype.kind == "f"
        finite = values[np.isfinite(values)] if is_float else values.ravel()
        if not finite.size:
            return cls(0, 0, 0, 0, is_float)
        lowest = float(finite.min())
        highest = float(finite.max())
        # A stride of 6 k + 1 shares no factor with the number of channels, so every channel is measured.
        stride = finite.size // _VALUES_TO_MEASURE // 6 * 6 + 1
        low, high = np.quantile(finite[::stride], [_OUTLIERS, 1 - _OUTLIERS], method="nearest").tolist()
        if low == high:  # all that the image shows is in those few pixels
            low = lowest
            high = highest
        return cls(lowest, highest, low, high, is_float)

    @classmethod
    def joined(cls, spreads: list["Spread"]) -> "Spread":
        """Return the spread of several images together."""
        return cls(
            min(spread.lowest for spread in spreads),
            max(spread.highest for spread in spreads),
            min(spread.usual_low for spread in spreads),
            max(spread.usual_high for spread in spreads),
            any(spread.is_float for spread in spreads),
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

    def advice(self) -> str:
        """Return what was measured, and the line that maps it."""
        low = self.lowest
        high = self.highest
        if high - low > 4 * (self.usual_high - self.usual_low):  # outliers would leave the images flat
            low = self.usual_low
            high = self.usual_high
        if low == high:
            high = low + 1
        return (
            f"values from {_written(self.lowest)} to {_written(self.highest)}, and nothing says which of them "
            "are black and white. Add this line to the dataset's YAML:\n"
            f"pixel_range: [{_written(low)}, {_written(high)}]"
        )


def _written(value: float) -> str:
    """Return a number without an exponent, which YAML could take for text."""
    if value == math.floor(value):
        return str(int(value))
    return np.format_float_positional(value, precision=6, fractional=False, trim="-")


def _lie_within(lowest: float, highest: float, top: float) -> bool:
    return top - top * _OVERSHOOT <= lowest and highest <= top * _OVERSHOOT


def to_8_bit(values: NDArray[np.number], pixel_range: PixelRange | None, name: str) -> NDArray[np.uint8]:
    """Return an image's `values` as 0..255.

    An image that its dataset's range does not cover must fill its own type. With no range at all, the
    image belongs to no dataset, and is taken to fill it.
    """
    if pixel_range is not None and pixel_range.is_given:
        return _stretched(values, pixel_range.low, pixel_range.high)
    is_float = values.dtype.kind == "f"
    if is_float:
        values = np.nan_to_num(values, posinf=0, neginf=0)
    top = _white_level(values, pixel_range, name)  # raises for values that fill no range, also integers
    if is_float:
        return _stretched(values, 0, top)
    return (np.clip(values, 0, _TOP_16_BIT) >> 8).astype(np.uint8)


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


def _stretched(values: NDArray[np.number], low: float, high: float) -> NDArray[np.uint8]:
    wide = values.astype(np.result_type(values.dtype, np.float32))
    levels = (np.clip(wide, low, high) - low) * (255 / (high - low))
    return np.nan_to_num(levels, copy=False).round().astype(np.uint8)

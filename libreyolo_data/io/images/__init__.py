"""Encoded bytes to upright pixels."""

from .decode import Detail, as_rgb, decode_image, decode_rgb, decode_values
from .geometry import reduced_origin, reduction, shrink, turn_upright
from .headers import MAX_PIXELS, MAX_SIDE, Header, Size, for_channels, read_header

__all__ = [
    "MAX_PIXELS",
    "MAX_SIDE",
    "Detail",
    "Header",
    "Size",
    "as_rgb",
    "decode_image",
    "decode_rgb",
    "decode_values",
    "for_channels",
    "read_header",
    "reduced_origin",
    "reduction",
    "shrink",
    "turn_upright",
]

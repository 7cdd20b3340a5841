"""The fields at the start of a PNG file, which always lie at the same offsets."""

SIGNATURE = b"\x89PNG\r\n\x1a\n"
END_OF_HEADER = 33

# The colour types other than grey. Each is a sum of the bits for a palette (1), colour and alpha.
COLOUR_BIT = 2
ALPHA_BIT = 4
RGB = 2
PALETTE = 3
GREY_ALPHA = 4
RGBA = 6


def size(png: bytes) -> tuple[int, int]:
    """Return the width and height."""
    width = int.from_bytes(png[16:20], "big")
    height = int.from_bytes(png[20:24], "big")
    return width, height


def bit_depth(png: bytes) -> int:
    """Return the bits of one value."""
    return png[24]


def colour_type(png: bytes) -> int:
    """Return which channels a pixel has."""
    return png[25]

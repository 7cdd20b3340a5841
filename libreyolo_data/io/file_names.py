"""What a file's name says, and how names are compared."""

import os
import unicodedata

# HEIF and DNG are listed so that such a file is decoded by a Pillow plug-in or refused, never passed over.
IMAGE_EXTENSIONS = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".mpo",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
    ".jp2",
    ".pfm",
    ".ppm",
    ".pgm",
    ".heic",
    ".heif",
    ".dng",
)


def fold(name: str) -> str:
    """Return a name as Windows and macOS compare it: in one letter case, and with accents composed."""
    return unicodedata.normalize("NFC", name).lower()


def is_image(name: str) -> bool:
    """Whether a file name has an image extension, in any letter case."""
    return name.lower().endswith(IMAGE_EXTENSIONS)


def is_array(name: str) -> bool:
    """Whether a file is named like a NumPy array, which may be an image, a depth map or another tool's cache."""
    return name.lower().endswith(".npy")


def may_be_image(name: str) -> bool:
    """Whether a file can be read as an image, where a list or a label file names it as one."""
    return is_image(name) or is_array(name)


def stem_of(path: str) -> str:
    """Return the file name without its final extension."""
    name = path.rpartition(os.sep)[2].rpartition("/")[2]  # a URL has slashes on Windows too
    return name.rpartition(".")[0] or name

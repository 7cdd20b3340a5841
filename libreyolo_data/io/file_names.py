"""What a file's name says, and how names are compared."""

import os
import re
import sys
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
FORBIDDEN_ON_WINDOWS = re.compile(r'[\x00-\x1f\\:*?"<>|]')
_UNSAFE = re.compile(FORBIDDEN_ON_WINDOWS.pattern + r"|[\x85\u2028\u2029\ud800-\udfff#]")
_MOST_STEM_BYTES = 200  # file systems allow 255, and a place, a number and an extension may yet be added
NAMESAKE_MARK = (
    "~"  # between a stem that is taken, and the number that tells a written image from its namesake
)
_NAMESAKE_NUMBERS = re.compile(rf"(?<=.)({NAMESAKE_MARK}[0-9]+)+$")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com[1-9]|lpt[1-9]) *(\.|$)", re.IGNORECASE)


def fold(name: str) -> str:
    """Return a name as Windows and macOS compare it: in one letter case, and with accents composed."""
    return unicodedata.normalize("NFC", name).lower()


def is_windows_device(name: str) -> bool:
    """Whether Windows takes a name such as `aux.jpg` for a device, in whichever folder it is."""
    return bool(_WINDOWS_DEVICE.match(name))


def can_name_a_file(name: str) -> bool:
    """Whether this system gives a new file or folder just this name."""
    if name in ("", ".", "..") or "/" in name:
        return False
    if sys.platform != "win32":
        return True
    return not (FORBIDDEN_ON_WINDOWS.search(name) or is_windows_device(name) or name.endswith((".", " ")))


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


def portable_stem(path: str) -> str:
    """Return an image's stem as every system can store it."""
    name = _UNSAFE.sub("_", os.path.basename(path)).lstrip(". ")
    stem = stem_of(name) if may_be_image(name) else name
    stem = stem.encode()[:_MOST_STEM_BYTES].decode(errors="ignore").strip() or "image"
    return f"_{stem}" if is_windows_device(stem) else stem


def original_stem(path: str) -> str:
    """Return a stem that is the same for an image and for each copy of it that this package writes."""
    return _NAMESAKE_NUMBERS.sub("", portable_stem(path))

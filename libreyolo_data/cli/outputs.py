"""The files that commands write. None joins a dataset, or replaces a file that this package did not write."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import ConfigError

if TYPE_CHECKING:
    from PIL.Image import Image

    from ..config import Config

_SOFTWARE_TAG = 0x0131  # of EXIF
_SOFTWARE = "libreyolo-data"


def picture_path(asked: Path | None, default_name: str, config: "Config | None") -> Path:
    """Return where a picture goes. By default that is the working directory, or a temporary one if need be."""
    path = asked or Path(default_name)
    objection = _objection_to_picture(path, config)
    if objection is None:
        return path
    if asked:
        raise ConfigError(f"{asked} {objection}. Choose another --out.")
    return Path(tempfile.mkdtemp(prefix="libreyolo-data-")) / default_name


def _objection_to_picture(path: Path, config: "Config | None") -> str | None:
    """Return why a picture cannot be written to `path`, or None if it can."""
    from ..io.file_names import is_image

    if path.is_dir() or (_has_content(path) and not _is_own_picture(path)):
        return "exists, and was not written by this command"
    if not is_image(path.name):
        return "does not end as a picture does, in .jpg or .png"
    if _is_in_dataset(path, config):
        return "lies in a dataset, which the picture would join"
    return None


def _is_in_dataset(path: Path, config: "Config | None") -> bool:
    """Whether an image at `path` would become part of this dataset, or of any other."""
    from ..converting.destination import has_labelled_images, image_folder_around, is_in_guessed_root

    if image_folder_around(path, config) or has_labelled_images(path.parent):
        return True
    return config is not None and is_in_guessed_root(path, config)


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _is_own_picture(path: Path) -> bool:
    from ..io.images.pillow import open_file

    try:
        with path.open("rb") as file:
            return open_file(file).getexif().get(_SOFTWARE_TAG) == _SOFTWARE
    except OSError:
        return False


def save_picture(picture: "Image", path: Path) -> None:
    """Write `picture`, marked so that a later run may replace it."""
    from PIL.Image import Exif

    exif = Exif()
    exif[_SOFTWARE_TAG] = _SOFTWARE
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, quality=90, exif=exif)

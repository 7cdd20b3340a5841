"""How the copies for two trainers differ."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ....converting.map_folders import FOLDERS, MapFolders
from ....formats.writing import JPEG_AND_PNG, ImageRules

_LOSSLESS = ImageRules(JPEG_AND_PNG, is_lossless=True)


@dataclass(frozen=True)
class CopyRules:
    """What a trainer needs of a copy."""

    map_folders: Mapping[str, MapFolders]  # by task
    no_training_images: (
        str  # what stands in their place, so that the trainer's error for them says what to do
    )
    reads_json: bool  # else objects are always written as text labels
    needs_every_class: bool  # to have an image, in classification
    needs_training_files: bool  # to open class folders at all
    keys: Mapping[str, Any] = field(default_factory=dict)  # more for the copy's YAML
    images: ImageRules = _LOSSLESS


LIBREYOLO = CopyRules(
    map_folders={task: FOLDERS[task] for task in ("semantic", "depth", "restore")},
    no_training_images="not-copied--pass-lyd.feed-as-data-again",
    reads_json=True,
    needs_every_class=True,
    needs_training_files=False,
)
ULTRALYTICS = CopyRules(
    map_folders={"semantic": FOLDERS["semantic"], "depth": MapFolders("images", "depth", "depths_dir")},
    no_training_images="not-copied--pass-trainer=lyd.UltralyticsTrainer-again",
    reads_json=False,
    needs_every_class=False,
    needs_training_files=True,
)
TRAINED_ON = "trained_on"  # the key of a copy's YAML that leads a resumed run back to its source

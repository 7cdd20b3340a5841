"""Label and target files that belong to no image."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ...config import Config
from ...errors import Problem
from ...io.file_names import stem_of
from ...io.listing import Listing
from ...io.locations import folder_of, join, name_of
from ...io.paths import TargetLayout, find_orphans
from ..finding.names_files import NAME_FILES
from .label_signs import holds_labels, is_note

# Among labelled images, fewer orphans than either of these are leftovers of images that were deleted.
_FEWEST_UNPAIRED = 3
_IMAGES_PER_UNPAIRED = 10


def orphan_problems(paths: list[str]) -> list[Problem]:
    """Return the report of each file that belongs to no image."""
    return [Problem(path, None, "no image has this name", "files.orphan_label") for path in paths]


def orphan_labels(
    config: Config, split: str, images: list[str], used: set[str], layout: TargetLayout
) -> list[str]:
    """Return the label files of the split that belong to no image, also in folders that mirror none."""
    listing = config.listing.forgiving()
    paths = find_orphans(images, used, layout, listing)
    for entry in config.entries(split):
        for folder in _folders_without_images(str(entry), layout, listing):
            names = sorted(name for name in listing.files(folder) if name.lower().endswith(layout.extensions))
            paths += [join(folder, name) for name in names]
    image_lists = {str(entry) for name in config.splits for entry in config.entries(name)}
    paths = [path for path in paths if name_of(path) not in NAME_FILES and path not in image_lists]
    return [path for path in paths if not is_note(path, config.store)]


def _folders_without_images(entry: str, layout: TargetLayout, listing: Listing) -> list[str]:
    """Return the folders in the label tree of a split's `entry` that have files, and mirror no images."""
    store = listing.store
    top = layout.find_folder(entry, listing) if store.is_folder(entry) else None
    if top is None or top == entry or not listing.folders(top):
        return []
    with_images = (folder for folder in listing.tree(entry) if listing.image_names(folder))
    paired = {layout.find_folder(folder, listing) or folder for folder in with_images}
    unpaired = [folder for folder in listing.tree(top) if folder not in paired and listing.files(folder)]
    if not unpaired:
        return []
    # A link to a folder that is paired holds no other labels.
    real_paired = set(map(store.real_path, paired))
    return [folder for folder in unpaired if store.real_path(folder) not in real_paired]


def unpaired_images(
    images: list[str], bare: set[str], orphans: list[str], layout: TargetLayout, listing: Listing
) -> Iterator[Problem]:
    """Refuse the `bare` images of folders where orphans are too many to be leftovers of deleted images."""
    images_in = defaultdict(list)
    for image in images:
        images_in[folder_of(image)].append(image)
    orphans_in = defaultdict(list)
    for path in orphans:
        if holds_labels(path, listing.store):
            orphans_in[folder_of(path)].append(path)
    label_folder_of = {folder: layout.find_folder(folder, listing) or "" for folder in images_in}
    other_folders = orphans_in.keys() - label_folder_of.values()
    orphans_elsewhere = [path for folder in other_folders for path in orphans_in[folder]]

    for folder, neighbours in images_in.items():
        without_labels = [image for image in neighbours if image in bare]
        spare = orphans_in[label_folder_of[folder]]
        fewest = max(_FEWEST_UNPAIRED, len(neighbours) / _IMAGES_PER_UNPAIRED)
        if len(without_labels) == len(neighbours):
            spare = spare or orphans_elsewhere
        elif min(len(spare), len(without_labels)) < fewest:
            continue
        if not spare:
            continue
        example = min(spare)
        for image in without_labels:
            cause = f"has no label file at {layout.expected(image)}, while {example} pairs with no image"
            yield Problem(image, None, cause, "files.stray_label", True, image)


def orphan_targets(images: list[str], used: set[str], layout: TargetLayout, listing: Listing) -> list[str]:
    """Return the per-pixel targets that no image has. Further files of an image, such as `a_color.png`, are none."""
    spare = find_orphans(images, used, layout, listing)
    if not spare:
        return []
    folders = {folder_of(image) for image in images}
    names = (name for folder in folders for name in listing.files(folder))
    stems = {stem_of(name).removesuffix(layout.image_suffix) for name in names}

    def has_image(path: str) -> bool:
        name = name_of(path)
        return any(name[: cut.start()] in stems for cut in re.finditer("[_.-]", name))

    return [path for path in spare if not has_image(path)]

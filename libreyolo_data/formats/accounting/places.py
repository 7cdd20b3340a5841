"""Where, in and beside a split's folders, labels may be kept, and which images own the files there."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from ...config import Config, splits_by_name
from ...io.file_names import stem_of
from ...io.locations import common_folder, folder_of, is_within, join, parts_of, prefix_of, relative
from .label_signs import is_label_folder, is_prediction, parallel_folders


@dataclass
class SplitImages:
    """The images that a split takes from one folder."""

    labelled: list[str] = field(default_factory=list)
    bare: list[str] = field(default_factory=list)  # those with no label file


class LabelPlaces:
    """The folders around one split. A place is a folder that may hold labels.

    Attributes:
        images: The split's images, by folder.
        used: The label files that were read.
    """

    def __init__(self, config: Config, images: list[str], label_files: list[str]) -> None:
        self.config = config
        self.listing = config.listing.forgiving()
        self.used = set(filter(None, label_files))
        by_folder: dict[str, SplitImages] = defaultdict(SplitImages)
        for image, label_file in zip(images, label_files):
            group = by_folder[folder_of(image)]
            if label_file:
                group.labelled.append(image)
            else:
                group.bare.append(image)
        self.images = dict(by_folder)
        self._image_stems: dict[str, set[str]] = {}
        self._mirrors: dict[str, list[str]] = {}
        self._coverage: dict[tuple[str, str], bool] = {}

    @cached_property
    def label_folders(self) -> set[str]:
        """The folders of the label files that were read."""
        return {folder_of(path) for path in self.used}

    @cached_property
    def searched(self) -> list[str]:
        """The places to search: the folders of the bare images, those above them, and the label trees beside these."""
        above = self._folders_above()
        below = []
        for top in sorted(self._label_trees(above)):
            for folder in self.listing.tree(top):
                names_below_top = relative(folder, top).split("/")
                if not any(map(is_prediction, names_below_top)):
                    below.append(folder)
        return list(dict.fromkeys(above + below))

    def _folders_above(self) -> list[str]:
        """Return the folders that have bare images, and those above them as far as the root."""
        root = str(self.config.root)
        found: dict[str, None] = {}  # a set that keeps its order
        for folder, group in self.images.items():
            if not group.bare:
                continue
            # Images that lie outside the root are in a dataset of unknown extent.
            is_inside = is_within(folder, root)
            top = root if is_inside else folder_of(folder)
            while folder not in found:
                found[folder] = None
                if folder != top:
                    folder = folder_of(folder)
        return list(found)

    def _label_trees(self, above: list[str]) -> set[str]:
        """Return the tops of the trees that hold labels, or are named as if they did."""
        root = str(self.config.root)
        split_names = [name for name in self.listing.folders(root) if splits_by_name([name])]
        split_folders = [join(root, name) for name in split_names]
        tops = set(self.label_folders)
        for folder in above + split_folders:
            names = filter(is_label_folder, self.listing.folders(folder))
            tops.update(join(folder, name) for name in names)
        if not self.label_folders.isdisjoint(self.images):  # labels lie beside their images, in every split
            inside = [folder for folder in self.label_folders if folder.startswith(prefix_of(root))]
            tops.update(map(folder_of, inside))
        return tops

    def is_label_tree(self, place: str) -> bool:
        """Whether `place` is in a folder that is named for labels, and has none of the split's images."""
        names = self._names_below_root(place)
        return any(map(is_label_folder, names)) and place not in self.images

    def _names_below_root(self, place: str) -> list[str]:
        """The dataset's own folder may be called `labelled`, so only the folders that lead away from it count."""
        shared = common_folder([place, self.config.root])
        return parts_of(place)[len(parts_of(shared)) :]

    def mirrors(self, place: str) -> list[str]:
        """Return the folders whose images would have their labels in `place`: itself, and those parallel to it."""
        if place not in self._mirrors:
            parallels = self._parallel_image_folders(place)
            # The PNGs in a label tree are masks, and no images that own themselves.
            holds_only_labels = bool(parallels) and place not in self.images
            self._mirrors[place] = parallels if holds_only_labels else [place, *parallels]
        return self._mirrors[place]

    def _parallel_image_folders(self, place: str) -> list[str]:
        parts = parts_of(place)
        first = max(len(parts) - len(self._names_below_root(place)), 1)
        positions = [position for position in range(first, len(parts)) if is_label_folder(parts[position])]
        if not positions:
            return []
        parallels = parallel_folders(place, positions[-1], self.listing)
        return [self.listing.find_folder(folder) for name, folder in parallels if not is_label_folder(name)]

    def claimed_stems(self, place: str) -> set[str]:
        """Return the stems of the images that `place` mirrors, except the bare ones of this split."""
        claimed: set[str] = set()
        for mirror in self.mirrors(place):
            bare = self.images[mirror].bare if mirror in self.images else []
            claimed |= self._stems_in(mirror) - {stem_of(image).lower() for image in bare}
        return claimed

    def has_own_image(self, path: str, image: str) -> bool:
        """Whether a label file that is named much like `image` belongs to another image."""
        image_folder = folder_of(image)
        place = folder_of(path)
        stem = stem_of(path).lower()
        if image_folder in self.mirrors(place):
            return False
        if any(stem in self._stems_in(mirror) for mirror in self.mirrors(place)):
            return True
        # One flat folder may hold a second set of labels for the images of some other folder.
        others = (folder for folder in self._folders_of_all_splits if folder != image_folder)
        return any(stem in self._stems_in(other) and self._covers(place, other) for other in others)

    @cached_property
    def _folders_of_all_splits(self) -> list[str]:
        """The folders that any split may take images from."""
        folders = list(self.images)
        for split in self.config.splits:
            for entry in self.config.entries(split):
                folders += self.listing.tree(entry)
        return folders

    def _covers(self, place: str, image_folder: str) -> bool:
        """Whether most images of a folder have a file of their stem in `place`."""
        if (place, image_folder) not in self._coverage:
            stems = self._stems_in(image_folder)
            shared = stems.intersection(stem_of(name).lower() for name in self.listing.files(place))
            self._coverage[place, image_folder] = 2 * len(shared) > len(stems)
        return self._coverage[place, image_folder]

    def _stems_in(self, folder: str) -> set[str]:
        """Return the stems, in lower case, of the images in a folder."""
        if folder not in self._image_stems:
            names = self.listing.image_names(folder)
            self._image_stems[folder] = {stem_of(name).lower() for name in names}
        return self._image_stems[folder]

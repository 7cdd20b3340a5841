"""Exports in which one file labels a whole project: finding those files, and the images that they name."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ...config import Config, splits_by_name
from ...errors import ConfigError, DatasetNotFoundError, Problem
from ...io.listing import Listing
from ...io.locations import Location, folder_of, is_within, join, name_of, prefix_of, relative
from ...io.stores import ByteStore
from ..accounting.label_signs import is_prediction
from ..common.number_rows import as_utf8
from ..common.pairing import per_split
from .drawings import Drawing, point_order
from .records import Records

MAX_PROJECT_BYTES = 1 << 30
_HEAD_BYTES = 1 << 16
_MOST_FILES = 50  # a folder with more files of the extension has one for each image


class Signature(NamedTuple):
    """How a tool's files are told from others."""

    format: str
    extension: str
    pattern: re.Pattern[bytes]  # found near the start

    def fits(self, path: str, store: ByteStore) -> bool:
        """Whether a file is one of the tool's."""
        if not path.lower().endswith(self.extension):
            return False
        try:
            with store.open(path) as file:
                head = file.read(_HEAD_BYTES)
        except OSError:
            return False
        return self.pattern.search(as_utf8(head)) is not None

    def files_in(self, folder: str, listing: Listing) -> list[str]:
        """Return the tool's files that lie directly in `folder`."""
        names = sorted(
            name for name in listing.forgiving().files(folder) if name.lower().endswith(self.extension)
        )
        paths = [join(folder, name) for name in names]
        if len(paths) > _MOST_FILES and not self.fits(paths[0], listing.store):
            paths = [path for path in paths if re.search("annot|project|export", name_of(path).lower())]
            paths = paths[:_MOST_FILES]
        return [path for path in paths if self.fits(path, listing.store)]


class ProjectFile(NamedTuple):
    """A label file of a split."""

    path: str
    only_below: str | None = None  # the split takes only the images in this folder


class Labelled(NamedTuple):
    """One image of a project."""

    image: str | Problem  # its path, or why it was not found
    label_file: str
    drawing: Drawing | None  # None if nobody has labelled it
    line: int | None = None
    task: int | None = None  # its position from 1, in a file without lines

    @property
    def place(self) -> str:
        """Where its labels are, for a message."""
        if self.task:
            return f"task {self.task} of {self.label_file}"
        return f"{self.label_file}:{self.line}" if self.line else self.label_file


def describe_project(
    path: Location, listing: Listing, signature: Signature, splits_in: Callable[[str], list[str]]
) -> Config | None:
    """Describe a label file, or a folder with some. `splits_in` returns the splits that a file itself names."""
    is_file = listing.store.is_file(path)
    root = path.parent if is_file else path
    if is_file:
        files = [str(path)] if signature.fits(str(path), listing.store) else []
        root = root.parent if root.name.lower() == "annotations" else root
    else:
        files = _files_of_folder(path, listing, signature)
    if not files:
        return None

    splits: dict[str, list[str]] = {}
    for file in files:
        entry = relative(file, root)
        for split in splits_in(file) or splits_by_name([entry]) or ["train"]:
            splits.setdefault(split, []).append(entry)
    keys = {"format": signature.format, **splits}
    return Config(path, root, keys, listing, any_split=is_file and len(splits) == 1)


def _files_of_folder(root: Location, listing: Listing, signature: Signature) -> list[str]:
    names = [
        name for name in listing.folders(root) if splits_by_name([name]) or name.lower() == "annotations"
    ]
    folders = [root, *(root / name for name in names)]
    files = [file for folder in folders for file in signature.files_in(str(folder), listing)]
    return [file for file in files if not is_prediction(name_of(file).replace("result", ""))]


def project_files(config: Config, split: str, signature: Signature) -> list[ProjectFile]:
    """Return the label files of a split, whose entries are such files, or folders with them or with images."""
    files = []
    for entry in config.entries(split):
        if not config.exists(entry):
            raise DatasetNotFoundError(f"{config.source}: `{split}` names {entry}, which does not exist.")
        if config.store.is_file(entry):
            files.append(ProjectFile(str(entry)))
        else:
            files += _files_for_folder(config, split, entry, signature)
    return files


def _files_for_folder(
    config: Config, split: str, folder: Location, signature: Signature
) -> list[ProjectFile]:
    if "annotations" in config.keys:
        written = per_split(config, "annotations", config.own_split(split))
        return [ProjectFile(str(config.locate(written or "")), str(folder))]
    if own := signature.files_in(str(folder), config.listing):
        return [ProjectFile(path) for path in own]
    for parent in folder.parents:
        if is_within(parent, config.root) and (above := signature.files_in(str(parent), config.listing)):
            return [ProjectFile(path, str(folder)) for path in above]
    raise ConfigError(
        f"{config.source}: `{split}` names {folder}, but no {signature.extension} file of the format "
        f"{signature.format} lies in it or above it. Name that file under `annotations`."
    )


def is_taken(file: ProjectFile, image: str | Problem) -> bool:
    """Whether an image of `file` is in the split. One that is missing may be."""
    return (
        file.only_below is None or isinstance(image, Problem) or image.startswith(prefix_of(file.only_below))
    )


def gather(config: Config, labelled: list[Labelled]) -> Records:
    """Return the records of the images that were found and labelled, and a problem for each other one."""
    order = point_order(config, (each.drawing for each in labelled if each.drawing))
    records = Records(skeleton=order.skeleton())
    first: dict[str, Labelled] = {}
    for entry in labelled:
        image, label_file, drawing, line, task = entry
        if drawing is None:
            name = image.image if isinstance(image, Problem) else image
            cause = f"{name} has no finished annotation, so it is left out"
            records.problems.append(Problem(label_file, None, cause, "files.unused_images"))
        elif isinstance(image, Problem):
            records.problems.append(image)
        elif image in first:
            cause = f"labels {image}, which has labels in {first[image].place} already. Keep one of the two"
            cause = f"task {task} {cause}" if task else cause
            records.problems.append(Problem(label_file, line, cause, "labels.syntax", True, image))
        else:
            first[image] = entry
            records.add(image, label_file, drawing.document(order))
    return records


def unlisted_images(config: Config, split: str, labelled: Iterable[Labelled]) -> Iterator[Problem]:
    """Report the images that lie among those of a split, and that no label file names."""
    listed = {each.image for each in labelled if isinstance(each.image, str)}
    folders = {folder_of(image) for image in listed}
    entries = {entry for name in config.splits for entry in config.entries(name)}
    is_only_split = entries == set(config.entries(split)) and not config.any_split
    own_places = [entry if config.store.is_folder(entry) else entry.parent for entry in config.entries(split)]
    for folder in sorted(folders):
        # A folder that several splits draw on holds the images of the others too.
        is_own = any(place != config.root and is_within(folder, place) for place in own_places)
        if not (is_only_split or is_own):
            continue
        paths = (prefix_of(folder) + name for name in config.listing.image_names(folder))
        others = [path for path in paths if path not in listed]
        if others:
            cause = f"holds {len(others):,} images that no label file names, such as {min(others)}; they are left out"
            yield Problem(folder, None, cause, "files.unused_images")

"""Checks of which files there are, and how they pair up."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ...config import Config
from ...formats import format_name
from ...formats.finding.names_files import NAME_FILES
from ...io.file_names import is_image
from ...io.locations import folder_of, prefix_of
from ...structures.index import Index
from ...structures.object_kinds import BOXED_KINDS, IMAGE_LABEL
from ..context import CheckContext, file_place
from ..findings import Finding, Severity
from ..registry import check, check_problems

# Files that commonly lie among images, and that nobody expects to be read as one.
_COMPANIONS = (".txt", ".cache", ".json", ".xml", ".yaml", ".yml", ".csv", ".npy", ".names", ".labels")

check_problems(
    "files.missing_image",
    "Listed images that are not on disk",
    remedy="Restore the images, or delete their entries from the list or the annotations.",
)
check_problems(
    "files.moved",
    "Paths that were written on another machine, and whose images were found nearby",
    Severity.INFO,
    remedy="Nothing is needed if those are the right images. Correct the paths if other tools are to read them.",
)
check_problems(
    "files.stray_label",
    "Images whose labels are misplaced, misnamed or in a form that is not read",
    remedy="Move or rename each label file to where its image's labels are looked for, in the "
    "split's format.",
)
check_problems(
    "files.second_layout",
    "Splits with a second set of label files",
    remedy="Remove the set of labels that is out of date, or pass format= to choose one.",
)
check_problems(
    "classes.unknown_folder",
    "Images that are in no class of the train split",
    remedy="Rename the folder to a class of train, or add that class to train.",
)
check_problems(
    "coco.unknown_image",
    "Annotations of images that are not listed",
    remedy="Add the images to the JSON's `images`, or delete their annotations.",
)
check_problems(
    "coco.placeholder",
    "Placeholder categories",
    remedy="Remove the class with `libreyolo-data clean DATA --out DIR --drop NAME`, or leave it unused.",
)
check_problems(
    "records.invalid",
    "Records that cannot be used",
    remedy='Write these records again from their source, or leave them out with `on_error="skip"`.',
)
check_problems(
    "records.label_offset",
    "Assumptions about how labels are numbered",
    Severity.INFO,
    remedy="Check the class names with `libreyolo-data show`. If they are off by one, set "
    "`label_offset` in a YAML.",
)
check_problems(
    "records.channel_order",
    "Doubts about the order of the colours",
    remedy="Check the colours with `libreyolo-data show`, and set `swap_rb` in a YAML to true or false.",
)


@check(
    "files.missing_label",
    remedy="Label the images that show objects. An empty label file marks true background.",
)
def missing_label(context: CheckContext) -> Iterator[Finding]:
    what = "Images with no label file, which are background"
    for split in context.with_kind(*BOXED_KINDS):
        is_background = ~split.index.label_files.filled & ~split.is_refused
        yield from context.image_findings(split, is_background, Severity.INFO, what)


@check("files.unused_images", remedy="Add the images to a split or to its JSON if they should be used.")
def unused_images(context: CheckContext) -> Iterator[Finding]:
    what = "Folders of labelled images that are in no split"
    yield from context.problem_findings("files.unused_images", what)

    config = context.config
    if config is None or context.failures or config.any_split or format_name(config) != "coco":
        return
    listed: set[str] = set()
    for split in context.splits.values():
        listed.update(split.index.images.paths)
    present: set[str] = set()
    for folder in {folder_of(path) for path in listed}:
        present.update(prefix_of(folder) + name for name in config.listing.files(folder) if is_image(name))
    unlisted = sorted(present - listed)
    if unlisted:
        what = "Images that no JSON lists, and that are not used"
        yield context.counted_finding(Severity.INFO, what, None, map(file_place, unlisted), len(unlisted))


@check(
    "files.orphan_label",
    remedy="Restore or rename their images, add those to a split, or delete the label files.",
)
def orphan_label(context: CheckContext) -> Iterator[Finding]:
    orphans = _unused_label_files(context)
    for split in context.splits.values():
        orphans.update(problem.file for problem in split.problems_of_kind("files.orphan_label"))
    if orphans:
        what = "Label files that belong to no image of any split"
        places = map(file_place, sorted(orphans))
        yield context.counted_finding(Severity.WARNING, what, None, places, len(orphans))


def _unused_label_files(context: CheckContext) -> set[str]:
    """Return the text files among the labels that no split uses, even if their images are on disk."""
    config = context.config
    if config is None or context.failures:
        return set()
    if "slice" in config.keys or "sources" in config.keys:  # these leave samples out on purpose
        return set()
    used: set[str] = set()
    for split in context.splits.values():
        used.update(path for path in split.index.label_files if path.endswith(".txt"))
    present = set()
    for folder in {folder_of(path) for path in used}:
        for name in config.listing.files(folder):
            if name.endswith(".txt") and name not in NAME_FILES:
                present.add(prefix_of(folder) + name)
    for name in config.splits:  # a split's list of images may lie among the labels
        used.update(str(entry) for entry in config.entries(name))
    return present - used


@check("files.unsupported_ext", remedy="Convert those that are images to JPEG or PNG, and remove the rest.")
def unsupported_ext(context: CheckContext) -> Iterator[Finding]:
    yield from context.problem_findings("files.unsupported_ext", "Lines of a list that name no image")

    config = context.config
    if config is None or format_name(config) == "tfrecord":
        return
    what = "Files among the images that are not read"
    for split in context.splits:
        paths = _foreign_files(config, split)
        if paths:
            yield context.counted_finding(Severity.WARNING, what, split, map(file_place, paths), len(paths))


def _foreign_files(config: Config, split: str) -> list[str]:
    """Return the sorted files in a split's folders that are neither images nor their usual companions."""
    paths = []
    for entry in config.entries(split):
        for path in config.listing.walk(str(entry)):
            if not is_image(path) and not path.lower().endswith(_COMPANIONS):
                paths.append(path)
    return sorted(paths)


@check(
    "files.case_collision",
    remedy="Rename the files so that their names differ by more than the extension or the letter case.",
)
def case_collision(context: CheckContext) -> Iterator[Finding]:
    for finding in context.problem_findings("files.case_collision", "Images with two label files"):
        if finding.severity is Severity.ERROR:
            yield finding

    what = "Groups of images that share one label file"
    for split in context.splits.values():
        if not _finds_labels_by_name(split.index):
            continue
        stems = [path.rpartition(".")[0].lower() for path in split.index.images.paths]
        shared = {stem for stem, count in Counter(stems).items() if count > 1}
        if shared:
            places = (split.image_place(row) for row, stem in enumerate(stems) if stem in shared)
            yield context.counted_finding(Severity.WARNING, what, split.name, places, len(shared))


def _finds_labels_by_name(index: Index) -> bool:
    """Whether an image's labels follow from its file name, and not from its folder, its record or its id."""
    if index.schema.kind.is_whole_image:
        return False
    return index.images.spans is None and index.ids is None


@check(
    "classes.missing_folder",
    remedy="Add images of these classes to the split, or remove the classes from every split.",
)
def missing_folder(context: CheckContext) -> Iterator[Finding]:
    for split in context.with_kind(IMAGE_LABEL):
        missing = [name for name, count in zip(context.names, split.class_counts) if not count]
        if missing:
            message = f"Classes with no image in this split: {', '.join(missing[:10])}."
            yield context.finding(Severity.WARNING, message, split.name, count=len(missing), classes=missing)


@check("coco.duplicate_id", remedy="Give each image and each annotation in the JSON an id of its own.")
def duplicate_id(context: CheckContext) -> Iterator[Finding]:
    yield from context.problem_findings("coco.duplicate_id", "Images whose id is not theirs alone")

    # Samples that were pooled from several files may share ids through no fault of those files.
    if context.config is None or "sources" in context.config.keys:
        return
    what = "Annotations that share an id, which misleads pycocotools"
    for split in context.with_kind(*BOXED_KINDS):
        ids = split.objects.ids
        if ids is not None and ids.any():
            _, groups, group_sizes = np.unique(ids, return_inverse=True, return_counts=True)
            yield from context.object_findings(split, group_sizes[groups] > 1, Severity.WARNING, what)

"""Checks of which files there are, and how they pair up."""

import os
from collections import Counter
from collections.abc import Iterator

import numpy as np

from ...errors import Problem
from ...formats import format_name
from ...formats.common.names_files import NAME_FILES
from ...io.paths import is_image
from ...structures.object_kinds import BOXED_KINDS, IMAGE_LABEL
from ..context import Exam, images_at
from ..registry import check, check_problems, of_problems
from ..report import Finding, Severity

_COMPANIONS = (".txt", ".cache", ".json", ".xml", ".yaml", ".yml", ".csv", ".npy", ".names", ".labels")

check_problems("files.missing_image", "Listed images that are not on disk")
check_problems(
    "files.stray_label", "Images whose labels are misplaced, misnamed or in a form that is not read"
)
check_problems("files.second_layout", "Splits with a second set of label files")
check_problems("classes.unknown_folder", "Images that are in no class of the train split")
check_problems("coco.unknown_image", "Annotations of images that are not listed")
check_problems("coco.placeholder", "Placeholder categories")
check_problems("records.invalid", "Records that cannot be used")
check_problems("records.label_offset", "Assumptions about how labels are numbered", Severity.INFO)
check_problems("records.channel_order", "Doubts about the order of the colours")


@check("files.missing_label")
def missing_label(exam: Exam) -> Iterator[Finding]:
    for split in exam.with_kind(*BOXED_KINDS):
        yield from exam.of_images(
            split,
            ~split.index.label_files.filled,
            Severity.INFO,
            "Images with no label file, which are background",
        )


@check("files.unused_images")
def unused_images(exam: Exam) -> Iterator[Finding]:
    yield from of_problems(exam, "files.unused_images", "Folders of labelled images that are in no split")
    config = exam.config
    if config is None or exam.failures or config.any_split or format_name(config) != "coco":
        return
    listed = {path for split in exam.splits.values() for path in split.index.images.paths}
    folders = {os.path.dirname(path) for path in listed}
    files = (os.path.join(folder, name) for folder in folders for name in config.listing.files(folder))
    if unlisted := sorted(set(filter(is_image, files)) - listed):
        message = f"Images that no JSON lists, and that are not used: {len(unlisted):,}."
        places = (Problem(path, None, "") for path in unlisted)
        yield exam.finding(Severity.INFO, message, None, places, len(unlisted))


@check("files.orphan_label")
def orphan_label(exam: Exam) -> Iterator[Finding]:
    orphans = {
        problem.file
        for split in exam.splits.values()
        for problem in split.problems
        if problem.kind == "files.orphan_label"
    }
    if exam.config and not exam.failures and not {"slice", "sources"} & set(exam.config.keys):
        # Also those whose image is on disk, but in no split.
        used = {
            path
            for split in exam.splits.values()
            for path in split.index.label_files
            if path.endswith(".txt")
        }
        folders = {path.rpartition(os.sep)[0] for path in used}
        used |= {str(entry) for name in exam.config.splits for entry in exam.config.entries(name)}
        files = (
            f"{folder}{os.sep}{name}"
            for folder in folders
            for name in exam.config.listing.files(folder)
            if name.endswith(".txt") and name not in NAME_FILES
        )
        orphans |= set(files) - used
    if orphans:
        places = (Problem(path, None, "") for path in sorted(orphans))
        yield exam.finding(
            Severity.WARNING,
            f"Label files that belong to no image of any split: {len(orphans):,}.",
            None,
            places,
            len(orphans),
        )


@check("files.unsupported_ext")
def unsupported_ext(exam: Exam) -> Iterator[Finding]:
    yield from of_problems(exam, "files.unsupported_ext", "Lines of a list that name no image")
    for name in exam.splits if exam.config and format_name(exam.config) != "tfrecord" else ():
        assert exam.config is not None
        files = (path for entry in exam.config.entries(name) for path in exam.config.listing.walk(str(entry)))
        if others := sorted(
            path for path in files if not is_image(path) and not path.lower().endswith(_COMPANIONS)
        ):
            places = (Problem(path, None, "") for path in others)
            yield exam.finding(
                Severity.WARNING,
                f"Files among the images that are not read: {len(others):,}.",
                name,
                places,
                len(others),
            )


@check("files.case_collision")
def case_collision(exam: Exam) -> Iterator[Finding]:
    yield from (
        found
        for found in of_problems(exam, "files.case_collision", "Images with two label files")
        if found.severity is Severity.ERROR
    )
    for split in exam.splits.values():
        if (
            split.index.schema.kind.is_whole_image
            or split.index.images.spans is not None
            or split.index.ids is not None
        ):
            continue  # their labels do not follow from a file's name
        stems = [path.rpartition(".")[0].lower() for path in split.index.images.paths]
        if shared := {stem for stem, count in Counter(stems).items() if count > 1}:
            places = images_at(split, (row for row, stem in enumerate(stems) if stem in shared))
            yield exam.finding(
                Severity.WARNING,
                f"Groups of images that share one label file: {len(shared):,}.",
                split.name,
                places,
                len(shared),
            )


@check("classes.missing_folder")
def missing_folder(exam: Exam) -> Iterator[Finding]:
    for split in exam.with_kind(IMAGE_LABEL):
        if missing := [name for name, count in zip(exam.names, split.class_counts) if not count]:
            message = f"Classes with no image in this split: {', '.join(missing[:10])}."
            yield exam.finding(Severity.WARNING, message, split.name, count=len(missing), classes=missing)


@check("coco.duplicate_id")
def duplicate_id(exam: Exam) -> Iterator[Finding]:
    yield from of_problems(exam, "coco.duplicate_id", "Images whose id is not theirs alone")
    for split in exam.with_kind(*BOXED_KINDS) if exam.config and "sources" not in exam.config.keys else ():
        if (ids := split.index.objects.values.ids) is not None and ids.any():
            _, same, counts = np.unique(ids, return_inverse=True, return_counts=True)
            yield from exam.of_objects(
                split,
                counts[same] > 1,
                Severity.WARNING,
                "Annotations that share an id, which misleads pycocotools",
            )

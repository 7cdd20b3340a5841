"""What each export is parsed into, and the reader that serves every task from that."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ...config import Config
from ...config.description import resolved_once
from ...errors import ConfigError, EmptySplitError, Problem, list_problems
from ...index_ops.classes import own_background
from ...io.stores import ByteStore
from ...structures.index import Index, Schema, Skeleton
from ...structures.unlabelled import as_unlabelled
from ..accounting.unread import boxes_as_masks
from ..finding.label_files import of_other_splits
from ..labels.annotations import ImageAnnotation, Shape, to_index, upright
from ..labels.boxes import WrittenBoxes, confirm_form, given_form
from ..labels.cycle_collector import collector_paused
from ..labels.skeleton import read_skeleton
from ..labels.views import View, known_view
from ..masks import painted_from_outlines


@dataclass(eq=False)
class SplitAnnotations:
    """One split as its files have it, whatever the task. Entry i of the three lists is the same image."""

    images: list[str] = field(default_factory=list)
    label_files: list[str] = field(default_factory=list)  # "" where there is none
    annotations: list[ImageAnnotation] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # those of no listed image, such as a missing one
    names: tuple[str, ...] = ()  # the classes in id order, if the files list them
    skeletons: list[Skeleton] = field(default_factory=list)  # those that its files have
    unfinished: list[str] = field(
        default_factory=list
    )  # images that are listed, and that nobody has labelled
    store: ByteStore | None = None  # where the images are, if some are embedded

    def add(self, image: str, label_file: str, annotation: ImageAnnotation) -> None:
        """Add one image."""
        self.images.append(image)
        self.label_files.append(label_file)
        self.annotations.append(annotation)

    def boxes(self) -> WrittenBoxes:
        """Return the boxes of all images, where each is written as four numbers."""
        objects = list(self.objects())
        numbers = itertools.chain.from_iterable(each.points for each in objects)
        sizes = np.array([annotation.size or (np.nan, np.nan) for annotation in self.annotations], float)
        counts = [len(annotation.objects) for annotation in self.annotations]
        return WrittenBoxes(
            np.fromiter(numbers, np.float64, 4 * len(objects)).reshape(-1, 4),
            np.repeat(sizes.reshape(-1, 2), counts, axis=0),
            np.array([each.area for each in objects], float),
        )

    def with_form(self, config: Config, usual: str = "") -> "SplitAnnotations":
        """Give the boxes the description's `box_format`, or else confirm the form that is usual in their files."""
        given = given_form(config)
        for annotation in filter(attrgetter("objects"), self.annotations):
            annotation.box_form = given or annotation.box_form or usual
        forms = {annotation.box_form for annotation in self.annotations if annotation.objects}
        if given is None and len(forms) == 1:
            confirm_form(config, self.boxes(), forms.pop(), self._place_of)
        return self

    def _place_of(self, row: int) -> str:
        """Return where one of all the objects is written."""
        files = (
            file for file, annotation in zip(self.label_files, self.annotations) for _ in annotation.objects
        )
        file, shape = next(itertools.islice(zip(files, self.objects()), row, None))
        return f"{file}:{shape.line}" if shape.line else file

    def objects(self) -> Iterator[Shape]:
        """Return the objects of all images."""
        return itertools.chain.from_iterable(annotation.objects for annotation in self.annotations)


class Export(Protocol):
    """What an export's module provides, besides `recognise`."""

    @property
    def TASKS(self) -> tuple[str, ...]:
        """The tasks that it can carry."""

    def parse(self, config: Config, split: str) -> SplitAnnotations:
        """Read one split. What is wrong with one label is a problem, and raises nothing."""


@resolved_once
def _parsed(config: Config, export: Export, split: str) -> SplitAnnotations:
    """Choosing a task, reading a split and naming the classes of another all need the same annotations."""
    with collector_paused():
        return export.parse(config, split)


@dataclass(frozen=True)
class ExportReader:
    """The `Reader` of an export."""

    export: Export

    @property
    def TASKS(self) -> tuple[str, ...]:
        """The tasks that it can carry."""
        return self.export.TASKS

    def tasks(self, config: Config, split: str) -> list[str]:
        """Return the tasks that the split's shapes fit."""
        annotated = self._annotated(config, split)
        kinds = set(map(_task_of, annotated.objects()))
        if not kinds:
            has_tags = any(annotation.tags for annotation in annotated.annotations)
            return ["classify"] if has_tags else [self.TASKS[0]]
        if len(kinds) > 1:
            kinds.add("detect")  # every object has a box
        return [task for task in self.TASKS if task in kinds]

    def read(self, config: Config, split: str, task: str) -> Index:
        """Read one split for `task`."""
        annotated = self._annotated(config, split)
        if not annotated.images and not any(problem.fatal for problem in annotated.problems):
            causes = list_problems(annotated.problems, 3)
            raise EmptySplitError(f"{config.source}: `{split}` lists no images.\n{causes}".rstrip())
        problems = list(annotated.problems)
        annotations = annotated.annotations
        if task == "classify":
            annotations = [_with_its_tag(annotation) for annotation in annotations]
        problems += _notes_of_other_shapes(annotated, task, str(config.source))

        skeleton = self._skeleton(config, split) if task == "pose" else None
        schema = Schema(task, self._names(config, split, task, problems), skeleton)
        store = annotated.store or config.store
        view = known_view(config)
        with collector_paused():
            if task == "semantic":
                return _painted(annotated, schema.names, problems, store, view)
            is_void = None
            if schema.names and any(annotation.voids for annotation in annotations):
                annotations, is_void = _with_voids_as_objects(annotations, schema.names[0])
            index = to_index(
                annotated.images, annotated.label_files, annotations, schema, problems, store, view
            )
        return index if is_void is None else as_unlabelled(index, is_void)

    def _annotated(self, config: Config, split: str) -> SplitAnnotations:
        return _parsed(config, self.export, config.own_split(split))

    def _names(self, config: Config, split: str, task: str, problems: list[Problem]) -> tuple[str, ...]:
        """A class must have the same id in every split, also in one that lacks it."""
        if config.listed_names:
            return config.names or ()
        listed: dict[str, None] = {}
        found: set[str] = set()
        for annotated in self._all_splits(
            config, split, None if self._annotated(config, split).names else problems
        ):
            listed |= dict.fromkeys(annotated.names)
            if task == "classify":
                found.update(tag for annotation in annotated.annotations for tag in annotation.tags)
            else:
                found.update(each.name for each in annotated.objects())
        return (*listed, *sorted(found - listed.keys(), key=_numbers_by_value))

    def _all_splits(
        self, config: Config, split: str, problems: list[Problem] | None = None
    ) -> list[SplitAnnotations]:
        """Return the annotations of `split` and of the others that can be read, in the order of the splits."""
        found = dict(
            of_other_splits(config, split, lambda other: (other, self._annotated(config, other)), problems)
        )
        found[config.own_split(split)] = self._annotated(config, split)
        return [found[name] for name in config.splits if name in found]

    def _skeleton(self, config: Config, split: str) -> Skeleton:
        """A keypoint must have the same position in every split."""
        recorded = [
            skeleton for annotated in self._all_splits(config, split) for skeleton in annotated.skeletons
        ]
        orders = list(dict.fromkeys(skeleton.names for skeleton in recorded if skeleton.names))
        if len(orders) > 1:
            names = list(dict.fromkeys(name for order in orders for name in order))
            advice = config.how_to_add("keypoints", names)
            raise ConfigError(f"{config.source}: its splits or files have different keypoints. {advice}")
        annotated = self._annotated(config, split)
        skeleton = read_skeleton(config, next(iter(annotated.skeletons or recorded), None))
        most = max((len(each.keypoints) // 3 for each in annotated.objects()), default=0)
        if most > skeleton.count:
            raise ConfigError(
                f"{config.source}: objects have {most} keypoints, but `kpt_shape` has {skeleton.count}."
            )
        return skeleton


def _numbers_by_value(name: str) -> tuple[str, str]:
    return name.zfill(20) if name.isdecimal() else name, name


def _painted(
    annotated: SplitAnnotations,
    names: tuple[str, ...],
    problems: list[Problem],
    store: ByteStore,
    view: View | None,
) -> Index:
    """Return the semantic index whose class masks are painted from the annotations' shapes."""
    names = names or ("background",)
    annotations, is_void = _with_voids_as_objects(annotated.annotations, names[0])
    annotations = [_without_painted_masks(annotation) for annotation in annotations]
    index = to_index(
        annotated.images, annotated.label_files, annotations, Schema("segment", names), problems, store, view
    )
    if is_void.any():
        marked = index.objects.values.replace(ignored=is_void)
        index = index.replace(objects=index.objects.holding(marked))
    return painted_from_outlines(index, own_background(names))


def _with_voids_as_objects(
    annotations: list[ImageAnnotation], any_name: str
) -> tuple[list[ImageAnnotation], NDArray[np.bool_]]:
    """Put the unlabelled regions among the objects, to be measured with them, and return which (N,) those are."""
    joined = []
    is_void = []
    for annotation in annotations:
        objects = list(annotation.objects)
        flags = [False] * len(objects)
        for position, void in reversed(annotation.voids):
            position = min(position, len(annotation.objects))  # a group's shapes have become one object
            objects.insert(position, void._replace(name=any_name))
            flags.insert(position, True)
        joined.append(replace(annotation, objects=objects) if annotation.voids else annotation)
        is_void += flags
    return joined, np.array(is_void, bool)


def _task_of(shape: Shape) -> str:
    """Return the task that loses nothing of an object."""
    if shape.keypoints:
        return "pose"
    if shape.polygons or shape.rle:
        return "segment"
    return "obb" if shape.is_turned else "detect"


def _with_its_tag(annotation: ImageAnnotation) -> ImageAnnotation:
    """Return an image's one tag as its one object."""
    tags = list(dict.fromkeys(annotation.tags))
    tagged = ImageAnnotation(problems=list(annotation.problems), faults=annotation.faults, is_normalized=True)
    if len(tags) == 1:
        tagged.objects.append(Shape(tags[0], upright(0, 0, 1, 1)))
    else:
        found = f"the classes {', '.join(map(repr, tags))}" if tags else "no class"
        tagged.refuse(f"an image has {found}, and classify needs one")
    return tagged


def _without_painted_masks(annotation: ImageAnnotation) -> ImageAnnotation:
    """Class masks are painted from polygons, so an object that is given as pixels is refused."""
    cause = "a brushed mask cannot be used for semantic; export class masks, or use the task segment"
    refused = [
        Problem("", each.line or None, cause, "labels.syntax", True)
        for each in annotation.objects
        if each.rle
    ]
    return replace(annotation, problems=[*annotation.problems, *refused]) if refused else annotation


def _notes_of_other_shapes(annotated: SplitAnnotations, task: str, source: str) -> list[Problem]:
    """Return a report of each kind of label that `task` cannot hold."""
    objects = list(annotated.objects())
    unread = {}
    if task == "classify":
        unread["objects"] = len(objects)
    else:
        unread["classes of whole images"] = sum(len(annotation.tags) for annotation in annotated.annotations)
    if task not in ("pose", "classify"):
        unread["objects' keypoints"] = sum(bool(each.keypoints) for each in objects)
    if task == "classify":
        unread["`__ignore__` regions"] = sum(len(annotation.voids) for annotation in annotated.annotations)
    notes = []
    for what, count in unread.items():
        if count:
            cause = f"{task} cannot hold {count:,} {what}, so they are not read"
            notes.append(Problem(source, None, cause, "labels.unread"))
    if task in ("segment", "semantic"):
        bare = sum(not (each.polygons or each.rle or each.is_turned) for each in objects)
        notes += boxes_as_masks(source, bare, len(objects))
    return notes

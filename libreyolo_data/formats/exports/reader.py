"""What each export is parsed into, and the reader that serves every task from that."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Protocol

import numpy as np

from ...config import Config
from ...config.description import resolved_once
from ...errors import ConfigError, EmptySplitError, Problem
from ...io.stores import ByteStore
from ...structures.index import Index, Schema, Skeleton
from ..accounting.unread import boxes_as_masks
from ..finding.label_files import of_other_splits
from ..labels.boxes import WrittenBoxes, confirm_form, given_form
from ..labels.cycle_collector import collector_paused
from ..labels.image_labels import Document, Named, to_index, upright
from ..labels.skeleton import read_skeleton
from ..labels.views import View, known_view
from ..masks.painting import own_background, painted_from_outlines


@dataclass(eq=False)
class Records:
    """One split as its files have it, whatever the task. Entry i of the three lists is the same image."""

    images: list[str] = field(default_factory=list)
    label_files: list[str] = field(default_factory=list)  # "" where there is none
    documents: list[Document] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # those of no listed image, such as a missing one
    names: tuple[str, ...] = ()  # the classes in id order, if the files list them
    skeletons: list[Skeleton] = field(default_factory=list)  # those that its files have
    unfinished: list[str] = field(
        default_factory=list
    )  # images that are listed, and that nobody has labelled
    view: View | None = None  # the one that the tool is known to draw on
    store: ByteStore | None = None  # where the images are, if some are embedded

    def add(self, image: str, label_file: str, document: Document) -> None:
        """Add one image."""
        self.images.append(image)
        self.label_files.append(label_file)
        self.documents.append(document)

    def boxes(self) -> WrittenBoxes:
        """Return the boxes of all images, where each is written as four numbers."""
        objects = list(self.objects())
        numbers = itertools.chain.from_iterable(each.points for each in objects)
        sizes = np.array([document.size or (np.nan, np.nan) for document in self.documents], float)
        counts = [len(document.objects) for document in self.documents]
        return WrittenBoxes(
            np.fromiter(numbers, np.float64, 4 * len(objects)).reshape(-1, 4),
            np.repeat(sizes.reshape(-1, 2), counts, axis=0),
            np.array([each.area for each in objects], float),
        )

    def with_form(self, config: Config, usual: str = "") -> "Records":
        """Give the boxes the description's `box_format`, or else confirm the form that is usual in their files."""
        given = given_form(config)
        for document in filter(attrgetter("objects"), self.documents):
            document.box_form = given or document.box_form or usual
        forms = {document.box_form for document in self.documents if document.objects}
        if given is None and len(forms) == 1:
            confirm_form(config, self.boxes(), forms.pop(), self._place_of)
        return self

    def _place_of(self, row: int) -> str:
        """Return where one of all the objects is written."""
        files = (file for file, document in zip(self.label_files, self.documents) for _ in document.objects)
        file, named = next(itertools.islice(zip(files, self.objects()), row, None))
        return f"{file}:{named.line}" if named.line else file

    def objects(self) -> Iterator[Named]:
        """Return the objects of all images."""
        return itertools.chain.from_iterable(document.objects for document in self.documents)


class Export(Protocol):
    """What an export's module provides, besides `recognise`."""

    @property
    def TASKS(self) -> tuple[str, ...]:
        """The tasks that it can carry."""

    def parse(self, config: Config, split: str) -> Records:
        """Read one split. What is wrong with one label is a problem, and raises nothing."""


@resolved_once
def _parsed(config: Config, export: Export, split: str) -> Records:
    """Choosing a task, reading a split and naming the classes of another all need the same records."""
    with collector_paused():
        return export.parse(config, split)


@dataclass(frozen=True)
class RecordReader:
    """The `Reader` of an export."""

    export: Export

    @property
    def TASKS(self) -> tuple[str, ...]:
        """The tasks that it can carry."""
        return self.export.TASKS

    def tasks(self, config: Config, split: str) -> list[str]:
        """Return the tasks that the split's shapes fit."""
        records = self._records(config, split)
        kinds = set(map(_task_of, records.objects()))
        if not kinds:
            has_tags = any(document.tags for document in records.documents)
            return ["classify"] if has_tags else [self.TASKS[0]]
        if len(kinds) > 1:
            kinds.add("detect")  # every object has a box
        return [task for task in self.TASKS if task in kinds]

    def read(self, config: Config, split: str, task: str) -> Index:
        """Read one split for `task`."""
        records = self._records(config, split)
        if not records.images and not records.problems:
            raise EmptySplitError(f"{config.source}: `{split}` lists no images.")
        problems = list(records.problems)
        documents = records.documents
        if task == "classify":
            documents = [_with_its_tag(document) for document in documents]
        problems += _notes_of_other_shapes(records, task, str(config.source))

        skeleton = self._skeleton(config, split) if task == "pose" else None
        schema = Schema(task, self._names(config, split, task, problems), skeleton)
        store = records.store or config.store
        view = known_view(config) or records.view
        with collector_paused():
            if task == "semantic":
                return _painted(records, schema.names, problems, store, view)
            return to_index(records.images, records.label_files, documents, schema, problems, store, view)

    def _records(self, config: Config, split: str) -> Records:
        return _parsed(config, self.export, config.own_split(split))

    def _names(self, config: Config, split: str, task: str, problems: list[Problem]) -> tuple[str, ...]:
        """A class must have the same id in every split, also in one that lacks it."""
        if config.listed_names:
            return config.names or ()
        listed: dict[str, None] = {}
        found: set[str] = set()
        for records in self._all_splits(
            config, split, None if self._records(config, split).names else problems
        ):
            listed |= dict.fromkeys(records.names)
            if task == "classify":
                found.update(tag for document in records.documents for tag in document.tags)
            else:
                found.update(each.name for each in records.objects())
        return (*listed, *sorted(found - listed.keys(), key=_numbers_by_value))

    def _all_splits(self, config: Config, split: str, problems: list[Problem] | None = None) -> list[Records]:
        """Return the records of `split` and of the others that can be read, in the order of the splits."""
        found = dict(
            of_other_splits(config, split, lambda other: (other, self._records(config, other)), problems)
        )
        found[config.own_split(split)] = self._records(config, split)
        return [found[name] for name in config.splits if name in found]

    def _skeleton(self, config: Config, split: str) -> Skeleton:
        """A keypoint must have the same position in every split."""
        recorded = [skeleton for records in self._all_splits(config, split) for skeleton in records.skeletons]
        orders = list(dict.fromkeys(skeleton.names for skeleton in recorded if skeleton.names))
        if len(orders) > 1:
            names = list(dict.fromkeys(name for order in orders for name in order))
            advice = config.how_to_add("keypoints", names)
            raise ConfigError(f"{config.source}: its splits or files have different keypoints. {advice}")
        records = self._records(config, split)
        skeleton = read_skeleton(config, next(iter(records.skeletons or recorded), None))
        most = max((len(each.keypoints) // 3 for each in records.objects()), default=0)
        if most > skeleton.count:
            raise ConfigError(
                f"{config.source}: objects have {most} keypoints, but `kpt_shape` has {skeleton.count}."
            )
        return skeleton


def _numbers_by_value(name: str) -> tuple[str, str]:
    return name.zfill(20) if name.isdecimal() else name, name


def _painted(
    records: Records, names: tuple[str, ...], problems: list[Problem], store: ByteStore, view: View | None
) -> Index:
    """Return the semantic index whose class masks are painted from the records' shapes."""
    names = names or ("background",)
    documents = []
    is_void = []
    for document in records.documents:
        objects = list(document.objects)
        flags = [False] * len(objects)
        for position, void in reversed(document.voids):
            position = min(position, len(document.objects))  # a group's shapes have become one object
            objects.insert(position, void._replace(name=names[0]))  # any class will do, since it is ignored
            flags.insert(position, True)
        documents.append(_without_painted_masks(replace(document, objects=objects)))
        is_void += flags
    index = to_index(
        records.images, records.label_files, documents, Schema("segment", names), problems, store, view
    )
    if any(is_void):
        marked = index.objects.values.replace(ignored=np.array(is_void))
        index = index.replace(objects=index.objects.holding(marked))
    return painted_from_outlines(index, own_background(names))


def _task_of(named: Named) -> str:
    """Return the task that loses nothing of an object."""
    if named.keypoints:
        return "pose"
    if named.polygons or named.rle:
        return "segment"
    return "obb" if named.is_turned else "detect"


def _with_its_tag(document: Document) -> Document:
    """Return an image's one tag as its one object."""
    tags = list(dict.fromkeys(document.tags))
    tagged = Document(problems=list(document.problems), faults=document.faults, is_normalized=True)
    if len(tags) == 1:
        tagged.objects.append(Named(tags[0], upright(0, 0, 1, 1)))
    else:
        found = f"the classes {', '.join(map(repr, tags))}" if tags else "no class"
        tagged.refuse(f"an image has {found}, and classify needs one")
    return tagged


def _without_painted_masks(document: Document) -> Document:
    """Class masks are painted from polygons, so an object that is given as pixels is refused."""
    cause = "a brushed mask cannot be used for semantic; export class masks, or use the task segment"
    refused = [
        Problem("", each.line or None, cause, "labels.syntax", True) for each in document.objects if each.rle
    ]
    return replace(document, problems=[*document.problems, *refused]) if refused else document


def _notes_of_other_shapes(records: Records, task: str, source: str) -> list[Problem]:
    """Return a report of each kind of label that `task` cannot hold."""
    objects = list(records.objects())
    unread = {}
    if task == "classify":
        unread["objects"] = len(objects)
    else:
        unread["classes of whole images"] = sum(len(document.tags) for document in records.documents)
    if task not in ("pose", "classify"):
        unread["objects' keypoints"] = sum(bool(each.keypoints) for each in objects)
    if task != "semantic":
        unread["`__ignore__` regions"] = sum(len(document.voids) for document in records.documents)
    notes = []
    for what, count in unread.items():
        if count:
            cause = f"{task} cannot hold {count:,} {what}, so they are not read"
            notes.append(Problem(source, None, cause, "labels.unread"))
    if task in ("segment", "semantic"):
        bare = sum(not (each.polygons or each.rle or each.is_turned) for each in objects)
        notes += boxes_as_masks(source, bare, len(objects))
    return notes

"""From label files that each list many images to one split, with an account of what they do not list."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from ...config import Config, ImageFinder, resolved_once, split_images, splits_by_name
from ...config.description import SPLITS
from ...config.image_finder import Respell
from ...config.nearby import written_parts
from ...errors import ConfigError, Problem
from ...io.locations import folder_of, is_within, name_of, parts_of, prefix_of, relative
from ...structures.index import Skeleton
from ..finding.label_files import of_other_splits
from ..finding.label_sources import LabelSource
from ..labels.annotations import ImageAnnotation
from .reader import SplitAnnotations

_ROBOFLOW_TABLE = "_annotations."


@dataclass(eq=False)
class LabelFile:
    """What one file says. Its annotations name their images as it writes them."""

    path: str
    annotations: list[ImageAnnotation] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # those of no one image
    names: tuple[str, ...] = ()  # the classes in id order, if it lists them
    skeleton: Skeleton | None = None
    split_values: dict[str, set[str]] = field(
        default_factory=dict
    )  # by column that may sort its rows into splits
    respell: Respell | None = None  # how its tool renames images
    _annotation_of: dict[str, ImageAnnotation] = field(default_factory=dict)

    def annotation(self, image: str, line: int | None) -> ImageAnnotation:
        """Return the one annotation that gathers all rows about an image."""
        if image not in self._annotation_of:
            self._annotation_of[image] = ImageAnnotation(image=image, line=line)
            self.annotations.append(self._annotation_of[image])
        return self._annotation_of[image]

    def refuse(self, cause: str, line: int | None = None) -> None:
        """Note a malformed row that names no image."""
        self.problems.append(Problem(self.path, line, cause, "labels.syntax", fatal=True))

    def pass_over(self, cause: str, line: int | None = None) -> None:
        """Note something that is not read."""
        self.problems.append(Problem(self.path, line, cause, "labels.unread"))


@dataclass(frozen=True)
class ListingFormat:
    """A format whose label files list their images. Its own code only parses one file."""

    source: LabelSource
    parse_file: Callable[[Config, str], LabelFile]
    has_rows: bool = True  # several entries of a file may be about one image

    def parse(self, config: Config, split: str) -> SplitAnnotations:
        """Return the images that a split's label files list, and account for those beside them."""
        split = config.own_split(split)
        listed = _listed(config, self, split)
        files = self.source.of_split(config, split)
        annotated = replace(listed, images=[], label_files=[], annotations=[], problems=list(listed.problems))
        chosen = set(split_images(config, split).images) if _is_shared(config, split, files) else None
        for image, label_file, annotation in zip(listed.images, listed.label_files, listed.annotations):
            if chosen is None or image in chosen:
                annotated.add(image, label_file, annotation)
        if chosen is not None:
            annotated.problems += _in_no_split(config, split, listed, chosen)
        else:
            annotated.problems += self._on_namesakes(config, split, annotated)
        self._account_for_unlisted(config, split, files, annotated, chosen)
        annotated.problems += self.source.unused(config, split)
        return annotated

    def _on_namesakes(self, config: Config, split: str, annotated: SplitAnnotations) -> Iterator[Problem]:
        """Refuse the images in another split's folder that it labels otherwise. This split's own are then missing."""
        folders = set(map(folder_of, annotated.images))
        foreign = {
            folder for folder in folders if set(splits_by_name([relative(folder, config.root)])) - {split}
        }
        if not foreign:
            return
        for other in of_other_splits(config, split, lambda name: _listed(config, self, name)):
            annotation_of = dict(zip(other.images, other.annotations))
            for image, file, own in zip(annotated.images, annotated.label_files, annotated.annotations):
                names_folder = written_parts(own.image)[-2:] == parts_of(image)[-2:]
                is_guessed = folder_of(image) in foreign and not names_folder
                if is_guessed and _shapes(annotation_of.get(image, own)) != _shapes(own):
                    cause = f"the image {own.image!r} is missing; {image} is another split's, and has other labels"
                    yield Problem(file, own.line, cause, "files.missing_image", True, image)

    def _account_for_unlisted(
        self,
        config: Config,
        split: str,
        files: list[str],
        annotated: SplitAnnotations,
        chosen: set[str] | None,
    ) -> None:
        """Report the images that lie among a split's, and that no label file names."""
        roboflow_folders = {
            folder_of(file) for file in files if name_of(file).lower().startswith(_ROBOFLOW_TABLE)
        }
        folders = set(map(folder_of, annotated.images)) | roboflow_folders
        present = chosen or {
            prefix_of(each) + name for each in folders for name in config.listing.image_names(each)
        }
        unlisted = present.difference(annotated.images, annotated.unfinished)
        if unlisted:
            for other in of_other_splits(config, split, lambda name: _listed(config, self, name)):
                unlisted.difference_update(other.images, other.unfinished)
        # Roboflow writes no row for an image without objects. But one may be what a row with a wrong name means.
        if not any(problem.fatal for problem in annotated.problems):
            backgrounds = {image for image in unlisted if folder_of(image) in roboflow_folders}
            for image in sorted(backgrounds):
                annotated.add(image, "", ImageAnnotation())
            unlisted -= backgrounds
        if unlisted:
            cause = (
                f"has no entry for {len(unlisted):,} images, such as {min(unlisted)}, so they are left out"
            )
            annotated.problems.append(Problem(files[0], None, cause, "files.unused_images"))


def _shapes(annotation: ImageAnnotation) -> set[object]:
    return {*annotation.tags, *((shape.name, *shape.points) for shape in annotation.objects)}


@resolved_once
def _parsed(config: Config, parse_file: Callable[[Config, str], LabelFile], path: str) -> LabelFile:
    return parse_file(config, path)


def _is_shared(config: Config, split: str, files: list[str]) -> bool:
    """Whether a split's entries name images, and choose among those of label files that lie elsewhere."""
    entries = config.entries(split)
    is_own = any("*" in entry or is_within(files[0], entry) for entry in entries)
    return "annotations" in config.keys or not is_own


@resolved_once
def _listed(config: Config, format: ListingFormat, split: str) -> SplitAnnotations:
    """Return all that a split's label files say of the images that were found, and a problem for each other one."""
    paths = format.source.of_split(config, split)
    is_shared = _is_shared(config, split, paths)
    files = [_parsed(config, format.parse_file, path) for path in paths]
    annotated = SplitAnnotations(
        problems=[problem for file in files for problem in file.problems],
        names=tuple(dict.fromkeys(name for file in files for name in file.names)),
        skeletons=[file.skeleton for file in files if file.skeleton],
    )
    # Files for one image each lie in one folder, and their names are judged together.
    entries_of: dict[str, list[tuple[LabelFile, ImageAnnotation]]] = defaultdict(list)
    for file in files:
        if not is_shared:
            confirm_one_split(config, file)
            annotated.problems += _subsets_left_out(file)
        own = [(file, each) for each in file.annotations if is_shared or each.split in ("", split)]
        entries_of[folder_of(file.path) if len(file.annotations) == 1 else file.path] += own

    has_own_file = not is_shared or isinstance(config.keys.get("annotations"), dict)
    folders = list(filter(config.store.is_folder, config.entries(split))) if has_own_file else []
    row_of: dict[str, int] = {}
    for entries in filter(None, entries_of.values()):
        first = entries[0][0]
        finder = ImageFinder(config, first.path, folders, respell=first.respell)
        images = finder.find([annotation.image for _, annotation in entries])
        for (file, annotation), image in zip(entries, images):
            if annotation.is_unfinished:
                name = image if isinstance(image, str) else annotation.image
                cause = f"{name} has no finished annotation, so it is left out"
                annotated.problems.append(Problem(file.path, None, cause, "files.unused_images"))
                annotated.unfinished.append(name)
            elif isinstance(image, Problem):
                if not annotation.is_implied:
                    annotated.problems.append(replace(image, file=file.path, line=annotation.line))
            elif image in row_of:
                _add_repeat(annotated, row_of[image], file.path, annotation, format.has_rows)
            else:
                row_of[image] = len(annotated.images)
                annotated.add(image, file.path, annotation)
    return annotated


def _add_repeat(
    annotated: SplitAnnotations, row: int, label_file: str, annotation: ImageAnnotation, has_rows: bool
) -> None:
    """Join rows about one image, since each would show the other's objects as background. Refuse other repeats."""
    first = annotated.annotations[row]
    first_file = annotated.label_files[row]
    if has_rows and label_file == first_file:
        annotated.annotations[row] = replace(
            first,
            objects=first.objects + annotation.objects,
            tags=first.tags + annotation.tags,
            problems=first.problems + annotation.problems,
        )
        return
    image = annotated.images[row]
    place = (
        f"{first_file}:{first.line}" if first.line else f"{first.title} of {first_file}".removeprefix(" of ")
    )
    cause = (
        f"{annotation.title} labels {image}, which is labelled in {place} too. Keep one of the two".lstrip()
    )
    annotated.problems.append(Problem(label_file, annotation.line, cause, "labels.syntax", True, image))


def confirm_one_split(config: Config, file: LabelFile) -> None:
    """Raise if a column sorts the rows of a split's file into several splits."""
    for key, values in file.split_values.items():
        if len(values) > 1 and (key == "split" or splits_by_name(list(values))):
            raise ConfigError(
                f"{file.path}: its `{key}` column has the values {sorted(values)[:5]}, but splits are told only by "
                "folders and file names. Save one file for each, such as train.csv and val.csv, or else use all rows. "
                + config.how_to_add("ignore_keys", [key])
            )


def _subsets_left_out(file: LabelFile) -> Iterator[Problem]:
    for subset in sorted({annotation.split for annotation in file.annotations}.difference(SPLITS, [""])):
        cause = f"the subset {subset!r} is in no split. To use it, name every split's image folders in a YAML"
        yield Problem(file.path, None, cause, "files.unused_images")


def _in_no_split(config: Config, split: str, listed: SplitAnnotations, chosen: set[str]) -> list[Problem]:
    """Report the listed images that no split's entries choose."""
    left = set(listed.images) - chosen
    if left:
        for other in of_other_splits(config, split, lambda name: split_images(config, name)):
            left.difference_update(other.images)
    if not left:
        return []
    cause = f"lists {len(left):,} images that are in no split, such as {min(left)}"
    return [Problem(listed.label_files[0], None, cause, "files.unused_images")]

"""Label files that each cover many images: finding them in a folder, and those that a split names.

The names of TFRecord files are here too, since they tell a YAML's format before that format's code is imported.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from ...config import Config, splits_by_name
from ...config.description import SPLIT_ALIASES
from ...config.moved import moved_hint
from ...errors import DatasetNotFoundError, Problem
from ...io.file_names import stem_of
from ...io.listing import Listing
from ...io.locations import Location, folder_of, is_within, join, name_of, relative
from ...io.stores import ByteStore
from ...io.text import peek_text
from ..accounting.label_signs import is_prediction
from .pairing import per_split

_LABEL_FOLDERS = ("annotations", "labels", "data")
_MOST_FILES = 50  # a folder with more files of the kind has one for each image
_FILES_SAMPLED = 5
_NAMED_LIKE_AN_EXPORT = re.compile("annot|project|export", re.IGNORECASE)
_SHARD = re.compile(r"(?P<start>.*)-(?P<number>\d+)-of-(?P<count>\d+)(?P<end>.*)")
_SHARD_DEPTH = 4  # TFDS keeps its shards in <name>/<config>/<version>
_MANY_FILES = 100  # a folder with this many other files holds no folders of shards
_FOLDERS_SEARCHED = 20

_NAME = re.compile(r"\.(tfrecords?|tfrec|record)(-\d+-of-\d+)?(\.(gz|gzip|zlib|z))?$", re.IGNORECASE)


@dataclass(frozen=True)
class LabelSource:
    """How to find the label files of one format."""

    format: str
    is_named: Callable[[str], bool]  # judges a file by its name
    fits: Callable[[str, ByteStore], bool]  # judges it by its start
    is_sharded: bool = False  # the files hold the images too, and come in numbered sets
    split_names: Mapping[str, str] = field(default_factory=lambda: SPLIT_ALIASES, hash=False)

    def recognise(
        self, path: Location, listing: Listing, splits_in: Callable[[str], list[str]] = lambda file: []
    ) -> Config | None:
        """Describe a label file, or a folder with some. `splits_in` returns the splits that a file itself names."""
        is_file = not listing.store.is_folder(path)
        root = path
        if is_file:
            is_nested = path.parent.name.lower() in _LABEL_FOLDERS and not self.is_sharded
            root = path.parent.parent if is_nested else path.parent
            files = [str(path)] if self.is_named(path.name) and self.fits(path, listing.store) else []
        else:
            files = self.below(root, listing)
        if not files:
            return None
        splits: dict[str, list[str]] = {}
        unnamed = []
        for file in files:
            entry = relative(file, root)
            own = splits_in(file) or list(splits_by_name([entry], self.split_names))
            for split in own:
                splits.setdefault(split, []).append(entry)
            if not own:
                unnamed.append(entry)
        if unnamed and "train" not in splits:
            splits = {"train": unnamed, **splits}
        keys = {"format": self.format, **splits}
        return Config(path, root, keys, listing, any_split=is_file and len(splits) == 1)

    def below(self, root: str, listing: Listing) -> list[str]:
        """Return a dataset's label files. A folder that has one for each image stands for them."""
        listing = listing.forgiving()
        if self.is_sharded:
            return self._shards_below(root, listing, _SHARD_DEPTH)
        folders = [root, join(root, "images")]  # TensorFlow's tutorials keep their tables there
        for parent in [root, *_label_folders_in(root, listing)]:
            folders += _label_folders_in(parent, listing)
        entries = []
        for folder in folders:
            files = self._files_in(folder, listing)
            entries += [folder] if len(files) > _MOST_FILES else files
        # A damaged file that is named like the other splits' must be refused, and not passed over.
        names = set(map(name_of, entries))
        for folder in folders:
            entries += [join(folder, name) for name in names & listing.files(folder)]
        return sorted(set(entries))

    def _shards_below(self, folder: str, listing: Listing, depth: int) -> list[str]:
        """Return the files in a folder or, if it has none, those in the folders below it."""
        names = sorted(filter(self.is_named, listing.files(folder)))
        if names and self.fits(join(folder, names[0]), listing.store):
            return [join(folder, name) for name in names]
        if depth == 0 or len(listing.files(folder)) >= _MANY_FILES:
            return []
        inner = listing.folders(folder)
        inner = inner[:_FOLDERS_SEARCHED] + [
            name for name in inner[_FOLDERS_SEARCHED:] if _is_for_labels(name)
        ]
        return [file for name in inner for file in self._shards_below(join(folder, name), listing, depth - 1)]

    def _files_in(self, folder: str, listing: Listing) -> list[str]:
        files = [join(folder, name) for name in sorted(filter(self.is_named, listing.files(folder)))]
        if len(files) > _MOST_FILES:
            if any(self.fits(file, listing.store) for file in files[:_FILES_SAMPLED]):
                return files
            files = [file for file in files if _NAMED_LIKE_AN_EXPORT.search(name_of(file))][:_MOST_FILES]
        fitting = [file for file in files if not _is_output(file, listing) and self.fits(file, listing.store)]
        if len(fitting) in (0, len(files)):
            return fitting
        # Where each image has a file, one that does not fit is damaged, and must not be passed over.
        stems = set(map(stem_of, listing.image_names(folder)))
        if stems.isdisjoint(map(stem_of, fitting)):
            return fitting
        return [file for file in files if file in fitting or stem_of(file) in stems]

    def of_split(self, config: Config, split: str, takes_part: bool = False) -> list[str]:
        """Return what `annotations` names for a split, or else the files that its entries name or hold.

        Args:
            takes_part: A shard that an entry names is read without the others of its set.
        """
        named = None if self.is_sharded else per_split(config, "annotations", split)
        files: dict[str, None] = {}  # a set that keeps its order
        for entry in [config.locate(named)] if named else config.entries(split):
            found = self._of_entry(config, config.own_split(split), entry)
            if not self.is_sharded or (takes_part and found == [entry]):
                files |= dict.fromkeys(found)
                continue
            for file in found:
                if file not in files:
                    files |= dict.fromkeys(_whole_set(config, Location(file)))
        return list(files)

    def _of_entry(self, config: Config, split: str, entry: Location) -> list[str]:
        if config.store.is_file(entry):
            return [str(entry)]
        if config.store.is_folder(entry):
            files = self._for_folder(config, split, entry)
        elif "*" in entry:
            files = [
                file for file in config.matches(entry) if self.is_sharded or self.is_named(name_of(file))
            ]
        else:
            hint = moved_hint(config)
            raise DatasetNotFoundError(
                f"{config.source}: `{split}` names {entry}, which does not exist.{hint}"
            )
        if not files:
            raise DatasetNotFoundError(
                f"{config.source}: `{split}` names {entry}, which has no label file of the format {self.format!r}."
                + (
                    ""
                    if self.is_sharded
                    else " Name each split's file, as in `annotations: {train: FILE, val: FILE}`."
                )
            )
        return files

    def _for_folder(self, config: Config, split: str, folder: Location) -> list[str]:
        """Return the label files in a split's folder, or else those above it, which may serve other splits too."""
        if self.is_sharded:
            entries = [relative(file, folder) for file in self.below(folder, config.listing)]
            splits = splits_by_name(entries, self.split_names)
            return [join(folder, entry) for entry in (splits.get(split, []) if len(splits) > 1 else entries)]
        above = [
            parent for parent in folder.parents if is_within(parent, config.root) or parent == folder.parent
        ]
        for place in [folder, *(folder / name for name in _LABEL_FOLDERS), *above]:
            if files := self._files_in(place, config.listing.forgiving()):
                return files
        return []

    def unused(self, config: Config, split: str) -> Iterator[Problem]:
        """Report, with the first split, the label files that splits guessed from their names leave out."""
        if config.source != config.root or config.own_split(split) != next(iter(config.splits)):
            return
        entries = [entry for name in config.splits for entry in config.entries(name)]
        used = {*entries, *(file for entry in entries if "*" in entry for file in config.matches(entry))}
        folders = list(filter(config.store.is_folder, entries))
        cause = "holds labels that are in no split. To use them, name every split's files in a YAML"
        for file in self.below(config.root, config.listing):
            # A file in or above a split's folder is found from there.
            if (
                not any(is_within(file, entry) or is_within(entry, folder_of(file)) for entry in folders)
                and file not in used
            ):
                yield Problem(file, None, cause, "files.second_layout")


def has_extension(*extensions: str) -> Callable[[str], bool]:
    """Return the `is_named` of files that end in one of `extensions`, in any letter case."""
    return lambda name: name.lower().endswith(extensions)


def _is_for_labels(name: str) -> bool:
    return name.lower() in _LABEL_FOLDERS or bool(splits_by_name([name]))


def _label_folders_in(folder: str, listing: Listing) -> list[str]:
    """Return the folders in `folder` that are named for a split or for labels."""
    names = [name for name in listing.folders(folder) if _is_for_labels(name) and not is_prediction(name)]
    return [join(folder, name) for name in names]


def _is_output(file: str, listing: Listing) -> bool:
    """Whether a file is named like a model's output, and not after an image. Label Studio writes `result.json`."""
    path = Location(file)
    if not is_prediction(path.name) or path.name.lower().endswith("result.json"):
        return False
    return not any(other != path.name and stem_of(other) == path.stem for other in listing.files(path.parent))


def set_name(file: str) -> str:
    """Return what the paths of all shards of a set have in common. Any other file is a set of its own."""
    shard = _SHARD.fullmatch(file)
    return f"{shard['start']}-*-of-{shard['count']}*" if shard else file


def _whole_set(config: Config, path: Location) -> list[str]:
    """Return all shards of the set that `path` belongs to, or only `path` if it is no shard."""
    own = _SHARD.fullmatch(path.name)
    if own is None:
        return [str(path)]
    # Hugging Face ends each shard's name with a hash of its own.
    listed = filter(None, map(_SHARD.fullmatch, sorted(config.listing.forgiving().files(path.parent))))
    name_of_number = {
        int(shard["number"]): shard[0]
        for shard in listed
        if set_name(shard[0]) == set_name(path.name) and Location(shard[0]).suffix == path.suffix
    }

    def shard_of(number: int) -> Location:
        usual = f"{own['start']}-{number:0{len(own['number'])}}-of-{own['count']}{own['end']}"
        return path.parent / (
            usual if config.store.is_file(path.parent / usual) else name_of_number.get(number, usual)
        )

    count = int(own["count"])
    counts_from_one = config.store.is_file(shard_of(count)) and not config.store.is_file(shard_of(0))
    shards = []
    for number in range(counts_from_one, counts_from_one + count):
        shard = shard_of(number)
        if not config.store.is_file(shard):
            raise DatasetNotFoundError(
                f"{config.source}: the shard {shard} is missing, and only {len(name_of_number)} of its {count} "
                "shards are there. Fetch the others."
            )
        shards.append(str(shard))
    return shards


def starts_with(pattern: re.Pattern[bytes]) -> Callable[[str, ByteStore], bool]:
    """Return the `fits` of files that have `pattern` near their start."""
    return lambda path, store: pattern.search(peek_text(path, store).encode()) is not None


def is_record_file(name: str) -> bool:
    """Whether a file is named like a TFRecord."""
    return bool(_NAME.search(name))


RECORD_FILES = LabelSource("tfrecord", is_record_file, lambda path, store: True, is_sharded=True)

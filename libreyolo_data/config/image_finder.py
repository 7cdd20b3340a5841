"""Finding the images that a list or a label file names. Every reader does it here.

A path that exists wins. Otherwise an image is found by the end of its path, since tools write the folders of their
own machine. Names that are written with one folder are judged together: they lie in the folders that fit it best,
and a name that those lack is a missing image, whatever namesake lies elsewhere.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from ..errors import Problem
from ..io.file_names import fold, stem_of
from ..io.locations import (
    Location,
    absolute,
    folder_of,
    is_within,
    join,
    name_of,
    prefix_of,
    relative,
)
from ..io.routing import admit
from ..io.stores import Span
from ..io.urls import is_url, without_secrets
from ..structures.prefetch import ahead
from .description import Config, resolved_once, splits_by_name
from .nearby import DATA_FOLDERS, is_absolute, near_tails, written_parts

Respell = Callable[[str], str]  # turns a file's name into what a tool would have stored it as
_NAMES_PROBED = 20  # of one written folder, to tell where it starts
_MOST_NAMESAKES = 50  # a name that still fits more images is ambiguous, without a look at each
_NUMBERED = re.compile(r"(\D+)\d+")


class _Fit(NamedTuple):
    """How well a folder here fits a written one. The greater is the better."""

    depth: int  # how many folders both end in
    shared: int  # how many of its folders below the root the written one names
    split: int  # 1 if it is named for the label file's split, and -1 if for another


@dataclass(slots=True)
class _Match:
    """What one name leads to."""

    images: Sequence[str] = ()  # none if it is missing, and several if it is ambiguous
    is_exact: bool = False  # it is the very path that was written


class _Namesakes:
    """The images in some folders, by each name that may stand for them."""

    def __init__(self, config: Config, folders: Iterable[str], respell: Respell | None) -> None:
        self._respell = respell
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._by_respelled: dict[str, list[str]] = defaultdict(list)
        self._by_folder: dict[int, dict[str, list[str]]] = {}
        for folder in folders:
            prefix = prefix_of(folder)
            for file in config.listing.forgiving().image_names(folder):
                name = fold(file)
                self._by_name[name].append(prefix + file)
                self._by_name[stem_of(name)].append(prefix + file)
                if respell:
                    self._by_respelled[respell(name)].append(prefix + file)

    def of(self, file: str) -> list[str]:
        """Return the images called `file`: in any letter case, without their extension, or escaped as in a URL."""
        if images := self._by_name.get(fold(file)):
            return images
        unescaped = fold(unquote(file.partition("?")[0]))
        respelled = self._by_respelled.get(self._respell(unescaped), []) if self._respell else []
        return self._by_name.get(unescaped) or respelled

    def narrowed(self, images: list[str], parts: list[str]) -> list[str]:
        """Return those of many namesakes that lie in the rarest of the folders called `parts`."""
        if id(images) not in self._by_folder:
            self._by_folder[id(images)] = defaultdict(list)
            for image in images:
                for part in set(_plain_parts(folder_of(image))):
                    self._by_folder[id(images)][part].append(image)
        groups = filter(None, map(self._by_folder[id(images)].get, parts))
        return min(groups, key=len, default=images)


@resolved_once
def _namesakes_in(config: Config, folder: str, respell: Respell | None) -> _Namesakes:
    return _Namesakes(config, [folder], respell)


@resolved_once
def _namesakes_below(
    config: Config, tops: tuple[str, ...], own_splits: frozenset[str], respell: Respell | None
) -> _Namesakes:
    """Labels in one split's folder never mean an image in another's."""
    listing = config.listing.forgiving()
    folders = dict.fromkeys(folder for top in tops for folder in listing.tree(top))
    own = [folder for folder in folders if not own_splits or _splits_of(config, folder) <= own_splits]
    return _Namesakes(config, own, respell)


def _splits_of(config: Config, path: str) -> frozenset[str]:
    """Return the split that a path below the root is named for, if there is one."""
    below_root = relative(path, config.root) if is_within(path, config.root) else name_of(path)
    return frozenset(splits_by_name([below_root]))


def _plain_parts(folder: str) -> list[str]:
    return written_parts(fold(unquote(folder)))


class ImageFinder:
    """Finds the images of one list or label file.

    Args:
        folders: Where the description says that they lie.
        is_confined: They lie nowhere else.
        starts: Further folders at which a relative path may start, after the label file's own and the root.
        follows_urls: A URL is read. Otherwise it names a file that was downloaded.
        respell: A last way to compare names.

    Attributes:
        moved_to: The folders in which images were found by the ends of their paths.
        ambiguous: The names that fitted several images.
    """

    def __init__(
        self,
        config: Config,
        label_file: str,
        folders: Sequence[str] = (),
        *,
        is_confined: bool = False,
        starts: Sequence[str] = (),
        follows_urls: bool = False,
        respell: Respell | None = None,
    ) -> None:
        self.moved_to: set[str] = set()
        self.ambiguous: set[str] = set()
        self._config = config
        self._listing = config.listing.forgiving()  # a path from another machine may lead anywhere
        self._label_file = str(label_file)
        self._folder = folder_of(label_file)
        self._folders = tuple(map(str, folders))
        self._is_confined = is_confined
        self._follows_urls = follows_urls
        self._respell = respell
        # A list's `../` may start where a link to its folder leads.
        usual = [
            self._folder,
            config.store.real_path(self._folder),
            join(self._folder, "images"),
            config.root,
        ]
        self._starts = list(dict.fromkeys(starts if is_confined else [*usual, *starts]))
        self._own_splits = _splits_of(config, label_file)

    def find(self, names: Sequence[str], lines: Sequence[int | None] | None = None) -> list[str | Problem]:
        """Return the image that each name leads to, or else the fatal problem that it is missing or ambiguous.

        Args:
            names: Paths of any system, URLs, or file names with or without their extension.
            lines: Where each stands in the label file.
        """
        files_of, rows_of = self._by_folder(names)
        images: list[str | Problem] = [""] * len(names)
        places_of: dict[str, list[str]] = {}  # by each folder whose names are not just paths
        for folder, files in files_of.items():
            prefix = self._holder_of_all(folder, files)
            if prefix is not None and len(files) == len(names):
                return [prefix + file for file in files]
            if prefix is None:
                places_of[folder] = self._best_places(folder, files)
            else:
                for row, file in zip(rows_of[folder], files):
                    images[row] = prefix + file

        matches: dict[int, _Match] = {}
        working_folders = len(files_of) - list(places_of.values()).count([])
        for folder, places in places_of.items():
            # Among paths that work, a relative one that does not has not moved. At most it is spelled otherwise.
            is_in_place = (
                working_folders > bool(places) and not is_absolute(folder) and not folder.startswith("..")
            )
            matches.update(zip(rows_of[folder], self._match(folder, files_of[folder], places, is_in_place)))

        if matches and not any(images) and not any(match.images for match in matches.values()):
            for folder, files in files_of.items():
                matches.update(self._match_nearby(folder, files, rows_of[folder]))
        if matches:
            self._settle(names, lines or [None] * len(names), matches, images)
        return images

    def has_image_named(self, file: str) -> bool:
        """Whether any image has this name. It spares keeping the rows of a table whose images are mostly absent."""
        return bool(self._namesakes(self._scopes[-1]).of(file.replace("\\", "/").rpartition("/")[2]))

    def _by_folder(self, names: Sequence[str]) -> tuple[dict[str, list[str]], Mapping[str, Sequence[int]]]:
        """Return the file names that are written with each folder, and their positions among `names`."""
        all_names = "".join(names)
        if names and "/" not in all_names and "\\" not in all_names:
            return {"": list(map(str.strip, names))}, {"": range(len(names))}
        files_of: dict[str, list[str]] = defaultdict(list)
        rows_of: dict[str, list[int]] = defaultdict(list)
        for row, name in enumerate(names):
            folder, slash, file = self._as_path(name).rpartition("/")
            files_of[folder or slash].append(file)
            rows_of[folder or slash].append(row)
        return files_of, rows_of

    def _as_path(self, name: str) -> str:
        """Return a name with forward slashes. Of a URL that is not read, only the path is left."""
        name = name.strip().replace("\\", "/")
        if "://" not in name:
            return name
        if name[:7].lower() == "file://":
            return name[7:]
        if self._follows_urls:
            return admit(name, self._config.store)
        return "/" + without_secrets(name).partition("?")[0].partition("://")[2]

    def _places(self, folder: str) -> list[list[str]]:
        """Return the folders that a written one may be as it stands, in groups that serve its names together."""
        groups = [self._folders] if self._folders else []
        # Confined to its folders, a bare name leads nowhere else.
        groups += [(start,) for start in self._starts if folder or not self._is_confined]
        places = (tuple(dict.fromkeys(self._place(folder, start) for start in group)) for group in groups)
        return [list(group) for group in dict.fromkeys(places)]

    def _place(self, folder: str, start: str) -> str:
        place = str(absolute(folder, start))
        return self._listing.as_spelled(place, self._config.root) if folder else place

    def _holder_of_all(self, folder: str, files: list[str]) -> str | None:
        """Return the prefix of the paths if they all exist at the likeliest place, as in most datasets."""
        place, *others = self._places(folder)[0]
        return prefix_of(place) if not others and self._listing.files(place).issuperset(files) else None

    def _match(self, folder: str, files: list[str], places: list[str], is_in_place: bool) -> list[_Match]:
        """Return what each of the files in one written folder leads to. Some exist as written in `places`."""
        as_written = self._match_in(places, files)
        if is_url(folder) or (places and (self._folders or 2 * _count(as_written) >= len(files))):
            return as_written
        # A stray copy or two beside the label file do not show where the others lie.
        by_ending = self._match_by_ending(folder, files, places, is_in_place)
        if places and _count(by_ending) <= _count(as_written):
            return as_written
        self.moved_to.update(folder_of(match.images[0]) for match in by_ending if match.images)
        return by_ending

    def _best_places(self, folder: str, files: list[str]) -> list[str]:
        """Return the folders in which most of the files exist as they are written, or none."""
        probed = files[:: len(files) // _NAMES_PROBED + 1]
        best: list[str] = []
        most = 0
        for places in self._places(folder):
            listed = sum(len(self._listing.files(place).intersection(files)) for place in places)
            count = listed or _count(self._match_in(places, probed))
            if count > most:
                best, most = places, count
            if most >= len(set(files)) or (most and not listed):
                break
        return best

    def _match_in(self, places: list[str], files: list[str]) -> list[_Match]:
        """Return what each file leads to in these very folders."""
        matches = [_Match() for _ in files]
        for place in places:
            prefix = prefix_of(place)
            existing = self._existing(place, files)
            for file, match in zip(files, matches):
                if file in existing:
                    match.images = [*match.images, prefix + file]
                    match.is_exact = True
        others = [(file, match) for file, match in zip(files, matches) if not match.is_exact]
        for place in places if others else ():
            namesakes = _namesakes_in(self._config, place, self._respell)
            for file, match in others:
                match.images = [*match.images, *namesakes.of(file)]
        return matches

    def _existing(self, place: str, files: list[str]) -> set[str]:
        """Return the `files` that `place` has. Hidden ones are in no listing, nor are those of some servers."""
        store = self._listing.store
        listed = self._listing.files(place)
        unlisted = [file for file in files if file not in listed and (is_url(place) or file.startswith("."))]
        prefix = prefix_of(place)

        def request(rows: Sequence[int]) -> None:
            store.request(Span(prefix + unlisted[row], 0, 1) for row in rows)

        asked = [
            unlisted[row]
            for row in ahead(range(len(unlisted)), request)
            if store.is_file(prefix + unlisted[row])
        ]
        return listed.intersection(files).union(asked)

    @cached_property
    def _scopes(self) -> list[tuple[str, ...]]:
        """Where images are looked for by their ends: near the label file, and then in all of the dataset."""
        config = self._config
        near = self._folders or (self._folder,)
        if self._is_confined:
            return [near]
        entries = [entry for split in config.splits for entry in config.entries(split)]
        outside = [top for top in (*near, *entries) if not is_within(top, config.root)]
        return list(dict.fromkeys([near, (str(config.root), *filter(config.store.is_folder, outside))]))

    def _namesakes(self, scope: tuple[str, ...]) -> _Namesakes:
        own_splits = _splits_of(self._config, self._folder)
        if self._is_confined:  # in a folder that holds every split, only its own will do
            is_named = any(_splits_of(self._config, folder) for folder in scope)
            own_splits = frozenset() if is_named else self._own_splits
        return _namesakes_below(self._config, scope, own_splits, self._respell)

    def _match_by_ending(
        self, folder: str, files: list[str], passed_over: list[str], is_in_place: bool
    ) -> list[_Match]:
        """Return what each file leads to in the folders that fit the written one best."""
        parts = _plain_parts(folder)
        fit_of: dict[str, _Fit | None] = dict.fromkeys(passed_over)

        def fit(image: str) -> _Fit | None:
            own_folder = folder_of(image)
            if own_folder not in fit_of:
                fit_of[own_folder] = self._fit(parts, own_folder)
            return fit_of[own_folder]

        for scope in self._scopes:
            namesakes = self._namesakes(scope)
            candidates = [namesakes.of(file) for file in files]
            candidates = [namesakes.narrowed(each, parts) if len(each) > 2 else each for each in candidates]
            fits = (fit(image) for each in candidates for image in each[:_MOST_NAMESAKES])
            best = max(filter(None, fits), default=None)
            if best is not None:
                break
        is_moved = best is not None and (best.depth < len(parts) or not parts)
        if best is None or (passed_over and best.split < 0) or (is_in_place and is_moved):
            return [_Match() for _ in files]

        # What is kept in a folder inside the images' own has been put aside.
        fitting = {each for each, own in fit_of.items() if own == best}
        homes = {each for each in fitting if fitting.isdisjoint(Location(each).parents)}
        if self._is_confined:  # the description names one folder
            counts = Counter(folder_of(image) for each in candidates for image in each[:_MOST_NAMESAKES])
            most = max(counts[home] for home in homes)
            homes = {home for home in homes if counts[home] == most}
        matches = []
        for each in candidates:
            at_home = [image for image in each[:_MOST_NAMESAKES] if folder_of(image) in homes]
            matches.append(_Match(each[:2] if len(each) > _MOST_NAMESAKES else at_home))
        return matches

    def _fit(self, parts: list[str], folder: str) -> _Fit | None:
        """Return how well `folder` fits a written one, or None if that means another folder of this dataset."""
        root = self._config.root
        rest = list(parts)
        place = folder  # where the two paths part ways
        while rest and _plain_parts(name_of(place)) == rest[-1:]:
            rest.pop()
            place = folder_of(place)
        below_root = _plain_parts(relative(folder, root))
        # The images may have been sorted into folders below the written one.
        is_doubtful = (
            rest and rest[-1] not in below_root and (is_within(place, root) or not is_within(folder, root))
        )
        if is_doubtful and self._is_another_folder(rest[-1], place, folder):
            return None
        splits = _splits_of(self._config, folder)
        split = 0
        if splits and self._own_splits:
            split = 1 if splits == self._own_splits else -1
        return _Fit(len(parts) - len(rest), len(set(parts).intersection(below_root)), split)

    def _is_another_folder(self, written: str, place: str, folder: str) -> bool:
        """Whether the folder called `written` is one of this dataset's, and not `place`, in which `folder` lies."""
        is_root = place == self._config.root
        parents = [place, *([] if is_root else [folder_of(place)]), *self._folders, *self._starts]
        if any(written in _folded_folders(self._config, parent) for parent in parents):
            return True
        numbered = [_NUMBERED.fullmatch(name) for name in (written, fold(name_of(place)))]
        if not is_root and numbered[0] and numbered[1] and numbered[0][1] == numbered[1][1]:
            return True  # two of a series, such as cam1 and cam2
        written_splits = set(splits_by_name([written]))
        return bool(written_splits and _splits_of(self._config, folder) - written_splits - self._own_splits)

    def _match_nearby(self, folder: str, files: list[str], rows: Sequence[int]) -> dict[int, _Match]:
        """Return, by row, what the files lead to outside the root, where a list may lie apart from its images."""
        if self._is_confined or is_url(folder):
            return {}
        tails = near_tails(folder, Location(self._folder), self._listing)
        outside = [str(tail) for tail in tails if not is_within(tail, self._config.root)]
        places = [place for place in outside if not self._listing.files(place).isdisjoint(files)]
        if not places:  # the folder may have been renamed too
            above = Location(self._folder).parent
            tops = [above / name for name in self._listing.folders(above) if name.lower() in DATA_FOLDERS]
            trees = (
                each for top in tops if not is_within(self._folder, top) for each in self._listing.tree(top)
            )
            holders = [each for each in trees if self._listing.files(each).issuperset(files)]
            places = [each for each in holders if not splits_by_name([relative(each, above)])]
        if not places:
            return {}
        self.moved_to.update(places)
        return {row: _Match(match.images) for row, match in zip(rows, self._match_in(places, files))}

    def _settle(
        self,
        names: Sequence[str],
        lines: Sequence[int | None],
        matches: dict[int, _Match],
        images: list[str | Problem],
    ) -> None:
        """Put each match's image into `images`. If two names lead to one, one of them means a missing namesake."""
        owner_of = {image: row for row, image in enumerate(images) if image}
        owner_of |= {match.images[0]: row for row, match in matches.items() if match.is_exact}
        start = self._places("")[0][0]
        for row, match in matches.items():
            if len(match.images) == 1 and owner_of.setdefault(match.images[0], row) == row:
                images[row] = match.images[0]
                continue
            written = without_secrets(names[row])[:200]
            image = str(absolute(self._as_path(names[row]), start))
            if len(match.images) > 1:
                self.ambiguous.add(names[row])
                cause = f"the image {written!r} could be {' or '.join(sorted(match.images)[:2])}"
            elif not match.images:
                cause = self._explain_missing(written, image)
            else:
                owner = owner_of[match.images[0]]
                if match.is_exact or self._spelling(names[owner]) == self._spelling(names[row]):
                    images[row] = match.images[0]
                    continue
                cause = (
                    f"{without_secrets(names[owner])[:200]!r} and {written!r} both lead to {match.images[0]}, "
                    "so one of these images is missing"
                )
                if owner in matches and not matches[owner].is_exact:
                    image = match.images[0]  # the first was a guess too, so its labels cannot be trusted
            images[row] = Problem(self._label_file, lines[row], cause, "files.missing_image", True, image)

    def _spelling(self, name: str) -> list[str]:
        return written_parts(self._as_path(name))

    def _explain_missing(self, written: str, expected: str) -> str:
        cause = f"{expected[:400]} does not exist"
        if is_url(written):
            return cause
        if not self._is_confined:
            cause = f"the image {written!r} cannot be found, and {cause}"
        if namesakes := self._namesakes(self._scopes[-1]).of(name_of(expected)):
            example = min(namesakes[:_MOST_NAMESAKES])
            cause += f". If it is {example}, and that is no mere namesake, move it or write that path"
        return cause


@resolved_once
def _folded_folders(config: Config, parent: str) -> set[str]:
    return set(map(fold, config.listing.forgiving().folders(parent)))


def _count(matches: list[_Match]) -> int:
    return sum(bool(match.images) for match in matches)

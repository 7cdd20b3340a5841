"""The folders of a dataset, each listed once, and its label files, each parsed once."""

import copy
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any, TypeVar

from .cache import Copy
from .file_names import fold, is_array, is_image
from .locations import is_within, join, prefix_of, split_location
from .stores import LOCAL, ByteStore, FolderContents
from .urls import is_url

# What macOS, Windows and network drives add. Some hold thumbnails or deleted images.
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "#recycle", "@Recycle", "$RECYCLE.BIN", "System Volume Information"}


Parsed = TypeVar("Parsed")


def _visible(names: set[str]) -> set[str]:
    hidden = {name for name in names if name[0] == "."}
    return names - (hidden | _SYSTEM_FOLDERS)


def _by_folded_name(names: list[str]) -> dict[str, list[str]]:
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(fold(name), []).append(name)
    return spellings


class Listing:
    """Folder contents, each read from the store once. Hidden files and folders are not part of a dataset."""

    def __init__(self, store: ByteStore = LOCAL) -> None:
        self.store = store
        self.copies: dict[str, Copy] = {}  # of the files that were unpacked while they were read
        self._contents: dict[str, FolderContents] = {}
        self._parsed: dict[Hashable, Any] = {}
        self._is_forgiving = False
        self._takes_arrays = False

    def __copy__(self) -> "Listing":
        view = Listing(self.store)
        vars(view).update(vars(self))
        return view

    def __getstate__(self) -> dict[str, Any]:
        # A description that is sent to another process must not drag its labels along.
        return {**vars(self), "_parsed": {}}

    def parsed(self, key: Hashable, parse: Callable[[], Parsed]) -> Parsed:
        """Return what `parse` makes of the files that `key` names. It is called only the first time."""
        if key not in self._parsed:
            self._parsed[key] = parse()
        return self._parsed[key]

    def forget(self, key: Hashable) -> None:
        """Let go of what was parsed, because it is large or about to be changed."""
        self._parsed.pop(key, None)

    def forgiving(self) -> "Listing":
        """Return a view for looking around the splits, to which a folder that may not be read is empty."""
        view = copy.copy(self)
        view._is_forgiving = True
        return view

    def with_arrays(self) -> "Listing":
        """Return a view to which `.npy` files are images, wherever there are no others."""
        view = copy.copy(self)
        view._takes_arrays = True
        return view

    def images_among(self, names: Collection[str]) -> list[str]:
        """Return the images among some files. Arrays beside pictures are their depth maps or cached copies."""
        pictures = list(filter(is_image, names))
        if pictures or not self._takes_arrays:
            return pictures
        return list(filter(is_array, names))

    def image_names(self, folder: str) -> list[str]:
        """Return the names of the images in `folder` itself."""
        return self.images_among(self.files(folder))

    def _scan(self, folder: str) -> FolderContents:
        if folder in self._contents:
            return self._contents[folder]
        contents = FolderContents()
        if self._is_forgiving and not self.store.may_list(folder):
            return contents  # not remembered, so that a strict view still raises
        if self.store.is_folder(folder):
            listed = self.store.list(folder)
            contents.files = _visible(listed.files)
            contents.folders = sorted(_visible(set(listed.folders)))
            contents.linked_files = _visible(listed.linked_files)
            contents.linked_folders = _visible(listed.linked_folders)
        self._contents[folder] = contents
        return contents

    def files(self, folder: str) -> set[str]:
        """Return the names of the files in `folder`; none if it does not exist."""
        return self._scan(folder).files

    def linked_files(self, folder: str) -> set[str]:
        """Return the names of the files in `folder` that are symbolic links."""
        return self._scan(folder).linked_files

    def folders(self, folder: str) -> list[str]:
        """Return the sorted names of the folders in `folder`."""
        return self._scan(folder).folders

    def find_folder(self, folder: str) -> str:
        """Return the one existing folder whose path is `folder` in some letter case, or else `folder`."""
        parent, name = split_location(folder)
        if not name or self.store.is_folder(folder):
            return folder
        parent = self.find_folder(parent)
        spellings = self._spellings(parent, name)
        if name in spellings:
            return join(parent, name)
        if len(spellings) == 1:
            return join(parent, spellings[0])
        return folder

    def as_spelled(self, folder: str, top: str) -> str:
        """Return a `folder` below `top` as it is spelled on disk. Windows and macOS open it under any spelling."""
        if is_url(folder) or folder == top or not is_within(folder, top):
            return str(folder)
        parent, name = split_location(folder)
        parent = self.as_spelled(parent, top)
        spellings = self.parsed((fold, parent), lambda: _by_folded_name(self.forgiving().folders(parent)))
        own = spellings.get(fold(name), [])
        return join(parent, own[0] if len(own) == 1 else name)

    def case_twins(self, folder: str) -> list[str]:
        """Return the folders beside `folder` whose names differ from its own only in letter case."""
        parent, name = split_location(folder)
        return [join(parent, other) for other in self._spellings(parent, name) if other != name]

    def _spellings(self, parent: str, name: str) -> list[str]:
        """Return the names of the folders in `parent` that are `name` in some letter case."""
        folded = fold(name)
        return [other for other in self.forgiving().folders(parent) if fold(other) == folded]

    def exists(self, path: str) -> bool:
        """Whether `path` is a file."""
        folder, name = split_location(path)
        return name in self.files(folder) or self.store.is_file(path)

    def tree(self, folder: str) -> Iterator[str]:
        """Yield `folder` and every folder below it. Links are followed, except those that lead back up."""
        return self._tree(folder, self.store.real_path(folder), ())

    def _tree(self, folder: str, real_folder: str, real_ancestors: tuple[str, ...]) -> Iterator[str]:
        leads_back_up = any(is_within(each, real_folder) for each in real_ancestors)
        if leads_back_up:
            return
        yield folder
        contents = self._scan(folder)
        for name in contents.folders:
            child = join(folder, name)
            is_link = name in contents.linked_folders
            real_child = self.store.real_path(child) if is_link else join(real_folder, name)
            yield from self._tree(child, real_child, (*real_ancestors, real_folder))

    def walk(self, folder: str) -> Iterator[str]:
        """Yield every file in the `tree` of `folder`."""
        for subfolder in self.tree(folder):
            prefix = prefix_of(subfolder)
            yield from [prefix + name for name in self.files(subfolder)]

    def images(self, folder: str) -> list[str]:
        """Return every image below `folder`, sorted."""
        return sorted(self.images_among(list(self.walk(folder))))

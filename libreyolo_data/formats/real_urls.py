"""Giving an index the URLs that users know, in place of the paths that stood for them while it was read."""

from dataclasses import replace

from ..errors import Problem, shown
from ..io.routing import RoutingStore
from ..io.stores import ByteStore
from ..io.urls import to_url
from ..structures.columns import Strings
from ..structures.index import Files, Index


def with_real_urls(index: Index, store: ByteStore) -> Index:
    """Return `index` with real URLs in its paths and problems. `store` is the one that it was read from."""
    if not (isinstance(store, RoutingStore) and store.has_urls):
        return index
    objects = index.objects.values
    objects = objects.replace(mask_files=_files(objects.mask_files))
    return index.replace(
        images=_files(index.images),
        maps=_files(index.maps),
        masks=_files(index.masks),
        objects=index.objects.holding(objects),
        label_files=_strings(index.label_files),
        problems=tuple(map(_problem, index.problems)),
    )


def _strings(paths: Strings | None) -> Strings | None:
    return None if paths is None else Strings(map(to_url, paths))


def _files(files: Files | None) -> Files | None:
    return (
        None if files is None else files.replace(paths=_strings(files.paths), titles=_strings(files.titles))
    )


def _problem(problem: Problem) -> Problem:
    image = problem.image and to_url(problem.image)
    return replace(problem, file=to_url(problem.file), cause=shown(problem.cause), image=image)

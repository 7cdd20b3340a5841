"""The findings as one self-contained HTML page."""

import itertools
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..structures.index import Index
from ..structures.object_kinds import BOXED_KINDS
from ..viz.pages import render
from ..viz.thumbnails import thumbnail_url
from .context import CheckContext
from .findings import Finding
from .plots import CELLS, HeatMap, box_heat_maps

_THUMBNAILS_PER_FINDING = 6
_PAIRS_PER_FINDING = 4  # that get thumbnails
_MOST_CLASSES = 100


class _Picture(NamedTuple):
    name: str
    url: str | None  # None for one of a pair that cannot be decoded
    split: str = ""  # given for one of a pair


@dataclass(frozen=True)
class _ClassBars:
    splits: list[str]
    rows: list[tuple[str, list[int]]]  # a class's name, and its objects in each split
    most: int  # the objects of the commonest class, whose bar has the full width
    hidden: int  # the rarer classes that get no row


def render_page(
    context: CheckContext,
    findings: list[Finding],
    stats: dict[str, Any],
    summary: dict[str, int],
    skipped_checks: list[str],
) -> str:
    """Return the page. Every name is escaped, and the page allows itself no script and no network."""
    return render(
        __package__,
        "page.html",
        stats=stats,
        summary=summary,
        skipped_checks=skipped_checks,
        findings=zip(findings, _pictures(context, findings)),
        classes=_class_bars(context),
        plots=_box_heat_maps(context),
        cells=CELLS,
    )


def _pictures(context: CheckContext, findings: list[Finding]) -> list[list[_Picture]]:
    """Return, for each finding, thumbnails of the first images that it names. Those of a pair follow each other."""
    samples: dict[str, tuple[Index, int]] = {}
    for split in context.splits.values():
        for row, name in enumerate(split.index.images.names):
            samples[name] = (split.index, row)

    @cache  # several findings often name the same image
    def url_of(name: str) -> str | None:
        if name not in samples:
            return None
        index, row = samples[name]
        return thumbnail_url(index, row)

    def pictures_of(finding: Finding) -> list[_Picture]:
        if finding.pairs:
            copies = itertools.chain.from_iterable(finding.pairs[:_PAIRS_PER_FINDING])
            return [_Picture(copy.file, url_of(copy.file), copy.split) for copy in copies]
        names = list(dict.fromkeys(place.image for place in finding.locations if place.image))
        pictures = [_Picture(name, url_of(name)) for name in names[:_THUMBNAILS_PER_FINDING]]
        return [picture for picture in pictures if picture.url]

    return [pictures_of(finding) for finding in findings]


def _class_bars(context: CheckContext) -> _ClassBars:
    names = context.names
    counts = np.array([split.class_counts for split in context.splits.values()])
    counts = counts.reshape(len(context.splits), len(names))  # two axes, even if no split could be read
    totals = counts.sum(axis=0)
    rows = []
    if totals.any():
        commonest_first = np.argsort(-totals, kind="stable")
        for label in commonest_first[:_MOST_CLASSES]:
            rows.append((names[label], counts[:, label].tolist()))
    return _ClassBars(
        splits=list(context.splits), rows=rows, most=totals.max(initial=1), hidden=len(names) - len(rows)
    )


def _box_heat_maps(context: CheckContext) -> list[HeatMap]:
    boxes_of_splits = [split.xywh for split in context.with_kind(*BOXED_KINDS)]
    if not any(len(boxes) for boxes in boxes_of_splits):
        return []
    return box_heat_maps(np.concatenate(boxes_of_splits))

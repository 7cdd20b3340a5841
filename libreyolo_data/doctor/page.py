"""The report as one self-contained HTML page."""

from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ..io.text import printable
from ..structures.object_kinds import BOXED_KINDS
from ..viz.thumbnails import thumbnail_url
from .context import Exam
from .report import Report

_THUMBNAILS = 6  # per finding
_MOST_CLASSES = 100
_CELLS = 32


def _template() -> str:
    return files(__package__).joinpath("page.html").read_text(encoding="utf-8")


def is_page(path: Path) -> bool:
    """Whether the file starts as every page of the doctor does."""
    start = _template().partition("{{")[0]
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(len(start)) == start


def render_page(report: Report) -> str:
    """Return the page. Every name is escaped, and the page allows itself no script and no network."""
    exam = report.exam
    assert exam is not None
    places = {
        name: (split.index, row)
        for split in exam.splits.values()
        for row, name in enumerate(split.index.images.names)
    }
    picture = cache(lambda name: thumbnail_url(*places[name]) if name in places else None)
    findings = []
    for finding in report.findings:
        names = list(dict.fromkeys(place.image for place in finding.locations if place.image))[:_THUMBNAILS]
        findings.append((finding, [(name, picture(name)) for name in names if picture(name)]))
    environment = jinja2.Environment(
        autoescape=True, finalize=lambda value: printable(str(value)), trim_blocks=True
    )
    template = environment.from_string(_template())
    return template.render(
        report=report, findings=findings, classes=_class_bars(exam), plots=_box_plots(exam), cells=_CELLS
    )


def _class_bars(exam: Exam) -> dict[str, Any]:
    counts = np.array([split.class_counts for split in exam.splits.values()]).reshape(
        len(exam.splits), len(exam.names)
    )
    order = np.argsort(-counts.sum(axis=0), kind="stable")[: _MOST_CLASSES if counts.any() else 0]
    rows = [(exam.names[at], counts[:, at].tolist()) for at in order]
    return {
        "splits": list(exam.splits),
        "rows": rows,
        "most": counts.sum(axis=0).max(initial=1),
        "hidden": len(exam.names) - len(rows),
    }


def _box_plots(exam: Exam) -> list[dict[str, Any]]:
    xywh = np.concatenate([np.zeros((0, 4)), *(split.xywh for split in exam.with_kind(*BOXED_KINDS))]).clip(
        0, 1
    )
    plots = []
    for title, x, y, axes in (
        ("Box centres", xywh[:, 0], xywh[:, 1], ("left to right", "top to bottom")),
        ("Box sizes", xywh[:, 2], 1 - xywh[:, 3], ("width, 0 to 1", "height, 0 at the bottom")),
    ):
        counts = np.histogram2d(x, y, _CELLS, [(0, 1), (0, 1)])[0]
        shades = 0.15 + 0.85 * np.log(np.maximum(counts, 1)) / np.log(max(counts.max(), 2))
        plots.append(
            {
                "title": title,
                "axes": axes,
                "cells": [(i, j, f"{shades[i, j]:.2f}", int(counts[i, j])) for i, j in np.argwhere(counts)],
            }
        )
    return plots if len(xywh) else []

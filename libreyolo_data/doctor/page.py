"""The report as one self-contained HTML page."""

import base64
import io
from functools import cache
from importlib.resources import files
from typing import Any

import cv2
import jinja2
import numpy as np

from ..draw import draw_sample
from ..errors import DataError
from ..images import decode_rgb, read_header
from ..index import Index
from ..masks import instance_masks
from ..samples import read_sample
from ..text import printable
from .exam import Exam
from .report import Report

_SIDE = 320
_THUMBNAILS = 6  # per finding
_MOST_CLASSES = 100
_MOST_MASKS = 200  # drawn on one thumbnail
_CELLS = 32


def render_page(report: Report) -> str:
    """Return the page. Every name is escaped, and the page allows itself no script and no network."""
    exam = report.exam
    assert exam is not None
    places = {
        name: (split.index, row)
        for split in exam.splits.values()
        for row, name in enumerate(split.index.images.names)
    }
    picture = cache(lambda name: _thumbnail(*places[name]) if name in places else None)
    findings = []
    for finding in report.findings:
        names = list(dict.fromkeys(place.image for place in finding.locations if place.image))[:_THUMBNAILS]
        findings.append((finding, [(name, picture(name)) for name in names if picture(name)]))
    environment = jinja2.Environment(
        autoescape=True, finalize=lambda value: printable(str(value)), trim_blocks=True
    )
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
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
    xywh = np.concatenate(
        [np.zeros((0, 4)), *(split.xywh for split in exam.with_shape("box", "outline", "corners"))]
    ).clip(0, 1)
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


def _thumbnail(index: Index, row: int) -> str | None:
    """Return the image with its labels as a data URL; without its maps if those are at fault."""
    try:
        try:
            sample = read_sample(index, row, lambda width, height: _SIDE / max(width, height))
            pixels, size, maps = sample.pixels, sample.size, sample.maps
        except DataError:
            header = read_header(data := index.images.read(row), "")
            pixels, size, maps = decode_rgb(data, header, ""), header.upright, ()
        shown = np.maximum(np.array(size) * _SIDE // max(size), 1)
        objects, schema, target = index.objects[row], index.schema, {}
        if maps:
            small = maps[0][
                tuple(np.ix_(*(np.arange(new) * old // new for new, old in zip(shown[::-1], maps[0].shape))))
            ]
            target = schema.maps[0].to_fields(np.ascontiguousarray(small))
        if schema.shape == "whole":
            target["labels"] = objects.labels[0]
        elif schema.shape == "segment":
            target |= {
                "labels": objects.labels,
                "segment_ids": np.array(objects.ids),
                "is_thing": schema.is_thing(objects.labels),
            }
        elif schema.shape:
            points = objects.boxes.reshape(-1, 2, 2) if objects.corners is None else objects.corners
            target |= {
                "labels": objects.labels,
                "boxes": (points.clip(-1, 2) * shown).reshape(-1, 2 * points.shape[1]),
            }
        if objects.keypoints is not None:
            target |= {
                "keypoints": objects.keypoints[..., :2].clip(-1, 2) * shown,
                "visibility": objects.keypoints[..., 2],
            }
        if (
            schema.shape == "outline"
            and maps == ()
            and 0 < len(objects) <= _MOST_MASKS
            and np.abs(objects.boxes).max() < 2
        ):
            target["masks"] = np.array(
                [
                    cv2.resize(mask, shown.tolist(), interpolation=cv2.INTER_NEAREST)
                    for mask in instance_masks(objects, size)
                ]
            )
    except DataError:
        return None
    picture, buffer = (
        draw_sample(cv2.resize(pixels, shown.tolist(), interpolation=cv2.INTER_AREA), target, schema),
        io.BytesIO(),
    )
    picture.save(buffer, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"

"""Label Studio's JSON and JSON-MIN exports. Their coordinates are percentages of the image's sides."""

import base64
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal
from urllib.parse import parse_qs

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...config import Config
from ...errors import ConfigError, LabelError
from ...io.file_names import may_be_image
from ...io.images import Size
from ...io.text import read_text
from ...structures.index import Files
from ..finding.label_sources import LabelSource, has_extension, starts_with
from ..labels.annotations import ImageAnnotation, Point, Shape
from ..labels.views import labelled_sizes, seem_turned
from . import drawings
from .drawings import SHAPE_ERRORS, add_shape, new_drawing, unreadable, with_groups_joined
from .listed import LabelFile, ListingFormat
from .reader import SplitAnnotations

Result = dict[str, Any]
_GEOMETRY = {"x", "points", "rle", "vertices", "imageDataURL", "sequence"}
_CHANNELS = 4  # a brush stroke is stored as RGBA

TASKS = ("detect", "segment", "pose", "obb", "semantic", "classify")

_KEYS = re.compile(
    rb'(?s)"from_name"\s*:|\A\s*\[.*?'  # a lone task with a result, or a list of tasks
    rb'"(?:original_width|completed_by|was_cancelled|lead_time|total_annotations|drafts|completions|'
    rb'(?:rectangle|polygon|ellipse|brush|keypoint)labels)"\s*:'
)
MAX_FILE_BYTES = 1 << 30
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_Json = dict[str, Any]


def draw(results: list[Result], where: str) -> ImageAnnotation:
    """Return what an annotation draws. Results with one id are one region, such as a box and its class."""
    sizes = (drawings.image_size(each.get("original_width"), each.get("original_height")) for each in results)
    size = next(filter(None, sizes), None)
    drawing = new_drawing(size)
    drawing.is_normalized = size is None
    regions = defaultdict(list)
    for position, result in enumerate(results):
        if result.get("type") == "relation":
            drawing.pass_over(f"a relation in {where}")
        else:
            regions[_region_of(result, position)].append(result)
    targets = {(each.get("to_name"), each.get("item_index")) for each in results if "original_width" in each}
    if len(targets) > 1:
        drawing.refuse(f"the regions of {where} are drawn on several images")
    for region, members in regions.items():
        try:
            _draw_region(drawing, region, members, size, where)
        except SHAPE_ERRORS as error:
            is_point = any(member.get("type") == "keypointlabels" for member in members)
            drawing.refuse(
                unreadable(f"a region of {where}", error), part="keypoints" if is_point else "objects"
            )
    return drawing


def _region_of(result: Result, position: int) -> Hashable:
    value = result.get("value") or {}
    if result.get("id") and "from_name" in result:
        return result.get("copy"), result["id"]
    if "from_name" in result or _GEOMETRY.isdisjoint(value):
        return position
    # JSON-MIN has no ids, and repeats a region's place for each tool that describes it.
    return result.get("copy"), repr(
        [value.get(key) for key in ("x", "y", "width", "height", "points", "rle")]
    )


def _draw_region(
    drawing: ImageAnnotation, region: Hashable, members: list[Result], size: Size | None, where: str
) -> None:
    values = [member["value"] for member in members]
    shaped = [value for value in values if not _GEOMETRY.isdisjoint(value)]
    choices = [choice for value in values for choice in value.get("choices", ())]
    choices += [path[-1] for value in values for path in value.get("taxonomy", ())]
    if not shaped:
        drawing.tags += map(str, choices)
        if not choices:
            drawing.pass_over(f"the {members[0].get('type', 'result')} of {where}")
        return

    classed = [(value, name) for value in shaped for name in _classes(value)]
    if not classed:
        # The class comes from a result without a place, or else from the region's choice.
        names = [name for value in values for name in _classes(value)] or choices
        if not names:
            raise ValueError("it has no class. Give it one in Label Studio")
        classed = [(shaped[0], name) for name in names]
    for value, name in classed:
        if "x" in value and "height" not in value and "radiusX" not in value:
            x, y = _pixels([value["x"], value["y"]], size)
            parent = members[0].get("parentID")
            point = Point(str(name), x, y, (members[0].get("copy"), parent) if parent else None)
            drawing.points = [*drawing.points, point]
        elif shape := _shape(value, str(name), size):
            add_shape(drawing, shape, region if len(classed) == 1 else None)
        else:
            drawing.pass_over(f"the {members[0].get('type', 'shape')} {name!r} of {where}")


def _classes(value: Result) -> list[str]:
    lists = [names for key, names in value.items() if key.endswith("labels")]
    return [name for names in lists for name in ([names] if isinstance(names, str) else names)]


def _pixels(percentages: list[Any], size: Size | None) -> list[float]:
    """Return flat `x, y, ...` in pixels, or as fractions of an image whose size is not recorded."""
    sides = size or (1, 1)
    pixels = [float(number) * sides[axis % 2] / 100 for axis, number in enumerate(percentages)]
    drawings.require_finite(pixels)
    return pixels


def _shape(value: Result, name: str, size: Size | None) -> Shape | None:
    """Return the object of a region, or None if it is of a kind that no task holds."""
    degrees = float(value.get("rotation") or 0)
    if size is None and (degrees % 360 or "rle" in value):
        raise ValueError("it needs `original_width` and `original_height`")
    if size and "rle" in value:
        return drawings.painted(name, _brushed(value["rle"], size), (0, 0), size)
    if "points" in value:
        return drawings.polygon(
            name, _pixels([number for x, y in value["points"] for number in (x, y)], size)
        )
    if "radiusX" in value:
        x, y, across, down = _pixels([value[key] for key in ("x", "y", "radiusX", "radiusY")], size)
        return drawings.ellipse(name, (x, y), (across, down), degrees)
    if "x" in value:
        x, y, width, height = _pixels([value[key] for key in ("x", "y", "width", "height")], size)
        return drawings.box(name, (x, y, x + width, y + height), degrees, pivot=(x, y))
    return None


class _Bits:
    """Reads numbers of any width from bytes, with the highest bit first."""

    def __init__(self, data: bytes) -> None:
        self._digits = f"{int.from_bytes(data, 'big'):0{8 * len(data)}b}"
        self._position = 0

    def take(self, width: int) -> int:
        start = self._position
        self._position += width
        if self._position > len(self._digits):
            raise ValueError("its `rle` ends early")
        return int(self._digits[start : self._position], 2)


def _brushed(rle: list[int], size: Size) -> NDArray[np.bool_]:
    """Return the (H, W) mask in a brush's `rle`, which packs the image's RGBA values into runs of bits."""
    if not isinstance(rle, list):
        raise ValueError("its `rle` must be a list of bytes")
    bits = _Bits(bytes(rle))
    width, height = size
    count = bits.take(32)
    if count != width * height * _CHANNELS:
        raise ValueError(f"its `rle` has {count // _CHANNELS:,} pixels, but the image is {width}x{height}")
    value_bits = bits.take(5) + 1
    length_bits = [bits.take(4) + 1 for _ in range(4)]
    values = []
    ends = [0]
    while ends[-1] < count:
        is_repeated = bits.take(1)
        length = bits.take(length_bits[bits.take(2)]) + 1
        for run in [length] if is_repeated else [1] * length:
            values.append(bits.take(value_bits))
            ends.append(ends[-1] + run)
    # Alpha is each pixel's last value, and fades out at the stroke's edge.
    pixel_counts = np.diff(np.minimum(ends, count) // _CHANNELS)
    alphas = np.array(values)
    is_set = 2 * alphas > alphas[pixel_counts > 0].max()
    return np.repeat(is_set, pixel_counts).reshape(height, width)


class _Task(msgspec.Struct):
    data: _Json
    annotations: list[_Json]  # those that were not cancelled


def parse(config: Config, split: str) -> SplitAnnotations:
    """Read one split. A browser shows and measures a photo upright, but a size may have come with predictions."""
    annotated = with_groups_joined(config, _FORMAT.parse(config, split))
    files = Files.at(annotated.images, config.store)
    if config.ignores_exif or not seem_turned(files):
        return annotated
    recorded = np.array([drawing.size or (0, 0) for drawing in annotated.annotations], np.int32)
    upright = labelled_sizes(files, recorded, np.zeros(recorded.shape), "upright")
    for row in np.flatnonzero((upright != recorded).any(axis=1)).tolist():
        annotated.annotations[row] = _with_sides_swapped(annotated.annotations[row])
    return annotated


def _with_sides_swapped(drawing: ImageAnnotation) -> ImageAnnotation:
    """Return a drawing whose percentages are those of the other view. A brushed mask has pixels of its own."""
    if drawing.size is None or any(shape.rle for shape in drawing.objects):
        return drawing
    width, height = drawing.size

    def stretched(numbers: Sequence[float], per_point: int = 2) -> list[float]:
        factors = (height / width, width / height, 1)[:per_point]
        return (np.reshape(numbers, (-1, per_point)) * factors).ravel().tolist()

    shapes = []
    for shape in drawing.objects:
        polygons = [stretched(ring) for ring in shape.polygons]
        keypoints = stretched(shape.keypoints, per_point=3)
        shapes.append(shape._replace(points=stretched(shape.points), polygons=polygons, keypoints=keypoints))
    return replace(drawing, objects=shapes, size=(height, width))


def _parse_file(config: Config, path: str) -> LabelFile:
    file = LabelFile(path)
    for number, task in enumerate(_tasks(config, path), 1):
        where = f"{path}: task {number}"
        try:
            image = _path_in(_image_url(config, task, where))
            results = _results(config, task, where)
            drawing = draw(results or [], f"task {number}")
        except (ConfigError, LabelError):
            raise
        except SHAPE_ERRORS as error:
            raise LabelError(
                f"{where} is not as Label Studio writes it ({error}).", "labels.syntax"
            ) from None
        drawing.image = image
        drawing.title = f"task {number}"
        drawing.is_unfinished = results is None
        file.annotations.append(drawing)
        if "upload/" in image:
            file.respell = _as_uploaded
    return file


def _tasks(config: Config, path: str) -> list[_Task]:
    text = read_text(path, MAX_FILE_BYTES, config.store)
    try:
        content = msgspec.json.decode(text, type=list[_Json] | _Json)
        rows = content if isinstance(content, list) else [content]
        is_full = any(isinstance(row.get("data"), dict) for row in rows)
        tasks = [_full_task(row) for row in rows] if is_full else _minimal_tasks(config, rows)
    except (*SHAPE_ERRORS, RecursionError, msgspec.DecodeError) as error:
        raise LabelError(f"{path}: not a list of Label Studio tasks ({error}).", "labels.syntax") from None
    has_results = any(annotation.get("result") for task in tasks for annotation in task.annotations)
    if rows and not is_full and not has_results:
        advice = config.how_to_add("choices_key", "NAME")
        fields = ", ".join(rows[0])
        raise ConfigError(f"{path} has no shapes, and does not say which of {fields} is the class. {advice}")
    return tasks


def _full_task(row: _Json) -> _Task:
    """Predictions and drafts are no labels. The first releases called annotations completions."""
    annotations = row.get("annotations") or row.get("completions") or []
    return _Task(
        row["data"], [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    )


def _minimal_tasks(config: Config, rows: list[_Json]) -> list[_Task]:
    """JSON-MIN has a row for each annotation, with the task's data and each tool's values side by side."""
    choices_key = config.get("choices_key", str, "choice")
    tasks: dict[object, _Task] = {}
    for position, row in enumerate(rows):
        results = []
        for key, value in row.items():
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, dict) and (
                    "original_width" in each or "choices" in each or _has_labels(each)
                ):
                    results.append({**each, "value": each})
                elif key == choices_key and isinstance(each, str):
                    results.append({"value": {"choices": [each]}})
        task = tasks.setdefault(row.get("id", (position,)), _Task(row, []))
        if results or row.get("annotation_id") or row.get("annotator"):
            task.annotations.append({**row, "result": results})
    return list(tasks.values())


def _has_labels(value: _Json) -> bool:
    return any(key.endswith("labels") for key in value)


def _results(config: Config, task: _Task, where: str) -> list[Result] | None:
    """Return the results that label a task, or None if nobody has labelled it."""
    annotations = [each for each in task.annotations if each.get("ground_truth")] or task.annotations
    if len(annotations) < 2:
        return annotations[0].get("result") or [] if annotations else None
    rule = config.get("keep_annotation", Literal["latest", "first", "all"])
    if rule == "all":
        # A copied annotation keeps the ids of its regions.
        return [
            {**result, "copy": copy} for copy, each in enumerate(annotations) for result in each["result"]
        ]
    values = [[result.get("value") for result in each["result"]] for each in annotations]
    if rule is None and values.count(values[0]) < len(values):
        raise ConfigError(
            f"{where} has {len(annotations)} annotations that differ. Say which to keep: latest, first or all. "
            + config.how_to_add("keep_annotation", "latest")
        )
    if rule == "first":
        return list(min(annotations, key=lambda each: each.get("created_at") or "")["result"])
    latest = max(
        reversed(annotations), key=lambda each: each.get("updated_at") or each.get("created_at") or ""
    )
    return list(latest["result"])


def _image_url(config: Config, task: _Task, where: str) -> str:
    texts = {key: value for key, value in task.data.items() if isinstance(value, str)}
    if "image_key" in config.keys:
        keys = [key for key in texts if key == config.keys["image_key"]]
    else:
        keys = ["image"] if "image" in texts else [key for key in texts if may_be_image(_path_in(texts[key]))]
    if len(keys) != 1:
        advice = config.how_to_add("image_key", next(iter(keys or texts), "image"))
        raise ConfigError(f"{where} does not say which of {', '.join(task.data)} is its one image. {advice}")
    return texts[keys[0]]


def _path_in(url: str) -> str:
    """Return the path in a URL. The rest of its query may be a signature, which no message may show."""
    path, _, query = url.partition("?")
    parameters = parse_qs(query) if query else {}
    if "d" in parameters:  # /data/local-files/?d=folder/a.jpg
        return parameters["d"][0]
    if "fileuri" in parameters:  # /tasks/1/presign/?fileuri=<a bucket's URL in base64>
        path = base64.urlsafe_b64decode(parameters["fileuri"][0] + "==").decode(errors="replace")
    return re.sub(r"^\w+://[^/]*", "", path)


def _as_uploaded(name: str) -> str:
    """Return a file's name as Django stores it, with `_` for spaces and no brackets, less the prefix that it adds."""
    return re.sub(r"[^-\w.]", "", _UPLOAD_PREFIX.sub("", name).strip().replace(" ", "_"))


_FORMAT = ListingFormat(
    LabelSource("label_studio", has_extension(".json"), starts_with(_KEYS)), _parse_file, has_rows=False
)
recognise = _FORMAT.source.recognise

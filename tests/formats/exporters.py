"""The same few photos, labelled in every format that can be read. A new reader adds one line to `READERS`."""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np
import pytest

from libreyolo_data.formats.tfrecord.framing import frame
from libreyolo_data.formats.tfrecord.protos import serialise_example

from ..helpers import box_row, encode, flat, write

WIDTH, HEIGHT = 96, 64
NAMES = ["green", "red"]
CHANNEL_OF = {"red": 0, "green": 1}


@dataclass(frozen=True)
class Photo:
    """A black photo with one rectangle in the colour that is its class, and what its labels say of it."""

    file: str
    box: tuple
    colour: str
    written: str = ""  # what the labels call it, if not `file`
    is_turned: bool = False  # stored on its side, with an EXIF tag that stands it up
    size: tuple = (WIDTH, HEIGHT)  # as the labels record it
    is_normalized: bool = False  # its box is written as fractions, where pixels are usual
    is_malformed: bool = False
    has_bad_keypoints: bool = False

    @property
    def name(self):
        return self.written or self.file

    @property
    def stem(self):
        return PurePosixPath(self.file).stem

    @property
    def label(self):
        return NAMES.index(self.colour)

    @property
    def xyxy(self):
        if self.is_malformed:
            return "oops", *self.box[1:]
        return self.fractions if self.is_normalized else self.box

    @property
    def fractions(self):
        return tuple((np.array(self.box) / (WIDTH, HEIGHT, WIDTH, HEIGHT)).tolist())

    @property
    def xywh(self):
        x1, y1, x2, y2 = self.fractions if self.is_normalized else self.box
        return "oops" if self.is_malformed else x1, y1, x2 - x1, y2 - y1

    @property
    def row(self):
        return "0 oops\n" if self.is_malformed else box_row(self.label, self.box, WIDTH, HEIGHT)

    def mask(self, value):
        x1, y1, x2, y2 = self.box
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        mask[y1:y2, x1:x2] = value
        return b"oops" if self.is_malformed else mask

    def encoded(self):
        pixels = flat(0, WIDTH, HEIGHT)
        pixels[..., CHANNEL_OF[self.colour]] = replace(self, is_malformed=False).mask(255)
        if self.is_turned:
            return encode(np.rot90(pixels).copy(), "JPEG", orientation=6, quality=98, subsampling=0)
        return encode(pixels, "JPEG", quality=98, subsampling=0)


def photos(split):
    """Return a split's photos. The splits share their file names, and no two photos their box."""
    shift = {"train": 0, "val": 4, "test": 8}[split]
    return [
        Photo("a.jpg", (8 + shift, 8, 32 + shift, 24), "green"),
        Photo("b.jpg", (56 + shift, 16, 88 + shift, 48), "red"),
        Photo("c d.jpg", (24, 24 + shift, 48, 48 + shift), "green"),
    ]


def _joined(values, separator=" "):
    return separator.join(map(str, values))


def _lines(lines):
    return "".join(f"{line}\n" for line in lines)


def _yolo(split, photos):
    files = {f"labels/{split}/{photo.stem}.txt": photo.row for photo in photos}
    return files | {"classes.txt": _lines(NAMES)}


def _listed_yolo(split, photos):
    keys = {"train": "train.txt", "val": "val.txt", "names": NAMES}
    lines = [photo.written or f"images/{split}/{photo.file}" for photo in photos]
    return _yolo(split, photos) | {"data.yaml": keys, f"{split}.txt": _lines(lines)}


def _darknet(split, photos):
    files = {f"{split}/{photo.stem}.txt": photo.row for photo in photos}
    files["obj.data"] = "classes = 2\ntrain = train.txt\nvalid = val.txt\nnames = obj.names\n"
    files[f"{split}.txt"] = _lines(photo.written or f"{split}/{photo.file}" for photo in photos)
    return files | {"obj.names": _lines(NAMES)}


def _coco(split, photos):
    images = []
    annotations = []
    for number, photo in enumerate(photos, 1):
        width, height = photo.size
        images.append({"id": number, "file_name": photo.name, "width": width, "height": height})
        keypoints = [1, 2, 7] if photo.has_bad_keypoints else []
        annotation = {"id": number, "image_id": number, "category_id": photo.label + 1, "bbox": photo.xywh}
        annotations.append(annotation | ({"keypoints": keypoints} if keypoints else {}))
    categories = [{"id": number, "name": name} for number, name in enumerate(NAMES, 1)]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    return {f"annotations/instances_{split}.json": coco}


def _voc(split, photos):
    files = {
        f"ImageSets/Main/{split}.txt": _lines(photo.written or f"{split}/{photo.stem}" for photo in photos)
    }
    for photo in photos:
        x1, y1, x2, y2 = photo.xyxy
        if not photo.is_normalized and not photo.is_malformed:
            x1, y1 = x1 + 1, y1 + 1
        files[f"Annotations/{split}/{photo.stem}.xml"] = (
            f"<annotation><size><width>{photo.size[0]}</width><height>{photo.size[1]}</height></size>"
            f"<object><name>{photo.colour}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object></annotation>"
        )
    return files


def _dota(split, photos):
    files = {}
    for photo in photos:
        x1, y1, x2, y2 = photo.xyxy
        files[f"{split}/labelTxt/{photo.stem}.txt"] = _joined(
            [x1, y1, x2, y1, x2, y2, x1, y2, photo.colour, 0]
        )
    return files


def _kitti(split, photos):
    rows = {photo.stem: f"{photo.colour} 0 0 0 {_joined(photo.xyxy)} 0 0 0 0 0 0 0" for photo in photos}
    return {f"{split}/label_2/{stem}.txt": row for stem, row in rows.items()}


def _tfrecord(split, photos):
    records = b""
    for photo in photos:
        sides = zip(("xmin", "ymin", "xmax", "ymax"), photo.fractions)
        floats = {f"image/object/bbox/{side}": [value] for side, value in sides}
        if photo.is_malformed:
            floats["image/object/bbox/xmin"] *= 2
        blobs = {"image/encoded": [photo.encoded()], "image/object/class/text": [photo.colour.encode()]}
        records += frame(serialise_example(bytes_list=blobs, float_list=floats))
    return {f"{split}.tfrecord": records}


def _cvat(split, photos):
    labels = "".join(f"<label><name>{name}</name></label>" for name in NAMES)
    text = f"<annotations><version>1.1</version><meta><task><labels>{labels}</labels></task></meta>\n"
    for photo in photos:
        x1, y1, x2, y2 = photo.xyxy
        text += f'<image name="{photo.name}" width="{photo.size[0]}" height="{photo.size[1]}">'
        text += f'<box label="{photo.colour}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}" group_id="1"/>'
        if photo.has_bad_keypoints:
            point = '<points label="eye" points="9,9"/>'
            text += f'<skeleton label="{photo.colour}" group_id="1">{point}{point}</skeleton>'
        text += "</image>\n"
    return {f"{split}/annotations.xml": f"{text}</annotations>"}


def _labelme(split, photos):
    files = {}
    for photo in photos:
        corners = [photo.xyxy[:2], photo.xyxy[2:]]
        shapes = [{"label": photo.colour, "shape_type": "rectangle", "points": corners, "group_id": 0}]
        if photo.has_bad_keypoints:
            shapes += [{"label": "eye", "shape_type": "point", "points": [[9, 9]], "group_id": 0}] * 2
        width, height = photo.size
        content = {"shapes": shapes, "imagePath": photo.name, "imageWidth": width, "imageHeight": height}
        files[f"{split}/{photo.stem}.json"] = content
    return files


def _label_studio(split, photos):
    tasks = []
    for photo in photos:
        x1, y1, x2, y2 = (100 * value for value in photo.fractions)
        value = {"x": "oops" if photo.is_malformed else x1, "y": y1, "width": x2 - x1, "height": y2 - y1}
        region = {"from_name": "label", "original_width": photo.size[0], "original_height": photo.size[1]}
        results = [region | {"id": "box", "value": value | {"rectanglelabels": [photo.colour]}}]
        if photo.has_bad_keypoints:
            point = region | {"parentID": "box", "value": {"x": 9, "y": 9, "keypointlabels": ["eye"]}}
            results += [point | {"id": "one"}, point | {"id": "two"}]
        tasks.append({"data": {"image": photo.name}, "annotations": [{"result": results}]})
    return {f"{split}/project.json": json.dumps(tasks)}


def _roboflow_csv(split, photos):
    rows = [_joined([photo.name, *photo.size, photo.colour, *photo.xyxy], ",") for photo in photos]
    return {f"{split}/boxes.csv": _lines(["filename,width,height,class,xmin,ymin,xmax,ymax", *rows])}


def _retinanet(split, photos):
    return {f"{split}.csv": _lines(_joined([photo.name, *photo.xyxy, photo.colour], ",") for photo in photos)}


def _open_images(split, photos):
    rows = ["ImageID,LabelName,XMin,YMin,XMax,YMax"]
    for photo in photos:
        box = replace(photo, is_normalized=True).xyxy
        rows.append(_joined([photo.written or photo.stem, photo.colour, *box], ","))
    return {f"{split}-annotations-bbox.csv": _lines(rows)}


def _createml(split, photos):
    entries = []
    for photo in photos:
        x, y, width, height = replace(photo, is_malformed=False).xywh
        box = {"x": x + width / 2, "y": y + height / 2, "width": width, "height": height}
        box |= {"x": "oops"} if photo.is_malformed else {}
        entries.append({"image": photo.name, "annotations": [{"label": photo.colour, "coordinates": box}]})
    return {f"{split}/boxes.json": json.dumps(entries)}


def _hub_objects(photo):
    return {"bbox": [photo.xyxy[1:] if photo.is_malformed else photo.xyxy], "category": [photo.colour]}


def _metadata(split, photos):
    rows = [json.dumps({"file_name": photo.name, "objects": _hub_objects(photo)}) for photo in photos]
    keys = {"format": "metadata", "train": "train", "val": "val", "box_format": "xyxy"}
    return {f"{split}/metadata.jsonl": _lines(rows), "data.yaml": keys}


def _parquet(split, photos):
    pyarrow = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    rows = [
        {"image": {"bytes": photo.encoded(), "path": photo.file}, "objects": _hub_objects(photo)}
        for photo in photos
    ]
    parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO())
    keys = {"format": "parquet", "train": "train.parquet", "val": "val.parquet", "box_format": "xyxy"}
    return {f"{split}.parquet": file.getvalue(), "data.yaml": keys}


def _ndjson(split, photos):
    lines = [{"type": "dataset", "task": "detect", "class_names": dict(enumerate(NAMES))}] * (
        split == "train"
    )
    for photo in photos:
        row = [0, "oops"] if photo.is_malformed else [json.loads(field) for field in photo.row.split()]
        image = {"type": "image", "file": photo.name, "width": photo.size[0], "height": photo.size[1]}
        lines.append(image | {"split": split, "annotations": {"boxes": [row]}})
    return {"export.ndjson": _lines(map(json.dumps, lines))}


def _instance_masks(split, photos):
    return {f"masks/{split}/{photo.stem}.png": photo.mask(1) for photo in photos}


def _class_masks(split, photos):
    files = {f"masks/{split}/{photo.stem}.png": photo.mask(photo.label + 1) for photo in photos}
    keys = {
        "train": "images/train",
        "val": "images/val",
        "masks_dir": "masks",
        "names": ["background", *NAMES],
    }
    return files | {"data.yaml": keys}


def _roboflow_masks(split, photos):
    files = {f"{split}/{photo.stem}_mask.png": photo.mask(photo.label + 1) for photo in photos}
    return files | {f"{split}/_classes.csv": "Pixel Value, Class\n0, background\n1, green\n2, red\n"}


def _roboflow_classes(split, photos):
    marks = [["oops", 0] if photo.is_malformed else [1 - photo.label, photo.label] for photo in photos]
    rows = [_joined([photo.name, *row], ",") for photo, row in zip(photos, marks)]
    return {f"{split}/_classes.csv": _lines(["filename,green,red", *rows])}


@dataclass(frozen=True)
class Reader:
    """How to write one format, and which of the rules its files can be put to.

    Attributes:
        labels: From a split and its photos to the label files, as `helpers.write` takes them.
        folder: Where the images lie, or None if they are in the label files.
        traits: `names`: the labels name their images. `pixels`: boxes are usually in pixels. `size`: the labels
            record their image's size. `keypoints`: an object may have those too.
    """

    format: str
    labels: Callable
    folder: str | None
    traits: str = ""
    task: str = "detect"

    def image(self, split, photo):
        return f"{self.folder.format(split=split, colour=photo.colour)}/{photo.file}"

    def write(self, root, **changed):
        """Write train and val into `root`, or for some splits the `changed` photos."""
        files = {}
        for split, own in ({"train": photos("train"), "val": photos("val")} | changed).items():
            for name, content in self.labels(split, own).items():
                files[name] = files.get(name, "") + content if name.endswith(".ndjson") else content
            if self.folder:
                files |= {self.image(split, photo): photo.encoded() for photo in own}
        return write(root, files)


READERS = {
    "yolo": Reader("yolo", _yolo, "images/{split}"),
    "yolo-list": Reader("yolo", _listed_yolo, "images/{split}", "names"),
    "darknet": Reader("darknet", _darknet, "{split}", "names"),
    "coco": Reader("coco", _coco, "images/{split}", "names pixels size keypoints"),
    "voc": Reader("voc", _voc, "JPEGImages/{split}", "names pixels size"),
    "dota": Reader("dota", _dota, "{split}/images", "pixels"),
    "kitti": Reader("kitti", _kitti, "{split}/image_2", "pixels"),
    "tfrecord": Reader("tfrecord", _tfrecord, None),
    "cvat": Reader("cvat", _cvat, "{split}/images", "names pixels size keypoints"),
    "labelme": Reader("labelme", _labelme, "{split}", "names pixels size keypoints"),
    "label_studio": Reader("label_studio", _label_studio, "{split}/images", "names keypoints"),
    "roboflow_csv": Reader("roboflow_csv", _roboflow_csv, "{split}", "names pixels size"),
    "retinanet": Reader("retinanet", _retinanet, "images/{split}", "names pixels"),
    "open_images": Reader("open_images", _open_images, "{split}", "names"),
    "createml": Reader("createml", _createml, "{split}", "names pixels"),
    "metadata": Reader("metadata", _metadata, "{split}", "names pixels"),
    "parquet": Reader("parquet", _parquet, None, "pixels"),
    "ndjson": Reader("ndjson", _ndjson, "images/{split}", "names"),
    "instance_masks": Reader("instance_masks", _instance_masks, "images/{split}"),
    "maps": Reader("maps", _class_masks, "images/{split}", task="semantic"),
    "roboflow_masks": Reader("roboflow_masks", _roboflow_masks, "{split}", task="semantic"),
    "roboflow_classes": Reader("roboflow_classes", _roboflow_classes, "{split}", "names", task="classify"),
    "folders": Reader("folders", lambda split, photos: {}, "{split}/{colour}", task="classify"),
}

"""COCO's panoptic files, in which an annotation is one image's PNG and the segments that it shows."""

import numpy as np

from ...config import Config
from ...errors import ConfigError, Problem
from ...io.locations import Location
from ...reading.map_codecs import SegmentCodec
from ...structures.index import Files, Index
from ..finding.pairing import per_split
from .structure import Annotation, Coco


def read_segments(coco: Coco, path: Location) -> list[Annotation]:
    """Return the segments of all images, each as an annotation of its own."""
    segments = []
    image_ids = set()
    for annotation in coco.annotations:
        image_id = str(annotation.image_id)
        if annotation.segments_info is None or annotation.file_name is None or image_id in image_ids:
            raise ConfigError(
                f"{path}: image {annotation.image_id!r} needs one annotation with `file_name` and `segments_info`."
            )
        image_ids.add(image_id)
        for segment in annotation.segments_info:
            segment.image_id = annotation.image_id
            segment.bbox = None  # A segment's pixels say where it is.
        segments += annotation.segments_info
    return segments


def with_pngs(index: Index, coco: Coco, config: Config, split: str, problems: list[Problem]) -> Index:
    """Give each image its PNG of segment ids, and add those that are missing to `problems`."""
    entry = per_split(config, "panoptic_dir", split)
    if entry is None:
        raise ConfigError(f"{config.source}: panoptic data needs `panoptic_dir`, the folder of its PNGs.")
    folder = config.locate(entry)
    png_of_id = {
        str(each.image_id): str(folder / each.file_name) for each in coco.annotations if each.file_name
    }
    pngs = [png_of_id.get(str(image.id), "") for image in coco.images]
    for image, png in zip(index.images.names, pngs):
        if not png or not config.listing.exists(png):
            expected = png or f"its annotation in {index.label_files[0]}"
            cause = f"has no target; looked for {expected}"
            problems.append(Problem(image, None, cause, "targets.missing", True, image))
    return index.replace(maps=Files.at(pngs, config.store), codecs=np.full(len(index), SegmentCodec()))
